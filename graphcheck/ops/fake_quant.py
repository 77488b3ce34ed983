"""Ops that round floats to a grid and leave them floats."""

import numpy as np

from graphcheck.ir import Array, Computed, Quantization
from graphcheck.ops.codes import round_half_away
from graphcheck.ops.parts import in_blocks
from graphcheck.ops.quantize import along_axis, codes_per_unit
from graphcheck.ops.registry import ELEMENTWISE, op, require
from graphcheck.ops.static import same_as_input
from graphcheck.ops.windows import lowest as most_negative
from graphcheck.records import record


@record
class Nudged:
    """A range moved so that zero falls on a code. Its ends are scalars, or vectors along the last axis."""

    low: Computed
    high: Computed
    scale: Computed
    inverse_scale: Computed
    zero_point: Computed
    lowest: int
    highest: int

    @property
    def quantization(self) -> Quantization:
        axis = -1 if np.ndim(self.scale) else None
        return Quantization(self.scale, self.zero_point, self.lowest, self.highest, axis)


def nudge(low: Array | float, high: Array | float, num_bits: int = 8, narrow_range: bool = False) -> Nudged:
    """The grid of a FakeQuant op. The range [0, 0] gives a scale of 0."""
    require(2 <= num_bits <= 16, f"num_bits is {num_bits}, but must be from 2 to 16")
    start, end = np.asarray(low, np.float32), np.asarray(high, np.float32)
    lowest, highest = int(narrow_range), 2**num_bits - 1
    with np.errstate(all="ignore"):
        scale, inverse = (end - start) / (highest - lowest), (highest - lowest) / (end - start)
        zero = round_half_away(np.clip(np.nan_to_num(lowest - start / scale), lowest, highest))
        return Nudged((lowest - zero) * scale, (highest - zero) * scale, scale, inverse, zero, lowest, highest)


def _round_to(x: Array, grid: Nudged, *, divide: bool = False) -> Computed:
    top, zero = np.maximum(grid.low, grid.high), np.floor(0.5 - grid.low * grid.inverse_scale)

    def rounded(block: Array) -> Computed:
        steps = np.asarray(block.clip(grid.low, top))
        steps -= grid.low
        (np.divide if divide else np.multiply)(steps, grid.scale if divide else grid.inverse_scale, out=steps)
        steps -= zero
        steps += 0.5
        return np.multiply(np.floor(steps, out=steps), grid.scale, out=steps)

    return in_blocks(rounded, x)


@op("FakeQuantWithMinMaxArgs", shape=same_as_input, traits={ELEMENTWISE})
def fake_quant_with_args(x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Computed:
    require(min < max, f"min ({min}) must be below max ({max})")
    return _round_to(x, nudge(min, max, num_bits, narrow_range))


@op("FakeQuantWithMinMaxVars", shape=same_as_input)
def fake_quant_with_vars(x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Computed:
    require(low.ndim == 0 and high.ndim == 0, "min and max must be scalars")
    grid = nudge(low, high, num_bits, narrow_range)
    # Alone in its family, this kernel divides by the step, which breaks some ties the other way.
    return np.zeros_like(x) if low == 0 and high == 0 else _round_to(x, grid, divide=True)


@op("FakeQuantWithMinMaxVarsPerChannel", shape=same_as_input)
def fake_quant_per_channel(x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Computed:
    require(x.ndim and low.shape == high.shape == x.shape[-1:], "min and max must have one element for each channel")
    return np.where((low == 0) & (high == 0), 0, _round_to(x, nudge(low, high, num_bits, narrow_range)))


@record
class Symmetric:
    """The grid of a QuantizeAndDequantize op, on which zero is code 0. Its arrays broadcast over the tensor."""

    low: Computed
    high: Computed
    scale: Computed
    inverse_scale: Computed
    lowest: int
    highest: int

    @property
    def quantization(self) -> Quantization:
        return Quantization(np.asarray(self.scale, np.float64), 0, self.lowest, self.highest)


def symmetric_grid(
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    narrow_range: bool = False,
    axis: int = -1,
) -> Symmetric:
    require(0 < num_bits < 63 - signed_input, f"num_bits is {num_bits}, which is out of range")
    require(-1 <= axis < x.ndim, f"the axis {axis} is out of range for rank {x.ndim}")
    if range_given:
        low, high = along_axis(low, x, axis), along_axis(high, x, axis)
        require(np.all(low <= high), "the range's maximum is below its minimum")
    else:
        others = tuple(each for each in range(x.ndim) if each != axis)
        low, high = x.min(others, keepdims=True, initial=np.inf), x.max(others, keepdims=True, initial=-np.inf)
    highest = 2 ** (num_bits - signed_input) - 1
    lowest = -highest - (not narrow_range) if signed_input else 0
    real = x.dtype.type
    with np.errstate(all="ignore"):
        from_low, from_high = codes_per_unit(low.astype(real), high.astype(real), lowest, highest)
        by_low = from_low < from_high
        scale = np.where(by_low, low / real(lowest), high / real(highest)).astype(real)
        low, high = np.where(by_low, low, real(lowest) * scale), np.where(by_low, real(highest) * scale, high)
        inverse = np.minimum(np.minimum(from_low, from_high), -most_negative(x.dtype)).astype(real)
    return Symmetric(low, high, scale, inverse, lowest, highest)


@op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", shape=same_as_input)
def quantize_and_dequantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Computed:
    settings = {"signed_input": signed_input, "range_given": range_given, "narrow_range": narrow_range}
    grid = symmetric_grid(x, low, high, num_bits=num_bits, axis=axis, **settings)
    steps = (np.maximum(np.minimum(x, grid.high), grid.low) if range_given else x) * grid.inverse_scale
    below = np.floor(steps)
    rounded = np.rint(steps) if round_mode == "HALF_TO_EVEN" else np.where(steps - below >= 0.5, below + 1, below)
    return (rounded * grid.scale).astype(x.dtype)


@op("QuantizeAndDequantizeV3", shape=same_as_input)
def quantize_and_dequantize_v3(
    x: Array,
    low: Array,
    high: Array,
    num_bits: Array,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Computed:
    require(num_bits.ndim == 0, "num_bits must be a scalar")
    require(x.ndim, "the input must not be a scalar")
    return quantize_and_dequantize(
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=int(num_bits),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@op("QuantizeAndDequantize", shape=same_as_input)
def quantize_and_dequantize_v1(
    x: Array, *, signed_input: bool, num_bits: int, range_given: bool, input_min: float, input_max: float
) -> Computed:
    low, high = np.asarray(input_min, x.dtype), np.asarray(input_max, x.dtype)
    return quantize_and_dequantize(x, low, high, signed_input=signed_input, num_bits=num_bits, range_given=range_given)
