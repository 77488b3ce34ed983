"""Reading operands as TensorFlow's kernels do."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, Dims, shape_text
from graphcheck.ir.dtypes import BFLOAT16
from graphcheck.ops.registry import require
from graphcheck.ops.static import Static, Unknown

_HALVES = (np.dtype(np.float16), BFLOAT16)


def outline(array: Array) -> Static:
    """An operand as a shape rule sees it, so that a kernel can leave its checks to the rule."""
    return Static(None, array.shape, array)


def scalar_of(operand: Array, what: str) -> Any:
    require(operand.size == 1 and operand.ndim <= 1, f"{what} must be a scalar")
    return operand.item()


def vector_of(operand: Array, what: str) -> list[Any]:
    require(operand.ndim == 1, f"{what} must be a vector")
    return list(operand.tolist())


def known_int(operand: Static) -> int | None:
    return None if operand.value is None else int(scalar_of(operand.value, "a size or an axis"))


def sizes_in(shape: Static) -> Dims:
    """The shape that a vector spells out."""
    require(shape.shape is None or shape.rank <= 1, "the shape must be a vector")
    sizes = shape.ints
    require(all(size is None or size >= 0 for size in sizes), f"the shape {shape_text(sizes)} has a negative size")
    return sizes


def dims_of_rank(x: Static, rank: int, what: str = "the input") -> Dims:
    """The sizes of a tensor that must have this rank."""
    require(x.shape is None or x.rank == rank, f"{what} must have rank {rank}")
    return (None,) * rank if x.shape is None else x.shape


def dims_of_least_rank(x: Static, rank: int, what: str = "the input") -> Dims:
    require(x.rank >= rank, f"{what} must have rank {rank} or more")
    return x.dims


def first_known(*sizes: int | None) -> int:
    for size in sizes:
        if size is not None:
            return size
    raise Unknown


def total(*sizes: int | None) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def with_size(dims: Dims, axis: int, *sizes: int | None) -> Dims:
    """`dims` with one axis replaced by any number of others."""
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


def check_indices(indices: Array, limit: int, what: str = "an index") -> None:
    """TensorFlow does not count from the end, as NumPy would."""
    if indices.size:
        low, high = indices.min(), indices.max()
        require(low >= 0 and high < limit, f"{what} is {low if low < 0 else high}, outside [0, {limit})")


def zeros(shape: Any, dtype: np.dtype[Any]) -> Array:
    """The zero of strings is the empty one."""
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def window(starts: Iterable[Any], sizes: Iterable[Any]) -> Any:
    """The index of a block. It gives an array even at rank 0."""
    return (*(slice(start, start + size) for start, size in zip(starts, sizes, strict=False)), ...)


def at_least_single(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in _HALVES else x


def rounding_once(kernel: Callable[..., Computed]) -> Callable[..., Computed]:
    """Makes a kernel compute 16-bit floats in float32, and give the type of its first operand."""

    @functools.wraps(kernel)
    def widened(*operands: Array, **attrs: Any) -> Computed:
        return np.asarray(kernel(*map(at_least_single, operands), **attrs)).astype(operands[0].dtype, copy=False)

    return widened
