"""Passes that turn TensorFlow's layers into lite ops, or into plainer ops."""

import math

import numpy as np

from graphcheck.fidelity import EXACT, ROUNDING
from graphcheck.ir import FLOATS, Attrs, DType, Node
from graphcheck.ops.lite.layers import OUTPUT_AXIS, POOLS
from graphcheck.ops.lite.pointwise import ACTIVATION_OPS
from graphcheck.ops.lite.quantized import FLOAT_OP, INTEGER_OP
from graphcheck.passes.converter.lite_forms import (
    AFFINE,
    LITE_ARITHMETIC,
    activated,
    require_float32,
    reshaped,
    sliding_attrs,
    transposed,
)
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms import batch_norms

BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
WITH_ACTIVATION = frozenset({*AFFINE, *POOLS, *LITE_ARITHMETIC.values()})

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_MOST_UNROLLED = 64


@rule(roots={"AddN"}, fidelity=EXACT, aliases=("ConvertTrivialAddNToAdd",))
def convert_trivial_addn_to_add(node: Node, rw: Rewriter) -> Replacement:
    """AddN(a, b) -> a + b."""
    rw.require(len(node.inputs) == 2, "it does not have exactly two inputs")
    rw.match(node["T"].numpy.kind != "O" and not node["T"].name.startswith("q"))
    return rw.AddV2(*node.inputs)


@rule(roots={"Concat", "ConcatV2"}, fidelity=EXACT, aliases=("ResolveTensorFlowConcat",))
def resolve_tensorflow_concat(node: Node, rw: Rewriter) -> Replacement:
    """Concat or ConcatV2 -> ConcatV2 whose axis is an int32 literal that is not negative."""
    *parts, stated = node.inputs if node.op == "ConcatV2" else (*node.inputs[1:], node.inputs[0])
    value = rw.constant(stated)
    rw.match(value.size == 1)
    axis = int(value.item())
    is_literal = rw.find_producer(stated, "Const") and value.dtype == np.int32 and value.ndim == 0
    rw.match(node.op == "Concat" or not is_literal or axis < 0)
    return rw.ConcatV2(parts, axis + len(rw.dims(parts[0])) if axis < 0 else axis)


def lite_convolution(op: str, x: str, filters: str, attrs: Attrs, rw: Rewriter) -> str:
    """The lite op for TensorFlow's `op`, from filters in TensorFlow's order."""
    shape = rw.static_shape(filters)
    rw.match(len(shape) == 4)
    if op == "Conv2D":
        return rw.op("lite.Conv", x, transposed(filters, (3, 0, 1, 2), rw), [], **attrs)
    return rw.op("lite.DepthwiseConv", x, reshaped(filters, (1, *shape[:2], shape[2] * shape[3]), rw), [], **attrs)


@rule(roots=_CONVOLUTIONS, fidelity=ROUNDING, aliases=("ResolveReorderAxes",))
def resolve_reorder_axes(node: Node, rw: Rewriter) -> Replacement:
    """conv(x, constant) -> a lite convolution, with its filter stored as OHWI (depthwise: 1HWO)."""
    rw.constant(node.inputs[1])
    return lite_convolution(node.op, node.inputs[0], node.inputs[1], sliding_attrs(node, rw), rw)


@rule(roots=_CONVOLUTIONS, fidelity=ROUNDING, aliases=("ConvertReorderAxes",))
def convert_reorder_axes(node: Node, rw: Rewriter) -> Replacement:
    """conv(x, w) -> a lite convolution of x and Transpose(w) (depthwise: Reshape), for a computed filter."""
    rw.match(rw.find_constant(node.inputs[1]) is None)
    return lite_convolution(node.op, node.inputs[0], node.inputs[1], sliding_attrs(node, rw), rw)


@rule(roots={"MatMul"}, fidelity=ROUNDING, aliases=("ResolveTensorFlowMatMul",))
def resolve_tensorflow_matmul(node: Node, rw: Rewriter) -> Replacement:
    """MatMul(x, w) -> FullyConnected(x, Transpose(w)), which also stands for a Reshape of x to rows."""
    x, weights = node.inputs
    require_float32(node, rw)
    shape = rw.static_shape(weights)
    rw.match(len(shape) == 2)
    rw.require(0 not in shape, "the weights are empty")
    if node["transpose_a"]:
        x = transposed(x, (1, 0), rw)
    elif reshape := rw.find_producer(x, "Reshape"):
        # MatMul takes only a matrix with rows as long as the weights', and that is how FullyConnected reads x.
        x = x if rw.annotation(x).range else reshape.inputs[0]
    return rw.op("lite.FullyConnected", x, weights if node["transpose_b"] else transposed(weights, (1, 0), rw), [])


@rule(roots={"BatchMatMul", "BatchMatMulV2"}, fidelity=ROUNDING, aliases=("UnrollBatchMatMul",))
def unroll_batch_matmul(node: Node, rw: Rewriter) -> Replacement:
    """BatchMatMul(a, b) -> Reshape(Pack(MatMul(a[i], b[i]) for each i))."""
    rw.require(node["T"] in FLOATS, f"it multiplies {node['T']}, not floats")
    shapes = [rw.static_shape(tensor) for tensor in node.inputs]
    result = rw.static_shape(node.name)
    rw.require(0 < math.prod(result[:-2]) <= _MOST_UNROLLED, f"it is not 1 to {_MOST_UNROLLED} products")

    def matrices(tensor: str, shape: tuple[int, ...]) -> list[str]:
        count = math.prod(shape[:-2])
        if count == 1:
            listed = [reshaped(tensor, shape[-2:], rw)]
        else:
            listed = rw.outputs(rw.Unpack(reshaped(tensor, (count, *shape[-2:]), rw), num=count))
        return [listed[at] for at in np.broadcast_to(np.arange(count).reshape(shape[:-2]), result[:-2]).ravel()]

    pairs = zip(*map(matrices, node.inputs, shapes), strict=True)
    products = [rw.MatMul(a, b, transpose_a=node["adj_x"], transpose_b=node["adj_y"]) for a, b in pairs]
    return rw.Reshape(rw.Pack(products), result)


@rule(roots=AFFINE, fidelity=EXACT, aliases=("EnsureBiasVectors",))
def ensure_bias_vectors(node: Node, rw: Rewriter) -> Replacement:
    """affine(x, w) -> affine(x, w, zeros)."""
    rw.match(node["N"] == 0)
    channels = rw.static_shape(node.inputs[1])[OUTPUT_AXIS[node.op]]
    # -0.0 is the number that adding leaves every float alone, both zeros included.
    bias = rw.const(np.full(channels, -0.0), node["T"], name=f"{node.name}/bias")
    return rw.copy(node, [*node.inputs, bias], N=1)


@rule(roots={"lite.Conv"}, fidelity=ROUNDING, aliases=("ConvertPureConvToDepthwise",))
def convert_pure_conv_to_depthwise(node: Node, rw: Rewriter) -> Replacement:
    """Conv(x, w) -> DepthwiseConv(x, Transpose(w)), where x has one channel."""
    x, weights, *bias = node.inputs
    rw.match(rw.static(x).shape and rw.dims(x)[-1] == 1)
    rw.constant(weights)
    rw.require(len(set(node["strides"])) == 1, "the strides differ")
    rw.require(set(node["dilations"]) == {1}, "it is dilated")
    return rw.copy(node, [x, transposed(weights, (3, 1, 2, 0), rw), *bias], op="lite.DepthwiseConv")


@rule(
    roots={*BATCH_NORMS, "BatchNormWithGlobalNormalization"}, fidelity=ROUNDING, aliases=("ResolveBatchNormalization",)
)
def resolve_batch_normalization(node: Node, rw: Rewriter) -> Replacement:
    """BatchNorm(x) -> x * m + (offset - mean * m), where m = scale / sqrt(variance + epsilon)."""
    rw.require(not node.get("is_training"), "it is in training mode, so its statistics come from the batch")
    rw.require(node["T"] in (DType.float32, DType.float64), f"{node['T']} would be rounded twice")
    layout = node.get("data_format", "NHWC")
    shape = (-1, *[1] * (len(layout) - 1 - layout.index("C")))
    scale, offset = (each.reshape(shape) for each in batch_norms.scale_and_offset(node, rw))
    rw.require(np.isfinite([scale, offset]).all(), "the scale or the offset is not finite")
    return rw.AddV2(rw.Mul(node.inputs[0], scale), offset)


@rule(
    roots=WITH_ACTIVATION | {INTEGER_OP[name] for name in WITH_ACTIVATION if name in INTEGER_OP},
    fidelity=EXACT,
    aliases=("UnfuseActivationFunctions",),
)
def unfuse_activation_functions(node: Node, rw: Rewriter) -> Replacement:
    """op(x, activation=f) -> f(op(x))."""
    activation = node["activation"]
    rw.match(activation != "NONE")
    bare = rw.copy(node, activation="NONE")
    if node.op not in FLOAT_OP:
        return activated(bare, activation, rw)
    rw.annotate(bare, quantization=rw.annotation(node.name).quantization)
    grids = {name: node[name][-1:] * 2 for name in ("scales", "zero_points")}
    return rw.op(INTEGER_OP[ACTIVATION_OPS[activation]], [bare], Tresult=node["Tresult"], T=DType.float32, **grids)


@rule(roots={"lite.Conv"}, fidelity=ROUNDING, aliases=("CreateIm2colArrays",))
def create_im2col_arrays(node: Node, rw: Rewriter) -> Replacement:
    """Conv(x, w) -> Reshape(FullyConnected(ExtractImagePatches(x), w as rows))."""
    x, weights, *bias = node.inputs
    channels, *taps, depth = rw.static_shape(weights)
    rw.require({*taps, *node["strides"], *node["dilations"]} != {1}, "its patches would be its input")
    rw.require(rw.dims(x)[-1] == depth, "it may be grouped")
    sizes = rw.dims(node.name)[1:3]
    rw.require(all(sizes), "the height and width are not static")
    window = {"ksizes": taps, "strides": node["strides"], "rates": node["dilations"]}
    patches = rw.ExtractImagePatches(x, padding=node["padding"], **{k: (1, *v, 1) for k, v in window.items()})
    rows = reshaped(weights, (channels, math.prod(taps) * depth), rw)
    dense = rw.op("lite.FullyConnected", patches, rows, bias, activation=node["activation"])
    return rw.Reshape(dense, (-1, *sizes, channels))


@rule(roots={"lite.FullyConnected"}, fidelity=ROUNDING, aliases=("DropIm2colArrays",))
def drop_im2col_arrays(node: Node, rw: Rewriter) -> Replacement:
    """FullyConnected(ExtractImagePatches(x), w) -> Reshape(Conv(x, w as a filter))."""
    _, weights, *bias = node.inputs
    patches = rw.producer(node.inputs[0], "ExtractImagePatches")
    channels, width = rw.static_shape(weights)
    rw.require(rw.dims(patches.name)[-1] == width, "a row of the weights is not as long as a patch")
    rw.require_private(patches)
    taps = patches["ksizes"][1:3]
    filters = reshaped(weights, (channels, *taps, width // math.prod(taps)), rw)
    window = {"strides": patches["strides"][1:3], "dilations": patches["rates"][1:3], "padding": patches["padding"]}
    conv = rw.op("lite.Conv", patches.inputs[0], filters, bias, activation=node["activation"], **window)
    return rw.Reshape(conv, (-1, channels))
