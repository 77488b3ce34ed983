"""The check for quantized, rounded and half-precision models: is each layer as right as its steps allow?"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from graphcheck.engines.model import Role, Values
from graphcheck.ir import Array, is_float
from graphcheck.verify.dither import dithering
from graphcheck.verify.layers import Forced, Layers
from graphcheck.verify.matching import arranged, match_activations, match_constants
from graphcheck.verify.measures import difference, dot, finite, largest, ratio, rms
from graphcheck.verify.noise import noise_in
from graphcheck.verify.pairing import Link
from graphcheck.verify.result import Clipping, Deviation
from graphcheck.verify.side import Grid, Side
from graphcheck.verify.tally import SIZE_MARGIN, Outcome, Tally
from graphcheck.verify.trial import Finding, Sides, Trial

Trials = Callable[[], Iterable[Trial]]

_REPLICATES = 4
_CONFIRMING = 12
_PROBE_MARGIN = 3.0
"""A probe is one sample, whose noise is predicted by one dithering, so it must fail by this much more."""
_REASONS = {
    "size": "differs by more than its quantization allows",
    "peak": "has elements that differ by more than its quantization allows",
    "gain": "is off by a factor that rounding cannot cause",
    "offsets": "has offsets in its channels that rounding cannot cause",
}


class CoarseCheck:
    def __init__(self, sides: Sides, trials: Trials, seed: int) -> None:
        """`trials` gives the main trials afresh each time, so that none is kept."""
        self._before, self._after = sides.before, sides.after
        self._trials = trials
        self._inner: dict[tuple[Link, int], list[str]] = {}
        self._seed = abs(seed) * 1000
        first = next(iter(trials()))
        ours = sides.before.run(first.before_feeds, sides.before.constants)
        theirs = sides.after.run(first.after_feeds, sides.after.constants)
        self._constants = {
            link: self._constant_deviation(link, ours, theirs)
            for link in match_constants(sides.before, sides.after, ours, theirs)
        }
        traces = (
            (sides.before.trace(each.before_feeds), sides.after.trace(each.after_feeds)) for each in islice(trials(), 4)
        )
        activations = match_activations(sides.before, sides.after, traces, coarse=True)
        self.layers = Layers(sides.before, sides.after, [*self._constants, *activations], sides.ends)
        self.tallies: dict[Link, Tally] = {}

    def _constant_deviation(self, link: Link, ours: Values, theirs: Values) -> Deviation:
        source = self._before.reals(link.before, ours)
        excess, half_steps = self._beyond_half_a_step(link, source, theirs)
        error = finite(self._arranged(link, self._after.reals(link.after, theirs), source) - source)
        relative = ratio(rms(error), rms(finite(source)))
        worst = 1 + largest(excess / half_steps) if excess.any() else min(largest(error / half_steps), 1)
        return Deviation(link.before, link.after, relative, ratio(relative, worst))

    def _beyond_half_a_step(self, link: Link, source: Array, theirs: Values) -> tuple[Array, Array]:
        """A constant's error where it is more than its rounding, and that allowance."""
        reals, grid = self._after.reals(link.after, theirs), self._after.grid(link.after, theirs)
        assert grid is not None
        # A range whose zero point was rounded can miss the extreme weights by a further half step.
        at_end = (reals <= reals.min()) | (reals >= reals.max())
        allowed = self._arranged(link, grid.step * np.where(at_end, 1.02, 0.51) + 1e-6 * np.abs(reals) + 1e-37, source)
        error = difference(self._arranged(link, reals, source), source)
        return np.where(np.abs(error) > allowed, error, 0), allowed

    @staticmethod
    def _arranged(link: Link, values: Array, like: Array) -> Array:
        result = arranged(values, link, like.shape)
        return np.zeros_like(like) if result is None else result

    def check(self) -> None:
        """Raises Finding at the first layer that is wrong on the main trials."""
        for link, found in list(self._constants.items()):
            if found.ratio > 1:
                self._settle_constant(link, found)
        while True:
            self.tallies = self._tally(self._trials())
            outcomes = {link: tally.judge(sharp=True) for link, tally in self.tallies.items()}
            if not self._settle(outcomes, self.tallies, self._trials, 1):
                return

    def check_probe(self, trial: Trial) -> None:
        # Half precision overflows on a large enough probe, which says nothing about the rewrite.
        values = self._after.trace(trial.after_feeds).values()
        if any(is_float(value.dtype) and value.itemsize == 2 and not np.isfinite(value).all() for value in values):
            return
        while True:
            tallies = self._tally([trial])
            outcomes = {link: tally.judge(sharp=False) for link, tally in tallies.items()}
            if not self._settle(outcomes, tallies, lambda: [trial], _PROBE_MARGIN):
                return

    def _settle_constant(self, link: Link, found: Deviation) -> None:
        runs = list(map(self.layers.force, islice(self._trials(), 2)))
        faults = [
            (run, self._beyond_half_a_step(link, self.layers.expected(link, run.ours), run.theirs)[0]) for run in runs
        ]
        if self.layers.wrong_match(link, faults.copy) is None:
            run = runs[0]
            reason = f"the constant {link.before!r} is further than half a step from its source"
            raise Finding(
                reason, run.trial, link, self.layers.expected(link, run.ours), run.got[link], found, self.layers.links
            )
        self.layers.drop(link)
        del self._constants[link]

    def _settle(self, outcomes: dict[Link, Outcome], tallies: dict[Link, Tally], trials: Trials, margin: float) -> bool:
        """Raises for a failure that is real. Drops those that are wrong matches, and says whether there were any."""
        failing = [link for link in self.layers.links if link in outcomes and outcomes[link].ratio > margin]
        for link in failing:
            outcome, tally = outcomes[link], tallies[link]
            faults = partial(self._faults, link, trials, outcome, tally.noise)
            wrong = self.layers.wrong_match(link, faults)
            if wrong is None and link == failing[0] and not self._match_more():
                run = max(faults(), key=lambda each: rms(each[1]))[0]
                expected, error, _ = self._signal_and_error(link, run)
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
        runs = (self.layers.force(trial, whole=True) for trial in islice(self._trials(), 4))
        return self.layers.extend(
            match_activations(self._before, self._after, ((run.ours, run.theirs) for run in runs), coarse=True)
        )

    def _faults(self, link: Link, trials: Trials, outcome: Outcome, noise: float) -> Iterator[tuple[Forced, Array]]:
        for run in map(self.layers.force, islice(trials(), _CONFIRMING)):
            if link in run.got:
                signal, error, _ = self._signal_and_error(link, run)
                yield run, _systematic_part(signal, error, outcome, noise)

    def _signal_and_error(self, link: Link, run: Forced) -> tuple[Array, Array, Array]:
        """What AFTER should hold, how far it is from that, and what its ranges cut off."""
        whole = finite(self.layers.expected(link, run.ours))
        got = np.where(np.isfinite(self.layers.expected(link, run.ours)), run.got[link], 0)
        shape, grid = run.theirs[link.after].shape, self._after.grid(link.after, run.theirs)
        signal = whole
        if grid and np.isfinite(grid.high).any():
            low, high = (self._arranged(link, np.broadcast_to(end, shape), whole) for end in (grid.low, grid.high))
            signal = np.clip(whole, low, high).astype(whole.dtype)
        error, clipped = np.nan_to_num(got - signal, nan=1e30, posinf=1e30, neginf=-1e30), signal - whole
        for _, saturated in self._inner_saturation(link, run):
            hit = self._arranged(link, saturated, whole)
            error, clipped = np.where(hit, 0, error), np.where(hit, clipped + error, clipped)
        if grid and grid.slack:
            free = (clipped == 0) & (error != 0)
            shift = error.sum() / max(free.sum(), 1)
            error = error - free * np.clip(shift, -grid.slack - grid.step, grid.slack + grid.step)
        return signal, error, clipped

    def _inner_saturation(self, link: Link, run: Forced) -> Iterator[tuple[Grid, Array]]:
        """Where a tensor inside the layer, which BEFORE has no match for, was cut off by its range."""
        after, shape = self._after, run.theirs[link.after].shape
        for tensor in self._inner_ranges(link):
            source, grid = after.conversions(tensor)[-1], after.grid(tensor, run.theirs)
            if grid and after.is_real(source, run.theirs) and run.theirs[source].shape == shape:
                reals = after.reals(source, run.theirs)
                yield grid, np.asarray((reals < grid.low - grid.step) | (reals > grid.high + grid.step))

    def _inner_ranges(self, link: Link) -> list[str]:
        after, key = self._after, (link, self.layers.version)
        if key not in self._inner:
            made = (
                each.outputs[0] for each in after.region(link.after, self.layers.cuts()[1]) if each.role is Role.CONVERT
            )
            own = after.conversions(link.after)
            self._inner[key] = [
                each for each in made if each not in own and each in after.activations and after.can_clip(each)
            ]
        return self._inner[key]

    def _tally(self, trials: Iterable[Trial]) -> dict[Link, Tally]:
        tallies: dict[Link, Tally] = {}
        for index, trial in enumerate(trials):
            run = self.layers.force(trial, whole=self._before.is_coarse)
            links = [link for link in run.got if link not in self._constants and run.got[link].size]
            noises = self._noises(run, links, index)
            for link in links:
                signal, error, clipped = self._signal_and_error(link, run)
                grids = (self._after.grid(link.after, run.theirs), self._before.grid(link.before, run.ours))
                grid = max(filter(None, grids), key=lambda each: each.variance, default=None)
                tally = tallies.setdefault(link, Tally())
                tally.add(signal, error, noises[link], grid, index % _REPLICATES)
                tally.clipped_squares += dot(clipped, clipped)
                tally.clipped_count += int(np.count_nonzero(np.abs(clipped) > (largest(grid.step) if grid else 0)))
                for each in (*(inner for inner, _ in self._inner_saturation(link, run)), grids[0]):
                    if each and np.isfinite(each.high).any():
                        tally.limits = (float(np.min(each.low)), float(np.max(each.high)))
        return tallies

    def _noises(self, run: Forced, links: list[Link], index: int) -> dict[Link, Array]:
        seeds = (self._seed + index % _REPLICATES, self._seed + index)
        cuts = {link.after: run.theirs[link.after] for link in links if self._after.is_real(link.after, run.theirs)}
        exact = [link.after for link in self._constants]
        moved = _dithered_run(
            self._after, run.trial.after_feeds, run.theirs, cuts, exact, [link.after for link in links], seeds
        )
        noises = {link: self._arranged(link, finite(moved[link.after]), run.got[link]) for link in links}
        if self._before.is_coarse:
            exact = [link.before for link in self._constants]
            wanted = [link.before for link in links]
            moved = _dithered_run(
                self._before,
                run.trial.before_feeds,
                run.ours,
                run.forced,
                exact,
                wanted,
                (seeds[0] + 500, seeds[1] + 500),
            )
            noises = {link: noise + finite(moved[link.before]) for link, noise in noises.items()}
        return noises

    def end_to_end_noise(self, trials: Iterable[Trial]) -> dict[Link, float]:
        """The RMS error that rounding alone would leave in each output."""
        squares, counts = dict.fromkeys(self.layers.ends, 0.0), dict.fromkeys(self.layers.ends, 0)
        for index, trial in enumerate(trials):
            for side, feeds in ((self._after, trial.after_feeds), (self._before, trial.before_feeds)):
                if not (side.is_coarse or side.lattices):
                    continue
                values = side.trace(feeds, constants=True)
                names = {link: link.after if side is self._after else link.before for link in squares}
                names = {link: name for link, name in names.items() if side.is_real(name, values)}
                moved = _dithered_run(side, feeds, values, {}, (), list(names.values()), (self._seed + index,) * 2)
                for link, name in names.items():
                    grid = side.grid(name, values)
                    rounding = grid.variance if grid else 0
                    squares[link] += (rms(finite(moved[name])) ** 2 + rounding) * moved[name].size
                    counts[link] += moved[name].size if side is self._after or not self._after.is_coarse else 0
        return {link: math.sqrt(squares[link] / counts[link]) for link in squares if counts[link]}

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
        weights = {link.before: each for link, each in self._constants.items()}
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


def _dithered_run(
    side: Side,
    feeds: Values,
    values: Values,
    cuts: Values,
    exact: Collection[str],
    wanted: list[str],
    seeds: tuple[int, int],
) -> dict[str, Array]:
    """How each wanted tensor moves."""
    moved = side.run(feeds, wanted, forced=dithering(side, values, cuts, exact, *seeds))
    return {tensor: noise_in(side, tensor, values, moved) for tensor in wanted}


def _systematic_part(signal: Array, error: Array, outcome: Outcome, noise: float) -> Array:
    """The part of an error that made the test fail, without the rounding around it."""
    if outcome.test == "gain":
        return np.asarray(outcome.gain * (signal - signal.mean()))
    if (
        outcome.offsets
        and signal.ndim > outcome.offsets[0]
        and signal.shape[outcome.offsets[0]] == len(outcome.offsets[1])
    ):
        axis, offsets = outcome.offsets
        return np.broadcast_to(offsets.reshape(-1, *[1] * (signal.ndim - 1 - axis)), signal.shape)
    return np.where(np.abs(error) > 2.5 * noise, error, 0)
