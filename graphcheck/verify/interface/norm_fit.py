"""The offset, scale and texture of an input at which a model's first batch norms see what they saw in training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array
from graphcheck.verify.interface.flow import Flow
from graphcheck.verify.interface.norms import Norm
from graphcheck.verify.measures import other_axes
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.domains import Size, channel_axis
from graphcheck.verify.samples.pictures import Pictures, Texture, textured

_MOST_STEPS = 4
_SETTLED = 0.15
"""A step smaller than this share of the scale ends the search."""
_CLOSE = 0.3
"""Once a texture leaves only this share of the differences between the channels' spreads, no other is tried."""
_LARGE = 30_000
_WHY = "to meet the model's batch-norm statistics"


class Gaps(NamedTuple):
    """How each channel stands to its statistics."""

    means: Array
    """In standard deviations."""
    spreads: Array
    """The logarithm of the ratio of standard deviations."""

    @property
    def size(self) -> float:
        """For a typical channel, once the scale is right."""
        return float(np.median(np.abs(self.means)) + np.median(np.abs(self.spreads - np.median(self.spreads))))


def fit(flow: Flow, norms: Sequence[Norm], shape: Size, feeds: Callable[[Array], Values]) -> Pictures | None:
    """None if no such input explains the statistics. `feeds` gives all of the model's inputs around this one."""
    front = _Front(flow, norms, feeds)
    textures = list(Texture) if channel_axis(shape) is not None else [Texture.WHITE]
    fits = list[tuple[Pictures, Gaps]]()
    try:
        for found in filter(None, (front.fit(shape, each) for each in textures)):
            fits.append(found)
            if front.is_close(found[1]):
                break
    except (GraphcheckError, KeyError):
        return None  # The model fails, which its own runs report, or the batch norm is on a branch that is not taken.
    if not fits:
        return None
    # Another texture has to fit clearly better than the first, so that a near tie does not depend on the machine.
    pictures, gaps = min(fits, key=lambda each: each[1].size * (1 if each is fits[0] else POLICY.other_texture))
    return _in_customary_range(pictures, shape) if front.is_explained(gaps) else None


@dataclass
class _Front:
    flow: Flow
    norms: Sequence[Norm]
    feeds: Callable[[Array], Values]
    start: tuple[float, float] = (0.0, 1.0)
    """The last centre and spread that were found, from which the next texture's are a short step."""

    def __post_init__(self) -> None:
        variance = np.concatenate([each.variance for each in self.norms])
        self._live = np.concatenate([each.variance > 1e-6 * each.variance.max() for each in self.norms])
        self._means = np.concatenate([each.mean for each in self.norms])[self._live]
        self._spreads = np.sqrt(variance[self._live])

    def _gaps(self, inputs: Sequence[Array]) -> Gaps:
        runs = [self.flow.layout.run(self.feeds(each), [norm.operand for norm in self.norms]) for each in inputs]
        means, variances = np.concatenate([_moments(norm, runs) for norm in self.norms], axis=1)[:, self._live]
        return Gaps((means - self._means) / self._spreads, np.log(np.sqrt(variances) / self._spreads + 1e-30))

    def fit(self, shape: Size, texture: Texture) -> tuple[Pictures, Gaps] | None:
        """Newton's method. What comes before a batch norm is nearly always linear, and one step then lands."""
        rng, count = np.random.default_rng(0), 3 if math.prod(shape) > _LARGE else 8
        units = np.stack([textured(rng, shape, texture) for _ in range(count)])
        # So few pictures have a tint and a contrast by chance.
        axis = channel_axis(shape)
        units -= units.mean(None if axis is None else other_axes(units, axis + 1), keepdims=True)
        units /= units.std()
        centre, spread = self.start
        for _ in range(_MOST_STEPS):
            inputs = list(centre + spread * units)
            gaps = self._gaps(inputs)
            slopes = self._gaps([inputs[0] + spread]).means - self._gaps(inputs[:1]).means
            # The last term keeps the offset where it is if the channels do not feel it.
            shift = -float(slopes @ gaps.means / (slopes @ slopes + 1e-4 * np.exp(2 * gaps.spreads).sum()))
            growth = -float(np.median(gaps.spreads))
            if not (math.isfinite(shift) and abs(growth) < 15):
                return None
            is_settled = max(abs(shift), abs(growth)) < _SETTLED
            centre, spread = centre + shift * spread, spread * math.exp(growth)
            if is_settled:
                self.start = centre, spread
                digits = 1 - math.floor(math.log10(spread * 0.5))
                pictures = Pictures(round(centre, digits) + 0.0, round(spread, digits), texture=texture, why=_WHY)
                return pictures, Gaps(gaps.means + shift * slopes, gaps.spreads + growth)
        return None

    def is_close(self, gaps: Gaps) -> bool:
        return _scatter(gaps.spreads) < _CLOSE * _scatter(np.log(self._spreads))

    def is_explained(self, gaps: Gaps) -> bool:
        """Some scale meets even made-up statistics on average. Measured ones are met channel by channel."""
        if gaps.size > POLICY.statistics_gap or gaps.means.size < 3:
            return False
        means = self._means / self._spreads
        pairs = ((gaps.means, means), (gaps.spreads, np.log(self._spreads)))
        return any(_scatter(left) < POLICY.statistics_left * _scatter(whole) for left, whole in pairs)


def _scatter(values: Array) -> float:
    return float(np.abs(values - np.median(values)).mean())


def _moments(norm: Norm, runs: Sequence[Values]) -> Array:
    """The mean and the variance of each channel."""
    parts = [np.moveaxis(run[norm.operand], norm.axis if run[norm.operand].ndim > 1 else 0, -1) for run in runs]
    if any(each.size % norm.mean.size or not each.size for each in parts):
        return np.full((2, norm.mean.size), np.nan)
    rows = np.concatenate([each.reshape(-1, norm.mean.size) for each in parts])
    return np.stack([rows.mean(0, np.float64), rows.var(0, np.float64)])


def _in_customary_range(pictures: Pictures, shape: Size) -> Pictures:
    """Pixels that look like those from 0 to 1 or to 255 are kept in that range."""
    for top in (1, 255) if channel_axis(shape) is not None else ():
        if 0.25 < pictures.centre / top < 0.75 and 0.1 < pictures.spread / top < 0.45:
            return replace(pictures, low=0, high=top, why=f"from 0 to {top}, {_WHY}")
    return pictures
