"""The bound of an approximate pass is held where it rewrote, whatever later ops make of the error."""

from dataclasses import replace

import pytest

from graphcheck.fidelity import APPROXIMATE
from graphcheck.passes.driver import apply
from graphcheck.passes.registry import Pass
from graphcheck.steps import check_step
from graphcheck.verify.options import Options
from tests.verify.nets import edited, one_input
from tests.verify.written import assert_different, assert_equivalent, assert_inconclusive

BOUND = 1e-4
LATER = {
    "amplifies": lambda g, x, y: g.Sub(y, g.Mul(x, 0.95)),
    "damps": lambda g, x, y: g.Add(g.Mul(y, 1e-3), x),
    "erases": lambda g, x, y: g.Add(g.Mul(y, 0.0), x),
}


def scaling(factor):
    def scale(node, rw):
        return rw.Mul(node.inputs[0], factor)

    return Pass("scale", scale, APPROXIMATE, frozenset({"Snapshot"}), bound=BOUND)


def rewritten(factor, later):
    return apply(scaling(factor), one_input(lambda g, x: later(g, x, g.Snapshot(x, name="site"))))


def checked(applied):
    return check_step(applied, Options(samples=6))


@pytest.mark.parametrize("later", LATER.values(), ids=LATER)
def test_a_pass_within_its_bound_passes_and_one_beyond_it_fails(later):
    assert_equivalent(checked(rewritten(1 + 0.9 * BOUND, later)))
    assert_different(checked(rewritten(1 + 2 * BOUND, later)), "'site' differs by more than the pass's", at="site")


def test_the_bound_excuses_nothing_in_what_follows():
    applied = rewritten(1 + BOUND / 2, lambda g, x, y: g.Mul(y, g.const(3.0, name="gain")))
    spoiled = replace(applied, graph=edited(applied.graph, "gain", lambda gain: gain * (1 - BOUND / 2)))
    assert_different(checked(spoiled), "'y' differs by more than rounding")


def test_an_error_that_grows_until_it_swamps_the_output_is_not_vouched_for():
    applied = rewritten(1 + BOUND / 2, lambda g, x, y: g.Sub(y, g.Mul(x, 0.9999)))
    assert_inconclusive(checked(applied), "grows too much")


def test_each_of_several_rewrites_in_a_row_has_the_bound_to_itself():
    def again(g, x, y):
        return g.Snapshot(g.Snapshot(y))

    assert_equivalent(checked(rewritten(1 + 0.9 * BOUND, again)))
    assert_different(checked(rewritten(1 + 1.5 * BOUND, again)), at="site")


@pytest.mark.parametrize(("factor", "verdict"), [(1 + BOUND / 2, "equivalent"), (1 + 2 * BOUND, "different")])
@pytest.mark.parametrize("later", LATER.values(), ids=LATER)
def test_a_root_that_gives_way_to_its_operand_is_held_against_that(later, factor, verdict):
    def drop(node, rw):
        rw.match(node.name == "site")
        return node.inputs[0]

    graph = one_input(lambda g, x: later(g, x, g.Mul(g.Snapshot(x), factor, name="site")))
    assert checked(apply(Pass("drop", drop, APPROXIMATE, frozenset({"Mul"}), bound=BOUND), graph)).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1 + BOUND / 2, "equivalent"), (1 + 2 * BOUND, "different")])
def test_a_pass_that_does_not_say_where_it_rewrote_is_held_at_the_outputs(factor, verdict):
    whole = Pass("whole", lambda graph, job: edited(graph, "gain", lambda _: factor), APPROXIMATE, None, bound=BOUND)
    assert checked(apply(whole, one_input(lambda g, x: g.Mul(x, g.const(1.0, name="gain"))))).verdict == verdict
