"""Fast arithmetic along the channels."""

from graphcheck.ir import Array

_LONG_ROW = 512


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
