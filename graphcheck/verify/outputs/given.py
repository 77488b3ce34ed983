"""What the user's own data shows: the accuracy on it, and whether BEFORE gives the outputs that it holds."""

from collections.abc import Iterator

import numpy as np

from graphcheck.ir import Array, shape_text
from graphcheck.ir.dtypes import as_array
from graphcheck.verify.measures import as_numbers, finite, ratio, rms
from graphcheck.verify.outputs.check import Check
from graphcheck.verify.result import Accuracy
from graphcheck.verify.trial import Trial


class GivenData:
    def __init__(self, check: Check) -> None:
        self._check, self._interface = check, check.sides.pairing.interface
        self._agreements = {link: check.new_agreement(link) for link in check.sides.outputs}
        self._results: dict[str, list[Array]] = {}

    def add(self, trial: Trial) -> None:
        for link in (link for link in self._agreements if link in trial.expected):
            self._agreements[link].add(trial.expected[link], trial.got[link])
            if link.before in self._interface.expected:
                self._results.setdefault(link.before, []).append(trial.ours[link.before].ravel())

    def accuracy(self) -> dict[str, Accuracy | None]:
        """On the data alone if there is any, and None where nothing could be measured."""
        table = self._agreements if self._interface.given else self._check.agreements
        return {
            link.before: table[link].summary(link.before) if table[link].count else None for link in self._agreements
        }

    def notes(self) -> Iterator[str]:
        """They change no verdict, since such values are as often a model's targets as its results."""
        for name, results in self._results.items():
            held, got = as_array(np.asarray(self._interface.expected[name])), np.concatenate(results)
            if len(results) < len(self._interface.given):
                continue
            if held.size != got.size or held.dtype.hasobject != got.dtype.hasobject:
                yield f"the data's {name!r}, {held.dtype}{shape_text(held.shape)}, does not fit that output"
                continue
            expected, reals = (finite(as_numbers(each)).ravel() for each in (held, got))
            if got.dtype.kind in "fc" and expected.size == reals.size:
                how = f"errs by {ratio(rms(reals - expected), rms(expected)):.1e} (RMS, relative)"
            else:
                how = f"differs in {np.count_nonzero(held.ravel() != got):,} of {held.size:,} values"
            yield f"the data's {name!r} was taken for expected values, against which BEFORE {how}"
