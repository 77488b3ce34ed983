"""Quantized kernels, fake quantization and printing."""

import numpy as np

from graphcheck.ir import QUANTIZED
from tests.conformance.cases import case, close, exact, scenario, within
from tests.conformance.draft import Example

TYPES = ("quint8", "qint8", "quint16", "qint16", "qint32")
MODES = ("MIN_FIRST", "MIN_COMBINED", "SCALED")


def ends(d):
    """A range: mostly an ordinary one, but also symmetric, tiny, or to one side of zero."""
    ordinary = (-5 * d.rng.random(), 9 * d.rng.random())
    return np.float32(d.choice(ordinary, ordinary, (-1, 1), (0, 6), (-0.002, 0.003), (1, 3), (-5, -1)))


def fed_ends(d):
    return [d.feed(end) for end in ends(d)]


def channel_ends(d, count):
    return [d.feed(end) for end in np.array([ends(d) for _ in range(count)]).T]


def axis_and_ends(d, shape):
    axis = d.choice(-1, -1, *range(len(shape)))
    return axis, fed_ends(d) if axis == -1 else channel_ends(d, shape[axis])


@scenario("QuantizeV2", rule=within(0), shapes=False, weight=3)
def quantize(d):
    shape, mode = d.shape(), d.choice(*MODES)
    axis, limits = axis_and_ends(d, shape)
    attrs = {"round_mode": "HALF_TO_EVEN"} if d.rarely() or (mode == "SCALED" and d.flag()) else {}
    attrs |= {"ensure_minimum_range": 0.5} if d.rarely() else {}
    return d.QuantizeV2(
        d.tensor(shape), *limits, T=d.choice(*TYPES), mode=mode, axis=axis, narrow_range=d.flag(), **attrs
    )


@scenario("QuantizeV2", rule=exact)
def quantize_ties(d):
    halves = d.feed(np.arange(-8, 8, dtype=np.float32) + 0.5)
    rounding = d.choice(*({"mode": mode} for mode in MODES), {"mode": "SCALED", "round_mode": "HALF_TO_EVEN"})
    return d.QuantizeV2(halves, -128.0, 127.0, T=d.choice("qint8", "quint8"), **rounding)


@scenario("Dequantize", rule=close(2), weight=3)
def dequantize(d):
    shape = d.shape()
    axis, limits = axis_and_ends(d, shape)
    attrs = {"mode": d.choice(*MODES), "narrow_range": d.flag(), "dtype": "bfloat16" if d.rarely() else "float32"}
    return d.Dequantize(d.tensor(shape, d.choice(*TYPES)), *limits, axis=axis, **attrs)


@case("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", rule=exact)
def fake_quant(d, op):
    shape, (low, high) = d.shape(1), (0.0, 0.0) if d.rarely() else ends(d)
    attrs = {"num_bits": d.choice(8, 8, 2, 5, 16, 17), "narrow_range": d.flag()}
    if op.endswith("Args"):
        return d.op(op, d.tensor(shape), min=low, max=high, **attrs)
    return d.op(op, d.tensor(shape), *((low, high) if op.endswith("Vars") else channel_ends(d, shape[-1])), **attrs)


@case("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4", rule=exact)
def round_trip(d, op):
    shape, bits = d.shape(), d.choice(8, 3, 16)
    attrs = {"signed_input": d.flag(), "range_given": d.flag(), "narrow_range": d.flag()}
    # Some releases refuse a given range per channel in V2 and V4, though those ops are documented to take one.
    axis, limits = (-1, fed_ends(d)) if attrs["range_given"] and not op.endswith("V3") else axis_and_ends(d, shape)
    if op.endswith("V3"):
        return d.op(op, d.tensor(shape), *limits, bits, axis=axis, **attrs)
    attrs["round_mode"] = d.choice("HALF_TO_EVEN", "HALF_UP")
    return d.op(op, d.tensor(shape), *limits, num_bits=bits, axis=axis, **attrs)


@scenario("QuantizeAndDequantize", rule=exact)
def first_round_trip(d):
    low, high = ends(d)
    attrs = {"signed_input": d.flag(), "range_given": d.flag(), "num_bits": d.choice(8, 4)}
    y = d.QuantizeAndDequantize(d.tensor(d.shape(1)), input_min=low, input_max=high, **attrs)
    return Example(d.build(y).but(producer=21), d.feeds, [y])


@case("RequantizationRange", "Requantize", "QuantizeDownAndShrinkRange", rule=exact)
def narrowing(d, op):
    if d.flag():
        wide = [d.tensor(d.shape(empty=True), "qint32"), *fed_ends(d)]
    else:
        wide = [d.tensor(d.shape(), "qint32", -200_000, 200_000), -3e4, 3e4]
    if op == "RequantizationRange":
        return d.op(op, *wide)
    return d.op(op, *wide, *(fed_ends(d) if op == "Requantize" else ()), out_type="quint8")


@scenario("QuantizedMatMul", rule=exact)
def matmul(d):
    # A long sum of large codes is past what float32 adds up exactly.
    depth, least = d.choice((1, 0), (5, 0), (400, 240))
    flips = {"transpose_a": d.flag(), "transpose_b": d.flag()}
    shapes = [(2, depth)[:: -1 if flips["transpose_a"] else 1], (depth, 2)[:: -1 if flips["transpose_b"] else 1]]
    return d.QuantizedMatMul(*(d.tensor(shape, "quint8", least) for shape in shapes), *ends(d), *ends(d), **flips)


@scenario("QuantizedConv2D", rule=exact, weight=3)
def conv(d):
    depth, stride = d.integer(1, 3), d.integer(1, 5)
    x = d.tensor((d.integer(1, 2), *d.integers(4, 9, 2), depth), "quint8")
    filters = d.tensor((*d.integers(1, 3, 2), depth, 2), "quint8")
    attrs = {"strides": [1, stride, stride + d.rarely(), 1], "dilations": [1, 1 + d.rarely(), 1, 1]}
    return d.QuantizedConv2D(x, filters, *ends(d), *ends(d), padding=d.choice("SAME", "VALID"), **attrs)


@case("QuantizedAdd", "QuantizedMul", rule=exact, weight=2)
def sum_or_product(d, op):
    shapes = [(2, 3, 4), d.choice((2, 3, 4), (4,), (1, 3, 4), (), (1,), (3, 1), (5,))]
    return d.op(op, *(d.tensor(shape, "quint8") for shape in d.choice(shapes, shapes[::-1])), *ends(d), *ends(d))


@scenario("QuantizedBiasAdd", rule=exact)
def bias_add(d):
    shape, dtype = d.shape(2), d.choice("quint8", "qint8")
    bias = d.tensor((shape[-1] + d.rarely(),), dtype)
    return d.QuantizedBiasAdd(d.tensor(shape, dtype), bias, *ends(d), *ends(d), out_type="qint32")


@case("QuantizedRelu", "QuantizedRelu6", rule=exact)
def activation(d, op):
    dtype = d.choice("quint8", "qint32")
    return d.op(op, d.tensor(d.shape(), dtype), *fed_ends(d), out_type=dtype)


@case("QuantizedMaxPool", "QuantizedAvgPool", rule=exact)
def pool(d, op):
    window = {"ksize": [1, *d.integers(1, 3, 2), 1], "strides": [1, *d.integers(1, 4, 2), 1]}
    x = d.tensor((1, *d.integers(3, 7, 2), 2), d.dtype_for(op, among=QUANTIZED))
    return d.op(op, x, *fed_ends(d), padding=d.choice("SAME", "VALID"), **window)


@scenario("QuantizedReshape", rule=exact)
def reshape(d):
    shape = d.indices(d.choice([-1], [4, -1], [2, 3, 2], [5, -1]))
    return d.QuantizedReshape(d.tensor((2, 6), d.choice("quint8", "qint32")), shape, *fed_ends(d))


@scenario("QuantizedConcat", rule=exact)
def concat(d):
    shape, dtype, count = d.shape(1), d.choice("quint8", "qint32"), d.integer(2, 3)
    lows, highs = np.array([ends(d) for _ in range(count)]).T
    axis = -1 if d.rarely() else d.integer(0, len(shape) - 1)
    return d.QuantizedConcat(axis, [d.tensor(shape, dtype) for _ in range(count)], lows, highs)


@scenario("QuantizedResizeBilinear", rule=within(0), weight=2)
def resize(d):
    images = d.tensor((1, *d.integers(1, 5, 2), d.integer(1, 3)), d.choice("quint8", "qint32", "float32"))
    sampling = d.choice({}, {"align_corners": True}, {"half_pixel_centers": True})
    return d.QuantizedResizeBilinear(images, d.integers(1, 9, 2), *fed_ends(d), **sampling)


@scenario("QuantizedInstanceNorm", rule=within(1))
def instance_norm(d):
    attrs = {"output_range_given": d.flag(), "given_y_min": -1, "given_y_max": 2, "min_separation": d.choice(1e-3, 5)}
    return d.QuantizedInstanceNorm(d.tensor(d.shape(4, 4, least=2), "quint8"), *fed_ends(d), **attrs)


@scenario("QuantizedBatchNormWithGlobalNormalization", rule=exact)
def batch_norm(d):
    shape = d.shape(4, 4, least=2, most=3)
    operands = [d.tensor(shape, "quint8"), *ends(d)]
    for limits in (ends(d), (0.0, 2.0), ends(d), ends(d)):
        operands += [d.tensor(shape[-1:], "quint8"), *limits]
    attrs = {"variance_epsilon": 1e-3, "scale_after_normalization": d.flag()}
    return d.QuantizedBatchNormWithGlobalNormalization(*operands, out_type="qint32", **attrs)


@scenario("Print", "PrintV2", rule=exact, weight=0.2)
def printing(d):
    x, silent = d.tensor(d.shape()), d.PrintV2(d.const(""), end="")
    return d.Print(x, [x], first_n=0, controls=[silent])
