"""Making a witness as ordinary as it can be, so as to say what about it matters and how to rule it out."""

import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.examination import Examination
from graphcheck.verify.interface.sizes import Symbol
from graphcheck.verify.measures import as_numbers, difference, finite, largest, ratio, rms
from graphcheck.verify.samples.plan import Sample
from graphcheck.verify.search.propriety import is_fair
from graphcheck.verify.search.space import Point, Space, sizes_of

_MOST_NAMED = 2
_LEAST_GAP = 1e-4


def explain(examination: Examination, sample: Sample, seed: int, runs: int) -> str:
    """Puts a smaller witness in the ledger if that many `runs` find one, and says what about it matters."""
    return _Shrinker(examination, Space(examination.sides.pairing, seed + 1), sample, runs).explain()


class _Shrinker:
    """Each step only asks whether the outputs are still far apart. The last input is then judged in full."""

    def __init__(self, examination: Examination, space: Space, sample: Sample, runs: int) -> None:
        self._examination, self._space, self._sample, self._left = examination, space, sample, runs
        self._point = sample.values
        self._findings: list[str] = []
        self._options: list[str] = []
        self._enough = 0.0

    def explain(self) -> str:
        if self._left:
            gap, usual = self._gap(self._point), self._gap(self._space.ordinary)
            noise = 3 if self._examination.sides.after.is_coarse else 30
            self._enough = min(max(noise * usual, _LEAST_GAP), gap / 2)
            if gap > 4 * usual:
                self._shrink()
        if not (self._findings and self._is_confirmed()):
            self._findings, self._options = [], []
            self._describe_roughly()
        matters = f"only where {' and '.join(self._findings)}" if self._findings else f"on {self._sample.group}"
        options = " ".join(self._options)
        way_out = f"{options} rules that out" if options else "give --data or --range if your inputs are not like that"
        return f"found outside the main samples, {matters} ({way_out})"

    def _gap(self, point: Point) -> float:
        sides = self._examination.sides
        if (trial := self._examination.run_unplanned(replace(self._sample, values=point))) is None:
            return 0.0
        if trial.after_refusal or any(sides.mismatch(trial, link) for link in sides.outputs):
            return math.inf
        gaps = [0.0]
        for link, expected in trial.expected.items():
            if expected.shape != trial.got[link].shape:
                return math.inf
            errors = np.where(np.isfinite(expected), difference(trial.got[link], expected), 0)
            is_whole = link in self._examination.check.labels
            gaps.append(float(errors.any()) if is_whole else ratio(largest(errors), rms(finite(expected))))
        return max(gaps)

    def _shows(self, point: Point | None) -> bool:
        self._left -= 1
        return point is not None and self._left >= 0 and self._gap(point) >= self._enough

    def _is_confirmed(self) -> bool:
        examination = self._examination
        if (trial := examination.run_unplanned(replace(self._sample, values=self._point))) is None:
            return False
        found = examination.assess(trial, closely=True)
        if is_confirmed := bool(found.failure) and is_fair(examination.sides, trial):
            examination.replace_witness(found)
        return is_confirmed

    def _shrink(self) -> None:
        space, sizes = self._space, sizes_of(self._point)
        groups: dict[tuple[int, int], list[Symbol]] = {}
        for symbol in (each for each in space.symbols if each.of(sizes) != each.of(space.sizes)):
            groups.setdefault((symbol.of(sizes), symbol.of(space.sizes)), []).append(symbol)
        for (size, usual), symbols in sorted(groups.items(), reverse=True):
            self._shrink_size(symbols, size, usual)
        if not self._shows(ordinary := space.draw(sizes_of(self._point))):
            self._shrink_values(ordinary)
        else:
            self._point = ordinary

    def _resized(self, symbols: list[Symbol], size: int, start: int = 0) -> Point | None:
        """Cut from `start`, or filled up with ordinary values."""
        if (sizes := self._space.resized(sizes_of(self._point), dict.fromkeys(symbols, size))) is None:
            return None
        point = self._space.draw(sizes)
        for name, old in self._point.items():
            spans = [(have, want, start * (have != want)) for have, want in zip(old.shape, sizes[name], strict=True)]
            part = old[tuple(slice(at, min(have, at + want)) for have, want, at in spans)]
            point[name][tuple(slice(each) for each in np.shape(part))] = part
        return point

    def _shrink_size(self, symbols: list[Symbol], size: int, usual: int) -> None:
        while size >= 2 * max(usual, 1) and (half := (size + 1) // 2):
            halves = (self._resized(symbols, half, start) for start in (0, size - half))
            if (point := next(filter(self._shows, halves), None)) is None:
                break
            self._point, size = point, half
        if self._shows(point := self._resized(symbols, usual)) and point:
            self._point = point
            return
        is_longer = size > usual
        failing = _boundary(usual, size, lambda each: self._shows(self._resized(symbols, each)))
        is_run = self._shows(self._resized(symbols, failing + (1 if is_longer else -1))) or failing <= 1
        self._point = self._resized(symbols, failing) or self._point
        name, passing = symbols[0].name, failing + (-1 if is_longer else 1)
        if is_run and is_longer:
            finding, span = f"more than {passing}", f"{(symbols[0].stated or (1,))[0]}..{passing}"
        elif is_run:
            finding, span = f"less than {passing}", f"{passing}..{(symbols[0].stated or (0, ''))[1]}"
        else:
            finding, span = f"a size such as {failing}", str(usual)
        self._findings.append(f"{name!r} is {finding}")
        self._options.append(f"--dim {shlex.quote(f'{name}={span}')}")

    def _shrink_values(self, ordinary: Point) -> None:
        for name in ordinary:
            if self._shows(point := self._point | {name: ordinary[name]}):
                self._point = point
                continue
            value = self._point[name]
            places = np.flatnonzero(as_numbers(value).ravel() != as_numbers(ordinary[name]).ravel())
            places = self._needed(name, ordinary[name], places) if name in self._space.numeric else places
            self._describe(name, value.ravel()[places], places)

    def _needed(self, name: str, ordinary: Array, places: Array) -> Array:
        """Drops ever smaller parts of the unusual elements, for as long as the difference stays."""
        value, parts = self._point[name], 2
        while len(places) > 1 and parts <= min(2 * len(places), 16) and self._left > 0:
            for kept in _without_a_part(places, min(parts, len(places))):
                mixed = ordinary.copy()
                mixed.flat[kept] = value.flat[kept]
                if self._shows(point := self._point | {name: mixed}):
                    self._point, places, parts = point, kept, max(parts - 1, 2)
                    break
            else:
                parts *= 2
        return places

    def _describe(self, name: str, values: Array, places: Array) -> None:
        if name not in self._space.numeric or not len(places):
            self._findings += [f"{name!r} is as in {self._sample.group}"] * bool(len(places))
            return
        numbers, shape = as_numbers(values), self._point[name].shape
        if len(places) <= _MOST_NAMED:
            for place, value in zip(places, values, strict=True):
                index = ",".join(map(str, np.unravel_index(place, shape))) if shape else ""
                self._findings.append(f"{name!r}{index and f'[{index}]'} is {_number(value)}")
        elif (numbers == numbers[0]).all() or np.isnan(numbers).all():
            self._findings.append(f"{len(places)} values of {name!r} are {_number(values[0])} ({self._sample.group})")
        else:
            ends = f"from {np.nanmin(numbers):.3g} to {np.nanmax(numbers):.3g}"
            self._findings.append(f"{name!r} has values {ends} ({self._sample.group})")
        self._options += self._range_without(name, numbers)

    def _describe_roughly(self) -> None:
        space, values = self._space, self._sample.values
        for symbol in (each for each in space.symbols if each.of(sizes_of(values)) != each.of(space.sizes)):
            self._options.append(f"--dim {shlex.quote(f'{symbol.name}={symbol.of(space.sizes)}')}")
        for name in () if self._options else space.numeric:
            self._options += self._range_without(name, as_numbers(values[name]))

    def _range_without(self, name: str, values: Array) -> Iterator[str]:
        """That of the main samples, if the values leave it."""
        spec, rng = self._space.specs[name], self._space.rng
        drawn = [
            as_numbers(spec.draw(rng, spec.shape, turn=turn)) for turn in range(2 + 256 // (1 + math.prod(spec.shape)))
        ]
        usual = finite(np.concatenate([each.ravel() for each in drawn]))
        if usual.size:
            low, high = math.floor(usual.min()), math.ceil(usual.max())
            if not spec.stated and not ((values >= low) & (values <= high)).all():
                yield f"--range {shlex.quote(f'{name}={low},{high}')}"


def _number(value: Array) -> str:
    return "NaN" if value != value else str(value) if value.dtype.kind in "iu" else f"{float(value):.7g}"


def _boundary(passing: int, failing: int, fails: Callable[[int], bool]) -> int:
    """The failing size that is next to a passing one."""
    while abs(failing - passing) > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    return failing


def _without_a_part(places: Array, parts: int) -> Iterator[Array]:
    for dropped in np.array_split(np.arange(len(places)), parts):
        yield np.delete(places, dropped)
