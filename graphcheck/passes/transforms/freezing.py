"""Turning variables into constants."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from graphcheck import limits
from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import EXACT
from graphcheck.ir import DType, Function, FunctionRef, Graph, Literal, Node, ShapeAttr, execution_order
from graphcheck.ir.cutting import prune
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import CONTROL_FLOW, MERGES, SWITCHES, terminals
from graphcheck.ir.variables import VARIABLES, shared_key, writes_variable
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

Held: TypeAlias = tuple[str | None, ...]
"""For each of several tensors, the variable that it is a handle of or a reference to, if it is."""

_CARRIERS = CONTROL_FLOW | {"Identity", "IdentityN", "RefIdentity"}
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_BRANCHES = {"If", "StatelessIf", "Case", "StatelessCase"}
_LOOPS = {"While", "StatelessWhile"}
_CHECKPOINT_OPS = ("Save", "Restore", "MergeV2Checkpoints")
_ABOUT_HANDLES = ("_output_shapes", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs")


@graph_pass(fidelity=EXACT, once=True)
def freeze_variables(graph: Graph, job: Job) -> Graph:
    """Variables that are only read become constants of the same name. Savers and training nodes are dropped."""
    if not graph.variables:
        return graph
    wanted = list(job.outputs) or _inference_outputs(graph)
    needed = prune(graph, [*wanted, *job.inputs])
    freezer = _Freezer(needed, needed.variables)
    frozen = freezer.freeze(wanted)
    for name, reason in freezer.kept.items():
        job.declined(name, reason)
    if freezer.kept:
        frozen = _Freezer(needed, needed.variables.keys() - freezer.kept.keys()).freeze(wanted)
    gone = [name for name in graph.variables if name not in frozen.variables]
    for name in gone:
        job.fired(name, "" if name in frozen.nodes else "no output needs it")
    return frozen if gone else graph


def _inference_outputs(graph: Graph) -> list[str]:
    """Where no outputs were named: the last nodes that have no part in training or in checkpoints."""

    def is_upkeep(node: Node) -> bool:
        called = (inner for each in reachable_functions(graph.functions, [node]).values() for inner in each.body)
        return writes_variable(node) or any(each.op.startswith(_CHECKPOINT_OPS) for each in (node, *called))

    upkeep: set[str] = set()
    for node in execution_order(graph):
        if is_upkeep(node) or not upkeep.isdisjoint(node.predecessors()):
            upkeep.add(node.name)
    return [tensor for name in terminals(graph) if name not in upkeep for tensor in graph[name].outputs]


def reachable_functions(functions: Mapping[str, Function], nodes: Iterable[Node]) -> dict[str, Function]:
    found: dict[str, Function] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        for name in (node.op, *node.function_names()):
            if name in functions and name not in found:
                found[name] = functions[name]
                pending += functions[name].body
    return found


class _Freezer:
    """Passes each variable's value wherever its handle went, through copies of the functions that took it."""

    def __init__(self, graph: Graph, variables: Collection[str]) -> None:
        self._graph = graph
        self._values = {name: Literal.of(graph.variables[name], graph[name]["dtype"]) for name in variables}
        self._sharing: dict[tuple[str, str], list[str]] = {}
        for name in self._values:
            self._sharing.setdefault(shared_key(graph[name]), []).append(name)
        self._functions = dict(graph.functions)
        self._function_names = NameSupply(self._functions)
        self._copies: dict[tuple[str, Held], tuple[str, Held]] = {}
        self._depth = 0
        self.kept: dict[str, str] = {}
        """Why each of these must stay a variable. If there are any, the result is of no use."""

    def freeze(self, wanted: Sequence[str]) -> Graph:
        held: dict[str, str] = {name: name for name in self._values}
        frozen = self._rewrite(self._graph, held)
        self._keep([held.get(t) for t in wanted if self._graph.dtype(t) is DType.resource], "its handle is an output")
        variables = {name: value for name, value in frozen.variables.items() if name not in self._values}
        return frozen.but(functions=reachable_functions(self._functions, frozen), variables=variables)

    def _is_resource(self, variable: str | None) -> bool:
        return variable is not None and self._graph[variable].op == "VarHandleOp"

    def _keep(self, variables: Iterable[str | None], reason: str) -> None:
        for variable in filter(None, variables):
            for name in self._sharing[shared_key(self._graph[variable])]:
                self.kept.setdefault(name, reason)

    def _rewrite(self, body: Graph, held: dict[str, str]) -> Graph:
        """`held` starts with the sources of handles, and gains each tensor that they pass through."""
        names, replaced = NameSupply(body.nodes), dict[str, list[Node]]()
        for node in execution_order(body):
            taken = tuple(map(held.get, node.inputs))
            if node.name in held:
                replaced[node.name] = [self._source(node, self._values[held[node.name]])]
            elif node.op in VARIABLES:
                self._keep(self._sharing.get(shared_key(node), ()), f"node {node.name!r} opens it by its shared name")
            elif any(taken):
                replaced[node.name], given = self._reader(node, taken, body, names)
                held |= {tensor: name for tensor, name in zip(node.outputs, given, strict=False) if name}
        # Only now is it known what a loop feeds back to its Merge.
        for node in body:
            if node.op in MERGES and len(merged := set(map(held.get, node.inputs))) > 1:
                self._keep(filter(self._is_resource, merged), f"node {node.name!r} chooses between handles")
        return body.with_nodes(new for node in body for new in replaced.get(node.name, [node]))

    def _source(self, node: Node, value: Literal) -> Node:
        if node.op == "Placeholder":
            return node.with_attrs(dtype=value.dtype)
        return _constant(node.name, value, node.controls).but(device=node.device)

    def _reader(self, node: Node, taken: Held, body: Graph, names: NameSupply) -> tuple[list[Node], Held]:
        """What replaces a node that takes a handle, and the handles that it gives."""
        is_reference = not any(map(self._is_resource, taken))
        if node.op in _CALLS | _BRANCHES | _LOOPS and not is_reference:
            call, given = self._call(node, tuple(name if self._is_resource(name) else None for name in taken))
            return [call], given
        if node.op in _CARRIERS and (not is_reference or node.op.startswith("Ref")):
            return self._carrier(node, taken)
        if node.op in ("VarIsInitializedOp", "IsVariableInitialized"):
            return [_constant(node.name, Literal.of(True), tuple(node.predecessors()))], ()
        if is_reference and not writes_variable(node):
            return [node], ()
        if taken[0] and (read := _plain_read(node, self._values[taken[0]].dtype, body, names)):
            return read, ()
        verb = "writes to" if writes_variable(node) else "needs the handle of"
        self._keep(taken, f"node {node.name!r} ({node.op}) {verb} it, so it cannot be a constant")
        return [node], ()

    def _carrier(self, node: Node, taken: Held) -> tuple[list[Node], Held]:
        if node.op == "IdentityN":
            return [_changed(node, T=self._dtypes(node["T"], taken))], taken
        variable = next(filter(None, taken))
        given = (variable, variable) if node.op in SWITCHES else (variable,)
        return [_changed(node, node.op.removeprefix("Ref"), T=self._values[variable].dtype)], given

    def _call(self, node: Node, taken: Held) -> tuple[Node, Held]:
        arguments = taken[1:] if node.op in _BRANCHES else taken
        copies = {name: self._copy(name, arguments) for name in node.function_names()}
        results = {copies[name][1] for name in ([node["body"].name] if node.op in _LOOPS else copies)}
        given = next(iter(results))
        if len(results) > 1 or (node.op in _LOOPS and given != arguments):
            self._keep(taken, f"node {node.name!r} chooses between handles")
        changes: dict[str, Any] = {key: _redirected(value, copies) for key, value in node.attrs.items()}
        for key, held in {"T": arguments, "Tin": arguments, "Tout": given}.items():
            if key in changes:
                changes[key] = self._dtypes(node[key], held)
        if shapes := node.get("output_shapes"):
            changes["output_shapes"] = tuple(
                ShapeAttr(self._values[name].array.shape) if name else shape
                for name, shape in zip(given, shapes, strict=False)
            )
        return _changed(node, **changes), given

    def _copy(self, name: str, arguments: Held) -> tuple[str, Held]:
        """The name of a copy of the function that takes values for these handles, and the handles that it returned."""
        if name not in self._functions:
            raise InvalidModelError(f"{self._graph.label}: the function {name!r} is called, but is not in the library")
        if (name, arguments) not in self._copies:
            self._depth += 1
            limits.CALL_DEPTH.check(self._depth, f"{self._graph.label}: the call of {name!r}")
            function = self._functions[name]
            held = {each: variable for each, variable in zip(function.body.inputs, arguments, strict=False) if variable}
            body = self._rewrite(function.body, held)
            copy = Function(self._function_names.fresh(f"{name}_frozen"), body, function.effects)
            self._functions[copy.name] = copy
            self._copies[name, arguments] = copy.name, tuple(map(held.get, body.outputs))
            self._depth -= 1
        return self._copies[name, arguments]

    def _dtypes(self, dtypes: Sequence[DType], held: Held) -> tuple[DType, ...]:
        return tuple(self._values[name].dtype if name else dtype for name, dtype in zip(held, dtypes, strict=False))


def _redirected(value: Any, copies: Mapping[str, tuple[str, Held]]) -> Any:
    if isinstance(value, tuple):
        return tuple(_redirected(item, copies) for item in value)
    return FunctionRef(copies[value.name][0], value.attrs) if isinstance(value, FunctionRef) else value


def _constant(name: str, value: Literal, controls: tuple[str, ...]) -> Node:
    return Node(name, "Const", (), {"dtype": value.dtype, "value": value}, controls)


def _changed(node: Node, op: str = "", /, **attrs: Any) -> Node:
    """Without what it said about its handles."""
    return node.but(op=op or node.op, wire=b"").with_attrs(**{**attrs, **dict.fromkeys(_ABOUT_HANDLES)})


def _plain_read(node: Node, dtype: DType, body: Graph, names: NameSupply) -> list[Node]:
    """The nodes that do to a value what `node` does to a handle, if it only reads."""
    match node.op:
        case "ReadVariableOp":
            return [_changed(node, "Identity", T=dtype, dtype=None)]
        case "VariableShape":
            return [_changed(node, "Shape", T=dtype)]
        case "ResourceGatherNd":
            return [_changed(node, "GatherNd", Tparams=dtype, dtype=None)]
        case "ResourceGather":
            # A constant is only inside a loop if it waits for something that is.
            handle = body[node.inputs[0]]
            waits = (handle.name,) if handle.op in _CARRIERS else ()
            axis = _constant(names.fresh(f"{node.name}/axis"), Literal.of(node["batch_dims"]), waits)
            gather = _changed(node, "GatherV2", Tparams=dtype, Taxis=DType.int32, dtype=None, validate_indices=None)
            return [axis, gather.but(inputs=(*node.inputs, axis.name))]
        case "DisableCopyOnRead":
            return [Node(node.name, "NoOp", controls=tuple(node.predecessors()))]
    return []
