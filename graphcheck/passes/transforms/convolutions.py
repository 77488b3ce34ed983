"""Transforms that make one convolution of a convolution and what surrounds it."""

import numpy as np

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import Array, DType, Node
from graphcheck.ops.fused import ROW_CACHE_SIZE, window_shift
from graphcheck.ops.static import product
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_FUSED_TYPES = (DType.float16, DType.float32, DType.float64)


def _require_plain(conv: Node, rw: Rewriter) -> None:
    rw.require(conv["data_format"] == "NHWC", "the convolution is not NHWC")
    rw.require(set(conv["dilations"]) == {1}, "the convolution is dilated")


@rule(roots={"BatchToSpaceND"}, fidelity=ROUNDING)
def flatten_atrous_conv(node: Node, rw: Rewriter) -> Replacement:
    """BatchToSpaceND(conv(SpaceToBatchND(x), f)) -> conv(x, f with zeros between its taps)."""
    conv = rw.producer(node.inputs[0], "Conv2D", "DepthwiseConv2dNative")
    x, block, paddings = rw.producer(conv.inputs[0], "SpaceToBatchND").inputs
    rates, taps = rw.constant(block), rw.constant(conv.inputs[1])
    rw.match(rates.shape == (2,) and rates.min() > 0 and taps.ndim == 4)
    rw.require(np.array_equal(rates, rw.constant(node.inputs[1])), "the two block shapes differ")
    _require_plain(conv, rw)
    rw.require(conv["padding"] == "VALID" and set(conv["strides"]) == {1}, "the convolution pads or strides")
    rw.require_private(conv)
    added, cropped = rw.constant(paddings), rw.constant(node.inputs[2])
    rw.match(added.shape == cropped.shape == (2, 2))
    margins = added - cropped
    rw.require(margins.min() >= 0, "more is cropped than was padded")
    spread = spread_taps(taps, rates)
    is_same = margins.tolist() == [[(size - 1) // 2, size // 2] for size in spread.shape[:2]]
    if margins.any() and not is_same:
        x = rw.Pad(x, rw.const([[0, 0], *margins.tolist(), [0, 0]]))
    return rw.copy(conv, [x, rw.const(spread)], padding="SAME" if is_same else "VALID")


def spread_taps(taps: Array, rates: Array) -> Array:
    height, width = (np.array(taps.shape[:2]) - 1) * rates + 1
    spread = np.zeros((height, width, *taps.shape[2:]), taps.dtype)
    spread[:: rates[0], :: rates[1]] = taps
    return spread


def require_windows_in_place(conv: Node, image: str, filters: str, rw: Rewriter) -> None:
    """Conv2D and the fused convolutions, with the attributes of `conv`, read the same pixels."""
    sizes, taps = (rw.static(tensor).shape or (None,) * 4 for tensor in (image, filters))
    axes = zip(sizes[1:3], taps[:2], conv["strides"][1:3], strict=False)
    shifted = any(window_shift(*axis, conv["padding"]) for axis in axes)
    rw.require(not shifted, "TensorFlow's fused kernel misplaces its windows at this stride")


def _require_fusable(conv: Node, rw: Rewriter, single_image: bool) -> None:
    _require_plain(conv, rw)
    rw.require(conv["padding"] != "EXPLICIT", "the convolution has explicit padding")
    rw.require(conv["T"] in _FUSED_TYPES, f"the fused op cannot take {conv['T']}")
    image, taps = (rw.static(tensor).shape or (None,) * 4 for tensor in conv.inputs)
    rw.match(len(image) == len(taps) == 4)
    rw.require(None in (image[3], taps[2]) or image[3] == taps[2], "the convolution is grouped")
    # The kernel does not clear its cache of rows between images, so it gives each the result of the first.
    rw.require(
        image[0] == 1 or (image[0] is None and single_image),
        "TensorFlow's fused kernel is wrong for a batch of several images; if a free batch size is always 1, "
        "set single_image=true and give that size with --shape",
    )
    require_windows_in_place(conv, conv.inputs[0], conv.inputs[1], rw)
    cached = product([taps[0], image[2], taps[2], conv["T"].numpy.itemsize]) or 0
    rw.require(cached <= ROW_CACHE_SIZE, "the image is too wide for TensorFlow's fused kernel")


def _paddings(pad: Node, rw: Rewriter) -> str:
    paddings = rw.constant(pad.inputs[1])
    rw.match(paddings.shape == (4, 2))
    rw.require(not paddings[[0, 3]].any(), "the batch or the channels are padded")
    return pad.inputs[1] if pad["Tpaddings"] is DType.int32 else rw.const(paddings, DType.int32)


def _fused_with_resize(conv: Node, resize: Node, paddings: str, mode: str, rw: Rewriter) -> str:
    rw.require(not resize["half_pixel_centers"], "the fused op has no half_pixel_centers")
    rw.require(resize["T"] is DType.float32, f"the resize also converts from {resize['T']}")
    return rw.FusedResizeAndPadConv2D(
        *resize.inputs,
        paddings,
        conv.inputs[1],
        resize_align_corners=resize["align_corners"],
        mode=mode,
        strides=conv["strides"],
        padding=conv["padding"],
    )


@rule(roots={"Conv2D"}, fidelity=ROUNDING)
def fuse_pad_and_conv(node: Node, rw: Rewriter, *, single_image: bool = False) -> Replacement:
    """Conv2D(MirrorPad(x)) -> FusedPadConv2D(x)."""
    pad = rw.producer(node.inputs[0], "MirrorPad")
    _require_fusable(node, rw, single_image)
    rw.require_private(pad)
    operands = pad.inputs[0], _paddings(pad, rw), node.inputs[1]
    return rw.FusedPadConv2D(*operands, mode=pad["mode"], strides=node["strides"], padding=node["padding"])


@rule(roots={"Conv2D"}, fidelity=ROUNDING)
def fuse_resize_and_conv(node: Node, rw: Rewriter, *, single_image: bool = False) -> Replacement:
    """Conv2D(ResizeBilinear(x)) -> FusedResizeAndPadConv2D(x), with no padding."""
    resize = rw.producer(node.inputs[0], "ResizeBilinear")
    _require_fusable(node, rw, single_image)
    rw.require_private(resize)
    paddings = rw.const(np.zeros((4, 2), np.int32), name=f"{node.name}_dummy_paddings")
    return _fused_with_resize(node, resize, paddings, "REFLECT", rw)


@rule(roots={"Conv2D"}, fidelity=ROUNDING)
def fuse_resize_pad_and_conv(node: Node, rw: Rewriter, *, single_image: bool = False) -> Replacement:
    """Conv2D(MirrorPad(ResizeBilinear(x))) -> FusedResizeAndPadConv2D(x)."""
    pad = rw.producer(node.inputs[0], "MirrorPad")
    resize = rw.producer(pad.inputs[0], "ResizeBilinear")
    _require_fusable(node, rw, single_image)
    rw.require_private(pad, resize)
    return _fused_with_resize(node, resize, _paddings(pad, rw), pad["mode"], rw)
