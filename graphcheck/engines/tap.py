"""Reading and changing tensors during a run, where one tensor may be computed many times."""

from collections import Counter
from collections.abc import Collection, Container, Mapping

import numpy as np

from graphcheck import working
from graphcheck.ir import Array

LOOP = "loop"
"""The name of the one body of a loop that has no name for it."""


def inside(scope: str, operation: str, body: str) -> str:
    """What stands before the names of the tensors in an operation's body."""
    return f"{scope}{operation} > {body} > "


def outermost(name: str) -> str:
    """The model's own operation that a name lies inside, or else the name itself."""
    return name.partition(" > ")[0]


def shift(value: Array, by: Array) -> Array:
    """Codes saturate. A tensor whose size has changed is left as it is."""
    if by.shape != value.shape:
        return value
    if value.dtype.kind not in "iu":
        return np.asarray(value + by).astype(value.dtype, copy=False)
    ends = np.iinfo(value.dtype)
    wide = value.astype(np.int16 if value.itemsize == 1 else np.int64)
    return np.asarray(np.clip(wide + by.astype(wide.dtype, copy=False), ends.min, ends.max)).astype(value.dtype)


class Tap:
    """The values of a `stacked` tensor, as fetched, forced and shifted, have one more leading axis for its turns."""

    def __init__(
        self,
        fetches: Collection[str],
        forced: Mapping[str, Array],
        shifted: Mapping[str, Array],
        stacked: Container[str] = (),
    ) -> None:
        self._forced, self._shifted, self._stacked = forced, shifted, stacked
        self._seen: dict[str, list[Array]] = {name: [] for name in fetches}
        self._turns: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return name in self._seen or name in self._forced or name in self._shifted

    def is_fetched(self, name: str) -> bool:
        return name in self._seen

    def record(self, name: str, value: Array) -> None:
        if name in self._seen and (name in self._stacked or not self._seen[name]):
            self._seen[name].append(working.keep(value))

    def take_turn(self, name: str) -> tuple[Array | None, Array | None]:
        """What the tensor is forced to this time, and what it is shifted by."""
        forced, shifted = self._forced.get(name), self._shifted.get(name)
        if name not in self._stacked:
            return forced, shifted
        turn = self._turns[name]
        self._turns[name] += 1
        forced, shifted = (None if each is None or turn >= len(each) else each[turn, ...] for each in (forced, shifted))
        return forced, shifted

    def see(self, name: str, value: Array) -> Array:
        """The value that the tensor's readers get."""
        self.record(name, value)
        forced, shifted = self.take_turn(name)
        return forced if forced is not None else value if shifted is None else shift(value, shifted)

    def ragged(self) -> set[str]:
        return {name for name, turns in self._seen.items() if len({turn.shape for turn in turns}) > 1}

    def joined(self, name: str) -> Array:
        """The turns of a ragged tensor end to end, as one turn."""
        turns = self._seen[name]
        if len({turn.shape[1:] for turn in turns}) == 1 and all(turn.ndim for turn in turns):
            return np.concatenate(turns)[None]
        return np.concatenate([turn.ravel() for turn in turns])[(None,) * turns[0].ndim]

    def results(self) -> dict[str, Array]:
        """Less the tensors that were never computed, and those whose shape changes from turn to turn."""
        return {
            name: working.keep(np.stack(turns)) if name in self._stacked else turns[0]
            for name, turns in self._seen.items()
            if len({turn.shape for turn in turns}) == 1
        }
