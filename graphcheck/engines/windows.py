"""Fetching many tensors a window of layers at a time, from a runtime that would hold all of them at once."""

from collections.abc import Sequence
from functools import partial

from graphcheck import working
from graphcheck.engines.model import Model, Values
from graphcheck.ir import Array

_BYTES_FOR_A_TOKEN, _BYTES_FOR_A_VALUE = 2**12, 2**8
"""A first guess at a tensor's size, for each element of the largest input. It halves while tensors are smaller."""


class Windows:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._sizes: dict[str, int] = {}
        """The most bytes that each tensor has had."""

    def run(
        self, feeds: Values, fetches: Sequence[str], *, forced: Values, shifted: Values, precise: bool, seed: int
    ) -> dict[str, Array]:
        """As `Model.run`. Each window starts from the results of the earlier ones, so no layer runs twice."""
        run = partial(self._model.run, shifted=shifted, precise=precise, seed=seed)
        results, pending = dict[str, Array](), list(dict.fromkeys(fetches))
        guess = max(map(_first_guess, feeds.values()), default=0)
        while pending:
            window = self._next(pending, guess)
            starts = self._starts(window, feeds, results, shifted) if results else []
            given = {**feeds, **{name: forced.get(name, results[name]) for name in starts}}
            made = run(given, window, forced={name: each for name, each in forced.items() if name not in starts})
            self._sizes |= {name: max(each.nbytes, self._sizes.get(name, 0)) for name, each in made.items()}
            guess = max([guess // 2, *(each.nbytes for each in made.values())])
            results |= working.kept((name, made.pop(name)) for name in list(made))
            del pending[: len(window)]
        return results

    def _next(self, pending: list[str], guess: int) -> list[str]:
        """The model's own outputs are never parted, since only together do they come from the model as it is."""
        if set(self._model.outputs).issuperset(pending):
            return pending[:]
        room = working.part()
        for count, name in enumerate(pending):
            if (room := room - self._sizes.get(name, guess)) < 0:
                return pending[: max(count, 1)]
        return pending[:]

    def _starts(self, window: list[str], feeds: Values, results: Values, shifted: Values) -> set[str]:
        """A tensor that is shifted has to be computed, and an object may stand for something in an earlier run."""
        known = {name for name, each in results.items() if name not in shifted and not each.dtype.hasobject}
        operations = self._model.operations([*feeds, *known], window)
        return {name for each in operations for name in each.inputs if name in known and name not in feeds}


def _first_guess(fed: Array) -> int:
    return fed.size * (_BYTES_FOR_A_TOKEN if fed.dtype.kind == "i" and fed.itemsize > 2 else _BYTES_FOR_A_VALUE)
