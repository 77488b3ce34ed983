"""Saying why a conversion to TFLite has left a loop, which the writer cannot take."""

from graphcheck.errors import UnsupportedError
from graphcheck.ir import Graph, execution_order
from graphcheck.passes.converter.loops import LOOPS, unroll_loops
from graphcheck.passes.driver import apply


def require_no_loops(graph: Graph) -> None:
    running = execution_order(graph.with_nodes(node.but(controls=()) for node in graph), graph.outputs, graph.inputs)
    loops = {node.name for node in running if node.op in LOOPS}
    for message in apply(unroll_loops, graph).messages if loops else ():
        if message.node in loops and not message.fired:
            raise UnsupportedError(
                f"{graph.label}: graphcheck writes a While to TFLite by unrolling it, and cannot unroll "
                f"{message.node!r}: {message.text}. To leave it out, choose other --inputs and --outputs"
            )
