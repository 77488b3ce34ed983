"""Keras models and TensorFlow functions against their .tflite files."""

import numpy as np
import pytest

import graphcheck
from graphcheck import GraphcheckError

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = {"samples": 8, "search": 0}


@pytest.fixture
def keras(tf):
    tf.keras.utils.set_random_seed(0)
    return tf.keras


def network(keras, *, approximate=False, epsilon=1e-3, factor=1.0):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((12, 12, 3), name="image"),
            *(layers.Conv2D(8, 3, name="stem"), layers.BatchNormalization(), layers.ReLU(), layers.Flatten()),
            layers.Dense(32, name="dense"),
            *[layers.LayerNormalization(epsilon=epsilon, name="norm")] * bool(epsilon),
            layers.Activation(lambda x: keras.ops.gelu(x, approximate=approximate), name="act"),
            *(layers.Dense(16, name="dense_1"), layers.Dropout(0.3), layers.Dense(10, "softmax", name="head")),
        ]
    )
    (kernel := model.get_layer("dense_1").kernel).assign(kernel * factor)
    return model


def lite(tf, model, path, *, int8=False):
    converter, rng = tf.lite.TFLiteConverter.from_keras_model(model), np.random.default_rng(0)
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([rng.normal(size=(1, 12, 12, 3)).astype("f")] for _ in range(200))
    path.write_bytes(converter.convert())
    return path


def test_a_sound_export_passes_on_either_side_and_the_model_is_left_as_it_was(tf, keras, tmp_path):
    model = network(keras)
    path, values = lite(tf, model, tmp_path / "m.tflite"), [each.numpy() for each in model.variables]
    result = graphcheck.assert_equivalent(model, path)
    assert not result.proved
    assert "black box" not in " ".join(result.notes)
    graphcheck.assert_equivalent(path, model, **QUICK)
    assert all(map(np.array_equal, values, (each.numpy() for each in model.variables)))
    assert not any("call" in vars(layer) for layer in model.layers)


def test_int8_passes_with_a_new_batch_norm_folded_in_but_not_with_a_wrong_layer(tf, keras, tmp_path):
    model = network(keras, epsilon=0)
    path = lite(tf, model, tmp_path / "m.tflite", int8=True)
    assert graphcheck.assert_equivalent(model, path).fidelity == "quantizing"
    for name in ("dense_1", "stem"):
        (kernel := (wrong := network(keras, epsilon=0)).get_layer(name).kernel).assign(kernel * 1.05)
        result = graphcheck.compare(wrong, path)
        assert (result.verdict, result.divergence.layer) == ("different", name)


@pytest.mark.parametrize(
    ("change", "layer"), [({"factor": 1.001}, "dense_1"), ({"approximate": True}, "act"), ({"epsilon": 1e-5}, "norm")]
)
def test_a_slight_change_is_blamed_on_its_layer(tf, keras, change, layer, tmp_path):
    result = graphcheck.compare(network(keras), lite(tf, network(keras, **change), tmp_path / "m.tflite"))
    assert (result.verdict, result.divergence.layer) == ("different", layer)
    assert f"in {layer!r}" in result.reason


@pytest.mark.parametrize(
    ("compute", "verdict"),
    [
        (lambda tf, x: x / 2 if tf.executing_eagerly() and tf.reduce_max(x) > 40 else x, "different"),
        (lambda tf, x: x / float(x.shape[1] or 5), "different"),
        (lambda tf, x: x / tf.cast(tf.shape(x)[1], x.dtype), "equivalent"),
    ],
    ids=["branch", "size", "neither"],
)
def test_what_tracing_froze_is_found(tf, keras, compute, verdict, tmp_path):
    last = keras.layers.Lambda(lambda x: compute(tf, x), output_shape=(None, 4))
    model = keras.Sequential([keras.Input((None, 8)), keras.layers.Dense(4), last])
    assert graphcheck.compare(model, lite(tf, model, tmp_path / "m.tflite")).verdict == verdict


def test_several_inputs_and_outputs_go_by_their_keys(tf, keras, tmp_path):
    def build(first, second):
        a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
        return keras.Model([b, a], {first: a - 2 * b, second: keras.ops.tanh(a) * b})

    path = lite(tf, build("p", "q"), tmp_path / "m.tflite")
    graphcheck.assert_equivalent(build("p", "q"), path, **QUICK)
    assert graphcheck.compare(build("q", "p"), path, **QUICK).verdict == "different"


def test_a_stateful_model_is_called_in_turn_and_keeps_its_state(tf, keras):
    def build(stateful):
        keras.utils.set_random_seed(0)
        return keras.Sequential([keras.Input((3, 4), batch_size=1), keras.layers.SimpleRNN(4, stateful=stateful)])

    graphcheck.assert_equivalent(model := build(True), build(True), **QUICK)
    assert graphcheck.compare(model, build(False), **QUICK).verdict == "different"
    assert not model.layers[0].states[0].numpy().any()


def test_a_function_is_a_side_whether_or_not_it_is_concrete(tf, keras, tmp_path):
    model = network(keras)
    path, function = lite(tf, model, tmp_path / "m.tflite"), tf.function(lambda image: model(image))
    graphcheck.assert_equivalent(function, path, **QUICK)
    concrete = function.get_concrete_function(tf.TensorSpec((None, 12, 12, 3)))
    graphcheck.assert_equivalent(path, concrete, **QUICK)
    assert graphcheck.compare(network(keras, factor=1.001), concrete, **QUICK).verdict == "different"


def test_a_keras_file_is_loaded_in_safe_mode(tf, keras, tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.save(saved := tmp_path / "m.keras")
    graphcheck.assert_equivalent(saved, lite(tf, model, tmp_path / "m.tflite"), **QUICK)
    keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x + 1)]).save(saved)
    with pytest.raises(GraphcheckError, match=r"m\.keras: Keras cannot load it in safe mode.*FILE\.py:FUNCTION"):
        graphcheck.compare(saved, saved)


def test_a_model_that_ends_in_a_convolution_passes(tf, keras, tmp_path):
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(3, 3)])
    assert "black box" not in " ".join(
        graphcheck.assert_equivalent(model, lite(tf, model, tmp_path / "m.tflite")).notes
    )


def test_a_model_calibrated_on_normal_values_is_fed_those(tf, keras, tmp_path):
    result = graphcheck.assert_equivalent(network(keras), lite(tf, network(keras), tmp_path / "m.tflite", int8=True))
    assert "normal values around 0, scale 1" in result.inputs["image"]
