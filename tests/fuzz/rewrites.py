"""Graphs and faulty rewrites for the fuzzer's tests."""

import numpy as np

from graphcheck import GraphBuilder
from graphcheck.fidelity import Fidelity
from graphcheck.passes.registry import Pass


def l2_normalization(epsilon=1e-12):
    g = GraphBuilder()
    x = g.input("x", (2, 3))
    total = g.Sum(g.Square(x), g.const([1], name="axis"), keep_dims=True, name="sum")
    return g.build(y=g.Mul(x, g.Rsqrt(g.Maximum(total, g.const(epsilon, name="epsilon")))))


def rectified():
    g = GraphBuilder()
    return g.build(y=g.Relu(g.Mul(g.input("x", (2, 3)), np.full(3, 2, np.float32))))


def unregistered(function, roots=None, fidelity="exact", **promises):
    return Pass(function.__name__, function, Fidelity(fidelity), roots and frozenset(roots), **promises)


def relu_before_product(node, rw):
    """Wrong where the factor is negative."""
    x, factor = rw.producer(node.inputs[0], "Mul").inputs
    return rw.Mul(rw.Relu(x), factor)


def without_ceiling(graph):
    return graph.with_nodes(node.but(op="Relu") if node.op == "Relu6" else node for node in graph)
