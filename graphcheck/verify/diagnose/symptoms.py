"""What a difference looks like, where that is plain."""

from itertools import islice, permutations

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.measures import channel_axes, dot, other_axes, rms

_EXPLAINED = 0.35
"""A description is given if what it leaves of the error is less than this share."""


def looks_like(expected: Array, got: Array) -> str:
    if not (np.isfinite(got) == np.isfinite(expected)).all():
        return "NaN or infinity in only one of the models"
    usable = np.isfinite(expected)
    expected, got = (np.where(usable, each, 0).astype(np.float64) for each in (expected, got))
    if expected.size < 2 or not rms(got - expected):
        return ""
    tests = (_factor, _offset, _transposition, _saturation, _one_channel, _borders, _per_channel)
    return next((found for test in tests if (found := test(expected, got))), "")


def _explains(prediction: Array, expected: Array, got: Array) -> bool:
    return rms(got - prediction) < _EXPLAINED * rms(got - expected)


def _factor(expected: Array, got: Array) -> str:
    factor = dot(expected, got) / (dot(expected, expected) or 1)
    digits = 3 + max(0, -int(np.log10(abs(factor - 1) or 1)))
    return f"a constant factor of {factor:.{digits}g}" if _explains(factor * expected, expected, got) else ""


def _offset(expected: Array, got: Array) -> str:
    offset = (got - expected).mean()
    return f"a constant offset of {offset:.4g}" if _explains(expected + offset, expected, got) else ""


def _transposition(expected: Array, got: Array) -> str:
    for axes in islice(permutations(range(expected.ndim)), 1, 120):
        if _explains(expected.transpose(axes).reshape(got.shape), expected, got):
            return f"a transposition with the axes {list(axes)}"
    return ""


def _saturation(expected: Array, got: Array) -> str:
    for name, clipped, whole in (("AFTER", got, expected), ("BEFORE", expected, got)):
        low, high = clipped.min(), clipped.max()
        if low < high and rms(np.clip(whole, low, high) - clipped) < _EXPLAINED * rms(got - expected):
            cut = [
                f"{word} {end:.4g}"
                for word, end, hit in (("below", low, whole.min() < low), ("above", high, whole.max() > high))
                if hit
            ]
            return f"saturation: {name} cuts off values {' and '.join(cut)}"
    return ""


def _over_others(values: Array, axis: int) -> Array:
    return np.asarray(values.sum(other_axes(values, axis), keepdims=True))


def _one_channel(expected: Array, got: Array) -> str:
    for axis in channel_axes(expected):
        squares = _over_others(np.square(got - expected), axis).ravel()
        if squares.max() > (1 - _EXPLAINED**2) * squares.sum():
            return f"one channel: index {squares.argmax()} of axis {axis}"
    return ""


def _borders(expected: Array, got: Array) -> str:
    squares = np.square(got - expected)
    for spatial in ((1, 2), (2, 3)) if expected.ndim == 4 else ():
        for width in (1, 2, 3):
            inner = squares[tuple(slice(width, -width) if axis in spatial else slice(None) for axis in range(4))]
            if inner.size and inner.mean() < 0.02 * squares.mean():
                return f"the borders only: the outer {width} of axes {spatial[0]} and {spatial[1]}"
    return ""


def _per_channel(expected: Array, got: Array) -> str:
    for axis in channel_axes(expected):
        count = expected.size / expected.shape[axis]
        if count < 4:
            continue
        if _explains(expected + _over_others(got - expected, axis) / count, expected, got):
            return f"an offset for each channel of axis {axis}, like a wrong or missing bias"
        factors = _over_others(expected * got, axis) / np.maximum(_over_others(expected * expected, axis), 1e-300)
        if _explains(expected * factors, expected, got):
            return f"a factor for each channel of axis {axis}"
    return ""
