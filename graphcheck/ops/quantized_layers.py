"""Activations, pooling, resizing and rearranging, on codes that keep their width."""

from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ops.codes import INT32, UINT8, Ranged, Span, require_kernel, through_float32
from graphcheck.ops.pooling import max_pool, window_counts, window_sum
from graphcheck.ops.quantize import same_with_range
from graphcheck.ops.quantized_arithmetic import float_shape, shape_of_float_op
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static
from graphcheck.ops.windows import NHWC, Ints, Window

_WEIGHT_BITS = {UINT8: 7, INT32: 30}


def _span(codes: Array, low: Array, high: Array) -> Span:
    require(codes.dtype in (UINT8, INT32), "TensorFlow has kernels only for quint8 and qint32 here")
    return Span.of(low, high, codes.dtype)


@op("QuantizedRelu", shape=same_with_range)
def quantized_relu(codes: Array, low: Array, high: Array, *, out_type: DType) -> Ranged:
    require_kernel(out_type, codes)
    span = _span(codes, low, high)
    return span.ranged(np.maximum(codes, span.nearest(0.0)))


@op("QuantizedReluX", shape=same_with_range)
def quantized_relu_x(codes: Array, ceiling: Array, low: Array, high: Array, *, out_type: DType) -> Ranged:
    span = _span(codes, low, high)
    rectified, *_ = quantized_relu(codes, low, high, out_type=out_type)
    return span.ranged(np.minimum(rectified, span.nearest(ceiling.flat[0])))


@op("QuantizedRelu6", shape=same_with_range)
def quantized_relu6(codes: Array, low: Array, high: Array, *, out_type: DType) -> Ranged:
    return quantized_relu_x(codes, np.asarray(6.0), low, high, out_type=out_type)


def _pooled_span(codes: Array, low: Array, high: Array) -> Span:
    require(codes.itemsize == 1, "TensorFlow has kernels only for quint8 and qint8 here")
    return Span.of(low, high, codes.dtype)


@op("QuantizedMaxPool", shape=shape_of_float_op("MaxPool", 1))
def quantized_max_pool(codes: Array, low: Array, high: Array, *, ksize: Ints, strides: Ints, padding: str) -> Ranged:
    pooled = max_pool(codes, ksize=ksize, strides=strides, padding=padding, data_format="NHWC")
    return _pooled_span(codes, low, high).ranged(pooled)


@op("QuantizedAvgPool", shape=shape_of_float_op("AvgPool", 1))
def quantized_avg_pool(codes: Array, low: Array, high: Array, *, ksize: Ints, strides: Ints, padding: str) -> Ranged:
    """The mean is rounded toward code 0."""
    window = Window.of(NHWC.spatial_part(ksize, "ksize", 1), strides, padding)
    means = window_sum(NHWC.to_last(codes).astype(INT32), window) / window_counts(codes.shape[1:3], window)
    return _pooled_span(codes, low, high).ranged(means.astype(codes.dtype))


@op("QuantizedReshape", shape=shape_of_float_op("Reshape", 2))
def quantized_reshape(codes: Array, shape: Array, low: Array, high: Array) -> Ranged:
    require(shape.ndim <= 1 and shape.min(initial=0) >= -1, "the shape must be a vector of sizes, or -1")
    return _span(codes, low, high).ranged(codes.reshape(shape.ravel().tolist()))


def _concat_shape(axis: Static, *operands: Static, N: int) -> list[Shape]:
    return [float_shape("Concat", axis, *operands[:N]), (), ()]


@op("QuantizedConcat", shape=_concat_shape)
def quantized_concat(axis: Array, *operands: Array, N: int) -> Ranged:
    """The parts are brought to a range that holds them all, and zero."""
    parts = operands[:N]
    require(axis.ndim == 0 and 0 <= axis < parts[0].ndim, f"the axis must be from 0 to {parts[0].ndim - 1}")
    spans = list(map(_span, parts, operands[N:], operands[2 * N :]))
    low, high = min(np.float32(0), *(span.low for span in spans)), max(span.high for span in spans)
    if parts[0].dtype == INT32:
        high = max(abs(low), abs(high))
        low = -high
    joint = Span(low, high, parts[0].dtype)
    # TensorFlow drops the empty parts but not their ranges, so each later part is read with an earlier one's range.
    ranges = iter(spans)
    read_with = [next(ranges) if part.size else joint for part in parts]
    recoded = [
        part if span == joint else joint.encode(span.decode(part)) for part, span in zip(parts, read_with, strict=True)
    ]
    return joint.ranged(np.concatenate(recoded, int(axis)))


def _neighbours(size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> tuple[Array, Array, Array]:
    """For each new index, the old indices on either side, and how far it lies from the first."""
    ends = int(align_corners and new_size > 1)
    scale, centre = np.float32(size - ends) / np.float32(new_size - ends), np.float32(0.5 * half_pixel_centers)
    places = (np.arange(new_size, dtype=np.float32) + centre) * scale - centre
    after = np.minimum(np.ceil(places), size - 1).astype(int)
    return np.clip(np.floor(places), 0, after).astype(int), after, places - np.floor(places)


def _divide_toward_zero(x: Computed, bits: int) -> Computed:
    return np.sign(x) * (np.abs(x) >> bits)


@op("QuantizedResizeBilinear", shape=shape_of_float_op("ResizeBilinear", 2), traits={GROWS})
def quantized_resize_bilinear(
    images: Array, size: Array, low: Array, high: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Ranged:
    """Codes are blended in fixed point. The op also takes plain floats."""
    span = Span.of(low, high, images.dtype)
    require(images.ndim == 4 and images.size > 0, "the images must have 4 dimensions, and not be empty")
    require(size.shape == (2,) and size.min() > 0, "the size must be two positive numbers")
    (above, below, down), (left, right, across) = (
        _neighbours(old, new, align_corners, half_pixel_centers)
        for old, new in zip(images.shape[1:3], size.tolist(), strict=True)
    )
    across, down = across[:, None], down[:, None, None]
    if images.dtype not in _WEIGHT_BITS:
        rows = images[:, :, left] + (images[:, :, right] - images[:, :, left]) * across
        return span.ranged(rows[:, above] + (rows[:, below] - rows[:, above]) * down)
    bits, wide = _WEIGHT_BITS[images.dtype], through_float32(images)
    across, down = ((fraction * 2**bits).astype(np.int64) for fraction in (across, down))
    rows = (wide[:, :, left] << bits) + (wide[:, :, right] - wide[:, :, left]) * across
    blended = rows[:, above] + _divide_toward_zero(rows[:, below] - rows[:, above], bits) * down
    return span.ranged(_divide_toward_zero(blended + 2 ** (bits - 1), bits).astype(images.dtype))


@op("QuantizedInstanceNorm", shape=same_with_range)
def quantized_instance_norm(codes: Array, low: Array, high: Array, **attrs: Any) -> Ranged:
    require_kernel(DType.quint8, codes)
    span, reals = _span(codes, low, high), NHWC.to_last(codes).astype(np.float32)
    require(span.low < span.high, "the range's maximum must be above its minimum")
    centred = span.spacing * (reals - reals.mean((1, 2), keepdims=True))
    variance = np.square(centred).mean((1, 2), keepdims=True)
    normal = centred * (1 / np.sqrt(variance + np.float32(attrs["variance_epsilon"])))
    if attrs["output_range_given"]:
        start, end = np.float32(attrs["given_y_min"]), np.float32(attrs["given_y_max"])
        require(start < end, "given_y_min must be below given_y_max")
    else:
        start, end = normal.min(), normal.max()
    result = Span(start, max(end, start + np.float32(attrs["min_separation"])), UINT8)
    return result.ranged(result.encode(normal))
