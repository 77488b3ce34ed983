"""Choices that are read from bytes. Zeros give the simplest model, and changing a byte gives a similar one."""

import copy
import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from graphcheck.ir import Array

T = TypeVar("T")
_SPLIT_THROWS = 12


class Dice:
    def __init__(self, throws: bytes) -> None:
        self._throws, self._used = throws, 0

    def pick(self, count: int) -> int:
        """An index below `count`. Once the bytes are used up they are read again, each time with another stride."""
        lap, place = divmod(self._used, len(self._throws))
        self._used += 1
        throw = self._throws[place] * (1 + 22 * lap) % 256
        return throw * count // 256 if count <= 256 else (throw * 256 + self.pick(256)) * count // 65536

    def split(self) -> "Dice":
        return Dice(bytes(self.pick(256) for _ in range(_SPLIT_THROWS)))

    def copy(self) -> "Dice":
        return copy.copy(self)

    def choice(self, *options: T) -> T:
        return options[self.pick(len(options))]

    def one_in(self, count: int) -> bool:
        return self.pick(count) == count - 1

    def flag(self) -> bool:
        return self.one_in(2)

    def size(self, low: int = 1, high: int = 4) -> int:
        return low + self.pick(high - low + 1)

    def usually(self, usual: T, *others: T, odds: int = 4) -> T:
        """What an optimiser looks for, or once in `odds` times a near miss."""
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
