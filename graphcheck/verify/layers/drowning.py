"""Ranges that reach down to a mask, so that the values beside it round to next to nothing.

Such a layer is within its spacings, and its error is nothing beside the mask. This only decides what takes the blame
for an output that has failed.
"""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.tally import Tally
from graphcheck.verify.measures import difference, finite, rms, unmasked
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Deviation
from graphcheck.verify.trial import Trials, Witness

_TRIALS = 4
_LEAST_SHARE = 0.5
"""Of the error at the end, which those tensors must cause by themselves."""


def drowned_by_a_mask(layers: Layers, tallies: Mapping[Link, Tally], trials: Trials, end: Link) -> Witness | None:
    """The first such tensor, if they account for much of the error at `end`."""
    earlier = layers.before.upstream(end.before)
    wide = [
        link for link, tally in tallies.items() if link.before in earlier and -np.inf < tally.limits[0] < -POLICY.mask
    ]
    for run in map(layers.force, islice(trials(), _TRIALS if wide else 0)):
        losses = {link: _loss(layers, link, run) for link in wide if link in run.got and link.before in run.forced}
        drowned = [link for link, loss in losses.items() if loss > POLICY.coarse_layer]
        if drowned and _account_for(layers, drowned, end, run):
            link, (low, high) = drowned[0], tallies[drowned[0]].limits
            reason = (
                f"the range [{low:.4g}, {high:.4g}] of {link.before!r} reaches down to a mask, so its other values are "
                f"lost in rounding and {end.before!r} is wrong; keep that tensor in float"
            )
            found = Deviation(link.before, link.after, losses[link], POLICY.coarse_layer)
            expected = layers.expected(link, run.ours)
            got = np.where(unmasked(expected) == expected, run.got[link], expected)
            return Witness(reason, run.trial, link, expected, got, found, layers.links)
    return None


def _loss(layers: Layers, link: Link, run: Forced) -> float:
    """The error of the values that are no mask, as a share of their size. Zero if there is no mask."""
    expected = layers.expected(link, run.ours)
    kept = unmasked(expected) == expected
    size = 0.0 if kept.all() else rms(expected[kept])
    return size and rms(finite(difference(run.got[link], expected))[kept]) / size


def _account_for(layers: Layers, links: list[Link], end: Link, run: Forced) -> bool:
    feeds, forced = run.trial.before_feeds, {link.before: run.forced[link.before] for link in links}
    if end in links or end not in run.got:
        return end in links
    runs = (layers.before.run(feeds, [end.before], forced=each) for each in ({}, forced))
    own, moved = (layers.expected(end, each) if end.before in each else np.zeros(0) for each in runs)
    if not own.shape == moved.shape == run.got[end].shape:
        return False
    return rms(finite(difference(moved, own))) > _LEAST_SHARE * rms(finite(difference(run.got[end], own)))
