"""Inputs that must suit the ops that read them: positions, arguments, and ranges that are clipped or normalised."""

import numpy as np
import pytest
from onnx import helper

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from tests.verify.interfaces import drawn, model_of, values_of, weights
from tests.verify.written import assert_different, judged, written


def main_runs(model):
    """Each main sample's inputs and output. A sample that the model refuses fails the test."""
    found = [sample.values for sample in drawn(model, count=24) if sample.main]
    return [(values, model.run(values, ["y"])["y"]) for values in found]


ONNX = {
    "reshape": ("float[2,3,10] x, int64[3] s", "5,4,3", "Reshape(x, s)"),
    "reshape to any shape": ("float[2,3,10] x, int64[3] s", "a,b,c", "Reshape(x, s)"),
    "slice": ("float[9,8,7] x, int64[2] s, int64[2] e, int64[2] a, int64[2] t", "2,8,3", "Slice(x, s, e, a, t)"),
    "slice of any size": (
        "float[n,8,7] x, int64[2] s, int64[2] e, int64[2] a, int64[2] t",
        "a,b,c",
        "Slice(x,s,e,a,t)",
    ),
    "reflection": ("float[3,4] x, int64[4] p", "a,b", 'Pad<mode="reflect">(x, p)'),
    "pads on axes": ("float[3,4,5] x, int64[2] p, int64[1] a", "3,9,5", "Pad(x, p, , a)"),
    "scales": ("float[1,2,5,6] x, float[4] s", "1,2,3,13", 'Resize<mode="linear">(x, , s)'),
    "any scales": ("float[1,2,5,6] x, float[4] s", "a,b,c,d", 'Resize<mode="cubic">(x, , s)'),
    "sizes": ("float[1,2,5,6] x, int64[2] s", "a,b,c,d", "Resize<axes=[3,2]>(x, , , s)"),
    "region": (
        "float[1,1,5,6] x, float[8] r, int64[4] s",
        "1,1,4,4",
        'Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, r, , s)',
    ),
    "squeeze": ("float[3,1,4,5,1] x, int64[2] a", "3,4,5", "Squeeze(x, a)"),
    "unsqueeze": ("float[3,4] x, int64[3] a", "1,3,1,4,1", "Unsqueeze(x, a)"),
    "reduce": ("float[3,4,5] x, int64[2] a", "4", "ReduceSum<keepdims=0>(x, a)"),
    "expand": ("float[7,1] x, int64[3] s", "a,b,c", "Expand(x, s)"),
    "tile": ("float[2,3] x, int64[2] r", "10,3", "Tile(x, r)"),
    "blocks": ("float[1,6,12] x, int64[2] i, int64[2] b", "1,1,5,5", "Col2Im(x, i, b)"),
    "labels": ("float[6,3,2] x, int64[6,2] t", "6,2", 'SoftmaxCrossEntropyLoss<reduction="none">(x, t)'),
    "scatter": ("float[4,2] x, int64[4,2] i, float[4,2] u", "4,2", "ScatterElements(x, i, u)"),
    "unpool": ("float[1,1,2,2] x, int64[1,1,2,2] i", "1,1,4,4", "MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i)"),
    "variance": ("float[2,3] x, float[3] v", "2,3", "BatchNormalization(x, v, v, v, v)"),
}


@pytest.mark.parametrize("case", ONNX)
def test_every_main_sample_suits_an_onnx_op(case):
    inputs, result, node = ONNX[case]
    ends = f"({inputs}) => (float[{result}] y)"
    model = written(ends, f"y = {node}")
    for _, y in main_runs(open_model(model)):
        assert y.size
        assert np.isfinite(y).all()
        assert not result[0].isdigit() or y.shape == tuple(map(int, result.split(",")))
    assert_different(judged(model, written(ends, f"t0 = {node} y = Mul(t0, more)", more=1.01)))


def ints(g, name, *shape):
    return g.input(name, shape, "int32")


TENSORFLOW = {
    "reshape": lambda g, x: g.Reshape(x, ints(g, "s", 3)),
    "one size of a shape": lambda g, x: g.Reshape(x, g.Pack([g.const(7), ints(g, "n"), g.const(2)])),
    "batch of a state": lambda g, x: g.ConcatV2([g.Fill(g.Pack([ints(g, "n"), g.const(7), 5, 1]), 1.0), x], 3),
    "transpose": lambda g, x: g.Transpose(x, ints(g, "p", 4)),
    "slice": lambda g, x: g.Slice(x, ints(g, "b", 4), ints(g, "n", 4)),
    "window": lambda g, x: g.Slice(x, ints(g, "b", 4), [6, 6, 1, 3]),
    "strided slice": lambda g, x: g.StridedSlice(x, ints(g, "b", 2), ints(g, "e", 2), ints(g, "s", 2)),
    "mirror": lambda g, x: g.MirrorPad(x, ints(g, "p", 4, 2), mode="REFLECT"),
    "resize": lambda g, x: g.ResizeBilinear(x, ints(g, "s", 2)),
    "mean": lambda g, x: g.Mean(x, ints(g, "a", 2)),
    "split": lambda g, x: g.Identity(g.SplitV(x, ints(g, "s", 3), 1, num_split=3)),
    "coordinates": lambda g, x: g.GatherNd(x, ints(g, "i", 9, 2)),
    "lengths": lambda g, x: g.ReverseSequence(x, ints(g, "n", 6), seq_dim=2),
}


@pytest.mark.parametrize("case", TENSORFLOW)
def test_every_main_sample_suits_a_tensorflow_op(case):
    assert all(y.size for _, y in main_runs(model_of(TENSORFLOW[case], (6, 7, 5, 3))))


@pytest.mark.parametrize("op", ["RESHAPE", "TRANSPOSE", "SUM"])
def test_every_main_sample_suits_a_tflite_op(op):
    from tests.tflite_sketch import Sketch
    from tests.tflite_sketch import table as options

    sketch = Sketch()
    x, argument = sketch.tensor("x", [3, 5, 7]), sketch.tensor("a", [2 if op != "TRANSPOSE" else 3], "int32")
    y = sketch.tensor("y", [])
    sketch.op(op, [x, argument], y, options("ReducerOptions") if op == "SUM" else None)
    runs = main_runs(open_model(sketch.content([x, argument], [y])))
    assert len({values["a"].tobytes() for values, _ in runs}) > 1


def test_an_argument_with_no_declared_shape_gets_one():
    model = model_of(lambda g, x: g.ResizeBilinear(x, g.input("size", None, "int32")), (1, 8, 8, 3))
    assert len({y.shape for _, y in main_runs(model)}) > 2


def test_a_declared_shape_that_is_wrong_does_not_stand_in_the_way():
    assert main_runs(open_model(written("(float[3,4] x, int64[2] s) => (float[5,5] y)", "y = Reshape(x, s)")))


def test_an_argument_that_is_stated_is_left_alone():
    model = model_of(lambda g, x: g.Tile(x, ints(g, "r", 2)))
    assert set(values_of(drawn(model, ranges={"r": (5, 6)}), "r")) == {5, 6}


def test_an_ignored_argument_is_a_difference():
    def model(axis):
        g = GraphBuilder()
        x, given = g.input("x", (4, 4)), ints(g, "axis")
        return GraphModel(g.build(y=g.Cumsum(x, g.Mul(given, axis))))

    assert_different(compare_models(model(1), model(0), Options(samples=8)))


def test_an_argument_that_is_rounded_on_its_way_also_takes_fractions():
    def model(rounding):
        g = GraphBuilder()
        x, start = g.input("x", (9,)), g.Cast(rounding(g, g.input("at", (1,))), DstT="int32")
        return GraphModel(g.build(y=g.Slice(x, start, [2])))

    assert_different(compare_models(model(lambda g, at: at), model(lambda g, at: g.Round(at)), Options(search=0)))


def test_each_coordinate_reaches_its_own_size():
    found = values_of(drawn(model_of(lambda g, x: g.GatherNd(x, ints(g, "i", 9, 2)), (2, 30, 4))), "i").reshape(-1, 2)
    assert found.max(0).tolist() == [1, 29]


@pytest.mark.parametrize(("reduction", "repeats"), [("none", False), ("add", True)])
def test_a_place_is_written_twice_only_where_that_is_defined(reduction, repeats):
    ends = "(float[3,2,4] x, int64[5,2] i, float[5,4] u) => (float[3,2,4] y)"
    runs = main_runs(open_model(written(ends, f'y = ScatterND<reduction="{reduction}">(x, i, u)')))
    assert any(len(np.unique(values["i"], axis=0)) < 5 for values, _ in runs) == repeats


def test_indices_reach_the_end_of_a_table_whose_size_is_free():
    model = open_model(written("(float[4,n] x, int64[8] i) => (float[4,8] y)", "y = Gather<axis=1>(x, i)"))
    runs = main_runs(model)
    assert max(values["i"].max() for values, _ in runs) == runs[0][0]["x"].shape[1] - 1


def test_integers_that_are_read_as_floats_are_the_bits_of_floats():
    runs = main_runs(model_of(lambda g, x: g.Bitcast(x, type="float32"), dtype="int32"))
    assert 0.5 < np.std([y for _, y in runs]) < 2


MEANS = np.array([3, 500, -40, 7000, 0, 12, 90, 1], np.float32)
SPREADS = np.array([1, 80, 3, 900, 0.1, 2, 30, 1], np.float32)


def scaler():
    model = written("(float[2,8] x) => (float[2,8] y)", "y = Identity(x)")
    attrs = {"offset": MEANS.tolist(), "scale": (1 / SPREADS).tolist(), "domain": "ai.onnx.ml"}
    model.graph.node[0].CopyFrom(helper.make_node("Scaler", ["x"], ["y"], **attrs))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return open_model(model)


@pytest.mark.parametrize(
    "model",
    [
        lambda: model_of(lambda g, x: g.RealDiv(g.Sub(x, MEANS), SPREADS)),
        lambda: model_of(lambda g, x: g.AddV2(g.Mul(g.Reshape(x, [16]), 0.01), -30.0)),
        scaler,
    ],
)
def test_main_samples_lie_where_the_model_normalises_them_from(model):
    normalised = np.concatenate([y.reshape(2, 8) for _, y in main_runs(model())])
    assert np.abs(normalised.mean(0)).max() < 1
    assert 0.4 < normalised.std(0).min() < normalised.std(0).max() < 2


@pytest.mark.parametrize(
    ("clip", "low", "high"),
    [
        (lambda g, x: g.ClipByValue(x, 900.0, 1100.0), 900, 1100),
        (lambda g, x: g.Minimum(g.Maximum(x, 0.0), 255.0), 0, 255),
        (lambda g, x: g.ClipByValue(g.Mul(x, 2.0), -60.0, -20.0), -60, -20),
    ],
)
def test_main_samples_fill_the_range_that_the_model_clips_to(clip, low, high):
    clipped = np.concatenate([y.ravel() for _, y in main_runs(model_of(clip))])
    assert (clipped.min(), clipped.max()) == (low, high)
    assert 0.7 < np.mean((low < clipped) & (clipped < high)) < 0.95


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.ClipByValue(x, -65504.0, 65504.0),
        lambda g, x: g.ClipByValue(x, 1e-7, 1e7),
        lambda g, x: g.AddV2(x, 50.0),
        lambda g, x: g.AddV2(g.Mul(x, 2.0), weights(8)),
    ],
)
def test_a_guard_or_a_bias_leaves_the_main_samples_at_a_scale_of_one(body):
    assert np.abs(values_of(drawn(model_of(body)), main=True)).max() < 6
