"""How much of a fault's predicted effect on later tensors AFTER really shows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import (
    bulk,
    channel_axes,
    difference,
    dot,
    finite,
    masked_in_both,
    median,
    other_axes,
    ratio,
    unmasked,
)
from graphcheck.verify.policy import POLICY

_Reals = Mapping[Link, Array]


def local_spread(values: Array) -> float:
    """A mask, an offset or one loud channel must not make a fault beside it look slight."""
    values = unmasked(values)
    centred = [values - values.mean(other_axes(values, axis), keepdims=True) for axis in channel_axes(values)[:1]]
    return bulk(centred[0] if centred and centred[0].any() else values)


class _Sums(NamedTuple):
    """Of a fault's predicted effect on one tensor in one run, and of what is seen there."""

    link: Link
    predicted: float
    shared: float
    seen: float
    unit: float
    size: int


class Carried:
    def __init__(self, links: list[Link], *, are_ends: bool = False) -> None:
        self.links, self._are_ends = links, are_ends
        self._runs: list[list[_Sums]] = []
        self._fault = 0.0

    def add(self, got: _Reals, theirs: Values, sound: _Reals, harmed: _Reals, fault_size: float) -> None:
        """Of one run: AFTER's tensors, matched and as stored, and BEFORE's without the fault and with it."""
        run = []
        for link in (each for each in self.links if each in sound and each in harmed):
            if link in got and sound[link].shape == harmed[link].shape == got[link].shape:
                run.append(_of_values(link, sound[link], harmed[link], got[link]))
            elif self._are_ends and link.after in theirs and sound[link].size != harmed[link].size:
                # The entries of such a list do not line up, but its length shows which of the two AFTER is nearer.
                predicted, seen = (each.size - sound[link].size for each in (harmed[link], theirs[link.after]))
                run.append(_Sums(link, predicted**2, predicted * seen, seen**2, predicted**2, 1))
        self._runs.append(run)
        self._fault += min(fault_size, 1.0) ** 2

    def _unit(self, sums: _Sums) -> float:
        """A few values may be near zero by chance, and that run would then outweigh all others."""
        if sums.size >= POLICY.few_to_fit:
            return sums.unit
        alike = (each.unit for run in self._runs for each in run if (each.link, each.size) == (sums.link, sums.size))
        return max(sums.unit, median(np.fromiter(alike, float)))

    def _totals(self) -> tuple[float, float, float, int]:
        """Predicted, shared and seen, and how many values they are of."""
        listed = [each for run in self._runs for each in run]
        weighed = (np.array([each.predicted, each.shared, each.seen]) / self._unit(each) for each in listed)
        predicted, shared, seen = sum(weighed, np.zeros(3)).tolist()
        return predicted, shared, seen, sum(each.size for each in listed)

    @property
    def is_masked(self) -> bool:
        effects = (max((each.predicted / self._unit(each) for each in run), default=0.0) for run in self._runs)
        return sum(effects) <= POLICY.masked**2 * self._fault

    @property
    def share_seen(self) -> float:
        predicted, shared, _, _ = self._totals()
        return shared / predicted if predicted else 0.0

    def is_undone(self, independent: int) -> bool:
        """Far from the fault, other errors blur the measurement, so it has to be clear."""
        return not self._totals()[0] or abs(self.share_seen) + self.doubt(independent) < POLICY.carried

    def doubt(self, independent: int) -> float:
        """By how much the share may be off."""
        predicted, _, seen, count = self._totals()
        return 2 * math.sqrt(ratio(seen, predicted * min(count, independent)))

    def doubt_if_there(self, independent: int) -> float:
        """The same, from what the fault leaves unexplained. A few values can then show it, as of a single output."""
        predicted, shared, seen, count = self._totals()
        count, left = min(count, independent), max(seen - self.share_seen * shared, 0)
        fitted = 3 * math.sqrt(ratio(left, predicted * (count - 1))) if count >= POLICY.few_to_fit else math.inf
        return min(fitted, self.doubt(independent))


def _of_values(link: Link, base: Array, harmed: Array, got: Array) -> _Sums:
    predicted, seen = (np.where(masked_in_both(base, x), 0, finite(difference(x, base))) for x in (harmed, got))
    if predicted.size > 1 and predicted.std() > abs(predicted.mean()) / 2:
        # Some kernels shift a whole tensor, which must not be taken for the fault being undone.
        predicted, seen = predicted - predicted.mean(), seen - seen.mean()
    squares = dot(predicted, predicted)
    unit = local_spread(base) ** 2 * base.size + squares or 1.0
    return _Sums(link, squares, dot(predicted, seen), dot(seen, seen), unit, predicted.size)
