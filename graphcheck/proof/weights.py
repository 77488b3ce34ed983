"""Layers with constant weights. Two are one term if their weights differ only by a factor for each output channel."""

from collections.abc import Hashable, Iterator

import numpy as np

from graphcheck.ir import Array
from graphcheck.proof.constants import Constant, tolerance, unit_of
from graphcheck.proof.sizes import Sizes
from graphcheck.proof.terms import Term, Value, table_of

_ROUNDINGS = 4
"""Of a weight and of the one that its channel's factor is read from, as each was scaled and as it is compared."""
_MOST_TRIED = 64
_CHUNK = 2**15
_FIRST_ROWS = 8
_SMALLEST_PIVOT = 1e-15
_TINY = float(np.finfo(np.float32).smallest_normal)


def layer(op: str, x: Value, weights: Constant, settings: Hashable, shape: Sizes) -> tuple[Term, Constant | None]:
    """The term, and the factor of each of its channels. Those are along the last axis of the weights."""
    table, unit = table_of(x), unit_of(x.dtype)
    if weights.array.itemsize < 4:
        weights = Constant(weights.array.astype(np.float32), weights.relative, weights.absolute)
    alike = table.layers.setdefault((op, table.seal(x), settings, weights.array.shape, _signs(weights.array)), [])
    others = table.layers.setdefault((op, table.seal(x), settings, weights.array.shape), [])
    for term in dict.fromkeys([*alike[-_MOST_TRIED:], *others[:_MOST_TRIED]]):
        assert term.weights is not None
        if np.array_equal(term.weights.array[..., :1], weights.array[..., :1]) and _are_equal(term.weights, weights):
            factors = _where_live(weights.array)
            break
        if (factors := _factors(term.weights, weights, unit)) is not None:
            break
    else:
        term, factors = table.term(op, [x], (settings, weights.array.shape, len(others)), x.dtype, shape), None
        term.weights, factors = weights, _where_live(weights.array)
        alike.append(term)
        others.append(term)
    table.risks.append(term)
    return term, factors


def _are_equal(a: Constant, b: Constant) -> bool:
    return a.array is b.array or np.array_equal(a.array, b.array)


def _signs(weights: Array) -> bytes:
    """The same for most weights that match, so that one of very many layers on one input is still found."""
    signs = np.sign(weights[..., 0].flat[:32])
    return bytes((signs * signs[0] > 0).tobytes())


def _pivots(weights: Array) -> tuple[Array, ...]:
    """The index of one weight in each channel that is not small, unless all are."""
    channels = np.arange(weights.shape[-1])
    first = np.unravel_index(np.arange(min(_FIRST_ROWS, weights[..., 0].size)), weights.shape[:-1])
    rows = np.abs(weights[first])
    places = rows.argmax(0)
    if (small := np.flatnonzero(~(rows.max(0) > _SMALLEST_PIVOT))).size:
        places[small] = np.abs(weights[..., small]).reshape(-1, small.size).argmax(0)
    return *np.unravel_index(places, weights.shape[:-1]), channels


def _where_live(weights: Array) -> Constant | None:
    """A channel of zeros would fit any factor, so it always has the factor zero."""
    live = weights[_pivots(weights)] != 0
    return None if live.all() else Constant(live.astype(np.float64))


def _chunks(array: Array) -> Iterator[tuple[slice, ...]]:
    """Each fits the cache."""
    axis = max(range(array.ndim), key=lambda at: abs(array.strides[at]) * (array.shape[at] > 1))
    if (each := array.size // array.shape[axis]) > _CHUNK and array.shape[axis] > 1:
        for at in range(array.shape[axis]):
            for chunk in _chunks(array[(slice(None),) * axis + (slice(at, at + 1),)]):
                yield *chunk[:axis], slice(at, at + 1), *chunk[axis + 1 :]
        return
    for at in range(0, array.shape[axis], step := max(_CHUNK // each, 1)):
        yield tuple(slice(at, at + step) if other == axis else slice(None) for other in range(array.ndim))


def _factors(known: Constant, new: Constant, unit: float) -> Constant | None:
    """Those that turn the known weights into the new ones."""
    at = _pivots(known.array)
    ours, theirs = (each.moved(lambda array: array[at]) for each in (known, new))
    wide = ours.array.astype(np.float64)
    ratios = np.where(wide == 0, 0, theirs.array / wide)
    doubts = np.where(theirs.array == 0, 0, ours.error / np.abs(wide) + theirs.error / np.abs(theirs.array))
    doubt = min(float(np.nan_to_num(doubts).max()), 8 * _ROUNDINGS * unit) + _ROUNDINGS * unit
    narrow = ratios.astype(new.array.dtype)
    for chunk in _chunks(new.array):
        scaled, wanted = known.array[chunk] * narrow[chunk[-1]], new.array[chunk]
        allowed = np.abs(wanted)
        allowed *= 2 * doubt
        allowed += _TINY * unit / unit_of(None)  # An infinite weight matches none, since it is not below that.
        if known.absolute is not None or new.absolute is not None:
            parts = (each.moved(lambda array, chunk=chunk: array[chunk]) for each in (known, new))  # type: ignore[misc]
            first, second = next(parts).times(Constant(narrow[chunk[-1]]), 0), next(parts)
            allowed = allowed + tolerance(first, second, unit, float(np.abs(wanted).max()))
        if not (np.abs(scaled - wanted) < allowed).all():
            return None
    live = wide != 0
    if live.all() and np.ptp(ratios) <= doubt * np.abs(ratios).max():
        return Constant(np.asarray(ratios[0]), doubt)
    return Constant(ratios, doubt, np.where(live, _TINY * unit / unit_of(None) / np.abs(wide), 0))
