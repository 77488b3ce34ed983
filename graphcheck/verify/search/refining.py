"""Samples that follow from what earlier ones gave. Each is tried by `run`, which judges it too."""

from collections.abc import Callable, Sequence

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.policy import POLICY
from graphcheck.verify.trial import Trial

Run = Callable[[str, dict[str, Array]], Trial | None]
"""Takes the sample's group and values. It gives nothing once there is no point in going on."""


def approach_a_decision(first: Trial, second: Trial, link: Link, run: Run) -> None:
    """Halves the way between two inputs that BEFORE decides differently, so that a boundary that has moved shows."""
    ours, theirs = first.sample.values, second.sample.values
    if any(ours[name].shape != theirs[name].shape for name in ours):
        return
    # Whole numbers may be indices or a mask, which have nothing between them.
    smooth = [name for name, value in ours.items() if value.dtype.kind == "f" and (value != np.rint(value)).any()]
    start, end = first.expected[link], second.expected[link]
    watched = np.flatnonzero(start != end)[:1] if start.shape == end.shape else slice(None)
    low, high = 0.0, 1.0
    for _ in range(POLICY.halvings if smooth else 0):
        share = (low + high) / 2
        between = {
            name: np.asarray(ours[name] + share * (theirs[name] - ours[name]), ours[name].dtype) for name in smooth
        }
        if (trial := run("near a decision", ours | between)) is None or link not in trial.expected:
            return
        decided = trial.expected[link]
        stays = decided.shape == start.shape and np.array_equal(decided.ravel()[watched], start.ravel()[watched])
        low, high = (share, high) if stays else (low, share)


def grow_an_error(suspect: Callable[[], tuple[float, Trial] | None], scalable: Sequence[str], run: Run) -> None:
    """Rescales the input on which an error came close to its tolerance, for as long as that brings it closer."""
    for factor in (0.25, 4.0) if scalable else ():
        for _ in range(4):
            if (closest := suspect()) is None:
                return
            sample = closest[1].sample
            scaled = {name: sample.values[name] * sample.values[name].dtype.type(factor) for name in scalable}
            if run(f"{sample.group} x {factor:g}", sample.values | scaled) is None or suspect() is closest:
                break
