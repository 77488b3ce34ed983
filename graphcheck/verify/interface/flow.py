"""Follows an input through moves and simple scaling, into loops and functions, to the operations that really use it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphcheck.engines.facts import Fact, Facts, Port, Role
from graphcheck.engines.layout import Layout
from graphcheck.engines.model import Model, Operation, Values
from graphcheck.engines.needs import RESULT, Need
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, Shape, is_float
from graphcheck.ops.static import Static

_ARITHMETIC = frozenset({Fact.ADDS, Fact.SUBTRACTS, Fact.MULTIPLIES, Fact.DIVIDES})


class Use(NamedTuple):
    """An operation reads `gain * input + offset` as its operand `port`."""

    operation: Operation
    port: int
    gain: float = 1.0
    offset: float = 0.0

    @property
    def facts(self) -> Facts:
        return self.operation.facts

    @property
    def meaning(self) -> Port | None:
        return self.facts.ports.get(self.port)

    @property
    def need(self) -> Need | None:
        return self.facts.needs.get(self.port)

    @property
    def subject(self) -> str:
        """The tensor that its need refers to."""
        at = self.need.subject if self.need else 0
        return self.operation.outputs[0] if at == RESULT else "".join(self.operation.inputs[at : at + 1])

    @property
    def others(self) -> list[str]:
        return [tensor for port, tensor in enumerate(self.operation.inputs) if tensor and port != self.port]

    def input_for(self, operand: float) -> float:
        return (operand - self.offset) / self.gain


class Flow:
    """The operations between the inputs and outputs, with the bodies of loops and functions laid out among them."""

    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.model = model
        self._inputs = set(inputs)
        self.layout = Layout.of(model, inputs, outputs)
        self.operations = self.layout.operations
        self._makers = {tensor: operation for operation in self.operations for tensor in operation.outputs}
        self.readers: dict[str, list[tuple[Operation, int]]] = {}
        for operation in self.operations:
            for port, tensor in enumerate(operation.inputs):
                self.readers.setdefault(tensor, []).append((operation, port))

    def static(self, tensor: str) -> Static:
        """What is known of it, looking through conversions and reads for a constant or a variable behind it."""
        nearest = self._own_static(tensor)
        for _ in range(16):
            maker = self._makers.get(tensor)
            if (
                not maker
                or not maker.inputs
                or (maker.role is not Role.CONVERT and Fact.READS_STORE not in maker.facts)
            ):
                break
            tensor = maker.inputs[0]
        behind = self._own_static(tensor)
        if behind.value is None or tensor in self._inputs:
            return Static(nearest.dtype, nearest.shape)
        return Static(nearest.dtype, behind.value.shape) if self.layout.encoding(tensor) else behind

    def _own_static(self, tensor: str) -> Static:
        variable = self.layout.variable(tensor)
        return Static.of(variable) if variable is not None else self.layout.static(tensor) if tensor else Static()

    def shape_on(self, feeds: Values, tensor: str) -> Shape:
        """Its shape for those inputs. Finding out may take a run."""
        shape = feeds[tensor].shape if tensor in feeds else self.static(tensor).shape
        if shape is None or None in shape:
            with suppress(GraphcheckError, KeyError):
                return self.layout.run(feeds, [tensor])[tensor].shape[tensor in self.layout.stacked :]
        return shape

    def numbers(self, tensor: str) -> Array | None:
        """The elements of a numeric constant."""
        value = self.static(tensor).value
        if value is None or not value.size or not (is_float(value.dtype) or value.dtype.kind in "iu"):
            return None
        return value.astype(np.float64).ravel()

    def uses(self, tensor: str) -> list[Use]:
        """Every reader of the tensor, and of what it becomes by moves, casts and scaling by constants."""
        found: list[Use] = []
        seen, pending = {tensor}, [(tensor, 1.0, 0.0)]
        while pending:
            source, gain, offset = pending.pop()
            for operation, port in self.readers.get(source, ()):
                use = Use(operation, port, gain, offset)
                found.append(use)
                if step := self.step(use):
                    fresh = [each for each in operation.outputs if each not in seen]
                    seen.update(fresh)
                    pending += [(each, gain * step[0], offset * step[0] + step[1]) for each in fresh]
        return found

    def step(self, use: Use) -> tuple[float, float] | None:
        """The gain and offset with which the operation hands its operand on, if that is all it does."""
        facts = use.facts
        if facts.hands_on:
            return (1.0, 0.0) if use.port in facts.hands_on else None
        if Fact.NEGATES in facts:
            return -1.0, 0.0
        if (
            _ARITHMETIC.isdisjoint(facts.flags)
            or len(use.others) != 1
            or (numbers := self.numbers(use.others[0])) is None
        ):
            return None
        # A constant for each colour counts as its mean.
        constant = float(numbers.mean())
        if not np.isfinite(constant) or (numbers.size > 4 and np.ptp(numbers)):
            return None
        if Fact.SUBTRACTS in facts:
            return (-1.0, constant) if use.port else (1.0, -constant)
        if Fact.ADDS in facts:
            return 1.0, constant
        if not 1e-12 < abs(constant * use.gain) < 1e12 or (Fact.DIVIDES in facts and use.port):
            return None
        return (constant if Fact.MULTIPLIES in facts else 1 / constant), 0.0

    def _behind(self, tensors: Sequence[str]) -> set[str]:
        """The tensors whose values those depend on."""
        seen, pending = set(tensors), list(tensors)
        while pending:
            maker = self._makers.get(pending.pop())
            if maker and Fact.READS_SHAPE not in maker.facts:
                fresh = {*maker.inputs, *maker.carried} - seen
                pending += fresh
                seen |= fresh
        return seen

    @cached_property
    def steers_loops(self) -> set[str]:
        """The tensors whose values decide how long a loop runs."""
        ports = ((each, at) for each in self.operations for at, port in each.facts.ports.items() if port is Port.STEERS)
        return self._behind([operation.inputs[at] for operation, at in ports])

    @cached_property
    def steers_lookups(self) -> set[str]:
        """The tensors whose values go into an index."""
        return self._behind([each.inputs[1] for each in self.operations if each.role is Role.LOOKUP])

    @cached_property
    def noise(self) -> set[str]:
        """The tensors that are random numbers, or are made of them and constants alone."""
        found: set[str] = set()
        for operation in self.operations:
            drawn = [tensor in found for tensor in operation.inputs]
            if operation.role is Role.RANDOM or (
                any(drawn) and all(each in found or not self._follows_input(each) for each in operation.inputs)
            ):
                found.update(operation.outputs)
        return found

    def _follows_input(self, tensor: str) -> bool:
        return not self._inputs.isdisjoint(self._behind([tensor]))
