"""Padding, reversing, and trading space for batch or depth."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcheck.ir import Array, Dims, Shape
from graphcheck.ops.operands import (
    check_indices,
    dims_of_least_rank,
    dims_of_rank,
    first_known,
    outline,
    total,
    vector_of,
    window,
    with_size,
    zeros,
)
from graphcheck.ops.registry import GROWS, MOVES, op, require
from graphcheck.ops.static import Static, merge_shapes, merge_size, normal_axis, product, same_as_input


def _margins(paddings: Static, count: int) -> list[Dims]:
    """The amounts before and after, for each of `count` axes."""
    merge_shapes(paddings.shape, (count, 2))
    amounts = (None,) * (2 * count) if paddings.size is None else paddings.ints
    require(all(amount is None or amount >= 0 for amount in amounts), "a padding or a crop is negative")
    return [amounts[2 * axis : 2 * axis + 2] for axis in range(count)]


def _pad_shape(x: Static, paddings: Static, *value: Static) -> Dims:
    rank = first_known(dims_of_rank(paddings, 2, "the paddings")[0], None if x.shape is None else x.rank)
    return tuple(total(size, *pair) for size, pair in zip(dims_of_rank(x, rank), _margins(paddings, rank), strict=True))


@op("PadV2", shape=_pad_shape, traits={MOVES, GROWS})
def pad_v2(x: Array, paddings: Array, value: Array) -> Array:
    require(value.ndim == 0, "the padding value must be a scalar")
    shape: Any = _pad_shape(outline(x), outline(paddings))
    result = np.full(shape, value, x.dtype)
    result[window(paddings[:, 0], x.shape)] = x
    return result


@op("Pad", shape=_pad_shape, traits={GROWS})
def pad(x: Array, paddings: Array) -> Array:
    return pad_v2(x, paddings, zeros((), x.dtype))


@op("MirrorPad", shape=_pad_shape, traits={MOVES})
def mirror_pad(x: Array, paddings: Array, *, mode: str) -> Array:
    _pad_shape(outline(x), outline(paddings))
    reflect = mode == "REFLECT"
    require((np.array(x.shape) - reflect >= paddings.T).all(), "a padding is wider than what there is to mirror")
    return np.pad(x, paddings, "reflect" if reflect else "symmetric") if x.ndim else x


@op("ReverseV2", shape=same_as_input, traits={MOVES})
def reverse_v2(x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(vector_of(axes, "the axes"))) if x.ndim and x.size else x


@op("Reverse", shape=lambda x, flags: x.shape if flags.size is None else dims_of_rank(x, flags.size), traits={MOVES})
def reverse(x: Array, flags: Array) -> Array:
    require(flags.shape == (x.ndim,), "there must be one flag for each axis")
    return reverse_v2(x, np.flatnonzero(flags))


def _reverse_sequence_shape(x: Static, lengths: Static, *, batch_dim: int) -> Shape:
    axis = normal_axis(batch_dim, x.rank)
    return with_size(x.dims, axis, merge_size(x.dims[axis], lengths.size))


@op("ReverseSequence", shape=_reverse_sequence_shape, traits={MOVES})
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    require(min(seq_dim, batch_dim) >= 0, "seq_dim and batch_dim must not be negative")
    rows = np.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    require(lengths.shape == rows.shape[:1], "there must be one length for each batch entry")
    check_indices(lengths, rows.shape[1] + 1, "a length")
    steps, ends = np.arange(rows.shape[1]), lengths[:, None]
    turned = rows[np.arange(len(rows))[:, None], np.where(steps < ends, ends - 1 - steps, steps)]
    return np.moveaxis(turned, (0, 1), (batch_dim, seq_dim))


@op("Roll", shape=same_as_input, traits={MOVES})
def roll(x: Array, shifts: Array, axes: Array) -> Array:
    require(shifts.shape == axes.shape and axes.ndim <= 1, "there must be one shift for each axis")
    return np.roll(x, shifts.ravel().tolist(), [normal_axis(axis, x.ndim) for axis in axes.ravel()])


def _divided(size: int | None, divisor: int | None) -> int | None:
    if size is None or divisor is None:
        return None
    require(size % divisor == 0, f"the size {size} is not a multiple of {divisor}")
    return size // divisor


def _blocks(block: Static) -> Dims:
    dims_of_rank(block, 1, "the block shape")
    require(all(size is None or size >= 1 for size in block.ints), "a block size is less than 1")
    return block.ints


def _space_to_batch_shape(x: Static, block: Static, paddings: Static) -> Dims:
    sizes = _blocks(block)
    batch, *rest = dims_of_least_rank(x, len(sizes) + 1)
    padded = [total(size, *pair) for size, pair in zip(rest, _margins(paddings, len(sizes)), strict=False)]
    return (product([batch, *sizes]), *map(_divided, padded, sizes), *rest[len(sizes) :])


def _interleaved(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [item for pair in zip(first, second, strict=False) for item in pair]


@op("SpaceToBatchND", shape=_space_to_batch_shape, traits={GROWS})
def space_to_batch_nd(x: Array, block: Array, paddings: Array) -> Array:
    shape: Any = _space_to_batch_shape(outline(x), outline(block), outline(paddings))
    end = len(block) + 1
    padded = pad(x, np.pad(paddings, [(1, x.ndim - end), (0, 0)]))
    cells = padded.reshape(len(x), *_interleaved(shape[1:end], block.tolist()), *shape[end:])
    return np.moveaxis(cells, range(2, 2 * end, 2), range(end - 1)).reshape(shape)


def _batch_to_space_shape(x: Static, block: Static, crops: Static) -> Dims:
    sizes = _blocks(block)
    batch, *rest = dims_of_least_rank(x, len(sizes) + 1)
    cropped = [
        total(product([size, factor]), *(amount and -amount for amount in pair))
        for size, factor, pair in zip(rest, sizes, _margins(crops, len(sizes)), strict=False)
    ]
    require(all(size is None or size >= 0 for size in cropped), "a crop is larger than the input")
    return (_divided(batch, product(sizes)), *cropped, *rest[len(sizes) :])


@op("BatchToSpaceND", shape=_batch_to_space_shape, traits={MOVES})
def batch_to_space_nd(x: Array, block: Array, crops: Array) -> Array:
    shape: Any = _batch_to_space_shape(outline(x), outline(block), outline(crops))
    end = len(block) + 1
    cells = np.moveaxis(x.reshape(*block, shape[0], *x.shape[1:]), range(end - 1), range(2, 2 * end, 2))
    whole = cells.reshape(shape[0], *map(math.prod, zip(x.shape[1:], block, strict=False)), *shape[end:])
    return np.asarray(whole[window([0, *crops[:, 0]], shape)])


def _register_square_blocks(name: str, general: Any, rule: Any, trait: Any) -> None:
    """The older form of an op, for images and square blocks."""

    def shape(x: Static, margins: Static, *, block_size: int) -> Any:
        return rule(Static(None, dims_of_rank(x, 4)), outline(np.array([block_size] * 2)), margins)

    @op(name, shape=shape, traits={trait})
    def kernel(x: Array, margins: Array, *, block_size: int) -> Any:
        dims_of_rank(outline(x), 4)
        return general(x, np.array([block_size] * 2), margins)


_register_square_blocks("SpaceToBatch", space_to_batch_nd, _space_to_batch_shape, GROWS)
_register_square_blocks("BatchToSpace", batch_to_space_nd, _batch_to_space_shape, MOVES)


def _image_axes(data_format: str) -> tuple[int, ...]:
    """Where batch, height, width and depth are."""
    require(data_format in ("NHWC", "NCHW"), f"the data format {data_format} is not supported")
    return tuple(map(data_format.index, "NHWC"))


def _image_dims(x: Static, data_format: str) -> Dims:
    return tuple(dims_of_rank(x, 4)[axis] for axis in _image_axes(data_format))


def _in_format(dims: Dims, data_format: str) -> Shape:
    return tuple(dims["NHWC".index(letter)] for letter in data_format)


def _depth_to_space_shape(x: Static, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, depth = _image_dims(x, data_format)
    grown = (product([height, block_size]), product([width, block_size]))
    return _in_format((batch, *grown, _divided(depth, block_size**2)), data_format)


@op("DepthToSpace", shape=_depth_to_space_shape, traits={MOVES})
def depth_to_space(x: Array, *, block_size: int, data_format: str) -> Array:
    image = x.transpose(_image_axes(data_format))
    batch, height, width, depth = image.shape
    depth //= block_size**2
    cells = image.reshape(batch, height, width, block_size, block_size, depth).swapaxes(2, 3)
    image = cells.reshape(batch, height * block_size, width * block_size, depth)
    return np.moveaxis(image, range(4), _image_axes(data_format))


def _space_to_depth_shape(x: Static, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, depth = _image_dims(x, data_format)
    shrunk = (_divided(height, block_size), _divided(width, block_size))
    return _in_format((batch, *shrunk, product([depth, block_size**2])), data_format)


@op("SpaceToDepth", shape=_space_to_depth_shape, traits={MOVES})
def space_to_depth(x: Array, *, block_size: int, data_format: str) -> Array:
    _space_to_depth_shape(outline(x), block_size=block_size, data_format=data_format)
    image = x.transpose(_image_axes(data_format))
    batch, height, width, depth = image.shape
    height, width = height // block_size, width // block_size
    cells = image.reshape(batch, height, block_size, width, block_size, depth).swapaxes(2, 3)
    return np.moveaxis(cells.reshape(batch, height, width, depth * block_size**2), range(4), _image_axes(data_format))
