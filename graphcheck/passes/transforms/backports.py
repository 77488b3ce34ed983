"""Transforms that put ops into the form that an older TensorFlow knows."""

from collections.abc import Iterator

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EXACT
from graphcheck.ir import DType, Graph, Literal, Node
from graphcheck.ir.names import NameSupply
from graphcheck.ir.signatures import signature_of
from graphcheck.ir.traversal import CONTROL_FLOW
from graphcheck.ops.static import Static
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass, rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_LAST_PRODUCER_WITH_V2_ARRAYS = 25
_MAKERS = ("TensorArrayV3", "TensorArrayGradV3")
_CARRIERS = CONTROL_FLOW | {"Identity"}


@rule(roots={"ConcatV2"}, fidelity=EXACT)
def backport_concatv2(node: Node, rw: Rewriter) -> Replacement:
    """ConcatV2(x..., axis) -> Concat(axis, x...)."""
    *parts, axis = node.inputs
    if node["Tidx"] is not DType.int32:
        value = rw.find_constant(axis)
        axis = rw.Cast(axis, DstT=DType.int32) if value is None else rw.const(value, DType.int32)
    return rw.copy(node, [axis, *parts], op="Concat", Tidx=None)


@graph_pass(fidelity=EXACT)
def backport_tensor_array_v3(graph: Graph, job: Job) -> Graph:
    """Replace the TensorArray V3 ops by their V2 forms, whose handles are strings and which make no first flow."""
    makers = [node for node in graph if node.op in _MAKERS]
    if not makers:
        return graph
    carriers, names = _handle_carriers(graph, makers), NameSupply(graph.nodes)
    flows = {f"{node.name}:1": names.fresh(f"{node.name}/flow") for node in makers}
    for tensor in flows.keys() & set(job.wanted(graph)):
        raise GraphcheckError(f"backport_tensor_array_v3: the output {tensor!r} is a flow, which V2 does not make")
    if any(map(_learns_element_shape, makers)):
        job.remarks.append("V2 has no identical_element_shapes: reading an element that was never written now fails")

    def backported(node: Node) -> Iterator[Node]:
        node = node.but(inputs=tuple(flows.get(tensor, tensor) for tensor in node.inputs))
        if _is_v3(node):
            job.fired(node.name)
            yield _as_v2(node)
        else:
            yield node.with_attrs(T=DType.string, _output_shapes=None) if node.name in carriers else node
        if node.op in _MAKERS:
            attrs = {"dtype": DType.float32, "value": Literal.of(1.0)}
            yield Node(flows[f"{node.name}:1"], "Const", (), attrs, (node.name,), node.device)

    # TensorFlow refuses the V2 ops in a graph that claims to be newer than they are.
    result = graph.with_nodes(new for node in graph for new in backported(node))
    return result.but(producer=min(graph.producer, _LAST_PRODUCER_WITH_V2_ARRAYS))


def _learns_element_shape(array: Node) -> bool:
    return bool(array.get("identical_element_shapes")) and Static(shape=array["element_shape"].dims).size is None


def _is_v3(node: Node) -> bool:
    return node.op.startswith("TensorArray") and node.op.endswith("V3")


def _as_v2(node: Node) -> Node:
    op = f"{node.op.removesuffix('V3')}V2"
    signature = signature_of(op)
    known = {*(signature.attrs if signature else node.attrs), "_class"}
    return node.but(op=op, attrs={name: value for name, value in node.attrs.items() if name in known})


def _handle_carriers(graph: Graph, makers: list[Node]) -> set[str]:
    """The nodes that take a handle into a branch or a loop."""
    carriers: set[str] = set()
    handles = [node.name for node in makers]
    while handles:
        for reader in graph.readers.get(handles.pop(), ()):
            if _is_v3(reader) or reader.name in carriers:
                continue
            if reader.op not in _CARRIERS:
                raise GraphcheckError(
                    f"backport_tensor_array_v3: node {reader.name!r} ({reader.op}) reads a handle and has no V2 form"
                )
            carriers.add(reader.name)
            handles += reader.outputs[: 2 if reader.op == "Switch" else 1]
    return carriers
