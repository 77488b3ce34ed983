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
    for trial in islice(main_trials, int(sides.after.is_coarse)):
        yield from _beyond_ranges(sides, trial)


def _beyond_ranges(sides: Sides, trial: Trial) -> Iterator[str]:
    for link in sides.pairing.inputs:
        values, spec = trial.sample.values.get(link.before), sides.pairing.interface.specs[link.before]
        if values is None or not (spec.stated and values.size and is_float(values.dtype)):
            continue
        if declared := declared_domain(sides.pairing.after_flow, link.after, lambda: trial.after_feeds, own=False):
            low, high = float(finite(values).min()), float(finite(values).max())
            if max(declared.low - low, high - declared.high) > POLICY.far_beyond * (declared.high - declared.low):
                calibrated = f"AFTER was calibrated for {declared.low:.4g} to {declared.high:.4g}"
                yield (
                    f"your data for {link.before!r} goes from {low:.4g} to {high:.4g}, but {calibrated}; "
                    "prepare it as the data for calibration was"
                    if trial.sample.group == GIVEN
                    else f"your range for {link.before!r} is much wider than that of the model: {calibrated}"
                )
