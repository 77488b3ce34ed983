"""What the user's own data shows: the accuracy on it, and whether BEFORE gives the outputs that it holds."""

from collections.abc import Iterator
from types import EllipsisType

import numpy as np

from graphcheck.ir import Array, shape_text
from graphcheck.ir.dtypes import as_array
from graphcheck.verify.interface.ends import quoted
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import as_numbers, finite, ratio, rms
from graphcheck.verify.outputs.check import Check
from graphcheck.verify.result import Accuracy
from graphcheck.verify.samples.domains import Fixed, Usually
from graphcheck.verify.trial import Trial


class GivenData:
    def __init__(self, check: Check) -> None:
        self._check, self._interface = check, check.sides.pairing.interface
        self._agreements = {link: check.new_agreement(link) for link in check.sides.outputs}
        self._results: dict[str, list[Array]] = {}

    def add(self, trial: Trial) -> None:
        for link in (link for link in self._agreements if link in trial.expected):
            rows = self._answered(trial, link)
            self._agreements[link].add(trial.expected[link][rows], trial.got[link][rows])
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
        interface = self._interface
        made_up = [
            name
            for name, spec in interface.specs.items()
            if interface.given and name not in interface.given[0] and not isinstance(spec.domain, Fixed | Usually)
        ]
        for name, results in self._results.items():
            if made_up:
                yield f"the data's {name!r} was not used, since the data lacks the input {quoted(made_up)}"
            elif len(results) == len(interface.given):
                yield against_expected(name, interface.expected[name], np.concatenate(results), "BEFORE")

    def _answered(self, trial: Trial, link: Link) -> Array | EllipsisType:
        """The rows of an output that count. A class that was picked from NaNs is no answer."""
        rows, head = trial.expected[link].shape[:1], self._check.sides.headed.get(link)
        sources = [trial.expected[head]] if head and head in trial.expected else trial.sample.values.values()
        lost = [
            np.isnan(each.reshape(len(each), -1)).any(1)
            for each in sources
            if each.dtype.kind == "f" and each.size and rows and each.shape[:1] == rows
        ]
        is_plain = link in self._check.labels and link not in self._check.lists
        return ~np.logical_or.reduce(lost) if lost and is_plain else ...


def against_expected(name: str, expected: Array, got: Array, who: str) -> str:
    held = as_array(np.asarray(expected))
    if held.size != got.size or held.dtype.hasobject != got.dtype.hasobject:
        return f"the data's {name!r}, {held.dtype}{shape_text(held.shape)}, does not fit that output"
    wanted, reals = (finite(as_numbers(each)).ravel() for each in (held, got))
    if got.dtype.kind in "fc" and wanted.size == reals.size:
        how = f"errs by {ratio(rms(reals - wanted), rms(wanted)):.1e} (RMS, relative)"
    else:
        how = f"differs in {np.count_nonzero(held.ravel() != got.ravel()):,} of {held.size:,} values"
    return f"the data's {name!r} was taken for expected values, against which {who} {how}"
