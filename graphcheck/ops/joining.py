"""Joining tensors along an axis, and taking them apart."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphcheck.ir import Array, Shape
from graphcheck.ops.operands import dims_of_rank, first_known, outline, scalar_of, total, vector_of, with_size
from graphcheck.ops.registry import GROWS, MOVES, op, require
from graphcheck.ops.static import Static, merge_shapes, normal_axis, product


def _concat_shape(parts: Sequence[Static], axis: Static) -> Shape:
    rank = first_known(*(None if part.shape is None else part.rank for part in parts))
    shapes = [dims_of_rank(part, rank, "every input") for part in parts]
    if axis.value is None:
        return (None,) * rank
    index = normal_axis(axis.const, rank)
    others = reduce(merge_shapes, (with_size(dims, index, None) for dims in shapes), None)
    return with_size(others or (), index, total(*(dims[index] for dims in shapes)))


@op("ConcatV2", shape=lambda *inputs: _concat_shape(inputs[:-1], inputs[-1]), traits={MOVES})
def concat_v2(*inputs: Array) -> Array:
    return np.concatenate(inputs[:-1], scalar_of(inputs[-1], "the axis"))


@op("Concat", shape=lambda axis, *parts: _concat_shape(parts, axis), traits={MOVES})
def concat(axis: Array, *parts: Array) -> Array:
    return concat_v2(*parts, axis)


def _pack_shape(*parts: Static, axis: int) -> Shape:
    part = Static(None, reduce(merge_shapes, (each.shape for each in parts)))
    index = normal_axis(axis, part.rank + 1)
    return (*part.dims[:index], len(parts), *part.dims[index:])


@op("Pack", shape=_pack_shape, traits={MOVES})
def pack(*parts: Array, axis: int) -> Array:
    return np.stack(parts, axis)


def _unpack_shape(x: Static, *, num: int, axis: int) -> Shape:
    index = normal_axis(axis, x.rank)
    require(x.dims[index] in (num, None), f"the axis has size {x.dims[index]}, not {num}")
    return with_size(x.dims, index)


@op("Unpack", shape=_unpack_shape, traits={MOVES})
def unpack(x: Array, *, num: int, axis: int) -> list[Array]:
    _unpack_shape(outline(x), num=num, axis=axis)
    stacked = np.moveaxis(x, axis, 0)
    return [stacked[index, ...] for index in range(num)]


def _split_shape(axis: Static, x: Static, *, num_split: int) -> Shape:
    if axis.value is None:
        return (None,) * x.rank
    index = normal_axis(axis.const, x.rank)
    size = x.dims[index]
    require(not size or size % num_split == 0, f"the size {size} does not split evenly into {num_split}")
    return with_size(x.dims, index, size and size // num_split)


@op("Split", shape=_split_shape, traits={MOVES})
def split(axis: Array, x: Array, *, num_split: int) -> list[Array]:
    return np.split(x, num_split, normal_axis(axis, x.ndim))


def _split_sizes(sizes: Sequence[int | None], whole: int | None, count: int) -> list[int | None]:
    """The sizes, with a -1 standing for what the others leave."""
    require(len(sizes) == count and sizes.count(-1) <= 1, f"there must be {count} sizes, of which at most one is -1")
    rest = total(whole, *(size and -size for size in sizes if size != -1))
    filled = [rest if size == -1 else size for size in sizes]
    require(all(size is None or size >= 0 for size in filled), "a size is negative")
    require(-1 in sizes or not rest, f"the sizes do not add up to {whole}")
    return filled


def _split_v_shape(x: Static, sizes: Static, axis: Static, *, num_split: int) -> Shape | list[Shape]:
    if axis.value is None:
        return x.shape if num_split == 1 else (None,) * x.rank
    index = normal_axis(axis.const, x.rank)
    given = [None] * num_split if sizes.size is None or (sizes.size > 64 and sizes.value is None) else sizes.ints
    return [with_size(x.dims, index, size) for size in _split_sizes(given, x.dims[index], num_split)]


@op("SplitV", shape=_split_v_shape, traits={MOVES})
def split_v(x: Array, sizes: Array, axis: Array, *, num_split: int) -> list[Array]:
    index = normal_axis(axis, x.ndim)
    require(num_split > 1 or -1 not in sizes, "a single size cannot be -1")
    filled = np.array(_split_sizes(vector_of(sizes, "the sizes"), x.shape[index], num_split))
    return np.split(x, filled.cumsum()[:-1], index)


def _tile_shape(x: Static, multiples: Static) -> Shape:
    (rank,) = dims_of_rank(multiples, 1, "the multiples")
    counts = (None,) * x.rank if rank is None else multiples.ints
    require(all(count is None or count >= 0 for count in counts), "a multiple is negative")
    return tuple(map(product, zip(dims_of_rank(x, len(counts)), counts, strict=True)))


@op("Tile", shape=_tile_shape, traits={MOVES, GROWS})
def tile(x: Array, multiples: Array) -> Array:
    _tile_shape(outline(x), outline(multiples))
    return np.tile(x, multiples.tolist())
