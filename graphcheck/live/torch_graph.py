"""The operations of one run of a PyTorch module, and what flows between them."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from graphcheck.engines.facts import Fact, Facts, Role
from graphcheck.engines.model import Operation, Place
from graphcheck.ir import Array, DType
from graphcheck.live import torch_ops
from graphcheck.live.limits import limits_in
from graphcheck.live.structures import as_numpy
from graphcheck.live.torch_slack import slack_of
from graphcheck.live.torch_watch import Known, Step, Tensor, Watch, is_plain, may_draw, memory_of, tensors_in
from graphcheck.ops.static import Static

SIZES = "/sizes"
"""Stands for the sizes of the inputs, which reach ops as Python's numbers."""


class _Maker(NamedTuple):
    name: str
    time: int


class Recording(Watch):
    def __init__(self, label: str, shared: Collection[Tensor], places: Iterator[tuple[Any, Place]]) -> None:
        """`places` has the ops of a graph that is run in place of the user's code, in order."""
        super().__init__(label, shared)
        self.operations: list[Operation] = []
        self.statics: dict[str, Static] = {SIZES: Static(DType.int64, ())}
        self.places: dict[str, Place] = {}
        self.from_python: dict[Hashable, Array] = {}
        """Tensors that were made out of sight, as from NumPy's arrays, by their steps."""
        self._results: dict[Hashable, Sequence[str]] = {}
        self._written_views: set[str] = set()
        self._makers, self._writers, self._views = (WeakIdKeyDictionary() for _ in range(3))
        self._names: Counter[str] = Counter()
        self._moving: set[str] = set()
        self._graph = list(places)

    @property
    def known(self) -> Known:
        return Known(self._results, self._written_views)

    def begin(self, inputs: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> None:
        self._moving.update(inputs)
        for name, tensor in inputs.items():
            self._made(name, tensor)
        for name, tensor in stored.items():
            self._store(name, tensor)

    def _store(self, name: str, tensor: Tensor) -> None:
        self._made(name, tensor)
        if is_plain(tensor):
            value = as_numpy(tensor).view()
            value.flags.writeable = False
            self.statics[name] = Static.of(value)

    def _made(self, name: str, tensor: Tensor) -> None:
        self._makers[tensor] = _Maker(name, len(self.operations))
        self._writers.setdefault(memory_of(tensor), self._makers[tensor])

    def _new_name(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}_{self._names[stem] - 1}"

    def sources(self, tensor: Tensor, layer: str = "") -> list[str]:
        """Its own name, and that of a later op that has written to its memory."""
        writer = self._writers.get(memory_of(tensor))
        if tensor not in self._makers and not writer:
            self._store(self._new_name(f"{layer}/constant"), tensor)
        own = self._makers.get(tensor, writer)
        return [own.name, writer.name] if writer and writer.time > own.time else [own.name]

    def run(self, step: Step) -> Any:
        op, operands = torch_ops.name_of(step.op), step.operands
        is_lifted, state = op == "lift_fresh", torch.get_rng_state() if may_draw(step.op) else None
        tensors = [] if is_lifted else list(tensors_in(list(operands.values())))
        sources = {id(each): self.sources(each, step.layer) for each in tensors}
        result = super().run(step)
        made, place = list(tensors_in(result)) or step.written, self._place(step)
        if len(made) == 1 and id(made[0]) in sources and not step.written:
            return result
        name = self._new_name(f"{place.layer}/{op}")
        self.places[name] = place
        if not made:
            self._decision(step, name, [each for names in sources.values() for each in names], result)
            return result
        if is_lifted and is_plain(result):
            self.from_python[step.key] = self.read(result)
        outputs = [name if at == 0 else f"{name}:{at}" for at in range(len(made))]
        operation = self._operation(step, name, sources, made)
        is_random = state is not None and not torch.equal(state, torch.get_rng_state())
        # What it draws is unknown here, whatever an op of its name draws in other formats.
        operation = replace(operation, op=f"random {op}", role=Role.RANDOM, facts=Facts()) if is_random else operation
        self._add(replace(operation, outputs=tuple(outputs)))
        self._results[step.key] = outputs
        self._note_results(step, dict(zip(outputs, made, strict=True)))
        return result

    def _add(self, operation: Operation) -> None:
        self.operations.append(operation)
        self._moving.update(() if self._moving.isdisjoint(operation.inputs) else operation.outputs)

    def _note_results(self, step: Step, made: Mapping[str, Tensor]) -> None:
        for name, tensor in made.items():
            dtype = DType.of(as_numpy(tensor.new_empty(0)).dtype) if is_plain(tensor) else None
            self.statics[name] = Static(dtype, (None,) * tensor.dim())
            if (memory := memory_of(tensor)) in self._writers and not step.written:
                self._views.setdefault(memory, []).append(name)
            self._made(name, tensor)
        for memory in map(memory_of, step.written):
            self._writers[memory] = _Maker(next(iter(made)), len(self.operations))
            self._written_views.update(self._views.pop(memory, ()))

    def _operation(self, step: Step, name: str, sources: Mapping[int, list[str]], made: Sequence[Tensor]) -> Operation:
        op, inputs, attrs = torch_ops.name_of(step.op), list[str](), dict[str, Any]()
        for key, value in step.operands.items():
            if tensors := list(tensors_in(value)):
                inputs += [sources[id(each)][0] for each in tensors if id(each) in sources]
            elif op in torch_ops.TAKES_NUMBERS and type(value) in (int, float) and key not in ("alpha", "dim"):
                inputs.append(self._number(f"{name}.{key}", value))
            elif value is None:
                inputs += [""] * (op == "batch_normalization")
            elif isinstance(value, int | float | str | list | tuple):
                attrs[key] = tuple(value) if isinstance(value, list) else value
        inputs = inputs[::-1] if "rsub" in str(step.op) else inputs
        if op == "index" and len(inputs) == 2 and step.args[1][-1].dtype is not torch.bool:
            op, attrs["dim"] = "index_select", len(step.args[1]) - 1
        if op in ("embedding", "index_select", "gather_elements", "softmax", "log_softmax", "argmax", "argmin"):
            attrs["axis"] = attrs.pop("dim", 0)
        first = next(tensors_in(step.args), made[0])
        floats = first.is_floating_point() and made[0].is_floating_point()
        role, facts = torch_ops.role_and_facts(op, attrs, inputs, first.dim(), floats)
        if (writers := [names[1] for names in sources.values() if len(names) > 1]) and role is not Role.LOOKUP:
            role, facts = Role.OTHER, Facts()
        inputs = [*filter(None, inputs), *writers]
        if self._moving.isdisjoint(inputs) and op not in torch_ops.KEEPS_CONSTANT:
            inputs.append(SIZES)
        rounds, slack = "quantiz" in str(step.op), slack_of(op, attrs)
        return Operation(name, op, tuple(inputs), (), attrs, role, facts, rounds_unseen=rounds, slack=slack)

    def _number(self, name: str, value: float) -> str:
        self.statics[name] = Static.of(np.asarray(value, np.float32 if isinstance(value, float) else np.int64))
        return name

    def _decision(self, step: Step, name: str, read: list[str], result: object) -> None:
        """A value that goes to Python may choose the way there. A trace keeps only the way that its example took."""
        if self._moving.isdisjoint(read) or not isinstance(result, bool | int | float):
            return
        if isinstance(result, bool):
            outputs, role, facts = [f"{name}:false", f"{name}:true"], Role.OTHER, Facts(frozenset({Fact.FORKS}))
        else:
            limits = enumerate(limits_in(step.frame) if step.frame else ())
            read = [read[0], *(self._number(f"{name}.limit_{at}", each) for at, each in limits), *read[1:]]
            outputs, role, facts = [name], Role.COMPARE, Facts()
        self.statics |= dict.fromkeys(outputs, Static(DType.of(np.asarray(result).dtype), ()))
        self._results[step.key] = outputs
        self._add(Operation(name, "python", tuple(read), tuple(outputs), {}, role, facts))

    def _place(self, step: Step) -> Place:
        if (at := next((at for at, (op, _) in enumerate(self._graph[:8]) if op is step.op), None)) is not None:
            place, self._graph = self._graph[at][1], self._graph[at + 1 :]
            return place
        source = step.frame and f"{os.path.abspath(step.frame.f_code.co_filename)}:{step.frame.f_lineno}"
        return Place(step.layer, source or "")
