"""The transform that moves arithmetic into eight bits.

Each op becomes its quantized form followed by a Dequantize under the old name. Nodes are visited in execution order,
so an op finds the Dequantize of the one before it and reads its codes: no redundant pair is ever made.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import DType, Graph, Literal, Node, Origin, tensor_name
from graphcheck.ir.names import NameSupply
from graphcheck.ir.signatures import known_ops
from graphcheck.ops.fake_quant import nudge
from graphcheck.ops.inference import declared_shape
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms.eight_bit_ops import EIGHT_BIT_OPS
from graphcheck.passes.transforms.emptiness import Emptiness
from graphcheck.passes.transforms.precision import Hazards, Limits, has_outliers, is_mask
from graphcheck.passes.transforms.sweeping import sweep_once
from graphcheck.passes.transforms.weights import stored_as_codes

_FAKE_QUANTS = ("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs")
_COMMUTE_WITH_ROUNDING = frozenset({"Relu", "Relu6", "MaxPool", "Reshape", "Identity"})
_ENDS_OF_A_LAYER = frozenset({"BiasAdd", "Relu", "Relu6"})
_NARROWEST_RANGE = 0.01
"""QuantizeV2 widens a range that is narrower than this."""
_LEAST_MAXIMUM = 1e-6


class Coded(NamedTuple):
    codes: str
    low: str
    high: str

    @staticmethod
    def made_by(node: str) -> "Coded":
        return Coded(*(tensor_name(node, port) for port in range(3)))


def _existing_codes(tensor: str, rw: Rewriter) -> Coded | None:
    """What the tensor was dequantized from, if the eight-bit kernels would read those codes the same way."""
    while identity := rw.find_producer(tensor, "Identity"):
        tensor = identity.inputs[0]
    source = rw.find_producer(tensor, "Dequantize")
    if source and (source["T"], source["mode"], source["axis"]) == (DType.quint8, "MIN_FIRST", -1):
        scalar_ends = all(rw.static(end).shape in ((), None) for end in source.inputs[1:])
        return Coded(*source.inputs) if scalar_ends else None
    return None


def _readers_past_identities(tensor: str, rw: Rewriter) -> Iterator[Node]:
    readers = rw.readers(tensor)
    for reader in readers:
        if reader.op == "Identity":
            readers += rw.readers(reader.name)
        else:
            yield reader


def _trained_limits(fake_quant: Node, rw: Rewriter) -> Limits | str:
    """The ends of a FakeQuant's grid, or why eight-bit codes cannot stand for that grid."""
    ends = [rw.static(tensor).value for tensor in fake_quant.inputs[1:]] or [fake_quant["min"], fake_quant["max"]]
    if ends[0] is None or ends[1] is None:
        return "its range is not constant"
    if fake_quant["num_bits"] != 8 or fake_quant["narrow_range"]:
        return "its grid does not have 256 codes"
    grid = nudge(ends[0], ends[1])
    return (float(grid.low), float(grid.high)) if grid.high - grid.low > _NARROWEST_RANGE else "its range is too narrow"


def _following_fake_quant(node: Node, rw: Rewriter) -> Node | None:
    """The FakeQuant that everything made by the node reaches, through ops that rounding can move ahead of."""
    while rw.reader_count(node.name) == 1 and not rw.is_fetched(node.name) and not rw.is_fed(node.name):
        (reader,) = rw.readers(node.name)
        if reader.inputs[0] != node.name or reader.op not in (*_FAKE_QUANTS, *_COMMUTE_WITH_ROUNDING):
            return None
        if reader.op in _FAKE_QUANTS:
            return reader
        node = reader
    return None


def _dequantized(coded: Coded, rw: Rewriter) -> str:
    return rw.Dequantize(*coded, mode="MIN_FIRST")


@dataclass
class _Quantizer:
    hazards: Hazards
    emptiness: Emptiness
    fallback: Limits | None
    precise: bool
    _shared: dict[Hashable, str] = field(default_factory=dict)
    _fixed_ranges: dict[str, Limits] = field(default_factory=dict)
    """The codes that are known to lie on a FakeQuant's grid."""

    def __call__(self, node: Node, rw: Rewriter) -> Replacement:
        rw.require(not rw.is_fed(node.name), f"{node.name} is an input")
        return self._fake_quant(node, rw) if node.op in _FAKE_QUANTS else self._arithmetic(node, rw)

    def _once(self, key: Hashable, rw: Rewriter, make: Callable[[], str]) -> str:
        """A helper node that serves every op that needs it. In a branch or a loop each op has its own."""
        if rw.is_gated(rw.root.name):
            return make()
        name = self._shared.get(key)
        if name is None or not (name in rw.staged or rw.reader_count(name)):
            name = self._shared[key] = make()
        return name

    def _const(self, value: Any, name: str, rw: Rewriter) -> str:
        literal = Literal.of(value)
        return self._once(literal, rw, lambda: rw.const(literal, name=name))

    def _measured(self, tensor: str, rw: Rewriter) -> str:
        """A QuantizeV2 whose range is that of the tensor in each run."""
        prefix = f"{rw.root.name}_eightbit/{tensor.replace(':', '__port__')}"
        source, shape = tensor, rw.static(tensor).shape
        if not shape:
            source = rw.Reshape(tensor, self._const([-1], f"{prefix}/reshape_dims", rw), name=f"{prefix}/reshape")
        axes = self._const(list(range(len(shape or [1]))), f"{prefix}/reduction_dims", rw)
        low, high = rw.Min(source, axes, name=f"{prefix}/min"), rw.Max(source, axes, name=f"{prefix}/max")
        if self.emptiness.is_possible(tensor):
            # Its ends would be infinite, and the wrong way round. QuantizeV2 widens any other range to zero itself.
            zero = self._const(0.0, f"{prefix}/zero", rw)
            low = rw.Minimum(low, zero, name=f"{prefix}/min_or_zero")
            high = rw.Maximum(high, zero, name=f"{prefix}/max_or_zero")
        return rw.QuantizeV2(tensor, low, high, T=DType.quint8, mode="MIN_FIRST", name=f"{prefix}/quantize")

    def _coded(self, tensor: str, rw: Rewriter) -> Coded:
        if self.precise and rw.reader_count(tensor) == 1 and (literal := rw.find_literal(tensor)):
            return Coded(*stored_as_codes(literal.array, tensor, rw))
        return _existing_codes(tensor, rw) or Coded.made_by(self._once(tensor, rw, lambda: self._measured(tensor, rw)))

    def _require_bearable(self, node: Node, operands: Sequence[str], rw: Rewriter) -> None:
        constants = [literal.array for tensor in operands if (literal := rw.find_literal(tensor))]
        added = node.op in ("Add", "AddV2", "BiasAdd")
        rw.require(node.name not in self.hazards.delicate, "it is used as a variance, divisor, index or range")
        rw.require(self.hazards.stretched.isdisjoint(operands), "a mask or an infinity would stretch its range")
        rw.require(not (added and any(is_mask(each) and each.min() < 0 for each in constants)), "it adds a mask")
        rw.require(not any(map(has_outliers, constants)), "outliers would leave most weights within one spacing")
        shapes = [rw.static(tensor).shape or () for tensor in (*operands, node.name)]
        rw.require(not any(0 in shape for shape in shapes), "an empty tensor has no range")
        if any(map(self.emptiness.depends_on_data, operands)):
            rw.require(EIGHT_BIT_OPS[node.op].takes_empty(node, rw), "the eight-bit kernel fails if a tensor is empty")

    def _require_no_gap(self, node: Node, parts: Sequence[str], rw: Rewriter) -> None:
        """After an empty part, QuantizedConcat reads the others with the wrong ranges."""
        axis = rw.constant(node.inputs[0 if node.op == "Concat" else -1]).item()
        for part in filter(self.emptiness.is_possible, parts[:-1]):
            shape = rw.static(part).shape
            rw.require(
                shape and -len(shape) <= axis < len(shape) and shape[axis],
                f"{part} may be empty, and the eight-bit kernel then garbles the rest",
            )

    def _arithmetic(self, node: Node, rw: Rewriter) -> Replacement:
        form = EIGHT_BIT_OPS[node.op]
        operands = node.inputs[form.coded]
        rw.match(node["T"] is DType.float32)
        form.require(node, rw)
        self._require_bearable(node, operands, rw)
        if self.precise and node.op in _ENDS_OF_A_LAYER:
            rw.require(_existing_codes(operands[0], rw), "its operand is in float, and would be rounded for it alone")
        if self.precise and node.op == "BiasAdd" and not self.emptiness.is_possible(operands[0]):
            # QuantizedBiasAdd widens its operands in float32, which shifts its whole result by up to four steps.
            form = EIGHT_BIT_OPS["Add"]
        if form.op == "QuantizedConcat":
            self._require_no_gap(node, operands, rw)

        axis = _concat_axis(node, operands[0], rw) if form.op == "QuantizedConcat" else None
        if node.op == "Conv2D" and not rw.is_gated(node.name):
            self.emptiness.rule_out(operands[0])
        coded = [self._coded(tensor, rw) for tensor in operands]
        codes, lows, highs = zip(*coded, strict=True)
        ends = [end for each in coded for end in each[1:]]
        inputs = [axis, codes, lows, highs] if axis else [*codes, *node.inputs[len(codes) :], *ends]
        attrs = {name: node[name] for name in form.copied if name in node.attrs}
        attrs |= {form.result_type: form.result} if form.result_type else {}
        result = Coded.made_by(rw.op(form.op, *inputs, name=f"{node.name}/eightbit", **attrs))
        if form.result is DType.qint32:
            result = self._narrowed(result, node, rw)
        elif node.op in _COMMUTE_WITH_ROUNDING and codes[0] in self._fixed_ranges:
            self._fixed_ranges[result.codes] = self._fixed_ranges[codes[0]]
        return _dequantized(result, rw)

    def _narrowed(self, wide: Coded, node: Node, rw: Rewriter) -> Coded:
        """Eight-bit codes for a 32-bit result, in a trained range, the fallback range or its own."""
        fake_quant = _following_fake_quant(node, rw)
        trained = fake_quant and _trained_limits(fake_quant, rw)
        if isinstance(trained, tuple):
            ends = self._ends(trained, f"{wide.codes}/trained", rw)
        elif self.fallback:
            ends = self._ends(self.fallback, f"{wide.codes}/fallback", rw)
        else:
            ends = self._own_range(wide, node, rw)
        narrow = rw.Requantize(*wide, *ends, out_type=DType.quint8, name=f"{wide.codes}/requantize")
        if isinstance(trained, tuple):
            self._fixed_ranges[narrow] = trained
        return Coded.made_by(narrow)

    def _ends(self, limits: Limits, prefix: str, rw: Rewriter) -> tuple[str, str]:
        return self._const(limits[0], f"{prefix}_min", rw), self._const(limits[1], f"{prefix}_max", rw)

    def _own_range(self, wide: Coded, node: Node, rw: Rewriter) -> tuple[str, str]:
        low, high = rw.outputs(rw.RequantizationRange(*wide, name=f"{wide.codes}/requant_range"))
        # If no result is positive, the measured range is empty or leaves out zero. QuantizedMatMul would then refuse
        # it, and QuantizedRelu would give negative numbers. Only QuantizedBiasAdd is safe from that.
        # With no results at all, the maximum is below the minimum.
        readers = {each.op for each in _readers_past_identities(node.name, rw)}
        is_at_risk = any(op in EIGHT_BIT_OPS and (self.precise or op != "BiasAdd") for op in readers)
        if is_at_risk or self.emptiness.is_possible(node.name):
            least = self._const(_LEAST_MAXIMUM, f"{wide.codes}/least_max", rw)
            high = rw.Maximum(high, least, name=f"{wide.codes}/positive_max")
        return low, high

    def _fake_quant(self, node: Node, rw: Rewriter) -> Replacement:
        limits = _trained_limits(node, rw)
        if isinstance(limits, str):
            rw.decline(limits)
        coded = _existing_codes(node.inputs[0], rw)
        if not coded or self._fixed_ranges.get(coded.codes) != limits:
            prefix = f"{node.name}_eightbit/"
            operands = node.inputs[0], *self._ends(limits, f"{prefix}trained", rw)
            coded = Coded.made_by(rw.QuantizeV2(*operands, T=DType.quint8, mode="MIN_FIRST", name=f"{prefix}quantize"))
        return _dequantized(coded, rw)


def _concat_axis(node: Node, part: str, rw: Rewriter) -> str:
    """QuantizedConcat takes only an int32 that is not negative."""
    tensor = node.inputs[0 if node.op == "Concat" else -1]
    axis = rw.constant(tensor).item()
    if axis >= 0 and rw.static(tensor).shape == () and rw.dtype(tensor) is DType.int32:
        return tensor
    return rw.const(axis if axis >= 0 else axis + len(rw.dims(part)), name=f"{node.name}/eightbit/axis")


def _given_limits(kind: str, low: float | None, high: float | None) -> Limits | None:
    if low is None and high is None:
        return None
    if low is None or high is None:
        raise GraphcheckError(f"quantize_nodes: {kind}_min and {kind}_max go together; give both or neither")
    if not -math.inf < low < high < low + float(np.finfo(np.float32).max):
        raise GraphcheckError(f"quantize_nodes: {kind}_min ({low:g}) must be below {kind}_max ({high:g}), both finite")
    return float(low), float(high)


def _takes_codes(node: Node, graph: Graph, job: Job, hazards: Hazards) -> bool:
    """An input range is meant for the data, not for settings such as `keep_prob`, nor for indices or masks."""
    if node.op != "Placeholder" or node["dtype"] is not DType.float32:
        return False
    is_data = declared_shape(node, graph.producer) != () and node.name not in hazards.delicate
    is_input = not job.inputs or node.name in job.inputs
    return is_data and is_input and node.name in graph.readers and node.name not in job.outputs


def _with_quantized_inputs(graph: Graph, job: Job, hazards: Hazards, limits: Limits) -> Graph:
    names, decoded, added = NameSupply(graph.nodes), {}, {}
    for node in graph:
        if _takes_codes(node, graph, job, hazards):
            low, high, name = (names.fresh(f"{node.name}_eightbit/{part}") for part in ("min", "max", "dequantize"))
            ends = [
                Node(end, "Const", (), {"dtype": DType.float32, "value": Literal.of(value)})
                for end, value in zip((low, high), limits, strict=True)
            ]
            reader = Node(name, "Dequantize", (node.name, low, high), {"T": DType.quint8, "mode": "MIN_FIRST"})
            origin = Origin(job.pass_name, (node.name,))
            added[node.name] = [
                each.but(origin=origin) for each in (node.with_attrs(dtype=DType.quint8), *ends, reader)
            ]
            decoded[node.name] = name
            job.fired(node.name)
            job.remarks.append(f"the input {node.name} now takes quint8 codes for {limits[0]:g} to {limits[1]:g}")
    rewired = (node.but(inputs=tuple(decoded.get(tensor, tensor) for tensor in node.inputs)) for node in graph)
    return graph.with_nodes(each for node in rewired for each in added.get(node.name, [node]))


@graph_pass(fidelity=QUANTIZING, once=True)
def quantize_nodes(
    graph: Graph,
    job: Job,
    *,
    ignore_op: Sequence[str] = (),
    input_min: float | None = None,
    input_max: float | None = None,
    fallback_min: float | None = None,
    fallback_max: float | None = None,
    precise: bool = False,
) -> Graph:
    """Op(x) -> Dequantize(QuantizedOp(Quantize(x))), with codes passed straight from one such op to the next.

    With `precise`, it departs from the original tool's graph where that shifts a tensor or rounds it needlessly.
    """
    for op in set(ignore_op) - known_ops() - {node.op for node in graph}:
        raise GraphcheckError(f"quantize_nodes: there is no op {op!r} to ignore{suggestion(op, EIGHT_BIT_OPS)}")
    fallback, hazards = _given_limits("fallback", fallback_min, fallback_max), Hazards.of(graph)
    if fallback and fallback[0] > 0:
        raise GraphcheckError(f"quantize_nodes: fallback_min must not be above 0, but is {fallback[0]:g}")
    if input_limits := _given_limits("input", input_min, input_max):
        graph = _with_quantized_inputs(graph, job, hazards, input_limits)
    roots = {*EIGHT_BIT_OPS, *_FAKE_QUANTS} - set(ignore_op)
    quantizer = _Quantizer(hazards, Emptiness.of(graph, job.inputs), fallback, precise)
    return sweep_once(graph, job, roots, quantizer) if roots else graph
