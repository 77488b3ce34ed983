"""The user's data, whole and in small portions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np

from graphcheck.errors import InvalidModelError
from graphcheck.ir import Array
from graphcheck.verify.measures import distance
from graphcheck.verify.samples.plan import Sample, given_sample
from graphcheck.verify.trial import Sides, Trial

_SAME = 1e-3
_MOST_PUT_FIRST = 4


class Portions:
    """A *row* is one example of a batch, or a whole sample where the models cannot take its examples apart."""

    def __init__(self, sides: Sides, seed: int) -> None:
        self._sides, self._seed = sides, seed
        self._interface = sides.pairing.interface
        first = self._interface.given[0]
        fed = [link for link in sides.pairing.inputs if link.before in first] or list(sides.pairing.inputs)
        self.gauge = max(fed, key=lambda link: np.size(first.get(link.before, 0)))
        """The input by which amounts of data are measured."""
        self._is_batched = self._rows_are_apart(self._sample(0))
        shapes = [sample.values[self.gauge.before].shape for sample in self.samples()]
        self.elements = sum(int(np.prod(shape)) for shape in shapes)
        counts = [shape[0] if self._is_batched else 1 for shape in shapes]
        self._starts = np.cumsum([0, *counts])
        self.rows = int(self._starts[-1])
        # Data is often sorted by class.
        self._order = np.random.default_rng(seed % 2**64).permutation(self.rows)

    def _sample(self, index: int) -> Sample:
        return given_sample(self._interface, self._seed, index)

    def samples(self) -> Iterator[Sample]:
        return map(self._sample, range(len(self._interface.given)))

    def put_first(self, marked: Mapping[int, Array]) -> None:
        """For some samples, which of their first axis are to be in every portion that starts at the beginning."""
        rows = [
            self._starts[index] + row
            for index, mark in marked.items()
            for row in (np.flatnonzero(mark) if self._starts[index + 1] - self._starts[index] == len(mark) else [0])
        ]
        first = np.isin(self._order, rows[:_MOST_PUT_FIRST])
        self._order = np.concatenate([self._order[first], self._order[~first]])

    def some(self, count: int, *, skip: int = 0, at_once: int) -> Iterator[Trial]:
        """That many rows, prepared and not run. They are others than the first `skip`, as far as the data goes."""
        rows = np.sort(self._order.take(range(skip, skip + min(count, self.rows)), mode="wrap"))
        for index, group in groupby(rows.tolist(), lambda row: int(np.searchsorted(self._starts, row, "right")) - 1):
            sample, own = self._sample(index), list(group)
            for start in range(0, len(own), at_once):
                taken = [row - int(self._starts[index]) for row in own[start : start + at_once]]
                part = _rows_of(sample, taken) if self._is_batched else sample
                yield self._sides.prepare(replace(part, index=own[start]))

    def _rows_are_apart(self, sample: Sample) -> bool:
        """Whether the first axis of every input is free, and BEFORE answers a row alike alone and beside another."""
        sides, sizes = self._sides, {value.shape[:1] for value in sample.values.values() if value.ndim}
        shapes = [sides.before.static(name).shape for name in sides.before.inputs]
        shapes += [sides.after.static(name).shape for name in sides.after.inputs]
        if len(sizes) != 1 or min(sizes) < (2,) or any(shape and shape[0] is not None for shape in shapes):
            return False
        before, feeds = sides.before, (sides.prepare(_rows_of(sample, rows)).before_feeds for rows in ([1], [0, 1]))
        try:
            alone, together = (before.run(each, before.outputs) for each in feeds)
        except InvalidModelError:
            return False
        pairs = [(before.reals(name, alone), before.reals(name, together)) for name in alone if name in together]
        return all(
            both.ndim
            and one.shape == both[1:].shape
            and (np.allclose(one, both[1:]) or distance(one, both[1:]) < _SAME)
            for one, both in pairs
        )


def _rows_of(sample: Sample, rows: list[int]) -> Sample:
    return replace(sample, values={name: each[rows] if each.ndim else each for name, each in sample.values.items()})
