"""Small statistics that the checks share."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import numpy as np

from graphcheck import cores, working
from graphcheck.ir import Array, is_float
from graphcheck.verify.policy import POLICY

_SAMPLED = 4096
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def for_each(work: Callable[[str], Array], tensors: Iterable[str], values: Mapping[str, Array]) -> dict[str, Array]:
    """`work` done once on each tensor, on all cores if their `values` are large."""
    names = list(dict.fromkeys(tensors))
    results = cores.spread(lambda name: working.keep(work(name)), names, (values[name].size for name in names))
    return dict(zip(names, results, strict=True))


def is_real(array: Array) -> bool:
    return is_float(array.dtype) or array.dtype.kind == "c"


def _digest(item: object) -> int:
    """Of 48 bits, which a float64 holds."""
    content = item if isinstance(item, bytes) else item.encode() if isinstance(item, str) else pickle.dumps(item)
    return int.from_bytes(hashlib.blake2s(content, digest_size=6).digest())


def as_numbers(array: Array) -> Array:
    """An array that arithmetic is safe on: at least float32, with a complex number as its two parts."""
    if array.dtype.kind in "OSU":
        return np.array([_digest(item) for item in array.flat], np.float64).reshape(array.shape)
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype == np.float16:
        return np.asarray(_HALVES.take(array.view(np.uint16), mode="wrap"))  # Three times as fast as a cast.
    return array.astype(np.float32 if is_float(array.dtype) else np.float64)


def dot(a: Array, b: Array) -> float:
    if a.size <= _SAMPLED:
        return float(a.ravel().astype(np.float64, copy=False).dot(b.ravel()))
    total, x, y = 0.0, a.ravel(), b.ravel()
    for part in cores.stretches(x.shape):
        wide = x[part].astype(np.float64, copy=False)
        total += float(wide.dot(wide if a is b else y[part].astype(np.float64, copy=False)))
    return total


def rms(array: Array) -> float:
    return float(np.sqrt(dot(array, array) / array.size)) if array.size else 0.0


def median(array: Array) -> float:
    """Zero if it is empty. NumPy's own imports numpy.ma, which takes as long as several runs of a small model."""
    ordered = np.sort(array, axis=None)
    return float(ordered[(ordered.size - 1) // 2] / 2 + ordered[ordered.size // 2] / 2) if ordered.size else 0.0


def largest(array: Array) -> float:
    if array.size > cores.STRETCH and array.dtype.kind == "f":
        return float(max(array.max(), -array.min()))
    return float(np.abs(array).max(initial=0))


def ratio(a: float, b: float) -> float:
    return a / b if b else float("inf") if a else 0.0


def finite(array: Array) -> Array:
    """NaN and infinities as zeros."""
    usable = np.isfinite(array)
    return array if usable.all() else np.where(usable, array, 0)


def bulk(values: Array) -> float:
    """The size of a typical element. It is not the RMS, which a mask of -1e9 would own."""
    some = np.abs(values.ravel()[spread_out(values.size, _SAMPLED)])
    some = np.sort(some[some > 0])
    if len(some) and some[-1] > POLICY.mask:
        gaps = np.flatnonzero((some[1:] > POLICY.mask) & (some[1:] / POLICY.mask_gap > some[:-1]))
        some = some[: gaps[0] + 1] if len(gaps) else some
    # For normal values, eight times the first decile is the RMS.
    return min(8 * float(some[len(some) // 10]), 1.5 * float(some[len(some) // 2])) if len(some) else 0.0


def masks(values: Array) -> Array | None:
    """Where finite values are masks, if any are."""
    if not values.size or values.min() > -POLICY.mask:
        return None
    found = values <= -max(POLICY.mask, POLICY.mask_gap * bulk(values))
    if not found.any() and 0 < np.count_nonzero(values) == np.count_nonzero(values == values.min()) < values.size:
        return np.asarray(values != 0)
    return found if found.any() else None


def masked_in_both(expected: Array, got: Array) -> Array:
    """Half precision has no -1e9, so its masks are -1e4, its lowest number or infinite."""
    found = masks(finite(expected))
    return np.asarray(
        (np.isneginf(expected) if found is None else found | np.isneginf(expected)) & (got <= -POLICY.mask)
    )


def unmasked(values: Array) -> Array:
    """Masks, NaN and infinities as zeros."""
    values = finite(values)
    return values if (found := masks(values)) is None else np.where(found, 0, values)


def channel_axes(values: Array) -> list[int]:
    """Where a tensor's channels may be: last, or after the batch."""
    axes = dict.fromkeys([values.ndim - 1, 1])
    return [axis for axis in axes if 0 < axis < values.ndim and 1 < values.shape[axis] < values.size]


def other_axes(values: Array, axis: int) -> tuple[int, ...]:
    return tuple(each for each in range(values.ndim) if each != axis)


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
    a, b = unmasked(a).astype(np.float64), unmasked(b).astype(np.float64)
    return ratio(rms(a - b), rms(a - a.mean())) if a.size else 0.0
