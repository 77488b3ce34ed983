"""The Keras 3 networks of `benchmarks.trained`. Each gives logits, and only ResNet-18 comes with trained weights."""

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from keras import layers
from safetensors.numpy import load_file

from benchmarks.trained_tasks import SENTENCE_LENGTH, TOPICS, WORDS

_DIGITS = 10


def ds_cnn() -> keras.Model:
    """The keyword spotter of MLPerf Tiny: one convolution and four separable ones, with nine batch norms."""
    x = features = keras.Input((49, 10, 1), name="features")
    stack = [layers.Conv2D(64, (10, 4), strides=2, padding="same")]
    for _ in range(4):
        stack += [layers.DepthwiseConv2D(3, padding="same"), layers.Conv2D(64, 1)]
    for layer in stack:
        x = layers.ReLU()(layers.BatchNormalization()(layer(x)))
    return keras.Model(features, layers.Dense(_DIGITS)(layers.GlobalAveragePooling2D()(x)))


def _application(build, **options) -> keras.Model:
    image = keras.Input((32, 32, 3), name="image")
    return build(input_tensor=image, weights=None, classes=_DIGITS, classifier_activation=None, **options)


def mobilenet_v2() -> keras.Model:
    return _application(keras.applications.MobileNetV2, alpha=0.35)


def mobilenet_v3() -> keras.Model:
    return _application(keras.applications.MobileNetV3Small, alpha=0.5, include_preprocessing=False, dropout_rate=0)


def uneven_depthwise() -> keras.Model:
    """A MobileNetV1 with ReLU6 whose channels differ in range, as those of ImageNet MobileNets do.

    The batch norm before each depthwise layer starts with gammas drawn log-uniformly from [0.02, 2]. The depthwise
    layer's own batch norm undoes each channel's scale, so nothing in training evens them out. Those gammas and their
    betas are trained like any other weight, and no weight is edited afterwards.
    """
    rng = np.random.default_rng(0)

    def activated(x, *, uneven: bool):
        gammas = np.exp(rng.uniform(np.log(0.02), np.log(2), x.shape[-1])) if uneven else np.ones(x.shape[-1])
        norm = layers.BatchNormalization(epsilon=1e-5)
        x = layers.ReLU(6.0)(norm(x))
        norm.gamma.assign(gammas)
        return x

    image = keras.Input((32, 32, 3), name="image")
    x = layers.Conv2D(16, 3, strides=2, padding="same", use_bias=False)(image)
    for channels, stride in (32, 1), (48, 2), (48, 1), (64, 2), (64, 1):
        x = layers.DepthwiseConv2D(3, strides=stride, padding="same", use_bias=False)(activated(x, uneven=True))
        x = layers.Conv2D(channels, 1, use_bias=False)(activated(x, uneven=False))
    return keras.Model(image, layers.Dense(_DIGITS)(layers.GlobalAveragePooling2D()(activated(x, uneven=False))))


def lstm(*, unroll: bool = False) -> keras.Model:
    rows = keras.Input((16, 16), name="rows")
    return keras.Model(rows, layers.Dense(_DIGITS)(layers.LSTM(64, unroll=unroll)(rows)))


class Positions(layers.Layer):
    def build(self, shape):
        self.table = self.add_weight(shape=shape[1:], initializer="random_normal")

    def call(self, x):
        return x + self.table


def transformer() -> keras.Model:
    width = 48
    words = keras.Input((SENTENCE_LENGTH,), dtype="int32", name="words")
    x = Positions()(layers.Embedding(WORDS, width)(words))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, width // 4)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(2 * width, activation="gelu")(x)))
    return keras.Model(words, layers.Dense(TOPICS)(layers.GlobalAveragePooling1D()(x)))


def resnet18() -> keras.Model:
    """With the ImageNet weights of timm/resnet18.a1_in1k (Apache-2.0)."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def loaded(layer, x, *arrays):
        y = layer(x)
        layer.set_weights(arrays)
        return y

    def convolved(x, name: str, norm: str, stride: int = 1):
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        # With a stride, "same" pads unevenly, and the weights were trained with even padding.
        explicit = stride > 1 and len(kernel) > 1
        x = layers.ZeroPadding2D(len(kernel) // 2)(x) if explicit else x
        conv = layers.Conv2D(kernel.shape[3], len(kernel), stride, "valid" if explicit else "same", use_bias=False)
        statistics = [weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
        return loaded(layers.BatchNormalization(epsilon=1e-5), loaded(conv, x, kernel), *statistics)

    image = keras.Input((224, 224, 3), name="image")
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(layers.ReLU()(convolved(image, "conv1", "bn1", 2))))
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = layers.ReLU()(convolved(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolved(y, f"{block}.conv2", f"{block}.bn2")
        if stride > 1:
            x = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = layers.ReLU()(x + y)
    x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(image, loaded(layers.Dense(1000), x, weights["fc.weight"].T, weights["fc.bias"]))
