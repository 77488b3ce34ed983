"""ONNX models in which a layer of a network was exported or fused wrongly."""

import numpy as np

from tests.field.registry import Staging, report
from tests.field.writing import fixed, noise, onnx_files, weights
from tests.pairs.recipes import ONNX


@report(ONNX, "https://github.com/pytorch/pytorch/issues/183528")
def overhanging_window_divisor():
    """An average whose window hangs over the padded edge is divided by the whole window. Only even sizes have one."""
    pool = "AveragePool<kernel_shape=[3,3], strides=[2,2]{}>"
    whole = pool.format("")
    files = onnx_files(
        "(float[batch,2,height,width] x) => (float[batch,2,rows,columns] y)",
        before=f"padded = Pad(x, ring) y = {pool.format(', ceil_mode=1')}(padded)",
        faulty=f"padded = Pad(x, wider) y = {whole}(padded)",
        twin=f"""
            padded = Pad(x, ring)
            shape = Shape(padded)
            ones = Expand(one, shape)
            values = Pad(padded, overhang)
            counted = Pad(ones, overhang)
            means = {whole}(values)
            shares = {whole}(counted)
            y = Div(means, shares)
        """,
        ring=[0, 0, 1, 1, 0, 0, 1, 1],
        wider=[0, 0, 1, 1, 0, 0, 2, 2],
        overhang=[0, 0, 0, 0, 0, 0, 1, 1],
        one=1.0,
    )
    return Staging(
        *files,
        witness={"x": fixed(1, 2, 14, 14)},
        ordinary=lambda rng: {"x": noise(rng, 2, 2, *rng.integers(5, 20, size=2))},
    )


@report(ONNX, "https://github.com/onnxsim/onnxsim/issues/290")
def zero_padding_fused_into_max_pool():
    """Padding with zeros moved into a MaxPool, which ignores its padding. That shows where an edge is all negative."""
    files = onnx_files(
        "(float[batch,3,12,12] image) => (float[batch,4,6,6] y)",
        before="padded = Pad(image, ring) pooled = MaxPool<kernel_shape=[3,3], strides=[2,2]>(padded)",
        faulty="pooled = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(image)",
        twin="""
            padded = Pad(image, ring)
            rows = MaxPool<kernel_shape=[3,1], strides=[2,1]>(padded)
            pooled = MaxPool<kernel_shape=[1,3], strides=[1,2]>(rows)
        """,
        last="y = Conv(pooled, w)",
        ring=[0, 0, 1, 1, 0, 0, 1, 1],
        w=weights(4, 3, 1, 1),
    )
    dark = 0.2 * fixed(1, 3, 12, 12) - 1.5
    return Staging(*files, witness={"image": dark}, ordinary=lambda rng: {"image": noise(rng, 2, 3, 12, 12)})


@report(ONNX, "https://github.com/pytorch/vision/pull/4692")
def small_regions_widened():
    """Aligned RoiAlign became a shift and the older op, which widens any box to at least one cell of the features."""
    align = "RoiAlign<output_height=2, output_width=2, sampling_ratio=2, {}>"
    older = 'spatial_scale=0.125, coordinate_transformation_mode="output_half_pixel"'
    files = onnx_files(
        "(float[1,3,20,20] features, float[count,4] boxes) => (float[count,3,2,2] y)",
        first="how_many = Shape<end=1>(boxes) images = Expand(zero, how_many)",
        before=f"y = {align.format('spatial_scale=0.125')}(features, boxes, images)",
        faulty=f"shifted = Sub(boxes, half_cell) y = {align.format(older)}(features, shifted, images)",
        twin=f"in_cells = Div(boxes, cell) y = {align.format('spatial_scale=1.0')}(features, in_cells, images)",
        zero=0,
        half_cell=4.0,
        cell=8.0,
    )

    def ordinary(rng):
        corners = rng.uniform(0, 90, (5, 2))
        boxes = np.hstack([corners, corners + rng.uniform(16, 64, (5, 2))])
        return {"features": noise(rng, 1, 3, 20, 20), "boxes": boxes.astype(np.float32)}

    with_a_thin_pole = np.float32([[20, 30, 90, 120], [101, 40, 105, 110]])
    return Staging(*files, witness={"features": fixed(1, 3, 20, 20), "boxes": with_a_thin_pole}, ordinary=ordinary)


@report(ONNX, "https://github.com/Tencent/ncnn/issues/1339")
def bias_unscaled_by_batch_norm():
    """A batch norm was folded into a depthwise convolution without scaling the bias that it already had."""
    kernel, bias = weights(4, 1, 3, 3), 0.1 * fixed(4)
    gamma, beta, mean = 1 + 0.2 * fixed(4, seed=1), 0.3 * fixed(4, seed=2), 0.2 * fixed(4, seed=3)
    variance = np.exp(0.5 * fixed(4, seed=4))
    gain = gamma / np.sqrt(variance + 1e-5)
    convolve = "Conv<group=4, pads=[1,1,1,1]>"
    files = onnx_files(
        "(float[batch,4,8,8] x) => (float[batch,4,8,8] y)",
        before=f"sums = {convolve}(x, kernel, bias) normal = BatchNormalization(sums, gamma, beta, mean, variance)",
        faulty=f"normal = {convolve}(x, folded, unscaled)",
        twin=f"normal = {convolve}(x, folded, scaled)",
        last="y = Relu(normal)",
        kernel=kernel,
        bias=bias,
        gamma=gamma,
        beta=beta,
        mean=mean,
        variance=variance,
        folded=kernel * gain.reshape(4, 1, 1, 1),
        unscaled=bias + beta - mean * gain,
        scaled=(bias - mean) * gain + beta,
    )
    return Staging(*files, witness={"x": 0.3 * fixed(1, 4, 8, 8)}, ordinary=lambda rng: {"x": noise(rng, 2, 4, 8, 8)})


@report(ONNX, "https://github.com/microsoft/onnxruntime/pull/31144")
def dropped_axis_fused_as_layer_norm():
    """Means that drop their axis broadcast the other way over a square matrix, yet were fused as a layer norm."""
    files = onnx_files(
        "(float[8,8] x) => (float[8,8] y)",
        before="""
            mean = ReduceMean<keepdims=0>(x, axis)
            centred = Sub(x, mean)
            squares = Pow(centred, two)
            variance = ReduceMean<keepdims=0>(squares, axis)
            guarded = Add(variance, epsilon)
            spread = Sqrt(guarded)
            normal = Div(centred, spread)
            scaled = Mul(normal, gamma)
            y = Add(scaled, beta)
        """,
        faulty="y = LayerNormalization(x, gamma, beta)",
        twin="""
            column = ReduceMean(x, axis)
            mean = Transpose(column)
            centred = Sub(x, mean)
            squares = Mul(centred, centred)
            variance = ReduceMean(squares, axis)
            guarded = Add(variance, epsilon)
            spreads = Sqrt(guarded)
            spread = Transpose(spreads)
            gain = Div(gamma, spread)
            scaled = Mul(centred, gain)
            y = Add(scaled, beta)
        """,
        axis=[-1],
        two=2.0,
        epsilon=1e-5,
        gamma=1 + 0.2 * fixed(8),
        beta=0.2 * fixed(8, seed=1),
    )
    return Staging(*files, witness={"x": fixed(8, 8)}, ordinary=lambda rng: {"x": noise(rng, 8, 8)})
