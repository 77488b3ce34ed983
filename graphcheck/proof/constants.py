"""Constants, each with a bound on the rounding that computing it may have left, and when two count as the same."""

import hashlib
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from graphcheck.cores import stretches
from graphcheck.ir import Array, DType, is_float

_ORDERS = 2
"""Another tool may have computed a constant in another order, with as many roundings again."""
_MOST_ROUNDINGS = 128
"""However much has cancelled in it, a constant may be off by no more than this many of its largest element's."""
_MASK = 2**13
"""An element beyond this may be a mask's, and widens no other's tolerance."""
_BUCKETS_IN_AN_OCTAVE = 2**14
_MOST_TRIED = 64
_SMALL = 256


def unit_of(dtype: DType | None) -> float:
    """One rounding. Half precision gets no more than float32, since a few of its own would hide real mistakes."""
    return 2.0**-53 if dtype is DType.float64 else 2.0**-24


def largest(array: Array) -> float:
    return float(max(array.max(initial=0), -array.min(initial=0)))


@dataclass(slots=True, eq=False)
class Constant:
    array: Array
    """It may lack length on the axes along which it does not change. Integers may be objects: free sizes."""
    relative: float = 0.0
    absolute: Array | None = None
    """Of the array's shape. Each element may be off by this, plus `relative` times its own size."""
    number: int | None = None
    """Its class, once it has been given one."""

    @property
    def is_exact(self) -> bool:
        return not self.relative and self.absolute is None

    @property
    def error(self) -> Array:
        return np.asarray(self.relative * np.abs(self.array) + (0 if self.absolute is None else self.absolute))

    def is_one(self, unit: float) -> bool:
        """As a factor is that has been taken out of some weights and put back."""
        if self.is_exact or abs(self.array.flat[0] - 1) > _MOST_ROUNDINGS * unit:
            return False
        return bool((np.abs(self.array - 1) <= tolerance(self, Constant(np.ones(())), unit, 1)).all())

    def moved(self, move: Callable[[Array], Array]) -> "Constant":
        """With its elements rearranged."""
        absolute = None if self.absolute is None else np.asarray(move(self.absolute))
        return Constant(np.asarray(move(self.array), self.array.dtype), self.relative, absolute)

    def collapsed(self) -> "Constant":
        """Without length on the axes along which it does not change, and with no axes if that is all of them."""
        array, absolute = self.array, self.absolute
        for axis in (axis for axis, size in enumerate(array.shape) if size > 1 and array.size):
            first, last = (array[(slice(None),) * axis + (end,)] for end in (slice(1), slice(-1, None)))
            if first.flat[0] == last.flat[0] and (array == first).all():
                array, absolute = first, None if absolute is None else absolute.min(axis, keepdims=True)
        if array.size == 1 and array.ndim:
            array, absolute = array.reshape(()), None if absolute is None else absolute.reshape(())
        return self if array is self.array else Constant(array, self.relative, absolute)

    def plus(self, other: "Constant", unit: float) -> "Constant":
        """The errors of the terms stay, however much of the terms cancels."""
        array = np.asarray(self.array + other.array)
        is_exact = self.is_exact and other.is_exact
        return Constant(array, unit, None if is_exact else np.asarray(self.error + other.error))

    def times(self, other: "Constant", unit: float) -> "Constant":
        array = np.asarray(self.array * other.array)
        errors = [a.absolute * np.abs(b.array) for a, b in ((self, other), (other, self)) if a.absolute is not None]
        return Constant(array, self.relative + other.relative + unit, np.asarray(sum(errors)) if errors else None)

    def summed_with(self, other: "Constant", unit: float) -> "Constant":
        """Their product, added up over all axes but the last, without ever being held."""

        def total(a: Array | None, b: Array | None) -> Array:
            if a is None or b is None:
                return np.zeros(())
            axes = list(range(a.ndim))
            return np.asarray(np.einsum(a, axes, np.broadcast_to(b, a.shape), axes, axes[-1:]))

        ours, theirs = np.abs(self.array), np.abs(other.array)
        errors = (self.relative + other.relative + unit) * theirs + (0 if other.absolute is None else other.absolute)
        return Constant(total(self.array, other.array), 0.0, total(ours, errors) + total(self.absolute, theirs))

    def inverse(self, unit: float) -> "Constant":
        array = np.asarray(1 / self.array)
        absolute = None if self.absolute is None else np.asarray(self.absolute * np.abs(array) * np.abs(array))
        return Constant(array, self.relative + unit, absolute)

    def root(self, unit: float) -> "Constant":
        array = np.asarray(np.sqrt(self.array))
        absolute = None if self.absolute is None else np.where(array > 0, self.absolute / (2 * array), 0)
        return Constant(array, self.relative / 2 + unit, absolute)


def tolerance(a: Constant, b: Constant, unit: float, top: float) -> Array:
    """How far apart two constants of one shape may be, whose largest element is `top`."""
    sizes = top if top <= _MASK else np.maximum(np.abs(a.array), largest(np.where(np.abs(a.array) > _MASK, 1, a.array)))
    return np.asarray(np.fmin(_ORDERS * (a.error.astype(np.float64) + b.error), _MOST_ROUNDINGS * unit * sizes))


class Classes:
    """Numbers constants, so that those which differ only by their rounding get the same number."""

    def __init__(self) -> None:
        self._count = 0
        self._exact: dict[Hashable, int] = {}
        self._buckets: dict[Hashable, list[tuple[Constant, bool]]] = {}
        """Each with whether it is the first of its class."""
        self._stored: dict[int | None, Array] = {}

    def number(self, constant: Constant, dtype: DType | None) -> int:
        if constant.number is None:
            short = constant.collapsed()
            is_real = is_float(short.array.dtype)
            short = Constant(_comparable(short.array), short.relative, short.absolute) if is_real else short
            constant.number = self._of_reals(short, dtype) if is_real else self._of_contents(short.array, dtype)
        return constant.number

    def _new(self) -> int:
        self._count += 1
        return self._count

    def _of_contents(self, array: Array, dtype: DType | None) -> int:
        if array.dtype.hasobject or array.size <= _SMALL:
            contents: Hashable = array.tobytes() if array.dtype.kind in "fc" else tuple(array.ravel().tolist())
        else:
            contents = array.dtype, hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
        return self._exact.setdefault((dtype, array.shape, contents), self._new())

    def _of_reals(self, constant: Constant, dtype: DType | None) -> int:
        array, top = constant.array, largest(constant.array)
        if not 0 < top < math.inf:
            return self._of_contents(array, dtype)
        key = (dtype, array.shape, array.tobytes()) if array.size <= _SMALL else None
        if key in self._exact and constant.is_exact:
            return self._exact[key]
        place, unit = math.floor(math.log2(top) * _BUCKETS_IN_AN_OCTAVE), unit_of(dtype)
        near = (self._buckets.get((dtype, array.shape, place + step), [])[-_MOST_TRIED:] for step in (0, -1, 1))
        alike = (
            each
            for bucket in near
            for each in bucket
            if _are_close(each[0], constant, unit, top) and self._may_join(constant, each[0].number)
        )
        match, is_first = next(alike, (None, False))
        number = self._exact.get(key) or (match and match.number) or self._new()
        # One that joins a class may stand for it too, but only one step away, or a class could creep along.
        if match is None or (is_first and match.is_exact and not constant.is_exact):
            constant.number = number
            self._buckets.setdefault((dtype, array.shape, place), []).append((constant, match is None))
        if key:
            self._exact[key] = number
        if constant.is_exact:
            self._stored.setdefault(number, array)
        return number

    def _may_join(self, constant: Constant, number: int | None) -> bool:
        """Two stored constants that differ stay apart, even if a computed one is close to both."""
        stored = self._stored.get(number) if constant.is_exact else None
        return stored is None or stored is constant.array or np.array_equal(stored, constant.array)


def _comparable(array: Array) -> Array:
    """A small one is looked up by its bytes, so it must not matter what it was computed in."""
    return np.asarray(array.astype(np.float64) + 0) if array.size <= _SMALL or array.itemsize < 4 else array


def _are_close(a: Constant, b: Constant, unit: float, top: float) -> bool:
    if abs(float(a.array.flat[-1]) - float(b.array.flat[-1])) > _MOST_ROUNDINGS * unit * top:
        return False
    if a.array is b.array or np.array_equal(a.array, b.array):
        return True
    if a.is_exact and b.is_exact:
        return False
    # Beside a mask, the tolerance depends on all the other elements.
    parts = stretches(a.array.shape) if top <= _MASK else [()]
    pieces = ((a.moved(itemgetter(part)), b.moved(itemgetter(part))) for part in parts)
    return all((np.abs(x.array - y.array) <= tolerance(x, y, unit, top)).all() for x, y in pieces)
