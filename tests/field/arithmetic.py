"""ONNX models whose arithmetic was changed."""

import numpy as np

from tests.field.registry import Staging, report
from tests.field.writing import fixed, noise, onnx_files, weights
from tests.pairs.recipes import ONNX


@report(ONNX, "https://github.com/microsoft/onnxruntime/issues/11994")
def merged_casts():
    """Casts from float to integer to bool became one cast, so a fraction below 1 counts as true."""
    files = onnx_files(
        "(float[batch,6] stock, float[batch,6] price) => (float[batch,6] y)",
        # Without the Abs between the casts, ONNX Runtime 1.23 makes this mistake itself, even with optimisation off.
        before="units = Cast<to=6>(stock) size = Abs(units) available = Cast<to=9>(size)",
        faulty="available = Cast<to=9>(stock)",
        twin="size = Abs(stock) short = Less(size, one) available = Not(short)",
        last="y = Where(available, price, zero)",
        one=1.0,
        zero=0.0,
    )
    return Staging(
        *files,
        witness={"stock": np.float32([[12, 0, 0.5, 3, 40, 0.25]]), "price": np.float32([[2, 5, 9, 4, 1, 7]])},
        ordinary=lambda rng: {"stock": np.abs(5 * noise(rng, 4, 6)), "price": np.exp(noise(rng, 4, 6))},
    )


@report(ONNX, "https://github.com/onnx/onnx-mlir/issues/365")
def unshifted_log_sum_exp():
    """ReduceLogSumExp was written out without subtracting the maximum, and overflows on a confident model's logits."""
    files = onnx_files(
        "(float[batch,16] x) => (float[batch,1] y)",
        first="logits = MatMul(x, w)",
        before="y = ReduceLogSumExp(logits, classes)",
        faulty="powers = Exp(logits) total = ReduceSum(powers, classes) y = Log(total)",
        twin="""
            top = ReduceMax(logits, classes)
            lowered = Sub(logits, top)
            powers = Exp(lowered)
            total = ReduceSum(powers, classes)
            rest = Log(total)
            y = Add(rest, top)
        """,
        w=weights(16, 10),
        classes=[1],
    )
    return Staging(*files, witness={"x": 150 * weights(16, 10).T[:2]}, ordinary=lambda rng: {"x": noise(rng, 4, 16)})


@report(ONNX, "https://github.com/onnx/tensorflow-onnx/pull/2411")
def select_by_multiplying():
    """A select that replaces infinities became products with the mask, and zero times infinity is NaN."""
    files = onnx_files(
        "(float[batch,8] ratios) => (float[batch,3] y)",
        before="endless = IsInf(ratios) clean = Where(endless, zero, ratios) y = MatMul(clean, w)",
        faulty="""
            endless = IsInf(ratios)
            bounded = Not(endless)
            keep = Cast<to=1>(bounded)
            clean = Mul(ratios, keep)
            y = MatMul(clean, w)
        """,
        twin="size = Abs(ratios) over = Greater(size, largest) clean = Where(over, zero, ratios) y = Gemm(clean, w)",
        zero=0.0,
        largest=np.finfo(np.float32).max,
        w=weights(8, 3),
    )
    witness = np.abs(fixed(3, 8))
    witness[1, 5] = np.inf
    return Staging(*files, witness={"ratios": witness}, ordinary=lambda rng: {"ratios": np.exp(noise(rng, 4, 8))})


@report(ONNX, "https://github.com/llvm/torch-mlir/pull/3585")
def mean_over_ignored_labels():
    """A mean loss is divided by the number of all labels, where ignored ones should not count."""
    files = onnx_files(
        "(float[tokens,8] x, int64[tokens] labels) => (float y)",
        first="logits = MatMul(x, w)",
        before="y = SoftmaxCrossEntropyLoss<ignore_index=-100>(logits, labels)",
        faulty="""
            total = SoftmaxCrossEntropyLoss<ignore_index=-100, reduction="sum">(logits, labels)
            count = Size(labels)
            divisor = Cast<to=1>(count)
            y = Div(total, divisor)
        """,
        twin="logs = LogSoftmax<axis=1>(logits) y = NegativeLogLikelihoodLoss<ignore_index=-100>(logs, labels)",
        w=weights(8, 12),
    )
    return Staging(
        *files,
        witness={"x": fixed(6, 8), "labels": np.int64([3, 11, 0, 7, -100, -100])},
        ordinary=lambda rng: {"x": noise(rng, 9, 8), "labels": rng.integers(12, size=9)},
    )


@report(ONNX, "https://github.com/microsoft/onnxruntime/issues/11660")
def relu_lost_to_symmetric_codes():
    """The quantizer dropped a Relu, as it may when codes start at zero, though these codes are symmetric."""
    hidden = weights(16, 16, seed=1)
    rounded = "codes = QuantizeLinear({}, step, centre) active = DequantizeLinear(codes, step, centre)"
    files = onnx_files(
        "(float[batch,16] x) => (float[batch,4] y)",
        first="projected = MatMul(x, w1) bounded = Tanh(projected) sums = MatMul(bounded, w2)",
        before="active = Relu(sums)",
        faulty=rounded.format("sums"),
        twin="positive = Relu(sums) " + rounded.format("positive"),
        last="y = MatMul(active, w3)",
        w1=weights(16, 16),
        w2=hidden,
        w3=weights(16, 4),
        # The range holds for every input, so the twin needs no calibration data.
        step=np.abs(hidden).sum(axis=0).max() / 127,
        centre=np.int8(0),
    )
    return Staging(*files, witness={"x": fixed(8, 16)}, ordinary=lambda rng: {"x": noise(rng, 8, 16)}, tolerance=0.05)


@report(ONNX, "https://github.com/huggingface/optimum-intel/pull/913")
def short_rotary_factors_only():
    """Rotary frequencies should switch to a second set beyond 4096 positions. Tracing kept only the first."""
    short = 10000.0 ** -(np.arange(4) / 4)
    long = short / [1.1, 2.5, 14, 48]
    files = onnx_files(
        "(float[steps,8] x, int64[steps] position_ids) => (float[steps,8] y)",
        before="""
            furthest = ReduceMax<keepdims=0>(position_ids)
            length = Add(furthest, one)
            beyond = Greater(length, trained)
            rates = Where(beyond, long, short)
        """,
        faulty="rates = Identity(short)",
        twin="""
            furthest = ReduceMax<keepdims=0>(position_ids)
            beyond = GreaterOrEqual(furthest, trained)
            row = Cast<to=7>(beyond)
            rates = Gather(both, row)
        """,
        last="""
            positions = Cast<to=1>(position_ids)
            column = Unsqueeze(positions, second)
            angles = Mul(column, rates)
            doubled = Concat<axis=1>(angles, angles)
            cosines = Cos(doubled)
            sines = Sin(doubled)
            front, back = Split<axis=1, num_outputs=2>(x)
            negated = Neg(back)
            turned = Concat<axis=1>(negated, front)
            along = Mul(x, cosines)
            across = Mul(turned, sines)
            y = Add(along, across)
        """,
        short=short,
        long=long,
        both=[short, long],
        one=1,
        trained=4096,
        second=[1],
    )
    return Staging(
        *files,
        witness={"x": fixed(5000, 8), "position_ids": np.arange(5000)},
        ordinary=lambda rng: {"x": noise(rng, 40, 8), "position_ids": np.arange(40) + rng.integers(500)},
    )
