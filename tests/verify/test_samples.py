import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from graphcheck.ir import GraphBuilder
from graphcheck.verify.samples.plan import Sample, kept_if_small
from tests.verify.interfaces import as_file, conv, drawn, model_of, onnx_model, values_of, weights


def contents(found):
    return [sample.values["x"].tobytes() for sample in found]


def roughness(images):
    return np.square(np.diff(images, axis=1)).mean() / images.var()


def fake_quant(g, x, low, high):
    return g.FakeQuantWithMinMaxVars(x, float(low), float(high))


@pytest.mark.parametrize("count", [8, 40])
@pytest.mark.parametrize("stated", [{}, {"ranges": {"x": (0, 1)}}, {"data": {"x": weights(1, 8)}}])
def test_half_are_main_and_come_first_distinct_and_of_one_shape(count, stated):
    found = drawn(model_of(shape=(None, 8)), count=count, **stated)
    main = [sample for sample in found if sample.main]
    assert [sample.index for sample in found] == list(range(count))
    assert [sample.index for sample in main] == list(range(len(main)))
    assert len(set(contents(main))) == len(main) >= count / 2
    assert len({sample.values["x"].shape for sample in main}) == 1


def test_samples_follow_from_the_seed_and_not_from_after():
    first = contents(drawn(model_of(), seed=1))
    assert contents(drawn(model_of(), model_of(lambda g, x: g.Minimum(x, 50.0)), seed=1))[: len(first)] == first
    assert contents(drawn(model_of(), seed=2))[0] != first[0]


def test_an_open_input_is_probed_at_scales_signs_and_ties():
    found = {sample.group: sample.values["x"] for sample in drawn(model_of(shape=(16, 16)))}
    for scale in (1, 1e-3, 100, 0.03, 10, 1e-5, 1e4):
        assert found[f"scale {scale:g}"].std() == pytest.approx(scale, rel=0.25)
    assert found["negative"].max() < 0 < found["positive"].min()
    assert not found["zeros"].any()
    assert len(np.unique(found["ties"])) < 12
    assert {"scale 0.001", "scale 100"} <= {sample.group for sample in drawn(model_of(), count=8)}


@pytest.mark.parametrize("side", ["before", "after"])
def test_constants_that_either_model_compares_against_are_hit(side):
    capped = model_of(lambda g, x: g.Minimum(g.Add(g.Mul(g.Reshape(x, [-1]), 2.0), 10.0), 1000.0))
    values = values_of(drawn(capped, model_of()) if side == "before" else drawn(model_of(), capped))
    near = values[np.abs(values - 495) < 1]
    assert near.min() < 495 < near.max()
    assert 495 in near


def test_free_sizes_vary_together_and_only_where_the_model_works():
    g = GraphBuilder()
    total = g.Add(g.input("x", (None, None)), g.input("z", (None, None)))
    model = as_file(g, y=g.Reshape(total, [-1, 6]))
    found = drawn(model)
    assert len({sample.values["x"].shape for sample in found}) >= 3
    for sample in found:
        assert sample.values["x"].shape == sample.values["z"].shape
        assert model.run(sample.values, ["y"])["y"].size


def test_images_have_structure():
    found = drawn(model_of(lambda g, x: conv(g, x, 3, 3, 3, 2), (1, 48, 48, 3)))
    images = np.concatenate([sample.values["x"] for sample in found if sample.main])
    assert roughness(images) < 1.2  # White noise has 2.
    assert images.mean(axis=(1, 2)).std() > 0.2
    assert images.std() == pytest.approx(1, rel=0.25)


def dropout(g, x):
    keep = g.input("p", None)
    return g.Mul(g.RealDiv(x, keep), g.Floor(g.Add(keep, g.RandomUniform(g.Shape(x), dtype="float32"))))


def dropout_by_rate(g, x):
    kept = g.GreaterEqual(g.RandomUniform(g.Shape(x), dtype="float32"), g.input("p", None))
    return g.Mul(x, g.Cast(kept, DstT="float32"))


def lookup_in_function(g, x):
    body = GraphBuilder()
    rows = body.GatherV2(body.input("table", None), body.input("ids", None, "int32"), 0)
    return g.PartitionedCall([g.const(weights(11, 2)), x], Tout=["float32"], f=g.function("embed", body.build(rows)))


@pytest.mark.parametrize(
    ("body", "dtype", "low", "high"),
    [
        (lambda g, x: g.GatherV2(weights(50, 2), g.Reshape(x, [-1]), 0), "int32", 0, 49),
        (lambda g, x: g.GatherV2(weights(2, 7), g.Sub(x, 1), 1), "int32", 1, 7),
        (lambda g, x: g.GatherV2(weights(9, 2), g.Cast(x, DstT="int32"), 0), "float32", 0, 8),
        (lambda g, x: g.OneHot(x, 5, 1.0, 0.0), "int64", 0, 4),
        (lookup_in_function, "int32", 0, 10),
        (lambda g, x: g.GatherV2(weights(20, 2), g.Add(x, g.Range(0, 8, 1)), 0), "int32", 0, 3),
        (lambda g, x: g.Cast(x, DstT="float32"), "uint8", 0, 255),
    ],
)
def test_integers_and_indices_fill_their_range_and_stay_in_it(body, dtype, low, high):
    values = values_of(drawn(model_of(body, dtype=dtype)))
    assert (values.min(), values.max(), values.dtype) == (low, high, np.dtype(dtype))


def test_other_integers_take_both_signs_and_divisors_are_never_zero():
    found = drawn(model_of(lambda g, x: g.FloorDiv(x, g.input("d", (2, 8), "int32")), dtype="int32"))
    assert {-1, 0, 1} == set(np.sign(values_of(found)))
    assert {-1, 1} == set(np.sign(values_of(found, "d")))


def test_sizes_are_small_and_positive():
    assert set(values_of(drawn(model_of(lambda g, x: g.Fill(x, 1.0), (2,), "int32")))) <= {1, 2, 3, 4}


def test_the_main_scale_follows_the_models_own_preprocessing():
    assert values_of(drawn(model_of(lambda g, x: g.Log(x))), main=True).min() > 0
    pixels = model_of(lambda g, x: g.Tanh(g.Sub(g.RealDiv(x, 127.5), 1.0)), (1, 16, 16, 3))
    values = values_of(drawn(pixels), main=True)
    assert 0 <= values.min() < 10
    assert 245 < values.max() <= 255


@pytest.mark.parametrize(("body", "value"), [(dropout, 1), (dropout_by_rate, 0)])
def test_dropout_is_turned_off(body, value):
    assert {sample.values["p"].item() for sample in drawn(model_of(body))} == {value}


@pytest.mark.parametrize(
    ("name", "if_true", "values"),
    [
        ("flip", lambda g, x: g.Neg(x), {False, True}),
        ("is_training", lambda g, x: g.Neg(x), {False}),
        ("flag", lambda g, x: g.RandomUniform(g.Shape(x), dtype="float32"), {False}),
    ],
)
def test_a_switch_takes_both_values_unless_it_starts_training(name, if_true, values):
    model = model_of(lambda g, x: g.SelectV2(g.input(name, (), "bool"), if_true(g, x), x))
    assert set(values_of(drawn(model, count=8), name, main=True).tolist()) == values


def test_a_name_chooses_the_main_values_and_removes_no_probe():
    found = drawn(model_of(lambda g, x: g.SelectV2(g.input("is_training", (), "bool"), g.Neg(x), x)))
    assert values_of(found, "is_training").any()


def test_token_inputs_of_an_onnx_model_stay_in_their_domains():
    nodes = [("Gather", ["words", "input_ids"], "y"), ("Gather", ["types", "token_type_ids"], "z")]
    tables = [numpy_helper.from_array(weights(rows, 2), name) for name, rows in (("words", 300), ("types", 2))]
    inputs = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], ("batch", "length"))
    found = drawn(onnx_model(nodes, inputs, dict.fromkeys("yz", ("batch", "length", 2)), tables, TensorProto.INT64))
    found = [sample for sample in found if sample.main or sample.group.startswith("shape")]
    ends = {name: (values_of(found, name).min(), values_of(found, name).max()) for name in inputs}
    assert ends == {"input_ids": (0, 299), "attention_mask": (0, 1), "token_type_ids": (0, 1)}
    for sample in found:
        assert sample.values["attention_mask"][:, 0].all()
        assert len({value.shape for value in sample.values.values()}) == 1


def test_strings_include_the_models_own_words():
    values = values_of(drawn(model_of(lambda g, x: g.Equal(x, g.const(b"yes")), (4,), "string")))
    assert {b"yes"} < set(values)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-3, 0.5), (100, 200), (2, 2)])
def test_every_sample_stays_in_a_stated_range(low, high):
    values = values_of(drawn(model_of(lambda g, x: g.Minimum(x, 6.0)), ranges={"x": (low, high)}))
    assert low <= values.min() <= values.max() <= high
    assert np.ptp(values) >= 0.9 * (high - low)


def test_a_calibrated_after_is_only_tried_inside_its_range():
    values = values_of(drawn(model_of(), model_of(lambda g, x: g.Tanh(fake_quant(g, x, -20, 20)))))
    assert 8 < np.abs(values).max() <= 20.1


def test_a_range_that_after_moved_onto_the_input_does_not_hide_the_move():
    before = model_of(lambda g, x: fake_quant(g, g.Exp(x), 0, 3))
    after = model_of(lambda g, x: g.Exp(fake_quant(g, x, 0, 3)))
    assert values_of(drawn(before, after), main=True).min() < -1


def test_a_clamp_that_before_has_is_also_tried_from_outside():
    found = drawn(model_of(lambda g, x: fake_quant(g, x, 0, 6)))
    assert 0 <= values_of(found, main=True).min() <= values_of(found, main=True).max() <= 6 < values_of(found).max()


def test_all_given_samples_come_first_however_few_are_asked_for():
    data = weights(12, 2, 8)
    found = drawn(model_of(), count=8, data={"x": data})
    np.testing.assert_array_equal([sample.values["x"] for sample in found if sample.group == "given data"], data)


def test_inputs_like_the_data_keep_each_features_range():
    data = weights(6, 3) * [1, 100, 0.01] + [0, 5000, 0]
    for sample in drawn(model_of(lambda g, x: g.Minimum(x, 6.0), (None, 3)), data={"x": data.astype(np.float32)}):
        assert (sample.values["x"] >= data.astype(np.float32).min(axis=0)).all()
        assert (sample.values["x"] <= data.astype(np.float32).max(axis=0)).all()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_images_like_the_data_stay_smooth_and_keep_their_colours(axes):
    wave = np.sin(np.add.outer(np.arange(32) / 5, np.arange(40) / 7))
    image = (wave[None, :, :, None] + [0, 10, 20]).astype(np.float32)
    found = drawn(model_of(shape=None), data={"x": image.transpose(axes)})
    assert len(set(contents(found))) == len(found)
    for sample in found:
        like = sample.values["x"].transpose(np.argsort(axes)) - [0, 10, 20]
        assert np.abs(like).max() <= 1
        assert roughness(like) < 0.1


def test_given_settings_stay_as_they_are():
    model = model_of(lambda g, x: g.Mul(g.Mul(x, g.input("gain", ())), g.input("limits", (3,))), (5, 3))
    data = {"x": weights(5, 3), "gain": np.float32(0.7), "limits": np.array([0.1, 0.2, 0.3], np.float32)}
    for sample in drawn(model, data=data):
        assert (sample.values["gain"], sample.values["limits"].tolist()) == (data["gain"], data["limits"].tolist())


def test_a_lone_given_number_varies_so_that_there_is_a_signal():
    values = values_of(drawn(model_of(shape=()), data={"x": np.float32(4)}))
    assert 2 <= values.min() < values.max() == 4


def test_a_threshold_lets_everything_through_in_the_main_samples():
    found = drawn(model_of(lambda g, x: g.Greater(g.Sigmoid(x), g.input("scoreThreshold", None))))
    assert not values_of(found, "scoreThreshold", main=True).any()
    others = values_of(found, "scoreThreshold")
    assert ((others > 0.1) & (others <= 1)).any()


@pytest.mark.parametrize(("size", "draws"), [(10, 2), (1_000_000, 3)])
def test_only_a_small_plan_that_was_drawn_to_its_end_is_kept(size, draws):
    started = []

    def plan():
        started.append(True)
        return (Sample(index, "", True, {"x": np.zeros(size)}) for index in range(4))

    again = kept_if_small(plan)
    next(again())
    assert [[sample.index for sample in again()] for _ in range(2)] == [[0, 1, 2, 3]] * 2
    assert len(started) == draws
