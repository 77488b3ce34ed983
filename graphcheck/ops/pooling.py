"""Pooling. The plain functions take arrays with their channels last."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, Dims, DType, Shape
from graphcheck.ops.operands import at_least_single
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static
from graphcheck.ops.windows import Ints, Layout, Window, lowest


def pool(x: Array, window: Window, combine: np.ufunc, fill: object) -> Array:
    """Combines each window one axis at a time, which takes height + width steps rather than their product."""
    positions = window.output_sizes(x.shape[1:-1])
    x = window.pad(x, fill)
    for axis, (size, stride, count) in enumerate(zip(window.sizes, window.strides, positions, strict=True), start=1):
        lines = x.swapaxes(0, axis)
        if count == 1:
            lines = combine.reduce(lines[:size], keepdims=True, dtype=x.dtype)
        else:
            lines = reduce(combine, (lines[tap : tap + count * stride : stride] for tap in range(size if count else 1)))
        x = lines.swapaxes(0, axis)
    return x


def window_max(x: Array, window: Window) -> Array:
    return pool(x, window, np.maximum, lowest(x.dtype))


def window_sum(x: Array, window: Window) -> Array:
    """In the type of `x`, so widen narrow integers first."""
    return pool(x, window, np.add, 0)


def window_counts(sizes: Sequence[int], window: Window) -> Array:
    """How many elements of each window are not padding, as [1, *positions, 1]."""
    return window_sum(np.ones((1, *sizes, 1), np.int32), window)


def window_mean(x: Array, window: Window) -> Computed:
    """Padding does not count towards the mean."""
    sums = window_sum(at_least_single(x), window)
    return (sums / window_counts(x.shape[1:-1], window).astype(sums.dtype)).astype(x.dtype, copy=False)


def _geometry(attrs: dict[str, Any]) -> tuple[Layout, Window, int]:
    """The last is the size of a window across the channels, which MaxPool allows in place of a spatial one."""
    layout = Layout.of(attrs.get("data_format", "NHWC"))
    batch, sizes, depth = layout.split(attrs["ksize"], "ksize")
    batch_stride, steps, depth_stride = layout.split(attrs["strides"], "strides")
    require(batch == batch_stride == 1, "pooling across the batch is not supported")
    require(depth == 1 or (depth == depth_stride and set(sizes) == {1}), "channels pool in whole groups, and alone")
    window = Window.of(
        sizes, layout.join(1, steps, 1), attrs["padding"], layout, (), attrs.get("explicit_paddings", ())
    )
    if not isinstance(window.padding, str):
        require(all(max(pair) < size for pair, size in zip(window.padding, sizes, strict=True)), "too much padding")
    return layout, window, depth


def pool_shape(x: Static, *others: Static, **attrs: Any) -> Dims:
    """For any op with the attributes of MaxPool or AvgPool."""
    layout, window, depth = _geometry(attrs)
    batch, sizes, channels = layout.split(layout.dims(x))
    return layout.join(batch, window.output_dims(sizes), None if channels is None else channels // depth)


@op("MaxPool", "MaxPool3D", shape=pool_shape)
def max_pool(x: Array, **attrs: Any) -> Array:
    layout, window, depth = _geometry(attrs)
    x = layout.to_last(x)
    if depth != 1:
        require(x.shape[-1] % depth == 0, f"{x.shape[-1]} channels do not pool in groups of {depth}")
        x = x.reshape(*x.shape[:-1], x.shape[-1] // depth, depth).max(-1)
    return layout.from_last(window_max(x, window))


def _max_pool_v2_shape(x: Static, ksize: Static, strides: Static, **attrs: Any) -> Shape:
    if ksize.value is None or strides.value is None:
        return (None,) * 4
    return pool_shape(x, ksize=ksize.ints, strides=strides.ints, **attrs)


@op("MaxPoolV2", shape=_max_pool_v2_shape)
def max_pool_v2(x: Array, ksize: Array, strides: Array, **attrs: Any) -> Array:
    return max_pool(x, ksize=ksize.tolist(), strides=strides.tolist(), **attrs)


@op("AvgPool", "AvgPool3D", shape=pool_shape)
def avg_pool(x: Array, **attrs: Any) -> Array:
    layout, window, depth = _geometry(attrs)
    require(depth == 1, "pooling across the channels is not supported")
    return layout.from_last(window_mean(layout.to_last(x), window))


@op("MaxPoolWithArgmax", shape=pool_shape)
def max_pool_with_argmax(
    x: Array, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool, Targmax: DType
) -> tuple[Array, Array]:
    """Each index is into the flattened image, or the flattened batch. Of equal elements the first wins."""
    layout, window, depth = _geometry({"ksize": ksize, "strides": strides, "padding": padding})
    require(depth == 1, "pooling across the channels is not supported")
    largest = window_max(layout.to_last(x), window)
    indexed = x.shape if include_batch_in_index else (1, *x.shape[1:])
    values, places = window.patches(x), window.patches(np.arange(math.prod(indexed)).reshape(indexed), -1)
    argmax = np.zeros(largest.shape, Targmax.numpy)
    for row, column in reversed(list(np.ndindex(window.sizes))):
        value, place = values[..., row, column, :], places[..., row, column, :]
        np.copyto(argmax, place, where=((value == largest) | (value != value)) & (place >= 0))
    return largest, argmax
