"""Small models for the tests of interfaces, pairing and samples."""

import numpy as np
from onnx import TensorProto, helper

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.ir import GraphBuilder
from graphcheck.verify.interface.pairing import pair
from graphcheck.verify.options import Options
from graphcheck.verify.samples.plan import samples


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def as_file(g, *outputs, **named):
    """The graph as a GraphDef holds it, with no declared interface."""
    return GraphModel(g.build(*outputs, **named).but(inputs=(), outputs=()))


def model_of(body=lambda g, x: g.Tanh(x), shape=(2, 8), dtype="float32", name="x"):
    g = GraphBuilder()
    return as_file(g, y=body(g, g.input(name, shape, dtype)))


def conv(g, x, *shape, padding="VALID"):
    return g.Conv2D(x, weights(*shape), strides=[1, 1, 1, 1], padding=padding)


def onnx_model(nodes, inputs, outputs, constants=(), kind=TensorProto.FLOAT):
    """`nodes` are (op, inputs, output), and the interfaces map names to shapes."""
    graph = helper.make_graph(
        [helper.make_node(op, reads, [made]) for op, reads, made in nodes],
        "test",
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in outputs.items()],
        constants,
    )
    return open_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8))


def drawn(before, after=None, count=40, **stated):
    options = Options(**stated)
    return list(samples(pair(before, after or before, options), options, count))


def values_of(found, name="x", *, main=False):
    return np.concatenate([sample.values[name].ravel() for sample in found if sample.main or not main])
