"""Data never cuts out part of a model unasked, and a budget is met only on what it measured."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphcheck
from graphcheck.cli import main
from graphcheck.engines.graph_model import GraphModel
from graphcheck.errors import GraphcheckError
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.result import Verdict
from graphcheck.workflows.budgets import measured_end_to_end
from tests.small_models import scaled, two_layers
from tests.verify.nets import one_input

X = np.random.default_rng(1).normal(size=(16, 4)).astype(np.float32)
WEIGHTS = np.random.default_rng(2).normal(size=(4, 4)).astype(np.float32)
ROUGH = "round_weights(num_steps=2)"


def onnx_model(graph, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> m {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return model


def write(kind, name, factor=1.0, outputs=("y",)):
    """y = tanh(relu(x w)), with w scaled. Its other output is z = -x."""
    weights, path = WEIGHTS * np.float32(factor), f"{name}.{kind}"
    if kind == "onnx":
        nodes = {"y": "dense = MatMul(x, w) relu = Relu(dense) y = Tanh(relu)", "z": "z = Neg(x)"}
        ends, body = ", ".join(f"float[N,4] {each}" for each in outputs), " ".join(map(nodes.get, outputs))
        onnx.save(onnx_model(f"(float[N,4] x) => ({ends}) {{{body}}}", w=weights), path)
    else:
        g = graphcheck.GraphBuilder()
        x = g.input("x", (None, 4))
        ends = {"y": g.Tanh(g.Relu(g.MatMul(x, g.const(weights, name="w"), name="dense"), name="relu"))}
        graphcheck.save(g.build(**ends, **({"z": g.Neg(x)} if "z" in outputs else {})), path)
    return path


def tensors(*names):
    relu = np.maximum(X @ WEIGHTS, 0)
    known = {"x": X, "relu": relu, "y": np.tanh(relu)}
    return {name: known[name.removesuffix(":0")] for name in names}


@pytest.fixture(autouse=True)
def command(tmp_path, monkeypatch, capsys):
    """Runs a line with this data, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, data):
        np.savez("data.npz", **data)
        return main([*shlex.split(line), "--data", "data.npz"]), "".join(capsys.readouterr())

    return run


@pytest.fixture(params=["pb", "onnx"])
def kind(request):
    return request.param


@pytest.mark.parametrize("keys", ["x y", "x relu", "x relu y", "x:0 y:0"])
def test_a_computed_tensor_in_the_data_hides_no_fault_above_it(kind, keys):
    result = graphcheck.compare(write(kind, "good"), write(kind, "bad", 1.5), data=tensors(*keys.split()))
    assert result.verdict is Verdict.DIFFERENT
    assert "'dense'" in result.reason


@pytest.mark.parametrize("keys", ["x y", "x relu"])
def test_a_computed_tensor_in_the_data_lets_no_broken_graph_be_written(command, keys):
    line = f"transform --in_graph {write('pb', 'good')} --out_graph out.pb --transforms {ROUGH}"
    assert command(line, tensors(*keys.split()))[0] == command(line, tensors("x"))[0] == 3
    assert not Path("out.pb").exists()


def test_run_computes_what_the_data_also_holds(kind, command):
    status, said = command(f"run {write(kind, 'good')} --out out.npz", {"x": X, "relu": X, "y": X})
    assert status == 0
    assert "'relu' was not fed" in said
    with np.load("out.npz") as out:
        np.testing.assert_allclose(out["y"], tensors("y")["y"], atol=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "compare good.pb good.pb",
        "compare good.onnx good.onnx",
        "run good.pb",
        "run good.onnx",
        "transform --in_graph good.pb --out_graph out.pb --transforms obfuscate_names",
    ],
)
@pytest.mark.parametrize(
    ("held", "words"), [(2 * tensors("y")["y"], "errs by 5.0e-01"), (np.arange(16), "does not fit that output")]
)
def test_expected_values_are_reported_and_change_no_verdict(command, line, held, words):
    write("pb", "good"), write("onnx", "good")
    status, said = command(line, {"x": X, "y": held})
    assert status == 0
    assert words in said


def test_an_output_without_its_input_is_refused():
    with pytest.raises(GraphcheckError, match="holds the output 'y', but not its input 'x'"):
        graphcheck.compare(write("onnx", "good"), "good.onnx", data=tensors("y"))


@pytest.mark.parametrize(("keys", "inputs"), [("relu", None), ("relu y", None), ("x relu", "relu")])
def test_an_inner_tensor_alone_or_named_starts_the_check_there(kind, keys, inputs):
    good, bad, data = write(kind, "good"), write(kind, "bad", 1.5), tensors(*keys.split())
    assert graphcheck.compare(good, bad, data=data, inputs=inputs).equivalent
    np.testing.assert_allclose(graphcheck.run(bad, data, inputs=inputs)["y"], tensors("y")["y"], atol=1e-5)


@pytest.mark.parametrize(("transforms", "warned"), [(ROUGH, True), ("fold_old_batch_norms", False)])
def test_transform_tells_of_changes_above_where_its_checks_start(command, transforms, warned):
    line = f"transform --in_graph {write('pb', 'good')} --out_graph out.pb --transforms {transforms}"
    status, said = command(line, tensors("relu"))
    assert (status, "above the data's 'relu' was NOT checked" in said) == (0, warned)


def test_rows_of_nan_do_not_dilute_a_budget(kind):
    good, bad = write(kind, "good"), write(kind, "bad", -1)
    padded = np.concatenate([X, np.full((400, 4), np.nan, np.float32)])
    plain, result = (graphcheck.compare(good, bad, data={"x": x}, atol=10, min_top1=0.9) for x in (X, padded))
    assert result.over_budget
    assert result.accuracy[0].top1 == plain.accuracy[0].top1


@pytest.mark.parametrize("after", ["good.pb", "obfuscate_names"])
def test_a_budget_is_not_met_on_nothing_but_nan(after):
    result = graphcheck.compare(write("pb", "good"), after, data={"x": X * np.nan}, min_top1=0.9)
    assert result.verdict is Verdict.INCONCLUSIVE


def test_a_budget_is_not_met_on_data_that_before_refuses():
    lookup = onnx_model("(int64[N] ids) => (float[N,4] y) {y = Gather(w, ids)}", w=WEIGHTS)
    with pytest.raises(GraphcheckError, match="cannot run"):
        graphcheck.compare(lookup, lookup, data={"ids": np.array([[7, 8], [9, 10]])}, min_top1=0.9)
    some = graphcheck.compare(lookup, lookup, data={"ids": np.array([[0, 1], [9, 10], [2, 3]])}, min_top1=0.9)
    assert some.verdict is Verdict.INCONCLUSIVE
    assert "BEFORE does not run" in some.reason


@pytest.mark.parametrize(
    "line",
    [
        "compare good.pb good.onnx",
        "compare good.pb --transforms obfuscate_names",
        "transform --in_graph good.pb --out_graph out.pb --transforms obfuscate_names",
        "convert good.pb out.onnx",
    ],
)
def test_a_budget_is_not_met_where_its_metric_does_not_apply(command, line):
    write("pb", "good"), write("onnx", "good")
    status, said = command(f"{line} --min-top5 0.9", tensors("x"))
    assert (status, list(Path().glob("out.*"))) == (3, [])
    assert "top-5 agreement does not apply to 'y'" in said


@pytest.mark.parametrize("pipeline", [False, True])
def test_a_budget_names_the_outputs_that_it_passed_over(pipeline):
    g = graphcheck.GraphBuilder()
    x = g.Identity(g.input("x", (2, 4)))
    model = g.build(few=g.Neg(x), many=g.Tile(x, [1, 2]))
    result = graphcheck.compare(model, "obfuscate_names" if pipeline else model, min_top5=0.9)
    assert result.equivalent
    assert "the budget on top-5 agreement does not apply to 'few'" in result.notes


def test_an_end_result_is_measured_on_all_the_data_although_it_differs_on_the_first_sample():
    graphs = two_layers(), scaled(two_layers(), factor=1.1)
    data = {"x": X.reshape(8, 2, 4) * np.geomspace(10, 0.01, 8, dtype=np.float32)[:, None, None]}
    expected, got = (graphcheck.run(each, data)["y"] for each in graphs)
    options = Options(outputs=["y"], data=data, budget=Budget(max_error=1))
    result, doubts, _ = measured_end_to_end(*map(GraphModel, graphs), options)
    assert not doubts
    assert result.accuracy[0].error == pytest.approx(np.linalg.norm(got - expected) / np.linalg.norm(expected), 1e-3)


@pytest.mark.parametrize("after_kind", ["pb", "onnx"])
@pytest.mark.parametrize("factor", [1, 1.5])
def test_the_other_outputs_are_compared_when_one_is_lost(kind, after_kind, factor):
    result = graphcheck.compare(write(kind, "good", outputs=("y", "z")), write(after_kind, "bad", factor))
    assert result.verdict is Verdict.DIFFERENT
    assert "has lost the output 'z'" in result.reason
    if factor == 1:
        assert [each.output for each in result.accuracy] == ["y"]
    else:
        assert "'dense' differs" in result.reason


def test_steps_that_are_each_under_the_ceiling_may_add_up_to_more():
    rng = np.random.default_rng(0)
    large, small = (rng.uniform(-0.3, 0.3, (3, size, size)).astype(np.float32) for size in (64, 32))
    large[:, 0, 0] = 21

    def chain(g, x):
        for weights in large:
            x = g.Mul(g.MatMul(g.Mul(x, np.float32(np.arange(64) > 0)), g.const(weights)), np.float32(0.7))
        x = g.Slice(x, [0, 32], [8, 32])
        for weights in small:
            x = g.MatMul(x, g.const(weights))
        return x

    graph, steps = one_input(chain, (8, 64)), ["quantize_weights(minimum_size=4000)", "round_weights(num_steps=4)"]
    graphcheck.transform(graph, steps[0], samples=4)
    with pytest.raises(graphcheck.NotEquivalent, match="each step holds, but in all the spacing is too coarse"):
        graphcheck.transform(graph, " ".join(steps), samples=4)
