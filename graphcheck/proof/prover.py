"""Are two models the same function? Both are read into one table, in which equal functions get the same term."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from graphcheck.engines.overlap import Overlap
from graphcheck.proof.question import End, Question
from graphcheck.proof.reading import UNREADABLE, Read, Reader
from graphcheck.proof.refusals import Unprovable
from graphcheck.proof.terms import Table


class Proof(NamedTuple):
    outputs: frozenset[str]
    """BEFORE's names for the outputs that are the same in AFTER, wherever BEFORE runs."""
    obstacle: str = ""
    """Why none is, where that is not a difference in what they compute."""


def prove(question: Question) -> Proof:
    """Both models must be valid."""
    if _is_one_computation(question):
        return Proof(frozenset(end.before for end in question.outputs))
    table = question.new_table()
    first, second = (question.reader(table, after=after) for after in (False, True))
    with np.errstate(all="ignore"), closing(table):
        try:
            ours, theirs = question.read(first, after=False), question.read(second, after=True)
            same = frozenset(end.before for end in question.outputs if is_same(question, table, end, ours, theirs))
        except Unprovable as error:
            return Proof(frozenset(), str(error))
        except UNREADABLE as error:
            return Proof(frozenset(), f"the prover cannot read the models ({type(error).__name__}: {error})")
    if len(same) < len(question.outputs):
        return Proof(same)
    if _has_new_risk(first, second):
        return Proof(frozenset(), "AFTER has an op that could fail on inputs that BEFORE takes")
    return Proof(same)


def _is_one_computation(question: Question) -> bool:
    """Whether AFTER applies the very same ops to the same operands, which is quicker to see than any normal form."""
    before, after, fed = question.before, question.after, [each.end for each in question.inputs if each.end.after]
    if not (overlap := Overlap.in_structure(before, after)) or any(end.axes for end in (*fed, *question.outputs)):
        return False
    forms = ((before.static(end.before), after.static(end.after)) for end in fed)
    if any((ours.dtype, ours.shape) != (theirs.dtype, theirs.shape) for ours, theirs in forms):
        return False
    (inputs, ours), theirs = question.ends(after=False), question.output_names[1]
    shared = overlap.shared(inputs, ours, {end.after: end.before for end in fed}, theirs)
    return all(shared.get(end.after) == end.before for end in question.outputs)


def is_same(question: Question, table: Table, end: End, ours: Read, theirs: Read) -> bool:
    if end.before not in ours.values or end.after not in theirs.values:
        return False
    if ours.conditions.get(end.before) != theirs.conditions.get(end.after):
        return False
    return table.seal(ours.values[end.before]) is table.seal(question.in_befores_layout(end, theirs.values[end.after]))


def _has_new_risk(first: Reader, second: Reader) -> bool:
    """A term may vanish from the outputs, as when only its shape is read, and still stop the run."""
    return any(
        condition not in (known := first.risks.get(term, ())) and not any(each <= condition for each in known)
        for term, conditions in second.risks.items()
        for condition in conditions
    )
