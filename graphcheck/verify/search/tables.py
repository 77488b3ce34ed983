"""Inputs that look up every row or key of a table, beginning with those in which the two models disagree."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from graphcheck.engines.facts import Role
from graphcheck.engines.model import Operation
from graphcheck.ir import Array
from graphcheck.verify.measures import as_numbers, finite, spread_out
from graphcheck.verify.samples.domains import Keys
from graphcheck.verify.search.aim import Target
from graphcheck.verify.search.columns import Columns, Tracer
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.sizes import Knobs
from graphcheck.verify.search.space import Point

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
    ours, theirs = (_lookups(target) for target in hunt.aim)
    target = hunt.aim.before if ours else hunt.aim.after
    tracer = Tracer(hunt, target, [index for index, _ in ours or theirs])
    found = []
    for index, table in ours or theirs:
        scores = np.zeros(len(table))
        for each in (_disagreement(table, other) for _, other in theirs if ours):
            scores[: len(each)] += each
        found.append((index, scores))
    for index, scores in sorted(found, key=lambda each: not each[1].any()):
        order = hunt.space.rng.permutation(len(scores))
        order = order[np.argsort(-scores[order], kind="stable")]
        if columns := tracer.columns(index):
            yield from _sweep(hunt, order, scores > 0, "rows of a table", partial(_through, hunt, knobs, columns))
            continue
        # An id below a table's length comes through a remainder or a clamp as it is.
        for name in (name for name in hunt.space.numeric if name in _sources(hunt, target, index)):
            yield from _sweep(hunt, order, scores > 0, "rows of a table", partial(_directly, hunt, knobs, name))


def _lookups(target: Target) -> list[tuple[str, Array]]:
    """The indices and the table of each."""
    operations = (each for each in target.changed.values() if each.role is Role.LOOKUP and each.inputs[1:])
    found = ((each.inputs[1], _table(target, each)) for each in operations)
    return [(index, table) for index, table in found if table is not None and index in target.side.follows_values]


def _sources(hunt: Hunt, target: Target, tensor: str) -> set[str]:
    earlier, links = target.side.upstream(tensor), hunt.examination.sides.pairing.inputs
    return {link.before for link in links if (link.after if target.is_after else link.before) in earlier}


def keyed(hunt: Hunt, knobs: Knobs) -> Iterator[Lead]:
    """Every key of either model, beginning with those that only one has, or that stand for something else."""
    ours, theirs = (_entries(target) for target in hunt.aim)
    for name in (name for name, spec in hunt.space.specs.items() if isinstance(spec.read or spec.domain, Keys)):
        is_text = name not in hunt.space.numeric
        keys = [key for key in ours | theirs if isinstance(key, bytes) == is_text and key == key]
        differ = np.array([key not in ours or key not in theirs or ours[key] != theirs[key] for key in keys], bool)
        order = hunt.space.rng.permutation(len(keys))
        order = order[np.argsort(~differ[order], kind="stable")]
        if not (is_text and hunt.space.specs[name].stated):
            ordered = np.array(keys, object if is_text else None)[order]
            yield from _sweep(hunt, ordered, differ, "keys", partial(_directly, hunt, knobs, name))


def _entries(target: Target) -> dict[float | bytes, list[object]]:
    found: dict[float | bytes, list[object]] = {}
    # A table may be filled by other operations than the one that reads it, which is then in no region.
    for operation in target.side.operations:
        for key, value in target.side.model.discovery.entries(operation).items():
            found.setdefault(key.encode() if isinstance(key, str) else key, []).append(value)
    return found


def _directly(hunt: Hunt, knobs: Knobs, name: str, values: Array) -> tuple[Point, int]:
    space = hunt.space
    point = space.draw(knobs.roomy(name, len(values)))
    wanted, old = np.resize(values, point[name].shape), point[name]
    if name in space.numeric:
        is_key = isinstance(space.specs[name].domain, Keys)
        wanted = space.put(name, old, wanted, np.ones((), bool), insist=is_key)
    return point | {name: wanted}, old.size


def _through(hunt: Hunt, knobs: Knobs, columns: Columns, values: Array) -> tuple[Point, int]:
    point = hunt.space.draw(knobs.roomy(columns.input, len(values) * len(columns.weights) // len(columns.known)))
    wanted = np.resize(values, (columns.count(point), len(columns.known)))
    return columns.aimed(
        point, wanted, np.ones(wanted.shape, bool), are_valid=True
    ) if wanted.size else point, wanted.size


def _sweep(
    hunt: Hunt, values: Array, suspects: Array, words: str, holding: Callable[[Array], tuple[Point, int]]
) -> Iterator[Lead]:
    """The suspects come first. They also fill an input by themselves, so that no mean over many rows dilutes them.

    `holding` gives an input with as many of the values as fit, and their number.
    """
    if count := int(suspects.sum()):
        yield Lead(f"{words} that differ", holding(values[: min(count, _AT_ONCE)])[0], plausible=True)
    for _ in range(max(_MOST_TRIES, hunt.tries // 4)):
        if not len(values):
            return
        point, held = holding(values[:_AT_ONCE])
        yield Lead(f"all {words}", point, plausible=True)
        values = values[min(held, _AT_ONCE) :]
