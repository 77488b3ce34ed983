"""Inverses, determinants and linear systems, through LAPACK."""

import numpy as np

from graphcheck.ir import Array, Computed, Dims
from graphcheck.ops.operands import dims_of_least_rank, dims_of_rank, first_known, outline, rounding_once
from graphcheck.ops.products import adjoint_if
from graphcheck.ops.registry import op
from graphcheck.ops.static import Static, broadcast_dims, merge_shapes, merge_size


def _square(x: Static) -> Dims:
    *batch, rows, columns = dims_of_least_rank(x, 2)
    size = merge_size(rows, columns)
    return (*batch, size, size)


@op("MatrixInverse", shape=_square)
@rounding_once
def matrix_inverse(x: Array, *, adjoint: bool) -> Array:
    return np.linalg.inv(adjoint_if(x, adjoint))


@op("MatrixDeterminant", shape=lambda x: _square(x)[:-2])
@rounding_once
def matrix_determinant(x: Array) -> Computed:
    return np.linalg.det(x)


@op("LogMatrixDeterminant", shape=lambda x: _square(x)[:-2])
def log_matrix_determinant(x: Array) -> list[Array]:
    return [np.asarray(part, x.dtype) for part in np.linalg.slogdet(x)]


@op("Cholesky", shape=_square)
@rounding_once
def cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives a triangle of NaN, not an error."""
    _square(outline(x))
    factors = np.empty_like(x)
    for index in np.ndindex(x.shape[:-2]):
        try:
            factors[index] = np.linalg.cholesky(x[index])
        except np.linalg.LinAlgError:
            factors[index] = np.tril(np.full(x.shape[-2:], np.nan))
    return factors


def _solution_shape(matrix: Static, right: Static) -> Dims:
    square, (*batch, rows, columns) = _square(matrix), dims_of_least_rank(right, 2)
    return (*broadcast_dims(square[:-2], tuple(batch)), merge_size(square[-1], rows), columns)


def _unbroadcast_solution_shape(matrix: Static, right: Static) -> Dims:
    rank = first_known(*(None if x.shape is None else x.rank for x in (matrix, right)))
    matrix, right = (Static(shape=dims_of_rank(x, rank)) for x in (matrix, right))
    return (*(merge_shapes(matrix.dims[:-2], right.dims[:-2]) or ()), *_solution_shape(matrix, right)[-2:])


@op("MatrixSolve", shape=_unbroadcast_solution_shape)
def matrix_solve(matrix: Array, right: Array, *, adjoint: bool) -> Array:
    _unbroadcast_solution_shape(outline(matrix), outline(right))
    return np.linalg.solve(adjoint_if(matrix, adjoint), right)


@op("MatrixTriangularSolve", shape=_solution_shape)
@rounding_once
def matrix_triangular_solve(matrix: Array, right: Array, *, lower: bool, adjoint: bool) -> Array:
    _solution_shape(outline(matrix), outline(right))
    return np.linalg.solve(adjoint_if(np.tril(matrix) if lower else np.triu(matrix), adjoint), right)
