"""Moving an input, through whatever layers lie between, to the other side of a limit or right up to it."""

import math
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.measures import largest
from graphcheck.verify.search.gates import Goal, Way
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.space import Point, Space, sizes_of

_ROUNDS = 5
_STRIDES = 7
_STEPS_TO_AN_EDGE = 32
_FEW_COLUMNS, _FEW_COLOURS = 16, 4
_DIRECTIONS = 8
_NUDGE = 0.25
_FARTHEST = 1e4
"""In units of an input's usual spread. The planned probes go as far."""

Direction = dict[str, Array]


def steered(hunt: Hunt) -> Iterator[Lead]:
    """A goal inside a branch can only be worked on once the branch has been reached, so it may take a second pass."""
    tried = hunt.steered

    def is_next(goal: Goal) -> bool:
        return goal not in tried and goal in hunt.coverage.closest and goal.gate.follows_values

    while hunt.space.movable and (goal := next(filter(is_next, hunt.coverage.open), None)):
        tried.add(goal)
        if (point := _to_the_edge(hunt, goal) if goal.way.is_edge else _Climb(hunt, goal).run()) is not None:
            yield Lead(f"steered at {goal.gate.operation.name!r}", point)


def _directions(space: Space, point: Point, turn: int) -> Iterator[Direction]:
    """Each column of a narrow input, which gives the true slope. Otherwise some likely and some random ones."""
    names = [name for name in space.movable if point[name].size]
    widths = {name: (point[name].shape or (1,))[-1] for name in names}
    are_rows = all(point[name].ndim <= 2 for name in names)
    if sum(widths.values()) <= _FEW_COLUMNS and (turn % 3 != 2 if are_rows else turn % 2):
        for name, width in widths.items():
            columns = np.eye(width).reshape(width, *point[name].shape[-1:])
            yield from ({name: each * (-1) ** turn * _unit(space, name, point)} for each in columns)
        return
    for name in names[:3] if turn % 2 == 0 else ():
        yield {name: np.ones(()) * _unit(space, name, point)}
        yield {name: point[name] - point[name].astype(np.float64).mean()}
        for axis, size in enumerate(point[name].shape):
            colours = np.eye(size if axis and 1 < size <= _FEW_COLOURS else 0)
            spread = (size, *[1] * (point[name].ndim - axis - 1))
            yield from ({name: each.reshape(spread) * _unit(space, name, point)} for each in colours)
    for count in range(_DIRECTIONS):
        # The same along the other axes, so that a sum or a mean over them moves too.
        kept = {name: space.rng.integers(max(point[name].ndim, 1)) for name in names}
        shapes = {
            name: [size if count % 2 or axis == kept[name] else 1 for axis, size in enumerate(point[name].shape)]
            for name in names
        }
        yield {name: space.rng.choice([-1, 1], shapes[name]) * _unit(space, name, point) for name in names}


def _unit(space: Space, name: str, point: Point) -> Array:
    unit = space.unit(name)
    return unit if unit.shape == point[name].shape[-1:] else np.asarray(unit.mean())


def _moved(space: Space, point: Point, direction: Direction, stride: float, farthest: float = _FARTHEST) -> Point:
    def moved(name: str) -> Array:
        step = np.nan_to_num(stride * direction[name])
        if not space.specs[name].stated:
            step = step / max(1, largest(step) / (farthest * largest(space.unit(name))))
        return space.towards(name, point[name], np.asarray(point[name].astype(np.float64) + step))

    return point | {name: moved(name) for name in direction}


class _Climb:
    """Newton's method on the distance to a goal, with the slope measured in a few directions at a time."""

    def __init__(self, hunt: Hunt, goal: Goal) -> None:
        self._hunt, self._goal = hunt, goal

    @property
    def _best(self) -> tuple[float, Point]:
        return self._hunt.coverage.closest[self._goal]

    @property
    def _is_over(self) -> bool:
        return self._goal in self._hunt.coverage.reaching or not self._hunt.goes_on

    def _score(self, point: Point) -> float:
        margins = self._hunt.margins(self._goal.gate.target, point)
        self._hunt.coverage.see(point, margins)
        return self._goal.score(margins[self._goal.gate])

    def run(self) -> Point | None:
        """The input that reaches the goal, or else one that has come closer than any before."""
        stalls, start = 0, self._best[1]
        for turn in range(_ROUNDS):
            if self._is_over or stalls > 1:
                break
            score = self._best[0]
            self._round(turn)
            stalls += not self._best[0] > 0.97 * score
        return self._hunt.coverage.reaching.get(self._goal, None if self._best[1] is start else self._best[1])

    def _round(self, turn: int) -> None:
        (score, start), space = self._best, self._hunt.space
        uphill: Direction = {}
        gain = 0.0
        for direction in _directions(space, start, turn):
            if self._is_over:
                return
            if math.isfinite(slope := self._score(_moved(space, start, direction, _NUDGE)) - score):
                uphill |= {name: uphill.get(name, 0) + slope * _NUDGE * each for name, each in direction.items()}
                gain += slope**2
        if not gain:
            return
        # An equality has to be hit, and any other limit is better passed by a good way.
        stride = (-score if self._goal.way is Way.ON else 0.05 - 1.25 * score) / gain
        last, has_gained = score, False
        for _ in range(_STRIDES):
            if self._is_over:
                return
            reached = self._score(_moved(space, start, uphill, stride))
            if has_gained and reached <= last:
                return
            has_gained = reached > last
            stride, last = stride * (3 if has_gained else 1 / 5), max(last, reached)


def _to_the_edge(hunt: Hunt, goal: Goal) -> Point | None:
    """Along the line between two inputs that put one element on the two sides of the limit."""
    gate, space = goal.gate, hunt.space
    aimed_at = goal.way.sign * gate.edge
    if (bracket := _bracket(hunt, goal)) is None:
        return None
    start, end, element, errors = bracket
    line = {name: end[name].astype(np.float64) - start[name] for name in space.movable}
    shares, last = [0.0, 1.0], None
    for step in range(_STEPS_TO_AN_EDGE):
        # Where the model saturates, a straight line says little, so every third step halves the way.
        weight = 0.5 if step % 3 == 2 else errors[0] / (errors[0] - errors[1])
        share = shares[0] + weight * (shares[1] - shares[0])
        margins = hunt.margins(gate.target, point := _moved(space, start, line, share, math.inf))[gate]
        if goal.score(margins) > 0:
            return point
        if element >= margins.size or not np.isfinite(error := margins[element] - aimed_at) or not hunt.goes_on:
            break
        which = int((error > 0) != (errors[0] > 0))
        errors[1 - which] /= 2 if which == last else 1  # Otherwise a bend holds that end in place for ever.
        shares[which], errors[which], last = share, error, which
    return None


def _bracket(hunt: Hunt, goal: Goal) -> tuple[Point, Point, int, list[float]] | None:
    gate, aimed_at = goal.gate, goal.way.sign * goal.gate.edge
    seen = [(each.point, each.margins[gate] - aimed_at) for each in hunt.coverage.sightings if gate in each.margins]
    found = []
    for (start, first), (end, second) in islice(combinations(seen, 2), 200):
        if sizes_of(start) == sizes_of(end) and first.shape == second.shape and first.size:
            spans = np.where(first * second < 0, np.abs(first - second), np.inf)
            if np.isfinite(spans[element := int(spans.argmin())]):
                way = sum(largest(end[name].astype(np.float64) - start[name]) for name in hunt.space.movable)
                found.append((way * spans[element], (start, end, element, [first[element], second[element]])))
    return min(found, key=lambda each: each[0])[1] if found else None
