"""What the tallies of a coarse model's layers come to, once none of them has failed."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Layers
from graphcheck.verify.layers.tally import Tally
from graphcheck.verify.layers.weights import Weights
from graphcheck.verify.measures import ratio
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Clipping, Deviation
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Trials

_TRIALS = 4


class Figures:
    def __init__(
        self, layers: Layers, tallies: Mapping[Link, Tally], weights: Mapping[str, Weights], labels: Collection[Link]
    ) -> None:
        self._layers, self._before, self._after = layers, layers.before, layers.after
        self._tallies, self._weights, self._labels = tallies, weights, labels

    def clipping(self) -> dict[Link, Clipping]:
        """The worst first."""
        found = {
            link: Clipping(
                link.before, *tally.limits, tally.clipped_count / tally.errors.count, ratio(tally.clipping, tally.size)
            )
            for link, tally in self._tallies.items()
            if tally.clipped_count
        }
        return dict(sorted(found.items(), key=lambda entry: -entry[1].effect))

    def thick(self, least: float) -> list[Link]:
        """The layers with several products in both models that err by that share. All their noise can hide a fault."""
        ours, theirs = self._layers.cuts()
        return [
            link
            for link, tally in self._tallies.items()
            if tally.coarseness > least
            and min(_products(self._before, link.before, ours), _products(self._after, link.after, theirs)) > 1
        ]

    def too_blurred(self, trials: Trials) -> Iterator[tuple[Link, str]]:
        """The layers whose passing shows little, and the words for it."""
        for link in self.thick(POLICY.drifted):
            share = f"{self._tallies[link].coarseness:.0%}"
            yield link, f"the layer of {link.before!r} errs by {share}, and could not be checked in parts"
        for link, tally in self._tallies.items():
            if tally.blurred > POLICY.blurred * tally.errors.count:
                yield link, f"ranges inside the layer of {link.before!r} cut off too much for it to be checked"
        for link, each in self.clipping().items():
            is_two_sided = min(-each.low, each.high) > POLICY.two_sided * (each.high - each.low)
            if each.share > POLICY.blurred and is_two_sided and not self._holds_only_noise(link, each, trials):
                cause = f"the range of {link.before!r} cuts off {each.share:.0%} of its values"
                yield link, f"{cause}, so these are not the inputs that it was made for; give --data or --range"

    def likeliest_cause(self, links: Sequence[Link], trials: Trials) -> Link:
        """Among those that clip, the worst first."""
        clipping = self.clipping()
        return next((link for link in links if not self._holds_only_noise(link, clipping[link], trials)), links[0])

    def _holds_only_noise(self, link: Link, clipping: Clipping, trials: Trials) -> bool:
        """The mean of centred values is zero but for rounding. Its range fits what BEFORE gives when left alone."""
        runs = (self._before.run(trial.before_feeds, [link.before]) for trial in islice(trials(), _TRIALS))
        values = [self._layers.expected(link, each) for each in runs if link.before in each]
        outside = [np.mean((each < clipping.low) | (each > clipping.high)) for each in values if each.size]
        return bool(outside and np.mean(outside) < POLICY.stray)

    def coarsest(self, output: Link, *, with_sums: bool) -> float:
        """The largest error that one layer before the output adds, as a share of the spread of its result."""
        earlier = self._before.upstream(output.before)
        tallies = (tally for link, tally in self._tallies.items() if link.before in earlier)
        layers = (tally.loss if with_sums else tally.coarseness for tally in tallies)
        weights = (each.error for name, each in self._weights.items() if name in earlier and each.substitute.ndim > 1)
        return max((*layers, *weights), default=0.0)

    def deviations(self) -> list[Deviation]:
        """The error that each layer adds, that of its rounded weights included."""
        cuts, found = self._layers.cuts()[0], []
        for link, tally in (each for each in self._tallies.items() if each[0] not in self._labels):
            # A product errs by as much as its weights do, relatively. A bias is small beside what it is added to.
            read = (self._weights.get(name) for each in self._before.region(link.before, cuts) for name in each.inputs)
            rounded = [each.error for each in read if each and each.substitute.ndim > 1]
            error = math.hypot(ratio(math.hypot(tally.error, tally.clipping), tally.size), *rounded)
            worst = max(tally.judge(sharp=True).ratio, bool(rounded) / POLICY.size_margin)
            tolerance = (
                error / worst if worst and error else max(ratio(POLICY.size_margin * tally.noise, tally.size), error)
            )
            found.append(Deviation(link.before, link.after, error, tolerance))
        return found


def _products(side: Side, tensor: str, cuts: Collection[str]) -> int:
    """How many operations of that layer read a matrix of weights."""

    def is_matrix(name: str) -> bool:
        return name not in side.activations and sum(size != 1 for size in side.static(name).shape or ()) > 1

    computing = (each for each in side.region(tensor, cuts) if not side.activations.keys().isdisjoint(each.outputs))
    return sum(any(map(is_matrix, filter(None, each.inputs))) for each in computing)
