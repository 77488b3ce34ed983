"""Turning float lite ops back into TensorFlow's, so that a GraphDef can hold them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcheck.errors import UnsupportedError
from graphcheck.fidelity import ROUNDING
from graphcheck.ir import DType, Node
from graphcheck.ops.lite.pointwise import GELU_CUBIC
from graphcheck.ops.lite.quantized import FLOAT_OP
from graphcheck.passes.converter.lite_forms import activated, reshaped, transposed
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms import convolutions

Spelling = Callable[[Node, Rewriter], Replacement]

_SPELLINGS: dict[str, Spelling] = {}
_ARITHMETIC = {"lite.Add": "AddV2", "lite.Sub": "Sub", "lite.Mul": "Mul", "lite.Div": "RealDiv"}


def in_tensorflow(*ops: str) -> Callable[[Spelling], Spelling]:
    """Register how these lite ops are written in TensorFlow ops, or in lite ops that are."""

    def register(spelling: Spelling) -> Spelling:
        _SPELLINGS.update(dict.fromkeys(ops, spelling))
        return spelling

    return register


@rule(fidelity=ROUNDING)
def lower_lite_ops(node: Node, rw: Rewriter) -> Replacement:
    """A float lite op -> the TensorFlow ops that compute it."""
    if node.op in FLOAT_OP or node.op in ("lite.Quantize", "lite.Dequantize"):
        raise UnsupportedError(
            f"node {node.name!r} ({node.op}) is a quantized lite op, which a GraphDef cannot hold; "
            "convert the model to .tflite with `graphcheck convert --quantize`"
        )
    rw.match(node.op in _SPELLINGS)
    return _SPELLINGS[node.op](node, rw)


def _window(node: Node) -> dict[str, Any]:
    steps = {name: (1, *node[name], 1) for name in ("ksize", "strides", "dilations") if node.get(name)}
    return {"padding": node["padding"], **steps}


def _finished(y: str, node: Node, rw: Rewriter) -> str:
    return activated(rw.BiasAdd(y, node.inputs[2]) if node["N"] else y, node["activation"], rw)


def size_of(tensor: str, axis: int, rw: Rewriter) -> int | str:
    shape = rw.static(tensor).shape
    return (shape and shape[axis]) or rw.GatherV2(rw.Shape(tensor), axis, 0)


def reshaped_to(tensor: str, sizes: list[int | str], rw: Rewriter) -> str:
    known = [size for size in sizes if isinstance(size, int)]
    return reshaped(tensor, known, rw) if known == sizes else rw.Reshape(tensor, rw.Pack(sizes, T=DType.int32))


@in_tensorflow("lite.Conv")
def _conv(node: Node, rw: Rewriter) -> str:
    return _finished(rw.Conv2D(node.inputs[0], transposed(node.inputs[1], (1, 2, 3, 0), rw), **_window(node)), node, rw)


@in_tensorflow("lite.DepthwiseConv")
def _depthwise_conv(node: Node, rw: Rewriter) -> str:
    (x, weights), window = node.inputs[:2], _window(node)
    # TensorFlow's CPU kernel has no dilation, so the gaps go into a constant filter.
    if set(node["dilations"]) != {1} and (taps := rw.find_constant(weights)) is not None:
        weights = rw.const(convolutions.spread_taps(taps[0], np.array(node["dilations"]))[None])
        del window["dilations"]
    filters = reshaped_to(weights, [size_of(weights, 1, rw), size_of(weights, 2, rw), size_of(x, 3, rw), -1], rw)
    return _finished(rw.DepthwiseConv2dNative(x, filters, **window), node, rw)


@in_tensorflow("lite.TransposeConv")
def _transpose_conv(node: Node, rw: Rewriter) -> str:
    sizes, weights, x = node.inputs
    return rw.Conv2DBackpropInput(sizes, transposed(weights, (1, 2, 0, 3), rw), x, **_window(node))


@in_tensorflow("lite.FullyConnected")
def _fully_connected(node: Node, rw: Rewriter) -> str:
    x, weights = node.inputs[:2]
    depth = size_of(weights, 1, rw)
    rows = x if (rw.static(x).shape or ())[1:] == (depth,) else reshaped_to(x, [-1, depth], rw)
    return _finished(rw.MatMul(rows, weights, transpose_b=True), node, rw)


@in_tensorflow(*_ARITHMETIC)
def _arithmetic(node: Node, rw: Rewriter) -> str:
    return activated(rw.op(_ARITHMETIC[node.op], *node.inputs), node["activation"], rw)


@in_tensorflow("lite.AveragePool", "lite.MaxPool")
def _pool(node: Node, rw: Rewriter) -> str:
    op = "MaxPool" if node.op == "lite.MaxPool" else "AvgPool"
    return activated(rw.op(op, *node.inputs, **_window(node)), node["activation"], rw)


@in_tensorflow("lite.L2Pool")
def _l2_pool(node: Node, rw: Rewriter) -> str:
    return activated(rw.Sqrt(rw.AvgPool(rw.Square(*node.inputs), **_window(node))), node["activation"], rw)


@in_tensorflow("lite.L2Normalization")
def unfused_l2_normalization(node: Node, rw: Rewriter) -> str:
    total = rw.Sum(rw.Square(*node.inputs), -1, keep_dims=True)
    if node["form"] != "NONE":
        total = rw.op("AddV2" if node["form"] == "ADD" else "Maximum", total, node["epsilon"])
    return rw.Mul(*node.inputs, rw.Rsqrt(total))


@in_tensorflow("lite.Relu1")
def _relu1(node: Node, rw: Rewriter) -> str:
    return rw.Minimum(rw.Maximum(*node.inputs, -1), 1)


@in_tensorflow("lite.PRelu")
def unfused_prelu(node: Node, rw: Rewriter) -> str:
    x, alpha = node.inputs
    return rw.AddV2(rw.Relu(x), rw.Mul(alpha, rw.Minimum(x, 0)))


@in_tensorflow("lite.HardSwish")
def _hard_swish(node: Node, rw: Rewriter) -> str:
    return rw.RealDiv(rw.Mul(*node.inputs, rw.Relu6(rw.AddV2(*node.inputs, 3))), 6)


@in_tensorflow("lite.Gelu")
def _gelu(node: Node, rw: Rewriter) -> str:
    x = node.inputs[0]
    if not node["approximate"]:
        return rw.Mul(rw.Mul(x, 0.5), rw.Erfc(rw.Mul(x, -math.sqrt(0.5))))
    cubic = rw.AddV2(x, rw.Mul(rw.Mul(rw.Square(x), x), GELU_CUBIC))
    return rw.Mul(rw.Mul(x, 0.5), rw.AddV2(rw.Tanh(rw.Mul(cubic, math.sqrt(2 / math.pi))), 1))
