"""Which sides of which decisions the judged inputs have reached, and how close any input has come to the others."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphcheck.engines.facts import Fact, Role
from graphcheck.ir import FLOATS, Array
from graphcheck.verify.search.aim import Aim, Target
from graphcheck.verify.search.gates import Gate, Goal, Way, find_goals
from graphcheck.verify.search.space import Point

_MOST_SIGHTINGS = 32
_MOST_MARGINS = 2**16
_LARGE_POINT = 2**20


class Sighting(NamedTuple):
    point: Point
    margins: Mapping[Gate, Array]


class Coverage:
    def __init__(self, aim: Aim) -> None:
        self._aim, self.goals = aim, find_goals(aim)
        self.gates = list(dict.fromkeys(goal.gate for goal in self.goals))
        self.open = dict.fromkeys(self.goals)
        self.closest: dict[Goal, tuple[float, Point]] = {}
        """Of the inputs that fall short, with its score."""
        self.reaching: dict[Goal, Point] = {}
        """An input that reaches it, and has yet to be judged."""
        self.sightings: list[Sighting] = []
        """Some inputs with their margins, among which two may lie on both sides of a limit."""
        self.needs = {
            target: list(dict.fromkeys(name for gate in self.gates if gate.target is target for name in gate.needs))
            for target in aim
        }

    def is_watching(self, target: Target) -> bool:
        return any(goal.gate.target is target for goal in self.open)

    def see(self, point: Point, margins: Mapping[Gate, Array]) -> list[Goal]:
        """The open goals that it reaches. They stay open until it has been judged."""
        scores = {goal: goal.score(margins[goal.gate]) for goal in self.open if goal.gate in margins}
        for goal, score in scores.items():
            if score > 0:
                self.reaching[goal] = point
            elif score > self.closest.get(goal, (-math.inf,))[0] and not self._is_too_large(point, goal):
                self.closest[goal] = score, point
        return [goal for goal, score in scores.items() if score > 0]

    def _is_too_large(self, point: Point, goal: Goal) -> bool:
        """To steer from. A huge input comes closer to any limit by chance alone, and every step from it takes long."""
        if not (goal.gate.follows_values and goal in self.closest):
            return False
        own, earlier = (sum(value.size for value in each.values()) for each in (point, self.closest[goal][1]))
        return own > max(_LARGE_POINT, 2 * earlier)

    def reject(self, goals: list[Goal]) -> None:
        for goal in goals:
            del self.reaching[goal]

    def close(self, goals: list[Goal], point: Point, margins: Mapping[Gate, Array]) -> None:
        for goal in goals:
            del self.open[goal]
        if len(self.sightings) < (_MOST_SIGHTINGS if goals else _MOST_SIGHTINGS // 4):
            small = {gate: each for gate, each in margins.items() if each.size <= _MOST_MARGINS}
            self.sightings.append(Sighting(point, small))

    def unreached(self) -> Iterator[str]:
        """Each part of a region that no judged input went into, with what would."""
        goals = (goal for goal in self.open if goal.way in (Way.ABOVE, Way.BELOW, Way.ON) and goal in self.closest)
        for goal in goals if self._aim.is_located else ():
            if self._guards_a_change(goal):
                yield self._words(goal)

    def _guards_a_change(self, goal: Goal) -> bool:
        gate, operation = goal.gate, goal.gate.operation
        if goal.way is Way.ON and not (Fact.IS_EQUAL in operation.facts or Fact.IS_UNEQUAL in operation.facts):
            return False
        if not gate.follows_values and gate.threshold is not None and gate.threshold <= 0:
            return False  # No size is negative.
        if gate.limit is not None:
            # A limit that both models have is no difference, and a choice that it makes has a gate of its own.
            others = (each for each in self.gates if each.target is not gate.target and each.limit is not None)
            return gate.is_changed and not any(each.threshold == gate.threshold for each in others)
        if (
            Fact.SELECTS not in operation.facts
            and operation.role is not Role.PASS
            and Fact.FORKS not in operation.facts
        ):
            return False
        is_real = gate.side.static(operation.outputs[0]).dtype in FLOATS
        if Fact.SELECTS in operation.facts and not gate.follows_values and not is_real:
            return False  # Exporters fill a graph with these, to work out shapes.
        return gate.is_changed or self._chooses_a_change(goal)

    def _chooses_a_change(self, goal: Goal) -> bool:
        operation, target, holds = goal.gate.operation, goal.gate.target, goal.way is Way.ABOVE
        side, changed = target.side, {name for each in target.changed.values() for name in each.outputs}
        if Fact.SELECTS in operation.facts and len(operation.inputs) == 3:
            taken, other = (side.upstream(each) for each in operation.inputs[1:][:: 1 if holds else -1])
        elif Fact.FORKS in operation.facts and len(operation.outputs) == 2:
            taken, other = (set(side.downstream([each])) for each in operation.outputs[:: -1 if holds else 1])
        else:
            return False
        return not changed.isdisjoint(taken - other)

    def _words(self, goal: Goal) -> str:
        gate = goal.gate
        place = f"{gate.operation.name!r} in {gate.target.label}"
        if gate.limit is None:
            return f"{place}, which takes an input that makes {gate.tensor!r} {str(goal.way is Way.ABOVE).lower()}"
        limit = repr(gate.limit) if gate.threshold is None else f"{gate.threshold:g}"
        way = {Way.ABOVE: "rise above", Way.BELOW: "fall below", Way.ON: "be"}[goal.way]
        score, means = self.closest[goal][0], "an input that makes" if gate.follows_values else "a size that makes"
        has_figure = gate.threshold is not None and goal.way.sign
        figure = f" (it got to {gate.value_at(goal.way.sign * score):.3g})" if has_figure else ""
        return f"{place}, which takes {means} {gate.tensor!r} {way} {limit}{figure}"
