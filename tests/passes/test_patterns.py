"""Every pass on its own patterns: it fires, the result is valid and means the same, and near misses are declined."""

import numpy as np
import pytest

import graphcheck.fuzz.patterns  # noqa: F401
from graphcheck.engines.graph_model import GraphModel
from graphcheck.fuzz.sketch import registered_patterns
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import apply
from graphcheck.passes.registry import EDITING, PASSES, QUANTIZING

PATTERNS = list(registered_patterns())


def label(pattern):
    return f"{pattern.pass_name}-{pattern.function.__name__}"


def applied_to(pattern, seed, near_miss=None):
    drawn = pattern.seeded(seed, near_miss)
    assert list(problems(drawn.graph)) == []
    return apply(PASSES[pattern.pass_name](**drawn.arguments), drawn.graph, data=drawn.data)


@pytest.mark.parametrize("pattern", PATTERNS, ids=label)
def test_pass_fires_and_keeps_its_promise(pattern):
    for seed in range(6):
        applied = applied_to(pattern, seed)
        assert applied.times_fired, applied.refusals
        assert list(problems(applied.graph)) == []
        pass_ = PASSES[pattern.pass_name]
        if applied.fidelity in (EDITING, QUANTIZING) or pass_.changes_interface:
            continue
        before, after = GraphModel(applied.before), GraphModel(applied.graph)
        rng = np.random.default_rng(seed)
        feeds = {
            name: rng.uniform(0, 1, [2 if n is None else n for n in before.static(name).shape or ()]).astype(
                before.static(name).dtype.numpy
            )
            for name in before.inputs
        }
        expected, got = before.run(feeds, before.outputs), after.run(feeds, before.outputs)
        for name, value in expected.items():
            allowed = pass_.bound * np.abs(value).max() if pass_.bound else 1e-4
            np.testing.assert_allclose(got[name], value, rtol=1e-3, atol=allowed, strict=True)


@pytest.mark.parametrize(
    ("pattern", "near_miss"),
    [pytest.param(each, miss, id=f"{label(each)}-{miss}") for each in PATTERNS for miss in each.misses],
)
def test_near_miss_is_declined(pattern, near_miss):
    for seed in range(3):
        applied = applied_to(pattern, seed, near_miss)
        assert not applied.times_fired
        assert pattern.misses[near_miss] in "\n".join(applied.refusals)


def test_every_pass_has_a_pattern():
    own = {name for name, each in PASSES.items() if each.function.__module__.startswith("graphcheck.")}
    assert own - {pattern.pass_name for pattern in PATTERNS} == set()
