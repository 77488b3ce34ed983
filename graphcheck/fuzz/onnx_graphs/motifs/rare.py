"""Ops that few rules match, but that folding, shape inference and changes of layout must still get right."""

import numpy as np

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.motifs.moves import extent
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import other_operand
from graphcheck.fuzz.onnx_graphs.motifs.windows import pool
from graphcheck.fuzz.onnx_graphs.registry import motif, step
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed, require


@step
def indexed(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank and 0 not in x.shape)
    axis, op = g.dice.axis(x.rank), g.dice.choice("GatherElements", "GatherND", "ScatterElements", "ScatterND")
    # No place comes twice, since the order of two writes is undefined.
    places = np.array(g.dice.shuffled(range(extent(x, axis if "Elements" in op else 0))), np.int64)
    places = g.dice.choice(places, np.sort(places), places[:1])
    if "Elements" in op:
        shape = [len(places) if each == axis % x.rank else extent(x, each) for each in range(x.rank)]
        indices = np.broadcast_to(places.reshape(-1, *[1] * (x.rank - 1 - axis % x.rank)), shape).copy()
        updates = list[int | str | None](shape)
    else:
        indices, updates = places[:, None], [len(places), *x.shape[1:]]
    if op.startswith("Gather"):
        return g.op(op, x, indices, axis=axis)
    reduction = g.dice.usually(None, "add", "mul", "max" if g.opset > 17 else "none", odds=2)
    return g.op(
        op, x, indices, g.input(updates, x.dtype), axis=axis, reduction=None if x.dtype.itemsize < 4 else reduction
    )


@step
def triangle(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank > 1)
    if x.rank == 2 and g.dice.one_in(4):
        return g.Add(x, g.EyeLike(x))
    return g.Trilu(x, g.dice.choice(None, 1, -1))


@step
def einsum(g: Sketch, x: Tensor) -> Tensor:
    require(1 < x.rank < 5)
    letters = "abcd"[: x.rank]
    kept = "".join(g.dice.shuffled(letters))[g.dice.pick(2) :]
    if g.dice.flag():
        return g.Einsum(x, equation=f"{letters}->{kept}")
    right, result = g.dice.choice(f"{letters[-1]}z", f"z{letters[-1]}"), g.dice.usually("{}z", "z{}")
    weights = g.parameter([x.shape[-1] if each != "z" else 2 for each in right], x)
    return g.Einsum(x, weights, equation=f"{letters},{right}->{result.format(letters[:-1])}")


@motif()
def by_value(g: Sketch) -> Tensor:
    """Ops whose result has a size that depends on values, or that work on bits."""
    op = g.dice.choice("NonZero", "Compress", "OneHot", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "Unique")
    x = g.operand(1, 3, "f" if op in ("NonZero", "Compress", "Unique") else "i")
    if op == "Compress":
        axis = g.dice.axis(x.rank)
        return g.Compress(x, g.dice.values([extent(x, axis)], bool), axis=axis)
    if op == "OneHot":
        return g.OneHot(x, 3, g.dice.choice([0.0, 1.0], [-1.0, 2.0]), axis=g.dice.choice(None, 0, -2))
    if op == "Unique":
        return g.op(op, g.Floor(x), axis=None)
    return g.op(op, x) if op in ("NonZero", "BitwiseNot") else g.op(op, x, other_operand(g, x))


@motif()
def of_images(g: Sketch) -> Tensor:
    x = g.start([1, g.dice.choice(4, 8), 4, g.dice.choice(4, 2)], most_free=0)
    op = g.dice.choice("DepthToSpace", "SpaceToDepth", "GridSample", "RoiAlign", "CenterCropPad")
    if op == "GridSample":
        mode = g.dice.choice(None, "nearest")
        return g.GridSample(x, g.weights([1, 2, 3, 2], x, -1.2, 1.2), mode=mode)
    if op == "RoiAlign":
        return g.RoiAlign(x, g.const([[0.25, 0, 1.5, 3]], x.dtype), [0], output_height=2, output_width=2)
    y = g.CenterCropPad(x, [3, 5], axes=[2, 3]) if op == "CenterCropPad" else g.op(op, x, blocksize=2)
    return pool(g, y) if g.dice.one_in(3) else y


@motif()
def recurrent(g: Sketch) -> Tensor:
    x = g.operand(3, 3, "f")
    (depth,), width = fixed(x.shape[2:]), g.dice.size(1, 2)
    (op, gates), direction = (
        g.dice.choice(("LSTM", 4), ("GRU", 3), ("RNN", 1)),
        g.dice.usually(None, "bidirectional", "reverse"),
    )
    ways = 1 + (direction == "bidirectional")
    weights = [g.weights([ways, gates * width, size], x, -1, 1) for size in (depth, width)]
    bias = g.weights([ways, 2 * gates * width], x) if g.dice.flag() else None
    first = g.parameter([ways, x.shape[1], width], x) if g.dice.one_in(3) else None
    results = g.ops(op, 2, x, *weights, bias, None, first, hidden_size=width, direction=direction)
    return g.dice.choice(*results)


@motif()
def fused_attention(g: Sketch) -> Tensor:
    x = g.start([1, 2, g.dice.size(2, 3), 4], most_free=0)
    if g.dice.one_in(3):
        tables = [g.weights([1, x.shape[2], 2], x, -1, 1) for _ in range(2)]
        return g.RotaryEmbedding(x, *tables)
    keys, values = (g.input([1, 2, 3, 4], x.dtype) for _ in range(2))
    return g.Attention(x, keys, values, g.weights([x.shape[2], 3], x) if g.dice.flag() else None)
