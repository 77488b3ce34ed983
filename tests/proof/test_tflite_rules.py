"""Each rule for a TFLite op gives what LiteRT does."""

import math

import numpy as np
import pytest

from graphcheck.ir import DType
from graphcheck.proof.dialects.tflite_rules import RULES
from tests.proof.drafts import Cases, TfliteDraft, check_rule

CASES = Cases()
case = CASES.of


def narrower(d, shape):
    return [d.choice(1, size, size) for size in shape[d.integer(0, len(shape)) :]]


def either(d, shape, low=None):
    return d.choice(d.fed, d.const)(d.array(shape, low=low))


def activation(d):
    return {"fusedActivationFunction": d.integer(0, 3)}


def window(d):
    return {"padding": d.integer(0, 1), "strideH": d.integer(1, 3), "strideW": d.integer(1, 3), **activation(d)}


def with_axis(d):
    shape = list(d.shape(1))
    return shape, d.integer(-len(shape), len(shape) - 1)


@case("NEG SQUARE RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LOGISTIC TANH EXP HARD_SWISH ZEROS_LIKE LOG_SOFTMAX")
def unary(d, op):
    return d.op(op, d.x(*d.shape(1)))


@case("SQRT RSQRT")
def of_positives(d, op):
    return d.op(op, d.fed(d.array(d.shape(), low=0.1)))


@case("POW")
def power(d, op):
    exponent = np.float32(d.choice(1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.5))
    return d.op(op, d.fed(d.array(d.shape(), low=0.2)), d.const(exponent))


@case("LEAKY_RELU")
def leaky_relu(d, op):
    return d.op(op, d.x(*d.shape()), alpha=d.choice(0.0, 0.2, -1.0, 2.0))


@case("GELU")
def gelu(d, op):
    return d.op(op, d.x(*d.shape()), approximate=d.flag())


@case("SOFTMAX")
def softmax(d, op):
    return d.op(op, d.x(*d.shape(1)), beta=d.choice(1.0, 0.3, 2.0))


@case("L2_NORMALIZATION")
def l2_normalization(d, op):
    return d.op(op, d.fed(d.array(d.shape(1)) * np.float32(d.choice(1, 1e-6, 1e-7))), options="L2Norm")


@case("ADD SUB MUL DIV SQUARED_DIFFERENCE PRELU")
def binary(d, op):
    shape = d.shape(1)
    other = either(d, narrower(d, shape), 0.3 if op == "DIV" else None)
    return d.op(op, d.x(*shape), other, **activation(d) if len(op) == 3 else {})


@case("ADD SUB MUL")
def of_sizes(d, op):
    sizes = d.op("SHAPE", d.x(*d.shape(1, most=9)), dtype="int32", outType=2)
    return d.op(op, sizes, d.ints(d.integer(-3, 3)), dtype="int32", fusedActivationFunction=d.choice(0, 0, 1, 3))


@case("ADD_N")
def add_n(d, op):
    shape = d.shape(1)
    return d.op(op, *(d.x(*shape) for _ in range(d.integer(2, 3))))


@case("SELECT SELECT_V2")
def select(d, op):
    shape = d.shape(1, least=2)
    own = d.choice(shape, (), shape[:1]) if op == "SELECT" else narrower(d, shape)
    return d.op(op, d.choice(d.fed, d.const)(d.array(own, DType.bool)), d.x(*shape), either(d, shape))


@case("CAST")
def cast(d, op):
    x = d.fed(d.array(d.shape(), d.choice(DType.float32, DType.int32, DType.bool), -9, 9))
    return d.op(op, x, dtype=d.choice("float32", "int32", "int64"))


@case("DEQUANTIZE")
def half_weights(d, op):
    shape = d.shape(1)
    return d.op("MUL", d.x(*shape), d.op(op, d.const(d.array(shape, DType.float16))))


@case("SHAPE RANK")
def about_the_shape(d, op):
    return d.op(op, d.x(*d.shape(1)), dtype="int32", **{"outType": 2} if op == "SHAPE" else {})


@case("FILL")
def fill(d, op):
    return d.op(op, d.op("SHAPE", d.x(*d.shape(1)), dtype="int32", outType=2), either(d, ()))


@case("BROADCAST_TO")
def broadcast_to(d, op):
    shape = d.shape(1)
    return d.op(op, d.x(*narrower(d, shape) or [1]), d.ints(shape))


@case("RESHAPE")
def reshape(d, op):
    shape = d.shape(1)
    cut = d.integer(0, len(shape))
    wanted = [math.prod(shape[cut:]), *shape[:cut]]
    wanted[d.integer(0, cut)] = -1
    return d.op(op, d.x(*shape), d.ints(wanted)) if d.flag() else d.op(op, d.x(*shape), newShape=wanted)


@case("TRANSPOSE TILE")
def with_one_number_for_each_axis(d, op):
    shape = d.shape(1)
    return d.op(op, d.x(*shape), d.ints(d.integers(1, 2, len(shape)) if op == "TILE" else d.permutation(len(shape))))


@case("EXPAND_DIMS")
def expand_dims(d, op):
    shape, axis = with_axis(d)
    return d.op(op, d.x(*shape[1:]), d.ints(axis))


@case("SQUEEZE")
def squeeze(d, op):
    shape, axis = with_axis(d)
    shape[axis] = 1
    return d.op(op, d.x(*shape), squeezeDims=d.choice(None, [axis]))


@case("CONCATENATION")
def concatenation(d, op):
    (shape, axis), operands = with_axis(d), []
    for _ in range(d.integer(1, 3)):
        shape[axis] = d.integer(1, 3)
        operands.append(d.x(*shape))
    return d.op(op, *operands, axis=axis)


@case("PACK")
def pack(d, op):
    (shape, axis), count = with_axis(d), d.integer(1, 3)
    return d.op(op, *(d.x(*shape[1:]) for _ in range(count)), axis=axis, valuesCount=count)


@case("UNPACK")
def unpack(d, op):
    shape, axis = with_axis(d)
    return d.op(op, d.x(*shape), axis=axis, num=shape[axis], results=shape[axis])


@case("SPLIT SPLIT_V")
def split(d, op):
    (shape, axis), lengths = with_axis(d), d.integers(1, 3, count := d.integer(1, 3))
    shape[axis] = count * lengths[0] if op == "SPLIT" else sum(lengths)
    lengths[d.integer(0, count - 1)] = -1
    x, along = d.x(*shape), d.ints(axis)
    return d.op(op, *(along, x) if op == "SPLIT" else (x, d.ints(lengths), along), numSplits=count, results=count)


@case("SLICE")
def slice_(d, op):
    shape = d.shape(1)
    begin = [d.choice(0, d.integer(0, size - 1)) for size in shape]
    lengths = [d.choice(-1, d.integer(1, size - first)) for size, first in zip(shape, begin, strict=True)]
    return d.op(op, d.x(*shape), d.ints(begin), d.ints(lengths))


@case("STRIDED_SLICE")
def strided_slice(d, op):
    shape = d.shape(1, 3, least=4, most=6)
    steps = [d.choice(1, 1, 2, -1, -2) for _ in shape]
    begin = [d.choice(0, 1, -4) if step > 0 else d.choice(-1, 3, 9) for step in steps]
    end = [d.choice(9, -1, 3) if step > 0 else d.choice(-9, 0, 1) for step in steps]
    first, last = d.integers(0, 2 ** len(shape) - 1, 2)
    gone = sum(1 << at for at, step in enumerate(steps) if step == 1 and d.flag())
    masks = {"beginMask": first, "endMask": last, "shrinkAxisMask": gone}
    return d.op(op, d.x(*shape), *map(d.ints, (begin, end, steps)), **masks)


@case("GATHER")
def gather(d, op):
    shape, axis = with_axis(d)
    indices = d.array(d.shape(0, 2, most=2), DType.int32, 0, shape[axis] - 1)
    return d.op(op, d.x(*shape), d.choice(d.fed, d.const)(indices), axis=axis)


@case("PAD PADV2 MIRROR_PAD")
def pad(d, op):
    shape = d.shape(1, least=3)
    operands = [d.x(*shape), d.ints([d.integers(0, 2, 2) for _ in shape]), *[d.weights()] * (op == "PADV2")]
    return d.op(op, *operands, **{"mode": d.integer(0, 1)} if op == "MIRROR_PAD" else {})


@case("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def blocks(d, op):
    steps, amounts = d.integers(1, 3, 2), [d.integers(0, 1, 2) for _ in range(2)]
    spatial = [step * 3 - sum(own) for step, own in zip(steps, amounts, strict=True)]
    shape = (2, *spatial, 2) if op.startswith("SPACE") else (2 * math.prod(steps), 3, 4, 2)
    return d.op(op, d.x(*shape), d.ints(steps), d.ints(amounts))


@case("SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD")
def reduction(d, op):
    shape = d.shape(1, most=3)
    axes = [axis - len(shape) * d.flag() for axis in d.permutation(len(shape))[: d.integer(1, len(shape))]]
    return d.op(op, d.x(*shape), d.ints(axes), options="Reducer", keepDims=d.flag())


@case("BATCH_MATMUL")
def batch_matmul(d, op):
    batch, (rows, depth, columns), flips = d.shape(0, 2), d.integers(1, 4, 3), (d.flag(), d.flag())
    left = [*narrower(d, batch), *[rows, depth][:: 1 - 2 * flips[0]]]
    right = [*narrower(d, batch), *[depth, columns][:: 1 - 2 * flips[1]]]
    return d.op(op, d.x(*left), either(d, right), options="BatchMatMul", adjX=flips[0], adjY=flips[1])


@case("FULLY_CONNECTED")
def fully_connected(d, op):
    depth, width = d.integers(1, 4, 2)
    operands = [d.x(*d.shape(1, 2), depth), either(d, (width, depth)), *[d.weights(width)] * d.flag()]
    return d.op(op, *operands, keepNumDims=d.flag(), **activation(d))


@case("CONV_2D DEPTHWISE_CONV_2D")
def convolution(d, op):
    depth, taps, times = d.integer(1, 3), d.integers(1, 3, 2), d.integer(1, 2)
    fields = {"dilationHFactor": d.integer(1, 2), "dilationWFactor": d.integer(1, 2), **window(d)}
    x, bias = d.x(d.integer(1, 2), *d.integers(5, 8, 2), depth), d.weights(depth * times)
    if op == "CONV_2D":
        return d.op(op, x, d.weights(depth * times, *taps, depth), bias, **fields)
    return d.op(op, x, d.weights(1, *taps, depth * times), bias, depthMultiplier=times, **fields)


@case("MAX_POOL_2D AVERAGE_POOL_2D")
def pool(d, op):
    taps = {"filterHeight": d.integer(1, 4), "filterWidth": d.integer(1, 4)}
    return d.op(op, d.x(d.integer(1, 2), *d.integers(4, 7, 2), 2), options="Pool2D", **taps, **window(d))


def test_every_rule_has_a_case():
    assert sorted(CASES) == sorted(RULES)


@pytest.mark.parametrize("op", CASES)
def test_rule_gives_what_litert_does(op):
    check_rule(op, TfliteDraft, CASES[op])
