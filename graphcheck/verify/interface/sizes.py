"""Free sizes as symbols: which axes of the inputs are one size, which are sums of others, and what the user allows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.ir import Shape

Shapes = Mapping[str, Shape]
Sizes = dict[str, tuple[int, ...]]
Slot = tuple[str, int]
"""An input and one of its axes."""
Span = tuple[int, int]

_AXIS = re.compile(r"(.+)\.(\d+)")


@dataclass(frozen=True)
class Symbol:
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


class Symbols:
    def __init__(self, model: Model, shapes: Shapes, dims: Mapping[str, Span]) -> None:
        """`shapes` has the sizes that the user has fixed, which settle the others of the same name."""
        self._shapes = dict(shapes)
        texts = {
            (name, axis): text
            for name, shape in shapes.items()
            for axis, text in enumerate([*model.size_names(name), *[None] * len(shape or ())][: len(shape or ())])
        }
        plain = {text for text in texts.values() if text and "+" not in text}
        self._sums = {
            slot: terms
            for slot, text in texts.items()
            if len(terms := _terms(text)) > 1 and all(term in plain or term.isdecimal() for term in terms)
        }
        slots: dict[str, list[Slot]] = {}
        for slot, text in texts.items():
            if slot not in self._sums:
                slots.setdefault(text or f"{slot[0]}.{slot[1]}", []).append(slot)
        self._all = {name: Symbol(name, tuple(own), name in texts.values()) for name, own in slots.items()}
        self._limited_sums: dict[Slot, Span] = {}
        for name, span in dims.items():
            self._state(model, name, span, texts)
        for symbol in list(self._all.values()):
            self._settle(symbol)

    def _declared(self, slot: Slot) -> int | None:
        return (self._shapes[slot[0]] or ())[slot[1]]

    def _state(self, model: Model, name: str, span: Span, texts: Mapping[Slot, str | None]) -> None:
        spelt = {"".join(text.split()).lower(): slot for slot, text in texts.items() if text}
        exact = next((slot for slot, text in texts.items() if text == name), None)
        by_axis = _AXIS.fullmatch(name)
        slot = exact or spelt.get("".join(name.split()).lower())
        slot = slot or (by_axis and (model.find(by_axis[1]) or "", int(by_axis[2])))
        if slot in self._sums:
            self._limited_sums[slot] = span
        elif symbol := next((each for each in self._all.values() if slot in each.slots), None):
            self._all[symbol.name] = replace(symbol, stated=span)
        else:
            free = [each.name for each in self._all.values() if None in map(self._declared, each.slots)]
            listed = f"; its free sizes are {', '.join(map(repr, free))}" if free else "; give --shape instead"
            raise GraphcheckError(f"{model.label} has no free size {name!r}{suggestion(name, free) or listed}")

    def _settle(self, symbol: Symbol) -> None:
        fixed = {size for size in map(self._declared, symbol.slots) if size is not None}
        if not all(map(symbol.allows, fixed)):
            raise GraphcheckError(
                f"the size {symbol.name!r} is fixed at {min(fixed)}, which is not what --dim gives for it; drop one"
            )
        if len(fixed) == 1:
            self._all[symbol.name] = replace(symbol, stated=(min(fixed), min(fixed)))

    @property
    def free(self) -> list[Symbol]:
        shapes = self.settled()
        return [each for each in self._all.values() if all((shapes[n] or ())[at] is None for n, at in each.slots)]

    def settled(self) -> dict[str, Shape]:
        """The shapes, with each size filled in that has only one value left."""
        known = {name: each.stated[0] for name, each in self._all.items() if each.stated and len({*each.stated}) == 1}
        found = self._spread(known) | {slot: low for slot, (low, high) in self._limited_sums.items() if low == high}
        return {
            name: shape and tuple(found.get((name, at)) if size is None else size for at, size in enumerate(shape))
            for name, shape in self._shapes.items()
        }

    def _spread(self, values: Mapping[str, int]) -> dict[Slot, int]:
        found = {slot: size for name, size in values.items() for slot in self._all[name].slots}
        for slot, terms in self._sums.items():
            if all(term.isdecimal() or term in values for term in terms):
                found[slot] = sum(int(term) if term.isdecimal() else values[term] for term in terms)
        return found

    def tied(self, sizes: Sizes, changes: Mapping[Symbol, int] | None = None) -> Sizes:
        """The nearest sizes in which each symbol has one value that is allowed, and each sum adds up."""
        values = {name: each.nearest(each.of(sizes)) for name, each in self._all.items()}
        found = self._spread(values | {symbol.name: size for symbol, size in (changes or {}).items()})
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
        free = ((slot, span) for slot, span in (spans | self._limited_sums).items() if self._declared(slot) is None)
        return all(low <= sizes[name][axis] <= high for (name, axis), (low, high) in free)


def _terms(text: str | None) -> Sequence[str]:
    return [term.strip() for term in (text or "").split("+")]
