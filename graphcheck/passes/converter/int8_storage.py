"""choose_int8_storage: which ops are to compute in int8, and which would be ruined by it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.fidelity import ANNOTATION
from graphcheck.ir import Annotation, Array, DType, Graph, Node, canonical, split_name
from graphcheck.ops.lite.quantized import CHANNEL_AXIS, INTEGER_OP
from graphcheck.passes.converter.int8_kernels import ONE_GRID
from graphcheck.passes.converter.lite_forms import ADDS, DIVISIONS
from graphcheck.passes.converter.observing import running
from graphcheck.passes.converter.ranges import activations
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

_STEEP_AT_ZERO = {**dict.fromkeys(("Rsqrt", "Sqrt", "Log"), 0), **dict.fromkeys((*DIVISIONS, "lite.Div"), 1)}
"""The operand whose small values matter most."""
_STATISTICS = frozenset({*ADDS, "Sub", "Mean", "Sum", "Maximum", "Minimum", "Square", "Mul"})
_ARITHMETIC = frozenset({*ADDS, "Sub", "Mul", "Minimum", "Maximum", "Select", "SelectV2"})
_MASK = -1000
"""A constant this low is there to drown other values before a softmax."""


def _statistics(graph: Graph, order: Sequence[Node]) -> set[str]:
    """Variances and other divisors, with the centring that they start from."""
    delicate = {node.inputs[_STEEP_AT_ZERO[node.op]] for node in order if node.op in _STEEP_AT_ZERO}
    centring: set[str] = set()
    found = set()
    for node in reversed(order):
        if node.name in delicate and node.op in _STATISTICS | ONE_GRID:
            found.add(node.name)
            squares = node.op == "Square" or (node.op == "Mul" and len(set(node.inputs)) == 1)
            (centring if squares else delicate).update(node.inputs)
        elif node.name in centring and node.op in ("Sub", "Mean"):
            found.add(node.name)
            centring.update(node.inputs[1:])
    return found


def _normalising(graph: Graph, order: Sequence[Node]) -> set[str]:
    """The products with the inverse of a deviation, and the constant that is added to them."""
    found: set[str] = set()
    for node in order:
        has_constant = any(graph[tensor].literal for tensor in node.inputs)
        follows = not found.isdisjoint(node.inputs) and (node.op == "Mul" or (node.op in ADDS and has_constant))
        if node.op == "Rsqrt" or (follows and all(graph[each].op not in ADDS for each in found & {*node.inputs})):
            found.add(node.name)
    return found


def _masked(graph: Graph, order: Sequence[Node]) -> set[str]:
    """From where a mask enters to the op that ends it, such as a softmax."""
    holders = {node.name for node in graph if _is_mask(node)}
    found = set()
    for node in order:
        if not holders.isdisjoint(node.inputs):
            found.add(node.name)
            holders.update(node.outputs if node.op in _ARITHMETIC | ONE_GRID else ())
    return found


def _is_mask(node: Node) -> bool:
    literal = node.literal
    return bool(literal and literal.dtype is DType.float32 and literal.array.min(initial=0) <= _MASK)


def _goes_by(name: str, node: Node) -> bool:
    """Reports leave out the scopes that all their names share."""
    return any(f"/{each}".endswith(f"/{name}") for each in (node.name, *(node.origin.sources if node.origin else ())))


def _layer_named(name: str, graph: Graph, computed: Sequence[str]) -> str:
    """By its result, by an output that is another name for that, or by a node that was folded into it."""
    tensor = canonical(name)
    if tensor not in computed:
        found = [each for each in computed if _goes_by(tensor, graph[each])]
        layers = [each for each in found if graph[each].op in CHANNEL_AXIS] or found
        if len(layers) > 1:
            raise GraphcheckError(f"{name!r} could be the layer {layers[0]!r} or {layers[1]!r}; give the whole name")
        tensor = layers[0] if layers else tensor
    if tensor not in computed or not graph[tensor].inputs:
        hint = suggestion(tensor, computed) or "; `graphcheck advise` lists the layers' names"
        raise GraphcheckError(f"{graph.label} has no layer {name!r} to keep in float{hint}")
    return graph[behind_identities(graph, tensor)].name


def behind_identities(graph: Graph, tensor: str) -> str:
    while graph[tensor].op in ("Identity", "IdentityN"):
        tensor = graph[tensor].inputs[split_name(tensor)[1]]
    return tensor


def _only_floats_have_storage(graph: Graph, values: Mapping[str, Array]) -> Iterator[str]:
    for tensor, note in graph.annotations.items():
        if note.storage and tensor in values and values[tensor].dtype.kind != "f":
            yield f"{tensor} has a storage type, but is not a float tensor"


@graph_pass(fidelity=ANNOTATION, postcondition=_only_floats_have_storage)
def choose_int8_storage(graph: Graph, job: Job, *, keep_float: Sequence[str] = ()) -> Graph:
    """Record that ops are to compute in int8, but for variances, masks and the layers in `keep_float`."""
    order, floats = running(graph, job), activations(graph)
    kept = {_layer_named(name, graph, floats) for name in keep_float}
    kept |= _statistics(graph, order) | _normalising(graph, order) | _masked(graph, order)
    for node in order:
        # Moving the values of a float op gains nothing in int8, and rounds them for readers that stay in float.
        only_moves = node.op in ONE_GRID or node.op == "Minimum"
        sources = [graph[tensor] for tensor in node.inputs if graph.dtype(tensor) is DType.float32][:1]
        if only_moves and any(each.inputs and (each.name in kept or not _has_kernel(each)) for each in sources):
            kept.add(node.name)
    notes = dict(graph.annotations)
    for tensor in floats:
        note, storage = notes.get(tensor, Annotation()), DType.float32 if graph[tensor].name in kept else DType.int8
        if note.storage is not storage:
            notes[tensor] = replace(note, storage=storage)
            job.fired(graph[tensor].name)
    return graph.but(annotations=notes)


def _has_kernel(node: Node) -> bool:
    return node.op in INTEGER_OP or node.op.startswith("lite.")
