"""Patterns of the passes that fold one kind of op."""

import numpy as np

from graphcheck.fuzz.patterns.branches import counted_loop
from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, Quantization

_FED = {"fed": ""}
_MOVED = {**_FED, "per axis": "along an axis"}


def _data(g: Sketch, shape: tuple[int, ...]) -> str:
    if g.miss("fed"):
        return g.operand(shape)
    if g.miss("quantized") or g.miss("per axis"):
        grid = Quantization(np.full(shape[0], 0.5), 0, 0, 255, 0) if g.miss("per axis") else Quantization(1, 0, 0, 255)
        return g.annotate(g.weights(shape, 0, 255, DType.uint8), quantization=grid)
    return g.weights(shape)


def _used(g: Sketch, folded: str) -> str:
    """Read by an op that no pass here folds, together with an input."""
    return g.SquaredDifference(folded, g.operand(())) if g.dtype(folded) is DType.float32 else folded


@pattern("resolve_constant_binary_operator", misses={**_FED, "zero divisor": "cannot run"})
def binary(g: Sketch) -> str:
    if g.miss("zero divisor") or (not g.miss("fed") and g.flag()):
        divisor = [2, 0 if g.miss("zero divisor") else -2]
        return g.op(g.choice("FloorDiv", "FloorMod", "Div"), g.weights((3, 2), -9, 9, DType.int32), divisor)
    op = g.choice("Add", "AddV2", "Sub", "Mul", "RealDiv", "Minimum", "Maximum", "Less", "GreaterEqual")
    return _used(g, g.op(op, _data(g, (2, 1, 3)), g.weights(g.choice((), (3,), (4, 1)), 0.5, 2)))


@pattern("resolve_constant_unary_operator", misses=_FED)
def unary(g: Sketch) -> str:
    x = g.operand((2, 3)) if g.miss("fed") else g.weights((2, 3), 0.1, 8)
    op = g.choice("Exp", "Log", "Neg", "Sqrt", "Rsqrt", "Square", "Relu", "Relu6", "Sum", "Min", "Max", "Cast")
    if op in ("Sum", "Min", "Max"):
        return _used(g, g.op(op, x, g.choice([0], [-1], [0, 1]), keep_dims=g.flag()))
    return g.Cast(x, DstT=DType.int32) if op == "Cast" else _used(g, g.op(op, x))


@pattern("resolve_constant_concatenation", misses={**_FED, "quantized": "is quantized"})
def concatenation(g: Sketch) -> str:
    parts, axis = [_data(g, (2, 3)) for _ in range(g.size(2, 3))], g.size(-2, 1)
    return _used(g, g.Concat(axis, parts) if g.flag() else g.ConcatV2(parts, axis))


@pattern("resolve_constant_pack", misses={**_FED, "quantized": "is quantized"})
def pack(g: Sketch) -> str:
    return _used(g, g.Pack([_data(g, (2, 3)) for _ in range(g.size(1, 3))], axis=g.size(-3, 2)))


@pattern("resolve_constant_reshape", misses={**_MOVED, "other count": "cannot run"})
def reshape(g: Sketch) -> str:
    return _used(g, g.Reshape(_data(g, (2, 6)), [5] if g.miss("other count") else [-1, g.size()]))


@pattern("resolve_constant_transpose", misses=_MOVED)
def transpose(g: Sketch) -> str:
    shape = g.shape(2, 5)
    return _used(g, g.Transpose(_data(g, shape), np.roll(np.arange(len(shape), dtype=np.int32), g.size(1, 2))))


@pattern("resolve_constant_slice", misses=_MOVED)
def slice_(g: Sketch) -> str:
    return _used(g, g.Slice(_data(g, (3, 4)), [1, g.size(0, 2)], [-1, g.choice(1, 2, 0)]))


@pattern("resolve_constant_strided_slice", misses=_MOVED)
def strided_slice(g: Sketch) -> str:
    masks = g.choice({}, {"ellipsis_mask": 1}, {"new_axis_mask": 1}, {"shrink_axis_mask": 1})
    return _used(g, g.StridedSlice(_data(g, (3, 4, 4)), [1, 3], [3, 0], [1, -2], **masks))


@pattern("resolve_constant_gather", misses={**_MOVED, "outside": "cannot run"})
def gather(g: Sketch) -> str:
    table = _data(g, (3, 3))
    indices = g.const([3]) if g.miss("outside") else g.weights(g.shape(0, 2), 0, 3, DType.int32)
    return _used(g, g.Gather(table, indices) if g.flag() else g.GatherV2(table, indices, g.size(-2, 1)))


@pattern("resolve_constant_tile", misses={**_MOVED, "negative": "cannot run", "large": "would take"})
def tile(g: Sketch) -> str:
    copies = -1 if g.miss("negative") else 10**6 if g.miss("large") else g.size()
    return _used(g, g.Tile(_data(g, (2, 3)), [g.size(), copies]))


@pattern("resolve_constant_fill", misses={**_FED, "vector": "cannot run", "large": "would take"})
def fill(g: Sketch) -> str:
    shape = (4000, 1000) if g.miss("large") else g.shape()
    return _used(g, g.Fill(g.const(shape), _data(g, (2,) if g.miss("vector") else ())))


@pattern("resolve_constant_range", misses={"no step": "cannot run"})
def range_(g: Sketch) -> str:
    dtype, sign = g.choice(DType.int32, DType.float32), g.choice(1, -1)
    ends = 0, 7 * sign, 0 if g.miss("no step") else g.size() * sign
    return _used(g, g.Range(*(g.const(each, dtype) for each in ends)))


@pattern("resolve_constant_shape_or_rank", misses={"no rank": "is not static", "free size": "is not static"})
def shape_or_rank(g: Sketch) -> list[str]:
    """The second output varies, without which no comparison would show anything."""
    if g.miss("no rank") or (not g.miss("free size") and g.flag()):
        x = g.operand(None if g.miss("no rank") else (None, *g.shape(0, 2)))
        return [g.Rank(x), g.Neg(x)]
    x = g.operand((None, 2) if g.miss("free size") else g.shape(0, 3))
    return [g.op(g.choice("Shape", "Size"), x, out_type=g.choice(DType.int32, DType.int64)), g.Neg(x)]


@pattern("resolve_constant_select", misses={"mixed": "both sides", "wider": "may widen", "fed": ""})
def select(g: Sketch) -> str:
    taken = g.flag()
    condition = g.operand((2,), DType.bool) if g.miss("fed") else g.const([taken, taken != g.miss("mixed")])
    sides = g.operand((2, 2)), g.operand((3, 2, 2) if g.miss("wider") else (2, 2))
    op = "SelectV2" if g.miss("wider") else g.choice("Select", "SelectV2")
    return g.op(op, condition, *sides[:: 1 if taken else -1])


@pattern("resolve_constant_random_uniform", misses={"unseeded": "no seed", "loop": "inside a branch or a loop"})
def random_uniform(g: Sketch) -> str:
    def noisy(x: str, *pivot: str) -> str:
        seeds = {} if g.miss("unseeded") else {"seed": g.size(0, 9), "seed2": g.size(1, 9)}
        return g.Add(x, g.RandomUniform(g.const([2, 3], controls=pivot), dtype=DType.float32, **seeds))

    return counted_loop(g, g.operand((2, 3)), 2, noisy) if g.miss("loop") else noisy(g.operand((2, 3)))


@pattern("resolve_constant_fake_quant", misses=_FED)
def fake_quant(g: Sketch) -> str:
    g.arguments["propagate_fake_quant_num_bits"] = g.flag()
    x, grid = _data(g, g.shape()), {"num_bits": g.choice(8, 4, 12), "narrow_range": g.flag()}
    if g.flag():
        return _used(g, g.FakeQuantWithMinMaxVars(x, -1.0, 1.5, **grid))
    return _used(g, g.FakeQuantWithMinMaxArgs(x, min=-1, max=1.5, **grid))


@pattern("resolve_multiply_by_zero", misses={"free size": "is not static", "infinite": "not finite", "tiny": ""})
def times_zero(g: Sketch) -> str:
    dtype = DType.float32 if g.miss("tiny") or g.miss("infinite") else g.choice(DType.float32, DType.int32)
    x = g.const([[np.inf]]) if g.miss("infinite") else g.operand((None if g.miss("free size") else 2, 1), dtype)
    zeros = g.const(np.full(g.choice((), (3,), (2, 1, 3)), 1e-20 * g.miss("tiny")), dtype)
    # The sum varies, without which no comparison would show anything.
    return g.AddV2(g.Mul(x, zeros) if g.flag() else g.Mul(zeros, x), g.operand((), dtype))


@pattern(
    "propagate_activation_function_into_constants",
    misses={"fed": "is not constant", "integers": "does not hold floats", "fetched": "is an output"},
)
def clamped_lookup(g: Sketch) -> list[str]:
    dtype = DType.int32 if g.miss("integers") else DType.float32
    table = g.operand((5, 3)) if g.miss("fed") else g.weights((5, 3), -8, 8, dtype)
    rows = g.GatherV2(table, g.operand((2,), DType.int32), 0)
    clamped = g.op(g.choice("Relu", "Relu6"), rows)
    return [clamped, rows if g.miss("fetched") else g.Neg(table)]
