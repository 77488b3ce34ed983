"""Finding the layers that the two models share, and making sure that each of AFTER's only rounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphcheck.advice.layers import Network
from graphcheck.advice.namesakes import namesakes
from graphcheck.ir import DType, is_float
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.coarse import CoarseLayers
from graphcheck.verify.measures import finite, largest
from graphcheck.verify.outputs.check import Check
from graphcheck.verify.outputs.heads import thresholded
from graphcheck.verify.trial import Sides, Trial

_LARGEST_HALF = float(np.finfo(np.float16).max)


class Matched(NamedTuple):
    network: Network
    is_suspect: bool
    """Whether a layer errs by more than its rounding explains, on those few trials."""


def matched(check: Check, trials: Sequence[Trial], seed: int, *, overflowing: Sequence[Trial]) -> Matched:
    """An overflow of half precision is no fault here, but what float is there to cure."""
    sides = check.sides
    ours, theirs = sides.before.trace(trials[0].before_feeds), sides.after.trace(trials[0].after_feeds)
    named = list(namesakes(sides.before, sides.after, ours, theirs))
    # An input that is moved before it is quantized is itself a float, and that move is no layer to keep.
    floats = [e for e in sides.pairing.inputs if sides.after.is_last_encoding(e.after) and e.after in theirs]
    floats = [e for e in floats if is_float(theirs[e.after].dtype) and sides.before.is_last_encoding(e.before)]
    may_check = not _overflows(sides, [*overflowing, *trials])

    def matched_from(likely: list[Link]) -> Matched:
        likely = [*thresholded(sides), *floats, *likely]
        coarse = CoarseLayers(sides, lambda: trials, abs(seed) * 1000, check.labels, likely)
        is_suspect = may_check and bool(coarse.check())  # It also drops the matches that prove wrong.
        return Matched(Network(sides, coarse.layers.links, ours, theirs), is_suspect)

    by_names = matched_from(named)
    by_values = matched_from([]) if by_names.is_suspect and named else by_names
    return by_names if by_values.is_suspect else by_values


def _overflows(sides: Sides, trials: Sequence[Trial]) -> bool:
    """Whether AFTER has a float16 at the end of its range, masks aside. Converters clip weights to it."""
    after = sides.after
    weights = (each for each in after.stored.values() if each.dtype == np.float16 and each.size > 1)
    if any(largest(finite(each)) == _LARGEST_HALF == each.max() for each in weights):
        return True
    halves = [name for name in after.activations if after.static(name).dtype is DType.float16]
    traces = (after.run(trial.after_feeds, halves) for trial in trials if halves)
    return any(is_float(each.dtype) and not (each < np.inf).all() for trace in traces for each in trace.values())
