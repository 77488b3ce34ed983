"""The version that each operator needs, by hand and beside the official converter."""

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

from graphcheck.formats.tflite_writer.versions import version_of  # noqa: E402

BUILTINS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def tensor(dtype, shape=(2, 2, 2, 2), scales=None):
    quantization = scales and table("QuantizationParameters", scale=scales)
    return table("Tensor", type=getattr(schema.TensorType, dtype), shape=list(shape), quantization=quantization)


FLOAT, INT32, INT64, BOOL = map(tensor, ("FLOAT32", "INT32", "INT64", "BOOL"))
UINT8, INT8, INT16 = (tensor(dtype, scales=[0.1]) for dtype in ("UINT8", "INT8", "INT16"))
PER_CHANNEL, RANK_5 = tensor("INT8", scales=[0.1, 0.2]), tensor("FLOAT32", (2,) * 5)


@pytest.mark.parametrize(
    ("builtin", "inputs", "output", "options", "expected"),
    [
        ("CONV_2D", [UINT8, UINT8, INT32], UINT8, None, 1),
        ("CONV_2D", [INT8, PER_CHANNEL, INT32], INT8, None, 3),
        ("CONV_2D", [FLOAT, INT8, FLOAT], FLOAT, None, 2),
        ("CONV_2D", [FLOAT, PER_CHANNEL, FLOAT], FLOAT, None, 5),
        ("CONV_2D", [FLOAT, tensor("FLOAT32", (2, 2, 2, 1)), FLOAT], FLOAT, None, 6),
        ("DEPTHWISE_CONV_2D", [FLOAT] * 3, FLOAT, table("DepthwiseConv2DOptions"), 1),
        ("DEPTHWISE_CONV_2D", [FLOAT] * 3, FLOAT, table("DepthwiseConv2DOptions", dilationWFactor=2), 2),
        ("FULLY_CONNECTED", [UINT8, UINT8, INT32], INT16, table("FullyConnectedOptions", weightsFormat=1), 2),
        ("FULLY_CONNECTED", [INT8, PER_CHANNEL, None], INT8, table("FullyConnectedOptions"), 4),
        ("FULLY_CONNECTED", [FLOAT, FLOAT], FLOAT, table("FullyConnectedOptions", keepNumDims=True), 6),
        ("LSTM", [FLOAT] * 5, FLOAT, table("LSTMOptions", kernelType=schema.LSTMKernelType.BASIC), 2),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", [INT8, None, INT8], INT8, None, 1),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", [FLOAT, None, INT8], FLOAT, None, 2),
        ("TRANSPOSE_CONV", [INT32, INT8, INT8, None], INT8, None, 2),
        ("TRANSPOSE_CONV", [INT32, INT8, INT8, INT32], INT8, None, 3),
        ("MUL", [INT8, INT8], INT8, None, 2),
        ("MUL", [UINT8, UINT8], tensor("UINT8", scales=[0.001]), None, 3),
        ("MUL", [tensor("INT16")] * 2, tensor("INT16"), None, 7),
        ("ADD", [INT64, INT64], INT64, None, 4),
        ("SUB", [RANK_5, RANK_5], RANK_5, None, 1),
        ("SUB", [RANK_5, FLOAT], RANK_5, None, 3),
        ("SPLIT", [INT32, FLOAT], FLOAT, None, 1),
        ("SPLIT", [INT32, INT8], INT8, None, 2),
        ("QUANTIZE", [FLOAT], INT8, None, 1),
        ("DEQUANTIZE", [PER_CHANNEL], FLOAT, None, 5),
        ("CAST", [BOOL], INT8, None, 3),
        ("BROADCAST_TO", [FLOAT, INT32], FLOAT, None, 2),
        ("HARD_SWISH", [INT8], INT8, None, 1),
    ],
)
def test_version_follows_from_types_shapes_and_options(builtin, inputs, output, options, expected):
    indices = [-1 if each is None else index for index, each in enumerate(inputs)]
    operator = table("Operator", inputs=indices, outputs=[len(inputs)], builtinOptions=options)
    assert version_of(builtin, operator, [*inputs, output]) == expected


def layers(tf, x):
    def weights(*shape):
        return np.random.default_rng(0).normal(size=shape).astype(np.float32)

    y = tf.nn.relu6(tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), weights(3, 3, 16, 16), 1, "VALID"))
    y = y + tf.nn.depthwise_conv2d(y, weights(3, 3, 16, 1), [1] * 4, "SAME")
    y = tf.nn.max_pool2d(y, 2, 2, "VALID") * tf.sigmoid(tf.nn.avg_pool2d(y, 2, 2, "VALID"))
    rows = tf.reshape(tf.image.resize(y, (4, 4), "nearest"), (2, 2, 64))
    centred = rows - tf.reduce_mean(rows, -1, keepdims=True)
    left, right = tf.split(tf.nn.gelu(centred), 2, -1)
    scores = tf.nn.softmax(tf.matmul(left, tf.transpose(tf.tanh(right), [0, 2, 1])))
    spread = tf.math.rsqrt(tf.math.squared_difference(left, right) + 1)
    return scores, spread, tf.concat([left[0], right[1]], -1) @ weights(64, 32)


def moves(tf, x):
    whole, mask = tf.cast(x, tf.int64), x > 0
    return (
        tf.gather(mask, tf.argmax(x[0, 0, 0])) & tf.reverse(mask, [1])[:, ::2][0, 0],
        whole * whole + whole - 1,
        tf.abs(tf.cast(x, tf.int32)),
        tf.where(mask),
        tf.transpose(x[..., None] // 2 - x[0, 0, 0], [0, 4, 2, 1, 3]),
        tf.nn.conv2d(x, np.ones((1, 1, 8, 2), np.float32), 1, "SAME"),
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("function", "mode"), [(moves, "float"), *((layers, each) for each in ("hybrid", "int8"))])
def test_versions_are_those_that_the_official_converter_writes(tf, function, mode):
    x = np.random.default_rng(1).normal(size=(1, 4, 4, 16)).astype(np.float32)
    traced = tf.function(lambda x: function(tf, x), autograph=False).get_concrete_function(tf.TensorSpec(x.shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    converter.optimizations = [] if mode == "float" else [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = (lambda: [[x]]) if mode == "int8" else None
    model = schema.ModelT.InitFromPackedBuf(converter.convert(), 0)

    # It gives all the operators of one builtin the highest version that any of them needs.
    (subgraph,), written, needed = model.subgraphs, {}, {}
    for operator in subgraph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        builtin = BUILTINS[code.builtinCode]
        written[builtin] = code.version
        needed[builtin] = max(needed.get(builtin, 1), version_of(builtin, operator, subgraph.tensors))
    assert needed == written
    assert len(set(written.values())) > 2
