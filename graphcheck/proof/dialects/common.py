"""The rules for ops that TensorFlow and TFLite define alike."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from graphcheck.ir import DType
from graphcheck.proof import arithmetic, layers, moves, sizes
from graphcheck.proof.arithmetic import fitted
from graphcheck.proof.refusals import NoRule, require
from graphcheck.proof.sizes import Size
from graphcheck.proof.terms import Value, table_of


def one(x: Value) -> int:
    require(x.rank <= 1)
    (only,) = x.ints
    return only


def vector(x: Value) -> Value:
    """Runtimes refuse a list of axes or sizes that has another rank."""
    require(x.rank == 1)
    return x


def single(x: Value) -> float | None:
    """A bound or a filler, which must be one element."""
    return arithmetic.scalar_of(x) if x.shape == () else None


def shape_of(x: Value, dtype: DType) -> Value:
    return Value.of_sizes(x.sizes, dtype)


def counts(shape: Value) -> tuple[Size, ...]:
    require(shape.rank == 1 and all(map(sizes.is_count, shape.listed)))
    return tuple(shape.listed)


def fill(shape: Value, value: Value) -> Value:
    require(value.shape == ())
    return moves.broadcast_to(value, counts(shape))


def filled_like(x: Value, number: float) -> Value:
    require(x.is_real or x.dtype in (DType.int32, DType.int64))
    return moves.broadcast_to(arithmetic.number(number, x), x.sizes)


def reshape(x: Value, shape: Value) -> Value:
    require(shape.rank == 1)
    return moves.reshape(x, shape.listed)


def transpose(x: Value, order: Value) -> Value:
    return moves.transpose(fitted(x, [None] * len(order.ints)), vector(order).ints)


def tile(x: Value, times: Value) -> Value:
    require(x.rank == len(repeats := counts(times)))
    apart = moves.insert_axes(x, range(0, 2 * x.rank, 2))
    spread = moves.broadcast_to(apart, tuple(size for pair in zip(repeats, x.sizes, strict=True) for size in pair))
    return moves.reshape(spread, [count * size for count, size in zip(repeats, x.sizes, strict=True)])


def stack(operands: Sequence[Value], axis: int) -> Value:
    return layers.concat([moves.insert_axes(each, [axis]) for each in operands], axis)


def unstack(x: Value, axis: int, count: int) -> list[Value]:
    axis = moves.axis_of(axis, x.rank)
    require(x.sizes[axis] == count)
    return [moves.pick(x, axis, index) for index in range(count)]


def split_evenly(x: Value, axis: int, count: int) -> list[Value]:
    (size,) = sizes.fixed([x.sizes[moves.axis_of(axis, x.rank)]])
    return moves.split(x, axis, [size // count] * count)


def split_into(x: Value, lengths: Value, axis: Value) -> list[Value]:
    (size,) = sizes.fixed([x.sizes[moves.axis_of(one(axis), x.rank)]])
    return moves.split(
        x, one(axis), [size - sum(lengths.ints) - 1 if each == -1 else each for each in vector(lengths).ints]
    )


def block(x: Value, begin: Value, size: Value) -> Value:
    require(x.rank == len(vector(begin).ints) == len(vector(size).listed))
    for axis, (first, length) in enumerate(zip(begin.ints, size.listed, strict=True)):
        whole = x.sizes[axis]
        if first == 0 and length in (-1, whole):
            continue
        end, count = sizes.fixed([whole, whole - first if length == -1 else length])
        require(0 <= first <= first + count <= end)
        x = moves.cut(x, axis, first, count)
    return x


def strided_slice(x: Value, begin: Value, end: Value, strides: Value, masks: Sequence[int]) -> Value:
    """The masks are those of the beginnings, the ends, the ellipsis, the new axes and the axes that go."""
    require(begin.rank == end.rank == strides.rank == 1)
    bits = [[bool(mask >> at & 1) for mask in masks] for at in range(len(strides.ints))]
    explicit, axis = sum(not (dots or new) for _, _, dots, new, _ in bits), 0
    skipped = x.rank - explicit
    require(skipped >= 0 and sum(each[2] for each in bits) <= 1)
    for first, last, step, flags in zip(begin.listed, end.listed, strides.ints, bits, strict=True):
        open_first, open_last, dots, new, goes = flags
        if dots:
            axis += skipped
        elif new:
            x, axis = moves.insert_axes(x, [axis]), axis + 1
        elif goes:
            require(step == 1 and not (open_first and first != 0))
            x = moves.pick(x, axis, *sizes.fixed([first]))
        else:
            x = moves.cut_as_python(x, axis, None if open_first else first, None if open_last else last, step)
            axis += 1
    return x


def gather(x: Value, indices: Value, axis: int, runtime: str, *, wraps: bool = False) -> Value:
    """Runtimes differ in what they do with an index that is out of range, so each has a term of its own."""
    axis = moves.axis_of(axis, x.rank)
    if not indices.parts and (len(picked := indices.ints) == 1 or not x.parts) and (wraps or min(picked) >= 0):
        if len(picked) == 1:
            return moves.insert_axes(moves.pick(x, axis, picked[0]), range(axis, axis + indices.rank))
        taken = x.constant.moved(lambda array: array.take(indices.array, axis))
        return Value(x.dtype, taken.array.shape, offset=taken)
    shape = indices.shape and (*x.sizes[:axis], *indices.sizes, *x.sizes[axis + 1 :])
    shape = (*x.sizes[:axis], *x.sizes[axis + 1 :]) if indices.shape == () else shape
    return table_of(x, indices).term((runtime, "gather"), [x, indices], axis, x.dtype, shape, may_fail=True).value


def pairs(amounts: Value) -> list[tuple[int, int]]:
    require(amounts.rank == 2 and amounts.sizes[1] == 2)
    return list(zip(amounts.ints[::2], amounts.ints[1::2], strict=True))


def pad(x: Value, amounts: Value, fill: Value | None = None) -> Value:
    number = 0.0 if fill is None else single(fill)
    if number is None or not x.is_real or np.isnan(number):
        raise NoRule
    return layers.pad(x, pairs(amounts), number)


def reduction(op: str) -> Callable[[Value, Value, bool], Value]:
    def rule(x: Value, axes: Value, keep: bool) -> Value:
        require(axes.rank <= 1)
        if op == "product" and not x.parts and x.rank == 1 and axes.ints in ((0,), (-1,)):
            elements = [Value.of_sizes(each, x.dtype) for each in (1, *x.listed)]
            return moves.reshape(reduce(arithmetic.multiply, elements), [1] * keep)
        require(x.is_real)
        return layers.reduce(op, x, axes.ints, keep=keep)

    return rule


def matrix_product(a: Value, b: Value, flip_a: bool, flip_b: bool) -> Value:
    a, b = (moves.move_axis(x, -1, -2) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
    return layers.matmul(a, b)


def to_blocks(x: Value, block: Value, amounts: Value, *, back: bool) -> Value:
    """Space to batch, or `back`. Neither touches the channels, and the second puts in no zeros."""
    steps = vector(block).ints
    require(x.rank == len(steps) + 2 and min(steps) > 0)
    count = int(np.prod(steps))
    shape: list[Size | None] = [sizes.divided(x.sizes[0], count) if back else x.sizes[0] * count]
    for size, step, at in zip(x.sizes[1:-1], steps, range(0, 2 * len(steps), 2), strict=True):
        extra = None if amounts.parts else amounts.listed[at] + amounts.listed[at + 1]
        shape.append(
            None if extra is None else size * step - extra if back else sizes.floor_divided(size + extra, step)
        )

    def move(core: Value) -> Value:
        term = table_of(core).term(
            ("blocks", back), [core, amounts], steps, x.dtype, [*shape, x.sizes[-1]], may_fail=True
        )
        return term.value

    weight, _, offset = arithmetic.factored(x)
    if layers.is_by_channel(weight) and layers.is_by_channel(offset) and (back or offset is None):
        return arithmetic.through(x, move)
    return move(x)
