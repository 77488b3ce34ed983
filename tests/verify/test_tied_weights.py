"""A head that is tied to the table of embeddings."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import graphcheck
from graphcheck.engines.onnx_model import rename_tensors


def decoder(seed, shift=0.0, factor=1.0):
    table, hidden = (np.random.default_rng(seed).normal(size=each).astype(np.float32) for each in ((100, 32), (32, 32)))
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (int64[4,12] tokens) => (float[4,12,100] logits) {
            rows = Gather(table, tokens)
            inner = MatMul(rows, hidden)
            active = Relu(inner)
            logits = MatMul(active, head)
        }""")
    weights = {"table": table + shift, "hidden": hidden / 6, "head": table.T * factor}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("change", "verdict"), [({}, "equivalent"), ({"factor": 1.05}, "different"), ({"shift": 0.05}, "different")]
)
def test_the_rounded_head_does_not_stand_for_the_table(seed, change, verdict, tmp_path):
    quantize_dynamic(decoder(seed, **change), tmp_path / "int8.onnx", op_types_to_quantize=["MatMul"])
    assert graphcheck.compare(decoder(seed), tmp_path / "int8.onnx").verdict == verdict


def tied(seed, head):
    """Exporters store the head as a transposed copy, or read the one table through a Transpose or a Gemm."""
    rng = np.random.default_rng(seed)
    table, hidden = (rng.normal(size=each).astype(np.float32) for each in ((100, 32), (32, 32)))
    last = {
        "copy": "logits = MatMul(active, w2)",
        "transpose": "turned = Transpose<perm = [1, 0]>(w0) logits = MatMul(active, turned)",
        "gemm": "logits = Gemm<transB = 1>(active, w0)",
    }
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]> g (int64[48] tokens) => (float[48,100] logits) {{
            rows = Gather(w0, tokens)
            inner = MatMul(rows, w1)
            active = Relu(inner)
            {last[head]}
        }}""")
    weights = {"w0": table, "w1": hidden / 6} | ({"w2": table.T} if head == "copy" else {})
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def quantized(model, folder, wrong_scale=None):
    """Its constants lose their names, which would give their sources away."""
    quantize_dynamic(model, folder / "int8.onnx")
    result = onnx.load(folder / "int8.onnx")
    if wrong_scale:
        (scale,) = (each for each in result.graph.initializer if each.name == wrong_scale)
        scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(1.1), scale.name))
    rename_tensors(result.graph, {each.name: f"c{at}" for at, each in enumerate(result.graph.initializer)})
    return result


@pytest.mark.parametrize(("head", "seed"), [("copy", 0), ("copy", 3), ("copy", 7), ("transpose", 3), ("gemm", 3)])
def test_a_table_and_its_head_are_both_quantized(head, seed, tmp_path):
    assert graphcheck.compare(tied(seed, head), quantized(tied(seed, head), tmp_path)).verdict == "equivalent"


@pytest.mark.parametrize(
    ("head", "scale"), [("copy", "w0_scale"), ("copy", "w2_scale"), ("transpose", "w0_scale"), ("gemm", "w0_scale")]
)
def test_a_wrong_scale_of_either_is_found(head, scale, tmp_path):
    assert graphcheck.compare(tied(3, head), quantized(tied(3, head), tmp_path, scale)).verdict == "different"
