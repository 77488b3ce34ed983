"""The values that a coarse tensor can take."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphcheck.ir import Array, Quantization
from graphcheck.ir.dtypes import float_limits
from graphcheck.verify.measures import finite, masks, rms

_LONGEST_TABLE = 1024


@dataclass(frozen=True)
class Grid:
    """The spacing of the values, and the range that they are clipped to. All broadcast."""

    step: Array
    low: Array | float = -np.inf
    high: Array | float = np.inf
    slack: float = 0.0
    """How far kernels may shift the whole grid."""
    holds_infinity: bool = False

    @staticmethod
    def of_codes(quantization: Quantization, rank: int, *, dynamic: bool, tabled: bool) -> "Grid":
        """Integer kernels read `tabled` functions from small tables, however many bits the result has."""
        low, high = (-np.inf, np.inf) if dynamic else quantization.limits(rank)
        step = quantization.step(rank)
        if tabled:
            step = step * max(1, (quantization.highest - quantization.lowest) / _LONGEST_TABLE)
        return Grid(step, low, high, quantization.slack and quantization.slack * float(step.max()))

    @staticmethod
    def of_halves(value: Array) -> "Grid":
        kind = float_limits(value.dtype)
        magnitude = np.maximum(np.abs(finite(value.astype(np.float32))), float(kind.smallest_normal))
        return Grid(np.exp2(np.floor(np.log2(magnitude))) * float(kind.eps), holds_infinity=True)

    def after(self, other: "Grid") -> "Grid":
        low, high = np.maximum(self.low, other.low), np.minimum(self.high, other.high)
        both = self.holds_infinity and other.holds_infinity
        return Grid(np.maximum(self.step, other.step), low, high, self.slack + other.slack, both)

    @cached_property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.high).any())

    @cached_property
    def variance(self) -> float:
        """Of the error that rounding to it leaves."""
        return rms(finite(self.step)) ** 2 / 12 + (self.slack / 3) ** 2

    def variance_beside(self, reals: Array) -> float:
        """The same, less that of any masks among the values."""
        masked = masks(finite(reals)) if self.step.size > 1 else None
        return self.variance if masked is None else replace(self, step=np.where(masked, 0, self.step)).variance

    def saturated(self, reals: Array) -> Array:
        """Where the values are at an end of the range. At zero, that is just a Relu."""
        lowest = (reals < self.low + self.step / 2) & (self.low < -self.step / 2)
        return np.asarray(lowest | (reals > self.high - self.step / 2))
