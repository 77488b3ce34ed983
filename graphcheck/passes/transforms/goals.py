"""What the main steps of the recipes are there for. Each function says how a step's result falls short, if it does."""

from collections.abc import Collection, Iterable

from graphcheck.ir import Graph, Node
from graphcheck.passes.job import Applied
from graphcheck.passes.transforms.batch_norms import BATCH_NORMS
from graphcheck.passes.transforms.layer_outputs import CONVOLUTIONS, MOVES, SUMS

_PRODUCTS = CONVOLUTIONS | {"MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"}


def _first_refusal(applied: Applied, nodes: Collection[str]) -> str:
    refusals = (each for each in applied.messages if not each.fired and each.node in nodes)
    return next((f" (it declined {each.node!r}: {each.text})" for each in refusals), "")


def _follows_a_convolution(tensor: str, graph: Graph) -> bool:
    node = graph[tensor]
    while node.op in MOVES or (node.op in SUMS and any(graph[each].literal for each in node.inputs)):
        node = graph[node.inputs[node.op in SUMS and bool(graph[node.inputs[0]].literal)]]
    return node.op in CONVOLUTIONS


def _is_a_norms_scale(node: Node, graph: Graph) -> bool:
    """A constant vector, or gamma / sqrt(variance) where that could not be folded."""
    if node.literal:
        return node.literal.array.size == max(node.literal.array.shape, default=0) > 1
    return node.op == "Rsqrt" or (node.op == "Mul" and any(graph[each].op == "Rsqrt" for each in node.inputs))


def _left(applied: Applied, norms: Iterable[Node]) -> str:
    names = {node.name for node in norms}
    what = "1 batch norm after a convolution" if len(names) == 1 else f"{len(names)} batch norms after convolutions"
    return f"left {what}{_first_refusal(applied, names)}" if names else ""


def scales_left(applied: Applied) -> str:
    graph = applied.graph

    def is_a_norm(x: str, scale: str) -> bool:
        return _is_a_norms_scale(graph[scale], graph) and _follows_a_convolution(x, graph)

    products = (node for node in graph if node.op == "Mul")
    return _left(applied, (node for node in products if is_a_norm(*node.inputs) or is_a_norm(*node.inputs[::-1])))


def batch_norms_left(applied: Applied) -> str:
    norms = (node for node in applied.graph if node.op in BATCH_NORMS)
    return _left(applied, (node for node in norms if _follows_a_convolution(node.inputs[0], applied.graph)))


def weights_left_in_float(applied: Applied) -> str:
    why = _first_refusal(applied, applied.graph.nodes) or " (no float32 constant outside a function is large enough)"
    return "" if applied.changed else f"quantized no weights{why}"


def arithmetic_left_in_float(applied: Applied) -> str:
    graph = applied.graph
    if not applied.changed:
        why = _first_refusal(applied, graph.nodes) or " (no float32 op outside a function has an eight-bit form)"
        return f"quantized no arithmetic{why}"
    layers = {node.name for node in applied.before if node.op in _PRODUCTS}
    if layers and not any(each.fired and each.node in layers for each in applied.messages):
        return f"quantized no convolution or matrix product{_first_refusal(applied, layers)}"
    enclosed = any(node.op in _PRODUCTS for function in graph.functions.values() for node in function.body)
    return "left the layers inside loops and branches in float" if enclosed else ""


def ranges_left_dynamic(applied: Applied) -> str:
    return "" if applied.changed else "fixed no range"


def layers_left_unlowered(applied: Applied) -> str:
    """Of the kinds that have a lite op."""
    layers = {node.name for node in applied.graph if node.op in ("Conv2D", "DepthwiseConv2dNative", "MatMul")}
    if not layers or any(node.op.startswith("lite.") for node in applied.graph):
        return ""
    return f"lowered no convolution or dense layer{_first_refusal(applied, layers)}"
