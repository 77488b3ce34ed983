"""The verdict on ledgers that are written by hand."""

from dataclasses import replace

import numpy as np
import pytest

from graphcheck.verify.decide import decide, ruin
from graphcheck.verify.ledger import Debt, Entry, Ledger, Outcome, Part, Spread
from graphcheck.verify.policy import POLICY, Ceiling, Precision

MAIN, PROBE = (0, 1, 2), 3
INPUTS = {"x": np.zeros(4)}


def ledger_of(outputs=("y",), outcome=Outcome.AGREED, shown=lambda output, sample: sample, **fields):
    """Three main samples and a probe, on which every output has the `outcome` and the value `shown`."""
    ledger = Ledger(outputs, **fields)
    for sample in (*MAIN, PROBE):
        ledger.owe(sample, Debt(f"sample {sample}", "any", sample in MAIN))
        ledger.enter(Entry(output, sample, outcome) for output in outputs)
        for output, account in ledger.accounts.items():
            account.note(sample, INPUTS, [np.full(4, float(shown(output, sample)))])
    return ledger


def with_spread(outcome=Outcome.EXPLAINED, **spread):
    ledger = ledger_of(outcome=outcome)
    ledger.accounts["y"].spreads.append(Spread(**{"size": 1, "variation": 1, **spread}))
    return ledger


def assert_decided(ledger, verdict, saying=""):
    decision = decide(ledger, POLICY)
    assert decision.verdict == verdict, decision.reason
    assert saying in decision.reason


@pytest.mark.parametrize("outcome", [Outcome.AGREED, Outcome.EXPLAINED])
def test_a_ledger_with_nothing_owed_is_equivalent(outcome):
    assert decide(ledger_of(outcome=outcome), POLICY) == ("equivalent", "")


@pytest.mark.parametrize("ledger", [Ledger(()), Ledger(["y"])], ids=["no outputs", "no samples"])
def test_an_empty_ledger_is_inconclusive(ledger):
    assert_decided(ledger, "inconclusive", "no sample could be run")


def test_probes_alone_prove_nothing():
    ledger = ledger_of()
    for sample in MAIN:
        ledger.refuse(sample, "out of its domain")
    assert_decided(ledger, "inconclusive", "no sample could be run")


def test_a_main_sample_that_no_check_wrote_about_is_unjudged():
    ledger = ledger_of()
    ledger.owe(4, Debt("sample 4", "any", main=True))
    assert_decided(ledger, "inconclusive", "'y' could not be judged on sample 4: it was not checked")


def test_one_unjudged_output_is_not_made_up_for_by_another():
    ledger = ledger_of(("y", "z"))
    ledger.enter([Entry("z", 1, Outcome.UNJUDGED, "it is random")])
    assert_decided(ledger, "inconclusive", "'z' could not be judged on sample 1: it is random")


def test_an_unjudged_probe_is_no_obstacle_and_is_not_counted():
    ledger = ledger_of(("y", "z"))
    ledger.enter([Entry("z", PROBE, Outcome.UNJUDGED, "it overflows")])
    assert_decided(ledger, "equivalent")
    assert tuple(ledger.judged_samples()) == MAIN


def test_nothing_is_owed_on_a_sample_that_before_refuses():
    ledger = ledger_of()
    ledger.owe(4, Debt("sample 4", "any", main=True))
    ledger.refuse(4, "an index is out of range")
    assert_decided(ledger, "equivalent")
    assert ledger.refused == {4: "sample 4: an index is out of range"}


@pytest.mark.parametrize("sample", [0, PROBE])
@pytest.mark.parametrize("outcome", [Outcome.AGREED, Outcome.EXPLAINED])
@pytest.mark.parametrize(("error", "verdict"), [(0.1, "equivalent"), (0.11, "different"), (np.nan, "different")])
def test_an_error_above_its_bound_fails_whatever_the_entry_calls_itself(sample, outcome, error, verdict):
    ledger = ledger_of()
    ledger.enter([Entry("y", sample, outcome, error=error, bound=0.1)])
    assert_decided(ledger, verdict, "'y' is beyond its tolerance" * (verdict == "different"))


def test_the_first_failure_stands_whatever_is_entered_later():
    ledger = ledger_of()
    ledger.enter([Entry("y", 0, Outcome.FAILED, "first"), Entry("y", 1, Outcome.FAILED, "second")])
    ledger.enter(Entry("y", sample, Outcome.AGREED) for sample in MAIN)
    assert decide(ledger, POLICY) == ("different", "first")


def test_a_failure_beats_gaps_and_budgets():
    ledger = ledger_of(outcome=Outcome.UNJUDGED, shown=lambda *_: 0, doubts=["a size was not tried"])
    ledger.over_budget.append("the error is over its budget")
    ledger.enter([Entry("y", PROBE, Outcome.FAILED, "'y' differs")])
    assert decide(ledger, POLICY) == ("different", "'y' differs")


def test_a_fault_of_the_interface_is_told_along_with_a_failure():
    ledger = ledger_of(faults=["'z' is lost"])
    assert decide(ledger, POLICY) == ("different", "'z' is lost")
    ledger.enter([Entry("y", 0, Outcome.FAILED, "'y' differs")])
    assert decide(ledger, POLICY) == ("different", "'z' is lost; and 'y' differs")


def test_a_doubt_is_inconclusive():
    assert decide(ledger_of(doubts=["a size was not tried"]), POLICY) == ("inconclusive", "a size was not tried")


@pytest.mark.parametrize(("doubts", "preface"), [([], "the rewrite is faithful, but "), (["a size was not tried"], "")])
def test_a_missed_budget_is_different_and_only_called_faithful_if_that_was_shown(doubts, preface):
    ledger = ledger_of(doubts=doubts)
    ledger.over_budget.append("the error is over its budget")
    assert decide(ledger, POLICY) == ("different", f"{preface}the error is over its budget")


def test_constant_outputs_prove_nothing_unless_the_model_has_no_inputs():
    assert_decided(ledger_of(shown=lambda *_: 7), "inconclusive", "do not vary")
    assert_decided(ledger_of(shown=lambda *_: 7, has_inputs=False), "equivalent")


def test_an_output_that_stays_constant_beside_a_healthy_one_is_a_gap_if_the_inputs_reach_it():
    ledger = ledger_of(("y", "z"), shown=lambda output, sample: sample * (output == "y"))
    assert_decided(ledger, "inconclusive", "'z' was the same on every sample")
    ledger.accounts["z"].follows_inputs = False
    assert_decided(ledger, "equivalent")


def test_variation_counts_only_on_samples_that_were_judged():
    ledger = ledger_of(shown=lambda _, sample: sample == PROBE)
    assert_decided(ledger, "equivalent")
    ledger.enter([Entry("y", PROBE, Outcome.UNJUDGED, "it overflows")])
    assert_decided(ledger, "inconclusive", "do not vary")


def test_another_shape_is_no_variation():
    ledger = ledger_of(shown=lambda *_: 7)
    ledger.accounts["y"].note(PROBE, {"x": np.zeros(9)}, [np.full(9, 7.0)])
    assert_decided(ledger, "inconclusive", "do not vary")


def test_an_output_that_is_finite_only_on_a_probe_is_inconclusive():
    ledger = ledger_of(shown=lambda _, sample: 1 if sample == PROBE else np.nan)
    assert_decided(ledger, "inconclusive", "'y' is never finite")


@pytest.mark.parametrize("precision", Precision, ids=lambda each: each.name)
@pytest.mark.parametrize(
    ("figure", "decisions", "limit", "words"),
    [
        ("error", 0, "of_size", "its size"),
        ("noise", 0, "of_variation", "its variation"),
        ("error", 1000, "of_decisions", "its decisions"),
    ],
)
def test_an_explained_error_is_vouched_for_only_up_to_its_ceiling(precision, figure, decisions, limit, words):
    def at(share):
        most = getattr(POLICY.ceilings[precision], limit)
        return with_spread(precision=precision, decisions=decisions, **{figure: share * most})

    assert_decided(at(0.99), "equivalent")
    assert_decided(at(1.01), "inconclusive", f"% of {words}")


@pytest.mark.parametrize(
    ("precision", "verdict", "saying"),
    [
        (Precision.FLOAT, "inconclusive", "rounding grows too much"),
        (Precision.HALF, "inconclusive", "the spacing is too coarse"),
        (Precision.BYTE, "equivalent", ""),
    ],
)
def test_an_error_of_a_tenth_is_allowed_to_bytes_and_not_to_floats(precision, verdict, saying):
    assert_decided(with_spread(error=0.1, precision=precision), verdict, saying)


def test_the_ceilings_are_those_of_the_policy_that_is_given():
    ledger = with_spread(error=0.1)
    assert decide(ledger, replace(POLICY, ceilings=(Ceiling(0.2, 0.2, 0.2),))).verdict == "equivalent"


def test_a_tolerance_that_the_user_stated_has_no_ceiling():
    assert_decided(with_spread(Outcome.AGREED, error=0.5), "equivalent")


def test_quiet_channels_get_some_leeway_and_are_named():
    most = POLICY.quiet_leeway * POLICY.ceilings[Precision.BYTE].of_size
    quiet = {"part": Part.QUIET, "precision": Precision.BYTE}
    assert_decided(with_spread(error=0.99 * most, **quiet), "equivalent")
    assert_decided(with_spread(error=1.01 * most, **quiet), "inconclusive", "the quieter channels of 'y'")


def test_noise_near_the_variation_passes_only_if_it_adds_up_from_fine_layers():
    noisy = {"noise": 0.6, "precision": Precision.BYTE}
    assert_decided(with_spread(coarsest_layer=0.05, **noisy), "equivalent")
    assert_decided(with_spread(coarsest_layer=0.5, **noisy), "inconclusive", "60% of its variation")


@pytest.mark.parametrize("milder", [{}, {"noise": 0.9}, {"worst_layer": 0.1}, {"error": 0.05}])
def test_a_model_is_ruined_by_a_coarse_layer_that_leaves_it_worse_than_a_constant(milder):
    ledger = with_spread(**{"error": 0.3, "noise": 1.2, "worst_layer": 0.5, "precision": Precision.BYTE} | milder)
    assert bool(ruin(ledger, POLICY)) == (not milder)


def test_a_tolerance_as_large_as_the_variation_proves_nothing():
    assert_decided(with_spread(Outcome.AGREED, error=1e-7, variation=1e-5, tolerance=1e-6), "equivalent")
    blind = with_spread(Outcome.AGREED, error=1e-7, variation=1e-5, tolerance=1e-5)
    assert_decided(blind, "inconclusive", "as large as its variation")
