"""Slice and StridedSlice."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcheck.ir import Array, Dims, Shape
from graphcheck.ops.operands import dims_of_rank, first_known, outline, total, vector_of, window
from graphcheck.ops.registry import MOVES, op, require
from graphcheck.ops.static import Static, merge_size, same_as_input


def _vectors(*operands: Static) -> list[Dims]:
    """The elements of vectors that must be equally long."""
    length = None
    for operand in operands:
        length = merge_size(length, dims_of_rank(operand, 1, "each list of bounds")[0])
    return [(None,) * first_known(length) if operand.size is None else operand.ints for operand in operands]


def _slice_size(whole: int | None, begin: int | None, size: int | None) -> int | None:
    require((begin or 0) >= 0 and (size or 0) >= -1, "a begin or a size is negative")
    require(whole is None or (begin or 0) + max(size or 0, 0) <= whole, f"the slice runs past the size {whole}")
    return total(whole, begin and -begin) if size == -1 else size


def _slice_shape(x: Static, begin: Static, size: Static) -> Dims:
    if begin.size is None and size.size is None:
        return (None,) * x.rank
    begins, sizes = _vectors(begin, size)
    return tuple(map(_slice_size, dims_of_rank(x, len(begins)), begins, sizes))


@op("Slice", shape=_slice_shape, traits={MOVES})
def slice_(x: Array, begin: Array, size: Array) -> Array:
    sizes = _slice_shape(outline(x), outline(begin), outline(size))
    return np.asarray(x[window(begin.tolist(), sizes)])


@dataclass(frozen=True, slots=True)
class _Unsure:
    """An entry of an index whose bounds are not known."""

    drops_axis: bool


def _entry(position: int, begin: int | None, end: int | None, stride: int | None, masks: dict[str, Any]) -> Any:
    """One entry of a StridedSlice as Python would write it. The masks take precedence in this order."""
    bit = 1 << position
    if masks["ellipsis_mask"] & bit:
        return ...
    if masks["new_axis_mask"] & bit:
        return np.newaxis
    require(stride != 0, "a stride is 0")
    if masks["shrink_axis_mask"] & bit:
        require(stride is None or stride > 0, "an axis that is indexed must have a positive stride")
        return _Unsure(drops_axis=True) if begin is None else begin
    open_begin, open_end = masks["begin_mask"] & bit, masks["end_mask"] & bit
    if stride is None or (begin is None and not open_begin) or (end is None and not open_end):
        return _Unsure(drops_axis=False)
    return slice(None if open_begin else begin, None if open_end else end, stride)


def _index(begins: Any, ends: Any, strides: Any, masks: dict[str, Any]) -> tuple[Any, ...]:
    """The index, with exactly one ellipsis."""
    require(len(begins) == len(ends) == len(strides), "begin, end and strides must be equally long")
    index = [_entry(at, *bounds, masks) for at, bounds in enumerate(zip(begins, ends, strides, strict=True))]
    require(masks["ellipsis_mask"].bit_count() <= 1, "there is more than one ellipsis")
    return tuple(index) if ... in index else (*index, ...)


def strided_index(begin: Array, end: Array, strides: Array, masks: dict[str, Any]) -> tuple[Any, ...]:
    return _index(vector_of(begin, "begin"), vector_of(end, "end"), vector_of(strides, "strides"), masks)


def _strided_slice_shape(x: Static, begin: Static, end: Static, strides: Static, **masks: Any) -> Shape:
    begins, ends, steps = _vectors(begin, end, strides)
    index = _index(begins, ends, steps, masks)
    skipped = x.rank - sum(entry is not np.newaxis and entry is not ... for entry in index)
    require(skipped >= 0, f"there are more indices than the rank {x.rank}")
    sizes, dims = iter(x.dims), list[int | None]()
    for entry in index:
        if entry is ...:
            dims += [next(sizes) for _ in range(skipped)]
        elif entry is np.newaxis:
            dims.append(1)
        else:
            dims += _sizes_left(entry, next(sizes))
    return tuple(dims)


def _sizes_left(entry: int | slice | _Unsure, size: int | None) -> Dims:
    if isinstance(entry, _Unsure):
        return () if entry.drops_axis else (None,)
    if isinstance(entry, slice):
        return (None if size is None else len(range(size)[entry]),)
    require(size is None or -size <= entry < size, f"the index {entry} is out of range for the size {size}")
    return ()


@op("StridedSlice", shape=_strided_slice_shape, traits={MOVES})
def strided_slice(x: Array, begin: Array, end: Array, strides: Array, **masks: Any) -> Array:
    return np.asarray(x[strided_index(begin, end, strides, masks)])


@op("TensorStridedSliceUpdate", shape=same_as_input, traits={MOVES})
def strided_slice_update(x: Array, begin: Array, end: Array, strides: Array, value: Array, **masks: Any) -> Array:
    result = x.copy()
    result[strided_index(begin, end, strides, masks)] = value
    return result
