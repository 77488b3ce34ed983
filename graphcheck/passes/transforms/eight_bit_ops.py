"""The float ops that have an eight-bit form, and the cases that its kernel would refuse or get wrong."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from itertools import product

from graphcheck.ir import Dims, DType, Node
from graphcheck.ops.quantized_arithmetic import broadcasts_in_eight_bits, skipped_by_quantized_conv
from graphcheck.passes.rewriter import Rewriter
from graphcheck.records import record

_MOST_FREE_SIZES = 10


def _no_limits(node: Node, rw: Rewriter) -> None:
    pass


def _require_channels_last(node: Node, rw: Rewriter) -> None:
    rw.require(node["data_format"] == "NHWC", "the eight-bit kernel needs the channels last")


def _require_plain_window(node: Node, rw: Rewriter) -> None:
    _require_channels_last(node, rw)
    rw.require(node["padding"] != "EXPLICIT", "the eight-bit kernel has no explicit padding")


def _require_plain_pool(node: Node, rw: Rewriter) -> None:
    _require_plain_window(node, rw)
    rw.require(node["ksize"][3] == 1, "the eight-bit kernel does not pool across channels")


def _require_plain_conv(node: Node, rw: Rewriter) -> None:
    _require_plain_window(node, rw)
    stride = node["strides"][1]
    rw.require(set(node["dilations"]) == {1}, "the eight-bit kernel has no dilations")
    rw.require(stride == node["strides"][2], "the eight-bit kernel needs equal strides")
    _, *sizes, channels = rw.static(node.inputs[0]).shape or (None,) * 4
    *taps, depth, _ = rw.static(node.inputs[1]).shape or (None,) * 4
    rw.require(None in (channels, depth) or channels == depth, "the eight-bit kernel has no groups")
    skipped = (
        skipped_by_quantized_conv(each, count or 1, stride, node["padding"])
        for size, count in zip(sizes, taps, strict=True)
        for each in (range(1, stride + 1) if size is None or count is None else [size])
    )
    rw.require(not any(skipped), "at this stride the eight-bit kernel shifts its windows")


def _possible_shapes(dims: Dims) -> Iterator[Dims]:
    """For broadcasting, all that matters of a free size is whether it is 1."""
    return product(*((1, 2) if size is None else (size,) for size in dims))


def _require_simple_broadcast(node: Node, rw: Rewriter) -> None:
    if _repeats_no_vector(node, rw):
        return
    x, y = map(rw.dims, node.inputs)
    pairs = product(_possible_shapes(x), _possible_shapes(y)) if (x + y).count(None) <= _MOST_FREE_SIZES else None
    rw.require(
        pairs and all(broadcasts_in_eight_bits(*pair) for pair in pairs),
        "the eight-bit kernel can broadcast only along leading axes",
    )


def _never(node: Node, rw: Rewriter) -> bool:
    return False


def _always(node: Node, rw: Rewriter) -> bool:
    return True


def _repeats_no_vector(node: Node, rw: Rewriter) -> bool:
    return node.inputs[0] == node.inputs[1] or any(rw.static(tensor).size == 1 for tensor in node.inputs)


def _has_channels(node: Node, rw: Rewriter) -> bool:
    return bool(rw.static(node.inputs[1]).size)


def _has_terms(node: Node, rw: Rewriter) -> bool:
    """Where there is nothing to sum, TensorFlow leaves the result unwritten."""
    a, b = (rw.static(tensor).shape or (None, None) for tensor in node.inputs)
    return bool(a[not node["transpose_a"]] or b[node["transpose_b"]])


@record
class EightBitOp:
    op: str
    coded: slice = field(default_factory=lambda: slice(1))
    """The operands that become codes."""
    copied: tuple[str, ...] = ()
    """The attributes that carry over."""
    result_type: str = ""
    """The attribute that gives the type of the result, if it has one."""
    result: DType = DType.quint8
    require: Callable[[Node, Rewriter], None] = _no_limits
    takes_empty: Callable[[Node, Rewriter], bool] = _always
    """Whether the kernel works on whichever operand of the node could be empty."""


_BOTH, _WINDOW = slice(2), ("ksize", "strides", "padding")
_ADD = EightBitOp("QuantizedAdd", _BOTH, (), "Toutput", DType.qint32, _require_simple_broadcast, _repeats_no_vector)

EIGHT_BIT_OPS: Mapping[str, EightBitOp] = {
    "Add": _ADD,
    "AddV2": _ADD,
    "AvgPool": EightBitOp("QuantizedAvgPool", copied=_WINDOW, require=_require_plain_pool),
    "BiasAdd": EightBitOp(
        "QuantizedBiasAdd", _BOTH, (), "out_type", DType.qint32, _require_channels_last, _has_channels
    ),
    "Concat": EightBitOp("QuantizedConcat", slice(1, None)),
    "ConcatV2": EightBitOp("QuantizedConcat", slice(-1)),
    "Conv2D": EightBitOp(
        "QuantizedConv2D", _BOTH, ("strides", "padding"), "out_type", DType.qint32, _require_plain_conv, _never
    ),
    "MatMul": EightBitOp(
        "QuantizedMatMul", _BOTH, ("transpose_a", "transpose_b"), "Toutput", DType.qint32, takes_empty=_has_terms
    ),
    "MaxPool": EightBitOp("QuantizedMaxPool", copied=_WINDOW, require=_require_plain_pool),
    "Mul": EightBitOp(
        "QuantizedMul", _BOTH, (), "Toutput", DType.qint32, _require_simple_broadcast, _repeats_no_vector
    ),
    "Relu": EightBitOp("QuantizedRelu", result_type="out_type"),
    "Relu6": EightBitOp("QuantizedRelu6", result_type="out_type"),
    "Reshape": EightBitOp("QuantizedReshape"),
    "ResizeBilinear": EightBitOp(
        "QuantizedResizeBilinear", copied=("align_corners", "half_pixel_centers"), takes_empty=_never
    ),
}
