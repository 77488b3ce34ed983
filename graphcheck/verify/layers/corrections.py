"""Quantizers may move a bias so as to undo the mean error of the rounded weights.

Beside BEFORE with those rounded weights, such a layer has offsets. Beside BEFORE with its own, it has lost them.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.measuring import Measurer
from graphcheck.verify.layers.moments import FEWEST_ROWS, Channels, Moments
from graphcheck.verify.measures import finite
from graphcheck.verify.policy import POLICY


def corrected(
    layers: Layers, measurer: Measurer, weights: Mapping[Link, list[str]], runs: Iterable[Forced]
) -> Iterator[tuple[Link, float]]:
    """Those layers whose channels' mean errors mostly go once BEFORE keeps its own `weights`, with their RMS."""
    own = {name for names in weights.values() for name in names}
    moments = {link: (Moments(), Moments()) for link in weights}
    for run in runs:
        links = [link for link in weights if link in run.got]
        forced = {name: value for name, value in run.forced.items() if name not in own}
        ours = layers.before.run(run.trial.before_feeds, [link.before for link in links], forced=forced)
        for link in (each for each in links if each.before in ours):
            signal, error, clipped, *_ = measurer.measure(link, run)
            if (unrounded := layers.expected(link, ours)).shape == signal.shape:
                moments[link][0].add(signal, error)
                moments[link][1].add(signal, error - np.where(clipped == 0, finite(unrounded) - signal, 0))
    for link, both in moments.items():
        keys = [key for key, (_, rows) in both[0].channels.items() if rows >= FEWEST_ROWS]
        with_theirs, with_ours = max(([_power_of_means(each, key) for each in both] for key in keys), default=(0, 0))
        if with_ours < (1 - POLICY.cured) * with_theirs:
            yield link, math.sqrt(with_theirs)


def _power_of_means(moments: Moments, key: Channels) -> float:
    (_, errors), rows = moments.channels[key]
    return float(np.mean(np.square(errors / rows)))
