import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
import pytest

from graphcheck import deadline
from graphcheck.engines import worker
from graphcheck.engines.optimisers import OPTIMISERS, Optimiser
from graphcheck.engines.optimisers.calling import call
from graphcheck.engines.optimisers.tracing import intercepted, missed
from graphcheck.errors import LimitError, UnsupportedError


def model(body, constants="", x="float[1,1,2,2]", y="float[a,b,c,d]", opset=17):
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    text = f"{header} g ({x} x) => ({y} y) {f'<{constants}>' * bool(constants)} {{{body}}}"
    return onnx.parser.parse_model(text).SerializeToString()


def ops(content):
    return [node.op_type for node in onnx.ModelProto.FromString(content).graph.node]


WEIGHTS = "float[1,1,1,1] w = {2}, float[1] s = {3}, float[1,1,1] k = {4}, int64[8] p = {0,0,1,1,0,0,1,1}"
PADDED = model("a = Pad(x, p) y = Conv(a, w)", WEIGHTS)
PAD_FUSIONS = {
    "onnxruntime": "Pad_Fusion",
    "onnxslim": "FusionPadConv",
    "onnxsim": "fuse_pad_into_conv",
    "onnxoptimizer": "fuse_pad_into_conv",
    "onnxscript": "FuseConvPad",
}


@pytest.fixture(params=OPTIMISERS)
def tool(request):
    if not OPTIMISERS[request.param].is_installed:
        pytest.skip(OPTIMISERS[request.param].absence)
    return OPTIMISERS[request.param]


def test_a_pass_is_traced_and_can_be_switched_off(tool):
    fusion = PAD_FUSIONS[tool.name]
    plain, traced = tool.run(PADDED), tool.run(PADDED, traced=True)
    assert "Pad" not in ops(plain.content)
    assert (plain.fired, ops(traced.content)) == ((), ops(plain.content))
    assert fusion in traced.fired
    assert fusion in tool.passes()

    unfused = tool.run(PADDED, [fusion], traced=True)
    assert "Pad" in ops(unfused.content)
    assert fusion not in unfused.fired
    assert "Pad" not in ops(tool.run(PADDED).content)


def test_nothing_fires_where_there_is_nothing_to_do(tool):
    assert tool.run(model("y = Sin(x)"), traced=True).fired == ()
    assert tool.version[0].isdigit()


def test_a_tool_prints_nothing_and_leaves_nothing(tool, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tool.run(PADDED, traced=True)
    with pytest.raises(worker.Refusal, match=r"\w+: "):
        tool.run(b"not a model")
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []


RULES = {
    "EliminateIdentity": model("a = Identity(x) y = Sin(a)"),
    "CastElimination": model("a = Cast<to=1>(x) y = Sin(a)"),
    "NoopElimination": model("s = Sin(x) a = Mul(s, one) y = Sin(a)", "float one = {1}"),
    "DivMulFusion": model("s = Sin(x) a = Div(one, x) y = Mul(a, s)", "float one = {1}"),
    "FuseReluClip": model("a = Relu(x) y = Clip(a, l, h)", "float l = {-1}, float h = {6}"),
    "ConvAddFusion": model("a = Conv(x, w) y = Add(a, k)", WEIGHTS),
    "ConvMulFusion": model("a = Conv(x, w) y = Mul(a, k)", WEIGHTS),
    "ConvBNFusion": model("a = Conv(x, w) y = BatchNormalization(a, s, s, s, s)", WEIGHTS),
    "NotWhereFusion": model("s = Sin(x) c = Less(x, s) n = Not(c) y = Where(n, x, s)", opset=13),
    "GemmTransposeFusion": model("a = Transpose<perm=[1,0]>(x) y = Gemm(a, x)", x="float[2,2]", y="float[2,2]"),
    "ReluQuantRewrite": model(
        "a = Relu(x) y = QuantizeLinear(a, s, z)", "float s = {1}, uint8 z = {0}", y="uint8[a,b,c,d]"
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_onnx_runtime_names_the_rule_and_not_its_transformer(rule):
    fired = OPTIMISERS["onnxruntime"].run(RULES[rule], traced=True).fired
    assert [name for name in fired if name in RULES or "RuleBased" in name] == [rule]


def test_a_rule_that_could_have_fired_but_did_not_is_left_out():
    near_miss = model("i = Identity(x) c = Clip(i, l, h) y = Relu(c)", "float l = {-1}, float h = {6}")
    assert OPTIMISERS["onnxruntime"].run(near_miss, traced=True).fired == ("EliminateIdentity",)


@pytest.mark.skipif(os.name != "posix", reason="it raises a signal")
def test_a_crash_costs_one_call():
    with pytest.raises(worker.Refusal, match="SIGSEGV"):
        call("tool", "signal", "raise_signal", signal.SIGSEGV)
    assert ops(OPTIMISERS["onnxruntime"].run(RULES["EliminateIdentity"]).content) == ["Sin"]


def test_a_tool_that_exits_is_refused():
    with pytest.raises(worker.Refusal, match="SystemExit: 1"):
        call("tool", "sys", "exit", 1)


def test_the_deadline_ends_a_hang():
    with pytest.raises(LimitError, match="timeout"), deadline.within(0.2):
        call("tool", time.__name__, "sleep", 1000)


def test_what_a_tool_writes_is_removed():
    assert not Path(call("tool", "tempfile", "mkdtemp")).exists()
    assert not Path(call("tool", "os", "getcwd")).exists()


def test_an_absent_tool_says_how_to_get_it():
    absent = Optimiser("no_such_optimiser", "")
    assert not absent.is_installed
    with pytest.raises(UnsupportedError, match="pip install no_such_optimiser"):
        absent.run(PADDED)


def test_only_the_worker_imports_a_tool():
    script = (
        "import sys; from graphcheck.engines.optimisers import OPTIMISERS as tools;"
        "[(tool.is_installed, tool.version) for tool in tools.values() if tool.is_installed];"
        "tools['onnxruntime'].passes(); sys.exit(bool(tools.keys() & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_pass_matters_if_the_tool_fails_without_it():
    assert missed("abc", {"a": True, "b": False}.__getitem__) == ["b", "c"]


def test_an_internal_that_a_release_lacks_is_not_intercepted():
    with intercepted(time, "no_such_function", print):
        assert not hasattr(time, "no_such_function")
