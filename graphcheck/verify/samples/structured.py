"""Domains whose elements depend on each other, or on other inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphcheck.ir import Array, Computed, DType
from graphcheck.records import record
from graphcheck.verify.samples.domains import Domain, Probe, Rng, Size, noise


@record
class Places(Domain):
    """Positions in a tensor of those `sizes`."""

    sizes: Size
    distinct: bool = False
    are_tuples: bool = False
    """Whether the last axis holds one position for each size."""
    axis: int | None = None
    """The one along which they are distinct, if not all are."""

    def __str__(self) -> str:
        return f"{'distinct ' * self.distinct}positions among {' x '.join(map(str, self.sizes))}"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        outer, room = shape[: len(shape) - self.are_tuples], max(math.prod(self.sizes), 1)
        if not self.distinct or not math.prod(outer):
            flat = rng.integers(room, size=outer)
        elif self.axis is None or not outer:
            flat = self._distinct(rng, room, math.prod(outer)).reshape(outer)
        else:
            flat = np.apply_along_axis(lambda line: self._distinct(rng, room, line.size), self.axis, np.zeros(outer))
        if not self.are_tuples:
            return np.asarray(flat)
        return np.resize(np.stack(np.unravel_index(flat, [max(size, 1) for size in self.sizes]), -1), shape)

    @staticmethod
    def _distinct(rng: Rng, room: int, count: int) -> Array:
        return np.resize(rng.choice(room, min(room, count), replace=False), count)

    def admits(self, values: Array) -> Computed:
        return (values >= 0) & (values < min(self.sizes)) & (values == np.rint(values)) & (not self.distinct)


@dataclass(frozen=True, eq=False)
class Choices(Domain):
    """Values that the model was seen to run on. Those of different inputs belong together by their place."""

    values: Sequence[Array]
    general: Domain
    is_setting = True

    def __str__(self) -> str:
        listed = [str(np.round(each, 2).tolist()).replace(" ", "") for each in self.values]
        return f"values that the model runs on: {' or '.join(dict.fromkeys(listed))}"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        # They may set an output's shape, and only two samples of one shape show that the output varies.
        return np.resize(self.values[turn // 2 % len(self.values)], shape)

    def admits(self, values: Array) -> Computed:
        return np.isin(values, self.values) | self.general.admits(values)


@record
class Bits(Domain):
    """Integers that are read as floats. Small ones would all be denormal."""

    floats: DType

    def __str__(self) -> str:
        return f"the bits of {self.floats} values"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return np.asarray(noise(rng, shape), self.floats.numpy).view(f"i{self.floats.numpy.itemsize}")


@dataclass(frozen=True, eq=False)
class Around(Domain):
    """The values that a normalisation brings to about unit variance."""

    centre: Array
    spread: Array

    def __str__(self) -> str:
        if self.centre.size > 1 or self.spread.size > 1:
            return "around the means that it is normalised with"
        return f"normal around {self.centre.item():.4g}, scale {self.spread.item():.4g}"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return np.resize(self.centre + self.spread * noise(rng, shape), shape)
