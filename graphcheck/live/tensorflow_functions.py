"""A TensorFlow function as a model, and its trace as a graph whose layers can be checked."""

import importlib
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Place
from graphcheck.formats import graphdef
from graphcheck.ir import DType
from graphcheck.live import structures
from graphcheck.live.model import LiveModel
from graphcheck.live.program import Caller, Calling, End, Program, signature_of
from graphcheck.live.structures import node_name


def tensorflow() -> Any:
    return importlib.import_module("tensorflow")


class Trace(GraphModel):
    """It is only known to compute what its program does on samples, so nothing is proved from it."""

    format, is_provable = "python", False
    program: "Traceable"
    ends: Mapping[str, End] = MappingProxyType({})

    def find(self, name: str) -> str | None:
        """Its ends go by the program's names too."""
        own = (node_name(end.name) for end in self.ends.values() if name in (end.name, *end.other_names))
        return next(own, None) or super().find(name)

    def size_names(self, tensor: str) -> Sequence[str | None]:
        return next((end.size_names for end in self.ends.values() if node_name(end.name) == tensor), ())

    def place_of(self, node: str) -> Place | None:
        return self.program.place_of(node)


class Traceable(Program):
    def bound(self, calling: Calling) -> LiveModel:
        return LiveModel(self, calling)

    @abstractmethod
    def trace(self, model: LiveModel) -> Trace:
        """With the names of the model's ends, as far as a graph allows those."""

    def place_of(self, node: str) -> Place | None:
        return Place(node.rpartition("/")[0], "")


def traced(model: LiveModel, function: Callable[..., object]) -> Trace:
    tf = tensorflow()
    freezing = importlib.import_module("tensorflow.python.framework.convert_to_constants")

    def flat(*tensors: object) -> list[object]:
        given = dict(model.leaves(model.calling.call(function, dict(zip(model.inputs, tensors, strict=True)).get)))
        return [tf.identity(given[path], name=node_name(name)) for path, name in model.paths.items() if name]

    ends = [model.ends[name] for name in model.inputs]
    specs = [tf.TensorSpec(end.shape, tf.as_dtype(str(end.dtype)), node_name(end.name)) for end in ends]
    with model.program.seeded(0):
        concrete = tf.function(flat, autograph=False).get_concrete_function(*specs)
        frozen = freezing.convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    graph = graphdef.from_bytes(frozen.graph.as_graph_def().SerializeToString())
    inputs = tuple(each.op.name for each in frozen.inputs)
    return Trace(graph.but(label=model.label, inputs=inputs, outputs=tuple(map(node_name, model.outputs))))


def declared_as(specs: Any, names: Callable[[structures.Path], str] = structures.spelt) -> Any:
    """The structure with an `End` for each thing that has a shape and a type."""

    def end(path: structures.Path, spec: Any) -> object:
        if not (hasattr(spec, "shape") and hasattr(spec, "dtype")) or structures.is_tensor(spec) > hasattr(
            spec, "name"
        ):
            return spec
        shape = None if getattr(spec.shape, "rank", 0) is None else tuple(spec.shape)
        return End(spec.name or names(path), DType[getattr(spec.dtype, "name", spec.dtype)], shape)

    return structures.mapped(specs, end)


class FunctionProgram(Traceable):
    def __init__(self, function: Any) -> None:
        self._function, self.signature = function, signature_of(getattr(function, "python_function", function))
        self.label = getattr(function, "__name__", None) or "the concrete function"
        if specs := getattr(function, "input_signature", None):
            names = list(self.signature.parameters)
            self.declared = Calling(declared_as(specs, lambda path: names[min(int(str(path[0])), len(names) - 1)]), {})
        elif specs := getattr(function, "structured_input_signature", None):
            self.declared = Calling(*declared_as(specs))
        elif hasattr(function, "graph"):
            self.declared = Calling(tuple(declared_as(_placeholders(function))), {})

    def start(self) -> Caller:
        """The user's variables are put back after each call, and the caller keeps what the call made of them."""
        state: dict[int, Any] = {}

        def call(calling: Calling, feeds: Any) -> object:
            tensors = {name: tensorflow().constant(value) for name, value in feeds.items()}
            function = self._function
            if hasattr(function, "get_concrete_function"):
                function = calling.call(function.get_concrete_function, tensors.get)
            variables = list(function.variables) if _writes(function.graph) else []
            own = [each.read_value() for each in variables]
            try:
                for each in (each for each in variables if id(each) in state):
                    each.assign(state[id(each)])
                result = calling.call(self._function, tensors.get)
                state.update({id(each): each.read_value() for each in variables})
                return structures.mapped(result, lambda _, each: each if each is None else structures.as_numpy(each))
            finally:
                for each, value in zip(variables, own, strict=True):
                    each.assign(value)

        return call

    def trace(self, model: LiveModel) -> Trace:
        return traced(model, self._function)


def _placeholders(function: Any) -> list[Any]:
    own = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    return [tensorflow().TensorSpec(each.shape, each.dtype, each.op.name) for each in own]


def _writes(graph: Any) -> bool:
    """A call may, by an op that is out of sight here."""
    return any(re.match(r"Assign|ResourceScatter|Stateful|While|If|Case", op.type) for op in graph.get_operations())
