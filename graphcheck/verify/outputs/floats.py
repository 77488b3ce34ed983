"""The outputs of float models: within BEFORE's own rounding, identical, or within a tolerance that was stated."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import Fidelity
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.errors import deviation, exceeds, judged_error
from graphcheck.verify.ledger import Entry, Outcome, Spread
from graphcheck.verify.measures import bulk, finite, largest, median, rms, unmasked
from graphcheck.verify.noise.floats import Scale, noise_in, second_opinion, unit_roundoff
from graphcheck.verify.outputs.check import Check, round_up
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Deviation
from graphcheck.verify.trial import Sides, Trial, Trials, Witness

if TYPE_CHECKING:
    from graphcheck.verify.layers.floats import FloatLayers
    from graphcheck.verify.layers.forcing import Forced
    from graphcheck.verify.noise.reach import Reach


class Stated(NamedTuple):
    """|after - before| <= atol + rtol * |before|, where with `of_the_whole` no element counts for less than the RMS."""

    rtol: float
    atol: float
    words: str
    of_the_whole: bool = False

    def tolerance(self, expected: Array) -> Array:
        sizes = np.abs(finite(expected))
        return np.asarray(
            self.atol + self.rtol * (np.maximum(sizes, rms(unmasked(expected))) if self.of_the_whole else sizes)
        )


class FloatCheck(Check):
    def __init__(
        self, sides: Sides, trials: Trials, fidelity: Fidelity, stated: Stated | None = None, *, proved: bool = False
    ) -> None:
        """The samples of a `proved` pair only look for gross harm, so one measure of the noise serves for all."""
        super().__init__(sides, trials, fidelity, stated.words if stated else "rounding")
        self._stated, self._proved = stated, proved
        self._floors: dict[Link, float] = {}
        """What the tolerance of each end is raised by on a probe."""
        self._levels: dict[tuple[str, Link], float] = {}
        self._typical: dict[Link, float] = {}
        self._closest_call: tuple[float, Trial] | None = None

    @cached_property
    def _layers(self) -> "FloatLayers":
        from graphcheck.verify.layers.floats import FloatLayers

        return FloatLayers(self.sides, lambda: islice(self.trials(), 4), self.labels, self._floors)

    def judge(self, trial: Trial) -> Iterator[Entry]:
        sides = self.sides
        links = [link for link in trial.expected if not self._stated or link in sides.outputs]
        self._learn_floors(trial)
        if not (unequal := [link for link in links if not sides.agree_exactly(trial, link)]):
            yield from (self.entry(trial, link, Outcome.AGREED) for link in sides.outputs)
            return
        errors = {link: self._error(trial, link) for link in links}
        tolerances = self._tolerances(trial, errors)
        doubtful = [link for link, error in errors.items() if error is None or exceeds(error, tolerances[link])]
        doubt = ""
        if doubtful or self.fidelity is Fidelity.EXACT:
            link = (doubtful or unequal)[0]
            found = self._explain(trial, errors, tolerances, doubtful) if doubtful else None
            if isinstance(found, Witness) or self.fidelity is Fidelity.EXACT:
                broken = f"{link.before!r} is not identical, though the rewrite promises to be exact"
                tolerance = np.zeros_like(tolerances[link])
                yield self.failure(
                    found if isinstance(found, Witness) else self._witness(trial, link, tolerance, broken)
                )
                return
            doubt = found or ""
        for output in sides.outputs:
            yield self._entry(trial, output, errors, tolerances, doubtful, doubt)

    def _entry(
        self,
        trial: Trial,
        output: Link,
        errors: dict[Link, Array | None],
        tolerances: dict[Link, Array],
        doubtful: list[Link],
        doubt: str,
    ) -> Entry:
        explained = any(end in doubtful for end in self.sides.ends_of(output))
        if explained and doubt:
            return self.entry(trial, output, Outcome.UNJUDGED, doubt)
        outcome, error = Outcome.EXPLAINED if explained else Outcome.AGREED, errors.get(output)
        if output not in errors:
            return self.entry(trial, output, outcome)
        if error is None or output in self.labels:
            changed = self.share_changed(trial, output)
            return self.entry(trial, output, outcome, "", changed, max(changed, self.ceiling.of_decisions) * explained)
        found = deviation(output, trial.expected[output], error, tolerances[output])
        if trial.sample.main and not explained and error.any():
            self._typical[output] = median(finite(tolerances[output]))
        if not explained and found.ratio > (self._closest_call[0] if self._closest_call else POLICY.suspicious):
            self._closest_call = found.ratio, trial
        return self.entry(trial, output, outcome, "", found.error, max(found.tolerance, found.error))

    def _error(self, trial: Trial, link: Link) -> Array | None:
        """None if the sizes differ."""
        expected, got = trial.expected[link], trial.got[link]
        is_output = link in self.sides.outputs
        return judged_error(trial, got, expected, is_output=is_output) if expected.shape == got.shape else None

    def _learn_floors(self, trial: Trial) -> None:
        """Sums that cancel on a probe's tiny inputs are still rounded at the size of the constants in them."""
        floors = self._floors
        for link in (link for link in trial.expected if trial.sample.main and link not in floors):
            unit = POLICY.approximation * unit_roundoff(self.sides.before.float_type(link.before, trial.ours))
            floors[link] = unit * bulk(finite(trial.expected[link])) * (link not in self.labels)

    def _tolerances(self, trial: Trial, errors: dict[Link, Array | None]) -> dict[Link, Array]:
        if self._stated:
            return {link: self._stated.tolerance(trial.expected[link]) for link in errors}
        before = self.sides.before
        tolerances = {link: self._usual_tolerance(trial, link) for link in errors}
        # The noise costs a run to measure, so the last figure is used for as long as errors stay well inside it.
        wary = (
            each is not None and exceeds(each, POLICY.suspicious * tolerances[link]) for link, each in errors.items()
        )
        # In a quantized model, float64 flips roundings, and that is no measure of float noise.
        if before.is_coarse or not any(wary):
            return tolerances
        opinion = second_opinion(before, trial.before_feeds, [link.before for link in errors])
        for link in (link for link in errors if link not in self.labels):
            noise = noise_in(before, link.before, trial.ours, opinion)
            # Most of a cache is only copied, and says nothing of the noise in what is added to it.
            error, is_cache = errors[link], link.before in self.sides.pairing.interface.fed_back.values()
            fresh = error != 0 if is_cache and error is not None and error.any() else ...
            level = Scale(Scale.of(trial.expected[link]).sizes[fresh]).level(noise[fresh])
            self._levels[self._group(trial), link] = level
            # Where terms cancel exactly, one element is far noisier than the rest.
            tolerances[link] = np.maximum(self._usual_tolerance(trial, link), POLICY.own_noise * np.abs(finite(noise)))
        return tolerances

    def _group(self, trial: Trial) -> str:
        return "" if self._proved else trial.sample.group

    def _usual_tolerance(self, trial: Trial, link: Link) -> Array:
        dtype = np.dtype(int) if link in self.labels else self.sides.before.float_type(link.before, trial.ours)
        tolerance = Scale.of(trial.expected[link]).tolerance(self._levels.get((self._group(trial), link), 0), dtype)
        return tolerance if trial.sample.main else tolerance + self._floors.get(link, 0)

    def _witness(self, trial: Trial, link: Link, tolerance: Array, reason: str = "") -> Witness:
        if (error := self._error(trial, link)) is None:
            return Witness(self.sides.resizing(trial, link), trial, link)
        reason = reason or f"{link.before!r} differs by more than {self.allowance}"
        expected, got = trial.expected[link], trial.got[link]
        return Witness(reason, trial, link, expected, got, deviation(link, expected, error, tolerance))

    def _explain(
        self, trial: Trial, errors: dict[Link, Array | None], tolerances: dict[Link, Array], doubtful: list[Link]
    ) -> Witness | str:
        """What shows a difference, or else why the sample cannot be judged, if it cannot. It widens the `tolerances`.

        Rounding that grew, or flipped a decision, has to pass two tests: each layer agrees, and nudges of BEFORE move
        each element as far as it is off.
        """
        link = doubtful[0]
        if self._stated or any(errors[each] is None and each not in self.lists for each in doubtful):
            link = next((each for each in doubtful if errors[each] is None), link)
            return self.locate(self._witness(trial, link, tolerances[link]))
        try:
            run, doubt = self._layers.check(trial), ""
        except InvalidModelError as refusal:
            run, doubt = None, f"its layers could not be checked one by one: {refusal}"
        if isinstance(run, Witness):
            return replace(run, reason=self.sides.resizing(trial, link) or run.reason)
        reach = self._reach(trial, {each: errors[each] for each in doubtful}, tolerances, run)
        for link in doubtful:
            tolerances[link], error = reach.tolerances[link.before], errors[link]
            if link.before not in reach.resized and (error is None or exceeds(error, tolerances[link])):
                return self._witness(trial, link, tolerances[link])
            if link.before in reach.resized:
                tolerances[link] = np.full_like(tolerances[link], np.inf)
            if run and link not in run.got:
                doubt = "its size flips within rounding, in a layer whose values could not be compared"
        return doubt

    def _reach(
        self, trial: Trial, errors: dict[Link, Array | None], tolerances: dict[Link, Array], run: "Forced | None"
    ) -> "Reach":
        from graphcheck.verify.noise.reach import Reach, slack, with_long_sums

        before = self.sides.before
        values = before.trace(trial.before_feeds, constants=before.is_coarse) if run is None or self.lists else run.ours
        slacks = with_long_sums(before, values, slack(before, values, {} if run is None else run.forced))
        own = {link.before: tolerances[link] + _fitting(slacks.get(link.before), tolerances[link]) for link in errors}
        reach = Reach(before, trial.ours, own, {link.before for link in self.labels}, whole=True)
        reach.cover(trial.before_feeds, {link.before: error for link, error in errors.items()}, slacks, {})
        return reach

    def locate(self, witness: Witness) -> Witness:
        if witness.cuts or not witness.link or (self._stated and self.sides.after.is_coarse):
            return witness
        try:
            found = self._layers.check(witness.trial)
        except InvalidModelError:
            return witness
        return replace(found, reason=witness.reason) if isinstance(found, Witness) else witness

    def suspect(self) -> tuple[float, Trial] | None:
        return None if self._stated else self._closest_call

    def spreads(self, output: Link) -> list[Spread]:
        whole, *parts = super().spreads(output)
        return [replace(whole, tolerance=0.0 if self._stated else self._typical.get(output, 0.0)), *parts]

    def layers(self) -> list[Deviation]:
        return self._layers.deviations if "_layers" in vars(self) else []

    def smallest_caught(self, may_run: bool) -> float | None:
        """Each output is made larger by a small factor, until that is beyond all that could be explained."""
        if not may_run:
            return None
        trial = self.sides.run(next(iter(self.trials())).sample)
        ends = (self.sides.ends_of(output)[-1 if output in self.labels else 0] for output in self.sides.outputs)
        links = [link for link in ends if link in trial.expected and trial.ours[link.before].dtype.kind == "f"]
        signals = {link: finite(trial.expected[link]) for link in links if link not in self.labels}
        if len(signals) < max(len(self.sides.outputs), 1) or not all(map(rms, signals.values())):
            return None
        planted: dict[Link, Array | None] = dict(signals)
        tolerances = self._tolerances(trial, planted)
        if not self._stated and self.fidelity is not Fidelity.EXACT:
            reach = self._reach(trial, planted, tolerances, None)
            tolerances = {link: reach.tolerances[link.before] for link in signals}
        # Half of it may be lost to the error that is there already.
        return round_up(max(2 / (largest(finite(each / tolerances[link])) or np.nan) for link, each in signals.items()))


def _fitting(slack: Array | None, like: Array) -> Array | float:
    return slack if slack is not None and slack.shape == like.shape else 0.0
