"""Passes that replace an op by its value, or by what its constant operands leave of it."""

from dataclasses import replace

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EXACT
from graphcheck.ir import FLOATS, Array, DType, Node, Range
from graphcheck.ops.registry import MOVES, has_trait
from graphcheck.passes.converter.standing_in import BROADCASTING, carry_over, passed_on, survives_broadcast
from graphcheck.passes.evaluation import MAX_CONSTANT_BYTES, evaluate, size_in_bytes
from graphcheck.passes.registry import Pass, rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_CLAMPS = ("Relu", "Relu6", "lite.Relu1")
_UNARY = ("Cast", "Exp", "Log", "Neg", "Sqrt", "Rsqrt", "Square", "Sum", "Min", "Max", "Reshape", *_CLAMPS)
_JOINS = ("Concat", "ConcatV2", "Pack")


def _evaluated(node: Node, operands: list[Array], rw: Rewriter) -> Array:
    try:
        return evaluate(node, operands)[0]
    except GraphcheckError as error:
        rw.decline(str(error))


def _require_small(node: Node, rw: Rewriter, operand_bytes: int = 0) -> None:
    size = size_in_bytes(rw.static(node.name))
    rw.require(size <= max(MAX_CONSTANT_BYTES, operand_bytes), f"its value would take {size:,} bytes")


def _value_of(node: Node, rw: Rewriter) -> str:
    operands = [value for value in map(rw.find_constant, node.inputs) if value is not None]
    rw.match(len(operands) == len(node.inputs))
    _require_small(node, rw, sum(value.nbytes for value in operands))
    return rw.const(_evaluated(node, operands, rw), rw.dtype(node.name))


def _fold(node: Node, rw: Rewriter) -> Replacement:
    folded = _value_of(node, rw)
    if has_trait(node.op, MOVES) and node.op not in _JOINS:
        carry_over(node.inputs[node.op == "Fill"], node.name, rw)
        return folded
    notes = [rw.annotation(tensor) for tensor in node.inputs]
    rw.require(all(note.quantization is None for note in notes), "an operand is quantized")
    ranges = [note.range for note in notes if note.range]
    if node.op in _JOINS and len(ranges) == node["N"] and rw.annotation(node.name).range is None:
        low, high = min(each.low for each in ranges), max(each.high for each in ranges)
        rw.annotate(node.name, range=replace(ranges[0], low=low, high=high))
    return folded


def _folding(kind: str, *ops: str) -> Pass:
    def fold(node: Node, rw: Rewriter) -> Replacement:
        return _fold(node, rw)

    name = f"resolve_constant_{kind}"
    fold.__doc__ = f"{ops[0] if len(ops) <= 2 else 'A ' + kind.replace('_', ' ')} of constants -> its value."
    return rule(roots=ops, fidelity=EXACT, name=name, aliases=(name.title().replace("_", ""),))(fold)


resolve_constant_binary_operator = _folding("binary_operator", *BROADCASTING)
resolve_constant_unary_operator = _folding("unary_operator", *_UNARY)
resolve_constant_concatenation = _folding("concatenation", "Concat", "ConcatV2")
resolve_constant_pack = _folding("pack", "Pack")
resolve_constant_reshape = _folding("reshape", "Reshape")
resolve_constant_transpose = _folding("transpose", "Transpose")
resolve_constant_slice = _folding("slice", "Slice")
resolve_constant_strided_slice = _folding("strided_slice", "StridedSlice")
resolve_constant_gather = _folding("gather", "Gather", "GatherV2")
resolve_constant_tile = _folding("tile", "Tile")
resolve_constant_fill = _folding("fill", "Fill")
resolve_constant_range = _folding("range", "Range")


@rule(roots={"Shape", "Rank", "Size"}, fidelity=EXACT, aliases=("ResolveConstantShapeOrRank",))
def resolve_constant_shape_or_rank(node: Node, rw: Rewriter) -> Replacement:
    """Shape, Rank or Size of a tensor -> a constant, where it is known before a run."""
    value = rw.static(node.name).value
    rw.require(value is not None, f"the shape of {node.inputs[0]} is not static")
    return rw.const(value, rw.dtype(node.name))


@rule(roots={"Select", "SelectV2"}, fidelity=EXACT, aliases=("ResolveConstantSelect",))
def resolve_constant_select(node: Node, rw: Rewriter) -> Replacement:
    """Select(all true, x, y) -> x, and Select(all false, x, y) -> y."""
    condition = rw.find_constant(node.inputs[0])
    if condition is None:
        return None
    rw.require(condition.all() or not condition.any(), "the condition takes from both sides")
    taken, other = node.inputs[1:] if condition.all() else node.inputs[:0:-1]
    if node.op == "SelectV2":
        shape, others = rw.static(taken).shape, (condition.shape, rw.static(other).shape)
        rw.require(all(survives_broadcast(shape, each) for each in others), "the other operands may widen the result")
    return passed_on(taken, rw)


@rule(
    roots={"RandomUniform"},
    fidelity=EXACT,
    aliases=("ResolveConstantRandomUniform",),
    assumption="the graph runs only once, since TensorFlow draws anew on each run",
)
def resolve_constant_random_uniform(node: Node, rw: Rewriter) -> Replacement:
    """A seeded RandomUniform -> its first draw."""
    rw.require(node["seed"] or node["seed2"], "it has no seed")
    rw.require(not rw.is_gated(node.name), "it is inside a branch or a loop")
    return _value_of(node, rw)


@rule(
    roots={"FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"},
    fidelity=EXACT,
    aliases=("ResolveConstantFakeQuant",),
)
def resolve_constant_fake_quant(
    node: Node, rw: Rewriter, *, propagate_fake_quant_num_bits: bool = False
) -> Replacement:
    """FakeQuant(constant) -> the rounded constant, with that range.

    With `propagate_fake_quant_num_bits` it also gets the integer type that holds `num_bits`.
    """
    rounded = _value_of(node, rw)
    low, high = [rw.constant(tensor).item() for tensor in node.inputs[1:]] or (node["min"], node["max"])
    rw.annotate(rounded, range=Range(low, high, node["num_bits"], node["narrow_range"]))
    if propagate_fake_quant_num_bits:
        rw.annotate(rounded, storage=DType.uint8 if node["num_bits"] <= 8 else DType.int16)
    return rounded


@rule(
    roots={"Mul", "lite.Mul"},
    fidelity=EXACT,
    aliases=("ResolveMultiplyByZero",),
    assumption="floats that are multiplied by zero are finite",
)
def resolve_multiply_by_zero(node: Node, rw: Rewriter) -> Replacement:
    """x * zeros -> zeros. The sign of a zero may change."""
    values = [value for value in map(rw.find_constant, node.inputs) if value is not None]
    rw.match(any(not value.any() for value in values))
    rw.require(all(np.isfinite(value).all() for value in values), "the other operand is not finite")
    shape = rw.static_shape(node.name)
    _require_small(node, rw)
    return rw.const(np.zeros(shape, values[0].dtype), node["T"])


@rule(roots=_CLAMPS, fidelity=EXACT, aliases=("PropagateActivationFunctionIntoConstants",))
def propagate_activation_function_into_constants(node: Node, rw: Rewriter) -> Replacement:
    """Relu(Gather(table, i)) -> Gather(Relu(table), i), with the clamped table as a new constant."""
    gather = rw.producer(node.inputs[0], "Gather", "GatherV2")
    table = rw.constant(gather.inputs[0])
    rw.require(node["T"] in FLOATS, "the table does not hold floats")
    rw.require_private(gather)
    clamped = rw.const(_evaluated(node, [table], rw), node["T"])
    carry_over(node.name, clamped, rw)
    return rw.copy_with_input(gather, 0, clamped)
