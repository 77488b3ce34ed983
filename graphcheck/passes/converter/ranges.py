"""Passes that record the range of each float tensor, which quantization then needs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import ANNOTATION, EXACT, QUANTIZING, ROUNDING
from graphcheck.ir import Annotation, Array, DType, Graph, Node, Range, execution_order
from graphcheck.ops.fake_quant import nudge
from graphcheck.ops.lite.pointwise import ACTIVATION_OPS, CLAMPS
from graphcheck.ops.lite.quantized import KEEP_THE_GRID
from graphcheck.ops.registry import MOVES, PASSES_THROUGH, has_trait
from graphcheck.ops.static import product
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass, rule
from graphcheck.passes.rewriter import Replacement, Rewriter

FAKE_QUANT = "FakeQuantWithMinMaxArgs"
FIXED_RANGES: Mapping[str, Range] = {
    **dict.fromkeys(("Sigmoid", "Softmax"), Range(0, 255 / 256)),
    **dict.fromkeys(("Tanh", "lite.L2Normalization"), Range(-1, 127 / 128)),
}
"""The only ranges that these ops' integer kernels write."""

_FAKE_QUANTS = (FAKE_QUANT, "FakeQuantWithMinMaxVars")
_CLAMP_OF = {op: CLAMPS[activation] for activation, op in ACTIVATION_OPS.items()}
_BACKWARDS = frozenset({*_CLAMP_OF, "Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose"})
"""Clamping the operand of one of these to its result's range leaves the clamped result as it was."""

_STORAGE = (DType.uint8, DType.int16)


def _note(graph: Graph, tensor: str) -> Annotation:
    return graph.annotations.get(tensor, Annotation())


def range_of(tensor: str, rw: Rewriter) -> Range | None:
    """The recorded range, or a constant's extremes."""
    if known := rw.annotation(tensor).range:
        return known
    value = rw.find_constant(tensor)
    if value is None or not np.isfinite(value).all():
        return None
    return Range(float(value.min(initial=0)), float(value.max(initial=0)))


def _nudged_range(fake_quant: Node) -> Range:
    bits, narrow = fake_quant["num_bits"], fake_quant["narrow_range"]
    grid = nudge(fake_quant["min"], fake_quant["max"], bits, narrow)
    return Range(float(grid.low), float(grid.high), bits, narrow)


def _has_one_use(tensor: str, rw: Rewriter) -> bool:
    return rw.reader_count(tensor) == 1 and not rw.is_fetched(tensor)


def _ranges_hold(graph: Graph, values: Mapping[str, Array]) -> Iterator[str]:
    """A tensor may leave its range only if an operand did, or if its one reader clamps it anyway."""
    outside = set()
    for tensor, note in graph.annotations.items():
        if note.range and tensor in values:
            step = (note.range.high - note.range.low) / (2**note.range.num_bits - 1 - note.range.narrow)
            if (
                (values[tensor] < note.range.low - 1.01 * step) | (values[tensor] > note.range.high + 1.01 * step)
            ).any():
                outside.add(tensor)
    for tensor in sorted(outside):
        node, readers = graph[tensor], graph.readers.get(tensor, ())
        clamped = len(readers) == 1 and readers[0].op in {FAKE_QUANT, *_BACKWARDS} and tensor not in graph.outputs
        excused = node.op != FAKE_QUANT and (not node.inputs or not outside.isdisjoint(node.inputs))
        if not clamped and not excused:
            yield f"{tensor} has values outside its range"


# Not exact: one kernel divides by the step and the other multiplies by its inverse, so a tie may go either way.
@rule(roots={"FakeQuantWithMinMaxVars"}, fidelity=ROUNDING, aliases=("ResolveFakeQuantArgsFromVars",))
def resolve_fake_quant_args_from_vars(node: Node, rw: Rewriter) -> Replacement:
    """FakeQuantWithMinMaxVars(x, low, high) -> FakeQuantWithMinMaxArgs(x), for constant bounds."""
    low, high = (rw.constant(tensor) for tensor in node.inputs[1:])
    rw.match(low.ndim == high.ndim == 0)
    rw.require(low < high, "the range is empty")
    return rw.copy(node, node.inputs[:1], op=FAKE_QUANT, min=float(low), max=float(high))


@rule(
    roots={FAKE_QUANT},
    fidelity=ANNOTATION,
    aliases=("ReadArrayMinmaxAndNarrowRangeFromFakeQuant",),
    postcondition=_ranges_hold,
)
def read_array_minmax_and_narrow_range_from_fake_quant(node: Node, rw: Rewriter) -> Replacement:
    """Record a FakeQuant's range on its result, and on its operand as the range to clamp it to."""
    rw.match(node["min"] < node["max"])
    x = node.inputs[0]
    if not rw.annotation(node.name).range:
        rw.annotate(node.name, range=_nudged_range(node))
    elif not rw.annotation(x).range:
        rw.require(_has_one_use(x, rw), f"{x} has other readers")
        rw.annotate(x, range=_nudged_range(node))
    return None


@rule(roots={FAKE_QUANT}, fidelity=EXACT, aliases=("RemoveTrivialFakeQuant",))
def remove_trivial_fake_quant(node: Node, rw: Rewriter) -> Replacement:
    """FakeQuant(FakeQuant(x)) -> FakeQuant(x), where both have the same grid."""
    first = rw.producer(node.inputs[0], FAKE_QUANT)
    rw.require((first["min"], first["max"]) == (node["min"], node["max"]), "the ranges differ")
    rw.require(first["num_bits"] == node["num_bits"], "num_bits differs")
    rw.require(first["narrow_range"] == node["narrow_range"], "narrow_range differs")
    return first.name


@rule(
    roots={FAKE_QUANT},
    fidelity=QUANTIZING,
    aliases=("DropFakeQuant",),
    assumption="values stay inside each FakeQuant's range, or quantization clamps them later",
)
def drop_fake_quant(node: Node, rw: Rewriter) -> Replacement:
    """FakeQuant(x) -> x, which keeps the range."""
    x, own = node.inputs[0], rw.annotation(node.name).range
    rw.require(own, "its range has not been recorded")
    rw.require(rw.annotation(x).range == own, f"{x} does not have the same range")
    return x


@rule(fidelity=ANNOTATION, aliases=("HardcodeMinMax",), postcondition=_ranges_hold)
def hardcode_min_max(node: Node, rw: Rewriter) -> Replacement:
    """Record the ranges that follow from an op and the ranges around it."""
    rw.match(node.inputs and rw.dtype(node.name) is DType.float32)
    own, x = rw.annotation(node.name).range, node.inputs[0]
    if own and node.op in _BACKWARDS and not range_of(x, rw):
        rw.require(_has_one_use(x, rw), f"{x} has other readers")
        rw.annotate(x, range=own)
    elif lacking := [tensor for tensor in node.outputs if not rw.annotation(tensor).range]:
        implied = _implied_range(node, rw)
        rw.match(implied)
        for tensor in lacking:
            rw.annotate(tensor, range=implied)
    return None


def _implied_range(node: Node, rw: Rewriter) -> Range | None:
    if node.op in FIXED_RANGES:
        return FIXED_RANGES[node.op]
    low, high = _CLAMP_OF.get(node.op) or CLAMPS.get(node.get("activation"), CLAMPS["NONE"])
    if carried := _carried_range(node, rw):
        return replace(carried, low=min(max(carried.low, low), high), high=max(min(carried.high, high), low))
    return Range(low, high) if math.isfinite(high) else None


def _carried_range(node: Node, rw: Rewriter) -> Range | None:
    """For an op whose results lie among its operands. Ranges are widened to 0, which padding brings in."""
    if node.op not in KEEP_THE_GRID and node.op not in (*_CLAMP_OF, "ConcatV2", "Mean", "Sum"):
        return None
    ranges = [range_of(tensor, rw) for tensor in node.inputs if rw.dtype(tensor) is DType.float32]
    known = [each for each in ranges if each]
    if not known or len(known) < len(ranges):
        return None
    count = 1
    if node.op == "Sum":
        dims = rw.dims(node.inputs[0])
        count = product(dims[axis] for axis in rw.constant(node.inputs[1]).ravel().tolist()) or 0
        rw.require(count, "the number of terms is not known")
    low, high = min(0, *(each.low for each in known)), max(0, *(each.high for each in known))
    return replace(known[0], low=low * count, high=high * count)


def activations(graph: Graph) -> list[str]:
    """The float32 tensors that are not constants."""
    made = (tensor for node in graph if node.op != "Const" for tensor in node.outputs)
    return [tensor for tensor in made if graph.dtype(tensor) is DType.float32]


def _none_is_left_out(graph: Graph, values: Mapping[str, Array]) -> Iterator[str]:
    notes = {tensor: _note(graph, tensor) for tensor in activations(graph)}
    served = {note.storage for note in notes.values() if note.range}
    yield from (f"{tensor} has no range" for tensor, note in notes.items() if note.storage in served and not note.range)


@rule(fidelity=ANNOTATION, aliases=("PropagateDefaultMinMax",), postcondition=_none_is_left_out)
def propagate_default_min_max(
    node: Node, rw: Rewriter, *, min: Sequence[float] = (), max: Sequence[float] = (), type: Sequence[str] = ()
) -> Replacement:
    """Give each float activation that has no range the first default for its storage type (uint8 if not stated)."""
    types = type or ["uint8"] * len(min)
    if not len(min) == len(max) == len(types) or any(low >= high for low, high in zip(min, max, strict=True)):
        raise GraphcheckError("propagate_default_min_max: give each min a max above it, and each or none a type")
    rw.match(node.op != "Const")
    for tensor in node.outputs:
        note = rw.annotation(tensor)
        storage = (note.storage or DType.uint8).name
        if rw.dtype(tensor) is DType.float32 and not note.range and storage in types:
            entry = types.index(storage)
            rw.annotate(tensor, range=Range(min[entry], max[entry]))
    return None


def _storage_holds_the_levels(graph: Graph, values: Mapping[str, Array]) -> Iterator[str]:
    for tensor, note in graph.annotations.items():
        if note.storage is None:
            continue
        levels = np.unique(values.get(tensor, ())).size if graph[tensor].op in _FAKE_QUANTS else 0
        if graph.dtype(tensor) is not DType.float32:
            yield f"{tensor} has a storage type, but is not a float tensor"
        elif levels > 2 ** (8 * note.storage.numpy.itemsize):
            yield f"{tensor} has more levels than {note.storage} holds"


@graph_pass(fidelity=ANNOTATION, aliases=("PropagateFakeQuantNumBits",), postcondition=_storage_holds_the_levels)
def propagate_fake_quant_num_bits(graph: Graph, job: Job) -> Graph:
    """Record each FakeQuant's storage type back through the ops that move data, and on to the next FakeQuant."""
    order, floats = execution_order(graph), {*activations(graph)}
    storage: dict[str, DType] = {}

    def spread(targets: Sequence[str], sources: Sequence[str]) -> None:
        if known := [storage[tensor] for tensor in sources if tensor in storage]:
            for tensor in floats.intersection(targets):
                storage.setdefault(tensor, max(known, key=_STORAGE.index))

    storage |= {node.name: _STORAGE[node["num_bits"] > 8] for node in order if node.op in _FAKE_QUANTS}
    for node in reversed(order):
        if node.op in _FAKE_QUANTS or has_trait(node.op, MOVES) or has_trait(node.op, PASSES_THROUGH):
            spread(node.inputs[:1] if node.op in _FAKE_QUANTS else node.inputs, node.outputs)
    for node in order:
        spread(node.outputs, node.inputs)
    new = {t: replace(_note(graph, t), storage=dtype) for t, dtype in storage.items() if not _note(graph, t).storage}
    for tensor in sorted(new):
        job.fired(tensor)
    return graph.but(annotations={**graph.annotations, **new}) if new else graph
