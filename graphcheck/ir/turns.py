"""A graph whose one signature calls several of another's in turn, so that they share its variables."""

from collections.abc import Mapping

from graphcheck.errors import UnsupportedError
from graphcheck.ir.graph import EntryPoint, Graph
from graphcheck.ir.names import node_of


def in_turn(entered: Mapping[str, Graph]) -> Graph:
    """`entered` is one graph at each signature. The keys of the result begin with the signature's name."""
    graph, earlier = next(iter(entered.values())), list[str]()
    inputs, outputs = dict[str, str](), dict[str, str]()
    for name, each in entered.items():
        calls = list(dict.fromkeys(map(node_of, each.outputs)))
        if not all(graph[call].op.endswith("PartitionedCall") and call not in earlier for call in calls):
            raise UnsupportedError(f"{graph.label} keeps state, and its signatures are not separate functions")
        for call in calls:
            graph = graph.with_node(graph[call].but(controls=(*graph[call].controls, *earlier)))
        earlier += calls
        assert each.entry_point
        inputs |= {f"{name}/{key}": tensor for key, tensor in each.entry_point.inputs.items()}
        outputs |= {f"{name}/{key}": tensor for key, tensor in each.entry_point.outputs.items()}
    return graph.but(
        inputs=tuple(dict.fromkeys(tensor for each in entered.values() for tensor in each.inputs)),
        outputs=tuple(tensor for each in entered.values() for tensor in each.outputs),
        entry_point=EntryPoint("serving_default", inputs, outputs),
    )
