"""A dynamically quantized LSTM also rounds its own state, which is all that it rounds on an input of zeros."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import graphcheck

FORMS = {
    "forward": (1, "", "y", "y = LSTM<hidden_size = 8>(x, w, r, b)"),
    "both ways": (2, "", "y", 'y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, b)'),
    "last state": (1, "", "h", '"", h = LSTM<hidden_size = 8>(x, w, r, b)'),
    "given state": (1, ", float[1,4,8] first", "y", 'y = LSTM<hidden_size = 8>(x, w, r, b, "", first)'),
}


def lstm(form, seed=0):
    ways, more_inputs, output, node = FORMS[form]
    shape = f"6,{ways},4,8" if output == "y" else f"{ways},4,8"
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]> g (float[6,4,5] x {more_inputs}) => (float[{shape}] {output}) {{
            {node}
        }}""")
    rng = np.random.default_rng(seed)
    for name, sizes in {"w": (32, 5), "r": (32, 8), "b": (64,)}.items():
        values = rng.normal(0, 0.4, (ways, *sizes)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def quantized(model, folder, **options):
    quantize_dynamic(model, folder / "int8.onnx", **options)
    result = onnx.load(folder / "int8.onnx")
    assert [node.op_type for node in result.graph.node] == ["DynamicQuantizeLSTM"]
    return result


@pytest.mark.parametrize(
    ("form", "options"), [*((form, {}) for form in FORMS), ("both ways", {"per_channel": True, "reduce_range": True})]
)
def test_the_rounding_of_the_state_is_predicted(form, options, tmp_path):
    assert graphcheck.compare(lstm(form), quantized(lstm(form), tmp_path, **options)).verdict == "equivalent"


@pytest.mark.parametrize(
    ("form", "name", "factor"),
    [
        ("forward", "r_scale", 1.1),
        ("both ways", "b", 1.05),
        ("last state", "r_scale", 0.95),
        ("given state", "w_scale", 1.05),
    ],
)
def test_it_hides_no_wrong_factor(form, name, factor, tmp_path):
    after = quantized(lstm(form), tmp_path)
    (wrong,) = (each for each in after.graph.initializer if each.name == name)
    wrong.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(wrong) * np.float32(factor), name))
    assert graphcheck.compare(lstm(form), after).verdict == "different"
