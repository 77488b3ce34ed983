"""Weights that are their source's transposed, though their layer still reads them as it did."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.engines.naming import agree
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Layers
from graphcheck.verify.layers.weights import Weights
from graphcheck.verify.measures import dot, finite, rms
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Trials, Witness

_RUNS = 4


def transposed_by_mistake(layers: Layers, weights: Weights, sources: Values, trials: Trials) -> Witness | None:
    """Their layer's codes may be too coarse to show it. Which of the two layouts explains those codes better does."""
    link, before, after = weights.link, layers.before, layers.after
    if link.axes is None:
        return None
    # A transformer has hundreds of square matrices that another op rightly reads transposed, and each would take runs.
    if weights.substitute.ndim == 2 and list(_readings(before, link.before)) != list(_readings(after, link.after)):
        return None
    if not agree(after.static(link.after).shape, weights.substitute.shape):
        return None
    first = next(iter(trials()))
    values = layers.their_trace(first)
    if link.after not in values or not (grid := after.grid(link.after, values)):
        return None
    source, stored = before.reals(link.before, sources), after.reals(link.after, values)
    if stored.shape != source.shape or (np.abs(stored - source) <= grid.spacing).all():
        return None
    as_stored = before.storing(link.before, stored, layers.substitutes[link.before].dtype)
    if not any(_is_explained(*each) for each in _errors_and_moves(layers, link, as_stored, trials)):
        return None
    reason = f"the constant {link.before!r} is transposed, and its layer has not been changed to match"
    return Witness(reason, first, link, source, stored, None, layers.links)


def _readings(side: Side, tensor: str) -> Iterator[object]:
    """Attributes are given as text, since some are arrays."""
    for each in side.readers.get(tensor, ()):
        yield each.op, each.inputs.index(tensor), {name: repr(value) for name, value in each.attrs.items()}


def _errors_and_moves(layers: Layers, constant: Link, other: Array, trials: Trials) -> Iterator[Array]:
    """For each layer that the `other` value of a constant moves: its error, and how far it moves."""
    found: dict[Link, list[Array]] = {}
    for run in map(layers.force, islice(trials(), _RUNS)):
        wanted, forced = [each.before for each in run.got], run.forced | {constant.before: other}
        moved = layers.before.run(run.trial.before_feeds, wanted, forced=forced)
        for link, got in run.got.items():
            expected, otherwise = (finite(layers.expected(link, each)) for each in (run.ours, moved))
            if otherwise.shape == expected.shape and not np.array_equal(otherwise, expected):
                found.setdefault(link, []).append(np.stack([finite(got), otherwise]).reshape(2, -1) - expected.ravel())
    return (np.concatenate(each, axis=1) for each in found.values())


def _is_explained(error: Array, move: Array) -> bool:
    """Whether the error follows the move, by more than half of it and by more than chance."""
    along, length = dot(error, move), dot(move, move)
    return along > length / 2 and along > 2 * POLICY.bias_margin * rms(error - move) * math.sqrt(length)
