"""Finding float weights that were rounded to evenly spaced values, which nothing in a model declares."""

import numpy as np

from graphcheck.ir import Array, identical
from graphcheck.verify.measures import largest, spread_out
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side

_SMALLEST = 16
_MOST_SPACINGS = 2**16
_FEW_LEVELS, _MOST_BUCKETS = 8, 256
_ROUNDINGS = 4 * float(np.finfo(np.float32).eps)


def _some_levels(values: Array) -> Array:
    return np.array(sorted(set(values.flat[spread_out(values.size, 512)].tolist())))


def lattice_spacing(values: Array) -> float | None:
    """The largest spacing of which all differences are multiples, unless so few values could fit it by chance."""
    if values.dtype != np.float32 or values.size < _SMALLEST:
        return None
    levels = _some_levels(values)
    if len(levels) < 4 or not np.isfinite(levels).all():
        return None
    span = levels[-1] - levels[0]
    slack = _ROUNDINGS * np.abs(levels).max() / span
    positions = (levels[1:-1] - levels[0]) / span
    gap = np.diff(levels).min() / span
    # The two closest values are a whole number of spacings apart, which leaves few counts to try.
    counts = np.arange(max(1, int(1 / (gap + slack))), min(_MOST_SPACINGS, int(0.2 / slack)) + 1, dtype=np.float64)
    for position in positions:
        counts = counts[np.abs(counts * position - np.rint(counts * position)) <= counts * slack]
        if not len(counts):
            return None
    by_chance = counts[0] * (2 * counts[0] * slack) ** len(positions)
    return float(span / counts[0]) if by_chance < POLICY.lattice_by_chance else None


def find_lattices(before: Side, after: Side, *, declared: bool = False) -> dict[str, float]:
    """The spacing of each constant of AFTER that a rounding has put on a lattice. `declared`: the rewrite says so."""
    by_size: dict[int, list[Array]] = {}
    for value in before.stored.values():
        by_size.setdefault(value.size, []).append(value)
    spacings = {}
    for name, value in after.stored.items():
        if value.size < _SMALLEST or (name in before.stored and identical(before.stored[name], value)):
            continue
        sources = [before.stored[name]] if name in before.stored else by_size.get(value.size, [])
        if sources and after.encoding(name) is None and (spacing := _spacing_from(value, sources, declared)):
            spacings[name] = spacing
    return spacings


def _spacing_from(value: Array, sources: list[Array], declared: bool) -> float | None:
    spacing = lattice_spacing(value)
    if spacing and not all(map(lattice_spacing, sources)) and not _was_there(value, sources):
        return spacing
    # A mask that has lost its bias, or a gate that was made hard, is such a rounding too. So only a promise excuses it.
    return _spacing_beside(value, sources, spacing) if declared else None


def _spacing_beside(value: Array, sources: list[Array], spacing: float | None) -> float | None:
    """Where the lattice alone shows nothing, since it has too few values or the source has one too."""
    if value.dtype != np.float32 or not (spacing or len(_some_levels(value)) <= _FEW_LEVELS):
        return None
    alike = [each for each in sources if (each.shape, each.dtype) == (value.shape, value.dtype)]
    if not alike or any(identical(each, value) for each in alike):
        return None
    levels = np.unique(value).astype(np.float64)
    for source in alike if np.isfinite(levels).all() else ():
        found = spacing or _bucket_width(levels, source)
        if found and _is_within_half_a_spacing(value, source, found) and not _is_rescaled_copy(value, source):
            return found
    return None


def _was_there(value: Array, sources: list[Array]) -> bool:
    """Whether it may be only a rearranged or rescaled copy of a constant that was on a lattice already."""
    count = len(np.unique(value))
    return any(lattice_spacing(source) and len(np.unique(source)) == count for source in sources)


def _bucket_width(levels: Array, source: Array) -> float | None:
    """The widest equal parts of the source's range of which the levels are the centres, or are multiples."""
    low, high = float(source.min()), float(source.max())
    if not 0 < high - low < np.inf or len(levels) > _MOST_BUCKETS:
        return None
    slack = _ROUNDINGS * max(-low, high) / (high - low)
    counts = np.arange(1.0, _MOST_BUCKETS + 1)[:, None]
    centres, multiples = counts * (levels - low) / (high - low) - 0.5, counts * levels / (high - low)
    fits = [(np.abs(each - np.rint(each)) <= counts * slack).all(1) for each in (centres, multiples)]
    count = counts[fits[0] | fits[1]].min(initial=np.inf)
    by_chance = count * (2 * count * slack) ** len(levels)
    return float((high - low) / count) if by_chance < POLICY.declared_by_chance else None


def _is_within_half_a_spacing(value: Array, source: Array, spacing: float) -> bool:
    return bool(largest(value - source) <= POLICY.half_spacing * spacing + _ROUNDINGS * largest(source))


def _is_rescaled_copy(value: Array, source: Array) -> bool:
    """A factor or a shift that is slight keeps evenly spaced weights within half a spacing too, and is a fault."""
    if value.min() == value.max():
        return bool(source.min() == source.max())
    line = np.interp(source, (source.min(), source.max()), (value.flat[source.argmin()], value.flat[source.argmax()]))
    return largest(value - line) <= _ROUNDINGS * largest(source)
