"""Holding the ONNX lowering of an example to the interpreter, as an engine and as an exported model."""

import numpy as np

from graphcheck.engines.loading import open_model
from graphcheck.errors import UnsupportedError
from graphcheck.formats.onnx_lowering import lower
from graphcheck.ir import Literal, Node, ShapeAttr
from tests.conformance.cases import any_values, close
from tests.conformance.checks import run
from tests.conformance.draft import Example


def behind_transposes(example):
    """The same example, with each input arriving as a transpose, as it would from a convolution."""
    nodes, feeds = dict(example.graph.nodes), dict(example.feeds)
    for name, value in example.feeds.items():
        if value.ndim > 1:
            dtype, order = nodes[name]["dtype"], Literal.of(np.roll(np.arange(value.ndim, dtype=np.int32), -1))
            stored = feeds[f"{name}/stored"] = np.moveaxis(feeds.pop(name), -1, 0)
            added = [
                Node(f"{name}/stored", "Placeholder", (), {"dtype": dtype, "shape": ShapeAttr(stored.shape)}),
                Node(f"{name}/order", "Const", (), {"dtype": order.dtype, "value": order}),
                Node(name, "Transpose", (f"{name}/stored", f"{name}/order"), {"T": dtype}),
            ]
            nodes |= {node.name: node for node in added}
    return Example(example.graph.but(nodes=nodes), feeds, example.fetches)


def exported(example, shape_of):
    shapes = {name: shape_of(value) for name, value in example.feeds.items()}
    try:
        return open_model(lower(example.graph, list(example.feeds), example.fetches, shapes))
    except UnsupportedError:
        return None


def check_lowering(example, *, random=False):
    """Whether ONNX Runtime ran all of it."""
    expected, rule = run(example), any_values if random else close(64)
    engine = open_model(example.graph, engine="onnxruntime")
    engine.run(example.feeds, example.fetches)
    # What ONNX Runtime refuses, such as an overflow or an empty convolution, the engine leaves to the interpreter.
    seeded = any(node.attrs.get("seed") or node.attrs.get("seed2") for node in example.graph)
    shapes = () if engine.refusals or seeded else (np.shape, lambda value: (None,) * value.ndim, lambda value: None)
    models = [engine, *(exported(example, each) for each in shapes)]
    for model in filter(None, models):
        results = model.run(example.feeds, example.fetches)
        for tensor, wanted in zip(example.fetches, expected, strict=True):
            assert (results[tensor].dtype, results[tensor].shape) == (wanted.dtype, wanted.shape), example
            with np.errstate(all="ignore"):
                rule(results[tensor], wanted)
    return not engine.notes()
