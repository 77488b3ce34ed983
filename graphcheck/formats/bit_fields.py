"""Codes of fewer than eight bits, packed into bytes along the last axis with the first in the lowest bits."""

from functools import reduce
from typing import Any

import numpy as np

from graphcheck.ir import Array


def unpack(data: Array, bits: int, dtype: np.dtype[Any]) -> Array:
    """As int8 or uint8. Each field is shifted to the top of a byte and back, which extends its sign."""
    fields = data[..., None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.asarray(fields.view(dtype) >> (8 - bits)).reshape(*data.shape[:-1], -1)


def pack(codes: Array, bits: int, size: int) -> Array:
    """Into `size` bytes, filled up with zeros."""
    fields = np.zeros((*codes.shape[:-1], size * 8 // bits), np.uint8)
    fields[..., : codes.shape[-1]] = codes.astype(np.int16) & (2**bits - 1)
    return np.asarray(reduce(np.bitwise_or, (fields[..., at :: 8 // bits] << at * bits for at in range(8 // bits))))
