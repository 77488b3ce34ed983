"""Everything that would stop a run, found before it starts and reported at once."""

from collections.abc import Collection, Iterable, Iterator

from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.ir import Graph, Node, execution_order
from graphcheck.ops.registry import OPS


def nodes_that_run(graph: Graph, wanted: Iterable[str], fed: Collection[str]) -> Iterator[Node]:
    """The nodes between the fed and the wanted tensors, and those of the functions that they can call."""
    pending, entered = [execution_order(graph, wanted, fed)], set()
    while pending:
        for node in pending.pop():
            yield node
            for name in (node.op, *node.function_names()) if graph.functions else ():
                if name in graph.functions and name not in entered:
                    entered.add(name)
                    body, effects = graph.functions[name].body, graph.functions[name].effects
                    pending.append(execution_order(body, [*body.outputs, *effects], body.inputs))


def check_runnable(graph: Graph, wanted: Iterable[str], fed: Collection[str]) -> None:
    missing: dict[str, str] = {}
    unfed: list[str] = []
    for node in nodes_that_run(graph, wanted, fed):
        if node.op in ("Placeholder", "PlaceholderV2"):
            unfed.append(node.name)
        elif node.op not in OPS and node.op not in graph.functions:
            if node.signature is None:
                raise InvalidModelError(
                    f"{graph.label}: node {node.name!r} has the op {node.op!r}, which does not exist"
                )
            missing.setdefault(node.op, node.name)
    if missing:
        listed = ", ".join(f"{op} (node {name!r})" for op, name in sorted(missing.items()))
        raise UnsupportedError(
            f"{graph.label}: the interpreter lacks {listed}; choose inputs and outputs that leave them out, "
            "or register them with graphcheck.op"
        )
    if unfed:
        raise GraphcheckError(f"{graph.label}: no value was given for the input {', '.join(map(repr, unfed))}")
