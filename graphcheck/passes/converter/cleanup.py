"""Passes that remove ops which do nothing, or which nothing needs."""

from graphcheck.fidelity import EXACT
from graphcheck.ir import FLOATS, INTEGERS, Dims, Graph, Node, node_of
from graphcheck.ir.cutting import prune
from graphcheck.passes.converter.standing_in import BROADCASTING, passed_on, survives_broadcast
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass, rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_NEUTRAL = {
    **dict.fromkeys(("Add", "AddV2", "lite.Add"), (0, True)),
    **dict.fromkeys(("Sub", "lite.Sub"), (0, False)),
    **dict.fromkeys(("Mul", "lite.Mul"), (1, True)),
    **dict.fromkeys(("Div", "RealDiv", "lite.Div"), (1, False)),
}
"""The operand that changes nothing, and whether it may be on the left."""


@graph_pass(fidelity=EXACT, aliases=("RemoveUnusedOp",))
def remove_unused_op(graph: Graph, job: Job) -> Graph:
    """Delete the ops that no output reads or waits for. Inputs and initialisers stay."""
    kept = prune(graph, [*job.wanted(graph), *map(node_of, job.inputs)])
    for name in graph.nodes:
        if name not in kept.nodes:
            job.fired(name)
    return kept


@rule(
    roots={"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot"},
    fidelity=EXACT,
    aliases=("RemoveTensorFlowIdentity",),
)
def remove_tensorflow_identity(node: Node, rw: Rewriter) -> Replacement:
    """Identity(x) -> x."""
    return node.inputs if node.op == "IdentityN" else passed_on(node.inputs[0], rw)


@rule(roots={"Assert"}, fidelity=EXACT, aliases=("RemoveTensorFlowAssert",))
def remove_tensorflow_assert(node: Node, rw: Rewriter, *, assume_true: bool = False) -> Replacement:
    """Delete an Assert whose condition is constant and true, or with `assume_true` any that might hold."""
    condition = rw.find_constant(node.inputs[0])
    rw.require(condition is not None or assume_true, "its condition is not constant; set assume_true to remove it")
    rw.require(condition is None or condition.all(), "its condition is false")
    return []


@rule(roots=_NEUTRAL, fidelity=EXACT, aliases=("RemoveTrivialBinaryOperator",))
def remove_trivial_binary_operator(node: Node, rw: Rewriter) -> Replacement:
    """x + 0, x - 0, x * 1, x / 1 -> x. The sign of a zero may change."""
    rw.match(node["T"] in FLOATS or node["T"] in INTEGERS)
    neutral, commutes = _NEUTRAL[node.op]
    values = [rw.find_constant(tensor) for tensor in node.inputs]
    sides = [side for side, value in enumerate(values) if value is not None and (value == neutral).all()]
    rw.match(sides)
    rw.require(sides[-1] == 1 or commutes, "the constant is on the left")
    x, constant = node.inputs[1 - sides[-1]], node.inputs[sides[-1]]
    rw.require(survives_broadcast(rw.static(x).shape, rw.dims(constant)), "the constant may widen the result")
    rw.require(node.get("activation", "NONE") == "NONE", "it has a fused activation")
    return passed_on(x, rw)


def _filled_parts(concat: Node, rw: Rewriter) -> tuple[list[str], str]:
    """The inputs that may add something along the axis, or else the first, and the axis's tensor."""
    *parts, axis_tensor = concat.inputs if concat.op == "ConcatV2" else (*concat.inputs[1:], concat.inputs[0])
    axis = rw.find_constant(axis_tensor)

    def is_empty(part: str) -> bool:
        shape = rw.static(part).shape or ()
        return axis is not None and -len(shape) <= axis.item() < len(shape) and shape[axis.item()] == 0

    return [part for part in parts if not is_empty(part)] or parts[:1], axis_tensor


@rule(roots={"Concat", "ConcatV2"}, fidelity=EXACT, aliases=("RemoveTrivialConcatenation",))
def remove_trivial_concatenation(node: Node, rw: Rewriter) -> Replacement:
    """Concat(x) -> x, not counting inputs that are empty along the axis."""
    parts, _ = _filled_parts(node, rw)
    rw.match(len(parts) == 1)
    return passed_on(parts[0], rw)


@rule(roots={"Concat", "ConcatV2"}, fidelity=EXACT, aliases=("RemoveTrivialConcatenationInput",))
def remove_trivial_concatenation_input(node: Node, rw: Rewriter) -> Replacement:
    """Concat(x, empty, y) -> Concat(x, y)."""
    parts, axis = _filled_parts(node, rw)
    rw.match(len(parts) < len(node.inputs) - 1)
    if len(parts) == 1:
        # TensorFlow has no Concat of one input.
        return passed_on(parts[0], rw)
    return rw.copy(node, [*parts, axis] if node.op == "ConcatV2" else [axis, *parts], N=len(parts))


@rule(roots={"Slice"}, fidelity=EXACT, aliases=("RemoveTrivialSlice",))
def remove_trivial_slice(node: Node, rw: Rewriter) -> Replacement:
    """Slice(x, 0, everything) -> x."""
    x, begins, sizes = node.inputs[0], rw.constant(node.inputs[1]), rw.constant(node.inputs[2]).ravel().tolist()
    dims = rw.static(x).shape or (None,) * len(sizes)
    rw.match(not begins.any() and len(dims) == len(sizes))
    rw.require(all(size in (-1, whole) for size, whole in zip(sizes, dims, strict=True)), "it may leave a part out")
    return passed_on(x, rw)


@rule(roots={"Reshape"}, fidelity=EXACT, aliases=("RemoveTrivialReshape",))
def remove_trivial_reshape(node: Node, rw: Rewriter, *, treat_expand_dims_as_trivial: bool = False) -> Replacement:
    """Reshape(x, shape of x) -> x, and Reshape(Reshape(x)) -> Reshape(x).

    With `treat_expand_dims_as_trivial` the shapes may differ by leading unit axes, where no reader can tell.
    """
    x = node.inputs[0]
    before, after = rw.static(x).shape, rw.static(node.name).shape
    if before is not None and after is not None:
        if _same_layout(before, after):
            return passed_on(x, rw)
        if treat_expand_dims_as_trivial and _same_layout(_without_leading_ones(before), _without_leading_ones(after)):
            rw.require(not rw.is_fetched(node.name), f"{node.name} is an output")
            rank = max(len(before), len(after))
            rw.require(all(_hides_rank(each, rank, rw) for each in rw.readers(node.name)), "a reader sees the rank")
            return passed_on(x, rw)
    return _past(rw.producer(x, "Reshape"), node, rw)


def _same_layout(before: Dims, after: Dims) -> bool:
    """One free size must be the same on both sides, since the number of elements is."""
    return before == after and (None not in before or (before.count(None) == 1 and 0 not in before))


def _without_leading_ones(dims: Dims) -> Dims:
    return dims[next((axis for axis, size in enumerate(dims) if size != 1), len(dims)) :]


def _hides_rank(reader: Node, rank: int, rw: Rewriter) -> bool:
    others = [tensor for tensor in reader.inputs if tensor != rw.root.name]
    if len(reader.inputs) != 2 or len(others) != 1:
        return False
    if reader.op == "Reshape":
        return reader.inputs[0] == rw.root.name
    return reader.op in BROADCASTING and len(rw.static(others[0]).shape or ()) >= rank


@rule(roots={"Reshape"}, fidelity=EXACT, aliases=("ResolveSqueezeAttributes",))
def resolve_squeeze_attributes(node: Node, rw: Rewriter) -> Replacement:
    """Reshape(Squeeze(x)) -> Reshape(x)."""
    return _past(rw.producer(node.inputs[0], "Squeeze"), node, rw)


def _past(inner: Node, reshape: Node, rw: Rewriter) -> str:
    rw.require_private(inner)
    return rw.copy_with_input(reshape, 0, inner.inputs[0])
