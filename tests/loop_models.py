"""Recurrent layers in the form that Keras exports, built without TensorFlow."""

import numpy as np

from graphcheck.fuzz.patterns.loops import FLOAT, counted_loop
from graphcheck.ir import GraphBuilder

DEPTH, UNITS = 4, 8


def weights(body, *shape):
    return body.const(np.random.default_rng([len(body.nodes), *shape]).uniform(-0.6, 0.6, shape).astype(np.float32))


def dense(body, x, depth, width):
    return body.BiasAdd(body.MatMul(x, weights(body, depth, width)), weights(body, width))


def lstm_step(body, x, depth, h, c):
    summed = body.AddV2(dense(body, x, depth, 4 * UNITS), body.MatMul(h, weights(body, UNITS, 4 * UNITS)))
    i, f, g, o = body.outputs(body.Split(1, summed, num_split=4))
    c = body.AddV2(body.Mul(body.Sigmoid(f), c), body.Mul(body.Sigmoid(i), body.Tanh(g)))
    return body.Mul(body.Sigmoid(o), body.Tanh(c)), c


def gru_step(body, x, depth, h):
    on_x, on_h = (
        body.outputs(body.Split(1, dense(body, *read, 3 * UNITS), num_split=3)) for read in ((x, depth), (h, UNITS))
    )
    z, r = (body.Sigmoid(body.AddV2(on_x[at], on_h[at])) for at in range(2))
    candidate = body.Tanh(body.AddV2(on_x[2], body.Mul(r, on_h[2])))
    return (body.AddV2(body.Mul(z, h), body.Mul(body.Sub(1, z), candidate)),)


def layer(g, step, x, steps, depth, *, backwards=False):
    """From [batch, steps, depth] to [batch, steps, UNITS]."""

    def turn(body, time, frames, emitted, *state):
        state = step(body, body.TensorListGetItem(frames, time, [-1, depth], **FLOAT), depth, *state)
        return [frames, body.TensorListSetItem(emitted, time, state[0]), *state]

    def in_order(sequence):
        return g.ReverseV2(sequence, [0]) if backwards else sequence

    zeros = g.Fill(g.Pack([g.StridedSlice(g.Shape(x), [0], [1], [1], shrink_axis_mask=1), UNITS]), 0.0)
    frames = g.TensorListFromTensor(in_order(g.Transpose(x, [1, 0, 2])), [-1, depth])
    initial = [frames, g.TensorListReserve([-1, UNITS], steps, **FLOAT), *[zeros] * (2 if step is lstm_step else 1)]
    emitted = counted_loop(g, f"layer_{len(g.nodes)}", steps, initial, turn)[1]
    return g.Transpose(in_order(g.TensorListStack(emitted, [-1, UNITS], **FLOAT)), [1, 0, 2])


def stack(*kinds, batch=1, steps=3):
    g = GraphBuilder()
    x = g.input("x", (batch, steps, DEPTH))
    for at, step in enumerate(kinds):
        x = layer(g, step, x, steps, UNITS if at else DEPTH)
    return g.build(y=x)


def bidirectional(step, batch=1, steps=3):
    g = GraphBuilder()
    x = g.input("x", (batch, steps, DEPTH))
    return g.build(y=g.ConcatV2([layer(g, step, x, steps, DEPTH, backwards=each) for each in (False, True)], 2))
