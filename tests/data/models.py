"""Models for the tests of the user's data. Each has a faulty twin that only that data tells apart."""

import numpy as np
import onnx

import graphcheck

RNG = np.random.default_rng
WEIGHTS = RNG(0).normal(size=(4, 6)).astype(np.float32)


def rows(*shape, seed=1):
    return RNG(seed).normal(size=shape).astype(np.float32)


def onnx_model(graph, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> m {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return model


def tagger(*, faulty=False):
    """Takes sequences of any length. The twin is wrong only for that of 11."""
    g = graphcheck.GraphBuilder()
    x = g.input("x", (1, None, 4))
    y = g.Tanh(g.BatchMatMulV2(g.Identity(x), WEIGHTS))
    is_odd_one = g.Cast(g.Equal(g.Square(g.Size(x)), 44 * 44), DstT="float32")
    return g.build(y=g.AddV2(y, is_odd_one) if faulty else y)


def sequences(lengths=(3, 7, 5, 11, 2)):
    return [rows(1, length, 4, seed=length) for length in lengths]


def classifier(shape=(None, 4), weights=WEIGHTS):
    g = graphcheck.GraphBuilder()
    logits = g.MatMul(g.input("x", shape), g.Identity(g.const(weights, name="w")), name="dense")
    return g.build(y=g.Softmax(logits))


def difference(a_shape=(2, 4), b_shape=(2, 4)):
    g = graphcheck.GraphBuilder()
    return g.build(y=g.Sub(g.input("a", a_shape), g.input("b", b_shape)))


def write_test_set(folder, inputs, outputs=(), names=()):
    folder.mkdir(parents=True)
    for role, arrays in (("input", inputs), ("output", outputs)):
        for at, array in enumerate(arrays):
            name = names[at] if names and role == "input" else ""
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"{role}_{at}.pb")
