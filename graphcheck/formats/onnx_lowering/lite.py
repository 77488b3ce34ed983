"""Lite ops in an exported model. An integer one becomes its float op between DequantizeLinear and QuantizeLinear.

That is ONNX's QDQ form, which runtimes fuse into integer kernels. Those round a tie to even, so the engine that
promises the interpreter's results has no use for these rules.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcheck.formats.onnx_lowering.builder import RULES, Builder, Value, inverse, only_if
from graphcheck.formats.onnx_lowering.elementwise import in_stored_layout
from graphcheck.formats.onnx_lowering.layers import channels_first, geometry_of
from graphcheck.ir import DType, Quantization
from graphcheck.ops.lite.pointwise import CLAMPS, GELU_CUBIC
from graphcheck.ops.lite.quantized import FLOAT_OP, conversion_grid, grid_of, operand_grids
from graphcheck.ops.registry import Keyworded
from graphcheck.ops.windows import Window

Rule = Callable[..., Any]

_ENDS_OF_A_LAYER = ("Conv", "ConvTranspose", "Gemm", "Relu", "Clip")
_WEIGHT_ORDER = {"lite.Conv": (0, 3, 1, 2), "lite.DepthwiseConv": (3, 0, 1, 2), "lite.TransposeConv": (3, 0, 1, 2)}
"""From TFLite's order of axes to ONNX's. Runtimes fuse a layer only if nothing stands between it and its codes."""


def _parameters(b: Builder, grid: Quantization, dtype: DType) -> tuple[Value, Value]:
    return b.const(grid.scale, DType.float32), b.const(np.full(np.shape(grid.scale), grid.zero_point), dtype)


def _decoded(b: Builder, codes: Value, grid: Quantization, order: Sequence[int] = ()) -> Value:
    def decode(stored: Value, axis: int | None = None) -> Value:
        along: dict[str, Any] = {} if axis is None else {"axis": axis}
        real = b.DequantizeLinear(stored, *_parameters(b, grid, codes.type), dtype=DType.float32, **along)
        return real.shaped(stored.shape)

    if order:
        axis = None if grid.axis is None else order.index(grid.axis)
        return b.transpose(decode(b.transpose(codes, order), axis), inverse(tuple(order)))
    return in_stored_layout(b, [codes], decode) if grid.axis is None else decode(codes, grid.axis)


def _encoded(b: Builder, x: Value, grid: Quantization, dtype: DType) -> Value:
    return in_stored_layout(
        b, [x], lambda stored: b.QuantizeLinear(stored, *_parameters(b, grid, dtype), dtype=dtype).shaped(stored.shape)
    )


def _quantize(b: Builder, x: Value, **attrs: Any) -> Value:
    """On loading, ONNX Runtime quantizes a float layer between two conversions, unless an op is in the way."""
    stored = x.transposes[0] if x.transposes else x
    if any(stored.name in node.outputs and node.op in _ENDS_OF_A_LAYER for node in b.nodes):
        x = in_stored_layout(b, [x], lambda each: b.Max(each, -np.inf).shaped(each.shape))
    return _encoded(b, x, conversion_grid(attrs), attrs["T"])


def _on_codes(name: str, b: Builder, *operands: Value, **attrs: Any) -> list[Value]:
    grids, result = operand_grids(name, attrs), grid_of(attrs["scales"][-1], attrs["zero_points"][-1], attrs["Tresult"])
    if name == "Identity" and grids[0] == result:
        return [operands[0]]
    reals = [
        _decoded(b, codes, grid, _WEIGHT_ORDER.get(name, ()) if at == 1 else ()) if grid else codes
        for at, (codes, grid) in enumerate(zip(operands, grids, strict=True))
    ]
    rule = LITE_RULES.get(name) or RULES[name]
    made = rule.function(b, *reals, **rule.select(attrs))
    return [_encoded(b, each, result, attrs["Tresult"]) for each in ([made] if isinstance(made, Value) else made)]


def _activated(b: Builder, x: Value, activation: str) -> Value:
    if activation == "NONE":
        return x
    return in_stored_layout(b, [x], b.Relu if activation == "RELU" else lambda each: b.Clip(each, *CLAMPS[activation]))


def _convolution(name: str, b: Builder, x: Value, weights: Value, *bias: Value, **attrs: Any) -> Value:
    filters, depth = b.transpose(weights, _WEIGHT_ORDER[name]), x.dims[-1]
    only_if(depth and None not in filters.dims, "its channels are not known")
    window = Window(
        tuple(size or 0 for size in filters.dims[2:]), attrs["strides"], attrs["dilations"], attrs["padding"]
    )

    def layer(stored: Value) -> Value:
        geometry, groups = geometry_of(window, stored.dims[2:]), (depth or 0) // (filters.dims[1] or 1)
        return b.Conv(stored, filters, *bias, group=groups, dilations=window.dilations, **geometry)

    return _activated(b, channels_first(b, x, "NHWC", layer), attrs["activation"])


def _dense(b: Builder, x: Value, weights: Value, *bias: Value, activation: str) -> Value:
    depth = weights.dims[1]
    only_if(depth, "the length of its rows is not known")
    rows = x if (x.shape or ())[1:] == (depth,) else b.reshape(x, [-1, depth or 0])
    return _activated(b, b.Gemm(rows, weights, *bias, transB=1), activation)


def _windowed(attrs: dict[str, Any]) -> dict[str, Any]:
    steps = {name: (1, *attrs.get(name, (1, 1)), 1) for name in ("ksize", "strides", "dilations")}
    return {**steps, "padding": attrs["padding"], "data_format": "NHWC"}


def _transposed_convolution(b: Builder, sizes: Value, weights: Value, x: Value, **attrs: Any) -> Any:
    filters = b.transpose(weights, (1, 2, 0, 3))
    return RULES["Conv2DBackpropInput"].function(b, sizes, filters, x, **_windowed(attrs))


def _pool(op: str, b: Builder, x: Value, **attrs: Any) -> Value:
    return _activated(b, RULES[op].function(b, x, **_windowed(attrs)), attrs["activation"])


def _l2_pool(b: Builder, x: Value, **attrs: Any) -> Value:
    mean = RULES["AvgPool"].function(b, b.Mul(x, x).shaped(x.shape), **_windowed(attrs))
    return _activated(b, b.Sqrt(mean), attrs["activation"])


def _arithmetic(op: str, b: Builder, x: Value, y: Value, *, activation: str) -> Value:
    return _activated(b, in_stored_layout(b, [x, y], partial(b.op, op)), activation)


def _gelu(b: Builder, x: Value, *, approximate: bool) -> Value:
    def formula(x: Value) -> Value:
        if not approximate:
            return b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, math.sqrt(2))), 1)), 0.5)
        cubic = b.Add(x, b.Mul(b.Pow(x, 3), GELU_CUBIC))
        return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(b.Mul(cubic, math.sqrt(2 / math.pi))), 1))

    return in_stored_layout(b, [x], formula)


def _l2_normalization(b: Builder, x: Value, *, form: str, epsilon: float) -> Value:
    total = b.ReduceSum(b.Mul(x, x), [-1])
    return b.Div(x, b.Sqrt(total if form == "NONE" else b.op("Add" if form == "ADD" else "Max", total, epsilon)))


_RULES: dict[str, Rule] = {
    **{integer: partial(_on_codes, name) for integer, name in FLOAT_OP.items()},
    **{name: partial(_convolution, name) for name in ("lite.Conv", "lite.DepthwiseConv")},
    **{f"lite.{op}": partial(_arithmetic, op) for op in ("Add", "Sub", "Mul", "Div")},
    "lite.Quantize": _quantize,
    "lite.Dequantize": lambda b, codes, **attrs: _decoded(b, codes, conversion_grid(attrs)),
    "lite.FullyConnected": _dense,
    "lite.TransposeConv": _transposed_convolution,
    "lite.MaxPool": partial(_pool, "MaxPool"),
    "lite.AveragePool": partial(_pool, "AvgPool"),
    "lite.L2Pool": _l2_pool,
    "lite.L2Normalization": _l2_normalization,
    "lite.Gelu": _gelu,
    "lite.HardSwish": lambda b, x: in_stored_layout(b, [x], lambda y: b.Mul(y, b.HardSigmoid(y, alpha=1 / 6))),
    "lite.PRelu": lambda b, x, alpha: in_stored_layout(b, [x, alpha], b.PRelu),
    "lite.Relu1": lambda b, x: _activated(b, x, "RELU_N1_TO_1"),
}
LITE_RULES = {name: Keyworded(rule) for name, rule in _RULES.items()}
