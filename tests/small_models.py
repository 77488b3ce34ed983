"""Small models for the tests of the command, the plugin and the Python API."""

import numpy as np

import graphcheck
from graphcheck.ir import Literal


def two_layers(shape=(2, 4)):
    """Has an Identity to remove and a Mul to fold."""
    rng = np.random.default_rng(0)
    g = graphcheck.GraphBuilder()
    first, second = (g.const(rng.normal(size=(4, 4)).astype(np.float32), name=f"w{n}") for n in (1, 2))
    hidden = g.MatMul(g.input("x", shape), g.Identity(first, name="w1/read"), name="dense1")
    hidden = g.Relu(g.Mul(hidden, g.const([1.5, 0.7, 2.1, 0.3], name="gain"), name="scaled"), name="relu")
    return g.build(y=g.Tanh(g.MatMul(hidden, second, name="dense2")))


def scaled(graph, weights="w2", factor=1.001):
    node = graph[weights]
    return graph.with_node(node.with_attrs(value=Literal.of(node.literal.array * np.float32(factor))))


def constant_output():
    """Samples show nothing of it, and its table, which could change, rules out a proof."""
    g = graphcheck.GraphBuilder()
    entries = g.LookupTableSizeV2(g.MutableHashTableV2(key_dtype="int64", value_dtype="int64"))
    return g.build(y=g.AddV2(g.Identity(g.ZerosLike(g.input("x", (2, 4)))), g.Cast(entries, DstT="float32")))


def write_models(folder):
    graphcheck.save(two_layers(), folder / "model.pb")
    graphcheck.save(scaled(two_layers()), folder / "wrong.pb")
    graphcheck.save(constant_output(), folder / "constant.pb")
    np.savez(folder / "data.npz", x=np.random.default_rng(1).normal(size=(3, 2, 4)).astype(np.float32))
