"""Frozen graphs with seeded random weights, for timing only. Each runs from `image` to `logits`."""

import numpy as np

from graphcheck.ir import Graph, GraphBuilder

# Expansion, channels, repeats and first stride of each stage.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class _Network(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)

    def weights(self, *shape: int, fan_in: int | None = None) -> str:
        values = self._random.standard_normal(shape, np.float32)
        values /= (fan_in or int(np.prod(shape[:-1]))) ** 0.5
        return self.Identity(self.const(values))

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self.BiasAdd(self.MatMul(x, self.weights(inputs, outputs)), self.weights(outputs, fan_in=100))

    def normalized(self, x: str, channels: int) -> str:
        scale, variance = self._random.uniform(0.9, 1.4, (2, channels)).astype(np.float32)
        offset, mean = self.weights(channels, fan_in=100), self.weights(channels, fan_in=100)
        return self.FusedBatchNorm(x, scale, offset, mean, variance, epsilon=1e-3, is_training=False)

    def conv(self, x: str, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> str:
        y = self.Conv2D(x, self.weights(size, size, inputs, outputs), strides=[1, stride, stride, 1], padding="SAME")
        return self.normalized(y, outputs)

    def depthwise(self, x: str, channels: int, stride: int) -> str:
        kernel = self.weights(3, 3, channels, 1, fan_in=9)
        y = self.DepthwiseConv2dNative(x, kernel, strides=[1, stride, stride, 1], padding="SAME")
        return self.normalized(y, channels)


def mobilenet_v2() -> Graph:
    g = _Network()
    x, width = g.Relu6(g.conv(g.input("image", (1, 224, 224, 3)), 3, 32, 3, 2)), 32
    for expansion, channels, repeats, stride in _MOBILENET_STAGES:
        for index in range(repeats):
            inner = width * expansion
            y = g.Relu6(g.conv(x, width, inner)) if expansion > 1 else x
            y = g.conv(g.Relu6(g.depthwise(y, inner, 1 if index else stride)), inner, channels)
            x, width = g.Add(x, y) if index else y, channels
    return g.build(logits=g.dense(g.Mean(g.Relu6(g.conv(x, width, 1280)), [1, 2]), 1280, 1000))


def lstm(steps: int = 28, features: int = 28, units: int = 128) -> Graph:
    """Unrolled over the rows of an image."""
    g = _Network()
    rows = g.outputs(g.Unpack(g.input("image", (1, steps, features)), num=steps, axis=1))
    kernel, bias = g.weights(features + units, 4 * units), g.weights(4 * units, fan_in=100)
    cell = hidden = g.const(np.zeros((1, units), np.float32))
    for row in rows:
        gates = g.BiasAdd(g.MatMul(g.ConcatV2([row, hidden], 1), kernel), bias)
        admit, candidate, forget, emit = g.outputs(g.Split(1, gates, num_split=4))
        cell = g.Add(g.Mul(cell, g.Sigmoid(forget)), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
        hidden = g.Mul(g.Tanh(cell), g.Sigmoid(emit))
    return g.build(logits=g.dense(hidden, units, 10))


def gigabyte(layers: int = 15, width: int = 4096) -> Graph:
    """Each layer has a scale to fold, so that no weight is the same after `deploy`."""
    g = _Network()
    x = g.input("image", (1, width))
    for _ in range(layers):
        x = g.Relu(g.Mul(g.MatMul(x, g.weights(width, width)), np.linspace(1, 2, width, dtype=np.float32)))
    return g.build(logits=g.dense(x, width, 10))


def chain(nodes: int) -> Graph:
    g = GraphBuilder()
    x = g.input("image", (1, 4))
    for _ in range(nodes // 2):
        x = g.Neg(g.Identity(x))
    return g.build(logits=x)


def fan_out(nodes: int) -> Graph:
    g = GraphBuilder()
    x = g.input("image", (1, 4))
    return g.build(logits=g.ConcatV2([g.Neg(g.Identity(x)) for _ in range(nodes // 2)], 0))
