"""Picking elements by index."""

from typing import Any

import numpy as np

from graphcheck.ir import Array, Dims, Shape
from graphcheck.ops.operands import check_indices, dims_of_least_rank, first_known, outline, zeros
from graphcheck.ops.registry import GROWS, MOVES, op, require
from graphcheck.ops.static import Static, merge_shapes, normal_axis

_FIRST_AXIS = outline(np.array(0))


def _gather_axes(axis: Array, batch_dims: int, params_rank: int, indices_rank: int) -> tuple[int, int]:
    """The axis and the number of batch axes, both counted from the front."""
    require(abs(batch_dims) <= indices_rank, f"batch_dims is {batch_dims}, but the indices have rank {indices_rank}")
    batch = batch_dims + indices_rank if batch_dims < 0 else batch_dims
    index = normal_axis(axis, params_rank)
    require(batch <= index, "the axis is one of the batch axes")
    return index, batch


def gathered_shape(params: Static, indices: Static, axis: Static = _FIRST_AXIS, *, batch_dims: int = 0) -> Shape:
    if axis.value is None:
        return (None,) * (params.rank - 1 + (-batch_dims if batch_dims < 0 else indices.rank - batch_dims))
    index, batch = _gather_axes(axis.const, batch_dims, params.rank, indices.rank)
    shared = merge_shapes(params.dims[:batch], indices.dims[:batch]) or ()
    return (*shared, *params.dims[batch:index], *indices.dims[batch:], *params.dims[index + 1 :])


@op("Gather", "GatherV2", shape=gathered_shape, traits={MOVES, GROWS})
def gather(params: Array, indices: Array, axis: Array = _FIRST_AXIS.const, *, batch_dims: int = 0) -> Array:
    index, batch = _gather_axes(axis, batch_dims, params.ndim, indices.ndim)
    merge_shapes(params.shape[:batch], indices.shape[:batch])
    if 0 not in params.shape[:index] + params.shape[index + 1 :]:
        check_indices(indices, params.shape[index])
    rows: Any = (*np.indices(indices.shape, sparse=True)[:batch], indices, ...)
    picked: Array = np.moveaxis(params, index, batch)[rows]
    between = range(indices.ndim, indices.ndim + index - batch)
    return np.moveaxis(picked, between, range(batch, index))


def indexed_dims(params: Static, indices: Static) -> Dims:
    """The shape of what rows of indices pick."""
    *rows, depth = dims_of_least_rank(indices, 1, "the indices")
    return (*rows, *dims_of_least_rank(params, first_known(depth))[depth:])


def rows_inside(indices: Array, shape: tuple[int, ...], policy: str) -> Array:
    """Which rows of indices point inside the shape. The others are an error unless the policy ignores them."""
    inside = np.asarray(((indices >= 0) & (indices < np.array(shape[: indices.shape[-1]]))).all(-1))
    if policy != "IGNORE" and not inside.all():
        require(False, f"the index {indices[~inside][0].tolist()} is outside the shape {list(shape)}")
    return inside


@op("GatherNd", shape=indexed_dims, traits={MOVES, GROWS})
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    result = zeros(indexed_dims(outline(params), outline(indices)), params.dtype)
    inside = rows_inside(indices, params.shape, bad_indices_policy)
    result[inside] = params[tuple(indices[inside].T)]
    return result


@op("Where", shape=lambda x: (None, None if x.shape is None else x.rank))
def where(x: Array) -> Array:
    require(x.ndim, "the condition must not be a scalar")
    return np.argwhere(x).astype(np.int64, copy=False)
