"""Lite ops on integer codes, where real = scale * (code - zero_point).

`lite.QuantizedConv` and its kin are defined by their float op: decode, compute in float64, round once. LiteRT's
fixed-point kernels come within a step of that. Each keeps its float op's attributes, and has a scale and a zero
point for every operand and then one for its results. An operand that holds no codes has the scale 0. Weights
may have `channel_scales` instead, one for each output channel, and the bias then has those times the input's scale.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphcheck.ir import Array, DType, Node, Quantization
from graphcheck.ir.signatures import declare
from graphcheck.ops.inference import as_outputs
from graphcheck.ops.lite.layers import OUTPUT_AXIS
from graphcheck.ops.registry import ELEMENTWISE, OPS, Keyworded, op
from graphcheck.ops.resizing import resize_bilinear
from graphcheck.ops.static import Static, same_as_input

_SELECTING = """
    Identity Reshape Squeeze ExpandDims Transpose Slice StridedSlice Split SplitV Unpack Gather GatherV2 Pad MirrorPad
    Tile SpaceToDepth DepthToSpace SpaceToBatchND BatchToSpaceND ResizeBilinear ResizeNearestNeighbor Max Min
    MaxPool AvgPool lite.MaxPool lite.AveragePool
"""
_RESCALING = """
    lite.Conv lite.DepthwiseConv lite.FullyConnected lite.Add lite.Sub lite.Mul Add AddV2 Sub Mul ConcatV2 Mean
    Relu Relu6 lite.Relu1 lite.PRelu lite.HardSwish LeakyRelu Minimum Maximum
    Sigmoid Tanh Softmax LogSoftmax lite.L2Normalization
"""
KEEP_THE_GRID = frozenset(_SELECTING.split())
"""Their integer kernels need the same parameters on the result as on the operand."""
_INT8_KERNELS = "lite.TransposeConv lite.Gelu MatMul BatchMatMul BatchMatMulV2 Pack ReverseV2 Sum Elu"
INT8_ONLY = frozenset(_INT8_KERNELS.split())
CHANNEL_AXIS: Mapping[str, int] = {**OUTPUT_AXIS, "lite.TransposeConv": 0}
"""The layers whose second operand is weights, and the axis along which those can have a scale for each channel."""


def _integer_name(name: str) -> str:
    # TensorFlow's MaxPool and the lite one differ in their attributes, so they cannot share a name.
    return f"lite.Quantized{name.removeprefix('lite.')}" if name.startswith("lite.") else f"lite.Quantized.{name}"


INTEGER_OP: Mapping[str, str] = {
    name: _integer_name(name) for name in (_SELECTING + _RESCALING + _INT8_KERNELS).split()
}
FLOAT_OP: Mapping[str, str] = {integer: name for name, integer in INTEGER_OP.items()}

_OWN_ATTRS = ("Tcodes", "Tresult", "results", "scales", "zero_points", "channel_scales", "shuffled")
_WITHOUT_CONTEXT = {"ResizeBilinear": Keyworded(resize_bilinear)}
_BLOCK = (4, 16)


def grid_of(scale: float, zero_point: int, dtype: DType) -> Quantization:
    limits = np.iinfo(dtype.numpy)
    return Quantization(float(np.float32(scale)), zero_point, int(limits.min), int(limits.max))


def channel_grid(scales: Sequence[float] | Array, axis: int, dtype: DType = DType.int8) -> Quantization:
    """Symmetric, so that the lowest code is not used."""
    highest = int(np.iinfo(dtype.numpy).max)
    return Quantization(np.asarray(scales, np.float32), 0, -highest, highest, axis)


def bias_scales(input_scale: float, channel_scales: Sequence[float]) -> Array:
    return np.asarray(np.float32(input_scale) * np.asarray(channel_scales, np.float32))


def operand_grids(name: str, attrs: Mapping[str, Any]) -> list[Quantization | None]:
    """Of the integer form of the float op `name`."""
    stated = zip(attrs["scales"], attrs["zero_points"], attrs["Tcodes"], strict=False)
    grids = [grid_of(scale, zero, dtype) if scale else None for scale, zero, dtype in stated]
    if channels := attrs["channel_scales"]:
        grids[1] = channel_grid(channels, CHANNEL_AXIS[name])
        if attrs.get("N"):
            grids[2] = channel_grid(bias_scales(attrs["scales"][0], channels), 0, DType.int32)
    return grids


def conversion_grid(attrs: Mapping[str, Any]) -> Quantization:
    """Of a `lite.Quantize` or a `lite.Dequantize`."""
    if channels := attrs.get("channel_scales"):
        return channel_grid(channels, attrs["axis"], attrs["T"])
    return grid_of(attrs["scale"], attrs["zero_point"], attrs["T"])


def float_form(node: Node) -> Node:
    """The float node that an integer one stands for. Any other node is itself."""
    if node.op not in FLOAT_OP:
        return node
    return node.but(op=FLOAT_OP[node.op]).with_attrs(**dict.fromkeys(_OWN_ATTRS))


def shuffle(weights: Array) -> Array:
    """Blocks of 4 rows and 16 columns one after another, with the sign bit flipped."""
    blocks = weights.reshape(-1, _BLOCK[0], weights.shape[1] // _BLOCK[1], _BLOCK[1])
    return np.asarray(blocks.swapaxes(1, 2).reshape(weights.shape) ^ 0x80)


def unshuffle(weights: Array) -> Array:
    blocks = weights.reshape(-1, weights.shape[1] // _BLOCK[1], *_BLOCK)
    return np.asarray(blocks.swapaxes(1, 2).reshape(weights.shape) ^ 0x80)


def _register(name: str) -> None:
    declare(
        INTEGER_OP[name],
        "operands:Tcodes",
        "codes:results*Tresult",
        Tcodes="list(type)",
        Tresult="type",
        results=("int", 1),
        scales="list(float)",
        zero_points="list(int)",
        channel_scales=("list(float)", ()),
        shuffled=("bool", False),
    )

    def shape(*operands: Static, **attrs: Any) -> Any:
        rule = OPS[name].shape
        return rule.function(*operands, **rule.select(attrs))

    @op(INTEGER_OP[name], shape=shape)
    def on_codes(*operands: Array, **attrs: Any) -> list[Array]:
        if attrs["shuffled"]:
            operands = (operands[0], unshuffle(operands[1]), *operands[2:])
        grids = operand_grids(name, attrs)
        reals = [grid.decode(codes) if grid else codes for codes, grid in zip(operands, grids, strict=True)]
        kernel, dtype = _WITHOUT_CONTEXT.get(name) or OPS[name].kernel, attrs["Tresult"]
        results = as_outputs(kernel.function(*reals, **kernel.select(attrs)))
        return [grid_of(attrs["scales"][-1], attrs["zero_points"][-1], dtype).encode(each, dtype) for each in results]


for _name in INTEGER_OP:
    _register(_name)

declare("lite.Quantize", "x:float32", "codes:T", T=("type", DType.uint8), scale="float", zero_point="int")
declare(
    "lite.Dequantize",
    "codes:T",
    "x:float32",
    T="type",
    scale="float",
    zero_point="int",
    channel_scales=("list(float)", ()),
    axis=("int", 0),
)


@op("lite.Quantize", shape=same_as_input, traits={ELEMENTWISE})
def quantize(x: Array, *, scale: float, zero_point: int, T: DType) -> Array:
    return grid_of(scale, zero_point, T).encode(x, T)


@op("lite.Dequantize", shape=same_as_input, traits={ELEMENTWISE})
def dequantize(codes: Array, **attrs: Any) -> Array:
    return conversion_grid(attrs).decode(codes).astype(np.float32)
