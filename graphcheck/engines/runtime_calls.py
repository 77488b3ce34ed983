"""The calls into ONNX Runtime and LiteRT. They run in the worker, so only it imports the runtimes."""

import importlib.util
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from typing import Any

import numpy as np

_ONLY_FATAL = 4
_ONNX_EXTENSION = "onnx.onnx_cpp2py_export"


def infer_onnx(package_folders: list[str], model: bytes) -> Any:
    """Loads the extension alone, since the package around it takes longer to import than a small check to run."""
    if _ONNX_EXTENSION not in sys.modules:
        spec = PathFinder.find_spec(_ONNX_EXTENSION, package_folders)
        if spec is None or spec.loader is None:
            raise ImportError(f"there is no {_ONNX_EXTENSION}")
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    check_types, strict, propagate_data = False, False, True
    return sys.modules[_ONNX_EXTENSION].shape_inference.infer_shapes(model, check_types, strict, propagate_data)


def open_onnx(
    model: bytes, level: str, threads: int, seed: int, fed: Mapping[str, Any], copied: Mapping[str, Any]
) -> Any:
    """The weights that the model lacks are `fed` to each run, or `copied` into the session."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONLY_FATAL
    # An arena would hold on to the memory of the largest run for as long as the session is cached.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    # Keeps the integer products that its own fusions make from saturating on some processors.
    options.add_session_config_entry("session.x64quantprecision", "1")
    given = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, copied.values()))
    if given:
        options.add_external_initializers(list(copied), given)
    onnxruntime.set_default_logger_severity(_ONLY_FATAL)
    onnxruntime.set_seed(seed % 2**30 + 1)  # Its generator takes 0 for 1.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    session._model_bytes = None  # A second copy of the weights, which only a change of provider would read.
    session.weights, session.sources = fed, (given, copied)
    return session


def run_onnx(session: Any, feeds: Mapping[str, Any], fetches: list[str]) -> Any:
    results = session.run(fetches, {**session.weights, **feeds})
    for name, value in zip(fetches, results, strict=False):
        if not isinstance(value, np.ndarray | list | dict | None):
            raise TypeError(f"NOT_IMPLEMENTED : {name!r} is a {type(value).__name__}, which cannot be fetched")
    return results


def onnx_outputs(session: Any) -> list[tuple[str, str, list[Any]]]:
    return [(output.name, output.type, output.shape) for output in session.get_outputs()]


def open_litert(content: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=content, experimental_op_resolver_type=resolver)


def prepare_litert(interpreter: Any, shapes: Mapping[int, tuple[int, ...]]) -> None:
    for index, shape in shapes.items():
        interpreter.resize_tensor_input(index, np.array(shape, np.int32))
    interpreter.allocate_tensors()


def run_litert(interpreter: Any, feeds: Mapping[int, Any], fetches: Mapping[str, int]) -> dict[str, Any]:
    for index, value in feeds.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return {name: _litert_tensor(interpreter, index) for name, index in fetches.items()}


def _litert_tensor(interpreter: Any, index: int) -> Any:
    try:
        return np.asarray(interpreter.get_tensor(index))
    except ValueError:
        # LiteRT allocates nothing for a tensor with no elements, and then refuses to give it.
        details = next((each for each in interpreter.get_tensor_details() if each["index"] == index), None)
        if details is None or details["shape"].all():
            raise
        return np.empty(details["shape"], details["dtype"])
