"""A model as the runtime that ships will run it: with optimisations, another provider, a delegate, or OpenVINO."""

import importlib.util

from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, UnsupportedError, suggestion

_RUNS = {"onnxruntime": "onnx", "openvino": "onnx", "xnnpack": "tflite"}


def on_runtime(model: Model, runtime: str) -> Model:
    """`runtime` is openvino, xnnpack or onnxruntime, the last perhaps with `:LEVEL`, `:PROVIDER` or both."""
    name, *details = (part.strip() for part in runtime.split(":"))
    if (name := name.lower()) not in _RUNS or (details and name != "onnxruntime"):
        known = "onnxruntime, onnxruntime:LEVEL, onnxruntime:PROVIDER, xnnpack and openvino"
        raise GraphcheckError(f"there is no runtime {runtime!r}, only {known}{suggestion(name, _RUNS.keys() - {name})}")
    if model.format != _RUNS[name]:
        raise GraphcheckError(f"{model.label}: the runtime {name} takes only .{_RUNS[name]} models; convert it first")
    if name == "xnnpack":
        from graphcheck.engines.tflite_model import TfliteModel

        assert isinstance(model, TfliteModel)
        return model.on_xnnpack()
    from graphcheck.engines import onnx_runtime
    from graphcheck.engines.onnx_model import OnnxModel

    assert isinstance(model, OnnxModel)
    if name == "onnxruntime":
        return model.deployed(*onnx_runtime.level_and_provider(details))
    if importlib.util.find_spec("openvino") is None:
        raise UnsupportedError("the runtime openvino is not installed; run: pip install openvino")
    return model.deployed("all", onnx_runtime.OPENVINO)
