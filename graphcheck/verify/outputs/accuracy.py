"""How close two series of values are, and how much they vary with the inputs, summed over samples."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.ledger import Part, Spread
from graphcheck.verify.measures import dot, finite, masked_in_both, other_axes, ratio, unmasked
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Accuracy

_KEPT_ELEMENTS = 2**18


class _Variation:
    """How much arrays vary from sample to sample."""

    def __init__(self) -> None:
        # For each shape: the first sample, how many there were, and the sums of their offsets from it and its squares.
        self._by_shape: dict[tuple[int, ...], tuple[Array, int, Array, float]] = {}
        self._kept = 0
        self._closed = np.zeros(2)

    def add(self, values: Array) -> None:
        self._kept += 0 if values.shape in self._by_shape else values.size
        first, count, sums, squares = self._by_shape.pop(values.shape, (values, 0, np.zeros(()), 0.0))
        offsets = np.asarray(values - first)
        self._by_shape[values.shape] = first, count + 1, sums + offsets, squares + dot(offsets, offsets)
        # Data may have a new shape in every sample, so the sums of those not seen for longest are closed.
        while self._kept > _KEPT_ELEMENTS and len(self._by_shape) > 2:
            oldest = self._by_shape.pop(next(iter(self._by_shape)))
            self._kept -= oldest[0].size
            self._closed += _squares_and_freedom(*oldest)

    @property
    def rms(self) -> float:
        squares, freedom = sum((_squares_and_freedom(*each) for each in self._by_shape.values()), self._closed)
        return math.sqrt(max(squares, 0) / freedom) if freedom else 0.0


def _squares_and_freedom(first: Array, count: int, sums: Array, squares: float) -> Array:
    return np.array([squares - dot(sums, sums) / count, first.size * (count - 1)])


class _Channels:
    """Sums for each channel, so that the quiet ones can be judged apart from those that own the RMS."""

    def __init__(self) -> None:
        # By axis and size: how many values, how many are not zero, and the sums of them, their squares and the errors'.
        self._sums: dict[tuple[int, int], Array] = {}

    def add(self, expected: Array, error: Array) -> None:
        """Any axis may hold them."""
        expected, error = expected[None], error[None]
        terms = (np.ones_like(expected), expected != 0, expected, np.square(expected), np.square(error))
        for axis in range(1, expected.ndim if expected.size else 0):
            sums, key = np.stack([each.sum(other_axes(expected, axis)) for each in terms]), (axis, expected.shape[axis])
            self._sums[key] = self._sums.get(key, 0) + sums

    def quiet(self, size: float) -> tuple[tuple[int, int], Array] | None:
        """Those that are far smaller than the whole, and yet not mostly zero as behind a Relu, or dead."""
        found = []
        for key, (count, nonzero, _, squares, errors) in self._sums.items():
            chosen = (squares < count * (POLICY.quiet * size) ** 2) & (nonzero > count / 2)
            chosen &= squares > count * min(POLICY.dead, POLICY.offset_noise * size) ** 2
            if count.min() >= POLICY.fewest_for_quiet and chosen.any():
                found.append((errors[chosen].sum() / squares[chosen].sum(), (key, chosen)))
        return max(found, key=lambda each: each[0])[1] if found else None

    def spread(self, key: tuple[int, int], chosen: Array) -> Spread:
        if key not in self._sums:
            return Spread(part=Part.QUIET)
        count, _, sums, squares, errors = self._sums[key][:, chosen]
        error, size, variation = (
            math.sqrt(max(each.sum(), 0) / count.sum()) for each in (errors, squares, squares - sums**2 / count)
        )
        return Spread(error, size, error, variation, part=Part.QUIET)


def _shortened(values: Array, others: Array) -> Array:
    """To the length of the others, without the run of them that leaves the rest closest to those."""
    if (extra := len(values) - len(others)) <= 0:
        return values
    gain = np.square(values[:-extra] - others) - np.square(values[extra:] - others)
    at = int(np.concatenate([[0], gain.cumsum()]).argmin())
    return np.concatenate([values[:at], values[at + extra :]])


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


class Agreement:
    """Only what BEFORE gave a finite number for is counted, and a mask that both models have is no part of the size."""

    def __init__(
        self,
        *,
        labels: bool = False,
        whole: bool = False,
        may_resize: bool = False,
        by_channel: bool = False,
        logits: bool = False,
        ranks: bool = True,
    ) -> None:
        """`whole` numbers are counted as right or wrong for top-1 agreement, as `labels` are throughout.

        Other numbers are only ranked for it with `ranks`.
        """
        self._ranks = ranks
        self._labels, self._whole, self._may_resize = labels, whole or labels, may_resize
        self._by_channel = by_channel and not labels
        self.count = 0
        self._ours = self._theirs = self._shared = self._errors = 0.0
        self._rows = self._top1 = self._top5 = 0
        self._has_top5 = False
        self._signal, self._noise = _Variation(), _Variation()
        self._last: Array | None = None
        self._neighbours = self._unlike_neighbours = 0
        self._shapes: set[tuple[int, ...]] = set()
        self._entries = self._changed_entries = 0
        self._channels, self._listed = _Channels(), _Channels()
        self._divergence = 0.0 if logits else None
        self._padded: Agreement | None = None

    def add(self, expected: Array, got: Array, real: Array | None = None) -> None:
        """`real` says which positions along the first two axes are no padding."""
        if self._may_resize:
            self._add_list(expected, got)
        if expected.shape != got.shape:
            return
        if real is None or self._whole or real.shape != expected.shape[:2]:
            expected, error = self._add_numbers(expected, got)
        else:
            if not real.all():
                self._padded = self._padded or Agreement()
                self._padded.add(expected[~real], got[~real])
            error = np.zeros(expected.shape)
            error[real] = self._add_numbers(expected[real], got[real])[1] / math.sqrt(real.mean() or 1)
            expected = unmasked(expected).astype(np.float64)
        self._signal.add(expected)
        self._noise.add(error)

    def _add_numbers(self, expected: Array, got: Array) -> tuple[Array, Array]:
        """Gives the values that were counted, and their errors."""
        if self._whole:
            self._add_decisions(expected, got)
        elif self._ranks and expected.ndim and expected.shape[-1] > 1:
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
        if self._by_channel:
            self._channels.add(expected, error)
        return expected, error

    def _add_list(self, expected: Array, got: Array) -> None:
        """An entry more or less moves all the others, so labels are compared as sets, and numbers in sorted order."""
        self._shapes |= {expected.shape, got.shape}
        self._entries += max(expected.size, got.size)
        ours, theirs = (Counter(each.ravel().tolist() if self._labels else ()) for each in (expected, got))
        self._changed_entries += max(abs(expected.size - got.size), (ours - theirs).total(), (theirs - ours).total())
        if expected.size and got.size and not self._labels:
            wanted, found = (np.sort(unmasked(each).astype(np.float64), axis=None) for each in (expected, got))
            wanted, found = _shortened(wanted, found), _shortened(found, wanted)
            self._listed.add(wanted[:, None], (found - wanted)[:, None])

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
        if self._divergence is not None:
            ours, theirs = map(_log_softmax, (expected, got))
            self._divergence += dot(np.exp(ours), finite(ours - theirs))

    @property
    def is_list(self) -> bool:
        return len(self._shapes) > 1

    def take_for_a_list_like(self, other: "Agreement") -> None:
        """One entry gained and one lost leave the length as it was, so a single sample may not show that it is one."""
        self._shapes |= other._shapes if other.is_list else set()

    @property
    def width(self) -> int:
        """How many of its `decisions` go together, as the coordinates of an entry of a list do."""
        sizes = (set(axis) for axis in zip(*self._shapes, strict=False) if self.is_list)
        return math.prod(min(each) for each in sizes if len(each) == 1) or 1

    @property
    def decisions(self) -> int:
        """How many there were, if it is made of them."""
        return self._entries if self.is_list else self._rows if self._labels else 0

    def changed(self, as_list: bool) -> float:
        """The share of its decisions."""
        return ratio(self._changed_entries, self._entries) if as_list else ratio(self._rows - self._top1, self._rows)

    @property
    def size(self) -> float:
        return math.sqrt(self._ours / self.count) if self.count else 0.0

    @property
    def error(self) -> float:
        return math.sqrt(self._errors / self.count) if self.count else 0.0

    def spreads(self, like: "Agreement | None" = None) -> list[Spread]:
        """Of the whole, and of each part that has to be judged apart. The parts are those that `like` has."""
        like = like or self
        if not like.decisions:
            whole = Spread(self.error, self.size, self._noise.rms, self._signal.rms)
            quiet = like._channels.quiet(like.size)
            padded = [replace((self._padded or Agreement()).spreads()[0], part=Part.PADDED)] if like._padded else []
            return [whole, *([self._channels.spread(*quiet)] if quiet else []), *padded]
        changed = self.changed(like.is_list)
        unlike = 1.0 if like.is_list else ratio(self._unlike_neighbours, self._neighbours)
        whole = Spread(changed, 1.0, changed, unlike, decisions=self.decisions or 1)
        values = replace(self._listed.spread((2, 1), np.array([True])), part=Part.VALUES)
        return [whole, values] if like.is_list and not self._labels else [whole]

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
            divergence=max(self._divergence, 0) / self._rows if self._divergence is not None and self._rows else None,
            padded_error=ratio(self._padded.error, self._padded.size) if self._padded else None,
        )
