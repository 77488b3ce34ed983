"""Random changes to the inputs that have reached something new."""

from collections.abc import Callable, Iterator

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.space import Space, sizes_of

_PATIENCE = 8
"""The search ends once this share of its tries is spent on changes that found nothing."""

Change = Callable[[Space, Array, Array], Array]
"""Takes a value, and an ordinary one of its shape."""


def _some(space: Space, value: Array, share: float) -> Array:
    return np.asarray(space.rng.random(value.shape) < share)


def _one_slice(space: Space, value: Array) -> Array:
    if not value.ndim:
        return np.ones((), bool)
    axis = space.rng.integers(value.ndim)
    return np.asarray(np.indices(value.shape, sparse=True)[axis] == space.rng.integers(value.shape[axis]))


def _repeated(space: Space, value: Array, _: Array) -> Array:
    axis = space.rng.integers(max(value.ndim, 1))
    return value.take(np.arange(value.shape[axis]) // 2 * 2, axis) if value.ndim else value


_CHANGES: dict[str, Change] = {
    "redrawn in part": lambda space, value, other: np.where(_one_slice(space, value), other, value),
    "mostly zeros": lambda space, value, _: value * _some(space, value, 0.15),
    "with outliers": lambda space, value, other: np.where(_some(space, value, 2 / value.size), 30 * other, value),
    "whole": lambda space, value, _: np.rint(value * space.rng.choice([1, 3])),
    "rescaled": lambda space, value, _: value * space.rng.choice([0.3, 0.7, 1.5, 3]),
    "with repeats": _repeated,
    "loud in part": lambda space, value, _: np.where(_one_slice(space, value), 10 * value, value),
    "redrawn": lambda space, value, other: other,
    "sorted": lambda space, value, _: np.sort(value, space.rng.integers(value.ndim)) if value.ndim else value,
    "shifted": lambda space, value, other: value + space.rng.choice([-3, 3]) * np.abs(other).mean(),
}


def mutated(hunt: Hunt) -> Iterator[Lead]:
    space, misses, changes = hunt.space, 0, list(_CHANGES.items())
    while space.movable and misses < hunt.tries // _PATIENCE:
        words, change = changes[misses % len(changes)]
        kept = len(hunt.kept)
        # The latest are the hardest won.
        point = hunt.kept[int(kept * space.rng.random() ** 0.5)] if kept and space.rng.random() < 0.7 else space.draw()
        name, other = space.movable[space.rng.integers(len(space.movable))], space.draw(sizes_of(point))
        if point[name].size:
            wanted = change(space, point[name].astype(np.float64), other[name].astype(np.float64))
            yield Lead(f"{name!r} {words}", point | {name: space.towards(name, point[name], np.asarray(wanted))})
        misses = 0 if len(hunt.kept) > kept else misses + 1
