"""Making ONNX Runtime hold each float16 tensor in float16.

Its CPU kernels widen most float16 ops to float32 and drop the casts between them, which hides an overflow that any
device with float16 arithmetic would have.
"""

from collections.abc import Collection, Iterator

from onnx import GraphProto, NodeProto, TensorProto, helper

from graphcheck.formats.onnx_reader import nested_nodes, subgraphs
from graphcheck.ir.names import NameSupply


def _graphs(graph: GraphProto) -> list[GraphProto]:
    return [graph, *(inner for node in nested_nodes(graph.node) for inner in subgraphs(node))]


def declared_halves(graph: GraphProto) -> set[str]:
    """In its subgraphs too."""
    entries = (entry for each in _graphs(graph) for entry in (*each.value_info, *each.output))
    return {entry.name for entry in entries if entry.type.tensor_type.elem_type == TensorProto.FLOAT16}


def hold_halves(graph: GraphProto, halves: Collection[str]) -> None:
    """Identity has a float16 kernel. It takes two, since the runtime also widens one that stands alone."""
    names = NameSupply({name for node in nested_nodes(graph.node) for name in (*node.input, *node.output)})

    def held(node: NodeProto) -> Iterator[NodeProto]:
        yield node
        for position, name in enumerate(node.output):
            if name in halves:
                node.output[position], between = names.fresh(f"{name}/wide"), names.fresh(f"{name}/held")
                yield helper.make_node("Identity", [node.output[position]], [between])
                yield helper.make_node("Identity", [between], [name])

    def rewrite(own: GraphProto) -> None:
        for inner in (inner for node in own.node for inner in subgraphs(node)):
            rewrite(inner)
        rewritten = GraphProto(node=[each for node in own.node for each in held(node)])
        del own.node[:]
        own.MergeFrom(rewritten)

    rewrite(graph)
