"""Patterns of the passes that simplify what Keras writes for activations, attention and layer normalization."""

import math

from graphcheck.fuzz.patterns.lite_fusion import commuted
from graphcheck.fuzz.patterns.lite_lowering import NOT_FLOAT32, float_type
from graphcheck.fuzz.sketch import Sketch, pattern

_ACTIVATION = {"constant": "its constants are not", "fetched": "is an output", "other tensor": "", **NOT_FLOAT32}


def _scaled_product(g: Sketch, x: str, gate: str, divisor: float) -> list[str]:
    x = g.Neg(g.operand((2, 3))) if g.miss("other tensor") else x
    divisor *= 1.0001 if g.miss("constant") else 1
    order = g.choice("x", "gate", "product")
    if order == "product":
        result = g.RealDiv(commuted(g, "Mul", x, gate), divisor)
    else:
        first, second = (x, gate) if order == "x" else (gate, x)
        result = commuted(g, "Mul", commuted(g, "Mul", first, 1 / divisor), second)
    return [result, gate] if g.miss("fetched") else [result]


@pattern("identify_gelu", misses=_ACTIVATION)
def written_out_gelu(g: Sketch) -> list[str]:
    x, form = g.operand((2, 3), float_type(g)), g.choice("Erf", "Erfc", "Tanh")
    if form == "Tanh":
        cube = g.Pow(x, 3.0) if g.flag() else g.Mul(g.Square(x), x)
        gate = g.AddV2(g.Tanh(g.Mul(g.AddV2(x, g.Mul(cube, 0.044715)), math.sqrt(2 / math.pi))), 1.0)
    elif form == "Erf":
        gate = commuted(g, "AddV2", g.Erf(g.RealDiv(x, math.sqrt(2))), 1.0)
    else:
        gate = g.Erfc(g.Mul(g.Neg(x), math.sqrt(0.5)))
    return _scaled_product(g, x, gate, 2)


@pattern("identify_hard_swish", misses=_ACTIVATION)
def written_out_hard_swish(g: Sketch) -> list[str]:
    x = g.operand((2, 3), float_type(g))
    return _scaled_product(g, x, g.Relu6(commuted(g, "AddV2", x, 3.0)), 6)


@pattern("lower_lite_ops")
def lite_gelu(g: Sketch) -> str:
    return g.op("lite.Gelu", g.operand(g.shape()), approximate=g.flag())


@pattern("resolve_reshape_target", misses={"two free": "several of its sizes", "empty": "it is empty"})
def reshape_to_a_computed_shape(g: Sketch) -> str:
    width = 0 if g.miss("empty") else 3
    x = g.operand((None, None if g.miss("two free") else 2, 2 * width))
    return g.Reshape(x, g.ConcatV2([g.GatherV2(g.Shape(x), [0, 1], 0), [2, width]], 0))


@pattern("remove_trivial_transpose", misses={"moves": ""})
def transpose_in_place(g: Sketch) -> str:
    return g.Neg(g.Transpose(g.operand((g.choice(2, None), 3, 3)), [0, 2, 1] if g.miss("moves") else [0, 1, 2]))


@pattern(
    "convert_batch_matmul_to_dense",
    misses={"adjoint": "is transposed", "free": "not known", "batch": "", **NOT_FLOAT32},
)
def rows_times_one_matrix(g: Sketch) -> str:
    dtype, flipped = float_type(g), g.flag()
    x = g.operand(
        (g.choice(2, None), 3 if g.miss("adjoint") else g.choice(3, None), None if g.miss("free") else 3), dtype
    )
    weights = g.weights((*[1] * g.miss("batch"), *((4, 3) if flipped else (3, 4))), dtype=dtype)
    return g.BatchMatMulV2(x, weights, adj_x=g.miss("adjoint"), adj_y=flipped)


@pattern(
    "move_binary_operator_before_split",
    misses={"broadcast": "does not line up", "other axes": "not the last one", "fetched": "is an output"},
)
def bias_for_each_head(g: Sketch) -> list[str]:
    heads = g.Reshape(g.operand((g.choice(2, None), 12 if g.miss("other axes") else 6)), [-1, 2, 3])
    result = commuted(g, g.choice("AddV2", "Mul"), heads, g.weights((2, 1) if g.miss("broadcast") else (2, 3)))
    return [result, heads] if g.miss("fetched") else [result]


@pattern(
    "simplify_centred_variance",
    misses={"floor": "floor is not 0", "other mean": "its own mean", "other axis": "other axes", **NOT_FLOAT32},
)
def corrected_variance(g: Sketch) -> str:
    x, axes = g.operand((4, 4), float_type(g)), [g.choice(1, 0)]
    mean = g.Mean(
        g.Neg(x) if g.miss("other mean") else x, [1 - axes[0]] if g.miss("other axis") else axes, keep_dims=True
    )
    centred, keeps = g.Sub(x, mean), g.flag()
    squares, residue = (g.Mean(each, axes, keep_dims=keeps) for each in (g.Square(centred), centred))
    return g.Maximum(g.Sub(squares, g.Square(residue)), 0.5 if g.miss("floor") else 0.0)


@pattern("convert_division_to_product", misses={"tiny": "too small or large", "computed": "", **NOT_FLOAT32})
def division_by_a_constant(g: Sketch) -> str:
    x = g.operand((2, 3), float_type(g))
    return g.RealDiv(
        x, g.Exp(x) if g.miss("computed") else 1e-39 if g.miss("tiny") else g.values(g.choice((), (3,)), 0.5, 7)
    )


@pattern("fuse_pad_into_same_padding", misses={"other side": "would pad otherwise", "free": "not static"})
def padded_strided_layer(g: Sketch) -> str:
    x = g.operand((g.choice(1, None), None if g.miss("free") else 6, 5, 2))
    padded = g.Pad(x, [[0, 0], [1, 0] if g.miss("other side") else [0, 1], [1, 1], [0, 0]])
    kind, shape = g.choice(("Conv", (3, 3, 3, 2)), ("DepthwiseConv", (1, 3, 3, 2)))
    return g.op(f"lite.{kind}", padded, g.weights(shape), [], strides=(2, 2), padding="VALID")


@pattern("remove_trivial_mean", misses={"wide": "", "drops its axes": ""})
def mean_of_one_pixel(g: Sketch) -> str:
    x = g.operand((g.choice(2, None), 1, 2 if g.miss("wide") else 1, 3))
    return g.Neg(g.Mean(x, g.choice([1, 2], [-2]), keep_dims=not g.miss("drops its axes")))
