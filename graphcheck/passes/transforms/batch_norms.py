"""Folding a scale and an offset for each channel into the layer before them."""

from itertools import dropwhile

import numpy as np

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import Array, Node
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms.layer_outputs import (
    PLANAR_CONVOLUTIONS,
    SUMS,
    LayerOutput,
    channel_axis,
    channel_count,
    scaled_layer,
)

_GLOBAL = "BatchNormWithGlobalNormalization"
BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", _GLOBAL)


def _stored_bias(bias: Array, node: Node, rw: Rewriter) -> str:
    with np.errstate(all="ignore"):
        narrowed = bias.astype(node["T"].numpy)
    rw.require(np.isfinite(narrowed).all(), "the new bias would not be finite")
    return rw.const(narrowed, node["T"], name=f"{node.name}/bias")


@rule(roots={"Mul"}, fidelity=ROUNDING)
def fold_batch_norms(node: Node, rw: Rewriter) -> Replacement:
    """(layer(x, w) + b) * c -> layer(x, w * c) + b * c, for a convolution or MatMul and one c for each channel."""
    side, output = LayerOutput.read_by(node, rw)
    scale = output.channels.vector(rw.constant(node.inputs[1 - side]), "multiplier", rw)
    rw.require_private(output.layer, *(link.node for link in output.links))
    rw.require(rw.reader_count(output.layer.inputs[1]) == 1, "the weights are shared, and would be stored twice")
    y = scaled_layer(output.layer, scale, rw)
    for link in output.links:
        inputs = list(link.node.inputs)
        inputs[link.side] = y
        if link.bias is not None:
            with np.errstate(all="ignore"):
                bias = (link.bias * scale).reshape(-1, *[1] * link.axes_after_channels)
            inputs[1 - link.side] = _stored_bias(bias, link.node, rw)
        y = rw.copy(link.node, inputs)
    return y


@rule(roots=SUMS, fidelity=ROUNDING)
def fold_biases(node: Node, rw: Rewriter) -> Replacement:
    """(layer(x, w) + b) + c -> BiasAdd(layer(x, w), b + c), with or without b, for one c for each channel."""
    side, output = LayerOutput.read_by(node, rw)
    channels, links = output.channels, list(dropwhile(lambda link: link.bias is None, output.links))
    added = rw.find_constant(node.inputs[1 - side])
    rw.match(added is not None and (links or (node.op != "BiasAdd" and added.size == channels.count)))
    biases = [channels.added_by(node, side, rw), *(link.bias for link in links if link.bias is not None)]
    is_last = channels.axis == -1
    rw.require(
        channels.rank > 1 and (is_last or channels.axis == 1 - channels.rank), "BiasAdd cannot add along that axis"
    )
    rw.require_private(*(link.node for link in links))
    y = links[0].node.inputs[links[0].side] if links else node.inputs[side]
    for link in links:
        y = rw.copy_with_input(link.node, 0, y) if link.bias is None else y
    with np.errstate(all="ignore"):
        bias = _stored_bias(np.sum(biases, 0), node, rw)
    return rw.BiasAdd(y, bias, data_format="NHWC" if is_last else "NCHW")


@rule(roots=BATCH_NORMS, fidelity=ROUNDING)
def fold_old_batch_norms(node: Node, rw: Rewriter) -> Replacement:
    """BatchNorm(conv(x, w)) -> conv(x, w * s) + (beta - mean * s), where s = gamma / sqrt(variance + epsilon)."""
    source = rw.producer(node.inputs[0], *PLANAR_CONVOLUTIONS, "BatchToSpaceND", "ConcatV2", "BiasAdd")
    rw.require(not node.get("is_training"), "it is in training mode, so its statistics come from the batch")
    scale, offset = scale_and_offset(node, rw)
    axis, between = channel_axis(node), []
    if source.op == "BiasAdd":
        rw.require(channel_axis(source) == axis, "the bias is on another axis")
        bias = rw.constant(source.inputs[1])
        rw.match(bias.shape == scale.shape)
        offset = offset + bias.astype(np.float64) * scale
        between.append(source)
    scaled, channels = _scaled(source.inputs[0] if between else source.name, scale, axis, between, rw)
    rw.match(channels == scale.size)
    rw.require_private(*between)
    bias_name = f"{next(each.name for each in between if each.op in PLANAR_CONVOLUTIONS)}_bn_offset"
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
    node = rw.producer(tensor, *PLANAR_CONVOLUTIONS, "BatchToSpaceND", "ConcatV2")
    rw.match(node not in between)
    between.append(node)
    if node.op in PLANAR_CONVOLUTIONS:
        rw.require(channel_axis(node) == axis, "the convolution has its channels on another axis")
        channels = channel_count(node, rw)
        rw.match(channels <= scale.size)
        return scaled_layer(node, scale[:channels], rw), channels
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
