"""Fused ops, as the ops that they stand for."""

import math
from collections.abc import Callable, Sequence

from graphcheck.proof import layers
from graphcheck.proof.arithmetic import add, apply, clip, divide, multiply, negative, number, reciprocal, root, subtract
from graphcheck.proof.refusals import require
from graphcheck.proof.terms import Value


def function(name: str) -> Callable[[Value], Value]:
    """A real function that every format defines alike."""

    def rule(x: Value) -> Value:
        require(x.is_real)
        return apply(name, x)

    return rule


sigmoid, tanh, erf, exp = map(function, ("sigmoid", "tanh", "erf", "exp"))


def relu(x: Value) -> Value:
    return clip(x, 0)


def relu6(x: Value) -> Value:
    return clip(x, 0, 6)


def square(x: Value) -> Value:
    return multiply(x, x)


def inverse_root(x: Value) -> Value:
    return reciprocal(root(x))


def squared_difference(a: Value, b: Value) -> Value:
    return square(subtract(a, b))


def prelu(x: Value, slope: Value) -> Value:
    return subtract(relu(x), multiply(relu(negative(x)), slope))


def leaky_relu(x: Value, slope: float) -> Value:
    return prelu(x, number(slope, x))


def swish(x: Value, slope: float = 1) -> Value:
    return multiply(x, sigmoid(multiply(x, number(slope, x))))


def hard_sigmoid(x: Value, slope: float = 1 / 6, middle: float = 0.5) -> Value:
    line = add(multiply(x, number(slope, x)), number(middle, x))
    return divide(relu6(multiply(line, number(6, x))), number(6, x))


def hard_swish(x: Value) -> Value:
    return divide(multiply(x, relu6(add(x, number(3, x)))), number(6, x))


def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        cubic = add(x, multiply(multiply(x, square(x)), number(0.044715, x, exact=False)))
        gate = tanh(multiply(cubic, number(math.sqrt(2 / math.pi), x, exact=False)))
    else:
        gate = erf(multiply(x, number(math.sqrt(0.5), x, exact=False)))
    return multiply(multiply(x, add(gate, number(1, x))), number(0.5, x))


def batch_norm(x: Value, scale: Value, offset: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    factor = multiply(scale, inverse_root(add(variance, number(epsilon, variance))))
    return add(multiply(x, factor), subtract(offset, multiply(mean, factor)))


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = subtract(x, layers.reduce("mean", x, axes, keep=True))
    variance = layers.reduce("mean", square(centred), axes, keep=True)
    return multiply(centred, inverse_root(add(variance, number(epsilon, x))))


def l2_normalize(x: Value, smooth: Callable[[Value], Value]) -> Value:
    """Along the last axis. `smooth` keeps the sum of squares from zero."""
    return multiply(x, inverse_root(smooth(layers.reduce("sum", square(x), [-1], keep=True))))


CLAMPS = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


def activate(x: Value, activation: str) -> Value:
    """One of TFLite's fused activations."""
    return x if activation == "NONE" else clip(x, *CLAMPS[activation])
