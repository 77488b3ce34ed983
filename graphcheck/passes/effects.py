"""Which nodes do more than compute their outputs."""

from graphcheck.ir import Node
from graphcheck.ops.registry import RANDOM, has_trait

# TensorFlow does not call the ops that write to a reference variable stateful.
_WRITERS = ("Assign", "Apply", "SparseApply", "Scatter", "CountUpTo", "InitializeTable", "LookupTableI")
_OBSERVERS = frozenset(
    {"Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2", "ReadVariableOp", "ResourceGather"}
    | {"LookupTableFind", "LookupTableFindV2", "ScatterNd"}
)


def writes_state(node: Node) -> bool:
    """Whether running it may change what another node computes."""
    if node.op in _OBSERVERS or has_trait(node.op, RANDOM):
        return False
    return node.op.startswith(_WRITERS) or (node.stateful and bool(node.inputs))
