"""Inputs that bring an op the very values that it singles out: a marker, a NaN, a boundary or the split of a tree."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from graphcheck.engines import landmarks
from graphcheck.engines.facts import Fact
from graphcheck.engines.landmarks import Fork, Split
from graphcheck.engines.model import Operation
from graphcheck.ir import Array
from graphcheck.verify.policy import POLICY
from graphcheck.verify.search.aim import Target
from graphcheck.verify.search.columns import Columns, Tracer
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.propriety import handles_gaps
from graphcheck.verify.search.sizes import Knobs

_MOST_OPERATIONS = 16
_MOST_TRIES = 6
_ROWS = 2048
_SHARE = 0.3


def _marks(target: Target, operation: Operation) -> list[float]:
    """It is for BEFORE to show that NaN and infinity are meant to be taken."""
    found = landmarks.marks(operation)
    if Fact.IS_EQUAL in operation.facts or Fact.IS_UNEQUAL in operation.facts:
        stored = (target.side.stored.get(name) for name in operation.inputs[1:])
        found += [float(n) for each in stored if each is not None and each.dtype.kind == "f" for n in each.ravel()[:32]]
    return [each for each in found if math.isfinite(each) or not target.is_after]


def marked(hunt: Hunt, knobs: Knobs, target: Target) -> Iterator[Lead]:
    side, space = target.side, hunt.space
    operations = [each for each in side.operations if each.inputs[:1] and each.inputs[0] in side.follows_values]
    marks = {each.name: found for each in operations if not each.facts.kinks and (found := _marks(target, each))}
    chosen = [each for each in operations if each.name in marks][:_MOST_OPERATIONS]
    tracer = Tracer(hunt, target, [each.inputs[0] for each in chosen])
    for operation in chosen:
        if (columns := tracer.columns(operation.inputs[0])) is None:
            yield from _gaps_anywhere(hunt, [each for each in marks[operation.name] if not math.isfinite(each)])
            continue
        own = space.rng.permutation(np.array(marks[operation.name], np.float64))
        sizes = knobs.roomy(columns.input, max(64, 16 * len(own)))
        for _ in range(_MOST_TRIES):
            point = space.draw(sizes)
            where = space.rng.random((columns.count(point), len(columns.known))) < _SHARE
            if where.size:
                where[0, space.rng.choice(np.flatnonzero(columns.known))] = True
                wanted = np.zeros(where.shape)
                wanted[where], own = np.resize(own, where.sum()), np.roll(own, -int(where.sum()))
                yield Lead(f"what {operation.name!r} singles out", columns.aimed(point, wanted, where))
            if where.sum() > 8 * len(own):
                break


def _gaps_anywhere(hunt: Hunt, gaps: Sequence[float]) -> Iterator[Lead]:
    """If they reach more than the op that looks for them, the input will be found unfair."""
    space = hunt.space
    for name in (name for name in space.movable if space.is_unbounded(name) and not space.is_whole(name)):
        for gap in gaps if space.ordinary[name].size else ():
            point = space.draw()
            point[name].flat[space.rng.integers(point[name].size)] = gap
            yield Lead(f"{gap} in {name!r}", point)


def forked(hunt: Hunt, knobs: Knobs, target: Target) -> Iterator[Lead]:
    """A row for each side of each split, those that the other model lacks first."""
    forests = {each.name: (each, forks) for each in target.changed.values() if (forks := landmarks.forks(each))}
    if not forests:
        return
    splits = [{f.split for op in each.side.operations for f in landmarks.forks(op)} for each in hunt.aim]
    takes_gaps = any(split.takes_missing for split in splits[0])
    if not any(map(handles_gaps, hunt.aim.before.side.operations)) and any(each.takes_missing for each in splits[1]):
        hunt.beyond["the ways that AFTER's trees send a NaN, which takes --data with missing values"] = None
    tracer = Tracer(hunt, target, [operation.inputs[0] for operation, _ in forests.values()])
    for operation, forks in forests.values():
        if (columns := tracer.columns(operation.inputs[0], last_axis=True)) is None:
            continue
        forks = [forks[at] for at in hunt.space.rng.permutation(len(forks))]
        forks.sort(key=lambda fork: fork.split in splits[not target.is_after])
        yield from _Forest(hunt, columns, forks, takes_gaps).leads(knobs, operation.name)


class _Forest:
    def __init__(self, hunt: Hunt, columns: Columns, forks: Sequence[Fork], takes_gaps: bool) -> None:
        self._hunt, self._columns, self._takes_gaps = hunt, columns, takes_gaps
        self._forks = [each for each in forks if each.split.column < len(columns.known)]
        self._are_whole = all(map(hunt.space.is_whole, columns.cuts))
        self._thresholds: dict[int, list[float]] = {}
        for split in (each.split for each in self._forks if math.isfinite(each.split.threshold)):
            self._thresholds.setdefault(split.column, []).append(split.threshold)

    def leads(self, knobs: Knobs, name: str) -> Iterator[Lead]:
        columns, space = self._columns, self._hunt.space
        sizes = knobs.roomy(columns.input, len(columns.weights) * min(_ROWS, 4 * len(self._forks)))
        rows = chain.from_iterable(map(self._rows, self._forks))
        while batch := list(islice(rows, count := columns.count(point := space.draw(sizes)))):
            wanted, where = self._among_the_thresholds(count)
            for at, row in enumerate(batch):
                wanted[at, list(row)], where[at, list(row)] = list(row.values()), True
            yield Lead(f"the splits of {name!r}", columns.aimed(point, wanted, where))

    def _among_the_thresholds(self, count: int) -> tuple[Array, Array]:
        """The columns that a row leaves free then go down other ways in the other trees."""
        rng, wanted = self._hunt.space.rng, np.zeros((count, len(self._columns.known)))
        for column, thresholds in self._thresholds.items():
            first, second = rng.choice(thresholds, (2, count))
            wanted[:, column] = first + rng.uniform(-0.5, 1, count) * np.where(first == second, 1, second - first)
        return wanted, np.isin(np.arange(wanted.shape[1]), list(self._thresholds)) & np.ones((count, 1), bool)

    def _rows(self, fork: Fork) -> Iterator[dict[int, float]]:
        row, (column, threshold, *_) = self._along(fork.path), fork.split
        if not math.isfinite(threshold):
            return
        # Any nearer, and rounding could excuse whichever way the row goes.
        share = POLICY.edge * (1 if self._columns.is_copy(column) else 16)
        step = 1.0 if self._are_whole else share * (abs(threshold) or 1)
        values = [threshold, threshold + step, threshold - step, *[math.nan] * self._takes_gaps]
        yield from (row | {column: value} for value in values)

    def _along(self, path: Sequence[tuple[Split, bool]]) -> dict[int, float]:
        """Values that take a row down that way."""
        spans: dict[int, list[float]] = {}
        for (column, threshold, mode, _), is_first in path:
            span = spans.setdefault(column, [-math.inf, math.inf])
            if mode in ("EQ", "NEQ"):
                span[:] = [threshold] * 2 if is_first == (mode == "EQ") else span
            elif is_first == mode.startswith("L"):
                span[1] = min(span[1], threshold)
            else:
                span[0] = max(span[0], threshold)
        inside = {column: _inside(*span) for column, span in spans.items() if column < len(self._columns.known)}
        return {column: value for column, value in inside.items() if math.isfinite(value)}


def _inside(low: float, high: float) -> float:
    if math.isinf(low):
        return high - max(0.75, abs(high) / 100)
    return low + max(0.75, abs(low) / 100) if math.isinf(high) else (low + high) / 2
