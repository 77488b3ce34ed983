"""ONNX Runtime, quiet and with our own errors."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import MappingProxyType
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from graphcheck import cores
from graphcheck.engines import runtime_calls, worker
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError, UnsupportedError, suggestion
from graphcheck.formats.onnx_reader import nested_nodes
from graphcheck.ir import Array
from graphcheck.ops.context import boxed

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
OPTIMIZATION_LEVELS = ("basic", "extended", "all")
CPU, OPENVINO = runtime_calls.CPU, "OpenVINO"
"""The second stands for that runtime itself, and not for ONNX Runtime's provider of the same name."""

_ALIKE_IF_FED = frozenset(
    {"FusedMatMul", "FusedGemm", "FusedConv", "Attention", "EmbedLayerNormalization", "GatherBlockQuantized"}
)

_TOO_NEW = re.compile("Unsupported model IR version|only \\*guarantees\\* support|is under development")
_CUSTOM_OP = re.compile(r"is not a registered function/op")
_NO_KERNEL = re.compile(r"(?:^|\] : \d+ : )NOT_IMPLEMENTED : ")
_NO_MEMORY = re.compile("Failed to allocate memory|bad_alloc")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|cpp|h):\d+ (?:[^()]*\([^()]*\)(?: const)? |\w+ )?"
)


def check_level(level: str) -> None:
    if level not in _LEVELS:
        raise GraphcheckError(f"ONNX Runtime has no optimisation level {level!r}{suggestion(level, _LEVELS)}")


def level_and_provider(words: Sequence[str]) -> tuple[str, str]:
    """From either, both or neither, as a user spells them."""
    level, provider = "all", CPU
    for word in words:
        if word.lower() in _LEVELS:
            level = word.lower()
            continue
        installed = worker.current().call("ONNX Runtime", runtime_calls.onnx_providers)
        wanted = (word.lower(), f"{word.lower()}executionprovider")
        if not (provider := next((each for each in installed if each.lower() in wanted), "")):
            raise UnsupportedError(
                f"ONNX Runtime here has no provider or optimisation level {word!r}, only {', '.join(installed)} and "
                f"{', '.join(_LEVELS)}; install a build that has it"
            )
    return level, provider


def plain_reason(error: str) -> str:
    """On one line, and without the places in ONNX Runtime's source."""
    return " ".join(_NOISE.sub("", error).split())[:400]


@contextmanager
def _refusals(label: str, action: str) -> Iterator[None]:
    try:
        yield
    except EncodeError:
        raise LimitError(f"{label} is larger than the 2 GB that one ONNX message can hold") from None
    except worker.Refusal as error:
        reason = plain_reason(str(error))
        message = f"{label}: ONNX Runtime cannot {action} it: {reason}"
        if _TOO_NEW.search(reason):
            raise UnsupportedError(f"{message}; upgrade onnxruntime, or export for an older version") from None
        if _CUSTOM_OP.search(reason):
            raise UnsupportedError(f"{message}; choose inputs and outputs that leave the custom op out") from None
        if _NO_KERNEL.search(str(error)):
            raise UnsupportedError(f"{message}; the op may be valid, but it has no CPU kernel") from None
        raise (LimitError if _NO_MEMORY.search(reason) else InvalidModelError)(message) from None


def _recode_text(array: Array, to_bytes: bool) -> Array:
    """graphcheck holds strings as bytes, and ONNX Runtime as text."""
    if array.dtype.kind != "O":
        return array
    items = [item.encode() if to_bytes else item.decode(errors="replace") for item in array.flat]
    return np.array(items, object).reshape(array.shape)


def _to_runtime(value: Array) -> Any:
    if value.dtype.kind == "O" and value.ndim == 0 and not isinstance(value.item(), bytes):
        return value.item()
    return _recode_text(np.asarray(value, order="C"), to_bytes=False)


def _from_runtime(value: Any) -> Array:
    return _recode_text(value, to_bytes=True) if isinstance(value, np.ndarray) else boxed(value)


def infer_shapes(model: onnx.ModelProto, label: str) -> onnx.ModelProto:
    """ONNX's own inference. It is native code too, and some releases crash on as little as a stride of 0."""
    with _refusals(label, "load"):
        content = worker.current().call(label, runtime_calls.infer_onnx, onnx.__path__, model.SerializeToString())
    return onnx.ModelProto.FromString(content)


def fed_weights(model: onnx.ModelProto, mapped: Mapping[str, Array], optimization: str) -> set[str]:
    """Those that are given to each run, which copies nothing.

    The optimiser only works on constants, and the runtime's own ops choose other kernels for them.
    """
    if optimization != "none" or not mapped:
        return set()
    private = (node for node in nested_nodes(model.graph.node) if node.domain not in ("", "ai.onnx"))
    packing = (node for node in private if node.op_type not in _ALIKE_IF_FED)
    return mapped.keys() - {name for node in packing for name in node.input}


def _taking(model: onnx.ModelProto, mapped: Mapping[str, Array], fed: Mapping[str, Array]) -> onnx.ModelProto:
    """With the `fed` weights as inputs, and the other `mapped` ones marked as still to be given."""
    taking = onnx.ModelProto()
    taking.CopyFrom(model)
    graph, listed = taking.graph, {each.name for each in model.graph.input}
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in fed:
            if tensor.name not in listed:
                graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            del graph.initializer[position]
        elif tensor.name in mapped:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="given")
    return taking


class Session:
    """It outlives the worker: after a crash or an interrupt, the next run loads the model again."""

    def __init__(
        self,
        model: onnx.ModelProto,
        label: str,
        optimization: str = "none",
        seed: int = 0,
        content: bytes | None = None,
        mapped: Mapping[str, Array] = MappingProxyType({}),
        provider: str = CPU,
    ) -> None:
        """`content` is the model's bytes, if they are at hand. `mapped` has the initializers that it lacks."""
        fed = {name: mapped[name] for name in fed_weights(model, mapped, optimization)}
        self._model, self._label = _taking(model, mapped, fed) if mapped else model, label
        copied = {name: weights for name, weights in mapped.items() if name not in fed}
        self._settings = _LEVELS[optimization], provider, cores.usable(), seed, fed, copied
        self._session = self._load(content)

    def _load(self, content: bytes | None = None) -> worker.Remote:
        with _refusals(self._label, "load"):
            content = content or self._model.SerializeToString()
            return worker.current().keep(self._label, runtime_calls.open_onnx, content, *self._settings)

    def _refusals_to_run(self) -> AbstractContextManager[None]:
        return _refusals(self._label, "run")

    def _call(self, function: Callable[..., object], *arguments: object) -> Any:
        if self._session.worker is not worker.current():
            self._session = self._load()
        with self._refusals_to_run():
            return self._session.worker.call(self._label, function, self._session, *arguments)

    def run(self, feeds: Mapping[str, Array], fetches: Sequence[str]) -> list[Array]:
        given = {name: _to_runtime(value) for name, value in feeds.items()}
        return list(map(_from_runtime, self._call(runtime_calls.run_onnx, given, list(fetches))))

    def nodes_by_provider(self) -> dict[str, int]:
        if (found := self._call(runtime_calls.nodes_by_provider)) is None:
            raise UnsupportedError("this ONNX Runtime does not tell which provider runs a node; upgrade onnxruntime")
        return dict(found)

    def output_types(self) -> dict[str, onnx.TypeProto]:
        """Of the outputs that are tensors. The runtime writes a scalar's shape and an unknown one alike."""
        types = {}
        for name, kind, shape in self._call(runtime_calls.onnx_outputs):
            if found := re.fullmatch(r"tensor\((\w+)\)", kind):
                element_type = onnx.TensorProto.DataType.Value(found[1].upper())
                types[name] = onnx.helper.make_tensor_type_proto(element_type, shape or None)
        return types


class OpenVinoSession(Session):
    """ONNX Runtime has loaded the model by then, so what OpenVINO refuses to load is its own lack."""

    def __init__(self, model: onnx.ModelProto, label: str) -> None:
        self._model, self._label = model, label
        self._session = self._load()

    def _load(self, content: bytes | None = None) -> worker.Remote:
        with self._refusals("load", UnsupportedError):
            content = self._model.SerializeToString()
            return worker.current().keep(self._label, runtime_calls.open_openvino, content, cores.usable())

    def run(self, feeds: Mapping[str, Array], fetches: Sequence[str]) -> list[Array]:
        given = {name: np.asarray(value, order="C") for name, value in feeds.items()}
        return list(self._call(runtime_calls.run_openvino, given, list(fetches)))

    def _refusals_to_run(self) -> AbstractContextManager[None]:
        return self._refusals("run", InvalidModelError)

    @contextmanager
    def _refusals(self, action: str, kind: type[GraphcheckError]) -> Iterator[None]:
        try:
            yield
        except EncodeError:
            raise LimitError(f"{self._label} is larger than the 2 GB that OpenVINO can be handed") from None
        except worker.Refusal as error:
            reason = " ".join(re.sub(r"(Exception from|Check '.*' failed at) \S+:\d+:", "", str(error)).split())[:400]
            raise kind(f"{self._label}: OpenVINO cannot {action} it: {reason}") from None
