"""The ops that only carry a recurrent op's state to it and away from it."""

from graphcheck.ir import Node, split_name
from graphcheck.ir.variables import VARIABLES
from graphcheck.ops.layouts import LAYOUT_OPS
from graphcheck.ops.lite.recurrent import state_ports
from graphcheck.passes.rewriter import Rewriter


def carries_state(node: Node, rw: Rewriter) -> bool:
    """Whether it only changes the layout of a variable, or of a recurrent op's new state."""
    tensor = node.name
    while passing := rw.find_producer(tensor, *LAYOUT_OPS, "ReadVariableOp"):
        tensor = passing.inputs[0]
    source, port = rw.node(tensor), split_name(tensor)[1]
    return source.op in VARIABLES or any(port == each.result for each in state_ports(source))
