"""Patterns of the passes that record static facts, or put constant operands into canonical form."""

from typing import Any

import numpy as np
import numpy.typing as npt

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType

_FED = {"fed": "is not constant"}
_SHARED = {**_FED, "canonical": ""}


def _spelt(g: Sketch, *values: npt.ArrayLike) -> list[str]:
    """Integer operands of one type, in some form other than plain int32 literals."""
    if g.miss("fed"):
        return [g.operand(np.shape(value), DType.int32) for value in values]
    if g.miss("canonical"):
        return [g.const(value, DType.int32) for value in values]
    if g.miss("huge") or g.flag():
        return [g.const(np.array(value, np.int64)) for value in values]
    return [g.Neg(g.const(np.negative(value), DType.int32)) for value in values]


def _from_either_end(g: Sketch, axis: int, rank: int) -> int:
    return axis if g.miss("canonical") else g.choice(axis, axis - rank)


@pattern("propagate_array_data_types", "propagate_fixed_sizes")
def mixed_types(g: Sketch) -> list[str]:
    x = g.operand((g.choice(2, None), 4), g.choice(DType.float32, DType.float64))
    left, right = g.outputs(g.Split(1, x, num_split=2))
    return [g.ArgMax(left, 1), g.Reshape(g.Greater(left, right), [-1]), g.Where(g.Less(left, right))]


@pattern("resolve_reshape_attributes", misses=_SHARED)
def reshaped(g: Sketch) -> str:
    rows = 2 if g.miss("canonical") else g.choice(2, None)
    return g.Reshape(g.operand((rows, 6)), *_spelt(g, [4 if g.miss("canonical") else -1, 3]))


@pattern("resolve_transpose_attributes", misses={**_SHARED, "repeated": "not a permutation", "far": "out of range"})
def transposed(g: Sketch) -> str:
    first = 0 if g.miss("repeated") else 3 if g.miss("far") else 2
    return g.Transpose(g.operand(g.shape(3, 3)), *_spelt(g, [first, *g.choice([0, 1], [1, 0])]))


@pattern("resolve_reduce_attributes", misses={**_SHARED, "no rank": "is not known"})
def reduced(g: Sketch) -> str:
    x = g.operand(None if g.miss("no rank") else g.shape(3, 3))
    axes: Any = [0, 2] if g.miss("canonical") else g.choice([-1, 0], 1, [], [2, -2])
    return g.op(g.choice("Sum", "Mean", "Max", "Min", "Prod"), x, *_spelt(g, axes), keep_dims=g.flag())


@pattern("resolve_slice_attributes", misses={**_SHARED, "past the end": "out of bounds"})
def sliced(g: Sketch) -> str:
    size = 5 if g.miss("past the end") else 2 if g.miss("canonical") else g.choice(-1, 2)
    return g.Slice(g.operand((None, 5)), *_spelt(g, [0, g.size(1, 2)], [-1, size]))


@pattern("resolve_strided_slice_attributes", misses={**_SHARED, "no rank": "is not known", "huge": "not fit int32"})
def strided(g: Sketch) -> str:
    x = g.operand(None if g.miss("no rank") else (3, 4) if g.miss("canonical") else (3, 4, 3, 4))
    masks = g.choice({}, {"ellipsis_mask": 1}, {"ellipsis_mask": 2, "new_axis_mask": 1}, {"shrink_axis_mask": 2})
    masks = g.choice(masks, masks, {"ellipsis_mask": 1, "new_axis_mask": 2})
    if g.miss("canonical") or g.miss("huge"):
        masks = {}
    bounds = _spelt(g, [0, 1], [2, 2**40 if g.miss("huge") else 4], [1, 1 if masks else 2])
    return g.StridedSlice(x, *bounds, end_mask=g.size(0, 3), **masks)


@pattern("resolve_gather_attributes", misses=_SHARED)
def gathered(g: Sketch) -> str:
    x, indices = g.operand((2, 3, 4)), g.weights((2, 2), 0, 2, DType.int32)
    if not (g.miss("fed") or g.miss("canonical")) and g.flag():
        return g.Gather(x, indices)
    return g.GatherV2(x, indices, *_spelt(g, _from_either_end(g, g.size(1, 2), 3)), batch_dims=g.size(0, 1))


def _paddings(g: Sketch) -> list[str]:
    return _spelt(g, [[-1 if g.miss("negative") else g.size(0, 2), 1], [0, g.size(0, 2)]])


@pattern("resolve_pad_attributes", misses={**_SHARED, "negative": "negative amount"})
def padded(g: Sketch) -> str:
    return g.Pad(g.operand(g.shape(2, 2)), *_paddings(g))


@pattern("resolve_pad_v2_attributes", misses={**_SHARED, "negative": "negative amount", "vector": "not a scalar"})
def filled_margins(g: Sketch) -> str:
    fill = [0.0] if g.miss("vector") else -0.0 if g.miss("canonical") else g.choice(0.0, 1.5)
    return g.PadV2(g.operand(g.shape(2, 2)), *_paddings(g), fill)


@pattern("resolve_space_to_batch_nd_attributes", misses={**_SHARED, "remainder": "does not divide"})
def space_to_batch(g: Sketch) -> str:
    x = g.operand((g.choice(1, None), 4 if g.miss("remainder") else 3, 6, 2))
    return g.SpaceToBatchND(x, *_spelt(g, [2, g.size(1, 3)], [[0, 1], [0, 0]]))


@pattern("resolve_batch_to_space_nd_attributes", misses={**_SHARED, "remainder": "do not divide"})
def batch_to_space(g: Sketch) -> str:
    x = g.operand((5 if g.miss("remainder") else 4, 3, 2, 2))
    return g.BatchToSpaceND(x, *_spelt(g, [2, g.size(1, 2)], [[0, 1], [g.size(0, 1), 0]]))
