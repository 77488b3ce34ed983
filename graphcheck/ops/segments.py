"""Reductions over the rows that share a segment id, and histograms."""

from typing import Any

import numpy as np

from graphcheck import limits
from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ir.dtypes import float_limits
from graphcheck.ops.elementwise import divide
from graphcheck.ops.operands import (
    check_indices,
    dims_of_least_rank,
    dims_of_rank,
    known_int,
    outline,
    rounding_once,
    scalar_of,
    vector_of,
)
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_shapes

_FOLDS: dict[str, np.ufunc] = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}


def _folded(fold: np.ufunc, rows: Array, ids: Array, count: int, blank: Any) -> Array:
    """`ids` is sorted. A segment with no rows holds `blank`."""
    limits.check_tensor((count, *rows.shape[1:]), rows.itemsize)
    result = np.full((count, *rows.shape[1:]), blank, rows.dtype)
    if ids.size:
        present, starts = np.unique(ids, return_index=True)
        result[present] = fold.reduceat(rows, starts, dtype=rows.dtype)
    return result


def _sorted_segments(kind: str, rows: Array, ids: Array, count: int | None = None) -> Computed:
    require(ids.ndim == 1 and ids.shape == rows.shape[:1], "there must be one segment id for each row")
    require((ids[1:] >= ids[:-1]).all(), "the segment ids are not sorted")
    count = int(ids.max(initial=-1)) + 1 if count is None else count
    check_indices(ids, count, "a segment id")
    result = _folded(_FOLDS.get(kind, np.add), rows, ids, count, kind == "Prod")
    if kind in _FOLDS:
        return result
    sizes = np.bincount(ids, minlength=count).clip(1).reshape(count, *[1] * (rows.ndim - 1))
    return divide(result, (np.sqrt(sizes) if kind == "SqrtN" else sizes).astype(rows.dtype))


def _sorted_shape(data: Static, *others: Static) -> Shape:
    return (known_int(others[2]) if len(others) == 3 else None, *dims_of_least_rank(data, 1)[1:])


def _register_sorted(kind: str) -> None:
    @op(f"Segment{kind}", shape=_sorted_shape)
    @rounding_once
    def segment(data: Array, ids: Array) -> Computed:
        return _sorted_segments(kind, data, ids)


def _register_sparse(kind: str) -> None:
    @op(f"SparseSegment{kind}", f"SparseSegment{kind}WithNumSegments", shape=_sorted_shape)
    @rounding_once
    def sparse_segment(data: Array, indices: Array, ids: Array, count: Array | None = None) -> Computed:
        check_indices(indices, len(data))
        rows = data[vector_of(indices, "the indices")]
        return _sorted_segments(kind, rows, ids, None if count is None else scalar_of(count, "the number of segments"))


def _unsorted_shape(data: Static, ids: Static, count: Static) -> Shape:
    merge_shapes(data.dims[: ids.rank], ids.dims)
    return (known_int(count), *data.dims[ids.rank :])


def _register_unsorted(kind: str) -> None:
    @op(f"UnsortedSegment{kind}", shape=_unsorted_shape)
    def unsorted_segment(data: Array, ids: Array, count: Array) -> Array:
        """Rows with a negative id are dropped."""
        _unsorted_shape(outline(data), outline(ids), outline(count))
        rows, kept = data[ids >= 0], ids[ids >= 0]
        check_indices(kept, count.item(), "a segment id")
        order = np.argsort(kept, kind="stable")
        return _folded(_FOLDS[kind], rows[order], kept[order], count.item(), _neutral(kind, data.dtype))


def _neutral(kind: str, dtype: np.dtype[Any]) -> Any:
    if kind in ("Sum", "Prod"):
        return kind == "Prod"
    bounds = np.iinfo(dtype) if dtype.kind in "iu" else float_limits(dtype)
    return bounds.min if kind == "Max" else bounds.max


for _kind in (*_FOLDS, "Mean"):
    _register_sorted(_kind)
for _kind in ("Sum", "Mean", "SqrtN"):
    _register_sparse(_kind)
for _kind in _FOLDS:
    _register_unsorted(_kind)


def _dense_bincount_shape(values: Static, size: Static, weights: Static) -> Shape:
    require(values.rank <= 2, "the input must have rank 2 or less")
    return (*values.dims[:-1], known_int(size))


@op("DenseBincount", shape=_dense_bincount_shape, traits={GROWS})
def dense_bincount(values: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    """Values of `size` or more are not counted."""
    require(not weights.size or weights.shape == values.shape, "the weights must be empty or have the input's shape")
    require((values >= 0).all(), "a value is negative")
    shape: Any = _dense_bincount_shape(outline(values), outline(size), outline(weights))
    counts, kept = np.zeros(shape, weights.dtype), values < size
    cells = (*np.nonzero(np.atleast_1d(kept))[:-1], values[kept])
    np.add.at(counts, cells, weights[kept] if weights.size and not binary_output else 1)
    return counts.clip(max=1) if binary_output else counts


@op("Bincount", shape=lambda values, size, weights: (known_int(size),), traits={GROWS})
def bincount(values: Array, size: Array, weights: Array) -> Array:
    return dense_bincount(values.ravel(), size, weights.ravel())


@op("HistogramFixedWidth", shape=lambda values, bounds, count: (known_int(count),), traits={GROWS})
def histogram_fixed_width(values: Array, bounds: Array, count: Array, *, dtype: DType) -> Array:
    dims_of_rank(outline(count), 0, "the number of bins")
    low, high = vector_of(bounds, "the range")
    require(low < high and count > 0 and not np.isnan(values).any(), "the range is empty, or a value is NaN")
    bins = (np.maximum(values, low) - bounds[0]).astype(np.float64) / (high / int(count) - low / int(count))
    return np.bincount(bins.clip(max=count - 1).astype(int).ravel(), minlength=int(count)).astype(dtype.numpy)
