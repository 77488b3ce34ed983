"""What reading a model into terms takes in any format: opaque ops, constants, branches, loops and risks."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import NamedTuple, TypeAlias

from graphcheck import deadline, limits
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType, is_float
from graphcheck.ir.dtypes import OBJECTS
from graphcheck.proof.constants import unit_of
from graphcheck.proof.refusals import NoRule, Unprovable
from graphcheck.proof.rounding import Unrounding
from graphcheck.proof.sizes import fixed
from graphcheck.proof.terms import Pattern, Table, Term, Value

Condition: TypeAlias = frozenset[tuple[Term, int]]
"""The branches and loops that something is in: each deciding term, with the way that it goes."""
ALWAYS: Condition = frozenset()

Form: TypeAlias = tuple[DType | None, Pattern]
Turn: TypeAlias = Callable[[Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]]
"""From a loop's variables to their next values, and to whatever else a turn gives, such as whether it goes on."""

MISFITS = (ValueError, IndexError, TypeError, KeyError, AttributeError, ArithmeticError)
"""What a rule raises on operands that it was not made for. `NoRule` is one."""
UNREADABLE = (GraphcheckError, RecursionError, *MISFITS)
"""What a reader raises on a model that will not run either. To give no proof is always safe."""

_MOST_EVALUATED = 2**27
_KERNEL_ROUNDINGS = 2


class Loop(NamedTuple):
    """Its term settles all that it does, so its results are terms of that one."""

    term: Term
    variables: Sequence[Value]
    patterns: Mapping[Term, Pattern]
    """Of the variables that change."""
    others: Sequence[Value]

    def final(self, value: Value) -> Value:
        """What a value in the loop is once that has ended."""
        table = self.term.table
        if (own := table.seal(value)) not in self.patterns and any(table.seal(each) is own for each in self.variables):
            return value
        return table.term("final", [self.term.value, value], (), value.dtype, self.patterns.get(own)).value

    def stacked(self, value: Value, settings: Hashable) -> Value:
        """A value of each turn. With no turns, not even its rank is certain."""
        return self.term.table.term("stacked", [self.term.value, value], settings, value.dtype, None).value


class Read(NamedTuple):
    values: Mapping[str, Value]
    """Of the model's own tensors, less those on a branch that is never taken."""
    conditions: Mapping[str, Condition]


class Reader(ABC):
    def __init__(self, model: Model, table: Table, unrounding: Unrounding | None = None) -> None:
        self.model, self.table, self.unrounding = model, table, unrounding
        self.risks: dict[Term, set[Condition]] = {}
        """The terms that could fail to run, with the conditions under which they do run."""
        self.assume: Callable[[str, Value], Value] = lambda tensor, value: value
        """May put another value in the place of one of the model's own tensors."""
        self._condition, self._depth, self._steps = ALWAYS, 0, 0
        self._draws: Counter[Hashable] = Counter()
        self._most_steps = limits.PROOF_STEPS.value

    @abstractmethod
    def read(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> Read: ...

    def step(self) -> None:
        self._steps += 1
        if self._steps > self._most_steps:
            raise Unprovable(str(limits.PROOF_STEPS.exceeded(f"reading {self.model.label}")))
        deadline.check(self.model.label)

    def note_risks(self, condition: Condition = ALWAYS) -> None:
        """Of the op that has just been read."""
        for term in self.table.risks:
            self.risks.setdefault(term, set()).add(self._condition | condition)
        self.table.risks.clear()

    def by_rule(
        self, key: Hashable, dtypes: Sequence[DType | None], *rules: Callable[[], Value | Sequence[Value]]
    ) -> list[Value] | None:
        """By the first that holds. `key` has the op and its operands, and `dtypes` its results' types where known."""
        table, earlier = self.table, len(self.table.risks)
        if (key := (key, self.unrounding)) in table.applied:
            table.risks += table.applied[key][1]
            return table.applied[key][0]
        results = None
        for rule in rules:
            with suppress(*MISFITS):
                made = rule()
                results = [made] if isinstance(made, Value) else list(made)
                if all(
                    kind in (None, each.dtype) or self.unrounding for each, kind in zip(results, dtypes, strict=True)
                ):
                    break
            results = None
            del table.risks[earlier:]
        table.applied[key] = results, table.risks[earlier:]
        return results

    def opaque(
        self,
        op: Hashable,
        operands: Sequence[Value],
        settings: Hashable,
        forms: Sequence[Form],
        *,
        evaluate: Callable[[list[Array]], Sequence[Array]] | None = None,
        is_unique: bool = False,
    ) -> list[Value]:
        """An op of which nothing is known, but that it does the same with the same operands and settings.

        One that `is_unique`, such as a random draw, does not even do that.
        """
        if evaluate and not is_unique and (constants := _evaluated(evaluate, operands, forms)):
            return constants
        if is_unique:
            self._draws[alike := (op, settings, *map(self.table.seal, operands))] += 1
            operands, settings = [*operands, self.turn()], (settings, self._draws[alike])
        term = self.table.term(op, operands, (settings, len(forms)), None, None, may_fail=True)
        return [self.table.term("result", [term.value], port, *form).value for port, form in enumerate(forms)]

    def turn(self, shape: Pattern = ()) -> Value:
        """The number of the present turn of the innermost loop."""
        return self.table.term("turn", [], (self._depth, tuple(shape or ())), DType.int64, shape).value

    def scanned(self, whole: Value, axis: int, settings: Hashable) -> Value:
        """The slice of a tensor that the present turn gets."""
        shape = whole.shape and [size for at, size in enumerate(whole.shape) if at != axis % len(whole.shape)]
        return self.table.term("scanned", [whole, self.turn()], (axis, settings), whole.dtype, shape).value

    @contextmanager
    def under(self, condition: Condition) -> Iterator[None]:
        self.note_risks()
        outer, self._condition = self._condition, self._condition | condition
        yield
        self.note_risks()
        self._condition = outer

    def branch(self, kind: str, test: Value, ways: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
        """The results of whichever of the `ways` the test picks."""
        results, picker = [], self.table.term(kind, [test], len(ways), None, None, may_fail=test.shape != ())
        for way, read in enumerate(ways):
            with self.under(frozenset({(picker, way)})):
                results.append(read())
        return [self.either(kind, test, column) for column in zip(*results, strict=True)]

    def either(self, kind: str, test: Value, values: Sequence[Value]) -> Value:
        if len({self.table.seal(each) for each in values}) == 1:
            return values[0]
        pattern: Pattern = values[0].shape
        for each in values[1:]:
            pattern = _common(pattern, each.shape)
        dtype = values[0].dtype if len({each.dtype for each in values}) == 1 else None
        return self.table.term(kind, [test, *values], (), dtype, pattern).value

    def loop(self, kind: Hashable, starts: Sequence[Value], turn: Turn, outer: Sequence[Value] = ()) -> Loop:
        """A variable is taken to keep its shape until a turn shows otherwise. One that is only handed on is none.

        `outer` has whatever else decides how the loop runs.
        """
        self.note_risks()
        patterns: dict[int, Pattern] = {
            at: each.shape for at, each in enumerate(starts) if each.dtype is not DType.resource
        }
        risks, draws, condition = self.risks, self._draws, self._condition
        self._depth, self._condition = self._depth + 1, ALWAYS
        while True:
            self.risks, self._draws = {}, draws.copy()
            variables = self._variables(starts, patterns)
            following, others = turn(variables)
            self.note_risks()
            seal = self.table.seal
            kept = {at: each for at, each in patterns.items() if seal(following[at]) is not seal(variables[at])}
            if kept == patterns:
                kept = {at: _common(each, following[at].shape) for at, each in patterns.items()}
            if kept == patterns:
                break
            patterns = kept
        # Handles were taken to be handed on, and so were the variables that only seemed to be under an earlier guess.
        if any(seal(following[at]) is not seal(starts[at]) for at in range(len(starts)) if at not in patterns):
            raise Unprovable(f"a loop of {self.model.label} changes a variable that seemed to stay the same")
        if any(following[at].dtype not in (None, starts[at].dtype) for at in patterns if starts[at].dtype):
            raise Unprovable(f"a loop of {self.model.label} changes the type of a variable")
        order = sorted(patterns, key=lambda at: seal(variables[at]).serial)
        operands = [*(each[at] for at in order for each in (variables, following)), *others, *outer]
        term = self.table.term(
            "loop", operands, (kind, self._depth, len(order), len(others)), None, None, may_fail=True
        )
        inner, self.risks, self._depth, self._condition = self.risks, risks, self._depth - 1, condition
        for risk, conditions in inner.items():
            risks.setdefault(risk, set()).update(each | condition | {(term, 1)} for each in conditions)
        return Loop(term, variables, {seal(variables[at]): patterns[at] for at in order}, others)

    def _variables(self, starts: Sequence[Value], patterns: Mapping[int, Pattern]) -> list[Value]:
        variables, counts = list(starts), Counter[Term]()
        for at, pattern in patterns.items():
            counts[start := self.table.seal(starts[at])] += 1
            settings = self._depth, counts[start], None if pattern is None else tuple(pattern)
            variables[at] = self.table.term("variable", [starts[at]], settings, starts[at].dtype, pattern).value
        return variables


def _common(a: Pattern, b: Pattern) -> Pattern:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(ours if ours == theirs else None for ours, theirs in zip(a, b, strict=True))


def _evaluated(
    evaluate: Callable[[list[Array]], Sequence[Array]], operands: Sequence[Value], forms: Sequence[Form]
) -> list[Value] | None:
    """By the model's own runtime, if all the operands are constant."""
    if any(each.parts for each in operands) or any(dtype in OBJECTS - {DType.string} for dtype, _ in forms):
        return None
    shapes = [*(each.shape or () for each in operands), *(shape or () for _, shape in forms)]
    try:
        if any(prod(fixed(size or 0 for size in shape)) > _MOST_EVALUATED for shape in shapes):
            return None
        arrays = evaluate([each.array for each in operands])
    except (GraphcheckError, *MISFITS):
        return None
    inherited = max((each.offset.relative for each in operands if each.offset), default=0.0)
    values = []
    for array, (dtype, _) in zip(arrays, forms, strict=True):
        if array.dtype.hasobject and dtype is not DType.string:
            return None
        # A mask of zeros and ones has no rounding, and any that it was charged would be multiplied by 1e9.
        is_rounded = is_float(array.dtype) and not ((array == 0) | (array == 1)).all()
        error = inherited + _KERNEL_ROUNDINGS * unit_of(dtype) if is_rounded else 0.0
        values.append(Value.of(array, dtype, error))
    return values


def known_sizes(value: Value) -> tuple[int | None, ...] | None:
    return None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)


def small_array(value: Value) -> Array | None:
    """For shape inference."""
    with suppress(NoRule):
        if not value.parts and prod(fixed(value.sizes)) <= 64:
            return value.array
    return None
