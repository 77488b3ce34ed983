"""Where two models differ. Past each difference they are taken to agree again, which keeps the regions small."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Operation
from graphcheck.proof import changes
from graphcheck.proof.alignment import as_stored, guess_twins
from graphcheck.proof.moves import framed
from graphcheck.proof.prover import is_same
from graphcheck.proof.question import End, Question
from graphcheck.proof.reading import MISFITS, UNREADABLE, Read
from graphcheck.proof.refusals import Unprovable
from graphcheck.proof.rounding import Unrounding
from graphcheck.proof.terms import Table, Term, Value


class Region(NamedTuple):
    before: list[Operation]
    after: list[Operation]
    """In execution order. One of them may have none."""
    changes: list[str]


class Differences(NamedTuple):
    regions: list[Region]
    rounded: list[str]
    """The tensors that AFTER rounds, if BEFORE rounds none. The regions are then what else has changed."""


class _Gap(NamedTuple):
    before: str
    after: str
    ours: Value
    theirs: Value


def find_differences(question: Question) -> Differences:
    ours, theirs = (
        Unrounding(model, *question.ends(after=bool(at))) for at, model in enumerate((question.before, question.after))
    )
    rounded = [] if ours.rounded else list(theirs.rounded)
    with np.errstate(all="ignore"), suppress(Unprovable, *UNREADABLE), closing(question.new_table()) as table:
        return Differences(list(_Search(question, table, theirs if rounded else None).regions()), rounded)
    return Differences([], [])


def _terms(value: Value) -> set[Term]:
    return {part.term for part in value.parts}


class _Side:
    def __init__(self, operations: list[Operation], values: Mapping[str, Value], table: Table) -> None:
        self._makers = {tensor: (at, each) for at, each in enumerate(operations) for tensor in each.outputs}
        self._values, self._claimed = values, set[int]()
        self.exact = {name: table.seal(value) for name, value in values.items() if value.parts}
        self.stored = {name: table.seal(as_stored(value)) for name, value in values.items() if value.parts}
        self.first = {term: name for name, term in reversed(self.stored.items())}
        """For each term, the tensor that computes it. Later ones only rearrange it."""

    def finished(self, outputs: Sequence[str]) -> dict[str, Value]:
        """The outputs, and the tensors that are split or of which more is made than a multiple or a rearrangement."""
        values, read = self._values, set(outputs)
        for _, operation in self._makers.values():
            made = [_terms(values[name]) for name in operation.outputs if name in self.exact]
            # The factors of a layer's channels cannot be told from a part of its result.
            operands = (name for name in operation.inputs if name in self.exact and made)
            read.update(name for name in operands if made.count(_terms(values[name])) != 1)
        firsts = dict.fromkeys(self.first[self.stored[name]] for name in self.stored if name in read)
        return {name: values[name] for name in firsts}

    def behind(self, tensors: Iterable[str], is_common: Callable[[str], bool]) -> list[Operation]:
        """The operations that make the tensors from those that both models have, less those of earlier regions."""
        found, pending = dict[int, Operation](), list(tensors)
        while pending:
            at, operation = self._makers.get(pending.pop(), (-1, None))
            if operation and at not in self._claimed:
                self._claimed.add(at)
                found[at] = operation
                pending += (name for name in operation.inputs if name in self.exact and not is_common(name))
        return [found[at] for at in sorted(found)]

    def region(self, tensor: str, exact: Container[Term], stored: Container[Term], *, trims: bool) -> list[Operation]:
        """It starts at tensors whose terms the other model has too, whether `exact` or as they are `stored`."""

        def is_common(name: str) -> bool:
            return self.exact[name] in exact or (self.stored[name] in stored and self.first[self.stored[name]] == name)

        return self.behind([self.first[self.stored[tensor]] if trims else tensor], is_common)


def _rewired(ours: list[Operation], theirs: list[Operation], first: _Side, second: _Side) -> Iterator[str]:
    inner = {name for operation in ours for name in operation.outputs}
    for mine, yours in zip(ours, theirs, strict=True):
        for old, new in zip(mine.inputs, yours.inputs, strict=False):
            if old not in inner and first.exact.get(old) is not second.exact.get(new):
                yield f"{yours.name!r} reads {new!r} instead of {old!r}"


class _Search:
    def __init__(self, question: Question, table: Table, unrounding: Unrounding | None) -> None:
        self._question, self._table, self._unrounding = question, table, unrounding
        self._ours = question.read(question.reader(self._table, after=False), after=False)
        self._gaps: list[_Gap] = []
        self._computed: dict[str, Value] = {}
        """AFTER's tensors, before any is put in the place of."""

    def _read_after(self, guesses: Mapping[str, str]) -> Read:
        reader = self._question.reader(self._table, after=True, unrounding=self._unrounding)
        if guesses:
            reader.assume = lambda tensor, value: self._assumed(tensor, value, guesses.get(tensor))
        return self._question.read(reader, after=True)

    def _stored(self, value: Value) -> Term:
        return self._table.seal(as_stored(value))

    def _assumed(self, tensor: str, value: Value, twin: str | None) -> Value:
        self._computed[tensor] = value
        with suppress(*MISFITS):
            if twin and value.parts and self._stored(wanted := self._ours.values[twin]) is not self._stored(value):
                ((theirs,), back), ours = (
                    framed([value]) if value.shape else (([value]), lambda x: x),
                    as_stored(wanted),
                )
                replaced = back(ours)
                self._gaps.append(_Gap(twin, tensor, ours, theirs))
                return replaced
        return value

    def _side(self, values: Mapping[str, Value], *, after: bool) -> _Side:
        model = self._question.after if after else self._question.before
        return _Side(model.operations(*self._question.ends(after=after)), values, self._table)

    def _guesses(self, ours: _Side, read: Read) -> dict[str, str]:
        """Only among the tensors that lead to a difference. An earlier one may differ by a factor that has moved on."""
        theirs, (our_ends, their_ends) = self._side(read.values, after=True), self._question.output_names
        leading = theirs.behind(their_ends, lambda name: theirs.stored[name] in ours.first)
        leads = {name for operation in leading for name in operation.outputs}
        suspects = {name: value for name, value in theirs.finished(their_ends).items() if name in leads}
        ends = (
            filter(None, map(each.values.get, names)) for each, names in ((self._ours, our_ends), (read, their_ends))
        )
        return dict(guess_twins(ours.finished(our_ends), suspects, *ends))

    def _with_fewest_gaps(self, guesses: Mapping[str, str]) -> Read:
        """A tensor that differs only by a factor or an offset may have handed it on, which later tensors show."""
        read = self._read_after(guesses)
        doubtful = {gap.after for gap in self._gaps if _terms(gap.ours) == _terms(gap.theirs)}
        if doubtful and (count := len(self._gaps) + len(self._unequal(read))) > 1:
            gaps, computed, self._gaps, self._computed = self._gaps, self._computed, [], {}
            other = self._read_after({name: twin for name, twin in guesses.items() if name not in doubtful})
            if len(self._gaps) + len(self._unequal(other)) < count:
                return other
            self._gaps, self._computed = gaps, computed
        return read

    def _unequal(self, read: Read) -> list[End]:
        return [
            end for end in self._question.outputs if not is_same(self._question, self._table, end, self._ours, read)
        ]

    def regions(self) -> Iterator[Region]:
        question, ours, read = self._question, self._side(self._ours.values, after=False), self._read_after({})
        if guesses := self._guesses(ours, read):
            read = self._with_fewest_gaps(guesses)
        inner = len(self._gaps)
        for end in self._unequal(read):
            if end.before in self._ours.values and end.after in read.values:
                laid_out = question.in_befores_layout(end, read.values[end.after])
                self._gaps.append(_Gap(end.before, end.after, self._ours.values[end.before], laid_out))
        # A tensor that was put in the place of counts as its own in its region, and as BEFORE's in those that follow.
        theirs = self._side({**read.values, **self._computed}, after=True)
        mine, exact, stored = set(ours.exact.values()), set[Term](), set[Term]()
        gaps = {gap.after: gap for gap in self._gaps[:inner]}
        for name, value in read.values.items():
            if gap := gaps.get(name):
                yield from self._described(gap, ours, theirs, (exact, stored), mine, trims=True)
                mine.add(theirs.exact[name])
            if value.parts:
                exact.add(self._table.seal(value))
                stored.add(self._stored(value))
        for gap in self._gaps[inner:]:
            yield from self._described(gap, ours, theirs, (exact, stored), mine, trims=False)

    def _described(
        self,
        gap: _Gap,
        first: _Side,
        second: _Side,
        known: tuple[set[Term], set[Term]],
        mine: set[Term],
        *,
        trims: bool,
    ) -> Iterator[Region]:
        """`known` has the terms that AFTER has so far, and `mine` those that BEFORE has."""
        is_added = first.exact.get(gap.before) in known[0] or (trims and first.stored[gap.before] in known[1])
        ours = [] if is_added else first.region(gap.before, *known, trims=trims)
        is_lost = second.exact.get(gap.after) in mine and not is_added
        theirs = [] if is_lost else second.region(gap.after, mine, first.first, trims=trims)
        folded = changes.of_values(gap.ours, gap.theirs) if gap.ours.parts or gap.theirs.parts else None
        if not (self._unrounding and folded == []):
            plain = list(changes.of_operations(self._question.before, self._question.after, ours, theirs))
            is_alike = [each.op for each in ours] == [each.op for each in theirs] and not self._unrounding
            plain += (
                changes.of_decoding(each) for each in theirs if Fact.DECODES in each.facts and each.role is Role.OTHER
            )
            if is_alike and not plain and not folded:
                plain = list(_rewired(ours, theirs, first, second))
            yield Region(ours, theirs, plain if is_alike and plain else folded or plain)
