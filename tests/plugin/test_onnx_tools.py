import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from graphcheck.engines import worker
from graphcheck.engines.optimisers import OPTIMISERS, Optimised, Optimiser
from graphcheck.engines.optimisers.calling import call
from graphcheck.engines.optimisers.quantizers import quantized

LAYERS = "i = Identity(x) h = MatMul(i, w) r = Relu(h) y = MatMul(r, v)"


def network(body=LAYERS):
    text = f'<ir_version: 8, opset_import: ["": 17]> net (float[n,32] x) => (float[n,32] y) {{{body}}}'
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    model.graph.initializer.extend(numpy_helper.from_array(rng.normal(0, 0.2, (32, 32)).astype("f"), n) for n in "wv")
    return model


@pytest.fixture
def sweep(project):
    """Runs the selected tests of net.onnx, and gives the result with the report's entries."""
    onnx.save(network(), "net.onnx")
    np.savez("typical.npz", x=np.random.default_rng(1).normal(size=(200, 32)).astype("f"))

    def run(selected, *flags):
        arguments = "--graphcheck=net.onnx", "--graphcheck-samples=4", "--graphcheck-report=r.json", "-k", selected
        result = project.runpytest(*arguments, *flags)
        return result, {each["name"]: each for each in json.loads(Path("r.json").read_text())["entries"]}

    return run


@pytest.fixture
def onnxslim_is(monkeypatch):
    """Puts a function from the passes that are switched off to a model in the tool's place."""

    def replace(function):
        def run(self, content, without=(), *, traced=False):
            return Optimised(function(without).SerializeToString(), ("tidy", "fuse", "sort"))

        monkeypatch.setattr(Optimiser, "is_installed", True)
        monkeypatch.setattr(Optimiser, "passes", lambda self: ("tidy", "fuse", "sort"))
        monkeypatch.setattr(Optimiser, "run", run)

    return replace


@pytest.mark.parametrize("name", ["onnxslim", "onnxsim", "onnxoptimizer", "onnxscript"])
def test_an_optimiser_is_checked_and_its_saving_shown(sweep, name):
    if not OPTIMISERS[name].is_installed:
        pytest.skip(OPTIMISERS[name].absence)
    result, _ = sweep(name)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"  {name} * 4 -> 3 * proved * equivalent"])


def test_the_quantizers_read_external_data_and_touch_no_file(sweep, project):
    onnx.save(network(), "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    before = {path: path.read_bytes() for path in project.path.glob("*.*")}
    result, entries = sweep("int8 or float16", "--graphcheck-data=typical.npz", "--graphcheck-rtol=1e-6")
    result.assert_outcomes(passed=3)
    assert {each["result"]["fidelity"] for each in entries.values()} == {"quantizing"}
    assert all(each["after"]["bytes"] < 0.6 * each["before"]["bytes"] for each in entries.values())
    assert {p: p.read_bytes() for p in project.path.glob("*.*") if p.is_file() and p.name != "r.json"} == before


def test_a_budget_holds_for_the_lossy_tools_alone(sweep, onnxslim_is):
    onnxslim_is(lambda _: network(LAYERS.replace("i = Identity(x) h = MatMul(i", "h = MatMul(x")))
    _, entries = sweep("int8_dynamic or float16", "--graphcheck-max-error=0.003")
    assert [each["status"] for each in entries.values()] == ["different", "equivalent"]
    sweep("onnxslim", "--graphcheck-max-nodes=1")[0].assert_outcomes(passed=1)


def test_four_bits_are_checked(sweep):
    pytest.importorskip("onnx_ir")
    entry = sweep("int4")[1]["int4_weights"]
    assert entry["after"]["bytes"] < entry["before"]["bytes"]
    assert entry["result"]["faithful"]


def test_static_quantization_asks_for_data(sweep):
    sweep("model or int8_static")[0].stdout.fnmatch_lines(["  int8_static: calibrates*--graphcheck-data"])


def test_too_little_data_is_not_the_calibrators_fault_but_a_wrong_weight_is(sweep, monkeypatch):
    narrow = "h = MatMul(x, w) m = ReduceMean<axes=[1]>(h) a = Add(m, m) s = Shape(x) y = Expand(a, s)"
    onnx.save(network(narrow), "net.onnx")
    np.savez("few.npz", x=np.random.default_rng(2).normal(size=(1, 32)).astype("f"))
    arguments = "model or int8_static", "--graphcheck-data=few.npz", "--graphcheck-samples=16"
    sweep(*arguments)[0].assert_outcomes(passed=2)

    def with_the_other_weight(name, content, samples):
        return quantized(name, network(narrow.replace("x, w", "x, v")).SerializeToString(), samples)

    monkeypatch.setattr("graphcheck.workflows.onnx_tools.quantized", with_the_other_weight)
    sweep(*arguments)[0].assert_outcomes(passed=1, failed=1)


@pytest.mark.parametrize(("first", "words"), [("int8_dynamic", "quantized"), ("float16", "in half precision")])
def test_a_model_is_not_narrowed_twice(sweep, first, words):
    Path("net.onnx").write_bytes(quantized(first, network().SerializeToString()))
    _, entries = sweep("int8 or int4 or float16", "--graphcheck-data=typical.npz")
    del entries["the sweep"]
    assert [each["reason"] for each in entries.values()] == [f"the model is {words} already"] * 4


def test_float16_fails_if_the_usual_inputs_overflow(sweep):
    onnx.save(network("h = MatMul(x, w) y = Exp(h)"), "net.onnx")
    sweep("float16")[0].assert_outcomes(passed=1)
    sweep("float16", "--graphcheck-range=x=-15,15")[0].assert_outcomes(failed=1)


def test_a_wrong_result_fails_and_leaves_its_files_and_the_pass_to_switch_off(sweep, onnxslim_is, project):
    wrong = network(LAYERS.replace("Relu", "Abs"))
    onnxslim_is(lambda without: network() if "fuse" in without else wrong)
    result, _ = sweep("onnxslim")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["DIFFERENT: 'r'*", "Note: without its pass fuse,*", "Repeat with:*-k onnxslim"])
    assert [onnx.load(path) for path in project.path.glob("graphcheck-failures/*/onnxslim.onnx")] == [wrong]
    project.runpytest("graphcheck-failures").assert_outcomes(failed=1)


def with_a_wrong_type_noted():
    model = network()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("h", onnx.TensorProto.INT32, None))
    return model


def with_another_weight():
    model = network()
    model.graph.initializer[0].raw_data = model.graph.initializer[1].raw_data
    return model


@pytest.mark.parametrize("broken", [with_a_wrong_type_noted, with_another_weight])
def test_a_broken_result_with_the_same_nodes_is_not_taken_for_unchanged(sweep, onnxslim_is, project, broken):
    onnxslim_is(lambda _: broken())
    assert sweep("onnxslim")[1]["onnxslim"]["status"] == "different"
    project.runpytest("graphcheck-failures").assert_outcomes(failed=1)


def test_a_result_that_is_no_model_fails(sweep, onnxslim_is):
    onnxslim_is(lambda _: onnx.ModelProto(ir_version=8))
    entry = sweep("onnxslim")[1]["onnxslim"]
    assert (entry["status"], bool(entry["reproducer"])) == ("different", True)


def test_a_tool_that_only_names_the_nodes_changed_nothing(sweep, onnxslim_is):
    named = network()
    named.producer_name = named.graph.node[0].name = "slim"
    onnxslim_is(lambda _: named)
    result, entries = sweep("onnxslim")
    assert (result.ret, entries["onnxslim"]["status"]) == (0, "unchanged")


def test_a_tool_that_raises_gets_one_line_and_is_not_the_models_failure(sweep, onnxslim_is):
    def refuse(_):
        raise worker.Refusal("KeyError: 'w'\nin fuse")

    onnxslim_is(refuse)
    result, _ = sweep("model or onnxslim", "--graphcheck-report=r.md")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["  onnxslim: cannot handle this model: KeyError: 'w' in fuse"])
    assert "KeyError: 'w' in fuse" in Path("r.md").read_text()


def test_the_timeout_ends_a_tool_that_hangs(sweep, onnxslim_is):
    onnxslim_is(lambda _: call("onnxslim", "time", "sleep", 1000))
    result, entries = sweep("onnxslim", "--graphcheck-timeout=1")
    assert result.ret == 2
    assert "the timeout of 1 s ran out" in entries["onnxslim"]["reason"]


def test_an_absent_tool_is_mentioned_only_if_it_is_asked_for(sweep, project, monkeypatch):
    monkeypatch.setattr(Optimiser, "is_installed", False)
    whole = project.runpytest("--graphcheck=net.onnx", "--graphcheck-samples=4")
    assert whole.ret == 0
    whole.stdout.no_fnmatch_line("*onnxslim*")
    sweep("onnxslim")[0].stdout.fnmatch_lines(["  onnxslim: onnxslim is not installed: pip install onnxslim"])


def test_no_tool_is_blamed_for_removing_an_inner_tensor(sweep, onnxslim_is):
    onnxslim_is(lambda _: network("y = MatMul(x, w)"))
    result, entries = sweep("model or onnxslim", "--graphcheck-outputs=h")
    assert result.ret == 0
    assert "need not keep 'h'" in entries["onnxslim"]["reason"]
