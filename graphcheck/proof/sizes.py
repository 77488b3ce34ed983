"""Sizes that depend on a model's free dimensions. Equal ones are equal whatever those are."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeAlias

from graphcheck.proof.refusals import require

_SUM, _QUOTIENT, _BROADCAST = "sum", "quotient", "broadcast"
_TYPICAL = 1009
_MOST_SUMMANDS = 32
_MOST_WRITTEN = 1000


class _Factor(NamedTuple):
    kind: str
    of: Hashable
    least: int | None
    """None if it could be negative."""
    magnitude: int
    """What it could come to if each free size were 1."""
    written: int = 1
    """How long it would be on paper, which is what comparing it costs."""


_Powers: TypeAlias = frozenset[tuple[_Factor, int]]
_ONE: _Powers = frozenset()


@dataclass(frozen=True, slots=True)
class Free:
    """A whole number times a product of unknown factors. A sum is one such factor, so that it can be divided out."""

    times: int
    powers: _Powers

    def __mul__(self, other: "Size") -> "Size":
        times, powers = _split(other)
        return _product(self.times * times, Counter(dict(self.powers)) + Counter(dict(powers)))

    def __add__(self, other: "Size") -> "Size":
        summands = _summands(self)
        summands.update(_summands(other))
        return _sum(summands)

    def __sub__(self, other: "Size") -> "Size":
        return self + other * -1

    def __rsub__(self, other: int) -> "Size":
        return self * -1 + other

    __rmul__, __radd__ = __mul__, __add__


Size: TypeAlias = int | Free
Sizes: TypeAlias = tuple[Size, ...]


def _split(size: Size) -> tuple[int, _Powers]:
    return (size.times, size.powers) if isinstance(size, Free) else (int(size), _ONE)


def _product(times: int, powers: Counter[_Factor]) -> Size:
    return Free(times, frozenset(powers.items())) if times and powers else times


def _factor(kind: str, of: Hashable, least: int | None, magnitude: int, parts: Iterable[Size] = ()) -> Free:
    written = 1 + sum(factor.written for part in parts for factor, _ in _split(part)[1])
    require(written <= _MOST_WRITTEN)
    return Free(1, frozenset({(_Factor(kind, of, least, magnitude, written), 1)}))


def _summands(size: Size) -> Counter[_Powers]:
    """With every product of sums multiplied out."""
    times, powers = _split(size)
    found = Counter({frozenset(each for each in powers if each[0].kind != _SUM): times})
    for factor in (factor for factor, power in powers if factor.kind == _SUM for _ in range(power)):
        assert isinstance(factor.of, frozenset)
        earlier, found = found, Counter()
        for (ours, a), (theirs, b) in ((one, other) for one in earlier.items() for other in factor.of):
            found[frozenset((Counter(dict(ours)) + Counter(dict(theirs))).items())] += a * b
        require(len(found) <= _MOST_SUMMANDS)
    return found


def _sum(summands: Counter[_Powers]) -> Size:
    kept = [(Counter(dict(powers)), times) for powers, times in summands.items() if times]
    if len(kept) < 2:
        return _product(kept[0][1], kept[0][0]) if kept else 0
    common, divisor = reduce(Counter.__and__, (powers for powers, _ in kept)), math.gcd(*(times for _, times in kept))
    rest = frozenset((frozenset((powers - common).items()), times // divisor) for powers, times in kept)
    parts = [Free(times, powers) if powers else times for powers, times in rest]
    bounds = [part if isinstance(part, int) else least(part) for part in parts]
    lowest = -1 if None in bounds else sum(filter(None, bounds))
    whole = _factor(_SUM, rest, None if lowest < 0 else lowest, sum(map(magnitude, parts)), parts)
    return whole * _product(divisor, common)


def free(name: Hashable, *, may_be_zero: bool = False) -> Free:
    """The sizes of inputs count as positive. One that an op chooses, such as a number of boxes, may well be zero."""
    return _factor("", name, 1 - may_be_zero, 1)


def least(size: Size) -> int | None:
    """None if it could be negative."""
    times, powers = _split(size)
    bounds = [None if factor.least is None else factor.least**power for factor, power in powers]
    return None if times < 0 or None in bounds else times * math.prod(each or 0 for each in bounds)


def may_be_zero(size: Size) -> bool:
    return not least(size) if isinstance(size, Free) else size == 0


def is_count(size: Size) -> bool:
    return least(size) is not None


def magnitude(size: Size) -> int:
    times, powers = _split(size)
    return abs(times) * math.prod(int(factor.magnitude**power) for factor, power in powers)


def product(sizes: Iterable[Size]) -> Size:
    found: Size = 1
    for size in sizes:
        found = found * size
    return found


def divided(size: Size, by: Size) -> Size | None:
    """If that leaves nothing over."""
    if isinstance(size, int) and isinstance(by, int):
        return size // by if by and size % by == 0 else None
    (a, ours), (b, theirs) = _split(size), _split(by)
    whole, part = Counter(dict(ours)), Counter(dict(theirs))
    return _product(a // b, whole - part) if b and a % b == 0 and (part <= whole or not a) else None


def floor_divided(size: Size, by: Size) -> Size:
    if (exact := divided(size, by)) is not None and not may_be_zero(by):
        return exact
    require(isinstance(by, int) and by > 0)
    if isinstance(size, int) and isinstance(by, int):
        return size // by
    assert isinstance(by, int)
    lowest = least(size)
    return _factor(_QUOTIENT, (size, by), lowest and lowest // by, magnitude(size) // by + 1, [size])


def broadcast(a: Size, b: Size) -> Size:
    """What two sizes broadcast to, if they do at all."""
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    if isinstance(a, int) or isinstance(b, int):
        require(isinstance(a, Free) or isinstance(b, Free))
        return a if isinstance(a, int) else b
    either = _alternatives(a) | _alternatives(b)
    return _factor(_BROADCAST, either, min(least(a) or 0, least(b) or 0), max(map(magnitude, either)), either)


def _alternatives(size: Free) -> frozenset[Free]:
    (factor, power), *others = size.powers
    is_one = factor.kind == _BROADCAST and size.times == power == 1 and not others
    return factor.of if is_one and isinstance(factor.of, frozenset) else frozenset({size})


def typical(size: Size) -> int:
    """A number to sort by. A multiple of a size is never sorted below it."""
    return size.times * int(_TYPICAL ** sum(power for _, power in size.powers)) if isinstance(size, Free) else size


def fixed(sizes: Iterable[Size]) -> tuple[int, ...]:
    listed = tuple(sizes)
    numbers = tuple(size for size in listed if isinstance(size, int))
    require(len(numbers) == len(listed))
    return numbers
