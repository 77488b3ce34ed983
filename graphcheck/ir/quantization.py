"""What can be recorded about a tensor: its type and shape, its range, and how integer codes stand for reals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphcheck.ir.attributes import Shape
from graphcheck.ir.dtypes import Array, DType


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    num_bits: int = 8
    narrow: bool = False


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (code - zero_point), for codes from `lowest` to `highest`.

    `scale` and `zero_point` are scalars, vectors along `axis`, or (with no axis) arrays that broadcast.
    """

    scale: Array | float
    zero_point: Array | float
    lowest: int
    highest: int
    axis: int | None = None
    slack: float = 0.0
    """By how many steps the runtime's kernels disagree about where the grid lies."""

    @staticmethod
    def stacked(parts: Sequence["Quantization"], rank: int) -> "Quantization":
        """Of tensors of that rank, each with its own scales, once they are stacked along a new first axis."""

        def joined(values: Iterable[Array]) -> Array:
            return np.stack([each.reshape((1,) * (rank - each.ndim) + each.shape) for each in values])

        scale = joined(each._along(each.scale, rank) for each in parts)
        zero_point = joined(each._along(each.zero_point, rank) for each in parts)
        return Quantization(scale, zero_point, parts[0].lowest, parts[0].highest, None, max(e.slack for e in parts))

    def _along(self, values: Array | float, rank: int) -> Array:
        array = np.asarray(values, np.float64)
        if array.size == 1:
            return array.reshape(())
        return array if self.axis is None else array.reshape(-1, *[1] * (rank - 1 - self.axis % rank))

    def step(self, rank: int) -> Array:
        """The distance between codes, shaped to broadcast over a tensor of that rank."""
        return np.asarray(np.abs(self._along(self.scale, rank)))

    def limits(self, rank: int) -> tuple[Array, Array]:
        scale, zero = self._along(self.scale, rank), self._along(self.zero_point, rank)
        ends = scale * (self.lowest - zero), scale * (self.highest - zero)
        return np.minimum(*ends), np.maximum(*ends)

    def decode(self, codes: Array) -> Array:
        return np.asarray(self._along(self.scale, codes.ndim) * (codes - self._along(self.zero_point, codes.ndim)))

    def encode(self, reals: Array, dtype: DType) -> Array:
        """Halves round away from zero, and values outside the range saturate."""
        scale = self._along(self.scale, reals.ndim)
        steps = reals / np.where(scale == 0, 1, scale)
        codes = np.trunc(steps + np.copysign(0.5, steps)) + np.rint(self._along(self.zero_point, reals.ndim))
        return np.asarray(np.clip(codes, self.lowest, self.highest)).astype(dtype.numpy)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and (self.lowest, self.highest, self.axis) == (other.lowest, other.highest, other.axis)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )


@dataclass(frozen=True)
class Annotation:
    dtype: DType | None = None
    shape: Shape = None
    range: Range | None = None
    storage: DType | None = None
    """The integer type that a float tensor is to be quantized to."""
    quantization: Quantization | None = None
    """Set on a tensor that holds integer codes."""
