"""The reference interpreter: runs a graph's NumPy kernels in order, and frees each tensor after its last use."""

import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from graphcheck import cores, deadline, effort, limits, mapping, working
from graphcheck.engines.preflight import check_runnable
from graphcheck.engines.schedule import Loop, schedule
from graphcheck.engines.tap import LOOP, Tap, inside
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError
from graphcheck.ir import Array, DType, FunctionRef, Graph, Node, execution_order, node_of, shape_text
from graphcheck.ir.traversal import CONTROL_FLOW, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES, initializers_for
from graphcheck.ops.control_flow import DEAD
from graphcheck.ops.inference import KERNEL_FAULTS, as_outputs, infer_node
from graphcheck.ops.registry import GROWS, OPAQUE, OPS, TAKES_REFERENCE, has_trait
from graphcheck.ops.static import Static
from graphcheck.ops.variables import reference_in

Values = dict[str, Array]

_WIDER = {
    DType.float16: DType.float64,
    DType.bfloat16: DType.float64,
    DType.float32: DType.float64,
    DType.complex64: DType.complex128,
}
_WIDER_ARRAYS = {narrow.numpy: wide.numpy for narrow, wide in _WIDER.items()}
_WIDEST_ITEM = np.dtype(np.complex128).itemsize
_NEED_THEIR_OWN_TYPES = frozenset({"Bitcast", "DecodeRaw", "RandomUniform", "Range"})
"""Their types decide a layout of bits or a length, which must be the same in a float64 run."""
_MOST_SIZES = 4096
_SMALL_CONSTANT = 1024
_RAN = np.empty(0)


def _widen(array: Array) -> Array:
    return array.astype(_WIDER_ARRAYS[array.dtype]) if array.dtype in _WIDER_ARRAYS else array


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


@dataclass(slots=True)
class _Step:
    node: Node
    kernel: Callable[..., Any]
    attrs: dict[str, Any]
    outputs: list[str]
    wants_context: bool
    grows: bool
    constant: Array | None
    fitted: object = None
    """The limit and the operands with which its result was last found to fit."""


@dataclass
class _Plan:
    constants: Values
    """The small ones that wait for nothing and are not fetched. A run starts with them, and so has fewer steps."""
    units: list[Node | Loop]
    steps: dict[str, _Step]
    expired: list[list[str]]
    """For each unit, the tensors that nothing after it reads."""
    branches: bool
    """Whether any tensor can be dead."""


@dataclass
class Session:
    """The settings of a run, and the state that it leaves. Passing it to another run continues from that state."""

    seed: int = 0
    log: Callable[[str], None] | None = _to_stderr
    state: dict[str, Any] = field(default_factory=dict)
    streams: dict[str, np.random.Generator] = field(default_factory=dict)
    initialized: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    """The functions that ran, and the ports of Switch nodes that were taken."""


class Interpreter:
    """With `precise`, every float tensor is computed in float64. `kernels` run the nodes that they are named for."""

    def __init__(
        self, graph: Graph, *, precise: bool = False, kernels: Mapping[str, Callable[..., Any]] | None = None
    ) -> None:
        self._kernels = kernels or {}
        self.graph = graph
        self.precise = precise
        self._plans: dict[object, _Plan] = {}
        self._steps: dict[int, dict[str, _Step]] = {}
        self._setups: dict[object, list[str]] = {}

    @cached_property
    def limits(self) -> tuple[int, int, int]:
        return limits.LOOP_ITERATIONS.value, limits.RUN_BYTES.value, limits.TENSOR_BYTES.value

    def run(
        self,
        feeds: Mapping[str, Array],
        fetches: Sequence[str],
        *,
        forced: Mapping[str, Array] | None = None,
        session: Session | None = None,
        tap: Tap | None = None,
    ) -> Values:
        """The fetched tensors, less those on a branch that was not taken.

        A `forced` tensor is still computed, and fetching it gives that result, but its readers see the forced value.
        A `tap` sees and may change any tensor, those in loops and functions too.
        """
        run = _Run(self, session or Session())
        key = (frozenset(feeds), tuple(fetches))
        if key not in self._setups:
            needed = {node.name for node in execution_order(self.graph, fetches, feeds)}
            setup = initializers_for(self.graph, needed)
            check_runnable(self.graph, [*fetches, *setup], feeds)
            self._setups[key] = setup
        with np.errstate(all="ignore"), cores.one_blas_thread():
            if pending := [name for name in self._setups[key] if name not in run.session.initialized]:
                run.execute(self.graph, {}, (), pending, {})
                run.session.initialized.update(pending)
            run.tap = tap
            return run.execute(self.graph, feeds, fetches, (), forced or {})

    def plan(self, graph: Graph, fed: Collection[str], fetches: Sequence[str], effects: Sequence[str]) -> _Plan:
        key = (id(graph), frozenset(fed), tuple(fetches), tuple(effects))
        if key not in self._plans:
            order = execution_order(graph, [*fetches, *effects], fed)
            known = self._steps.setdefault(id(graph), {})
            known |= {node.name: self._step(node) for node in order if node.name not in known}
            steps = {node.name: known[node.name] for node in order}
            units = schedule(order, {node_of(tensor) for tensor in fed} - steps.keys(), graph.label)
            fetched = set(fetches)
            constants = {
                unit.name: constant
                for unit in units
                if isinstance(unit, Node) and not unit.controls and unit.name not in fetched
                if (constant := steps[unit.name].constant) is not None and constant.size <= _SMALL_CONSTANT
            }
            units = [unit for unit in units if isinstance(unit, Loop) or unit.name not in constants]
            last_use: dict[str, int] = {}
            for index, unit in enumerate(units):
                for node in unit.nodes() if isinstance(unit, Loop) else (unit,):
                    last_use |= dict.fromkeys([*node.inputs, *steps[node.name].outputs], index)
            expired: list[list[str]] = [[] for _ in units]
            for tensor, index in last_use.items():
                expired[index].append(tensor)
            self._plans[key] = _Plan(constants, units, steps, expired, any(node.op in CONTROL_FLOW for node in order))
        return self._plans[key]

    def _step(self, node: Node) -> _Step:
        if node.op in self.graph.functions:
            results = len(self.graph.functions[node.op].body.outputs)
            node = node.but(op="PartitionedCall", attrs={"f": FunctionRef(node.op), "Tout": (None,) * results})
        op = OPS[node.op]
        attrs = op.kernel.select(node.all_attrs)
        if self.precise and node.op not in _NEED_THEIR_OWN_TYPES:
            attrs = {name: _WIDER.get(each, each) if isinstance(each, DType) else each for name, each in attrs.items()}
        wants_context = "ctx" in (op.kernel.keywords or ())
        kernel = self._kernels.get(node.name, op.kernel.function)
        constant = node.literal.array if node.literal else None
        return _Step(node, kernel, attrs, node.outputs, wants_context, GROWS in op.traits, constant)


class _Run:
    """One run of a graph. It is also the `Context` that kernels are handed."""

    node: Node

    def __init__(self, interpreter: Interpreter, session: Session) -> None:
        self._interpreter = interpreter
        self._graph = interpreter.graph
        self.session = session
        self.variables = interpreter.graph.variables
        self.state = session.state
        self._iterations_left, self._most_held, tensor_bytes = interpreter.limits
        self._depth = 0
        self.tap: Tap | None = None
        self._scope = ""
        self._held, self._roomy = 0, tensor_bytes // _WIDEST_ITEM

    def rng(self) -> np.random.Generator:
        name, streams = self.node.name, self.session.streams
        if name not in streams:
            streams[name] = np.random.default_rng([self.session.seed % 2**64, zlib.crc32(name.encode())])
        return streams[name]

    @property
    def is_logging(self) -> bool:
        return self.session.log is not None

    def log(self, line: str) -> None:
        if self.session.log:
            self.session.log(line)

    def count_iteration(self) -> None:
        self._iterations_left -= 1
        if self._iterations_left < 0:
            raise limits.LOOP_ITERATIONS.exceeded("the loop")

    def call(self, function: FunctionRef, arguments: Sequence[Array]) -> list[Array]:
        caller, called = self.node, self._graph.functions[function.name]
        self.session.called.add(function.name)
        self._depth += 1
        limits.CALL_DEPTH.check(self._depth, f"the call of {function.name!r}")
        feeds = dict(zip(called.body.inputs, arguments, strict=True))
        outer, self._scope = self._scope, inside(self._scope, caller.name, function.name) if self.tap else ""
        results = self.execute(called.body, feeds, called.body.outputs, called.effects, {})
        self._depth -= 1
        self.node, self._scope = caller, outer
        return [results[tensor] for tensor in called.body.outputs]

    def execute(
        self,
        graph: Graph,
        feeds: Mapping[str, Array],
        fetches: Sequence[str],
        effects: Sequence[str],
        forced: Mapping[str, Array],
    ) -> Values:
        plan = self._interpreter.plan(graph, feeds, fetches, effects)
        given = {**plan.constants, **feeds}
        if self._interpreter.precise:
            given, forced = ({name: _widen(each) for name, each in part.items()} for part in (given, forced))
        wanted = set(fetches)
        if self.tap:
            given = dict(self._tapped(given.items()))
        values = {**given, **{name: forced[name] for name in given if name in forced}} if forced else dict(given)
        results = {name: given[name] for name in feeds if name in wanted}
        held: dict[str, int] = {}
        for unit, expired in zip(plan.units, plan.expired, strict=True):
            made = self._loop(unit, plan, values) if isinstance(unit, Loop) else self._apply(plan, unit, values)
            for tensor, value in self._tapped(made, feeds) if self.tap else made:
                if tensor not in feeds:
                    held[tensor] = 0 if value is DEAD else self._hold(value)
                    values[tensor] = value if value is DEAD else forced.get(tensor, value)
                    if tensor in wanted and value is not DEAD:
                        results[tensor] = self._read(value) if self._depth else working.keep(self._read(value))
            for tensor in expired:
                values.pop(tensor, None)
                if tensor not in wanted:
                    self._held -= held.pop(tensor, 0)
        self._held -= sum(held.values())
        return results

    def _tapped(self, made: Iterable[tuple[str, Array]], fed: Collection[str] = ()) -> Iterator[tuple[str, Array]]:
        for tensor, value in made:
            if self.tap and value is not DEAD and tensor not in fed and (name := self._scope + tensor) in self.tap:
                read = self._read(value)
                if (seen := self.tap.see(name, read)) is not read:
                    value = _widen(seen) if self._interpreter.precise else seen
            yield tensor, value

    def _hold(self, value: Array) -> int:
        """Counts a tensor towards the run's memory."""
        self._held += value.nbytes
        if value.nbytes >= mapping.SMALLEST_ARRAY:
            working.note_use(value)
        if self._held > self._most_held:
            raise limits.RUN_BYTES.exceeded(f"{self._where(self.node)}: the memory that the run holds")
        return value.nbytes

    def _apply(self, plan: _Plan, node: Node, values: Values) -> Iterable[tuple[str, Array]]:
        """The node's outputs. A node that does not run also leaves `^name` dead, for its control edges."""
        step = plan.steps[node.name]
        if node.op in MERGES:
            inputs = [values.get(tensor, DEAD) for tensor in node.inputs]
            dead = all(value is DEAD for value in inputs)
        else:
            try:
                inputs = [values[tensor] for tensor in node.inputs]
            except KeyError as missing:
                raise InvalidModelError(f"{self._where(node)}: its input {missing} was never made") from None
            dead = plan.branches and (
                any(value is DEAD for value in inputs)
                or any(values.get(f"^{name}", _RAN) is DEAD for name in node.controls)
            )
        if dead:
            return [(tensor, DEAD) for tensor in (*step.outputs, f"^{node.name}")]
        outputs = self._compute(step, inputs)
        if node.op in SWITCHES:
            self.session.called.add(step.outputs[outputs[0] is DEAD])
        return zip(step.outputs, outputs, strict=False)

    def _compute(self, step: _Step, inputs: list[Array]) -> list[Array]:
        node = self.node = step.node
        if step.constant is not None:
            return [_widen(step.constant) if self._interpreter.precise else step.constant]
        deadline.check(self._graph.label)
        try:
            for value in inputs:
                if value.dtype.hasobject and not node.op.startswith("Ref"):
                    kept = has_trait(node.op, TAKES_REFERENCE)
                    inputs = [*inputs[:kept], *map(self._read, inputs[kept:])]
                    break
            if step.grows or (self._could_outgrow(inputs) and not has_trait(node.op, OPAQUE)):
                self._check_size(step, inputs)
            attrs = {**step.attrs, "ctx": self} if step.wants_context else step.attrs
            made = step.kernel(*inputs, **attrs)
            outputs = [made] if type(made) is np.ndarray else as_outputs(made)
            effort.spend(outputs[0].size if outputs else 0)
        except MemoryError:
            raise LimitError(f"{self._where(node)}: its result does not fit in memory") from None
        except GraphcheckError as error:
            if str(error).startswith(self._graph.label):
                raise
            raise type(error)(f"{self._where(node)}: {error}") from None
        except KERNEL_FAULTS as error:
            shapes = ", ".join(shape_text(value.shape) for value in inputs[:8]) or "none"
            raise InvalidModelError(f"{self._where(node)} cannot run: {error} (input shapes: {shapes})") from error
        # BLAS and NumPy add in an order that depends on strides, and the same values must give the same bits.
        for port, value in enumerate(outputs):
            if not value.flags.c_contiguous:
                outputs[port] = value.copy()
        return list(map(_widen, outputs)) if self._interpreter.precise else outputs

    def _read(self, tensor: Array) -> Array:
        """The tensor, or the present value of the variable that it refers to."""
        if (reference := reference_in(tensor)) is None:
            return tensor
        return _widen(reference.read(self)) if self._interpreter.precise else reference.read(self)

    def _could_outgrow(self, inputs: list[Array]) -> bool:
        """A broadcast or a product has at most as many elements as all its operands multiplied."""
        most = 1
        for value in inputs[:8] if len(inputs) > 1 else ():
            most *= value.size or self._roomy
        return most >= self._roomy and len(inputs) > 1

    def _check_size(self, step: _Step, inputs: list[Array]) -> None:
        # An operand of a few numbers may state a size, so its shape says too little.
        sizing = [value for value in inputs if step.grows or value.dtype.kind != "f"]
        stated = [value.tobytes() for value in sizing if value.size <= _MOST_SIZES and not value.dtype.hasobject]
        forms = self._roomy, [(value.shape, value.dtype) for value in inputs], stated
        if forms == step.fitted:
            return
        for static in infer_node(step.node, [Static.of(value) for value in inputs], self._graph):
            if static.size and static.dtype:
                limits.check_tensor([static.size], static.dtype.numpy.itemsize, f"its {static} result")
        if len(stated) == len(sizing):
            step.fitted = forms

    def _where(self, node: Node) -> str:
        return f"{self._graph.label}: node {node.name!r} ({node.op})"

    def _loop(self, loop: Loop, plan: _Plan, outer: Values) -> Iterable[tuple[str, Array]]:
        """Runs the whole body once for each iteration. In the last, only the Exits are live."""
        invariants: Values = {}
        carried: Values = {}
        for enter in loop.enters:
            (invariants if enter["is_constant"] else carried).update(self._apply(plan, enter, outer))
        nodes = [unit for unit in loop.body if isinstance(unit, Node)]
        back_edges = [node for node in nodes if node.op in NEXT_ITERATIONS]
        exits = {node.name: DEAD for node in nodes if node.op in EXITS}
        spent = {enter.name: DEAD for enter in loop.enters if not enter["is_constant"]}
        around, self._scope = self._scope, inside(self._scope, loop.frame[-1], LOOP)
        while True:
            values = {**invariants, **spent, **carried}
            following: Values = {}
            for unit in loop.body:
                made = self._loop(unit, plan, values) if isinstance(unit, Loop) else self._apply(plan, unit, values)
                goes_back = isinstance(unit, Node) and unit.op in NEXT_ITERATIONS
                (following if goes_back else values).update(self._tapped(made) if self.tap else made)
            exits |= {name: values[name] for name in exits if values[name] is not DEAD}
            carried = following
            if all(carried[node.name] is DEAD for node in back_edges):
                self._scope = around
                return [*exits.items(), *((f"^{name}", DEAD) for name, value in exits.items() if value is DEAD)]
            self._iterations_left -= 1
            if self._iterations_left < 0:
                raise limits.LOOP_ITERATIONS.exceeded(f"{self._graph.label}: the loop {loop.frame[-1]!r}")
