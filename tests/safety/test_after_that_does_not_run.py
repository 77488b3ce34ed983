"""An invalid AFTER is a difference. One that its runtime merely lacks a kernel for is not."""

import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest
from google.protobuf import text_format

import graphcheck
from graphcheck.cli import main
from graphcheck.formats import graphdef
from tests.small_models import two_layers
from tests.tflite_sketch import Sketch


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def status(before, after):
    Path("before").write_bytes(before)
    Path("after").write_bytes(after)
    return main(["compare", "before", "after"])


def onnx_model(op, element_type, names=()):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) {{
        a = Cast<to = {getattr(onnx.TensorProto, element_type)}>(x)
        b = {op}(a)
        y = Cast<to = 1>(b)
    }}""")
    for node, name in zip(model.graph.node, names, strict=False):
        node.name = name
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("op", "element_type", "expected"), [("Relu", "INT16", 2), ("Tan", "INT32", 1), ("Invented", "FLOAT", 1)]
)
def test_an_onnx_op_that_is_valid_but_has_no_kernel_is_status_2(op, element_type, expected, capsys):
    assert status(onnx_model("Relu", "FLOAT"), onnx_model(op, element_type)) == expected
    assert ("no CPU kernel" in capsys.readouterr().err) == (expected == 2)


def tflite_model(op, *dtypes):
    s = Sketch()
    x = s.tensor("x", [2])
    operands = [s.op("CAST", [x], s.tensor(f"a{index}", [2], dtype)) for index, dtype in enumerate(dtypes)]
    return s.content([x], [s.op("CAST", [s.op(op, operands, s.tensor("b", [2], dtypes[0]))], s.tensor("y", [2]))])


@pytest.mark.parametrize("op", ["TANH", "SIN", "EXP", "NEG", "CEIL"])
def test_a_tflite_op_with_no_kernel_for_its_type_is_status_2(op, capsys):
    assert status(tflite_model(op, "float32"), tflite_model(op, "float64")) == 2
    assert "no kernel" in capsys.readouterr().err


def test_a_tflite_op_on_operands_that_do_not_match_is_status_1():
    assert status(tflite_model("ADD", "float32", "float32"), tflite_model("ADD", "float32", "int32")) == 1


def with_a_name_twice():
    message = graphdef.to_message(two_layers())
    message.node.append(message.node[1])
    return message


def with_a_name_twice_in_a_function():
    message = graphdef.to_message(two_layers())
    function = message.library.function.add()
    function.signature.name = "f"
    function.node_def.extend([message.node[1], message.node[1]])
    return message


GRAPH = graphdef.to_bytes(two_layers())
DUPLICATES = {
    "binary": (GRAPH, with_a_name_twice().SerializeToString()),
    "text": (GRAPH, text_format.MessageToString(with_a_name_twice()).encode()),
    "function": (GRAPH, with_a_name_twice_in_a_function().SerializeToString()),
    "onnx": (onnx_model("Neg", "FLOAT"), onnx_model("Neg", "FLOAT", "nn")),
    "onnx in bfloat16": (onnx_model("Neg", "FLOAT"), onnx_model("Neg", "BFLOAT16", "nn")),
}


@pytest.mark.parametrize("kind", DUPLICATES)
def test_a_duplicate_name_is_a_difference_only_in_after(kind, capsys):
    good, bad = DUPLICATES[kind]
    assert status(good, bad) == 1
    assert "two nodes" in capsys.readouterr().out
    assert (status(bad, good), status(bad, bad)) == (2, 2)
    assert graphcheck.compare(good, lambda _: bad).verdict is graphcheck.Verdict.DIFFERENT


def test_an_invalid_before_comes_first():
    invalid = graphdef.to_message(two_layers())
    invalid.node[-1].op = "Invented"
    assert status(invalid.SerializeToString(), DUPLICATES["binary"][1]) == 2


def test_a_duplicate_name_is_a_difference_under_pytest_too():
    def run(*flags):
        return subprocess.run([sys.executable, "-m", "pytest", *flags], capture_output=True, text=True)

    assert status(*DUPLICATES["text"]) == 1
    assert run("--graphcheck=before", "--graphcheck-against=after", "--graphcheck-report=r.html").returncode == 1
    assert "two nodes" in Path("r.html").read_text(encoding="utf-8")
    Path("a.graphcheck.toml").write_text('model = "before"\nagainst = "after"\nknown_difference = "names"')
    assert "1 xfailed" in run().stdout
