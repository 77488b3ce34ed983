"""A head that is tied to the table of embeddings, where only the head is quantized."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import graphcheck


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
