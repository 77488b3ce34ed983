"""A Keras model against its .tflite file. It needs the packages tensorflow and ai-edge-litert.

pytest examples/keras_export.py
"""

import keras
import tensorflow as tf


def build() -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv1D(16, 3, activation="relu"), keras.layers.GlobalMaxPool1D(), keras.layers.Dense(4)]
    return keras.Sequential([keras.Input((50, 3)), *layers])


def test_export(graph_equivalence, tmp_path):
    model, path = build(), tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    graph_equivalence(model, path)
    graph_equivalence(model, path, runtime="xnnpack")
