"""The accuracy of a model or a mixture on all the data, measured as a comparison measures it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from graphcheck.advice.portions import Portions
from graphcheck.advice.splicing import Splice, laid_out
from graphcheck.engines.model import Values
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link, Pairing
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.outputs.check import Check
from graphcheck.verify.outputs.given import GivenData
from graphcheck.verify.result import Accuracy
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Trial

Accuracies = Mapping[str, Accuracy | None]

_REMEMBERED_BYTES = 2**28
_SMALLEST_MARGIN = 1e-9


class Scorer:
    def __init__(self, check: Check, portions: Portions, seed: int) -> None:
        self._check, self._sides, self._portions, self._seed = check, check.sides, portions, seed
        self._answers: dict[int, Values] = {}
        self._room = _REMEMBERED_BYTES
        self.lost: dict[int, Array] = {}
        """For each sample on which the last model scored lost a finite output, where along the first axis."""

    def of_model(self, pairing: Pairing) -> Accuracies:
        """Of that pairing's AFTER."""
        after = Side(pairing.after, *([link.after for link in ends] for ends in (pairing.inputs, pairing.outputs)))
        own = {link.before: link for link in self._sides.outputs}

        def outputs(trial: Trial) -> dict[Link, Array]:
            values = after.run(pairing.feeds(trial.sample.values)[1], after.outputs)
            made = (link for link in pairing.outputs if link.after in values)
            return {own[link.before]: laid_out(after.reals(link.after, values), link) for link in made}

        return self._scored((trial, outputs(trial)) for trial in self._trials())

    def of_splice(self, splice: Splice) -> Accuracies:
        return self._scored(splice.run(self._trials()))

    @property
    def remembers_before(self) -> bool:
        """Whether BEFORE's outputs were small enough to keep. Otherwise each score takes a run of BEFORE too."""
        return self._room >= 0

    def _trials(self) -> Iterator[Trial]:
        return map(self._sides.prepare, self._portions.samples())

    def _scored(self, results: Iterable[tuple[Trial, dict[Link, Array]]]) -> Accuracies:
        before, given = self._sides.before, GivenData(self._check, Options(seed=self._seed))
        self.lost = {}
        for trial, got in results:
            ours = self._answer(trial)
            expected = {link: before.reals(link.before, ours) for link in got if link.before in ours}
            given.add(replace(trial, ours=ours, expected=expected, got=got))
            for link in (link for link in expected if expected[link].shape == got[link].shape):
                lost = np.atleast_1d(np.isfinite(expected[link]) & (np.isnan(got[link]) | np.isposinf(got[link])))
                if lost.any():
                    self.lost[trial.sample.index] = np.asarray(lost.reshape(len(lost), -1).any(1))
        return given.accuracy()

    def _answer(self, trial: Trial) -> Values:
        if (ours := self._answers.get(trial.sample.index)) is None:
            ours = self._sides.before.run(trial.before_feeds, self._sides.before.outputs)
            self._room -= sum(value.nbytes for value in ours.values())
            self._answers |= {trial.sample.index: ours} if self._room >= 0 else {}
        return ours


def shortfall(accuracies: Accuracies, budget: Budget, rows: int) -> float:
    """Roughly the factor by which the error has to shrink for the budget to hold. Below 1, there is room to spare."""

    def flips(agreement: float) -> float:
        # Answers flip about in proportion to the error. No flip at all stands for less than one.
        return max(1 - agreement, 0.5 / rows)

    measures = (
        ("error", budget.max_error, lambda error: error),
        ("snr_db", budget.min_snr_db, lambda decibels: 10 ** (-max(decibels, -300) / 20)),
        ("cosine", budget.min_cosine, lambda cosine: math.sqrt(max(1 - cosine, 0))),
        ("top1", budget.min_top1, flips),
        ("top5", budget.min_top5, flips),
    )
    factors = [0.0]
    for output, accuracy in accuracies.items():
        for field, limits, as_error in measures:
            limit, value = limits.get(output) if isinstance(limits, Mapping) else limits, getattr(accuracy, field, None)
            if limit is not None and value is not None:
                factors.append(as_error(value) / max(as_error(limit), _SMALLEST_MARGIN))
    return max(factors)
