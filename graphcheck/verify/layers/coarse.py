"""The check for quantized, rounded and half-precision models: is each layer as right as its steps allow?"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from graphcheck import cores
from graphcheck.engines.model import Role, Values
from graphcheck.ir import Array, is_float
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.matching import arranged, match_activations
from graphcheck.verify.layers.tally import SIZE_MARGIN, Outcome, Tally
from graphcheck.verify.layers.weights import Weights, match_weights
from graphcheck.verify.measures import dot, finite, largest, ratio, rms
from graphcheck.verify.noise.dither import Ditherer
from graphcheck.verify.result import Clipping, Deviation
from graphcheck.verify.side import Grid, Side
from graphcheck.verify.trial import Finding, Sides, Trial, Trials

_REPLICATES = 4
_CONFIRMING = 12
_SEEDS = 1000
_DITHERINGS = 72
"""A dithering moves one code in twelve, so it takes this many codes in all to be sure that some move."""
_PROBE_MARGIN = 3.0
"""A probe is one sample, whose noise is predicted by one dithering, so it must fail by this much more."""
_REASONS = {
    "size": "differs by more than its quantization allows",
    "peak": "has elements that differ by more than its quantization allows",
    "gain": "is off by a factor that rounding cannot cause",
    "offsets": "has offsets in its channels that rounding cannot cause",
}


class _Measured(NamedTuple):
    signal: Array
    """What AFTER should hold."""
    error: Array
    clipped: Array
    """What the `ranges` of the layer cut off."""
    ranges: list[Grid]


class CoarseCheck:
    def __init__(self, sides: Sides, trials: Trials, seed: int) -> None:
        self._before, self._after = sides.before, sides.after
        self._trials = trials
        self._inner: dict[tuple[Link, int], list[str]] = {}
        self._seed = abs(seed) * _SEEDS
        first = next(iter(trials()))
        ours = sides.before.run(first.before_feeds, sides.before.constants)
        theirs = sides.after.run(first.after_feeds, sides.after.constants)
        self.layers = Layers(sides.before, sides.after, [], sides.ends)
        self._weights = {each.link.before: each for each in match_weights(sides.before, sides.after, ours, theirs)}
        for name, weights in self._weights.items():
            self.layers.substitutes[name] = sides.before.storing(name, weights.substitute, ours[name].dtype)
        self._sources = ours
        self.tallies: dict[Link, Tally] = {}
        self._match_more()
        cuts = self.layers.cuts()[1]
        if any(
            each not in cuts and sides.after.is_last_encoding(each) and sides.after.can_clip(each)
            for each in sides.after.activations
        ):
            self._match_more()

    def check(self) -> None:
        """Raises Finding at the first layer that is wrong on the main trials."""
        for weights in [each for each in self._weights.values() if each.excess is not None]:
            self._settle_weights(weights)
        while True:
            self.tallies = self._tally(self._trials())
            outcomes = self._outcomes()
            if suspects := [link for link, outcome in outcomes.items() if outcome.ratio > 1]:
                self._dither_more(suspects)
                outcomes = self._outcomes()
            if not self._settle(outcomes, self.tallies, self._trials, 1):
                return

    def _outcomes(self) -> dict[Link, Outcome]:
        return {link: tally.judge(sharp=True) for link, tally in self.tallies.items()}

    def _dither_more(self, suspects: list[Link]) -> None:
        """In a layer with few codes, the ditherings so far may have moved none, and so predicted too little noise."""
        after, cuts, count = self._after, self.layers.cuts()[1], sum(1 for _ in self._trials())
        values = self.layers.their_trace(next(iter(self._trials())))
        read = (tensor for link in suspects for each in after.region(link.after, cuts) for tensor in each.inputs)
        sizes = [
            values[name].size
            for name in read
            if name in after.activations and name in values and after.holds_codes(name)
        ]
        wanted = min(_DITHERINGS, _REPLICATES * _DITHERINGS // max(min(sizes), 1)) if sizes else 0
        rounds = math.ceil(wanted / count)
        for index, trial in enumerate(self._trials()) if rounds > 1 else ():
            run = self.layers.force(trial, whole=self._before.is_coarse)
            links = [link for link in run.got if run.got[link].size]
            for further in range(index + count, rounds * count, count):
                for link, noise in self._noises(run, links, further).items():
                    self.tallies[link].add_noise(noise)

    def check_probe(self, trial: Trial) -> None:
        # Half precision overflows on a large enough probe, which says nothing about the rewrite.
        values = self._after.trace(trial.after_feeds).values()
        if any(is_float(value.dtype) and value.itemsize == 2 and not np.isfinite(value).all() for value in values):
            return
        while True:
            tallies = self._tally([trial])
            if any(
                tally.judge(sharp=False).ratio > _PROBE_MARGIN for tally in tallies.values()
            ) and self._has_tiny_codes(trial):
                tallies = self._tally([trial] * _DITHERINGS)
            outcomes = {link: tally.judge(sharp=False) for link, tally in tallies.items()}
            if not self._settle(outcomes, tallies, lambda: [trial], _PROBE_MARGIN):
                return

    def _has_tiny_codes(self, trial: Trial) -> bool:
        after, values = self._after, self._after.trace(trial.after_feeds)
        return any(after.holds_codes(name) and value.size < _DITHERINGS for name, value in values.items())

    def _settle_weights(self, weights: Weights) -> None:
        link, layers = weights.link, self.layers
        assert weights.excess is not None
        runs = [layers.force(trial, whole=True) for trial in islice(self._trials(), 2)]
        if layers.carries_on(link, [(run, weights.excess) for run in runs]):
            reason = f"the constant {link.before!r} is further than half a step from its source"
            source = layers.expected(link, self._sources)
            raise Finding(reason, runs[0].trial, link, source, weights.substitute, weights.deviation, layers.links)
        del self._weights[link.before], layers.substitutes[link.before]

    def _settle(self, outcomes: dict[Link, Outcome], tallies: dict[Link, Tally], trials: Trials, margin: float) -> bool:
        """Raises for a failure that is real. Drops those that are wrong matches, and says whether there were any."""
        failing = [link for link in self.layers.links if link in outcomes and outcomes[link].ratio > margin]
        for link in self.layers.without_echoes(failing):
            outcome, tally = outcomes[link], tallies[link]
            faults = partial(self._faults, link, trials, outcome, tally)
            wrong = self.layers.wrong_match(link, faults)
            if wrong is None and link == failing[0] and not self._match_more():
                run = max(faults(), key=lambda each: rms(each[1]))[0]
                expected, error, *_ = self._measured(link, run)
                relative = ratio(tally.error, tally.size)
                found = Deviation(link.before, link.after, relative, relative / outcome.ratio * margin)
                reason = f"{link.before!r} {_REASONS[outcome.test]}"
                raise Finding(reason, run.trial, link, expected, expected + error, found, self.layers.links)
            self.layers.drop(wrong)
            if wrong != link:
                break
        return bool(failing)

    def _match_more(self) -> bool:
        """Once the matched tensors are forced, those that had drifted too far apart to be recognised come close."""
        runs = map(partial(self.layers.force, whole=True), islice(self._trials(), 4))
        traces = map(attrgetter("ours", "theirs"), runs)
        return self.layers.extend(match_activations(self._before, self._after, traces, coarse=True))

    def _faults(self, link: Link, trials: Trials, outcome: Outcome, tally: Tally) -> Iterator[tuple[Forced, Array]]:
        for run in map(self.layers.force, islice(trials(), _CONFIRMING)):
            if link in run.got:
                signal, error, *_ = self._measured(link, run)
                yield run, tally.fault(signal, error, outcome)

    def _measured(self, link: Link, run: Forced) -> _Measured:
        expected, got = self.layers.expected(link, run.ours), run.got[link]
        signal = whole = finite(expected)
        if whole is not expected:
            got = np.where(np.isfinite(expected), got, 0)
        shape, grid = run.theirs[link.after].shape, self._after.grid(link.after, run.theirs)
        clipped, own, ranges = np.zeros((), whole.dtype), [], []
        if grid and np.isfinite(grid.high).any():
            low, high = (_arranged(link, np.broadcast_to(end, shape), whole) for end in (grid.low, grid.high))
            signal = np.clip(whole, low, high).astype(whole.dtype)
            clipped, own = signal - whole, [grid]
        if not np.isfinite(error := got - signal).all():
            error = np.nan_to_num(error, nan=1e30, posinf=1e30, neginf=-1e30)
        for inner, saturated in self._inner_saturation(link, run):
            hit = _arranged(link, saturated, whole)
            error, clipped = np.where(hit, 0, error), np.where(hit, clipped + error, clipped)
            ranges.append(inner)
        if grid and grid.step.size == 1:
            # A finer grid puts many values midway between two codes, and a kernel sends those all the same way.
            error = np.where(np.abs(np.abs(error) - grid.step.item() / 2) < 1e-3 * grid.step.item(), 0, error)
        if grid and grid.slack:
            free = (clipped == 0) & (error != 0)
            shift = error.sum() / max(free.sum(), 1)
            error = error - free * np.clip(shift, -grid.slack - grid.step, grid.slack + grid.step)
        return _Measured(signal, error, clipped, ranges + own)

    def _inner_saturation(self, link: Link, run: Forced) -> Iterator[tuple[Grid, Array]]:
        """Where a tensor inside the layer, which BEFORE has no match for, was cut off by its range."""
        after, shape = self._after, run.theirs[link.after].shape
        for tensor in self._inner_ranges(link):
            source, grid = after.conversions(tensor)[-1], after.grid(tensor, run.theirs)
            if grid and after.is_real(source, run.theirs) and run.theirs[source].shape == shape:
                reals = after.reals(source, run.theirs)
                if source != tensor:
                    yield grid, np.asarray((reals < grid.low - grid.step) | (reals > grid.high + grid.step))
                else:
                    # A kernel that gives codes shows only that they are at an end. At zero, that is just a Relu.
                    lowest = (reals < grid.low + grid.step / 2) & (grid.low < -grid.step / 2)
                    yield grid, np.asarray(lowest | (reals > grid.high - grid.step / 2))

    def _inner_ranges(self, link: Link) -> list[str]:
        after, key = self._after, (link, self.layers.version)
        if key not in self._inner:
            region = after.region(link.after, self.layers.cuts()[1])
            made = (each.outputs[0] for each in region if each.role in (Role.CONVERT, Role.OTHER) and each.outputs)
            own = after.conversions(link.after)
            self._inner[key] = [
                each for each in made if each not in own and each in after.activations and after.can_clip(each)
            ]
        return self._inner[key]

    def _tally(self, trials: Iterable[Trial]) -> dict[Link, Tally]:
        tallies: dict[Link, Tally] = {}
        for index, trial in enumerate(trials):
            self._add_run(tallies, self.layers.force(trial, whole=self._before.is_coarse), index)
        return tallies

    def _add_run(self, tallies: dict[Link, Tally], run: Forced, index: int) -> None:
        links = [link for link in run.got if run.got[link].size]
        noises = self._noises(run, links, index)
        tallies |= {link: Tally() for link in links if link not in tallies}
        sizes = (run.got[link].size for link in links)
        cores.spread(lambda link: self._add(tallies[link], link, run, noises[link], index), links, sizes)

    def _add(self, tally: Tally, link: Link, run: Forced, noise: Array, index: int) -> None:
        signal, error, clipped, ranges = self._measured(link, run)
        grids = (self._after.grid(link.after, run.theirs), self._before.grid(link.before, run.ours))
        grid = max(filter(None, grids), key=lambda each: each.variance, default=None)
        tally.add(signal, error, noise, grid, index % _REPLICATES)
        if ranges:
            tally.clipped_squares += dot(clipped, clipped)
            tally.clipped_count += int(np.count_nonzero(np.abs(clipped) > (largest(grid.step) if grid else 0)))
        for each in (each for each in ranges if np.isfinite(each.high).any()):
            tally.limits = (float(np.min(each.low)), float(np.max(each.high)))

    def _noises(self, run: Forced, links: list[Link], index: int) -> dict[Link, Array]:
        seeds = (self._seed + index % _REPLICATES, self._seed + index)
        cuts = {link.after: run.theirs[link.after] for link in links if self._after.is_real(link.after, run.theirs)}
        ditherer = Ditherer(self._after, {each.link.after: each.doubt for each in self._weights.values()})
        moved = ditherer.moves(run.trial.after_feeds, run.theirs, cuts, [link.after for link in links], *seeds)
        noises = {link: _arranged(link, moved[link.after], run.got[link]) for link in links}
        if self._before.is_coarse:
            ditherer = Ditherer(self._before, dict.fromkeys(self._weights, np.zeros(())))
            wanted, others = [link.before for link in links], (seed + _SEEDS // 2 for seed in seeds)
            moved = ditherer.moves(run.trial.before_feeds, run.ours, run.forced, wanted, *others)
            noises = {link: noise + moved[link.before] for link, noise in noises.items()}
        return noises

    def end_to_end_noise(self, trials: Iterable[Trial]) -> dict[Link, float]:
        """The RMS error that rounding alone would leave in each output."""
        variances: dict[Link, list[float]] = {}
        ends = self.layers.ends
        for index, trial in enumerate(trials):
            ours, theirs = {}, {}
            if self._before.is_coarse:
                values: Values = self._before.trace(trial.before_feeds, constants=True)
                ours = self._variances(self._before, trial.before_feeds, values, [link.before for link in ends], index)
            if self._after.is_coarse or self._after.lattices:
                values = self.layers.their_trace(trial)
                theirs = self._variances(self._after, trial.after_feeds, values, [link.after for link in ends], index)
            for link in ends:
                if link.before in ours or link.after in theirs:
                    variances.setdefault(link, []).append(ours.get(link.before, 0) + theirs.get(link.after, 0))
        return {link: math.sqrt(np.mean(each)) for link, each in variances.items()}

    def _variances(self, side: Side, feeds: Values, values: Values, tensors: list[str], index: int) -> dict[str, float]:
        seed = self._seed + index
        moved = Ditherer(side, {}).moves(
            feeds, values, {}, [each for each in tensors if side.is_real(each, values)], seed, seed
        )
        return {
            name: rms(move) ** 2 + (grid.variance if (grid := side.grid(name, values)) else 0)
            for name, move in moved.items()
        }

    def clipping(self) -> dict[Link, Clipping]:
        """The worst first."""
        found = {
            link: Clipping(
                link.before, *tally.limits, tally.clipped_count / tally.errors.count, ratio(tally.clipping, tally.size)
            )
            for link, tally in self.tallies.items()
            if tally.clipped_count
        }
        return dict(sorted(found.items(), key=lambda entry: -entry[1].effect))

    def deviations(self) -> list[Deviation]:
        """The error that each layer adds, that of its rounded weights included."""
        cuts, found = self.layers.cuts()[0], []
        weights = self._weights
        for link, tally in self.tallies.items():
            # A product errs by as much as its weights do, relatively. A bias is small beside what it is added to.
            read = (tensor for each in self._before.region(link.before, cuts) for tensor in each.inputs)
            rounded = [
                weights[each]
                for each in read
                if each in weights and len(self._before.model.static(each).shape or ()) > 1
            ]
            errors = [ratio(math.hypot(tally.error, tally.clipping), tally.size), *(each.error for each in rounded)]
            error, worst = (
                math.hypot(*errors),
                max([tally.judge(sharp=True).ratio, *(1 / SIZE_MARGIN for _ in rounded)]),
            )
            tolerance = error / worst if worst and error else ratio(SIZE_MARGIN * tally.noise, tally.size)
            found.append(Deviation(link.before, link.after, error, tolerance))
        return found


def _arranged(link: Link, values: Array, like: Array) -> Array:
    result = arranged(values, link, like.shape)
    return np.zeros_like(like) if result is None else result
