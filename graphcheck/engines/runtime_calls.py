"""The calls into ONNX Runtime, LiteRT and OpenVINO. They run in the worker, so only it imports the runtimes."""

import importlib.util
import sys
from collections.abc import Mapping
from functools import cache
from importlib.machinery import PathFinder
from typing import Any

import numpy as np

CPU = "CPUExecutionProvider"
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
    model: bytes, level: str, provider: str, threads: int, seed: int, fed: Mapping[str, Any], copied: Mapping[str, Any]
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
    if level != "ORT_DISABLE_ALL":
        avoid_saturation(options, model)
    given = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, copied.values()))
    if given:
        options.add_external_initializers(list(copied), given)
    onnxruntime.set_default_logger_severity(_ONLY_FATAL)
    onnxruntime.set_seed(seed % 2**30 + 1)  # Its generator takes 0 for 1.
    if provider != CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=False)
    session._model_bytes = None  # A second copy of the weights, which only a change of provider would read.
    session.weights, session.sources = fed, (given, copied)
    return session


def avoid_saturation(options: Any, model: bytes) -> None:
    """In the integer products that its own fusions make. This also stops some fusions, so only where it is needed."""
    if _products_saturate() and not _multiplies_signed_codes(model):
        options.add_session_config_entry("session.x64quantprecision", "1")


def _multiplies_signed_codes(model: bytes) -> bool:
    """Those do not saturate, and have no kernel for the unsigned weights that the option would give them."""
    from onnx import ModelProto, TensorProto

    ops = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger")
    if not any(op.encode() in model for op in ops):
        return False  # Which saves a copy of the weights.
    graph = ModelProto.FromString(model).graph
    signed = {each.name for each in graph.initializer if each.data_type == TensorProto.INT8}
    return any(signed.intersection(node.input[2:3]) for node in graph.node if node.op_type in ops)


@cache
def _products_saturate() -> bool:
    from onnx import parser

    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = parser.parse_model(header + "g (uint8[4,64] x, int8[64,16] w) => (int32[4,16] y) {y = MatMulInteger(x, w)}")
    session = open_onnx(model.SerializeToString(), "ORT_DISABLE_ALL", CPU, 1, 0, {}, {})
    (sums,) = session.run(None, {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)})
    return bool((sums != 64 * 255 * 127).any())


def onnx_providers() -> list[str]:
    import onnxruntime

    return list(onnxruntime.get_available_providers())


def nodes_by_provider(session: Any) -> dict[str, int] | None:
    """Of those that have started. Older releases do not tell."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    parts = session.get_provider_graph_assignment_info()
    return {name: sum(len(e.get_nodes()) for e in parts if e.ep_name == name) for name in session.get_providers()}


def open_openvino(model: bytes, threads: int) -> Any:
    # Its converter, which it imports if it can, reports each import over the network.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    # Otherwise it computes in bfloat16 on the processors that have it.
    return core.compile_model(
        core.read_model(model), "CPU", {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": threads}
    )


def run_openvino(compiled: Any, feeds: Mapping[str, Any], fetches: list[str]) -> list[Any]:
    taken = {name for each in compiled.inputs for name in each.get_names()}
    # A request that is used again gives its last result for an empty batch.
    results = compiled.create_infer_request().infer({name: each for name, each in feeds.items() if name in taken})
    return [results[name] for name in fetches]


def run_onnx(session: Any, feeds: Mapping[str, Any], fetches: list[str]) -> Any:
    results = session.run(fetches, {**session.weights, **feeds})
    for name, value in zip(fetches, results, strict=False):
        if not isinstance(value, np.ndarray | list | dict | None):
            raise TypeError(f"NOT_IMPLEMENTED : {name!r} is a {type(value).__name__}, which cannot be fetched")
    return results


def onnx_outputs(session: Any) -> list[tuple[str, str, list[Any]]]:
    return [(output.name, output.type, output.shape) for output in session.get_outputs()]


def open_litert(content: bytes, delegates: bool) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=content, experimental_op_resolver_type=resolver)


def prepare_litert(interpreter: Any, shapes: Mapping[int, tuple[int, ...]]) -> None:
    for index, shape in shapes.items():
        interpreter.resize_tensor_input(index, np.array(shape, np.int32))
    interpreter.allocate_tensors()


def delegated_parts(interpreter: Any) -> int:
    return sum(each["op_name"] == "DELEGATE" for each in interpreter._get_ops_details())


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
