"""Equal rows, such as those of padding, are rounded alike. So their errors add up, where others average out."""

import zlib

import numpy as np

from graphcheck.ir import Array

_NARROWEST = 8
"""Narrower rows of codes can be equal by chance, with other values behind them."""
_KINDS = 16
_COMPARED = 64


def _repeated_rows(value: Array) -> tuple[Array, Array]:
    """The places of the rows that have an equal, and a digest of each."""
    if value.ndim < 2 or value.shape[-1] < _NARROWEST or value.size < 2 * value.shape[-1]:
        return np.zeros(0, int), np.zeros(0, np.uint64)
    starts = value.reshape(-1, value.shape[-1])[:, :_COMPARED].astype(np.float32)
    digests = starts.view(np.uint32) @ np.random.default_rng(0).integers(2**63, size=starts.shape[1], dtype=np.uint64)
    _, groups, counts = np.unique(digests, return_inverse=True, return_counts=True)
    # Rows that a Relu has nearly emptied are equal by chance too.
    is_full = 2 * (starts > starts.min(1, keepdims=True)).sum(1) >= _NARROWEST
    places = np.flatnonzero((counts[groups] > 1) & is_full)
    return places, digests[places]


def independent_rows(value: Array) -> int:
    """The number of unlike rows over which errors would average out as well as they do over these."""
    rows = value.size // max(value.shape[-1:] or (1,))
    places, digests = _repeated_rows(value)
    counts = np.unique(digests, return_counts=True)[1]
    return int(rows**2 // (rows - places.size + counts @ counts))


def alike_in_equal_rows(uniform: Array, value: Array, seed: int, name: bytes) -> Array:
    """The draws for a tensor, with one and the same for rows that repeat, on every sample that has this `seed`."""
    places, digests = _repeated_rows(value)
    if not places.size:
        return uniform
    draws = np.random.default_rng([seed, zlib.crc32(name), 1]).random((_KINDS, value.shape[-1]), np.float32)
    rows = uniform.reshape(-1, value.shape[-1])
    rows[places] = draws[(digests >> np.uint64(40)) % np.uint64(_KINDS)]
    return rows.reshape(uniform.shape)
