"""Lite ops on single elements or single rows, and the activations that other lite ops can fuse."""

import math
from collections.abc import Mapping

import numpy as np

from graphcheck.ir import Array, Computed
from graphcheck.ir.signatures import declare
from graphcheck.ops.registry import ELEMENTWISE, OPS, op, require
from graphcheck.ops.static import broadcast, same_as_input

CLAMPS: Mapping[str, tuple[float, float]] = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU_N1_TO_1": (-1, 1),
    "RELU6": (0, 6),
}
"""What each value of the attribute `activation` clamps to. The names are TFLite's."""

ACTIVATION_OPS: Mapping[str, str] = {"RELU": "Relu", "RELU_N1_TO_1": "lite.Relu1", "RELU6": "Relu6"}
ACTIVATION = ("string", "NONE")
GELU_CUBIC = 0.044715

_ARITHMETIC = {"lite.Add": np.add, "lite.Sub": np.subtract, "lite.Mul": np.multiply, "lite.Div": np.divide}
_SMOOTHING: Mapping[str, np.ufunc] = {"ADD": np.add, "MAXIMUM": np.maximum}


def activate(x: Computed, activation: str) -> Computed:
    require(activation in CLAMPS, f"the activation {activation!r} is not one of {', '.join(CLAMPS)}")
    return x if activation == "NONE" else x.clip(*map(x.dtype.type, CLAMPS[activation]))


def _register_arithmetic(name: str, function: np.ufunc) -> None:
    declare(name, "x:T y:T", "z:T", T="type", activation=ACTIVATION)

    @op(name, shape=broadcast, traits={ELEMENTWISE})
    def arithmetic(x: Array, y: Array, *, activation: str) -> Computed:
        return activate(function(x, y), activation)


for _name, _function in _ARITHMETIC.items():
    _register_arithmetic(_name, _function)

declare("lite.Relu1", "x:T", "y:T", T="type")
declare("lite.HardSwish", "x:T", "y:T", T="type")
declare("lite.Gelu", "x:T", "y:T", T="type", approximate=("bool", False))
declare("lite.PRelu", "x:T alpha:T", "y:T", T="type")
declare("lite.L2Normalization", "x:T", "y:T", T="type", form=("string", "MAXIMUM"), epsilon=("float", 1e-12))


@op("lite.Relu1", shape=same_as_input, traits={ELEMENTWISE})
def relu1(x: Array) -> Computed:
    return activate(x, "RELU_N1_TO_1")


@op("lite.HardSwish", shape=same_as_input, traits={ELEMENTWISE})
def hard_swish(x: Array) -> Computed:
    return x * activate(x + x.dtype.type(3), "RELU6") / x.dtype.type(6)


@op("lite.Gelu", shape=same_as_input, traits={ELEMENTWISE})
def gelu(x: Array, *, approximate: bool) -> Computed:
    if approximate:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + GELU_CUBIC * x * x * x))) / 2
    return x * np.asarray(OPS["Erfc"].kernel.function(x * -math.sqrt(0.5))) / 2


@op("lite.PRelu", shape=broadcast, traits={ELEMENTWISE})
def prelu(x: Array, alpha: Array) -> Computed:
    return np.where(x >= 0, x, alpha * x)


@op("lite.L2Normalization", shape=same_as_input)
def l2_normalization(x: Array, *, form: str, epsilon: float) -> Computed:
    """`form` says how epsilon joins the sum of squares. The defaults are all that TFLite's own kernel can do."""
    require(x.ndim >= 1, "the input must not be a scalar")
    total = np.square(x).sum(-1, keepdims=True)
    return x / np.sqrt(total if form == "NONE" else _SMOOTHING[form](total, x.dtype.type(epsilon)))
