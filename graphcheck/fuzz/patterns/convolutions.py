"""Patterns of the transforms that fold something into a convolution or a MatMul."""

from typing import Any

import numpy as np

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType

_ONES = (1, 1, 1, 1)
_FUSING_MISSES = {
    "long stride": "misplaces its windows",
    "dilated": "is dilated",
    "NCHW": "not NHWC",
    "explicit": "explicit padding",
    "grouped": "is grouped",
    "wide": "too wide",
    "two images": "several images",
    "free batch": "several images",
    "fetched": "is an output",
}
_RESIZE_MISSES = {"centers": "half_pixel_centers", "bytes": "converts from uint8"}


def _image(g: Sketch, dtype: DType = DType.float32) -> str:
    """Three rows, columns and channels, so that a pass that mixes up the axes still fits."""
    return g.operand((g.choice(1, 2, None), 3, 3, 3), dtype)


def _convolution(g: Sketch, x: str, **attrs: Any) -> str:
    """It has three output channels."""
    op, depth = g.choice(("Conv2D", 3), ("DepthwiseConv2dNative", 1))
    weights = g.weights((g.size(1, 3), g.size(1, 3), 3, depth), dtype=g.dtype(x))
    return g.op(op, x, weights, **{"strides": _ONES, "padding": "SAME", **attrs})


def _with_fetched(g: Sketch, result: str, interior: str) -> list[str]:
    return [result, interior] if g.miss("fetched") else [result]


def _product(g: Sketch, layer: str, multiplier: str) -> str:
    return g.Mul(layer, multiplier) if g.flag() else g.Mul(multiplier, layer)


@pattern(
    "fold_batch_norms",
    misses={"over columns": "more than the channels", "fetched": "is an output", "infinite": "not be finite"},
)
def scaled_convolution(g: Sketch) -> list[str]:
    dtype, layout = g.choice(DType.float32, DType.float64), g.choice("NHWC", "NCHW")
    layer = _convolution(g, _image(g, dtype), data_format=layout)
    right, wrong = ((3,), (3, 1)) if layout == "NHWC" else ((3, 1, 1), (3,))
    shape = wrong if g.miss("over columns") else g.choice(right, (1, *right), ())
    multiplier = g.values(shape, dtype=dtype) * (np.inf if g.miss("infinite") else 1)
    return _with_fetched(g, _product(g, layer, g.const(multiplier, dtype)), layer)


@pattern("fold_batch_norms", misses={"higher rank": "adds axes", "shared": "are shared", "read twice": "other readers"})
def scaled_matmul(g: Sketch) -> list[str]:
    x, weights = g.operand((3, 3)), g.weights((3, 3))
    layer = g.MatMul(x, weights, transpose_a=g.flag(), transpose_b=g.flag())
    scaled = _product(g, layer, g.weights((1, 1, 3) if g.miss("higher rank") else g.choice((3,), (1, 3))))
    if g.miss("shared") or g.miss("read twice"):
        return [scaled, g.Tanh(weights if g.miss("shared") else layer)]
    return [scaled]


def _layer_of_any_kind(g: Sketch) -> tuple[str, int]:
    """A result with its three channels last, and its rank."""
    kind = g.choice("plain", "rows", "transposed", "dilated", "volume", "dense", "batched", "channels first")
    if kind == "rows":
        return g.Squeeze(_convolution(g, g.operand((g.choice(2, None), 1, 3, 3))), squeeze_dims=[g.choice(1, -3)]), 3
    if kind == "transposed":
        operands = [2, 3, 3, 3], g.weights((2, 2, 3, 3)), g.operand((2, 3, 3, 3))
        return g.Conv2DBackpropInput(*operands, strides=_ONES, padding="SAME"), 4
    if kind == "dilated":
        return g.BatchToSpaceND(_convolution(g, g.operand((4, 3, 3, 3))), [2, 2], [[0, 3], [2, 1]]), 4
    if kind == "volume":
        return g.Conv3D(g.operand((1, 3, 3, 3, 3)), g.weights((2, 1, 2, 3, 3)), strides=(1,) * 5, padding="SAME"), 5
    if kind == "dense":
        return g.Reshape(g.MatMul(g.operand((9, 3)), g.weights((3, 3))), [-1, 3, 3]), 3
    if kind == "batched":
        return g.BatchMatMulV2(g.operand((2, 3, 3)), g.weights((3, 3)), adj_y=g.flag()), 3
    if kind == "channels first":
        return g.Transpose(_convolution(g, _image(g), data_format="NCHW"), [0, 2, 3, 1]), 4
    return _convolution(g, _image(g)), 4


def _with_bias(g: Sketch, x: str, rank: int) -> str:
    """In any of the ways that Keras has written it."""
    if g.flag():
        return g.BiasAdd(x, g.weights((3,)))
    bias = g.Reshape(g.weights((3,)), [1] * (rank - 1) + [3]) if g.flag() else g.weights((3,))
    return g.op(g.choice("Add", "AddV2"), *g.choice((x, bias), (bias, x)))


_BIAS_MISSES = {
    "bias over columns": "bias varies on more than the channels",
    "bias on other axis": "bias is on another axis",
    "bias adds axes": "bias adds axes",
    "flattened": "Reshape rearranges the channels",
    "channel blocks": "BatchToSpaceND rearranges the channels",
    "huge bias": "bias would not be finite",
    "fetched": "is an output",
}


def _biased_layer(g: Sketch) -> str:
    if g.miss("flattened"):
        return g.BiasAdd(g.Reshape(g.MatMul(g.operand((3, 3)), g.weights((3, 4))), [4, 3]), g.weights((3,)))
    if g.miss("channel blocks"):
        layer = _convolution(g, g.operand((2, 3, 3, 3)))
        return g.BiasAdd(g.BatchToSpaceND(layer, [1, 1, 2], [[0, 0], [0, 0], [1, 2]]), g.weights((3,)))
    if g.miss("bias on other axis"):
        return g.BiasAdd(_convolution(g, _image(g)), g.weights((3,)), data_format="NCHW")
    layer, rank = _layer_of_any_kind(g)
    if g.miss("bias over columns") or g.miss("bias adds axes"):
        return g.AddV2(layer, g.weights((3, 1) if g.miss("bias over columns") else (1,) * rank + (3,)))
    return g.BiasAdd(layer, g.weights((3,), 3e38, 3.3e38)) if g.miss("huge bias") else _with_bias(g, layer, rank)


@pattern("fold_batch_norms", misses=_BIAS_MISSES)
def scaled_after_a_bias(g: Sketch) -> list[str]:
    biased = _biased_layer(g)
    return _with_fetched(g, _product(g, biased, g.weights((3,), 2 if g.miss("huge bias") else -2, 3)), biased)


@pattern("fold_biases", misses={name: why for name, why in _BIAS_MISSES.items() if "bias" in name or name == "fetched"})
def two_biases(g: Sketch) -> list[str]:
    if g.miss("fetched"):
        biased = g.BiasAdd(_layer_of_any_kind(g)[0], g.weights((3,)))
        return [g.AddV2(biased, g.weights((3,))), biased]
    return [g.AddV2(_biased_layer(g), g.weights((3,), 3e38, 3.3e38) if g.miss("huge bias") else g.weights((3,)))]


@pattern("fold_biases", misses={"middle axis": "cannot add along that axis"})
def bias_as_a_sum(g: Sketch) -> str:
    if g.flag() and not g.miss("middle axis"):
        return g.AddV2(_convolution(g, _image(g)), g.weights(g.choice((3,), (1, 1, 1, 3))))
    layer = _convolution(g, _image(g), data_format="NCHW")
    if g.miss("middle axis"):
        return g.AddV2(g.Transpose(layer, [0, 2, 1, 3]), g.weights((3, 1)))
    return g.AddV2(layer, g.weights(g.choice((3, 1, 1), (1, 3, 1, 1))))


def _batch_norm(g: Sketch, x: str, channels: int = 3, layout: str = "NHWC") -> str:
    gamma, beta, mean = (g.weights((channels,)) for _ in range(3))
    variance = g.const(-np.ones(channels, np.float32)) if g.miss("negative") else g.weights((channels,), 0.001, 2)
    op = g.choice("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
    epsilon = g.choice(1e-3, 0.1)
    if not g.miss("negative") and g.choice(False, False, True):
        # The shift cancels the mean, so that on tiny inputs little but their rounding is left.
        mean, beta = (g.const(np.full(channels, size, np.float32)) for size in [g.choice(1, 10, 0.3)] * 2)
        gamma, variance = (g.const(np.full(channels, each, np.float32)) for each in (1, 1 - epsilon))
    return g.op(op, x, gamma, beta, mean, variance, epsilon=epsilon, is_training=g.miss("training"), data_format=layout)


@pattern(
    "fold_old_batch_norms",
    misses={
        "training": "training mode",
        "other axis": "channels on another axis",
        "bias on other axis": "bias is on another axis",
        "negative": "not be finite",
        "fetched": "is an output",
        "mean used": "output 1",
    },
)
def normalized_convolution(g: Sketch) -> list[str]:
    layout, other = g.choice(("NHWC", "NCHW"), ("NCHW", "NHWC"))
    y = layer = _convolution(g, _image(g), data_format=other if g.miss("other axis") else layout)
    if g.miss("bias on other axis") or g.flag():
        y = g.BiasAdd(layer, g.weights((3,)), data_format=other if g.miss("bias on other axis") else layout)
    normal = _batch_norm(g, y, layout=layout)
    return g.outputs(normal)[:2] if g.miss("mean used") else _with_fetched(g, normal, layer)


@pattern("fold_old_batch_norms")
def globally_normalized(g: Sketch) -> str:
    parameters = g.weights((3,)), g.weights((3,), 0.001, 2), g.weights((3,)), g.weights((3,))
    return g.BatchNormWithGlobalNormalization(
        _convolution(g, _image(g)), *parameters, variance_epsilon=1e-3, scale_after_normalization=g.flag()
    )


@pattern("fold_old_batch_norms")
def normalized_concatenation(g: Sketch) -> str:
    x, axis, count = _image(g), g.choice(3, -1, 1, 0), g.size(2, 3)
    joined = g.ConcatV2([_convolution(g, x) for _ in range(count)], axis)
    return _batch_norm(g, joined, 3 * count if axis in (3, -1) else 3)


@pattern("fold_old_batch_norms", misses={"channel blocks": "rearranges the channels"})
def normalized_blocks(g: Sketch) -> str:
    blocks = [2, 1, 2] if g.miss("channel blocks") else [2, 2]
    spread = g.BatchToSpaceND(_convolution(g, g.operand((4, 3, 3, 3))), blocks, [[0, 0]] * len(blocks))
    return _batch_norm(g, spread, 6 if g.miss("channel blocks") else 3)


@pattern(
    "flatten_atrous_conv",
    misses={
        "other blocks": "block shapes differ",
        "padded": "pads or strides",
        "dilated": "is dilated",
        "cropped": "more is cropped",
        "fetched": "is an output",
    },
)
def atrous(g: Sketch) -> list[str]:
    rates, taps = [g.size(2, 3), g.size(1, 2)], (g.size(2, 3), g.size(1, 3), 3, g.size(1, 2))
    reach = [(size - 1) * rate for size, rate in zip(taps, rates, strict=False)]
    margins = g.choice([[n // 2, n - n // 2] for n in reach], [[0, 0], [0, 0]], [[n, 0] for n in reach])
    crops = np.array([[0, -(13 + sum(each)) % rate] for each, rate in zip(margins, rates, strict=True)], np.int32)
    x = g.outputs(g.Split(0, g.operand((2, 13, 13, 3)), num_split=2))[g.size(0, 1)]
    conv = g.op(
        g.choice("Conv2D", "DepthwiseConv2dNative"),
        g.SpaceToBatchND(x, rates, crops + np.array(margins, np.int32)),
        g.weights(taps),
        strides=_ONES,
        padding="SAME" if g.miss("padded") else "VALID",
        dilations=(1, 2, 2, 1) if g.miss("dilated") else _ONES,
    )
    if g.miss("cropped"):
        crops[0, 0] = margins[0][0] + 1
    blocks = [1, rates[0] * rates[1]] if g.miss("other blocks") else rates
    return _with_fetched(g, g.BatchToSpaceND(conv, blocks, crops), conv)


def _fusable(g: Sketch, x: str) -> list[str]:
    stride = g.size(1, 2)
    attrs: dict[str, Any] = {"strides": (1, stride, stride, 1), "padding": g.choice("VALID", "SAME")}
    if g.miss("dilated"):
        attrs |= {"strides": _ONES, "dilations": (1, 2, 2, 1)}
    if g.miss("NCHW"):
        attrs |= {"strides": _ONES, "data_format": "NCHW"}
    if g.miss("long stride"):
        attrs |= {"strides": (1, 9, 9, 1), "padding": "SAME"}
    if g.miss("explicit"):
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": (0, 0, 1, 0, 0, 1, 0, 0)}
    weights = g.weights((g.size(1, 2), g.size(1, 2), 2 if g.miss("grouped") else 4 + g.miss("channels"), 2))
    return _with_fetched(g, g.Conv2D(x, weights, **attrs), x)


def _batch(g: Sketch) -> int | None:
    return 2 if g.miss("two images") else None if g.miss("free batch") else 1


def _width(g: Sketch) -> int:
    return 600_000 if g.miss("wide") else g.size(4, 7)


def _mirrored(g: Sketch, x: str) -> str:
    paddings = [[0, 0], [g.size(0, 2), g.size(0, 2)], [g.size(0, 2), g.size(0, 2)], [int(g.miss("channels")), 0]]
    return g.MirrorPad(x, g.const(paddings, g.choice(DType.int32, DType.int64)), mode=g.choice("REFLECT", "SYMMETRIC"))


def _resized(g: Sketch) -> str:
    x, centers = g.operand((_batch(g), 3, 5, 4), DType.uint8 if g.miss("bytes") else DType.float32), g.miss("centers")
    return g.ResizeBilinear(x, [4, _width(g)], align_corners=not centers and g.flag(), half_pixel_centers=centers)


@pattern("fuse_pad_and_conv", misses={**_FUSING_MISSES, "channels": "the batch or the channels"})
def mirrored_convolution(g: Sketch) -> list[str]:
    return _fusable(g, _mirrored(g, g.operand((_batch(g), 4, _width(g), 4))))


@pattern("fuse_resize_and_conv", misses={**_FUSING_MISSES, **_RESIZE_MISSES})
def resized_convolution(g: Sketch) -> list[str]:
    return _fusable(g, _resized(g))


@pattern(
    "fuse_resize_pad_and_conv", misses={**_FUSING_MISSES, **_RESIZE_MISSES, "channels": "the batch or the channels"}
)
def resized_mirrored_convolution(g: Sketch) -> list[str]:
    return _fusable(g, _mirrored(g, _resized(g)))
