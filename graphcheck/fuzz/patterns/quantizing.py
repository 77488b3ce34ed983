"""Patterns of the transforms that quantize, round, log and calibrate."""

import tempfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from graphcheck import files
from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import Array

_DELICATE = "variance, divisor"


def _spoiled(g: Sketch, values: Array) -> Array:
    """The weights, changed as a near miss asks."""
    if g.miss("mask"):
        return np.where(np.arange(values.size).reshape(values.shape) % 2, np.float32(-100), np.float32(0))
    if g.miss("three values"):
        return np.resize(np.array([0, -100, -1], np.float32), values.shape)
    for miss, element in {"outlier": 1e6, "infinity": np.inf}.items():
        if g.miss(miss):
            values.flat[0] = element
    return values * np.float32(1e-38) if g.miss("subnormal") else values


_SPOILED = {"small": "", "outlier": "outliers", "infinity": "not finite", "mask": "is a mask", "variance": _DELICATE}


@pattern("quantize_weights", misses=_SPOILED | {"subnormal": "too small"})
@pattern("round_weights", misses=_SPOILED | {"three values": "so few values"})
def large_constant(g: Sketch) -> str:
    shape = (g.size(4, 8), g.size(4, 8))
    g.arguments["minimum_size"] = 100 if g.miss("small") else 16
    if g.miss("variance"):
        return g.Mul(g.operand(shape), g.Rsqrt(g.AddV2(g.weights(shape, 1e-4, 2), 1e-3)))
    values = g.values(shape, *g.choice((-2, 2), (-1, 3), (-2, -0.5)))
    if g.flag():
        values[1] = 0
    weights = g.const(_spoiled(g, values))
    return g.MatMul(g.operand((g.choice(2, None), shape[0])), g.Identity(weights) if g.flag() else weights)


@pattern("round_weights", misses={"same grid": "only be rescaled"})
def weights_on_a_grid(g: Sketch) -> str:
    """As an earlier rounding leaves them, or on none, and rounded to any number of values."""
    shape = (g.size(5, 8), g.size(5, 8))
    values = g.values(shape, *g.choice((-2, 2), (-1, 3), (1.5, 2)))
    if g.miss("same grid"):
        g.arguments["num_steps"], values = 12, np.resize(np.arange(12, dtype=np.float32) - 2.5, shape)
    else:
        g.arguments["num_steps"], step = g.choice(256, 1, 2, 3, 4, 7, 16), g.choice(0, 1 / 64, 0.03, 0.011)
        values = np.rint(values / step) * np.float32(step) if step else values
    return g.MatMul(g.operand((g.choice(2, None), shape[0])), g.const(values))


@pattern("quantize_nodes", misses={"outlier": "outliers", "infinity": "stretch", "float64": "", "empty": "empty"})
def dense_layer(g: Sketch) -> str:
    dtype, transposed = "float64" if g.miss("float64") else "float32", g.flag()
    depth, units = g.size(4, 8), g.size(4, 8)
    weights = _spoiled(g, g.values((units, depth) if transposed else (depth, units), dtype=dtype))
    x = g.operand((0 if g.miss("empty") else g.choice(3, None), depth), dtype)
    return g.MatMul(x, g.const(weights), transpose_b=transposed)


@pattern("quantize_nodes", misses={"float layer": "its operand is in float"})
def biased_layer(g: Sketch) -> str:
    g.arguments["precise"] = True
    op, depth = ("DepthwiseConv2dNative", 1) if g.miss("float layer") else ("Conv2D", 6)
    y = g.op(op, g.operand((g.choice(1, None), 4, 4, 6)), g.weights((2, 2, 6, depth)), strides=[1] * 4, padding="SAME")
    return g.op(g.choice("Relu", "Relu6"), g.BiasAdd(y, g.weights((6,))))


@pattern("quantize_nodes")
def chain_of_layers(g: Sketch) -> str:
    g.arguments["precise"] = g.flag()
    y = g.operand((g.size(2, 4), 6))
    for _ in range(g.size(1, 2)):
        y = g.MatMul(y, g.weights((6, 6), -1, 1))
        y = g.BiasAdd(y, g.weights((6,), 0, 1)) if g.flag() else y
        y = g.op(g.choice("Relu", "Relu6"), y)
    return g.Reshape(y, [-1, 3])


_WINDOW_MISSES = {"channels first": "channels last", "explicit": "explicit padding"}


def _window_attrs(g: Sketch) -> dict[str, Any]:
    if g.miss("explicit"):
        return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 1, 0, 0, 0]}
    return {"padding": g.choice("SAME", "VALID"), "data_format": "NCHW" if g.miss("channels first") else "NHWC"}


@pattern(
    "quantize_nodes",
    misses=_WINDOW_MISSES
    | {"dilated": "dilations", "unequal strides": "equal strides", "grouped": "groups", "long stride": "shifts"},
)
def convolution(g: Sketch) -> str:
    stride = 6 if g.miss("long stride") else 1 if g.miss("channels first") else g.size(1, 2)
    strides = [1, stride, stride + g.miss("unequal strides"), 1]
    dilations = [1, 1 + g.miss("dilated"), 1, 1]
    filters = g.weights((2, 2, 3 if g.miss("grouped") else 6, 4))
    return g.Conv2D(g.operand((1, 6, 6, 6)), filters, strides=strides, dilations=dilations, **_window_attrs(g))


@pattern("quantize_nodes", misses=_WINDOW_MISSES | {"across channels": "across channels"})
def pool(g: Sketch) -> str:
    op = "MaxPool" if g.miss("explicit") or g.miss("across channels") else g.choice("MaxPool", "AvgPool")
    window = [1, 1, 1, 2] if g.miss("across channels") else [1, 1, 2, 1] if g.miss("channels first") else [1, 2, 2, 1]
    return g.op(op, g.operand((g.size(), 4, 6, 2)), ksize=window, strides=window, **_window_attrs(g))


@pattern("quantize_nodes", misses={"outer": "leading axes", "free sizes": "leading axes"})
def sum_or_product(g: Sketch) -> str:
    shapes = [(3, 5), g.choice((3, 5), (5,), (1, 5), ())]
    x, y = [(3, 1), (1, 5)] if g.miss("outer") else [(None, None)] * 2 if g.miss("free sizes") else shapes
    operands = [g.operand(x), g.operand(y)]
    return g.op(g.choice("Add", "AddV2", "Mul"), *g.choice(operands, operands[::-1]))


@pattern("quantize_nodes")
def square(g: Sketch) -> str:
    x = g.operand((g.size(2, 4), 4))
    return g.Mul(x, x)


@pattern("quantize_nodes", misses={"mask": "adds a mask", "variance": _DELICATE, "channels first": "channels last"})
def added_constant(g: Sketch) -> str:
    x, bias = g.operand((2, 4, 4, 4)), g.const(_spoiled(g, g.values((4,), 0.5, 2)))
    if g.miss("variance"):
        return g.Rsqrt(g.AddV2(g.Square(x), bias))
    return g.BiasAdd(x, bias, data_format="NCHW" if g.miss("channels first") else "NHWC")


@pattern("quantize_nodes")
def concatenation(g: Sketch) -> str:
    parts, axis = [g.operand((3, 4)) for _ in range(g.size(2, 3))], g.choice(0, 1, -1)
    return g.Concat(axis, parts) if g.flag() else g.ConcatV2(parts, g.const(axis, g.choice("int32", "int64")))


@pattern("quantize_nodes")
def resizing(g: Sketch) -> str:
    sampling = g.choice({}, {"align_corners": True}, {"half_pixel_centers": True})
    return g.ResizeBilinear(g.operand((1, 3, 4, g.size())), [g.size(2, 7), g.size(2, 7)], **sampling)


@pattern("quantize_nodes", misses={"four bits": "256 codes", "narrow range": "256 codes", "tiny": "too narrow"})
def lone_fake_quant(g: Sketch) -> str:
    low, high = (0.0, 1e-3) if g.miss("tiny") else g.choice((-1.0, 1.0), (0.0, 0.75), (-0.3, 0.9))
    x = g.Tanh(g.operand((3, 5)))
    attrs = {"num_bits": 4 if g.miss("four bits") else 8, "narrow_range": g.miss("narrow range")}
    if g.flag():
        return g.FakeQuantWithMinMaxArgs(x, min=low, max=high, **attrs)
    return g.FakeQuantWithMinMaxVars(x, low, high, **attrs)


@pattern("quantize_nodes", misses={"computed range": "range is not constant"})
def fake_quant_of_an_input(g: Sketch) -> str:
    x = g.operand((g.size(2, 4), 5))
    return g.FakeQuantWithMinMaxVars(
        x, -2.0, g.Max(x, [0, 1]) if g.miss("computed range") else g.Identity(g.const(2.5))
    )


def _bounded_layer(g: Sketch) -> tuple[str, float]:
    """A layer, and a size that its results stay within whatever the input."""
    weights = g.values((4, g.size(4, 8)))
    return g.MatMul(g.Tanh(g.operand((8, 4))), g.const(weights), name="layer"), float(np.abs(weights).sum(0).max())


@pattern("quantize_nodes")
def layer_with_a_given_range(g: Sketch) -> str:
    y, bound = _bounded_layer(g)
    if g.flag():
        g.arguments |= {"fallback_min": -bound, "fallback_max": bound}
        return y
    return g.FakeQuantWithMinMaxVars(g.op(g.choice("Relu", "Identity", "Sigmoid"), y), 0.0, bound)


@pattern("insert_logging", misses={"other op": "", "other prefix": "", "switch": "break the branch"})
def logged_node(g: Sketch) -> str:
    x = g.operand((2, 4))
    if g.miss("switch"):
        g.arguments["op"] = ("Switch",)
        return g.Merge(g.outputs(g.Switch(x, g.operand((), "bool"))))
    g.arguments |= {"op": ("Tanh" if g.miss("other op") else "Split",), "show_name": g.flag(), "first_n": g.size(-1, 2)}
    g.arguments["prefix"] = ("other",) if g.miss("other prefix") else g.choice((), ("hal",))
    return g.Neg(g.choice(*g.outputs(g.Split(1, x, num_split=2, name="halves"))))


@cache
def _log_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="graphcheck-")


@pattern("freeze_requantization_ranges", prepare="quantize_nodes")
def layer_with_a_log(g: Sketch) -> str:
    y, bound = _bounded_layer(g)
    text = f";{y}/eightbit/requant_range__print__;__requant_min_max:[{-bound}][{bound}]\n" * g.size()
    path = Path(_log_folder().name, f"{zlib.crc32(text.encode()):x}.log")
    files.write_file(path, text)
    g.arguments["min_max_log_file"] = str(path)
    return y


@pattern("calibrate_requantization_ranges", misses={"never run": "no range was recorded"}, prepare="quantize_nodes")
def layer_with_data(g: Sketch) -> str:
    g.needs_data = True
    if g.miss("never run"):
        taken, untaken = g.outputs(g.Switch(g.operand((2, 4)), False))
        return g.Merge([taken, g.MatMul(untaken, g.weights((4, 4)))])
    return _bounded_layer(g)[0]
