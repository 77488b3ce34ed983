"""Ops that read a shape, or give the same elements another one."""

from collections.abc import Sequence

import numpy as np

from graphcheck.ir import Array, Dims, DType, Shape, shape_text
from graphcheck.ops.operands import dims_of_rank, outline, sizes_in, vector_of
from graphcheck.ops.registry import GROWS, MOVES, op, require
from graphcheck.ops.static import Static, broadcast_dims, merge_size, normal_axis, product


def _shape_value(x: Static, *, out_type: DType) -> Static:
    return Static(out_type, (None,)) if x.shape is None else Static.of_ints(x.shape, out_type)


def _count_value(count: int | None, dtype: DType) -> Static | Shape:
    # A count too large for its type is left for the run to refuse.
    return () if count is None or count > np.iinfo(dtype.numpy).max else Static.of(np.array(count, dtype.numpy))


@op("Shape", shape=_shape_value)
def shape_of(x: Array, *, out_type: DType) -> Array:
    return np.array(x.shape, out_type.numpy)


@op("ShapeN", shape=lambda *inputs, out_type: [_shape_value(x, out_type=out_type) for x in inputs])
def shape_n(*inputs: Array, out_type: DType) -> list[Array]:
    return [shape_of(x, out_type=out_type) for x in inputs]


@op("Size", shape=lambda x, *, out_type: _count_value(x.size, out_type))
def size_of(x: Array, *, out_type: DType) -> Array:
    return np.array(x.size, out_type.numpy)


@op("Rank", shape=lambda x: _count_value(None if x.shape is None else x.rank, DType.int32))
def rank_of(x: Array) -> Array:
    return np.array(x.ndim, np.int32)


def reshaped(x: Static, shape: Static) -> Shape:
    sizes = shape.ints
    conflict = f"the shape {shape_text(x.shape)} cannot become {shape_text(sizes)}"
    require(sizes.count(-1) <= 1 and all(size is None or size >= -1 for size in sizes), conflict)
    dims = tuple(None if size == -1 else size for size in sizes)
    if x.size is None or dims.count(None) > 1:
        return dims
    if None not in dims:
        require(product(dims) == x.size, conflict)
        return dims
    if 0 in dims:
        return dims
    missing, remainder = divmod(x.size, product(size for size in dims if size) or 1)
    require(not remainder, conflict)
    return tuple(missing if size is None else size for size in dims)


@op("Reshape", shape=reshaped, traits={MOVES})
def reshape(x: Array, shape: Array) -> Array:
    require(shape.ndim <= 1, "the shape must be a vector")
    sizes = shape.ravel().tolist()
    require(min(sizes, default=0) >= -1, f"the shape {sizes} has a negative size")
    if -1 in sizes and 0 in sizes:
        # NumPy gives up here. TensorFlow leaves the zeros out on both sides.
        sizes[sizes.index(-1)] = (product(filter(None, x.shape)) or 1) // -(product(filter(None, sizes)) or 1)
    return x.reshape(sizes)


def _expand_dims_shape(x: Static, axis: Static) -> Shape:
    if axis.value is None:
        return (None,) * (x.rank + 1) if x.dims else (1,)
    index = normal_axis(axis.const, x.rank + 1)
    return (*x.dims[:index], 1, *x.dims[index:])


@op("ExpandDims", shape=_expand_dims_shape, traits={MOVES})
def expand_dims(x: Array, axis: Array) -> Array:
    index = normal_axis(axis, x.ndim + 1)
    return x.reshape((*x.shape[:index], 1, *x.shape[index:]))


def _squeeze_shape(x: Static, *, squeeze_dims: Sequence[int]) -> Shape:
    if not squeeze_dims:
        return None if None in x.dims else tuple(size for size in x.dims if size != 1)
    axes = {normal_axis(axis, x.rank) for axis in squeeze_dims}
    require(all(x.dims[axis] in (1, None) for axis in axes), "only an axis of size 1 can be squeezed")
    return tuple(size for axis, size in enumerate(x.dims) if axis not in axes)


@op("Squeeze", shape=_squeeze_shape, traits={MOVES})
def squeeze(x: Array, *, squeeze_dims: Sequence[int]) -> Array:
    return x.squeeze(tuple({normal_axis(axis, x.ndim) for axis in squeeze_dims}) or None)


def _transpose_shape(x: Static, permutation: Static) -> Shape:
    (rank,) = dims_of_rank(permutation, 1, "the permutation")
    if permutation.value is None:
        rank = x.rank if rank is None else rank
        return x.shape if x.shape is not None and rank <= 1 else (None,) * rank
    dims = dims_of_rank(x, permutation.const.size)
    axes = [normal_axis(axis, len(dims)) for axis in permutation.const]
    require(len(set(axes)) == len(axes), f"{axes} is not a permutation")
    return tuple(dims[axis] for axis in axes)


@op("Transpose", shape=_transpose_shape, traits={MOVES})
def transpose(x: Array, permutation: Array) -> Array:
    return x.transpose(vector_of(permutation, "the permutation"))


@op("ConjugateTranspose", shape=_transpose_shape)
def conjugate_transpose(x: Array, permutation: Array) -> Array:
    return transpose(np.asarray(x.conj()) if x.dtype.kind == "c" else x, permutation)


@op("InvertPermutation", shape=lambda x: dims_of_rank(x, 1))
def invert_permutation(x: Array) -> Array:
    require(sorted(vector_of(x, "the input")) == list(range(x.size)), "the input is not a permutation")
    return np.argsort(x).astype(x.dtype)


def _broadcast_to_shape(x: Static, shape: Static) -> Shape:
    dims = sizes_in(shape)
    if x.shape is None:
        return dims
    require(x.rank <= len(dims), "the input has a higher rank than the shape")
    padded: Dims = (1,) * (len(dims) - x.rank) + x.dims
    return tuple(size if own in (1, None) else merge_size(own, size) for own, size in zip(padded, dims, strict=True))


@op("BroadcastTo", shape=_broadcast_to_shape, traits={MOVES, GROWS})
def broadcast_to(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, vector_of(shape, "the shape"))


def _broadcast_args_shape(a: Static, b: Static) -> Shape:
    (first,), (second,) = dims_of_rank(a, 1), dims_of_rank(b, 1)
    return (None if first is None or second is None else max(first, second),)


@op("BroadcastArgs", shape=_broadcast_args_shape)
def broadcast_args(a: Array, b: Array) -> Array:
    return np.array(broadcast_dims(sizes_in(outline(a)), sizes_in(outline(b))), a.dtype)


def _unravel_shape(indices: Static, dims: Static) -> Shape:
    return (*dims_of_rank(dims, 1, "the shape"), *indices.dims)


@op("UnravelIndex", shape=_unravel_shape)
def unravel_index(indices: Array, dims: Array) -> Array:
    require(indices.ndim <= 1 and indices.size, "the indices must be a scalar or a vector that is not empty")
    return np.array(np.unravel_index(indices, vector_of(dims, "the shape")), indices.dtype)
