"""Quantizers may move a bias so as to undo the mean error of the rounded weights.

Beside BEFORE with those rounded weights, such a layer has offsets. Beside BEFORE with its own, it has lost them.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.measuring import Measurer
from graphcheck.verify.layers.moments import FEWEST_ROWS, Channels, Moments
from graphcheck.verify.measures import finite, other_axes
from graphcheck.verify.policy import POLICY


def corrected(
    layers: Layers, measurer: Measurer, weights: Mapping[Link, list[str]], runs: Iterable[Forced]
) -> Iterator[tuple[Link, float]]:
    """Those layers whose channels' mean errors mostly go once BEFORE keeps its own `weights`, with their RMS."""
    own = {name for names in weights.values() for name in names}
    moments = {link: (Moments(), Moments()) for link in weights}
    moves, is_probe = {link: _BiasMoves() for link in weights}, False
    for run in runs:
        is_probe = not run.trial.sample.main
        links = [link for link in weights if link in run.got]
        forced = {name: value for name, value in run.forced.items() if name not in own}
        ours = layers.before.run(run.trial.before_feeds, [link.before for link in links], forced=forced)
        for link in (each for each in links if each.before in ours):
            signal, error, clipped, *_ = measurer.measure(link, run)
            if (unrounded := layers.expected(link, ours)).shape == signal.shape:
                of_weights = np.where(clipped == 0, signal - finite(unrounded), 0)
                moments[link][0].add(signal, error)
                moments[link][1].add(signal, error + of_weights)
                moves[link].add(signal, error, of_weights)
    for link, both in moments.items():
        keys = [key for key, (_, rows) in both[0].channels.items() if rows >= FEWEST_ROWS]
        with_theirs, with_ours = max(([_power_of_means(each, key) for each in both] for key in keys), default=(0, 0))
        if with_ours < (1 - POLICY.cured) * with_theirs:
            yield link, math.sqrt(with_theirs)
        elif size := moves[link].correction(is_probe=is_probe):
            yield link, size


class _BiasMoves:
    """With few channels, a correction can be smaller than the chance in the mean that it undoes, or be seldom seen.

    It is then known by the error's being nothing but one number in each channel, as it is where activations are floats.
    """

    def __init__(self) -> None:
        self._sums: dict[Channels, Array] = {}

    def add(self, signal: Array, error: Array, of_weights: Array) -> None:
        """Only of the elements that an activation has let through."""
        if signal.ndim < 2 or not signal.size:
            return
        free = (error != 0) | ((signal > signal.min()) & (signal < signal.max()))
        terms = (free, error, np.square(error), of_weights, np.square(of_weights))
        for axis in {1, signal.ndim - 1}:
            sums = np.array([each.sum(other_axes(signal, axis), np.float64, where=free) for each in terms])
            key = axis, signal.shape[axis]
            self._sums[key] = self._sums.get(key, 0) + sums

    def correction(self, *, is_probe: bool) -> float:
        """Its RMS, or zero if the error is not one that the rounding of the weights calls for."""
        for sums in self._sums.values():
            counts = sums[0, sums[0] > 0]
            moves, squares, means, powers = sums[1:, sums[0] > 0] / counts
            if not counts @ np.square(moves) > POLICY.mostly * (counts @ squares):
                continue
            by_chance = POLICY.bias_margin**2 * np.maximum(powers - np.square(means), 0) / counts
            undoes = np.square(moves + means) <= (1 - POLICY.cured) * np.square(moves) + by_chance
            # A probe, or a few values, cannot show the mean that was undone. They only show how large it may be.
            # Few values may understate that, so the layer's figure counts too, but a quiet channel cannot borrow it.
            most = np.minimum((counts @ powers) / counts.sum(), powers * (1 + POLICY.size_margin**2 / counts))
            may_undo = np.square(moves) <= POLICY.size_margin**2 * most
            if (undoes | (moves == 0) | (may_undo & (is_probe | (counts < POLICY.few_to_fit)))).all():
                return math.sqrt(np.square(moves).mean())
        return 0.0


def _power_of_means(moments: Moments, key: Channels) -> float:
    (_, errors), rows = moments.channels[key]
    return float(np.mean(np.square(errors / rows)))
