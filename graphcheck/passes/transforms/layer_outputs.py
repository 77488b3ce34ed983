"""A layer with constant weights, and the biases and rearrangements that lie between it and a batch norm."""

import math
from collections.abc import Sequence

import numpy as np

from graphcheck import cores
from graphcheck.ir import FLOATS, Array, Node, split_name
from graphcheck.ops.parts import cuts
from graphcheck.passes.rewriter import Rewriter
from graphcheck.records import record

_TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
PLANAR_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput")
_WEIGHT_RANKS = {
    **dict.fromkeys(PLANAR_CONVOLUTIONS, 4),
    **dict.fromkeys(("Conv3D", "Conv3DBackpropInputV2"), 5),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2"), 2),
}
CONVOLUTIONS = frozenset(op for op, rank in _WEIGHT_RANKS.items() if rank > 2)
SUMS = ("BiasAdd", "Add", "AddV2")
MOVES = ("Squeeze", "Reshape", "Transpose", "BatchToSpaceND")
_WEIGHTS_IN_A_PART = 100_000


def channel_axis(node: Node, rank: int = 4) -> int:
    """Counted from the end."""
    return 1 - rank if node.get("data_format") in ("NCHW", "NCDHW") else -1


def _channel_shape(layer: Node, weights: Array) -> tuple[int, ...]:
    """The shape in which one number for each output channel broadcasts over the weights."""
    if layer.op == "DepthwiseConv2dNative":
        return weights.shape[2:]
    is_transposed = layer.op in _TRANSPOSED or layer.get("transpose_b") or layer.get("adj_y")
    return (weights.shape[-2], 1) if is_transposed else weights.shape[-1:]


def _weights(layer: Node, rw: Rewriter) -> Array:
    weights = rw.constant(layer.inputs[1])
    rw.match(layer["T"] in FLOATS and weights.ndim == _WEIGHT_RANKS[layer.op])
    return weights


def channel_count(layer: Node, rw: Rewriter) -> int:
    return math.prod(_channel_shape(layer, _weights(layer, rw)))


def scaled_layer(layer: Node, scale: Array, rw: Rewriter) -> str:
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


@record
class Channels:
    """Where a layer's channels lie in a tensor."""

    count: int
    axis: int
    """Counted from the end."""
    rank: int

    def vector(self, constant: Array, role: str, rw: Rewriter) -> Array:
        """One number for each channel, of a constant that is broadcast over the tensor."""
        rw.require(constant.ndim <= self.rank, f"the {role} adds axes to the result")
        along = constant.shape[self.axis] if constant.ndim >= -self.axis else 1
        rw.require(constant.size == along and along in (1, self.count), f"the {role} varies on more than the channels")
        return np.broadcast_to(constant.ravel(), self.count).astype(np.float64)

    def added_by(self, node: Node, side: int, rw: Rewriter) -> Array:
        """What a sum adds to its operand on that side."""
        bias = rw.constant(node.inputs[1 - side])
        if node.op == "BiasAdd":
            rw.require(channel_axis(node, self.rank) == self.axis, "the bias is on another axis")
            bias = bias.reshape(bias.size, *[1] * (-1 - self.axis))
        return self.vector(bias, "bias", rw)

    def moved_by(self, node: Node, rw: Rewriter) -> "Channels":
        before, after = rw.dims(node.inputs[0]), rw.dims(node.name)
        place, later = len(before) + self.axis, before[len(before) + self.axis :]
        if node.op == "Transpose":
            sources = [axis % len(before) for axis in rw.constant(node.inputs[1]).tolist()]
        elif node.op == "Squeeze" and node["squeeze_dims"]:
            dropped = {axis % len(before) for axis in node["squeeze_dims"]}
            sources = [axis for axis in range(len(before)) if axis not in dropped]
        elif node.op == "BatchToSpaceND":
            sources = [axis if axis > rw.constant(node.inputs[1]).size else -1 for axis in range(len(before))]
        else:
            is_kept = None not in later and after[self.axis :] == later
            sources = list(range(len(before) - len(after), len(before))) if is_kept else []
        rw.require(place in sources, f"{node.op} rearranges the channels")
        return Channels(self.count, sources.index(place) - len(after), len(after))


@record
class Link:
    node: Node
    side: int
    """The operand that comes from the layer."""
    bias: Array | None = None
    """What it adds to each channel, unless it only rearranges."""
    axes_after_channels: int = 0
    """In a bias that it broadcasts."""


@record
class LayerOutput:
    """A tensor in which each element is one of the layer's, plus a constant for its channel."""

    layer: Node
    links: Sequence[Link]
    """From the layer to the tensor."""
    channels: Channels

    @staticmethod
    def read_by(node: Node, rw: Rewriter) -> tuple[int, "LayerOutput"]:
        """The first operand that is one, and its position."""
        paths = (_path_to_layer(tensor, rw) for tensor in node.inputs)
        side, path = next(((side, path) for side, path in enumerate(paths) if path), (0, []))
        rw.match(path)
        (layer, _), *between = reversed(path)
        rank = len(rw.static(layer.name).shape or ()) or _WEIGHT_RANKS[layer.op]
        channels, links = Channels(channel_count(layer, rw), channel_axis(layer, rank), rank), []
        for each, from_layer in between:
            if each.op in SUMS:
                axes_after = 0 if each.op == "BiasAdd" else -1 - channels.axis
                links.append(Link(each, from_layer, channels.added_by(each, from_layer, rw), axes_after))
            else:
                links.append(Link(each, from_layer))
                channels = channels.moved_by(each, rw)
        return side, LayerOutput(layer, links, channels)


def _path_to_layer(tensor: str, rw: Rewriter) -> list[tuple[Node, int]]:
    """Each node from the tensor back to a layer, with the operand that leads on. It is empty if there is no layer."""
    path: list[tuple[Node, int]] = []
    while not split_name(tensor)[1] and (node := rw.find_producer(tensor, *_WEIGHT_RANKS, *SUMS, *MOVES)):
        side = int(node.op in ("Add", "AddV2") and rw.find_constant(node.inputs[1]) is None)
        path.append((node, side))
        if node.op in _WEIGHT_RANKS:
            return path
        if node.op in SUMS and rw.find_constant(node.inputs[1 - side]) is None:
            break
        tensor = node.inputs[side]
    return []
