"""Keras models with random weights: exported, frozen by TensorFlow and frozen by graphcheck, all agree with Keras."""

import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter
from graphcheck.formats import graphdef
from graphcheck.formats.loading import load_graph
from graphcheck.passes.driver import apply
from graphcheck.passes.transforms.freezing import freeze_variables


def mobilenet(keras):
    return keras.applications.MobileNetV2((32, 32, 3), alpha=0.35, include_top=False, weights=None)


def efficientnet(keras):
    return keras.applications.EfficientNetB0(input_shape=(32, 32, 3), include_top=False, weights=None)


def lstm(keras):
    layers = keras.layers
    recurrent = [layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.GRU(3)]
    return keras.Sequential([keras.Input((5, 3)), *recurrent, layers.Dense(4)])


def transformer(keras):
    layers, x = keras.layers, keras.Input((5, 8))
    attended = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    mixed = layers.Dense(8)(layers.Dropout(0.1)(layers.Dense(16, "gelu")(attended)))
    return keras.Model(x, layers.LayerNormalization()(attended + mixed))


def settle_batch_norms(keras, model, rng):
    """With their initial statistics a deep model's output fades to nothing, and any result would agree with it."""
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(rng.normal(size=(16, *model.input_shape[1:])).astype(np.float32), training=True)


@pytest.mark.parametrize("build", [mobilenet, efficientnet, lstm, transformer])
def test_agrees_with_keras(tf, tmp_path, build):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf.keras.utils.set_random_seed(0)
    model, rng = build(tf.keras), np.random.default_rng(0)
    settle_batch_norms(tf.keras, model, rng)
    x = rng.normal(size=(2, *model.input_shape[1:])).astype(np.float32)
    expected = model(x).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 0.01

    model.export(tmp_path, verbose=False)
    exported = load_graph(tmp_path)
    traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec(x.shape))
    frozen = graphdef.from_bytes(convert_variables_to_constants_v2(traced).graph.as_graph_def().SerializeToString())
    ours = apply(freeze_variables, exported).graph
    assert not ours.variables
    for graph in (exported, ours, frozen.but(inputs=("x",), outputs=("Identity",))):
        (got,) = Interpreter(graph).run({graph.inputs[0]: x}, graph.outputs).values()
        np.testing.assert_allclose(got, expected, atol=1e-3 * np.abs(expected).max(), strict=True)
