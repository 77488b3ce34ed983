"""A few elements of a tensor, as a baseline keeps them."""

import hashlib
import math
import re
from collections.abc import Iterable

import numpy as np

from graphcheck.ir import Array, DType, shape_text
from graphcheck.records import record

FEW, MANY = 8, 128
"""An excerpt holds one of these many elements, or all of a smaller tensor."""


def digest_of(parts: Iterable[object]) -> str:
    digest = hashlib.blake2s(digest_size=4)
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr(part.tolist()).encode() if part.dtype.hasobject else part.tobytes())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()


def _type_of(array: Array) -> str:
    return f"{DType.of(array.dtype)}{shape_text(array.shape)}"


def _positions(size: int, count: int) -> Array:
    """They do not line up with any axis. Stored baselines depend on them."""
    return np.arange(size) if size <= count else np.arange(count) * 2_654_435_761 % size


def _words(array: Array, count: int) -> list[str]:
    kept = array.ravel()[_positions(array.size, count)]
    if kept.dtype.kind in "OSU":
        kept = np.array([int(digest_of([item]), 16) for item in kept])
    return list(map(str, kept if kept.dtype.kind in "fciu" else kept.astype(np.float32)))


def _numbers(words: Iterable[str]) -> Array:
    return np.array(list(map(complex, words)), complex)


@record
class Excerpt:
    """Its numbers are text, which holds infinities and keeps a list on one line."""

    tensor: str
    sample: int
    type: str
    values: str
    tolerances: str

    def __post_init__(self) -> None:
        values, tolerances = (_numbers(text.split()) for text in (self.values, self.tolerances))
        if len(values) != len(tolerances) or len(values) not in (min(self.size, FEW), min(self.size, MANY)):
            raise ValueError("the excerpt has lost values")

    @property
    def size(self) -> int:
        """Of the whole tensor."""
        return math.prod(map(int, re.findall(r"\d+", self.type.partition("[")[2])))

    @staticmethod
    def of(tensor: str, sample: int, array: Array, tolerance: Array | None, count: int) -> "Excerpt":
        positions = _positions(array.size, count)
        allowed = np.zeros(len(positions)) if tolerance is None else np.ravel(tolerance)[positions]
        tolerances = " ".join(f"{each:.2g}" for each in allowed)
        return Excerpt(tensor, sample, _type_of(array), " ".join(_words(array, count)), tolerances)

    def move_in(self, array: Array) -> str:
        """How the tensor differs from this record of it, or nothing if it holds."""
        if _type_of(array) != self.type:
            return f"it was {self.type} and is {_type_of(array)}"
        old, limits = self.values.split(), self.tolerances.split()
        new = _words(array, len(old))
        was, now, allowed = map(_numbers, (old, new, limits))
        with np.errstate(all="ignore"):
            same = (was == now) | (np.isnan(was) & np.isnan(now))
            excess = np.where(same, 0, np.nan_to_num(np.abs(now - was) / allowed.real, nan=np.inf))
        if not (excess > 1).any():
            return ""
        at = int(excess.argmax())
        return (
            f"{(excess > 1).sum()} of {len(was)} recorded values moved; "
            f"the worst was {old[at]} and is {new[at]}, with a tolerance of {limits[at]}"
        )
