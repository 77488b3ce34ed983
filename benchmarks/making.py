"""Makes one model file: python -m benchmarks.making PATH. The file's name says which."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

from benchmarks import networks
from benchmarks.decoders import distilgpt2, large_decoder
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


def _optimize_onnx(source: Path, target: Path, level: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(target)
    if source.with_suffix(".data").exists():
        weights_file = target.with_suffix(".data").name.removeprefix("draft.")
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", weights_file)
    onnxruntime.InferenceSession(source, options)


def _to_float16(source: Path, target: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.save_model_to_file(str(target))


def _to_int8(source: Path, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, per_channel=True)


def _to_4_bits(source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


_ONNX_REWRITES = {
    "folded": partial(_optimize_onnx, level="ORT_ENABLE_BASIC"),
    "optimised": partial(_optimize_onnx, level="ORT_ENABLE_EXTENDED"),
    "float16": _to_float16,
    "int8": _to_int8,
    "4bit": _to_4_bits,
}


def make(path: Path) -> None:
    """NAME.REWRITE.SUFFIX is made from NAME.SUFFIX, which must be there."""
    name, *rewrite = path.stem.split(".")
    source = path.with_name(name + path.suffix)
    draft = path.with_name(f"draft.{path.name}")
    if path.name == "minilm.onnx":
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), draft)
    elif path.name == "distilgpt2.onnx":
        onnx.save(distilgpt2(), draft)
    elif name == "large_decoder" and rewrite in ([], ["epsilon"]):
        onnx.save(large_decoder(path.with_suffix(".data"), *rewrite), draft)
    elif path.suffix == ".onnx":
        _ONNX_REWRITES[rewrite[0]](source, draft)
    else:
        save_graph(_GRAPHS[name]() if path == source else _deployed(load_graph(source)), draft)
    draft.replace(path)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
