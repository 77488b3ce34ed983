"""Sparse tensors, as feature columns and embeddings use them: rows of indices, values and a dense shape."""

import math

import numpy as np

from graphcheck import limits
from graphcheck.ir import Array, Shape
from graphcheck.ops.gathering import rows_inside
from graphcheck.ops.operands import check_indices, dims_of_rank, outline, scalar_of, sizes_in, vector_of
from graphcheck.ops.products import adjoint_if
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.shapes import reshaped
from graphcheck.ops.static import Static, merge_shapes, merge_size


def _cells(indices: Array, shape: Array) -> Array:
    """The position of each row of indices in the flattened dense tensor."""
    sizes = vector_of(shape, "the dense shape")
    require(indices.shape[1:] == shape.shape, "the indices must have a column for each axis")
    rows_inside(indices, tuple(sizes), "")
    return np.asarray(indices @ np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64))


@op("SparseToDense", shape=lambda indices, shape, values, default: sizes_in(shape), traits={GROWS})
def sparse_to_dense(indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool) -> Array:
    cells = _cells(indices if indices.ndim >= 2 else indices.reshape(-1, 1), shape)
    require(values.shape in ((), cells.shape), "there must be one value, or one for each index")
    require(not validate_indices or (cells[1:] > cells[:-1]).all(), "the indices are out of order or repeated")
    dense = np.full(shape.tolist(), scalar_of(default, "the default"), values.dtype)
    dense.reshape(-1)[cells] = values
    return dense


def _sparse_reshape_shapes(indices: Static, shape: Static, new_shape: Static) -> list[Shape]:
    return [(dims_of_rank(indices, 2)[0], *dims_of_rank(new_shape, 1)), dims_of_rank(new_shape, 1)]


@op("SparseReshape", shape=_sparse_reshape_shapes)
def sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    sizes = np.array(reshaped(Static(None, sizes_in(outline(shape))), outline(new_shape)), np.int64)
    return np.stack(np.unravel_index(_cells(indices, shape), sizes.tolist()), -1).astype(np.int64), sizes


def _fill_empty_rows_shapes(indices: Static, values: Static, shape: Static, default: Static) -> list[Shape]:
    count, rank = merge_shapes(indices.shape, (*dims_of_rank(values, 1), *dims_of_rank(shape, 1))) or ()
    return [(None, rank), (None,), (None if shape.size is None else shape.ints[0],), (count,)]


@op("SparseFillEmptyRows", shape=_fill_empty_rows_shapes)
def sparse_fill_empty_rows(indices: Array, values: Array, shape: Array, default: Array) -> list[Array]:
    _fill_empty_rows_shapes(*map(outline, (indices, values, shape, default)))
    limits.check_tensor((shape[0], len(shape)), indices.itemsize)
    check_indices(indices[:, 0], shape[0], "a row")
    empty = np.bincount(indices[:, 0], minlength=shape[0]) == 0
    added = np.zeros((empty.sum(), len(shape)), np.int64)
    added[:, 0] = np.flatnonzero(empty)
    filled = np.concatenate([indices, added])
    order = np.argsort(filled[:, 0], kind="stable")
    padded = np.concatenate([values, np.full(len(added), scalar_of(default, "the default"), values.dtype)])
    return [filled[order], padded[order], empty, np.argsort(order)[: len(values)].astype(np.int64)]


def _sparse_product_shape(
    indices: Static, values: Static, shape: Static, dense: Static, *, adjoint_a: bool, adjoint_b: bool
) -> Shape:
    rows, inner = ((None, None) if shape.size is None else sizes_in(shape))[:: -1 if adjoint_a else 1]
    dense_inner, columns = dims_of_rank(dense, 2)[:: -1 if adjoint_b else 1]
    merge_size(inner, dense_inner)
    return rows, columns


@op("SparseTensorDenseMatMul", shape=_sparse_product_shape, traits={GROWS})
def sparse_dense_mat_mul(
    indices: Array, values: Array, shape: Array, dense: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    operands = map(outline, (indices, values, shape, dense))
    result = np.zeros(np.array(_sparse_product_shape(*operands, adjoint_a=adjoint_a, adjoint_b=adjoint_b)), dense.dtype)
    require(_cells(indices, shape).shape == values.shape, "there must be one value for each index")
    rows, inner = indices.T[:: -1 if adjoint_a else 1]
    factors = adjoint_if(values[None], True) if adjoint_a else values[:, None]
    np.add.at(result, rows, factors * adjoint_if(dense, adjoint_b)[inner])
    return result
