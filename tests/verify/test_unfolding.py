"""Models made of function calls are checked and blamed layer by layer."""

import pytest

import graphcheck
from graphcheck.formats.loading import load_graph
from graphcheck.ir import Function, GraphBuilder
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.sweep import Sweep
from tests.formats.exports import NAMES, SAVED_MODELS
from tests.verify.nets import edited, mlp, transformed


def called(body):
    g = GraphBuilder()
    call = g.PartitionedCall([g.input("x", (4, 16))], Tout=["float32"], f="model", name="call")
    return g.build(y=g.Identity(call)).but(functions={"model": Function("model", body)})


@pytest.mark.parametrize(("recipe", "mistake"), [("sort_by_execution_order", 1.0001), ("quantize_nodes", 1.05)])
def test_a_mistake_inside_a_call_is_blamed_on_its_layer(tmp_path, recipe, mistake):
    wrong = transformed(edited(mlp(), "fc2/weights", lambda weights: weights * mistake), recipe)

    assert graphcheck.compare(called(mlp()), transformed(mlp(), recipe)).equivalent
    assert graphcheck.compare(called(mlp()), wrong, reproducer=tmp_path).divergence.before.name == "call/fc2/MatMul"
    assert list(tmp_path.glob("*.pb"))


def test_both_sides_may_be_calls():
    wrong = called(edited(mlp(), "fc3/bias", lambda bias: bias + 0.01))

    assert graphcheck.compare(called(mlp()), wrong).divergence.after.name == "call/fc3/BiasAdd"


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_model_is_equivalent_to_itself(name):
    assert graphcheck.compare(load_graph(SAVED_MODELS / name), SAVED_MODELS / name).equivalent


def test_a_sweep_gives_a_model_as_few_samples_inside_a_call_as_outside(tmp_path):
    g = GraphBuilder()
    heavy = g.build(y=g.Sum(g.Tanh(g.Tile(g.input("x", (4, 16)), [1000, 200])), 1))
    for name, graph in (("plain.pb", heavy), ("called.pb", called(heavy))):
        graphcheck.save(graph, tmp_path / name)
        entry = Sweep(str(tmp_path / name), Settings({})).check_model()
        assert "on 3 samples" in entry.reason
