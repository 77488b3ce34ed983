"""Passes that settle a Switch...Merge conditional whose predicate is constant."""

from collections.abc import Iterator, Mapping

from graphcheck.fidelity import EXACT
from graphcheck.ir import PLACEHOLDERS, DType, Graph, Literal, Node, execution_order, node_of, tensor_name
from graphcheck.ir.cutting import prune
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import MERGES, NEXT_ITERATIONS, gated_nodes, terminals
from graphcheck.ops.inference import infer
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass


def _live_ports(graph: Graph, job: Job) -> dict[str, int]:
    """For each Switch with a constant predicate, the port that carries its value."""
    fed = set(map(node_of, job.inputs))
    switches = [node for node in graph if node.op == "Switch" and node.name not in fed]
    statics = infer(graph, fed=job.inputs, wanted=[node.inputs[1] for node in switches])
    values = {node.name: statics[node.inputs[1]].value for node in switches}
    return {name: int(value) for name, value in values.items() if value is not None and value.ndim == 0}


def _dead(graph: Graph, job: Job, live_ports: Mapping[str, int]) -> dict[str, str]:
    """The tensors that never get a value, and as `^name` the nodes that never run, each with a Switch to blame."""
    dead = {tensor_name(name, 1 - port): name for name, port in live_ports.items()}
    for node in execution_order(graph) if dead else ():
        if node.op in MERGES:
            forward = [tensor for tensor in node.inputs if graph[tensor].op not in NEXT_ITERATIONS]
            edges = forward if all(tensor in dead for tensor in forward) else []
        else:
            edges = [] if node.op == "ControlTrigger" else [*node.inputs, *(f"^{name}" for name in node.controls)]
        if cause := next((dead[edge] for edge in edges if edge in dead and edge not in job.inputs), None):
            dead |= dict.fromkeys([*node.outputs, f"^{node.name}"], cause)
    return dead


def _tidied(before: Graph, nodes: list[Node], job: Job) -> Graph:
    """Drops what only the old nodes needed."""
    result = before.with_nodes(nodes)
    kept = [*terminals(before), *job.protected(before), *(node.name for node in result if node.op in PLACEHOLDERS)]
    return prune(result, [name for name in kept if name in result.nodes])


def _handing_on(node: Node, tensors: list[str], dtypes: list[DType], controls: tuple[str, ...]) -> Node:
    op, dtype = ("Identity", dtypes[0]) if len(tensors) == 1 else ("IdentityN", tuple(dtypes))
    return Node(node.name, op, tuple(tensors), {"T": dtype}, controls, node.device, node.origin)


def _int_constant(name: str, value: object, after: str) -> Node:
    return Node(name, "Const", (), {"dtype": DType.int32, "value": Literal.of(value)}, (after,))


def _uses_index(merge: Node, graph: Graph, job: Job) -> bool:
    index = tensor_name(merge.name, 1)
    return index in graph.readers or index in job.fetched


@graph_pass(fidelity=EXACT, aliases=("ResolveTensorFlowSwitch",))
def resolve_tensorflow_switch(graph: Graph, job: Job) -> Graph:
    """Switch(x, constant) -> x on the branch that is taken. The other branch is deleted."""
    # Settling one conditional can make the predicate of one inside it constant.
    while True:
        live_ports = _live_ports(graph, job)
        needed = [*job.wanted(graph), *(f"^{name}" for name in job.protected(graph))]
        dead = _dead(graph, job, live_ports)
        while stuck := {dead[edge]: edge for edge in needed if edge in dead}:
            for switch, edge in stuck.items():
                job.declined(switch, f"{edge.removeprefix('^')} is needed, but is on the branch that is not taken")
                del live_ports[switch]
            dead = _dead(graph, job, live_ports)
        if not live_ports:
            return graph
        graph = _tidied(graph, list(_without_dead(graph, job, live_ports, dead)), job)


def _without_dead(graph: Graph, job: Job, live_ports: Mapping[str, int], dead: Mapping[str, str]) -> Iterator[Node]:
    gated, names = gated_nodes(graph), NameSupply(graph.nodes)
    moved = {f"{name}:1": name for name in live_ports}
    for node in graph:
        if f"^{node.name}" in dead:
            continue
        positions = [at for at, tensor in enumerate(node.inputs) if tensor not in dead]
        inputs = tuple(moved.get(node.inputs[at], node.inputs[at]) for at in positions)
        alive = node.but(inputs=inputs, controls=tuple(name for name in node.controls if f"^{name}" not in dead))
        if node.name in live_ports:
            job.fired(node.name)
            ports = 2 if f"{node.name}:1" in job.fetched else 1
            # The predicate may be all that ties the Switch to an outer branch.
            controls = (*alive.controls, *({node_of(node.inputs[1])} & gated))
            yield _handing_on(node, [inputs[0]] * ports, [node["T"]] * ports, controls)
        elif node.op in MERGES and len(inputs) < len(node.inputs):
            merge = alive.with_attrs(N=len(inputs))
            yield from _with_old_index(merge, positions, names) if _uses_index(node, graph, job) else [merge]
        else:
            yield alive


def _with_old_index(merge: Node, positions: list[int], names: NameSupply) -> list[Node]:
    """A Merge that has lost inputs, with its second output still counting them."""
    inner = merge.but(name=names.fresh(f"{merge.name}/live"))
    table = _int_constant(names.fresh(f"{merge.name}/positions"), positions, inner.name)
    types = {"Tparams": DType.int32, "Tindices": DType.int32}
    index = Node(names.fresh(f"{merge.name}/index"), "Gather", (table.name, f"{inner.name}:1"), types)
    return [inner, table, index, _handing_on(merge, [inner.name, index.name], [merge["T"], DType.int32], ())]


@graph_pass(fidelity=EXACT, aliases=("ResolveTensorFlowMerge",))
def resolve_tensorflow_merge(graph: Graph, job: Job) -> Graph:
    """A Merge of which only one input can ever have a value -> that input."""
    dead, gated, names = _dead(graph, job, _live_ports(graph, job)), gated_nodes(graph), NameSupply(graph.nodes)
    fed = set(map(node_of, job.inputs))

    def resolved(node: Node) -> list[Node]:
        if node.op != "Merge" or node.name in fed or f"^{node.name}" in dead:
            return [node]
        live = [tensor for tensor in node.inputs if tensor not in dead]
        if len(live) != 1:
            return [node]
        if not gated.isdisjoint(node.controls):
            job.declined(node.name, "it waits for a node that may not run, which only a Merge can do")
            return [node]
        job.fired(node.name)
        if not _uses_index(node, graph, job):
            return [_handing_on(node, live, [node["T"]], node.controls)]
        index = _int_constant(names.fresh(f"{node.name}/index"), node.inputs.index(live[0]), node_of(live[0]))
        return [index, _handing_on(node, [*live, index.name], [node["T"], DType.int32], node.controls)]

    nodes = [new for node in graph for new in resolved(node)]
    return graph if nodes == list(graph) else _tidied(graph, nodes, job)
