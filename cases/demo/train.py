"""Trains the demo model, and writes digits.pb, calibration.npz and test.npz beside this file.

Needs TensorFlow and scikit-learn. The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits"
by E. Alpaydin and C. Kaynak (1998), from the UCI Machine Learning Repository, under CC BY 4.0.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent
CHANNELS = {"conv1": (1, 16), "conv2": (16, 32)}
FEATURES, CLASSES = 2 * 2 * 32, 10
TEST_IMAGES, CALIBRATION_IMAGES = 500, 128
STEPS, BATCH, LEARNING_RATE, MOMENTUM = 600, 64, 0.03, 0.9


def initial_parameters(rng):
    arrays = {"dense/weights": rng.normal(0, FEATURES**-0.5, (FEATURES, CLASSES)), "dense/biases": np.zeros(CLASSES)}
    for layer, (inputs, outputs) in CHANNELS.items():
        arrays[f"{layer}/weights"] = rng.normal(0, (2 / (9 * inputs)) ** 0.5, (3, 3, inputs, outputs))
        arrays[f"{layer}/gamma"], arrays[f"{layer}/beta"] = np.ones(outputs), np.zeros(outputs)
    return {name: tf.Variable(array, dtype=tf.float32) for name, array in arrays.items()}


def network(x, parameters, *, training):
    """The logits, and the statistics that each batch norm saw."""
    statistics = {}
    for layer in CHANNELS:
        x = tf.nn.conv2d(x, parameters[f"{layer}/weights"], 1, "SAME", name=f"{layer}/Conv2D")
        x, statistics[f"{layer}/mean"], statistics[f"{layer}/variance"] = tf.compat.v1.nn.fused_batch_norm(
            x,
            *(parameters.get(f"{layer}/{part}") for part in ("gamma", "beta", "mean", "variance")),
            is_training=training,
            name=f"{layer}/FusedBatchNormV3",
        )
        x = tf.nn.max_pool2d(tf.nn.relu(x, name=f"{layer}/Relu"), 2, 2, "VALID", name=f"{layer}/MaxPool")
    x = tf.matmul(tf.reshape(x, [-1, FEATURES], name="flatten"), parameters["dense/weights"], name="dense/MatMul")
    return tf.nn.bias_add(x, parameters["dense/biases"], name="logits"), statistics


def train(images, labels, rng):
    parameters = initial_parameters(rng)
    velocities = dict.fromkeys(parameters, 0.0)
    for step in range(STEPS):
        batch = rng.choice(len(images), BATCH, replace=False)
        with tf.GradientTape() as tape:
            logits, _ = network(images[batch], parameters, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[batch], logits))
        for name, gradient in tape.gradient(loss, parameters).items():
            velocities[name] = MOMENTUM * velocities[name] + gradient
            parameters[name].assign_sub(LEARNING_RATE * (1 - step / STEPS) * velocities[name])
    _, statistics = network(images, parameters, training=True)
    return {name: tensor.numpy() for name, tensor in (parameters | statistics).items()}


def frozen_graph(arrays):
    """As TensorFlow 1 froze graphs: each variable is a Const behind an Identity."""
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.float32, [None, 8, 8, 1], "image")
        reads = {name: tf.identity(tf.constant(array, name=name), f"{name}/read") for name, array in arrays.items()}
        tf.nn.softmax(network(image, reads, training=False)[0], name="probabilities")
    return graph


def main():
    rng, digits = np.random.default_rng(0), load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    test, training = np.split(rng.permutation(len(images)), [TEST_IMAGES])
    graph = frozen_graph(train(images[training], labels[training], rng))

    (FOLDER / "digits.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))
    np.savez_compressed(FOLDER / "calibration.npz", image=images[training[:CALIBRATION_IMAGES]])
    np.savez_compressed(FOLDER / "test.npz", image=images[test], label=labels[test].astype(np.uint8))
    with tf.compat.v1.Session(graph=graph) as session:
        predicted = session.run("probabilities:0", {"image:0": images[test]}).argmax(1)
    print(f"test accuracy: {np.mean(predicted == labels[test]):.1%}")


if __name__ == "__main__":
    main()
