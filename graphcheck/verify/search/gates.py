"""The places where a model decides something, and how far a run is from deciding it the other way."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphcheck.engines import landmarks
from graphcheck.engines.facts import Fact, Port, Role
from graphcheck.engines.model import Operation, Values
from graphcheck.ir import Array, DType
from graphcheck.verify.measures import as_numbers, finite
from graphcheck.verify.policy import POLICY
from graphcheck.verify.search.aim import Aim, Target
from graphcheck.verify.side import Side

_MOST_GATES = 64
_MOST_PARTS = 32
_DEEPEST = 6
_FARTHEST = 1e9
"""A limit beyond this stands for none."""
_LEAST = 1e-9
_WELL_PAST = 0.3
"""What a clamp cuts off just past its limit is lost in the noise of a quantized model."""


class Way(enum.Enum):
    ABOVE = enum.auto()
    BELOW = enum.auto()
    ON = enum.auto()
    JUST_ABOVE = enum.auto()
    JUST_BELOW = enum.auto()
    WELL_ABOVE = enum.auto()
    WELL_BELOW = enum.auto()
    ALL_ABOVE = enum.auto()
    ALL_BELOW = enum.auto()

    @property
    def sign(self) -> int:
        return 0 if self is Way.ON else 1 if self.name.endswith("ABOVE") else -1

    @property
    def is_edge(self) -> bool:
        return self in (Way.JUST_ABOVE, Way.JUST_BELOW)


@dataclass(eq=False)
class Gate:
    """Compares `tensor` with `limit`. With no limit the tensor is a condition, and *above* means that it holds."""

    target: Target
    operation: Operation
    tensor: str
    limit: str | float | None = None
    part: int | None = None
    """Which element of a limit that has a few."""
    _units: dict[str, float] = field(default_factory=dict)

    @property
    def side(self) -> Side:
        return self.target.side

    @property
    def is_changed(self) -> bool:
        return self.operation.name in self.target.changed

    @property
    def follows_values(self) -> bool:
        return self.tensor in self.side.follows_values or self.limit in self.side.follows_values

    @property
    def is_whole(self) -> bool:
        dtype = self.side.static(self.tensor).dtype
        return dtype is not None and dtype.numpy.kind in "iu" and not self.side.holds_codes(self.tensor)

    @property
    def decides(self) -> bool:
        """Whether its result jumps, where a clamp's only bends."""
        return self.limit is None or _is_truth(self.side, self.operation.outputs[0])

    @property
    def threshold(self) -> float | None:
        stored = _constant(self.side, self.limit) if isinstance(self.limit, str) else self.limit
        if stored is None or (np.size(stored) > 1 and self.part is None):
            return None
        return float(np.ravel(stored)[self.part or 0])

    @property
    def needs(self) -> list[str]:
        if self.limit is None:
            return list(_tree(self.side, self.tensor, _DEEPEST))
        return [each for each in (self.tensor, self.limit) if isinstance(each, str)]

    def margins(self, values: Values) -> Array:
        """How far each element is above the limit, in units of its usual size. Empty if the gate did not run."""
        try:
            found = self._truth(self.tensor, values, _DEEPEST) if self.limit is None else self._excess(values)
        except (KeyError, ValueError, TypeError):  # It is on another branch, or stacked in a way that does not fit.
            return np.zeros(0)
        return np.ravel(found)

    def _excess(self, values: Values) -> Array:
        limit = self._numbers(self.limit, values) if isinstance(self.limit, str) else np.asarray(self.limit)
        excess = self._difference(self.tensor, limit, values)
        if self.part is None:
            return excess
        parts = np.broadcast_to(np.arange(limit.size).reshape(limit.shape), excess.shape)
        return np.asarray(excess[parts == self.part])

    def _numbers(self, tensor: str, values: Values) -> Array:
        return self.side.reals(tensor, values).astype(np.float64)

    def _difference(self, tensor: str, limit: Array, values: Values) -> Array:
        own = self._numbers(tensor, values)
        if tensor not in self._units:
            sizes = np.concatenate([np.abs(finite(each)).ravel()[:1024] for each in (own, limit)])
            self._units[tensor] = float(sizes[sizes < _FARTHEST].max(initial=0)) or 1.0
        return np.asarray((own - limit) / self._units[tensor])

    def value_at(self, margin: float) -> float:
        return (self.threshold or 0.0) + margin * self._units.get(self.tensor, 1.0)

    @property
    def edge(self) -> float:
        """The margin that is just beside the limit."""
        return 1 / self._units.get(self.tensor, 1.0) if self.is_whole else POLICY.edge

    def _truth(self, tensor: str, values: Values, depth: int) -> Array:
        holds, maker = np.asarray(values[tensor], bool), self.side.producers.get(tensor)
        distance: Array = np.ones(())
        if depth and maker and _compares(maker):
            distance = self._difference(maker.inputs[0], self._numbers(maker.inputs[1], values), values)
        elif depth and maker and _joins(self.side, maker):
            parts = [self._truth(each, values, depth - 1) for each in _truths(self.side, maker)]
            joined = np.minimum if Fact.CONJOINS in maker.facts else np.maximum
            distance = joined(*parts) if len(parts) == 2 else parts[0]
        distance = distance.reshape(holds.shape) if distance.size == holds.size else np.ones(())
        return np.asarray(np.where(holds, 1, -1) * (np.abs(finite(distance)) + _LEAST))


class Goal(NamedTuple):
    gate: Gate
    way: Way

    def score(self, margins: Array) -> float:
        """Positive once it is reached, and until then larger the closer it is."""
        margins = margins[~np.isnan(margins)]
        if not margins.size:
            return -math.inf
        if self.way is Way.ON:
            return -float(np.abs(margins).min()) or 1.0
        ahead = margins * self.way.sign
        if self.way.is_edge:
            return 1.0 if ((ahead > self.gate.edge / 4) & (ahead < self.gate.edge * 1.99)).any() else -1.0
        if self.way in (Way.ALL_ABOVE, Way.ALL_BELOW) and (ahead <= 0).any():
            return -float(np.sqrt(np.square(np.minimum(ahead, 0)).sum()))
        return float(ahead.max()) - _WELL_PAST * (self.way in (Way.WELL_ABOVE, Way.WELL_BELOW))


def _constant(side: Side, tensor: str) -> Array | None:
    value = side.stored.get(source := side.conversions(tensor)[-1])
    return None if value is None or side.holds_codes(source) or value.dtype.kind in "OSUc" else as_numbers(value)


def _is_truth(side: Side, tensor: str) -> bool:
    return bool(tensor) and side.static(tensor).dtype is DType.bool


def _truths(side: Side, operation: Operation) -> list[str]:
    return [each for each in operation.inputs if _is_truth(side, each)]


def _compares(operation: Operation) -> bool:
    return operation.role is Role.COMPARE and len(operation.inputs) == 2


def _joins(side: Side, operation: Operation) -> bool:
    is_logic = any(fact in operation.facts for fact in (Fact.CONJOINS, Fact.DISJOINS, Fact.INVERTS))
    return (is_logic or bool(operation.facts.hands_on)) and 1 <= len(_truths(side, operation)) <= 1 + is_logic


def _tree(side: Side, tensor: str, depth: int) -> Iterator[str]:
    yield tensor
    if depth and (maker := side.producers.get(tensor)):
        if _compares(maker):
            yield from maker.inputs
        elif _joins(side, maker):
            yield from (name for each in _truths(side, maker) for name in _tree(side, each, depth - 1))


def _gates_of(target: Target, operation: Operation) -> Iterator[Gate]:
    side = target.side
    moving = [each for each in operation.inputs if each in side.activations]
    if not moving or not operation.outputs:
        return
    if operation.role is Role.COMPARE and side.static(moving[0]).dtype not in (DType.bool, DType.string):
        for limit in (each for each in operation.inputs if each and each != moving[0]):
            stored = _constant(side, limit)
            has_parts = stored is not None and 1 < stored.size <= _MOST_PARTS and operation.name in target.changed
            for part in range(stored.size) if has_parts and stored is not None else [None]:
                yield Gate(target, operation, moving[0], limit, part)
    if operation.inputs[0] in moving:
        limits = landmarks.thresholds(operation)[:_MOST_PARTS]
        yield from (Gate(target, operation, operation.inputs[0], float(limit)) for limit in limits)
    for port in (port for port, meaning in operation.facts.ports.items() if meaning is Port.SCORES):
        stored = _constant(side, operation.inputs[-1])
        if stored is not None and stored.size == 1 and 0 < stored.item() < 1:
            yield Gate(target, operation, operation.inputs[port], operation.inputs[-1])
    if Fact.CONJOINS in operation.facts or Fact.DISJOINS in operation.facts:
        yield Gate(target, operation, operation.outputs[0])
    elif condition := _condition(side, operation):
        yield Gate(target, operation, condition)


def _condition(side: Side, operation: Operation) -> str | None:
    """What a select or a branch goes by."""
    steers = operation.role is Role.PASS and Port.STEERS not in operation.facts.ports.values()
    if Fact.SELECTS in operation.facts or Fact.FORKS in operation.facts or steers:
        others = (each for port, each in enumerate(operation.inputs) if port not in operation.facts.hands_on)
        return next((each for each in others if _is_truth(side, each) and each in side.activations), None)
    return None


def _ways(gate: Gate) -> list[Way]:
    facts = gate.operation.facts
    if gate.limit is not None and (Fact.IS_EQUAL in facts or Fact.IS_UNEQUAL in facts):
        return [Way.ON]
    ways = [Way.ABOVE, Way.BELOW]
    if gate.is_changed and gate.limit is not None and gate.follows_values and (gate.decides or gate.threshold):
        ways += [Way.JUST_ABOVE, Way.JUST_BELOW, *[Way.ON] * gate.is_whole]
    if gate.is_changed and gate.follows_values and not gate.decides:
        ways += [Way.WELL_ABOVE, Way.WELL_BELOW]
    if gate.follows_values and (gate.decides or Fact.LISTS in facts):
        ways += [Way.ALL_BELOW, Way.ALL_ABOVE]
    return ways


def find_goals(aim: Aim) -> list[Goal]:
    """Those of the regions first. A decision elsewhere counts too, as it may be what leads into a region."""
    gates: dict[object, Gate] = {}
    for target in aim:
        operations = target.changed.values() if target.is_after else target.side.operations
        for gate in (gate for each in operations for gate in _gates_of(target, each)):
            if (gate.is_changed or gate.decides or Fact.LISTS in gate.operation.facts) and not (
                abs(gate.threshold or 0) >= _FARTHEST or math.isnan(gate.threshold or 0)
            ):
                gates.setdefault((target, gate.tensor, gate.limit, gate.part), gate)
    ranked = sorted(gates.values(), key=lambda gate: (not gate.is_changed, not (gate.decides or gate.threshold)))
    goals = [Goal(gate, way) for gate in ranked[:_MOST_GATES] for way in _ways(gate)]
    return sorted(goals, key=lambda goal: goal.way not in (Way.ABOVE, Way.BELOW, Way.ON))
