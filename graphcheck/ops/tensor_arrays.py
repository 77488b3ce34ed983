"""TensorArrays, which Switch and Merge loops fill in place. A scalar `flow` only orders the reads and writes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphcheck.ir import Array, DType, Shape, ShapeAttr
from graphcheck.ops.context import Context, boxed
from graphcheck.ops.operands import scalar_of, vector_of
from graphcheck.ops.registry import OPAQUE, Kernel, op, require
from graphcheck.ops.static import Static, merge_shapes, scalar, unknown
from graphcheck.ops.tensor_lists import blank_element, pieces, stacked, stacked_shape


@dataclass
class _TensorArray:
    size: int
    element_shape: Shape
    grows: bool
    clears: bool
    uniform: bool
    elements: dict[int, Array | None] = field(default_factory=dict)
    """None for one that was read and cleared."""

    def write(self, index: int, value: Array) -> None:
        require(index >= 0 and (self.grows or index < self.size), f"the index {index} is outside [0, {self.size})")
        require(index not in self.elements, f"the element {index} is written twice")
        shape = merge_shapes(self.element_shape, value.shape)
        self.element_shape = shape if self.uniform else self.element_shape
        self.elements[index], self.size = value, max(self.size, index + 1)

    def write_all(self, indices: Iterable[int], values: Iterable[Array]) -> None:
        for index, value in zip(indices, values, strict=True):
            self.write(index, np.asarray(value))

    def read(self, index: int, dtype: DType) -> Array:
        require(0 <= index < self.size, f"the index {index} is outside [0, {self.size})")
        value = self.elements[index] if index in self.elements else blank_element(self.element_shape, dtype)
        if value is None:
            raise ValueError(f"the element {index} is read twice, but clear_after_read is set")
        self.elements[index] = None if self.clears else value
        return value


def _create(size: Array, ctx: Context) -> bytes:
    node, count = ctx.node, scalar_of(size, "the size")
    require(count >= 0, "the size is negative")
    key = f"tensor_array/{node.name}/{len(ctx.state)}"
    uniform = node.get("identical_element_shapes", False)
    ctx.state[key] = _TensorArray(
        count, node["element_shape"].dims, node["dynamic_size"], node["clear_after_read"], uniform
    )
    return key.encode()


def _array(handle: Array, ctx: Context) -> _TensorArray:
    array = ctx.state.get(handle.flat[-1].decode())
    if not isinstance(array, _TensorArray):
        raise ValueError("its TensorArray was closed, or belongs to another run")
    return array


def _both_versions(name: str, shape: Callable[..., Any]) -> Callable[[Kernel], Kernel]:
    return op(f"TensorArray{name}V2", f"TensorArray{name}V3", shape=shape, traits={OPAQUE})


@op("TensorArrayV2", shape=lambda size: (2,), traits={OPAQUE})
def tensor_array_v2(size: Array, *, ctx: Context) -> Array:
    return np.array([b"_tensor_arrays", _create(size, ctx)], object)


@op(
    "TensorArrayV3",
    shape=lambda size, *, element_shape: [Static(shape=(), held=element_shape.dims), ()],
    traits={OPAQUE},
)
def tensor_array_v3(size: Array, *, ctx: Context) -> tuple[Array, Array]:
    return boxed(_create(size, ctx)), np.zeros((), np.float32)


@_both_versions("Write", scalar)
def write(handle: Array, index: Array, value: Array, flow: Array, *, ctx: Context) -> Array:
    _array(handle, ctx).write(scalar_of(index, "the index"), value)
    return flow


@_both_versions("Read", lambda handle, index, flow: handle.held)
def read(handle: Array, index: Array, flow: Array, *, dtype: DType, ctx: Context) -> Array:
    return _array(handle, ctx).read(scalar_of(index, "the index"), dtype)


@_both_versions("Scatter", scalar)
def scatter(handle: Array, indices: Array, value: Array, flow: Array, *, ctx: Context) -> Array:
    _array(handle, ctx).write_all(vector_of(indices, "the indices"), (value[row, ...] for row in range(len(value))))
    return flow


def _gather_shape(handle: Static, indices: Static, flow: Static, *, element_shape: ShapeAttr) -> Shape:
    return stacked_shape(indices.size, merge_shapes(handle.held, element_shape.dims))


@_both_versions("Gather", _gather_shape)
def gather(
    handle: Array, indices: Array, flow: Array, *, dtype: DType, element_shape: ShapeAttr, ctx: Context
) -> Array:
    array = _array(handle, ctx)
    array.element_shape = merge_shapes(array.element_shape, element_shape.dims)
    return stacked(
        [array.read(index, dtype) for index in vector_of(indices, "the indices")], array.element_shape, dtype
    )


@_both_versions("Split", scalar)
def split(handle: Array, value: Array, lengths: Array, flow: Array, *, ctx: Context) -> Array:
    array = _array(handle, ctx)
    require(
        len(lengths) == array.size or (array.grows and len(lengths) > array.size), "it needs a length for each element"
    )
    array.write_all(range(len(lengths)), pieces(value, lengths))
    return flow


def _concat_shapes(handle: Static, flow: Static, *, element_shape_except0: ShapeAttr) -> list[Shape]:
    return [stacked_shape(None, element_shape_except0.dims), (None,)]


@_both_versions("Concat", _concat_shapes)
def concat(
    handle: Array, flow: Array, *, dtype: DType, element_shape_except0: ShapeAttr, ctx: Context
) -> tuple[Array, Array]:
    array = _array(handle, ctx)
    parts = [array.read(index, dtype) for index in range(array.size)]
    joined = np.concatenate(parts) if parts else stacked([], element_shape_except0.dims, dtype)
    return joined, np.array([len(part) for part in parts], np.int64)


@_both_versions("Size", scalar)
def size_of(handle: Array, flow: Array, *, ctx: Context) -> Array:
    return np.array(_array(handle, ctx).size, np.int32)


@_both_versions("Close", unknown)
def close(handle: Array, *, ctx: Context) -> None:
    ctx.state[handle.flat[-1].decode()] = None
