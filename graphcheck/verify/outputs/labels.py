"""How often each model gives the class that the user's labels name."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, is_float, shape_text
from graphcheck.verify.interface.data_names import of_signature
from graphcheck.verify.interface.ends import quoted, resolve
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import as_numbers
from graphcheck.verify.result import LabelAccuracy
from graphcheck.verify.samples.data import ONLY_INPUT, Data, Key
from graphcheck.verify.samples.stored import Stored, Stream
from graphcheck.verify.trial import Sides, Trial


class _Misfit(Exception):
    """Why an output cannot be read in some way against the labels."""


def label_tensors(model: Model, labels: Data) -> dict[Key, str]:
    """The output that each array of labels is for. Those with no name are for any output that fits them."""
    if labels.names is not None:
        return dict(labels.names)
    keys = labels.records[0].arrays if labels else ()
    return {key: resolve(model, str(key), "output") for key in keys if key != ONLY_INPUT}


@dataclass
class _Reading:
    """One way to get classes from an output. It holds if it uses up the labels exactly."""

    arrays: Sequence[Stored]
    axis: int | None
    """That of the scores, or None if each element is an answer of its own."""
    is_one_hot: bool = False
    misfit: str = ""
    answers: int = 0
    labelled: int = 0
    classes: int = 0
    right: Array = field(default_factory=lambda: np.zeros((2, 2), int))
    """For BEFORE and for AFTER: at the first guess, and within five."""

    def __post_init__(self) -> None:
        self._stream = Stream(self.arrays)
        self.total = self._stream.remaining // (self.arrays[0].shape[-1] if self.is_one_hot else 1)

    def add(self, both: tuple[Array, Array], is_whole: bool) -> None:
        try:
            if not self.misfit:
                self._add_answers(both, is_whole) if self.axis is None else self._add_scores(both, self.axis)
        except _Misfit as why:
            self.misfit = str(why)

    def _take(self, count: int, width: int = 1) -> Array:
        self.answers += count
        if (labels := self._stream.take(count * width)) is None:
            raise _Misfit(f"it gives at least {self.answers:,} answers on the data, for {self.total:,} labels")
        return labels.reshape(count, width)

    def _add_answers(self, both: tuple[Array, Array], is_whole: bool) -> None:
        labels = as_numbers(self._take(both[0].size))[:, 0]
        if not is_whole and (not np.isin(labels, (0, 1)).all() or ((both[0] < 0) | (both[0] > 1)).any()):
            raise _Misfit("a single score must be from 0 to 1, and its labels 0 or 1")
        self.labelled += len(labels)
        for side, each in enumerate(both):
            answers = each if is_whole else np.where(np.isnan(each), -1, each > 0.5)
            self.right[side, 0] += np.count_nonzero(answers.ravel() == labels)

    def _add_scores(self, both: tuple[Array, Array], axis: int) -> None:
        self.classes = classes = both[0].shape[axis]
        held = self._take(both[0].size // max(classes, 1), classes if self.is_one_hot else 1)
        if held.dtype.kind not in "biuf" or (held != np.rint(held)).any():
            raise _Misfit("its labels must be the numbers of classes, from 0 on")
        if self.is_one_hot and not (np.isin(held, (0, 1)).all() and (held.sum(1) == 1).all()):
            raise _Misfit("each row of one-hot labels must have one 1 among zeros")
        labels = held.argmax(1) if self.is_one_hot else held[:, 0]
        if (labels >= classes).any():
            raise _Misfit(f"it has the classes 0 to {classes - 1}, and one label is {labels.max():g}")
        kept = labels >= 0
        wanted = labels[kept, None].astype(np.int64)
        self.labelled += len(wanted)
        for side, each in enumerate(both if len(wanted) else ()):
            scores = np.moveaxis(each, axis, -1).reshape(-1, classes)[kept]
            own = np.take_along_axis(scores, wanted, 1)
            # Of equal scores the first wins, as it does in argmax.
            ranks = ((scores > own) | ((scores == own) & (np.arange(classes) < wanted))).sum(1)
            ranks = ranks[~np.isnan(scores).any(1)]
            self.right[side] += np.count_nonzero(ranks < 1), np.count_nonzero(ranks < 5)

    def why_not(self) -> str:
        if self.misfit or self.answers != self.total:
            return self.misfit or f"it gives {self.answers:,} answers on the data, for {self.total:,} labels"
        return "" if self.labelled else "no label names a class"

    def summary(self, output: str) -> LabelAccuracy:
        (before, before_top5), (after, after_top5) = (self.right / self.labelled).tolist()
        top5 = (before_top5, after_top5) if self.classes > 5 else (None, None)
        return LabelAccuracy(output, self.labelled, before, after, *top5)


def _readings(arrays: Sequence[Stored], output: Array, is_whole: bool) -> Iterator[_Reading]:
    """The likeliest first."""
    has_channels = not is_whole and output.ndim > 2 and output.shape[1] > 1
    held, last = arrays[0].shape, 2 - output.ndim
    # Where two axes are as long, both readings use up the labels, and only their shape tells them apart.
    if has_channels and held[last:] == output.shape[2:] != output.shape[1:-1] and held[last - 1 :] != output.shape[1:]:
        yield _Reading(arrays, 1)
    if not is_whole and output.ndim and output.shape[-1] > 1:
        yield _Reading(arrays, -1)
        if arrays[0].shape[-1:] == output.shape[-1:]:
            yield _Reading(arrays, -1, is_one_hot=True)
    if has_channels:
        yield _Reading(arrays, 1)
    if is_whole or output.ndim < 2 or math.prod(output.shape[-1:]) < 2:
        yield _Reading(arrays, None)


def _is_text(array: Array | Stored) -> bool:
    return array.dtype.kind in "OSU"


class Labelled:
    """It takes the trials of the data in their order."""

    def __init__(self, sides: Sides, labels: Data) -> None:
        self._sides, model = sides, sides.before.model
        records, outputs = of_signature(model, labels), sides.pairing.interface.outputs
        named = {tensor: key for key, tensor in label_tensors(model, labels).items()}
        if strays := [name for name in named if name not in outputs]:
            raise GraphcheckError(f"labels are given for {quoted(strays)}, but the outputs are {quoted(outputs)}")
        keys = named or dict.fromkeys(outputs, ONLY_INPUT)
        self._arrays = {
            link: [each.arrays[keys[link.before]] for each in records] for link in sides.outputs if link.before in keys
        }
        self._where, self._are_named = records[0].where, bool(named)
        self._readings: dict[Link, list[_Reading]] = {}
        self._shapes: dict[Link, tuple[int, ...]] = {}
        self.count = 0
        self.obstacle = "" if self._arrays else "no output that they are for could be compared"
        """Why the accuracy cannot be measured, if a model is the cause."""

    def add(self, trial: Trial) -> None:
        self.count += 1
        for link, arrays in self._arrays.items():
            both = trial.expected.get(link), trial.got.get(link)
            if both[0] is None or both[1] is None or both[0].shape != both[1].shape:
                self.obstacle = f"the models do not both give {link.before!r}, in one shape, on {trial.sample}"
                return
            is_whole = not (is_float(trial.ours[link.before].dtype) or self._sides.before.holds_codes(link.before))
            if link not in self._readings:
                self._readings[link], self._shapes[link] = list(_readings(arrays, both[0], is_whole)), both[0].shape
            for reading in self._readings[link]:
                if reading.axis is None and _is_text(arrays[0]) != _is_text(trial.ours[link.before]):
                    reading.misfit = "one of them is text, and the other numbers"
                reading.add((both[0], both[1]), is_whole)

    def summary(self) -> Iterator[LabelAccuracy]:
        fitting = {
            link: next((each for each in readings if not each.why_not()), None)
            for link, readings in self._readings.items()
        }
        unfit = [link for link, reading in fitting.items() if reading is None]
        if unfit and (self._are_named or len(unfit) == len(fitting)):
            link = max(unfit, key=lambda each: self._closest(each).answers == self._closest(each).total)
            raise GraphcheckError(
                f"{self._where}: the labels do not fit the output {link.before!r} {shape_text(self._shapes[link])}: "
                f"{self._closest(link).why_not()}; give one class for each row of the data, in its order"
            )
        return (reading.summary(link.before) for link, reading in fitting.items() if reading)

    def _closest(self, link: Link) -> _Reading:
        return self._readings[link][0]
