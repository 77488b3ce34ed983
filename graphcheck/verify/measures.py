"""Small statistics that the checks share."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import numpy as np

from graphcheck import cores
from graphcheck.ir import Array, is_float


def for_each(work: Callable[[str], Array], tensors: Iterable[str], values: Mapping[str, Array]) -> dict[str, Array]:
    """`work` done once on each tensor, on all cores if their `values` are large."""
    names = list(dict.fromkeys(tensors))
    return dict(zip(names, cores.spread(work, names, (values[name].size for name in names)), strict=True))


def is_real(array: Array) -> bool:
    return is_float(array.dtype) or array.dtype.kind == "c"


def as_numbers(array: Array) -> Array:
    """An array that arithmetic is safe on: at least float32, with a complex number as its two parts."""
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.float64)


def dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i->", a.ravel(), b.ravel(), dtype=np.float64))


def rms(array: Array) -> float:
    return float(np.sqrt(dot(array, array) / array.size)) if array.size else 0.0


def median(array: Array) -> float:
    """Zero if it is empty. NumPy's own imports numpy.ma, which takes as long as several runs of a small model."""
    ordered = np.sort(array, axis=None)
    return float(ordered[(ordered.size - 1) // 2] / 2 + ordered[ordered.size // 2] / 2) if ordered.size else 0.0


def largest(array: Array) -> float:
    return float(np.abs(array).max(initial=0))


def ratio(a: float, b: float) -> float:
    return a / b if b else float("inf") if a else 0.0


def finite(array: Array) -> Array:
    """NaN and infinities as zeros."""
    usable = np.isfinite(array)
    return array if usable.all() else np.where(usable, array, 0)


def difference(got: Array, expected: Array) -> Array:
    """Zero where both are the same NaN or infinity, and infinite where only one is."""
    error = np.asarray(got - expected)
    if np.isfinite(error).all():
        return error
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isfinite(error), error, np.inf))


@lru_cache(maxsize=256)
def spread_out(size: int, count: int) -> Array:
    """At most `count` flat positions that do not line up with any axis."""
    positions = np.arange(size) if size <= count else np.arange(count) * 2_654_435_761 % size
    positions.flags.writeable = False
    return positions


def distance(a: Array, b: Array) -> float:
    """How far `b` is from `a`, in units of how much `a`'s own elements differ."""
    a, b = finite(a).astype(np.float64), finite(b).astype(np.float64)
    return ratio(rms(a - b), rms(a - a.mean())) if a.size else 0.0
