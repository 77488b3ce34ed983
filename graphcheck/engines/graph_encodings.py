"""The grids that a graph's quantized and fake-quantized tensors lie on.

Codes mean what their readers take them to mean, so a tensor's range and mode come from a reader where there is one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphcheck.engines.model import Encoding, Held, Values
from graphcheck.ir import QUANTIZED, Array, DType, Graph, Node, Quantization, execution_order
from graphcheck.ir.traversal import MERGES
from graphcheck.ops.codes import Span, centred_grid
from graphcheck.ops.fake_quant import nudge, symmetric_grid
from graphcheck.ops.inference import infer
from graphcheck.ops.quantize import decoding_grid
from graphcheck.ops.registry import MOVES, PASSES_THROUGH, has_trait
from graphcheck.records import record

_ONE, _TWO = ((0, 1, 2),), ((0, 2, 3), (1, 4, 5))
_CODED_OPERANDS: Mapping[str, Sequence[tuple[int, int, int]]] = {
    **dict.fromkeys(("Dequantize", "Requantize", "RequantizationRange", "QuantizeDownAndShrinkRange"), _ONE),
    **dict.fromkeys(("QuantizedRelu", "QuantizedRelu6", "QuantizedInstanceNorm"), _ONE),
    **dict.fromkeys(("QuantizedMaxPool", "QuantizedAvgPool"), _ONE),
    **dict.fromkeys(("QuantizedReluX", "QuantizedReshape", "QuantizedResizeBilinear"), ((0, 2, 3),)),
    **dict.fromkeys(("QuantizedConv2D", "QuantizedMatMul", "QuantizedBiasAdd", "QuantizedAdd", "QuantizedMul"), _TWO),
    "QuantizedBatchNormWithGlobalNormalization": [(at, at + 1, at + 2) for at in range(0, 15, 3)],
}
"""Where each op has its codes, and the two ends of their range."""

_NARROWING = frozenset({"Requantize", "QuantizeDownAndShrinkRange"})
_KEEP_THE_MODE = frozenset({"QuantizedReshape", "QuantizedMaxPool", "QuantizedAvgPool", "QuantizedResizeBilinear"})
_MEASURING = frozenset({"Min", "Max", "RequantizationRange", "QuantizeDownAndShrinkRange"})
_FAKE_QUANTS = frozenset({"FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"})
_ROUND_TRIPS = frozenset(f"QuantizeAndDequantize{version}" for version in ("", "V2", "V3", "V4"))
_FROM_ZERO = frozenset({"QuantizedConv2D", "QuantizedMatMul", "QuantizedMul", "QuantizedRelu", "QuantizedRelu6"})
"""These count codes from the code of zero, which on a tie is not the one that Dequantize reads as zero."""
_CENTRED, _ZERO_FIRST = "CENTRED", "ZERO_FIRST"


@record
class _Reading:
    """One way to decode a tensor of codes."""

    ends: tuple[str, ...]
    mode: str = "MIN_FIRST"
    narrow: bool = False
    axis: int = -1

    @staticmethod
    def by(node: Node, ends: Sequence[str]) -> "_Reading":
        if node.op in ("QuantizeV2", "Dequantize"):
            return _Reading(tuple(ends), node["mode"], node["narrow_range"] and node["mode"] == "SCALED", node["axis"])
        return _Reading(tuple(ends), _ZERO_FIRST if node.op in _FROM_ZERO else "MIN_FIRST")

    def quantization(self, dtype: DType, low: Array, high: Array) -> Quantization:
        if self.mode == _CENTRED:
            return centred_grid(Span.of(low, high, dtype.numpy)).quantization(dtype.numpy)
        mode = "MIN_FIRST" if self.mode == _ZERO_FIRST else self.mode
        grid = decoding_grid(low, high, dtype.numpy, mode, self.narrow)
        found = grid.quantization(dtype.numpy, None if self.axis == -1 else self.axis, self.narrow)
        if mode != "MIN_FIRST" or np.size(found.scale) > 1 or np.any(low == high):
            return found
        if self.mode == _ZERO_FIRST and dtype is DType.quint8:
            found = replace(found, zero_point=float(Span.of(low, high, dtype.numpy).code_of(0)))
        # Some kernels move the range's low end onto the grid and some do not. On a tie they round it opposite ways.
        moved = abs((float(np.squeeze(low / found.scale)) + 0.5) % 1 - 0.5)
        return replace(found, slack=1.0 if moved > 0.499 else moved)


def _coded_operands(node: Node) -> list[tuple[str, str, str]]:
    positions = _CODED_OPERANDS.get(node.op, ())
    if node.op == "QuantizedConcat":
        positions = [(at, at + node["N"], at + 2 * node["N"]) for at in range(1, node["N"] + 1)]
    return [(node.inputs[codes], node.inputs[low], node.inputs[high]) for codes, low, high in positions]


def _makes_codes(node: Node) -> bool:
    known = node.op in _CODED_OPERANDS or node.op in ("QuantizeV2", "QuantizedConcat")
    return known and len(node.outputs) == 3


def _readings_by(node: Node, of_output: _Reading | None) -> Iterator[tuple[str, _Reading]]:
    """How the node reads each of its operands, given how its own output is read."""
    for codes, *ends in _coded_operands(node):
        if node.op in _NARROWING:
            yield codes, _Reading(tuple(ends), _CENTRED)
        elif node.op in _KEEP_THE_MODE and of_output and of_output.axis == -1:
            yield codes, _Reading(tuple(ends), of_output.mode, of_output.narrow)
        elif node.op != "RequantizationRange":
            yield codes, _Reading.by(node, ends)
    if of_output and has_trait(node.op, PASSES_THROUGH):
        yield node.inputs[0], of_output
    elif of_output and of_output.axis == -1 and has_trait(node.op, MOVES):
        yield from ((tensor, of_output) for tensor in node.inputs)


def _readings(graph: Graph, order: Sequence[Node]) -> dict[str, _Reading]:
    """The first reader has the say. Codes that nothing reads mean what their maker intended."""
    readings: dict[str, _Reading] = {}
    for node in reversed(order):
        if _makes_codes(node):
            readings.setdefault(node.name, _Reading.by(node, node.outputs[1:]))
        for tensor, reading in _readings_by(node, readings.get(node.name)):
            # An op that computes with the codes counts for more than a Dequantize beside it.
            if (
                tensor not in readings
                or readings[tensor] != replace(reading, mode=_ZERO_FIRST)
                or node.op != "Dequantize"
            ):
                readings[tensor] = reading
    return {tensor: reading for tensor, reading in readings.items() if graph.dtype(tensor) in QUANTIZED}


def _range_sources(node: Node) -> Sequence[str]:
    """The operands that the range of the node's codes follows from."""
    if node.op in ("QuantizeV2", "Requantize"):
        return node.inputs[-2:]
    if node.op in ("QuantizedInstanceNorm", "QuantizedBatchNormWithGlobalNormalization"):
        return ()
    return [end for _, *ends in _coded_operands(node) for end in ends]


def _measured_tensors(order: Sequence[Node]) -> set[str]:
    """The tensors that derive from the extremes of data that differs from run to run."""
    varying: set[str] = set()
    measured: set[str] = set()
    for node in order:
        varies = not varying.isdisjoint(node.inputs) or (not node.inputs and node.op != "Const") or node.op in MERGES
        if varies:
            varying.update(node.outputs)
        measures = node.op in _MEASURING or (node.op == "QuantizedInstanceNorm" and not node["output_range_given"])
        if (measures and varies) or not measured.isdisjoint(
            _range_sources(node) if _makes_codes(node) else node.inputs
        ):
            measured.update(node.outputs)
    return measured


def _fake_quant_grid(node: Node, *ends: Array) -> Quantization:
    low, high = ends or (node["min"], node["max"])
    return nudge(low, high, node["num_bits"], node["narrow_range"]).quantization


def _round_trip_grid(node: Node, x: Array, *operands: Array) -> Quantization:
    low, high, *bits = operands or (np.asarray(node["input_min"]), np.asarray(node["input_max"]))
    return symmetric_grid(
        x,
        low,
        high,
        signed_input=node["signed_input"],
        num_bits=int(bits[0]) if bits else node["num_bits"],
        range_given=node["range_given"],
        narrow_range=node.get("narrow_range", False),
        axis=node.get("axis", -1),
    ).quantization


@record
class _Recipe:
    """A grid as a function of some tensors' values."""

    held: Held
    grid: Callable[..., Quantization]
    operands: tuple[str, ...]
    measures: bool = False
    is_rough_sum: bool = False

    def encoding(self, tensor: str, constants: Values, measured: set[str]) -> Encoding:
        def read(values: Values) -> Quantization:
            with np.errstate(all="ignore"):
                return self.grid(*(constants[name] if name in constants else values[name] for name in self.operands))

        needs = tuple(name for name in self.operands if name not in constants and name != tensor)
        return Encoding(self.held, read, needs, self.measures or not measured.isdisjoint(needs), self.is_rough_sum)


def _is_rough_sum(graph: Graph, node: Node, readings: Mapping[str, _Reading]) -> bool:
    """A sum's operands are widened by a whole number of spacings for each of their own, which errs over 255 of them.

    If it reads them with other ranges than the rest of the model does, more than that is wrong with it.
    """

    def identity(end: str) -> object:
        return graph[end].literal or end

    return node.op in ("QuantizedBiasAdd", "QuantizedAdd") and all(
        codes in readings and [*map(identity, ends)] == [*map(identity, readings[codes].ends)]
        for codes, *ends in _coded_operands(node)
    )


def _recipes(graph: Graph, order: Sequence[Node]) -> Iterator[tuple[str, _Recipe]]:
    readings = _readings(graph, order)
    for tensor, reading in readings.items():
        if dtype := graph.dtype(tensor):
            is_sum = _is_rough_sum(graph, graph[tensor], readings)
            yield tensor, _Recipe(Held.CODES, partial(reading.quantization, dtype), reading.ends, is_rough_sum=is_sum)
    for node in order:
        if node.op in _FAKE_QUANTS:
            yield node.name, _Recipe(Held.ROUNDED, partial(_fake_quant_grid, node), node.inputs[1:])
        elif node.op in _ROUND_TRIPS:
            # With a given range, only the shape of the data matters, and the result has that shape too.
            given = node["range_given"]
            operands = (node.name if given else node.inputs[0], *node.inputs[1:])
            yield node.name, _Recipe(Held.ROUNDED, partial(_round_trip_grid, node), operands, not given)


def graph_encodings(graph: Graph) -> dict[str, Encoding]:
    noted = {name: Encoding.fixed(note.quantization) for name, note in graph.annotations.items() if note.quantization}
    if not any("quant" in node.op.lower() for node in graph):
        return noted
    order = execution_order(graph)
    constants = {tensor: static.value for tensor, static in infer(graph).items() if static.value is not None}
    measured = _measured_tensors(order)
    return {tensor: recipe.encoding(tensor, constants, measured) for tensor, recipe in _recipes(graph, order)} | noted
