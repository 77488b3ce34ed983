"""Lowerings of resizing.

ONNX's Resize rounds its sampling positions differently, which moves a nearest neighbour by a whole pixel. So it is
used only where the positions are exact, and otherwise they are computed as TensorFlow does and gathered from.
"""

import math

from graphcheck.formats.onnx_lowering.arrays import size_along
from graphcheck.formats.onnx_lowering.builder import Builder, Value, lowers
from graphcheck.formats.onnx_lowering.layers import channels_first
from graphcheck.ir import DType
from graphcheck.records import record


@record
class _Axis:
    """The source's last index, and where each output pixel samples it."""

    last: Value
    positions: Value


def _sampling(b: Builder, x: Value, size: Value, axis: int, align_corners: bool, half_pixel_centers: bool) -> _Axis:
    """`axis` is 1 for the rows and 2 for the columns."""
    count = b.Gather(b.indices(size), b.const(axis - 1, DType.int64))
    source, target = b.cast(size_along(b, x, axis), DType.float32), b.cast(count, DType.float32)
    last = b.Sub(source, 1)
    scale = b.Div(last, b.Max(b.Sub(target, 1), 1)) if align_corners else b.Div(source, target)
    pixels = b.cast(b.Range(0, count, 1), DType.float32)
    return _Axis(last, b.Mul(b.Add(pixels, 0.5) if half_pixel_centers else pixels, scale))


def _pick(b: Builder, stored: Value, along: int, axis: _Axis, positions: Value) -> Value:
    return b.Gather(stored, b.indices(b.Max(b.Min(positions, axis.last), 0)), axis=along)


def _is_exact(x: Value, size: Value, align_corners: bool) -> bool:
    """Whether each axis grows by a power of two."""
    if x.shape is None or size.value is None:
        return False
    pairs = zip(x.dims[1:3], size.value.tolist(), strict=True)
    ratios = [(new - align_corners) / (old - align_corners) if old and old > align_corners else 0 for old, new in pairs]
    return all(ratio >= 1 and math.frexp(ratio)[0] == 0.5 for ratio in ratios)


def _resize(b: Builder, x: Value, size: Value, **attrs: str) -> Value:
    return channels_first(
        b, x, "NHWC", lambda stored: b.Resize(stored, None, None, b.indices(size), axes=[2, 3], **attrs)
    )


@lowers("ResizeNearestNeighbor")
def resize_nearest(b: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    if x.type is DType.float32 and not align_corners and _is_exact(x, size, align_corners):
        return _resize(b, x, size, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    stored, order = b.as_stored(x.shaped(x.shape or [None] * 4))
    for index in (2, 1):
        axis = _sampling(b, x, size, index, align_corners, half_pixel_centers)
        nearest = b.Floor(b.Add(axis.positions, 0.5) if align_corners else axis.positions)
        stored = _pick(b, stored, order[index], axis, nearest)
    return b.transpose(stored, order)


@lowers("ResizeBilinear")
def resize_bilinear(b: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    stored, order = b.as_stored(x.shaped(x.shape or [None] * 4))
    stored = b.cast(stored, DType.float32)
    if _is_exact(x, size, align_corners):
        mode = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
        return _resize(b, b.transpose(stored, order), size, mode="linear", coordinate_transformation_mode=mode)
    for index in (2, 1):
        axis, along = _sampling(b, x, size, index, align_corners, half_pixel_centers), order[index]
        positions = b.Sub(axis.positions, 0.5) if half_pixel_centers else axis.positions
        below = b.Floor(positions)
        low, high = (_pick(b, stored, along, axis, each) for each in (below, b.Ceil(positions)))
        share = b.with_rank(b.Sub(positions, below).shaped([None]), 4 - along, trailing=True)
        stored = b.Add(low, b.Mul(b.Sub(high, low), share))
    return b.transpose(stored, order)
