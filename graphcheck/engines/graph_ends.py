"""Where the model in a GraphDef starts and ends, past what training and serving left around it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

from graphcheck.engines.ends import Discovery
from graphcheck.engines.facts import Port
from graphcheck.engines.model import Operation
from graphcheck.ir import (
    FLOATS,
    PLACEHOLDERS,
    QUANTIZED,
    Array,
    DType,
    Graph,
    Node,
    Shape,
    execution_order,
    node_of,
    split_name,
)
from graphcheck.ir.traversal import CONTROL_FLOW, EXITS, TABLE_INITIALIZERS, gated_nodes
from graphcheck.ir.variables import VARIABLES
from graphcheck.ops.registry import RANDOM, has_trait
from graphcheck.ops.static import Static

if TYPE_CHECKING:
    from graphcheck.engines.graph_model import GraphModel

_SHAPE_READERS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})

_SUPPLIER = re.compile(
    r"Decode(?!Base64).*|Parse(Single)?(Sequence)?(Example|Tensor).*|.*IteratorGetNext.*|QueueDequeue.*|ReaderRead.*"
    r"|(Ordered)?(Map)?Unstage.*"
)
_OPTIMIZER = re.compile(r"(Resource)?(Sparse)?Apply.*")
_PLUMBING = re.compile(
    r"Save.*|Restore.*|MergeV2Checkpoints|ShardedFile.*|.*Summary(V2)?|NoOp|Assert|PrintV2|Assign(Add|Sub)?(VariableOp)?"
    r"|Queue(Enqueue|Close|Size).*|.*Dataset(V\d)?|(Make|OneShot)?Iterator(V2|(From|To)StringHandle.*)?|WriteFile"
    r"|InitializeTable.*|LookupTableImport.*|IsVariableInitialized|VarIsInitializedOp"
)
_BRANCHING = ("Switch", "If", "StatelessIf")
_LOSS = re.compile(r"(Sparse)?SoftmaxCrossEntropyWithLogits|CTCLoss.*|InTopK.*")
_LOSS_NAME = re.compile(r"(^|[/_])(loss(es)?|cost|accuracy|cross_entropy|xent(ropy)?|metrics)(_\d+)?($|/)", re.I)
_SAVER_NAME = re.compile(r"save(_\d+)?/|saver_filename$")
_GRADIENT_NAME = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_ONE_RESULT = re.compile(r"_?FusedBatchNorm.*|(Ref)?Merge|Quantize.*|Requantize")


class GraphDiscovery(Discovery):
    def __init__(self, model: "GraphModel") -> None:
        super().__init__(model)
        self._graph_model, self._graph = model, model.graph

    def outputs(self, fed: Collection[str]) -> list[str]:
        return find_outputs(self._graph, fed)

    def declared_inputs(self, outputs: Sequence[str]) -> tuple[str, ...]:
        """Less encoded ones, since the model proper starts after their decoder."""
        graph = self._graph
        reached = self.tensors_read(find_inputs(graph, outputs), outputs)
        return tuple(name for name in graph.inputs if graph.dtype(name) is not DType.string or name in reached)

    def further_inputs(self, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
        return find_inputs(self._graph, outputs, fed)

    def needed_inputs(self, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
        order, required = execution_order(self._graph, outputs, fed), PLACEHOLDERS - {"PlaceholderWithDefault"}
        return [node.name for node in order if node.op in required and node.name not in map(node_of, fed)]

    def stand_in_input(self, outputs: Sequence[str]) -> list[str]:
        """The default or constant at the head of the chain of first operands."""
        node, seen = self._graph[outputs[0]], set()
        while node.inputs and node.op not in PLACEHOLDERS and node.name not in seen:
            seen.add(node.name)
            node = self._graph[node.inputs[0]]
        usable = node.op in PLACEHOLDERS or (node.op == "Const" and self._graph.dtype(node.name) in FLOATS)
        return [node.name] if usable and node.name not in outputs else []

    def settings_of_randomness(self, fed: Sequence[str], outputs: Sequence[str]) -> dict[str, Array]:
        order = execution_order(self._graph, outputs, fed)
        if not any(has_trait(node.op, RANDOM) for node in order):
            return {}
        defaults = {node.name: self.default(node.name) for node in order}
        return {name: default for name, default in defaults.items() if default is not None and default.size == 1}

    def optional_inputs(self, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
        order = execution_order(self._graph, outputs, fed)
        return [node.name for node in order if node.op == "PlaceholderWithDefault" and node.name not in fed]

    def optional_outputs(self, fed: Collection[str]) -> list[str]:
        """Sizes under a scope, such as `outputs/num_rows`, which may as well be what a layer left behind."""
        return find_outputs(self._graph, fed, in_any_scope=True)

    def tensors_read(self, inputs: Sequence[str], outputs: Sequence[str]) -> set[str]:
        return {*outputs, *(each for node in execution_order(self._graph, outputs, inputs) for each in node.inputs)}

    def default(self, tensor: str) -> Array | None:
        if self._graph[tensor].op != "PlaceholderWithDefault":
            return None
        statics = self._graph_model.statics
        return next((statics.get(source, Static()).value for source in self._graph[tensor].inputs), None)

    def variable(self, tensor: str) -> Array | None:
        return self._graph.variables.get(tensor)

    def shape(self, tensor: str) -> Shape:
        shape = super().shape(tensor)
        return _supplied_shape(self._graph, tensor) if shape is None else shape

    def meaning(self, tensor: str) -> Port | None:
        if self._graph[tensor].op != "DecodeWav":
            return None
        return Port.SAMPLE_RATE if split_name(tensor)[1] else Port.AUDIO

    def keys(self, operation: Operation) -> list[float | bytes]:
        return list(self.entries(operation))

    def entries(self, operation: Operation) -> dict[float | bytes, object]:
        """Those of its table. If that came as a function's argument, those of every table."""
        if Port.KEY not in operation.facts.ports.values():
            return {}
        graph, statics = self._graph, self._graph_model.statics
        fillers = [node for node in graph if node.op in TABLE_INITIALIZERS and len(node.inputs) > 2]
        own = [node for node in fillers if node.inputs[0] == operation.inputs[0]]
        found: dict[float | bytes, object] = {}
        for node in own or fillers:
            keys, values = (statics.get(tensor, Static()).value for tensor in node.inputs[1:3])
            if keys is not None and keys.size:
                rows = (
                    repeat(None)
                    if values is None or values.size % keys.size
                    else values.reshape(keys.size, -1).tolist()
                )
                found |= zip(keys.ravel().tolist(), rows, strict=False)
        return found

    def words(self) -> Iterator[bytes]:
        for node in self._graph:
            if node.literal and node.literal.dtype is DType.string:
                yield from node.literal.array.flat[:1000]


def supplies_data(node: Node) -> bool:
    """Whether it decodes, parses or dequeues, so that the model proper starts after it."""
    return bool(_SUPPLIER.fullmatch(node.op))


def _supplied_shape(graph: Graph, tensor: str) -> Shape:
    """The shape that a decoder, an iterator or a queue promises for one of its results."""
    node, port = graph[tensor], split_name(tensor)[1]
    if node.op in ("DecodeJpeg", "DecodePng", "DecodeBmp"):
        return None, None, node["channels"] or 3
    if node.op == "DecodeWav":
        sizes = (node["desired_samples"], node["desired_channels"])
        return () if port else tuple(size if size > 0 else None for size in sizes)
    listed = (node.get("output_shapes") or node.get("_output_shapes") or ()) if supplies_data(node) else ()
    shape: Shape = getattr(listed[port], "dims", None) if port < len(listed) else None
    return shape


def find_inputs(graph: Graph, outputs: Sequence[str], fed: Collection[str] = ()) -> list[str]:
    """What must be fed besides `fed`, in the order of the file."""
    found: list[str] = []
    seen, pending, fed_nodes = set(fed), list(outputs), set(map(node_of, fed))
    while pending:
        tensor = pending.pop()
        if tensor in seen or node_of(tensor) not in graph.nodes:
            continue
        seen.add(tensor)
        node = graph[tensor]
        if _is_entry(graph, node, fed):
            found.append(tensor)
        else:
            pending += [*node.inputs, *(name for name in node.controls if name not in fed_nodes)]
    position = {name: index for index, name in enumerate(graph.nodes)}
    return sorted(found, key=lambda tensor: (position[node_of(tensor)], tensor))


def _is_entry(graph: Graph, node: Node, fed: Collection[str] = ()) -> bool:
    if node.op == "PlaceholderWithDefault":
        defaults = [tensor for tensor in node.inputs if tensor not in fed and node_of(tensor) in graph.nodes]
        return any(supplies_data(graph[tensor]) for tensor in defaults)
    if supplies_data(node):
        return not fed or not any(_reaches_back_to(graph, tensor, fed) for tensor in node.inputs[:1])
    return node.op in PLACEHOLDERS


def _reaches_back_to(graph: Graph, tensor: str, fed: Collection[str]) -> bool:
    return tensor in fed or any(each in fed for node in execution_order(graph, [tensor], fed) for each in node.inputs)


def find_outputs(graph: Graph, fed: Collection[str] = (), *, in_any_scope: bool = False) -> list[str]:
    """The last tensors that follow from the inputs, leaving out savers, summaries, losses and training."""
    order = execution_order(graph)
    fed_nodes = set(map(node_of, fed))
    plumbing = _plumbing(graph, order, fed_nodes)
    for left_out in (plumbing | _losses(graph, order, plumbing, fed_nodes), plumbing):
        kept = [node for node in order if node.name not in left_out]
        if found := _last_tensors(graph, kept, fed_nodes, in_any_scope):
            return found
    return []


def _downstream(order: Iterable[Node], starts: Callable[[Node], object], stops: Callable[[Node], object]) -> set[str]:
    reached: set[str] = set()
    for node in order:
        if starts(node) or (not stops(node) and any(node_of(tensor) in reached for tensor in node.inputs)):
            reached.add(node.name)
    return reached


def _plumbing(graph: Graph, order: Sequence[Node], fed: Collection[str]) -> set[str]:
    trains = any(_OPTIMIZER.fullmatch(node.op) for node in order)

    def steers(tensor: str) -> bool:
        readers = graph.readers.get(tensor, ())
        return any(each.op in _BRANCHING or (each.op == "Identity" and steers(each.name)) for each in readers)

    def starts(node: Node) -> object:
        if "Initialized" in node.op and steers(node.name):
            return False  # A stateful model may start from zeros on its first call.
        if _PLUMBING.fullmatch(node.op) or _OPTIMIZER.fullmatch(node.op):
            # A stateful model may go on from the value that it assigns.
            return not (node.op.startswith("Assign") and node.name in graph.readers and not trains)
        saver = _SAVER_NAME.match(node.name) and graph.dtype(node.name) is DType.string
        return node.name not in fed and (saver or (trains and _GRADIENT_NAME.search(node.name)))

    return _downstream(order, starts, lambda node: node.name in fed or _is_entry(graph, node))


def _losses(graph: Graph, order: Sequence[Node], plumbing: Collection[str], fed: Collection[str]) -> set[str]:
    """Losses and metrics: by op, by name, or as what follows from a label."""
    forward = [node for node in order if node.name not in plumbing]
    marked = {node.name for node in forward if _LOSS.fullmatch(node.op) or _LOSS_NAME.search(node.name)}
    if marked or any(_OPTIMIZER.fullmatch(node.op) for node in order):
        marked |= _labels(graph, forward) - set(fed)
    return _downstream(forward, lambda node: node.name in marked, lambda node: False)


def _labels(graph: Graph, forward: Sequence[Node]) -> set[str]:
    """The placeholders that never meet a weight, in a graph where others do."""
    fed = _downstream(forward, lambda node: _is_entry(graph, node), lambda node: False)
    weights = _downstream(forward, _is_weight, lambda node: node.name in fed)
    meets_weight: set[str] = set()
    for node in reversed(forward):
        if node.name in meets_weight or any(node_of(tensor) in weights for tensor in node.inputs):
            meets_weight.update([node.name, *map(node_of, node.inputs)])
    placeholders = {node.name for node in forward if node.op == "Placeholder"}
    return placeholders - meets_weight if fed & meets_weight else set()


def _is_weight(node: Node) -> bool:
    literal = node.literal
    return node.op in VARIABLES or (literal is not None and literal.dtype in FLOATS and literal.array.size > 1)


def _last_tensors(graph: Graph, kept: Sequence[Node], fed: Collection[str], in_any_scope: bool) -> list[str]:
    def is_start(node: Node) -> bool:
        return node.name in fed or node.op in PLACEHOLDERS or supplies_data(node)

    starts = {node.name for node in kept if is_start(node)}
    shaped = _downstream(kept, is_start, lambda node: False)
    varying = _downstream(kept, is_start, lambda node: node.op in _SHAPE_READERS)
    read = {name for node in graph for name in node.predecessors()}
    sizing = {node.name for node in kept if node.name in shaped and node.name not in varying}
    # A tensor is still the end of the model if only its shape is read, by a loss, a gradient or nothing at all.
    useful = [node for node in kept if node.name not in sizing]
    used = {name for node in useful for name in node.predecessors()}
    used |= {node.name for node in execution_order(graph, used)}
    useful += [node for node in kept if node.name in sizing and node.name not in read]
    gated = gated_nodes(graph)
    ends = [node for node in useful if node.name not in used and node.name not in starts and node.name not in gated]
    preferences: list[Callable[[Node], bool]] = [
        lambda node: node.name in shaped,
        lambda node: node.name not in sizing or _is_named_on_purpose(graph, node, in_any_scope),
        lambda node: node.op not in CONTROL_FLOW - {"Merge"} - EXITS,
        lambda node: not _is_leftover(graph, node),
    ]
    for preferred in preferences:
        ends = list(filter(preferred, ends)) or ends
    names = {node.name for node in ends}
    return list(dict.fromkeys(tensor for node in graph if node.name in names for tensor in _results(graph, node)))


def _is_named_on_purpose(graph: Graph, node: Node, in_any_scope: bool) -> bool:
    """Layers leave shapes behind under their own scopes, and under names that only repeat the op's."""
    name = node.name.rpartition("/")[2] if in_any_scope else node.name.removeprefix("import/")
    plain = re.sub(r"_|v?\d+$", "", name.lower())
    is_own = "/" not in plain and plain not in (re.sub(r"v\d$", "", node.op.lower()), "stack", "zeros", "ones")
    return is_own or node.op in ("Identity", "_Retval") or graph.dtype(node.name) in FLOATS


def _is_leftover(graph: Graph, node: Node) -> bool:
    """A loop variable that nobody asked for, or a conversion that a quantizer made and did not use."""
    if node.op in EXITS:
        return graph.dtype(node.name) not in FLOATS or "TensorArray" in _loop_source(graph, node)
    return node.op == "QuantizeV2" and graph.dtype(node.name) in QUANTIZED


def _loop_source(graph: Graph, node: Node) -> str:
    """The op that gives the first value of the loop variable that leaves by this Exit."""
    for _ in ("Switch", "Merge", "Enter", "source"):
        node = graph[node.inputs[0]] if node.inputs else node
    return node.op


def _results(graph: Graph, node: Node) -> list[str]:
    if node.op == "_Retval":
        return list(node.inputs)
    tensors = node.outputs[:1] if _ONE_RESULT.fullmatch(node.op) else node.outputs
    return [tensor for tensor in tensors if graph.dtype(tensor) not in (DType.resource, DType.variant)]
