"""Printed code builds the very graph that was printed."""

import pytest
from hypothesis import given

from graphcheck import strategies
from graphcheck.fuzz.code import builder_code
from graphcheck.fuzz.sketch import registered_patterns


def assert_rebuilds(graph):
    namespace = {}
    exec(builder_code(graph), namespace)
    assert_same(namespace["graph"], graph)


def assert_same(built, graph):
    assert built.nodes == graph.nodes
    assert (built.inputs, built.outputs) == (graph.inputs, graph.outputs)
    assert (built.annotations, built.variables.keys()) == (graph.annotations, graph.variables.keys())
    for name, function in graph.functions.items():
        assert built.functions[name].body.nodes == function.body.nodes


@given(strategies.graphs())
def test_random_graphs(graph):
    assert_rebuilds(graph)


@pytest.mark.parametrize(
    "pattern", {each.function: each for each in registered_patterns()}.values(), ids=lambda each: each.function.__name__
)
def test_patterns(pattern):
    for seed in range(3):
        assert_rebuilds(pattern.seeded(seed).graph)
