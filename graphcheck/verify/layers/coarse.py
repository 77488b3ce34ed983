"""The layers of a quantized, rounded or half-precision model: is each as right as its spacings allow?"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain, islice, starmap

import numpy as np

from graphcheck import cores, working
from graphcheck.engines.model import Values
from graphcheck.ir import Array, is_float
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.corrections import corrected
from graphcheck.verify.layers.drowning import drowned_by_a_mask
from graphcheck.verify.layers.figures import Figures
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.measuring import Measured, Measurer, fitted, their_cuts
from graphcheck.verify.layers.roundings import LayerRoundings
from graphcheck.verify.layers.rounds import Rounds
from graphcheck.verify.layers.rows import WrongRows
from graphcheck.verify.layers.starving import Starvation
from graphcheck.verify.layers.tally import Outcome, Tally
from graphcheck.verify.layers.transposing import transposed_by_mistake
from graphcheck.verify.layers.weights import Weights, match_weights
from graphcheck.verify.measures import as_numbers, dot, finite, largest, masks, ratio, rms, unmasked
from graphcheck.verify.noise.dither import Ditherer
from graphcheck.verify.noise.repeats import independent_rows
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Deviation
from graphcheck.verify.side import Run, Side
from graphcheck.verify.trial import Sides, Trial, Trials, Witness

_REPLICATES = 4
_CONFIRMING = 12
_MOST_FOLLOWED = 8
_OTHER_SEEDS = 500
_REASONS = {
    "size": "differs by more than its quantization allows",
    "peak": "has elements that differ by more than its quantization allows",
    "gain": "is off by a factor that rounding cannot cause",
    "shift": "is shifted as a whole, by more than rounding can cause",
    "offsets": "has offsets in its channels that rounding cannot cause",
}


class CoarseLayers:
    def __init__(
        self, sides: Sides, trials: Trials, seed: int, labels: Collection[Link], likely: Iterable[Link]
    ) -> None:
        """The `likely` matches are tried before those that values suggest."""
        self._sides, self._before, self._after = sides, sides.before, sides.after
        self._trials, self._seed, self._labels = trials, seed, labels
        self._sources = _constants(sides.before, (trial.before_feeds for trial in trials()))
        theirs = _constants(sides.after, (trial.after_feeds for trial in trials()))
        self._sizes = {name: value.size for name, value in theirs.items()}
        self.layers = Layers(sides.before, sides.after, likely, sides.ends)
        self._weights = {
            each.link.before: each for each in match_weights(self._before, self._after, self._sources, theirs)
        }
        for name, weights in self._weights.items():
            self.layers.substitutes[name] = sides.before.storing(name, weights.substitute, self._sources[name].dtype)
        self._doubts = {each.link.after: each.doubt for each in self._weights.values()}
        self._measurer = Measurer(self.layers, labels, self._doubts)
        self._tallies: dict[Link, Tally] = {}
        self.figures = Figures(self.layers, self._tallies, self._weights, labels)
        self._ran: set[str] = set()
        """AFTER's tensors that the main trials have computed."""
        self._rare: list[Tally] = []
        """Of the layers on branches that only probes have taken."""
        self._unreached: dict[Link, str] = {}
        """Tables with rows that are not their source's, and that no sample looks up."""
        self._corrections: dict[Link, float] = {}
        """By how much each layer's bias makes up for the rounding of its weights."""
        self._resized: Witness | None = None
        self.unsteady: set[tuple[int, Link]] = set()
        """The samples and outputs whose size flips within the rounding of their last layer."""
        self._rounds = Rounds(self.layers, trials, (name for name, each in self._weights.items() if each.is_folded))
        self._rounds.match()
        for weights in self._merged_biases():
            self._forget(weights)

    def _merged_biases(self) -> list[Weights]:
        """Where a layer's biases were added up, the sum may be near the largest of them without being its rounding."""
        biases = {name: each for name, each in self._weights.items() if each.substitute.size in each.substitute.shape}
        merged: dict[str, Weights] = {}
        for link in self.layers.links if biases else ():
            ours = _constants_read(self._before, link.before, self.layers.cuts()[0])
            theirs = _constants_read(self._after, link.after, self.layers.cuts()[1])
            sizes = Counter(self._sources[name].size for name in ours if name in self._sources)
            sizes.subtract(self._sizes[name] for name in theirs if name in self._sizes)
            merged |= {name: biases[name] for name in ours & biases.keys() if sizes[self._sources[name].size] > 0}
        return list(merged.values())

    def _forget(self, weights: Weights) -> None:
        """Their rounding is then a part of their layer's noise."""
        del self._weights[weights.link.before], self.layers.substitutes[weights.link.before]
        self._doubts.pop(weights.link.after, None)

    def check(self) -> Witness | None:
        """The first layer that is wrong on the main trials."""
        for weights in [each for each in self._weights.values() if each.excess is not None]:
            if witness := self._settle_weights(weights):
                return witness
        witness = self._check(self._trials, self._tallies, None)
        if not witness and self._rounds.match_inside(self.figures.thick(POLICY.coarse_layer)):
            witness = self._check(self._trials, self._tallies, None)
        if witness:
            return witness
        scaled = (each for each in self._weights.values() if 0 < abs(each.factor - 1) < POLICY.slight_factor)
        clamps = starmap(self._follow_clamp, self._tallies.items())
        factors = map(self._follow_factor, islice(scaled, _MOST_FOLLOWED))
        turned = (transposed_by_mistake(self.layers, e, self._sources, self._trials) for e in self._weights.values())
        return next(filter(None, chain(clamps, factors, turned)), None)

    def _follow_clamp(self, link: Link, tally: Tally) -> Witness | None:
        """Cutting values off is harmless only where BEFORE does the same a little later."""
        layers, allowed = self.layers, POLICY.size_margin * tally.noise
        is_relu = tally.is_rectified(by_channel=bool(self._sides.pairing.interface.given))
        clamping = tally.clamping(with_raised=is_relu)

        def cut_off(run: Forced) -> Array:
            *_, clamped, raised = self._measurer.measure(link, run)
            return clamped if raised is None or not is_relu else np.where(raised > 0, raised, clamped)

        runs = self._confirming(link, self._trials) if clamping > allowed else ()
        faults = [(run, cut) for run in runs if (cut := cut_off(run)).any()]
        # With AFTER's rounding, values would cross the limit of a later Relu that masks the cut itself.
        bare = [
            (replace(run, got={**run.got, link: layers.expected(link, run.ours) + cut}), cut) for run, cut in faults
        ]
        if not (faults and (link in layers.ends or layers.carries_on(link, bare, clearly=True, far=True))):
            return None
        run, (low, high) = faults[0][0], tally.limits
        found = Deviation(link.before, link.after, ratio(clamping, tally.size), ratio(allowed, tally.size))
        reason = f"{link.before!r} is held to [{low:.4g}, {high:.4g}] by an activation that BEFORE does not have"
        if not (self._sides.pairing.interface.given or tally.clamped_squares):
            reason += "; if real inputs never make it negative, give --data"
        return Witness(reason, run.trial, link, layers.expected(link, run.ours), run.got[link], found, layers.links)

    def _confirming(self, link: Link, trials: Trials) -> Iterator[Forced]:
        runs = map(partial(self.layers.force, whole=bool(self._before.rough_sums)), islice(trials(), _CONFIRMING))
        return (run for run in runs if link in run.got and run.got[link].size)

    def _follow_factor(self, weights: Weights) -> Witness | None:
        """Weights may have taken in a factor that BEFORE applies elsewhere. If not, their layer shows it too."""
        link, layers, off = weights.link, self.layers, weights.factor - 1
        source, using = layers.expected(link, self._sources), self._using(link, islice(self._trials(), _CONFIRMING), 4)
        if not (using and layers.carries_on(link, [(run, source * off) for run in using], clearly=True)):
            return None
        found = Deviation(link.before, link.after, abs(off), min(weights.error, abs(off) / 2))
        reason = f"the constant {link.before!r} is {weights.factor:.3g} times its source"
        return Witness(reason, using[0].trial, link, source, weights.substitute * weights.factor, found, layers.links)

    def _using(self, constant: Link, trials: Iterable[Trial], most: int) -> list[Forced]:
        """Runs that take the branch that it is on."""
        runs = (self.layers.force(trial, whole=True) for trial in trials)
        return list(islice((run for run in runs if constant.before in run.ours), most))

    def check_probe(self, trial: Trial) -> Witness | str:
        """The first layer that is wrong, or else why the probe shows nothing of the outputs, if it does not."""
        after, values = self._after, self.layers.their_trace(trial)
        if any(_leaves_half_precision(after, name, values) for name in after.activations) and self._is_large(trial):
            return "it overflows half precision"
        tallies: dict[Link, Tally] = {}
        fresh, cuts = values.keys() - self._ran, self.layers.cuts()[1]
        regions = ((link, after.region(link.after, cuts)) for link in self.layers.links if fresh)
        rare = {link for link, region in regions if any(fresh.intersection(each.outputs) for each in region)}
        witness = self._check(lambda: [trial], tallies, rare)
        if witness and not any(self._is_at_an_end(link.after, values) for link in self.layers.longer):
            return witness
        if witness:
            return f"it leaves a range of {after.model.label} in turns of a loop that could not be compared"
        self._rare += (tallies[link] for link in rare if link in tallies and link not in self._labels)
        clipped = next((link for link, tally in tallies.items() if tally.clipped_count or tally.saturates), None)
        return f"it leaves the range of {clipped.after!r} in {after.model.label}" if clipped else ""

    def _is_at_an_end(self, tensor: str, values: Values) -> bool:
        grid = self._after.grid(tensor, values)
        return bool(grid and grid.is_bounded and grid.saturated(self._after.reals(tensor, values)).any())

    def has_run(self, link: Link) -> bool:
        """On a main sample."""
        return link.after in self._ran

    def _is_large(self, trial: Trial) -> bool:
        """Whether BEFORE has a value whose square half precision cannot hold, or is not finite itself."""
        values = (each for each in self._before.trace(trial.before_feeds).values() if is_float(each.dtype))
        return any(np.isnan(each).any() or largest(unmasked(as_numbers(each))) > POLICY.largest_root for each in values)

    def _check(self, trials: Trials, tallies: dict[Link, Tally], rare: Collection[Link] | None) -> Witness | None:
        """Each round that does not end it drops a wrong match, or learns more of a failing layer's noise.

        For a probe, `rare` has the layers that no main trial has run. Only those are held to the sharp tests there.
        """
        probe = rare is not None

        def outcomes() -> dict[Link, Outcome]:
            # What a range cuts off inside a layer cannot be told from a fault, and a probe is not meant to fit it.
            judged = {link: tally for link, tally in tallies.items() if not (probe and tally.saturates)}
            found = {link: tally.judge(sharp=rare is None or link in rare) for link, tally in judged.items()}
            return {link: found[link] for link in self.layers.links if link in found and found[link].ratio > 1}

        while True:
            tallies.clear()
            self._resized = None
            for index, trial in enumerate(trials()):
                self._add_run(tallies, self.layers.force(trial, whole=self._before.is_coarse), index)
            self._measure_roundings({link: tallies[link] for link in tallies if rare is None or link in rare}, trials)
            if suspects := outcomes():
                self._dither_more(suspects, trials, tallies)
            if not (failing := outcomes()):
                return self._resized
            if self._follow_clipping(failing, tallies) or self._forget_corrected(failing, trials):
                continue
            if witness := self._settle(failing, tallies, trials):
                return witness

    def _follow_clipping(self, failing: dict[Link, Outcome], tallies: dict[Link, Tally]) -> bool:
        """Further, in the layers that are wrong in only a few elements, which a clipped value may have reached."""
        peaks = (link for link, outcome in failing.items() if outcome.test == "peak" and self._measurer.can_clip(link))
        slight = {link for link in peaks if tallies[link].error <= POLICY.size_margin * tallies[link].noise}
        is_new = not slight <= self._measurer.followed_further
        self._measurer.followed_further |= slight
        return is_new

    def _forget_corrected(self, failing: Iterable[Link], trials: Trials) -> bool:
        """The weights whose rounding a bias makes up for. Their layers are judged again, against BEFORE's own."""
        regions = {
            link: self._before.region(link.before, self.layers.cuts()[0])
            for link in failing
            if link not in self._labels
        }
        rounded = {name for name, each in self._weights.items() if each.substitute.ndim > 1}
        read = {link: [n for each in region for n in each.inputs if n in rounded] for link, region in regions.items()}
        suspects = {link: names for link, names in read.items() if names}
        runs = map(
            partial(self.layers.force, whole=self._before.is_coarse), islice(trials(), _CONFIRMING) if suspects else ()
        )
        found = dict(corrected(self.layers, self._measurer, suspects, runs))
        self._corrections |= found
        names = {name for link in found for name in suspects[link]}
        for name in names:
            self._forget(self._weights[name])
        return bool(names)

    def _measure_roundings(self, tallies: dict[Link, Tally], trials: Trials) -> None:
        """Of the layers with a slope or a shift, which until then have the benefit of the doubt."""
        leaning = (link for link, tally in tallies.items() if not self._before.is_coarse and tally.leans)
        layers = {
            link: LayerRoundings(self._after, link.after, self.layers.cuts()[1], self._doubts) for link in leaning
        }
        for trial in trials() if layers else ():
            values = self.layers.their_trace(trial)
            for each in layers.values():
                each.add(values)
        for link, each in layers.items():
            tallies[link].roundings = each.total()

    def _dither_more(self, suspects: dict[Link, Outcome], trials: Trials, tallies: dict[Link, Tally]) -> None:
        """The few ditherings so far may have predicted too little noise, above all in a layer of few values."""
        after, cuts, count = self._after, self.layers.cuts()[1], sum(1 for _ in trials())
        values = self.layers.their_trace(next(iter(trials())))
        read = (tensor for link in suspects for each in after.region(link.after, cuts) for tensor in each.inputs)
        rounded = [name for name in read if name in after.activations and name in values and after.grid(name, values)]
        sizes = [values[name].size for name in (*rounded, *(link.after for link in suspects)) if name in values]
        if any(each.test in ("peak", "size") for each in suspects.values()):
            # One channel that meets a huge weight may be all that matters, so each must have had its turn to move.
            sizes += (independent_rows(values[name]) for name in rounded if values[name].size)
        wanted = min(
            POLICY.ditherings, max(_REPLICATES * POLICY.ditherings // max(min(sizes, default=1), 1), _REPLICATES)
        )
        is_close = any(each.ratio < POLICY.close_call for each in suspects.values())
        rounds = max(math.ceil(wanted / count), _REPLICATES * is_close)
        for index, trial in enumerate(trials()) if rounds > 1 else ():
            run = self.layers.force(trial, whole=self._before.is_coarse)
            measured = {link: self._measurer.measure(link, run) for link in suspects if link in run.got}
            for further in range(1, rounds) if measured else ():
                replicate = index % _REPLICATES + further * _REPLICATES
                for link, noise in self._noises(run, list(measured), replicate, index + further * count).items():
                    tallies[link].add_noise(measured[link].signal, noise, measured[link].grid, replicate)

    def _settle_weights(self, weights: Weights) -> Witness | None:
        link, layers = weights.link, self.layers
        assert weights.excess is not None
        trials: Iterable[Trial] = islice(self._trials(), 4)
        if rows := WrongRows.of(self._sides, link.before, weights.excess):
            trials = list(islice(rows.looked_up_on(self._trials), 2))
            self._unreached |= {link: rows.words} if not trials and rows.may_be_read else {}
        using = self._using(link, trials, 2)
        if using and layers.carries_on(link, [(run, weights.excess) for run in using]):
            reason = f"the constant {link.before!r} is further than half the spacing from its source"
            source = layers.expected(link, self._sources)
            return Witness(reason, using[0].trial, link, source, weights.substitute, weights.deviation, layers.links)
        self._forget(weights)
        return None

    def _settle(self, failing: dict[Link, Outcome], tallies: dict[Link, Tally], trials: Trials) -> Witness | None:
        """A failure that is real. Those that are wrong matches are dropped."""
        first = next(iter(failing))
        for link in self.layers.without_echoes(list(failing)):
            outcome, tally = failing[link], tallies[link]
            faults = partial(self._faults, link, trials, outcome, tally)
            wrong = self.layers.wrong_match(link, faults, failing)
            if wrong is None and link == first and not self._rounds.match_more():
                runs = (self.layers.force(trial) for trial in trials()) if link in self._labels else ()
                flipping = (run for run in runs if link in run.got and self._measurer.measure(link, run).error.any())
                run = next(flipping, None) or max(faults(), key=lambda each: rms(each[1]), default=(None,))[0]
                return self._witness(link, run or self.layers.force(next(iter(trials()))), outcome, tally)
            self.layers.drop(wrong)
            if wrong != link:
                break
        return None

    def _witness(self, link: Link, run: Forced, outcome: Outcome, tally: Tally) -> Witness:
        links = self.layers.links
        if link in self._labels or link not in run.got:
            reason = f"{link.before!r} differs where rounding cannot have tipped it"
            expected = self.layers.expected(link, run.ours) if link in run.got else None
            return Witness(reason, run.trial, link, expected, run.got.get(link), None, links)
        expected, error, *_ = self._measurer.measure(link, run)
        relative = ratio(tally.error, tally.size)
        found = Deviation(link.before, link.after, relative, relative / outcome.ratio)
        got = np.where(error == 0, expected, np.where(np.abs(error) < POLICY.mask, expected + error, run.got[link]))
        return Witness(f"{link.before!r} {_REASONS[outcome.test]}", run.trial, link, expected, got, found, links)

    def _faults(self, link: Link, trials: Trials, outcome: Outcome, tally: Tally) -> Iterator[tuple[Forced, Array]]:
        for run in self._confirming(link, trials):
            if link in self._labels:
                yield run, run.got[link] - self.layers.expected(link, run.ours)
            else:
                signal, error, _, _, grid, *_ = self._measurer.measure(link, run)
                yield run, tally.fault(signal, error, grid, outcome)

    def _add_run(self, tallies: dict[Link, Tally], run: Forced, index: int) -> None:
        self._ran.update(run.theirs if run.trial.sample.main else ())
        for end in (each for each in self.layers.ends if each not in run.got):
            self._note_resizing(end, run)
        links = [link for link in run.got if run.got[link].size]
        noises = {} if self._is_replica(run) else self._noises(run, links, index % _REPLICATES, index)
        tallies |= {link: Tally() for link in links if link not in tallies}

        def add(link: Link) -> None:
            measured = self._measurer.measure(link, run)
            if noises and self._measurer.may_flip(link):
                error = self._measurer.without_flips(link, run, measured.error, noises[link], self._seed)
                measured = measured._replace(error=error)
            self._add(tallies[link], link, run, measured, noises.get(link), index)

        # Other threads must not start runs.
        self._measurer.rough_parts(run)
        slow = {link: None for link in links if self._measurer.may_run(link, run)}
        quick = [link for link in links if link not in slow]
        cores.spread(add, quick, (run.got[link].size for link in quick))
        for link in slow:
            add(link)

    def _is_replica(self, run: Forced) -> bool:
        """Whether only weights are rounded, and with them BEFORE gives AFTER's very values. No noise is then needed."""
        return self._rounds_only_weights and all(
            np.array_equal(self.layers.expected(link, run.ours), got) for link, got in run.got.items()
        )

    @cached_property
    def _rounds_only_weights(self) -> bool:
        after = self._after
        unseen = any(each.rounds_unseen for each in after.operations)
        return not (self._before.is_coarse or unseen or any(map(after.is_rounded, after.activations)))

    def _note_resizing(self, end: Link, run: Forced) -> None:
        """An end has another size in AFTER than BEFORE gives it from AFTER's own values."""
        if end.before not in run.ours and end.after not in run.theirs:
            return
        if end.after in run.theirs and self._measurer.is_unsteady_in_size(end, run, self._seed):
            self.unsteady.add((run.trial.sample.index, end))
        elif run.trial.sample.main or not self._measurer.saturates(end, run):
            reason = f"{end.before!r} has another size, where rounding cannot have tipped it"
            self._resized = self._resized or Witness(reason, run.trial, end, cuts=self.layers.links)

    def _add(self, tally: Tally, link: Link, run: Forced, measured: Measured, noise: Array | None, index: int) -> None:
        signal, error, clipped, ranges, grid, blurred, slack_taken, clamped, raised = measured
        tally.add(signal, error, noise, grid, index % _REPLICATES)
        tally.blurred += blurred
        tally.slack_taken += slack_taken
        if (rough := self._measurer.rough_parts(run).get(link)) is not None:
            tally.rough_squares += dot(rough, rough)
        tally.saturates = tally.saturates or (not run.trial.sample.main and self._measurer.saturates(link, run))
        if raised is not None:
            tally.raised.add(raised > 0, raised)
        if ranges:
            tally.clipped_squares += dot(clipped, clipped)
            tally.clamped_squares += dot(clamped, clamped)
            tally.clipped_count += int(np.count_nonzero(np.abs(clipped) > (largest(grid.spacing) if grid else 0)))
        for each in (each for each in ranges if each.is_bounded):
            tally.limits = (float(np.min(each.low)), float(np.max(each.high)))

    def _noises(self, run: Forced, links: list[Link], replicate: int, index: int) -> dict[Link, Array]:
        """Labels have none: each one that differs has to be explained by itself."""
        seeds, numeric = (
            (self._seed + replicate, self._seed + index),
            [each for each in links if each not in self._labels],
        )
        ditherer, cuts = Ditherer(self._after, self._doubts), their_cuts(self.layers, run)
        moved = ditherer.moves(run.trial.after_feeds, run.theirs, cuts, [link.after for link in numeric], *seeds)
        noises = {link: fitted(link, moved[link.after], run.got[link]) for link in numeric}
        if self._before.is_coarse:
            ditherer = Ditherer(self._before, dict.fromkeys(self._weights, np.zeros(())))
            wanted, others = [link.before for link in numeric], (seed + _OTHER_SEEDS for seed in seeds)
            moved = ditherer.moves(run.trial.before_feeds, run.ours, run.forced, wanted, *others)
            noises = working.kept((link, noise + moved[link.before]) for link, noise in noises.items())
        for link in self._corrections.keys() & noises.keys() if not run.trial.sample.main else ():
            # On other inputs than it was fitted to, a correction undoes nothing and is one more error.
            noises[link] = np.copysign(np.hypot(noises[link], self._corrections[link]), noises[link])
        return noises | {link: np.zeros(run.got[link].shape) for link in links if link not in noises}

    def unjudged(self, output: Link) -> str:
        """Why a layer before the output could not be judged, if one could not."""
        reasons = self._starved | self._unreached
        reasons |= {link: reason for link, reason in self.figures.too_blurred(self._trials) if link not in reasons}
        earlier = self._before.upstream(output.before) if reasons else ()
        return next((reason for link, reason in reasons.items() if link.before in earlier), "")

    def first_to_clip(self, link: Link) -> Forced:
        """The first main run on which a range of its layer cuts off more than rounding would."""

        def clips(run: Forced) -> bool:
            measured = self._measurer.measure(link, run)
            return largest(finite(measured.clipped)) > (largest(measured.grid.spacing) if measured.grid else 0)

        runs = (run for run in map(self.layers.force, self._trials()) if link in run.got and clips(run))
        return next(runs, None) or self.layers.force(next(iter(self._trials())))

    def drowned(self, end: Link) -> Witness | None:
        return drowned_by_a_mask(self.layers, self._tallies, self._trials, end)

    @cached_property
    def _starved(self) -> dict[Link, str]:
        return dict(Starvation(self.layers, self._weights, self._sources, self._trials).find(self._tallies))

    def smallest_caught(self) -> float:
        """In the layer or the weights where that is largest. A decision has no size to be wrong by."""
        if any(self._measurer.computes(link) for link in self._labels):
            return 1.0
        tallies = (
            tally for link, tally in self._tallies.items() if tally.size and link.before in self._before.producers
        )
        weights = (each.smallest_caught for each in self._weights.values() if each.substitute.ndim > 1)
        rare = min(map(Tally.smallest_caught, self._rare), default=0.0)
        layers = reduce(lambda least, tally: tally.smallest_caught(least), tallies, 0.0)
        return max((layers, *weights, rare)) or 1.0


def _leaves_half_precision(side: Side, tensor: str, values: Values) -> bool:
    """Minus infinity is no overflow where it is made from a mask."""
    if tensor not in values or values[tensor].itemsize != 2:
        return False
    numbers = as_numbers(values[tensor])
    if np.isfinite(numbers).all():
        return False
    made_by = side.producers.get(tensor)
    operands = (as_numbers(values[name]) for name in (made_by.inputs if made_by else ()) if side.is_real(name, values))
    is_masked = any(np.isneginf(each).any() or masks(each) is not None for each in operands)
    return not (is_masked and (numbers < np.inf).all())


def _constants_read(side: Side, tensor: str, cuts: Collection[str]) -> set[str]:
    """By the layer that ends at `tensor`."""
    computing = (each for each in side.region(tensor, cuts) if not side.activations.keys().isdisjoint(each.outputs))
    return {name for each in computing for name in each.inputs if name not in side.activations}


def _constants(side: Side, samples: Iterable[Values]) -> Values:
    """Those that are computed in a branch only have a value on a sample that takes it."""
    found: dict[str, Array] = {}
    for feeds in islice(samples, 8):
        found = side.with_constants(feeds) | found
        if found.keys() >= set(side.constants):
            break
    return Run(found)
