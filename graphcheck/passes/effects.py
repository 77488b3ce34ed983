"""Which nodes do more than compute their outputs."""

from graphcheck.ir import Node
from graphcheck.ir.variables import writes_variable
from graphcheck.ops.registry import RANDOM, has_trait

_FILL_TABLES = ("InitializeTable", "LookupTableI")
_OBSERVERS = frozenset(
    {"Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2", "ReadVariableOp", "ResourceGather"}
    | {"LookupTableFind", "LookupTableFindV2"}
)


def writes_state(node: Node) -> bool:
    """Whether running it may change what another node computes."""
    if node.op in _OBSERVERS or has_trait(node.op, RANDOM):
        return False
    # TensorFlow does not call the ops that write through a reference stateful.
    return writes_variable(node) or node.op.startswith(_FILL_TABLES) or (node.stateful and bool(node.inputs))
