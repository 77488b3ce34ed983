"""Patterns of the passes that remove ops which do nothing."""

import numpy as np

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, Quantization


@pattern("remove_tensorflow_identity", misses={"output": "is an output"})
def identity(g: Sketch) -> str:
    x = g.operand(g.shape(0, 3), g.choice(DType.float32, DType.int32))
    if g.miss("output"):
        return g.Identity(x)
    return g.Neg(g.op(g.choice("Identity", "StopGradient", "Snapshot"), x))


@pattern("remove_tensorflow_assert", misses={"false": "is false", "unknown": "is not constant"})
def assertion(g: Sketch) -> str:
    x = g.operand(g.shape(2, 2))
    if g.miss("unknown"):
        condition = g.Greater(g.Sum(x, [0, 1]), 0.0)
    else:
        condition = g.Equal(g.Rank(x), 3 if g.miss("false") else 2)
    return g.Tanh(x, controls=[g.Assert(condition, [x])])


@pattern(
    "remove_trivial_binary_operator",
    misses={"left": "on the left", "wider": "may widen", "free size": "may widen", "clamped": "activation", "near": ""},
)
def neutral_operand(g: Sketch) -> str:
    op, neutral = g.choice(("Sub", 0), ("RealDiv", 1), *([] if g.miss("left") else [("AddV2", 0), ("Mul", 1)]))
    x = g.operand((2, None if g.miss("free size") else 3))
    shape = (1, 2, 3) if g.miss("wider") else (3,) if g.miss("free size") else g.choice((), (3,), (2, 1))
    constant = g.const(np.full(shape, neutral + 1e-6 * g.miss("near"), np.float32))
    if g.miss("clamped"):
        return g.op("lite.Add", x, 0.0, activation="RELU")
    swapped = g.miss("left") or (op in ("AddV2", "Mul") and g.flag())
    return g.op(op, constant, x) if swapped else g.op(op, x, constant)


def _joined(g: Sketch, parts: list[str]) -> str:
    axis = g.choice(1, -1)
    return g.Concat(axis, parts) if g.flag() else g.ConcatV2(parts, axis)


def _empty(g: Sketch, dtype: DType = DType.float32) -> str:
    return g.operand((2, None), dtype) if g.miss("free size") else g.weights((2, 0), dtype=dtype)


@pattern("remove_trivial_concatenation", misses={"free size": "", "rescaled": "quantized differently"})
def one_filled_part(g: Sketch) -> str:
    dtype = DType.uint8 if g.miss("rescaled") else DType.float32
    parts = [g.operand((2, g.size()), dtype), _empty(g, dtype)]
    joined = _joined(g, parts[:: g.choice(1, -1)])
    if g.miss("rescaled"):
        g.annotate(parts[0], quantization=Quantization(0.5, 0, 0, 255))
        g.annotate(joined, quantization=Quantization(0.25, 0, 0, 255))
    return joined


@pattern("remove_trivial_concatenation_input", misses={"free size": ""})
def empty_part(g: Sketch) -> str:
    parts = [g.operand((2, g.size(0, 3))) if at else _empty(g) for at in range(g.size(2, 4))]
    if g.miss("free size"):
        parts[1:] = [g.operand((2, 1))]
    return _joined(g, parts[:: g.choice(1, -1)])


@pattern("remove_trivial_slice", misses={"part": "leave a part out", "free size": "leave a part out", "shifted": ""})
def whole_slice(g: Sketch) -> str:
    x = g.operand((None, None if g.miss("free size") else 3))
    size = 2 if g.miss("part") or g.miss("free size") else g.choice(-1, 3)
    return g.Slice(x, [int(g.miss("shifted")), 0], [-1, size])


@pattern("remove_trivial_reshape", misses={"other shape": "", "two free sizes": ""})
def same_shape(g: Sketch) -> str:
    if g.miss("two free sizes"):
        x = g.operand((None, None))
        return g.Reshape(x, g.Shape(g.Transpose(x, [1, 0])))
    return g.Reshape(g.operand((g.choice(2, None), 3)), [3, -1] if g.miss("other shape") else [-1, 3])


@pattern("remove_trivial_reshape", misses={"fetched": "is an output", "shared": "other readers"})
def two_reshapes(g: Sketch) -> list[str]:
    return _reshaped_again(g, g.Reshape(g.operand((g.choice(2, None), 6)), [-1, 2, 3]))


@pattern("resolve_squeeze_attributes", misses={"fetched": "is an output", "shared": "other readers"})
def squeezed_and_reshaped(g: Sketch) -> list[str]:
    return _reshaped_again(g, g.Squeeze(g.operand((g.choice(2, None), 1, 6)), squeeze_dims=[1]))


def _reshaped_again(g: Sketch, inner: str) -> list[str]:
    others = [inner] if g.miss("fetched") else [g.Tanh(inner)] if g.miss("shared") else []
    return [g.Reshape(inner, [-1, g.size(1, 3)]), *others]


@pattern("remove_trivial_reshape", misses={"not asked": "", "fetched": "is an output", "rank seen": "sees the rank"})
def leading_unit_axes(g: Sketch) -> list[str]:
    g.arguments["treat_expand_dims_as_trivial"] = not g.miss("not asked")
    row = g.Reshape(g.operand((3,)), [1, 3])
    total = g.Add(row, g.operand((3,) if g.miss("rank seen") else g.choice((2, 3), (2, 1, 1))))
    return [total, row] if g.miss("fetched") else [total]
