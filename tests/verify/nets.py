"""Small networks, and ways to spoil them."""

import numpy as np

from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder, Literal
from graphcheck.passes.pipeline import run_pipeline
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * scale).astype(np.float32)


def dense_layers(g, x, widths=(32, 32, 32, 10), width=16):
    for index, units in enumerate(widths, 1):
        weights = g.const(normal(width, units, seed=index, scale=(2 / width) ** 0.5), name=f"fc{index}/weights")
        bias = g.const(normal(units, seed=index, scale=0.3), name=f"fc{index}/bias")
        x = g.BiasAdd(g.MatMul(x, weights, name=f"fc{index}/MatMul"), bias, name=f"fc{index}/BiasAdd")
        x, width = g.Relu(x, name=f"fc{index}/Relu") if index < len(widths) else x, units
    return x


def mlp(head=lambda g, x: g.Identity(x)):
    g = GraphBuilder()
    return g.build(y=head(g, dense_layers(g, g.input("x", (4, 16)))))


def one_input(body, shape=(4, 8), dtype="float32"):
    g = GraphBuilder()
    return g.build(y=body(g, g.input("x", shape, dtype)))


def edited(graph, name, change):
    value = np.asarray(change(graph[name].literal.array.copy()), np.float32)
    return graph.with_node(graph[name].with_attrs(value=Literal.of(value)))


def transformed(graph, transforms, data=()):
    *_, last = run_pipeline(transforms, graph, data=data)
    return last.graph


def compared(before, after, fidelity=None, **options):
    return compare_models(GraphModel(before), GraphModel(after), Options(**options), fidelity=fidelity)
