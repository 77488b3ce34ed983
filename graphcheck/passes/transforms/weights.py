"""Transforms that make a file smaller by storing its weights more coarsely. The arithmetic stays in float."""

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import Array, DType, Graph, Node
from graphcheck.ops.codes import UINT8, Span
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms.precision import Hazards, has_outliers, is_mask
from graphcheck.passes.transforms.sweeping import sweep_once

_FEW_VALUES = 8
_FLOAT_ROUNDING = 2.0**-20
_WIDTH_FOR_ZEROS = 0.01
"""Quantized kernels refuse an empty range. This is the width that QuantizeV2 would give it."""


def _weights(node: Node, rw: Rewriter, hazards: Hazards, minimum_size: int, steps: int) -> Array:
    """The values of a Const that is large enough to be worth rounding, and can bear it."""
    rw.match(node.literal and node.literal.dtype is DType.float32 and node.literal.array.size >= max(minimum_size, 1))
    values = rw.constant(node.name)
    with np.errstate(all="ignore"):
        rw.require(np.isfinite(np.ptp(values)), "its range is not finite")
    rw.require(node.name not in hazards.delicate, "it is used as a variance, divisor, index or range")
    rw.require(not is_mask(values), "it is a mask")
    rw.require(not has_outliers(values, steps), "its outliers would leave most elements within one spacing")
    return values


def stored_as_codes(values: Array, name: str, rw: Rewriter) -> tuple[str, str, str]:
    """Three constants: eight-bit codes, and the ends of their range."""
    span = Span.of(values.min(initial=0), values.max(initial=0) if values.any() else _WIDTH_FOR_ZEROS, UINT8)
    rw.require(span.spacing >= np.finfo(np.float32).tiny, "its spacing would be too small for a float")
    # Rounding against the grid that Dequantize will use keeps every element within half a step.
    codes = span.grid.quantization(UINT8).encode(values, DType.quint8)
    return (
        rw.const(codes, DType.quint8, name=f"{name}_quantized_const"),
        rw.const(span.low, name=f"{name}_quantized_min"),
        rw.const(span.high, name=f"{name}_quantized_max"),
    )


@graph_pass(fidelity=QUANTIZING, once=True)
def quantize_weights(graph: Graph, job: Job, *, minimum_size: int = 1024) -> Graph:
    """Const -> Dequantize(eight-bit Const, min, max), for float constants of at least `minimum_size` elements."""
    hazards = Hazards.of(graph)

    def quantize(node: Node, rw: Rewriter) -> Replacement:
        values = _weights(node, rw, hazards, minimum_size, 256)
        return rw.Dequantize(*stored_as_codes(values, node.name, rw), mode="MIN_FIRST")

    return sweep_once(graph, job, {"Const"}, quantize)


def _has_few_values(values: Array, steps: int) -> bool:
    """The first elements settle it for most tensors, without sorting them all."""
    return all(np.unique(part).size <= min(steps, _FEW_VALUES) for part in (values.flat[:1024], values))


def _only_rescales(values: Array, rounded: Array) -> bool:
    """Such a rounding merges no values, so it costs accuracy and saves nothing."""
    line = np.interp(values, (values.min(), values.max()), (rounded.min(), rounded.max()))
    return bool(np.ptp(rounded) and np.abs(rounded - line).max() <= _FLOAT_ROUNDING * np.abs(values).max())


def _rounded(values: Array, steps: int) -> Array:
    """To the centres of equal buckets. Where there are zeros, the buckets move so that zero is a centre."""
    low, width = float(values.min()), float(values.max()) - float(values.min())
    if values.all() or steps == 1:
        step = width / steps
    else:
        step = width / (steps - 1)
        low = (round(low / step) - 0.5) * step
    centres = low + step * (np.clip(np.floor((values.astype(np.float64) - low) / step), 0, steps - 1) + 0.5)
    return np.where(np.abs(centres) < step * 1e-9, 0, centres).astype(np.float32)


@graph_pass(fidelity=QUANTIZING, once=True)
def round_weights(graph: Graph, job: Job, *, num_steps: int = 256, minimum_size: int = 16) -> Graph:
    """Rounds each float constant to `num_steps` evenly spaced values, so that the file compresses well."""
    if not 1 <= num_steps < 2**31:
        raise GraphcheckError(f"round_weights: num_steps must be from 1 to {2**31 - 1}, not {num_steps}")
    hazards = Hazards.of(graph)

    def round_const(node: Node, rw: Rewriter) -> Replacement:
        # Too few steps are the user's choice, not a fault of the tensor, and are left for verification to judge.
        values = _weights(node, rw, hazards, minimum_size, max(num_steps, 256))
        rw.match(values.min() < values.max())
        rw.require(not _has_few_values(values, num_steps), "it holds so few values that it compresses well already")
        rounded = _rounded(values, num_steps)
        rw.require(not _only_rescales(values, rounded), "it is evenly spaced already, and would only be rescaled")
        return rw.const(rounded)

    return sweep_once(graph, job, {"Const"}, round_const)
