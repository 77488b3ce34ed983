"""Guesses at which tensors of two models stand in the same place, though their terms differ.

Nothing is proved from them. They only let the comparison go on past a difference.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from graphcheck.proof.moves import framed
from graphcheck.proof.sizes import typical
from graphcheck.proof.terms import Term, Value

_MOST_ALIGNED = 3000
"""Aligning takes quadratic time, so more terms than this between two unlike ones make one region."""


def as_stored(value: Value) -> Value:
    """However it has been reshaped or transposed since it was computed."""
    return framed([value])[0][0] if value.shape is not None else value


def _below(values: Iterable[Value]) -> Iterator[Term]:
    return (part.term for value in values for part in value.parts)


def terms_of(outputs: Iterable[Value]) -> dict[Term, None]:
    """All that the outputs are made of, each after its operands."""
    done: dict[Term, None] = {}
    seen, pending = set[Term](), [(term, False) for term in _below(outputs)][::-1]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            done[term] = None
        elif term not in seen:
            seen.add(term)
            pending += [(term, True), *((each, False) for each in reversed(list(_below(term.operands))))]
    return done


def _look(term: Term) -> Hashable:
    return term.op, term.weights and term.weights.array.shape, term.shape and sorted(map(typical, term.shape))[-1]


def _aligned(ours: Sequence[Term], theirs: Sequence[Term]) -> Iterator[tuple[Term, Term]]:
    a, b, most = list(map(_look, ours)), list(map(_look, theirs)), min(len(ours), len(theirs))
    head = next((at for at in range(most) if a[at] != b[at]), most)
    tail = next((at for at in range(most - head) if a[~at] != b[~at]), most - head)
    yield from zip(ours[:head], theirs[:head], strict=True)
    yield from zip(ours[len(a) - tail :], theirs[len(b) - tail :], strict=True)
    if max(len(a), len(b)) - head - tail <= _MOST_ALIGNED:
        matcher = SequenceMatcher(None, a[head : len(a) - tail], b[head : len(b) - tail], autojunk=False)
        for _, first, last, start, end in matcher.get_opcodes():
            if last - first == end - start:
                yield from zip(ours[head + first : head + last], theirs[head + start : head + end], strict=True)


def _places(value: Value, twins: Mapping[Term, Term]) -> tuple[Hashable, Hashable]:
    """Which terms it is a sum of, and how they are laid out."""
    stored = as_stored(value)
    layouts = frozenset((twins.get(part.term, part.term), part.rank[1:]) for part in stored.parts)
    return frozenset(term for term, _ in layouts), (layouts, stored.shape and tuple(map(typical, stored.shape)))


def _by_terms(tensors: Mapping[str, Value], twins: Mapping[Term, Term]) -> dict[Hashable, list[tuple[Hashable, str]]]:
    found: dict[Hashable, list[tuple[Hashable, str]]] = {}
    for name, value in tensors.items():
        terms, layout = _places(value, twins)
        found.setdefault(terms, []).append((layout, name))
    return found


def guess_twins(
    ours: Mapping[str, Value], theirs: Mapping[str, Value], our_ends: Iterable[Value], their_ends: Iterable[Value]
) -> Iterator[tuple[str, str]]:
    """Some of `theirs`, each with one of `ours`. The two are sums of terms that stand in the same places."""
    mine, yours = terms_of(our_ends), terms_of(their_ends)
    pairs = _aligned([term for term in mine if term not in yours], [term for term in yours if term not in mine])
    known = _by_terms(ours, {})
    for terms, new in _by_terms(theirs, {after: before for before, after in pairs}).items():
        old = known.get(terms, [])
        for (a, before), (b, after) in zip(
            *((old, new) if len(old) == len(new) else (old[-1:], new[-1:])), strict=False
        ):
            if a == b:
                yield after, before
