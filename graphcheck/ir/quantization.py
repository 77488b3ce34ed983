"""What can be recorded about a tensor: its type and shape, its range, and how integer codes stand for reals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphcheck.cores import STRETCH, stretches
from graphcheck.ir.attributes import Shape
from graphcheck.ir.dtypes import Array, DType
from graphcheck.records import record


@record
class Range:
    low: float
    high: float
    num_bits: int = 8
    narrow: bool = False


def nearest_level(levels: Array, values: Array) -> Array:
    """Its position among the `levels`, which are in order."""
    return np.asarray(np.searchsorted((levels[:-1] + levels[1:]) / 2, values))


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
    """By how many spacings the runtime's kernels disagree about where the grid lies."""
    outward: tuple[float, float] = (0.0, 0.0)
    """By how many spacings the kernel that makes the codes may push negative and positive values away from zero."""
    levels: Array | None = None
    """The values that codes take, in order, if they are floats that lie unevenly, as float8's do."""

    @staticmethod
    def stacked(parts: Sequence["Quantization"], rank: int) -> "Quantization":
        """Of tensors of that rank, each with its own scales, once they are stacked along a new first axis."""

        def joined(values: Iterable[Array]) -> Array:
            return np.stack([each.reshape((1,) * (rank - each.ndim) + each.shape) for each in values])

        scale = joined(each._along(each.scale, rank) for each in parts)
        zero_point = joined(each._along(each.zero_point, rank) for each in parts)
        return replace(parts[0], scale=scale, zero_point=zero_point, axis=None, slack=max(e.slack for e in parts))

    def _along(self, values: Array | float, rank: int) -> Array:
        # A scale for each element is as large as the weights themselves, and was a float32 in the file.
        is_large = isinstance(values, np.ndarray) and values.size > STRETCH
        array = np.asarray(values, np.float32 if is_large else np.float64)
        if array.size == 1:
            return array.reshape(())
        return array if self.axis is None else array.reshape(-1, *[1] * (rank - 1 - self.axis % rank))

    def spacing(self, rank: int) -> Array:
        """The distance between codes, shaped to broadcast over a tensor of that rank."""
        return np.asarray(np.abs(self._along(self.scale, rank)))

    @property
    def spacings_in_all(self) -> int:
        return self.highest - self.lowest if self.levels is None else self.levels.size - 1

    def gaps(self, codes: Array) -> Array:
        """How far each code is from the further of its neighbours."""
        if self.levels is None:
            return np.ones((), np.int8)
        gaps = np.diff(self.levels, prepend=self.lowest, append=self.highest)
        return np.asarray(np.maximum(gaps[:-1], gaps[1:])[nearest_level(self.levels, codes)])

    def nearest(self, codes: Array) -> Array:
        """Of whole numbers, unless it has `levels`."""
        if self.levels is None:
            return np.asarray(np.clip(codes, self.lowest, self.highest))
        return np.asarray(self.levels[nearest_level(self.levels, codes)])

    def limits(self, rank: int) -> tuple[Array, Array]:
        scale, zero = self._along(self.scale, rank), self._along(self.zero_point, rank)
        ends = [scale * np.asarray(end - zero, scale.dtype) for end in (self.lowest, self.highest)]
        return np.minimum(*ends), np.maximum(*ends)

    def decode(self, codes: Array) -> Array:
        return np.asarray(self._along(self.scale, codes.ndim) * (codes - self._along(self.zero_point, codes.ndim)))

    def decode_narrowly(self, codes: Array) -> Array:
        """As float32, without ever holding a large tensor in float64."""
        if codes.size <= STRETCH:
            return self.decode(codes).astype(np.float32)
        scale, zero = (
            np.broadcast_to(self._along(each, codes.ndim), codes.shape) for each in (self.scale, self.zero_point)
        )
        reals = np.empty(codes.shape, np.float32)
        for rows in stretches(codes.shape):
            reals[rows] = scale[rows] * (codes[rows] - zero[rows])
        return reals

    def encode(self, reals: Array, dtype: DType) -> Array:
        """Halves round away from zero, and values outside the range saturate."""
        scale = self._along(self.scale, reals.ndim)
        spacings = reals / np.where(scale == 0, 1, scale)
        if self.levels is None:
            spacings = np.trunc(spacings + np.copysign(0.5, spacings))
        return self.nearest(spacings + np.rint(self._along(self.zero_point, reals.ndim))).astype(dtype.numpy)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and (self.lowest, self.highest, self.axis) == (other.lowest, other.highest, other.axis)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )


@record
class Annotation:
    dtype: DType | None = None
    shape: Shape = None
    range: Range | None = None
    storage: DType | None = None
    """The integer type that a float tensor is to be quantized to, or float32 if its op is to stay in float."""
    quantization: Quantization | None = None
    """Set on a tensor that holds integer codes."""
