"""Attribute values: int, float, bool, str, DType, the classes here, and tuples of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from graphcheck.ir.dtypes import Array, DType, as_array

Dims: TypeAlias = tuple[int | None, ...]
Shape: TypeAlias = Dims | None
"""None stands for an unknown size, or for an unknown rank."""

Attrs: TypeAlias = Mapping[str, Any]


def shape_text(shape: Shape) -> str:
    return "[...]" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


@dataclass(frozen=True, slots=True)
class ShapeAttr:
    """A shape as an attribute, which a file tells apart from a list of integers."""

    dims: Shape

    def __repr__(self) -> str:
        return shape_text(self.dims)


@dataclass(frozen=True, slots=True, eq=False)
class Literal:
    """A constant tensor. Its array is read-only, so graphs share it."""

    array: Array
    dtype: DType
    wire: bytes | None = None
    """How a file spelt it, where that was not as raw bytes."""

    @staticmethod
    def of(value: object, dtype: DType | None = None) -> "Literal":
        array = as_array(value, dtype).view()
        array.flags.writeable = False
        return Literal(array, dtype or DType.of(array.dtype))

    def __eq__(self, other: object) -> bool:
        """Equal bit for bit: 0.0 is not -0.0, and a NaN is itself."""
        return isinstance(other, Literal) and self.dtype is other.dtype and identical(self.array, other.array)

    def __hash__(self) -> int:
        return hash((self.dtype, self.array.shape, *map(str, self.array.flat[:8].tolist())))

    def __repr__(self) -> str:
        return f"{self.dtype}{shape_text(self.array.shape)}"


def identical(a: Array, b: Array) -> bool:
    if a is b:
        return True
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.kind == "O":
        return bool(np.array_equal(a, b))
    bits = f"u{min(a.itemsize, 8)}"
    return np.array_equal(np.ascontiguousarray(a).view(bits), np.ascontiguousarray(b).view(bits))


@dataclass(frozen=True, slots=True)
class FunctionRef:
    name: str
    attrs: Attrs = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Opaque:
    """A value that graphcheck only carries from file to file."""

    wire: bytes
