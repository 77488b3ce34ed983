"""Free sizes as symbols: which axes of the inputs are one size, which are sums of others, and what the user allows."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.ir import Shape

Shapes = Mapping[str, Shape]
Sizes = dict[str, tuple[int, ...]]
Slot = tuple[str, int]
"""An input and one of its axes."""
Span = tuple[int, int]

_AXIS = re.compile(r"(.+)\.(\d+)")
_ANY = (0, 2**62)
_MOST_TO_COMBINE = 4


class Symbol(NamedTuple):
    name: str
    """What `--dim` calls it: the model's own name, or else the input and the axis, as in `image.1`."""
    slots: tuple[Slot, ...]
    is_named: bool = False
    stated: Span | None = None

    def of(self, sizes: Sizes) -> int:
        name, axis = self.slots[0]
        return sizes[name][axis]

    def allows(self, size: int) -> bool:
        return size >= 0 and (self.stated is None or self.stated[0] <= size <= self.stated[1])

    def nearest(self, size: int) -> int:
        return size if self.stated is None else min(max(size, self.stated[0]), self.stated[1])


class _Sum(NamedTuple):
    name: str
    terms: tuple[str, ...]
    constant: int = 0
    stated: Span | None = None


class Symbols:
    def __init__(
        self, model: Model, shapes: Shapes, dims: Mapping[str, Span], sums: Mapping[str, str] | None = None
    ) -> None:
        """`shapes` has the sizes that are fixed, which settle their relatives.

        `sums` says, as in `a + b`, what the sizes are that the model only gives a name.
        """
        self._model, self._shapes, self._dims, self._found = model, dict(shapes), dims, dict(sums or {})
        self._names, self._named = dict[Slot, str](), set[str]()
        for name, shape in shapes.items():
            own = dict(enumerate(model.size_names(name)))
            self._names |= {(name, axis): own.get(axis) or f"{name}.{axis}" for axis in range(len(shape or ()))}
            self._named.update(filter(None, own.values()))
        self._sums = dict(self._read_sums())
        slots: dict[str, list[Slot]] = {}
        for slot, name in self._names.items():
            if slot not in self._sums:
                slots.setdefault(name, []).append(slot)
        self._all = {name: Symbol(name, tuple(own), name in self._named) for name, own in slots.items()}
        for name, span in dims.items():
            self._confine(self._slot_called(name), span, f"--dim {name}={_span_text(span)}")
        self._settle()

    def _read_sums(self) -> Iterator[tuple[Slot, _Sum]]:
        plain = set(self._names.values()) - self._found.keys()
        for slot, name in self._names.items():
            parts = [part.strip() for part in self._found.get(name, name).split("+")]
            terms = tuple(part for part in parts if not part.isdecimal())
            if len(parts) > 1 and terms and plain.issuperset(terms):
                yield slot, _Sum(name, terms, sum(int(part) for part in parts if part.isdecimal()))

    def _declared(self, slot: Slot) -> int | None:
        return (self._shapes[slot[0]] or ())[slot[1]]

    def _slot_called(self, name: str) -> Slot:
        def spelt(text: str) -> str:
            return "".join(text.split()).lower()

        exact = (slot for slot, own in self._names.items() if own == name)
        loose = (slot for slot, own in self._names.items() if spelt(own) == spelt(name))
        if found := next(exact, None) or next(loose, None):
            return found
        if (by_axis := _AXIS.fullmatch(name)) and (tensor := self._model.find(by_axis[1])) in self._shapes:
            if tensor and (tensor, int(by_axis[2])) in self._names:
                return tensor, int(by_axis[2])
            shape = self._shapes[tensor or ""]
            has = "no declared rank; give --shape instead" if shape is None else f"only {len(shape)} axes"
            raise GraphcheckError(f"--dim is given for {name!r}, but the input {tensor!r} has {has}")
        free = list(dict.fromkeys(own for slot, own in self._names.items() if self._declared(slot) is None))
        listed = f"; its free sizes are {', '.join(map(repr, free))}" if free else "; give --shape instead"
        raise GraphcheckError(f"{self._model.label} has no free size {name!r}{suggestion(name, free) or listed}")

    def _confine(self, slot: Slot, span: Span, cause: str) -> None:
        name = self._names[slot]
        old = (self._sums[slot] if slot in self._sums else self._all[name]).stated or span
        both = max(old[0], span[0]), min(old[1], span[1])
        if both[0] > both[1]:
            raise GraphcheckError(
                f"the size {name!r} cannot be both {_span_text(old)} and {_span_text(span)} ({cause})"
            )
        if slot not in self._sums:
            self._all[name] = self._all[name]._replace(stated=both)
        self._sums |= {at: each._replace(stated=both) for at, each in self._sums.items() if each.name == name}

    def _settle(self) -> None:
        fixed: dict[str, dict[int, Slot]] = {}
        for slot, name in self._names.items():
            if (size := self._declared(slot)) is not None:
                fixed.setdefault(name, {})[size] = slot
        # Some files give one name to sizes that differ, which then say nothing of the others.
        for size, slot in (each for sizes in fixed.values() if len(sizes) == 1 for each in sizes.items()):
            self._confine(slot, (size, size), f"as in the shape of {slot[0]!r}")
        stated = list(dict.fromkeys(each for each in self._sums.values() if each.stated))
        # One sum's terms can settle another's.
        for total in stated * len(stated):
            self._settle_terms(total)

    def _settle_terms(self, total: _Sum) -> None:
        """Each can only be what the others leave of the sum."""
        low, high = total.stated or _ANY
        spans = {name: self._all[name].stated or _ANY for name in total.terms}
        least, most = (total.constant + sum(spans[name][end] for name in total.terms) for end in (0, 1))
        if (least > high or most < low) and not self._dims:
            # The shapes show that the name is not meant as a sum.
            self._sums = {slot: each for slot, each in self._sums.items() if each.name != total.name}
            return
        if least > high or most < low:
            can = f"at least {least}" if least > high else f"at most {most}"
            raise GraphcheckError(
                f"the size {total.name!r} is given as {_span_text((low, high))}, but its parts add up to {can}"
            )
        for name in (name for name in spans if total.terms.count(name) == 1):
            span = max(low - most + spans[name][1], 0), high - least + spans[name][0]
            self._confine(self._all[name].slots[0], span, f"as a part of {total.name!r}")

    def within(self, shapes: Shapes) -> "Symbols":
        """For shapes that the data has fixed further. The data counts even where it lies outside a `--dim`."""
        try:
            return Symbols(self._model, shapes, self._dims, self._found)
        except GraphcheckError:
            with suppress(GraphcheckError):
                return Symbols(self._model, shapes, {}, self._found)
        return self

    @property
    def sums(self) -> Mapping[str, str]:
        return self._found

    def with_a_sum(self) -> Iterator["Symbols"]:
        """Each way in which one size might be the sum of two others, as `total` is of `past` and `sequence`."""
        inner = [each.name for each in self._all.values() if each.slots[0][1] and "+" not in each.name]
        names = [name for name in inner if name in self._named or self._all[name].stated is None]
        for name in reversed(names) if len(names) <= _MOST_TO_COMBINE and not self._sums else ():
            holders = {tensor for tensor, _ in self._all[name].slots}
            others = (each for each in names if holders.isdisjoint(tensor for tensor, _ in self._all[each].slots))
            for pair in combinations(others, 2):
                with suppress(GraphcheckError):
                    yield Symbols(self._model, self._shapes, self._dims, {name: " + ".join(pair)})

    @property
    def has_sums(self) -> bool:
        return bool(self._sums)

    @property
    def free(self) -> list[Symbol]:
        shapes = self.settled()
        return [each for each in self._all.values() if all((shapes[n] or ())[at] is None for n, at in each.slots)]

    def settled(self) -> dict[str, Shape]:
        """The shapes, with each size filled in that has only one value left."""
        known = {name: each.stated[0] for name, each in self._all.items() if each.stated and len({*each.stated}) == 1}
        sums = {slot: each.stated[0] for slot, each in self._sums.items() if each.stated and len({*each.stated}) == 1}
        found = self._spread(known) | sums
        return {
            name: shape and tuple(found.get((name, at)) if size is None else size for at, size in enumerate(shape))
            for name, shape in self._shapes.items()
        }

    def _spread(self, values: Mapping[str, int]) -> dict[Slot, int]:
        found = {slot: size for name, size in values.items() for slot in self._all[name].slots}
        for slot, total in self._sums.items():
            if values.keys() >= set(total.terms):
                found[slot] = total.constant + sum(values[name] for name in total.terms)
        return found

    def tied(self, sizes: Sizes, changes: Mapping[Symbol, int] | None = None) -> Sizes:
        """The nearest sizes in which each symbol has one value that is allowed, and each sum adds up."""
        kept = {symbol.name: size for symbol, size in (changes or {}).items()}
        values = {name: each.nearest(each.of(sizes)) for name, each in self._all.items()} | kept
        for total in (each for each in self._sums.values() if each.stated):
            low, high = total.stated or _ANY
            movable = [self._all[name] for name in total.terms if name not in kept]
            # The terms share what is missing or too much, and a second round hands on what one could not take.
            for sharers, symbol in [*zip(range(len(movable), 0, -1), movable, strict=True), *((1, s) for s in movable)]:
                now = total.constant + sum(values[name] for name in total.terms)
                step = int((min(max(now, low), high) - now) / sharers)
                values[symbol.name] = symbol.nearest(max(values[symbol.name] + step, 0))
        found = self._spread(values)
        return {
            name: tuple(
                found[name, at] if (name, at) in found and self._declared((name, at)) is None else size
                for at, size in enumerate(shape)
            )
            for name, shape in sizes.items()
        }

    def allow(self, sizes: Sizes) -> bool:
        """Whether they lie inside what the user stated."""
        spans = {slot: each.stated for each in self._all.values() for slot in each.slots if each.stated}
        free = (each for each in spans.items() if self._declared(each[0]) is None)
        held = [(sizes[name][axis], span) for (name, axis), span in free]
        for slot, total in self._sums.items():
            if total.stated:
                added = total.constant + sum(self._all[name].of(sizes) for name in total.terms)
                held += [(added, total.stated), (sizes[slot[0]][slot[1]], total.stated)]
        return all(low <= size <= high for size, (low, high) in held)

    @property
    def stated(self) -> str:
        """What `--dim` gave, for a message."""
        return " ".join(f"--dim {name}={_span_text(span)}" for name, span in self._dims.items())


def _span_text(span: Span) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]}..{span[1]}"
