"""The short, seeded form of `graphcheck fuzz`."""

import pytest

import graphcheck
from graphcheck.passes.registry import PASSES
from graphcheck.workflows.fuzzing import ORDERS

OWN = sorted(name for name, each in PASSES.items() if each.function.__module__.startswith("graphcheck."))


@pytest.mark.parametrize("name", OWN)
def test_pass(name):
    graphcheck.assert_sound(name, examples=15, seed=0)


def test_random_orders():
    graphcheck.assert_sound(ORDERS, examples=100, seed=0)
