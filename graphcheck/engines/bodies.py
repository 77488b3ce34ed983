"""The bodies of loops, branches and calls, as models of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphcheck.engines.facts import Fact
from graphcheck.engines.model import Model, Operation, Values


@dataclass(frozen=True, eq=False)
class Body:
    """Its tensors go by their names in `model`, and outer ones by theirs in the model around it."""

    name: str
    model: Model
    operations: Sequence[Operation]
    same: Mapping[str, str]
    """The outer tensor that each of these is, throughout."""
    results: Mapping[str, str] = field(default_factory=dict)
    """The tensor that each outer result is, ends as or is stacked from."""
    entries: Mapping[str, str] = field(default_factory=dict)
    """The inputs that change from turn to turn, each with the outer tensor that it starts as or is cut from, if any."""
    carried: Mapping[str, str] = field(default_factory=dict)
    """The tensor of the previous turn that each of those is."""
    condition: str = ""
    """The tensor that says whether the loop goes on."""
    fed_by: str = ""
    """The body that makes the `carried` tensors, if that is another."""

    def unchanged(self) -> set[str]:
        """The entries that a turn only hands on, as loops do with their weights."""
        copied = {each.outputs[0]: each.inputs[0] for each in self.operations if Fact.COPIES in each.facts}

        def source(tensor: str) -> str:
            while tensor in copied:
                tensor = copied[tensor]
            return tensor

        return {entry for entry, result in self.carried.items() if source(result) == entry and self.entries[entry]}

    def with_same(self, entries: set[str]) -> "Body":
        return replace(
            self,
            same={**self.same, **{name: self.entries[name] for name in entries}},
            entries={name: start for name, start in self.entries.items() if name not in entries},
            carried={name: result for name, result in self.carried.items() if name not in entries},
        )


Call = Callable[[Body, Values], Values]
"""Runs a body once, on its inputs, and gives its outputs."""

Part = tuple[str, Model, Sequence[str], Sequence[str]]
"""A body's name and model, and its inputs and outputs by position."""


def _operations(part: Part) -> list[Operation]:
    _, model, inputs, outputs = part
    return model.operations(inputs, outputs)


def called(part: Part, operands: Sequence[str], results: Sequence[str]) -> Body:
    """A branch or a function."""
    name, model, inputs, outputs = part
    same = dict(zip(inputs, operands, strict=False))
    return Body(name, model, _operations(part), same, dict(zip(results, outputs, strict=False)))


def while_loop(condition: Part, turn: Part, operands: Sequence[str], results: Sequence[str]) -> tuple[Body, Body]:
    """A loop whose two bodies both take all its variables."""
    name, model, inputs, outputs = turn
    entries, carried = (dict(zip(inputs, each, strict=False)) for each in (operands, outputs))
    body = Body(name, model, _operations(turn), {}, dict(zip(results, outputs, strict=False)), entries, carried)
    unchanged = body.unchanged()
    name, model, tested, answers = condition
    entries = dict(zip(tested, operands, strict=False))
    carried = dict(zip(tested, outputs, strict=False))
    test = Body(name, model, _operations(condition), {}, {}, entries, carried, next(iter(answers), ""), body.name)
    twins = {twin for twin, own in zip(tested, inputs, strict=False) if own in unchanged}
    return test.with_same(twins), body.with_same(unchanged)
