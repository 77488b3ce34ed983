"""Slips in how a comparison was asked for, which would explain its failure. They are notes, and change no verdict."""

from collections.abc import Iterable, Iterator
from itertools import islice

from graphcheck.ir import is_float
from graphcheck.verify.interface.ranges import declared_domain
from graphcheck.verify.measures import finite
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.plan import GIVEN
from graphcheck.verify.trial import Sides, Trial


def likely_mixups(sides: Sides, main_trials: Iterable[Trial]) -> Iterator[str]:
    if sides.before.is_coarse and not sides.after.is_coarse:
        yield "BEFORE is quantized or in half precision and AFTER is not; if AFTER is the original, name it first"
    for trial in islice((each for each in main_trials if each.sample.group == GIVEN), int(sides.after.is_coarse)):
        yield from _data_beyond_ranges(sides, trial)


def _data_beyond_ranges(sides: Sides, trial: Trial) -> Iterator[str]:
    for link in sides.pairing.inputs:
        values = trial.sample.values.get(link.before)
        if values is None or not (values.size and is_float(values.dtype)):
            continue
        if declared := declared_domain(sides.pairing.after_flow, link.after, lambda: trial.after_feeds, own=False):
            low, high = float(finite(values).min()), float(finite(values).max())
            if max(declared.low - low, high - declared.high) > POLICY.far_beyond * (declared.high - declared.low):
                yield (
                    f"your data for {link.before!r} goes from {low:.4g} to {high:.4g}, but AFTER was calibrated for "
                    f"{declared.low:.4g} to {declared.high:.4g}; prepare it as the data for calibration was"
                )
