"""A graph as a `Model`, run by the reference interpreter."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from graphcheck import files
from graphcheck.engines.bodies import Body, Part, called, while_loop
from graphcheck.engines.facts import Fact, Role, facts_of
from graphcheck.engines.graph_ends import GraphDiscovery
from graphcheck.engines.model import SAME_NAMES, Encoding, Model, Names, Operation, Runner, Values
from graphcheck.engines.preflight import nodes_that_run
from graphcheck.engines.recent import Recent
from graphcheck.engines.reference import Interpreter, Session
from graphcheck.engines.schedule import Loop, schedule
from graphcheck.engines.tap import LOOP, Tap
from graphcheck.formats import graphdef
from graphcheck.ir import FLOATS, Array, DType, Graph, Node, Shape, canonical, execution_order, node_of
from graphcheck.ir.cutting import cut, with_interface_names
from graphcheck.ir.traversal import CONTROL_FLOW, ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES
from graphcheck.ir.validation import problems
from graphcheck.ir.variables import writes_variable
from graphcheck.ops.inference import infer
from graphcheck.ops.registry import MOVES, PASSES_THROUGH, RANDOM, has_trait
from graphcheck.ops.static import Static

if TYPE_CHECKING:
    from graphcheck.engines.graph_shapes import ShapeInference

_ROLES = {
    op: role
    for role, ops in {
        Role.CONVERT: "QuantizeV2 Dequantize Requantize QuantizeDownAndShrinkRange lite.Quantize lite.Dequantize "
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantize "
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
        Role.MOVE: "Cast QuantizedReshape",
        Role.LOOKUP: "Gather GatherV2 ResourceGather",
        Role.COMPARE: "Greater GreaterEqual Less LessEqual Equal NotEqual Minimum Maximum ClipByValue",
        Role.MONOTONE: "Exp Log Sqrt Sigmoid Tanh Softplus",
        Role.SOFTMAX: "Softmax LogSoftmax",
        Role.ARGMAX: "ArgMax ArgMin",
    }.items()
    for op in ops.split()
}
_AXIS_OPERAND = {"GatherV2": 2, "ArgMax": 1, "ArgMin": 1}
_FIRST_ARGUMENT = {"PartitionedCall": 0, "While": 0, "If": 1, "Case": 1}


class GraphModel(Model):
    format = "graphdef"
    has_float64 = has_open_ends = True

    def __init__(self, graph: Graph) -> None:
        self.graph, self.entry_point, self.signature_names = graph, graph.entry_point, graph.signatures
        self.label, self.inputs, self.outputs = graph.label, graph.inputs, graph.outputs
        self.called: set[str] = set()
        """The functions that have run so far."""
        self._interpreters = {precise: Interpreter(graph, precise=precise) for precise in (False, True)}
        self._problems: Recent[list[str]] = Recent()
        self._operations: Recent[list[Operation]] = Recent()
        self._loops: dict[str, Loop] = {}
        self._functions: dict[str, GraphModel] = {}

    @cached_property
    def discovery(self) -> GraphDiscovery:
        return GraphDiscovery(self)

    def shape_inference(self, shapes: Mapping[str, Shape], outputs: Sequence[str]) -> "ShapeInference":
        from graphcheck.engines.graph_shapes import ShapeInference

        return ShapeInference(self.graph, {name: self.static(name).dtype for name in shapes}, shapes, outputs)

    def in_turn(self, entered: Mapping[str, Model]) -> Model:
        from graphcheck.ir.turns import in_turn

        return type(self)(in_turn({name: each.graph for name, each in entered.items() if isinstance(each, GraphModel)}))

    def find(self, name: str) -> str | None:
        return canonical(name) if self.graph.has_tensor(canonical(name)) else None

    def tensor_names(self) -> Sequence[str]:
        return list(self.graph.nodes)

    def problems(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        key = (tuple(inputs), tuple(outputs))
        return list(self._problems.get(key, lambda: list(problems(self.graph, outputs, inputs))))

    def operations(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        key = (tuple(inputs), tuple(outputs))
        return list(self._operations.get(key, lambda: self._operations_between(inputs, outputs)))

    def _operations_between(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        order = execution_order(self.graph, outputs, inputs)
        units = schedule(order, {node_of(tensor) for tensor in inputs} - {node.name for node in order}, self.label)
        return self._of_units(units)

    def _of_units(self, units: Iterable[Node | Loop]) -> list[Operation]:
        return [
            self._loop_operation(part) if isinstance(part, Loop) else self._operation(part)
            for unit in units
            if isinstance(unit, Loop) or unit.op != "Const"
            for part in ([unit] if isinstance(unit, Loop) else _by_port(unit))
        ]

    def _operation(self, node: Node) -> Operation:
        attrs, role = dict(node.all_attrs), self._role(node)
        if role in (Role.LOOKUP, Role.ARGMAX):
            axis = self.statics[node.inputs[_AXIS_OPERAND[node.op]]].value if node.op in _AXIS_OPERAND else None
            attrs["axis"] = 0 if axis is None else int(axis.item())
        facts = facts_of(node.op, role, attrs, len(node.inputs))
        facts = replace(facts, hands_on=(1,)) if node.op == "Split" else facts
        facts = replace(facts, flags=facts.flags | {Fact.WRITES_STORE}) if writes_variable(node) else facts
        rounds = any("quant" in inner.op.lower() for inner in self._with_callees(node))
        return Operation(node.name, node.op, node.inputs, tuple(node.outputs), attrs, role, facts, node.origin, rounds)

    def _loop_operation(self, loop: Loop) -> Operation:
        inputs = dict.fromkeys(enter.inputs[0] for enter in loop.enters)
        exits = tuple(node.name for node in loop.body if isinstance(node, Node) and node.op in EXITS)
        role = Role.RANDOM if any(map(self._is_random, loop.nodes())) else Role.OTHER
        self._loops[loop.frame[-1]] = loop
        return Operation(loop.frame[-1], LOOP, tuple(inputs), exits, {}, role)

    def bodies(self, operation: Operation) -> Sequence[Body]:
        if operation.op == LOOP:
            return [self._loop_body(self._loops[operation.name])]
        if not self.graph.functions:
            return ()
        node, operands, results = self.graph[operation.name], operation.inputs, operation.outputs
        kind = node.op.removeprefix("Stateless").removeprefix("Stateful")
        names = [node.op] if node.op in self.graph.functions else list(dict.fromkeys(node.function_names()))
        if not names or not self.graph.functions.keys() >= set(names):
            return ()
        if kind == "While":
            return while_loop(self._part(node["cond"].name), self._part(node["body"].name), operands, results)
        first = 0 if names == [node.op] else _FIRST_ARGUMENT.get(kind)
        return () if first is None else [called(self._part(name), operands[first:], results) for name in names]

    def _part(self, name: str) -> Part:
        body = self.graph.functions[name].body
        if name not in self._functions:
            self._functions[name] = GraphModel(body.but(functions=self.graph.functions))
        return name, self._functions[name], body.inputs, body.outputs

    def _loop_body(self, loop: Loop) -> Body:
        """A variable of the loop is the Merge that takes it from an Enter or from the turn before."""
        graph, nodes = self.graph, [unit for unit in loop.body if isinstance(unit, Node)]
        entries, carried = {}, {}
        for merge in (node for node in nodes if node.op in MERGES):
            for source in (graph[tensor] for tensor in merge.inputs):
                if source.op in NEXT_ITERATIONS:
                    carried[merge.name] = source.inputs[0]
                elif source.op in ENTERS:
                    entries[merge.name] = source.inputs[0]
        entries = {name: entries.get(name, "") for name in carried}
        plumbing = {node.name for node in nodes if node.op in EXITS | NEXT_ITERATIONS} | entries.keys()
        operations = self._of_units(unit for unit in loop.body if isinstance(unit, Loop) or unit.name not in plumbing)
        same = {enter.name: enter.inputs[0] for enter in loop.enters}
        results = {node.name: node.inputs[0] for node in nodes if node.op in EXITS}
        return Body(LOOP, self, operations, same, results, entries, carried)

    def _role(self, node: Node) -> Role:
        if has_trait(node.op, PASSES_THROUGH) or (node.op == "Cast" and {node["SrcT"], node["DstT"]} <= FLOATS):
            return Role.CONVERT
        if self._is_random(node):
            return Role.RANDOM
        return _ROLES.get(node.op, Role.MOVE if has_trait(node.op, MOVES) else Role.OTHER)

    def _is_random(self, node: Node) -> bool:
        return has_trait(node.op, RANDOM) or any(has_trait(inner.op, RANDOM) for inner in self._with_callees(node))

    def _with_callees(self, node: Node) -> Iterable[Node]:
        """Nothing, unless the node calls a function."""
        calls = self.graph.functions and any(node.function_names())
        return nodes_that_run(self.graph, [node.name], node.inputs) if calls else ()

    @cached_property
    def statics(self) -> Mapping[str, Static]:
        return infer(self.graph)

    def static(self, tensor: str) -> Static:
        static = self.statics.get(tensor, Static())
        return static if self.graph[tensor].literal else Static(static.dtype, static.shape)

    @cached_property
    def _encodings(self) -> Mapping[str, Encoding]:
        if not (self.graph.annotations or any("quant" in node.op.lower() for node in self.graph)):
            return {}
        from graphcheck.engines.graph_encodings import graph_encodings

        return graph_encodings(self.graph)

    def encoding(self, tensor: str) -> Encoding | None:
        return self._encodings.get(tensor)

    def _session(self, seed: int = 0) -> Session:
        return Session(seed, log=None, called=self.called)

    def run(
        self,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        precise: bool = False,
        seed: int = 0,
    ) -> dict[str, Array]:
        return self._run(self._session(seed), feeds, fetches, forced=forced, shifted=shifted, precise=precise)

    def _run(
        self,
        session: Session,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        precise: bool = False,
    ) -> dict[str, Array]:
        if forced and self._flows_plainly:
            # What only leads to a forced tensor that nobody fetches need not run.
            wanted = set(fetches)
            feeds = {**{name: value for name, value in forced.items() if name not in wanted}, **feeds}
        if not shifted:
            return self._interpreters[precise].run(feeds, fetches, forced=forced, session=session)
        tap = Tap(fetches, forced or {}, shifted)
        self._interpreters[precise].run(feeds, fetches, session=session, tap=tap)
        return tap.results()

    @cached_property
    def _flows_plainly(self) -> bool:
        """Whether every tensor has one value in a run, and no node has an effect on another but through its results."""
        return not (self.graph.functions or any(node.op in CONTROL_FLOW or node.stateful for node in self.graph))

    def running(self, seed: int = 0) -> Runner:
        return partial(self._run, self._session(seed))

    def watched(self, tap: Tap, *, precise: bool, seed: int) -> Callable[[Values, Sequence[str]], object]:
        return partial(self._interpreters[precise].run, session=self._session(seed), tap=tap)

    def is_stateful(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        return any(map(writes_variable, nodes_that_run(self.graph, outputs, inputs)))

    def unexercised(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        branches: dict[str, bool] = {}
        for node in nodes_that_run(self.graph, outputs, inputs):
            if node.op in SWITCHES:
                for side, tensor in zip(("false", "true"), node.outputs, strict=True):
                    branch = f"the branch where {node.inputs[1]!r} is {side}"
                    branches[branch] = branches.get(branch, False) or tensor in self.called
            for name in node.function_names() if node.op.endswith(("If", "Case", "While")) else ():
                branches[f"the function {name!r} of {node.name!r}"] = name in self.called
        return [branch for branch, taken in branches.items() if not taken]

    def write_part(self, feeds: Values, outputs: Sequence[str], stem: Path, names: Names = SAME_NAMES) -> Path:
        specs = {name: (self.graph.dtype(name) or DType.of(value.dtype), value.shape) for name, value in feeds.items()}
        path = stem.with_suffix(".pb")
        files.write_file(path, graphdef.to_bytes(with_interface_names(cut(self.graph, specs, outputs), names)))
        return path

    @cached_property
    def size(self) -> tuple[int, int]:
        variables = sum(value.nbytes for value in self.graph.variables.values())
        return len(self.graph), graphdef.byte_size(self.graph) + variables


def _by_port(node: Node) -> list[Node]:
    """An IdentityN as one copy for each result, since none of them depends on the other operands."""
    if node.op != "IdentityN":
        return [node]
    ports = zip(node.outputs, node.inputs, node["T"], strict=False)
    return [node.but(name=name, op="Identity", inputs=(source,), attrs={"T": dtype}) for name, source, dtype in ports]
