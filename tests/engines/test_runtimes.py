"""AFTER on the runtime that ships."""

import importlib.util
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import graphcheck
from graphcheck import GraphcheckError
from graphcheck.cli import main
from graphcheck.engines import runtime_calls, worker
from tests.small_models import scaled
from tests.verify.written import written

DIGITS = str(Path(__file__).parents[2] / "cases/demo/digits.pb")
OPENVINO = pytest.param(
    "openvino", marks=pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="OpenVINO is not installed")
)
ON_A_CPU = {"CPU", "OpenVINO", "Dnnl", "Xnnpack", "CoreML"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtimes")
    graph = graphcheck.load(DIGITS)
    name = max((node for node in graph if node.literal), key=lambda node: node.literal.array.size).name
    graphcheck.save(scaled(graph, name), folder / "wrong.pb")
    for source, stem in ((DIGITS, "right"), (folder / "wrong.pb", "wrong")):
        assert [main(["convert", str(source), str(folder / f"{stem}.{kind}")]) for kind in ("onnx", "tflite")] == [0, 0]
    return folder


@pytest.mark.parametrize(
    "runtime", ["onnxruntime", "OnnxRuntime:basic", "onnxruntime:cpu:extended", "xnnpack", OPENVINO]
)
def test_a_runtime_is_sampled_and_never_proved(files, runtime):
    right, wrong = (files / f"{stem}.{'tflite' if runtime == 'xnnpack' else 'onnx'}" for stem in ("right", "wrong"))
    assert graphcheck.compare(right, right).proved
    assert not graphcheck.assert_equivalent(right, right, runtime=runtime).proved
    assert graphcheck.compare(right, wrong, runtime=runtime).verdict == "different"
    [plain], [deployed] = (graphcheck.run(right, runtime=each).values() for each in (None, runtime))
    np.testing.assert_allclose(deployed, plain, atol=1e-5)


def test_each_provider_here_that_runs_on_a_cpu(files):
    installed = worker.current().call("", runtime_calls.onnx_providers)
    providers = [each for each in installed if each.removesuffix("ExecutionProvider") in ON_A_CPU]
    assert providers
    for provider in providers:
        assert main(["compare", str(files / "right.onnx"), "--runtime", f"onnxruntime:{provider}"]) == 0


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        ("onnxruntime:Abacus", "no provider or optimisation level 'Abacus', only .*CPUExecutionProvider"),
        ("onnxruntime:azure", "takes none of its nodes|no provider|upgrade onnxruntime"),
        ("xnnpack", r"takes only \.tflite models"),
        ("openvimo", "there is no runtime 'openvimo'.*did you mean 'openvino'"),
    ],
)
def test_what_is_missing_is_an_error_and_no_fallback(files, runtime, message):
    with pytest.raises(GraphcheckError, match=message):
        graphcheck.compare(files / "right.onnx", files / "right.onnx", runtime=runtime)


def test_a_delegate_that_takes_nothing_is_an_error(tmp_path):
    g = graphcheck.GraphBuilder()
    graphcheck.save(g.build(y=g.ArgMax(g.input("x", (2, 4)), 1)), tmp_path / "m.pb")
    path = str(tmp_path / "m.tflite")
    assert main(["convert", str(tmp_path / "m.pb"), path]) == 0
    with pytest.raises(GraphcheckError, match="XNNPACK takes none of its operators"):
        graphcheck.compare(path, path, runtime="xnnpack")


@pytest.mark.parametrize("runtime", [OPENVINO])
def test_an_op_that_the_runtime_lacks_is_no_finding(runtime):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]> g (float[2,3] x) => (float[2,3] y) '
        "{ y = ai.onnx.ml.Binarizer(x) }"
    )
    with pytest.raises(GraphcheckError, match="OpenVINO cannot load it"):
        graphcheck.compare(model, model, runtime=runtime)


def test_passes_take_no_runtime():
    with pytest.raises(GraphcheckError, match="runtime is for comparing two models"):
        graphcheck.compare(DIGITS, "fold_constants", runtime="xnnpack")


@pytest.mark.parametrize("bias_scale", [1e-4, 25e-4])
def test_a_fused_kernel_passes_only_if_it_computes_what_the_file_says(bias_scale):
    """Some releases of ONNX Runtime fuse this into a QGemm that ignores the scale of the bias."""
    import onnxruntime

    rng = np.random.default_rng(0)
    nodes = """a = DequantizeLinear(x, scale, zero)  w = DequantizeLinear(codes, scale, zero)
        b = DequantizeLinear(bias, bias_scale)  y = Gemm(a, w, b)"""
    codes, bias = rng.integers(-60, 61, (32, 16), np.int8), np.rint(rng.normal(size=16) * 0.15 / bias_scale)
    ends = "(int8[4,32] x) => (float[4,16] y)"
    model = written(ends, nodes, scale=0.01, codes=codes, bias=bias.astype(np.int32), bias_scale=bias_scale)
    x = rng.integers(-128, 128, (4, 32), np.int8)
    (shipped,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    is_right = np.allclose(shipped, 1e-4 * (x.astype(int) @ codes) + bias * bias_scale, atol=1e-3)
    assert is_right or bias_scale != 1e-4
    result = graphcheck.compare(model, model, runtime="onnxruntime")
    assert result.verdict == ("equivalent" if is_right else "different")


@pytest.mark.parametrize(("step", "verdict"), [(0.01, "equivalent"), (0.011, "different")])
def test_an_optimising_session_multiplies_signed_codes_on_any_processor(step, verdict):
    def model(step):
        codes = np.random.default_rng(0).integers(-127, 128, (32, 16), np.int8)
        nodes = """a = QuantizeLinear(x, scale, zero)  b = QLinearMatMul(a, scale, zero, codes, step, zero, wide, zero)
            y = DequantizeLinear(b, wide, zero)"""
        return written("(float[4,32] x) => (float[4,16] y)", nodes, scale=0.04, step=step, wide=0.2, codes=codes)

    assert graphcheck.compare(model(0.01), model(step), runtime="onnxruntime").verdict == verdict
