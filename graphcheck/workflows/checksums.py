"""A small record that depends on every element of a tensor, and that rounding noise does not move.

The elements are summed with pseudo-random signs, so that noise cancels even if it is biased, while one wrong element
does not. Each is in two sums, that of its run of neighbours and that of its place in a run, so a swap cannot hide.
"""

import math
from collections.abc import Iterator

import numpy as np

from graphcheck.ir import Array, is_float
from graphcheck.records import record
from graphcheck.workflows.excerpts import MANY, digest_of

_FEWEST_SUMS, _MOST_SUMS = 128, 1024
_SPREAD = 3
"""A sum may move by this many times the root of its squared tolerances. If every element used half of its own
tolerance, Hoeffding's bound would give each sum a chance of 3e-8 to pass that."""
_SHARP, _BLUNT = 0.02, 0.25
"""A sum's tolerance against a typical element: there are more sums until the first, and past the second one wrong
element could hide."""
_SUMMING_ERROR = 1e-14
_LEAST_TOLERANCE = 1e-150
"""The square of a smaller one underflows."""
_LARGEST_TO_SUM = 1e150
_KNEE_QUANTILES = (0, 0.01, 0.1, 0.5, 0.9, 1)


@record
class Checksum:
    digest: str
    """Of what may not move at all: the whole of an exact tensor, or else where its NaNs and infinities are."""
    exact: bool = False
    knee: float = 0
    """Elements are summed as asinh(x / knee), so that a mask of -1e9 does not drown the rest. With 0, as they are."""
    sums: str = ""
    tolerances: str = ""
    """One for each sum, or one for all."""
    bits: str = ""
    """A digest of the whole tensor, if its noise is such that one wrong element could hide in the sums."""

    def __post_init__(self) -> None:
        sums, tolerances = _numbers(self.sums), _numbers(self.tolerances)
        if len(tolerances) not in (1, len(sums)) or not self.knee >= 0:
            raise ValueError("the sums have lost their tolerances")

    @staticmethod
    def of(array: Array, tolerance: Array | None) -> "Checksum":
        """A tensor that an excerpt holds in full gets no sums."""
        rounds = is_float(array.dtype) or array.dtype.kind == "c"
        if tolerance is None or not (rounds or tolerance.any()):
            return Checksum(_whole_digest(array), exact=True)
        if array.size <= MANY:
            return Checksum(_pattern_digest(array))
        values = _finite(array)
        allowed = np.repeat(tolerance.astype(np.float64).ravel(), len(values) // array.size)
        allowed[~np.isfinite(_reals(array))] = 0
        is_uniform = allowed.max() <= 2 * allowed.min() and np.abs(values).max() < _LARGEST_TO_SUM
        knee = _best_knee(values, allowed) if rounds and not is_uniform else 0
        terms, moves = _compressed(values, knee), _moves(values, allowed, knee)
        typical, count = _typical(terms), _FEWEST_SUMS
        while True:
            limits = _limits(terms, moves, count)
            if count >= min(len(terms), _MOST_SUMS) or np.median(limits) <= _SHARP * typical:
                break
            count = min(2 * count, len(terms))
        if limits.max() <= 1.5 * limits.min():
            limits = limits.max(keepdims=True)
        # Rounding the text to a twentieth of the tolerance keeps it short, and a tenth more than makes up for it.
        sums, limits = _sums(terms * _signs(len(terms)), count), 1.1 * limits
        text = " ".join(map(_rounded, sums, np.broadcast_to(limits / 20, sums.shape)))
        blunt = count < len(terms) and limits.max() > _BLUNT * typical
        tolerances = " ".join(f"{each:.2g}" for each in limits)
        return Checksum(_pattern_digest(array), False, knee, text, tolerances, _whole_digest(array) * bool(blunt))

    def move_in(self, array: Array) -> str:
        """How a tensor of the recorded type and shape differs, or nothing if it holds."""
        if self.exact:
            return "" if _whole_digest(array) == self.digest else "some elements changed, and none may"
        if _pattern_digest(array) != self.digest:
            return "its NaNs or infinities are not where they were"
        was = _numbers(self.sums)
        if not len(was):
            return ""
        terms = _compressed(_finite(array), self.knee)
        excess = np.abs(_sums(terms * _signs(len(terms)), len(was)) - was) / _numbers(self.tolerances)
        moved = np.count_nonzero(~(excess <= 1))
        if not moved:
            return ""
        how = f"{moved} of {len(was)} sums moved, by up to {excess.max():.3g} times their tolerance"
        suspicion = np.minimum.reduce([excess[group] for group in _groups(len(terms), len(was))])
        index = np.unravel_index(suspicion.argmax() * array.size // len(terms), array.shape)
        return f"{how}, near {[*map(int, index)]}" if suspicion.max() > 1 else how

    def covers(self, size: int) -> bool:
        """Whether it has as many sums as a tensor of that size, real or complex, could have been given."""
        count = len(self.sums.split())
        if self.exact or size <= MANY:
            return count == 0
        return count in (size, 2 * size) or (count.bit_count() == 1 and _FEWEST_SUMS <= count < 2 * size)

    def may_hide_a_move_in(self, array: Array) -> bool:
        return bool(self.bits) and self.bits != _whole_digest(array)


def _numbers(text: str) -> Array:
    return np.array(list(map(float, text.split())))


def _rounded(number: float, precision: float) -> str:
    digits = math.log10(abs(number) / precision) if precision < abs(number) < math.inf else 0
    return f"{number:.{min(math.ceil(digits) + 1, 17)}g}"


def _reals(array: Array) -> Array:
    """Flat, with a complex number as its two parts."""
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    return np.ascontiguousarray(array, wide).ravel().view(np.float64)


def _finite(array: Array) -> Array:
    return np.nan_to_num(_reals(array), nan=0, posinf=0, neginf=0)


def _whole_digest(array: Array) -> str:
    return digest_of([array.astype(object) if array.dtype.kind in "SU" else array])


def _pattern_digest(array: Array) -> str:
    reals = _reals(array)
    return digest_of(np.packbits(test(reals)) for test in (np.isnan, np.isposinf, np.isneginf))


def _compressed(values: Array, knee: float) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.arcsinh(np.nan_to_num(values / knee))) if knee else values


def _moves(values: Array, allowed: Array, knee: float) -> Array:
    """The most that each term moves within its element's tolerance, which is towards zero."""
    sizes = np.abs(values)
    return np.asarray(_compressed(sizes, knee) - _compressed(sizes - allowed, knee))


def _typical(terms: Array) -> float:
    """The geometric mean, which neither a few huge terms nor many zeros own."""
    sizes = np.abs(terms[terms != 0])
    return float(np.exp(np.log(sizes).mean())) if sizes.size else 1.0


def _best_knee(values: Array, allowed: Array) -> float:
    """That at which a typical element stands out most from the noise of all."""

    def noise(knee: float) -> float:
        return float(np.linalg.norm(_moves(values, allowed, knee))) / _typical(_compressed(values, knee))

    sizes = np.abs(values[values != 0])
    return min((float(f"{each:.1e}") for each in np.quantile(sizes, _KNEE_QUANTILES)), key=noise) if sizes.size else 1.0


def _signs(size: int) -> Array:
    """From SplitMix64's mixing of each index, since NumPy does not promise to keep its random streams."""
    mixed = np.arange(1, size + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.where(mixed >> np.uint64(63), -1.0, 1.0)


def _groups(size: int, count: int) -> Iterator[Array]:
    """Which of `count` sums each element is in, for each way of grouping them."""
    index, half = np.arange(size), count // 2
    if size <= count:
        yield index
    else:
        yield index * half // size
        yield half + index % (count - half)


def _sums(terms: Array, count: int) -> Array:
    return np.asarray(sum(np.bincount(group, terms, count) for group in _groups(len(terms), count)))


def _limits(terms: Array, moves: Array, count: int) -> Array:
    noise = np.minimum(_sums(moves, count), _SPREAD * np.sqrt(_sums(np.square(moves), count)))
    return np.asarray(noise + _SUMMING_ERROR * _sums(np.abs(terms), count) + _LEAST_TOLERANCE)
