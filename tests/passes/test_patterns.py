"""Every pass on its own patterns: it fires, the result is valid and means the same, and near misses are declined."""

import pytest

from graphcheck.fuzz.examples import Example
from graphcheck.fuzz.outcomes import Kind
from graphcheck.fuzz.properties import check_passes
from graphcheck.fuzz.sketch import registered_patterns
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import Step, apply
from graphcheck.passes.registry import PASSES

PATTERNS = list(registered_patterns())


def label(pattern):
    return f"{pattern.pass_name}-{pattern.function.__name__}"


def example_of(pattern, seed, near_miss=None):
    drawn = pattern.seeded(seed, near_miss)
    assert list(problems(drawn.graph)) == []
    return Example(drawn.graph, (Step.of(PASSES[pattern.pass_name](**drawn.arguments)),), drawn.data)


@pytest.mark.parametrize("pattern", PATTERNS, ids=label)
def test_pass_fires_and_keeps_its_promise(pattern):
    outcomes = [check_passes(example_of(pattern, seed)) for seed in range(6)]
    assert [(each.kind, each.reason) for each in outcomes if each.kind not in (Kind.HELD, Kind.INCONCLUSIVE)] == []
    assert any(each.kind is Kind.HELD for each in outcomes), outcomes[0].reason


@pytest.mark.parametrize(
    ("pattern", "near_miss"),
    [pytest.param(each, miss, id=f"{label(each)}-{miss}") for each in PATTERNS for miss in each.misses],
)
def test_near_miss_is_declined(pattern, near_miss):
    for seed in range(3):
        example = example_of(pattern, seed, near_miss)
        applied = apply(example.steps[0], example.graph, data=example.data)
        assert not applied.times_fired
        assert pattern.misses[near_miss] in "\n".join(applied.refusals)


def test_every_pass_has_a_pattern():
    own = {name for name, each in PASSES.items() if each.function.__module__.startswith("graphcheck.")}
    assert own - {pattern.pass_name for pattern in PATTERNS} == set()
