"""Grids that are far wider than their values need. Such spacings are the rewrite's own mistake, and excuse nothing."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from itertools import islice, pairwise

import numpy as np

from graphcheck.engines.facts import Role
from graphcheck.engines.model import Values
from graphcheck.ir import FLOATS, Array, is_float
from graphcheck.records import record
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.carrying import local_spread
from graphcheck.verify.layers.forcing import Layers
from graphcheck.verify.layers.matching import sketch
from graphcheck.verify.layers.tally import Tally
from graphcheck.verify.layers.weights import Weights
from graphcheck.verify.measures import bulk, difference, finite, largest, rms
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Trial, Trials

_TRIALS = 3


@record
class _Use:
    """What a tensor makes of its range."""

    share: Array
    spacings: Array
    """For each of its scales, the size of the largest value: as a share of the range, and in spacings."""
    shape: tuple[int, ...]
    spread: float
    noise: float
    """Of all its values, and of their rounding."""

    @staticmethod
    def of(side: Side, tensor: str, values: Values) -> "_Use | None":
        grid = side.is_real(tensor, values) and side.grid(tensor, values)
        if not (grid and grid.is_bounded and values[tensor].size):
            return None
        reals, ends = finite(side.reals(tensor, values)), np.maximum(np.abs(grid.low), np.abs(grid.high))
        lengths = (1,) * (reals.ndim - np.ndim(ends)) + np.shape(ends)
        # Where each element has the scale of its block, the fullest block speaks for all.
        is_blocked = ends.size == reals.size and reals.ndim > 1
        axes = tuple(axis for axis, length in enumerate(lengths) if length == 1 or is_blocked)
        sizes = np.abs(reals) if np.size(ends) > 1 or grid.spacing.size > 1 else np.full(lengths, largest(reals))
        share, spacings = (finite(sizes / each).max(axes, keepdims=True) for each in (ends, grid.spacing))
        return _Use(share, spacings, reals.shape, float(reals.std()), math.sqrt(grid.variance))

    @property
    def is_sparse(self) -> Array:
        return np.asarray(self.share < POLICY.least_filled)

    @property
    def is_lost(self) -> Array:
        return np.asarray(self.is_sparse & (self.spacings < POLICY.fewest_spacings))


class Starvation:
    def __init__(self, layers: Layers, weights: Mapping[str, Weights], sources: Values, trials: Trials) -> None:
        self._layers, self._sources, self._all_trials = layers, sources, trials
        self._weights = {each.link.after: each for each in weights.values()}

    @cached_property
    def _trials(self) -> list[Trial]:
        """More of them where there are branches, so that each is likely to be taken."""
        return list(islice(self._all_trials(), _TRIALS * (4 if self._layers.after.layout.branches else 1)))

    def find(self, tallies: Mapping[Link, Tally]) -> Iterator[tuple[Link, str]]:
        """Each layer that loses much on such a grid, and the words for it."""
        after = self._layers.after
        suspects = {link: list(self._suspects(link, tally)) for link, tally in tallies.items()}
        uses = self._uses({name for names in suspects.values() for name in names})
        sparse = {name: use for name, use in uses.items() if use.is_sparse.any()}
        in_all = cache(partial(self._moves_of_all, sparse, [link for link in suspects if suspects[link]]))
        for link, names in suspects.items():
            harms = partial(self._harms, link=link, tally=tallies[link], in_all=in_all)
            harming = (name for name in names if name in sparse and harms(name, uses[name]))
            if name := next(harming, None):
                what = "values of" if name in after.activations else "weights"
                hint = "; if real inputs are larger, give --data" * (name in after.activations)
                share = f"take only {uses[name].share.min():.1%} of their range"
                yield link, f"the {what} {name!r} {share}, so the spacing is too coarse{hint}"

    def _suspects(self, link: Link, tally: Tally) -> Iterator[str]:
        after = self._layers.after
        read = (name for each in after.region(link.after, self._layers.cuts()[1]) for name in each.inputs)
        for name in dict.fromkeys([*read, link.after]):
            if (
                (self._shows_in(tally, name) or self._is_much_changed(name))
                and after.is_last_encoding(name)
                and after.can_clip(name)
            ):
                yield name

    def _shows_in(self, tally: Tally, name: str) -> bool:
        """Whether its rounding may be why the layer errs much. A substitute keeps that out of the layer's error."""
        weights = self._weights.get(name)
        return tally.coarseness > POLICY.coarse_layer and (weights is None or bool(weights.doubt.any()))

    def _is_much_changed(self, name: str) -> bool:
        if (weights := self._weights.get(name)) is None:
            return False
        # A few large weights, or a mean that dwarfs a bias's spread, say nothing of what the others lose.
        some = sketch(self._layers.expected(weights.link, self._sources), None)
        return weights.error * weights.size >= POLICY.lost_in_a_layer / 2 * min(bulk(some), float(some.std()))

    def _uses(self, names: set[str]) -> dict[str, _Use]:
        """Of an activation, on the trial that fills most of its range."""
        after, found = self._layers.after, dict[str, _Use]()
        for trial in self._trials if names else ():
            wanted = [name for name in names if name in after.activations or name not in found]
            values = self._layers.their_trace(trial) if wanted else {}
            for name in wanted:
                if (use := _Use.of(after, name, values)) and use.share.min() >= found.get(name, use).share.min():
                    found[name] = use
            # One trial that fills a range is enough.
            names = {name for name in names if name not in found or found[name].is_sparse.all()}
        return found

    def _harms(self, name: str, use: _Use, link: Link, tally: Tally, in_all: Callable[[], dict[Link, float]]) -> bool:
        after = self._layers.after
        if name in after.activations:
            # The range of a probability is the function's own, and no choice of the rewrite's.
            made_by = after.producers.get(after.conversions(name)[-1])
            is_chosen = made_by is None or made_by.role not in (Role.SOFTMAX, Role.MONOTONE)
            is_coarse = is_chosen and use.is_sparse.all() and use.noise > POLICY.coarse_layer / 2 * use.spread
            return bool(is_coarse) and self._reaches_an_end(partial(self._with_its_error, link))
        spread, noise = tally.scales
        spread = min(spread, POLICY.most_spread * self._variations.get(link, math.inf))
        # A bias of 32 bits never fills its range, so a vector counts only if one spacing of it would show.
        is_vector = math.prod(use.shape) in (*use.shape, 1)
        is_coarse = not is_vector or (use.is_lost.any() and use.noise > POLICY.lost_in_a_layer * spread)
        if is_coarse and self._shows_in(tally, name):
            return True
        tiers = (use.is_sparse, POLICY.coarse_layer), (use.is_lost, POLICY.lost_in_a_layer)
        limits = [(at, max(most * spread, noise)) for at, most in tiers if at.any()]
        return name in self._weights and any(
            self._costs_more(limit, self._mended(name, np.broadcast_to(at, use.shape)), link)
            for at, limit in limits
            if in_all()[link] > limit / 2
        )

    @cached_property
    def _variations(self) -> dict[Link, float]:
        """How much each layer's result changes from one trial to the next, which no constant offset adds to."""
        after, rows = self._layers.after, dict[Link, list[Array]]()
        for values in map(self._layers.their_trace, self._trials):
            for link in (each for each in self._layers.links if after.is_real(each.after, values)):
                rows.setdefault(link, []).append(sketch(after.reals(link.after, values), None))
        changes = {link: [rms(b - a) for a, b in pairwise(each) if a.size == b.size] for link, each in rows.items()}
        return {link: max(each) / math.sqrt(2) for link, each in changes.items() if any(each)}

    def _mended(self, name: str, where: Array) -> Values:
        """BEFORE's constant with those of the weights unrounded."""
        layers, weights = self._layers, self._weights[name]
        link, source = weights.link, layers.expected(weights.link, self._sources)
        chosen = where.transpose(link.axes or range(where.ndim)).reshape(source.shape)
        mended = np.where(chosen, source, weights.substitute)
        return {link.before: layers.before.storing(link.before, mended, self._sources[link.before].dtype)}

    def _costs_more(self, limit: float, mended: Values, link: Link) -> bool:
        # A quantizer gives up on weights that are next to nothing beside their bias.
        return self._in_layers([link], mended)[link] > limit and self._reaches_an_end(lambda _: mended)

    def _with_its_error(self, link: Link, trial: Trial) -> Values | None:
        """BEFORE's own value of the tensor, plus what its layer errs by. That is all there is to a norm's mean."""
        layers, run = self._layers, self._layers.force(trial)
        own = layers.before.run(trial.before_feeds, [link.before], forced=layers.substitutes)
        if link not in run.got or link.before not in own:
            return {}
        if own[link.before].shape != run.got[link].shape or not is_float(own[link.before].dtype):
            return None
        error = finite(difference(run.got[link], layers.expected(link, run.ours)))
        return {link.before: (own[link.before] + error).astype(own[link.before].dtype)}

    def _reaches_an_end(self, change: Callable[[Trial], Values | None]) -> bool:
        """Whether forcing BEFORE to those values moves an end. Where they cannot be had, it may."""
        layers = self._layers
        if any(layers.before.static(end.before).dtype not in FLOATS for end in layers.ends):
            return True
        for trial in self._trials:
            if (changed := change(trial)) is None or any(end.before in changed for end in layers.ends):
                return True
            old = layers.before.run(trial.before_feeds, [end.before for end in layers.ends], forced=layers.substitutes)
            for end, move in self._moves(layers.ends, trial, old, {**layers.substitutes, **changed}):
                values = finite(layers.expected(end, old))
                if move > POLICY.negligible * min(bulk(values), local_spread(values)):
                    return True
        return False

    def _moves_of_all(self, sparse: Mapping[str, _Use], links: list[Link]) -> dict[Link, float]:
        """With all such weights mended at once, a few runs rule out most of the layers."""
        names = (name for name in sparse if name in self._weights)
        parts = (self._mended(name, np.broadcast_to(sparse[name].is_sparse, sparse[name].shape)) for name in names)
        return self._in_layers(links, {name: value for part in parts for name, value in part.items()})

    def _in_layers(self, links: list[Link], mended: Values) -> dict[Link, float]:
        moves: dict[Link, list[float]] = {link: [] for link in links}
        for run in map(self._layers.force, self._trials):
            for link, move in self._moves(links, run.trial, run.ours, {**run.forced, **mended}):
                moves[link].append(move)
        return {link: rms(np.array(each)) for link, each in moves.items()}

    def _moves(self, links: list[Link], trial: Trial, old: Values, forced: Values) -> Iterator[tuple[Link, float]]:
        """How far each of those tensors is from its `old` value, in a run with others `forced`."""
        layers = self._layers
        new = layers.before.run(trial.before_feeds, [link.before for link in links], forced=forced)
        for link in (link for link in links if link.before in old and link.before in new):
            was, now = layers.expected(link, old), layers.expected(link, new)
            yield link, rms(finite(difference(now, was))) if was.shape == now.shape else math.inf
