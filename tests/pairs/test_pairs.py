"""The checker on a slice of the generated pairs. `python -m benchmarks.pairs` runs more, or any one by its seed."""

from functools import cache

import pytest

from graphcheck import Verdict
from tests.pairs.generator import pair
from tests.pairs.properties import PROPERTIES, first_improvement

pytestmark = pytest.mark.slow

SOUND_SEEDS, FAULTY_SEEDS = range(0, 36, 2), range(1, 48, 2)
PAIRS_FOR_A_PROPERTY = 2


@cache
def judged(seed):
    found = pair(seed)
    return found, found.compare()


@pytest.mark.parametrize("seed", SOUND_SEEDS)
def test_sound_pair_is_equivalent(seed):
    found, result = judged(seed)
    assert result.verdict == Verdict.EQUIVALENT, f"{found}: {result.reason}"


@pytest.mark.parametrize("seed", FAULTY_SEEDS)
def test_faulty_pair_does_not_pass(seed):
    found, result = judged(seed)
    assert result.verdict != Verdict.EQUIVALENT, f"{found}: {result.reason}"


@pytest.mark.parametrize("name", PROPERTIES)
def test_verdict_never_improves(name):
    # Each property starts at a seed of its own, so that together they see more kinds of pair.
    start, tried = 4 * list(PROPERTIES).index(name), 0
    for seed in [*FAULTY_SEEDS[start:], *FAULTY_SEEDS[:start]]:
        found, result = judged(seed)
        steps = PROPERTIES[name](found)
        verdicts = [(result if step is found else step.compare()).verdict for step in steps]
        assert first_improvement(verdicts) is None, f"seed {seed}, {found}: {' > '.join(verdicts)}"
        tried += any(verdict != Verdict.EQUIVALENT for verdict in verdicts[:-1])
        if tried == PAIRS_FOR_A_PROPERTY:
            return
    pytest.fail("too few pairs had a verdict that could have improved")
