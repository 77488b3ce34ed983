"""TensorLists, which While loops carry as values: each op gives a new list and leaves the old one as it was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphcheck import limits
from graphcheck.ir import Array, DType, Shape, shape_text
from graphcheck.ops.context import boxed
from graphcheck.ops.operands import check_indices, scalar_of, vector_of, zeros
from graphcheck.ops.registry import OPAQUE, op, require
from graphcheck.ops.static import Static, merge_shapes, scalar

Elements = tuple[Array | None, ...]


@dataclass(frozen=True, eq=False)
class _List:
    elements: Elements
    """None for one that was never set."""
    element_shape: Shape
    capacity: int = -1

    def holding(self, elements: Sequence[Array | None]) -> Array:
        return boxed(replace(self, elements=tuple(elements)))

    def shape_given(self, stated: Array) -> Shape:
        return merge_shapes(self.element_shape, _spelt(stated))

    def filled(self, elements: Elements, stated: Array, dtype: DType) -> list[Array]:
        """An element that was never set reads as zeros, in the shape of those that were."""
        shape = self.shape_given(stated)
        if any(each is None for each in elements) and (shape is None or None in shape):
            for known in self.elements:
                shape = shape if known is None else merge_shapes(shape, known.shape)
        return [blank_element(shape, dtype) if each is None else each for each in elements]


def _list(handle: Array) -> _List:
    held = handle.item()
    if not isinstance(held, _List):
        raise ValueError("its input is not a TensorList")
    return held


def _spelt(shape: Array) -> Shape:
    """A scalar -1 stands for an unknown rank."""
    require(shape.ndim == 1 or shape.tolist() == -1, "the element shape must be a vector or -1")
    return tuple(None if size < 0 else size for size in shape.tolist()) if shape.ndim else None


def _stated(shape: Static) -> Shape:
    if shape.size is None or shape.shape == ():
        return None
    return tuple(None if size == -1 else size for size in shape.ints)


def _unset(count: int) -> Elements:
    require(count >= 0, "the number of elements is negative")
    limits.check_tensor([count], 8, "a TensorList")
    return (None,) * count


def _rows(tensor: Array) -> Elements:
    return tuple(tensor[row, ...] for row in range(len(tensor)))


def _whole(shape: Shape) -> list[int]:
    require(shape is not None and None not in shape, f"an element was never set, and its shape is {shape_text(shape)}")
    return [size or 0 for size in shape or ()]


def blank_element(shape: Shape, dtype: DType) -> Array:
    limits.check_tensor(_whole(shape), dtype.numpy.itemsize)
    return zeros(shape, dtype.numpy)


def stacked(elements: Sequence[Array], shape: Shape, dtype: DType) -> Array:
    if not elements:
        return zeros((0, *_whole(shape)), dtype.numpy)
    limits.check_tensor([len(elements)], elements[0].nbytes)
    return np.stack(elements)


def stacked_shape(count: int | None, element: Shape) -> Shape:
    return None if element is None else (count, *element)


def pieces(tensor: Array, lengths: Array) -> list[Array]:
    sizes = vector_of(lengths, "the lengths")
    require(min(sizes, default=0) >= 0 and sum(sizes) == len(tensor), "the lengths must add up to the first size")
    return np.split(tensor, lengths.cumsum())[:-1]


def _new_list_shape(element_shape: Static, *others: Static) -> Static:
    return Static(shape=(), held=_stated(element_shape))


def _same_list(handle: Static, *others: Static) -> Static:
    return Static(shape=(), held=handle.held)


def _element_shape(handle: Static, *others: Static) -> Shape:
    return merge_shapes(handle.held, _stated(others[-1]))


@op("EmptyTensorList", shape=_new_list_shape, traits={OPAQUE})
def empty_list(element_shape: Array, capacity: Array) -> Array:
    return boxed(_List((), _spelt(element_shape), scalar_of(capacity, "the capacity")))


@op("TensorListReserve", shape=_new_list_shape, traits={OPAQUE})
def reserve(element_shape: Array, count: Array) -> Array:
    return boxed(_List(_unset(scalar_of(count, "the number of elements")), _spelt(element_shape)))


@op("TensorListFromTensor", shape=lambda tensor, element_shape: _new_list_shape(element_shape), traits={OPAQUE})
def from_tensor(tensor: Array, element_shape: Array) -> Array:
    merge_shapes(_spelt(element_shape), tensor.shape[1:])
    return boxed(_List(_rows(tensor), _spelt(element_shape)))


@op("TensorListSplit", shape=scalar, traits={OPAQUE})
def split(tensor: Array, element_shape: Array, lengths: Array) -> Array:
    merge_shapes(_spelt(element_shape), (None, *tensor.shape[1:]))
    return boxed(_List(tuple(pieces(tensor, lengths)), _spelt(element_shape)))


@op("TensorListScatterIntoExistingList", shape=_same_list, traits={OPAQUE})
def scatter_into(handle: Array, tensor: Array, indices: Array) -> Array:
    old, positions = _list(handle), vector_of(indices, "the indices")
    elements = [*old.elements, *_unset(max(max(positions, default=-1) + 1 - len(old.elements), 0))]
    check_indices(indices, len(elements))
    for position, row in zip(positions, _rows(tensor), strict=True):
        elements[position] = row
    return old.holding(elements)


@op(
    *("TensorListScatter", "TensorListScatterV2"),
    shape=lambda tensor, indices, element_shape, *count: _new_list_shape(element_shape),
    traits={OPAQUE},
)
def scatter(tensor: Array, indices: Array, element_shape: Array, count: Array | None = None) -> Array:
    stated = count is not None and count != -1
    if stated:
        check_indices(indices, int(count or 0))
    return scatter_into(reserve(element_shape, np.array(count if stated else 0)), tensor, indices)


@op("TensorListLength", shape=scalar, traits={OPAQUE})
def length(handle: Array) -> Array:
    return np.array(len(_list(handle).elements), np.int32)


@op(
    "TensorListElementShape", shape=lambda handle: None if handle.held is None else (len(handle.held),), traits={OPAQUE}
)
def element_shape_of(handle: Array, *, shape_type: DType) -> Array:
    shape = _list(handle).element_shape
    return np.array(-1 if shape is None else [-1 if size is None else size for size in shape], shape_type.numpy)


@op("TensorListResize", shape=_same_list, traits={OPAQUE})
def resize(handle: Array, size: Array) -> Array:
    old, blanks = _list(handle), _unset(scalar_of(size, "the size"))
    return old.holding((old.elements + blanks)[: len(blanks)])


@op("TensorListGetItem", shape=_element_shape, traits={OPAQUE})
def get_item(handle: Array, index: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    held = _list(handle)
    check_indices(index, len(held.elements))
    item = held.elements[scalar_of(index, "the index")]
    return held.filled((item,), element_shape, element_dtype)[0] if item is None else item


@op("TensorListSetItem", shape=_same_list, traits={OPAQUE})
def set_item(handle: Array, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool) -> Array:
    if not resize_if_index_out_of_bounds:
        check_indices(index, len(_list(handle).elements))
    merge_shapes(_list(handle).element_shape, item.shape)
    return scatter_into(handle, item[None], index.reshape(1))


@op("TensorListPushBack", shape=_same_list, traits={OPAQUE})
def push_back(handle: Array, item: Array) -> Array:
    old = _list(handle)
    require(len(old.elements) != old.capacity, "the list is full")
    merge_shapes(old.element_shape, item.shape)
    return old.holding((*old.elements, item))


@op("TensorListPopBack", shape=lambda *inputs: [_same_list(*inputs), _element_shape(*inputs)], traits={OPAQUE})
def pop_back(handle: Array, element_shape: Array, *, element_dtype: DType) -> tuple[Array, Array]:
    old = _list(handle)
    require(old.elements, "the list is empty")
    last = get_item(handle, np.array(len(old.elements) - 1), element_shape, element_dtype=element_dtype)
    return old.holding(old.elements[:-1]), last


def _stack_shape(handle: Static, element_shape: Static, *, num_elements: int) -> Shape:
    return stacked_shape(None if num_elements < 0 else num_elements, _element_shape(handle, element_shape))


@op("TensorListStack", shape=_stack_shape, traits={OPAQUE})
def stack(handle: Array, element_shape: Array, *, element_dtype: DType, num_elements: int) -> Array:
    count = len(_list(handle).elements)
    require(num_elements in (-1, count), f"the list has {count} elements, not {num_elements}")
    return gather(handle, np.arange(count), element_shape, element_dtype=element_dtype)


@op("TensorListGather", shape=lambda *inputs: stacked_shape(inputs[1].size, _element_shape(*inputs)), traits={OPAQUE})
def gather(handle: Array, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    held = _list(handle)
    check_indices(indices, len(held.elements))
    picked = tuple(held.elements[index] for index in vector_of(indices, "the indices"))
    return stacked(held.filled(picked, element_shape, element_dtype), held.shape_given(element_shape), element_dtype)


def _concat_shapes(handle: Static, element_shape: Static, lengths: Static) -> list[Shape]:
    element = _element_shape(handle, element_shape)
    return [(None, *element[1:]) if element else None, (None,)]


@op("TensorListConcatV2", shape=_concat_shapes, traits={OPAQUE})
def concat(handle: Array, element_shape: Array, lengths: Array, *, element_dtype: DType) -> tuple[Array, Array]:
    held = _list(handle)
    shape = held.shape_given(element_shape)
    parts = held.filled(held.elements, element_shape, element_dtype)
    joined = np.concatenate(parts) if parts else stacked([], shape and shape[1:], element_dtype)
    return joined, np.array([len(part) for part in parts], np.int64)
