"""Fuzzing fails if it has shown nothing, though it has found no fault."""

import numpy as np
import pytest
from hypothesis import strategies as st

import graphcheck
from graphcheck.fuzz.outcomes import Kind
from tests.fuzz.rewrites import unregistered
from tests.verify.nets import one_input


def swap_operands(graph, job):
    """Sound, and it settles since the constant then comes first."""
    (product,) = (node for node in graph if node.op == "Mul")
    return graph.with_node(product.but(inputs=tuple(sorted(product.inputs, key=lambda name: name != "factor"))))


def swap_as_a_tool(graph):
    return swap_operands(graph, None)


def times(factor, operand=lambda g, x: x):
    return st.just(one_input(lambda g, x: g.Mul(operand(g, x), g.const(np.float32(factor), name="factor"))))


REWRITES = pytest.mark.parametrize("rewrite", [unregistered(swap_operands), swap_as_a_tool], ids=["pass", "tool"])


@REWRITES
def test_a_campaign_on_outputs_that_vary_passes(rewrite):
    assert graphcheck.assert_sound(rewrite, times(2), examples=3, seed=0).campaign.kinds.keys() == {Kind.HELD}


@REWRITES
@pytest.mark.parametrize(
    ("graphs", "why"),
    [(times(0), "do not vary"), (times(np.nan), "never finite")],
    ids=["constant", "not finite"],
)
def test_a_campaign_in_which_nothing_was_conclusive_fails_and_says_why(rewrite, graphs, why):
    report = graphcheck.fuzz_rewrite(rewrite, graphs, examples=3, seed=0)
    assert report.campaign.kinds.keys() == {Kind.INCONCLUSIVE}
    assert not report.passed
    with pytest.raises(AssertionError, match=why):
        graphcheck.assert_sound(rewrite, graphs, examples=3, seed=0)
