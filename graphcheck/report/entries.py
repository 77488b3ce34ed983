"""What every report is made from: a list of named entries. It is plain data, and survives a trip through JSON."""

import enum
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import field
from pathlib import Path

from graphcheck.advice.result import Advice
from graphcheck.records import record
from graphcheck.verify.result import Result


class Status(enum.StrEnum):
    """The three verdicts, and the ways of having none. Ordered from the most pressing."""

    DIFFERENT = "different"
    ERROR = "error"
    INCONCLUSIVE = "inconclusive"
    KNOWN = "known difference"
    UNVERIFIED = "unverified"
    ADVISED = "advised"
    EQUIVALENT = "equivalent"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"

    @staticmethod
    def worst(statuses: Iterable["Status"]) -> "Status":
        return min(statuses, key=list(Status).index, default=Status.UNCHANGED)

    @property
    def exit_status(self) -> int:
        return {Status.DIFFERENT: 1, Status.ERROR: 2, Status.INCONCLUSIVE: 3}.get(self, 0)

    @property
    def failed(self) -> bool:
        return self.exit_status != 0


@record
class Size:
    nodes: int
    bytes: int


@record
class Entry:
    """One check: of a pair, a pass, a pipeline or a case."""

    name: str
    model: str
    status: Status
    reason: str
    """One line. It is the result's own unless there is more to say, such as which step failed."""
    result: Result | None = None
    before: Size | None = None
    after: Size | None = None
    fired: int = 0
    messages: tuple[str, ...] = ()
    """What the passes rewrote, and why they declined a near match."""
    remarks: tuple[str, ...] = ()
    """What the user should read whatever the verdict."""
    steps: tuple["Entry", ...] = ()
    """Of a pipeline, up to the first that failed."""
    command: str = ""
    """Repeats the check in a shell."""
    reproducer: str = ""
    """The case file of the reproducer, if one was written."""
    gating: bool = True
    """False if its status is not the report's: an inconclusive check of a sweep, which pytest skips."""
    reproduce: Callable[[Path], None] | None = field(default=None, repr=False, compare=False)
    """Writes one into a folder. It is left out of reports."""
    advice: Advice | None = None
    """Which layers to keep in float."""
    notable: bool = False
    """Whether it was skipped for a reason that the user should read, such as a tool that cannot handle the model."""

    @property
    def is_idle(self) -> bool:
        return self.status in (Status.UNCHANGED, Status.SKIPPED) and not self.notable


@record
class Report:
    entries: tuple[Entry, ...]

    @property
    def status(self) -> Status:
        return Status.worst(entry.status for entry in self.entries if entry.gating)

    @property
    def tally(self) -> str:
        """Such as `1 different, 4 equivalent`."""
        counts = Counter(entry.status for entry in self.entries)
        return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status]) or "nothing was checked"

    @property
    def by_urgency(self) -> list[Entry]:
        return sorted(self.entries, key=lambda entry: list(Status).index(entry.status))
