"""Activation functions, and the softmax family."""

import numpy as np

from graphcheck.ir import Array, Computed, Shape
from graphcheck.ops.operands import at_least_single, dims_of_rank, outline
from graphcheck.ops.parts import in_blocks
from graphcheck.ops.registry import ELEMENTWISE, op, require
from graphcheck.ops.static import Static, broadcast_dims, merge_size, same_as_input

SELU_SCALE = 1.0507009873554804934193349852946
SELU_ALPHA = 1.6732632423543772848170429916717
_SHORT_ROW = 64


@op("Relu", shape=same_as_input, traits={ELEMENTWISE})
def relu(x: Array) -> Computed:
    # NumPy clips between two numbers three times as fast as it takes a maximum with one.
    return x.clip(0, np.inf) if x.dtype.kind == "f" else np.maximum(x, x.dtype.type(0))


@op("Relu6", shape=same_as_input, traits={ELEMENTWISE})
def relu6(x: Array) -> Computed:
    return x.clip(x.dtype.type(0), x.dtype.type(6)).astype(x.dtype, copy=False)


@op("LeakyRelu", shape=same_as_input, traits={ELEMENTWISE})
def leaky_relu(x: Array, *, alpha: float) -> Computed:
    # Not maximum(x, alpha * x): that is wrong for alpha > 1.
    return np.where(x > 0, x, x * x.dtype.type(alpha))


@op("Elu", shape=same_as_input, traits={ELEMENTWISE})
def elu(x: Array) -> Computed:
    return np.where(x < 0, np.expm1(x), x)


@op("Selu", shape=same_as_input, traits={ELEMENTWISE})
def selu(x: Array) -> Computed:
    wide = at_least_single(x)
    return np.where(wide < 0, SELU_SCALE * SELU_ALPHA * np.expm1(wide), SELU_SCALE * wide).astype(x.dtype, copy=False)


@op("Softplus", shape=same_as_input, traits={ELEMENTWISE})
def softplus(x: Array) -> Computed:
    wide = at_least_single(x)
    return (np.maximum(wide, 0) + np.log1p(np.exp(-np.abs(wide)))).astype(x.dtype, copy=False)


@op("Softsign", shape=same_as_input, traits={ELEMENTWISE})
def softsign(x: Array) -> Computed:
    return x / (np.abs(x) + x.dtype.type(1))


def _logits_shape(logits: Static) -> Shape:
    require(logits.rank >= 1, "the logits must not be a scalar")
    return logits.shape


def _below_peak(logits: Array) -> Computed:
    """The logits less their largest, so that no exponential overflows."""
    require(logits.ndim >= 1, "the logits must not be a scalar")
    wide = at_least_single(logits)
    if wide.ndim == 2 and len(wide) > _SHORT_ROW > wide.shape[1]:  # NumPy reduces many short rows slowly.
        return wide - np.ascontiguousarray(wide.T).max(0, initial=-np.inf)[:, None]
    return wide - wide.max(-1, keepdims=True, initial=-np.inf)


@op("Softmax", shape=_logits_shape)
def softmax(logits: Array) -> Computed:
    def shares(rows: Array) -> Computed:
        weights = np.exp(_below_peak(rows))
        weights /= weights.sum(-1, keepdims=True)
        return weights.astype(rows.dtype, copy=False)

    return in_blocks(shares, logits)


@op("LogSoftmax", shape=_logits_shape)
def log_softmax(logits: Array) -> Computed:
    shifted = _below_peak(logits)
    return (shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))).astype(logits.dtype, copy=False)


def _cross_entropy_shapes(features: Static, labels: Static) -> list[Shape]:
    dims = broadcast_dims(features.dims, labels.dims)
    require(len(dims) == 2, "the logits and labels must broadcast to a matrix")
    return [dims[:1], dims]


@op("SoftmaxCrossEntropyWithLogits", shape=_cross_entropy_shapes)
def softmax_cross_entropy(features: Array, labels: Array) -> tuple[Computed, Computed]:
    _cross_entropy_shapes(outline(features), outline(labels))
    logits, weights = np.broadcast_arrays(at_least_single(features), at_least_single(labels))
    loss = (weights * -log_softmax(logits)).sum(-1)
    return loss.astype(features.dtype), (softmax(logits) - weights).astype(features.dtype)


def _sparse_cross_entropy_shapes(features: Static, labels: Static) -> list[Shape]:
    batch, classes = dims_of_rank(features, 2, "the logits")
    require(classes != 0, "there must be at least one class")
    batch = merge_size(batch, dims_of_rank(labels, 1, "the labels")[0])
    return [(batch,), (batch, classes)]


@op("SparseSoftmaxCrossEntropyWithLogits", shape=_sparse_cross_entropy_shapes)
def sparse_softmax_cross_entropy(features: Array, labels: Array) -> tuple[Computed, Computed]:
    _sparse_cross_entropy_shapes(outline(features), outline(labels))
    chosen = labels[:, None] == np.arange(features.shape[1])
    require(chosen.any(-1).all(), f"a label is outside [0, {features.shape[1]})")
    return -log_softmax(features)[chosen], softmax(features) - chosen.astype(features.dtype)
