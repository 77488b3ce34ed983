"""The tensors that are fed and fetched: those that the user names, and the rest from the model."""

from collections.abc import Iterable, Mapping
from dataclasses import field

from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.ir import Array, canonical
from graphcheck.records import record
from graphcheck.verify.interface.meaning import inference_value


@record
class Ends:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...] = ()
    stand_in: bool = False
    """Whether the input is a constant that is fed only because the model has no real input."""
    defaults: Mapping[str, Array] = field(default_factory=dict)
    """Of the inputs that have one, and that the user did not name."""


def resolve(model: Model, name: str, role: str) -> str:
    """The tensor that a user means by `name`."""
    keys = model.entry_point.keys(role) if model.entry_point else {}
    tensor = model.find(name) or (model.find(keys[name]) if name in keys else None)
    if tensor is None:
        known = model.outputs if role == "output" else model.inputs
        hint = suggestion(canonical(name), [*model.tensor_names(), *known, *keys])
        listed = f"; its {role}s are {quoted(known)}" if known else ""
        raise GraphcheckError(f"{model.label} has no {role} {name!r}{hint or listed}")
    return tensor


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _tensors(model: Model, names: Iterable[str], role: str) -> tuple[str, ...]:
    found = (resolve(model, name, role) for name in names)
    parts = (model.containers[name].tensors if name in model.containers else [name] for name in found)
    return tuple(dict.fromkeys(tensor for each in parts for tensor in each))


def find_ends(
    model: Model,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    also_fed: Iterable[str] = (),
    also_fetched: Iterable[str] = (),
) -> Ends:
    named, wanted = _tensors(model, inputs, "input"), _tensors(model, outputs, "output") or model.outputs
    discovery, notes = model.discovery, []
    if not wanted:
        wanted = (*discovery.outputs(named), *also_fetched)
        notes.append(f"chose the outputs {quoted(wanted)}")
    if not wanted:
        raise GraphcheckError(f"{model.label}: no output was found; give --outputs (with pytest, --graphcheck-outputs)")
    declared = () if named else discovery.declared_inputs(wanted)
    found = discovery.further_inputs((*named, *declared), wanted)
    stand_in = not (named or declared or found or model.outputs)
    found = discovery.stand_in_input(wanted) if stand_in else found
    settings = {} if named or stand_in else discovery.settings_of_randomness((*declared, *found), wanted)
    # These defaults would leave a model with dropout in training.
    found += [name for name, value in settings.items() if inference_value(name) not in (None, value.item())]
    found += [name for name in also_fed if name not in (*named, *declared, *found)]
    if found:
        notes.insert(0, f"chose the {'further ' if named else ''}inputs {quoted(found)}")
    unnamed = () if stand_in else (*declared, *found)
    defaults = {name: default for name in unnamed if (default := discovery.default(name)) is not None}
    return Ends((*named, *declared, *found), wanted, tuple(notes), stand_in, defaults)
