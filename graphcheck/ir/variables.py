"""Which nodes are variables, and which write to them."""

import re

from graphcheck.ir.graph import Node

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
ASSIGNS = ("Assign", "AssignVariableOp")
"""The writers that replace the whole value."""

_WRITERS = re.compile(r"(Resource)?(Assign|(Sparse)?Apply|CountUpTo|StridedSliceAssign|Scatter(?!Nd$|NdNonAliasing))")


def shared_key(variable: Node) -> tuple[str, str]:
    """Nodes with the same key are one variable."""
    return variable.get("container"), variable.get("shared_name") or variable.name


def writes_variable(node: Node) -> bool:
    return bool(_WRITERS.match(node.op))
