"""Inputs that look up every row of a table, beginning with the rows in which the two models' tables disagree."""

from collections.abc import Iterator

import numpy as np

from graphcheck.engines.facts import Port, Role
from graphcheck.engines.model import Operation
from graphcheck.ir import Array
from graphcheck.verify.interface.flow import Flow, Use
from graphcheck.verify.measures import as_numbers, finite, spread_out
from graphcheck.verify.search.aim import Target
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.sizes import Knobs

_AT_ONCE = 4096
_FITTED_ROWS = 4096
_WIDEST = 1024
_MOST_TRIES = 8


def _table(target: Target, operation: Operation) -> Array | None:
    """With a row for each index."""
    side, axis = target.side, operation.attrs.get("axis", 0)
    stored = side.stored.get(side.conversions(operation.inputs[0])[-1]) if operation.role is Role.LOOKUP else None
    if stored is None or not stored.size or not -stored.ndim <= axis < stored.ndim:
        return None
    return np.moveaxis(stored, axis, 0).reshape(stored.shape[axis], -1)


def _disagreement(ours: Array, theirs: Array) -> Array:
    """Of each row that both have. What all rows have in common, such as a layer that was folded in, is taken out."""
    count = min(len(ours), len(theirs))
    if ours.shape[1] == theirs.shape[1] and (unequal := (ours[:count] != theirs[:count]).any(1)).mean() < 0.5:
        return np.asarray(unequal, np.float64)
    if max(ours.shape[1], theirs.shape[1]) > min(_WIDEST, count // 4):
        return np.zeros(count)
    sources, results = (finite(as_numbers(each[:count])).astype(np.float32) for each in (ours, theirs))
    sources, some = np.column_stack([sources, np.ones(count, np.float32)]), spread_out(count, _FITTED_ROWS)
    residue = np.abs(sources @ np.linalg.lstsq(sources[some], results[some], rcond=None)[0] - results).max(1)
    return np.asarray(np.where(residue > 8 * np.sort(residue)[count // 2], residue, 0))


def looked_up(hunt: Hunt, knobs: Knobs) -> Iterator[Lead]:
    pairing, space = hunt.examination.sides.pairing, hunt.space
    if not any(each.role is Role.LOOKUP for target in hunt.aim for each in target.changed.values()):
        return
    flow = Flow(pairing.before, pairing.before_inputs, pairing.interface.outputs)
    for link in (each for each in pairing.inputs if each.before in space.numeric):
        ours, theirs = (
            _lookups(hunt.aim.before, flow, link.before),
            _lookups(hunt.aim.after, pairing.after_flow, link.after),
        )
        for use, table in ours or theirs:
            scores = np.zeros(len(table))
            for each in [_disagreement(table, other) for _, other in theirs if ours]:
                scores = each if len(each) == len(table) and (each.any() or not scores.any()) else scores
            order = space.rng.permutation(len(table))
            order = order[np.argsort(-scores[order], kind="stable")]
            yield from _leads(hunt, knobs, link.before, (order - use.offset) / use.gain, int(np.count_nonzero(scores)))


def _lookups(target: Target, flow: Flow, name: str) -> list[tuple[Use, Array]]:
    uses = (use for use in flow.uses(name) if use.meaning is Port.INDEX and use.operation.name in target.changed)
    return [(use, table) for use in uses if (table := _table(target, use.operation)) is not None]


def _leads(hunt: Hunt, knobs: Knobs, name: str, indices: Array, suspects: int) -> Iterator[Lead]:
    """The suspects first fill an input by themselves, so that no mean over many rows dilutes them."""
    space = hunt.space

    def holding(chosen: Array, words: str) -> Lead:
        point = space.draw(knobs.roomy(name, len(chosen)))
        wanted = np.resize(chosen, point[name].shape)
        return Lead(words, point | {name: space.put(name, point[name], wanted, np.ones((), bool))}, plausible=True)

    if suspects:
        yield holding(indices[: min(suspects, _AT_ONCE)], "the rows of a table that differ")
    for _ in range(max(_MOST_TRIES, hunt.budget // 4)):
        if not len(indices):
            return
        yield (lead := holding(indices[:_AT_ONCE], "every row of a table"))
        indices = indices[min(lead.point[name].size, _AT_ONCE) :]
