"""Makes one model file: python -m benchmarks.making PATH. The file's name says which."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
from huggingface_hub import hf_hub_download

from benchmarks import networks
from benchmarks.resnets import resnet
from graphcheck.formats.loading import load_graph, save_graph
from graphcheck.ir import Graph
from graphcheck.passes.pipeline import run_pipeline

_GRAPHS: dict[str, Callable[[], Graph]] = {
    "resnet18": partial(resnet, 18),
    "resnet50": partial(resnet, 50),
    "mobilenet_v2": networks.mobilenet_v2,
    "lstm": networks.lstm,
    "gigabyte": networks.gigabyte,
    "digits": partial(load_graph, Path(__file__).parents[1] / "cases/demo/digits.pb"),
}


def _deployed(graph: Graph) -> Graph:
    for applied in run_pipeline("deploy", graph):
        graph = applied.graph
    return graph


def _optimize_onnx(source: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def make(path: Path) -> None:
    """NAME.folded.SUFFIX is made from NAME.SUFFIX, which must be there."""
    name = path.name.partition(".")[0]
    source = path.with_name(name + path.suffix)
    draft = path.with_name(f"draft.{path.name}")
    if path.name == "minilm.onnx":
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), draft)
    elif path.suffix == ".onnx":
        _optimize_onnx(source, draft)
    else:
        save_graph(_GRAPHS[name]() if path == source else _deployed(load_graph(source)), draft)
    draft.replace(path)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
