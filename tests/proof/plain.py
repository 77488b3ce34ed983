"""Running a model of any format on its own runtime, and holding `diff` to what that shows."""

import re
from itertools import count
from random import Random
from types import SimpleNamespace

import numpy as np

import graphcheck
from graphcheck.engines.loading import open_model
from graphcheck.engines.reference import Interpreter
from graphcheck.ir import Graph
from tests.pairs import runtimes
from tests.pairs.form import Program
from tests.pairs.models import WRITERS
from tests.verify.bodies import X
from tests.verify.written import written


def text_model(inputs, nodes, constants, output="float[] y"):
    """An ONNX model, with those of the constants that its nodes name."""
    named = set(re.findall(r"\w+", nodes))
    return written(f"({inputs}) => ({output})", nodes, **{k: v for k, v in constants.items() if k in named})


def file_of(format, y):
    """The file of a model in the neutral form, whose input is `X`."""
    numbers = count()
    return WRITERS[format](Program({"x": X}, {"y": y}), lambda hint: f"{hint}_{next(numbers)}", Random(0))


def run(model, feeds):
    """The outputs of a `Graph`, an ONNX message or the bytes of a file."""
    if isinstance(model, Graph):
        found = Interpreter(model).run(feeds, model.outputs)
        return [found[name] for name in model.outputs]
    opened, file = open_model(model), model if isinstance(model, bytes) else model.SerializeToString()
    program = SimpleNamespace(outputs=opened.outputs or ["y"])
    results = runtimes.run(SimpleNamespace(format=opened.format, file=file, program=program), [feeds])
    return [only for (only,) in results.values()]


def feeds_for(model, free=3, scale=3.0):
    opened, rng, feeds = open_model(model), np.random.default_rng(0), {}
    for name in opened.inputs or ["x"]:
        static = opened.static(name)
        values = rng.normal(size=[free if size is None else size for size in static.shape]) * scale
        feeds[name] = np.asarray(values).astype(static.dtype.numpy)
    return feeds


def agree(ours, theirs, tolerance=2e-5):
    """To within that share of the largest finite value."""

    def are_close(a, b):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if a.dtype.kind != "f":
            return np.array_equal(a, b)
        return np.allclose(a, b, 0, tolerance * np.abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True)

    return all(are_close(np.asarray(a), np.asarray(b)) for a, b in zip(ours, theirs, strict=True))


def assert_proved(before, after, **options):
    """And the runtimes must bear it out."""
    feeds = feeds_for(before)
    assert agree(run(before, feeds), run(after, feeds))
    result = graphcheck.diff(before, after, **options)
    assert (result.proved, result.verdict, result.regions) == (True, "equivalent", ()), result.reason


def assert_unproved(before, after, saying="not proved", **options):
    result = graphcheck.diff(before, after, **options)
    assert (result.proved, result.verdict) == (False, "inconclusive"), result.reason
    assert saying in result.reason


def assert_near_miss(before, after, feeds=None):
    """The runtimes show a difference, and neither direction is proved."""
    feeds = feeds or feeds_for(before)
    assert not agree(run(before, feeds), run(after, feeds)), "the runtimes show no difference"
    assert_unproved(before, after)
    assert_unproved(after, before)
