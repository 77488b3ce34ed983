"""What counts as agreement for a quantized, rounded or half-precision model."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import median

import numpy as np

from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import Fidelity
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.coarse import CoarseCheck
from graphcheck.verify.layers.tally import SIZE_MARGIN
from graphcheck.verify.measures import difference, ratio, rms
from graphcheck.verify.outputs.floats import Judge
from graphcheck.verify.record import Record
from graphcheck.verify.result import Deviation
from graphcheck.verify.trial import Finding, Sides, Trial, Trials

_RUINED = 0.3
"""An error of this share of an output's size (10 dB) leaves too little of the model to vouch for."""
_DROWNED = 0.9
"""An AFTER that ignored its inputs would err by the whole of the output's variation."""
_ULPS_IN_EIGHT_BITS = 2**18
_SLIGHT_CLIPPING = 0.125
"""Clipping that dwarfs the rounding still passes while it costs less than this share of the output (18 dB)."""


class CoarseJudge(Judge):
    fidelity = Fidelity.QUANTIZING
    _allowance = "what quantization allows, layer by layer,"

    def __init__(self, sides: Sides, trials: Trials, probes: Trials, seed: int) -> None:
        super().__init__(sides, trials)
        self._probes, self._seed = probes, seed
        self._check: CoarseCheck | None = None
        self._doubt = ""
        self._noise: dict[Link, float] = {}

    def _check_values(self, trial: Trial, unequal: list[Link]) -> None:
        for link in unequal if trial.sample.main else ():
            expected, got = trial.expected[link], trial.got[link]
            # A quantized tensor has no way to hold a NaN or an infinity.
            if (np.isfinite(expected) & ~np.isfinite(got)).any():
                raise Finding(f"{link.before!r} is finite before and not after", trial, link, expected, got)

    def _on_mismatch(self, finding: Finding) -> None:
        if not finding.link or not self._rounding.shape_is_unsteady(finding, _ULPS_IN_EIGHT_BITS):
            raise finding
        self._doubt = f"the size of {finding.link.before!r} depends on values that quantization moves"

    def locate(self, finding: Finding) -> Finding:
        if self._check or not finding.trial or not finding.link:
            return finding
        return finding.narrowed_by(self._check_layers)

    def _check_layers(self) -> CoarseCheck:
        self._check = CoarseCheck(self._sides, self._trials, self._seed)
        self._check.check()
        return self._check

    def conclude(self, record: Record) -> str:
        if self._identical or self._doubt:
            return self._doubt
        try:
            return self._conclude(record)
        except Finding as finding:
            cuts = {link.after for link in finding.cuts}
            region = self._sides.after.region(finding.link.after, cuts) if finding.link else []
            for operation in (each for each in region if each.quantizes_inside):
                return f"{operation.name!r} quantizes inside a loop or function, where its rounding cannot be predicted"
            raise

    def _conclude(self, record: Record) -> str:
        try:
            check = self._check_layers()
            self._noise = check.end_to_end_noise(islice(self._trials(), max(2, record.main_count // 4)))
        except InvalidModelError as refusal:
            return f"the layers could not be checked one by one: {refusal}"
        self._check_unexposed(check)
        self.faithful = True
        self._judge_clipping(check, record)
        if not any(math.isfinite(tally.limits[1]) for tally in check.tallies.values()):
            self._check_probes(check)
        for link, agreement in record.agreements.items():
            if agreement.discrete or link in self._sides.headed:
                continue
            for error, whole, most, what in (
                (agreement.error, agreement.size, _RUINED, "its size"),
                (agreement.noise, agreement.signal, _DROWNED, "its variation with the inputs"),
            ):
                if error > most * whole > 0:
                    share = f"{error / whole:.0%} of {what}"
                    return f"the steps are too coarse to show anything: the error of {link.before!r} is {share}"
        return ""

    def _check_probes(self, check: CoarseCheck) -> None:
        """With no fixed range, a quantized model has to hold at other scales too."""
        self.faithful = False
        for probe in self._probes():
            with suppress(InvalidModelError):
                check.check_probe(probe)
        self.faithful = True

    def _check_unexposed(self, check: CoarseCheck) -> None:
        """The layers were read from a copy of AFTER with every tensor exposed, which a runtime may fuse less."""
        after = self._sides.after
        for trial in islice(self._trials(), 2) if after.model.format != "graphdef" else ():
            plain, exposed = after.remembered_run(trial.after_feeds, after.outputs), after.trace(trial.after_feeds)
            for link in self._sides.outputs:
                if link in self._noise and link.after in exposed:
                    expected, got = after.reals(link.after, exposed), after.reals(link.after, plain)
                    if (
                        expected.shape != got.shape
                        or rms(difference(got, expected)) > 2 * SIZE_MARGIN * self._noise[link]
                    ):
                        raise Finding(
                            f"{link.before!r} is wrong only when the runtime is free to fuse AFTER's operations",
                            trial,
                            link,
                        )

    def _judge_clipping(self, check: CoarseCheck, record: Record) -> None:
        """Every layer is faithful, so the error that rounding does not explain is what the ranges cut off."""
        clipped = check.clipping()
        self.clipping = list(clipped.values())
        for end, noise in self._noise.items() if clipped else ():
            agreement = record.agreements.get(end)
            if not agreement or agreement.error <= (allowed := max(2 * noise, _SLIGHT_CLIPPING * agreement.size)):
                continue
            link, worst = next(iter(clipped.items()))
            error, allowed, noise = (ratio(each, agreement.size) for each in (agreement.error, allowed, noise))
            reason = (
                f"the range [{worst.low:.4g}, {worst.high:.4g}] of {worst.tensor!r} cuts off {worst.share:.0%} of its "
                f"values, and {end.before!r} errs by {error:.0%} where rounding explains {noise:.1%}"
            )
            if self._sides.pairing.scalable:
                self.notes.append("the inputs were generated; if real ones are smaller, give --data or --range")
            run, found = (
                check.layers.force(next(iter(self._trials()))),
                Deviation(end.before, end.after, error, allowed),
            )
            expected = check.layers.expected(link, run.ours)
            raise Finding(reason, run.trial, link, expected, run.got.get(link), found, check.layers.links)

    def outputs(self, record: Record) -> Iterator[Deviation]:
        for link in self._sides.outputs:
            if agreement := record.agreements.get(link):
                # The layers decide what is faithful. An output is only held to the limits on clipping and coarseness.
                error, noise = (ratio(each, agreement.size) for each in (agreement.error, self._noise.get(link, 0)))
                allowed = max(2 * noise, _SLIGHT_CLIPPING) if self.clipping else _RUINED
                if not error or not (agreement.discrete or link in self._sides.headed):
                    yield Deviation(link.before, link.after, error, allowed)

    def layers(self) -> list[Deviation]:
        return self._check.deviations() if self._check else []

    def smallest_caught(self, record: Record) -> float | None:
        if not self._check:
            return super().smallest_caught(record)
        tallies = [tally for tally in self._check.tallies.values() if tally.errors.variance]
        return (
            median(min(tally.gain_allowed, ratio(SIZE_MARGIN * tally.noise, tally.size)) for tally in tallies)
            if tallies
            else None
        )
