"""ONNX Runtime, quiet and with our own errors."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import EncodeError

from graphcheck import cores
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError, UnsupportedError, suggestion
from graphcheck.ir import Array
from graphcheck.ops.context import boxed

_LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
OPTIMIZATION_LEVELS = ("basic", "extended", "all")

_ONLY_FATAL = 4
_TOO_NEW = re.compile("Unsupported model IR version|only \\*guarantees\\* support|is under development")
_CUSTOM_OP = re.compile(r"is not a registered function/op")
_NO_MEMORY = re.compile("Failed to allocate memory|bad_alloc")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|cpp|h):\d+ (?:[^()]*\([^()]*\)(?: const)? |\w+ )?"
)


def check_level(level: str) -> None:
    if level not in _LEVELS:
        raise GraphcheckError(f"ONNX Runtime has no optimisation level {level!r}{suggestion(level, _LEVELS)}")


@contextmanager
def _refusals(label: str, action: str) -> Iterator[None]:
    try:
        yield
    except EncodeError:
        raise LimitError(f"{label} is larger than the 2 GB that one ONNX message can hold") from None
    except Exception as error:  # Its exceptions have no base class of their own.
        reason = " ".join(_NOISE.sub("", str(error)).split())[:400]
        message = f"{label}: ONNX Runtime cannot {action} it: {reason}"
        if _TOO_NEW.search(reason):
            raise UnsupportedError(f"{message}; upgrade onnxruntime, or export for an older version") from None
        if _CUSTOM_OP.search(reason):
            raise UnsupportedError(f"{message}; choose inputs and outputs that leave the custom op out") from None
        raise (LimitError if _NO_MEMORY.search(reason) else InvalidModelError)(message) from None


def _recode_text(array: Array, to_bytes: bool) -> Array:
    """graphcheck holds strings as bytes, and ONNX Runtime as text."""
    if array.dtype.kind != "O":
        return array
    items = [item.encode() if to_bytes else item.decode(errors="replace") for item in array.flat]
    return np.array(items, object).reshape(array.shape)


def _to_runtime(value: Array) -> Any:
    if value.dtype.kind == "O" and value.ndim == 0 and isinstance(value.item(), list):
        return value.item()
    return _recode_text(np.asarray(value, order="C"), to_bytes=False)


def _from_runtime(value: Any) -> Array:
    return _recode_text(value, to_bytes=True) if isinstance(value, np.ndarray) else boxed(value)


class Session:
    def __init__(self, model: onnx.ModelProto, label: str, optimization: str = "none", seed: int = 0) -> None:
        self._label = label
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = _LEVELS[optimization]
        options.intra_op_num_threads = cores.usable()
        options.log_severity_level = _ONLY_FATAL
        # An arena would hold on to the memory of the largest run for as long as the session is cached.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.inter_op.allow_spinning", "0")
        # Keeps the integer products that its own fusions make from saturating on some processors.
        options.add_session_config_entry("session.x64quantprecision", "1")
        onnxruntime.set_default_logger_severity(_ONLY_FATAL)
        onnxruntime.set_seed(seed % 2**31)
        with _refusals(label, "load"):
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )

    def run(self, feeds: Mapping[str, Array], fetches: Sequence[str]) -> list[Array]:
        with _refusals(self._label, "run"):
            results = self._session.run(list(fetches), {name: _to_runtime(value) for name, value in feeds.items()})
        return list(map(_from_runtime, results))

    def output_types(self) -> dict[str, onnx.TypeProto]:
        """Of the outputs that are tensors. The runtime writes a scalar's shape and an unknown one alike."""
        types = {}
        for output in self._session.get_outputs():
            if found := re.fullmatch(r"tensor\((\w+)\)", output.type):
                element_type = onnx.TensorProto.DataType.Value(found[1].upper())
                types[output.name] = onnx.helper.make_tensor_type_proto(element_type, output.shape or None)
        return types
