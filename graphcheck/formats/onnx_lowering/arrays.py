"""Lowerings of the ops that make, reshape, join and gather arrays."""

from collections.abc import Sequence

import numpy as np

from graphcheck.formats.onnx_lowering.builder import Builder, Value, inverse, lowers, only_if
from graphcheck.ir import DType
from graphcheck.ops.static import normal_axis


def shape_of(b: Builder, x: Value) -> Value:
    if x.size is not None and None not in x.dims:
        return b.ints(size or 0 for size in x.dims)
    if x.transposes:
        stored, order = x.transposes
        return b.Gather(b.Shape(stored), list(order))
    return b.Shape(x)


@lowers("Shape", "ShapeN")
def shape(b: Builder, *operands: Value, out_type: DType) -> list[Value]:
    return [b.cast(shape_of(b, x), out_type) for x in operands]


@lowers("Size")
def size(b: Builder, x: Value, *, out_type: DType) -> Value:
    return b.cast(b.Size(x), out_type)


@lowers("Rank")
def rank(b: Builder, x: Value) -> Value:
    return b.cast(b.Size(b.Shape(x)), DType.int32)


@lowers("Reshape")
def reshape(b: Builder, x: Value, sizes: Value) -> Value:
    if sizes.value is not None:
        return b.reshape(x, sizes.value.ravel().tolist())
    return b.reshape(x, b.indices(sizes if sizes.shape else b.reshape(sizes, [-1])))


@lowers("ExpandDims")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    if not x.transposes:
        return b.Unsqueeze(x, [axis.const.item()])
    # The new axis is stored after the one that it follows, or after the channels, so a 1-D convolution needs no move.
    (stored, order), new = b.as_stored(x), normal_axis(axis.const, x.rank + 1)
    place = order[new] if new < x.rank else x.rank
    moved = [each + (each >= place) for each in order]
    return b.transpose(b.Unsqueeze(stored, [place]), [*moved[:new], place, *moved[new:]])


@lowers("Squeeze")
def squeeze(b: Builder, x: Value, *, squeeze_dims: tuple[int, ...]) -> Value:
    if not squeeze_dims or x.shape is None:
        return b.Squeeze(x, squeeze_dims) if squeeze_dims else b.Squeeze(x)
    stored, order = b.as_stored(x)
    axes = sorted({order[axis] for axis in squeeze_dims})
    return b.transpose(b.Squeeze(stored, axes), without_axes(order, axes))


def without_axes(order: Sequence[int], gone: Sequence[int]) -> list[int]:
    """The order of the axes that are left."""
    return [axis - sum(each < axis for each in gone) for axis in order if axis not in gone]


@lowers("Transpose")
def transpose(b: Builder, x: Value, order: Value) -> Value:
    return b.transpose(x, [normal_axis(axis, order.const.size) for axis in order.const.tolist()])


def _concat(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    order = next((part.transposes[1] for part in parts if part.transposes), None)
    if order is None:
        return b.Concat(*parts, axis=axis)
    return b.transpose(b.Concat(*(b.transpose(part, inverse(order)) for part in parts), axis=order[axis]), order)


@lowers("ConcatV2")
def concat_v2(b: Builder, *operands: Value) -> Value:
    return _concat(b, operands[:-1], operands[-1].const.item())


@lowers("Concat")
def concat(b: Builder, axis: Value, *parts: Value) -> Value:
    return _concat(b, parts, axis.const.item())


@lowers("Pack")
def pack(b: Builder, *parts: Value, axis: int) -> Value:
    return b.Concat(*(b.Unsqueeze(part, [axis]) for part in parts), axis=axis)


@lowers("Unpack")
def unpack(b: Builder, x: Value, *, num: int, axis: int) -> list[Value]:
    parts = b.several("Split", x, [1] * num, dtypes=[x.type] * num, axis=axis)
    return [b.Squeeze(part, [axis]) for part in parts]


def _split(b: Builder, x: Value, axis: int, sizes: Value, count: int) -> list[Value]:
    if not x.transposes:
        return b.several("Split", x, sizes, dtypes=[x.type] * count, axis=axis)
    stored, order = b.as_stored(x)
    return [b.transpose(part, order) for part in _split(b, stored, order[axis], sizes, count)]


def size_along(b: Builder, x: Value, axis: int) -> Value:
    """As a vector of one element."""
    known = None if x.shape is None else x.shape[axis]
    return b.Gather(shape_of(b, x), [axis]) if known is None else b.ints([known])


@lowers("Split")
def split(b: Builder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    whole = size_along(b, x, axis.const.item())
    if whole.value is None:
        sizes = b.Tile(b.Div(whole, num_split), [num_split])
    else:
        sizes = b.ints([whole.value.item() // num_split] * num_split)
    return _split(b, x, axis.const.item(), sizes, num_split)


@lowers("SplitV")
def split_v(b: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    sizes = b.indices(sizes)
    if sizes.value is None or (sizes.value < 0).any():
        rest = b.Sub(size_along(b, x, axis.const.item()), b.ReduceSum(b.Max(sizes, 0)))
        sizes = b.Where(b.Equal(sizes, -1), rest, sizes)
    return _split(b, x, axis.const.item(), sizes, num_split)


@lowers("Tile")
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.Tile(x, b.indices(multiples)) if multiples.size != 0 else x


@lowers("BroadcastTo")
def broadcast_to(b: Builder, x: Value, sizes: Value) -> Value:
    return b.Expand(x, b.indices(sizes))


@lowers("Fill")
def fill(b: Builder, sizes: Value, value: Value) -> Value:
    return b.Expand(b.reshape(value, []), b.indices(b.reshape(sizes, [-1])))


@lowers("ZerosLike")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.Expand(b.const(0, x.type), shape_of(b, x))


@lowers("OnesLike")
def ones_like(b: Builder, x: Value) -> Value:
    return b.Expand(b.const(1, x.type), shape_of(b, x))


@lowers("Range")
def range_(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    if start.is_integer:
        return b.Range(start, limit, delta)
    # ONNX Runtime adds the step again and again, which drifts.
    count = b.indices(b.Ceil(b.Div(b.Sub(limit, start), delta)))
    return b.Add(start, b.Mul(b.cast(b.Range(0, count, 1), start.type), delta))


def _only_unseeded(seed: int, seed2: int) -> None:
    only_if(not seed and not seed2, "its seed fixes its numbers, and ONNX Runtime would draw others")


@lowers("RandomUniform")
def random_uniform(b: Builder, sizes: Value, *, dtype: DType, seed: int, seed2: int) -> Value:
    """On TensorFlow's grid, so that 1 + u never rounds up to 2: dropout at a keep rate of 1 relies on that."""
    _only_unseeded(seed, seed2)
    only_if(dtype is not DType.float16, "it has no lowering for float16")
    steps = 2.0 ** np.finfo(dtype.numpy).nmant
    drawn = b.RandomUniformLike(b.Expand(b.const(0, dtype), b.indices(sizes)), high=steps)
    return b.Div(b.Min(b.Floor(drawn), steps - 1), steps)


@lowers("RandomStandardNormal")
def random_normal(b: Builder, sizes: Value, *, dtype: DType, seed: int, seed2: int) -> Value:
    _only_unseeded(seed, seed2)
    zeros = b.Expand(b.const(0, DType.float32), b.indices(sizes))
    return b.cast(b.RandomNormalLike(zeros), dtype)


@lowers("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    """Not ONNX's OneHot, which counts negative indices from the end."""
    classes = b.Range(0, b.indices(depth), 1).shaped([None])
    aligned = classes if axis == -1 else b.with_rank(classes, indices.rank + 1 - axis, trailing=True)
    return b.Where(b.Equal(b.Unsqueeze(b.indices(indices), [axis]), aligned), on, off)


def _not_negative(b: Builder, indices: Value) -> Value:
    """TensorFlow refuses a negative index, and ONNX counts it from the end. This puts it out of range for both."""
    indices = b.indices(indices)
    if indices.value is not None and (indices.value >= 0).all():
        return indices
    return b.Where(b.Less(indices, 0), np.iinfo(np.int32).max, indices)


@lowers("Gather", "GatherV2")
def gather(b: Builder, table: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    along = 0 if axis is None else axis.const.item()
    if not batch_dims:
        return b.Gather(table, _not_negative(b, indices), axis=along)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    only_if(normal_axis(along, table.rank) == batch, "there are axes between the batch and the one gathered from")
    return b.GatherND(table, b.Unsqueeze(_not_negative(b, indices), [-1]), batch_dims=batch)


@lowers("GatherNd")
def gather_nd(b: Builder, table: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    only_if(indices.dims[-1] and bad_indices_policy != "IGNORE", "its indices are empty or may be out of range")
    return b.GatherND(table, _not_negative(b, indices))


@lowers("Where")
def where(b: Builder, x: Value) -> Value:
    only_if(x.rank, "ONNX Runtime takes a scalar for a vector")
    return b.transpose(b.NonZero(b.cast(x, DType.bool)), (1, 0))
