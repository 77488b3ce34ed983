"""The tensors that are fed and fetched: those that the user names, and the rest from the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from graphcheck.engines import graph_ends as discovery
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.ir import PLACEHOLDERS, Array, DType, Shape, canonical, execution_order, node_of
from graphcheck.ops.registry import RANDOM, has_trait
from graphcheck.ops.static import Static
from graphcheck.verify.interface.meaning import inference_value


@dataclass(frozen=True)
class Ends:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...] = ()
    stand_in: bool = False
    """Whether the input is a constant that is fed only because the model has no real input."""
    defaults: Mapping[str, Array] = field(default_factory=dict)
    """Of the inputs that are fed only because their default would make the model random."""


def resolve(model: Model, name: str, role: str) -> str:
    """The tensor that a user means by `name`."""
    tensor = model.find(name)
    if tensor is None:
        known = model.outputs if role == "output" else model.inputs
        hint = suggestion(canonical(name), [*model.tensor_names(), *known])
        listed = f"; its {role}s are {quoted(known)}" if known else ""
        raise GraphcheckError(f"{model.label} has no {role} {name!r}{hint or listed}")
    return tensor


def declared_shape(model: Model, tensor: str) -> Shape:
    shape = model.static(tensor).shape
    return discovery.supplied_shape(model.graph, tensor) if shape is None and isinstance(model, GraphModel) else shape


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def find_ends(model: Model, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> Ends:
    named = tuple(dict.fromkeys(resolve(model, name, "input") for name in inputs))
    wanted = tuple(dict.fromkeys(resolve(model, name, "output") for name in outputs)) or model.outputs
    notes = []
    if not wanted and isinstance(model, GraphModel):
        wanted = tuple(discovery.find_outputs(model.graph, named))
        notes.append(f"chose the outputs {quoted(wanted)}")
    if not wanted:
        raise GraphcheckError(f"{model.label}: no output was found; give --outputs (with pytest, --graphcheck-outputs)")
    declared = () if named else _declared_inputs(model, wanted)
    found = _further_inputs(model, (*named, *declared), wanted)
    stand_in = not (named or declared or found or model.outputs)
    if stand_in and isinstance(model, GraphModel):
        found = discovery.stand_in_input(model.graph, wanted)
    defaults = {} if named or stand_in else _switches_of_randomness(model, (*declared, *found), wanted)
    found += defaults
    if found:
        notes.insert(0, f"chose the {'further ' if named else ''}inputs {quoted(found)}")
    return Ends((*named, *declared, *found), wanted, tuple(notes), stand_in, defaults)


def default_of(model: Model, tensor: str) -> Array | None:
    """What an input is when it is not fed, if that is a small constant."""
    if not isinstance(model, GraphModel) or model.graph[tensor].op != "PlaceholderWithDefault":
        return None
    return next((model.statics.get(source, Static()).value for source in model.graph[tensor].inputs), None)


def _switches_of_randomness(model: Model, fed: Sequence[str], outputs: Sequence[str]) -> dict[str, Array]:
    """Settings whose default leaves a model with dropout in training."""
    order = execution_order(model.graph, outputs, fed) if isinstance(model, GraphModel) else []
    if not any(has_trait(node.op, RANDOM) for node in order):
        return {}
    defaults = {node.name: default_of(model, node.name) for node in order}
    return {
        name: default
        for name, default in defaults.items()
        if default is not None and default.size == 1 and inference_value(name) not in (None, default.item())
    }


def _declared_inputs(model: Model, outputs: Sequence[str]) -> tuple[str, ...]:
    """Less encoded ones, since the model proper starts after their decoder."""
    if not isinstance(model, GraphModel):
        return model.inputs
    graph = model.graph
    reached = tensors_read(model, discovery.find_inputs(graph, outputs), outputs)
    return tuple(name for name in model.inputs if graph.dtype(name) is not DType.string or name in reached)


def _further_inputs(model: Model, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
    if isinstance(model, GraphModel):
        return discovery.find_inputs(model.graph, outputs, fed)
    return unfed_inputs(model, fed, outputs)


def tensors_read(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> set[str]:
    """The outputs and every tensor that is read on the way to them."""
    if isinstance(model, GraphModel):
        return {*outputs, *(tensor for node in execution_order(model.graph, outputs, inputs) for tensor in node.inputs)}
    return {*outputs, *(tensor for operation in model.operations(inputs, outputs) for tensor in operation.inputs)}


def unfed_inputs(model: Model, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The model's own inputs that the outputs need besides `fed`."""
    if isinstance(model, GraphModel):
        order = execution_order(model.graph, outputs, fed)
        required = PLACEHOLDERS - {"PlaceholderWithDefault"}
        return [node.name for node in order if node.op in required and node.name not in map(node_of, fed)]
    read = tensors_read(model, fed, outputs)
    return [name for name in model.inputs if name in read and name not in fed]
