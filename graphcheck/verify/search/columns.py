"""Setting a tensor inside a model to chosen values, where its columns follow from the inputs' by scaling and adding."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.verify.measures import as_numbers
from graphcheck.verify.search.aim import Target
from graphcheck.verify.search.hunt import Hunt
from graphcheck.verify.search.space import Point, Space

_FEWEST_ROWS, _MOST_ROWS = 12, 256
_WIDEST, _WIDEST_MIX = 2048, 48
_MOST_DRAWS = 24
_ALIKE = 0.9999
_EXACT = 1e-9

Cut = tuple[int, ...]
"""The axes that tell the columns of a tensor apart. The others tell its rows apart."""


def _table(value: Array, cut: Cut) -> Array:
    width = math.prod(value.shape[axis] for axis in cut)
    return np.moveaxis(value, cut, range(-len(cut), 0)).reshape(value.size // max(width, 1), width)


def _untable(table: Array, like: Array, cut: Cut) -> Array:
    last = range(-len(cut), 0)
    return np.moveaxis(table.reshape(np.moveaxis(like, cut, last).shape), last, cut)


def _cuts(value: Array) -> list[Cut]:
    axes = range(value.ndim)
    return list(dict.fromkeys([(), *((axis,) for axis in reversed(axes)), tuple(axes[1:]), tuple(axes)]))


@record
class Columns:
    """The tensor's rows are `rows @ weights + offsets`, in the columns that are `known`."""

    space: Space
    cuts: Mapping[str, Cut]
    weights: Array
    offsets: Array
    known: Array

    @property
    def input(self) -> str:
        return next(iter(self.cuts))

    def rows(self, point: Point) -> Array:
        return np.concatenate([as_numbers(_table(point[name], cut)) for name, cut in self.cuts.items()], 1, dtype=float)

    def count(self, point: Point) -> int:
        """Of its rows. Zero if the inputs no longer have the same number."""
        counts = {len(_table(point[name], cut)) for name, cut in self.cuts.items()}
        return counts.pop() if len(counts) == 1 else 0

    def is_copy(self, column: int) -> bool:
        return (
            not self.offsets[column] and np.count_nonzero(self.weights[:, column]) == self.weights[:, column].sum() == 1
        )

    def aimed(self, point: Point, wanted: Array, where: Array, *, are_valid: bool = False) -> Point:
        """A NaN is only put into an input that nothing bounds. Values that `are_valid` yield only to the user."""
        rows, where = self.rows(point), where & self.known
        changed = np.zeros(rows.shape, bool)
        is_plain = np.count_nonzero(self.weights, axis=0) == 1
        if (mixed := where.any(0) & ~is_plain).any():
            fitted = where.any(0)
            missing = np.where(where & np.isfinite(wanted), wanted - rows @ self.weights - self.offsets, 0)
            rows = rows + missing[:, fitted] @ np.linalg.pinv(self.weights[:, fitted])
            changed[:, self.weights[:, mixed].any(1)] = True
        for column in np.flatnonzero(where.any(0) & is_plain):
            source, chosen = int(np.abs(self.weights[:, column]).argmax()), where[:, column]
            rows[chosen, source] = (wanted[chosen, column] - self.offsets[column]) / self.weights[source, column]
            changed[chosen, source] = True
        return point | dict(self._inputs(point, rows, changed, are_valid))

    def _inputs(self, point: Point, rows: Array, changed: Array, are_valid: bool) -> Iterator[tuple[str, Array]]:
        start, space = 0, self.space
        for name, cut in self.cuts.items():
            old, own = point[name], slice(start, start := start + _table(point[name], cut).shape[1])
            wanted, where = (_untable(each[:, own], old, cut) for each in (rows, changed))
            value = space.put(
                name, old, wanted, where & np.isfinite(wanted), insist=are_valid and not space.specs[name].stated
            )
            takes_gaps = space.is_unbounded(name) and not space.is_whole(name)
            yield name, space.put(name, value, wanted, where & ~np.isfinite(wanted) & takes_gaps, insist=True)


class Tracer:
    """Finds the columns of some tensors of one model, from a few ordinary runs."""

    def __init__(self, hunt: Hunt, target: Target, tensors: Sequence[str]) -> None:
        self._hunt, self._target, self._tensors = hunt, target, tensors
        self._runs: list[tuple[Point, Mapping[str, Array]]] = []

    def _draws(self, count: int, tensor: str) -> list[tuple[Point, Array]]:
        while len(self._runs) < min(count, _MOST_DRAWS):
            point = self._hunt.space.draw()
            self._runs.append((point, self._hunt.peek(self._target, point, self._tensors) or {}))
        runs = [(point, self._target.side.reals(tensor, values)) for point, values in self._runs if tensor in values]
        return [(point, value) for point, value in runs if value.shape == runs[0][1].shape]

    def columns(self, tensor: str, *, last_axis: bool = False) -> Columns | None:
        """With `last_axis`, the columns are those that the tensor's reader takes for such."""
        for point, value in self._draws(1, tensor)[:1]:
            found = (
                self._fit(tensor, cut, cuts)
                for cut in ([(value.ndim - 1,)] if last_axis and value.ndim else _cuts(value))
                for cuts in self._layouts(point, len(_table(value, cut)))
            )
            return next((each for each in found if each and each.known.any()), None)
        return None

    def _layouts(self, point: Point, rows: int) -> Iterator[dict[str, Cut]]:
        """The ways to see the inputs as that many rows, whose width stays the same at other sizes."""
        free = {slot for symbol in self._hunt.space.symbols for slot in symbol.slots}
        options = {
            name: [
                cut
                for cut in _cuts(point[name])
                if len(_table(point[name], cut)) == rows and free.isdisjoint((name, axis) for axis in cut)
            ]
            for name in self._hunt.space.numeric
        }
        for choice in range(min(3, max(map(len, options.values()), default=0))):
            yield {name: cuts[min(choice, len(cuts) - 1)] for name, cuts in options.items() if cuts}

    def _fit(self, tensor: str, cut: Cut, cuts: Mapping[str, Cut]) -> Columns | None:
        blank = Columns(self._hunt.space, cuts, *[np.zeros(0)] * 3)
        count, width = blank.rows(self._runs[0][0]).shape
        if not count or width > _WIDEST:
            return None
        draws = self._draws(math.ceil((_FEWEST_ROWS + width * (width <= _WIDEST_MIX)) / count), tensor)
        sources = np.concatenate([blank.rows(point) for point, _ in draws])[:_MOST_ROWS]
        results = np.concatenate([_table(value, cut) for _, value in draws])[:_MOST_ROWS].astype(np.float64)
        usable = np.isfinite(sources).all(1) & np.isfinite(results).all(1)
        if usable.sum() < _FEWEST_ROWS // 2 or results.shape[1] > _WIDEST:
            return None
        return Columns(blank.space, cuts, *_linear_map(sources[usable], results[usable]))


def _linear_map(sources: Array, results: Array) -> tuple[Array, Array, Array]:
    ours, theirs = sources - sources.mean(0), results - results.mean(0)
    sizes, products, columns = np.square(ours).sum(0), ours.T @ theirs, np.arange(results.shape[1])
    likeness = np.nan_to_num(np.abs(products) / np.sqrt(np.outer(sizes, np.square(theirs).sum(0))), posinf=0)
    best = likeness.argmax(0)
    known, weights = likeness[best, columns] > _ALIKE, np.zeros(products.shape)
    weights[best[known], columns[known]] = products[best, columns][known] / sizes[best[known]]
    if not known.all() and len(sources) >= sources.shape[1] + _FEWEST_ROWS // 2:
        mix = np.linalg.lstsq(ours, theirs, rcond=None)[0]
        fits = ~known & (np.square(ours @ mix - theirs).sum(0) < (1 - _ALIKE) * np.square(theirs).sum(0))
        weights[:, fits], known = mix[:, fits], known | fits
    offsets = results.mean(0) - sources.mean(0) @ weights
    # A copy has to be exact, for a value to land on a threshold.
    copies = known & (np.abs(sources[:, best] - results) <= _EXACT * np.abs(results)).all(0)
    weights[:, copies], offsets[copies] = np.eye(len(weights))[:, best[copies]], 0
    return weights, offsets, known
