"""Single ops that work element by element, or along one axis."""

from typing import Any

import numpy as np
from onnx import helper

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.registry import step
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed, require

ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "Softplus", "HardSwish")
COMPARISONS = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
_RARE_ACTIVATIONS = ("Softsign", "Celu", "ThresholdedRelu", "Gelu", "Mish", "Shrink")
_FUNCTIONS = ("Exp", "Erf", "Floor", "Ceil", "Round", "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1")
_FLOAT_REDUCTIONS = ("ReduceProd", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ReduceLogSum")
_TYPES = (np.float32, np.int64, np.float16, np.int32, np.float64, np.bool_, np.int8, np.uint8, np.int16, np.uint32)


def cast_to(g: Sketch, x: Tensor, dtype: Any) -> Tensor:
    # What a negative float becomes in an unsigned type is undefined.
    require(not (x.is_float and np.dtype(dtype).kind == "u"))
    if g.opset >= 15 and g.dice.one_in(8):
        return g.CastLike(x, g.const(0, dtype))
    return g.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def positive(g: Sketch, x: Tensor) -> Tensor:
    return g.Add(g.Abs(x), 1)


@step
def cast(g: Sketch, x: Tensor) -> Tensor:
    return cast_to(g, x, g.dice.choice(x.dtype.type, *_TYPES))


@step
def activation(g: Sketch, x: Tensor) -> Tensor:
    if g.dice.one_in(5):
        return clip(g, x)
    return g.op(g.dice.choice(*g.dice.usually(("Relu",), ACTIVATIONS, ACTIVATIONS, _RARE_ACTIVATIONS, odds=2)), x)


@step
def clip(g: Sketch, x: Tensor) -> Tensor:
    low, high = g.dice.choice(0, -1, None, 0.5, 2, -3), g.dice.choice(6, 1, None, -0.5, 0, 3)
    if low is not None and high is not None and low > high and not g.dice.one_in(4):
        low, high = high, low
    return g.Clip(x, low, high)


@step
def sign(g: Sketch, x: Tensor) -> Tensor:
    return g.op("Not" if x.dtype.kind == "b" else g.dice.choice("Neg", "Abs", "Sign"), x)


@step
def function(g: Sketch, x: Tensor) -> Tensor:
    return g.op(g.dice.choice(*_FUNCTIONS), x)


@step
def partial_function(g: Sketch, x: Tensor) -> Tensor:
    op = g.dice.choice("Sqrt", "Log", "Reciprocal", "Acosh", "Asin", "Acos", "Atanh")
    return g.op(op, g.Mul(g.Sin(x), 0.9) if op in ("Asin", "Acos", "Atanh") else positive(g, x))


@step
def copy(g: Sketch, x: Tensor) -> Tensor:
    if not x.is_float or g.dice.flag():
        return g.Identity(x)
    ratio, training = g.dice.choice((None, None), (0.5, None), (0.5, False), (0.0, False), (0.0, True))
    results = g.ops("Dropout", g.dice.size(1, 2) if g.opset > 11 else 1, x, ratio=ratio, training_mode=training)
    g.outputs += [each.name for each in results[1:] if g.dice.flag()]
    return results[0]


def other_operand(g: Sketch, x: Tensor, usual: tuple[int, ...] | None = None) -> Tensor:
    """Something to combine with `x`: weights, an input, or a tensor of its shape, which may be `x` itself."""
    kind = g.dice.pick(8)
    if kind < 5:
        return g.weights(g.beside(x, usual), x)
    if kind < 7:
        return g.input(x.shape if kind == 5 else g.beside(x, usual), x.dtype)
    known = (*g.results(), *(g.tensors[name] for name in (*g.inputs, *g.constants)))
    return g.dice.choice(*(each for each in known if each[1:] == x[1:] and None not in x.shape), x)


def divisor(g: Sketch, x: Tensor, usual: tuple[int, ...] | None = None) -> Tensor:
    require(x.dtype.kind in "fi")
    values = g.dice.values(fixed(g.beside(x, usual)), x.dtype, 0.1 if x.is_float else 1, 2 if x.is_float else 4)
    return g.const(values * g.dice.usually(1, -1, odds=3), x.dtype)


@step
def binary(g: Sketch, x: Tensor) -> Tensor:
    if x.dtype.kind == "b":
        return g.op(g.dice.choice("And", "Or", "Xor"), x, other_operand(g, x))
    op = g.dice.choice("Add", "Mul", "Sub", "Div", "Max", "Min")
    return g.Div(x, divisor(g, x)) if op == "Div" else g.either_way(op, x, other_operand(g, x))


@step
def rare_binary(g: Sketch, x: Tensor) -> Tensor:
    op = g.dice.choice("Pow", "Sum", "Mean", "Max", "Min", "Mod", "PRelu")
    if op == "Pow":
        return g.Pow(x, g.const(g.dice.choice(2, 1, 3, 0), g.dice.usually(x.dtype, np.dtype(np.int64))))
    if op == "Mod":
        return g.Mod(x, divisor(g, x), fmod=int(x.is_float or g.dice.flag()))
    if op == "PRelu":
        return g.PRelu(x, g.weights(g.dice.choice((), x.shape[-1:], (*x.shape[1:2], *[1] * (x.rank - 2))), x))
    return g.op(op, x, *(other_operand(g, x) for _ in range(g.dice.choice(1, 2, 0))))


@step
def comparison(g: Sketch, x: Tensor) -> Tensor:
    return g.op(g.dice.choice(*COMPARISONS), x, other_operand(g, x))


@step
def selection(g: Sketch, x: Tensor) -> Tensor:
    if g.dice.flag():
        condition = comparison(g, x)
    else:
        condition = g.input(x.shape, bool) if g.dice.flag() else g.const(g.dice.values(fixed(g.beside(x)), bool))
    return g.Where(condition, *g.dice.shuffled([x, other_operand(g, x)]))


@step
def reduction(g: Sketch, x: Tensor) -> Tensor:
    op = g.dice.choice(*g.dice.usually(_REDUCTIONS[:4], _REDUCTIONS + _FLOAT_REDUCTIONS, odds=3))
    require(x.rank and (x.is_float or op in _REDUCTIONS))
    axes = None if g.dice.one_in(6) else g.dice.axes(x.rank)
    return g.op(op, positive(g, x) if op == "ReduceLogSum" else x, axes=axes)


@step
def softmax(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank > 1)
    return g.op(g.dice.usually("Softmax", "LogSoftmax", "LogSoftmax", "Hardmax", odds=3), x)


@step
def ranking(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    op, axis = g.dice.choice("ArgMax", "ArgMin", "TopK"), g.dice.axis(x.rank)
    if op != "TopK":
        return g.op(op, x)
    (size,) = fixed([x.shape[axis]])
    values, places = g.ops("TopK", 2, x, [g.dice.size(1, size)], axis=axis)
    g.outputs += [places.name] * g.dice.flag()
    return values


@step
def running_sum(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    return g.CumSum(x, g.dice.axis(x.rank))
