"""Patterns of the passes that calibrate a graph of lite ops, and put it on int8 kernels."""

from typing import Any

import numpy as np

from graphcheck.fuzz.patterns.lite_lowering import image, lite_layer, some_kind
from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, Range


def _in_int8(g: Sketch, tensor: str, reach: float) -> str:
    return g.annotate(tensor, range=Range(-reach, reach), storage=DType.int8)


@pattern("quantize", misses={"kept": "kept in float", "computed weights": "weights are computed"})
def int8_layer(g: Sketch) -> str:
    x = g.annotate(g.Sin(image(g, 2)), range=Range(-1, 1))
    if g.miss("computed weights"):
        weights = g.annotate(g.Sin(g.operand((3, 1, 1, 2))), range=Range(-1, 1))
        return _in_int8(g, g.op("lite.Conv", x, weights, [], padding="SAME"), 2)
    layer = _in_int8(g, lite_layer(g, x, 2, some_kind(g), activation=g.choice("NONE", "RELU"))[0], 16)
    return g.annotate(layer, storage=DType.float32) if g.miss("kept") else layer


@pattern("quantize")
def int8_op_on_two_grids(g: Sketch) -> str:
    x, y = (g.annotate(g.Sin(g.operand((2, 4, 4))), range=Range(-reach, reach)) for reach in (1, 1.5))
    op = g.choice("BatchMatMulV2", "ConcatV2", "Pack", "Maximum", "AddV2")
    operands = {"ConcatV2": ([x, y], 0), "Pack": ([x, y],)}.get(op, (x, y))
    return _in_int8(g, g.op(op, *operands), 4 if op == "BatchMatMulV2" else 2)


@pattern("choose_int8_storage", misses={"integers": ""})
def normalised_rows(g: Sketch) -> str:
    if g.miss("integers"):
        return g.Neg(g.operand((2, 4), "int32"))
    x = g.operand((2, 4))
    return g.Tanh(g.Mul(x, g.Rsqrt(g.AddV2(g.Mean(g.Square(x), [1], keep_dims=True), 1e-3))))


@pattern("measure_ranges", misses={"known": ""})
def tensors_to_measure(g: Sketch) -> str:
    g.needs_data = True
    x = g.operand((g.size(2, 4), 3))
    y = g.op(g.choice("Tanh", "Sin", "Neg"), x)
    for tensor in (x, y) if g.miss("known") else ():
        g.annotate(tensor, range=Range(-9, 9))
    return y


@pattern("narrow_ranges_by_error", misses={"scores": ""})
def range_with_room_to_spare(g: Sketch) -> str:
    g.needs_data = True
    y = g.annotate(g.Sin(g.operand((g.size(2, 4), 8))), range=Range(-4, g.choice(4, 8)))
    return g.Softmax(y) if g.miss("scores") else g.Neg(y)


@pattern("correct_biases", misses={"infinite": "not finite constants", "in float": ""})
def layer_on_positive_inputs(g: Sketch) -> str:
    g.needs_data = True
    n = g.choice(16, 2, 3, 4)
    x = g.AddV2(g.Sigmoid(image(g, n)), 1.0)
    kind, shape = g.choice(("FullyConnected", (n, n)), ("Conv", (n, 2, 1, n)), ("DepthwiseConv", (1, 3, 3, n)))
    weights = np.full(shape, np.inf, np.float32) if g.miss("infinite") else g.values(shape, -0.5, 0.5)
    attrs: dict[str, Any] = {} if kind == "FullyConnected" else {"padding": "VALID"}
    layer = g.op(f"lite.{kind}", x, weights, [g.weights([n])] * g.flag(), activation=g.choice("NONE", "RELU"), **attrs)
    return layer if g.miss("in float") else _in_int8(g, layer, 40)


_UNSCALABLE = {"fetched": "is an input or an output", "tanh": "cannot undo", "padded channels": "cannot undo"}


@pattern("equalize_channel_ranges", misses={**_UNSCALABLE, "even": "even enough", "relu1": "cannot scale"})
def uneven_channels(g: Sketch) -> list[str]:
    g.needs_data = True
    gains = np.array([1, 1, 1, 1] if g.miss("even") else [8, 0.05, 0.1, 0.03], np.float32)
    activation = "RELU_N1_TO_1" if g.miss("relu1") else g.choice("NONE", "RELU", "RELU6")
    weights = np.sign(g.values((4, 1, 1, 2))) * gains.reshape(4, 1, 1, 1)
    first = y = g.op("lite.Conv", image(g, 2), weights, [g.const(gains / 4)], padding="SAME", activation=activation)
    if g.miss("tanh"):
        y = g.Tanh(y)
    elif g.miss("padded channels"):
        y = g.Pad(y, [[0, 0], [0, 0], [0, 0], [0, 4]])
    elif g.flag():
        y = g.choice(g.Pad(y, [[0, 0], [0, 1], [1, 0], [0, 0]]), g.AddV2(y, g.LeakyRelu(y)))
    last, _ = lite_layer(g, y, 8 if g.miss("padded channels") else 4, "DepthwiseConv")
    return [last, first] if g.miss("fetched") else [last]
