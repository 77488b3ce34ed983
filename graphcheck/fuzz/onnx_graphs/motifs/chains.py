"""Runs of ops that optimisers merge, cancel or reorder."""

import numpy as np

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.motifs import moves
from graphcheck.fuzz.onnx_graphs.motifs.layers import matmul, scaled, shifted
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import (
    activation,
    binary,
    cast,
    cast_to,
    clip,
    comparison,
    copy,
    ranking,
    reduction,
    selection,
    sign,
    softmax,
)
from graphcheck.fuzz.onnx_graphs.registry import STEPS, Step, motif
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed, require

_RESHAPES = (moves.reshape, moves.squeeze, moves.unsqueeze, moves.flatten)
_MOVES = (moves.transpose, moves.slice_, moves.concat, moves.gather, moves.expand, moves.pad, moves.tile, moves.split)


def any_step(g: Sketch, x: Tensor) -> Tensor:
    return g.dice.choice(*STEPS.values())(g, x)


@motif(12)
def single_op(g: Sketch) -> Tensor:
    return any_step(g, g.image() if g.dice.one_in(3) else g.operand(1))


def _common_step(g: Sketch, x: Tensor) -> Tensor:
    usual = scaled, shifted, activation, reduction, softmax, moves.transpose
    return g.dice.choice(*usual, *usual, cast, sign, moves.reshape, moves.slice_, moves.gather, matmul)(g, x)


@motif(10)
def common_ops(g: Sketch) -> Tensor:
    """Any neighbours may be what someone's rule swaps or merges."""
    x = g.operand(2)
    for _ in range(g.dice.size(3, 5)):
        x = _common_step(g, x)
    return g.dice.choice(comparison, comparison, selection, ranking)(g, x) if g.dice.one_in(3) else x


@motif(2)
def diamond(g: Sketch) -> Tensor:
    x = g.operand(1)
    y = g.dice.choice(scaled, scaled, shifted, sign, activation)(g, x)
    return g.either_way(g.dice.choice("Max", "Add", "Mul", "Min", "Sub"), x, y)


@motif(3)
def same_on_both_sides(g: Sketch) -> Tensor:
    a = g.operand(1)
    b, dice = g.input(g.dice.usually(a.shape, g.beside(a)), a.dtype), g.dice
    step = dice.choice(cast, cast, sign, scaled, activation, moves.transpose, moves.reshape, moves.slice_, reduction)
    again = dice.split()
    with g.throwing(again.copy()):
        first = step(g, a)
    with g.throwing(dice.usually(again, dice)):
        second = step(g, b)
    return g.op(g.dice.choice("Add", "Mul", "Less", "Equal", "Max", "Concat", "Sub"), first, second, axis=0)


@motif(2)
def reduced_twice(g: Sketch) -> Tensor:
    x = g.operand(3, 4, g.dice.usually("fi", "i"))
    op, keeps = g.dice.choice("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMean"), g.dice.choice(0, None)
    y = g.op(op, x, axes=[g.dice.axis(x.rank)], keepdims=keeps)
    return g.op(op, y, axes=g.dice.axes(y.rank), keepdims=g.dice.usually(keeps, 0, 1))


@motif(7)
def same_op_again(g: Sketch) -> Tensor:
    steps = (*_MOVES[:3], *_MOVES[:6], *_RESHAPES[:3], moves.reshape, reduction)
    step, x = g.dice.choice(*steps), g.operand(1)
    repeated = g.dice.split() if g.dice.one_in(4) else None
    for _ in range(g.dice.usually(2, 3, 1, odds=3)):
        with g.throwing(repeated.copy() if repeated else g.dice):
            x = step(g, x)
    return x


@motif(5)
def mixed_moves(g: Sketch) -> Tensor:
    x = g.operand(1, 4, "fib")
    steps: tuple[Step, ...] = g.dice.choice((*_MOVES, *_RESHAPES, copy), _RESHAPES, (*_MOVES[:4], binary, reduction))
    for _ in range(g.dice.size(2, 3)):
        x = g.dice.choice(*steps)(g, x)
    return x


@motif(5)
def between_transposes(g: Sketch) -> Tensor:
    """As converters wrap each op in changes of layout."""
    x = g.image(4, 4) if g.dice.one_in(3) else g.operand(2)
    order = g.dice.usually(
        g.dice.shuffled(range(x.rank)), [0, 2, 3, 1][: x.rank] if x.rank == 4 else [1, 0, 2][: x.rank]
    )
    require(len(order) == x.rank)
    y = g.Transpose(x, perm=order)
    if g.dice.one_in(5):
        other = g.Transpose(g.input(x.shape, x.dtype), perm=g.dice.usually(order, order[::-1]))
        y = g.op(g.dice.choice("Add", "Mul", "Concat"), y, other, axis=g.dice.axis(x.rank))
    else:
        y = any_step(g, y)
    if y.rank != x.rank:
        return moves.transpose(g, y) if y.rank > 1 and g.dice.flag() else y
    return g.Transpose(y, perm=g.dice.usually(np.argsort(order).tolist(), order))


@motif(3)
def casts(g: Sketch) -> Tensor:
    start = g.operand(kinds="fib")
    start = cast(g, start) if g.dice.one_in(3) else start
    x = cast(g, start)
    if g.dice.one_in(4):
        x = g.dice.choice(*_MOVES[:4], *_RESHAPES, clip)(g, x)
    return cast_to(g, x, start.dtype) if g.dice.flag() else cast(g, x)


def _bound(g: Sketch, x: Tensor) -> Tensor:
    way = g.dice.pick(6)
    if way < 4:
        return clip(g, x) if way % 2 else g.Relu(x)
    return g.either_way("Max" if way == 4 else "Min", x, g.number(x, g.dice.choice(0, 6, 1, -1)))


@motif(4)
def clips(g: Sketch) -> Tensor:
    x = g.operand()
    steps: tuple[Step, ...] = g.dice.choice((_bound,), (clip,), (_bound,), (_extreme,))
    for _ in range(g.dice.usually(2, 3)):
        x = steps[0](g, x)
    return x


def _extreme(g: Sketch, x: Tensor) -> Tensor:
    return g.either_way(g.dice.choice("Max", "Min"), x, g.number(x, g.dice.choice(0, 6, 1, -1), odds=3))


@motif(2)
def reduced_and_restored(g: Sketch) -> Tensor:
    x = g.operand(2)
    op, axes = g.dice.choice("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL1"), g.dice.axes(x.rank)
    y = g.op(op, x, axes=axes, keepdims=g.dice.usually(0, 1, None, odds=2))
    if y.rank == x.rank:
        return g.Squeeze(y, axes=g.dice.usually(axes, axes[:1]))
    return moves.unsqueeze(g, y) if g.dice.one_in(3) else g.Unsqueeze(y, axes=axes)


@motif(3)
def taken_apart(g: Sketch) -> Tensor:
    """By a Split, by Slices or by Gathers, and mostly put together again."""
    x = g.operand(1)
    axis = g.dice.axis(x.rank)
    (size,) = fixed([x.shape[axis]])
    way = g.dice.pick(4)
    if way < 2:
        parts = moves.split_parts(g, x, axis)
    elif way == 2:
        cut = g.dice.size(1, max(size - 1, 1))
        ends = (0, cut), (cut + g.dice.usually(0, -1, 1), g.dice.choice(size, 2**31 - 1))
        parts = [g.Slice(x, [start], [end], [axis], g.dice.usually(None, [1], [2])) for start, end in ends]
    else:
        require(size < 5)
        is_scalar = g.dice.flag()
        places = [g.dice.usually(place, place - size, 0, odds=5) for place in range(size)]
        parts = [g.Gather(x, place if is_scalar else [place], axis=axis) for place in places]
    parts = g.dice.usually(parts, parts[::-1], parts[1:] or parts, [*parts, parts[0]], odds=3)
    if g.dice.one_in(3) or parts[0].rank < x.rank:
        g.outputs += [g.Neg(each).name for each in parts[1:]]
        return g.Abs(parts[0])
    return g.Concat(*parts, axis=g.dice.usually(axis, g.dice.axis(x.rank), odds=2))


@motif()
def ranked(g: Sketch) -> Tensor:
    """What keeps the order of elements can go, if only their order is read."""
    x = g.operand(2, 3, "f")
    op = g.dice.choice("Softmax", "LogSoftmax", "Exp", "Sigmoid", "Relu", "Neg", "Mul")
    return ranking(g, g.Mul(x, g.number(x, 2, -2, odds=2)) if op == "Mul" else g.op(op, x))


@motif()
def shuffled_channels(g: Sketch) -> Tensor:
    """DepthToSpace, written out."""
    height, width = g.dice.size(1, 3), g.dice.size(1, 3)
    x = g.Reshape(g.start([1, 8, height, width], most_free=0), [1, 2, 2, 2, height, width], allowzero=None)
    order = g.dice.choice([0, 3, 4, 1, 5, 2], [0, 1, 4, 2, 5, 3], [0, 1, 4, 3, 5, 2], g.dice.shuffled(range(6)))
    return g.Reshape(g.Transpose(x, perm=order), [1, 2, 2 * height, 2 * width], allowzero=None)
