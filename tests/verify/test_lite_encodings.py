"""What LiteRT's files and kernels do beyond one scale for each tensor or channel."""

import numpy as np
import pytest

from graphcheck.formats import bit_fields
from tests.tflite_sketch import Sketch, schema, table
from tests.verify.nets import normal
from tests.verify.written import judged


def reduction(op, shape, *, scales=None, ranked=True):
    """Of the last axis. `scales` are those of its operand, and those that its result is made and read with."""
    s = Sketch()
    x = source = s.tensor("x", shape, hasRank=ranked)
    axis = s.constant("axis", np.array([-1], np.int32), hasRank=True)
    result = y = s.tensor("y", shape[:-1], hasRank=ranked)
    if scales:
        source = s.op("QUANTIZE", [x], s.tensor("codes", shape, "int8", scale=scales[:1]))
        result = s.tensor("mean", shape[:-1], "int8", scale=scales[1:2])
    s.op(op, [source, axis], result, table("ReducerOptions"))
    if scales:
        read = s.op(
            "RESHAPE",
            [result, s.constant("shape", np.array(shape[:-1], np.int32))],
            s.tensor("read", shape[:-1], "int8", scale=scales[2:]),
        )
        s.op("DEQUANTIZE", [read], y)
    return s.content([x], [y])


@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.03, "different")])
def test_a_mean_of_codes_rounds_twice(gain, verdict):
    shape, data = [256, 16, 32], {"x": normal(256, 16, 32).clip(-3, 3) / 2}
    after = reduction("MEAN", shape, scales=[0.03, 0.03 / 9, 0.03 / 9 * gain])
    assert judged(reduction("MEAN", shape), after, data=data).verdict == verdict


def leaky(alpha, scales=None):
    s, shape = Sketch(), [256, 64]
    x = source = s.tensor("x", shape)
    y = result = s.tensor("y", shape)
    if scales:
        source = s.op("QUANTIZE", [x], s.tensor("codes", shape, "int8", scale=scales[:1]))
        result = s.tensor("leaked", shape, "int8", scale=scales[1:])
    s.op("LEAKY_RELU", [source], result, table("LeakyReluOptions", alpha=alpha))
    if scales:
        s.op("DEQUANTIZE", [result], y)
    return s.content([x], [y])


@pytest.mark.parametrize("alpha", [0.2, 0.3])
@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.1, "different"), (0.8, "different")])
def test_a_leaky_relu_of_codes_rounds_twice(alpha, gain, verdict):
    data = {"x": normal(256, 64).clip(-3, 3) / 2}
    assert judged(leaky(alpha), leaky(alpha * gain, [0.04, 0.0293]), data=data).verdict == verdict


@pytest.mark.parametrize(("op", "verdict"), [("MEAN", "equivalent"), ("REDUCE_MAX", "different")])
def test_an_input_without_a_rank_is_no_scalar(op, verdict):
    result = judged(reduction("MEAN", [], ranked=False), reduction(op, [], ranked=False))
    assert result.verdict == verdict
    assert not result.inputs["x"].startswith("float32[]")


def dense(weights, block_gain=None):
    s = Sketch()
    x, y = s.tensor("x", [4, 64]), s.tensor("y", [4, 8])
    if block_gain is None:
        stored = s.constant("w", weights)
    else:
        scales = (np.abs(weights).reshape(8, 2, 32).max(-1) / 7).astype(np.float16)
        codes = np.rint(weights / scales.repeat(32, 1)).clip(-7, 7)
        scales[0, 0] *= block_gain
        stored = s.constant("w", bit_fields.pack(codes, 4, 32), shape=[8, 64], dtype="int4")
        blocks = table("BlockwiseQuantization", scales=s.constant("scales", scales), zeroPoints=-1, blockSize=32)
        kind = schema.QuantizationDetails.BlockwiseQuantization
        s.tensors[stored].quantization = table("QuantizationParameters", detailsType=kind, details=blocks)
    s.op("FULLY_CONNECTED", [x, stored, -1], y, table("FullyConnectedOptions"))
    return s.content([x], [y])


@pytest.mark.skipif(not hasattr(schema, "BlockwiseQuantizationT"), reason="needs a newer LiteRT")
@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.2, "different")])
def test_weights_with_a_scale_for_each_block(gain, verdict):
    weights = normal(8, 64, scale=0.125)
    assert judged(dense(weights), dense(weights, gain)).verdict == verdict


def recurrent(kind, gain=None):
    """With a `gain` its weights are codes, and the scale of one recurrent matrix has that factor."""
    s, rng = Sketch(), np.random.default_rng(0)

    def weights(name, *shape):
        values = rng.normal(0, 0.4, shape).astype(np.float32)
        if gain is None or len(shape) == 1:
            return s.constant(name, values)
        scale = float(np.abs(values).max()) / 127
        codes = np.rint(values / scale).astype(np.int8)
        return s.constant(name, codes, scale=[scale * (gain if name == "r0" else 1)])

    x, y, state = s.tensor("x", [4, 6, 5]), s.tensor("y", [4, 6, 8]), s.tensor("h", [4, 8], isVariable=True)
    gates, tanh = range(3 if kind == "LSTM" else 1), schema.ActivationFunctionType.TANH
    shapes = {"w": (8, 5), "r": (8, 8), "b": (8,)}
    w, r, b = ([weights(f"{name}{gate}", *shape) for gate in gates] for name, shape in shapes.items())
    if kind == "LSTM":
        # It has no input gate, so operands are left out ahead of the recurrent weights.
        operands = [x, -1, *w, -1, *r, *[-1] * 4, *b, -1, -1, state, s.tensor("c", [4, 8], isVariable=True)]
        options = table("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=tanh)
    else:
        operands, options = [x, *w, *r, *b, state], table("SequenceRNNOptions", fusedActivationFunction=tanh)
    return s.content([x], [s.op(f"UNIDIRECTIONAL_SEQUENCE_{kind}", operands, y, options)])


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.1, "different")])
def test_a_hybrid_recurrent_kernel_rounds_its_state_too(kind, gain, verdict):
    assert judged(recurrent(kind), recurrent(kind, gain), samples=16).verdict == verdict
