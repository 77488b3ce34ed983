"""Conversions between reals and integer codes, and between codes of different widths."""

from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ops.codes import (
    INT32,
    UINT8,
    Grid,
    Ranged,
    Span,
    code_limits,
    narrow_to_eight_bits,
    require_kernel,
    round_half_away,
)
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, same_as_input, scalar


def same_with_range(x: Static, *others: Static) -> list[Shape]:
    return [x.shape, (), ()]


def _quantize_shape(x: Static, low: Static, high: Static, *, axis: int) -> list[Shape]:
    count = 1 if axis == -1 else low.size
    ends: Shape = None if count is None else () if count == 1 else (count,)
    return [x.shape, ends, ends]


def along_axis(end: Array, x: Array, axis: int) -> Array:
    """One end of a range, shaped to broadcast over `x`. The axis -1 means one range for the whole tensor."""
    if axis == -1:
        require(end.size == 1, "a range with no axis must have one element")
        return end.reshape(())
    require(0 <= axis < x.ndim, f"the axis {axis} is out of range for rank {x.ndim}")
    require(end.shape == (x.shape[axis],), f"the range must have one element for each index of axis {axis}")
    return end.reshape(-1, *[1] * (x.ndim - 1 - axis))


def codes_per_unit(low: Computed, high: Computed, lowest: int, highest: int) -> tuple[Computed, Computed]:
    """The largest factors that keep each end of a range inside the codes, when zero is code 0."""
    real, unbounded = low.dtype.type, np.finfo(np.promote_types(low.dtype, np.float32)).max
    from_low, from_high = (
        np.where(real(code) * end > 0, real(code) / end, unbounded) for code, end in ((lowest, low), (highest, high))
    )
    return from_low, from_high


def _half_range(dtype: np.dtype[Any]) -> np.float32:
    return np.float32(-code_limits(dtype)[0])


def _min_combined(x: Array, low: Array, high: Array, dtype: np.dtype[Any]) -> Computed:
    lowest, highest = code_limits(dtype)
    steps = (np.clip(x, low, high) - low) * ((highest - lowest) / (high - low).astype(np.float64)).astype(np.float32)
    return (round_half_away(steps - _half_range(dtype)) if lowest else steps + 0.5).astype(dtype)


@op("QuantizeV2", shape=_quantize_shape)
def quantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> Ranged:
    require(round_mode != "HALF_TO_EVEN" or mode == "SCALED", "HALF_TO_EVEN needs the mode SCALED")
    require(low.size == 1 or mode != "MIN_FIRST", "the mode MIN_FIRST takes only one range")
    low, high = (along_axis(end.astype(np.float32), x, axis) for end in (low, high))
    require(not np.any(high < low), "the range's maximum is below its minimum")
    least_width = np.maximum(1, np.maximum(np.abs(low), np.abs(high))) * np.float32(ensure_minimum_range)
    low = np.minimum(low, 0)
    high = np.maximum(0, np.maximum(high, low + least_width))
    if mode == "MIN_FIRST":
        codes = Span.of(low.reshape(()), high.reshape(()), T.numpy).encode(x)
    elif mode == "MIN_COMBINED":
        codes = _min_combined(x, low, high, T.numpy)
    else:
        lowest, highest = code_limits(T.numpy)
        factor = np.minimum(*codes_per_unit(low, high, lowest + narrow_range, highest))
        low, high = np.float32(lowest + narrow_range) / factor, np.float32(highest) / factor
        rounded = np.rint if round_mode == "HALF_TO_EVEN" else round_half_away
        codes = rounded(np.clip(x, low, high) * factor).astype(T.numpy)
    return codes, low.squeeze(), high.squeeze()


def decoding_grid(low: Array, high: Array, dtype: np.dtype[Any], mode: str, narrow_range: bool = False) -> Grid:
    """What a Dequantize in that mode takes codes to mean."""
    low, high = low.astype(np.float32), high.astype(np.float32)
    lowest, highest = code_limits(dtype)
    if mode == "MIN_FIRST":
        return Span.of(low.reshape(()), high.reshape(()), dtype).grid
    if mode == "MIN_COMBINED":
        step = (high - low) / np.float32(highest - lowest)
        return Grid(step, low + np.float64(_half_range(dtype)) * step)
    step = high / np.float32(highest)
    return Grid(np.maximum(low / np.float32(lowest + narrow_range), step) if lowest else step, np.float32(0))


@op("Dequantize", shape=same_as_input)
def dequantize(
    codes: Array, low: Array, high: Array, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Computed:
    require(dtype is not DType.bfloat16 or mode == "MIN_COMBINED", "a bfloat16 result needs the mode MIN_COMBINED")
    require(low.size == 1 or mode != "MIN_FIRST", "the mode MIN_FIRST takes only one range")
    low, high = along_axis(low, codes, axis), along_axis(high, codes, axis)
    grid, real = decoding_grid(low, high, codes.dtype, mode, narrow_range), np.promote_types(dtype.numpy, np.float32)
    if mode == "MIN_COMBINED":
        return ((codes.astype(real) + _half_range(codes.dtype)) * grid.scale + low).astype(dtype.numpy)
    return grid.decode(codes, real)


@op("RequantizationRange", shape=scalar)
def requantization_range(codes: Array, low: Array, high: Array) -> tuple[Computed, Computed]:
    require_kernel(DType.qint32, codes)
    span, (lowest, highest) = Span.of(low, high, INT32), code_limits(INT32)
    return np.minimum(span.real_of(codes.min(initial=highest)), 0), span.real_of(codes.max(initial=lowest))


@op("Requantize", shape=same_with_range)
def requantize(codes: Array, low: Array, high: Array, new_low: Array, new_high: Array, *, out_type: DType) -> Ranged:
    require_kernel(DType.qint32, codes)
    require_kernel(DType.quint8, out_type)
    target = Span.of(new_low, new_high, UINT8)
    require(target.low <= 0, f"the requested minimum {target.low} is above zero")
    require(target.high >= target.low, f"the requested maximum {target.high} is below the minimum {target.low}")
    return target.ranged(narrow_to_eight_bits(codes, Span.of(low, high, INT32), target))


@op("QuantizeDownAndShrinkRange", shape=same_with_range)
def quantize_down_and_shrink_range(codes: Array, low: Array, high: Array, *, out_type: DType) -> Ranged:
    require_kernel(DType.quint8, out_type)
    target = Span.of(*requantization_range(codes, low, high), UINT8)
    return target.ranged(narrow_to_eight_bits(codes, Span.of(low, high, INT32), target))
