"""Padding, scales and shifts that move into convolutions and pools."""

import numpy as np

from tests.guards.editing import attribute, need, operand, rule


def _padding(pad, g):
    """The spatial pads of a Pad that only adds, and only there; and its value."""
    need(not operand(pad, 3))
    pads = g.constant(pad.input[1]).reshape(2, -1)
    need((pads >= 0).all() and not pads[:, :2].any())
    return pads[:, 2:].ravel(), g.scalar(operand(pad, 2), 0)


def _is_explicit(node):
    return attribute(node, "auto_pad", "NOTSET") == "NOTSET"


def _pool_pads(pool, pad, pads):
    need(attribute(pad, "mode", "constant") == "constant" and _is_explicit(pool))
    total = pads + attribute(pool, "pads", 0)
    need((total < attribute(pool, "kernel_shape") * 2).all() and set(attribute(pool, "dilations", [1])) == {1})
    return total.tolist()


def _weights(conv, g):
    """The kernel in float64, the bias of each output channel, and their type."""
    kernel = g.constant(conv.input[1])
    channels = len(kernel) if conv.op_type == "Conv" else kernel.shape[1] * attribute(conv, "group", 1)
    bias = g.constant(conv.input[2]) if operand(conv, 2) else np.zeros(channels)
    return np.float64(kernel), np.float64(bias), kernel.dtype


def _along(values, axis, rank):
    return values.reshape([-1 if index == axis else 1 for index in range(rank)])


def _per_channel(constant, kernel, bias, g):
    need(constant.ndim <= kernel.ndim and constant.size in (1, len(bias)))
    aligned = (1,) * (kernel.ndim - constant.ndim) + constant.shape
    g.guard("constant_lies_along_channels", aligned[1] == constant.size)
    return np.broadcast_to(np.float64(constant).ravel(), bias.shape)


def batch_norm_terms(node, g):
    """The scale and shift that a BatchNormalization amounts to."""
    need(len(node.output) == 1 and not attribute(node, "training_mode"))
    gamma, beta, mean, variance = (g.constant(name).astype(np.float64) for name in node.input[1:])
    scale = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return scale, beta - mean * scale


@rule(
    "Conv",
    """(float[1,2,5] x) => (y) <int64[6] p = {0,0,1,0,0,1}, float v = {0}, float[2,2,3] w = {...}>
    { t = Pad(x, p, v) y = Conv(t, w) }""",
    mode_is_constant={"Pad(x, p, v)": 'Pad<mode="reflect">(x, p)'},
    value_is_zero={"v = {0}": "v = {1}"},
    no_auto_pad={"Conv": 'Conv<auto_pad="SAME_UPPER">'},
)
def pad_into_conv(node, g):
    pad = g.source(node.input[0], "Pad")
    pads, value = _padding(pad, g)
    g.guard("mode_is_constant", attribute(pad, "mode", "constant") == "constant")
    g.guard("value_is_zero", value == 0)
    g.guard("no_auto_pad", not attribute(node, "auto_pad", "").startswith("SAME"))
    total = (pads + attribute(node, "pads", 0)).tolist()
    return g.like(node, pad.input[0], *node.input[1:], pads=total, auto_pad=None)


@rule(
    "MaxPool",
    """(float[2,4,4] x) => (y) <int64[6] p = {0,0,1,0,0,1}>
    { r = Relu(x) t = Pad(r, p) y = MaxPool<kernel_shape=[2]>(t) }""",
    zero_is_not_minus_infinity={"Relu": "Neg"},
)
def pad_into_maxpool(node, g):
    pad = g.source(node.input[0], "Pad")
    pads, value = _padding(pad, g)
    need(value in (0, -np.inf) and len(node.output) == 1 and not attribute(node, "ceil_mode"))
    g.guard("zero_is_not_minus_infinity", value == -np.inf or g.made_by(pad.input[0], "Relu"))
    return g.like(node, pad.input[0], pads=_pool_pads(node, pad, pads))


@rule(
    "AveragePool",
    """(float[1,2,4] x) => (y) <int64[6] p = {0,0,1,0,0,1}, float v = {0}>
    { t = Pad(x, p, v) y = AveragePool<kernel_shape=[3]>(t) }""",
    own_pads_are_counted={"[3]>": "[3], pads=[1,0]>"},
    value_is_zero={"v = {0}": "v = {1}"},
)
def pad_into_averagepool(node, g):
    pad = g.source(node.input[0], "Pad")
    pads, value = _padding(pad, g)
    need(not attribute(node, "ceil_mode"))
    g.guard("value_is_zero", value == 0)
    g.guard("own_pads_are_counted", attribute(node, "count_include_pad") or not any(attribute(node, "pads", [])))
    return g.like(node, pad.input[0], pads=_pool_pads(node, pad, pads), count_include_pad=1)


_NORM = "float[2] s = {...}, float[2] b = {...}, float[2] m = {...}, float[2] v = {...}"


@rule(
    "BatchNormalization",
    "(float[1,2,5] x) => (y) <float[2,2,3] w = {...}, "
    + _NORM
    + "> { t = Conv(x, w) y = BatchNormalization(t, s, b, m, v) }",
    conv_is_not_transposed={"Conv": "ConvTranspose"},
    kernel_is_not_shared={"(y)": "(y, z)", "t = ": "z = Conv<strides=[2]>(x, w) t = "},
)
def batch_norm_into_conv(node, g):
    conv = g.source(node.input[0], "Conv", "ConvTranspose")
    (kernel, bias, dtype), (scale, shift) = _weights(conv, g), batch_norm_terms(node, g)
    name = conv.input[1]
    need(len(kernel) == len(scale) and name in g.initializers and g.private(conv.output[0]))
    g.guard("conv_is_not_transposed", conv.op_type == "Conv")
    g.guard("kernel_is_not_shared", g.private(name))
    scaled, shifted = g.folded(kernel * _along(scale, 0, kernel.ndim), dtype), g.folded(bias * scale + shift, dtype)
    g.initializers[name] = g.initializers.pop(scaled)
    g.initializers[name].name = name
    return g.like(conv, conv.input[0], name, shifted)


@rule(
    "BatchNormalization",
    "(float[1,2,5] x) => (y) <float[2,2,3] w = {...}, "
    + _NORM
    + "> { t = ConvTranspose(x, w) y = BatchNormalization(t, s, b, m, v) }",
    one_group={"[2,2,3]": "[2,1,3]", "ConvTranspose": "ConvTranspose<group=2>"},
)
def batch_norm_into_conv_transpose(node, g):
    conv = g.source(node.input[0], "ConvTranspose")
    (kernel, bias, dtype), (scale, shift) = _weights(conv, g), batch_norm_terms(node, g)
    g.guard("one_group", attribute(conv, "group", 1) == 1)
    kernel = kernel * _along(scale[: kernel.shape[1]], 1, kernel.ndim)
    return g.like(conv, conv.input[0], g.folded(kernel, dtype), g.folded(bias * scale + shift, dtype))


@rule(
    "Mul",
    "(float[1,2,4] x) => (y) <float[2,2,3] w = {...}, float[2,1] c = {2,3}> { t = Conv(x, w) y = Mul(t, c) }",
    constant_lies_along_channels={"[2,1] c": "[2] c"},
    no_bias={"(x, w)": "(x, w, b)", "<float": "<float[2] b = {1,2}, float"},
)
def mul_into_conv(node, g):
    conv, other = g.either(node, "Conv")
    kernel, bias, dtype = _weights(conv, g)
    scale = _per_channel(g.constant(other), kernel, bias, g)
    g.guard("no_bias", not bias.any())
    return g.like(conv, conv.input[0], g.folded(kernel * _along(scale, 0, kernel.ndim), dtype), *conv.input[2:])


@rule(
    "Add",
    "(float[1,2,4] x) => (y) <float[2,2,3] w = {...}, float[2,1] c = {2,3}> { t = Conv(x, w) y = Add(t, c) }",
    constant_lies_along_channels={"[2,1] c": "[2] c"},
    conv_is_not_fetched={"(y)": "(y, t)"},
    conv_has_one_reader={"(y)": "(y, z)", "y = ": "z = Neg(t) y = "},
)
def add_into_conv(node, g):
    conv, other = g.either(node, "Conv", "ConvTranspose")
    kernel, bias, dtype = _weights(conv, g)
    shift, result = _per_channel(g.constant(other), kernel, bias, g), conv.output[0]
    need(not g.captured(result))
    g.guard("conv_is_not_fetched", result not in g.fetched)
    g.guard("conv_has_one_reader", g.readers(result) == 1)
    conv.input[:] = [*conv.input[:2], g.folded(bias + shift, dtype)]
    return g.same(result)


@rule(
    "Conv",
    "(float[1,2,4] x) => (y) <float[2,2,3] w = {...}, float c = {2}> { t = Add(x, c) y = Conv(t, w) }",
    no_padding={"Conv": "Conv<pads=[1,1]>"},
)
def earlier_add_into_conv(node, g):
    x, shift = g.with_constant(g.source(node.input[0], "Add"))
    kernel, bias, dtype = _weights(node, g)
    need(shift.size == 1 and shift.ndim <= g.rank(x) and _is_explicit(node))
    g.guard("no_padding", not any(attribute(node, "pads", [])))
    bias = bias + shift.item() * kernel.sum(tuple(range(1, kernel.ndim)))
    return g.like(node, x, node.input[1], g.folded(bias, dtype))
