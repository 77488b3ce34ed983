"""Passes that turn one way of moving elements into a simpler one, or move other ops past it."""

from collections.abc import Sequence

from graphcheck.fidelity import EXACT
from graphcheck.ir import DType, Node
from graphcheck.ir.signatures import signature_of
from graphcheck.ops.registry import ELEMENTWISE, OPS, PASSES_THROUGH
from graphcheck.passes.converter.standing_in import BROADCASTING, carry_over
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_MOVES = ("Reshape", "Transpose", "Squeeze", "ExpandDims", "SpaceToDepth", "DepthToSpace")
_UNARY = {
    name
    for name, op in OPS.items()
    if ELEMENTWISE in op.traits and PASSES_THROUGH not in op.traits
    if (signature := signature_of(name)) and len(signature.inputs) == 1 and not signature.is_list(signature.inputs[0])
}
_MOST_COPIES = 1024


def _reshaped_like(node: Node, x: str, rw: Rewriter) -> str:
    return rw.Reshape(x, rw.const(rw.static_shape(node.name), DType.int32))


def _permutation(transpose: Node, rw: Rewriter) -> list[int]:
    order = rw.constant(transpose.inputs[1]).ravel()
    axes: list[int] = (order % max(order.size, 1)).tolist()
    rw.match(sorted(axes) == list(range(len(rw.dims(transpose.inputs[0])))))
    return axes


def _wide_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _unit_axis_move(reshape: Node, rw: Rewriter) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes before and after a Reshape that only adds, drops or moves axes of size 1."""
    before, after = rw.static_shape(reshape.inputs[0]), rw.static_shape(reshape.name)
    kept = [size for size in before if size != 1] == [size for size in after if size != 1]
    rw.require(kept, "the Reshape splits or joins axes")
    return before, after


@rule(roots={"ExpandDims"}, fidelity=EXACT, aliases=("ConvertExpandDimsToReshape",))
def convert_expand_dims_to_reshape(node: Node, rw: Rewriter) -> Replacement:
    """ExpandDims(x, axis) -> Reshape(x, shape)."""
    return _reshaped_like(node, node.inputs[0], rw)


@rule(roots={"Squeeze"}, fidelity=EXACT, aliases=("ConvertSqueezeToReshape",))
def convert_squeeze_to_reshape(node: Node, rw: Rewriter) -> Replacement:
    """Squeeze(x) -> Reshape(x, shape)."""
    return _reshaped_like(node, node.inputs[0], rw)


@rule(roots={"Pack"}, fidelity=EXACT, aliases=("ConvertTrivialPackToReshape",))
def convert_trivial_pack_to_reshape(node: Node, rw: Rewriter) -> Replacement:
    """Pack(x) -> Reshape(x, shape)."""
    rw.match(len(node.inputs) == 1)
    return _reshaped_like(node, node.inputs[0], rw)


@rule(roots={"Tile"}, fidelity=EXACT, aliases=("ConvertTrivialTileToConcat",))
def convert_trivial_tile_to_concat(node: Node, rw: Rewriter) -> Replacement:
    """Tile(x, n along one axis) -> Concat(x, ..., x)."""
    multiples = rw.constant(node.inputs[1]).ravel().tolist()
    axes = _wide_axes(multiples)
    rw.match(axes)
    rw.require(len(axes) == 1, "it repeats along several axes")
    copies = multiples[axes[0]]
    rw.require(copies > 0, "it makes no copy")
    rw.require(copies <= _MOST_COPIES, f"it makes more than {_MOST_COPIES} copies")
    return rw.ConcatV2([node.inputs[0]] * copies, rw.const(axes[0]))


@rule(roots={"Transpose"}, fidelity=EXACT, aliases=("ConvertTrivialTransposeToReshape",))
def convert_trivial_transpose_to_reshape(node: Node, rw: Rewriter) -> Replacement:
    """Transpose(x) -> Reshape(x), where only axes of size 1 change places."""
    shape = rw.static_shape(node.inputs[0])
    wide = [axis for axis in _permutation(node, rw) if shape[axis] != 1]
    rw.require(wide == sorted(wide), "it reorders the elements")
    return _reshaped_like(node, node.inputs[0], rw)


@rule(roots={"Reshape"}, fidelity=EXACT, aliases=("MergeReshapeIntoPrecedingTranspose",))
def merge_reshape_into_preceding_transpose(node: Node, rw: Rewriter) -> Replacement:
    """Reshape(Transpose(x)) -> Transpose(x), where the Reshape only moves axes of size 1."""
    transpose = rw.producer(node.inputs[0], "Transpose")
    before, after = _unit_axis_move(node, rw)
    rw.require(len(before) == len(after), "the Reshape changes the rank")
    rw.require_private(transpose)
    first = _permutation(transpose, rw)
    wide, units = iter(_wide_axes(before)), (axis for axis, size in enumerate(before) if size == 1)
    order = [first[next(units if size == 1 else wide)] for size in after]
    return rw.Transpose(transpose.inputs[0], rw.const(order, DType.int32))


@rule(roots={"Transpose"}, fidelity=EXACT, aliases=("ReorderReshapeTranspose",))
def reorder_reshape_transpose(node: Node, rw: Rewriter) -> Replacement:
    """Transpose(Reshape(x)) -> Reshape(Transpose(x)), where the Reshape only changes axes of size 1."""
    reshape = rw.producer(node.inputs[0], "Reshape")
    before, after = _unit_axis_move(reshape, rw)
    rw.require_private(reshape)
    source_of = dict(zip(_wide_axes(after), _wide_axes(before), strict=True))
    wide = (source_of[axis] for axis in _permutation(node, rw) if axis in source_of)
    order = [axis if size == 1 else next(wide) for axis, size in enumerate(before)]
    transposed = rw.Transpose(reshape.inputs[0], rw.const(order, DType.int32))
    carry_over(node.name, transposed, rw)
    return _reshaped_like(node, transposed, rw)


@rule(roots=_UNARY, fidelity=EXACT, aliases=("ReorderElementwiseUnary",))
def reorder_elementwise_unary(node: Node, rw: Rewriter) -> Replacement:
    """f(move(x)) -> move(f(x)), for an elementwise f and a Reshape, Transpose or the like."""
    move = rw.producer(node.inputs[0], *_MOVES)
    rw.require(rw.dtype(node.name) is move["T"], "it changes the type")
    rw.require_private(move)
    applied = rw.copy(node, move.inputs[:1])
    carry_over(node.name, applied, rw)
    return rw.copy_with_input(move, 0, applied)


@rule(roots=BROADCASTING, fidelity=EXACT, aliases=("MoveBinaryOperatorBeforeReshape",))
def move_binary_operator_before_reshape(node: Node, rw: Rewriter) -> Replacement:
    """Reshape(x) op c -> Reshape(x op c), where c lines up with the same last axes before and after."""
    side, reshape = rw.operand_made_by(node, "Reshape")
    x, constant = reshape.inputs[0], node.inputs[1 - side]
    value = rw.constant(constant)
    tail = value.shape[next(iter(_wide_axes(value.shape)), value.ndim) :]
    rw.require(_ends_with(reshape.name, tail, rw), "the constant does not line up with the Reshape's output")
    rw.require(not value.ndim or value.ndim <= len(rw.dims(reshape.name)), "the constant adds axes to the result")
    rw.require(_ends_with(x, tail, rw), "the constant does not line up with the Reshape's input")
    rw.require_private(reshape)
    if tail != value.shape:
        constant = rw.const(value.reshape(tail), node["T"])
        carry_over(node.inputs[1 - side], constant, rw)
    applied = rw.copy(node, [constant, x] if side else [x, constant])
    carry_over(node.name, applied, rw)
    return rw.Reshape(applied, reshape.inputs[1])


def _ends_with(tensor: str, tail: tuple[int, ...], rw: Rewriter) -> bool:
    return not tail or rw.dims(tensor)[-len(tail) :] == tail
