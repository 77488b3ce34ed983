"""Ops that sort or search: top-k, unique values and buckets."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ops.operands import (
    at_least_single,
    dims_of_least_rank,
    dims_of_rank,
    known_int,
    outline,
    scalar_of,
    vector_of,
    with_size,
)
from graphcheck.ops.registry import ELEMENTWISE, op, require
from graphcheck.ops.static import Static, merge_size, normal_axis, same_as_input


def _top_shape(x: Static, k: int | None) -> Shape:
    *batch, size = dims_of_least_rank(x, 1)
    require(k is None or 0 <= k <= (k if size is None else size), f"k is {k}, but a row has {size} elements")
    return (*batch, k)


@op("TopK", shape=lambda x, *, k: _top_shape(x, k))
def top_k(x: Array, *, k: int) -> tuple[Array, Array]:
    """Of equal elements the first comes first. With `sorted` false any order is allowed, so this one serves."""
    _top_shape(outline(x), k)
    descending = ~x if x.dtype.kind in "iu" else -at_least_single(x)
    order = np.argsort(descending, kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)


@op("TopKV2", shape=lambda x, k: _top_shape(x, known_int(k)))
def top_k_v2(x: Array, k: Array, *, index_type: DType) -> tuple[Array, Array]:
    values, order = top_k(x, k=scalar_of(k, "k"))
    return values, order.astype(index_type.numpy, copy=False)


def _in_top_k_shape(predictions: Static, targets: Static, *k: Static) -> Shape:
    return (merge_size(dims_of_rank(predictions, 2)[0], dims_of_rank(targets, 1, "the targets")[0]),)


@op("InTopK", shape=_in_top_k_shape)
def in_top_k(predictions: Array, targets: Array, *, k: int) -> Computed:
    """False for a target that is out of range, and for a row that is not finite."""
    _in_top_k_shape(outline(predictions), outline(targets))
    valid = (targets >= 0) & (targets < predictions.shape[1]) & np.isfinite(predictions).all(1)
    own = np.take_along_axis(predictions, np.where(valid, targets, 0)[:, None], 1)
    return valid & ((predictions > own).sum(1) < k)


@op("InTopKV2", shape=_in_top_k_shape)
def in_top_k_v2(predictions: Array, targets: Array, k: Array) -> Computed:
    return in_top_k(predictions, targets, k=scalar_of(k, "k"))


@op("NthElement", shape=lambda x, n: dims_of_least_rank(x, 1)[:-1])
def nth_element(x: Array, n: Array, *, reverse: bool) -> Array:
    index = scalar_of(n, "n")
    require(0 <= index < x.shape[-1], f"n is {index}, but a row has {x.shape[-1]} elements")
    return np.sort(at_least_single(x))[..., ~index if reverse else index].astype(x.dtype)


def _unique_axis(axis: Sequence[Array], x: Static) -> int:
    if axis and axis[0].size:
        return normal_axis(axis[0], x.rank)
    dims_of_rank(x, 1)
    return 0


def _unique_shapes(x: Static, *axis: Static) -> list[Shape]:
    if not axis or axis[0].size == 0:
        return [(None,), dims_of_rank(x, 1), (None,)]
    if x.shape is None or axis[0].value is None:
        return [x.shape and (None,) * x.rank, (None,), (None,)]
    index = _unique_axis([axis[0].const], x)
    return [with_size(x.dims, index, None), (x.dims[index],), (None,)]


@op("UniqueWithCounts", "UniqueWithCountsV2", shape=_unique_shapes)
def unique_with_counts(x: Array, *axis: Array, out_idx: DType) -> list[Array]:
    """In order of first appearance."""
    index = _unique_axis(axis, outline(x))
    rows = np.moveaxis(x, index, 0)
    numbers: dict[Any, int] = {}
    keys = rows.tolist() if x.ndim == 1 else [tuple(row.ravel().tolist()) for row in rows]
    positions = np.array([numbers.setdefault(key, len(numbers)) for key in keys], out_idx.numpy)
    _, firsts, counts = np.unique(positions, return_index=True, return_counts=True)
    return [x.take(firsts, index), positions, counts.astype(out_idx.numpy)]


@op("Unique", "UniqueV2", shape=lambda *inputs: _unique_shapes(*inputs)[:2])
def unique(x: Array, *axis: Array, out_idx: DType) -> list[Array]:
    return unique_with_counts(x, *axis, out_idx=out_idx)[:2]


@op("ListDiff", shape=lambda x, y: (None,))
def list_diff(x: Array, y: Array, *, out_idx: DType) -> tuple[Array, Array]:
    removed = set(vector_of(y, "each input"))
    kept = np.array([at for at, item in enumerate(vector_of(x, "each input")) if item not in removed], out_idx.numpy)
    return x[kept], kept


@op("Bucketize", shape=same_as_input, traits={ELEMENTWISE})
def bucketize(x: Array, *, boundaries: Sequence[float]) -> Computed:
    require(list(boundaries) == sorted(boundaries), "the boundaries are not sorted")
    values = x if x.dtype.kind == "f" else x.astype(np.float32)
    return np.searchsorted(np.array(boundaries, np.float32), values, "right").astype(np.int32)


def _bound_shape(rows: Static, values: Static) -> Shape:
    batch, count = dims_of_rank(values, 2, "the values")
    return merge_size(dims_of_rank(rows, 2)[0], batch), count


def _register_bound(name: str, side: Literal["left", "right"]) -> None:
    @op(name, shape=_bound_shape)
    def bound(rows: Array, values: Array, *, out_type: DType) -> Array:
        _bound_shape(outline(rows), outline(values))
        pairs = zip(at_least_single(rows), at_least_single(values), strict=True)
        return np.array([np.searchsorted(*pair, side) for pair in pairs], out_type.numpy).reshape(values.shape)


_register_bound("LowerBound", "left")
_register_bound("UpperBound", "right")
