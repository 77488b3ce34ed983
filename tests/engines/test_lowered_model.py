import numpy as np
import pytest

from graphcheck import mapping
from graphcheck.engines.loading import open_model
from graphcheck.engines.onnx_runtime import Session
from graphcheck.errors import InvalidModelError
from graphcheck.ir import DType, GraphBuilder

X = np.array([1, -2, 3], np.float32)


def on_both_engines(graph, feeds, fetches, **options):
    model = open_model(graph, engine="onnxruntime")
    results, expected = (each.run(feeds, fetches, **options) for each in (model, open_model(graph)))
    assert results.keys() == expected.keys()
    for name, value in expected.items():
        assert results[name].dtype == value.dtype
        np.testing.assert_allclose(results[name], value, rtol=1e-6)
    assert not model.refusals
    return model


def with_a_gap():
    g = GraphBuilder()
    early = g.Mul(g.input("x", (None,)), g.const(2.0, name="two"), name="early")
    return g.build(y=g.AddV2(g.Neg(g.Cumprod(early, 0, name="gap")), early))


def test_what_has_no_lowering_runs_on_the_interpreter_and_is_named():
    model = on_both_engines(with_a_gap(), {"x": X}, ["y", "gap", "early", "two", "x"])
    assert model.fallbacks == {"gap": "Cumprod"}
    assert "'gap' (1 Cumprod)" in model.notes()[0]


@pytest.mark.parametrize("forced", ["x", "two", "early", "gap"])
def test_forcing(forced):
    on_both_engines(with_a_gap(), {"x": X}, ["y", "gap", "early", "two"], forced={forced: X * 5})


def test_a_run_in_float64():
    assert on_both_engines(with_a_gap(), {"x": X}, ["y"], precise=True).notes() == []


@pytest.mark.parametrize("taken", [False, True])
def test_only_the_branch_that_is_taken_runs(taken):
    g = GraphBuilder()
    switch = g.Switch(g.Abs(g.input("x", (3,))), g.input("flag", (), DType.bool), name="switch")
    graph = g.build(y=g.Neg(g.Merge([g.Sqrt(switch, name="no"), g.Square(f"{switch}:1", name="yes")], name="merge")))
    model = on_both_engines(graph, {"x": X, "flag": np.array(taken)}, ["y", "no", "yes"])
    assert set(model.fallbacks) == {"switch", "no", "yes", "merge"}


def test_a_write_happens_before_the_read_that_waits_for_it_through_lowered_nodes():
    g = GraphBuilder()
    x, handle = g.input("x", (3,)), g.variable("v", X)
    done = g.Relu(x, controls=[g.AssignVariableOp(handle, g.Neg(x))])
    graph = g.build(y=g.Mul(g.ReadVariableOp(handle, dtype="float32", controls=[done]), 2.0))
    assert on_both_engines(graph, {"x": X}, ["y"]).run({"x": X}, ["y"])["y"].tolist() == [-2, 4, -6]


def test_random_numbers_follow_the_seed():
    g = GraphBuilder()
    model = open_model(g.build(y=g.RandomStandardNormal([4], dtype="float32")), engine="onnxruntime")
    first, again, other = (model.run({}, ["y"], seed=seed)["y"].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_a_fault_of_the_model_names_its_own_node():
    g = GraphBuilder()
    graph = g.build(y=g.FloorDiv(7, g.input("x", (), DType.int32)))
    with pytest.raises(InvalidModelError, match=r"node 'y'.*division by zero"):
        open_model(graph, engine="onnxruntime").run({"x": np.array(0, np.int32)}, ["y"])


def test_an_overflow_is_left_to_the_interpreter_with_a_note():
    g = GraphBuilder()
    model = open_model(g.build(y=g.Sum(g.input("x", (2,), DType.int32), 0)), engine="onnxruntime")
    assert model.run({"x": np.array([2**31 - 1, 1], np.int32)}, ["y"])["y"] == -(2**31)
    assert "fell back" in model.notes()[0]


def test_large_weights_reach_the_runtime_beside_the_model(monkeypatch):
    monkeypatch.setattr(mapping, "SMALLEST_FILE", 2**16)
    sent, load = [], Session._load
    monkeypatch.setattr(Session, "_load", lambda self, content: sent.append(self._model.ByteSize()) or load(self))
    g, rng = GraphBuilder(), np.random.default_rng(0)
    weights = rng.integers(-4, 5, (3, 3, 32, 64)).astype(np.float32)
    graph = g.build(y=g.Conv2D(g.input("x", (1, 5, 5, 32)), weights, strides=[1, 1, 1, 1], padding="SAME"))
    on_both_engines(graph, {"x": rng.integers(-4, 5, (1, 5, 5, 32)).astype(np.float32)}, ["y"])
    assert max(sent) < weights.nbytes / 10
