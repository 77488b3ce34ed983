"""Grids that are far wider than their values need. Such steps are the rewrite's own mistake, and excuse nothing."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.ir import FLOATS, Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Layers
from graphcheck.verify.layers.matching import sketch
from graphcheck.verify.layers.tally import Tally
from graphcheck.verify.layers.weights import Weights
from graphcheck.verify.measures import bulk, difference, finite, rms
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Trial, Trials

_TRIALS = 3


@dataclass(frozen=True)
class _Use:
    """What a tensor makes of its range, for each of its scales."""

    share: Array
    steps: Array

    @staticmethod
    def of(side: Side, tensor: str, values: Values) -> "_Use | None":
        grid = side.is_real(tensor, values) and side.can_clip(tensor) and side.grid(tensor, values)
        if not (grid and grid.is_bounded and values[tensor].size):
            return None
        reals, ends = finite(side.reals(tensor, values)), np.maximum(np.abs(grid.low), np.abs(grid.high))
        lengths = (1,) * (reals.ndim - np.ndim(ends)) + np.shape(ends)
        if ends.size == reals.size > 1 and reals.ndim > 1:
            # Each element has the scale of its block, and a quantizer never leaves one block much emptier than another.
            share = np.asarray(finite(np.abs(reals) / ends).max())
            return _Use(share, share * np.asarray(finite(ends / grid.step).max()))
        axes = tuple(axis for axis, length in enumerate(lengths) if length == 1)
        sizes = np.maximum(reals.max(axes, keepdims=True), -reals.min(axes, keepdims=True))
        return _Use(finite(sizes / ends), finite(sizes / (grid.step if grid.step.shape == np.shape(ends) else 0)))

    @property
    def is_sparse(self) -> Array:
        return np.asarray(self.share < POLICY.least_filled)

    @property
    def is_lost(self) -> Array:
        return np.asarray(self.is_sparse & (self.steps < POLICY.fewest_steps))


class Starvation:
    def __init__(self, layers: Layers, weights: Mapping[str, Weights], sources: Values, trials: Trials) -> None:
        self._layers, self._sources, self._trials = layers, sources, trials
        self._weights = {each.link.after: each for each in weights.values()}

    def find(self, tallies: Mapping[Link, Tally]) -> Iterator[tuple[Link, str]]:
        """Each layer that loses much on such a grid, and the words for it."""
        after, cuts = self._layers.after, self._layers.cuts()[1]
        for link, tally in tallies.items():
            read = dict.fromkeys(name for each in after.region(link.after, cuts) for name in each.inputs)
            for name in (name for name in (*read, link.after) if after.is_last_encoding(name)):
                if (use := self._suspect(name, tally)) and self._harms(name, use, link, tally):
                    what = "values of" if name in after.activations else "weights"
                    hint = "; if real inputs are larger, give --data" * (name in after.activations)
                    share = f"take only {abs(use.share.min()):.1%} of their range"
                    yield link, f"the {what} {name!r} {share}, so the steps are too coarse{hint}"
                    break

    def _suspect(self, name: str, tally: Tally) -> _Use | None:
        after, weights = self._layers.after, self._weights.get(name)
        if not after.can_clip(name):
            return None
        if weights:
            # A few large weights, or a mean that dwarfs a bias's spread, say nothing of what the others lose.
            source = self._layers.expected(weights.link, self._sources)
            some = sketch(source, None)
            if weights.error * weights.size < POLICY.lost_in_a_layer / 2 * min(bulk(np.abs(some)), float(some.std())):
                return None
        elif tally.coarseness <= POLICY.coarse_layer:
            return None
        traces = map(self._layers.their_trace, islice(self._trials(), _TRIALS if name in after.activations else 1))
        uses = [use for values in traces if (use := _Use.of(after, name, values))]
        use = max(uses, key=lambda each: float(each.share.min()), default=None)
        return use if use and use.is_sparse.any() else None

    def _harms(self, name: str, use: _Use, link: Link, tally: Tally) -> bool:
        # A layer whose weights are all zero gives only its bias.
        spread = tally.errors.spread if tally.errors.spread > POLICY.sum_noise * tally.size else tally.size
        if name in self._weights:
            tiers = (use.is_sparse, POLICY.coarse_layer), (use.is_lost, POLICY.lost_in_a_layer)
            limits = ((at, max(most * spread, tally.noise)) for at, most in tiers if at.any())
            return any(self._costs_more(limit, self._mended(self._weights[name], at), link) for at, limit in limits)
        after = self._layers.after
        if name in after.activations:
            return bool(use.is_lost.all())
        # A bias of 32 bits never fills its range, so it counts only if one step of it would show.
        grid = after.grid(name, values := self._layers.their_trace(next(iter(self._trials()))))
        is_vector = values[name].size in values[name].shape or not values[name].ndim
        shows = grid is not None and math.sqrt(grid.variance) > POLICY.lost_in_a_layer * spread
        return bool(use.is_lost.any()) and shows if is_vector else True

    def _mended(self, weights: Weights, where: Array) -> Values:
        """BEFORE's constant with those of the weights unrounded."""
        layers, link = self._layers, weights.link
        source, shape = (
            layers.expected(link, self._sources),
            layers.their_trace(next(iter(self._trials())))[link.after].shape,
        )
        chosen = np.broadcast_to(where, shape).transpose(link.axes or range(len(shape))).reshape(source.shape)
        mended = np.where(chosen, source, weights.substitute)
        return {link.before: layers.before.storing(link.before, mended, self._sources[link.before].dtype)}

    def _costs_more(self, limit: float, mended: Values, link: Link) -> bool:
        """Their substitute keeps the weights' rounding out of the layer's error, so it is measured here."""
        layers, runs = self._layers, list(map(self._layers.force, islice(self._trials(), _TRIALS)))
        in_the_layer = [each for run in runs for each, _ in self._moves([link], run.trial, run.forced, mended)]
        if rms(np.array(in_the_layer)) <= limit:
            return False
        # A quantizer gives up on weights that are next to nothing beside their bias.
        at_the_ends = (each for run in runs for each in self._moves(layers.ends, run.trial, layers.substitutes, mended))
        decides = any(layers.before.static(end.before).dtype not in FLOATS for end in layers.ends)
        return decides or any(move > POLICY.negligible * size for move, size in at_the_ends)

    def _moves(self, links: list[Link], trial: Trial, forced: Values, mended: Values) -> Iterator[tuple[float, float]]:
        """How far the mending moves each of those tensors, and the size of a typical element."""
        layers, names = self._layers, [link.before for link in links]
        old, new = (layers.before.run(trial.before_feeds, names, forced={**forced, **each}) for each in ({}, mended))
        for link in (link for link in links if link.before in old and link.before in new):
            was, now = layers.expected(link, old), layers.expected(link, new)
            yield rms(finite(difference(now, was))) if was.shape == now.shape else math.inf, bulk(np.abs(finite(was)))
