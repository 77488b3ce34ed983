"""A whole graph as one ONNX model."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ModelProto

from graphcheck.errors import UnsupportedError
from graphcheck.formats.onnx_lowering.builder import RULES, Builder, OnnxNode
from graphcheck.formats.onnx_lowering.fusion import fold_into_convolutions
from graphcheck.formats.onnx_lowering.lite import LITE_RULES
from graphcheck.formats.onnx_lowering.lowering import Lowering, assemble, needed_nodes
from graphcheck.ir import FLOATS, INTEGERS, PLACEHOLDERS, DType, Graph, Literal, Node, Shape, execution_order
from graphcheck.ir.flattening import flatten, writes_variables
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import CONTROL_FLOW, gated_nodes
from graphcheck.ops.inference import KERNEL_FAULTS, as_outputs, infer, is_pure
from graphcheck.ops.registry import GROWS, OPS
from graphcheck.ops.static import Static

_INTERFACE_TYPES = FLOATS | INTEGERS | {DType.bool, DType.string}
_CHECKS = ("CheckNumerics", "CheckNumericsV2", "EnsureShape", "Print")


def lower(
    graph: Graph,
    inputs: Sequence[str],
    outputs: Sequence[str],
    shapes: Mapping[str, Shape] | None = None,
    names: Mapping[str, str] | None = None,
) -> ModelProto:
    """The part between those tensors, under the same tensor names. `shapes` override what the inputs declare.

    Inputs and outputs can be given other `names`. Assertions and logging are left out, and constant expressions are
    computed.
    """
    statics = infer(graph, wanted=inputs, fed=inputs)
    given = {name: Static(statics[name].dtype, (shapes or {}).get(name, statics[name].shape)) for name in inputs}
    lowering = Lowering(
        _for_inference(flatten(graph, inputs, outputs), inputs, outputs), given, outputs, RULES | LITE_RULES
    )
    _refuse_declined(lowering)
    for name in (*inputs, *outputs):
        if (dtype := lowering.values.get(name, Static()).dtype) not in _INTERFACE_TYPES:
            raise UnsupportedError(
                f"{graph.label} cannot be written as ONNX because {name!r} is {dtype or 'no tensor of a known type'}; "
                "choose other inputs and outputs"
            )
    b, renamed = lowering.builder, dict[str, str]()
    for tensor in (*outputs, *lowering.values):
        name = lowering.values[tensor].name if tensor in lowering.values else ""
        if name not in given and (name not in b.constants or tensor not in outputs):
            renamed.setdefault(name, tensor)
    results = {}
    for tensor in outputs:
        value = lowering.values[tensor]
        name = value.name
        if renamed.get(name, name) != tensor:
            name = b.outside(tensor, value).name
            b.nodes.append(OnnxNode("Identity", (value.name,), (tensor,), {}))
        results[name] = value.shape
    nodes = fold_into_convolutions(b, needed_nodes(b.nodes, results), results)
    spelt = _with_names(b, renamed, names or {})
    return assemble(b, nodes, {name: static.shape for name, static in given.items()}, results, spelt)


def _with_names(b: Builder, renamed: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    """An inner tensor steps aside for an input or an output that is to have its name."""
    spelt = {name: renamed.get(name, name) for name in b.dtypes}
    supply, wanted = NameSupply({*spelt.values(), *names.values()}), set(names.values())
    return {own: names.get(name) or (supply.fresh(name) if name in wanted else name) for own, name in spelt.items()}


def _for_inference(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> Graph:
    order = execution_order(graph, outputs, inputs)
    if gated_nodes(graph).intersection(node.name for node in order) or any(writes_variables(graph, n) for n in order):
        return graph
    nodes = dict(graph.nodes)
    for node in order:
        plain = node.but(op="Identity", inputs=node.inputs[:1]) if node.op in _CHECKS else node
        # ONNX cannot repeat a seeded stream. Whether its numbers matter is for a comparison to say.
        plain = plain.with_attrs(seed=None, seed2=None) if "seed2" in plain.attrs else plain
        operands = [nodes[name].literal if name in nodes and name not in inputs else None for name in plain.inputs]
        nodes[node.name] = _folded(plain, operands).but(controls=())
    return graph.but(nodes=nodes)


def _folded(node: Node, operands: Sequence[Literal | None]) -> Node:
    """A constant, if the node only computes one: weights that are dequantized, scaled or transposed."""
    arrays = [literal.array for literal in operands if literal]
    if not arrays or len(arrays) < len(operands) or len(node.outputs) != 1 or not is_pure(node):
        return node
    op = OPS[node.op]
    if GROWS in op.traits or "ctx" in (op.kernel.keywords or ()):
        return node
    try:
        with np.errstate(all="ignore"):
            (value,) = as_outputs(op.kernel.function(*arrays, **op.kernel.select(node.all_attrs)))
    except KERNEL_FAULTS:
        return node
    if node.op in RULES and value.size > sum(array.size for array in arrays):
        return node
    literal = Literal.of(value, (node.output_dtypes or [None])[0])
    return Node(node.name, "Const", (), {"dtype": literal.dtype, "value": literal})


def _refuse_declined(lowering: Lowering) -> None:
    graph, first_of_kind = lowering.graph, {}
    for name, reason in lowering.declined.items():
        node = graph[name]
        if node.op in PLACEHOLDERS:
            first_of_kind[name] = f"the input {name!r}, which is not among those chosen"
        else:
            kind = reason if name in lowering.gated or node.op in CONTROL_FLOW else node.op
            first_of_kind.setdefault(kind, f"{node.op} (node {name!r}: {reason})")
    if first_of_kind:
        raise UnsupportedError(
            f"{graph.label} cannot be written as ONNX because of {', '.join(first_of_kind.values())}; "
            "choose inputs and outputs that leave them out, or fix unknown sizes with --shape"
        )
