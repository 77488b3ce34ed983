"""Convolutions, pools and resizing, and what optimisers fold into them."""

from typing import Any

import numpy as np

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.motifs.moves import padded
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import activation, divisor, other_operand
from graphcheck.fuzz.onnx_graphs.registry import motif, step
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed, require


def window(g: Sketch, x: Tensor, *, dilates: bool = True) -> dict[str, Any]:
    """Attributes with which it fits. No padding is as wide as the kernel."""
    require(x.rank > 2)
    sizes = fixed(x.shape[2:])
    require(min(sizes))
    kernel = [min(size, g.dice.choice(2, 3, 3, 2, 1)) for size in sizes]
    kernel = g.dice.usually(kernel, [1] * len(sizes), odds=6)
    attributes: dict[str, Any] = {"kernel_shape": kernel}
    if g.dice.one_in(3):
        attributes["strides"] = [g.dice.size(1, 2) for _ in sizes]
    padding = g.dice.usually(g.dice.choice("", "pads"), "SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET")
    if padding == "pads":
        attributes["pads"] = [g.dice.pick(min(size, 2)) for size in kernel * 2]
    elif padding:
        attributes["auto_pad"] = padding
    if dilates and not padding.startswith("SAME") and g.dice.one_in(5):
        attributes["dilations"] = [1 + (2 * k - 1 <= size) for k, size in zip(kernel, sizes, strict=True)]
    return attributes


def _last_size(x: Tensor, window: dict[str, Any]) -> int:
    """About that of the result. With as many channels, a constant for each can be mistaken for one along a row."""
    (size,), kernel = fixed(x.shape[-1:]), window["kernel_shape"]
    padding = sum(window.get("pads", ())[len(kernel) - 1 :: len(kernel)])
    reach = 1 if window.get("auto_pad", "").startswith("SAME") else kernel[-1] - padding
    return int((size - reach) // window.get("strides", [1])[-1] + 1)


@step
def convolution(g: Sketch, x: Tensor) -> Tensor:
    attributes = window(g, x)
    (channels,) = fixed(x.shape[1:2])
    groups = g.dice.usually(1, channels, 2 - channels % 2, odds=3)
    width = g.dice.choice(channels, groups, 2 * groups, *[_last_size(x, attributes) if groups == 1 else channels] * 2)
    kernel, is_transposed = attributes["kernel_shape"], g.dice.usually("Conv", "ConvTranspose") != "Conv"
    shape = (channels, width // groups, *kernel) if is_transposed else (width, channels // groups, *kernel)
    attributes |= {"group": groups if groups > 1 else None, "kernel_shape": g.dice.choice(kernel, None)}
    if is_transposed and "strides" in attributes:
        # Where a stride is longer than the kernel, runtimes disagree on what SAME means.
        attributes.pop("auto_pad", None)
        attributes["output_padding"] = g.dice.choice(None, [each - 1 for each in attributes["strides"]])
    weights, bias = g.parameter(shape, x), g.parameter([width], x) if g.dice.flag() else None
    return g.op("ConvTranspose" if is_transposed else "Conv", x, weights, bias, **attributes)


@step
def pool(g: Sketch, x: Tensor) -> Tensor:
    op = g.dice.usually(g.dice.choice("MaxPool", "AveragePool"), "LpPool", odds=8)
    attributes = window(g, x, dilates=op == "MaxPool" or g.opset >= 19)
    if attributes.get("auto_pad", "NOTSET") != "NOTSET" or (g.opset < 22 and "pads" in attributes):
        attributes["ceil_mode"] = None  # The specification leaves the last window open.
    if attributes.get("auto_pad", "").startswith("SAME") and 1 in attributes["kernel_shape"]:
        attributes.pop("strides", None)
    results = g.ops(op, 1 + (op == "MaxPool" and g.dice.one_in(8)), x, **attributes)
    g.outputs += [each.name for each in results[1:]]
    return results[0]


@step
def global_pool(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank > 2)
    return g.op(g.dice.choice("GlobalAveragePool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"), x)


@step
def resize(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank == 4 and x.is_float)
    sizes = fixed(x.shape[2:])
    scales = [g.dice.choice(2, 1, 1.5, 3, 2, 0.5 if size > 1 else 4) for size in sizes]
    scales = g.dice.choice(scales, scales[:1] * 2 if min(sizes) > 1 else scales)
    nothing = np.zeros(0, np.float32) if g.opset < 13 else None
    mode = g.dice.choice("nearest", "linear", None, "cubic")
    rest = {"mode": mode} | ({} if mode == "cubic" else {"exclude_outside": None, "antialias": None})
    if g.opset >= 18 and g.dice.one_in(3):
        return g.Resize(x, None, np.array(scales, np.float32), axes=[2, 3], **rest)
    if x.is_fixed and g.dice.one_in(3):
        return g.Resize(x, nothing, nothing, [*x.shape[:2], *map(int, np.multiply(sizes, scales))], **rest)
    return g.Resize(x, nothing, np.array([1, 1, *scales], np.float32), **rest)


@step
def batch_norm(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank > 1)
    shape = fixed(x.shape[1:2])
    variance = g.weights(shape, x, 0.01, g.dice.choice(2, 0.05))
    return g.BatchNormalization(x, *(g.parameter(shape, x) for _ in range(3)), variance)


def by_channel(g: Sketch, x: Tensor) -> Tensor:
    """A scale or an offset, mostly with one value for each channel."""
    require(x.rank > 1)
    shape = (*[1] * g.dice.flag(), *fixed(x.shape[1:2]), *[1] * (x.rank - 2))
    if x.shape[1] == x.shape[-1] and g.dice.flag():
        shape = tuple(fixed(x.shape[-1:]))
    op = g.dice.choice("Mul", "Add", "Mul", "Add", "Sub", "Div")
    return g.Div(x, divisor(g, x, shape)) if op == "Div" else g.either_way(op, x, other_operand(g, x, shape))


def _by_a_number(g: Sketch, x: Tensor) -> Tensor:
    return g.either_way(g.dice.choice("Add", "Mul", "Sub"), x, g.weights(g.beside(x, ()), x))


def _residual(g: Sketch, x: Tensor) -> Tensor:
    return g.either_way("Add", x, g.input(g.dice.usually(x.shape, g.beside(x)), x.dtype))


@motif(5)
def convolution_and_followers(g: Sketch) -> Tensor:
    x = convolution(g, g.image())
    for _ in range(g.dice.choice(1, 1, 2, 3)):
        x = g.dice.choice(batch_norm, by_channel, batch_norm, by_channel, activation, _residual, pool, resize)(g, x)
    return x


@motif(6)
def padding_and_window(g: Sketch) -> Tensor:
    x = g.image()
    x = padded(g, x, g.dice.usually(list(range(2, x.rank)), [1, 2], [0, x.rank - 1], odds=6))
    return g.dice.choice(convolution, pool)(g, x)


@motif(4)
def leader_and_window(g: Sketch) -> Tensor:
    x = g.dice.choice(by_channel, _by_a_number, _by_a_number, batch_norm, activation, convolution, pool, resize)(
        g, g.image()
    )
    return g.dice.choice(*[convolution] * 3, batch_norm, by_channel, pool, global_pool)(g, x)


@motif()
def two_convolutions(g: Sketch) -> Tensor:
    x = g.image(4, 4)
    (channels,) = fixed(x.shape[1:2])
    kernels = [g.dice.choice(1, 3) for _ in range(2)]
    sides = [g.Conv(x, g.weights([channels, channels, k, k], x), pads=[k // 2] * 4) for k in kernels]
    if g.dice.flag():
        return g.Concat(*sides, axis=g.dice.usually(1, -3, 2, 0))
    return activation(g, g.op(g.dice.choice("Add", "Mul", "Sum"), *sides))
