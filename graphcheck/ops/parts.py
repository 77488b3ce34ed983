"""Large array work cut into parts, which fit in the cache and are shared among the cores."""

import math
from collections.abc import Callable

import numpy as np

from graphcheck import cores
from graphcheck.ir import Array, Computed

_MOST_PARTS = 8
_PRODUCTS_IN_A_PART = 5_000_000
"""Fewer take less time than it takes to wake another thread."""
_NARROWEST_PART = 96
"""BLAS repacks the other operand for each part, which only pays over enough rows or columns."""
_BLOCK = 2**17


def cuts(length: int, most: float) -> list[slice]:
    """Even parts of an axis. Their number is a power of two, as that of the cores usually is."""
    count = 2 ** int(math.log2(max(min(most, length, _MOST_PARTS), 1)))
    return [slice(length * index // count, length * (index + 1) // count) for index in range(count)]


def multiply(a: Array, b: Array, out: Array | None = None) -> Computed:
    """a @ b, for matrices or stacks of them."""
    worth = a.size * b.shape[-1] // _PRODUCTS_IN_A_PART
    if worth < 2 or a.shape[-1] != b.shape[-2]:
        return np.matmul(a, b, out=out)
    rows, columns = a.shape[-2], b.shape[-1]
    if out is None:
        out = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), np.result_type(a, b))
    # Parts of the columns share the cache lines of the result, so rows are preferred.
    if 2 * rows >= columns:
        parts = [(a[..., cut, :], b, out[..., cut, :]) for cut in cuts(rows, min(worth, rows / _NARROWEST_PART))]
    else:
        parts = [(a, b[..., cut], out[..., cut]) for cut in cuts(columns, min(worth, columns / _NARROWEST_PART / 2))]
    cores.spread(lambda part: np.matmul(*part), parts)
    return out


def bands(matrix: Array) -> list[slice]:
    """Rows enough to fill the cache."""
    height = max(_BLOCK // max(matrix.shape[1], 1), 1)
    return [slice(start, start + height) for start in range(0, len(matrix), height)]


def in_blocks(function: Callable[[Array], Computed], x: Computed) -> Computed:
    """An elementwise function of several steps, a band at a time, so that its temporaries stay in the cache.

    The function may broadcast a scalar over `x`, or a vector along its last axis.
    """
    if np.size(x) < 2 * _BLOCK:
        return function(x)
    matrix = x.reshape(-1, x.shape[-1])
    result = np.empty(matrix.shape, function(matrix[:0]).dtype)
    cores.spread(lambda band: np.copyto(result[band], function(matrix[band])), bands(matrix))
    return result.reshape(x.shape)
