"""Activations, convolution, pooling, normalization and recurrent cells."""

from dataclasses import replace

import numpy as np

from graphcheck.ir import FLOATS, DType
from graphcheck.ops.convolution import conv_shape, depthwise_shape
from graphcheck.ops.static import Static
from tests.conformance.cases import case, close, exact
from tests.conformance.draft import REAL, WIDE_FLOATS

SUMS = close(64)


def around(values):
    """With the 1 that the batch and the channels take."""
    return [1, *values, 1]


def images(d, spatial, channels, dtype):
    return d.tensor((d.integer(1, 2), *d.integers(5, 8 if spatial == 2 else 6, spatial), channels), dtype, -3, 3)


def movement(d, spatial, *, explicit=False, dilated=True, square=False):
    """The attributes of a convolution."""
    # In 3-D, where a stride exceeds the window by 2, TensorFlow's plain CPU kernels pad SAME by a negative amount.
    strides = [d.integer(1, 3)] * spatial if square else d.integers(1, 2 if spatial == 3 else 3, spatial)
    attrs = {"strides": around(strides), "padding": d.choice("SAME", "VALID", *["EXPLICIT"] * explicit)}
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *d.integers(0, 2, 2 * spatial), 0, 0]
    if dilated and d.flag():
        attrs["dilations"] = around(d.integers(1, 2, spatial))
    return attrs


def filtered(d, op, dtype, *, plain=False):
    """The input, the filter and the attributes of a convolution of this kind."""
    spatial, depthwise = 3 if "3D" in op else 2, "Depthwise" in op
    groups = d.choice(1, 1, 2, 3) if op == "Conv2D" and not plain else 1
    depth = d.integer(1, 3)
    x = images(d, spatial, depth * groups, dtype)
    filters = d.tensor((*d.integers(1, 3, spatial), depth, groups * d.integer(1, 3)), dtype, -3, 3)
    # TensorFlow's CPU kernels for the other two refuse or ignore dilations.
    attrs = movement(d, spatial, explicit=spatial == 2 and not plain, dilated=op == "Conv2D", square=depthwise)
    return x, filters, attrs


@case("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "L2Loss")
def activation(d, op):
    reach = d.choice(3, 9, 40)
    x = d.tensor(d.shape(empty=True), d.dtype_for(op, REAL), -reach, reach)
    return d.op(op, x, **{"alpha": d.choice(0.2, 0.0, -1.0, 2.0)} if op == "LeakyRelu" else {})


@case("Softmax", "LogSoftmax")
def softmax(d, op):
    reach = d.choice(3, 200)
    return d.op(op, d.tensor(d.shape(empty=True), d.dtype_for(op), -reach, reach))


@case("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", shapes=False)
def cross_entropy(d, op):
    (batch, classes), dtype = d.shape(2, 2), d.dtype_for(op)
    if op.startswith("Sparse"):
        labels = d.indices(d.integers(0, classes - 1 + d.rarely(), batch))
    else:
        labels = d.tensor((d.choice(batch, 1), classes), dtype, 0, 1)
    return d.op(op, d.tensor((batch, classes), dtype), labels)


@case("Conv2D", "Conv3D", "DepthwiseConv2dNative", rule=SUMS, weight=3)
def convolution(d, op):
    x, filters, attrs = filtered(d, op, d.dtype_for(op))
    return d.op(op, x, filters, **attrs)


@case("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool")
def misfit(d, op):
    """Windows that barely fit or do not, and attributes that may be refused."""
    x = d.tensor((1, *d.integers(1, 4, 2), 2))
    strides = [1 + d.rarely(), *d.integers(1, 2, 2), 1]
    if "Pool" in op:
        return d.op(op, x, ksize=around([1, 1]), strides=strides, padding="VALID")
    return d.op(op, x, d.tensor((*d.integers(1, 6, 2), 2 + d.rarely(), 2)), strides=strides, padding="SAME")


@case("DepthwiseConv2dNative", rule=SUMS)
def dilated_depthwise(d, op):
    """The same as a filter with zeros between its taps."""
    x, taps, rates = images(d, 2, 2, DType.float32), d.array((2, 3, 2, 2)), d.integers(1, 2, 2)
    spread = np.zeros((rates[0] + 1, 2 * rates[1] + 1, 2, 2), np.float32)
    spread[:: rates[0], :: rates[1]] = taps
    attrs = movement(d, 2, dilated=False, square=True)
    return d.meaning(d.op(op, x, taps, dilations=around(rates), **attrs), d.op(op, x, spread, **attrs))


@case("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", rule=SUMS)
def channels_first(d, op):
    """The same as the default format between two transposes."""
    x, filters, attrs = filtered(d, op, DType.float32)
    rank = len(attrs["strides"])
    order, operands = [0, rank - 1, *range(1, rank - 1)], [filters]
    if "Pool" in op:
        attrs = {"ksize": around(d.integers(1, 3, rank - 2)), **movement(d, rank - 2, dilated=False)}
        operands = []
    moved = {
        name: value if name == "padding" else np.reshape(value, (rank, -1))[order].ravel()
        for name, value in attrs.items()
    }
    first = d.op(op, d.Transpose(x, order), *operands, data_format="NCHW" if rank == 4 else "NCDHW", **moved)
    return d.meaning(first, d.Transpose(d.op(op, x, *operands, **attrs), order))


@case("Conv", rule=SUMS)
def general_convolution(d, op):
    spatial, batch = d.choice(2, 3), d.shape(1, 2, most=2)
    x, filters = d.tensor((*batch, *[5] * spatial, 2)), d.tensor((*d.integers(1, 3, spatial), 2, 3))
    attrs = movement(d, spatial, dilated=False)
    return d.op(op, x, filters, batch_dims=len(batch), dilations=[1] * (spatial + 2), **attrs)


@case("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput", rule=SUMS, weight=2)
def transposed_convolution(d, op):
    spatial, depthwise, dtype = 3 if "3D" in op else 2, "Depthwise" in op, d.dtype_for(op, WIDE_FLOATS)
    sizes = (d.integer(1, 2), *d.integers(3, 6, spatial), d.integer(1, 3))
    taps = (*d.integers(1, 3, spatial), sizes[-1], d.integer(1, 3))
    attrs = movement(d, spatial, explicit=spatial == 2, dilated=False, square=depthwise)
    rule, data_format = depthwise_shape if depthwise else conv_shape, "NHWC" if spatial == 2 else "NDHWC"
    batch, height, *rest = rule(Static(shape=sizes), Static(shape=taps), data_format=data_format, **attrs)
    y = d.tensor((batch, height + d.rarely(), *rest), dtype)
    stated = sizes[1:3] if op == "Conv2DBackpropInput" and d.rarely() else sizes
    return d.op(op, d.indices(stated, [DType.int32]), d.tensor(taps, dtype), y, **attrs)


@case("Dilation2D")
def dilation(d, op):
    dtype, attrs = d.dtype_for(op), movement(d, 2, dilated=False)
    filters = d.tensor((*d.integers(1, 3, 2), 2), dtype, -3, 3)
    return d.op(op, images(d, 2, 2, dtype), filters, rates=around(d.integers(1, 2, 2)), **attrs)


@case("ExtractImagePatches", "ExtractVolumePatches", rule=exact)
def patches(d, op):
    spatial = 2 if "Image" in op else 3
    attrs = movement(d, spatial, dilated=False) | ({"rates": around(d.integers(1, 2, 2))} if spatial == 2 else {})
    return d.op(op, images(d, spatial, 2, d.dtype_for(op, REAL)), ksizes=around(d.integers(1, 3, spatial)), **attrs)


@case("MaxPool", "MaxPool3D", "MaxPoolV2", "AvgPool", "AvgPool3D", weight=2)
def pooling(d, op):
    spatial = 3 if "3D" in op else 2
    x, attrs = images(d, spatial, 2, d.dtype_for(op, REAL)), movement(d, spatial, dilated=False)
    ksize = around(d.integers(1, 5, spatial))
    if op == "MaxPoolV2":
        return d.op(op, x, d.indices(ksize, [DType.int32]), attrs["strides"], padding=attrs["padding"])
    return d.op(op, x, ksize=ksize, **attrs)


@case("MaxPool", rule=exact)
def explicitly_padded_pooling(d, op):
    """The same as padding with a value that never wins."""
    x, pads = images(d, 2, 2, DType.float32), [0, 0, *d.integers(0, 2, 4), 0, 0]
    attrs = {"ksize": around(d.integers(3, 4, 2)), "strides": around(d.integers(1, 3, 2))}
    padded = d.PadV2(x, np.reshape(pads, (4, 2)).tolist(), -9.0)
    explicit = d.op(op, x, padding="EXPLICIT", explicit_paddings=pads, **attrs)
    return d.meaning(explicit, d.op(op, padded, padding="VALID", **attrs))


@case("MaxPool", rule=exact)
def pooling_across_channels(d, op):
    window = [1, 1, 1, d.integer(2, 4)]
    return d.op(op, images(d, 2, 6, DType.float32), ksize=window, strides=window, padding="VALID")


@case("MaxPoolWithArgmax", rule=exact)
def pooling_with_argmax(d, op):
    x, attrs = images(d, 2, 2, d.dtype_for(op)), movement(d, 2, dilated=False)
    return d.op(op, x, ksize=around(d.integers(1, 3, 2)), include_batch_in_index=d.flag(), **attrs)


@case("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", rule=SUMS, weight=2)
def batch_norm(d, op):
    data_format = d.choice("NHWC", "NCHW", *["NDHWC", "NCDHW"] * (op == "FusedBatchNormV3"))
    shape, training, rate = d.shape(*[len(data_format)] * 2, least=2), d.flag(), d.choice(1.0, 0.25)
    channels = shape[data_format.index("C")]
    statistics = (0 if training and rate == 1 and d.flag() else channels,)
    vectors = [d.tensor((channels + d.rarely(),)), d.tensor((channels,)), d.tensor(statistics)]
    attrs = {"is_training": training, "exponential_avg_factor": rate, "epsilon": d.choice(1e-3, 1e-7, 0.5)}
    x, variance = d.tensor(shape, d.dtype_for(op)), d.tensor(statistics, low=0)
    node = d.op(op, x, *vectors, variance, data_format=data_format, **attrs)
    # TensorFlow leaves the outputs after these unset.
    return d.outputs(node)[: 5 if training else 3]


@case("BatchNormWithGlobalNormalization", rule=SUMS)
def global_normalization(d, op):
    """TensorFlow accepts it only in graphs older than version 9. It is held to its successor."""
    x, scaled = images(d, 2, 3, DType.float32), d.flag()
    mean, beta, gamma, variance = *(d.tensor((3,)) for _ in range(3)), d.tensor((3,), low=0)
    old = d.op(op, x, mean, variance, beta, gamma, variance_epsilon=0.01, scale_after_normalization=scaled)
    new = d.FusedBatchNorm(x, gamma if scaled else [1, 1, 1], beta, mean, variance, epsilon=0.01, is_training=False)
    example = d.meaning(old, new)
    return replace(example, graph=example.graph.but(producer=8))


@case("LRN", rule=SUMS)
def local_response(d, op):
    attrs = {"bias": d.choice(1.0, 2.0), "alpha": d.choice(1.0, 1e-2), "beta": d.choice(0.5, 0.75, 1.0)}
    return d.op(op, d.tensor(d.shape(4, 4, most=6), d.dtype_for(op)), depth_radius=d.integer(0, 7), **attrs)


@case("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2", rule=SUMS)
def lstm(d, op):
    (batch, width, cells), dtype = d.shape(3, 3), d.dtype_for(op, FLOATS)
    steps = () if op == "LSTMBlockCell" else (d.integer(1, 3),)
    shapes = [(*steps, batch, width), *[(batch, cells)] * 2, (width + cells, 4 * cells), *[(cells,)] * 3, (4 * cells,)]
    attrs = {"use_peephole": d.flag(), "cell_clip": d.choice(-1.0, 0.0, 0.5)}
    if op != "BlockLSTMV2":
        attrs["forget_bias"] = d.choice(1.0, 0.0)
    length = steps and (d.integer(1, steps[0]),)
    outputs = d.outputs(d.op(op, *length, *(d.tensor(shape, dtype, -1, 1) for shape in shapes), **attrs))
    # Past the last step, TensorFlow sets only the two states.
    return outputs if length == steps else [outputs[1], outputs[6]]


@case("GRUBlockCell", rule=SUMS)
def gru(d, op):
    batch, width, cells = d.shape(3, 3)
    weights = [(width + cells, 2 * cells), (width + cells + d.rarely(), cells), (2 * cells,), (cells,)]
    return d.op(op, *(d.tensor(shape, low=-1, high=1) for shape in [(batch, width), (batch, cells), *weights]))
