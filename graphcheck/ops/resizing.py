"""Resizing and cropping images [batch, height, width, channels].

Coordinates are float32 whatever the image's type, since TensorFlow's rounding decides which pixel is read.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from graphcheck import limits
from graphcheck.ir import Array, Computed, Dims, DType
from graphcheck.ops.context import Context
from graphcheck.ops.operands import check_indices, dims_of_rank, outline
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_shapes, merge_size

Taps: TypeAlias = tuple[Array, Array]
"""For each output position along an axis, the input positions that it reads and their weights."""

_CUBIC_STEPS = 1024


def resized_shape(x: Static, size: Static, *others: Static) -> Dims:
    batch, *_, channels = dims_of_rank(x, 4, "the image")
    merge_shapes(size.shape, (2,))
    sizes = (None, None) if size.shape != (2,) else size.ints
    require(all(each is None or each > 0 for each in sizes), "the new size must be positive")
    return (batch, *sizes, channels)


def _axes(x: Array, size: Array) -> list[tuple[int, int, int]]:
    """The axis, its old size and its new one, for the width and then the height."""
    resized_shape(outline(x), outline(size))
    require(all(x.shape[1:]), "the image must not be empty")
    limits.check_tensor((len(x), x.shape[1], size[1], x.shape[3]), 4, "the image at its new width")
    return [(axis, x.shape[axis], int(size[axis - 1])) for axis in (2, 1)]


def _step(old: int, new: int, align_corners: bool) -> np.float32:
    ends = int(align_corners and old > 1 and new > 1)
    return np.float32(old - ends) / np.float32(new - ends)


def _centres(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Computed:
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers exclude each other")
    return (np.arange(new, dtype=np.float32) + 0.5 * half_pixel_centers) * _step(old, new, align_corners)


def source_positions(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Computed:
    """Where each output pixel lies along an axis of the input."""
    return _centres(old, new, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers


def _round_half_up(positions: Array) -> Computed:
    return np.floor(positions.astype(np.float64) + 0.5)


def _as_float(x: Array) -> Array:
    return x if x.dtype == np.float64 else x.astype(np.float32, copy=False)


def _operand(x: Array, ctx: Context) -> Array:
    """These ops give float32 even for a float64 image. An image that the engine has widened stays wide."""
    return x.astype(np.float32) if ctx.node["T"] is DType.float64 else x


def _along(axis: int, weights: Array) -> Array:
    return weights.reshape(-1, *[1] * (3 - axis))


def _between(low: Array, high: Array, fraction: Array) -> Computed:
    return low + (high - low) * fraction


def resize_bilinear(x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    x = _as_float(x)
    for axis, old, new in _axes(x, size):
        positions = source_positions(old, new, align_corners, half_pixel_centers)
        if old != new:
            low, high = (x.take(f(positions).astype(np.intp), axis, mode="clip") for f in (np.floor, np.ceil))
            x = _between(low, high, _along(axis, positions - np.floor(positions)))
    return x


@op("ResizeBilinear", shape=resized_shape, traits={GROWS})
def _resize_bilinear(x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool, ctx: Context) -> Array:
    return resize_bilinear(_operand(x, ctx), size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@op("ResizeNearestNeighbor", shape=resized_shape, traits={GROWS})
def resize_nearest_neighbor(x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    for axis, old, new in _axes(x, size):
        centres = _centres(old, new, align_corners, half_pixel_centers)
        x = x.take((_round_half_up(centres) if align_corners else centres).astype(np.intp), axis, mode="clip")
    return x


def _resample(x: Array, size: Array, taps: Callable[[int, int, int], Taps]) -> Array:
    """`taps` is given an axis and its old and new sizes. Positions past an edge read the edge."""
    x = _as_float(x)
    for axis, old, new in _axes(x, size):
        positions, weights = taps(axis, old, new)
        terms = zip(positions.astype(np.intp).T, weights.astype(x.dtype).T, strict=True)
        x = np.asarray(sum(x.take(index, axis, mode="clip") * _along(axis, weight) for index, weight in terms))
    return x


def _normalized(weights: Array) -> Computed:
    totals = weights.sum(1, keepdims=True)
    return weights / np.where(totals == 0, 1, totals)


def _cubic(distance: Array, b: float, c: float) -> Computed:
    """The Mitchell-Netravali family. With b = 0 it is Keys' kernel for a = -c."""
    near = np.polyval([12 - 9 * b - 6 * c, -18 + 12 * b + 6 * c, 0, 6 - 2 * b], distance)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], distance)
    return np.select([distance < 1, distance < 2], [near, far]) / 6


@op("ResizeBicubic", shape=resized_shape, traits={GROWS})
def resize_bicubic(x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool, ctx: Context) -> Array:
    def taps(axis: int, old: int, new: int) -> Taps:
        centres = source_positions(old, new, align_corners, half_pixel_centers)[:, None]
        offsets = np.arange(-1, 3)
        # TensorFlow reads its weights from a table, so the fraction is rounded to a step of that.
        fraction = np.rint((centres - np.floor(centres)) * _CUBIC_STEPS) / _CUBIC_STEPS
        positions, distance = np.floor(centres) + offsets, np.abs(offsets - fraction)
        if not half_pixel_centers:
            return positions, _cubic(distance, 0, 0.75)
        return positions, _normalized(_cubic(distance, 0, 0.5) * ((positions >= 0) & (positions < old)))

    return _resample(_operand(x, ctx), size, taps)


@op("ResizeArea", shape=resized_shape, traits={GROWS})
def resize_area(x: Array, size: Array, *, align_corners: bool, ctx: Context) -> Array:
    def taps(axis: int, old: int, new: int) -> Taps:
        step = _step(old, new, align_corners)
        edges = np.arange(new + 1, dtype=np.float32)[:, None] * step
        positions = np.floor(edges[:-1]) + np.arange(np.ceil(step) + 1)
        covered = np.minimum(positions + 1, edges[1:]) - np.maximum(positions, edges[:-1])
        return positions, covered.clip(0) / step

    return _resample(_operand(x, ctx), size, taps)


def _lanczos(distance: Array, radius: int) -> Computed:
    return np.sinc(distance) * np.sinc(distance / radius) * (distance <= radius)


_SAMPLING_KERNELS: dict[str, tuple[float, Callable[[Array], Computed]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius=radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda distance: np.exp(-2 * distance**2) * (distance < 1.5)),
    "box": (1, lambda distance: np.heaviside(0.5 - distance, 0.5)),
    "triangle": (1, lambda distance: np.maximum(1 - distance, 0)),
    "keyscubic": (2, partial(_cubic, b=0, c=0.5)),
    "mitchellcubic": (2, partial(_cubic, b=1 / 3, c=1 / 3)),
}
"""The radius of each, and its weight at a distance."""


@op("ScaleAndTranslate", shape=resized_shape, traits={GROWS})
def scale_and_translate(
    x: Array, size: Array, scale: Array, translation: Array, *, kernel_type: str, antialias: bool, ctx: Context
) -> Array:
    require(kernel_type.lower() in _SAMPLING_KERNELS, f"there is no kernel_type {kernel_type!r}")
    require(
        scale.shape == translation.shape == (2,) and (scale > 0).all(), "it needs two positive scales and two shifts"
    )
    radius, kernel = _SAMPLING_KERNELS[kernel_type.lower()]

    def taps(axis: int, old: int, new: int) -> Taps:
        step = 1 / np.float32(scale[axis - 1])
        widening = max(step, np.float32(1)) if antialias else np.float32(1)
        centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step - step * np.float32(translation[axis - 1])
        count = min(2 * np.ceil(radius * widening) + 1, old)
        positions = np.ceil(centres - radius * widening - 0.5).clip(0, old - 1) + np.arange(count, dtype=np.float32)
        weights = kernel(np.abs((positions + 0.5 - centres) * (1 / widening)))
        return positions, _normalized(weights * ((positions < old) & (centres >= 0) & (centres <= old)))

    return _resample(_operand(x, ctx), size, taps)


def _crops_shape(x: Static, boxes: Static, images: Static, size: Static) -> Dims:
    count, corners = dims_of_rank(boxes, 2, "the boxes")
    merge_size(corners, 4)
    return (merge_size(count, dims_of_rank(images, 1, "box_ind")[0]), *resized_shape(x, size)[1:])


def _crop_positions(start: Array, end: Array, old: int, new: int) -> Computed:
    if new == 1:
        return 0.5 * (start + end) * (old - 1)
    return start * (old - 1) + np.arange(new, dtype=np.float32) * ((end - start) * (old - 1) / (new - 1))


@op("CropAndResize", shape=_crops_shape, traits={GROWS})
def crop_and_resize(
    x: Array, boxes: Array, images: Array, size: Array, *, method: str, extrapolation_value: float, ctx: Context
) -> Array:
    _crops_shape(*map(outline, (x, boxes, images, size)))
    require(all(x.shape[1:3]) and np.isfinite(boxes).all(), "the image must not be empty, and the boxes must be finite")
    check_indices(images, len(x), "a box's image")
    x, (_, height, width, _) = _as_float(_operand(x, ctx)), x.shape
    top, left, bottom, right = boxes.astype(np.float32).T[..., None]
    rows = _crop_positions(top, bottom, height, int(size[0]))[:, :, None]
    columns = _crop_positions(left, right, width, int(size[1]))[:, None, :]
    inside = (rows >= 0) & (rows <= height - 1) & (columns >= 0) & (columns <= width - 1)
    rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)

    def at(row: Array, column: Array) -> Computed:
        return x[images[:, None, None], row.astype(np.intp), column.astype(np.intp)]

    def across(row: Array) -> Computed:
        return _between(at(row, np.floor(columns)), at(row, np.ceil(columns)), columns[..., None] % 1)

    if method == "nearest":
        crops = at(_round_half_up(rows), _round_half_up(columns))
    else:
        crops = _between(across(np.floor(rows)), across(np.ceil(rows)), rows[..., None] % 1)
    return np.where(inside[..., None], crops, extrapolation_value)
