"""One matched tensor's error beside its predicted noise, summed over samples, and the tests that compare them."""

import math
from dataclasses import dataclass, field

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.measures import dot, finite, largest, ratio
from graphcheck.verify.side import Grid

SIZE_MARGIN = 3.0
"""The RMS error of a layer may be this many times its predicted noise."""
_PEAK_MARGIN = 4.0
_BIAS_MARGIN = 4.0
_FLOAT_NOISE = 2.0**-16
"""Relative noise that covers float32 sums of thousands of terms."""


@dataclass
class _Moments:
    """Sums from which an error's size, its slope against the signal, and its mean in each channel follow."""

    count: float = 0
    signal: float = 0
    signal_squares: float = 0
    error: float = 0
    error_squares: float = 0
    products: float = 0
    peak: float = 0
    channels: dict[tuple[int, int], tuple[Array, float]] = field(default_factory=dict)
    """By axis and size: each channel's sums of the signal and of the error, and how many elements each has had."""

    def add(self, signal: Array, error: Array) -> None:
        self.count += signal.size
        self.signal += float(signal.sum(dtype=np.float64))
        self.signal_squares += dot(signal, signal)
        self.error += float(error.sum(dtype=np.float64))
        self.error_squares += dot(error, error)
        self.products += dot(signal, error)
        self.peak = max(self.peak, largest(error))
        for axis in {1, error.ndim - 1} if error.ndim > 1 and error.size else ():
            key = (axis, error.shape[axis])
            sums, count = self.channels.get(key, (np.zeros(()), 0))
            others = tuple(each for each in range(error.ndim) if each != axis)
            added = np.stack([each.sum(others, dtype=np.float64) for each in (signal, error)])
            self.channels[key] = sums + added, count + error.size / error.shape[axis]

    @property
    def variance(self) -> float:
        return max(self.signal_squares / self.count - (self.signal / self.count) ** 2, 0)

    @property
    def gain(self) -> float:
        covariance = self.products / self.count - self.signal * self.error / self.count**2
        return covariance / self.variance if self.variance else 0.0

    def offsets(self, key: tuple[int, int]) -> Array:
        (_, sums), count = self.channels.get(key, (np.zeros((2, key[1])), 1))
        return np.asarray((sums - sums.mean()) / count)

    def fitted(self, signal: Array) -> Array:
        """The error as one slope against the signal and an offset for each channel, as wrong weights or biases give."""
        keys = [(axis, size) for axis, size in self.channels if signal.shape[axis : axis + 1] == (size,)]
        if not keys:
            return np.asarray(self.gain * (signal - self.signal / self.count) + self.error / self.count)
        key = max(keys, key=lambda each: float(self.offsets(each).std()))
        sums, count = self.channels[key]
        signals, errors = (sums / count).reshape(2, -1, *[1] * (signal.ndim - 1 - key[0]))
        within = self.signal_squares - count * dot(signals, signals)
        slope = (self.products - count * dot(signals, errors)) / within if within > 0 else 0
        return np.asarray(slope * (signal - signals) + errors)


@dataclass(frozen=True)
class Outcome:
    ratio: float
    """Of the worst test. Above 1 fails."""
    test: str


class Tally:
    def __init__(self) -> None:
        self.errors = _Moments()
        self._noises: dict[int, _Moments] = {}
        self._further_noise = _Moments()
        self._rounding_squares = 0.0
        self._largest_step = self._finest_step = 0.0
        self._slack_in_steps = 0.0
        self.clipped_squares = 0.0
        self.clipped_count = 0
        self.limits = (-math.inf, math.inf)

    def add(self, signal: Array, error: Array, noise: Array, grid: Grid | None, replicate: int) -> None:
        """Samples with the same `replicate` share one dithering of the weights."""
        self.errors.add(signal, error)
        self._noises.setdefault(replicate, _Moments()).add(signal, noise)
        if grid:
            self._rounding_squares += grid.variance * signal.size
            step = largest(finite(grid.step))
            self._largest_step = max(self._largest_step, step)
            finest = float(np.min(grid.step, initial=math.inf))
            self._finest_step = min(self._finest_step or math.inf, finest)
            self._slack_in_steps = max(self._slack_in_steps, ratio(grid.slack, step))

    def add_noise(self, noise: Array) -> None:
        """Another dithering of a sample that was added. It only makes the size of the noise better known."""
        self._further_noise.add(noise, noise)

    @property
    def size(self) -> float:
        return math.sqrt(self.errors.signal_squares / self.errors.count)

    @property
    def error(self) -> float:
        return math.sqrt(self.errors.error_squares / self.errors.count)

    @property
    def clipping(self) -> float:
        return math.sqrt(self.clipped_squares / self.errors.count)

    @property
    def noise(self) -> float:
        ditherings = [*self._noises.values(), self._further_noise]
        variance = sum(each.error_squares for each in ditherings) / sum(each.count for each in ditherings)
        return math.hypot(math.sqrt(variance + self._rounding_squares / self.errors.count), _FLOAT_NOISE * self.size)

    @property
    def gain_allowed(self) -> float:
        """Rounding has little slope against the signal, so a wrong factor shows long before the error is large."""
        relative = ratio(self.noise, math.sqrt(self.errors.variance))
        spread = math.sqrt(np.mean([each.gain**2 for each in self._noises.values()]))
        by_chance = max(spread, relative / math.sqrt(self.errors.count))
        return _BIAS_MARGIN * by_chance + relative / 4 + 2 * relative**2 + min(self._slack_in_steps, 3) / 255

    def judge(self, *, sharp: bool) -> Outcome:
        """The tests for a slope and for offsets need many samples, and are only made if `sharp`."""
        noise = self.noise
        peak = max(*(each.peak for each in self._noises.values()), 3 * noise, self._largest_step / 2)
        outcomes = [
            Outcome(ratio(self.error, SIZE_MARGIN * noise), "size"),
            Outcome(ratio(self.errors.peak, _PEAK_MARGIN * peak), "peak"),
        ]
        # Errors of at most half a step are rounding, even if the values sit on ties and all round one way.
        if sharp and self.errors.peak > 0.51 * self._finest_step:
            outcomes.append(Outcome(ratio(abs(self.errors.gain), self.gain_allowed), "gain"))
            outcomes += map(self._judge_offsets, self.errors.channels)
        return max(outcomes, key=lambda outcome: outcome.ratio)

    def _judge_offsets(self, key: tuple[int, int]) -> Outcome:
        offsets = self.errors.offsets(key)
        spread = math.sqrt(np.mean([np.square(each.offsets(key)).mean() for each in self._noises.values()]))
        if (further := self._further_noise).count:
            spread = max(spread, math.sqrt(further.error_squares / further.count / self.errors.channels[key][1]))
        # A channel that hardly varies rounds the same way every time.
        rounding = 1.5 * math.sqrt(self._rounding_squares / self.errors.count)
        allowed = _BIAS_MARGIN * spread + rounding + self.noise / 4
        return Outcome(ratio(math.sqrt(np.square(offsets).mean()), allowed), "offsets")

    def fault(self, signal: Array, error: Array, outcome: Outcome) -> Array:
        """The part of one sample's error that made a test fail, without the rounding around it."""
        if outcome.test in ("gain", "offsets"):
            return self.errors.fitted(signal)
        return np.where(np.abs(error) > 2.5 * self.noise, error, 0)
