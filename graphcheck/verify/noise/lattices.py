"""Finding float weights that were rounded to evenly spaced values, which nothing in a model declares."""

import numpy as np

from graphcheck.ir import Array, identical
from graphcheck.verify.measures import spread_out
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side

_SMALLEST = 16
_MOST_STEPS = 2**16


def lattice_step(values: Array) -> float | None:
    """The largest step of which all differences are multiples, unless so few values could fit it by chance."""
    if values.dtype != np.float32 or values.size < _SMALLEST:
        return None
    levels = np.array(sorted(set(values.flat[spread_out(values.size, 512)].tolist())))
    if len(levels) < 4 or not np.isfinite(levels).all():
        return None
    span = levels[-1] - levels[0]
    slack = 4 * np.finfo(np.float32).eps * np.abs(levels).max() / span
    positions = (levels[1:-1] - levels[0]) / span
    gap = np.diff(levels).min() / span
    # The two closest values are a whole number of steps apart, which leaves few counts to try.
    counts = np.arange(max(1, int(1 / (gap + slack))), min(_MOST_STEPS, int(0.2 / slack)) + 1, dtype=np.float64)
    for position in positions:
        counts = counts[np.abs(counts * position - np.rint(counts * position)) <= counts * slack]
        if not len(counts):
            return None
    by_chance = counts[0] * (2 * counts[0] * slack) ** len(positions)
    return float(span / counts[0]) if by_chance < POLICY.lattice_by_chance else None


def find_lattices(before: Side, after: Side) -> dict[str, float]:
    """The step of each constant that is on a lattice in AFTER, while no constant of its size is in BEFORE."""
    by_size: dict[int, list[Array]] = {}
    for value in before.stored.values():
        by_size.setdefault(value.size, []).append(value)
    steps = {}
    for name, value in after.stored.items():
        if value.size < _SMALLEST or (name in before.stored and identical(before.stored[name], value)):
            continue
        if after.encoding(name) is None and (step := lattice_step(value)):
            sources = [before.stored[name]] if name in before.stored else by_size.get(value.size, [])
            if sources and not all(map(lattice_step, sources)) and not _was_there(value, sources):
                steps[name] = step
    return steps


def _was_there(value: Array, sources: list[Array]) -> bool:
    """Whether it is only a rearranged or rescaled copy of a constant that was on a lattice already."""
    count = len(np.unique(value))
    return any(lattice_step(source) and len(np.unique(source)) == count for source in sources)
