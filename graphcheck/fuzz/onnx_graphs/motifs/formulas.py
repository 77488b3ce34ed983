"""Layers that are written out op by op, which optimisers fuse."""

import math

import numpy as np

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.motifs.layers import biased, layer_norm
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import cast_to
from graphcheck.fuzz.onnx_graphs.registry import motif
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed

_ODDS = 10
"""Of a near miss at each place. A formula has many, and a test of a guard needs all the others to be right."""


def _again(g: Sketch, x: Tensor) -> Tensor:
    """Where a formula reads its operand a second time."""
    return g.input(x.shape, x.dtype) if g.dice.one_in(_ODDS) else x


def _number(g: Sketch, x: Tensor, value: float, *others: float) -> Tensor:
    return g.number(x, value, *others, odds=_ODDS)


def _power(g: Sketch, x: Tensor, exponent: int) -> Tensor:
    if g.dice.one_in(4):
        return g.Mul(x, x if exponent == 2 else g.Mul(x, x))
    return g.Pow(x, g.const(g.dice.usually(exponent, exponent + 2, exponent - 1, odds=_ODDS), x.dtype))


@motif(4)
def normalization(g: Sketch) -> Tensor:
    x = g.operand(2, 4, "f")
    if g.dice.one_in(4):
        x = g.Add(x, g.input(g.dice.usually(x.shape, x.shape[1:]), x.dtype))
    axes = g.dice.usually([-1], [x.rank - 1], [-2, -1], [-2], [0], odds=2)

    def mean(of: Tensor) -> Tensor:
        own = g.dice.usually(axes, [-1], [-2], odds=_ODDS)
        return g.ReduceMean(of, axes=own, keepdims=g.dice.usually(None, 1, 1, 0), noop_with_empty_axes=None)

    centred = x if g.dice.one_in(3) else g.either_way("Sub", x, mean(_again(g, x)))
    variance = mean(_power(g, centred, 2))
    epsilon = g.dice.choice(1e-5, 1e-3, 0.5, 1e-12 if x.dtype != np.float16 else 1e-2)
    spread = g.Sqrt(g.either_way("Add", variance, _number(g, variance, epsilon)))
    top = g.dice.usually(centred, x, odds=_ODDS)
    y = g.Mul(top, g.Reciprocal(spread)) if g.dice.one_in(5) else g.Div(top, spread)
    usual = tuple(size if isinstance(size, int) else 1 for size in y.shape[-len(axes) :])
    for op in g.dice.choice(("Mul", "Add"), ("Mul", "Add"), ("Mul",), ()):
        y = g.either_way(op, y, g.parameter(g.dice.choice(usual, g.beside(y, usual)), y))
    return y


@motif()
def skip_and_norm(g: Sketch) -> Tensor:
    x = g.operand(3, 3, "f")
    x = biased(g, x) if g.dice.flag() else x
    y = g.either_way("Add", x, g.input(g.dice.usually(x.shape, x.shape[1:], (1, *x.shape[1:])), x.dtype))
    y = layer_norm(g, y)
    return biased(g, y) if g.dice.one_in(3) else y


@motif()
def embeddings(g: Sketch) -> Tensor:
    batch, length, width = g.dice.size(1, 2), g.dice.size(2, 3), g.dice.choice(4, 2)

    def looked_up(places: Tensor) -> Tensor:
        return g.Gather(g.const(g.dice.values([4, width], np.float32)), places, axis=g.dice.choice(None, 0))

    order = g.dice.usually(np.arange(length), np.arange(length)[::-1], np.arange(length) + 1)
    y = g.Add(looked_up(g.input([batch, length], np.int64)), looked_up(g.const(order[None], np.int64)))
    return layer_norm(g, g.Add(y, looked_up(g.input([batch, length], np.int64))) if g.dice.flag() else y)


@motif(4)
def gelu(g: Sketch) -> Tensor:
    x = g.operand(1, 3, "f")
    x = biased(g, x) if g.dice.one_in(4) else x
    if g.dice.one_in(3):
        cubic = g.either_way("Add", x, g.either_way("Mul", _power(g, _again(g, x), 3), _number(g, x, 0.044715)))
        curve = g.Tanh(g.either_way("Mul", cubic, _number(g, x, math.sqrt(2 / math.pi))))
    elif g.dice.one_in(4):
        curve = g.Erf(g.either_way("Mul", x, _number(g, x, math.sqrt(0.5))))
    else:
        curve = g.Erf(g.Div(x, _number(g, x, math.sqrt(2))))
    gate = g.either_way("Add", curve, _number(g, x, 1))
    first, second, last = g.dice.shuffled([_again(g, x), gate, _number(g, x, 0.5)])
    return g.either_way("Mul", g.Mul(first, second), last)


@motif(4)
def gated(g: Sketch) -> Tensor:
    """SiLU, quick GELU, Mish, hard sigmoid and hard swish."""
    x = g.operand(kinds="f")
    way = g.dice.choice(0, 1, 2, 3, 4, 4, 5)
    if way < 2:
        gate = g.Sigmoid(g.either_way("Mul", x, g.number(x, 1.702, -1)) if way else x)
    elif way == 2:
        gate = g.HardSigmoid(x, alpha=g.dice.usually(1 / 6, None, 0.17, odds=2), beta=g.dice.usually(None, 0.5, 0.4))
    elif way == 3:
        gate = g.Tanh(g.Softplus(x))
    else:
        ends = g.dice.usually((0, 6), (0, 5), (-1, 6), (0, None), odds=6)
        gate = g.Clip(g.either_way("Add", x, _number(g, x, 3)), *ends)
        gate = g.either_way("Mul", _again(g, x), gate) if way == 4 else gate
        gate = g.Mul(gate, _number(g, x, 1 / 6)) if g.dice.one_in(4) else g.Div(gate, _number(g, x, 6))
        if way == 4 or g.dice.flag():
            return gate
    return g.either_way("Mul", _again(g, x), gate)


@motif(2)
def written_out_ratio(g: Sketch) -> Tensor:
    """Softmax, or a division by the Euclidean norm."""
    x = g.operand(2, 3, "f")
    axes, keeps = g.dice.usually([-1], g.dice.axes(x.rank), odds=2), g.dice.usually(1, None, 0, odds=3)
    if g.dice.one_in(3):
        return g.Div(_again(g, x), g.Clip(g.ReduceL2(x, axes=axes, keepdims=keeps), g.dice.choice(1e-4, 0.5)))
    if g.dice.flag():
        x = g.Sub(x, g.ReduceMax(x, axes=g.dice.usually(axes, [0]), keepdims=1))
        if g.dice.one_in(3):
            return g.op(g.dice.usually("Softmax", "LogSoftmax"), x)
    powers = g.Exp(x)
    return g.Div(powers, g.ReduceSum(powers, axes=axes, keepdims=keeps))


@motif(3)
def attention(g: Sketch) -> Tensor:
    heads, depth = g.dice.size(1, 2), g.dice.choice(2, 4)
    x = g.start([g.dice.size(1, 2), g.dice.size(2, 3), heads * depth])
    batch, length, width = x.shape
    is_projected = g.dice.flag()

    def split_into_heads(order: list[int]) -> Tensor:
        if not is_projected:
            return g.input([(batch, length, heads, depth)[axis] for axis in order], x.dtype)
        y = g.Add(g.MatMul(x, g.weights([width, width], x, -1, 1)), g.weights([width], x, -1, 1))
        y = g.op("Reshape", y, [0, 0, heads, depth], allowzero=None, shape=(batch, length, heads, depth))
        return g.Transpose(y, perm=order)

    queries, values = split_into_heads([0, 2, 1, 3]), split_into_heads([0, 2, 1, 3])
    if is_projected or g.dice.flag():
        keys = split_into_heads([0, 2, 3, 1])
    else:
        keys = g.Transpose(split_into_heads([0, 2, 1, 3]), perm=[0, 1, 3, 2])
    scores = g.MatMul(queries, keys)
    scores = _masked(g, scores) if g.dice.one_in(6) else scores
    if g.dice.flag():
        scores = g.Div(scores, g.number(scores, math.sqrt(depth)))
    else:
        scores = g.either_way("Mul", scores, g.number(scores, depth**-0.5))
    scores = _masked(g, scores) if g.dice.flag() else scores
    y = g.MatMul(g.Softmax(scores, axis=g.dice.usually(-1, 3, None, 2, odds=2)), values)
    if not is_projected or y.shape != queries.shape:
        return y
    return g.op("Reshape", g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, width], allowzero=None, shape=x.shape)


def _masked(g: Sketch, scores: Tensor) -> Tensor:
    way = g.dice.pick(3)
    if way == 0:
        return g.either_way("Add", scores, g.input(g.dice.usually(scores.shape[-2:], scores.shape), scores.dtype))
    if way == 1:
        return g.Where(np.tril(np.ones(fixed(scores.shape[-2:]), bool), g.dice.usually(0, 1)), scores, -1e4)
    mask = g.input([scores.shape[0], scores.shape[-1]], np.int64)
    mask = cast_to(g, g.Unsqueeze(g.Unsqueeze(mask, axes=[1]), axes=[2]), scores.dtype)
    return g.Add(scores, g.Mul(g.Sub(1, mask), g.dice.usually(-1e4, -1)))
