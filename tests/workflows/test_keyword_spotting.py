"""A streaming keyword spotter with two partitioned SVDF layers, through `graphcheck convert` and into LiteRT."""

import numpy as np
import pytest

import graphcheck
from graphcheck.cli import main
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.fuzz.patterns.svdf import Layer, filtered, held_layer, remembered
from graphcheck.ir import Literal
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.workflows.lite_quantizing import quantized
from tests.passes.rewrites import transformed
from tests.recurrent_models import assert_agree_over_steps, builtins, exported, run_steps, sketch, steps_of

LAYERS = (Layer("svdf1", 13, 12, 1, 5, parts=12), Layer("svdf10", 12, 6, 2, 8, parts=11))
STEPS = 20


def classified(g, layer_on):
    y = g.input("frame", (1, 13))
    for layer in LAYERS:
        y = g.Relu(layer_on(layer, y))
    return g.Softmax(g.MatMul(y, g.weights((6, 4), -0.1, 0.1)), name="scores")


def with_variables(seed=0):
    g = sketch(seed)
    return g.build(classified(g, lambda layer, x: held_layer(g, layer, x, 1)))


def converted(capsys, source, target, *flags):
    assert main(["convert", str(source), str(target), *flags]) == 0, capsys.readouterr()
    model = open_model(target)
    layers = [each.attrs for each in model.file.operators if each.op == "SVDF"]
    assert [(each["rank"], each["fusedActivationFunction"]) for each in layers] == [(1, "RELU"), (2, "RELU")]
    return model


@pytest.mark.parametrize("seed", range(6))
def test_memory_in_variables_is_held_by_litert(seed):
    before = GraphModel(with_variables(seed))
    after = exported(transformed("lite", before.graph).graph)
    assert builtins(after) == ["SVDF", "SVDF", "FULLY_CONNECTED", "SOFTMAX"]
    assert_agree_over_steps(before, after, steps_of(before, STEPS))


def test_the_checker_sees_a_fault_that_only_the_memory_shows():
    before = with_variables()
    resolved = transformed("lite", before).graph
    assert compare_models(GraphModel(before), exported(resolved), Options(samples=8)).equivalent
    weights = resolved["svdf1/SVDF_weights_time/merged"]
    oldest_ignored = weights.literal.array * np.float32([0, 1, 1, 1, 1])
    wrong = exported(resolved.with_node(weights.with_attrs(value=Literal.of(oldest_ignored))))
    assert "on call 5" in compare_models(GraphModel(before), wrong, Options(samples=8)).reason


def test_memory_that_is_fed_and_fetched_converts(tmp_path, capsys):
    g, carried = sketch(), {}

    def fed_layer(layer, x):
        old = g.input(f"{layer.scope}/memory", (layer.filters, 1, layer.steps))
        carried[old] = g.Identity(new := remembered(g, layer, x, old), name=f"{layer.scope}/new_memory")
        return filtered(g, layer, new)

    before = GraphModel(g.build(classified(g, fed_layer), *carried.values()))
    graphcheck.save(before.graph, tmp_path / "kws.pb")
    after = converted(capsys, tmp_path / "kws.pb", tmp_path / "kws.tflite", "--outputs", ",".join(before.outputs))
    assert_agree_over_steps(before, after, steps_of(before, STEPS, carried))


def test_quantizing_leaves_the_layers_and_their_memory_in_float():
    before = GraphModel(with_variables())
    steps = steps_of(before, STEPS)
    after = exported(quantized(transformed("lite", before.graph).graph, {}, steps, None, integer_interface=False))
    assert builtins(after) == ["SVDF", "SVDF", "QUANTIZE", "FULLY_CONNECTED", "SOFTMAX", "DEQUANTIZE"]
    assert_agree_over_steps(before, after, steps, tolerance=0.03)


def svdf_in_tensorflow(tf, layer, x, resources):
    v1 = tf.compat.v1
    split = {"partitioner": v1.fixed_size_partitioner(layer.parts), "initializer": v1.random_normal_initializer(0, 0.4)}
    with v1.variable_scope(layer.scope, use_resource=resources):
        feature = v1.get_variable("SVDF_weights_feature", [layer.depth, layer.filters], **split)
        time = v1.get_variable("SVDF_weights_time", [layer.filters, layer.steps], **split)
        bias = v1.get_variable("SVDF_bias", [layer.units], **split)
        memory = v1.get_variable("runtime-memory", initializer=tf.zeros([layer.filters, 1, layer.steps]))
        newest = tf.nn.conv1d(tf.expand_dims(x, 2), tf.expand_dims(feature, 1), layer.depth, "VALID")
        written = v1.assign(memory, tf.concat([memory[:, :, 1:], tf.transpose(newest, [2, 0, 1])], 2))
        products = tf.reshape(tf.matmul(written, tf.expand_dims(time, 2)), [layer.units, layer.rank, -1])
        return tf.nn.relu(tf.nn.bias_add(tf.transpose(tf.reduce_sum(products, 1)), bias))


@pytest.mark.parametrize("resources", [False, True], ids=["references", "resources"])
def test_tensorflows_own_model_converts_and_agrees_with_tensorflow(tf, resources, tmp_path, capsys):
    v1, frames = tf.compat.v1, np.random.default_rng(0).normal(size=(STEPS, 1, 13)).astype(np.float32)
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        y = frame = v1.placeholder(tf.float32, (1, 13), "frame")
        for layer in LAYERS:
            y = svdf_in_tensorflow(tf, layer, y, resources)
        scores = tf.nn.softmax(y, name="scores")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "kws"), {"frame": frame}, {"scores": scores})
        expected = [session.run(scores, {frame: each}) for each in frames]
    after = converted(capsys, tmp_path / "kws", tmp_path / "kws.tflite")
    assert builtins(after) == ["SVDF", "SVDF", "SOFTMAX"]
    got = run_steps(after, [{"frame": each} for each in frames], ["scores"])
    np.testing.assert_allclose([step["scores"] for step in got], expected, atol=1e-5)
