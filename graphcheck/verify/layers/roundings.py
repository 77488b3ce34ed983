"""How much of a factor or a shift the roundings in one layer of AFTER can pass for.

Values that cluster between two codes all round one way, which looks like a wrong weight. Allowing for that everywhere
would hide a weight that is 5% off in a noisy layer. But where AFTER shows a tensor both before and after it is rounded,
there is no need to guess.
"""

import math
from collections.abc import Collection
from itertools import starmap
from typing import NamedTuple

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Held, Values
from graphcheck.ir import Array
from graphcheck.verify.layers.moments import Moments
from graphcheck.verify.measures import finite, ratio, rms, unmasked
from graphcheck.verify.noise.grids import Grid
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side


class Roundings(NamedTuple):
    slope: float = 0.0
    """The most that they may add up to."""
    scatter: float = 0.0
    """The errors of the activations, each as a share of its own spread, taken together."""
    factor: float = 0.0
    """By which they were seen to scale the values, however much that is."""
    shift: float = 0.0
    """The mean error of those that are only added to the layer's result."""
    lean: float = 0.0
    """That of the others, each as a share of its own size."""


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
        self._terms = {tensor}
        """The tensors whose errors reach the end as they are."""
        for each in (each for each in reversed(region) if each.outputs and each.outputs[0] in self._terms):
            is_sum = Fact.ADDS in each.facts or each.outputs[0] in side.rough_sums
            self._terms.update(each.inputs[: 2 if is_sum else each.role is Role.CONVERT])
        scaling = (each for each in region if Fact.MULTIPLIES in each.facts or Fact.DIVIDES in each.facts)
        self._factors = {name for each in scaling for name in each.inputs}
        self._errors: dict[str, Moments] = {}
        self._unseen: set[str] = set()
        self._slacks: dict[str, float] = {}
        self._of_constants: dict[str, Roundings] = {}

    def add(self, values: Values) -> None:
        side = self._side
        for name in self._sources:
            if side.is_real(name, values) and values[name].size and (grid := side.grid(name, values)):
                self._errors.setdefault(name, Moments()).add(*self._signal_and_error(name, grid, values))
                self._slacks[name] = max(self._slacks.get(name, 0), grid.slack)
        for name in (each for each in self._constants if each not in self._of_constants):
            if side.is_real(name, values) and (grid := side.grid(name, values)):
                reals, spacing = (
                    unmasked(side.reals(name, values)),
                    rms(finite(grid.spacing) * self._doubts.get(name, 1)),
                )
                half = ratio(spacing / 2, rms(reals) or math.inf)
                slope = (
                    half
                    if reals.size < POLICY.few_weights or reals.std() < spacing
                    else most_slope(half / math.sqrt(3))
                )
                factor = half * (name in self._factors and not reals.std())
                shift = (spacing / 2 + grid.slack) * (name in self._terms)
                self._of_constants[name] = Roundings(slope, factor=factor, shift=shift)

    def _signal_and_error(self, name: str, grid: Grid, values: Values) -> tuple[Array, Array]:
        """Where the error cannot be seen, one of its size stands in."""
        side, source = self._side, self._sources[name]
        reals, earlier = unmasked(side.reals(name, values)), side.grid(source, values)
        is_fine = not earlier or POLICY.finer * rms(finite(earlier.spacing)) < rms(finite(grid.spacing))
        if is_fine and source != name and side.is_real(source, values) and values[source].shape == values[name].shape:
            # A value just beyond the range is only rounded to its end.
            signal = unmasked(side.reals(source, values))
            signal = np.where((signal < grid.low - grid.spacing) | (signal > grid.high + grid.spacing), reals, signal)
            # What is more than a spacing is no rounding, and may be the very fault.
            if (np.abs(reals - signal) <= grid.spacing + grid.slack).all():
                return signal, reals - signal
        self._unseen.add(name)
        return reals, np.broadcast_to(finite(grid.spacing) / math.sqrt(12), reals.shape)

    def _of_activation(self, name: str, errors: Moments) -> Roundings:
        line, size = errors.line(errors.main_channels), math.sqrt(errors.error_squares / errors.count)
        mean = self._slacks[name] + (math.sqrt(3) * size if name in self._unseen else abs(errors.error) / errors.count)
        found = Roundings(shift=mean) if name in self._terms else Roundings(lean=ratio(mean, size or math.inf))
        if name in self._unseen:
            noise = ratio(size, line.spread)
            return found._replace(slope=most_slope(noise), scatter=noise if line.spread else 0)
        # An error that is only a shift has no slope, and one that flattens a near-constant is no factor.
        slope = abs(line.slope) if line.spread or not size else math.inf
        factor = min(slope, ratio(abs(errors.products), errors.signal_squares or math.inf))
        margin = 1 if name == self._end else POLICY.seen_slope
        return found._replace(slope=margin * slope, scatter=line.scatter, factor=factor)

    def total(self) -> Roundings:
        parts = [Roundings(), *starmap(self._of_activation, self._errors.items()), *self._of_constants.values()]
        total = Roundings(*map(sum, zip(*parts, strict=True)))._replace(scatter=math.hypot(*(x.scatter for x in parts)))
        return total._replace(slope=math.inf, shift=math.inf) if self._is_hidden else total
