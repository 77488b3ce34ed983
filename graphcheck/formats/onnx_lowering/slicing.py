"""Lowerings of slices, padding and moves between space, depth and batch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphcheck.formats.onnx_lowering.arrays import shape_of, size_along, without_axes
from graphcheck.formats.onnx_lowering.builder import Builder, Value, inverse, lowers, only_if
from graphcheck.formats.onnx_lowering.layers import channels_first
from graphcheck.ir import DType
from graphcheck.ops.operands import total

_FAR = 2**62
"""Past either end of any axis, and safe to add to."""
_LONGEST_STEP = 2**31 - 1


@lowers("Slice")
def slice_(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    if begin.size == 0:
        return x
    begin, size = b.indices(begin), b.indices(size)
    if begin.value is None or size.value is None:
        end = b.Where(b.Equal(size, -1), _FAR, b.Add(begin, size))
    else:
        end = b.const(np.where(size.value == -1, _FAR, begin.value + size.value))
    if not x.transposes:
        return b.Slice(x, begin, end)
    stored, order = b.as_stored(x)
    return b.transpose(b.Slice(stored, begin, end, list(order)), order)


def _bounds(b: Builder, given: Value, positions: Sequence[int], overrides: Mapping[int, int]) -> Value:
    """Those elements of `given`, but for the ones that are overridden."""
    picked = [overrides[at] if at in overrides else given.ints[at] for at in positions]
    known = [each or 0 for each in picked]
    if None not in picked:
        return b.ints(known)
    unknown = b.const([each is None for each in picked], DType.bool)
    return b.Where(unknown, b.Gather(b.indices(given), list(positions)), known)


@lowers("StridedSlice")
def strided_slice(b: Builder, x: Value, begin: Value, end: Value, strides: Value, **attrs: Any) -> Value:
    steps = strides.const.tolist()

    def marked(mask: str, among: Sequence[int]) -> list[int]:
        return [position for position in among if attrs[f"{mask}_mask"] >> position & 1]

    ellipsis = next(iter(marked("ellipsis", range(len(steps)))), len(steps))
    entries = [position for position in range(len(steps)) if position != ellipsis]
    new = marked("new_axis", entries)
    sliced = [position for position in entries if position not in new]
    dropped, open_begin, open_end = (marked(mask, sliced) for mask in ("shrink_axis", "begin", "end"))

    def axis_of(position: int, among: list[int]) -> int:
        """Entries after the ellipsis count from the last axis, so the rank need not be known."""
        return among.index(position) - (len(among) if position > ellipsis else 0)

    stored, order = b.as_stored(x) if x.transposes else (x, ())
    axes = {at: order[axis_of(at, sliced)] if order else axis_of(at, sliced) for at in sliced}
    if cut := [at for at in sliced if at in dropped or steps[at] != 1 or at not in open_begin or at not in open_end]:
        for at in cut:
            # ONNX would take the first element of a backward slice that begins before it.
            inside = steps[at] > 0 or at in open_begin or _starts_inside(begin.ints[at], x, axis_of(at, sliced))
            only_if(inside, "a backward slice may begin before the start")
        starts = {at: 0 if steps[at] > 0 else -1 for at in open_begin if at not in dropped}
        ends = {at: _FAR if steps[at] > 0 else -_FAR for at in (*open_end, *dropped)}
        # An index is a slice from there on, with a step so long that it takes one element.
        moves = [_LONGEST_STEP if at in dropped else steps[at] for at in cut]
        stored = b.Slice(
            stored, _bounds(b, begin, cut, starts), _bounds(b, end, cut, ends), [axes[at] for at in cut], moves
        )
    if gone := [axes[at] for at in dropped]:
        stored = b.Squeeze(stored, gone)
    result = b.transpose(stored, without_axes(order, gone)) if order else stored
    left = [position for position in entries if position not in dropped]
    return b.Unsqueeze(result, [axis_of(position, left) for position in new]) if new else result


def _starts_inside(begin: int | None, x: Value, axis: int) -> bool:
    return begin is not None and (begin >= -1 or -begin <= (x.dims[axis] or 0))


@lowers("ReverseV2")
def reverse(b: Builder, x: Value, axis: Value) -> Value:
    axes = axis.const.ravel().tolist()
    return b.Slice(x, [-1] * len(axes), [-_FAR] * len(axes), axes, [-1] * len(axes)) if axes else x


def _flat_pads(b: Builder, pairs: Value) -> Value:
    """From a pair for each axis to all the amounts before, then all those after."""
    return b.reshape(b.transpose(b.indices(pairs), (1, 0)), [-1])


def _pad(b: Builder, x: Value, pairs: Value, fill: Value | None = None, mode: str = "constant") -> Value:
    if pairs.size == 0:
        return x
    if not x.transposes or pairs.value is None:
        return b.Pad(x, _flat_pads(b, pairs), fill, mode=mode)
    stored, order = b.as_stored(x)
    return b.transpose(_pad(b, stored, b.const(pairs.value[list(inverse(order))]), fill, mode), order)


@lowers("Pad", "PadV2")
def pad(b: Builder, x: Value, pairs: Value, fill: Value | None = None) -> Value:
    return _pad(b, x, pairs, fill)


@lowers("MirrorPad")
def mirror_pad(b: Builder, x: Value, pairs: Value, *, mode: str) -> Value:
    if mode == "REFLECT":
        return _pad(b, x, pairs, mode="reflect")
    stored, order = b.as_stored(x.shaped(x.shape or [None] * len(pairs.const)))
    for axis, (before, after) in zip(order, pairs.const.tolist(), strict=True):
        head = [b.Slice(stored, [before - 1], [-_FAR], [axis], [-1])] if before else []
        tail = [b.Slice(stored, [-1], [-after - 1], [axis], [-1])] if after else []
        stored = b.Concat(*head, stored, *tail, axis=axis) if head or tail else stored
    return b.transpose(stored, order)


@lowers("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, block_size: int, data_format: str) -> Value:
    return channels_first(b, x, data_format, lambda stored: b.DepthToSpace(stored, blocksize=block_size, mode="DCR"))


@lowers("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, block_size: int, data_format: str) -> Value:
    return channels_first(b, x, data_format, lambda stored: b.SpaceToDepth(stored, blocksize=block_size))


def _sizes(b: Builder, *parts: Value | Sequence[int]) -> Value:
    values = [part if isinstance(part, Value) else b.ints(part) for part in parts]
    known = [each.value for each in values if each.value is not None]
    return b.const(np.concatenate(known)) if len(known) == len(values) else b.Concat(*values, axis=0)


def _scaled(b: Builder, size: Value, times: int = 1, over: int = 1) -> Value:
    return b.Div(b.Mul(size, times), over) if size.value is None else b.const(size.value * times // over)


def _trailing_sizes(b: Builder, x: Value, start: int) -> Value:
    if x.shape is None:
        return b.Slice(shape_of(b, x), [start], [_FAR])
    return _sizes(b, [], *(size_along(b, x, axis) for axis in range(start, x.rank)))


@lowers("SpaceToBatchND")
def space_to_batch(b: Builder, x: Value, block_shape: Value, pairs: Value) -> Value:
    blocks = tuple(block_shape.const.tolist())
    spatial = range(1, len(blocks) + 1)
    if x.shape is None or pairs.value is None:
        padded = b.Pad(x, _flat_pads(b, pairs), None, list(spatial)).shaped(x.shape and [None] * x.rank)
    else:
        amounts = np.pad(pairs.value, [(1, x.rank - len(blocks) - 1), (0, 0)])
        padded = _pad(b, x, b.const(amounts)).shaped(list(map(total, x.dims, amounts.sum(1).tolist())))
    batch, rest = size_along(b, x, 0), _trailing_sizes(b, x, len(blocks) + 1)
    counts = [_scaled(b, size_along(b, padded, axis), over=block) for axis, block in zip(spatial, blocks, strict=True)]
    apart = [each for count, block in zip(counts, blocks, strict=True) for each in (count, b.ints([block]))]
    tiles = b.reshape(padded, _sizes(b, batch, *apart, [-1]))
    moved = b.transpose(tiles, [*(2 * n for n in spatial), 0, *(2 * n - 1 for n in spatial), 2 * len(blocks) + 1])
    return replace(
        b.reshape(moved, _sizes(b, _scaled(b, batch, math.prod(blocks)), *counts, rest)), tiles=(padded, blocks)
    )


def _untiled(b: Builder, x: Value, blocks: tuple[int, ...]) -> Value:
    if x.tiles and x.tiles[1] == blocks:
        return x.tiles[0]
    count, spatial = len(blocks), range(1, len(blocks) + 1)
    batch = _scaled(b, size_along(b, x, 0), over=math.prod(blocks))
    sizes = [size_along(b, x, axis) for axis in spatial]
    tiles = b.reshape(x, _sizes(b, blocks, batch, *sizes, [-1]))
    moved = b.transpose(tiles, [count, *(axis for n in spatial for axis in (count + n, n - 1)), 2 * count + 1])
    grown = [_scaled(b, size, block) for size, block in zip(sizes, blocks, strict=True)]
    return b.reshape(moved, _sizes(b, batch, *grown, _trailing_sizes(b, x, count + 1)))


@lowers("BatchToSpaceND")
def batch_to_space(b: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    whole, spatial = _untiled(b, x, tuple(block_shape.const.tolist())), range(1, block_shape.const.size + 1)
    if crops.value is None:
        before, after = (b.Gather(b.indices(crops), b.const(side, DType.int64), axis=1) for side in (0, 1))
        ends = b.Where(b.Equal(after, 0), _FAR, b.Neg(after))
    elif crops.value.any():
        before, ends = b.ints(crops.value[:, 0]), b.ints(-each or _FAR for each in crops.value[:, 1].tolist())
    else:
        return whole
    if not whole.transposes:
        return b.Slice(whole, before, ends, list(spatial))
    stored, order = b.as_stored(whole)
    return b.transpose(b.Slice(stored, before, ends, [order[axis] for axis in spatial]), order)
