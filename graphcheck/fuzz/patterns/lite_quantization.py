"""Patterns of the passes that record ranges, and of those that make and simplify integer lite ops."""

from typing import Any

import numpy as np

from graphcheck.fuzz.patterns.lite_lowering import image, lite_layer, pool, some_activation, some_kind
from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, Range
from graphcheck.ops.lite.quantized import INTEGER_OP, grid_of

_READ = "read_array_minmax_and_narrow_range_from_fake_quant"
_WIDE = Range(-4, 4)


def _fake_quant(g: Sketch, x: str, **attrs: Any) -> str:
    return g.FakeQuantWithMinMaxArgs(x, **{"min": -4.0, "max": 4.0, **attrs})


def _computed(g: Sketch) -> str:
    return g.Sin(g.operand((g.size(2, 4), 3)))


def _ranged(g: Sketch, tensor: str, span: Range = _WIDE) -> str:
    return g.annotate(tensor, range=span)


@pattern("resolve_fake_quant_args_from_vars", misses={"fed": "not constant", "empty": "range is empty"})
def fake_quant_with_bounds(g: Sketch) -> str:
    low, high = (0.0, 0.0) if g.miss("empty") else g.choice((-1.0, 1.0), (0.0, 6.0), (0.25, 2.0), (-3.0, -0.5))
    bound = g.operand(()) if g.miss("fed") else high
    return g.FakeQuantWithMinMaxVars(g.operand(g.shape()), low, bound, num_bits=g.choice(8, 4), narrow_range=g.flag())


@pattern(_READ, misses={"shared": "has other readers"})
def fake_quant(g: Sketch) -> list[str]:
    x = _computed(g)
    rounded = _fake_quant(g, x, min=g.choice(-0.5, 0.1), max=0.7, narrow_range=g.flag())
    return [_ranged(g, rounded), g.Neg(x)] if g.miss("shared") else [rounded]


@pattern("remove_trivial_fake_quant", misses={"max": "ranges differ", "num_bits": "num_bits", "narrow_range": "narrow"})
def fake_quant_twice(g: Sketch) -> str:
    changes = {name: value for name, value in {"max": 0.5, "num_bits": 4, "narrow_range": True}.items() if g.miss(name)}
    return g.Neg(_fake_quant(g, _fake_quant(g, g.operand(g.shape())), **changes))


@pattern("drop_fake_quant", misses={"unrecorded": "not been recorded", "other range": "the same range"})
def recorded_fake_quant(g: Sketch) -> str:
    x = _ranged(g, _computed(g), Range(-1, 1) if g.miss("other range") else _WIDE)
    rounded = _fake_quant(g, x)
    return g.Neg(rounded if g.miss("unrecorded") else _ranged(g, rounded))


@pattern("hardcode_min_max")
def op_with_an_implied_range(g: Sketch) -> str:
    x = _ranged(g, _computed(g), Range(-1, 1))
    kind = g.choice("Reshape", "ConcatV2", "Sum", "Mean", "Softmax", "Sigmoid", "Tanh", "Relu", "Relu6")
    if kind == "ConcatV2":
        return g.ConcatV2([x, g.weights((1, 3), -3, 3)], 0)
    operands = {"Reshape": [-1], "Sum": g.choice([0], [0, 1]), "Mean": [1]}
    return g.op(kind, x, operands[kind]) if kind in operands else g.op(kind, x)


@pattern("hardcode_min_max", misses={"free": "number of terms"})
def sum_of_ranged_terms(g: Sketch) -> str:
    return g.Sum(_ranged(g, g.Cos(g.operand([None if g.miss("free") else g.size(3, 6)])), Range(-1, 1)), 0)


@pattern("hardcode_min_max", misses={"shared": "has other readers"})
def relu_with_a_range(g: Sketch) -> list[str]:
    x = _computed(g)
    relu = _ranged(g, g.Relu(x), Range(0, 1))
    return [relu, g.Neg(x)] if g.miss("shared") else [relu]


@pattern("propagate_default_min_max", misses={"all known": "", "other type": ""})
def tensors_without_ranges(g: Sketch) -> str:
    g.arguments = {"min": [-6.0], "max": [6.0], "type": ["int16" if g.miss("other type") else "uint8"]}
    x = _ranged(g, g.operand((2, 3)))
    result = g.Mul(x, g.weights([3]))
    return _ranged(g, result) if g.miss("all known") else result


@pattern("propagate_fake_quant_num_bits", misses={"only integers left": ""})
def fake_quant_among_moves(g: Sketch) -> str:
    x = g.operand((2, 3))
    moved = g.Reshape(x, g.operand([2], "int32") if g.miss("only integers left") else [3, 2])
    rounded = _fake_quant(g, moved, num_bits=g.choice(8, 12, 4))
    if not g.miss("only integers left"):
        return g.Tanh(rounded)
    for tensor in (x, moved, rounded):
        g.annotate(tensor, storage=DType.int16)
    return g.ArgMax(rounded, 0)


@pattern("make_initial_dequantize_operator", misses={"no range": "has no range"})
def ranged_input(g: Sketch) -> str:
    x = g.operand(g.shape())
    return g.Neg(x if g.miss("no range") else _ranged(g, x))


@pattern("quantize", misses={"no range": "has no range", "huge bias": "fit in int32", "16 bits": "no 16-bit kernel"})
def ranged_layer(g: Sketch) -> str:
    x = _ranged(g, g.Sin(image(g, 2)), Range(-1, 1))
    if g.miss("huge bias"):
        return _ranged(g, g.op("lite.FullyConnected", x, g.weights((3, 2)), [g.weights([3], 1e7, 2e7)]))
    layer, _ = lite_layer(g, x, 2, "Conv" if g.miss("16 bits") else some_kind(g), activation=g.choice("NONE", "RELU"))
    g.annotate(layer, storage=DType.int16 if g.miss("16 bits") else None)
    return layer if g.miss("no range") else _ranged(g, layer, Range(-16, 16))


@pattern("quantize", misses={"4 bits": "not that of uint8"})
def ranged_op(g: Sketch) -> str:
    x = _ranged(g, g.Sin(image(g, 3)), Range(-1, 1))
    kind = g.choice("AddV2", "Mul", "Maximum", "lite.PRelu", "Softmax", "Tanh", "Relu", "MaxPool", "ConcatV2", "Mean")
    if g.miss("4 bits"):
        result = _fake_quant(g, x, num_bits=4)
    elif kind in ("Softmax", "Tanh", "Relu"):
        result = g.op(kind, x)
    elif kind == "MaxPool":
        result = pool(g, kind, x)
    elif kind == "ConcatV2":
        result = g.ConcatV2([x, x], 3)
    else:
        result = g.op(kind, x, [1, 2] if kind == "Mean" else g.weights([3]))
    return _ranged(g, result)


def _codes(g: Sketch, tensor: str, scale: float, zero_point: int) -> str:
    return g.annotate(tensor, quantization=grid_of(scale, zero_point, g.dtype(tensor) or DType.uint8))


def _integer_op(
    g: Sketch, op: str, shape: tuple[int, ...], constants: list[Any], grids: list[tuple[float, int]], **attrs: Any
) -> str:
    """Quantize, the integer op and Dequantize. `grids` are those of the input, the constants and the result."""
    (scale, zero_point), dtype = grids[-1], attrs.pop("Tresult", DType.uint8)
    x = g.op("lite.Quantize", g.operand(shape), scale=grids[0][0], zero_point=grids[0][1])
    operands = [x, *map(g.const, constants)]
    for operand, grid in zip(operands, grids[:-1], strict=True):
        _codes(g, operand, *grid)
    scales, zero_points = zip(*grids, strict=True)
    if op == "lite.FullyConnected":
        attrs = {"N": 1, "activation": "NONE", **attrs}
    made = g.op(
        INTEGER_OP[op], operands, scales=scales, zero_points=zero_points, Tresult=dtype, T=DType.float32, **attrs
    )
    return g.op("lite.Dequantize", _codes(g, made, scale, zero_point), scale=scale, zero_point=zero_point)


def _dense(g: Sketch, codes: Any, batch: int = 4, weights_zero: int = 128, **attrs: Any) -> str:
    result = attrs.pop("result", (0.25, 128))
    grids = [(1 / 32, 128), (1 / 128, weights_zero), (1 / 4096, 0), result]
    bias = g.values([len(codes)], -4096, 4096, DType.int32)
    return _integer_op(g, "lite.FullyConnected", (batch, codes.shape[1]), [codes, bias], grids, **attrs)


def _weight_codes(g: Sketch, shape: tuple[int, int] = (4, 16)) -> Any:
    return g.values(shape, 1, 256, DType.uint8)


@pattern("dequantize")
@pattern("unfuse_activation_functions")
def integer_layer(g: Sketch) -> str:
    return _dense(g, _weight_codes(g), activation=some_activation(g), result=(1 / 16, 100))


@pattern("dequantize", misses={"misread": "other parameters"})
def round_trip(g: Sketch) -> str:
    zero_point = g.choice(128, 100)
    codes = _codes(
        g, g.op("lite.Quantize", g.operand(g.shape()), scale=1 / 32, zero_point=zero_point), 1 / 32, zero_point
    )
    return g.op("lite.Dequantize", codes, scale=1 / 32, zero_point=3 if g.miss("misread") else zero_point)


@pattern("remove_final_dequantize_op", misses={"read": "has readers"})
def dequantized_output(g: Sketch) -> list[str]:
    result = _dense(g, _weight_codes(g))
    return [result, g.Neg(result)] if g.miss("read") else [result]


@pattern("remove_trivial_quantized_activation_func", misses={"clips": "clips some codes", "rescales": "the parameters"})
def activation_on_codes(g: Sketch) -> str:
    grid = (6 / 255, 10 if g.miss("clips") else 0)
    if g.flag() and not g.miss("rescales"):
        return _dense(g, _weight_codes(g), activation=g.choice("RELU", "RELU6"), result=grid)
    return _integer_op(g, g.choice("Relu", "Relu6"), (3, 4), [], [(0.05, 40) if g.miss("rescales") else grid, grid])


@pattern(
    "remove_trivial_quantized_min_max",
    misses={"clips": "clips some codes", "wide": "change the shape", "rescales": "the parameters"},
)
def bound_on_codes(g: Sketch) -> str:
    op, grid = g.choice("Minimum", "Maximum"), (1 / 32, 128)
    code = 130 if g.miss("clips") else 255 if op == "Minimum" else 0
    bound = np.full((2, 1, 1) if g.miss("wide") else (), code, np.uint8)
    return _integer_op(g, op, (3, 4), [bound], [(1 / 64, 128) if g.miss("rescales") else grid, grid, grid])


@pattern("ensure_uint8_weights_safe_for_fast_int8_kernels", misses={"far apart": ""})
def weights_with_close_zeros(g: Sketch) -> str:
    g.arguments = {g.choice("allow_nudging_weights", "has_default_ranges_flag"): True}
    codes = _weight_codes(g)
    codes.flat[[3, 19 if g.miss("far apart") else g.size(4, 18)]] = 0
    return _dense(g, codes, Tresult=DType.int16, result=(1 / 1024, 0))


@pattern(
    "shuffle_fc_weights",
    misses={"8-bit result": "", "batch": "not 1 or 4", "ragged": "whole blocks", "zero point": "not 128"},
)
def dense_with_a_wide_result(g: Sketch) -> str:
    codes = _weight_codes(g, (6 if g.miss("ragged") else 4 * g.size(1, 2), 16 * g.size(1, 2)))
    batch, zero = 2 if g.miss("batch") else g.choice(1, 4), 120 if g.miss("zero point") else 128
    wide = {} if g.miss("8-bit result") else {"Tresult": DType.int16, "result": (1 / 1024, 0)}
    return _dense(g, codes, batch, zero, **wide)
