"""Reads a graph: its calls, variables and tables, and both of TensorFlow's kinds of control flow."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from graphcheck import limits
from graphcheck.engines import schedule
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.preflight import nodes_that_run
from graphcheck.engines.reference import Interpreter
from graphcheck.ir import Array, DType, Graph, Literal, Node, execution_order, node_of, tensor_name
from graphcheck.ir.traversal import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES, TABLE_INITIALIZERS
from graphcheck.ir.variables import VARIABLES, shared_key, writes_variable
from graphcheck.ops.inference import infer_node, is_pure
from graphcheck.ops.registry import OPS, RANDOM, has_trait
from graphcheck.ops.static import Static
from graphcheck.proof import arithmetic
from graphcheck.proof.dialects.tensorflow_rules import ELEMENTWISE, RULES, RUNTIME
from graphcheck.proof.reading import ALWAYS, Condition, Read, Reader, known_sizes, small_array
from graphcheck.proof.refusals import Unprovable, require
from graphcheck.proof.rules import Rule
from graphcheck.proof.terms import Term, Value

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_TABLES = ("HashTable", "HashTableV2")
_HARMLESS = (
    "Assert",
    "CheckNumerics",
    "Print",
    "LookupTableFind",
    "LookupTableSize",
    "TensorArray",
    "TensorList",
    "EmptyTensorList",
)
"""The ops with state of their own that lasts no longer than a run, by the start of their names."""
_WRITES_AN_ARRAY = ("TensorArrayWrite", "TensorArrayScatter", "TensorArraySplit", "TensorArrayClose")
_OF_CODES = {
    **{f"Quantized{op}": 1 for op in ("Relu", "Relu6", "MaxPool", "AvgPool", "Concat")},
    **{f"Quantized{op}": 2 for op in ("Conv2D", "MatMul", "BiasAdd", "Add", "Mul", "Reshape", "ResizeBilinear")},
}
"""With the number of operands that the float op has."""
_NO_MEANING = ("N", "use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y", "tensor_array_name")


@dataclass
class _Scope:
    """The graph itself, one call of a function, or one turn of a loop."""

    graph: Graph
    values: dict[str, Value]
    """A tensor that is never computed has none."""
    conditions: dict[str, Condition] = field(default_factory=dict)
    """Of tensors, and of nodes as `^name`."""
    dead: set[str] = field(default_factory=set)
    """The nodes that never run."""
    is_top: bool = False

    def condition(self, nodes: Iterable[Node]) -> Condition:
        if not self.conditions:
            return ALWAYS
        names = (name for node in nodes for name in (*node.inputs, *(f"^{each}" for each in node.controls)))
        return ALWAYS.union(*(self.conditions.get(name, ALWAYS) for name in names))

    def never_runs(self, node: Node) -> bool:
        return not all(map(self.values.__contains__, node.inputs)) or not self.dead.isdisjoint(node.controls)


class GraphReader(Reader):
    model: GraphModel

    def read(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> Read:
        graph = self.model.graph
        self._handles: dict[Term, Value] = {}
        self._calls = 0
        for node in nodes_that_run(graph, graph.initializers, ()) if graph.initializers else ():
            if writes_variable(node):
                raise Unprovable(f"{graph.label} sets a variable with {node.name!r}")
        scope = _Scope(graph, dict(inputs), is_top=True)
        self._run(scope, outputs)
        return Read(scope.values, scope.conditions)

    def _run(self, scope: _Scope, wanted: Sequence[str]) -> None:
        fed = frozenset(scope.values)
        order = execution_order(scope.graph, wanted, fed)
        units = schedule.schedule(order, set(map(node_of, fed)) - {node.name for node in order}, self.model.label)
        self._units(scope, units, fed)

    def _units(self, scope: _Scope, units: Iterable[Node | schedule.Loop], fed: frozenset[str]) -> None:
        for unit in units:
            self.step()
            if isinstance(unit, schedule.Loop):
                self._frame(scope, unit, fed)
            elif unit.op in MERGES:
                self._merge(scope, unit, fed)
            elif scope.never_runs(unit):
                scope.dead.add(unit.name)
            else:
                self._node(scope, unit, fed)

    def _set(self, scope: _Scope, tensor: str, value: Value, condition: Condition, fed: frozenset[str]) -> None:
        if tensor not in fed:
            scope.values[tensor] = self.assume(tensor, value) if scope.is_top else value
            if condition:
                scope.conditions[tensor] = condition

    def _node(self, scope: _Scope, node: Node, fed: frozenset[str]) -> None:
        operands, condition = [scope.values[tensor] for tensor in node.inputs], scope.condition([node])
        for control in node.controls:
            if self._is_write(scope.values.get(control)) or scope.graph[control].op.startswith(_WRITES_AN_ARRAY):
                raise Unprovable(f"in {self.model.label}, only a control edge puts {node.name!r} after a write")
        if condition:
            scope.conditions[f"^{node.name}"] = condition
        if node.op in SWITCHES:
            taken = arithmetic.scalar_of(operands[1]) if operands[1].shape == () else None
            for port in (0, 1) if taken is None else (int(taken),):
                way = frozenset({(self.table.seal(operands[1]), port)} if taken is None else ())
                self._set(scope, tensor_name(node.name, port), operands[0], condition | way, fed)
            return
        with self.under(condition):
            results = self._results(scope, node, operands)
        for port, value in enumerate(results):
            self._set(scope, tensor_name(node.name, port), value, condition, fed)

    def _is_write(self, value: Value | None) -> bool:
        """Whether it is a TensorArray's flow, which stands for the writes so far."""
        term = value.parts[0].term if value and len(value.parts) == 1 else None
        if term and term.op in ("variable", "final"):
            return self._is_write(term.operands[-1])
        made_by = term.operands[0].parts[0].term.op if term and term.op == "result" and term.shape == () else None
        return isinstance(made_by, tuple) and made_by[1].startswith((*_WRITES_AN_ARRAY, "TensorArrayV"))

    def _results(self, scope: _Scope, node: Node, operands: list[Value]) -> Sequence[Value]:
        op, kind = node.op, node.op.removeprefix("Stateless")
        if literal := node.literal:
            stored = self.table.stored(literal.array, literal.dtype)
            return [self.unrounding.decoded(node.name, stored) if self.unrounding and scope.is_top else stored]
        if op == "NoOp":
            return []
        if op in _CALLS or op in self.model.graph.functions:
            return self._call(node["f"].name if op in _CALLS else op, operands)
        if kind in ("If", "Case"):
            return self._branches(node, kind, operands[0], operands[1:])
        if kind == "While":
            test, body = (partial(self._call, node[name].name) for name in ("cond", "body"))
            loop = self.loop((RUNTIME, "While"), operands, lambda variables: (body(variables), test(variables)))
            return list(map(loop.final, loop.variables))
        if op in VARIABLES or op in _TABLES:
            return [self._variable(scope, node) if op in VARIABLES else self._table(scope, node)]
        if op in ("ReadVariableOp", "ResourceGather") and (held := self._handles.get(self.table.seal(operands[0]))):
            if op == "ReadVariableOp":
                return [held]
            operands = [held, *operands[1:]]
        elif writes_variable(node) or op.startswith("Inplace"):
            raise Unprovable(f"{self.model.label} has the op {op} ({node.name!r}), which writes to its operand")
        elif node.stateful and not (has_trait(op, RANDOM) or op.startswith(_HARMLESS)):
            raise Unprovable(f"{self.model.label} has the op {op} ({node.name!r}), which may keep or read state")
        if self.unrounding and scope.is_top and (self.unrounding.only_rounds(node.name) or op in _OF_CODES):
            return self._unrounded(node, operands)
        return self._op(node, operands)

    def _unrounded(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        """The results after the first are its range, which nothing that is left reads."""
        if node.op in _OF_CODES:
            op = node.op.removeprefix("Quantized")
            attrs = {name: value for name, value in node.attrs.items() if not _is_type(value)}
            plain = Node(node.name, op, attrs={**attrs, "T": DType.float32})
            operands = self._op(plain, operands[: node["N"] + 1 if op == "Concat" else _OF_CODES[node.op]])
        return [operands[0]] * len(node.outputs)

    def _op(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        dtypes, signature = node.output_dtypes or [], node.signature
        assert signature is not None
        attrs = {
            name: value
            for name, value in node.all_attrs.items()
            if not (name.startswith("_") or name in _NO_MEANING or _is_type(value))
        }
        settings = frozenset((name, _key(value)) for name, value in attrs.items()), tuple(dtypes)
        rules: list[Rule] = []
        if node.op in RULES:
            rules.append(partial(RULES.apply, node.op, operands, attrs, signature.defaults, results=dtypes))
        if node.op in ELEMENTWISE:
            rules.append(
                partial(arithmetic.apply, (RUNTIME, node.op, settings), *operands, dtype=dtypes[0], may_fail=True)
            )
        if (found := self.by_rule((RUNTIME, node.op, settings, *operands), dtypes, *rules)) is not None:
            return found
        if any(node.function_names()):
            raise Unprovable(f"{self.model.label} has the op {node.op} ({node.name!r}), which calls a function")
        statics = [Static(each.dtype, known_sizes(each), small_array(each)) for each in operands]
        forms = [(each.dtype, each.shape) for each in infer_node(node, statics, self.model.graph)][: len(dtypes)]
        is_built_in = node.op in OPS and OPS[node.op].is_built_in
        return self.opaque(
            (RUNTIME, node.op),
            operands,
            (settings, frozenset((name, value) for name, value in node.all_attrs.items() if _is_type(value))),
            forms,
            evaluate=partial(_evaluate, node) if dtypes and is_built_in and is_pure(node) else None,
            is_unique=has_trait(node.op, RANDOM) or node.op.startswith("TensorArray"),
        )

    # State that never changes

    def _variable(self, scope: _Scope, node: Node) -> Value:
        """Any op that could write to it has no term."""
        stored = self.model.graph.variables
        if scope.graph is not self.model.graph or node.name not in stored or self._sharing[shared_key(node)] > 1:
            raise Unprovable(f"the variable {node.name!r} of {self.model.label} has no value of its own")
        value = self.table.stored(stored[node.name], node["dtype"])
        if node.op != "VarHandleOp":
            return value
        handle = self.table.term("handle", [], id(stored[node.name]), DType.resource, ())
        self._handles[handle] = value
        return handle.value

    @cached_property
    def _sharing(self) -> Counter[tuple[str, str]]:
        return Counter(shared_key(node) for node in self.model.graph if node.op in VARIABLES or node.op in _TABLES)

    @cached_property
    def _fills(self) -> Mapping[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in (node for node in self.model.graph if node.op in TABLE_INITIALIZERS):
            found.setdefault(node_of(node.inputs[0]), []).append(node)
        return found

    def _table(self, scope: _Scope, node: Node) -> Value:
        graph, fills = self.model.graph, self._fills.get(node.name, [])
        if scope.graph is not graph or len(fills) != 1 or self._sharing[shared_key(node)] > 1 or graph.functions:
            raise Unprovable(f"the table {node.name!r} of {self.model.label} is not filled by one node of its own")
        apart = _Scope(graph, {})
        self._run(apart, fills[0].inputs[1:])
        contents = [apart.values[tensor] for tensor in fills[0].inputs[1:]]
        return self.table.term(
            (RUNTIME, node.op),
            contents,
            (node["key_dtype"], node["value_dtype"]),
            (node.output_dtypes or [None])[0],
            None,
        ).value

    # Functions

    def _call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        function = self.model.graph.functions[name]
        self._calls += 1
        if self._calls > limits.CALL_DEPTH.value:
            raise Unprovable(str(limits.CALL_DEPTH.exceeded(f"the call of {name!r}")))
        scope = _Scope(function.body, dict(zip(function.body.inputs, arguments, strict=True)))
        self._run(scope, [*function.body.outputs, *function.effects])
        self._calls -= 1
        if any(tensor not in scope.values or tensor in scope.conditions for tensor in function.body.outputs):
            raise Unprovable(f"the function {name!r} of {self.model.label} may not give all its results")
        return [scope.values[tensor] for tensor in function.body.outputs]

    def _branches(self, node: Node, kind: str, test: Value, arguments: Sequence[Value]) -> list[Value]:
        functions = [node["else_branch"], node["then_branch"]] if kind == "If" else node["branches"]
        ways = [partial(self._call, each.name, arguments) for each in functions]
        if test.shape == () and (taken := arithmetic.scalar_of(test)) is not None:
            return ways[bool(taken) if kind == "If" else int(taken) if 0 <= taken < len(ways) else -1]()
        return self.branch(f"{RUNTIME} {kind}", test, ways)

    # Switch and Merge

    def _merge(self, scope: _Scope, node: Node, fed: frozenset[str]) -> None:
        live = {at: scope.conditions.get(name, ALWAYS) for at, name in enumerate(node.inputs) if name in scope.values}
        if not live:
            scope.dead.add(node.name)
            return
        shared = ALWAYS.union(*live.values()).intersection(*live.values())
        ways = sorted(((port, test, at) for at, own in live.items() for test, port in own - shared), key=lambda w: w[0])
        results = [(scope.values[node.inputs[at]], Value.of(np.array(at, np.int32))) for at in live]
        if len(live) > 1:
            if [(port, test) for port, test, _ in ways] != [(0, ways and ways[0][1]), (1, ways and ways[0][1])]:
                raise Unprovable(f"the Merge {node.name!r} of {self.model.label} does not join the two ways of a test")
            if len(live) > 2 or ways[0][2] == ways[1][2]:
                raise Unprovable(f"several inputs of the Merge {node.name!r} of {self.model.label} may have a value")
            results = results[:: 1 if ways[0][2] < ways[1][2] else -1]
        for port, values in enumerate(zip(*results, strict=True)):
            value = self.either(f"{RUNTIME} Merge", ways[0][1].value, values) if len(live) > 1 else values[0]
            self._set(scope, tensor_name(node.name, port), value, shared, fed)
        if shared:
            scope.conditions[f"^{node.name}"] = shared

    def _frame(self, outer: _Scope, frame: schedule.Loop, fed: frozenset[str]) -> None:
        """Each variable is a Merge of an Enter and a NextIteration. One test says whether all go round or leave."""
        graph, nodes = outer.graph, [unit for unit in frame.body if isinstance(unit, Node)]
        exits, odd = [node for node in nodes if node.op in EXITS], f"the loop {frame.frame[-1]!r} of {graph.label}"
        if all(map(outer.never_runs, frame.enters)):
            outer.dead.update(node.name for node in exits)
            return
        merges = [n for n in nodes if n.op in MERGES and any(graph[each].op in NEXT_ITERATIONS for each in n.inputs)]
        ends = [sorted((graph[each] for each in merge.inputs), key=lambda n: n.op not in ENTERS) for merge in merges]
        varying = {enter.name for enter in frame.enters if not enter["is_constant"]}
        readers = {node.name for node in frame.nodes() if not varying.isdisjoint(node.predecessors())}
        is_plain = all(len(each) == 2 and each[0].name in varying for each in ends) and len(readers) == len(merges)
        is_cut = any(name in fed for node in frame.nodes() for name in node.outputs)
        if is_cut or not is_plain or any(map(outer.never_runs, frame.enters)):
            raise Unprovable(f"{odd} is not of the kind that tf.while_loop makes")
        plumbing = {node.name for node in (*merges, *exits, *(back for _, back in ends))}
        body = [unit for unit in frame.body if isinstance(unit, schedule.Loop) or unit.name not in plumbing]
        left: list[Value] = []

        def turn(variables: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            same = {enter.name: outer.values[enter.inputs[0]] for enter in frame.enters if enter["is_constant"]}
            scope = _Scope(graph, same | {merge.name: each for merge, each in zip(merges, variables, strict=True)})
            if any(tensor_name(merge.name, 1) in graph.readers for merge in merges):
                raise Unprovable(f"{odd} reads which input of a Merge has a value")
            self._units(scope, body, frozenset())
            backs = [back for _, back in ends]
            test = next(iter(scope.condition(backs[:1])), (None,))[0]
            for way, leaving in enumerate((exits, backs)):
                if not test or any(scope.never_runs(n) or scope.condition([n]) != {(test, way)} for n in leaving):
                    raise Unprovable(f"{odd} does not end on one test")
            assert test is not None
            left[:] = (scope.values[node.inputs[0]] for node in exits)
            return [scope.values[back.inputs[0]] for back in backs], [test.value]

        condition = outer.condition(frame.enters)
        with self.under(condition):
            loop = self.loop((RUNTIME, "frame"), [outer.values[enter.inputs[0]] for enter, _ in ends], turn)
        for node, value in zip(exits, left, strict=True):
            self._set(outer, node.name, loop.final(value), condition, fed)
            outer.conditions |= {f"^{node.name}": condition} if condition else {}


def _is_type(value: Any) -> bool:
    return isinstance(value, DType) or (isinstance(value, tuple) and bool(value) and isinstance(value[0], DType))


def _key(value: Any) -> Hashable:
    """Equality alone would take 0.0 for -0.0 and 1 for True, and a text alone hides a tensor."""
    return repr(value), value if isinstance(value, Literal | tuple) else None


def _evaluate(node: Node, arrays: Sequence[Array]) -> list[Array]:
    names = tuple(f"{node.name}/operand_{at}" for at in range(len(arrays)))
    nodes = [*(Node(name, "Placeholder") for name in names), node.but(inputs=names, controls=())]
    made = Interpreter(Graph.of(nodes)).run(dict(zip(names, arrays, strict=True)), node.outputs)
    require(len(made) == len(node.outputs))
    return [made[name] for name in node.outputs]
