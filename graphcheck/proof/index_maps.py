"""Any chain of reshapes, transposes, slices and broadcasts, as one map from indexes to places in a flat tensor."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from graphcheck.proof.refusals import NoRule, require
from graphcheck.proof.sizes import Size, Sizes, divided, product

Piece: TypeAlias = tuple[Size, Size]
"""A length and a stride. An axis that was reshaped from several has a piece for each, the slowest first."""
Axis: TypeAlias = tuple[Piece, ...]


def joined(pieces: Iterable[Piece]) -> Axis:
    """Two maps that give the same places are the same once this has been done to them."""
    found: list[Piece] = []
    for length, stride in (piece for piece in pieces if piece[0] != 1):
        if found and found[-1][1] == length * stride:
            length = length * found.pop()[0]
        found.append((length, stride))
    return tuple(found)


class IndexMap(NamedTuple):
    axes: tuple[Axis, ...]
    start: Size = 0

    @property
    def pieces(self) -> list[Piece]:
        return [piece for axis in self.axes for piece in axis]

    def transposed(self, order: Sequence[int]) -> "IndexMap":
        return IndexMap(tuple(self.axes[axis] for axis in order), self.start)

    def reshaped(self, shape: Sizes) -> "IndexMap":
        """To a shape of as many elements. It has no map if an axis would end in the middle of a piece."""
        return _reshaped(self, shape)

    def broadcast(self, shape: Sizes) -> "IndexMap":
        axes = ((),) * (len(shape) - len(self.axes)) + self.axes
        return IndexMap(tuple(axis or joined([(size, 0)]) for axis, size in zip(axes, shape, strict=True)), self.start)

    def sliced(self, axis: int, first: Size, count: Size, step: int) -> "IndexMap":
        """Along an axis of several pieces, only whole runs of the faster ones can be taken."""
        (_, stride), *faster = self.axes[axis] or [(1, 0)]
        run = product(length for length, _ in faster)
        skipped, taken = divided(first, run), divided(count, run)
        require(step == 1 or not faster)
        if skipped is None or taken is None:
            raise NoRule
        pieces = joined([(taken, stride * step), *faster])
        return IndexMap((*self.axes[:axis], pieces, *self.axes[axis + 1 :]), self.start + skipped * stride)


@lru_cache(maxsize=1024)
def in_order(shape: Sizes) -> IndexMap:
    """The map of a tensor that is read as it is stored."""
    axes: list[Axis] = []
    stride: Size = 1
    for size in reversed(shape):
        axes.append(joined([(size, stride)]))
        stride = stride * size
    return IndexMap(tuple(reversed(axes)))


@lru_cache(maxsize=1024)
def _reshaped(places: IndexMap, shape: Sizes) -> IndexMap:
    left, axes = list(joined(places.pieces))[::-1], []
    for wanted in shape:
        axis = []
        while wanted != 1:
            length, stride = left.pop()
            if (rest := divided(wanted, length)) is None:
                if (inner := divided(length, wanted)) is None:
                    raise NoRule
                left.append((inner, stride))
                length, stride, rest = wanted, stride * inner, 1
            axis.append((length, stride))
            wanted = rest
        axes.append(tuple(axis))
    return IndexMap(tuple(axes), places.start)
