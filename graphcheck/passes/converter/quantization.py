"""Passes that put a graph with ranges on integer kernels, and take it off them again."""

from graphcheck.fidelity import EXACT, QUANTIZING
from graphcheck.ir import Annotation, DType, Graph, Node, Origin
from graphcheck.ir.names import NameSupply
from graphcheck.ops.lite.pointwise import ACTIVATION_OPS
from graphcheck.ops.lite.quantized import FLOAT_OP, INT8_ONLY, INTEGER_OP, KEEP_THE_GRID, float_form
from graphcheck.passes.converter.grids import (
    KERNEL_RANGES,
    NO_RANGE,
    Grid,
    Operand,
    as_codes,
    integer_op,
    recorded_grid,
    storage_of,
)
from graphcheck.passes.converter.int8_kernels import bias_codes, on_int8_kernel
from graphcheck.passes.converter.lite_forms import AFFINE
from graphcheck.passes.converter.ranges import FAKE_QUANT
from graphcheck.passes.converter.state_routes import carries_state
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass, rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_COMPARE_CODES = ("Minimum", "Maximum")


def _result_grid(node: Node, operands: list[Operand], rw: Rewriter) -> Grid:
    if node.op in KERNEL_RANGES:
        return Grid.covering(KERNEL_RANGES[node.op])
    if node.op in KEEP_THE_GRID or (node.op in ACTIVATION_OPS.values() and not rw.annotation(node.name).range):
        return next(each.grid for each in operands if each.grid.scale)
    return recorded_grid(node.name, rw)


@rule(roots={*INTEGER_OP, FAKE_QUANT}, fidelity=QUANTIZING, aliases=("Quantize",))
def quantize(node: Node, rw: Rewriter) -> Replacement:
    """op(x) -> Dequantize(the integer op on the codes of x), with constants rounded to their ranges."""
    rw.match(rw.dtype(node.name) is node.get("T", node.get("Tparams", DType.float32)) is DType.float32)
    rw.match(not carries_state(node, rw))
    storage = rw.annotation(node.name).storage
    rw.require(storage is not DType.float32, "it is kept in float")
    rw.match(storage is DType.int8 or node.op not in INT8_ONLY)
    if node.op == FAKE_QUANT:
        rw.require(node["num_bits"] == 8 and not node["narrow_range"], "its grid is not that of uint8")
        grid = recorded_grid(node.name, rw)
        return grid.convert("lite.Dequantize", as_codes(node.inputs[0], rw, grid).tensor, rw)
    # Rounding a variance on its way into a square root would ruin it, and constants are folded anyway.
    rw.require(any(rw.find_constant(tensor) is None for tensor in node.inputs), "it only reads constants")
    if storage is DType.int8:
        return on_int8_kernel(node, rw)
    shared = recorded_grid(node.name, rw) if node.op in _COMPARE_CODES else None
    tensors = node.inputs[: 2 if node.op in AFFINE else None]
    made = {tensor: as_codes(tensor, rw, shared) for tensor in dict.fromkeys(tensors)}
    operands = [made[tensor] for tensor in tensors]
    grid = _result_grid(node, operands, rw)
    narrow = {each.grid.dtype for each in operands} == {DType.uint8}
    rw.require(narrow and (grid.dtype is DType.uint8 or node.op == "lite.FullyConnected"), "it has no 16-bit kernel")
    if node.op in AFFINE and node["N"]:
        operands.append(bias_codes(node.inputs[2], operands[0].grid, operands[1].grid, rw))
    return [grid.convert("lite.Dequantize", codes, rw) for codes in integer_op(node, operands, grid, rw)]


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
        grid = Grid.covering(note.range, storage_of(note))
        origin = Origin(job.pass_name, (node.name,))
        decoded = Node(names.fresh(f"{node.name}/real"), "lite.Dequantize", (node.name,), grid.attrs, origin=origin)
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
