"""How much of a factor the roundings in one layer of AFTER can pass for.

Values that cluster between two codes all round one way, which looks like a wrong weight. Allowing for that everywhere
would hide a weight that is 5% off in a noisy layer. But where AFTER shows a tensor both before and after it is rounded,
there is no need to guess.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from graphcheck.engines.model import Held, Values
from graphcheck.verify.layers.moments import Moments
from graphcheck.verify.measures import finite, ratio, rms, unmasked
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side

_FINER = 8
_FEW_WEIGHTS = 16


class Roundings(NamedTuple):
    slope: float
    """The most that they may add up to."""
    scatter: float
    """The errors of the activations, each as a share of its own spread, taken together."""
    factor: float = 0.0
    """By which they were seen to scale the values, however much that is."""


def most_slope(noise: float) -> float:
    """Of a rounding that cannot be seen, and whose noise is that share of the values' spread."""
    return POLICY.rounding_slope * noise + POLICY.shrinkage * noise**2


class LayerRoundings:
    def __init__(self, side: Side, tensor: str, cuts: Collection[str], doubts: Values) -> None:
        """Of the layer that ends at `tensor`. The `doubts` are those of a `Ditherer`."""
        self._side, self._end, self._doubts = side, tensor, doubts
        region = side.region(tensor, cuts)
        made = {name for each in region for name in each.outputs}
        read = dict.fromkeys(name for each in region for name in each.inputs)
        encodings = filter(None, map(side.encoding, read))
        self._is_hidden = any(each.rounds_unseen for each in region) or any(
            each.held is Held.UNTIL_READ for each in encodings
        )
        computed_with = [name for name in (*read, tensor) if side.is_last_encoding(name)]
        self._constants = [name for name in computed_with if name not in side.activations]
        self._sources = {
            name: next((each for each in side.conversions(name)[1:] if each in cuts), side.conversions(name)[-1])
            for name in computed_with
            if name in side.activations and name in made
        }
        self._errors: dict[str, Moments] = {}
        self._unseen: set[str] = set()
        self._of_constants: dict[str, float] = {}

    def add(self, values: Values) -> None:
        side = self._side
        for name, source in self._sources.items():
            if not (side.is_real(name, values) and values[name].size and (grid := side.grid(name, values))):
                continue
            reals, earlier = unmasked(side.reals(name, values)), side.grid(source, values)
            is_seen = source != name and side.is_real(source, values) and values[source].shape == values[name].shape
            signal = np.clip(unmasked(side.reals(source, values)), grid.low, grid.high) if is_seen else reals
            error, is_fine = reals - signal, not earlier or _FINER * rms(finite(earlier.step)) < rms(finite(grid.step))
            # What is more than a step is no rounding, and may be the very fault.
            if not (is_seen and is_fine and (np.abs(error) <= grid.step + grid.slack).all()):
                self._unseen.add(name)
                signal, error = reals, np.broadcast_to(finite(grid.step) / math.sqrt(12), reals.shape)
            self._errors.setdefault(name, Moments()).add(signal, error)
        for name in (each for each in self._constants if each not in self._of_constants):
            if side.is_real(name, values) and (grid := side.grid(name, values)):
                reals, steps = unmasked(side.reals(name, values)), finite(grid.step) * self._doubts.get(name, 1)
                is_few = reals.size < _FEW_WEIGHTS or reals.std() < rms(steps)
                half_step = ratio(rms(steps) / 2, rms(reals) or math.inf)
                self._of_constants[name] = half_step if is_few else most_slope(half_step / math.sqrt(3))

    def _of_activations(self) -> Iterator[Roundings]:
        for name, errors in self._errors.items():
            line = errors.line(errors.main_channels)
            if errors.error_squares and not line.spread:
                yield Roundings(math.inf, 0)
            elif errors.error_squares and name in self._unseen:
                noise = math.sqrt(errors.error_squares / errors.count) / line.spread
                yield Roundings(most_slope(noise), noise)
            else:
                # An error that is only a shift has no slope, and one that flattens a near-constant is no factor.
                slope, through_zero = abs(line.slope), ratio(abs(errors.products), errors.signal_squares)
                margin = 1 if name == self._end else POLICY.seen_slope
                yield Roundings(margin * slope, line.scatter, min(slope, through_zero))

    def total(self) -> Roundings:
        found = list(self._of_activations())
        slope = math.inf if self._is_hidden else sum(each.slope for each in found) + sum(self._of_constants.values())
        return Roundings(slope, math.hypot(*(each.scatter for each in found)), sum(each.factor for each in found))
