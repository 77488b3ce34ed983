"""unroll_loops: a While whose turns can be counted becomes a copy of its body for each turn."""

from collections.abc import Sequence

from graphcheck import deadline
from graphcheck.fidelity import EXACT
from graphcheck.ir import INTEGERS, Array, DType, Function, Node, execution_order, node_of
from graphcheck.ir.traversal import CONTROL_FLOW
from graphcheck.passes.converter.known_lists import LIST_OPS, Value, list_op, results_after, value_before
from graphcheck.passes.effects import writes_state
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Declined, Replacement, Rewriter

LOOPS = ("While", "StatelessWhile")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_DEEPEST = 16


@rule(roots=LOOPS, fidelity=EXACT)
def unroll_loops(node: Node, rw: Rewriter, *, max_turns: int = 1000, max_nodes: int = 30000) -> Replacement:
    """While -> its body once for each turn, if constants and static shapes count them. Lists become Unpack and Pack."""
    initial = [value_before(tensor, rw) for tensor in node.inputs]
    # A file holds the name of every tensor of every turn, so the scopes of the calls around the loop are left out.
    scope = "/".join(node.name.split("/")[-2:])
    final = _Unroller(rw, max_turns, max_nodes).loop(node, initial, scope)
    return results_after(node, dict(enumerate(final)), rw)


def function_of(node: Node, attribute: str, rw: Rewriter) -> Function:
    called = node[attribute]
    function = rw.graph.functions.get(called.name)
    if function is None or len(function.body.inputs) != len(node.inputs):
        raise Declined(f"the library has no function {called.name} that takes the operands of {node.name}")
    rw.require(not called.attrs, f"the function {called.name} is a template, with attributes of its own")
    return function


def running_nodes(function: Function, rw: Rewriter) -> list[Node]:
    """What a call runs, in order. None of it has state, so its control edges order nothing that matters."""
    body = function.body
    needed = execution_order(body, [*body.outputs, *function.effects], body.inputs)
    nodes = [node for node in needed if node.name not in body.inputs and node.op != "NoOp"]
    for node in nodes:
        rw.require(node.op != "ReadVariableOp", f"{node.name} reads a variable; run freeze_variables first")
        pure = not (node.stateful or writes_state(node) or node.op in CONTROL_FLOW)
        rw.require(pure or node.op in (*LOOPS, *_CALLS), f"{node.name} ({node.op}) does more than compute a value")
    return nodes


def _is_all_ones(value: Array | None) -> bool:
    return value is not None and bool((value == 1).all())


class _Unroller:
    def __init__(self, rw: Rewriter, max_turns: int, max_nodes: int) -> None:
        self._rw, self._max_turns, self._max_nodes = rw, max_turns, max_nodes
        self._depth = 0
        # What is the same in every turn, such as a slice of the weights, is computed once.
        self._copies: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}

    def loop(self, node: Node, values: Sequence[Value], scope: str) -> Sequence[Value]:
        rw = self._rw
        condition, body = function_of(node, "cond", rw), function_of(node, "body", rw)
        for turn in range(self._max_turns + 1):
            deadline.check(rw.graph.label)
            verdict = self._call(condition, values, f"{scope}/{turn}")[0]
            goes_on = rw.find_constant(verdict) if isinstance(verdict, str) else None
            if goes_on is None or goes_on.ndim:
                raise Declined("its number of turns depends on the inputs; if on a free size, fix that with --shape")
            if not goes_on:
                return values
            values = self._call(body, values, f"{scope}/{turn}")
        raise Declined(f"it takes more than {self._max_turns} turns")

    def _call(self, function: Function, arguments: Sequence[Value], scope: str) -> list[Value]:
        rw = self._rw
        self._depth += 1
        rw.require(self._depth <= _DEEPEST, f"its calls and loops nest more than {_DEEPEST} deep")
        values = dict(zip(function.body.inputs, arguments, strict=True))
        for node in running_nodes(function, rw):
            results = self._results(function, node, [values[tensor] for tensor in node.inputs], scope)
            values.update(zip(node.outputs, results, strict=False))
        rw.require(len(rw.staged) <= self._max_nodes, f"unrolled, it has more than {self._max_nodes} nodes")
        self._depth -= 1
        return [values[tensor] for tensor in function.body.outputs]

    def _results(self, function: Function, node: Node, operands: list[Value], scope: str) -> Sequence[Value]:
        rw, name = self._rw, f"{scope}/{node.name.rpartition('/')[2]}"
        if node.op in ("Identity", "IdentityN"):
            return operands
        if node.op in LOOPS:
            return self.loop(node, operands, name)
        if node.op in _CALLS:
            return self._call(function_of(node, "f", rw), operands, name)
        if node.op in LIST_OPS:
            return [list_op(node, operands, rw)]
        tensors = tuple(each for each in operands if isinstance(each, str))
        plain = len(tensors) == len(operands) and DType.variant not in (node.output_dtypes or ())
        rw.require(plain, f"{node.name} ({node.op}) works on a list, and has no plain form")
        if node.op == "Tile" and _is_all_ones(rw.find_constant(tensors[1])):
            # Keras does this to a mask in every turn, and TFLite Micro has no TILE.
            return tensors[:1]
        key = (function.name, node.name, tensors)
        if key not in self._copies:
            copy = node.with_attrs(_class=None, _output_shapes=None)
            made = rw.add(copy.but(name=rw.fresh_name(name), inputs=tensors, controls=(), wire=b""))
            self._copies[key] = [self._settled(tensor) for tensor in rw.outputs(made)]
        return self._copies[key]

    def _settled(self, tensor: str) -> str:
        """A counter becomes its value, so that no chain of additions is left."""
        rw = self._rw
        static = rw.static(tensor)
        if static.value is None or static.dtype not in INTEGERS or rw.node(tensor).literal:
            return tensor
        return rw.const(static.value, static.dtype, name=f"{node_of(tensor)}/value")
