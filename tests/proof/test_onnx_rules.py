"""Each rule for an ONNX op gives what ONNX Runtime does."""

import math

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from graphcheck.ir import DType
from graphcheck.proof.dialects.onnx_rules import RULES
from tests.proof.drafts import Cases, OnnxDraft, check_rule

CASES = Cases()
case = CASES.of
LARGEST = 2**63 - 1


def either(d, shape, low=None):
    """A constant or a computed tensor."""
    return d.weights(*shape, low=low) if d.flag() else d.fed(d.array(shape, low=low)) if low else d.x(*shape)


def narrower(d, shape):
    return [d.choice(1, size, size) for size in shape[d.integer(0, len(shape)) :]]


def some_axes(d, rank, least=1):
    return [axis - rank * d.flag() for axis in d.permutation(rank)[: d.integer(least, rank)]]


def any_axis(d, rank):
    return d.integer(-rank, rank - 1)


def sizes(d):
    return d.op("Shape", d.x(*d.shape(1, most=9)))


@case("Identity Neg Relu Sigmoid Tanh Erf Exp HardSwish Size com.microsoft.Gelu")
def unary(d, op):
    return d.op(op, d.x(*d.shape(1)))


@case("Sqrt Reciprocal")
def of_positives(d, op):
    shape = d.shape()
    return d.op(op, d.op("Mul", d.fed(d.array(shape, low=0.2)), d.weights(*narrower(d, shape), low=0.2)))


@case("LeakyRelu HardSigmoid com.microsoft.QuickGelu Swish")
def sloped(d, op):
    d.opset = 24
    beta = d.choice(None, 0.1) if op == "HardSigmoid" else None
    return d.op(op, d.x(*d.shape()), alpha=d.choice(None, 0.3, -0.5, 2.0), beta=beta)


@case("Gelu")
def gelu(d, op):
    return d.op(op, d.x(*d.shape()), approximate=d.choice(None, "none", "tanh"))


@case("com.microsoft.BiasGelu com.microsoft.FastGelu")
def biased_gelu(d, op):
    shape = d.shape(1)
    return d.op(op, d.x(*shape), *[either(d, shape[-1:])] * ("Bias" in op or d.flag()))


@case("Add Sub Mul Sum Max Min")
def broadcasting(d, op):
    shape, count = d.shape(), d.integer(0, 3) if op in ("Sum", "Max", "Min") else 1
    operands = [d.x(*narrower(d, shape)), *(either(d, narrower(d, shape)) for _ in range(count))]
    return d.op(op, *operands[:: d.choice(1, -1)])


@case("Div PRelu")
def by_positives(d, op):
    shape = d.shape()
    return d.op(op, d.x(*shape), either(d, narrower(d, shape), 0.3))


@case("Add Sub Mul Div")
def of_sizes(d, op):
    return d.op(op, d.op("Sub", sizes(d), d.ints(d.choice(0, 0, 5))), d.ints(d.integer(1, 4)))


@case("Equal")
def equal(d, op):
    return d.op(op, sizes(d), d.ints(d.choice(-1, -1, 0, 1, 2, 3)))


@case("Pow")
def power(d, op):
    exponent = np.full(d.choice((), (1, 1)), d.choice(1, 2, 3, 4, 0.5, -0.5, -1, -2, 0, 1.5), np.float32)
    return d.op(op, d.fed(d.array(d.shape(), low=0.2)), d.const(exponent))


@case("Where")
def where(d, op):
    shape = d.shape()
    condition = d.choice(d.fed, d.const)(d.array(narrower(d, shape), DType.bool))
    return d.op(op, condition, d.x(*narrower(d, shape)), either(d, narrower(d, shape)))


@case("Clip")
def clip(d, op):
    d.opset, x = d.choice(10, 21), d.x(*d.shape())
    low, high = d.choice(None, -1.0, 0.0, 0.5), d.choice(None, 0.5, 2.0)
    if d.opset == 10:
        return d.op(op, x, min=low, max=high)
    return d.op(op, x, *("" if end is None else d.const(np.float32(end)) for end in (low, high)))


@case("Dropout")
def dropout(d, op):
    return d.op(op, d.x(*d.shape()), *[d.const(np.float32(0.5)), d.const(d.flag())][: d.integer(0, 2)])


@case("Cast CastLike")
def cast(d, op):
    x = d.fed(d.array(d.shape(), d.choice(DType.float32, DType.float16, DType.int32, DType.bool), -9, 9))
    for _ in range(d.integer(1, 2)):
        name = d.choice("FLOAT", "DOUBLE", "INT32", "INT64")
        like = np.zeros(1, {"FLOAT": "float32"}.get(name, name.lower()))
        x = d.op(op, x, to=getattr(TensorProto, name)) if op == "Cast" else d.op(op, x, d.const(like))
    return x


@case("Shape")
def shape_of(d, op):
    return d.op(op, d.x(*d.shape(1)), start=d.choice(None, 1, -2, -9), end=d.choice(None, -1, 2, 9))


@case("ConstantOfShape")
def filled(d, op):
    value = d.choice(None, np.float32([2.5]), np.int64([7]))
    return d.op(op, sizes(d), value=None if value is None else numpy_helper.from_array(value))


@case("Reshape")
def reshape(d, op):
    shape = d.shape(1)
    wanted = [shape[at] for at in d.permutation(len(shape))]
    cut = d.integer(0, len(wanted))
    wanted = [*wanted[:cut], math.prod(wanted[cut:])]
    wanted[d.integer(0, cut)] = -1
    copied = [0 if shape[at : at + 1] == (size,) and d.flag() else size for at, size in enumerate(wanted)]
    return d.op(op, d.x(*shape), d.ints(copied))


@case("Flatten")
def flatten(d, op):
    shape = d.shape(1)
    return d.op(op, d.x(*shape), axis=d.choice(None, d.integer(-len(shape), len(shape))))


def with_axes(d, op, x, axes, **attrs):
    """They were an attribute before they were an operand."""
    d.opset = d.choice(11, 21)
    return d.op(op, x, axes=axes, **attrs) if d.opset == 11 or not axes else d.op(op, x, d.ints(axes), **attrs)


@case("Squeeze")
def squeeze(d, op):
    shape = list(d.shape(1))
    for axis in (axes := some_axes(d, len(shape))):
        shape[axis] = 1
    return with_axes(d, op, d.x(*shape), d.choice(None, axes))


@case("Unsqueeze")
def unsqueeze(d, op):
    axes = some_axes(d, rank := d.integer(1, 5))
    return with_axes(d, op, d.x(*d.integers(1, 4, rank - len(axes))), axes)


@case("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceSumSquare ReduceL2")
def reduction(d, op):
    shape = d.shape(1, most=3)
    return with_axes(d, op, d.x(*shape), some_axes(d, len(shape), 0) or None, keepdims=d.choice(None, 0, 1))


@case("Transpose")
def transpose(d, op):
    shape = d.shape(1)
    return d.op(op, d.x(*shape), perm=d.choice(None, d.permutation(len(shape))))


@case("Tile")
def tile(d, op):
    shape = d.shape(1, 3)
    return d.op(op, d.x(*shape), d.ints(d.integers(1, 3, len(shape))))


@case("Expand")
def expand(d, op):
    shape = d.shape(1)
    wanted = d.op("Shape", d.x(*shape)) if d.flag() else d.ints([1, *narrower(d, shape)])
    return d.op(op, d.x(*narrower(d, shape)), wanted)


@case("Concat")
def concat(d, op):
    shape, operands = list(d.shape(1)), []
    axis = any_axis(d, len(shape))
    for _ in range(d.integer(1, 3)):
        shape[axis] = d.integer(1, 3)
        operands.append(either(d, shape) if operands else d.x(*shape))
    return d.op(op, *operands, axis=axis)


@case("Split")
def split(d, op):
    shape, lengths = list(d.shape(1)), d.integers(1, 3, count := d.integer(1, 3))
    axis = any_axis(d, len(shape))
    shape[axis], d.opset = sum(lengths), d.choice(11, 21)
    if d.opset == 11:
        return d.op(op, d.x(*shape), axis=axis, split=lengths, results=count)
    if d.flag():
        return d.op(op, d.x(*shape), d.ints(lengths), axis=axis, results=count)
    shape[axis] = 3 * count - d.integer(0, 1)
    return d.op(op, d.x(*shape), axis=axis, num_outputs=count, results=count)


@case("Slice")
def slice_(d, op):
    shape, d.opset = d.shape(1, 3, least=3, most=6), d.choice(9, 21, 21, 21)
    axes = some_axes(d, len(shape))
    steps = [d.choice(1, 1, 2, -1, -2) if d.opset > 9 else 1 for _ in axes]
    starts = [d.choice(0, 1, -3, -9) if step > 0 else d.choice(-1, 2, 9, -9) for step in steps]
    ends = [d.choice(LARGEST, -1, 3) if step > 0 else d.choice(-LARGEST, 0, 1, LARGEST) for step in steps]
    if d.opset == 9:
        return d.op(op, d.x(*shape), starts=starts, ends=ends, axes=[axis % len(shape) for axis in axes])
    return d.op(op, d.x(*shape), *map(d.ints, (starts, ends, axes, steps)))


@case("Gather")
def gather(d, op):
    shape = d.shape(1, 3)
    axis = any_axis(d, len(shape))
    indices = d.array(d.shape(0, 2, most=2), DType.int64, -shape[axis], shape[axis] - 1)
    return d.op(op, either(d, shape), d.choice(d.fed, d.const)(indices), axis=axis)


@case("Pad")
def pad(d, op):
    shape, mode, d.opset = d.shape(1, least=3), d.choice("constant", None, "reflect", "edge"), d.choice(10, 21, 21)
    x, fill = d.x(*shape), d.choice(0.0, 1.5)
    if d.opset == 10:
        return d.op(op, x, pads=d.integers(0, 2, 2 * len(shape)), mode=mode, value=fill)
    for _ in range(d.integer(1, 2)):
        axes = some_axes(d, len(shape), 0)
        amounts = d.ints([d.choice(0, 0, 1, 2) for _ in range(2 * len(axes or shape))])
        x = d.op(op, x, amounts, d.const(np.float32(fill)), d.ints(axes) if axes else "", mode=mode)
    return x


@case("Softmax LogSoftmax")
def softmax(d, op):
    shape, d.opset = d.shape(2), d.choice(11, 21)
    return d.op(op, d.x(*shape), axis=d.choice(None, any_axis(d, len(shape))))


def factors(d, left, right):
    return (d.x(*left), either(d, right)) if d.integer(0, 2) else (d.weights(*left), d.x(*right))


@case("MatMul")
def matmul(d, op):
    batch, (rows, depth, columns) = d.shape(0, 2), d.integers(1, 4, 3)
    left, right = ([*narrower(d, batch), *own] for own in ((rows, depth), (depth, columns)))
    return d.op(op, *factors(d, d.choice(left, left, [depth]), d.choice(right, right, [depth])))


@case("Gemm com.microsoft.FusedMatMul")
def gemm(d, op):
    (rows, depth, columns), (flip_a, flip_b) = d.integers(1, 4, 3), d.integers(0, 1, 2)
    operands = factors(d, [rows, depth][:: 1 - 2 * flip_a], [depth, columns][:: 1 - 2 * flip_b])
    attrs = {"alpha": d.choice(None, -0.7), "transA": flip_a, "transB": flip_b}
    if op == "Gemm" and d.integer(0, 3):
        return d.op(op, *operands, either(d, narrower(d, [rows, columns])), beta=d.choice(None, 0.0, 2.5), **attrs)
    return d.op(op, *operands, **attrs)


def window(d, taps):
    if d.integer(0, 2) == 0:
        strides = [d.integer(1, each) for each in taps]  # ONNX Runtime refuses to pool with longer ones.
        return {"strides": strides, "auto_pad": d.choice("VALID", "SAME_UPPER", "SAME_UPPER", "SAME_LOWER")}
    pads = [d.integer(0, each - 1) for each in taps * 2]
    strides, dilations = (d.choice(None, d.integers(1, most, len(taps))) for most in (3, 2))
    return {"strides": strides, "pads": d.choice(None, pads, pads), "dilations": dilations}


@case("Conv")
def convolution(d, op):
    taps, (groups, depth, width) = d.integers(1, 3, d.choice(1, 2, 2, 3)), d.integers(1, 3, 3)
    x, bias = d.x(d.integer(1, 2), groups * depth, *d.integers(5, 7, len(taps))), [d.weights(groups * width)] * d.flag()
    return d.op(op, x, d.weights(groups * width, depth, *taps), *bias, group=groups, **window(d, taps))


@case("MaxPool AveragePool")
def pool(d, op):
    taps = d.integers(2, 3, d.integer(1, 2))
    attrs = window(d, taps) | {"ceil_mode": d.choice(None, None, 0, 1)}
    attrs |= {"count_include_pad": d.integer(0, 1)} if op == "AveragePool" else {}
    sizes = d.integers(5, 7, len(taps)) if attrs.get("dilations") or d.integer(0, 3) else taps
    return d.op(op, d.x(*d.integers(1, 2, 2), *sizes), kernel_shape=taps, **attrs)


@case("GlobalAveragePool GlobalMaxPool")
def global_pool(d, op):
    return d.op(op, d.x(*d.shape(3, 5)))


@case("BatchNormalization InstanceNormalization")
def channel_norm(d, op):
    shape = d.shape(2 if "Batch" in op else 3, least=2)
    lows = (None, None, None, 0.1) if "Batch" in op else (None, None)
    return d.op(op, d.x(*shape), *(either(d, shape[1:2], low) for low in lows), epsilon=d.choice(0.05, 0.5))


@case("LayerNormalization")
def layer_norm(d, op):
    shape = d.shape(1, least=2)
    axis = any_axis(d, len(shape))
    vectors = [either(d, shape[axis:]) for _ in range(d.integer(1, 2))]
    return d.op(op, d.x(*shape), *vectors, axis=axis, epsilon=d.choice(0.05, 0.5))


def test_every_rule_has_a_case():
    assert sorted(CASES) == sorted(RULES)


@pytest.mark.parametrize("op", CASES)
def test_rule_gives_what_onnx_runtime_does(op):
    check_rule(op, OnnxDraft, CASES[op])
