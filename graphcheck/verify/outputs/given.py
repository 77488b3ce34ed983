"""What the user's own data shows: the accuracy on it, and whether BEFORE gives the outputs that it holds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import EllipsisType

import numpy as np

from graphcheck.ir import Array, shape_text
from graphcheck.verify.interface.ends import quoted
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import as_numbers, dot, finite, ratio
from graphcheck.verify.options import Options
from graphcheck.verify.outputs.check import Check
from graphcheck.verify.outputs.tokens import real_positions
from graphcheck.verify.result import Accuracy, LabelAccuracy
from graphcheck.verify.samples.domains import Fixed, Usually
from graphcheck.verify.samples.plan import given_sample
from graphcheck.verify.samples.stored import Stored, Stream
from graphcheck.verify.trial import Trial


class GivenData:
    def __init__(self, check: Check, options: Options) -> None:
        self._check, self._interface = check, check.sides.pairing.interface
        self._agreements = {link: check.new_agreement(link, reported=True) for link in check.sides.outputs}
        self._expected = {name: Expected(name, arrays) for name, arrays in self._interface.expected.items()}
        self._seed = options.seed
        self._labelled = None
        if options.labels and self._interface.given:
            from graphcheck.verify.outputs.labels import Labelled

            self._labelled = Labelled(check.sides, options.labels)

    def add(self, trial: Trial) -> None:
        for link in (link for link in self._agreements if link in trial.expected):
            rows = self._answered(trial, link)
            real = real_positions(self._check.sides, trial, link)
            self._agreements[link].add(trial.expected[link][rows], trial.got[link][rows], real)
            if link.before in self._expected:
                self._expected[link.before].add(trial.ours[link.before])
        if self._labelled and self._labelled.count == trial.sample.index and not self._labelled.obstacle:
            self._labelled.add(trial)

    def label_accuracy(self) -> tuple[LabelAccuracy, ...]:
        """On all of the data, so it runs the samples that a comparison which ended early has left."""
        labelled, sides = self._labelled, self._check.sides
        while labelled and not labelled.obstacle and labelled.count < len(self._interface.given):
            labelled.add(sides.run(given_sample(self._interface, self._seed, labelled.count)))
        return tuple(labelled.summary()) if labelled and not labelled.obstacle else ()

    def accuracy(self) -> dict[str, Accuracy | None]:
        """On the data alone if there is any, and None where nothing could be measured."""
        table = self._agreements if self._interface.given else self._check.agreements
        fed_to = {output: name for name, output in self._interface.fed_back.items()}
        found = {
            link.before: table[link].summary(link.before) if table[link].count else None for link in self._agreements
        }
        return {name: each and replace(each, fed_to=fed_to.get(name, "")) for name, each in found.items()}

    def notes(self) -> Iterator[str]:
        """They change no verdict, since such values are as often a model's targets as its results."""
        interface = self._interface
        made_up = [
            name
            for name, spec in interface.specs.items()
            if interface.given and name not in interface.given[0] and not isinstance(spec.domain, Fixed | Usually)
        ]
        if self._labelled and self._labelled.obstacle:
            yield f"the accuracy on the labels was not measured: {self._labelled.obstacle}"
        for name, expected in self._expected.items():
            if made_up and expected.samples:
                yield f"the data's {name!r} was not used, since the data lacks the input {quoted(made_up)}"
            elif expected.samples == len(interface.given):
                yield expected.note("BEFORE")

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


class Expected:
    """The values that the data holds for an output, held against its results on one sample after another."""

    def __init__(self, name: str, arrays: Sequence[Stored]) -> None:
        self._name, self._first, self._stream = name, arrays[0], Stream(arrays)
        self.samples = self._count = self._unequal = 0
        self._errors = self._squares = 0.0
        self._fits = self._is_real = True

    def add(self, got: Array) -> None:
        self.samples += 1
        held = self._stream.take(got.size) if self._fits else None
        if held is None or held.dtype.kind in "VMm" or (got.size and held.dtype.hasobject != got.dtype.hasobject):
            self._fits = False
            return
        self._count += got.size
        self._unequal += int(np.count_nonzero(held != got.ravel()))
        wanted, reals = (finite(as_numbers(each)).ravel() for each in (held, got))
        self._is_real = self._is_real and got.dtype.kind in "fc" and wanted.size == reals.size
        if self._is_real:
            self._errors += dot(reals - wanted, reals - wanted)
            self._squares += dot(wanted, wanted)

    def note(self, who: str) -> str:
        if not self._fits or self._stream.remaining:
            held = f"{self._first.dtype}{shape_text(self._first.shape)}"
            return f"the data's {self._name!r}, {held}, does not fit that output"
        if self._is_real:
            how = f"errs by {math.sqrt(ratio(self._errors, self._squares)):.1e} (RMS, relative)"
        else:
            how = f"differs in {self._unequal:,} of {self._count:,} values"
        return f"the data's {self._name!r} was taken for expected values, against which {who} {how}"
