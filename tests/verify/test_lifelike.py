import numpy as np
import pytest
from onnx import numpy_helper

import graphcheck
from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.lifelike import with_lifelike_inputs
from graphcheck.verify.interface.pairing import pair
from graphcheck.verify.options import Options
from graphcheck.verify.samples.pictures import Texture, textured
from graphcheck.verify.samples.plan import samples
from tests.verify.interfaces import conv, model_of, onnx_model, values_of, weights

SHAPE, KERNEL = (1, 32, 32, 3), (3, 3, 3, 16)
VALID = {"strides": [1, 1, 1, 1], "padding": "VALID"}
ONES, ZEROS = np.ones(16, np.float32), np.zeros(16, np.float32)


def layer(g, x):
    return conv(g, x, *KERNEL)


def activations(centre, spread, texture=Texture.PHOTOGRAPHIC, front=layer):
    images = np.concatenate([textured(np.random.default_rng([7, at]), SHAPE, texture) for at in range(24)])
    model = model_of(front, (None, *SHAPE[1:]))
    return model.run({"x": np.float32(centre + spread * images)}, ["y"])["y"]


def statistics(*training, **named):
    values = activations(*training, **named)
    return values.mean((0, 1, 2)), values.var((0, 1, 2))


def fused(g, x, mean, variance):
    return g.FusedBatchNormV3(x, ONES, ZEROS, mean, variance, is_training=False)


def global_form(g, x, mean, variance):
    attrs = {"variance_epsilon": 1e-3, "scale_after_normalization": True}
    return g.BatchNormWithGlobalNormalization(x, mean, variance, ZEROS, ONES, **attrs)


def spelt_out(g, x, mean, variance):
    factor = g.Mul(g.Rsqrt(g.Add(g.const(variance), 1e-3)), ONES)
    return g.Add(g.Mul(x, factor), g.Sub(g.const(ZEROS), g.Mul(g.const(mean), factor)))


def behind_a_switch(g, x, mean, variance):
    training = g.const(False)
    x, *kept = (g.Switch(each, training) for each in (x, g.const(mean), g.const(variance)))
    return g.Relu(g.Merge([fused(g, x, *kept), f"{x}:1"]))


def rounded(g, x, span):
    return g.FakeQuantWithMinMaxArgs(x, min=float(span[0]), max=float(span[1])) if span else x


def net(kept=None, norm=fused, front=layer, outer=None, inner=None):
    def body(g, x):
        y = front(g, rounded(g, x, outer))
        return rounded(g, norm(g, y, *kept) if kept else y, inner)

    return model_of(body, SHAPE)


def lifelike(before, after=None, **stated):
    return with_lifelike_inputs(pair(before, after or before, Options(**stated)))


def main_values(pairing):
    return values_of(list(samples(pairing, Options(), 40)), main=True)


def main_of(pairing):
    return pairing.interface.specs["x"].main


@pytest.mark.parametrize("norm", [fused, global_form, spelt_out, behind_a_switch])
@pytest.mark.parametrize(("centre", "spread"), [(115, 60), (0.45, 0.25), (0, 1), (0, 58), (-3e-3, 1e-3)])
def test_the_input_is_fed_as_it_was_in_training(norm, centre, spread):
    pairing = lifelike(net(statistics(centre, spread), norm))
    values = main_values(pairing)
    assert abs(values.mean() - centre) < 0.3 * spread
    assert 0.75 < values.std() / spread < 1.3
    assert "batch-norm statistics" in pairing.described["x"]


def test_the_statistics_of_an_onnx_model_are_read():
    mean, variance = statistics(115, 60)
    arrays = {"w": weights(*KERNEL).transpose(3, 2, 0, 1), "g": ONES, "b": ZEROS, "m": mean, "v": variance}
    nodes = [("Conv", ["x", "w"], "c"), ("BatchNormalization", ["c", "g", "b", "m", "v"], "y")]
    constants = [numpy_helper.from_array(value, name) for name, value in arrays.items()]
    values = main_values(lifelike(onnx_model(nodes, {"x": [1, 3, 32, 32]}, {"y": [1, 16, 30, 30]}, constants)))
    assert (values.min(), values.max()) == (0, 255)


def test_an_activation_may_come_before_the_batch_norm():
    def front(g, x):
        return g.Relu(layer(g, x))

    main = main_of(lifelike(net(statistics(115, 60, front=front), front=front)))
    assert main.centre == pytest.approx(115, abs=20)
    assert main.spread == pytest.approx(60, rel=0.3)


@pytest.mark.parametrize("texture", [Texture.PHOTOGRAPHIC, Texture.WHITE])
def test_the_texture_is_that_of_the_training_data(texture):
    assert main_of(lifelike(net(statistics(2, 5, texture)))).texture is texture


def test_an_input_that_is_no_image_is_fitted_too():
    sums = (40 + 9 * np.random.default_rng(1).standard_normal((999, 1, 1, 12))) @ weights(12, 16)
    kept = np.float32([sums.mean((0, 1, 2)), sums.var((0, 1, 2))])
    main = main_of(lifelike(model_of(lambda g, x: fused(g, conv(g, x, 1, 1, 12, 16), *kept), (6, 1, 1, 12))))
    assert (main.centre, main.spread) == pytest.approx((40, 9), rel=0.15)


def made_up(seed):
    rng = np.random.default_rng(seed)
    return np.float32(rng.normal(0, 0.5, 16)), np.float32(rng.uniform(0.5, 2, 16))


@pytest.mark.parametrize("kept", [(ZEROS, ONES), (ZEROS, ZEROS), (ZEROS, np.inf * ONES), *map(made_up, range(5))])
def test_statistics_that_say_nothing_are_ignored(kept):
    assert lifelike(net(kept)).described["x"].endswith("pictures around 0, scale 1, and other scales")


def test_what_the_user_states_comes_first():
    model = net(statistics(115, 60))
    values = main_values(lifelike(model, ranges={"x": (-1, 1)}))
    assert (values.min(), values.max()) == (-1, 1)
    assert main_of(lifelike(model, data={"x": weights(*SHAPE)})) is None


def test_probes_still_try_other_scales():
    drawn = {each.group: each.values["x"] for each in samples(lifelike(net(statistics(115, 60))), Options(), 40)}
    assert np.abs(drawn["scale 0.001"]).max() < 0.01
    assert drawn["negative"].max() < 0


@pytest.mark.parametrize(
    ("training", "outer", "holds"),
    [((115, 60), (0, 255), True), ((115, 60), (0, 1), False), ((0.45, 0.25), (0, 255), False)],
)
def test_a_range_that_was_calibrated_on_other_pixels_does_not_pass(training, outer, holds):
    kept = statistics(*training)
    result = compare_models(net(kept), net(kept, outer=outer), Options())
    assert result.equivalent == holds, result.reason
    assert any("not the range that BEFORE is made for" in note for note in result.notes) != holds


@pytest.mark.parametrize(("inner", "verdict"), [((-6, 6), "equivalent"), ((-1, 1), "different")])
def test_an_inner_range_is_judged_at_the_scale_of_the_training_data(inner, verdict):
    kept = statistics(0.45, 0.25)
    assert compare_models(net(kept), net(kept, outer=(0, 1), inner=inner), Options()).verdict == verdict


def test_a_later_step_of_a_pipeline_is_fed_what_the_folded_batch_norms_showed():
    graph = net(statistics(115, 60), front=lambda g, x: g.Conv2D(x, weights(*KERNEL), **VALID)).graph
    result = graphcheck.compare(graph, "fold_old_batch_norms quantize_weights(minimum_size=16)", samples=4)
    assert result.fidelity == "quantizing"
    assert "batch-norm statistics" in result.inputs["x"]


def summing(g, x):
    return g.Conv2D(x, np.abs(weights(7, 7, 3, 4)), strides=[1, 1, 1, 1], padding="VALID")


def calibrated(spread, texture, share=1):
    reach = share * np.abs(activations(0, spread, texture, summing)).max()
    return net(front=summing, outer=(-3.5, 3.5), inner=(-reach, reach))


def test_without_statistics_the_samples_are_those_that_the_ranges_were_calibrated_on():
    before = net(front=summing)
    assert main_of(lifelike(before, calibrated(1.5, Texture.PHOTOGRAPHIC))).texture is Texture.PHOTOGRAPHIC
    assert main_of(lifelike(before, calibrated(1, Texture.WHITE))) is None
    assert compare_models(before, calibrated(1, Texture.WHITE), Options()).equivalent
    assert compare_models(before, calibrated(1, Texture.WHITE, share=0.25), Options()).verdict == "different"


def test_a_proved_pair_is_not_fitted():
    model = net(statistics(115, 60))
    assert "batch-norm" not in compare_models(model, model, Options()).inputs["x"]
    assert "batch-norm" in compare_models(model, model, Options(), prove=False).inputs["x"]


def test_a_model_that_does_not_run_is_left_to_the_comparison():
    g = GraphBuilder()
    checked = g.CheckNumerics(g.Log(layer(g, g.input("x", SHAPE))), message="")
    assert not main_of(lifelike(GraphModel(g.build(y=fused(g, checked, *statistics(0, 1)))))).why
