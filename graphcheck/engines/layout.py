"""A model with the bodies of its loops, branches and calls laid out among its other operations.

A tensor that is computed on each turn of a loop counts as one tensor, with the turns along a new first axis. Whatever
can be done with a layer can then be done with a layer in a body: its tensors can be fetched, forced and shifted.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from graphcheck.engines.bodies import Body
from graphcheck.engines.facts import Fact, Facts, Port, Role
from graphcheck.engines.model import Encoding, Model, Operation, Runner, Values
from graphcheck.engines.recent import Recent
from graphcheck.engines.tap import Tap, inside, shift
from graphcheck.engines.windows import Windows
from graphcheck.ir import Array, Quantization
from graphcheck.ops.static import Static

_DEEPEST = 8


@dataclass(eq=False)
class _Scope:
    """The model itself, or one body."""

    model: Model
    operations: Sequence[Operation]
    prefix: str = ""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The laid-out names of the tensors that it takes from outside."""
    nested: dict[str, dict[Body, "_Scope"]] = field(default_factory=dict)
    """By the name of the operation."""

    def named(self, tensor: str) -> str:
        return self.aliases.get(tensor) or (tensor and self.prefix + tensor)

    @cached_property
    def tensors(self) -> list[str]:
        used = (tensor for each in self.operations for tensor in (*each.inputs, *each.outputs))
        return list(dict.fromkeys((*self.model.inputs, *filter(None, used))))

    @cached_property
    def made(self) -> set[str]:
        return {tensor for each in self.operations for tensor in each.outputs}


class Layout:
    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str], *, calls: int = 0) -> None:
        """With `calls`, a run is of that many consecutive calls, which are stacked like the turns of a loop."""
        self.model, self._outputs, self._calls = model, outputs, calls
        self.stacked: set[str] = {*inputs, *outputs} if calls else set()
        self.state: list[str] = []
        """With `calls`, the tensors that hold what an earlier call has stored."""
        self.ragged: set[str] = set()
        """The tensors that could not be fetched, since their shape changes from turn to turn."""
        self.branches: dict[str, list[str]] = {}
        """Each branch in words, with tensors that have a value only if it is taken."""
        self._homes: dict[str, list[tuple[_Scope, str]]] = {}
        self._inner: set[str] = set()
        self._root = _Scope(model, model.operations(inputs, outputs))
        self._written: dict[str, tuple[str, ...]] = {}
        """For each variable, what is stored in it."""
        for write in (each for each in self._root.operations if Fact.WRITES_STORE in each.facts):
            self._written[write.inputs[0]] = self._written.get(write.inputs[0], ()) + write.inputs[1:]
        self.operations = list(self._lay_out(self._root, 0))
        self._runner = Windows(model) if model.runs_in_windows else model

    @staticmethod
    def of(model: Model, inputs: Sequence[str], outputs: Sequence[str], *, calls: int = 0) -> "Layout":
        recent: Recent[Layout] = model.memo.setdefault(Layout, Recent(most=4))
        return recent.get((tuple(inputs), tuple(outputs), calls), lambda: Layout(model, inputs, outputs, calls=calls))

    def _lay_out(self, scope: _Scope, depth: int) -> Iterator[Operation]:
        for operation in scope.operations:
            bodies = scope.model.bodies(operation) if depth < _DEEPEST else ()
            if scope.prefix:
                inputs, outputs = (tuple(map(scope.named, each)) for each in (operation.inputs, operation.outputs))
                named = replace(operation, name=scope.prefix + operation.name, inputs=inputs, outputs=outputs)
            else:
                named = operation
            if bodies:
                yield from self._with_bodies(scope, operation, named, bodies, depth)
                continue
            is_state = bool(self._calls) and self._reads_state(named)
            self.state += named.outputs * is_state
            if is_state or named.carried:
                stored = self._written[named.inputs[0]] if is_state and named.inputs else named.carried
                named = replace(named, carried=stored * is_state)
            if is_state or not self.stacked.isdisjoint(named.inputs):
                self.stacked.update(named.outputs)
            if Fact.FORKS in named.facts:
                self.branches |= {f"the branch that starts at {each!r}": [each] for each in named.outputs}
            yield named

    def _reads_state(self, operation: Operation) -> bool:
        """Asking whether a variable is set counts too, and so does handing it on."""
        if not operation.inputs:
            return Fact.READS_STORE in operation.facts  # Its engine hides the variable, and all of those are written.
        return operation.inputs[0] in self._written

    def _with_bodies(
        self, scope: _Scope, operation: Operation, named: Operation, bodies: Sequence[Body], depth: int
    ) -> Iterator[Operation]:
        scopes = scope.nested[operation.name] = {}
        is_loop = any(body.entries for body in bodies)
        for body in bodies:
            aliases = {tensor: scope.named(outer) for tensor, outer in body.same.items()}
            inner = scopes[body] = _Scope(
                body.model, body.operations, inside(scope.prefix, operation.name, body.name), aliases
            )
            for tensor in dict.fromkeys((*inner.tensors, *body.entries, *body.results.values())):
                self._homes.setdefault(inner.named(tensor), []).append((inner, tensor))
                self._inner.update([inner.named(tensor)] * (tensor not in aliases))
            for entry, start in body.entries.items():
                name, starts = inner.named(entry), (scope.named(start),) if start else ()
                self.stacked.add(name)
                maker = inside(scope.prefix, operation.name, body.fed_by).__add__ if body.fed_by else inner.named
                carried = (maker(body.carried[entry]),) if entry in body.carried else ()
                yield Operation(name, named.op, starts, (name,), {}, Role.PASS, Facts(hands_on=(0,)), carried=carried)
            yield from self._lay_out(inner, depth + 1)
            if len(bodies) > 1 and not is_loop and inner.made:
                made = (inner.named(tensor) for tensor in body.results.values() if tensor in inner.made)
                self.branches[f"the branch {body.name!r} of {named.name!r}"] = list(made)
        taken = {outer for body in bodies for outer in (*body.same.values(), *body.entries.values())}
        steering = [scope.named(tensor) for tensor in operation.inputs if tensor not in taken]
        steering += [scopes[body].named(body.condition) for body in bodies if body.condition]
        for position, (result, name) in enumerate(zip(operation.outputs, named.outputs, strict=True)):
            sources = [scopes[body].named(body.results[result]) for body in bodies if result in body.results]
            meaning = Port.STEERS if is_loop else Port.PREDICATE
            ports = {len(sources) + port: meaning for port in range(len(steering))}
            if not self.stacked.isdisjoint(named.inputs) or self._calls:
                self.stacked.add(name)
            yield Operation(
                f"{named.name}:{position}" if position else named.name,
                named.op,
                (*sources, *steering),
                (name,),
                role=Role.PASS,
                facts=Facts(ports=ports, hands_on=range(len(sources))),
                origin=named.origin,
            )

    def is_inner(self, tensor: str) -> bool:
        """Whether the model itself has no name for it."""
        return tensor in self._inner

    def has_turns(self, tensor: str) -> bool:
        """Whether the length of its first axis is up to the model, and not only the number of calls."""
        return tensor in self.stacked and tensor in self._inner

    def _home(self, tensor: str) -> tuple[_Scope, str]:
        return self._homes[tensor][0] if tensor in self._inner else (self._root, tensor)

    def static(self, tensor: str) -> Static:
        """Of one turn."""
        scope, name = self._home(tensor)
        return scope.model.static(name)

    def constant(self, tensor: str) -> Array | None:
        """The value of a stored constant, or of an input that is left to its default."""
        value = self.static(tensor).value
        return self.model.discovery.default(tensor) if value is None and tensor in self.model.inputs else value

    def variable(self, tensor: str) -> Array | None:
        return None if tensor in self._inner else self.model.discovery.variable(tensor)

    def encoding(self, tensor: str) -> Encoding | None:
        if tensor not in self._homes and not self._calls:
            return self.model.encoding(tensor)
        # Only the body that reads a tensor of codes may say what they mean.
        for scope, name in (self._home(tensor), *self._homes.get(tensor, ())):
            if own := scope.model.encoding(name):
                needs = tuple(map(scope.named, own.needs))
                return replace(own, read=partial(self._read, own, scope, name), needs=needs)
        return None

    def _read(self, own: Encoding, scope: _Scope, tensor: str, values: Values) -> Quantization:
        given = {name: values[each] for name in (tensor, *own.needs) if (each := scope.named(name)) in values}
        # A caller with no run at hand gives a scalar in place of the tensor.
        turning = {name for name, value in given.items() if value.ndim and scope.named(name) in self.stacked}

        def on_turn(turn: int) -> Quantization:
            return own.read({name: value[turn, ...] if name in turning else value for name, value in given.items()})

        first = on_turn(0)
        if scope.named(tensor) not in self.stacked:
            return first
        if tensor not in turning or (not own.dynamic and turning == {tensor}):
            return first if first.axis is None or first.axis < 0 else replace(first, axis=first.axis + 1)
        return Quantization.stacked([first, *map(on_turn, range(1, len(given[tensor])))], given[tensor].ndim - 1)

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
        """As `Model.run`."""
        forced, shifted = forced or {}, shifted or {}
        if not self._calls and not (self._inner and not self._inner.isdisjoint((*fetches, *forced, *shifted))):
            return self._runner.run(feeds, fetches, forced=forced, shifted=shifted, precise=precise, seed=seed)
        # An output whose shape changes from call to call must still be judged, but cannot be handed back to a call.
        joined = self.ragged.intersection(self._outputs)
        forced, shifted = ({name: each[name] for name in each if name not in joined} for each in (forced, shifted))
        tap = Tap(fetches, forced, shifted, self.stacked)
        run = self.model.watched(tap, precise=precise, seed=seed) or partial(_Driver(tap, seed).run, self._root)
        # What writes the state runs only for the sake of the outputs, and a body for that of its results.
        outer = [*(name for name in fetches if name not in self._inner), *(self._outputs if self._calls else ())]
        for operation in (each for each in self._root.operations if each.name in self._root.nested):
            prefixes = tuple(scope.prefix for scope in self._root.nested[operation.name].values())
            outer += operation.outputs if any(name.startswith(prefixes) for name in fetches) else ()
        for call in range(self._calls) or [None]:
            run(feeds if call is None else {name: value[call, ...] for name, value in feeds.items()}, outer)
        self.ragged |= tap.ragged()
        return tap.results() | {name: tap.joined(name) for name in tap.ragged().intersection(self._outputs)}


class _Driver:
    """Runs a model whose runtime cannot be watched: up to each operation with bodies, and then each body by itself."""

    def __init__(self, tap: Tap, seed: int) -> None:
        self._tap, self._seed = tap, seed
        self._runners: dict[tuple[_Scope, str], Runner] = {}
        self._touched: dict[_Scope, list[str]] = {}

    def _is_touched(self, scope: _Scope) -> bool:
        inner = (each for scopes in scope.nested.values() for each in scopes.values())
        return bool(self._own(scope)) or any(map(self._is_touched, inner))

    def _own(self, scope: _Scope) -> list[str]:
        """The tensors that the tap has business with. What a body is handed has been through the tap already."""
        if scope not in self._touched:
            handed = scope.aliases.keys() & scope.model.inputs
            self._touched[scope] = [n for n in scope.tensors if n not in handed and scope.named(n) in self._tap]
        return self._touched[scope]

    def run(self, scope: _Scope, feeds: Values, results: Sequence[str]) -> dict[str, Array]:
        """The `results`, as their readers see them."""
        tap, own, known = self._tap, self._own(scope), dict(feeds)
        turns = {name: tap.take_turn(scope.named(name)) for name in own}
        forced = {name: value for name, (value, _) in turns.items() if value is not None}
        shifted = {name: by for name, (_, by) in turns.items() if by is not None}

        def seen(name: str, value: Array) -> Array:
            return forced[name] if name in forced else shift(value, shifted[name]) if name in shifted else value

        def computed(stage: str, tensors: Sequence[str]) -> dict[str, Array]:
            if (scope, stage) not in self._runners:
                self._runners[scope, stage] = scope.model.running(self._seed)
            given = {name: seen(name, known[name]) for name in shifted if name in known}
            pending = {name: by for name, by in shifted.items() if name not in known}
            wanted = list(dict.fromkeys(tensors))
            return self._runners[scope, stage](known, wanted, forced=forced | given, shifted=pending)

        for operation in (each for each in scope.operations if each.name in scope.nested):
            if any(map(self._is_touched, (scopes := scope.nested[operation.name]).values())):
                operands = {n: seen(n, value) for n, value in computed(operation.name, operation.inputs).items()}
                known |= scope.model.drive(operation, operands, partial(self._call, scopes))
        # An alias is recorded where it is made. Asking for the same tensors on each turn lets a session be reused.
        recorded = [name for name in own if name not in scope.aliases and tap.is_fetched(scope.named(name))]
        values = computed("", [*results, *recorded])
        for name in (name for name in recorded if name in values):
            tap.record(scope.named(name), values[name])
        return {name: seen(name, np.asarray(values[name])) for name in results if name in values}

    def _call(self, scopes: Mapping[Body, _Scope], body: Body, feeds: Values) -> Values:
        return self.run(scopes[body], feeds, body.model.outputs)
