"""Holding graphcheck's kernels and shape rules to outputs that came from TensorFlow."""

import numpy as np

from graphcheck.engines.reference import Interpreter, Session
from graphcheck.ir import Literal, shape_text
from graphcheck.ops.inference import infer
from graphcheck.ops.static import fits


def run(example, *, precise=False):
    # Read-only feeds show up a kernel that writes to its inputs.
    feeds = {name: Literal.of(value).array for name, value in example.feeds.items()}
    session = Session(log=lambda line: None)
    values = Interpreter(example.graph, precise=precise).run(feeds, example.fetches, session=session)
    return [values[tensor] for tensor in example.fetches]


def ops_in(graph):
    return {node.op for body in (graph, *(each.body for each in graph.functions.values())) for node in body}


def check_kernels(case, example, expected):
    assert set(case.ops) <= ops_in(example.graph), "the case does not use an op that it names"
    for tensor, got, wanted in zip(example.fetches, run(example), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), tensor
        with np.errstate(all="ignore"):
            case.rule(got, wanted)


def check_shapes(graph, fetches, expected, known_to_tensorflow=None):
    """Whatever is inferred must hold, and must include all that TensorFlow rightly infers."""
    statics = infer(graph, strict=True)
    for tensor, wanted, theirs in zip(fetches, expected, known_to_tensorflow or [None] * len(fetches), strict=True):
        ours = statics[tensor].shape
        assert fits(ours, wanted.shape), f"{tensor} is {shape_text(wanted.shape)}, not {shape_text(ours)}"
        if fits(theirs, wanted.shape):
            assert fits(theirs, ours), f"TensorFlow infers {shape_text(theirs)} for {tensor}, not {shape_text(ours)}"
