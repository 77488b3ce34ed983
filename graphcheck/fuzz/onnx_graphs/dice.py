"""Choices that are read from bytes. Zeros give the simplest model, and changing a byte gives a similar one."""

import copy
import zlib
from collections.abc import Sequence
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from graphcheck.fuzz.onnx_graphs.hints import ops_named_in
from graphcheck.ir import Array

T = TypeVar("T")
_SPLIT_THROWS = 12


def _ops_of(option: object) -> frozenset[str]:
    if isinstance(option, FunctionType):
        return _ops_of_function(option)
    if type(option) is tuple:
        return frozenset[str]().union(*map(_ops_of, option))
    return frozenset([option]) if isinstance(option, str) else frozenset()


@cache
def _ops_of_function(function: FunctionType) -> frozenset[str]:
    return frozenset[str]().union(*ops_named_in(function, depth=3))


class Dice:
    def __init__(self, throws: bytes, wanted: frozenset[str] = frozenset()) -> None:
        """Among ops, or functions that add ops, it chooses those that have to do with the `wanted` ones."""
        self._throws, self._used, self.wanted = throws, 0, wanted

    def pick(self, count: int) -> int:
        """An index below `count`. Once the bytes are used up they are read again, each time with another stride."""
        lap, place = divmod(self._used, len(self._throws))
        self._used += 1
        throw = self._throws[place] * (1 + 22 * lap) % 256
        return throw * count // 256 if count <= 256 else (throw * 256 + self.pick(256)) * count // 65536

    def split(self, wanted: frozenset[str] | None = None) -> "Dice":
        return Dice(bytes(self.pick(256) for _ in range(_SPLIT_THROWS)), wanted or self.wanted)

    def copy(self) -> "Dice":
        return copy.copy(self)

    def choice(self, *options: T) -> T:
        suited = self._suited(options) or options
        return suited[self.pick(len(suited))]

    def _suited(self, options: Sequence[T]) -> list[T]:
        """Each the more often, the more of the wanted ops it has."""
        return [each for each in options for _ in range(len(_ops_of(each) & self.wanted) ** 2)] if self.wanted else []

    def one_in(self, count: int) -> bool:
        return self.pick(count) == count - 1

    def flag(self) -> bool:
        return self.one_in(2)

    def size(self, low: int = 1, high: int = 4) -> int:
        return low + self.pick(high - low + 1)

    def usually(self, usual: T, *others: T, odds: int = 4) -> T:
        """What an optimiser looks for, or once in `odds` times a near miss."""
        if (suited := self._suited(others)) and not self._suited([usual]):
            return suited[self.pick(len(suited))]
        return (usual, *others)[max(self.pick(odds * len(others)) - (odds - 1) * len(others) + 1, 0)]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.pick(len(left))) for _ in items]

    def axis(self, rank: int) -> int:
        return self.spelt(self.pick(rank), rank)

    def spelt(self, axis: int, rank: int) -> int:
        """Counted from either end."""
        return axis % rank - rank * self.one_in(3)

    def axes(self, rank: int, among: Sequence[int] | None = None) -> list[int]:
        chosen = self.shuffled(range(rank) if among is None else among)
        chosen = chosen[: self.usually(1, 2, 2, len(chosen), odds=2)]
        return [self.spelt(axis, rank) for axis in self.usually(sorted(chosen), chosen)]

    def values(self, shape: Sequence[int], dtype: Any, low: float = -2, high: float = 2) -> Array:
        """Uniform numbers with two decimals, which read well in a bug report. Integers include both ends."""
        rng = np.random.default_rng([zlib.crc32(self._throws), self._used])
        self._used += 1
        if np.dtype(dtype).kind == "b":
            return np.asarray(rng.random(tuple(shape)) < 0.5)
        if np.dtype(dtype).kind == "f":
            return np.asarray(rng.uniform(low, high, tuple(shape))).round(2).astype(dtype)[...]
        return np.asarray(rng.integers(int(low), int(high) + 1, tuple(shape))).astype(dtype)
