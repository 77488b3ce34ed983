"""Lowerings of reductions, searches and products."""

from collections.abc import Callable, Sequence

import numpy as np

from graphcheck.formats.onnx_lowering.arrays import without_axes
from graphcheck.formats.onnx_lowering.builder import Builder, Value, lowers, only_if
from graphcheck.ir import DType

Reduce = Callable[[Builder, Value, Sequence[int], bool], Value]


def _plain(op: str) -> Reduce:
    return lambda b, x, axes, keep: b.op(op, x, axes, keepdims=int(keep))


def _accumulated(op: str) -> Reduce:
    """ONNX Runtime accumulates integers as floats and saturates, where TensorFlow wraps. Such a run fails instead."""

    def reduce(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
        result = _plain(op)(b, x, axes, keep)
        if not x.is_integer:
            return result
        bound = b.op(op, b.Abs(b.cast(x, DType.float64)), axes)
        return b.refusing(result, b.Not(b.Less(bound, min(np.iinfo(x.type.numpy).max, 2**53))))

    return reduce


def _extreme(op: str) -> Reduce:
    """ONNX Runtime passes over a NaN, where TensorFlow gives one."""

    def reduce(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
        result = _plain(op)(b, x, axes, keep)
        return result if x.is_integer else b.Where(b.any(b.IsNaN(x), axes, keepdims=keep), np.nan, result)

    return reduce


def _mean(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    only_if(not x.is_integer, "ONNX Runtime rounds the mean of integers differently")
    if x.shape and x.rank > 2 and list(axes) == list(range(2, x.rank)):
        pooled = b.GlobalAveragePool(x) if x.type is DType.float32 else b.ReduceMean(x, axes)
        return pooled if keep else b.Squeeze(pooled, axes)
    return b.ReduceMean(x, axes, keepdims=int(keep))


_REDUCTIONS: dict[str, Reduce] = {
    "Sum": _accumulated("ReduceSum"),
    "Prod": _accumulated("ReduceProd"),
    "Mean": _mean,
    "Max": _extreme("ReduceMax"),
    "Min": _extreme("ReduceMin"),
    "Any": lambda b, x, axes, keep: b.any(x, axes, keepdims=keep),
    "All": lambda b, x, axes, keep: b.Not(b.any(b.Not(x), axes, keepdims=keep)),
}


def _register(op: str, reduce: Reduce) -> None:
    @lowers(op)
    def rule(b: Builder, x: Value, axis: Value, *, keep_dims: bool) -> Value:
        axes = axis.const.ravel().tolist()
        only_if(x.size != 0, "the runtimes disagree on empty reductions")
        if not axes or x.shape is None:
            return reduce(b, x, axes, keep_dims) if axes else x
        stored, order = b.as_stored(x)
        axes = sorted({order[each] for each in axes})
        return b.transpose(reduce(b, stored, axes, keep_dims), order if keep_dims else without_axes(order, axes))


for _op, _reduce in _REDUCTIONS.items():
    _register(_op, _reduce)


def _search(b: Builder, op: str, x: Value, axis: Value, dtype: DType) -> Value:
    if not x.transposes:
        return b.cast(b.op(op, x, axis=axis.const.item(), keepdims=0), dtype)
    stored, order = b.as_stored(x)
    along = order[axis.const.item()]
    return b.transpose(b.cast(b.op(op, stored, axis=along, keepdims=0), dtype), without_axes(order, [along]))


@lowers("ArgMax")
def arg_max(b: Builder, x: Value, axis: Value, *, output_type: DType) -> Value:
    return _search(b, "ArgMax", x, axis, output_type)


@lowers("ArgMin")
def arg_min(b: Builder, x: Value, axis: Value, *, output_type: DType) -> Value:
    return _search(b, "ArgMin", x, axis, output_type)


@lowers("TopKV2")
def top_k(b: Builder, x: Value, k: Value, *, index_type: DType = DType.int32) -> list[Value]:
    values, indices = b.several("TopK", x, b.reshape(b.indices(k), [1]), dtypes=[x.type, DType.int64])
    return [values, b.cast(indices, index_type)]


@lowers("Cumsum")
def cumulative_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return b.CumSum(x, axis, exclusive=int(exclusive), reverse=int(reverse))


@lowers("L2Loss")
def l2_loss(b: Builder, x: Value) -> Value:
    return b.Div(b.ReduceSum(b.Mul(x, x), keepdims=0), 2)


@lowers("Softmax")
def softmax(b: Builder, x: Value) -> Value:
    return b.Softmax(x, axis=-1)


@lowers("LogSoftmax")
def log_softmax(b: Builder, x: Value) -> Value:
    return b.LogSoftmax(x, axis=-1)


def _swapped(b: Builder, x: Value, swap: bool, rank: int | None = None) -> Value:
    if not swap:
        return x
    *batch, rows, columns = range(rank or x.rank)
    return b.transpose(x, (*batch, columns, rows))


@lowers("MatMul")
def matmul(b: Builder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    return b.MatMul(_swapped(b, x, transpose_a, 2), _swapped(b, y, transpose_b, 2))


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool, Tout: DType | None = None) -> Value:
    x, y = (b.cast(each, Tout or x.type) for each in (x, y))
    return b.MatMul(_swapped(b, x, adj_x), _swapped(b, y, adj_y))


@lowers("Einsum")
def einsum(b: Builder, *operands: Value, equation: str) -> Value:
    ranks = {
        x.rank - len(term) for x, term in zip(operands, equation.split("->")[0].split(","), strict=True) if "." in term
    }
    only_if(len(ranks) <= 1, "ONNX needs every ellipsis to stand for as many axes")
    return b.Einsum(*operands, equation=equation)
