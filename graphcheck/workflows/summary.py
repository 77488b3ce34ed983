"""What is in a model, as the Graph Transform Tool's summarize_graph tells it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Graph, Node, execution_order
from graphcheck.ir.traversal import terminals
from graphcheck.ir.variables import VARIABLES
from graphcheck.ops.registry import OPS
from graphcheck.ops.static import product
from graphcheck.report.plain import byte_count, counted, printable, table
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.options import Options

_NEVER_OUTPUTS = ("Const", "Assign", "NoOp", "Placeholder")
_SHOWN_ELEMENTS = 6


def summarize(model: Model, *, structure: bool = False) -> str:
    """Raises InvalidModelError for a dangling input or a cycle."""
    nodes, size = model.size
    parts = _of_graph(model, structure) if isinstance(model, GraphModel) else _of_other_format(model, structure)
    title = printable(f"{model.label}: {counted(nodes, 'node')}, {byte_count(size)}")
    return "\n\n".join("\n".join(part) for part in ([title], *parts) if part)


def _listing(title: str, rows: Iterable[tuple[object, ...]], right: tuple[int, ...] = ()) -> list[str]:
    lines = table(rows, right=right, indent="  ")
    return [f"{title} ({len(lines):,})", *lines] if lines else [f"{title}: none"]


def _op_counts(ops: Iterable[str]) -> list[str]:
    return _listing("Op types", ((count, op) for op, count in Counter(ops).most_common()), right=(0,))


def _of_graph(model: GraphModel, structure: bool) -> Iterator[list[str]]:
    graph, order = model.graph, execution_order(model.graph)
    inputs = graph.inputs or [node.name for node in graph if node.op == "Placeholder"]
    outputs = graph.outputs or [name for name in terminals(graph) if graph[name].op not in _NEVER_OUTPUTS]
    variables = [node for node in graph if node.op in VARIABLES]
    ops = [node.op for each in (graph, *(f.body for f in graph.functions.values())) for node in _own(each, graph)]
    yield _listing("Inputs", ((name, model.static(name)) for name in inputs))
    yield _listing("Outputs", ((name, graph[name].op, _type_of(model, name)) for name in outputs))
    yield _listing("Variables", ((node.name, f"{node.get('dtype')}{node.get('shape', '')}") for node in variables))
    yield table(_counts(graph, variables))
    yield _op_counts(ops)
    if structure:
        yield _listing("Nodes in execution order", map(_structure_row, order))
    yield table(_what_a_check_would_use(model, set(ops) - {*OPS, *graph.functions, "Placeholder"}))


def _own(body: Graph, main: Graph) -> Iterable[Node]:
    """A function's parameters are not nodes in the file."""
    return body if body is main else (node for node in body if node.name not in body.inputs)


def _type_of(model: GraphModel, name: str) -> object:
    return model.static(name) if model.graph[name].outputs else ""


def _counts(graph: Graph, variables: Iterable[Node]) -> Iterator[tuple[str, str]]:
    yield "Constant elements", f"{sum(node.literal.array.size for node in graph if node.literal):,}"
    shapes = (getattr(node.get("shape"), "dims", None) for node in variables)
    yield "Variable elements", f"{sum(product(shape) or 0 for shape in shapes if shape is not None):,}"
    yield "Control edges", f"{sum(len(node.controls) for node in graph):,}"
    if graph.functions:
        yield "Functions", f"{len(graph.functions):,}"
    for device, count in Counter(node.device for node in graph if node.device).most_common():
        yield f"Nodes on {device}", f"{count:,}"


def _structure_row(node: Node) -> tuple[str, str, str]:
    detail = ", ".join([*node.inputs, *(f"^{name}" for name in node.controls)])
    if literal := node.literal:
        elements = " ".join(map(str, literal.array.flat[:_SHOWN_ELEMENTS]))[:120]
        detail = f"{literal} {elements}{' ...' * (literal.array.size > _SHOWN_ELEMENTS)} {detail}"
    return node.name, node.op, detail


def _what_a_check_would_use(model: Model, lacking: set[str]) -> Iterator[tuple[str, str]]:
    if lacking:
        yield "Ops that graphcheck cannot run:", ", ".join(sorted(lacking))
    try:
        chosen = choose_ends(model, Options())
    except GraphcheckError as error:
        yield "A check needs more:", str(error)
    else:
        named = (("--inputs", chosen.inputs), ("--outputs", chosen.outputs))
        yield "A check would use:", " ".join(f"{flag} {','.join(names)}" for flag, names in named if names)


def _of_other_format(model: Model, structure: bool) -> Iterator[list[str]]:
    operations = model.operations(model.inputs, model.outputs)
    yield _listing("Inputs", ((name, model.static(name)) for name in model.inputs))
    yield _listing("Outputs", ((name, model.static(name)) for name in model.outputs))
    yield _op_counts(each.op for each in operations)
    if structure:
        yield _listing(
            "Nodes in execution order", ((each.name, each.op, ", ".join(each.inputs)) for each in operations)
        )
