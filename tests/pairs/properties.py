"""Changes to a faulty pair that must never make it pass, if it did not.

Each property gives a sequence of pairs. Each is measured again, and left out if the change really hid the fault.
"""

from dataclasses import replace
from functools import partial

from graphcheck import Verdict
from tests.pairs.faults import GRADED
from tests.pairs.generator import Family

_GROWTH = 1.5
"""By how much the measured error must rise for a fault to count as grown."""


def _grown(pair, tensorflow=False):
    """From well below the size that stands out, where either verdict is right, up to the largest."""
    if pair.fault.kind not in GRADED:
        return []
    family, steps = Family(pair.recipe, tensorflow), []
    for size in sorted({min(pair.fault.size * factor, 1) for factor in (1 / 4, 1, 4)} | {1}):
        step, _ = family.planted(replace(pair.fault, size=size))
        if step.error > _GROWTH * (steps[-1].error if steps else step.twin_error):
            steps.append(step)
    return steps if len(steps) > 1 else []


def _altered(alteration, pair, tensorflow=False):
    # One grid for both models cannot hold a mask as well as the scores.
    if alteration == "quantized_scores" and pair.recipe.surrounding == "masked_bias":
        return []
    family = Family(replace(pair.recipe, alteration=alteration), tensorflow)
    if not family.is_sound:
        return []
    altered, stands_out = family.planted(pair.fault)
    return [pair, altered] if stands_out else []


_ALTERATIONS = ("renamed", "healthy_output", "in_a_loop", "in_a_branch", "quantized_input", "quantized_scores")
PROPERTIES = {"grown": _grown} | {name: partial(_altered, name) for name in _ALTERATIONS}
"""Each takes a faulty pair, and gives nothing where it does not apply."""


def first_improvement(verdicts):
    """The index of the first verdict that passes after one that did not, or None."""
    passes = [verdict == Verdict.EQUIVALENT for verdict in verdicts]
    return next((index for index, passed in enumerate(passes) if passed and not all(passes[:index])), None)
