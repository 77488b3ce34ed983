"""Applying the rules to a graph's nodes, and gathering what they made into an ONNX model."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from graphcheck.formats.onnx_lowering.builder import OPSET, RULES, Builder, Declined, OnnxNode, Value, only_if
from graphcheck.formats.onnx_reader import element_type_of
from graphcheck.ir import INTEGERS, DType, Graph, Node, Shape, execution_order
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import CONTROL_FLOW, gated_nodes
from graphcheck.ops.inference import KERNEL_FAULTS, infer_node
from graphcheck.ops.registry import Keyworded, Refusal
from graphcheck.ops.static import Static, Unknown

_IR_VERSION = 8
_TYPES = INTEGERS | {DType.bool, DType.float16, DType.float32, DType.float64}
_FOR_ANY_TYPE = ("Identity", "IdentityN", "Assert", "DisableCopyOnRead")


class Lowering:
    """The outputs of a node that is declined enter the ONNX nodes from outside, as the `given` tensors do."""

    def __init__(
        self, graph: Graph, given: Mapping[str, Static], wanted: Sequence[str], rules: Mapping[str, Keyworded] = RULES
    ) -> None:
        self.graph, self.given, self._rules = graph, given, rules
        self.outside = set(given)
        self.builder = Builder(NameSupply({*graph.nodes, *given}))
        self.values = {name: self.builder.outside(name, static) for name, static in given.items()}
        self.declined: dict[str, str] = {}
        """The reason for each node."""
        self.order = execution_order(graph, wanted, given)
        self.gated = gated_nodes(graph)
        self._read = {*wanted, *(tensor for node in self.order for tensor in node.inputs)}
        for node in self.order:
            self._add(node)

    def _add(self, node: Node) -> None:
        b = self.builder
        b.scope = node.name
        inputs = [self.values.get(tensor, Value()) for tensor in node.inputs]
        statics = [Static(dtype) for dtype in node.output_dtypes or [None]]
        try:
            only_if(node.name not in self.gated and node.op not in CONTROL_FLOW, "it is part of a branch or a loop")
            statics = infer_node(node, inputs, self.graph, strict=True)[: len(node.outputs)]
            results = self._lower(node, inputs, statics)
            only_if(self._read.isdisjoint(node.outputs[len(results) :]), "only its first outputs have a lowering")
        except (Declined, Refusal, Unknown, *KERNEL_FAULTS) as reason:
            self.declined[node.name] = str(reason) or "it needs a shape or a value that is not known before a run"
            self.outside.update(node.outputs)
            results = [b.outside(name, static) for name, static in zip(node.outputs, statics, strict=False)]
        for name, result, static in zip(node.outputs, results, statics, strict=False):
            if name not in self.given:
                shape = result.shape if static.shape is None else static.shape
                self.values[name] = replace(result, shape=shape, partial=static.partial)

    def _lower(self, node: Node, inputs: list[Value], statics: list[Static]) -> list[Value]:
        if statics and not node.stateful and all(static.value is not None for static in statics):
            return [self.builder.const(static.value, static.dtype) for static in statics]
        only_if(node.op in self._rules, "it has no lowering")
        if node.op not in _FOR_ANY_TYPE:
            for dtype in {each.dtype for each in (*inputs, *statics)} - _TYPES:
                raise Declined(f"it has no lowering for {dtype}")
        rule = self._rules[node.op]
        results = rule.function(self.builder, *inputs, **rule.select(node.all_attrs))
        return [results] if isinstance(results, Value) else list(results)


def needed_nodes(nodes: Sequence[OnnxNode], outputs: Iterable[str]) -> list[OnnxNode]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def assemble(
    builder: Builder,
    nodes: Sequence[OnnxNode],
    inputs: Mapping[str, Shape],
    outputs: Mapping[str, Shape],
    renamed: Mapping[str, str],
    left_out: Container[str] = (),
) -> ModelProto:
    """The constants that are `left_out` have only a type and a shape."""
    model = ModelProto(
        ir_version=_IR_VERSION, producer_name="graphcheck", opset_import=[helper.make_opsetid("", OPSET)]
    )
    graph = model.graph
    graph.name = "graph"

    def spelt(names: Iterable[str]) -> list[str]:
        return [renamed.get(name, name) for name in names]

    for entries, shapes in ((graph.input, inputs), (graph.output, outputs)):
        for (name, shape), final in zip(shapes.items(), spelt(shapes), strict=True):
            entries.append(
                helper.make_tensor_value_info(final, element_type_of(builder.dtypes[name] or DType.float32), shape)
            )
    for node in nodes:
        made = spelt(node.outputs)
        graph.node.append(helper.make_node(node.op, spelt(node.inputs), made, name=made[0], **node.attrs))
    for name in dict.fromkeys(name for node in nodes for name in node.inputs if name in builder.constants):
        value, final = np.asarray(builder.constants[name]), renamed.get(name, name)
        if name in left_out:
            graph.initializer.add(name=final, data_type=helper.np_dtype_to_tensor_dtype(value.dtype), dims=value.shape)
        else:
            graph.initializer.append(numpy_helper.from_array(value, final))
    return model
