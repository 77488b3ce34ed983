"""Passes that put a graph with ranges on integer kernels, and take it off them again."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphcheck.fidelity import EXACT, QUANTIZING
from graphcheck.ir import Annotation, DType, Graph, Node, Origin, Quantization, Range
from graphcheck.ir.names import NameSupply
from graphcheck.ops.lite.pointwise import ACTIVATION_OPS
from graphcheck.ops.lite.quantized import FLOAT_OP, INTEGER_OP, KEEP_THE_GRID, float_form, grid_of
from graphcheck.passes.converter.lite_forms import AFFINE
from graphcheck.passes.converter.ranges import FAKE_QUANT, FIXED_RANGES, range_of
from graphcheck.passes.converter.state_routes import carries_state
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass, rule
from graphcheck.passes.rewriter import Declined, Replacement, Rewriter
from graphcheck.records import record

NO_RANGE = "has no range"
CODES = "/codes"
"""Ends the name of the integer tensor that stands for a float one."""

_FIXED_RANGES: Mapping[str, Range] = {**FIXED_RANGES, "LogSoftmax": Range(-255 / 16, 0)}
_COMPARE_CODES = ("Minimum", "Maximum")


@record
class Grid:
    """One scale and zero point, as the attributes of a lite op hold them."""

    scale: float
    zero_point: int
    dtype: DType = DType.uint8

    @staticmethod
    def covering(span: Range, dtype: DType = DType.uint8) -> "Grid":
        """Real 0 is always a code. Sixteen-bit grids are symmetric."""
        low, high = min(span.low, 0), max(span.high, 0)
        if dtype is DType.int16:
            return Grid(float(np.float32(max(-low, high) / 2**15)) or 1.0, 0, dtype)
        scale = float(np.float32((high - low) / (255 - span.narrow))) or 1 / 255
        return Grid(scale, min(int(span.narrow - low / scale + 0.5), 255), dtype)

    @staticmethod
    def of_conversion(node: Node) -> "Grid":
        return Grid(node["scale"], node["zero_point"], node["T"])

    @staticmethod
    def of_operand(node: Node, position: int) -> "Grid":
        return Grid(node["scales"][position], node["zero_points"][position], node["Tcodes"][position])

    @staticmethod
    def of_result(node: Node) -> "Grid":
        return Grid(node["scales"][-1], node["zero_points"][-1], node["Tresult"])

    @property
    def quantization(self) -> Quantization:
        return grid_of(self.scale, self.zero_point, self.dtype)

    def convert(self, op: str, tensor: str, rw: Rewriter) -> str:
        name = f"{tensor.replace(':', '_')}{CODES}" if op == "lite.Quantize" else None
        return rw.op(op, tensor, name=name, scale=self.scale, zero_point=self.zero_point, T=self.dtype)


@record
class _Operand:
    tensor: str
    grid: Grid = Grid(0, 0)


def _coded(tensor: str, grid: Grid, rw: Rewriter) -> _Operand:
    rw.annotate(tensor, quantization=grid.quantization)
    return _Operand(tensor, grid)


def _integer_op(node: Node, operands: list[_Operand], grid: Grid, rw: Rewriter) -> list[str]:
    grids = [*(each.grid for each in operands), grid]
    made = rw.op(
        INTEGER_OP[node.op],
        [each.tensor for each in operands],
        name=f"{node.name}{CODES}",
        Tresult=grid.dtype,
        results=len(node.outputs),
        scales=[each.scale for each in grids],
        zero_points=[each.zero_point for each in grids],
        **{name: value for name, value in node.all_attrs.items() if not name.startswith("_")},
    )
    return [_coded(tensor, grid, rw).tensor for tensor in rw.outputs(made)]


def _recorded_grid(tensor: str, rw: Rewriter) -> Grid:
    span, note = range_of(tensor, rw), rw.annotation(tensor)
    if span is None:
        raise Declined(f"{tensor} {NO_RANGE}")
    # Weights that are free to choose avoid code 0, which some fast kernels cannot take twice in a row.
    return Grid.covering(span if note.range else replace(span, narrow=True), note.storage or DType.uint8)


def _as_codes(tensor: str, rw: Rewriter, wanted: Grid | None = None) -> _Operand:
    if rw.dtype(tensor) is not DType.float32:
        return _Operand(tensor)
    if decoded := rw.find_producer(tensor, "lite.Dequantize"):
        held = _Operand(decoded.inputs[0], Grid.of_conversion(decoded))
        if wanted in (None, held.grid):
            return held
        change = Node(f"{rw.root.name}/operand", "Identity", attrs={"T": DType.float32})
        return _Operand(_integer_op(change, [held], wanted or held.grid, rw)[0], wanted or held.grid)
    grid = wanted or _recorded_grid(tensor, rw)
    if (value := rw.find_constant(tensor)) is not None:
        codes = grid.quantization.encode(value.astype(np.float64), grid.dtype)
        return _coded(rw.const(codes, name=f"{tensor.replace(':', '_')}{CODES}"), grid, rw)
    done = (each for each in rw.readers(tensor) if each.op == "lite.Quantize" and Grid.of_conversion(each) == grid)
    return _coded(next((each.name for each in done), "") or grid.convert("lite.Quantize", tensor, rw), grid, rw)


def _bias_codes(tensor: str, x: Grid, weights: Grid, rw: Rewriter) -> _Operand:
    grid = Grid(float(np.float32(x.scale * weights.scale)), 0, DType.int32)
    bias = rw.constant(tensor).astype(np.float64)
    rw.require((np.abs(bias) < grid.scale * 2**30).all(), "the bias does not fit in int32 at this scale")
    return _coded(rw.const(grid.quantization.encode(bias, grid.dtype), name=f"{tensor}{CODES}"), grid, rw)


def _result_grid(node: Node, operands: list[_Operand], rw: Rewriter) -> Grid:
    if node.op in _FIXED_RANGES:
        return Grid.covering(_FIXED_RANGES[node.op])
    if node.op in KEEP_THE_GRID or (node.op in ACTIVATION_OPS.values() and not rw.annotation(node.name).range):
        return next(each.grid for each in operands if each.grid.scale)
    return _recorded_grid(node.name, rw)


@rule(roots={*INTEGER_OP, FAKE_QUANT}, fidelity=QUANTIZING, aliases=("Quantize",))
def quantize(node: Node, rw: Rewriter) -> Replacement:
    """op(x) -> Dequantize(the integer op on the codes of x), with constants rounded to their ranges."""
    rw.match(rw.dtype(node.name) is node.get("T", node.get("Tparams", DType.float32)) is DType.float32)
    rw.match(not carries_state(node, rw))
    if node.op == FAKE_QUANT:
        rw.require(node["num_bits"] == 8 and not node["narrow_range"], "its grid is not that of uint8")
        grid = _recorded_grid(node.name, rw)
        return grid.convert("lite.Dequantize", _as_codes(node.inputs[0], rw, grid).tensor, rw)
    # Rounding a variance on its way into a square root would ruin it, and constants are folded anyway.
    rw.require(any(rw.find_constant(tensor) is None for tensor in node.inputs), "it only reads constants")
    shared = _recorded_grid(node.name, rw) if node.op in _COMPARE_CODES else None
    tensors = node.inputs[: 2 if node.op in AFFINE else None]
    coded = {tensor: _as_codes(tensor, rw, shared) for tensor in dict.fromkeys(tensors)}
    operands = [coded[tensor] for tensor in tensors]
    grid = _result_grid(node, operands, rw)
    narrow = {each.grid.dtype for each in operands} == {DType.uint8}
    rw.require(narrow and (grid.dtype is DType.uint8 or node.op == "lite.FullyConnected"), "it has no 16-bit kernel")
    if node.op in AFFINE and node["N"]:
        operands.append(_bias_codes(node.inputs[2], operands[0].grid, operands[1].grid, rw))
    return [grid.convert("lite.Dequantize", codes, rw) for codes in _integer_op(node, operands, grid, rw)]


@rule(roots={*FLOAT_OP, "lite.Dequantize"}, fidelity=QUANTIZING, aliases=("Dequantize",))
def dequantize(node: Node, rw: Rewriter) -> Replacement:
    """An integer op -> its float op, with a FakeQuant wherever an activation was rounded."""
    if node.op in FLOAT_OP:
        rw.require(not node["shuffled"], "its weights are shuffled")
        grids = [Grid.of_operand(node, position) for position in range(len(node.inputs))]
        pairs = zip(grids, node.inputs, strict=True)
        made = rw.copy(float_form(node), [g.convert("lite.Dequantize", x, rw) if g.scale else x for g, x in pairs])
        return [Grid.of_result(node).convert("lite.Quantize", tensor, rw) for tensor in rw.outputs(made)]
    grid = Grid.of_conversion(node)
    if (codes := rw.find_constant(node.inputs[0])) is not None:
        return rw.const(grid.quantization.decode(codes), DType.float32)
    encoded = rw.producer(node.inputs[0], "lite.Quantize")
    rw.require(Grid.of_conversion(encoded) == grid, "the codes are read with other parameters than they were made with")
    low, high = grid.quantization.limits(0)
    return rw.op(FAKE_QUANT, encoded.inputs[0], min=low, max=high, num_bits=8 * grid.dtype.numpy.itemsize)


@graph_pass(fidelity=QUANTIZING, aliases=("MakeInitialDequantizeOperator",), changes_interface=True)
def make_initial_dequantize_operator(graph: Graph, job: Job) -> Graph:
    """A float input with a range -> an integer input of the same name, and a Dequantize."""
    names, annotations = NameSupply(graph.nodes), dict(graph.annotations)
    replaced: dict[str, tuple[Node, Node]] = {}
    for node in graph:
        if node.op != "Placeholder" or node["dtype"] is not DType.float32:
            continue
        note = graph.annotations.get(node.name, Annotation())
        if not note.range:
            job.declined(node.name, f"{node.name} {NO_RANGE}")
            continue
        grid = Grid.covering(note.range, note.storage or DType.uint8)
        attrs = {"scale": grid.scale, "zero_point": grid.zero_point, "T": grid.dtype}
        origin = Origin(job.pass_name, (node.name,))
        decoded = Node(names.fresh(f"{node.name}/real"), "lite.Dequantize", (node.name,), attrs, origin=origin)
        replaced[node.name] = node.with_attrs(dtype=grid.dtype), decoded
        annotations |= {node.name: Annotation(quantization=grid.quantization), decoded.name: note}
        job.fired(node.name)

    def rewired(node: Node) -> tuple[Node, ...]:
        inputs = tuple(replaced[tensor][1].name if tensor in replaced else tensor for tensor in node.inputs)
        return replaced.get(node.name) or (node.but(inputs=inputs),)

    return graph.but(annotations=annotations).with_nodes(new for node in graph for new in rewired(node))


@rule(roots={"lite.Dequantize"}, fidelity=EXACT, aliases=("RemoveFinalDequantizeOp",), changes_interface=True)
def remove_final_dequantize_op(node: Node, rw: Rewriter) -> Replacement:
    """An output Dequantize(codes) -> the codes, which keep their parameters."""
    rw.match(rw.is_fetched(node.name))
    rw.require(not rw.reader_count(node.name), "the float result has readers")
    rw.annotate(node.name, dtype=None, quantization=Grid.of_conversion(node).quantization)
    return node.inputs[0]
