"""A user's own passes and op, as the docs of release 0.1 teach them."""

import shlex

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import graphcheck
from graphcheck.cli import main

settings.register_profile("few", max_examples=5, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("few")


@graphcheck.rule(roots={"RealDiv"}, fidelity="rounding", aliases=("no_division",))
def divide_by_multiplying(node, rw):
    """x / c -> x * (1 / c), for a constant c."""
    x, divisor = node.inputs
    rw.match(node["T"].name == "float32")
    c = rw.constant(divisor)
    rw.require(((abs(c) > 1e-30) & (abs(c) < 1e30)).all(), "the reciprocal may be out of range")
    return rw.Mul(x, rw.const(1 / c))


@graphcheck.rule(roots={"MatMul"}, fidelity="rounding", once=True)
def careless(node, rw, *, factor: float = 1.001):
    """Scales one layer's weights by mistake."""
    rw.match(node.name == "second")
    return rw.copy_with_input(node, 1, rw.const(rw.constant(node.inputs[1]) * factor))


@graphcheck.rule(roots={"Relu"}, fidelity="exact")
def relu_first(node, rw):
    """Relu(x * c) -> Relu(x) * c, which is wrong for a negative c."""
    x, factor = rw.producer(node.inputs[0], "Mul").inputs
    return rw.Mul(rw.Relu(x), factor)


@graphcheck.graph_pass(fidelity="exact")
def place_on_cpu(graph, job, *, index: int = 0):
    """Put every node on one CPU."""
    assert {*job.inputs, *job.outputs} <= {node.name for node in graph}
    return graph.with_nodes(node.but(device=f"/cpu:{index}") for node in graph)


@graphcheck.op("ScaledSwish")
def scaled_swish(x, *, beta=1.0):
    return x / (1 + np.exp(-beta * x))


@pytest.fixture
def command(tmp_path):
    """The exit status of a command line, in which OUT is a scratch folder. A process for each would take too long."""
    return lambda line: main([word.replace("OUT", str(tmp_path)) for word in shlex.split(line)])
