"""Passes that turn one way of moving elements into a simpler one, or move other ops past it."""

from graphcheck.ir import Node
from graphcheck.passes.registry import EXACT, rule
from graphcheck.passes.rewriter import Replacement, Rewriter


@rule(roots={"Squeeze"}, fidelity=EXACT, aliases=("ConvertSqueezeToReshape",))
def convert_squeeze_to_reshape(node: Node, rw: Rewriter) -> Replacement:
    """Squeeze(x) -> Reshape(x, shape)."""
    return rw.Reshape(node.inputs[0], rw.const(rw.static_shape(node.name), "int32"))
