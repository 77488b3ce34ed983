"""What a SavedModel's restore op and init op would leave behind, found by reading them: neither is ever run."""

from collections.abc import Iterator, Mapping
from dataclasses import field

import numpy as np

from graphcheck import limits
from graphcheck.errors import InvalidModelError
from graphcheck.formats.assets import Assets
from graphcheck.ir import Array, DType, Graph, Literal, Node, execution_order, split_name, tensor_name
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import TABLE_INITIALIZERS
from graphcheck.ir.variables import ASSIGNS, VARIABLES, shared_key
from graphcheck.records import record

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_TEXT_FILE_INITIALIZERS = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")


@record
class _Source:
    """The node that really makes a tensor, past Identity nodes and function parameters."""

    scope: "_Scope"
    node: Node
    port: int = 0

    def operand(self, index: int) -> "_Source":
        return self.scope.source(self.node.inputs[index])


@record
class _Scope:
    """The main graph, or one call of a function."""

    graph: Graph
    arguments: Mapping[str, _Source] = field(default_factory=dict)
    depth: int = 0
    caller: str = ""
    """The node of the main graph that the call is part of."""

    def source(self, tensor: str) -> _Source:
        while tensor not in self.arguments:
            name, port = split_name(tensor)
            node = self.graph.nodes[name]
            if node.op != "Identity":
                return _Source(self, node, port)
            tensor = node.inputs[0]
        return self.arguments[tensor]


class Restorer:
    """Collects the variables' values, and the nodes that fill tables from constants in the main graph."""

    def __init__(self, graph: Graph, checkpoint: Mapping[str, Array], assets: Assets) -> None:
        self._graph = graph
        self._checkpoint = checkpoint
        self._assets = assets
        self._nodes = dict(graph.nodes)
        self._names = NameSupply(self._nodes)
        self._variables: dict[str, Array] = {}
        self._initializers: list[str] = []
        self._calls = 0

    def follow(self, root: str) -> None:
        """Take on the effects of running the node `root`."""
        try:
            for step in self._steps(_Scope(self._graph), [self._graph.resolve(root, "restore or init op")]):
                self._apply(step)
        except (LookupError, ValueError) as error:
            raise InvalidModelError(f"{self._graph.label}: the nodes behind {root!r} are damaged ({error})") from None

    def result(self) -> Graph:
        """Handles with the same shared name are one variable, though only one of them is restored."""
        handles = {node.name: shared_key(node) for node in self._graph if node.op in VARIABLES}
        values = {handles[name]: value for name, value in self._variables.items()}
        variables = {name: values[key] for name, key in handles.items() if key in values}
        initializers = tuple(dict.fromkeys(self._initializers))
        return self._graph.but(nodes=self._nodes, variables=variables, initializers=initializers)

    def _steps(self, scope: _Scope, roots: list[str]) -> Iterator[_Source]:
        for node in execution_order(scope.graph, roots):
            function = self._graph.functions.get(next(node.function_names(), "") if node.op in _CALLS else node.op)
            if function is None:
                yield _Source(scope, node)
                continue
            self._calls += 1
            limits.CALL_DEPTH.check(scope.depth + 1, f"{self._graph.label}: the call of {function.name!r}")
            limits.LOOP_ITERATIONS.check(self._calls, f"{self._graph.label}: restoring the model")
            arguments = dict(zip(function.body.inputs, map(scope.source, node.inputs), strict=True))
            inner = _Scope(function.body, arguments, scope.depth + 1, scope.caller or node.name)
            yield from self._steps(inner, [*function.body.outputs, *function.effects])

    def _apply(self, step: _Source) -> None:
        op = step.node.op
        if op not in (*ASSIGNS, *TABLE_INITIALIZERS, *_TEXT_FILE_INITIALIZERS):
            return
        target = step.operand(0)
        values = [self._value(step.operand(index)) for index in range(1, len(step.node.inputs))]
        known = [value for value in values if value is not None]
        if target.scope.depth or len(known) < len(values):
            self._initializers.append(step.scope.caller or step.node.name)
        elif op not in ASSIGNS:
            contents = self._assets.vocabulary(known[0], step.node, target.node) if len(known) == 1 else known
            self._fill_table(step, target, *contents)
        elif target.node.op in VARIABLES:
            self._assign(target.node, known[0])

    def _value(self, source: _Source) -> Array | None:
        node = source.node
        if not source.scope.depth and (path := self._assets.path_fed_to(node.name)):
            return np.array(path.encode(), object)
        if node.op == "RestoreV2":
            names, slices = (self._strings(source.operand(index)) for index in (1, 2))
            return self._saved(names[source.port], slices[source.port])
        if node.op == "ReadVariableOp":
            return self._variables.get(source.operand(0).node.name)
        if node.op == "Reshape":
            value, shape = self._value(source.operand(0)), source.operand(1).node.literal
            return None if value is None or shape is None else value.reshape(shape.array.tolist())
        return node.literal.array if node.literal else self._variables.get(node.name) if node.op in VARIABLES else None

    def _strings(self, source: _Source) -> list[str]:
        literal = source.node.literal
        if literal is None or literal.dtype is not DType.string:
            raise ValueError(f"{source.node.name!r} is not a constant list of names")
        return [each.decode(errors="surrogateescape") for each in literal.array.flat]

    def _saved(self, name: str, shape_and_slice: str) -> Array:
        """A partitioned variable asks for its part as "10 4 0,5:-": the whole shape, then start,length or - by axis."""
        if name not in self._checkpoint:
            raise InvalidModelError(
                f"{self._graph.label}: the checkpoint lacks {name!r}, so it belongs to another model; export both again"
            )
        value = self._checkpoint[name]
        if not shape_and_slice:
            return value
        extents = (extent.split(",") for extent in shape_and_slice.split()[-1].split(":"))
        return value[tuple(slice(None) if e == ["-"] else slice(int(e[0]), int(e[0]) + int(e[1])) for e in extents)]

    def _assign(self, variable: Node, value: Array) -> None:
        dtype = variable.get("dtype")
        if not isinstance(dtype, DType) or value.dtype != dtype.numpy:
            raise InvalidModelError(
                f"{self._graph.label}: the variable {variable.name!r} is {dtype}, but its saved value is {value.dtype}"
            )
        self._variables[variable.name] = value

    def _fill_table(self, step: _Source, table: _Source, keys: Array, values: Array) -> None:
        """One plain node, which still works once the graph is frozen into a file that has no assets or checkpoint."""
        name = self._names.fresh(f"{table.node.name}/fill") if step.scope.depth else step.node.name
        constants = []
        for role, literal in (("keys", Literal.of(keys)), ("values", Literal.of(values))):
            constants.append(Node(self._names.fresh(f"{name}/{role}"), "Const", (), _constant_attrs(literal)))
        op = step.node.op.replace("FromTextFile", "")
        type_attrs = ("Tin", "Tout") if op.startswith("LookupTableImport") else ("Tkey", "Tval")
        attrs = {attr: constant["dtype"] for attr, constant in zip(type_attrs, constants, strict=True)}
        inputs = (tensor_name(table.node.name, table.port), *(constant.name for constant in constants))
        self._nodes |= {node.name: node for node in (*constants, Node(name, op, inputs, attrs))}
        self._initializers.append(name)


def _constant_attrs(literal: Literal) -> dict[str, object]:
    return {"dtype": literal.dtype, "value": literal}
