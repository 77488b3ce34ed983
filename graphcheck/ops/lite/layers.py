"""Lite convolutions, dense layers and pools. A bias is a list of one tensor or none."""

from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, Dims, DType
from graphcheck.ir.signatures import declare
from graphcheck.ops.convolution import conv_shape, convolve, convolve_depthwise, convolve_transposed
from graphcheck.ops.lite.pointwise import ACTIVATION, activate
from graphcheck.ops.parts import multiply
from graphcheck.ops.pooling import window_max, window_mean
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_size
from graphcheck.ops.windows import NHWC, Ints, Window

OUTPUT_AXIS = {"lite.Conv": 0, "lite.DepthwiseConv": 3, "lite.FullyConnected": 0}
"""The affine ops, and the axis of their weights that runs over the output channels."""

POOLS = ("lite.AveragePool", "lite.MaxPool", "lite.L2Pool")

_LAYER: dict[str, Any] = {"T": ("type", DType.float32), "activation": ACTIVATION}
_SLIDING: dict[str, Any] = {**_LAYER, "strides": ("list(int)", (1, 1)), "padding": "string"}

declare("lite.FullyConnected", "x:T weights:T bias:N*T", "y:T", N="int", **_LAYER)
for _name in ("lite.Conv", "lite.DepthwiseConv"):
    declare(_name, "x:T weights:T bias:N*T", "y:T", N="int", dilations=("list(int)", (1, 1)), **_SLIDING)
declare("lite.TransposeConv", "sizes:int32 weights:T x:T", "y:T", T="type", strides="list(int)", padding="string")
for _name in POOLS:
    declare(_name, "x:T", "y:T", ksize="list(int)", **_SLIDING)


def _finish(y: Array, bias: tuple[Array, ...], activation: str) -> Computed:
    require([each.shape for each in bias] in ([], [y.shape[-1:]]), "the bias must have one element for each channel")
    return activate(y + bias[0] if bias else y, activation)


def _window(sizes: Ints, attrs: dict[str, Any]) -> Window:
    require(attrs["padding"] in ("SAME", "VALID"), "the padding must be SAME or VALID")
    return Window(sizes, attrs["strides"], attrs.get("dilations", (1, 1)), attrs["padding"])


def _slid(x: Static, filters: Dims, attrs: dict[str, Any]) -> Dims:
    """The shape of the result, for filters of [height, width, in, out]."""
    spread = {name: (1, *attrs.get(name, (1, 1)), 1) for name in ("strides", "dilations")}
    return conv_shape(x, Static(shape=filters), padding=attrs["padding"], **spread)


def _conv_shape(x: Static, weights: Static, *bias: Static, **attrs: Any) -> Dims:
    outputs, *others = NHWC.dims(weights)
    return _slid(x, (*others, outputs), attrs)


def _depthwise_shape(x: Static, weights: Static, *bias: Static, **attrs: Any) -> Dims:
    _, height, width, outputs = NHWC.dims(weights)
    return _slid(x, (height, width, 1, outputs), attrs)


def _dense_shape(x: Static, weights: Static, *bias: Static) -> Dims:
    require(weights.rank == 2, "the weights must be a matrix")
    units, depth = weights.dims
    if x.size is None or not depth:
        return None, units
    require(x.size % depth == 0, f"the input is no whole number of rows of {depth}")
    return x.size // depth, units


def _pool_shape(x: Static, **attrs: Any) -> Dims:
    return _slid(x, (*attrs["ksize"], None, NHWC.dims(x)[3]), attrs)


@op("lite.Conv", shape=_conv_shape)
def conv(x: Array, weights: Array, *bias: Array, **attrs: Any) -> Computed:
    """The weights are [out, height, width, in]."""
    y = convolve(NHWC.to_last(x), weights.transpose(1, 2, 3, 0), _window(weights.shape[1:3], attrs))
    return _finish(y, bias, attrs["activation"])


@op("lite.DepthwiseConv", shape=_depthwise_shape)
def depthwise_conv(x: Array, weights: Array, *bias: Array, **attrs: Any) -> Computed:
    """The weights are [1, height, width, in * multiplier]."""
    merge_size(len(weights), 1)
    filters = weights.reshape(*weights.shape[1:3], x.shape[-1], -1)
    y = convolve_depthwise(NHWC.to_last(x), filters, _window(weights.shape[1:3], attrs))
    return _finish(y, bias, attrs["activation"])


@op("lite.TransposeConv", shape=lambda sizes, weights, x: sizes.ints, traits={GROWS})
def transpose_conv(sizes: Array, weights: Array, x: Array, **attrs: Any) -> Array:
    """The weights are [out, height, width, in], and `sizes` is the shape of the result."""
    window = _window(weights.shape[1:3], attrs)
    return convolve_transposed(x, weights.transpose(1, 2, 0, 3), window, tuple(sizes.tolist()))


@op("lite.FullyConnected", shape=_dense_shape)
def fully_connected(x: Array, weights: Array, *bias: Array, activation: str) -> Computed:
    """The weights are [out, in], and `x` is read as rows of that length."""
    require(weights.ndim == 2, "the weights must be a matrix")
    return _finish(multiply(x.reshape(-1, weights.shape[1]), weights.T), bias, activation)


@op("lite.AveragePool", shape=_pool_shape)
def average_pool(x: Array, **attrs: Any) -> Computed:
    return activate(window_mean(NHWC.to_last(x), _window(attrs["ksize"], attrs)), attrs["activation"])


@op("lite.MaxPool", shape=_pool_shape)
def max_pool(x: Array, **attrs: Any) -> Computed:
    return activate(window_max(NHWC.to_last(x), _window(attrs["ksize"], attrs)), attrs["activation"])


@op("lite.L2Pool", shape=_pool_shape)
def l2_pool(x: Array, **attrs: Any) -> Computed:
    mean = window_mean(np.square(NHWC.to_last(x)), _window(attrs["ksize"], attrs))
    return activate(np.sqrt(mean), attrs["activation"])
