"""What newcomers most often get wrong. Each message names the way out."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper


def save_onnx(path, body):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19]> g (float[n,4,4,3] x) => (float[n,4,4,3] y) {{ {body} }}'
    )
    weights = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)


def quantized(source, result, scale, zero):
    return f"""{result}_s = Constant <value = float {{{scale}}}> ()
        {result}_z = Constant <value = uint8 {{{zero}}}> ()
        {result}_q = QuantizeLinear({source}, {result}_s, {result}_z)
        {result} = DequantizeLinear({result}_q, {result}_s, {result}_z)"""


@pytest.fixture
def images(command):
    """Both ranges of the quantized model suit inputs from 0 to 1, but the second clips a little."""
    save_onnx("float.onnx", "y = MatMul(x, w)")
    save_onnx("int8.onnx", f"{quantized('x', 'a', 1 / 255, 0)} b = MatMul(a, w) {quantized('b', 'y', 0.0078, 85)}")
    x = np.random.default_rng(1).uniform(size=(16, 4, 4, 3)).astype(np.float32)
    for name, data in {"right": x, "pixels": 255 * x, "planes": x.transpose(0, 3, 1, 2)}.items():
        np.savez(f"{name}.npz", x=data)
    np.savez("labelled.npz", x=x, label=np.arange(len(x)))
    Path("rules.py").write_text("LIMIT = 3\ndef tidy(model):\n    model.graph.node\n    return model\n")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("float.onnx int8.onnx", "as in `graphcheck compare BEFORE AFTER`"),
        ("compare float.onnx int8.onnx --tolerance 1e-3", "state one with --rtol and --atol"),
        ("compare float.onnx int8.onnx --data planes.npz", "give array.transpose(0, 2, 3, 1)"),
        ("transform --in_graph float.onnx --out_graph out.onnx --transforms deploy", "pytest --graphcheck MODEL"),
        ("convert float.onnx out.tflite", "convert it with another tool"),
        ("compare float.onnx int8.onnx --layout nchw", "leave out --layout"),
        ("compare float.onnx int8.onnx right.npz", "put --data before it"),
        ("compare float.onnx int8.onnx --outputs y z", "join them with commas"),
        ("compare float.onnx int8.onnx --data labelled.npz", "give --labels label"),
        ("compare model.pb deploy", "give --transforms deploy"),
        ("compare . int8.onnx", "name one of the models in it: constant.pb, float.onnx"),
        ("fuzz rules.py", "as in rules.py:NAME"),
        ("fuzz rules.py:LIMIT", "name a pass, a function or a rewrite rule"),
        ("fuzz onnx-simplifier", "onnxsim,"),
    ],
)
def test_the_error_names_the_way_out(command, images, line, words):
    done = command(line)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert words in done.err


def test_models_in_the_wrong_order_get_a_note(command, images):
    assert command("compare float.onnx int8.onnx --data right.npz").status == 0
    swapped = command("compare int8.onnx float.onnx --data right.npz")
    assert swapped.status == 1
    assert "if AFTER is the original, name it first" in swapped.out


def test_data_that_was_not_scaled_gets_a_note(command, images):
    done = command("compare float.onnx int8.onnx --data pixels.npz")
    assert done.status == 1
    assert "but AFTER was calibrated for 0 to 1" in done.out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compare float.onnx int8.onnx --range x=0,255", "AFTER was calibrated for 0 to 1"),
        ("compare float.onnx float.onnx --signature serve", "--signature changed nothing"),
        ("compare float.onnx float.onnx --fidelity approximate", "give --rtol and --atol"),
        ("transform --in_graph model.pb --out_graph out.onnx --transforms deploy", "a GraphDef despite its name"),
    ],
)
def test_an_option_that_can_hardly_be_meant_gets_a_note(command, images, line, words):
    assert words in command(f"{line} --samples 4").out


def test_a_calibration_on_too_little_data_gets_a_note(command):
    models = Path(__file__).parents[1] / "released/5d24ff0/models"
    line = f"compare '{models}/model.pb' '{models}/uint8.tflite' --data"
    little = command(f"{line} '{models}/data.npz'")
    assert (little.status, "calibrate on more data" in little.out, "(like the data)" in little.out) == (1, True, True)
    np.savez("more.npz", x=np.random.default_rng(1).uniform(-1, 1, (400, 4)).astype(np.float32))
    more = command(f"{line} more.npz")
    assert (more.status, "calibrate on more data" in more.out, "(given data)" in more.out) == (1, False, True)


def test_a_real_fault_gets_neither_note(command, images):
    save_onnx("wrong.onnx", f"{quantized('x', 'a', 1 / 255, 0)} b = MatMul(a, w) y = Abs(b)")
    done = command("compare float.onnx wrong.onnx --data right.npz")
    assert done.status == 1
    assert "name it first" not in done.out
    assert "was calibrated for" not in done.out


def test_an_onnx_rewrite_that_is_given_tensorflow_graphs_is_told_of_the_format(command, images):
    assert "give --format onnx" in command("fuzz rules.py:tidy --examples 3").out
    assert "give --format onnx" not in command("fuzz rules.py:tidy --examples 3 --format onnx").out


def test_a_rewrite_can_import_the_file_beside_it(command):
    Path("mine").mkdir()
    Path("mine/beside_the_rewrite.py").write_text("def same(graph):\n    return graph\n")
    Path("mine/rules.py").write_text("from beside_the_rewrite import same\n")
    assert "same: fired in 0% of 3 examples" in command("fuzz mine/rules.py:same --examples 3").out
