"""Patterns of the passes that simplify or reorder data movement."""

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType

_FREE = {"free size": "is not static"}
_PRIVATE = {"fetched": "is an output", "shared": "other readers"}


def _rows(g: Sketch) -> int | None:
    return None if g.miss("free size") else g.size(2, 4)


def _with_others(g: Sketch, result: str, interior: str) -> list[str]:
    if g.miss("shared"):
        return [result, g.Shape(interior)]
    return [result, interior] if g.miss("fetched") else [result]


@pattern("convert_expand_dims_to_reshape", misses={**_FREE, "fed axis": "is not static"})
def expanded(g: Sketch) -> str:
    axis = g.operand((), DType.int32) if g.miss("fed axis") else g.size(-3, 2)
    return g.ExpandDims(g.operand((_rows(g), g.size())), axis)


@pattern("convert_squeeze_to_reshape", misses=_FREE)
def squeezed(g: Sketch) -> str:
    return g.Squeeze(g.operand((_rows(g), 1, g.size())), squeeze_dims=[g.choice(1, -2)])


@pattern("convert_trivial_pack_to_reshape", misses={**_FREE, "two inputs": ""})
def packed_alone(g: Sketch) -> str:
    x = g.operand((_rows(g), g.size()))
    return g.Pack([x, x] if g.miss("two inputs") else [x], axis=g.size(-3, 2))


@pattern("convert_trivial_tile_to_concat", misses={"two axes": "several axes", "none": "no copy", "many": "more than"})
def tiled_once(g: Sketch) -> str:
    copies = 0 if g.miss("none") else 2000 if g.miss("many") else g.size(2, 4)
    multiples = [copies, 2 if g.miss("two axes") else 1]
    return g.Tile(g.operand((g.choice(2, None), g.size())), multiples[:: g.choice(1, -1)])


@pattern("convert_trivial_transpose_to_reshape", misses={**_FREE, "swapped": "reorders the elements"})
def unit_axes_transposed(g: Sketch) -> str:
    order = [2, 1, 0, 3] if g.miss("swapped") else g.choice([1, 0, 2, 3], [0, 2, 3, 1], [3, 0, 1, 2])
    return g.Transpose(g.operand((_rows(g), 1, 3, 1)), order)


@pattern(
    "merge_reshape_into_preceding_transpose",
    misses={**_PRIVATE, "joined": "splits or joins", "other rank": "changes the rank"},
)
def transposed_and_reshaped(g: Sketch) -> list[str]:
    order, (a, b) = g.choice(([2, 1, 0, 3], (3, 2)), ([1, 3, 2, 0], (3, 2)), ([0, 3, 1, 2], (2, 3)))
    transposed = g.Transpose(g.operand((2, 1, 3, 1)), order)
    shape = [1, 1, 6, 1] if g.miss("joined") else g.choice([1, a, b, 1], [a, b, 1, 1], [1, a, 1, b])
    return _with_others(g, g.Reshape(transposed, [a, b] if g.miss("other rank") else shape), transposed)


@pattern("reorder_reshape_transpose", misses={**_PRIVATE, "joined": "splits or joins"})
def reshaped_and_transposed(g: Sketch) -> list[str]:
    x = g.operand(g.choice((2, 3, 4), (1, 2, 3, 1, 4)))
    reshaped = g.Reshape(x, [6, 1, 1, 4] if g.miss("joined") else g.choice([2, 1, 3, 4], [2, 3, 4, 1]))
    return _with_others(g, g.Transpose(reshaped, g.choice([3, 2, 1, 0], [2, 0, 3, 1], [1, 2, 3, 0])), reshaped)


@pattern("reorder_elementwise_unary", misses={**_PRIVATE, "cast": "changes the type", "softmax": ""})
def moved_and_applied(g: Sketch) -> list[str]:
    x = g.operand((g.choice(1, None), 2, 2, 4))
    move = g.choice("Reshape", "Transpose", "ExpandDims", "SpaceToDepth", "DepthToSpace")
    operands = {"Reshape": [-1, 8], "Transpose": [0, 3, 1, 2], "ExpandDims": 1}
    moved = g.op(move, x, operands[move]) if move in operands else g.op(move, x, block_size=2)
    if g.miss("cast"):
        return [g.Cast(moved, DstT=DType.int32)]
    op = "Softmax" if g.miss("softmax") else g.choice("Relu", "Tanh", "Neg", "Square", "LeakyRelu")
    return _with_others(g, g.op(op, moved), moved)


@pattern(
    "move_binary_operator_before_reshape",
    misses={**_PRIVATE, "other input": "Reshape's input", "column": "Reshape's output", "wider": "adds axes"},
)
def reshaped_and_combined(g: Sketch) -> list[str]:
    reshaped = g.Reshape(g.operand((3, 4) if g.miss("other input") else (2, 2, 3)), [4, 3])
    shapes = {"column": (4, 1), "wider": (1, 1, 3), "other input": (3,)}
    shape = next((shape for name, shape in shapes.items() if g.miss(name)), g.choice((3,), (1, 3), ()))
    operands = [reshaped, g.weights(shape, 0.5, 2)][:: g.choice(1, -1)]
    return _with_others(g, g.op(g.choice("Add", "Sub", "Mul", "Maximum", "Less"), *operands), reshaped)
