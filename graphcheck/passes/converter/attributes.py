"""Passes that turn an op's constant operands into int32 literals, in the one form that an export takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from graphcheck.fidelity import EXACT
from graphcheck.ir import Array, DType, Literal, Node
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _with_literals(node: Node, rw: Rewriter, operands: Mapping[int, npt.ArrayLike], **changes: Any) -> str | None:
    """The node with these operands, by position, and other attributes. None if it is like that already."""
    rw.match(node.signature)
    inputs = list(node.inputs)
    for index, value in operands.items():
        wide = np.asarray(value, np.int64)
        literal = Literal.of(wide, DType.int32)
        rw.require(np.array_equal(wide, literal.array), f"{inputs[index]} does not fit int32")
        if rw.node(inputs[index]).literal != literal:
            inputs[index] = rw.const(literal)
    if tuple(inputs) == node.inputs and all(node.get(name) == value for name, value in changes.items()):
        return None
    arguments = node.signature.inputs if node.signature else ()
    changes |= {arguments[index].type: DType.int32 for index in operands if arguments[index].type != "int32"}
    return rw.copy(node, inputs, **changes)


def _axes(tensor: str, rank: int, rw: Rewriter) -> Array:
    axes = rw.constant(tensor).ravel()
    rw.require(((-rank <= axes) & (axes < rank)).all(), f"an axis is out of range for rank {rank}")
    return np.asarray(axes % max(rank, 1))


def _pairs(tensor: str, rw: Rewriter) -> Array:
    """The amounts before and after each axis."""
    pairs = rw.constant(tensor)
    rw.match(pairs.ndim == 2 and pairs.shape[1] == 2)
    rw.require((pairs >= 0).all(), f"{tensor} holds a negative amount")
    return pairs


@rule(roots={"Reshape"}, fidelity=EXACT, aliases=("ResolveReshapeAttributes",))
def resolve_reshape_attributes(node: Node, rw: Rewriter) -> Replacement:
    """Reshape's shape -> a literal, with -1 worked out where the number of elements is known."""
    sizes, result = rw.constant(node.inputs[1]).ravel(), rw.static(node.name)
    return _with_literals(node, rw, {1: sizes if result.size is None else rw.static_shape(node.name)})


@rule(roots={"Transpose"}, fidelity=EXACT, aliases=("ResolveTransposeAttributes",))
def resolve_transpose_attributes(node: Node, rw: Rewriter) -> Replacement:
    """Transpose's permutation -> a literal with no negative axis."""
    order = _axes(node.inputs[1], rw.constant(node.inputs[1]).size, rw)
    rw.require(np.unique(order).size == order.size, "the axes are not a permutation")
    return _with_literals(node, rw, {1: order})


@rule(roots={"Mean", "Sum", "Prod", "Min", "Max", "Any", "All"}, fidelity=EXACT, aliases=("ResolveReduceAttributes",))
def resolve_reduce_attributes(node: Node, rw: Rewriter) -> Replacement:
    """A reduction's axes -> a sorted literal vector with no negative axis."""
    return _with_literals(node, rw, {1: np.sort(_axes(node.inputs[1], len(rw.dims(node.inputs[0])), rw))})


@rule(roots={"Slice"}, fidelity=EXACT, aliases=("ResolveSliceAttributes",))
def resolve_slice_attributes(node: Node, rw: Rewriter) -> Replacement:
    """Slice's begin and size -> literals, with -1 worked out where the axis's size is known."""
    begins, sizes = (rw.constant(tensor).ravel().tolist() for tensor in node.inputs[1:])
    dims = rw.dims(node.inputs[0])
    rw.match(len(begins) == len(sizes) == len(dims))
    for axis, whole in enumerate(dims):
        if whole is not None:
            sizes[axis] = whole - begins[axis] if sizes[axis] == -1 else sizes[axis]
            rw.require(0 <= begins[axis] <= begins[axis] + sizes[axis] <= whole, "the slice is out of bounds")
    return _with_literals(node, rw, {1: begins, 2: sizes})


@rule(roots={"StridedSlice"}, fidelity=EXACT, aliases=("ResolveStridedSliceAttributes",))
def resolve_strided_slice_attributes(node: Node, rw: Rewriter) -> Replacement:
    """A short StridedSlice, or one with an ellipsis -> one begin, end and stride for each axis, old or new."""
    bounds = [rw.constant(tensor).ravel().tolist() for tensor in node.inputs[1:]]
    rw.match(len(set(map(len, bounds))) == 1)
    entries = [
        (*bound, *(node[mask] >> at & 1 for mask in _MASKS)) for at, bound in enumerate(zip(*bounds, strict=True))
    ]
    ellipses = [at for at in range(len(entries)) if node["ellipsis_mask"] >> at & 1]
    rw.match(len(ellipses) <= 1)
    at = ellipses[0] if ellipses else len(entries)
    del entries[at : at + 1]
    new_axes = sum(entry[3 + _MASKS.index("new_axis_mask")] for entry in entries)
    skipped = len(rw.dims(node.inputs[0])) + new_axes - len(entries)
    rw.match(skipped >= 0 and skipped + len(entries))
    entries[at:at] = [(0, 0, 1, 1, 1, 0, 0, 0)] * skipped
    begins, ends, strides, *flags = zip(*entries, strict=True)
    masks = {mask: sum(bit << at for at, bit in enumerate(bits)) for mask, bits in zip(_MASKS, flags, strict=True)}
    return _with_literals(node, rw, {1: begins, 2: ends, 3: strides}, **masks)


@rule(roots={"Gather", "GatherV2"}, fidelity=EXACT, aliases=("ResolveGatherAttributes",))
def resolve_gather_attributes(node: Node, rw: Rewriter) -> Replacement:
    """Gather or GatherV2 -> GatherV2 with a literal axis that is not negative."""
    if node.op == "Gather":
        return rw.GatherV2(*node.inputs, rw.const(0))
    axis = rw.constant(node.inputs[2])
    rw.match(axis.size == 1)
    if axis.item() < 0:
        axis = _axes(node.inputs[2], len(rw.dims(node.inputs[0])), rw)
    return _with_literals(node, rw, {2: axis.item()})


@rule(roots={"Pad"}, fidelity=EXACT, aliases=("ResolvePadAttributes",))
def resolve_pad_attributes(node: Node, rw: Rewriter) -> Replacement:
    """Pad's paddings -> a [rank, 2] literal."""
    return _with_literals(node, rw, {1: _pairs(node.inputs[1], rw)})


@rule(roots={"PadV2"}, fidelity=EXACT, aliases=("ResolvePadV2Attributes",))
def resolve_pad_v2_attributes(node: Node, rw: Rewriter) -> Replacement:
    """PadV2's paddings -> a [rank, 2] literal, and PadV2 with a fill of +0 -> Pad."""
    paddings, fill = _pairs(node.inputs[1], rw), rw.find_literal(node.inputs[2])
    rw.require(rw.static(node.inputs[2]).shape in (None, ()), "the fill is not a scalar")
    resolved = _with_literals(node, rw, {1: paddings})
    if fill is None or fill.dtype is DType.string or fill != Literal.of(0, fill.dtype):
        return resolved
    return rw.Pad(*rw.node(resolved or node.name).inputs[:2])


@rule(roots={"SpaceToBatchND"}, fidelity=EXACT, aliases=("ResolveSpaceToBatchNDAttributes",))
def resolve_space_to_batch_nd_attributes(node: Node, rw: Rewriter) -> Replacement:
    """SpaceToBatchND's block shape and paddings -> literals."""
    blocks, paddings = _blocks(node, rw)
    sizes = (rw.static(node.inputs[0]).shape or ())[1:]
    for size, block, added in zip(sizes, blocks, paddings.sum(axis=1), strict=False):
        rw.require(size is None or (size + added) % block == 0, "a block does not divide the padded size")
    return _with_literals(node, rw, {1: blocks, 2: paddings})


@rule(roots={"BatchToSpaceND"}, fidelity=EXACT, aliases=("ResolveBatchToSpaceNDAttributes",))
def resolve_batch_to_space_nd_attributes(node: Node, rw: Rewriter) -> Replacement:
    """BatchToSpaceND's block shape and crops -> literals."""
    blocks, crops = _blocks(node, rw)
    batch = (rw.static(node.inputs[0]).shape or (None,))[0]
    rw.require(batch is None or batch % blocks.prod() == 0, "the blocks do not divide the batch")
    return _with_literals(node, rw, {1: blocks, 2: crops})


def _blocks(node: Node, rw: Rewriter) -> tuple[Array, Array]:
    blocks, margins = rw.constant(node.inputs[1]), _pairs(node.inputs[2], rw)
    rw.match(blocks.shape == margins.shape[:1] and (blocks > 0).all())
    return blocks, margins
