"""A sample of the mutants. `python -m benchmarks.mutants` hunts them all."""

import pytest

from graphcheck.fuzz.outcomes import Kind
from tests.mutants.catalogue import MUTANTS
from tests.mutants.mutation import Mutant, hunt, planted

SAMPLE = ["on the left", "transpose_b", "drops its axis", "would be shifted", "low * count", "editor.protected"]


def test_every_mutant_still_has_its_target():
    assert len(set(MUTANTS)) == len(MUTANTS) >= 60
    for mutant in MUTANTS:
        with planted(mutant):
            pass


def test_a_mutant_without_a_target_is_an_error():
    with pytest.raises(LookupError, match="exactly one place"), planted(Mutant("fold_batch_norms", "no such guard")):
        pass


@pytest.mark.parametrize("words", SAMPLE)
def test_mutant_is_caught(words):
    outcome = hunt(next(each for each in MUTANTS if words in each.old), shrinks=30).outcome
    assert outcome.kind is not Kind.NEAR_MISS
    assert len(outcome.example.graph) <= 12
