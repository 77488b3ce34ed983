"""Computing a node's outputs ahead of time, for the passes that fold constants."""

from collections.abc import Sequence

from graphcheck.engines.reference import Interpreter
from graphcheck.ir import Array, Graph, Node
from graphcheck.ops.static import Static

MAX_CONSTANT_BYTES = 10 * 2**20


def evaluate(node: Node, operands: Sequence[Array]) -> list[Array]:
    """Raises GraphcheckError where the node would fail in a run."""
    alone = Graph({node.name: node.but(controls=())}, label="folding")
    values = Interpreter(alone).run(dict(zip(node.inputs, operands, strict=True)), node.outputs)
    return [values[tensor] for tensor in node.outputs]


def size_in_bytes(static: Static) -> int:
    """0 where it is not known."""
    return (static.size or 0) * (static.dtype.numpy.itemsize if static.dtype else 0)
