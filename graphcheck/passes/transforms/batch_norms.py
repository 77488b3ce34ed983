"""Folding a scale per channel into the weights of the layer before it."""

import numpy as np

from graphcheck import cores
from graphcheck.fidelity import ROUNDING
from graphcheck.ir import FLOATS, Array, Node
from graphcheck.ops.parts import cuts
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_WEIGHTS_IN_A_PART = 100_000
_GLOBAL = "BatchNormWithGlobalNormalization"


def _channel_axis(node: Node) -> int:
    """Counted from the end, for a matrix or a batch of images."""
    return -3 if node.get("data_format") == "NCHW" else -1


def _channel_shape(layer: Node, weights: Array) -> tuple[int, ...]:
    """The shape in which one number for each output channel broadcasts over the weights."""
    if layer.op == "DepthwiseConv2dNative":
        return weights.shape[2:]
    return (weights.shape[0], 1) if layer.get("transpose_b") else weights.shape[-1:]


def _weights(layer: Node, rw: Rewriter) -> Array:
    weights = rw.constant(layer.inputs[1])
    rw.match(layer["T"] in FLOATS and weights.ndim == (2 if layer.op == "MatMul" else 4))
    return weights


def _channels(layer: Node, rw: Rewriter) -> int:
    return int(np.prod(_channel_shape(layer, _weights(layer, rw))))


def _scaled_layer(layer: Node, scale: Array, rw: Rewriter) -> str:
    weights = _weights(layer, rw)
    factors = scale.reshape(_channel_shape(layer, weights)).astype(np.float64 if weights.itemsize == 8 else np.float32)
    scaled, factors = np.empty(weights.shape, weights.dtype), np.broadcast_to(factors, weights.shape)

    def is_finite_once_scaled(part: slice) -> bool:
        np.multiply(weights[..., part, :], factors[..., part, :], out=scaled[..., part, :], casting="unsafe")
        return bool(np.isfinite(scaled[..., part, :]).all())

    with np.errstate(all="ignore"):
        finite = cores.spread(is_finite_once_scaled, cuts(weights.shape[-2], weights.size / _WEIGHTS_IN_A_PART))
    rw.require(all(finite), "the scaled weights would not be finite")
    return rw.copy_with_input(layer, 1, rw.const(scaled, name=f"{layer.name}_scaled_weights"))


@rule(roots={"Mul"}, fidelity=ROUNDING)
def fold_batch_norms(node: Node, rw: Rewriter) -> Replacement:
    """layer(x, w) * c -> layer(x, w * c), for a convolution or MatMul and one c for each output channel."""
    side, layer = rw.operand_made_by(node, *_CONVOLUTIONS, "MatMul")
    multiplier = rw.constant(node.inputs[1 - side])
    channels, axis = _channels(layer, rw), _channel_axis(layer)
    rw.require(multiplier.ndim <= _weights(layer, rw).ndim, "the multiplier adds axes to the result")
    along = multiplier.shape[axis] if multiplier.ndim >= -axis else 1
    rw.require(multiplier.size == along and along in (1, channels), "the multiplier varies on more than the channels")
    rw.require_private(layer)
    rw.require(rw.reader_count(layer.inputs[1]) == 1, "the weights are shared, and would be stored twice")
    return _scaled_layer(layer, np.broadcast_to(multiplier.ravel(), channels), rw)


@rule(roots={"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", _GLOBAL}, fidelity=ROUNDING)
def fold_old_batch_norms(node: Node, rw: Rewriter) -> Replacement:
    """BatchNorm(conv(x, w)) -> conv(x, w * s) + (beta - mean * s), where s = gamma / sqrt(variance + epsilon)."""
    source = rw.producer(node.inputs[0], *_CONVOLUTIONS, "BatchToSpaceND", "ConcatV2", "BiasAdd")
    rw.require(not node.get("is_training"), "it is in training mode, so its statistics come from the batch")
    scale, offset = scale_and_offset(node, rw)
    axis, between = _channel_axis(node), []
    if source.op == "BiasAdd":
        rw.require(_channel_axis(source) == axis, "the bias is on another axis")
        bias = rw.constant(source.inputs[1])
        rw.match(bias.shape == scale.shape)
        offset = offset + bias.astype(np.float64) * scale
        between.append(source)
    scaled, channels = _scaled(source.inputs[0] if between else source.name, scale, axis, between, rw)
    rw.match(channels == scale.size)
    rw.require_private(*between)
    bias_name = f"{next(each.name for each in between if each.op in _CONVOLUTIONS)}_bn_offset"
    return rw.BiasAdd(scaled, rw.const(offset, node["T"], name=bias_name), data_format=node.get("data_format", "NHWC"))


def scale_and_offset(node: Node, rw: Rewriter) -> tuple[Array, Array]:
    parameters = [rw.constant(tensor).astype(np.float64) for tensor in node.inputs[1:]]
    rw.match(all(each.shape == (parameters[0].size,) for each in parameters))
    if node.op == _GLOBAL:
        mean, variance, beta, gamma = parameters
        epsilon = node["variance_epsilon"]
    else:
        gamma, beta, mean, variance = parameters
        epsilon = node["epsilon"]
    with np.errstate(all="ignore"):
        scale = (gamma if node.get("scale_after_normalization", True) else 1) / np.sqrt(variance + epsilon)
        return scale, beta - mean * scale


def _scaled(tensor: str, scale: Array, axis: int, between: list[Node], rw: Rewriter) -> tuple[str, int]:
    """`tensor` times as much of `scale` as it has channels, and how many those are."""
    node = rw.producer(tensor, *_CONVOLUTIONS, "BatchToSpaceND", "ConcatV2")
    rw.match(node not in between)
    between.append(node)
    if node.op in _CONVOLUTIONS:
        rw.require(_channel_axis(node) == axis, "the convolution has its channels on another axis")
        channels = _channels(node, rw)
        rw.match(channels <= scale.size)
        return _scaled_layer(node, scale[:channels], rw), channels
    if node.op == "BatchToSpaceND":
        rw.require(rw.constant(node.inputs[1]).size < axis % 4, "BatchToSpaceND rearranges the channels")
        scaled, channels = _scaled(node.inputs[0], scale, axis, between, rw)
        return rw.copy_with_input(node, 0, scaled), channels
    joins_channels = rw.constant(node.inputs[-1]).item() % 4 == axis % 4
    parts, used = [], 0
    for part in node.inputs[:-1]:
        scaled, channels = _scaled(part, scale[used:], axis, between, rw)
        parts.append(scaled)
        used += channels if joins_channels else 0
    return rw.copy(node, [*parts, node.inputs[-1]]), used or channels
