"""One matched tensor's error beside its predicted noise, summed over samples, and the tests that compare them."""

import copy
import math
from dataclasses import replace
from functools import reduce

import numpy as np

from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.verify.layers.moments import FEWEST_ROWS, Channels, Line, Moments
from graphcheck.verify.layers.roundings import Roundings, most_slope
from graphcheck.verify.measures import bulk, channel_axes, finite, largest, ratio, rms, spread_out
from graphcheck.verify.noise.grids import Grid
from graphcheck.verify.policy import POLICY

_ROWS_SAMPLED = 64
_SPACINGS_IN_A_SIZE = 32
_LEAST_SIZE = float(np.finfo(np.float32).smallest_normal) / POLICY.offset_noise
"""A runtime may flush a subnormal number to zero. Beside this size, that is float32's own noise."""
_FACTORS = 2 ** np.arange(-20, 0, 0.5)


@record
class Outcome:
    ratio: float
    """Of the worst test. Above 1 fails."""
    test: str
    relative: bool = False
    """Whether it was made with each element in units of its own size."""


def _local_sizes(signal: Array, grid: Grid | None) -> Array | None:
    """The size that each element's noise goes with, if they are uneven: beside a mask, an offset or a loud channel."""
    floor = _SPACINGS_IN_A_SIZE * finite(grid.spacing) if grid else np.zeros(())
    if not signal.size or (top := largest(signal)) <= 4 * POLICY.uneven * float(floor.min()):
        return None
    usual: Array = np.asarray(bulk(signal))
    levels = []
    for axis in (axis for axis in channel_axes(signal) if signal.size >= FEWEST_ROWS * signal.shape[axis]):
        rows = np.moveaxis(signal, axis, -1)
        picked = np.unravel_index(spread_out(rows.size // rows.shape[-1], _ROWS_SAMPLED), rows.shape[:-1])
        ordered = np.sort(np.abs(rows[picked]), axis=0)
        zeros = (ordered == 0).sum(0, keepdims=True)
        # The lower quartile of those that are not zero, which neither a Relu nor a mask moves.
        level = 3 * np.take_along_axis(ordered, np.minimum(zeros + (len(ordered) - zeros) // 4, len(ordered) - 1), 0)
        levels.append(np.where(level > 0, level, usual).reshape(-1, *[1] * (signal.ndim - 1 - axis)))
    typical = np.maximum(reduce(np.maximum, levels), usual / 64) if levels else usual
    if max(top / 4, typical.max(), floor.max()) < POLICY.uneven * max(typical.min(), floor.min()):
        return None
    sizes = np.maximum(np.maximum(np.abs(signal) / 4, typical), floor)
    return np.maximum(sizes, _LEAST_SIZE) if 0 < POLICY.uneven * float(sizes.min()) < float(sizes.max()) else None


class Tally:
    def __init__(self) -> None:
        self._relative: Tally | None = None
        self._unit = 0.0
        """What stands for 1 in that one's smaller elements."""
        self.errors = Moments()
        self._noises: dict[int, Moments] = {}
        self._rounding_squares = 0.0
        self._largest_spacing = self._finest_spacing = 0.0
        self._slack_in_spacings = self._own_slope = 0.0
        self.clipped_squares = self.clamped_squares = self.rough_squares = 0.0
        self.raised = Moments()
        """Its signal is 1 where a range has raised a value to zero, and its error is by how much."""
        self.slack_taken = 0.0
        """The sum of what was left out of the errors, as a shift of the grid that kernels may make."""
        self.clipped_count = self.blurred = 0
        self.saturates = False
        """Whether a probe has reached the end of a range inside the layer."""
        self.limits = (-math.inf, math.inf)
        self.roundings: Roundings | None = None
        """What the layer's own roundings do, if that has been measured."""

    def add(self, signal: Array, error: Array, noise: Array | None, grid: Grid | None, replicate: int) -> None:
        """Samples with the same `replicate` share one dithering of the weights. One with no `noise` had none."""
        self._add(signal, error, noise, grid, replicate)
        if (sizes := _local_sizes(signal, grid)) is not None:
            self._relative = self._relative or Tally()
            self._unit = max(self._unit, float(np.quantile(sizes.flat[spread_out(sizes.size, _ROWS_SAMPLED)], 0.25)))
            local = grid and Grid(
                grid.spacing / sizes, slack=grid.slack / float(sizes.min()), holds_infinity=grid.holds_infinity
            )
            noise = None if noise is None else noise / sizes
            self._relative._add(signal / sizes, error / sizes, noise, local, replicate)

    def _add(self, signal: Array, error: Array, noise: Array | None, grid: Grid | None, replicate: int) -> None:
        self.errors.add(signal, error)
        if noise is not None:
            self._noises.setdefault(replicate, Moments()).add(signal, noise)
        if grid:
            self._rounding_squares += grid.variance * signal.size
            spacing = largest(finite(grid.spacing))
            self._largest_spacing = max(self._largest_spacing, spacing)
            finest = float(np.min(grid.spacing, initial=math.inf))
            self._finest_spacing = min(self._finest_spacing or math.inf, finest)
            # In half precision one rounded constant, such as 1/n, is a factor of its own.
            self._own_slope = max(self._own_slope, ratio(spacing, largest(signal) or np.inf) / 2 * grid.holds_infinity)
            self._slack_in_spacings = max(self._slack_in_spacings, ratio(grid.slack, spacing))

    def add_noise(self, signal: Array, noise: Array, grid: Grid | None, replicate: int) -> None:
        """Another dithering of a sample that was added."""
        if not signal.size:
            return
        self._noises.setdefault(replicate, Moments()).add(signal, noise)
        if self._relative and (sizes := _local_sizes(signal, grid)) is not None:
            self._relative.add_noise(signal / sizes, noise / sizes, None, replicate)

    @property
    def size(self) -> float:
        return math.sqrt(self.errors.signal_squares / self.errors.count)

    @property
    def error(self) -> float:
        return math.sqrt(self.errors.error_squares / self.errors.count)

    @property
    def coarseness(self) -> float:
        """The error as a share of the spread of the result, if that varies. No large neighbour dilutes it."""
        own = self.errors.spread and self.error / self.errors.spread
        return max(own, self._relative.coarseness) if self._relative else own

    @property
    def scales(self) -> tuple[float, float]:
        """The spread of the result and its noise, apart from any mask or large neighbour."""
        # A layer whose weights are all zero gives only its bias.
        own = self.errors.spread if self.errors.spread > POLICY.sum_noise * self.size else self.size, self.noise
        spread, noise = (self._unit * each for each in self._relative.scales) if self._relative else own
        return min(own[0], spread), min(own[1], noise)

    @property
    def loss(self) -> float:
        """The same with the error of its rough sums, which hides no other but does its harm."""
        rough = math.sqrt(self.rough_squares / self.errors.count)
        return self.errors.spread and math.hypot(self.error, rough) / self.errors.spread

    @property
    def clipping(self) -> float:
        return math.sqrt(self.clipped_squares / self.errors.count)

    def is_rectified(self, *, by_channel: bool) -> bool:
        """Whether its range raises so many values to zero that it must have been calibrated behind a Relu."""
        rows = {key: count for key, (_, count) in self.errors.channels.items() if count >= POLICY.fewest_for_quiet}
        shares = (sums[0].max() / rows[key] for key, (sums, _) in self.raised.channels.items() if key in rows)
        in_one = by_channel and max(shares, default=0) > POLICY.rectified_channel
        return bool(in_one or self.raised.signal > POLICY.rectified * self.errors.count)

    def clamping(self, *, with_raised: bool) -> float:
        return math.sqrt(max(self.clamped_squares, with_raised * self.raised.error_squares) / self.errors.count)

    @property
    def noise(self) -> float:
        ditherings = self._noises.values()
        variance = ratio(sum(each.error_squares for each in ditherings), sum(each.count for each in ditherings))
        return math.hypot(math.sqrt(variance + self._rounding_squares / self.errors.count), self._float_noise)

    @property
    def _float_noise(self) -> float:
        return max(POLICY.sum_noise * self.errors.spread, POLICY.offset_noise * self.size)

    def _judge_gain(self, roundings: Roundings | None) -> float:
        """Rounding has little slope against the signal, so a wrong factor shows long before the error is large."""
        return max(self._judge_slope(key, roundings) for key in {None, self.errors.main_channels})

    def _judge_slope(self, key: Channels | None, roundings: Roundings | None) -> float:
        line = self.errors.line(key)
        if not line.spread:
            return 0.0
        by_chance = self._slope_by_chance(key, line, is_seen=roundings is not None)
        own = max(self._slope_of_rounding(key, line, roundings), min(self._own_slope, 2.0**-8))
        return ratio(abs(line.slope), POLICY.bias_margin * by_chance + own + min(self._slack_in_spacings, 3) / 255)

    def _slope_by_chance(self, key: Channels | None, line: Line, *, is_seen: bool) -> float:
        relative = self.noise / line.spread
        dithered = rms(np.array([each.line(key).slope for each in self._noises.values()]))
        if key is None and (channels := self.errors.main_channels):
            # A channel that hardly varies rounds the same way every time, so its values count as one.
            between = 1 - (self.errors.line(channels).spread / line.spread) ** 2
            dithered = max(dithered, relative / 2 * math.sqrt(max(between, 0) / channels[1]))
        elif is_seen and self.errors.count >= POLICY.many_values:
            # Dithering the layer's input can predict several times the noise that is there.
            dithered *= min(1, POLICY.seen_scatter * line.scatter / relative)
        return max(dithered, relative / math.sqrt(self.errors.count))

    def _slope_of_rounding(self, key: Channels | None, line: Line, roundings: Roundings | None) -> float:
        own = most_slope(self.noise / line.spread)
        if roundings:
            # Where large values cancel, the slopes grow just as the scatter does.
            growth = max(1, line.scatter / roundings.scatter) if roundings.scatter else 1
            # Kernels also shift channels, which only the slope within them is free of.
            own = min(own, growth * roundings.slope) if key == self.errors.main_channels else own
            own = max(own, POLICY.seen_factor * roundings.factor, most_slope(self._float_noise / line.spread))
        return own

    def _judge_shift(self, roundings: Roundings) -> float:
        """Of the whole tensor, which the offsets leave out."""
        dithered = rms(np.array([each.error / each.count for each in self._noises.values()]))
        by_chance = max(dithered, self.noise / math.sqrt(self.errors.count))
        own = roundings.shift + self.noise * (POLICY.own_shift + POLICY.coherent * roundings.lean)
        return ratio(abs(self._shift), POLICY.bias_margin * by_chance + own)

    @property
    def _shift(self) -> float:
        return (self.errors.error + self.slack_taken) / self.errors.count

    @property
    def leans(self) -> bool:
        """Whether it would fail if its roundings turned out to have no slope or shift of their own."""
        slight = Roundings(shift=self._slack_in_spacings * self._largest_spacing)
        return self._is_beyond_ties and max(self._judge_gain(slight), self._judge_shift(slight)) > 1

    @property
    def _is_beyond_ties(self) -> bool:
        """Errors of at most half a spacing are rounding, even if the values sit on ties and all round one way."""
        return self.errors.peak > POLICY.half_spacing * self._finest_spacing

    def judge(self, *, sharp: bool) -> Outcome:
        """Unless it is `sharp`, there are no tests for a slope, a shift or offsets, and the others are more lenient."""
        outcomes = self._outcomes(sharp)
        if relative := self._relative:
            # A few small elements may carry all the weight there, so it takes many to be as sure.
            margin = 1 + POLICY.ditherings / relative.errors.count
            tests = (each for each in relative._outcomes(sharp) if each.test in ("size", "gain"))
            outcomes += [Outcome(each.ratio / margin, each.test, relative=True) for each in tests]
        worst = max(outcomes, key=lambda outcome: outcome.ratio)
        return worst if sharp else replace(worst, ratio=worst.ratio / POLICY.probe_margin)

    def smallest_caught(self, least: float = 0.0) -> float:
        """The first factor from `least` on, of some that are planted in the sums, that makes a test fail."""
        planted = copy.copy(self)
        planted._relative = None
        for factor in _FACTORS[least <= _FACTORS]:
            planted.errors = self.errors.planted(float(factor))
            opposite, planted.errors = planted.judge(sharp=True), self.errors.planted(-float(factor))
            if min(opposite.ratio, planted.judge(sharp=True).ratio) > 1:
                return float(factor)
        return 1.0

    def _outcomes(self, sharp: bool) -> list[Outcome]:
        noise = self.noise
        peak = max(*(each.peak for each in self._noises.values()), 3 * noise, self._largest_spacing / 2)
        outcomes = [
            Outcome(ratio(self.error, POLICY.size_margin * noise), "size"),
            Outcome(ratio(self.errors.peak, POLICY.peak_margin * peak), "peak"),
        ]
        if sharp and self._is_beyond_ties:
            outcomes.append(Outcome(self._judge_gain(self.roundings), "gain"))
            outcomes += [Outcome(self._judge_shift(self.roundings), "shift")] if self.roundings else []
            outcomes += map(self._judge_offsets, self.errors.channels)
        return outcomes

    def _judge_offsets(self, key: Channels) -> Outcome:
        offsets = self.errors.offsets(key)
        spread = rms(np.array([each.offsets(key) for each in self._noises.values()]))
        # A channel that hardly varies rounds the same way every time.
        rounding = 1.5 * math.sqrt(self._rounding_squares / self.errors.count)
        allowed = POLICY.bias_margin * spread + rounding + self.noise / 4
        return Outcome(ratio(math.sqrt(np.square(offsets).mean()), allowed), "offsets")

    def fault(self, signal: Array, error: Array, grid: Grid | None, outcome: Outcome) -> Array:
        """The part of one sample's error that made a test fail, without the rounding around it."""
        if outcome.relative and self._relative and (sizes := _local_sizes(signal, grid)) is not None:
            return self._relative.fault(signal / sizes, error / sizes, None, replace(outcome, relative=False)) * sizes
        if self.error > POLICY.size_margin * self.noise:
            return error
        if outcome.test == "shift":
            return np.full(signal.shape, self._shift)
        if outcome.test in ("gain", "offsets"):
            return self.errors.fitted(signal)
        return np.where(np.abs(error) > 2.5 * self.noise, error, 0)
