"""The eight-bit recipes beside the official converter: python -m benchmarks.recipes FOLDER [NAME ...].

FOLDER caches the models of `benchmarks.trained`. Each cell has the share of held-out samples with the float model's
answer, and the logits' variation between samples over their error.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteInterpreter

import graphcheck
from benchmarks.trained import trained
from graphcheck.engines.reference import Interpreter

_MODELS = ("ds_cnn", "mobilenet_v2", "mobilenet_v3", "transformer", "uneven_depthwise", "resnet18")
_PIPELINES = ("shrink", "deploy quantize_weights quantize_nodes", "eight_bit", "calibrated")


def _logits(graph: graphcheck.Graph, inputs: np.ndarray) -> np.ndarray:
    """One sample a run, since a measured range would otherwise be that of a whole batch."""
    interpreter, (fed,), (fetched,) = Interpreter(graph), graph.inputs, graph.outputs
    return np.concatenate([interpreter.run({fed: sample[None]}, [fetched])[fetched] for sample in inputs])


def _ratio(got: np.ndarray, expected: np.ndarray) -> str:
    return f"{10 * np.log10(np.var(expected, 0).mean() / np.mean(np.square(got - expected))):.1f} dB"


def _cell(got: np.ndarray, expected: np.ndarray) -> str:
    return f"{np.mean(got.argmax(-1) == expected.argmax(-1)):.1%}, {_ratio(got, expected)}"


def cells(folder: Path) -> Iterator[str]:
    ((key, inputs),) = np.load(folder / "held_out.npz").items()
    model, data = folder / "saved_model", folder / "calibration.npz"
    expected = _logits(graphcheck.transform(model, "deploy", verify=False), inputs)
    for pipeline in _PIPELINES:
        yield _cell(_logits(graphcheck.transform(model, pipeline, data=data, verify=False), inputs), expected)
    official = LiteInterpreter(str(folder / "official.tflite")).get_signature_runner("serving_default")
    yield _ratio(np.concatenate([y for sample in inputs for y in official(**{key: sample[None]}).values()]), expected)


if __name__ == "__main__":
    print("| Model |", *(f"`{pipeline}` |" for pipeline in _PIPELINES), "TensorFlow's converter |")
    print("| --- " * (len(_PIPELINES) + 2) + "|")
    for name in sys.argv[2:] or _MODELS:
        print(f"| `{name}` |", *(f"{cell} |" for cell in cells(trained(name, Path(sys.argv[1])))), flush=True)
