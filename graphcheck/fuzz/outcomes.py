"""What came of one example, and of a whole run."""

import enum
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.verify.result import Result, Verdict

_PARTICULARS = re.compile(r"""In Node, .* Error |'[^']*'|"[^"]*"|\[[^\]]*\]|\([^)]*\)+|\S*[\d/_]\S*""")


class Tried(Protocol):
    """An example, in either format."""

    @property
    def graph(self) -> Any: ...

    @property
    def ops(self) -> list[str]:
        """One for each node."""


E = TypeVar("E", bound=Tried)


class Kind(enum.StrEnum):
    HELD = "held"
    UNCHANGED = "unchanged"
    INCONCLUSIVE = "inconclusive"
    REFUSED = "refusal"
    UNRUNNABLE = "example does not run"
    RUNTIMES = "the runtimes disagree"
    NO_KERNEL = "no kernel for the result"
    WRONG = "wrong result"
    CRASH = "crash"
    INVALID = "invalid result"
    INTERFACE = "changed interface"
    MUTATED = "changed its input"
    UNSTEADY = "not deterministic"
    RESTLESS = "does not settle"
    UNSAVED = "lost in saving"
    NEAR_MISS = "fired on a near miss"

    @property
    def is_fault(self) -> bool:
        return not self.is_idle and self not in (Kind.HELD, Kind.INCONCLUSIVE, Kind.RUNTIMES, Kind.NO_KERNEL)

    @property
    def is_idle(self) -> bool:
        """Whether there was no rewritten model to judge."""
        return self in (Kind.UNCHANGED, Kind.REFUSED, Kind.UNRUNNABLE)


@record
class Outcome(Generic[E]):
    kind: Kind
    example: E
    """Of several steps, only the one at fault."""
    reason: str = ""
    place: str = ""
    """The op at which the models part, or the ops that were changed."""
    made: tuple[str, bytes] | None = None
    """The suffix and content of the model that another tool made."""
    fired: tuple[str, ...] = ()
    """The tool's passes that changed something or, if it does not tell, the ops that it changed."""
    touched: tuple[str, ...] = ()
    """The tensors whose nodes it changed."""
    blamed: str = ""
    """The pass without which there is no fault."""
    witness: Mapping[str, Array] | None = None
    """The inputs that show a wrong result."""
    remarks: tuple[str, ...] = ()

    @staticmethod
    def of(result: Result, example: E) -> "Outcome[E]":
        # A faithful rewrite differs only where a grid does not suit the values, and the fuzzer's were fitted to none.
        if result.verdict is not Verdict.DIFFERENT or (result.faithful and (result.clipping or result.over_budget)):
            return Outcome(Kind.HELD if result.equivalent else Kind.INCONCLUSIVE, example, result.reason)
        place = result.divergence.before.op if result.divergence else ""
        sample = f", on {result.divergence.sample}" if result.divergence else ""
        return Outcome(Kind.WRONG, example, result.reason + sample, place)

    @property
    def symptom(self) -> tuple[Kind, str]:
        """Equal for repeats of one fault, whatever the names and numbers."""
        words = _PARTICULARS.sub("", self.reason)[: 70 if self.blamed else 100]
        return self.kind, self.blamed + self.place + ("" if self.place and self.kind is Kind.WRONG else words)


@record
class Finding:
    """The smallest example of a fault that was found."""

    outcome: Outcome[Any]
    count: int = 1
    case: str = ""
    """Where it was saved."""


@dataclass
class Campaign:
    name: str
    kinds: Counter[Kind] = field(default_factory=Counter)
    """How the examples ended, not counting those that were tried in shrinking."""
    findings: list[Finding] = field(default_factory=list)
    declines: Counter[str] = field(default_factory=Counter)
    """The reasons for which examples were refused or left unchanged."""
    doubts: Counter[str] = field(default_factory=Counter)
    """The reasons for which examples were inconclusive."""
    lacks: Counter[str] = field(default_factory=Counter)
    """What the runtime said of the results for which it has no kernel."""
    passes: Counter[str] = field(default_factory=Counter)
    """In how many examples each of a tool's passes changed something, with 0 for those that never did."""
    fired_title: str = ""
    """What those counts are of."""
    seconds: float = 0.0
    """That the examples took, without the shrinking of what was found."""

    @property
    def examples(self) -> int:
        return self.kinds.total()

    @property
    def fired(self) -> int:
        return sum(count for kind, count in self.kinds.items() if not kind.is_idle)

    @property
    def passed(self) -> bool:
        return bool(self.kinds[Kind.HELD]) and not self.findings
