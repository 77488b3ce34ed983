"""Single ops that rearrange elements. Each often takes a form that does nothing, or nearly nothing."""

import math
from typing import Any

import numpy as np

from graphcheck.fuzz.onnx_graphs.draft import Size, Tensor
from graphcheck.fuzz.onnx_graphs.registry import step
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed, require

_FAR = 2**63 - 1
_HIGHEST_RANK = 5


def extent(x: Tensor, axis: int) -> int:
    """Of a free size, the least that it is."""
    size = x.shape[axis]
    return size if isinstance(size, int) else 1


@step
def transpose(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    order = list(range(x.rank))
    swapped, last_first = [*order[:-2], *order[:-3:-1]], [*order[:1], *order[2:], *order[1:2]]
    return g.Transpose(x, perm=g.dice.choice(swapped, *[g.dice.shuffled(order)] * 3, last_first, order, None))


@step
def reshape(g: Sketch, x: Tensor) -> Tensor:
    kept = max((axis + 1 for axis, size in enumerate(x.shape) if not isinstance(size, int)), default=0)
    kept = max(kept, g.dice.usually(0, 1, x.rank, odds=2) if x.rank else 0)
    rest = fixed(x.shape[kept:])
    require(0 not in x.shape)
    count = math.prod(rest)
    factor = g.dice.choice(*(each for each in range(1, count + 1) if count % each == 0))
    sizes = g.dice.choice([count], [factor, count // factor], rest, rest[::-1], [*rest, 1], [1, *rest])
    shape: list[Size] = [*x.shape[:kept], *sizes]
    require(len(shape) <= _HIGHEST_RANK)
    # A 0 copies the operand's size, and a -1 takes what is left.
    copies = [axis < x.rank and size == x.shape[axis] for axis, size in enumerate(shape)]
    target = [
        0 if same and (not isinstance(size, int) or g.dice.one_in(3)) else size
        for size, same in zip(shape, copies, strict=True)
    ]
    if target and g.dice.one_in(3):
        target[g.dice.pick(len(target))] = -1
    allows_zero = None if 0 in target else g.dice.usually(None, 0, 1)
    return g.op("Reshape", x, np.array(target, np.int64), allowzero=allows_zero, shape=shape)


@step
def flatten(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    return g.Flatten(x, axis=g.dice.choice(None, *range(-x.rank, x.rank + 1)))


@step
def unsqueeze(g: Sketch, x: Tensor) -> Tensor:
    rank = x.rank + g.dice.size(1, 2)
    require(rank <= _HIGHEST_RANK + 1)
    axes = g.dice.shuffled(range(rank))[: rank - x.rank]
    return g.Unsqueeze(x, axes=[g.dice.spelt(axis, rank) for axis in g.dice.usually(sorted(axes), axes)])


@step
def squeeze(g: Sketch, x: Tensor) -> Tensor:
    x = x if 1 in x.shape else unsqueeze(g, x)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return g.Squeeze(x, axes=None if x.is_fixed and g.dice.one_in(5) else g.dice.axes(x.rank, ones))


def _stretch(g: Sketch, size: int) -> tuple[int, int, int]:
    start = g.dice.pick(size)
    end = g.dice.size(start + 1, size)
    return g.dice.choice(
        (start, end, 1),
        (0, _FAR, 1),
        (0, size, 1),
        (start, _FAR, 1),
        (start - size, end, 1),
        (0, -1, 1) if size > 1 else (0, 9, 1),
        (0, _FAR, 2),
        (start, size + 3, 2),
        (-1, -_FAR, -1),
        (end - 1, -size - 1, -1),
    )


@step
def slice_(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank and 0 not in x.shape)
    axes = g.dice.axes(x.rank)
    starts, ends, steps = map(list, zip(*(_stretch(g, extent(x, axis)) for axis in axes), strict=True))
    said = axes != list(range(len(axes))) or g.dice.flag()
    return g.Slice(x, starts, ends, axes if said else None, steps if set(steps) != {1} or g.dice.flag() else None)


@step
def concat(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    axis = g.dice.axis(x.rank)
    parts = [x]
    for _ in range(g.dice.choice(1, 1, 1, 2, 0)):
        shape = list(x.shape)
        shape[axis] = g.dice.choice(shape[axis], shape[axis], 1, 2, 0)
        is_weights = g.dice.flag() and all(isinstance(size, int) for size in shape)
        parts.append(x if g.dice.one_in(4) else g.weights(shape, x) if is_weights else g.input(shape, x.dtype))
    return g.Concat(*g.dice.shuffled(parts), axis=axis)


def split_parts(g: Sketch, x: Tensor, axis: int) -> list[Tensor]:
    (size,) = fixed([x.shape[axis]])
    count = g.dice.usually(min(2, size), size, 1)
    require(0 < count < 5)
    first = g.dice.size(1, size - count + 1) if count > 1 else size
    sizes = [first, *[1] * (count - 2), size - first - count + 2][:count]
    if size % count == 0 and g.dice.flag():
        return g.ops("Split", count, x, axis=axis, num_outputs=count)
    return g.ops("Split", count, x, axis=axis, split=sizes)


@step
def split(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    first, *others = g.dice.shuffled(split_parts(g, x, g.dice.axis(x.rank)))
    g.outputs += [each.name for each in others if g.dice.flag()]
    return first


@step
def gather(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank and 0 not in x.shape)
    axis = g.dice.axis(x.rank)
    size, dtype = extent(x, axis), g.dice.usually(np.int64, np.int32)
    drawn = g.dice.values(g.dice.choice((), (1,), (2,), (size,), (2, 1)), dtype, -size * g.dice.flag(), size - 1)
    places = g.dice.usually(drawn, np.arange(size), np.arange(g.dice.pick(size), size), odds=3)
    return g.Gather(x, g.const(places, dtype), axis=axis or g.dice.choice(None, 0))


@step
def expand(g: Sketch, x: Tensor) -> Tensor:
    return g.Expand(x, np.array(g.beside(x), np.int64))


@step
def tile(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    return g.Tile(x, [g.dice.usually(1, 2, odds=3) for _ in x.shape])


def padded(g: Sketch, x: Tensor, axes: list[int]) -> Tensor:
    """Mostly with zeros, on these axes."""
    mode = g.dice.usually(None, "constant", "constant", "edge", "reflect", odds=3)
    amounts = [g.dice.choice(1, 0, 1, 2) for _ in range(2 * len(axes))]
    amounts = g.dice.usually(amounts, *[[1] * len(amounts)] * 4, [0] * len(amounts), odds=2)
    if mode == "reflect":
        amounts = [min(amount, extent(x, axis) - 1) for amount, axis in zip(amounts, axes * 2, strict=True)]
    if mode in (None, "constant") and extent(x, axes[0]) > 1 and g.dice.one_in(6):
        amounts[g.dice.choice(0, len(axes))] = -1
    value: Any = g.dice.usually(None, 0, 0, 1, -2, odds=2)
    if g.opset >= 18 and g.dice.one_in(4):
        return g.Pad(x, amounts, value, [g.dice.spelt(axis, x.rank) for axis in axes], mode=mode)
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, axes] = np.reshape(amounts, (2, -1))
    return g.Pad(x, pads.ravel(), value, mode=mode)


@step
def pad(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank and 0 not in x.shape and x.dtype.kind != "b")
    return padded(g, x, g.dice.axes(x.rank))
