"""Writing the ops and forms that TFLite lacks with those that it has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import DType, Node
from graphcheck.ir.signatures import signature_of
from graphcheck.ops.activation import SELU_ALPHA, SELU_SCALE
from graphcheck.ops.fake_quant import nudge
from graphcheck.passes.converter.lite_forms import require_float32, reshaped, sliding_attrs, transposed
from graphcheck.passes.converter.lowering import BATCH_NORMS
from graphcheck.passes.converter.lowering_back import Spelling, unfused_l2_normalization, unfused_prelu
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms.convolutions import require_windows_in_place

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_PLAIN_ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid")
_FLOOR_OF_L2 = ("MAXIMUM", float(np.float32(1e-12)))

_FORMULAS: dict[str, Callable[..., str]] = {
    "Reciprocal": lambda rw, x: rw.RealDiv(1, x),
    "Inv": lambda rw, x: rw.RealDiv(1, x),
    "DivNoNan": lambda rw, x, y: rw.SelectV2(rw.Equal(y, 0), 0, rw.RealDiv(x, y)),
    "MulNoNan": lambda rw, x, y: rw.SelectV2(rw.Equal(y, 0), 0, rw.Mul(x, y)),
    "ClipByValue": lambda rw, x, low, high: rw.Maximum(rw.Minimum(x, high), low),
    "Tan": lambda rw, x: rw.RealDiv(rw.Sin(x), rw.Cos(x)),
    "Softsign": lambda rw, x: rw.RealDiv(x, rw.AddV2(rw.Abs(x), 1)),
    "Softplus": lambda rw, x: rw.AddV2(rw.Relu(x), rw.Log1p(rw.Exp(rw.Neg(rw.Abs(x))))),
    "Selu": lambda rw, x: rw.Mul(rw.SelectV2(rw.Less(x, 0), rw.Mul(rw.Elu(x), SELU_ALPHA), x), SELU_SCALE),
    "L2Loss": lambda rw, x: rw.Mul(rw.Sum(rw.Square(rw.Reshape(x, [-1])), 0), 0.5),
    "OnesLike": lambda rw, x: rw.AddV2(rw.ZerosLike(x), 1),
}
_EXPANSIONS: dict[str, Spelling] = {}


def expands(*ops: str) -> Callable[[Spelling], Spelling]:
    """Register what stands for these ops in a TFLite model. It declines the forms that TFLite has."""

    def register(expansion: Spelling) -> Spelling:
        _EXPANSIONS.update(dict.fromkeys(ops, expansion))
        return expansion

    return register


@rule(fidelity=ROUNDING)
def expand_for_tflite(node: Node, rw: Rewriter) -> Replacement:
    """An op or a form of it that TFLite lacks, such as NCHW or another L2 epsilon -> ops that TFLite has."""
    rw.match(node.op in _EXPANSIONS)
    return _EXPANSIONS[node.op](node, rw)


@expands(*_FORMULAS)
def _formula(node: Node, rw: Rewriter) -> str:
    require_float32(node, rw)
    return _FORMULAS[node.op](rw, *node.inputs)


@expands("Log1p")
def _log1p(node: Node, rw: Rewriter) -> str:
    """The second term puts back what rounding 1 + x lost, which is all of a small x."""
    require_float32(node, rw)
    x = node.inputs[0]
    rounded = rw.AddV2(x, 1)
    lost = rw.SelectV2(rw.Less(rw.Abs(x), 0.5), rw.RealDiv(rw.Sub(x, rw.Sub(rounded, 1)), rounded), 0)
    return rw.AddV2(rw.Log(rounded), lost)


@expands("Size")
def _size(node: Node, rw: Rewriter) -> str:
    return rw.Prod(rw.Shape(*node.inputs, out_type=node["out_type"]), 0)


@expands("ShapeN")
def _shapes(node: Node, rw: Rewriter) -> list[str]:
    return [rw.Shape(tensor, out_type=node["out_type"]) for tensor in node.inputs]


@expands("AddN")
def _sum_of_one(node: Node, rw: Rewriter) -> str:
    rw.match(len(node.inputs) == 1)
    return node.inputs[0]


@expands("Square")
def _integer_square(node: Node, rw: Rewriter) -> str:
    rw.match(node["T"] in (DType.int32, DType.int64))
    return rw.Mul(*node.inputs, *node.inputs)


@expands("_FusedConv2D", "_FusedDepthwiseConv2dNative", "_FusedMatMul")
def _fused_by_grappler(node: Node, rw: Rewriter) -> str:
    first, *later = node["fused_ops"] or ("",)
    rw.match(first == "BiasAdd" and len(node.inputs) == 3 and not node.get("padding_list"))
    rw.require(set(later) <= set(_PLAIN_ACTIVATIONS), "it fuses more than a bias and an activation")
    y = _with_attrs_of(node, node.op.removeprefix("_Fused"), node.inputs[:2], rw)
    y = rw.BiasAdd(y, reshaped(node.inputs[2], [-1], rw), data_format=node.get("data_format", "NHWC"))
    for op in later:
        y = rw.LeakyRelu(y, alpha=node["leakyrelu_alpha"]) if op == "LeakyRelu" else rw.op(op, y)
    return y


@expands("FusedPadConv2D", "FusedResizeAndPadConv2D")
def _fused_with_padding(node: Node, rw: Rewriter) -> str:
    require_float32(node, rw)
    x, *size, paddings, filters = node.inputs
    if size:
        x = rw.ResizeBilinear(x, *size, align_corners=node["resize_align_corners"])
    x = rw.MirrorPad(x, paddings, mode=node["mode"])
    rw.require(rw.dims(x)[0] == 1, "TensorFlow's fused kernel repeats the first image; fix the batch size at 1")
    require_windows_in_place(node, x, filters, rw)
    return _with_attrs_of(node, "Conv2D", [x, filters], rw)


def _with_attrs_of(node: Node, op: str, operands: Sequence[str], rw: Rewriter) -> str:
    signature = signature_of(op)
    return rw.op(op, *operands, **{k: v for k, v in node.all_attrs.items() if signature and k in signature.attrs})


@expands("BiasAdd", "BiasAddV1")
def _bias_add(node: Node, rw: Rewriter) -> str:
    x, bias = node.inputs
    rw.match(not node["T"].name.startswith("q"))
    if node.get("data_format") == "NCHW":
        bias = reshaped(bias, (-1, *[1] * (len(rw.dims(x)) - 2)), rw)
    return rw.AddV2(x, bias)


@expands("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "DepthToSpace", "SpaceToDepth")
def _plain_layout(node: Node, rw: Rewriter) -> str:
    x, *others = node.inputs
    if node["data_format"] == "NCHW":
        lists = {name: node[name] for name in ("ksize", "strides", "dilations", "explicit_paddings") if node.get(name)}
        moved: dict[str, Any] = {
            name: tuple(np.reshape(each, (4, -1))[list(_TO_LAST)].ravel().tolist()) for name, each in lists.items()
        }
        return rw.Transpose(rw.copy(node, [rw.Transpose(x, _TO_LAST), *others], data_format="NHWC", **moved), _TO_FIRST)
    rw.match(others and node["padding"] == "EXPLICIT")
    padded = rw.Pad(x, np.reshape(node["explicit_paddings"], (4, 2)).astype(np.int32))
    return rw.copy(node, [padded, *others], padding="VALID", explicit_paddings=None)


@expands("MaxPoolV2")
def _max_pool_v2(node: Node, rw: Rewriter) -> str:
    ksize, strides = (tuple(rw.constant(tensor).tolist()) for tensor in node.inputs[1:])
    return rw.copy(node, node.inputs[:1], op="MaxPool", ksize=ksize, strides=strides)


@expands("Conv2DBackpropInput")
def _transposed_convolution(node: Node, rw: Rewriter) -> str:
    (sizes, filters, x), attrs = node.inputs, sliding_attrs(node, rw)
    rw.require(set(attrs.pop("dilations")) == {1}, "it is dilated")
    rw.require(rw.dims(sizes) == (4,), "input_sizes does not have all four sizes")
    return rw.op("lite.TransposeConv", sizes, transposed(filters, (2, 0, 1, 3), rw), x, **attrs)


@expands(*BATCH_NORMS)
def _batch_norm(node: Node, rw: Rewriter) -> str:
    """For statistics that are computed, or taken from the batch."""
    require_float32(node, rw)
    x, layout = node.inputs[0], node["data_format"]
    axes = [axis for axis, letter in enumerate(layout) if letter != "C"]

    def along_channels(vector: str) -> str:
        return reshaped(vector, (-1, *[1] * (len(layout) - 1 - layout.index("C"))), rw)

    training = node["is_training"]
    centred = rw.Sub(x, rw.Mean(x, axes, keep_dims=True) if training else along_channels(node.inputs[3]))
    variance = rw.Mean(rw.Square(centred), axes, keep_dims=True) if training else along_channels(node.inputs[4])
    factor = rw.Mul(along_channels(node.inputs[1]), rw.Rsqrt(rw.AddV2(variance, node["epsilon"])))
    return rw.AddV2(rw.Mul(centred, factor), along_channels(node.inputs[2]))


@expands("FakeQuantWithMinMaxArgs")
def _narrow_fake_quant(node: Node, rw: Rewriter) -> str:
    """The same grid is the full range of a wider FakeQuant whose lowest code is never reached."""
    rw.match(node["narrow_range"])
    grid = nudge(node["min"], node["max"], node["num_bits"], True)
    clamped = rw.Maximum(*node.inputs, grid.low)
    return rw.copy(node, [clamped], min=float(grid.low - grid.scale), max=float(grid.high), narrow_range=False)


@expands("lite.L2Normalization")
def _l2_normalization(node: Node, rw: Rewriter) -> Replacement:
    shape = rw.static(node.name).shape
    rw.match((node["form"], node["epsilon"]) != _FLOOR_OF_L2 or shape is None or len(shape) > 4)
    return unfused_l2_normalization(node, rw)


@expands("lite.PRelu")
def _prelu(node: Node, rw: Rewriter) -> Replacement:
    shape = rw.static(node.name).shape
    rw.match(shape is None or len(shape) > 4 or shape != rw.static(node.inputs[0]).shape)
    return unfused_prelu(node, rw)


@expands("ResizeBilinear")
def _resize_bilinear(node: Node, rw: Rewriter) -> str:
    """TensorFlow's result is float32 whatever the image's type, and TFLite's has the image's type."""
    rw.match(node["T"] is not DType.float32)
    return rw.copy(node, [rw.Cast(node.inputs[0], DstT=DType.float32), node.inputs[1]], T=DType.float32)
