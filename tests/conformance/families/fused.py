"""Fused ops. Those that TensorFlow runs only through oneDNN are held to the chain of ops that they stand for."""

import math

from graphcheck.ir import DType
from tests.conformance.cases import case, close
from tests.conformance.draft import WIDE_FLOATS
from tests.conformance.families.layers import SUMS, around, filtered, images

ACTIVATIONS = {
    **{
        name: lambda d, x, name=name: d.op(name, x) for name in ("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid")
    },
    "GeluExact": lambda d, x: d.Mul(d.Mul(x, 0.5), d.AddV2(d.Erf(d.Mul(x, math.sqrt(0.5))), 1)),
    "GeluApproximate": lambda d, x: d.Mul(
        d.Mul(x, 0.5), d.AddV2(d.Tanh(d.Mul(d.AddV2(x, d.Mul(d.Pow(x, 3), 0.044715)), math.sqrt(2 / math.pi))), 1)
    ),
    "_FusedHardSwish": lambda d, x: d.Mul(d.Mul(x, 1 / 6), d.Relu6(d.AddV2(x, 3))),
    "_MklSwish": lambda d, x: d.Mul(x, d.Sigmoid(x)),
    "_MklFusedMish": lambda d, x: d.Mul(x, d.Tanh(d.Softplus(x))),
}


def fused(d, op, a, b, arguments, fused_ops, **attrs):
    host_arguments = [[]] if op == "_FusedConv2D" else []
    return d.op(op, a, b, arguments, *host_arguments, num_args=len(arguments), fused_ops=fused_ops, **attrs)


@case("_FusedConv2D", rule=SUMS, weight=2)
def convolution(d, op):
    x, filters, attrs = filtered(d, "Conv2D", DType.float32, plain=True)
    first, outputs = d.choice("BiasAdd", "FusedBatchNorm"), d.feeds[filters].shape[-1:]
    arguments = [d.tensor(outputs, low=0.1) for _ in range(1 if first == "BiasAdd" else 4)]
    activation = d.choice([], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"])
    return fused(d, op, x, filters, arguments, [first, *activation], epsilon=0.01, leakyrelu_alpha=0.3, **attrs)


@case("_FusedMatMul", rule=SUMS, weight=2)
def product(d, op):
    (rows, inner, columns), turn_a, turn_b = d.shape(3, 3), d.flag(), d.flag()
    a, b = d.tensor((rows, inner)[:: 1 - 2 * turn_a]), d.tensor((inner, columns)[:: 1 - 2 * turn_b])
    activation = d.choice([], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"])
    attrs = {"transpose_a": turn_a, "transpose_b": turn_b, "leakyrelu_alpha": 0.3}
    return fused(d, op, a, b, [d.tensor((columns,))], ["BiasAdd", *activation], **attrs)


@case("_FusedConv2D", "_FusedConv3D", "_FusedDepthwiseConv2dNative", "_FusedMatMul", rule=SUMS)
def chain(d, op):
    first, activation = op.removeprefix("_Fused"), d.choice(*ACTIVATIONS)
    if first == "MatMul":
        a, b, attrs = d.tensor((2, 3)), d.tensor((3, 4)), {}
    else:
        a, b, attrs = filtered(d, first, DType.float32, plain=True)
    bias = d.tensor((math.prod(d.feeds[b].shape[-2 if "Depthwise" in op else -1 :]),))
    y, arguments, fused_ops = d.BiasAdd(d.op(first, a, b, **attrs), bias), [bias], ["BiasAdd"]
    if d.flag():
        residual = d.Sin(y)
        y, arguments, fused_ops = d.AddV2(y, residual), [bias, residual], ["BiasAdd", "Add"]
    return d.meaning(fused(d, op, a, b, arguments, [*fused_ops, activation], **attrs), ACTIVATIONS[activation](d, y))


@case("_MklFusedBatchMatMulV2", rule=SUMS)
def scaled_product(d, op):
    a, b, scale, mask, turn = d.tensor((2, 2, 3, 4)), d.tensor((2, 2, 4, 4)), d.tensor(()), d.tensor((3, 4)), d.flag()
    spelt_out = d.AddV2(d.Mul(d.BatchMatMulV2(a, b, adj_y=turn), scale), mask)
    return d.meaning(fused(d, op, a, b, [scale, mask], ["Mul", "Add"], adj_y=turn), spelt_out)


@case("_MklSwish", "_MklFusedMish")
def activation(d, op):
    x = d.tensor(d.shape(), low=-20, high=20)
    return d.meaning(d.op(op, x), ACTIVATIONS[op](d, x))


@case("_MklLayerNorm", "_MklFusedInstanceNorm", rule=SUMS)
def normalization(d, op):
    x, scale, offset = images(d, 2, 3, DType.float32), d.tensor((3,)), d.tensor((3,))
    attrs = {} if op == "_MklLayerNorm" else {"reduction_axes": [1, 2]}
    axes = attrs.get("reduction_axes", [3])
    centred = d.Sub(x, d.Mean(x, axes, keep_dims=True))
    standard = d.Mul(centred, d.Rsqrt(d.AddV2(d.Mean(d.Square(centred), axes, keep_dims=True), 0.01)))
    return d.meaning(d.op(op, x, scale, offset, epsilon=0.01, **attrs), d.AddV2(d.Mul(standard, scale), offset))


@case("_FusedBatchNormEx", rule=SUMS)
def batch_norm(d, op):
    x, training = images(d, 2, 3, DType.float32), d.flag()
    vectors, sides = [d.tensor((3,), low=0.1) for _ in range(4)], [d.Sin(x)] * d.flag()
    spelt_out = d.Relu(d.AddN([d.FusedBatchNormV3(x, *vectors, is_training=training), *sides]))
    return d.meaning(d.op(op, x, *vectors, sides, activation_mode="Relu", is_training=training), spelt_out)


@case("FusedPadConv2D", "FusedResizeAndPadConv2D", rule=close(128), weight=2)
def padded_convolution(d, op):
    dtype = d.dtype_for(op, WIDE_FLOATS if op == "FusedPadConv2D" else [DType.float32])
    # TensorFlow's kernels repeat the first image's result across a batch, and shift their windows at long strides.
    x = d.tensor((d.choice(1, 2, 3), *d.integers(5, 8, 2), 2), dtype)
    filters = d.tensor((*d.integers(1, 3, 2), 2, 3), dtype)
    paddings = [[0, 0], d.integers(0, 2, 2), d.integers(0, 2, 2), [0, 0]]
    attrs = {"mode": d.choice("REFLECT", "SYMMETRIC"), "padding": d.choice("SAME", "VALID")}
    attrs["strides"] = around(d.integers(1, 6, 2))
    if op == "FusedPadConv2D":
        return d.op(op, x, paddings, filters, **attrs)
    return d.op(op, x, d.integers(3, 9, 2), paddings, filters, resize_align_corners=d.flag(), **attrs)
