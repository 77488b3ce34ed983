"""Small networks that keep the shape of their input, so that any can stand in a loop or follow another."""

import numpy as np

from tests.pairs.form import apply, const
from tests.pairs.layers import activate, linear, sigmoid, softmax
from tests.pairs.recipes import ONNX


def dense(side, x):
    width = x.width
    for _ in range(side.random.choice([1, 1, 2])):
        x = activate(side, linear(side, x, side.random.choice([width, width, 10, 24, 48])))
    return linear(side, x, width)


def _with_shortcut(side, x, y):
    lost = side.wrong("lost_residual")
    return y if lost == 1 else y + (x * (1 - lost) if lost else x)


def residual(side, x):
    return _with_shortcut(side, x, linear(side, activate(side, linear(side, x, 2 * x.width)), x.width))


def gate(side, x):
    share = sigmoid(linear(side, x, x.width), side.rewrites())
    opened, closed = activate(side, linear(side, x, x.width)), x
    if side.wrong("swapped_gate"):
        opened, closed = closed, opened
    if side.rewrites():
        return closed + share * (opened - closed)
    return share * opened + (const(1) - share) * closed


def norm(side, x):
    x = linear(side, x, x.width)
    gain, bias = np.exp(side.normal(x.width) / 4), side.normal(x.width) / 4
    epsilon = side.random.choice([1e-5, 1e-3]) + 2 * side.wrong("wrong_epsilon")
    centred, rewritten = side.random.random() < 0.7, side.rewrites()
    if centred and side.format == ONNX and not rewritten:
        return activate(side, apply("layer_norm", x, gain, bias, epsilon=epsilon))
    last = {"axes": (x.rank - 1,), "keep": True}
    if centred:
        mean, lost = apply("mean", x, **last), side.wrong("lost_centring")
        x -= mean * (1 - lost) if lost else mean
    spread = apply("sqrt", apply("mean", x * x, **last) + epsilon)
    return activate(side, (x * (const(1) / spread) if rewritten else x / spread) * gain + bias)


def attention(side, x):
    inner, length = side.random.choice([4, 8, x.width]), x.shape[1]
    queries, keys, values = linear(side, x, inner), linear(side, x, inner), linear(side, x, x.width)
    scale = inner**-0.5 * (1 + 3 * side.wrong("attention_scale"))
    if side.rewrites():
        scores = apply("matmul", queries * scale, keys, transposed=True)
    else:
        scores = apply("matmul", queries, keys, transposed=True) * scale
    depth = side.random.choice([0, -1e4, -1e9, -np.inf])
    if depth and not side.wrong("lost_mask"):
        scores += np.triu(np.full((length, length), depth), 2 if side.wrong("shifted_mask") else 1)
    return _with_shortcut(side, x, apply("matmul", softmax(scores, side.rewrites()), values, transposed=False))


def conv(side, x):
    hidden = activate(side, linear(side, x, side.random.choice([x.width, 8, 12]), window=(3, 3)))
    return linear(side, hidden, x.width, window=side.random.choice([(1, 1), (3, 3)]))


BUILDERS = {each.__name__: each for each in (dense, residual, gate, norm, attention, conv)}
