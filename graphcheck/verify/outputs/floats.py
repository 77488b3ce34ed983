"""What counts as agreement: a judge for each fidelity of floats, and one for a tolerance that the user states."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from graphcheck.fidelity import Fidelity
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.floats import SUSPICIOUS, RoundingCheck, deviation
from graphcheck.verify.measures import difference, finite, ratio, rms
from graphcheck.verify.record import Record
from graphcheck.verify.result import Clipping, Deviation
from graphcheck.verify.trial import Finding, Sides, Trial, Trials, Unrunnable


class Judge:
    """Allows the rounding of float arithmetic. `check` and `conclude` raise Finding on a difference."""

    fidelity = Fidelity.ROUNDING

    def __init__(self, sides: Sides, trials: Trials) -> None:
        self.notes: list[str] = []
        self.faithful = False
        self.clipping: list[Clipping] = []
        self._sides = sides
        self._trials = trials
        self._rounding = RoundingCheck(sides, lambda: islice(trials(), 3))
        self._identical = True
        self._closest_call: tuple[float, Trial] | None = None

    def check(self, trial: Trial) -> None:
        for link in trial.expected:
            if mismatch := self._sides.mismatch(trial, link):
                return self._on_mismatch(Finding(mismatch, trial, link))
        unequal = [link for link in trial.expected if not self._sides.agree_exactly(trial, link)]
        self._identical &= not unequal
        for link in unequal:
            if trial.expected[link].dtype.kind != "f" or np.array_equal(trial.expected[link], trial.got[link]):
                raise Finding(f"{link.before!r} differs", trial, link)
        return self._check_values(trial, unequal) if unequal else None

    def _on_mismatch(self, finding: Finding) -> None:
        if not self._rounding.shape_is_unsteady(finding):
            raise finding
        self.notes.append(f"the size of {finding.link and finding.link.before!r} flips within rounding on one sample")

    def _check_values(self, trial: Trial, unequal: list[Link]) -> None:
        share = self._rounding.check(trial)
        if share > (self._closest_call[0] if self._closest_call else SUSPICIOUS):
            self._closest_call = share, trial

    def search(self) -> None:
        """Grow a suspicious error by rescaling the input that showed it, where the inputs' scale is free."""
        if not self._closest_call or not self._sides.pairing.scalable:
            return
        for factor in (0.25, 4.0):
            share, trial = self._closest_call
            for _ in range(4):
                values = trial.sample.values
                scaled = {name: values[name] * values[name].dtype.type(factor) for name in self._sides.pairing.scalable}
                group = f"{trial.sample.group} x {factor:g}"
                try:
                    trial = self._sides.run(replace(trial.sample, group=group, main=False, values=values | scaled))
                except Unrunnable:
                    break
                if any(self._sides.mismatch(trial, link) for link in trial.expected):
                    break
                share, previous = self._rounding.check(trial), share
                if share <= previous:
                    break

    def conclude(self, record: Record) -> str:
        """Why the result is inconclusive, if it is."""
        if self._rounding.amplified:
            count = self._rounding.amplified
            self.notes.append(
                f"on {count} samples rounding was amplified or flipped a decision; every layer agrees there"
            )
        for link, tolerance in self._rounding.tolerances.items():
            agreement = record.agreements.get(link)
            if agreement and agreement.error and 0 < agreement.signal <= tolerance:
                return f"the rounding tolerance of {link.before!r} is as large as its variation with the inputs"
        return ""

    def locate(self, finding: Finding) -> Finding:
        return self._rounding.locate(finding)

    def agreement(self, record: Record) -> str:
        how = "are identical" if self._identical else f"agree within {self._allowance}"
        return f"the outputs {how} on {record.total} samples"

    _allowance = "rounding"

    def outputs(self, record: Record) -> Iterator[Deviation]:
        for link in self._sides.outputs:
            yield self._rounding.deviations.get(link, Deviation(link.before, link.after, 0.0, 0.0))

    def layers(self) -> list[Deviation]:
        return self._rounding.layers

    def smallest_caught(self, record: Record) -> float | None:
        agreements, tolerances = record.agreements, self._rounding.tolerances
        shares = [
            ratio(tolerances[link], agreements[link].size)
            for link in tolerances
            if link in agreements and agreements[link].size
        ]
        return min(shares, default=2.0**-20)


class ExactJudge(Judge):
    fidelity = Fidelity.EXACT

    def _on_mismatch(self, finding: Finding) -> None:
        raise finding

    def _check_values(self, trial: Trial, unequal: list[Link]) -> None:
        self._rounding.check(trial)
        link = unequal[0]
        reason = f"{link.before!r} is not identical, though the rewrite promises to be exact"
        raise Finding(reason, trial, link, trial.expected[link], trial.got[link], self._rounding.deviations.get(link))

    def smallest_caught(self, record: Record) -> float | None:
        return 2.0**-24


class StatedJudge(Judge):
    _allowance = "the stated tolerance"

    def __init__(self, sides: Sides, trials: Trials, rtol: float, atol: float) -> None:
        super().__init__(sides, trials)
        self._rtol, self._atol = rtol, atol

    def _tolerance(self, trial: Trial, link: Link) -> np.ndarray:
        return np.asarray(self._atol + self._rtol * np.abs(finite(trial.expected[link])))

    def _check_values(self, trial: Trial, unequal: list[Link]) -> None:
        worst = self._rounding.deviations
        for link in (each for each in unequal if each in self._sides.outputs):
            expected, got, tolerance = trial.expected[link], trial.got[link], self._tolerance(trial, link)
            error = difference(got, expected)
            found = deviation(
                link, expected, error if trial.sample.main else np.where(np.isfinite(expected), error, 0), tolerance
            )
            worst[link] = max(found, worst.get(link, found), key=lambda each: each.ratio)
            if trial.sample.main:
                self._rounding.tolerances[link] = rms(tolerance)
            if not found.ratio <= 1:
                raise Finding(
                    f"{link.before!r} differs by more than {self._allowance}", trial, link, expected, got, found
                )

    def conclude(self, record: Record) -> str:
        return ""

    def locate(self, finding: Finding) -> Finding:
        return finding if self._sides.after.is_coarse else super().locate(finding)


class BoundJudge(StatedJudge):
    fidelity = Fidelity.APPROXIMATE
    _allowance = "the pass's stated bound"

    def __init__(self, sides: Sides, trials: Trials, bound: float) -> None:
        super().__init__(sides, trials, bound + 2.0**-18, 0)

    def _tolerance(self, trial: Trial, link: Link) -> np.ndarray:
        expected = finite(trial.expected[link])
        return np.asarray(self._rtol * np.maximum(np.abs(expected), rms(expected)))
