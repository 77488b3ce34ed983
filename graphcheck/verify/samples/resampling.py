"""Inputs like the given data: its own values, rearranged so that what makes them typical survives."""

import math
from functools import cached_property

import numpy as np

from graphcheck.ir import Array, Computed, is_float
from graphcheck.verify.samples.domains import Domain, Probe, Rng, Size, channel_axis

_MAX_SETTINGS = 4


class LikeData(Domain):
    """`given` stacks the samples of one input. With `intact`, only whole samples make sense, as for a shape."""

    group = "like the data"

    def __init__(self, given: Array, *, intact: bool = False) -> None:
        self._given = given
        self._intact = intact or not given.size or given.ndim == 1 or bool((given == given.flat[0]).all())

    @property
    def varies(self) -> bool:
        return not self._intact or bool((self._given != self._given[:1]).any())

    def __str__(self) -> str:
        return "the given data and values like it" if self.varies else "as given"

    @staticmethod
    def looks_like_settings(given: Array) -> bool:
        """A single short vector, such as three thresholds, is not a signal to be shuffled."""
        return len(given) == 1 and given.ndim <= 2 and given.size <= _MAX_SETTINGS

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        if self._intact:
            return np.resize(self._given[turn % len(self._given), ...], shape)
        values = self._rearranged(rng, shape)
        if not self._smooth_axes:
            values = np.where(rng.random(shape) < 0.3, self._rearranged(rng, shape), values)
        if not self._continuous:
            return values
        low, high = (np.resize(end, self._broadcastable(shape)) for end in self._extremes)
        # Zeros stay: in sparse data and in padding they are structure.
        nudged = values + (values != 0) * rng.standard_normal(shape) * 0.01 * (high - low)
        return np.asarray(np.clip(nudged, low, high))

    def admits(self, values: Array) -> Computed:
        if self._intact or not self._continuous:
            return super().admits(values)
        low, high = self._extremes
        return (values >= low.max()) & (values <= high.min())

    @cached_property
    def _rows(self) -> Array:
        """The samples joined along their first axis, or stacked if that axis is not a batch."""
        return self._given.reshape(-1, *self._given.shape[2:]) if self._is_batched else self._given

    @cached_property
    def _is_batched(self) -> bool:
        sample = self._given.shape[1:]
        return len(sample) > 1 and not (len(sample) == 3 and channel_axis(sample)) and not _is_smooth(self._given, 1)

    @cached_property
    def _smooth_axes(self) -> list[int]:
        return [axis for axis in range(1, self._rows.ndim) if _is_smooth(self._rows, axis)]

    @cached_property
    def _channels(self) -> int | None:
        """The axis of the rows whose positions mean different things. With a single value for each, none is seen."""
        rows = self._rows
        axis = channel_axis(rows.shape) or rows.ndim - 1
        return axis if rows.size > rows.shape[axis] else None

    @cached_property
    def _continuous(self) -> bool:
        rows = self._rows
        return is_float(rows.dtype) and bool(np.isfinite(rows).all() and (rows != np.rint(rows)).any())

    @cached_property
    def _extremes(self) -> tuple[Array, Array]:
        others = tuple(axis for axis in range(self._rows.ndim) if axis != self._channels)
        return self._rows.min(others).astype(np.float64), self._rows.max(others).astype(np.float64)

    def _broadcastable(self, shape: Size) -> Size:
        channels = None if self._channels is None else self._channels - (not self._is_batched)
        return tuple(size if axis == channels else 1 for axis, size in enumerate(shape))

    def _rearranged(self, rng: Rng, shape: Size) -> Array:
        """Rows picked at random and slid along every axis but that of the channels."""
        wanted = shape if self._is_batched else (1, *shape)
        values = self._rows[rng.integers(len(self._rows), size=wanted[0])]
        for axis, size in enumerate(wanted[1:], 1):
            have = values.shape[axis]
            # Where many rows are given, they vary enough, and each position keeps its own statistics.
            stays = axis == self._channels or (len(self._rows) >= 32 and axis not in self._smooth_axes)
            places = (np.arange(size) + (0 if stays else rng.integers(2 * have))) % (2 * have)
            values = values.take(np.minimum(places, 2 * have - 1 - places), axis)
        return values.reshape(shape)


class WholeRows(Domain):
    """For data that only rises or only falls along each row, as masks and positions do. Mixing would undo that."""

    group = LikeData.group

    def __init__(self, given: Array) -> None:
        self._rows = given.reshape(-1, given.shape[-1])

    @staticmethod
    def suits(given: Array) -> bool:
        if given.ndim < 3 or given.shape[-1] < 4 or not given.size or given.dtype.kind not in "biuf":
            return False
        values = given.astype(np.float64)
        steps = np.diff(values)
        return bool(steps.any() and (values == np.rint(values)).all() and ((steps >= 0).all() or (steps <= 0).all()))

    def __str__(self) -> str:
        return "the given data and its rows in other orders"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        rows = self._rows[rng.integers(len(self._rows), size=math.prod(shape[:-1]))]
        return rows[:, np.minimum(np.arange(math.prod(shape[-1:])), rows.shape[1] - 1)].reshape(shape)


class NearScalar(Domain):
    """For a model whose data is nothing but single numbers, which alone would show no signal."""

    group = LikeData.group

    def __init__(self, value: float) -> None:
        self._value = value

    def __str__(self) -> str:
        return "the given number and down to half of it"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return np.asarray(self._value * rng.uniform(0.5, 1, shape))


def _is_smooth(array: Array, axis: int) -> bool:
    """Whether neighbours along the axis are much closer than values far apart."""
    size = array.shape[axis]
    if size < 8 or array.dtype.kind in "Ob":
        return False
    part = np.moveaxis(array[: max(1, 2**20 // math.prod(array.shape[1:]))], axis, 0).real.astype(np.float64)
    with np.errstate(all="ignore"):
        near, far = np.square(np.diff(part, axis=0)).mean(), 2 * part.var(axis=0).mean()
    return bool(near < 0.3 * far)
