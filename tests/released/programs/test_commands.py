import json

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import graphcheck

X = np.float32([[0.5, -0.25, 0.75, 0.125], [0, 0.5, -0.5, 0.25]])
TOCO = "--input_arrays=x --output_arrays=y --input_shapes=2,4 --inference_type=QUANTIZED_UINT8"
QUANTIZE = "--quantize --default_ranges_min=-2 --default_ranges_max=2 --range {}=-1,1"
LINES = {
    "compare models/model.pb models/model.tflite --range x=0,1 --shape x=2,4 --samples 3": 0,
    "compare models/model.pb --transforms deploy --report OUT/a.html --report OUT/a.md --report OUT/a.txt": 0,
    "compare models/model.pb models/wrong.pb --rtol 0.1 --atol 0.1 --samples 3 --range x=-1,1": 0,
    "compare models/model.pb models/wrong.pb --reproducer OUT/part": 1,
    "compare models/saved models/saved.tflite --samples 3": 0,
    "compare models/model.pb models/absent.pb": 2,
    "compare models/model.pb --no-such-flag": 2,
    "compare models/random.pb models/other_random.pb": 3,
    "transform --in_graph=models/model.pb --out_graph=OUT/a --transforms=deploy --output_as_text=true --no-verify": 0,
    "transform --in_graph models/model.pb --out_graph OUT/a.pb --transforms careless": 1,
    "transform --in_graph models/model.pb --out_graph OUT/a.pb --transforms eight_bit --data models/data.npz": 0,
    "summarize models/model.pb --print_structure": 0,
    "fuzz fold_batch_norms --examples 5 --seed 1": 0,
    "--version": 0,
}


# The record goes by these ids, and the ones that pytest makes up depend on its version.
@pytest.mark.parametrize("line", LINES, ids=str)
def test_a_command_ends_with_its_status(command, line):
    assert command(line) == LINES[line]


def test_run_writes_the_keys_as_they_were_spelt_and_stacks_samples(command, tmp_path):
    assert command("run models/model.pb --data models/data.npz --outputs y:0,second --out OUT/out.npz") == 0
    assert {key: each.shape for key, each in np.load(tmp_path / "out.npz").items()} == {
        "y:0": (3, 8, 3),
        "second": (3, 8, 3),
    }


def test_passes_are_listed_as_json(command, capsys):
    assert command("passes quantize_weights --json") == 0
    (listed,) = json.loads(capsys.readouterr().out)
    assert listed.keys() >= {"name", "aliases", "fidelity", "summary", "parameters", "assumption", "bound"}
    assert "minimum_size=1024" in listed["parameters"]


ENDS = [("model.pb", "x", "y"), ("saved", "serving_default_features", "StatefulPartitionedCall")]


def expected(model, fed, fetched):
    return pytest.approx(graphcheck.run(f"models/{model}", {fed: X}, [fetched])[fetched], abs=0.02)


@pytest.mark.parametrize(("model", "fed", "fetched"), ENDS)
def test_an_onnx_file_is_called_by_the_tensors_names(command, tmp_path, model, fed, fetched):
    assert command(f"convert models/{model} OUT/model.onnx --samples 3") == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run([fetched], {fed: X})[0] == expected(model, fed, fetched)


@pytest.mark.parametrize("flags", ["", QUANTIZE], ids=["float", "uint8"])
@pytest.mark.parametrize(("model", "fed", "fetched"), ENDS)
def test_a_tflite_file_is_called_by_the_tensors_names(command, tmp_path, model, fed, fetched, flags):
    assert command(f"convert models/{model} OUT/model.tflite --samples 3 {flags.format(fed)}") == 0
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    assert [each["name"] for each in interpreter.get_input_details()] == [fed]
    assert list(interpreter.get_signature_list()) == ["serving_default"]
    assert interpreter.get_signature_runner("serving_default")(**{fed: X})[fetched] == expected(model, fed, fetched)


def test_a_converted_file_is_equivalent_to_a_saved_model_with_two_signatures(command):
    assert command("convert models/saved OUT/model.tflite --samples 3") == 0
    assert command("compare models/saved OUT/model.tflite --samples 3") == 0


def test_a_named_signature_is_converted_as_the_default_one(command, tmp_path):
    assert command("convert models/saved OUT/model.tflite --signature doubled --samples 3") == 0
    ends = {"inputs": ["doubled_features"], "outputs": ["PartitionedCall"]}
    assert Interpreter(str(tmp_path / "model.tflite")).get_signature_list() == {"serving_default": ends}


def test_tocos_flags_give_a_file_that_takes_bytes(command, tmp_path):
    flags = f"{TOCO} --mean_values=128 --std_dev_values=128 --default_ranges_min=-2 --default_ranges_max=2"
    assert command(f"convert models/model.pb OUT/model.tflite --samples 3 {flags}") == 0
    (fed,) = Interpreter(str(tmp_path / "model.tflite")).get_input_details()
    assert (fed["dtype"], fed["shape"].tolist(), fed["quantization"]) == (np.uint8, [2, 4], (1 / 128, 128))
