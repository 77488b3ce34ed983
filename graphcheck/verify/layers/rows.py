"""A table may be wrong in a few rows, which show only on a sample that looks them up."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from graphcheck.engines.facts import Role
from graphcheck.engines.model import Operation
from graphcheck.errors import InvalidModelError
from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.verify.measures import other_axes
from graphcheck.verify.trial import Sides, Trial, Trials

_MOST_TRIED = 8


@record
class WrongRows:
    sides: Sides
    table: str
    lookup: Operation
    rows: Array

    @staticmethod
    def of(sides: Sides, table: str, excess: Array) -> "WrongRows | None":
        """If nothing but one lookup reads the table."""
        readers = sides.before.readers.get(table, [])
        if len(readers) != 1 or readers[0].role is not Role.LOOKUP or readers[0].inputs[0] != table or not excess.ndim:
            return None
        axis = readers[0].attrs.get("axis", 0) % excess.ndim
        return WrongRows(sides, table, readers[0], np.flatnonzero(excess.any(other_axes(excess, axis))))

    @property
    def _inputs(self) -> list[str]:
        earlier = self.sides.before.upstream(self.lookup.inputs[1])
        return [name for name in self.sides.pairing.interface.specs if name in earlier]

    @property
    def may_be_read(self) -> bool:
        """Unless the user has confined all that the indices come from."""
        return not all(self.sides.pairing.interface.specs[name].stated for name in self._inputs)

    @property
    def words(self) -> str:
        return (
            f"row {self.rows[0]} of {self.table!r} is further than half the spacing from its source, and no sample "
            "looked it up; give --data that does, or --range if none can"
        )

    def looked_up_on(self, trials: Trials) -> Iterator[Trial]:
        """Those that do, and then the first with such rows for an input."""
        made = (self._with_rows(trial, name) for trial in islice(trials(), 1) for name in self._inputs)
        return filter(self._looks_up, chain(islice(trials(), _MOST_TRIED), filter(None, made)))

    def _with_rows(self, trial: Trial, name: str) -> Trial | None:
        old, admitted = trial.sample.values[name], self.sides.pairing.interface.specs[name].domain.admits(self.rows)
        if self.sides.calls or not np.any(admitted):
            return None
        values = trial.sample.values | {name: np.resize(self.rows[admitted], old.shape).astype(old.dtype)}
        return self.sides.prepare(replace(trial.sample, group=f"the rows of {self.table!r} that differ", values=values))

    def _looks_up(self, trial: Trial) -> bool:
        try:
            indices = self.sides.before.run(trial.before_feeds, self.lookup.inputs[1:2]).get(self.lookup.inputs[1])
        except InvalidModelError:
            return False
        return indices is not None and bool(np.isin(indices, self.rows).any())
