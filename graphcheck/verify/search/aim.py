"""Where a search should look: the operations of the regions that the prover left."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphcheck.engines.model import Operation
from graphcheck.engines.tap import outermost
from graphcheck.verify.result import Region
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides


@dataclass(frozen=True, eq=False)
class Target:
    """One of the two models."""

    side: Side
    is_after: bool
    changed: dict[str, Operation]
    """The operations that may differ, by name, with those in their bodies."""

    @property
    def label(self) -> str:
        return "AFTER" if self.is_after else "BEFORE"


class Aim:
    def __init__(self, sides: Sides, regions: Sequence[Region], *, rounds: bool) -> None:
        """With no regions, either AFTER only `rounds` what BEFORE computes, or the difference may be anywhere."""
        self.is_located = bool(regions)
        self.only_rounds = rounds and not regions
        ours, theirs = ({n.name for each in regions for n in (each.before, each.after)[at]} for at in (0, 1))
        self.before = Target(sides.before, False, self._changed(sides.before, ours))
        self.after = Target(sides.after, True, self._changed(sides.after, theirs))

    def _changed(self, side: Side, names: set[str]) -> dict[str, Operation]:
        def is_changed(operation: Operation) -> bool:
            outer = outermost(operation.name)
            return not names.isdisjoint((operation.name, outer)) if self.is_located else not self.only_rounds

        return {each.name: each for each in side.operations if is_changed(each)}

    def __iter__(self) -> Iterator[Target]:
        return iter((self.before, self.after))
