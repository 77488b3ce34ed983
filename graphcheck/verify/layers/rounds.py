"""Matching a coarse model's tensors in rounds.

Noise grows with depth, until a tensor is no longer recognised. Once the matched ones are forced, the next come close.
"""

from collections.abc import Collection, Iterable
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter

from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Layers
from graphcheck.verify.layers.matching import match_activations
from graphcheck.verify.policy import POLICY
from graphcheck.verify.trial import Trials


class Rounds:
    def __init__(self, layers: Layers, trials: Trials, folded: Iterable[str]) -> None:
        """`folded` are the weights of BEFORE that have since taken in a batch norm."""
        self._layers, self._trials = layers, trials
        # Their bare product is often near AFTER's, but never the same.
        readers = (each for name in folded for each in layers.before.readers.get(name, ()))
        self._gone = {name for each in readers for name in each.outputs}

    def match(self) -> None:
        after, distances = self._layers.after, self.match_more()
        unmatched = (name for name in after.activations if name not in self._layers.cuts()[1])
        if any(after.is_last_encoding(name) and after.can_clip(name) for name in unmatched):
            distances = self.match_more()
        while max(distances, default=0) > POLICY.drifted:
            distances = self.match_more(samples=1 if self._are_large else 2)

    def match_more(self, samples: int = 4) -> list[float]:
        """How far apart each of the new matches is."""
        distances = self._distances(samples)
        return [distances[link] for link in self._layers.extend(distances)]

    def match_inside(self, thick: Collection[Link]) -> bool:
        """A large wrong factor leaves no tensor of those layers near its own, but it leaves their patterns."""
        layers, (our_cuts, their_cuts) = self._layers, self._layers.cuts()
        ours = {name for link in thick for each in layers.before.region(link.before, our_cuts) for name in each.outputs}
        theirs = {
            name for link in thick for each in layers.after.region(link.after, their_cuts) for name in each.outputs
        }
        distances = self._distances(4, by_pattern=True) if thick else {}
        inside = (link for link in distances if link.before in ours and link.after in theirs - their_cuts)
        return bool(layers.extend(link for link in inside if distances[link] < POLICY.drifted))

    def _distances(self, samples: int, *, by_pattern: bool = False) -> dict[Link, float]:
        layers = self._layers
        runs = map(partial(layers.force, whole=True), islice(self._trials(), samples))
        traces = map(attrgetter("ours", "theirs"), runs)
        return match_activations(
            layers.before, layers.after, traces, coarse=True, gone=self._gone, by_pattern=by_pattern
        )

    @cached_property
    def _are_large(self) -> bool:
        """Whether a run is costly. One sample then has enough values to tell tensors apart."""
        values = self._layers.their_trace(next(iter(self._trials())))
        return sum(values[link.after].size for link in self._layers.links if link.after in values) > POLICY.cheap_run
