"""What is known of a tensor before a run, and the pieces that shape rules are made of.

A shape rule takes a `Static` for each input and returns a `Shape`, or a list with one for each output. It may give
a whole `Static` instead, to state a value. Asking for `dims`, `rank` or `const` when they are not known raises
`Unknown`, which leaves the outputs unknown, so a rule need not guard each step. A conflict raises `Refusal`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from graphcheck.ir import Array, Dims, DType, Shape, shape_text
from graphcheck.ops.registry import require

HOLE = -(2**31) + 7
"""Marks the unknown elements of `Static.partial`."""


class Unknown(Exception):
    pass


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    dtype: DType | None = None
    shape: Shape = None
    value: Array | None = None
    partial: Array | None = None
    """An integer tensor of which only some elements are known, such as a shape with a free batch size."""
    held: Shape = None
    """The shape of what a variable's handle or a list holds."""

    @staticmethod
    def of(value: Array, dtype: DType | None = None) -> "Static":
        return Static(dtype or DType.of(value.dtype), value.shape, value)

    @staticmethod
    def of_ints(elements: Iterable[int | None], dtype: DType) -> "Static":
        array = np.array([HOLE if element is None else element for element in elements], dtype.numpy)
        return Static(dtype, array.shape, partial=array) if HOLE in array else Static.of(array, dtype)

    @property
    def dims(self) -> Dims:
        if self.shape is None:
            raise Unknown
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def const(self) -> Array:
        if self.value is None:
            raise Unknown
        return self.value

    @property
    def ints(self) -> Dims:
        """The elements of an integer scalar or vector, None where unknown."""
        known = self.partial if self.value is None else self.value
        if known is not None:
            return tuple(None if element == HOLE else int(element) for element in known.ravel().tolist())
        if self.size is None or self.size > 64:
            raise Unknown
        return (None,) * self.size

    @property
    def size(self) -> int | None:
        return None if self.shape is None else product(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype or '?'}{shape_text(self.shape)}"


def product(sizes: Iterable[int | None]) -> int | None:
    listed = list(sizes)
    known = math.prod(size for size in listed if size is not None)
    return None if known and None in listed else known


def merge_size(a: int | None, b: int | None) -> int | None:
    """Two sizes that must be equal."""
    require(a is None or b is None or a == b, f"the sizes {a} and {b} must be equal")
    return b if a is None else a


def merge_shapes(a: Shape, b: Shape) -> Shape:
    """Two shapes that must be equal."""
    if a is None or b is None:
        return b if a is None else a
    require(len(a) == len(b), f"the shapes {shape_text(a)} and {shape_text(b)} must be equal")
    return tuple(map(merge_size, a, b))


def common_shape(a: Shape, b: Shape) -> Shape:
    """What holds for a tensor that has one shape or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def fits(shape: Shape, actual: tuple[int, ...]) -> bool:
    return shape is None or common_shape(shape, actual) == shape


def broadcast_dims(*shapes: Dims) -> Dims:
    result: list[int | None] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        wide = set(sizes) - {1, None}
        require(len(wide) <= 1, f"the shapes {' and '.join(map(shape_text, shapes))} do not broadcast")
        result.append(wide.pop() if wide else None if None in sizes else 1)
    return tuple(reversed(result))


def normal_axis(axis: int | Array, rank: int) -> int:
    index = int(np.asarray(axis).item())
    require(-rank <= index < rank, f"the axis {index} is out of range for rank {rank}")
    return index % rank


def same_as_input(x: Static, *others: Static) -> Shape:
    return x.shape


def broadcast(*inputs: Static) -> Shape:
    return broadcast_dims(*(each.dims for each in inputs))


def scalar(*inputs: Static) -> Shape:
    """Every output is a scalar."""
    return ()


def unknown(*inputs: Static) -> Shape:
    return None
