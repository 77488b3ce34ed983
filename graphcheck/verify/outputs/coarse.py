"""The outputs of quantized, rounded and half-precision models: are they within the noise that their layers add?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, cycle, islice

import numpy as np

from graphcheck.errors import InvalidModelError, LimitError
from graphcheck.fidelity import Fidelity
from graphcheck.ir import Array, is_float
from graphcheck.verify.decide import ceilings
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.coarse import CoarseLayers
from graphcheck.verify.ledger import Entry, Outcome, Part, Spread
from graphcheck.verify.measures import difference, finite, largest, masked_in_both, ratio
from graphcheck.verify.outputs.accuracy import Agreement
from graphcheck.verify.outputs.check import Check, round_up
from graphcheck.verify.outputs.heads import thresholded
from graphcheck.verify.outputs.propagation import Propagation
from graphcheck.verify.outputs.tokens import real_positions
from graphcheck.verify.policy import POLICY, Precision
from graphcheck.verify.result import Deviation
from graphcheck.verify.samples.plan import GIVEN
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides, Trial, Trials, Witness

_UNSTEADY = "its size flips within rounding, in a layer whose values could not be compared"
_UNCHECKED = "the layers could not be checked one by one"
_UNSEEN = "two inner tensors part on it, but the outputs do not"


class CoarseCheck(Check):
    def __init__(self, sides: Sides, trials: Trials, seed: int) -> None:
        super().__init__(sides, trials, Fidelity.QUANTIZING, "what quantization allows, layer by layer,")
        self._seed = abs(seed) * 1000
        self._owed: dict[int, dict[Link, float]] = {}
        """For each main sample that differs, the share of each output's elements that cannot be judged."""
        self._checked = False

    @cached_property
    def _layers(self) -> CoarseLayers:
        return CoarseLayers(self.sides, self.trials, self._seed, self.labels, thresholded(self.sides))

    def judge(self, trial: Trial) -> Iterator[Entry]:
        sides = self.sides
        for link in trial.expected:
            if (reason := sides.resizing(trial, link)) and link not in self.lists:
                yield self.failure(Witness(reason, trial, link))
            elif trial.sample.main and _is_lost(trial, link):
                yield self._failure_to_be_finite(trial, link)
        if all(sides.agree_exactly(trial, link) for link in trial.expected):
            yield from (self.entry(trial, link, Outcome.AGREED) for link in sides.outputs)
        elif trial.sample.main:
            self._owed[trial.sample.index] = {link: _left_out(trial, link) for link in sides.outputs}

    def _failure_to_be_finite(self, trial: Trial, link: Link) -> Entry:
        reason = f"{link.before!r} is finite before and not after"
        return self.failure(Witness(reason, trial, link, trial.expected[link], trial.got[link]))

    def conclude(self, probes: Trials) -> Iterator[Entry]:
        sides = self.sides
        unequal = (t for t in probes() if not all(sides.agree_exactly(t, link) for link in t.expected))
        first = list(islice(unequal, int(not self._owed)))
        # Decisions that happen to agree say little of what they were made from.
        hidden = self.labels - sides.headed.keys() and sides.before.model is not sides.after.model
        if not (self._owed or first or hidden):
            return
        try:
            witness = self._check_layers() or self._check_unexposed()
            if witness is None:
                self.faithful = True
                yield from self._judge_main()
        except (InvalidModelError, LimitError) as refusal:
            yield from self._unjudged(f"{_UNCHECKED}: {refusal}")
            return
        if witness:
            yield from self._blamed(witness)
        for trial in chain(first, unequal) if not witness else ():
            yield from self._judge_probe(trial)

    def judge_late(self, trial: Trial, *, closely: bool) -> Iterator[Entry]:
        entries = list(self.judge(trial))
        yield from entries
        stands_out = not entries and any(self._stands_out(trial, link) for link in trial.expected)
        if entries or not (closely or stands_out):
            return
        with suppress(InvalidModelError, LimitError):
            if not self._checked:
                self.faithful = self._check_layers() is None
        if not self.faithful:
            yield from (self.entry(trial, link, Outcome.UNJUDGED, _UNCHECKED) for link in self.sides.outputs)
            return
        for entry in self._judge_probe(trial):
            link = entry.witness and entry.witness.link
            # Tensors that are equal on the main samples, such as a clamp's operand and result, may be a wrong match.
            if link and not stands_out and self._layers.has_run(link):
                self.faithful, entry = True, Entry(entry.output, entry.sample, Outcome.UNJUDGED, _UNSEEN)
            yield entry

    def _spreads(self, trial: Trial, link: Link) -> tuple[Spread, Spread]:
        """On the trial, and on the main samples."""
        own = self.new_agreement(link)
        own.add(trial.expected[link], trial.got[link])
        return own.spreads()[0], self.agreements[link].spreads()[0]

    def _stands_out(self, trial: Trial, link: Link) -> bool:
        """Whether it errs by more than the main samples do, as a whole or in one element."""
        spread, usual = self._spreads(trial, link)
        if _is_lost(trial, link) or ratio(spread.error, spread.size or 1) > 2 * ratio(usual.error, usual.size or 1):
            return True
        is_comparable = not spread.decisions and trial.expected[link].shape == trial.got[link].shape
        peak = largest(finite(difference(trial.got[link], trial.expected[link]))) if is_comparable else 0
        return peak > POLICY.margin * usual.error * max(1, ratio(spread.size, usual.size))

    def excess(self, trial: Trial) -> float:
        trials = (trial, self.sides.as_it_is(trial)) if self.precision <= Precision.WIDE else ()
        return max((self._excess(each, link) for each in trials for link in self.sides.outputs), default=0.0)

    def _excess(self, trial: Trial, link: Link) -> float:
        is_owed = trial.sample.plausible and self.precision <= Precision.WIDE and link in trial.expected
        if not (is_owed and np.isfinite(trial.expected[link]).all()):
            return 0.0
        if trial.expected[link].shape != trial.got[link].shape:
            return 0.0
        spread, usual = self._spreads(trial, link)
        # An output that happens to be near zero is still made of terms of the usual size.
        share = ratio(spread.error, max(spread.size, usual.size / 4) or 1)
        return share if share > self.ceiling.of_size + 4 * ratio(usual.error, usual.size or 1) else 0.0

    def _overflow(self, trial: Trial) -> Witness | None:
        """Half precision has to hold what real inputs give, even if all that shows of an overflow is a wrong number."""
        values = self._layers.layers.their_trace(trial) if trial.sample.plausible else {}
        first = next((name for name in self.sides.after.activations if name in values and _overflows(values[name])), "")
        for link in self.sides.outputs if first else ():
            if _is_lost(trial, link) or self._excess(trial, link):
                reason = f"{link.before!r} is wrong, since half precision cannot hold {first!r}"
                return Witness(reason, trial, link, trial.expected[link], trial.got[link])
        return None

    def _check_layers(self) -> Witness | None:
        self._checked = True
        return self._layers.check()

    def _unjudged(self, reason: str) -> Iterator[Entry]:
        indexes = [trial.sample.index for trial in self.trials()]
        return (Entry(link.before, at, Outcome.UNJUDGED, reason) for at in indexes for link in self.sides.outputs)

    def _blamed(self, witness: Witness) -> Iterator[Entry]:
        cuts = self.sides.after.with_ranges(link.after for link in witness.cuts)
        region = self.sides.after.region(witness.link.after, cuts) if witness.link else []
        ragged = [name for name in self.sides.after.layout.ragged if self.sides.after.is_rounded(name)]
        if unseen := next((each for each in region if each.rounds_unseen or set(ragged) & set(each.outputs)), None):
            return self._unjudged(f"{unseen.name!r} rounds where its tensors cannot be read")
        agreements = self.agreements.items() if self._without_layers else ()
        if agreements and not any(self._noise.exceeded(*each, POLICY.propagated_margin) for each in agreements):
            return self._unjudged(self._without_layers)  # The tests of a layer do not hold for a whole model.
        self.faithful = False
        return iter([self.failure(witness)])

    def locate(self, witness: Witness) -> Witness:
        try:
            found = None if self._checked or not witness.link else self._check_layers()
        except (InvalidModelError, LimitError):
            return witness
        return replace(found, reason=witness.reason) if found else witness

    @cached_property
    def _noise(self) -> Propagation:
        """From a few runs, or from many while an end is beyond it."""
        noise, trials = (
            Propagation(self.sides, self.new_agreement),
            cycle(islice(self.trials(), POLICY.most_ditherings)),
        )
        is_one_enough = len(self._owed) <= 2 and all(
            each.count >= POLICY.many_values for each in self.agreements.values()
        )
        while noise.runs < max(2 - is_one_enough, min(len(self._owed) // 4, 8)) or (
            noise.runs < POLICY.most_ditherings
            and any(noise.exceeded(*each, POLICY.propagated_margin) for each in self.agreements.items())
        ):
            trial = next(trials)
            noise.add(trial, self._layers.layers.their_trace(trial), self._seed + 2 * noise.runs)
        return noise

    def _check_unexposed(self) -> Witness | None:
        """The layers were read from a copy of AFTER with every tensor exposed, which a runtime may fuse less."""
        after = self.sides.after
        own = Side(after.model.as_it_is, after.inputs, after.outputs, calls=self.sides.calls)
        for trial in islice(self.trials(), 0 if after.model.has_open_ends else 2):
            plain, exposed = (
                own.remembered_run(trial.after_feeds, after.outputs),
                self._layers.layers.their_trace(trial),
            )
            for link in (each for each in self.sides.outputs if each.after in exposed):
                gap = self.new_agreement(link)
                gap.take_for_a_list_like(self.agreements[link])
                gap.add(
                    after.reals(link.after, exposed),
                    after.reals(link.after, plain),
                    real_positions(self.sides, trial, link),
                )
                is_apart = any(each.error for each in gap.spreads())
                if is_apart and self._noise.exceeded(link, gap, 2 * POLICY.size_margin):
                    reason = f"{link.before!r} is wrong only when the runtime is free to fuse AFTER's operations"
                    return Witness(reason, trial, link)
        return None

    def _judge_main(self) -> Iterator[Entry]:
        """Every layer is faithful, so the error that rounding does not explain is what the ranges cut off."""
        self.clipping = list(self._layers.figures.clipping().values())
        for output in self.sides.outputs if self._owed else ():
            reason, shown = self._layers.unjudged(output) or self._without_layers, []
            for end in self.sides.ends_of(output):
                earlier = self.sides.before.upstream(end.before)
                causes = [link for link in self._layers.figures.clipping() if link.before in earlier]
                for spread, noise in self._noise.bounds(end, self.agreements[end], POLICY.propagated_margin):
                    slight = POLICY.slight_flips if spread.decisions else POLICY.slight_clipping
                    bound = max(noise, slight * spread.variation) if causes else noise
                    if spread.error > bound and causes:
                        cause = self._layers.figures.likeliest_cause(causes, self.trials)
                        yield self.failure(self._layers.drowned(end) or self._clipped(cause, end, spread, bound))
                        return
                    if spread.error > bound:
                        share = f"{spread.error / bound:.1f} times what their rounding adds up to"
                        part = spread.part.of(end.before)
                        reason = f"each layer is within its rounding, but the error of {part} is {share}"
                    shown += [(spread, bound)] * (end == output and spread.part not in (Part.QUIET, Part.PADDED))
            error, bound = self._figures(*shown[-1])
            for index, left_out in self._owed.items():
                is_lost = left_out[output] > POLICY.most_left_out
                why = reason or ("BEFORE's result is mostly NaN or infinite" if is_lost else "")
                why = _UNSTEADY if (index, output) in self._layers.unsteady else why
                outcome = Outcome.UNJUDGED if why else Outcome.EXPLAINED
                yield Entry(output.before, index, outcome, why, error, bound, left_out[output])

    @property
    def _without_layers(self) -> str:
        boxes = [side.model.label for side in (self.sides.before, self.sides.after) if side.model.is_opaque]
        return "".join(
            f"{label} is a black box, so rounding this coarse could hide a wrong layer" for label in boxes[:1]
        )

    def _figures(self, spread: Spread, bound: float) -> tuple[float, float]:
        """The error and the tightest limit on it, relative to the output. `decide` applies the ceilings."""
        limits = ceilings(replace(spread, precision=self.precision), POLICY)
        lower = (most * whole for error, whole, most, _ in limits if spread.error == error <= most * whole > 0)
        size = spread.size or spread.error
        return ratio(spread.error, size), ratio(min([bound, *lower]), size)

    def _clipped(self, link: Link, end: Link, spread: Spread, bound: float) -> Witness:
        layers, worst = self._layers.layers, self._layers.figures.clipping()[link]
        what = "of its decisions" if spread.decisions else "of its variation"
        whole = 1.0 if spread.decisions else spread.variation or spread.size
        reason = (
            f"the range [{worst.low:.4g}, {worst.high:.4g}] of {worst.tensor!r} cuts off {_share(worst.share)} of its "
            f"values, and the error of {spread.part.of(end.before)} is {_share(ratio(spread.error, whole))} {what} "
            f"where {_share(ratio(bound, whole))} would pass"
        )
        if self.sides.pairing.scalable:
            self.notes.append("the inputs were generated; if real ones are smaller, give --data or --range")
        run = self._layers.first_to_clip(link)
        if self.sides.pairing.interface.given and run.trial.sample.group != GIVEN:
            self.notes.append("that range holds your data, but not values like it; calibrate on more data")
        found = Deviation(end.before, end.after, ratio(spread.error, spread.size), ratio(bound, spread.size))
        expected = layers.expected(link, run.ours) if link in run.got else None
        return Witness(reason, run.trial, link, expected, run.got.get(link), found, layers.links)

    def _judge_probe(self, trial: Trial) -> Iterator[Entry]:
        """It can show a fault of a layer. Beyond that it counts only if it stays inside AFTER's ranges."""
        noise, reason = Propagation(self.sides, self.new_agreement), ""
        margin = POLICY.propagated_margin * POLICY.probe_margin
        agreements = {output: self.new_agreement(output) for output in self.sides.outputs}
        try:
            if overflow := self._overflow(trial):
                yield self.failure(overflow)
                return
            if isinstance(found := self._layers.check_probe(trial), Witness):
                yield from (each for each in self._blamed(found) if each.outcome is Outcome.FAILED)
                return
            lost = [link for link in self.sides.outputs if _is_lost(trial, link)]
            if lost and not found and self.precision <= Precision.WIDE and not _is_tiny(trial):
                yield self._failure_to_be_finite(trial, lost[0])
                return
            if not (reason := found or ("it vanishes in AFTER's rounding, and gives no finite answer" if lost else "")):
                for output in agreements.keys() & trial.expected.keys():
                    agreements[output].add(trial.expected[output], trial.got[output])
                noise = self._noise_on(trial, agreements, margin)
        except (InvalidModelError, LimitError) as refusal:
            reason = str(refusal)
        for output, agreement in agreements.items():
            exceeded = not reason and noise.exceeded(output, agreement, margin)
            reason = _UNSTEADY if (trial.sample.index, output) in self._layers.unsteady else reason
            why = reason or ("its error is more than its rounding adds up to" if exceeded else "")
            spread, bound = (Spread(), 0.0) if why else noise.bounds(output, agreement, margin)[0]
            figures = (
                ratio(each, spread.size or spread.error) if spread.error else 0 for each in (spread.error, bound)
            )
            yield self.entry(trial, output, Outcome.UNJUDGED if why else Outcome.EXPLAINED, why, *figures)

    def _noise_on(self, trial: Trial, agreements: dict[Link, Agreement], margin: float) -> Propagation:
        """Where the outputs' own rounding covers their errors, a run could only add to the bound."""
        trace = self._layers.layers.their_trace(trial)
        own, whole = (Propagation(self.sides, self.new_agreement) for _ in range(2))
        own.add_own_rounding(trace)
        if not any(own.exceeded(*each, margin) for each in agreements.items()):
            return own
        whole.add(trial, trace, self._seed)
        return whole

    def spreads(self, output: Link) -> list[Spread]:
        coarsest, worst = (
            self._layers.figures.coarsest(output, with_sums=x) if self.faithful else 0 for x in (False, True)
        )
        return [replace(each, coarsest_layer=coarsest, worst_layer=worst) for each in super().spreads(output)]

    def layers(self) -> list[Deviation]:
        return self._layers.figures.deviations() if self._checked and "_layers" in vars(self) else []

    def smallest_caught(self, may_run: bool) -> float | None:
        return round_up(self._layers.smallest_caught()) if self.faithful else None


def _share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.1 else f"{100 * value:.2g}%"


def _overflows(value: Array) -> bool:
    """Whether it is in half precision and not finite, masks aside, which may well be infinite."""
    return is_float(value.dtype) and value.itemsize == 2 and bool(np.isnan(value).any() or np.isposinf(value).any())


def _is_tiny(trial: Trial) -> bool:
    """Whether the squares of its inputs, zeros aside, are too small for half precision."""
    floats = (each for each in trial.sample.values.values() if each.dtype.kind == "f")
    return any(0 < largest(each) < POLICY.smallest_root for each in floats)


def _is_lost(trial: Trial, link: Link) -> bool:
    expected, got = trial.expected.get(link), trial.got.get(link)
    if expected is None or got is None or expected.shape != got.shape:
        return False
    lost = np.isfinite(expected) & ~np.isfinite(got)
    return bool(lost.any() and (lost & ~masked_in_both(expected, got)).any())


def _left_out(trial: Trial, link: Link) -> float:
    """Codes have no way to hold a NaN or an infinity. Where a tensor has one, the layers see that it does."""
    expected, got = trial.expected.get(link), trial.got.get(link)
    if expected is None or got is None or expected.shape != got.shape or not expected.size:
        return 0.0
    return float(np.mean(~np.isfinite(expected) & (difference(got, expected) != 0)))
