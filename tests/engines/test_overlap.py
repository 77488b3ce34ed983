"""AFTER takes from BEFORE's run only what it would have computed in just the same way."""

import numpy as np
import pytest

import graphcheck
from graphcheck.engines.overlap import Task, shared_tensors
from graphcheck.ir import DType, Function, GraphBuilder

WEIGHTS = np.arange(100, dtype=np.float32).reshape(10, 10) / 100


def layers(*, weights=WEIGHTS, alpha=0.0, last="Tanh", between=lambda g, x: x, prefix=""):
    g = GraphBuilder()
    x = g.MatMul(g.input("x", (2, 10)), g.const(weights.copy()), name=f"{prefix}dense")
    x = between(g, g.LeakyRelu(x, alpha=alpha, name=f"{prefix}leaky"))
    return g.build(y=g.op(last, x))


def shared(before, after, key="x"):
    return shared_tensors(Task(before, {"x": "x"}, ["y"]), Task(after, {"x": key}, ["y"]))


def nudged_last_weight():
    weights = WEIGHTS.copy()
    weights[-1, -1] = np.nextafter(weights[-1, -1], 2)
    return weights


def test_other_names_and_identities_change_nothing():
    assert shared(layers(between=lambda g, x: g.Identity(x)), layers(prefix="new/")) == {"y": "y"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"last": "Sigmoid"}, {"leaky": "leaky"}),
        ({"alpha": -0.0}, {"dense": "dense"}),
        ({"weights": nudged_last_weight()}, {}),
    ],
    ids=["op", "sign_of_zero", "one_bit"],
)
def test_sharing_stops_at_the_first_change(change, expected):
    assert shared(layers(), layers(**change)) == expected


def test_nothing_is_shared_between_different_inputs():
    assert shared(layers(), layers(), key="transposed") == {}


@pytest.mark.parametrize(
    "between",
    [
        lambda g, x: g.AddV2(x, g.RandomUniform(g.const([2, 10]), dtype=DType.float32)),
        lambda g, x: g.Identity(x, controls=[g.Print(x, [x])]),
        lambda g, x: g.Switch(x, True) + ":1",
    ],
    ids=["random", "control_edge", "branch"],
)
def test_what_does_not_follow_from_its_operands_is_run_again(between):
    graph = layers(between=between)

    assert shared(graph, graph) == {"leaky": "leaky"}


def test_what_waits_for_an_assertion_is_shared_only_behind_the_same_one():
    def checked(least):
        def between(g, x):
            return g.Identity(x, controls=[g.Assert(g.Greater(g.Sum(x, [0, 1]), least), [x])])

        return layers(between=between)

    assert shared(checked(0.0), checked(0.0)) == {"y": "y"}
    assert "y" not in shared(checked(0.0), checked(1.0))
    assert "y" not in shared(layers(), checked(0.0))


def test_a_comparison_runs_an_untouched_layer_once_for_each_sample(monkeypatch):
    products = []
    monkeypatch.setattr("graphcheck.ops.products.multiply", lambda a, b: products.append(a.shape) or a @ b)
    after = layers(between=lambda g, x: g.Neg(g.Neg(x)))

    assert graphcheck.compare(layers(), after, samples=5).reason == "proved; the outputs are identical on 5 samples"
    assert len(products) == 5


def test_a_change_after_the_shared_layers_is_found_and_blamed():
    result = graphcheck.compare(layers(), layers(last="Sigmoid"))

    assert (result.verdict, result.divergence.after.op) == ("different", "Sigmoid")


def test_an_initializer_of_after_runs_though_all_else_is_shared():
    def failing(g, x):
        g.Assert(False, [1], name="setup")
        return x

    result = graphcheck.compare(layers(), layers(between=failing).but(initializers=("setup",)))

    assert (result.verdict, "AFTER does not run" in result.reason) == ("different", True)


def test_a_function_with_the_name_of_an_op_is_not_taken_for_the_op():
    g = GraphBuilder()
    negation = Function("Tanh", g.build(g.Neg(g.input("a", None))))

    assert shared(layers(), layers().but(functions={"Tanh": negation})) == {"leaky": "leaky"}
