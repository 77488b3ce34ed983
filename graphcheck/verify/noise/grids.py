"""The values that a coarse tensor can take."""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from graphcheck import working
from graphcheck.ir import Array, Quantization
from graphcheck.ir.dtypes import float_limits
from graphcheck.records import record
from graphcheck.verify.measures import finite, masks, rms

_LONGEST_TABLE = 1024
_EXPONENT = np.uint32(0x7F800000)


@record
class Grid:
    """The spacing of the values, and the range that they are clipped to. All broadcast."""

    spacing: Array
    low: Array | float = -np.inf
    high: Array | float = np.inf
    slack: float = 0.0
    """How far kernels may shift the whole grid."""
    holds_infinity: bool = False
    outward: tuple[float, float] = (0.0, 0.0)
    """How far a kernel may push negative and positive values away from zero, on average."""

    @staticmethod
    def of_codes(quantization: Quantization, codes: Array, *, dynamic: bool, tabled: bool) -> "Grid":
        """Integer kernels read `tabled` functions from small tables, however many bits the result has."""
        low, high = (-np.inf, np.inf) if dynamic else quantization.limits(codes.ndim)
        spacing = quantization.spacing(codes.ndim)
        if quantization.levels is not None:
            spacing = spacing * quantization.gaps(codes)
        if tabled:
            spacing = spacing * max(1, quantization.spacings_in_all / _LONGEST_TABLE)
        slack, down, up = (
            spacings and spacings * float(spacing.max()) for spacings in (quantization.slack, *quantization.outward)
        )
        return Grid(spacing, low, high, slack, outward=(down, up))

    @staticmethod
    def of_halves(value: Array) -> "Grid":
        return Grid(
            working.keep(np.asarray(_spacings_of(value.dtype).take(value.view(np.uint16), mode="wrap"))),
            holds_infinity=True,
        )

    def after(self, other: "Grid") -> "Grid":
        low, high = np.maximum(self.low, other.low), np.minimum(self.high, other.high)
        both = self.holds_infinity and other.holds_infinity
        outward = self.outward[0] + other.outward[0], self.outward[1] + other.outward[1]
        return Grid(np.maximum(self.spacing, other.spacing), low, high, self.slack + other.slack, both, outward)

    @cached_property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.high).any())

    @property
    def starts_at_zero(self) -> Array:
        return np.asarray(np.abs(self.low) < self.spacing / 2)

    @cached_property
    def variance(self) -> float:
        """Of the error that rounding to it leaves."""
        return rms(finite(self.spacing)) ** 2 / 12 + (self.slack / 3) ** 2

    def variance_beside(self, reals: Array) -> float:
        """The same, less that of any masks among the values."""
        masked = masks(finite(reals)) if self.spacing.size > 1 else None
        return self.variance if masked is None else replace(self, spacing=np.where(masked, 0, self.spacing)).variance

    def saturated(self, reals: Array) -> Array:
        """Where the values are at an end of the range. At zero, that is just a Relu."""
        lowest = (reals < self.low + self.spacing / 2) & (self.low < -self.spacing / 2)
        return np.asarray(lowest | (reals > self.high - self.spacing / 2))


@cache
def _spacings_of(half: np.dtype[np.generic]) -> Array:
    """For each of its bit patterns."""
    kind, values = float_limits(half), np.arange(2**16, dtype=np.uint16).view(half).astype(np.float32)
    magnitude = np.maximum(np.abs(finite(values)), float(kind.smallest_normal))
    return np.asarray((magnitude.view(np.uint32) & _EXPONENT).view(np.float32) * float(kind.eps))
