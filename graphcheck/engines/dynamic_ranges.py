"""The grids that kernels choose at run time, when they quantize a float operand themselves."""

from collections.abc import Callable

import numpy as np

from graphcheck.engines.model import Encoding, Held, Values
from graphcheck.ir import Array, Quantization


def quantized_when_read(tensor: str, row_size: Callable[[Array], int], *, symmetric: bool) -> Encoding:
    """Eight bits over the range of each run of `row_size(value)` consecutive elements."""

    def read(values: Values) -> Quantization:
        value = values[tensor]
        size = max(row_size(value), 1)
        # The same rule is also applied to a recurrent op's state, whose rows have another length.
        size = value.shape[-1] if value.size % size else size
        rows = value.astype(np.float64).reshape(-1, size)
        low, high = rows.min(axis=1, initial=0), rows.max(axis=1, initial=0)

        def spread(per_row: Array) -> Array:
            if per_row.size == 1:
                return per_row.reshape(())
            if value.shape[-1:] == (size,):
                return per_row.reshape(*value.shape[:-1], 1)
            return per_row.repeat(size).reshape(value.shape)

        if symmetric:
            return Quantization(spread(np.maximum(-low, high) / 127), 0.0, -127, 127)
        scale = (high - low) / 255
        return Quantization(spread(scale), spread(np.rint(-low / np.where(scale > 0, scale, 1))), 0, 255)

    return Encoding(Held.UNTIL_READ, read, dynamic=True)


def quantized_in_blocks(tensor: str, block: int) -> Encoding:
    """Eight bits around zero for each `block` of elements along the last axis, whose last block may be shorter."""

    def read(values: Values) -> Quantization:
        sizes = np.abs(np.atleast_1d(values[tensor]).astype(np.float32))
        places = np.arange(sizes.shape[-1])
        largest = np.maximum.reduceat(sizes, places[::block], axis=-1)[..., places // block] if sizes.size else sizes
        return Quantization(largest / 127, 0.0, -127, 127)

    return Encoding(Held.UNTIL_READ, read, dynamic=True)
