"""Arithmetic on shapes, which optimisers fold although some sizes are free."""

import numpy as np
from onnx import numpy_helper

from graphcheck.fuzz.onnx_graphs.draft import Size, Tensor
from graphcheck.fuzz.onnx_graphs.motifs import moves
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import activation, binary, cast_to
from graphcheck.fuzz.onnx_graphs.registry import motif
from graphcheck.fuzz.onnx_graphs.sketch import Sketch


def _sized(g: Sketch) -> Tensor:
    """Mostly with a free size, on any axis."""
    if g.dice.one_in(3):
        return g.operand(2)
    sizes: list[Size] = [g.dice.choice("N", None, 2), g.dice.choice(3, "S", 2, None), g.dice.size(1, 3)]
    return g.input(g.dice.usually(sizes, sizes[:2], sizes[::-1], odds=2), g.dtype, stands_alone=True)


def _size_of(g: Sketch, x: Tensor, axis: int) -> Tensor:
    """As a vector of one element."""
    way = g.dice.pick(5)
    if way == 0:
        return g.Unsqueeze(g.Gather(g.Shape(x), g.dice.spelt(axis, x.rank), axis=0), axes=[0])
    if way == 1:
        return g.Slice(g.Shape(x), [axis], [axis + 1])
    if way == 2 and g.opset >= 15:
        return g.Shape(x, start=g.dice.spelt(axis, x.rank), end=axis + 1)
    if way == 3 and isinstance(x.shape[axis], int):
        return g.const([x.shape[axis]], np.int64)
    return g.Gather(g.Shape(x), [axis], axis=None)


@motif(3)
def computed_reshape(g: Sketch) -> Tensor:
    x = _sized(g)
    axes = g.dice.usually(list(range(x.rank)), g.dice.shuffled(range(x.rank)), odds=2)
    if g.dice.one_in(4):
        alike = list(x.shape)
        other = g.input(g.dice.choice(alike, x.shape[1::-1] + x.shape[2:]), x.dtype, stands_alone=True)
        return g.op("Reshape", x, g.Shape(other), shape=other.shape)
    source = x
    if g.dice.one_in(4):  # Another tensor of as many elements gives the sizes.
        source = g.input(x.shape[::-1], x.dtype, stands_alone=True)
    kept = axes[: g.dice.size(1, x.rank)]
    parts, shape = [_size_of(g, source, axis) for axis in kept], [source.shape[axis] for axis in kept]
    if len(kept) == x.rank - 2 and g.dice.flag():
        parts.append(g.Mul(*(_size_of(g, source, axis) for axis in axes[-2:])))
        shape.append(None)
    elif len(kept) < x.rank:
        place = g.dice.choice(len(parts), 0)
        parts.insert(place, g.const([-1], np.int64))
        shape.insert(place, None)
    return g.op("Reshape", g.dice.usually(x, g.Neg(x)), g.Concat(*parts, axis=0), shape=shape)


@motif(2)
def read_shape(g: Sketch) -> Tensor:
    x = _sized(g)
    if g.dice.flag():
        x = g.dice.choice(moves.transpose, moves.concat, moves.slice_, moves.flatten, binary, binary, activation)(g, x)
    start, end = g.dice.usually((None, None), (1, None), (-1, None), (None, -1), (-9, 1), odds=2)
    shape = g.Shape(x, start=start, end=end)
    way = g.dice.pick(5)
    if way < 3:
        return (moves.gather, moves.slice_, moves.gather)[way](g, shape)
    return g.Size(x) if way == 3 else cast_to(g, shape, g.dice.choice(np.float32, np.int32))


@motif(2)
def filled_to_shape(g: Sketch) -> Tensor:
    x = _sized(g)
    way = g.dice.pick(5)
    if way == 0:
        fill = g.dice.choice(None, *(numpy_helper.from_array(np.full(1, n, x.dtype)) for n in (0, 1, 2)))
        filled = g.op("ConstantOfShape", g.Shape(x), value=fill, shape=x.shape)
        return g.either_way(g.dice.choice("Add", "Mul"), filled, g.input(x.shape[-1:], filled.dtype))
    if way == 1:
        count = g.Gather(g.Shape(x), -1, axis=0)
        places = g.op("Range", g.const(0, np.int64), count, g.const(1, np.int64), shape=x.shape[-1:])
        return g.Gather(x, places, axis=-1) if g.dice.flag() else g.Add(x, cast_to(g, places, x.dtype))
    if way == 2:
        axis = g.dice.pick(x.rank)
        end = _size_of(g, x, g.dice.usually(axis, 0, x.rank - 1, odds=2))
        return g.op("Slice", x, [0], end, [axis], shape=(*x.shape[:axis], None, *x.shape[axis + 1 :]))
    narrow = [g.dice.choice(size, 1, None if size in (2, "N") else size) for size in x.shape]
    return g.op("Expand", g.input(narrow, x.dtype, stands_alone=True), g.Shape(x), shape=x.shape)
