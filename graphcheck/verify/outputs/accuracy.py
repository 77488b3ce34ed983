"""How close two series of values are, and how much they vary with the inputs, summed over samples."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.ledger import Spread
from graphcheck.verify.measures import dot, finite, masked_in_both, ratio
from graphcheck.verify.options import Budget
from graphcheck.verify.result import Accuracy


class _Variation:
    """How much arrays vary from sample to sample."""

    def __init__(self) -> None:
        # For each shape: the first sample, how many there were, and the sums of their offsets from it and its squares.
        self.by_shape: dict[tuple[int, ...], tuple[Array, int, Array, float]] = {}

    def add(self, values: Array) -> None:
        first, count, sums, squares = self.by_shape.get(values.shape, (values, 0, np.zeros(()), 0.0))
        offsets = np.asarray(values - first)
        self.by_shape[values.shape] = first, count + 1, sums + offsets, squares + dot(offsets, offsets)

    @property
    def rms(self) -> float:
        squares = sum(squares - dot(sums, sums) / count for _, count, sums, squares in self.by_shape.values())
        freedom = sum(first.size * (count - 1) for first, count, _, _ in self.by_shape.values())
        return math.sqrt(max(squares, 0) / freedom) if freedom else 0.0


class Agreement:
    """Only what BEFORE gave a finite number for is counted, and a mask that both models have is no part of the size."""

    def __init__(self, *, labels: bool = False, whole: bool = False, may_resize: bool = False) -> None:
        """`whole` numbers are counted as right or wrong for top-1 agreement, as `labels` are throughout."""
        self._labels, self._whole, self._may_resize = labels, whole or labels, may_resize
        self.count = 0
        self._ours = self._theirs = self._shared = self._errors = 0.0
        self._rows = self._top1 = self._top5 = 0
        self._has_top5 = False
        self._signal, self._noise = _Variation(), _Variation()
        self._last: Array | None = None
        self._neighbours = self._unlike_neighbours = 0
        self._shapes: set[tuple[int, ...]] = set()
        self._entries = self._changed_entries = 0

    def add(self, expected: Array, got: Array) -> None:
        if self._may_resize:
            self._add_list(expected, got)
        if expected.shape != got.shape:
            return
        if self._whole:
            self._add_decisions(expected, got)
        elif expected.ndim and expected.shape[-1] > 1:
            self._add_classes(expected, got)
        counted = np.isfinite(expected)
        counted = counted & ~masked_in_both(expected, got)
        expected, got = (np.where(counted, finite(each), 0).astype(np.float64) for each in (expected, got))
        error = np.asarray(got - expected)
        self.count += int(counted.sum())
        self._ours += dot(expected, expected)
        self._theirs += dot(got, got)
        self._shared += dot(expected, got)
        self._errors += dot(error, error)
        self._signal.add(expected)
        self._noise.add(error)

    def _add_list(self, expected: Array, got: Array) -> None:
        """An entry more or less moves all the others, so labels are compared as sets, and numbers only counted."""
        self._shapes |= {expected.shape, got.shape}
        self._entries += max(expected.size, got.size)
        ours, theirs = (Counter(each.ravel().tolist() if self._labels else ()) for each in (expected, got))
        self._changed_entries += max(abs(expected.size - got.size), (ours - theirs).total(), (theirs - ours).total())

    def _add_decisions(self, expected: Array, got: Array) -> None:
        self._rows += expected.size
        self._top1 += int((expected == got).sum())
        if self._last is not None and self._last.shape == expected.shape:
            self._neighbours += expected.size
            self._unlike_neighbours += int((expected != self._last).sum())
        self._last = expected

    def _add_classes(self, expected: Array, got: Array) -> None:
        rows = ~np.isnan(expected).any(-1) & np.isfinite(expected).any(-1)
        expected, got = expected[rows], np.where(np.isnan(got[rows]), -np.inf, got[rows])
        best = expected.argmax(-1, keepdims=True)
        self._rows += best.size
        self._top1 += int((got.argmax(-1, keepdims=True) == best).sum())
        self._top5 += int(((got > np.take_along_axis(got, best, -1)).sum(-1) < 5).sum())
        self._has_top5 = expected.shape[-1] > 5

    @property
    def is_list(self) -> bool:
        return len(self._shapes) > 1

    @property
    def decisions(self) -> int:
        """How many there were, if it is made of them."""
        return self._entries if self.is_list else self._rows if self._labels else 0

    @property
    def changed(self) -> float:
        """The share of its decisions, also if it has proved to be a list only elsewhere."""
        return (
            ratio(self._changed_entries, self._entries)
            if self._may_resize and (self.is_list or not self._labels)
            else ratio(self._rows - self._top1, self._rows)
        )

    @property
    def size(self) -> float:
        return math.sqrt(self._ours / self.count) if self.count else 0.0

    @property
    def error(self) -> float:
        return math.sqrt(self._errors / self.count) if self.count else 0.0

    def spread(self) -> Spread:
        if not self.decisions:
            return Spread(self.error, self.size, self._noise.rms, self._signal.rms)
        unlike = 1.0 if self.is_list else ratio(self._unlike_neighbours, self._neighbours)
        return Spread(self.changed, 1.0, self.changed, unlike, is_discrete=True)

    def summary(self, output: str) -> Accuracy:
        error = ratio(self.error, self.size)
        lengths = math.sqrt(self._ours) * math.sqrt(self._theirs)
        return Accuracy(
            output,
            error,
            snr_db=-20 * math.log10(error) if error else math.inf,
            cosine=self._shared / lengths if lengths else float(not error),
            top1=self._top1 / self._rows if self._rows else None,
            top5=self._top5 / self._rows if self._has_top5 and self._rows else None,
        )


def _demands(budget: Budget) -> Iterator[tuple[str, str, float]]:
    """Each with the field of `Accuracy` that it limits, and its name."""
    for field, name, limit in (
        ("error", "error", budget.max_error),
        ("snr_db", "signal-to-noise ratio in dB", budget.min_snr_db),
        ("cosine", "cosine similarity", budget.min_cosine),
        ("top1", "top-1 agreement", budget.min_top1),
        ("top5", "top-5 agreement", budget.min_top5),
    ):
        if limit is not None:
            yield field, name, limit


def over_budget(accuracies: Mapping[str, Accuracy | None], budget: Budget) -> Iterator[str]:
    for output, accuracy in accuracies.items():
        for field, name, limit in _demands(budget):
            value = getattr(accuracy, field, None)
            if value is not None and field == "error" and value > limit:
                yield f"the error of {output!r} is {value:.3g}, above the budget of {limit:g}"
            elif value is not None and field != "error" and value < limit:
                yield f"the {name} of {output!r} is {value:.6g}, below the budget of {limit:g}"


def unmeasured(accuracies: Mapping[str, Accuracy | None], budget: Budget) -> tuple[list[str], list[str]]:
    """Why a budget was not measured, and notes of the outputs that a measured one does not apply to."""
    doubts, notes = [], []
    for field, name, _ in _demands(budget):
        lacking = [output for output, each in accuracies.items() if getattr(each, field, None) is None]
        listed, least = ", ".join(map(repr, lacking)), "six" if field == "top5" else "two"
        if blank := [output for output in lacking if accuracies[output] is None]:
            why = "BEFORE gave no finite number for it, or its size changed"
            doubts.append(f"the budget could not be measured on {blank[0]!r}: {why}; mend the data or leave it out")
        elif lacking == list(accuracies):
            doubts.append(
                f"the budget on {name} does not apply to {listed}, which lacks {least} classes; use --max-error"
            )
        elif lacking:
            notes.append(f"the budget on {name} does not apply to {listed}")
    return doubts, notes
