"""Patterns of the passes that fuse several ops into one lite op."""

from typing import Any

import numpy as np

from graphcheck.fuzz.patterns.lite_lowering import (
    NOT_FLOAT32,
    float_type,
    image,
    lite_layer,
    pool,
    some_activation,
    some_kind,
    some_layer,
)
from graphcheck.fuzz.sketch import Sketch, pattern

_FETCHED = {"fetched": "is an output"}
_ACTIVATED = {"activation": "has a fused activation"}
_ARITHMETIC = ("AddV2", "Sub", "Mul", "RealDiv")


def _results(g: Sketch, result: str, interior: str) -> list[str]:
    return [result, interior] if g.miss("fetched") else [result]


def commuted(g: Sketch, op: str, left: Any, right: Any) -> str:
    return g.op(op, right, left) if g.flag() else g.op(op, left, right)


def _activation(g: Sketch) -> str:
    return some_activation(g) if g.miss("activation") else "NONE"


@pattern("fuse_activation_functions", misses={**_FETCHED, **_ACTIVATED, **NOT_FLOAT32, "no such field": ""})
def activated_op(g: Sketch) -> list[str]:
    kind = "layer" if g.miss("activation") else "other" if g.miss("float64") else g.choice("layer", "pool", "other")
    if g.miss("no such field"):
        source = g.SquaredDifference(image(g, 2), g.weights([2]))
    elif kind == "layer":
        source, _ = some_layer(g, activation=_activation(g))
    elif kind == "pool":
        source = pool(g, g.choice("MaxPool", "AvgPool"), image(g, 2))
    else:
        source = g.op(g.choice(*_ARITHMETIC), image(g, 2, float_type(g)), g.values([2], 0.5, 2))
    return _results(g, g.op(g.choice("Relu", "Relu6", "lite.Relu1"), source), source)


def _arithmetic(g: Sketch, x: str, shape: tuple[int, ...], op: str = "") -> str:
    constant = g.weights(shape, 0.5, 2)
    if g.miss("reciprocal"):
        return g.RealDiv(constant, x)
    if g.miss("by zero"):
        return g.RealDiv(x, np.zeros(shape))
    op = op or g.choice(*_ARITHMETIC)
    return g.op(op, x, constant) if op == "RealDiv" else commuted(g, op, x, constant)


_DIVIDING = {"reciprocal": "divided by the tensor", "by zero": "would not be finite"}


@pattern(
    "fuse_binary_into_preceding_affine",
    misses={
        **_FETCHED,
        **_ACTIVATED,
        **_DIVIDING,
        "rows": "more than the channels",
        "rank": "adds axes",
        "NCHW": "axis",
    },
)
def layer_then_arithmetic(g: Sketch) -> list[str]:
    if g.miss("rows") or g.miss("NCHW"):
        conv = g.op("lite.Conv", g.operand((1, 3, 3, 2)), g.weights((3, 1, 1, 2)), [], padding="SAME")
        return [g.BiasAdd(conv, g.weights([3]), data_format="NCHW") if g.miss("NCHW") else _arithmetic(g, conv, (3, 1))]
    layer, channels = some_layer(g, activation=_activation(g))
    shape = (1, 1, 1, 1, channels) if g.miss("rank") else g.choice((channels,), (), (1, channels))
    return _results(g, _arithmetic(g, layer, shape), layer)


@pattern(
    "fuse_binary_into_following_affine",
    misses={**_FETCHED, **_DIVIDING, "vector": "not a single number", "padded": "padding would be shifted"},
)
def arithmetic_then_layer(g: Sketch) -> list[str]:
    op = "AddV2" if g.miss("padded") else g.choice(*_ARITHMETIC)
    changed = _arithmetic(g, image(g, 2), (2,) if g.miss("vector") else g.choice((), (1,)), op)
    padding = "SAME" if g.miss("padded") or op in ("Mul", "RealDiv") else "VALID"
    kind = "Conv" if g.miss("padded") else some_kind(g)
    return _results(g, lite_layer(g, changed, 2, kind, padding=padding)[0], changed)


@pattern(
    "fuse_broadcast_into_following_binary", misses={"wide": "wider than 1", "narrow": "repeated size", "mixed": ""}
)
def repeated_operand(g: Sketch) -> str:
    rows, copies, width = g.choice(2, None), g.size(2, 3), 2 if g.miss("wide") else 1
    x = g.operand((rows, width))
    repeated = g.ConcatV2([g.Neg(x) if g.miss("mixed") else x, *[x] * (copies - 1)], g.choice(1, -1))
    other = g.weights([1 if g.miss("narrow") else copies * width], 0.5, 2)
    return commuted(g, g.choice("AddV2", "Sub", "Mul"), repeated, other)


@pattern(
    "identify_l2_normalization",
    misses={
        **_FETCHED,
        **NOT_FLOAT32,
        "other tensor": "another tensor",
        "first axis": "last axis alone",
        "all axes": "last axis alone",
        "dropped axis": "drops its axis",
        "vector": "not a single number",
        "large": "between 0 and 1e-3",
        "negative": "between 0 and 1e-3",
    },
)
def l2_normalization(g: Sketch) -> list[str]:
    rank = g.size(2, 4)
    x = g.operand((3,) * rank, float_type(g))
    axis = 0 if g.miss("first axis") else list(range(rank)) if g.miss("all axes") else g.choice(-1, rank - 1, [-1])
    squares = g.Square(g.Exp(x) if g.miss("other tensor") else x)
    total = g.Sum(squares, axis, keep_dims=not g.miss("dropped axis"))
    wrong = {"large": 0.01, "negative": -1e-6, "vector": [1e-6, 1e-5, 1e-4]}
    epsilon = next((value for name, value in wrong.items() if g.miss(name)), None) or g.choice(1e-12, 1e-3, 1e-6, None)
    smoothed = total if epsilon is None else commuted(g, g.choice("Maximum", "AddV2", "Add"), total, epsilon)
    result = g.RealDiv(x, g.Sqrt(smoothed)) if g.flag() else commuted(g, "Mul", x, g.Rsqrt(smoothed))
    return _results(g, result, total)


@pattern("identify_l2_pool", misses={**_FETCHED, **_ACTIVATED, **NOT_FLOAT32})
def l2_pool(g: Sketch) -> list[str]:
    squares = g.Square(image(g, 2, float_type(g)))
    if g.miss("activation"):
        return [g.Sqrt(pool(g, "lite.AveragePool", squares, activation="RELU_N1_TO_1"))]
    return _results(g, g.Sqrt(pool(g, "AvgPool", squares)), squares)


@pattern("identify_relu1", misses={**_FETCHED, **NOT_FLOAT32, "bounds": "not -1 and 1", "wide": "change the shape"})
def clamp_to_unit(g: Sketch) -> list[str]:
    high = 1.001 if g.miss("bounds") else [[1.0], [1.0]] if g.miss("wide") else g.choice(1.0, [1.0])
    clamps = [("Maximum", -1.0), ("Minimum", high)]
    (first, inner_bound), (second, outer_bound) = clamps[::-1] if g.flag() else clamps
    inner = commuted(g, first, g.operand([g.size(2, 6)], float_type(g)), inner_bound)
    return _results(g, commuted(g, second, inner, outer_bound), inner)


@pattern(
    "identify_prelu",
    misses={
        **NOT_FLOAT32,
        "tanh": "",
        "other tensor": "different tensors",
        "infinite": "not finite",
        "wide": "widens x",
    },
)
def parametric_relu(g: Sketch) -> str:
    x = g.operand((g.choice(2, None), 3), float_type(g))
    mirrored = g.op("Tanh" if g.miss("tanh") else "Neg", g.Sin(x) if g.miss("other tensor") else x)
    slope = np.inf if g.miss("infinite") else g.values((2, 1, 3) if g.miss("wide") else g.choice((3,), ()))
    return commuted(g, g.choice("AddV2", "Add"), g.Relu(x), commuted(g, "Mul", slope, g.Relu(mirrored)))


@pattern(
    "identify_dilated_conv",
    misses={
        **_FETCHED,
        "same": "pads, strides or is dilated",
        "blocks": "block shapes differ",
        "cropped": "more is cropped",
        "depthwise off": "identify_depthwise_conv is off",
    },
)
def atrous_convolution(g: Sketch) -> list[str]:
    rates = g.choice((2, 2), (2, 3), (3, 1))
    margins = g.choice([[0, 0], [0, 0]], [[rate, rate] for rate in rates], [[2 * rate, 0] for rate in rates])
    spare = [-(8 + sum(pair)) % rate for pair, rate in zip(margins, rates, strict=True)]
    paddings = [[before, after + extra] for (before, after), extra in zip(margins, spare, strict=True)]
    crops = [[margins[0][0] + 1 if g.miss("cropped") else 0, spare[0]], [0, spare[1]]]
    blocks = g.SpaceToBatchND(g.operand((g.choice(1, 2), 8, 8, 2)), rates, paddings)
    g.arguments["identify_depthwise_conv"] = not g.miss("depthwise off")
    op = "DepthwiseConv2dNative" if g.miss("depthwise off") or g.flag() else "Conv2D"
    conv = g.op(op, blocks, g.weights((3, 3, 2, 2)), strides=[1] * 4, padding="SAME" if g.miss("same") else "VALID")
    return _results(g, g.BatchToSpaceND(conv, (1, 1) if g.miss("blocks") else rates, crops), conv)


@pattern("identify_dilated_conv", misses={"other axis": "not the spatial one"})
def atrous_convolution_in_one_dimension(g: Sketch) -> str:
    axis, before = g.choice(1, 2), g.choice(0, 2, 4)
    blocks = g.SpaceToBatchND(g.operand((1, 6 if not g.miss("other axis") else 6 - before, 2)), [2], [[before, 0]])
    filters = g.weights((1, 3, 2, 3) if axis == 1 else (3, 1, 2, 3))
    conv = g.Conv2D(g.ExpandDims(blocks, axis), filters, strides=[1] * 4, padding="VALID")
    dropped = 3 - axis if g.miss("other axis") else g.choice(axis, axis - 4)
    return g.BatchToSpaceND(g.Squeeze(conv, squeeze_dims=[dropped]), [2], [[0, 0]])
