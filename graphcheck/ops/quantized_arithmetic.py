"""Sums and products of eight-bit codes, which give 32-bit codes."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby, zip_longest
from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, Dims, DType, Shape
from graphcheck.ir.signatures import signature_of
from graphcheck.ops.codes import INT32, UINT8, Ranged, Span, product_span, require_kernel, saturate
from graphcheck.ops.convolution import convolve
from graphcheck.ops.parts import in_blocks, multiply
from graphcheck.ops.registry import OPS, op, require
from graphcheck.ops.static import Static, Unknown, merge_shapes
from graphcheck.ops.windows import NHWC, Ints, Window

_EXACT_IN_FLOAT32 = 2**24


def shape_of_float_op(name: str, operands: int) -> Callable[..., list[Shape]]:
    """A shape rule: that of the float op on the first operands, and then the two ends of a range."""

    def shape(*inputs: Static, **attrs: Any) -> list[Shape]:
        return [float_shape(name, *inputs[:operands], **attrs), (), ()]

    return shape


def float_shape(name: str, *inputs: Static, **attrs: Any) -> Shape:
    rule, signature = OPS[name].shape, signature_of(name)
    try:
        result = rule.function(*inputs, **rule.select({**(signature.defaults if signature else {}), **attrs}))
    except Unknown:
        return None
    shape: Shape = result.shape if isinstance(result, Static) else result
    return shape


def _spans(a: Array, b: Array, ends: tuple[Array, ...], result: DType, *, wide: bool = True) -> tuple[Span, Span]:
    require_kernel(DType.quint8, a, b)
    require_kernel(DType.qint32, result)
    spans = Span.of(ends[0], ends[1], UINT8), Span.of(ends[2], ends[3], UINT8)
    require(not wide or all(span.high > span.low for span in spans), "each range's maximum must be above its minimum")
    return spans


def _centred(a: Array, b: Array, spans: tuple[Span, Span], summed: tuple[int, ...]) -> tuple[Array, Array]:
    """The codes less their zero points, in the narrowest float that is exact for sums along those axes of `b`."""
    zeros = [int(span.code_of(0.0)) for span in spans]
    largest = [max(abs(zero), abs(255 - zero)) for zero in zeros]
    if max(largest) < _EXACT_IN_FLOAT32:
        weights = np.subtract(b, zeros[1], dtype=np.float32)
        # No partial sum, in any order, is larger than the sum of the sizes of its terms.
        if largest[0] * float(np.abs(weights).sum(summed).max(initial=0)) < _EXACT_IN_FLOAT32:
            return np.subtract(a, zeros[0], dtype=np.float32), weights
    return np.subtract(a, zeros[0], dtype=np.float64), np.subtract(b, zeros[1], dtype=np.float64)


def _wrapped(sums: Computed) -> Computed:
    return in_blocks(lambda block: block.astype(np.int64).astype(INT32), sums)


@op("QuantizedMatMul", shape=shape_of_float_op("MatMul", 2))
def quantized_matmul(a: Array, b: Array, *ends: Array, Toutput: DType, transpose_a: bool, transpose_b: bool) -> Ranged:
    spans = _spans(a, b, ends, Toutput)
    require(a.ndim == b.ndim == 2, "both operands must be matrices")
    a, b = a.T if transpose_a else a, b.T if transpose_b else b
    require(
        len(b) or not (len(a) and b.shape[1]), "with nothing to sum, TensorFlow's kernel leaves its result unwritten"
    )
    return product_span(*spans).ranged(_wrapped(multiply(*_centred(a, b, spans, (0,)))))


def skipped_by_quantized_conv(size: int, taps: int, stride: int, padding: str) -> int:
    """How many leading rows or columns TensorFlow's kernel passes over, which Conv2D does not.

    It centres the windows even where that takes negative padding, as when the stride is longer than the filter.
    """
    unused = (size - taps) % stride - 1 if padding == "VALID" else (size % stride or stride) - taps
    return max(unused, 0) // 2


@op("QuantizedConv2D", shape=shape_of_float_op("Conv2D", 2))
def quantized_conv(
    x: Array, filters: Array, *ends: Array, out_type: DType, strides: Ints, padding: str, dilations: Ints
) -> Ranged:
    spans = _spans(x, filters, ends, out_type, wide=False)
    require(x.ndim == filters.ndim == 4, "the input and the filter must have 4 dimensions")
    require(x.shape[3] == filters.shape[2], "the input and the filter must have the same depth")
    window = Window.of(filters.shape[:2], strides, padding, NHWC, dilations)
    require(len(set(window.strides)) == 1, "the strides must be the same for rows and columns")
    require(set(window.dilations) == {1}, "dilations are not supported")
    rows, columns = window.output_sizes(x.shape[1:3])
    require(min(len(x), rows, columns, filters.shape[3]) > 0, "the result must not be empty")

    zero = int(spans[0].code_of(0.0))
    # The border is filled with the zero point as a byte, so one above 255 wraps around.
    padded = window.pad(x, zero % 256) if zero >= 0 else window.pad(x.astype(np.int64), zero)
    top, left = (skipped_by_quantized_conv(x.shape[1 + at], filters.shape[at], strides[1], padding) for at in (0, 1))
    operands = _centred(padded[:, top:, left:], filters, spans, (0, 1, 2))
    sums = convolve(*operands, replace(window, padding="VALID"))
    return product_span(*spans).ranged(_wrapped(sums[:, :rows, :columns]))


def broadcast_runs(x: Dims, y: Dims) -> list[str]:
    """From the outermost axis in, which operand is repeated ("x", "y" or neither, "") in each run of axes."""
    pairs = reversed(list(zip_longest(reversed(x), reversed(y), fillvalue=1)))
    repeated = ("x" if a == 1 else "y" if b == 1 else "" for a, b in pairs if (a, b) != (1, 1))
    return [side for side, _ in groupby(repeated)]


def broadcasts_in_eight_bits(x: Dims, y: Dims) -> bool:
    """TensorFlow's kernels can only repeat one whole operand along the leading axes of the other."""
    runs = broadcast_runs(x, y)
    return len(runs) <= 1 or runs[1:] == [""]


def _require_broadcast(x: Array, y: Array) -> None:
    np.broadcast_shapes(x.shape, y.shape)
    require(broadcasts_in_eight_bits(x.shape, y.shape), "TensorFlow's kernel refuses or garbles this broadcast")
    require(len(broadcast_runs(x.shape, y.shape)) < 2 or (x.size and y.size), "an empty tensor cannot be broadcast")


@op("QuantizedMul", shape=shape_of_float_op("Mul", 2))
def quantized_mul(x: Array, y: Array, *ends: Array, Toutput: DType) -> Ranged:
    spans = _spans(x, y, ends, Toutput)
    _require_broadcast(x, y)
    return product_span(*spans).ranged(_wrapped(np.multiply(*_centred(x, y, spans, ()))))


def _sum_span(spans: tuple[Span, Span], headroom: int) -> Span:
    largest = max(max(-span.low, span.high) for span in spans) * np.float32(headroom)
    return Span(-largest, largest, INT32)


def _widened(codes: Array, source: Span, target: Span) -> Computed:
    """With a whole number of wide codes for each narrow one, so the error grows with the code."""
    first, second = target.code_of(source.real_of(np.arange(2)))
    return in_blocks(saturate(first + np.arange(256) * (second - first), INT32).take, codes)


@op("QuantizedAdd", shape=shape_of_float_op("Add", 2))
def quantized_add(x: Array, y: Array, *ends: Array, Toutput: DType) -> Ranged:
    spans = _spans(x, y, ends, Toutput)
    _require_broadcast(x, y)
    total = _sum_span(spans, 2**14)
    terms = [_widened(x, spans[0], total), _widened(y, spans[1], total)]
    if 1 in (x.size, y.size):
        side = int(x.size != 1)
        terms[side] = total.nearest(spans[side].real_of((x, y)[side]))
    return total.ranged(terms[0] + terms[1])


@op("QuantizedBiasAdd", shape=shape_of_float_op("BiasAdd", 2))
def quantized_bias_add(x: Array, bias: Array, *ends: Array, out_type: DType) -> Ranged:
    require(x.dtype == bias.dtype and x.itemsize == 1, "TensorFlow has kernels only for two quint8 or two qint8")
    require_kernel(DType.qint32, out_type)
    require(x.ndim >= 2 and bias.size and bias.shape == x.shape[-1:], "there must be one bias for each channel")
    spans = Span.of(ends[0], ends[1], x.dtype), Span.of(ends[2], ends[3], x.dtype)
    total = _sum_span(spans, 2**17)
    every_code = np.arange(256, dtype=UINT8).view(x.dtype)
    for_x, for_bias = (total.encode(span.decode(every_code)) for span in spans)
    added = for_bias[bias.view(UINT8)] + total.nearest(0.0)
    return total.ranged(in_blocks(lambda block: for_x.take(block) + added, x.view(UINT8)))


def _batch_norm_shape(x: Static, *others: Static) -> list[Shape]:
    shape = merge_shapes(x.shape, (None,) * 4)
    for parameter in others[2::3]:
        shape = merge_shapes(shape, (None, None, None, parameter.size))
    return [shape, (), ()]


@op("QuantizedBatchNormWithGlobalNormalization", shape=_batch_norm_shape)
def quantized_batch_norm(
    *operands: Array, out_type: DType, variance_epsilon: float, scale_after_normalization: bool
) -> Ranged:
    """In fixed point, with a range of a million either way."""
    require_kernel(DType.quint8, *operands[::3])
    require_kernel(DType.qint32, out_type)
    x, mean, variance, beta, gamma = (
        Span.of(operands[at + 1], operands[at + 2], UINT8).real_of(operands[at]) for at in range(0, len(operands), 3)
    )
    require(x.ndim == 4, "the input must have 4 dimensions")
    require({each.shape for each in (mean, variance, beta, gamma)} == {x.shape[3:]}, "the depths must be equal")
    scale = 1 / np.sqrt(variance + np.float32(variance_epsilon)) * (gamma if scale_after_normalization else 1)
    span = Span(np.float32(-(2**20)), np.float32(2**20), INT32)
    scaled = np.trunc(span.nearest(x) * span.nearest(scale) / span.nearest(1.0))
    return span.ranged(_wrapped(scaled) + span.nearest(beta - mean * scale))
