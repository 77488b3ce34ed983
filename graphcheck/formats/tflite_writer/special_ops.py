"""The ops whose operands or options take another form in TFLite."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcheck.errors import UnsupportedError
from graphcheck.formats.tflite_writer.subgraph import Subgraph
from graphcheck.formats.tflite_writer.writer import writes
from graphcheck.ir import DType, Node
from graphcheck.ops.lite.quantized import FLOAT_OP, INTEGER_OP, conversion_grid

_POOLS = {
    **dict.fromkeys(("AvgPool", "lite.AveragePool"), "AVERAGE_POOL_2D"),
    **dict.fromkeys(("MaxPool", "lite.MaxPool"), "MAX_POOL_2D"),
    "lite.L2Pool": "L2_POOL_2D",
}
_AUDIO_OPTIONS = {
    "AudioSpectrogram": ("window_size", "stride", "magnitude_squared"),
    "Mfcc": ("upper_frequency_limit", "lower_frequency_limit", "filterbank_channel_count", "dct_coefficient_count"),
}


def _require(condition: object, form: str) -> None:
    if not condition:
        raise UnsupportedError(form)


@writes("Const")
def _constant(node: Node, out: Subgraph) -> None:
    """It is stored when an operator first reads it."""


@writes("Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape", "CheckNumerics")
@writes("CheckNumericsV2", "PlaceholderWithDefault", "Print")
def _same_tensor(node: Node, out: Subgraph) -> None:
    for tensor, source in zip(node.outputs, node.inputs, strict=False):
        out.alias(tensor, source)


@writes(INTEGER_OP["Identity"])
def _requantize(node: Node, out: Subgraph) -> None:
    if len({*zip(node["scales"], node["zero_points"], strict=True)}) == 1:
        _same_tensor(node, out)
    else:
        out.emit("QUANTIZE", node.inputs, node.outputs)


@writes("lite.Quantize", "lite.Dequantize")
def _conversion(node: Node, out: Subgraph) -> None:
    encodes = node.op == "lite.Quantize"
    out.emit("QUANTIZE" if encodes else "DEQUANTIZE", node.inputs, node.outputs)
    grid = conversion_grid(node.all_attrs)
    out.quantized(node.name if encodes else node.inputs[0], grid.scale, grid.zero_point, grid.axis)


def _spatial(node: Node, name: str) -> Sequence[int]:
    """A TensorFlow op also has entries for the batch and the channels."""
    sizes: Sequence[int] = node[name]
    if len(sizes) == 2:
        return sizes
    _require(node["data_format"].endswith("C") and sizes[0] == sizes[-1] == 1, "across the channels")
    return sizes[1:-1]


def _sliding(node: Node) -> dict[str, Any]:
    _require(node["padding"] != "EXPLICIT", "with explicit padding")
    fields = {"padding": node["padding"]}
    for name, field in (("strides", "stride{}"), ("dilations", "dilation{}Factor")):
        if node.get(name):
            fields |= zip(map(field.format, "WHD"), reversed(_spatial(node, name)), strict=False)
    return fields | ({"fusedActivationFunction": node["activation"]} if node.get("activation") else {})


@writes("lite.Conv")
def _conv(node: Node, out: Subgraph) -> None:
    _require(node["N"], "without a bias")
    out.emit("CONV_2D", node.inputs, node.outputs, "Conv2DOptions", **_sliding(node))


@writes("lite.DepthwiseConv")
def _depthwise_conv(node: Node, out: Subgraph) -> None:
    inner, outer = ((out.static(tensor).shape or (None,))[-1] for tensor in node.inputs[:2])
    fields = {**_sliding(node), "depthMultiplier": outer // inner if inner and outer else 0}
    out.emit("DEPTHWISE_CONV_2D", node.inputs, node.outputs, "DepthwiseConv2DOptions", **fields)


@writes("lite.TransposeConv")
def _transpose_conv(node: Node, out: Subgraph) -> None:
    out.emit("TRANSPOSE_CONV", node.inputs, node.outputs, "TransposeConvOptions", **_sliding(node))


@writes("Conv3D")
def _conv_3d(node: Node, out: Subgraph) -> None:
    out.emit("CONV_3D", [*node.inputs, None], node.outputs, "Conv3DOptions", **_sliding(node))


@writes("lite.FullyConnected")
def _fully_connected(node: Node, out: Subgraph) -> None:
    _require(node["N"] or node.get("Tresult") is not DType.int16, "with a 16-bit result and no bias")
    inputs, outputs = [*node.inputs, None][:3], node.outputs
    fields: dict[str, Any] = {"fusedActivationFunction": node["activation"]}
    if node.get("shuffled"):
        fields |= {"weightsFormat": "SHUFFLED4x16INT8"}
        outputs.append(out.scratch(f"{node.name}/workspace", DType.uint8, out.static(node.inputs[0]).shape))
    out.emit("FULLY_CONNECTED", inputs, outputs, "FullyConnectedOptions", **fields)


@writes(*_POOLS)
def _pool(node: Node, out: Subgraph) -> None:
    height, width = _spatial(node, "ksize")
    fields = {"filterHeight": height, "filterWidth": width, **_sliding(node)}
    out.emit(_POOLS[FLOAT_OP.get(node.op, node.op)], node.inputs, node.outputs, "Pool2DOptions", **fields)


@writes("lite.L2Normalization")
def _l2_normalization(node: Node, out: Subgraph) -> None:
    _require(node["form"] == "MAXIMUM" and node["epsilon"] == float(np.float32(1e-12)), "with this epsilon")
    out.emit("L2_NORMALIZATION", node.inputs, node.outputs, "L2NormOptions")


@writes("Softmax")
def _softmax(node: Node, out: Subgraph) -> None:
    out.emit("SOFTMAX", node.inputs, node.outputs, "SoftmaxOptions", beta=1.0)


@writes("ConcatV2")
def _concat(node: Node, out: Subgraph) -> None:
    axis = int(out.value(node.inputs[-1], "an axis").item())
    out.emit("CONCATENATION", node.inputs[:-1], node.outputs, "ConcatenationOptions", axis=axis)


@writes("GatherV2")
def _gather(node: Node, out: Subgraph) -> None:
    axis = int(out.value(node.inputs[-1], "an axis").item())
    out.emit("GATHER", node.inputs[:-1], node.outputs, "GatherOptions", axis=axis, batchDims=node["batch_dims"])


@writes(*_AUDIO_OPTIONS)
def _audio(node: Node, out: Subgraph) -> None:
    """LiteRT ships these two as custom ops, which read every option as a whole number."""
    options = {name: node[name] for name in _AUDIO_OPTIONS[node.op]}
    _require(all(value == int(value) for value in options.values()), "with a fractional frequency limit")
    whole = {name: value if isinstance(value, bool) else int(value) for name, value in options.items()}
    out.emit_custom(node.op, node.inputs, node.outputs, **whole)
