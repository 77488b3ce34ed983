"""Making a witness as ordinary as it can be, so as to say what about it matters and how to rule it out."""

import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcheck.ir import Array, is_float
from graphcheck.verify.examination import Examination
from graphcheck.verify.interface.sizes import Symbol
from graphcheck.verify.measures import as_numbers, difference, finite, largest, ratio, rms
from graphcheck.verify.samples.plan import Sample
from graphcheck.verify.search.propriety import is_fair
from graphcheck.verify.search.space import Point, Space, sizes_of

_MOST_NAMED = 2
_MOST_PARTS = 16
_ANY_SIZE = 10**6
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
        self._repeats = 4 if runs > 100 else 2
        self._values_matter, self._names_places = True, False

    def explain(self) -> str:
        if names := self._space.of_other_rank(self._point):
            self._findings += [f"{name!r} has {self._point[name].ndim} axes" for name in names]
            shapes = (f"{name}={','.join(map(str, self._space.sizes[name]))}" for name in names)
            self._options += [f"--shape {shlex.quote(each)}" for each in shapes]
            self._values_matter = False
        else:
            self._narrow_down()
        group, findings = self._sample.group, " and ".join(self._findings)
        where = f" ({group})" * self._values_matter + f", only where {findings}" * bool(findings)
        way_out = " ".join(self._options) or "--data with inputs like your own"
        return f"found outside the main samples{where}; to rule such inputs out, give {way_out}"

    def _narrow_down(self) -> None:
        if self._left:
            gap, usual = self._gap(self._point), self._gap(self._space.ordinary)
            noise = 3 if self._examination.sides.after.is_coarse else 30
            self._enough = min(max(noise * usual, _LEAST_GAP), gap / 2)
            if gap > 4 * usual:
                self._shrink()
        if not (self._findings and self._is_confirmed()):
            self._findings, self._options, self._values_matter = [], [], True
            self._describe_roughly()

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
        is_confirmed = bool(found.failure) and is_fair(examination.sides, trial)
        # Where many elements matter, the whole probe shows better what the error looks like.
        if is_confirmed and (self._names_places or sizes_of(self._point) != sizes_of(self._sample.values)):
            examination.replace_witness(found)
        return is_confirmed

    def _shrink(self) -> None:
        space, sizes = self._space, sizes_of(self._point)
        groups: dict[tuple[int, int], list[Symbol]] = {}
        for symbol in (each for each in space.symbols if each.of(sizes) != each.of(space.sizes)):
            groups.setdefault((symbol.of(sizes), symbol.of(space.sizes)), []).append(symbol)
        ordered, witness = sorted(groups.items(), reverse=True), self._point
        if groups and self._always(lambda: space.draw(sizes), shows=True):
            self._values_matter = not all(self._find_boundary(symbols, *ends) for ends, symbols in ordered)
        if self._values_matter:
            self._point, self._findings, self._options = witness, [], []
            for ends, symbols in ordered:
                self._drop_rows(symbols, *ends)
            self._shrink_values(space.draw(sizes_of(self._point)))

    def _always(self, draw: Callable[[], Point | None], *, shows: bool) -> bool:
        return all(self._shows(draw()) == shows for _ in range(self._repeats))

    def _fresh(self, symbols: list[Symbol], size: int) -> Point | None:
        sizes = self._space.resized(sizes_of(self._point), dict.fromkeys(symbols, size))
        return None if sizes is None else self._space.draw(sizes)

    def _takes(self, point: Point | None) -> bool:
        """It becomes the witness if it shows the difference."""
        if shows := self._shows(point):
            self._point = point or self._point
        return shows

    def _find_boundary(self, symbols: list[Symbol], size: int, usual: int) -> bool:
        """Whether there is one. A rare value also shows at a large size, by chance."""
        if self._takes(self._fresh(symbols, usual)):
            return self._always(partial(self._fresh, symbols, usual), shows=True)
        step, symbol = 1 if size > usual else -1, symbols[0]
        size = _boundary(usual, size, lambda each: self._takes(self._fresh(symbols, each)))
        if not all(self._always(partial(self._fresh, symbols, size - by), shows=not by) for by in (0, step)):
            return False
        further = (each for each in (size + step, size + 2 * step) if each > 0)
        if not all(self._shows(self._fresh(symbols, each)) for each in further):
            self._state(symbol, f"a size such as {size}", str(usual))
        elif size > usual:
            self._state(symbol, f"more than {size - 1}", f"{(symbol.stated or (1,))[0]}..{size - 1}")
        else:
            self._state(symbol, f"less than {size + 1}", f"{size + 1}..{(symbol.stated or (0, _ANY_SIZE))[1]}")
        return True

    def _state(self, symbol: Symbol, finding: str, span: str) -> None:
        self._findings.append(f"{symbol.name!r} is {finding}")
        self._options.append(f"--dim {shlex.quote(f'{symbol.name}={span}')}")

    def _with_rows(self, symbols: list[Symbol], source: Point, rows: Array, size: int) -> Point | None:
        """Those rows of `source`, filled up to that size with ordinary ones."""
        if (point := self._fresh(symbols, size)) is None:
            return None
        slots = {slot for symbol in symbols for slot in symbol.slots}
        for name, part in source.items():
            for axis, room in enumerate(point[name].shape):
                part = part.take(rows if (name, axis) in slots else np.arange(min(room, part.shape[axis])), axis)
            point[name][tuple(slice(each) for each in part.shape)] = part
        return point

    def _drop_rows(self, symbols: list[Symbol], size: int, usual: int) -> None:
        source = self._point

        def are_enough(rows: Array) -> bool:
            return self._takes(self._with_rows(symbols, source, rows, max(len(rows), usual)))

        rows = np.arange(size)
        if size > usual:
            rows = self._fewest(rows, are_enough, usual)
        if len(rows) > usual or (size < usual and not are_enough(rows)):
            self._state(symbols[0], str(len(rows)), str(usual))

    def _fewest(self, items: Array, are_enough: Callable[[Array], bool], least: int) -> Array:
        """Drops ever smaller parts, for as long as the difference stays. It leaves some runs for what follows."""
        parts, reserve = 2, self._left // 2
        while len(items) > least and parts <= _MOST_PARTS and self._left > reserve:
            groups = np.array_split(np.arange(len(items)), min(parts, len(items)))
            kept = next(filter(are_enough, (np.delete(items, dropped) for dropped in groups)), None)
            if kept is None and parts >= len(items):
                break
            items, parts = (items, 2 * parts) if kept is None else (kept, max(parts - 1, 2))
        return items

    def _shrink_values(self, ordinary: Point) -> None:
        for name in ordinary:
            if not self._takes(self._point | {name: ordinary[name]}):
                self._describe(name, self._needed(name, ordinary[name]))

    def _needed(self, name: str, ordinary: Array) -> Array:
        """The places of the elements that cannot be ordinary."""
        value = self._point[name]

        def are_enough(places: Array) -> bool:
            mixed = ordinary.copy()
            mixed.flat[places] = value.flat[places]
            return self._takes(self._point | {name: mixed})

        return self._fewest(np.flatnonzero(value != ordinary), are_enough, 1)

    def _describe(self, name: str, places: Array) -> None:
        value = self._point[name]
        values = value.ravel()[places]
        if len(places) <= _MOST_NAMED:
            self._names_places = True
            for place, each in zip(places, values, strict=True):
                index = f"[{','.join(map(str, np.unravel_index(place, value.shape)))}]" if value.size > 1 else ""
                self._findings.append(f"{name!r}{index} is {_shown(each)}")
        elif len(set(map(_shown, values[:64]))) == 1:
            self._findings.append(f"{len(places):,} values of {name!r} are {_shown(values[0])}")
        elif name in self._space.numeric:
            numbers, digits = as_numbers(values), ".3g" if is_float(values.dtype) else ".0f"
            self._findings.append(
                f"{name!r} has values from {np.nanmin(numbers):{digits}} to {np.nanmax(numbers):{digits}}"
            )
        self._options += self._range_without(name, as_numbers(values)) if name in self._space.numeric else ()

    def _describe_roughly(self) -> None:
        space, values = self._space, self._sample.values
        for name in space.numeric:
            self._options += self._range_without(name, as_numbers(values[name]))
        changes = {
            abs(math.log((each.of(sizes_of(values)) + 1) / (each.of(space.sizes) + 1))): each for each in space.symbols
        }
        if not self._options and max(changes, default=0):
            symbol = changes[max(changes)]
            self._options.append(f"--dim {shlex.quote(f'{symbol.name}={symbol.of(space.sizes)}')}")

    def _range_without(self, name: str, values: Array) -> Iterator[str]:
        """That of the main samples, if the values leave it."""
        spec, rng = self._space.specs[name], self._space.rng
        draws = range(2 + 256 // (1 + math.prod(spec.shape)))
        usual = finite(np.concatenate([as_numbers(spec.draw(rng, spec.shape, turn=each)).ravel() for each in draws]))
        if usual.size and not spec.stated:
            low, high = math.floor(usual.min()), math.ceil(usual.max())
            # A sample of the main scale may well go a little further than these did.
            leeway = 0 if self._space.is_whole(name) else (high - low) / 4
            if not ((values >= low - leeway) & (values <= high + leeway)).all():
                yield f"--range {shlex.quote(f'{name}={low},{high}')}"


def _shown(value: Any) -> str:
    if isinstance(value, bytes | str):
        return repr(value.decode(errors="replace") if isinstance(value, bytes) else value)[:40]
    return "NaN" if value != value else f"{float(value):.7g}" if is_float(value.dtype) else str(value).lower()


def _boundary(passing: int, failing: int, fails: Callable[[int], bool]) -> int:
    """The failing size that is next to a passing one."""
    while abs(failing - passing) > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    return failing
