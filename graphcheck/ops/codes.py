"""How TensorFlow's quantized ops map reals to integer codes over a range [low, high].

It has several spellings of that map, which round differently, and each kernel here uses the one that TensorFlow's
does. Ranges are always reckoned in float32, even in a float64 run: a symmetric range puts zero on an exact tie, so
the last bit decides where the whole grid lies.
"""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from graphcheck.ir import Array, Computed, DType, Quantization
from graphcheck.ops.parts import in_blocks
from graphcheck.ops.registry import Refusal, require
from graphcheck.records import record

Ranged: TypeAlias = tuple[Computed, Computed, Computed]
"""Codes, with the low and high ends of their range."""

UINT8, INT32 = np.dtype(np.uint8), np.dtype(np.int32)
_LARGEST_FLOAT32_IN_INT32 = 2**31 - 128
_FRACTION_BITS = 16


def round_half_away(x: Computed) -> Computed:
    """C's round(). Adding 0.5 instead would round up the float just below a half."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


@cache
def code_limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def saturate(values: Computed, dtype: np.dtype[Any]) -> Computed:
    return np.clip(values, *code_limits(dtype)).astype(dtype)


def through_float32(codes: Computed) -> Array:
    """As int64. TensorFlow's scalar code widens a qint32 by way of float, which keeps only 24 bits."""
    return np.asarray(codes).astype(np.float32).astype(np.int64)


def require_kernel(wanted: DType, *given: DType | Array) -> None:
    """The ops' signatures allow five quantized types, but most have a kernel for only one."""
    for each in given:
        found = each.numpy if isinstance(each, DType) else each.dtype
        if found != wanted.numpy:  # Not `require`, since NumPy is slow to name a type.
            raise Refusal(f"TensorFlow has a kernel only for {wanted} here, not for q{found}")


@record
class Grid:
    """real = code * scale + offset"""

    scale: Computed
    offset: Computed

    def decode(self, codes: Array, real: np.dtype[Any]) -> Computed:
        def reals(block: Array) -> Computed:
            return block.astype(real) * self.scale + self.offset

        return reals(codes) if np.ndim(self.scale) or np.ndim(self.offset) else in_blocks(reals, codes)

    def quantization(self, dtype: np.dtype[Any], axis: int | None = None, narrow: bool = False) -> Quantization:
        scale, offset = np.asarray(self.scale, np.float64), np.asarray(self.offset, np.float64)
        # An empty range stands for one value, which only a vanishing step and a far zero point can express.
        scale = np.where(scale == 0, np.abs(offset) * 2.0**-60, scale)
        lowest, highest = code_limits(dtype)
        return Quantization(scale, -offset / np.where(scale == 0, 1, scale), lowest + narrow, highest, axis)


@record
class Span:
    """A range, and the type of the codes that cover it in MIN_FIRST mode."""

    low: np.float32
    high: np.float32
    dtype: np.dtype[Any]

    @staticmethod
    def of(low: Computed, high: Computed, dtype: np.dtype[Any]) -> "Span":
        require(np.ndim(low) == 0 and np.ndim(high) == 0, "the ends of a range must be scalars")
        return Span(np.float32(low), np.float32(high), dtype)

    @property
    def _lowest(self) -> int:
        return code_limits(self.dtype)[0]

    @property
    def _steps(self) -> int:
        return int(256**self.dtype.itemsize) - 1

    @property
    def _width(self) -> np.float64:
        return np.float64(self.high - self.low)

    @property
    def spacing(self) -> np.float32:
        return np.float32(self._width / self._steps)

    @property
    def grid(self) -> Grid:
        """The low end moves to a multiple of the spacing, so that zero has a code."""
        low = self.low if self.low == self.high else round_half_away(self.low / self.spacing) * self.spacing
        return Grid(self.spacing, low - np.float32(self._lowest) * self.spacing)

    def decode(self, codes: Array) -> Computed:
        return self.grid.decode(codes, np.dtype(np.float32))

    def encode(self, reals: Computed) -> Computed:
        scale = np.float32(0 if self.low == self.high else self._steps / self._width)
        first = round_half_away(self.low * scale) - np.float32(self._lowest)
        ends = self._lowest, min(code_limits(self.dtype)[1], _LARGEST_FLOAT32_IN_INT32)
        return in_blocks(lambda block: np.clip(round_half_away(block * scale) - first, *ends).astype(self.dtype), reals)

    def real_of(self, codes: Computed) -> Computed:
        """Like `decode`, with the float64 intermediates of TensorFlow's scalar code."""
        if self.low == self.high:
            return np.full(np.shape(codes), self.low)
        low = np.float64(round_half_away(self.low / self.spacing) * self.spacing)
        steps = through_float32(codes) - self._lowest
        return (low + steps * self._width / self._steps).astype(np.float32)

    def code_of(self, reals: Computed) -> Computed:
        """Like `encode`, with float64 intermediates, and as int64 that does not saturate."""
        if self.low == self.high:
            return np.full(np.shape(reals), self._lowest, np.int64)
        count = self._steps + 1
        scale = count / (self._width * (count / self._steps))
        steps = round_half_away(np.asarray(reals, np.float32) * scale) - round_half_away(self.low * scale)
        return steps.astype(np.int64) + self._lowest

    def nearest(self, reals: Computed) -> Computed:
        return saturate(self.code_of(reals), self.dtype)

    def ranged(self, codes: Computed) -> Ranged:
        return codes, self.low, self.high


def product_span(a: Span, b: Span) -> Span:
    """The range of 32-bit codes whose step is the product of two steps."""
    step = a.spacing * b.spacing
    return Span(step * np.float32(-(2**31)), step * np.float32(2**31 - 1), INT32)


def centred_grid(span: Span) -> Grid:
    """How 32-bit codes are read on their way down to eight bits: code 0 is the middle of the range."""
    return Grid(np.float64(span.high - span.low) / 2**32, np.float64(span.low + span.high) / 2)


def narrow_to_eight_bits(codes: Array, source: Span, target: Span) -> Computed:
    """In fixed point. The target's low end is not moved onto the grid, though its readers will move it."""
    one, width = 1 << _FRACTION_BITS, np.float64(target.high - target.low)
    if width == 0:
        return np.zeros(codes.shape, UINT8)
    scale = np.asarray(255.0 * one * np.float64(source.high - source.low) / width).astype(np.int64)
    middle = np.asarray(np.float32(centred_grid(source).offset) * np.float32(255 / width) * one).astype(np.int64)
    low = round_half_away(one * (np.float64(target.low) * 255) / width).astype(np.int64)
    offset = middle - low + one // 2
    return in_blocks(
        lambda block: saturate(((block.astype(np.int64) * scale >> 32) + offset) >> _FRACTION_BITS, UINT8), codes
    )
