"""Rearranging a value. Its index maps and its constants move with it, and no new term is made if that can be helped."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from graphcheck.ir import Array
from graphcheck.proof.constants import Constant
from graphcheck.proof.index_maps import IndexMap, in_order, joined
from graphcheck.proof.refusals import NoRule, require
from graphcheck.proof.sizes import Free, Size, Sizes, divided, fixed, may_be_zero, product, typical
from graphcheck.proof.terms import Part, Value, as_term, summed

Move = Callable[[Value], Value]

_MOST_REPEATED = 2**22
_ALL = 2**31 - 1


def _moved(x: Value, shape: Sizes, places: Callable[[IndexMap], IndexMap], move: Callable[[Array], Array]) -> Value:
    def constant(each: Constant | None) -> Constant | None:
        if each is None or not each.array.ndim:
            return each
        return each.moved(move).collapsed() if x.parts else each.moved(move)

    def part(each: Part) -> Part:
        found = places(each.index_map)
        is_plain = shape == each.term.shape and found == in_order(shape)
        return Part(each.term, None if is_plain else found, constant(each.weight))

    require(not x.parts or 0 not in (*shape, *x.sizes))
    return Value(x.dtype, shape, summed(list(map(part, x.parts)), x.dtype), constant(x.offset))


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank)
    return axis % rank


def transpose(x: Value, order: Sequence[int]) -> Value:
    require(sorted(order) == list(range(x.rank)))
    if list(order) == sorted(order):
        return x
    shape = tuple(x.sizes[axis] for axis in order)
    return _moved(x, shape, lambda places: places.transposed(order), lambda array: array.transpose(order))


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != axis_of(source, x.rank)]
    order.insert(axis_of(target, x.rank), axis_of(source, x.rank))
    return transpose(x, order)


def undoing(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _reshaped_array(array: Array, old: Sizes, new: Sizes) -> Array:
    """It is repeated only along the new axes that mix one along which it changes with one along which it does not."""
    if array.shape == old:
        return array.reshape(fixed(new))
    axes = in_order(array.shape).broadcast(old).reshaped(new).axes
    lengths = [fixed(length for length, _ in axis) if any(stride != 0 for _, stride in axis) else () for axis in axes]
    strides = fixed(stride for axis, own in zip(axes, lengths, strict=True) if own for _, stride in axis)
    flat, sizes = np.ascontiguousarray(array).ravel(), [length for own in lengths for length in own]
    require(np.prod(sizes, dtype=float) <= max(_MOST_REPEATED, array.size))
    picked = np.lib.stride_tricks.as_strided(flat, sizes, [stride * flat.itemsize for stride in strides])
    return picked.reshape([int(np.prod(own)) for own in lengths]).copy()


def _reshape(x: Value, shape: Sizes) -> Value:
    if shape == x.sizes:
        return x
    return _moved(x, shape, lambda places: places.reshaped(shape), partial(_reshaped_array, old=x.sizes, new=shape))


def reshape(x: Value, sizes: Sequence[Size]) -> Value:
    """One size may be -1. The number of elements must be the same whatever the free sizes are."""
    total, shape = product(x.sizes), list(sizes)
    if -1 in shape:
        others = product(size for axis, size in enumerate(shape) if axis != shape.index(-1))
        if (rest := divided(total, others)) is None or may_be_zero(others):
            raise NoRule
        shape[shape.index(-1)] = rest
    require(product(shape) == total and all(typical(size) >= 0 for size in shape))
    with suppress(NoRule):
        return _reshape(x, tuple(shape))
    if not x.parts:
        return _reshape(Value(x.dtype, x.shape, offset=x.constant), tuple(shape))
    return _reshape(as_term(_reshape(x, tuple(size for size in x.sizes if size != 1))), tuple(shape))


def insert_axes(x: Value, axes: Sequence[int]) -> Value:
    rank, sizes = x.rank + len(axes), iter(x.sizes)
    new = {axis_of(axis, rank) for axis in axes}
    require(len(new) == len(axes))
    return _reshape(x, tuple(1 if axis in new else next(sizes) for axis in range(rank)))


def remove_axes(x: Value, axes: Sequence[int] | None) -> Value:
    """With None, all those of length 1, which a free size may be."""
    chosen = [at for at, size in enumerate(fixed(x.sizes)) if size == 1] if axes is None else axes
    gone = {axis_of(axis, x.rank) for axis in chosen}
    require(all(x.sizes[axis] == 1 for axis in gone))
    return _reshape(x, tuple(size for axis, size in enumerate(x.sizes) if axis not in gone))


def broadcast_to(x: Value, shape: Sizes) -> Value:
    if shape == x.sizes:
        return x
    added = len(shape) - x.rank
    require(added >= 0 and all(own in (1, size) for own, size in zip(x.sizes, shape[added:], strict=True)))
    return _moved(x, shape, lambda places: places.broadcast(shape), lambda array: array[(None,) * added])


def cut(x: Value, axis: int, first: Size, count: Size, step: int = 1) -> Value:
    """The caller has seen that all of it lies inside the axis."""
    if (first, count, step) == (0, x.sizes[axis], 1):
        return x

    def move(array: Array) -> Array:
        if array.shape[axis] == 1 and count != 0:
            return array
        start, length = fixed((first, count))
        end = start + length * step
        return array[(slice(None),) * axis + (slice(start, None if end < 0 else end, step) if length else slice(0),)]

    shape = (*x.sizes[:axis], count, *x.sizes[axis + 1 :])
    with suppress(NoRule):
        return _moved(x, shape, lambda places: places.sliced(axis, first, count, step), move)
    return _moved(as_term(x), shape, lambda places: places.sliced(axis, first, count, step), move)


def cut_as_python(x: Value, axis: int, first: Size | None, end: Size | None, step: int) -> Value:
    """`x[first:end:step]`. Of a free axis only the whole can be taken, since the ends of any other part may be cut."""
    size = x.sizes[axis]
    if isinstance(size, Free):
        require(first in (None, 0) and step == 1 and (end in (None, size) or (isinstance(end, int) and end >= _ALL)))
        return x
    if isinstance(first, Free) or isinstance(end, Free):
        raise NoRule
    taken = range(size)[slice(first, end, step)]
    return cut(x, axis, taken.start if taken else 0, len(taken), step if len(taken) > 1 else 1)


def pick(x: Value, axis: int, index: int) -> Value:
    """`x[index]` along an axis, which goes."""
    size = x.sizes[axis]
    require(-size <= index < size if isinstance(size, int) else index in (0, -1) and not may_be_zero(size))
    return remove_axes(cut(x, axis, index + size if index < 0 else index, 1), [axis])


def split(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    axis = axis_of(axis, x.rank)
    require(min(lengths) >= 0 and sum(lengths) == x.sizes[axis])
    return [cut(x, axis, sum(lengths[:at]), length) for at, length in enumerate(lengths)]


def in_stored_order(x: Value, axes: Sequence[int]) -> list[int]:
    """The axes, from the slowest to the fastest in the first term of `x`."""
    if not x.parts or (places := x.parts[0].places) is None:
        return sorted(axes)
    return sorted(axes, key=lambda axis: -max((abs(typical(stride)) for _, stride in places.axes[axis]), default=0))


def frames(operands: Sequence[Value]) -> Iterator[tuple[Move, Move]]:
    """Ways to rearrange operands of one shape that do not depend on how they were rearranged so far, and to undo that.

    They put the oldest term that fills the whole shape back as it is stored. The first may have no index map.
    """
    whole = (part for each in operands for part in each.parts if all(step != 0 for _, step in part.index_map.pieces))
    lead = min(whole, key=lambda part: part.rank, default=None)
    if lead is None or lead.places is None:
        return
    pieces, shape = lead.places.pieces, operands[0].sizes
    order = sorted(range(len(pieces)), key=lambda at: -abs(typical(pieces[at][1])))
    lengths, sorted_lengths = tuple(length for length, _ in pieces), tuple(pieces[at][0] for at in order)
    stored = lead.term.shape or ()
    is_all = lead.places.start == 0 and joined(pieces[at] for at in order) == joined(in_order(stored).pieces)

    def into(x: Value, frame: Sizes) -> Value:
        return _reshape(transpose(_reshape(x, lengths), order), frame)

    def back(x: Value) -> Value:
        return reshape(transpose(reshape(x, sorted_lengths), undoing(order)), shape)

    if is_all:
        yield partial(into, frame=stored), back
    if sorted_lengths != shape or order != sorted(order):
        yield partial(into, frame=sorted_lengths), back


def framed(operands: Sequence[Value]) -> tuple[Sequence[Value], Move]:
    """The operands of an elementwise op in the first frame that suits them all, and the way back."""
    for into, back in frames(operands):
        with suppress(NoRule):
            return [into(each) for each in operands], back
    return operands, lambda x: x


def operands_within(x: Value) -> list[Value]:
    """Those of the elementwise term that `x` rearranges, rearranged in the same way."""
    term = x.parts[0].term
    if (places := x.parts[0].places) is None:
        return list(term.operands)
    require(places.start == 0 and product(x.sizes) == product(term.shape or ()))
    into, back = next(frames([x]), (None, None))
    if into is None or back is None or into(x).parts[0].places is not None:
        raise NoRule
    return [back(each) for each in term.operands]
