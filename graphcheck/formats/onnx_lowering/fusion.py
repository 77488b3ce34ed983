"""Folding zero padding and per-channel constants into a convolution, so that a runtime need not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from graphcheck.formats.onnx_lowering.builder import Builder, OnnxNode
from graphcheck.ir import Array, DType


def fold_into_convolutions(
    b: Builder, nodes: Sequence[OnnxNode], outputs: Iterable[str], *, scales: bool = True
) -> list[OnnxNode]:
    """Conv(Pad(x), w) * scale + offset -> Conv(x, w * scale, offset), with the padding as its own.

    Without `scales`, the weights stay as they are.
    """
    reads = Counter([*outputs, *(name for node in nodes for name in node.inputs)])
    kept: dict[str, OnnxNode] = {}
    for node in nodes:
        source = next((name for name in node.inputs if name not in b.constants), "")
        earlier = kept.get(source) if reads[source] == 1 and (scales or node.op in ("Add", "Conv")) else None
        folded = earlier and (_with_affine(b, earlier, node) or _with_padding(b, earlier, node))
        if folded:
            del kept[source]
        kept[node.outputs[0]] = folded or node
    return list(kept.values())


def _with_padding(b: Builder, pad: OnnxNode, conv: OnnxNode) -> OnnxNode | None:
    if (pad.op, conv.op) != ("Pad", "Conv") or pad.outputs[0] != conv.inputs[0] or "pads" not in conv.attrs:
        return None
    if len(pad.inputs) != 2 or pad.attrs["mode"] != "constant" or pad.inputs[1] not in b.constants:
        return None
    amounts = b.constants[pad.inputs[1]].reshape(2, -1)
    if amounts[:, :2].any():
        return None
    pads = (amounts[:, 2:].ravel() + conv.attrs["pads"]).tolist()
    return replace(conv, inputs=(pad.inputs[0], *conv.inputs[1:]), attrs={**conv.attrs, "pads": pads})


def _with_affine(b: Builder, conv: OnnxNode, node: OnnxNode) -> OnnxNode | None:
    if conv.op != "Conv":
        return None
    if b.dtypes[conv.outputs[0]] is not DType.float32 or not all(name in b.constants for name in conv.inputs[1:]):
        return None
    weights, *biases = (b.constants[name] for name in conv.inputs[1:])
    affine = _affine(b, node, weights)
    if affine is None or not all(np.isfinite(each).all() for each in affine):
        return None
    scale, offset = affine
    b.scope = conv.outputs[0]
    bias = b.const(sum(biases, np.zeros(len(weights))) * scale + offset, DType.float32)
    scaled = conv.inputs[1] if node.op == "Add" else b.const((weights.T * scale).T, DType.float32).name
    return replace(conv, inputs=(conv.inputs[0], scaled, bias.name), outputs=node.outputs)


def _affine(b: Builder, node: OnnxNode, weights: Array) -> tuple[Array, Array] | None:
    """The scale and the offset that `node` applies to each channel, if that is all that it does."""
    constants = [b.constants[name].astype(np.float64) for name in node.inputs if name in b.constants]
    if node.op == "BatchNormalization" and len(constants) == 4 and node.inputs[0] not in b.constants:
        gamma, beta, mean, variance = constants
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
            return scale, beta - mean * scale
    per_channel = (1, len(weights), *[1] * (weights.ndim - 2))
    if node.op not in ("Add", "Mul") or [each.shape for each in constants] != [per_channel]:
        return None
    return (np.ones(()), constants[0].ravel()) if node.op == "Add" else (constants[0].ravel(), np.zeros(()))
