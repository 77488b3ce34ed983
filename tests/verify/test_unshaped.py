"""Graphs that state little: placeholders with no shape, switches for training, and shapes that nothing reads."""

import numpy as np
import pytest

from graphcheck.engines import graph_shapes
from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.choosing import choose_ends, choose_interface
from graphcheck.verify.options import Options
from tests.verify.interfaces import as_file, conv, drawn, values_of, weights


def dropout(g, x, phase):
    resting = g.Switch(x, phase)
    training = g.Identity(f"{resting}:1")
    kept = g.Floor(g.AddV2(0.5, g.RandomUniform(g.Shape(training), dtype="float32")))
    return g.Merge([resting, g.Mul(training, kept)])


def batch_norm(g, x, phase, *, trains_on=True, mean=0.0):
    sides, ones, none = g.Switch(x, phase), np.ones(4, np.float32), np.zeros(0, np.float32)
    resting, training = (sides, f"{sides}:1") if trains_on else (f"{sides}:1", sides)
    trained = g.FusedBatchNorm(training, ones, ones, none, none, is_training=True)
    return g.Merge([trained, g.FusedBatchNorm(resting, ones, ones, ones * mean, ones, is_training=False)])


def tower(g, name, colours, side):
    x = conv(g, g.input(name, None), 3, 3, colours, 4)
    for _ in range(20):
        x = g.Relu(conv(g, x, 1, 1, 4, 4))
    rows = g.StridedSlice(g.Shape(x), [0], [1], [1], shrink_axis_mask=1)
    return g.MatMul(g.Reshape(x, g.Pack([rows, -1])), weights((side - 2) ** 2 * 4, 4))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_several_placeholders_of_unknown_rank_beside_a_learning_phase(dtype, monkeypatch):
    g = GraphBuilder()
    phase = g.Cast(g.input("p", None, dtype), DstT="bool")
    words = g.Mean(g.GatherV2(weights(50, 4), g.input("ids", None, "int32"), 0), [1])
    parts = [tower(g, "face", 3, 21), tower(g, "eye", 1, 14), g.MatMul(g.input("pose", None), weights(37, 4)), words]
    model = as_file(g, y=dropout(g, g.AddN(parts), phase))
    inferred, infer_node = [], graph_shapes.infer_node
    monkeypatch.setattr(graph_shapes, "infer_node", lambda *a, **k: inferred.append(1) or infer_node(*a, **k))
    rows = {name: spec.shape[1:] for name, spec in choose_interface(model, Options()).specs.items()}
    assert rows == {"p": (), "ids": (12,), "face": (21, 21, 3), "eye": (14, 14, 1), "pose": (37,)}
    assert len(inferred) < 20_000
    assert set(values_of(drawn(model, count=8), "p")) == {0}


@pytest.mark.parametrize("trains_on", [True, False])
def test_a_switch_is_set_to_the_side_that_does_not_train(trains_on):
    def model(mean):
        g = GraphBuilder()
        x = batch_norm(g, g.input("x", (2, 3, 3, 4)), g.input("mode", None, "bool"), trains_on=trains_on, mean=mean)
        return as_file(g, y=x)

    assert set(values_of(drawn(model(0.0)), "mode")) == {not trains_on}
    assert compare_models(model(0.0), model(0.1), Options(samples=8)).verdict == "different"


def test_another_switch_beside_a_learning_phase_takes_both_values():
    g = GraphBuilder()
    flip, x = g.input("flip", (), "bool"), g.input("x", (2, 3, 3, 4))
    found = drawn(as_file(g, y=batch_norm(g, g.SelectV2(flip, g.Neg(x), x), g.input("mode", (), "bool"))))
    assert (set(values_of(found, "flip")), set(values_of(found, "mode"))) == ({False, True}, {False})


@pytest.mark.parametrize(
    "leftover",
    [
        lambda g, y: g.Shape(y),
        lambda g, y: g.Shape(y, name="dense/dims"),
        lambda g, y: g.StridedSlice(g.Shape(y), [0], [1], [1], name="strided_slice_3"),
        lambda g, y: g.Size(y),
    ],
)
def test_a_shape_that_nothing_reads_is_no_output_and_hides_none(leftover):
    g = GraphBuilder()
    x = g.input("x", (None, 4))
    leftover(g, g.Tanh(x, name="y"))
    assert choose_ends(as_file(g), Options()).outputs == ("y",)


def test_a_shape_is_an_output_if_it_was_named_or_there_is_no_other():
    g = GraphBuilder()
    g.Shape(g.Tanh(g.input("x", (None, 4)), name="y"), name="dims")
    assert choose_ends(as_file(g), Options()).outputs == ("y", "dims")
    g = GraphBuilder()
    shape = g.Shape(g.input("x", (None, 4)))
    assert choose_ends(as_file(g), Options()).outputs == (shape,)


def test_no_long_search_for_a_batch_where_one_row_runs(monkeypatch):
    tried = []
    monkeypatch.setattr(graph_shapes.ShapeInference, "allows", lambda self, shapes: tried.append(1) or len(tried) == 1)
    g = GraphBuilder()
    model = GraphModel(g.build(y=g.Relu(g.input("x", (None, 5)))))

    assert choose_interface(model, Options()).specs["x"].shape == (1, 5)
    assert 1 < len(tried) < 100


def test_a_length_that_nothing_mentions_is_still_found():
    g = GraphBuilder()
    joined = g.ConcatV2([g.input("x", (None,)), g.const(np.ones(13, np.float32))], 0)
    model = GraphModel(g.build(y=g.MatMul(g.ExpandDims(joined, 0), np.ones((150, 2), np.float32))))

    assert choose_interface(model, Options()).specs["x"].shape == (137,)
