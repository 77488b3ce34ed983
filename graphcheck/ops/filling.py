"""Tensors made from a description: fills, ranges and one-hot rows."""

import math
from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, Dims, DType, Shape
from graphcheck.ops.operands import known_int, outline, scalar_of, sizes_in, zeros
from graphcheck.ops.registry import GROWS, MOVES, op, require
from graphcheck.ops.static import Static, normal_axis, same_as_input


@op("Fill", shape=lambda dims, value: sizes_in(dims), traits={MOVES, GROWS})
def fill(dims: Array, value: Array) -> Array:
    require(dims.ndim <= 1, "the shape must be a vector")
    return np.full(dims.ravel().tolist(), scalar_of(value, "the value"), value.dtype)


@op("Empty", shape=sizes_in, traits={GROWS})
def empty(dims: Array, *, dtype: DType) -> Array:
    return fill(dims, zeros((), dtype.numpy))


@op("ZerosLike", shape=same_as_input)
def zeros_like(x: Array) -> Array:
    return zeros(x.shape, x.dtype)


@op("OnesLike", shape=same_as_input)
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = (scalar_of(each, "each bound of a range") for each in (start, limit, delta))
    require(step != 0, "the step is 0")
    require(first <= last if step > 0 else first >= last, "the step leads away from the limit")
    if isinstance(step, int):
        return len(range(first, last, step))
    return math.ceil(float(np.abs((limit - start) / delta).item()))


def _range_shape(*bounds: Static) -> Shape:
    return (None if any(each.value is None for each in bounds) else _range_length(*(each.const for each in bounds)),)


@op("Range", shape=_range_shape, traits={GROWS})
def range_(start: Array, limit: Array, delta: Array, *, Tidx: DType) -> Computed:
    length = _range_length(*(each.astype(Tidx.numpy) for each in (start, limit, delta)))
    return start + np.arange(length).astype(start.dtype) * delta


@op("LinSpace", shape=lambda start, stop, count: (known_int(count),), traits={GROWS})
def lin_space(start: Array, stop: Array, count: Array) -> Array:
    require(start.ndim == stop.ndim == count.ndim == 0 and count > 0, "it takes three scalars, the last above 0")
    step = (stop - start) / start.dtype.type(max(int(count) - 1, 1))
    points: Array = start + step * np.arange(int(count)).astype(start.dtype)
    points[-1] = stop if count > 1 else start
    return points


def _one_hot_shape(indices: Static, depth: Static, *values: Static, axis: int) -> Dims:
    require(axis >= -1, "the axis must be -1 or more")
    require((known_int(depth) or 0) >= 0, "the depth is negative")
    index = normal_axis(axis, indices.rank + 1)
    return (*indices.dims[:index], known_int(depth), *indices.dims[index:])


@op("OneHot", shape=_one_hot_shape, traits={MOVES, GROWS})
def one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    require(depth.ndim == on.ndim == off.ndim == 0, "the depth and both values must be scalars")
    shape: Any = _one_hot_shape(outline(indices), outline(depth), axis=axis)
    return np.moveaxis(np.where(indices[..., None] == np.arange(shape[axis]), on, off), -1, axis)
