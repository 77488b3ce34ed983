"""Batch normalization and its relatives."""

from typing import Any

import numpy as np

from graphcheck import cores
from graphcheck.ir import Array, Computed, Shape
from graphcheck.ops.channels import as_rows
from graphcheck.ops.operands import at_least_single
from graphcheck.ops.parts import bands
from graphcheck.ops.pooling import window_sum
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, merge_shapes
from graphcheck.ops.windows import NHWC, Layout, Window


def normalize(x: Array, scale: Array, offset: Array, mean: Array, variance: Array, epsilon: float) -> Array:
    """(x - mean) * scale / sqrt(variance + epsilon) + offset, along the last axis."""
    for vector in (scale, offset, mean, variance):
        require(
            vector.shape == x.shape[-1:], f"a parameter of shape {vector.shape} does not fit {x.shape[-1]} channels"
        )
    scale, offset, mean, variance = map(at_least_single, (scale, offset, mean, variance))
    rows, factor, offset, mean = as_rows(at_least_single(x), scale / np.sqrt(variance + epsilon), offset, mean)
    result = np.empty(rows.shape, np.result_type(rows, mean))

    def fill(band: slice) -> None:
        centred = np.subtract(rows[band], mean, out=result[band])
        centred *= factor
        centred += offset

    cores.spread(fill, bands(rows))
    return result.reshape(x.shape).astype(x.dtype, copy=False)


def _batch_norm_shapes(x: Static, *vectors: Static, **attrs: Any) -> list[Shape]:
    layout = Layout.of(attrs.get("data_format", "NHWC"))
    batch, sizes, channels = layout.split(layout.dims(x))
    per_channel: Shape = (channels,)
    # The running statistics may be empty where they are not read.
    for vector in vectors[: 2 if attrs.get("is_training") and attrs["exponential_avg_factor"] == 1 else 4]:
        per_channel = merge_shapes(per_channel, vector.shape)
    return [layout.join(batch, sizes, per_channel[0] if per_channel else None), *[per_channel] * 4]


def batch_norm_v3_shapes(*inputs: Static, **attrs: Any) -> list[Shape]:
    return [*_batch_norm_shapes(*inputs[:5], **attrs), None]


@op("FusedBatchNorm", "FusedBatchNormV2", shape=_batch_norm_shapes)
def fused_batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
    **others: Any,
) -> list[Array]:
    """The result, the new running mean and variance, and the mean and variance that were applied."""
    layout = Layout.of(data_format)
    x = layout.to_last(x)
    running = applied = [mean, variance]
    if is_training:
        # Sums along the leading axes are not pairwise in NumPy, so float32 would drift on a large batch.
        rows = x.reshape(-1 if x.size else 0, x.shape[-1]).astype(np.float64)
        batch_mean = rows.sum(0) / len(rows)
        batch_variance = np.square(rows - batch_mean).sum(0) / len(rows)
        applied = [batch_mean.astype(scale.dtype), batch_variance.astype(scale.dtype)]
        running = [applied[0], applied[1] * (len(rows) / max(len(rows) - 1, 1))]
        if (rate := exponential_avg_factor) != 1:
            running = [(1 - rate) * mean + rate * running[0], (1 - rate) * variance + rate * running[1]]
    return [layout.from_last(normalize(x, scale, offset, applied[0], applied[1], epsilon)), *running, *applied]


@op("FusedBatchNormV3", shape=batch_norm_v3_shapes)
def fused_batch_norm_v3(*inputs: Array, **attrs: Any) -> list[Array]:
    """The sixth output is scratch space that only a GPU uses."""
    return [*fused_batch_norm(*inputs, **attrs), np.zeros((), inputs[1].dtype)]


@op("BatchNormWithGlobalNormalization", shape=lambda *inputs: _batch_norm_shapes(*inputs)[0])
def batch_norm_with_global_normalization(
    x: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    scale = gamma if scale_after_normalization else np.ones_like(mean)
    return normalize(NHWC.to_last(x), scale, beta, mean, variance, variance_epsilon)


@op("LRN", shape=lambda x: merge_shapes(x.shape, (None,) * 4))
def local_response_normalization(x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Computed:
    wide = at_least_single(NHWC.to_last(x))
    if not x.size:
        return x
    across = Window((2 * min(depth_radius, x.shape[-1]) + 1,), (1,), (1,), "SAME")
    energy = window_sum(np.square(wide).reshape(-1, x.shape[-1], 1), across).reshape(x.shape)
    return (wide * (bias + alpha * energy) ** -beta).astype(x.dtype, copy=False)
