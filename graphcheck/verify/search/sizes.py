"""Sizes worth trying: small ones, both sides of each constant that may be a size, and the longest affordable."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from graphcheck.engines.facts import Role
from graphcheck.engines.model import Operation
from graphcheck.records import record
from graphcheck.verify.interface.ends import quoted
from graphcheck.verify.interface.sizes import Sizes, Symbol
from graphcheck.verify.policy import POLICY
from graphcheck.verify.search.aim import Target
from graphcheck.verify.search.hunt import Hunt, Lead

_SAMPLED_TENSORS = 48
_LARGEST_CONSTANT = 2**20
_MOST_CONSTANTS = 8
_COST_OF_A_TURN = 4000
"""In elements: what it costs to run one operation of a loop's body once more."""
_LONGEST = 2100


@record
class Knob:
    """Free sizes that BEFORE only takes if they change together."""

    symbols: tuple[Symbol, ...]
    usual: int
    powers: Sequence[float]
    """With what power of it each of the sampled tensors grows."""

    @property
    def name(self) -> str:
        return self.symbols[0].name

    @property
    def is_batch(self) -> bool:
        return all(axis == 0 for symbol in self.symbols for _, axis in symbol.slots)


class Knobs:
    def __init__(self, hunt: Hunt) -> None:
        self._hunt, self._space, side = hunt, hunt.space, hunt.aim.before.side
        tensors = [name for name in side.activations if name in side.producers]
        self._stride = max(1, len(tensors) // _SAMPLED_TENSORS)
        squares = [each.outputs[0] for each in side.operations if each.role is Role.SOFTMAX][:1]
        self._sampled = list(dict.fromkeys([*side.outputs, *squares, *tensors[:: self._stride]]))

    def _measure(self, sizes: Sizes | None) -> list[float] | None:
        """The work that goes into each sampled tensor, unless BEFORE refuses those sizes."""
        target = self._hunt.aim.before
        if sizes is None or (values := self._hunt.peek(target, self._space.draw(sizes), self._sampled)) is None:
            return None
        turns = {name: len(values[name]) for name in values if target.side.layout.has_turns(name)}
        return [
            max(values[name].size, 1) + _COST_OF_A_TURN * turns.get(name, 0) if name in values else 1
            for name in self._sampled
        ]

    @cached_property
    def _usual_work(self) -> list[float] | None:
        return self._measure(self._space.sizes)

    @cached_property
    def all(self) -> list[Knob]:
        """Those of a row first."""
        found, symbols, sizes = list[Knob](), self._space.symbols, self._space.sizes
        for symbol in symbols:
            if any(symbol in knob.symbols for knob in found):
                continue
            alike = [each for each in symbols if each.of(sizes) == symbol.of(sizes)]
            in_line = [each for each in alike if each.slots[0][1] == symbol.slots[0][1]]
            groups = dict.fromkeys(map(tuple, ([symbol], in_line, alike)))
            found += filter(None, [next(filter(None, map(self._knob, groups)), None)])
        return sorted(found, key=lambda knob: knob.is_batch)

    def _knob(self, symbols: tuple[Symbol, ...]) -> Knob | None:
        """It is tried at a size other than 1, which would be broadcast."""
        usual = symbols[0].of(self._space.sizes)
        for size in (each for each in dict.fromkeys((2 * usual, usual + 1, usual - 1)) if each > 1 and usual):
            work = self._measure(self._space.resized(self._space.sizes, dict.fromkeys(symbols, size)))
            if work and self._usual_work:
                growth = np.log(np.divide(work, self._usual_work)) / math.log(size / usual)
                return Knob(symbols, usual, np.ceil(growth - 0.3).clip(0, 3).tolist())
        return None

    def turned(self, sizes: Sizes, knob: Knob, size: int) -> Sizes | None:
        return self._space.resized(sizes, dict.fromkeys(knob.symbols, size))

    def cost(self, sizes: Sizes) -> float:
        """About how many elements a run computes."""
        work = np.array(self._usual_work or [0.0], np.float64)
        for knob in self.all:
            work = work * (max(knob.symbols[0].of(sizes), 1) / knob.usual) ** np.array(knob.powers)
        return float(work.sum()) * self._stride

    def alone(self, knob: Knob, size: int) -> Sizes | None:
        """A long row comes in a small batch."""
        sizes = self.turned(self._space.sizes, knob, size)
        for other in (each for each in self.all if each.is_batch and each != knob and size > 4 * knob.usual):
            sizes = sizes and (self.turned(sizes, other, 1) or sizes)
        return sizes

    @property
    def cheap(self) -> float:
        return max(POLICY.cheap_run, 4 * self.cost(self._space.sizes))

    def strides(self, knob: Knob) -> list[int]:
        """How many of its steps make one step of a tensor that a region reads, where that is more than one."""
        target, sizes = self._hunt.aim.before, self._space.sizes
        read = [name for each in target.changed.values() for name in each.inputs if name in target.side.producers]
        longest, tensors = self.longest(knob), list(dict.fromkeys(read))[:_SAMPLED_TENSORS]
        if not tensors or longest == knob.usual or (longer := self.alone(knob, longest)) is None:
            return []
        short, long = (self._hunt.peek(target, self._space.draw(each), tensors) or {} for each in (sizes, longer))
        growths = (
            (longest - knob.usual) / (new - old)
            for name in short.keys() & long.keys()
            for old, new in zip(short[name].shape, long[name].shape, strict=False)
            if new > old
        )
        return sorted({math.ceil(each * 1.1) for each in growths if each > 1.5})[:2]

    def longest(self, knob: Knob) -> int:
        """A multiple of the usual size, since a model may take only those."""
        size = knob.usual
        for factor in (2, 1.5, 1.2):
            while (longer := math.ceil(size * factor / knob.usual) * knob.usual) <= max(_LONGEST, 8 * knob.usual):
                if (sizes := self.alone(knob, longer)) is None or self.cost(sizes) > self.cheap:
                    break
                size = longer
        return size

    def roomy(self, name: str, elements: int, *, batch_first: bool = True) -> Sizes:
        """Sizes at which an input holds up to that many elements, as far as that is cheap and BEFORE takes them."""
        sizes = self._space.sizes
        own = [knob for knob in self.all if any(slot[0] == name for each in knob.symbols for slot in each.slots)]
        for knob in own[::-1] if batch_first else own:
            grown = sizes
            while math.prod(grown[name]) < elements:
                doubled = self.turned(grown, knob, 2 * knob.symbols[0].of(grown))
                if doubled is None or self.cost(doubled) > self.cheap:
                    break
                grown = doubled
            sizes = grown if grown is not sizes and self._measure(grown) else sizes
        return sizes


def _numbers_in(target: Target, operation: Operation) -> Iterator[int]:
    side = target.side
    stored = [side.stored[name] for each in operation.inputs if (name := side.conversions(each)[-1]) in side.stored]
    is_about_sizes = not any(each in side.follows_values for each in operation.inputs)
    for value in stored:
        if value.size <= 8 and (value.dtype.kind in "iu" or (is_about_sizes and value.dtype.kind == "f")):
            yield from (abs(int(each)) for each in value.ravel() if np.isfinite(each))
        yield from value.shape if operation.role in (Role.MOVE, Role.LOOKUP) or is_about_sizes else ()
    for attribute in operation.attrs.values():
        items = attribute if isinstance(attribute, tuple | list) and len(attribute) <= 8 else [attribute]
        yield from (abs(each) for each in items if type(each) is int and operation.role is not Role.CONVERT)


def size_like_constants(hunt: Hunt) -> tuple[list[int], list[int]]:
    """Those that only one model has, and then the others, those of the regions first."""

    def numbers(target: Target, operations: Sequence[Operation]) -> dict[int, None]:
        found = (each for operation in operations for each in _numbers_in(target, operation))
        return dict.fromkeys(each for each in found if 1 < each <= _LARGEST_CONSTANT)

    ours, theirs = (numbers(target, target.side.operations) for target in hunt.aim)
    changed = [each for target in hunt.aim for each in numbers(target, list(target.changed.values()))]
    ranked = dict.fromkeys([*sorted(changed, reverse=True), *sorted(ours | theirs, reverse=True)])
    lone = [each for each in ranked if (each in ours) != (each in theirs)]
    in_code = (each for target in hunt.aim for each in target.side.model.discovery.sizes_compared())
    lone = list(dict.fromkeys([*(each for each in in_code if each <= _LARGEST_CONSTANT), *lone]))
    return lone, [each for each in ranked if each not in lone]


def other_ranks(hunt: Hunt) -> Iterator[Lead]:
    """Inputs that declare no rank get one more axis, on which an axis counted from the other end is another."""
    sizes, names = hunt.space.sizes, hunt.space.unranked
    for group in dict.fromkeys([tuple(names), *((name,) for name in names)] if names else ()):
        for axis in (1, 0):
            grown = {name: (*sizes[name][:axis], 3, *sizes[name][axis:]) for name in group}
            point = hunt.space.draw(sizes | grown)
            yield Lead(f"one more axis for {quoted(group)}", point, plausible=True, lenient=True)


def has_python(hunt: Hunt) -> bool:
    return any(target.side.model.is_code for target in hunt.aim)


def sides_together(hunt: Hunt, knobs: Knobs) -> Iterator[Lead]:
    """Python code may ask something of both sides of a picture."""
    sides = [knob for knob in knobs.all if not knob.is_batch]
    lone = size_like_constants(hunt)[0][:_MOST_CONSTANTS] if len(sides) > 1 and has_python(hunt) else ()
    for size in (each + step for each in lone for step in (1, 0)):
        sizes = knobs.alone(sides[0], size)
        for knob in sides[1:]:
            sizes = sizes and knobs.turned(sizes, knob, size)
        if sizes and knobs.cost(sizes) <= max(POLICY.costly_run, 2 * knobs.cheap):
            yield Lead(f"{quoted(each.name for each in sides)} of {size}", hunt.space.draw(sizes), plausible=True)


def other_sizes(hunt: Hunt, knobs: Knobs, knob: Knob) -> Iterator[Lead]:
    lone, shared = (each[:_MOST_CONSTANTS] for each in size_like_constants(hunt))
    costly = max(POLICY.costly_run * max(1, hunt.tries / POLICY.search_tries), 2 * knobs.cheap)
    stated = [end for symbol in knob.symbols for end in symbol.stated or ()]
    # A limit on a position is only passed by the step after the next, and one behind a stride far later.
    strides = [1, *(knobs.strides(knob) if lone else ())]
    past = [each + 2 if by == 1 else (each + 2) * by + knob.usual for each in lone[:3] for by in strides]
    # Python code often has a way of its own for one row.
    telling = [*[1] * has_python(hunt), *stated[1:2], *past]
    wanted = [*telling, knobs.longest(knob), 1, 3, 2, *stated[:1], *(each + 1 for each in (*lone, *shared)), 0]
    wanted += [*(each + step for each in lone for step in (0, -1)), 5, 8, 7, 4, 6, 9, 16, 17]
    wanted += [each + step for each in shared for step in (0, -1)]
    # A constant is far more likely to limit a row than the number of rows.
    is_likely = not knob.is_batch or all(each.is_batch for each in knobs.all)
    for size in dict.fromkeys(wanted):
        if size == knob.usual or (sizes := knobs.alone(knob, size)) is None:
            continue
        if knobs.cost(sizes) <= (costly if size in stated or (is_likely and size in past) else knobs.cheap):
            is_lenient = not (size or 0 in stated)
            yield Lead(f"{knob.name!r} of {size}", hunt.space.draw(sizes), plausible=True, lenient=is_lenient)
        elif size in stated:
            hunt.beyond[f"{knob.name!r} of {size}, which takes a larger --search"] = None
