"""An error beside its signal, as sums over any number of samples."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from graphcheck import cores
from graphcheck.ir import Array
from graphcheck.verify.measures import dot, largest

FEWEST_ROWS = 4
_CANCELLED = 1e-12

Channels = tuple[int, int]
"""An axis and its size."""


def _channel_sums(stack: Array, axis: int) -> Array:
    """Over all axes but that one and the first. A product with ones is several times as fast as a sum."""
    outer, inner = math.prod(stack.shape[1:axis]), math.prod(stack.shape[axis + 1 :])
    rows = stack.reshape(-1, inner) @ np.ones(inner) if inner > 1 else stack
    return np.asarray(np.ones(outer) @ rows.reshape(len(stack), outer, -1))


class Line(NamedTuple):
    """The straight line that fits an error best, against its signal."""

    slope: float
    scatter: float
    """The RMS of the error about it, as a share of the spread."""
    spread: float
    """Of the signal. It is zero if that does not vary."""


@dataclass
class Moments:
    """Sums from which an error's size, its slope against the signal, and its mean in each channel follow."""

    count: float = 0
    signal: float = 0
    signal_squares: float = 0
    error: float = 0
    error_squares: float = 0
    products: float = 0
    peak: float = 0
    channels: dict[Channels, tuple[Array, float]] = field(default_factory=dict)
    """Each channel's sums of the signal and of the error, and how many elements each has had."""

    def add(self, signal: Array, error: Array) -> None:
        self.count += signal.size
        self.peak = max(self.peak, largest(error))
        axes = {1, error.ndim - 1} if error.ndim > 1 and error.size else ()
        added = {axis: np.zeros((2, error.shape[axis])) for axis in axes}
        for part in cores.stretches(error.shape):
            both = np.array([signal[part], error[part]], np.float64)
            signals, errors = both.reshape(2, -1)
            self.signal_squares += float(signals @ signals)
            self.error_squares += float(errors @ errors)
            self.products += float(signals @ errors)
            totals = both.reshape(2, -1)
            for axis, sums in added.items():
                totals = _channel_sums(both, axis + 1)
                sums[:, part[axis] if axis < len(part) else slice(None)] += totals
            self.signal += float(totals[0].sum())
            self.error += float(totals[1].sum())
        for axis, sums in added.items():
            earlier, count = self.channels.get(key := (axis, error.shape[axis]), (0, 0))
            self.channels[key] = earlier + sums, count + error.size / error.shape[axis]

    @property
    def variance(self) -> float:
        return max(self.signal_squares / self.count - (self.signal / self.count) ** 2, 0)

    @property
    def spread(self) -> float:
        """How the signal varies within its channels."""
        between = (dot(sums[0], sums[0]) / count for sums, count in self.channels.values() if count >= FEWEST_ROWS)
        within = (self.signal_squares - max(between, default=0)) / self.count
        return math.sqrt(max(min(within, self.variance), 0))

    def planted(self, factor: float) -> "Moments":
        """As they would be if every value had been too large by that share."""
        return replace(
            self,
            error=self.error + factor * self.signal,
            error_squares=self.error_squares + 2 * factor * self.products + factor**2 * self.signal_squares,
            products=self.products + factor * self.signal_squares,
            peak=abs(factor) * math.sqrt(self.signal_squares / self.count),
            channels={key: (np.array([[1, 0], [factor, 1]]) @ sums, n) for key, (sums, n) in self.channels.items()},
        )

    @property
    def main_channels(self) -> Channels | None:
        """Those whose means differ most, of the ones that every sample has had."""
        between = {
            key: dot(sums[0], sums[0]) / count
            for key, (sums, count) in self.channels.items()
            if count >= FEWEST_ROWS and round(count * key[1]) == self.count
        }
        return max(between, key=between.__getitem__, default=None)

    def line(self, key: Channels | None) -> Line:
        """Within those channels, so that no offset of a channel has a say."""
        whole = np.array([[self.signal], [self.error]]), self.count
        sums, count = self.channels.get(key, whole) if key else whole
        (signals, shared), (_, errors) = (sums @ sums.T / count).tolist()
        signals, shared, errors = self.signal_squares - signals, self.products - shared, self.error_squares - errors
        if signals <= _CANCELLED * self.signal_squares:
            return Line(0.0, 0.0, 0.0)
        slope = shared / signals
        return Line(slope, math.sqrt(max(errors / signals - slope**2, 0)), math.sqrt(signals / self.count))

    def offsets(self, key: Channels) -> Array:
        (_, sums), count = self.channels.get(key, (np.zeros((2, key[1])), 1))
        return np.asarray((sums - sums.mean()) / count)

    def fitted(self, signal: Array) -> Array:
        """The error as one slope against the signal and an offset for each channel, as wrong weights or biases give."""
        keys = [(axis, size) for axis, size in self.channels if signal.shape[axis : axis + 1] == (size,)]
        if not keys:
            return np.asarray(self.line(None).slope * (signal - self.signal / self.count) + self.error / self.count)
        key = max(keys, key=lambda each: float(self.offsets(each).std()))
        sums, count = self.channels[key]
        signals, errors = (sums / count).reshape(2, -1, *[1] * (signal.ndim - 1 - key[0]))
        return np.asarray(self.line(key).slope * (signal - signals) + errors)
