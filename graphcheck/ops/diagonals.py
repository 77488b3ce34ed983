"""Diagonals and bands of matrices."""

from typing import Any

import numpy as np

from graphcheck.ir import Array, Dims, Shape
from graphcheck.ops.operands import dims_of_least_rank, known_int, outline, scalar_of, zeros
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_shapes, same_as_input

_MAIN = np.array(0)
_UNSTATED = np.array(-1)


@op("Diag", shape=lambda x: dims_of_least_rank(x, 1) * 2, traits={GROWS})
def diag(x: Array) -> Array:
    return np.diag(x.ravel()).reshape(np.array(dims_of_least_rank(outline(x), 1) * 2))


def _diag_part_shape(x: Static) -> Shape:
    return merge_shapes(dims_of_least_rank(x, 2)[: x.rank // 2], x.dims[x.rank // 2 :])


@op("DiagPart", shape=_diag_part_shape)
def diag_part(x: Array) -> Array:
    half = np.array(_diag_part_shape(outline(x)))
    return x.reshape(half.prod(), half.prod()).diagonal().reshape(half)


@op("MatrixBandPart", shape=same_as_input)
def matrix_band_part(x: Array, lower: Array, upper: Array) -> Array:
    """A negative count keeps that whole triangle."""
    below, above = scalar_of(lower, "num_lower"), scalar_of(upper, "num_upper")
    require(x.ndim >= 2 and below <= x.shape[-2] and above <= x.shape[-1], "the band is wider than the matrix")
    offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(((below < 0) | (offsets >= -below)) & ((above < 0) | (offsets <= above)), x, zeros((), x.dtype))


def _band(k: Array) -> tuple[int, int]:
    """The lowest and the highest diagonal."""
    require(k.ndim <= 1 and k.size in (1, 2) and k.flat[0] <= k.flat[-1], "k must be one number, or two in order")
    return int(k.flat[0]), int(k.flat[-1])


def _packed_dims(matrix: Static, k: Array) -> Dims:
    """The shape that holds a band with a diagonal in each row. One diagonal alone has no axis of rows."""
    (low, high), (*batch, rows, columns) = _band(k), dims_of_least_rank(matrix, 2)
    longest = None
    if rows is not None and columns is not None:
        longest = min(rows + min(high, 0), columns - max(low, 0))
    return (*batch, longest) if low == high else (*batch, high - low + 1, longest)


def _check_band(matrix: Array, k: Array) -> None:
    rows, columns = matrix.shape[-2:]
    require(all(not each or -rows < each < columns for each in _band(k)), "k is outside the matrix")


def _cells(matrix: Array, k: Array, align: str) -> tuple[Any, Any]:
    """The band's elements, as an index into the matrices and as one into the packed diagonals."""
    (low, high), (rows, columns) = _band(k), matrix.shape[-2:]
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    row, column = np.nonzero((offsets >= low) & (offsets <= high))
    diagonal = column - row
    slack = _packed_dims(outline(matrix), k)[-1] - np.minimum(rows + diagonal.clip(max=0), columns - diagonal.clip(0))
    right = ((diagonal >= 0) & align.startswith("RIGHT")) | ((diagonal <= 0) & align.endswith("RIGHT"))
    along = np.minimum(row, column) + slack * right
    return (..., row, column), (..., along) if low == high else (..., high - diagonal, along)


def _matrix_diag_part_shape(x: Static, k: Static | None = None, *padding: Static) -> Shape:
    return _packed_dims(x, k.const if k else _MAIN)


@op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", shape=_matrix_diag_part_shape)
def matrix_diag_part(x: Array, k: Array = _MAIN, padding: Array = _MAIN, *, align: str = "LEFT_LEFT") -> Array:
    _check_band(x, k)
    packed = np.full(np.array(_packed_dims(outline(x), k)), scalar_of(padding, "the padding"), x.dtype)
    in_matrix, in_packed = _cells(x, k, align)
    packed[in_packed] = x[in_matrix]
    return packed


def _matrix_set_diag_shape(x: Static, packed: Static, k: Static | None = None) -> Shape:
    if packed.shape is None or (k and k.value is None and k.size != 1):
        return x.shape
    low, high = _band(_MAIN if k is None or k.size == 1 else k.const)
    return merge_shapes(x.shape, (*packed.dims[: -1 if low == high else -2], None, None))


def _with_band(x: Array, packed: Array, k: Array, align: str) -> Array:
    merge_shapes(_packed_dims(outline(x), k), packed.shape)
    in_matrix, in_packed = _cells(x, k, align)
    result = x.copy()
    result[in_matrix] = packed[in_packed]
    return result


@op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", shape=_matrix_set_diag_shape)
def matrix_set_diag(x: Array, packed: Array, k: Array = _MAIN, *, align: str = "LEFT_LEFT") -> Array:
    _check_band(x, k)
    return _with_band(x, packed, k, align)


def _matrix_diag_shape(packed: Static, *settings: Static) -> Shape:
    k, *stated = settings[:3] or map(outline, (_MAIN, _UNSTATED, _UNSTATED))
    (low, high), (rows, columns) = _band(k.const), map(known_int, stated)
    own_axes = 1 if low == high else 2
    batch, longest = dims_of_least_rank(packed, own_axes)[:-own_axes], packed.dims[-1]
    if longest is None or rows is None or columns is None:
        return (*batch, *(None if size == -1 else size for size in (rows, columns)))
    least_rows, least_columns = longest - min(high, 0), longest + max(low, 0)
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    return (*batch, least_rows if rows == -1 else rows, least_columns if columns == -1 else columns)


@op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", shape=_matrix_diag_shape, traits={GROWS})
def matrix_diag(packed: Array, *settings: Array, align: str = "LEFT_LEFT") -> Array:
    k, *_, padding = settings or (_MAIN, zeros((), packed.dtype))
    shape = np.array(_matrix_diag_shape(*map(outline, (packed, *settings))))
    return _with_band(np.full(shape, scalar_of(padding, "the padding"), packed.dtype), packed, k, align)
