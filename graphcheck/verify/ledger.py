"""What a comparison owes, and what it has shown. Every output on every sample starts unjudged."""

import enum
import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.verify.measures import finite
from graphcheck.verify.policy import Precision

if TYPE_CHECKING:
    from graphcheck.verify.trial import Witness


class Outcome(enum.Enum):
    UNJUDGED = enum.auto()
    PROVED = enum.auto()
    """It cannot be compared by value, as when it is random, but it is the same function in both models."""
    AGREED = enum.auto()
    """Identical, or within BEFORE's own noise or a stated tolerance."""
    EXPLAINED = enum.auto()
    """Each layer is within its rounding, and the output is within what those roundings add up to."""
    FAILED = enum.auto()


@dataclass(frozen=True, slots=True)
class Entry:
    output: str
    sample: int
    outcome: Outcome
    reason: str = ""
    error: float = 0.0
    bound: float = 0.0
    """Both relative to the output's RMS, or as shares of its decisions."""
    left_out: float = 0.0
    """The share of its elements that were not judged."""
    witness: "Witness | None" = None

    @property
    def holds(self) -> bool:
        return self.outcome not in (Outcome.UNJUDGED, Outcome.FAILED) and self.error <= self.bound


class Debt(NamedTuple):
    """A sample, on which each output has to be judged if it is `main`."""

    label: str
    group: str
    main: bool


class Part(enum.Enum):
    WHOLE = "%r"
    QUIET = "the quieter channels of %r"
    VALUES = "the values in %r"
    PADDED = "the padded positions of %r"
    HEAD = "what %r is decided from"

    def of(self, output: str) -> str:
        return self.value % (output,)


@record
class Spread:
    """How an output's error on the main samples stands to the output itself. Of decisions, these are shares."""

    error: float = 0.0
    size: float = 0.0
    noise: float = 0.0
    variation: float = 0.0
    """How the error and the output vary from sample to sample."""
    tolerance: float = 0.0
    """That of a typical element."""
    decisions: int = 0
    """How many there were, if it is made of them."""
    part: Part = Part.WHOLE
    precision: Precision = Precision.FLOAT
    coarsest_layer: float = 0.0
    """The largest error that one layer adds, as a share of the spread of its result."""
    worst_layer: float = 0.0
    """The same, where the error of kernels that add roughly counts too."""


@dataclass
class Account:
    output: str
    follows_inputs: bool = True
    """Whether the values of the inputs can reach it, in either model."""
    proved: bool = False
    """Whether it is the same function of the inputs in both models. A sample that fails still overrules that."""
    entries: dict[int, Entry] = field(default_factory=dict)
    values: dict[int, tuple[Hashable, Hashable]] = field(default_factory=dict)
    """For each sample on which BEFORE gave something finite: the inputs' shapes, and a digest of what it gave."""
    spreads: list[Spread] = field(default_factory=list)
    """Of each of its parts: over single calls, and for a model with state over consecutive ones."""

    def note(self, sample: int, inputs: Mapping[str, Array], shown: Sequence[Array]) -> None:
        """`shown` is what BEFORE gave for the output, and then for anything that is judged with it."""
        if not shown[0].size or np.isfinite(shown[0]).any():
            digests = tuple(zlib.crc32((finite(each) + 0).tobytes()) for each in shown)
            self.values[sample] = tuple(value.shape for value in inputs.values()), digests


class Ledger:
    def __init__(
        self, outputs: Iterable[str], faults: Iterable[str] = (), doubts: Iterable[str] = (), has_inputs: bool = True
    ) -> None:
        self.accounts = {output: Account(output) for output in outputs}
        self.samples: dict[int, Debt] = {}
        self.refused: dict[int, str] = {}
        """The generated samples that lie outside BEFORE's domain. Nothing is owed on them."""
        self.faults = list(faults)
        """Differences that no one input shows, such as a lost output."""
        self.over_budget: list[str] = []
        self.doubts = list(doubts)
        """What was asked for and could not be shown, other than of one output."""
        self.failure: Entry | None = None
        """The first."""
        self.circumstances = ""
        """What it takes for that failure to show, if the main samples do not."""
        self.has_inputs = has_inputs

    def owe(self, index: int, debt: Debt) -> None:
        self.samples[index] = debt

    def refuse(self, index: int, reason: str) -> None:
        self.refused[index] = f"{self.samples.pop(index).label}: {reason}"

    def enter(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.accounts[entry.output].entries[entry.sample] = entry
            if self.failure is None and entry.outcome is not Outcome.UNJUDGED and not entry.holds:
                self.failure = entry

    def entries(self, account: Account) -> Iterator[tuple[Debt, Entry]]:
        """One for each sample, whether or not any check has written it."""
        for index, debt in self.samples.items():
            yield (
                debt,
                account.entries.get(index) or Entry(account.output, index, Outcome.UNJUDGED, "it was not checked"),
            )

    def judged_samples(self) -> dict[int, Debt]:
        """Those on which every output holds."""
        tables = [account.entries for account in self.accounts.values()]
        return {at: debt for at, debt in self.samples.items() if all(at in each and each[at].holds for each in tables)}
