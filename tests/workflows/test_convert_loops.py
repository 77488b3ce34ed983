"""Recurrent layers, from a loop to a file that LiteRT and TFLite Micro run."""

from collections import Counter

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats.tflite_reader import TfliteFile
from graphcheck.fuzz.patterns.loops import counted_loop
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.workflows.convert_lite import LiteSettings, convert_to_tflite
from tests.loop_models import bidirectional, gru_step, lstm_step, stack
from tests.passes.rewrites import feeds_for, run

pytestmark = pytest.mark.slow

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.tflite"


def converted(source, out, options=None, **settings):
    """How often the file has each operator."""
    result = convert_to_tflite(source, out, options or Options(samples=2), LiteSettings(**settings))
    assert result.equivalent, result.reason
    return Counter(operator.op for operator in TfliteFile(out.read_bytes(), str(out)).operators)


def on_litert(path):
    """With XNNPACK, as most programs run it."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()

    def call(x):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    return call


def on_micro(path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=2**20)

    def call(x):
        interpreter.set_input(x, 0)
        interpreter.invoke()
        return interpreter.get_output(0)

    return call


def assert_every_call_agrees(call, graph, tolerance):
    for feeds in (feeds_for(graph, seed) for seed in range(3)):
        np.testing.assert_allclose(call(feeds["x"]), run(graph, feeds)[0], atol=tolerance)


@pytest.mark.parametrize("runtime", [on_litert, on_micro])
def test_a_fused_lstm_starts_every_call_afresh(out, runtime):
    graph = bidirectional(lstm_step, batch=2)
    assert converted(GraphModel(graph), out)[FUSED] == 2
    assert_every_call_agrees(runtime(out), graph, 1e-5)


def test_a_free_batch_stays_free(out):
    assert FUSED not in converted(GraphModel(stack(lstm_step, batch=None)), out)
    assert Interpreter(str(out)).get_input_details()[0]["shape_signature"][0] == -1


def test_quantize_leaves_a_fused_lstm_in_float(out):
    ops = converted(GraphModel(stack(lstm_step)), out, quantize=True, default_ranges=(-4, 4))
    assert ops[FUSED] == 1


def test_a_loop_that_stays_is_refused_with_the_reason(out):
    g = GraphBuilder()
    (y,) = counted_loop(g, "loop", 1001, [g.input("x", (2,))], lambda body, _, x: [body.Neg(x)])
    with pytest.raises(UnsupportedError, match="cannot unroll 'While': it takes more than 1000 turns"):
        converted(GraphModel(g.build(y=y)), out)


def exported(tf, model, batch, folder):
    specs = [tf.TensorSpec((batch, *each.shape[1:]), each.dtype, each.name) for each in model.inputs]
    model.export(folder, verbose=False, input_signature=[specs] if len(specs) > 1 else specs)
    return folder


@pytest.mark.filterwarnings("ignore")
def test_keras_lstms_are_fused_unless_their_cell_state_is_read(tf, out, tmp_path):
    tf.keras.utils.set_random_seed(0)
    layers, x, state = tf.keras.layers, tf.keras.Input((3, 2), name="x"), tf.keras.Input((4,), name="state")
    encoded, h, c = layers.LSTM(4, return_sequences=True, return_state=True)(x, initial_state=[state, state])
    y = layers.LSTM(4, go_backwards=True, use_bias=False)(encoded, initial_state=[h, c])
    ops = converted(exported(tf, tf.keras.Model([x, state], y), 2, tmp_path / "saved"), out)
    assert (ops[FUSED], ops["SPLIT"]) == (1, 3)


@pytest.mark.filterwarnings("ignore")
def test_masked_keras_layers_are_unrolled(tf, out, tmp_path):
    tf.keras.utils.set_random_seed(0)
    layers, tokens = tf.keras.layers, tf.keras.Input((3,), dtype="int32", name="tokens")
    x = layers.Embedding(5, 2, mask_zero=True)(tokens)
    y = layers.SimpleRNN(2)(layers.Bidirectional(layers.GRU(3, return_sequences=True, reset_after=False))(x))
    ops = converted(exported(tf, tf.keras.Model(tokens, y), None, tmp_path / "saved"), out)
    assert ops["TANH"] >= 9
    assert "SELECT_V2" in ops
    assert Interpreter(str(out)).get_input_details()[0]["shape_signature"].tolist() == [-1, 3]


def in_int8(graph, out, **settings):
    options = Options(data={"x": np.concatenate([feeds_for(graph, seed)["x"] for seed in range(24)])}, samples=2)
    return converted(GraphModel(graph), out, options, int8=True, **settings)


@pytest.mark.parametrize("graph", [stack(gru_step), bidirectional(lstm_step)], ids=["GRU", "bidirectional LSTM"])
def test_int8_unrolls_a_short_loop_and_computes_nothing_in_float(out, graph):
    ops = in_int8(graph, out)
    assert FUSED not in ops
    assert ops["DEQUANTIZE"] == 1
    assert_every_call_agrees(on_micro(out), graph, 0.05)


def test_the_turns_of_an_int8_loop_share_their_weights_and_biases(out):
    in_int8(stack(lstm_step, steps=5), out)
    layers = [each for each in TfliteFile(out.read_bytes(), str(out)).operators if each.op == "FULLY_CONNECTED"]
    # The first turn has a bias of its own, which holds the product with the initial state.
    assert len(layers) == 9
    assert len({tuple(operand.name for operand in each.operands[1:]) for each in layers}) <= 3


@pytest.mark.parametrize("runtime", [on_litert, on_micro])
def test_a_fused_int8_lstm_starts_every_call_afresh(out, runtime):
    graph = bidirectional(lstm_step)
    ops = in_int8(graph, out, fuse_lstms=True)
    assert (ops[FUSED], ops["DEQUANTIZE"]) == (2, 1)
    assert_every_call_agrees(runtime(out), graph, 0.03)


def test_fusing_is_an_option_of_int8():
    with pytest.raises(GraphcheckError, match="add --int8"):
        LiteSettings(fuse_lstms=True)


def test_an_unrolled_loop_whose_last_turn_clips_passes_unless_a_turn_is_wrong(out):
    graph = stack(gru_step, batch=None, steps=4)
    options = Options(data={"x": np.random.default_rng(3).normal(size=(24, 4, 4)).astype(np.float32)}, search=0)
    converted(GraphModel(graph), out, options, int8=True)
    model = schema.ModelT.InitFromPackedBuf(bytearray(out.read_bytes()), 0)
    (candidate,) = (each for each in model.subgraphs[0].tensors if each.name.endswith(b"3/AddV2_3"))
    candidate.quantization.zeroPoint = candidate.quantization.zeroPoint * 0 - 128
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    assert not compare_models(GraphModel(graph), open_model(bytes(builder.Output())), options).equivalent
