"""The ops of random graphs: how each finds operands, and what bounds its result."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphcheck.fuzz.growth import Grower, Tensor, Unfit, grows, span_of
from graphcheck.ir import FLOATS, Dims, DType

Span = tuple[float, float]

_ANY_NUMBER: Mapping[str, Callable[[Tensor], Span]] = {
    "Neg": lambda x: (-x.high, -x.low),
    "Identity": lambda x: (x.low, x.high),
    "Abs": lambda x: (0, x.bound),
    "Square": lambda x: (0, x.bound**2),
}
_ANY_FLOAT: Mapping[str, Callable[[Tensor], Span]] = {
    **dict.fromkeys(("Relu", "Relu6"), lambda x: (0, x.bound)),
    **dict.fromkeys(("Tanh", "Sin", "Cos"), lambda x: (-1, 1)),
    **dict.fromkeys(("Elu", "Floor"), lambda x: (-x.bound - 1, x.bound)),
    "Sigmoid": lambda x: (0, 1),
    "Softplus": lambda x: (0, x.bound + 1),
}
_PARTIAL: Mapping[str, tuple[Callable[[Tensor], bool], Callable[[float], float]]] = {
    "Exp": (lambda x: x.bound < 17, math.exp),
    "Sqrt": (lambda x: x.low >= 0, math.sqrt),
    "Rsqrt": (lambda x: x.low > 0, lambda n: n**-0.5),
    "Log": (lambda x: x.low > 0, math.log),
}
"""Monotone functions, each with its domain."""
_BINARY: Mapping[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("AddV2", "Add"), lambda a, b: a + b),
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Maximum": max,
    "Minimum": min,
}


def _same(x: Tensor) -> Span:
    return x.low, x.high


def _within(bound: float) -> Span:
    return -bound, bound


def _broadcast_partner_dims(g: Grower, x: Tensor) -> Dims:
    kind = g.size(0, 3)
    if kind < 2:
        return x.dims[len(x.dims) - kind :]
    return x.dims if kind == 2 else tuple(g.choice(n, g.extent() if n == 1 else 1) for n in x.dims)


@grows(*_ANY_NUMBER, *_ANY_FLOAT)
def _unary(g: Grower, op: str) -> Tensor:
    x = g.tensor(floats=op in _ANY_FLOAT, empty=True)
    return g.apply(op, x, span=(_ANY_NUMBER.get(op) or _ANY_FLOAT[op])(x))


@grows(*_BINARY)
def _binary(g: Grower, op: str) -> Tensor:
    x = g.tensor(empty=True)
    a, b = [x, g.partner(_broadcast_partner_dims(g, x), x.dtype)][:: g.choice(1, -1)]
    return g.apply(op, a, b, span=span_of(*(_BINARY[op](m, n) for m in _same(a) for n in _same(b))))


@grows(*_PARTIAL)
def _partial(g: Grower, op: str) -> Tensor:
    is_inside, function = _PARTIAL[op]
    x = g.tensor(floats=True, where=is_inside)
    return g.apply(op, x, span=span_of(*map(function, _same(x))))


@grows("RealDiv")
def _quotient(g: Grower, op: str) -> Tensor:
    x = g.tensor(floats=True)
    divisor = g.constant(tuple(n or 1 for n in _broadcast_partner_dims(g, x)), x.dtype, 0.5, 2)
    return g.apply(op, x, divisor, span=_within(x.bound / divisor.low))


@grows("LeakyRelu")
def _leaky_relu(g: Grower, op: str) -> Tensor:
    x = g.tensor(floats=True)
    return g.apply(op, x, alpha=g.choice(0.2, 0, 1, 2, -0.5), span=_within(2 * x.bound))


@grows("AddN")
def _sum_of_several(g: Grower, op: str) -> Tensor:
    x = g.tensor(empty=True)
    terms = [x, *(g.partner(x.dims, x.dtype) for _ in range(g.size(1, 2)))]
    return g.apply(op, terms, span=_within(sum(term.bound for term in terms)))


@grows("Cast")
def _cast(g: Grower, op: str) -> Tensor:
    x = g.tensor(empty=True)
    return g.apply(op, x, DstT=g.choice(*g.limits.dtypes), span=span_of(0, *_same(x)))


@grows("Softmax", "LogSoftmax")
def _softmax(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6), floats=True)
    return g.apply(op, x, span=(0, 1) if op == "Softmax" else (-2 * x.bound - 10, 0))


@grows("Sum", "Mean", "Max", "Min")
def _reduction(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6), floats=op == "Mean", empty=op == "Sum")
    axes = {axis % len(x.dims): axis for axis in (g.axis(x) for _ in range(g.size(1, 2)))}
    count = math.prod(8 if x.dims[axis] is None else x.dims[axis] or 0 for axis in axes) if op == "Sum" else 1
    return g.apply(op, x, [*axes.values()], keep_dims=g.flag(), span=span_of(*_same(x), x.low * count, x.high * count))


@grows("Reshape")
def _reshape(g: Grower, op: str) -> Tensor:
    x = g.tensor(where=lambda x: None not in x.dims[1:])
    batch = [-1] if None in x.dims else []
    left, sizes = math.prod(n for n in x.dims if n), []
    for _ in range(g.size(0, 3)):
        sizes.append(g.one_of([n for n in range(1, left + 1) if left % n == 0]))
        left //= sizes[-1]
    return g.apply(op, x, [*batch, *sizes, left if batch or g.flag() else -1], span=_same(x))


@grows("Transpose")
def _transpose(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(2, 6), empty=True)
    axes = list(range(len(x.dims)))
    return g.apply(op, x, [axes.pop(g.size(0, len(axes) - 1)) for _ in x.dims], span=_same(x))


@grows("ExpandDims")
def _expand_dims(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(5), empty=True)
    return g.apply(op, x, g.size(0, len(x.dims)) - g.flag() * (len(x.dims) + 1), span=_same(x))


@grows("Squeeze")
def _squeeze(g: Grower, op: str) -> Tensor:
    x = g.tensor(where=lambda x: 1 in x.dims)
    return g.apply(op, x, squeeze_dims=[g.axis(x, [at for at, n in enumerate(x.dims) if n == 1])], span=_same(x))


@grows("ConcatV2", "Pack")
def _join(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6), empty=True)
    parts = [x, *(g.partner(x.dims, x.dtype) for _ in range(g.size(op == "ConcatV2", 2)))]
    span = span_of(*(end for part in parts for end in _same(part)))
    if op == "Pack":
        return g.apply(op, parts, axis=g.axis(x), span=span)
    axis = g.axis(x, x.fixed_axes)
    if g.rarely():
        dims = list(x.dims)
        dims[axis] = 0 if dims[axis] else g.extent()
        parts.insert(g.size(0, len(parts)), other := g.partner(tuple(dims), x.dtype))
        span = span_of(*span, *_same(other))
    return g.apply(op, parts, axis, span=span)


@grows("Split")
def _split(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6))
    axis = g.axis(x, x.fixed_axes)
    count = g.one_of([n for n in range(2, 5) if (x.dims[axis] or 1) % n == 0])
    return g.apply(op, axis, x, num_split=count, port=g.size(0, count - 1), span=_same(x))


@grows("Slice")
def _slice(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6))
    begins = [g.size(0, (n or 1) - 1) for n in x.dims]
    sizes = [g.size(1, n - at) if n and g.flag() else -1 for n, at in zip(x.dims, begins, strict=True)]
    if x.fixed_axes and g.rarely():
        sizes[g.one_of(x.fixed_axes)] = 0
    return g.apply(op, x, begins, sizes, span=_same(x))


@grows("StridedSlice")
def _strided_slice(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6), where=lambda x: x.dims[-1] is not None)
    masks = g.choice({"end_mask": 2}, {"begin_mask": 2, "end_mask": 2}, {"shrink_axis_mask": 2})
    begin, stride = g.size(0, (x.dims[-1] or 1) - 1), 1 if "shrink_axis_mask" in masks else g.choice(1, 2, -1)
    return g.apply(op, x, [0, begin], [0, begin + 1], [1, stride], ellipsis_mask=1, **masks, span=_same(x))


@grows("Pad", "MirrorPad")
def _pad(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6), empty=op == "Pad")
    mode: dict[str, Any] = {"mode": g.choice("SYMMETRIC", "REFLECT")} if op == "MirrorPad" else {}
    most = [min(2, n - (mode.get("mode") == "REFLECT")) if n else 2 * (n == 0) for n in x.dims]
    return g.apply(op, x, [[g.size(0, n), g.size(0, n)] for n in most], **mode, span=span_of(0, *_same(x)))


@grows("Tile")
def _tile(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6), empty=True)
    return g.apply(op, x, [g.size(1, 2) if n else 1 for n in x.dims], span=_same(x))


@grows("GatherV2")
def _gather(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6))
    axis = g.axis(x, x.fixed_axes)
    return g.apply(op, x, g.weights(g.shape(0, 1), 0, x.dims[axis] or 1, DType.int32), axis, span=_same(x))


@grows("MatMul", "BatchMatMulV2")
def _matrix_product(g: Grower, op: str) -> Tensor:
    ranks = [2] if op == "MatMul" else range(3, 6)
    x = g.tensor(ranks=ranks, floats=True, empty=True, where=lambda x: None not in x.dims[1:])
    flips = x.dims[-2] is not None and g.rarely(), g.flag()
    depth = x.dims[-2 if flips[0] else -1] or 0
    weights = g.partner((depth, g.extent())[:: -1 if flips[1] else 1], x.dtype)
    names = ("transpose_a", "transpose_b") if op == "MatMul" else ("adj_x", "adj_y")
    attrs: dict[str, Any] = dict(zip(names, flips, strict=True))
    return g.apply(op, x, weights, span=_within(depth * x.bound * weights.bound), **attrs)


def _image(g: Grower) -> tuple[Tensor, str, int]:
    """A batch of images, its layout and its number of channels."""
    x = g.tensor(ranks=[4], where=lambda x: x.dtype is DType.float32 and None not in x.dims[1:])
    layout = "NCHW" if g.rarely() else "NHWC"
    return x, layout, x.dims[layout.index("C")] or 1


def _fitting(windowed: Tensor) -> Tensor:
    """TensorFlow does not load a window that is larger than its image."""
    if 0 in windowed.dims:
        raise Unfit
    return windowed


def _spatial(layout: str, height: int, width: int) -> list[int]:
    return [{"H": height, "W": width}.get(letter, 1) for letter in layout]


@grows("Conv2D", "DepthwiseConv2dNative")
def _convolution(g: Grower, op: str) -> Tensor:
    x, layout, depth = _image(g)
    taps = g.constant((g.size(1, 3), g.size(1, 3), depth, g.size(1, 3)), x.dtype)
    # TensorFlow takes strides or dilations, and a depthwise convolution only equal ones.
    first = g.size(1, 2)
    steps = {g.choice("strides", "dilations"): _spatial(layout, first, g.size(1, 2) if op == "Conv2D" else first)}
    attrs: dict[str, Any] = {"strides": [1] * 4, **steps, "padding": g.choice("SAME", "VALID"), "data_format": layout}
    if op == "Conv2D" and g.rarely():
        pads = [[g.size(0, 2), g.size(0, 2)] if letter in "HW" else [0, 0] for letter in layout]
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": np.ravel(pads)}
    return _fitting(g.apply(op, x, taps, span=_within(9 * depth * x.bound * taps.bound), **attrs))


@grows("MaxPool", "AvgPool")
def _pool(g: Grower, op: str) -> Tensor:
    x, layout, _ = _image(g)
    ksize, strides = (_spatial(layout, g.size(1, most), g.size(1, most)) for most in (3, 2))
    padding = g.choice("SAME", "VALID")
    return _fitting(g.apply(op, x, ksize=ksize, strides=strides, padding=padding, data_format=layout, span=_same(x)))


@grows("BiasAdd")
def _bias_add(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(2, 6), floats=True, empty=True)
    layout = "NCHW" if len(x.dims) == 4 and g.rarely() else "NHWC"
    channels = x.dims[1 if layout == "NCHW" else -1]
    if channels is None:
        raise Unfit
    bias = g.constant((channels,), x.dtype)
    return g.apply(op, x, bias, data_format=layout, span=(x.low + bias.low, x.high + bias.high))


@grows("FusedBatchNormV3")
def _batch_norm(g: Grower, op: str) -> Tensor:
    x, layout, depth = _image(g)
    scale, offset, mean, variance = (g.constant((depth,), x.dtype, low) for low in (-2, -2, -2, 0.1))
    epsilon = g.choice(1e-3, 1e-4, 0.1)
    span = _within((x.bound + mean.bound) * scale.bound / math.sqrt(variance.low + epsilon) + offset.bound)
    return g.apply(
        op, x, scale, offset, mean, variance, epsilon=epsilon, is_training=False, data_format=layout, span=span
    )


@grows("ResizeBilinear")
def _resize(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=[4], where=lambda x: x.dtype is DType.float32 and None not in x.dims[1:])
    sampling: dict[str, Any] = g.choice({}, {"align_corners": True}, {"half_pixel_centers": True})
    return g.apply(op, x, [g.extent(), g.extent()], span=_same(x), **sampling)


@grows("ArgMax")
def _arg_max(g: Grower, op: str) -> Tensor:
    x = g.tensor(ranks=range(1, 6), floats=True)
    index_type = g.one_of([dtype for dtype in g.limits.dtypes if dtype not in FLOATS])
    return g.apply(op, x, g.axis(x, x.fixed_axes), output_type=index_type, span=(0, 2000))
