"""The fused ops that Grappler and the Graph Transform Tool write. Each is the chain of ops that it stands for."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcheck.errors import UnsupportedError
from graphcheck.ir import Array, Computed, Dims
from graphcheck.ops import activation
from graphcheck.ops.convolution import conv, conv_shape
from graphcheck.ops.normalization import batch_norm_v3_shapes, fused_batch_norm_v3, normalize
from graphcheck.ops.operands import rounding_once
from graphcheck.ops.rearranging import mirror_pad
from graphcheck.ops.registry import ELEMENTWISE, GROWS, OPS, Refusal, op, require
from graphcheck.ops.resizing import resize_bilinear, resized_shape
from graphcheck.ops.static import Static, same_as_input

ROW_CACHE_SIZE = 8 * 2**20
"""The elements in the fused convolutions' cache of rows. As many rows as the filter has may take as many bytes."""


def _run(name: str, *inputs: Array, **attrs: Any) -> Computed:
    kernel = OPS[name].kernel
    return kernel.function(*inputs, **kernel.select(attrs))


def _shape_as(name: str) -> Callable[..., Any]:
    """The shape rule of a two-input op, for one that has further inputs after those."""

    def shape(a: Static, b: Static, *others: Static, **attrs: Any) -> Any:
        return OPS[name].shape.function(a, b, **OPS[name].shape.select(attrs))

    return shape


@op("_MklSwish", shape=same_as_input, traits={ELEMENTWISE})
@rounding_once
def swish(x: Array) -> Computed:
    return x * _run("Sigmoid", x)


@op("_MklFusedMish", shape=same_as_input, traits={ELEMENTWISE})
@rounding_once
def mish(x: Array) -> Computed:
    return x * np.tanh(activation.softplus(x))


_COMPOSITE_ACTIVATIONS: dict[str, Callable[[Array], Computed]] = {
    "GeluExact": lambda x: x * (1 + _run("Erf", x * math.sqrt(0.5))) / 2,
    "GeluApproximate": lambda x: _run("lite.Gelu", x, approximate=True),
    "_FusedHardSwish": lambda x: x * activation.relu6(x + 3) / 6,
    "Mish": mish,
}
_PLAIN_ACTIVATIONS = ("Identity", "Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid", "_MklSwish", "_MklFusedMish")
_ARGUMENT_COUNTS = {"BiasAdd": 1, "Add": 1, "Mul": 1, "FusedBatchNorm": 4}


def _stage(name: str, x: Array, arguments: Sequence[Array], attrs: dict[str, Any]) -> Computed:
    axis = 1 if attrs.get("data_format", "").startswith("NC") else -1
    if name == "FusedBatchNorm":
        scale, offset, mean, variance = arguments
        return normalize(x.swapaxes(axis, -1), scale, offset, mean, variance, attrs["epsilon"]).swapaxes(axis, -1)
    if name == "BiasAdd":
        # The remapper also takes an Add of a bias shaped [1, ..., channels] for one.
        return _run(name, x, arguments[0].ravel(), data_format="NCHW" if axis == 1 else "NHWC")
    if name in _COMPOSITE_ACTIVATIONS:
        return _COMPOSITE_ACTIVATIONS[name](x)
    if name in _PLAIN_ACTIVATIONS or name in _ARGUMENT_COUNTS:
        return _run(name, x, *arguments, alpha=attrs.get("leakyrelu_alpha"))
    raise Refusal(f"{name!r} cannot be one of the fused_ops")


def _then_fused_ops(x: Array, arguments: Sequence[Array], attrs: dict[str, Any]) -> Computed:
    counts = [_ARGUMENT_COUNTS.get(name, 0) for name in attrs["fused_ops"]]
    require(sum(counts) == len(arguments), f"the fused_ops take {sum(counts)} arguments, not {len(arguments)}")
    for name, count in zip(attrs["fused_ops"], counts, strict=True):
        x, arguments = _stage(name, x, arguments[:count], attrs), arguments[count:]
    return x


def _register_fused(name: str, first: str) -> None:
    @op(name, shape=_shape_as(first))
    @rounding_once
    def fused(a: Array, b: Array, *arguments: Array, **attrs: Any) -> Computed:
        require(attrs["fused_ops"], "there must be at least one of the fused_ops")
        require(attrs.get("filter_format", "HWIO") == "HWIO", "only the filter format HWIO runs on a CPU")
        if attrs.get("padding_list"):
            raise UnsupportedError("padding_list is not supported; optimise the graph without oneDNN")
        return _then_fused_ops(_run(first, a, b, **attrs), arguments, attrs)


_register_fused("_FusedConv2D", "Conv2D")
_register_fused("_FusedConv3D", "Conv3D")
_register_fused("_FusedDepthwiseConv2dNative", "DepthwiseConv2dNative")
_register_fused("_FusedMatMul", "MatMul")
_register_fused("_MklFusedBatchMatMulV2", "BatchMatMulV2")


@op("_FusedBatchNormEx", shape=batch_norm_v3_shapes)
def fused_batch_norm_ex(*inputs: Array, activation_mode: str, **attrs: Any) -> list[Array]:
    require(activation_mode in ("Identity", "Relu"), "activation_mode must be Identity or Relu")
    y, *statistics = fused_batch_norm_v3(*inputs[:5], **attrs)
    return [_run(activation_mode, sum(inputs[5:], y)), *statistics]


def _standardize(x: Array, axes: tuple[int, ...], epsilon: float) -> Computed:
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)


@op("_MklLayerNorm", shape=same_as_input)
@rounding_once
def layer_norm(x: Array, scale: Array, offset: Array, *, epsilon: float) -> Computed:
    require(scale.shape == offset.shape == x.shape[-1:], "the scale and offset must fit the last axis")
    return _standardize(x, (-1,), epsilon) * scale + offset


@op("_MklFusedInstanceNorm", shape=same_as_input)
@rounding_once
def instance_norm(x: Array, scale: Array, offset: Array, *, reduction_axes: tuple[int, ...], **attrs: Any) -> Computed:
    per_channel = [1 if axis in reduction_axes else size for axis, size in enumerate(x.shape)][1:]
    y = _standardize(x, reduction_axes, attrs["epsilon"]) * scale.reshape(per_channel) + offset.reshape(per_channel)
    return _then_fused_ops(y, (), attrs)


def _padded_conv_shape(x: Static, paddings: Static, filters: Static, **attrs: Any) -> Dims:
    return conv_shape(Static(shape=_shape_as("MirrorPad")(x, paddings)), filters, **attrs)


def window_shift(size: int | None, taps: int | None, stride: int, padding: str) -> int:
    """How much later than Conv2D's the fused convolutions' windows start. At worst, if a size is not known.

    They centre the windows on an axis that these do not fill, where Conv2D leaves all the spare at the end.
    """
    if padding == "SAME":
        reached = stride if size is None else (size - 1) % stride + 1
        return max(reached - (taps or 1), 0) // 2
    spare = stride - 1 if size is None or taps is None else (size - taps) % stride
    return max(spare - 1, 0) // 2


@op("FusedPadConv2D", shape=_padded_conv_shape)
def fused_pad_conv(x: Array, paddings: Array, filters: Array, *, mode: str, **attrs: Any) -> Array:
    require(paddings.shape == (4, 2) and not paddings[[0, 3]].any(), "only the height and the width can be padded")
    require(x.shape[3:] == filters.shape[2:3], "the input and the filter must have the same number of channels")
    # TensorFlow's kernel does not clear its cache of rows between images, so each gets the result of the first.
    first = mirror_pad(x[:1], paddings, mode=mode)
    y = conv(first, filters, **attrs)
    axes = list(zip(first.shape[1:3], filters.shape[:2], attrs["strides"][1:3], strict=True))
    top, left = (window_shift(*axis, attrs["padding"]) for axis in axes)
    if y.size and (top or left):
        y = conv(first[:, top:, left:], filters, **attrs)
    if len(x) > 1 and x.shape[3] * math.prod(map(sum, axes)) > ROW_CACHE_SIZE:
        raise UnsupportedError("TensorFlow's kernel gives stale rows for a batch of images this large; feed only one")
    return np.repeat(y, len(x), axis=0)


def _resized_conv_shape(x: Static, size: Static, paddings: Static, filters: Static, **attrs: Any) -> Dims:
    return _padded_conv_shape(Static(shape=resized_shape(x, size)), paddings, filters, **attrs)


@op("FusedResizeAndPadConv2D", shape=_resized_conv_shape, traits={GROWS})
@rounding_once
def fused_resize_and_pad_conv(
    x: Array, size: Array, paddings: Array, filters: Array, *, resize_align_corners: bool, **attrs: Any
) -> Array:
    resized = resize_bilinear(x, size, align_corners=resize_align_corners, half_pixel_centers=False)
    return fused_pad_conv(resized, paddings, filters, **attrs)
