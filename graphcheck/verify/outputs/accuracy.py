"""How close the outputs are, and how much they vary with the inputs, summed over samples."""

import math

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.measures import dot, finite, ratio
from graphcheck.verify.options import Budget
from graphcheck.verify.result import Accuracy


class _Spread:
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
    def __init__(self) -> None:
        self.count = 0
        self.has_finite = False
        self.discrete = False
        self._ours = self._theirs = self._shared = self._errors = 0.0
        self._rows = self._top1 = self._top5 = 0
        self._has_top5 = False
        self._signal, self._noise = _Spread(), _Spread()

    def add(self, expected: Array, got: Array, *, discrete: bool) -> None:
        self.discrete = discrete
        self.has_finite |= bool(np.isfinite(expected).any())
        expected, got = (
            np.where(np.isfinite(expected), finite(each), 0).astype(np.float64) for each in (expected, got)
        )
        error = np.asarray(got - expected)
        self.count += expected.size
        self._ours += dot(expected, expected)
        self._theirs += dot(got, got)
        self._shared += dot(expected, got)
        self._errors += dot(error, error)
        self._signal.add(expected)
        self._noise.add(error)
        if discrete:
            self._rows += expected.size
            self._top1 += int((expected == got).sum())
        elif expected.ndim and expected.shape[-1] > 1:
            self._add_classes(expected, got)

    def _add_classes(self, expected: Array, got: Array) -> None:
        best = expected.argmax(-1, keepdims=True)
        self._rows += best.size
        self._top1 += int((got.argmax(-1, keepdims=True) == best).sum())
        self._top5 += int(((got > np.take_along_axis(got, best, -1)).sum(-1) < 5).sum())
        self._has_top5 = expected.shape[-1] > 5

    @property
    def size(self) -> float:
        return math.sqrt(self._ours / self.count) if self.count else 0.0

    @property
    def error(self) -> float:
        return math.sqrt(self._errors / self.count) if self.count else 0.0

    @property
    def signal(self) -> float:
        """The RMS by which the output varies from sample to sample."""
        return self._signal.rms

    @property
    def noise(self) -> float:
        """The same of the error."""
        return self._noise.rms

    @property
    def varies(self) -> bool:
        return self.signal > 0 or len(self._signal.by_shape) > 1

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


def over_budget(accuracies: list[Accuracy], budget: Budget) -> list[str]:
    missed = []
    for each in accuracies:
        if budget.max_error is not None and each.error > budget.max_error:
            missed.append(f"the error of {each.output!r} is {each.error:.3g}, above the budget of {budget.max_error:g}")
        for name, value, least in (
            ("signal-to-noise ratio in dB", each.snr_db, budget.min_snr_db),
            ("cosine similarity", each.cosine, budget.min_cosine),
            ("top-1 agreement", each.top1, budget.min_top1),
            ("top-5 agreement", each.top5, budget.min_top5),
        ):
            if least is not None and value is not None and value < least:
                missed.append(f"the {name} of {each.output!r} is {value:.6g}, below the budget of {least:g}")
    return missed
