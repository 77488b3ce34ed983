"""How much of a fault's predicted effect on later tensors AFTER really shows."""

import math
from collections.abc import Mapping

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
    return bulk(np.abs(centred[0] if centred and centred[0].any() else values))


class Carried:
    def __init__(self, links: list[Link], *, are_ends: bool = False) -> None:
        self.links, self._are_ends = links, are_ends
        self._predicted = self._shared = self._seen = self._count = self._fault = self._effect = 0.0

    def add(self, got: _Reals, theirs: Values, sound: _Reals, harmed: _Reals, fault_size: float) -> None:
        """Of one run: AFTER's tensors, matched and as stored, and BEFORE's without the fault and with it."""
        effects = [0.0]
        for link in (each for each in self.links if each in sound and each in harmed):
            if link in got and sound[link].shape == harmed[link].shape == got[link].shape:
                effects.append(self._add_values(sound[link], harmed[link], got[link]))
            elif self._are_ends and link.after in theirs and sound[link].size != harmed[link].size:
                # The entries of such a list do not line up, but its length shows which of the two AFTER is nearer.
                predicted, seen = (
                    np.array([each.size - sound[link].size]) for each in (harmed[link], theirs[link.after])
                )
                effects.append(self._add(predicted, seen, dot(predicted, predicted)))
        self._fault += min(fault_size, 1.0) ** 2
        self._effect += max(effects)

    def _add_values(self, base: Array, harmed: Array, got: Array) -> float:
        predicted, seen = (np.where(masked_in_both(base, x), 0, finite(difference(x, base))) for x in (harmed, got))
        if predicted.size > 1 and predicted.std() > abs(predicted.mean()) / 2:
            # Some kernels shift a whole tensor, which must not be taken for the fault being undone.
            predicted, seen = predicted - predicted.mean(), seen - seen.mean()
        return self._add(predicted, seen, local_spread(base) ** 2 * base.size + dot(predicted, predicted) or 1.0)

    def _add(self, predicted: Array, seen: Array, unit: float) -> float:
        effect = dot(predicted, predicted) / unit
        self._predicted += effect
        self._shared += dot(predicted, seen) / unit
        self._seen += dot(seen, seen) / unit
        self._count += predicted.size
        return effect

    @property
    def is_masked(self) -> bool:
        return self._effect <= POLICY.masked**2 * self._fault

    @property
    def share_seen(self) -> float:
        return self._shared / self._predicted if self._predicted else 0.0

    def is_undone(self, independent: int) -> bool:
        """Far from the fault, other errors blur the measurement, so it has to be clear."""
        return not self._predicted or abs(self.share_seen) + self.doubt(independent) < POLICY.carried

    def doubt(self, independent: int) -> float:
        """By how much the share may be off."""
        return 2 * math.sqrt(ratio(self._seen, self._predicted * min(self._count, independent)))
