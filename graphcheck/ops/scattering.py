"""Writing elements by index: scatters, partitions and stitches."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphcheck.ir import Array, Shape, shape_text
from graphcheck.ops.gathering import indexed_dims, rows_inside
from graphcheck.ops.operands import check_indices, dims_of_least_rank, outline, sizes_in, vector_of, zeros
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_shapes, same_as_input

Combine = Callable[[Array, Any, Array], None]
"""Changes an array in place at an index, once for each time that the index names an element."""

COMBINERS: dict[str, Combine] = {
    "Update": lambda target, index, updates: target.__setitem__(index, updates),
    "Add": np.add.at,
    "Sub": np.subtract.at,
    "Max": np.maximum.at,
    "Min": np.minimum.at,
}


def scattered(target: Array, indices: Array, updates: Array, combine: Combine, policy: str = "") -> Array:
    """A copy of `target`, changed where the rows of `indices` point."""
    if indices.ndim == 1 and updates.shape[:1] == indices.shape:
        indices = indices[:, None]
    wanted = indexed_dims(outline(target), outline(indices))
    require(updates.shape == wanted, f"the updates must have the shape {shape_text(wanted)}")
    inside = rows_inside(indices, target.shape, policy)
    result = target.copy()
    combine(result, tuple(indices[inside].T), updates[inside])
    return result


def _register_tensor_scatter(name: str, combine: Combine) -> None:
    @op(f"TensorScatter{name}", shape=same_as_input)
    def tensor_scatter(target: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
        return scattered(target, indices, updates, combine, bad_indices_policy)


for _name, _combine in COMBINERS.items():
    _register_tensor_scatter(_name, _combine)


@op("ScatterNd", shape=lambda indices, updates, shape: sizes_in(shape), traits={GROWS})
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    blank = zeros(vector_of(shape, "the shape"), updates.dtype)
    return scattered(blank, indices, updates, np.add.at, bad_indices_policy)


def _row_shape(data: Static, indices: Static) -> Shape:
    """The shape of each piece of `data`, which has one for each index."""
    dims = dims_of_least_rank(data, indices.rank, "the data")
    merge_shapes(dims[: indices.rank], indices.dims)
    return dims[indices.rank :]


@op("DynamicPartition", shape=lambda data, partitions: (None, *(_row_shape(data, partitions) or ())))
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    _row_shape(outline(data), outline(partitions))
    check_indices(partitions, num_partitions, "a partition")
    return [data[partitions == number] for number in range(num_partitions)]


def _stitch_shape(*inputs: Static) -> Shape:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    known = [pair for pair in zip(data, indices, strict=True) if None not in (pair[0].shape, pair[1].shape)]
    row = reduce(merge_shapes, (_row_shape(*pair) for pair in known), None)
    constant = all(each.value is not None for each in indices)
    count = 1 + max(int(each.const.max(initial=-1)) for each in indices) if constant else None
    return None if row is None else (count, *row)


@op("DynamicStitch", "ParallelDynamicStitch", shape=_stitch_shape, traits={GROWS})
def dynamic_stitch(*inputs: Array) -> Array:
    result = zeros(_stitch_shape(*map(outline, inputs)), inputs[-1].dtype)
    for indices, data in zip(inputs, inputs[len(inputs) // 2 :], strict=False):
        check_indices(indices, len(result))
        result[indices.ravel()] = data.reshape(indices.size, *result.shape[1:])
    return result
