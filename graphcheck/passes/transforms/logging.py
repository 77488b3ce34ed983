"""The transform that makes a graph print its own tensors as it runs."""

from collections.abc import Sequence

from graphcheck.fidelity import EXACT
from graphcheck.ir import DType, Graph, Node, Origin
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import CONTROL_FLOW
from graphcheck.ir.variables import VARIABLES, writes_variable
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

PRINT_SUFFIX = "__print__"
_UNPRINTABLE = (None, DType.resource, DType.variant)
_REFERENCES = VARIABLES | {"TemporaryVariable", "RefIdentity"}


def _reason_not_to_log(node: Node, tensors: Sequence[str], graph: Graph) -> str:
    if node.op in CONTROL_FLOW:
        return "a Print here would break the branch or loop"
    if any(graph.dtype(tensor) in _UNPRINTABLE for tensor in tensors):
        return "its result is not of a type that can be printed"
    is_handle = node.stateful and graph.dtype(node.name) is DType.string
    is_reference = is_handle or node.op in _REFERENCES or writes_variable(node)
    return "its readers may need a reference, which Print does not pass on" if is_reference else ""


@graph_pass(fidelity=EXACT, once=True)
def insert_logging(
    graph: Graph,
    job: Job,
    *,
    op: Sequence[str] = (),
    prefix: Sequence[str] = (),
    message: str = "",
    show_name: bool = False,
    show_op: bool = False,
    first_n: int = -1,
    summarize: int = 1024,
) -> Graph:
    """x -> Print(x), after each node that has one of the ops and one of the name prefixes."""
    names, prints = NameSupply(graph.nodes), {}
    for node in graph:
        used = [tensor for tensor in node.outputs if tensor in graph.readers]
        if not used or (op and node.op not in op) or (prefix and not node.name.startswith(tuple(prefix))):
            continue
        if reason := _reason_not_to_log(node, used, graph):
            job.declined(node.name, reason)
            continue
        text = f";{node.op};" * show_op + f";{node.name}{PRINT_SUFFIX};" * show_name + message
        dtypes = tuple(map(graph.dtype, used))
        attrs = {"T": dtypes[0], "U": dtypes, "message": text, "first_n": first_n, "summarize": summarize}
        name, origin = names.fresh(node.name + PRINT_SUFFIX), Origin(job.pass_name, (node.name,))
        prints[node.name] = Node(name, "Print", (used[0], *used), attrs, origin=origin)
        job.fired(node.name)
    printed = {each.inputs[0]: each.name for each in prints.values()}
    rewired = (node.but(inputs=tuple(printed.get(tensor, tensor) for tensor in node.inputs)) for node in graph)
    return graph.with_nodes(each for node in rewired for each in (node, prints.get(node.name)) if each)
