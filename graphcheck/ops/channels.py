"""What the layers of a network share: the type that they compute in, and fast arithmetic along the channels."""

import numpy as np

from graphcheck.ir import Array, is_float

_LONG_ROW = 512


def at_least_single(x: Array) -> Array:
    """Half-precision layers compute in float32 and round once at the end."""
    return x.astype(np.float32) if x.itemsize == 2 and is_float(x.dtype) else x


def as_rows(x: Array, *vectors: Array) -> tuple[Array, ...]:
    """`x` as a matrix, then each per-channel vector repeated to the length of its rows.

    NumPy broadcasts a short last axis slowly, because its inner loop is only that long.
    """
    repeats = 1
    for size in reversed(x.shape[:-1]):
        if repeats * x.shape[-1] >= _LONG_ROW:
            break
        repeats *= size
    rows = x.reshape(-1 if x.size else 0, repeats * x.shape[-1])
    return (rows, *(vector[None].repeat(repeats, 0).ravel() for vector in vectors))
