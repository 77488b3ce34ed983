"""Running Hypothesis on one rewrite, and shrinking what it finds."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import Flaky, Unsatisfiable

from graphcheck.fuzz.outcomes import Campaign, E, Finding, Kind, Outcome
from graphcheck.fuzz.reduction import GRAPH_SHRINKS, Check, Simplify, reduce
from graphcheck.records import record

_NO_CAUSE = frozenset({"Identity", "Placeholder", "Const", "Constant"})


@record
class Effort:
    examples: int | None = None
    seed: int | None = None
    """Hypothesis's settings decide where these two are not given."""
    keep_going: bool = False
    """Try every example and group the faults, rather than stop at the first."""
    seconds: float | None = None
    """Draw no more examples after this long."""
    shrinks: int = 100
    """How many checks each stage of shrinking may take."""
    shrink_seconds: float = math.inf
    """For each fault. A check that crashes or hangs a tool can take very long."""
    most_reduced: int = 12
    """Of faults that look different."""


class _Failed(Exception):
    pass


class _Enough(BaseException):
    """Ends a run. Hypothesis has already stored the smallest failure that it knows."""


def run_campaign(
    name: str,
    examples: st.SearchStrategy[E],
    check: Check[E],
    effort: Effort,
    shrinks: Sequence[Simplify[Any]] = GRAPH_SHRINKS,
    observe: Callable[[Outcome[E]], None] | None = None,
) -> Campaign:
    """Examples that depend on what `observe` has seen cannot be drawn again, so only `shrinks` makes those smaller."""
    search, started = _Search(Campaign(name), check, effort, shrinks, observe), time.monotonic()
    search.run(examples)
    search.campaign.seconds = time.monotonic() - started
    search.campaign.findings = search.findings()
    return search.campaign


def first_drawn(examples: st.SearchStrategy[Any]) -> object:
    """None if there is none."""
    drawn: list[object] = []

    def note(example: Any, hasty: bool) -> Outcome[Any]:
        drawn.append(example)
        return Outcome(Kind.HELD, example)

    run_campaign("", examples, note, Effort(examples=1, seed=0))
    return next(iter(drawn), None)


class _Search(Generic[E]):
    def __init__(
        self,
        campaign: Campaign,
        check: Check[E],
        effort: Effort,
        shrinks: Sequence[Simplify[E]],
        observe: Callable[[Outcome[E]], None] | None,
    ) -> None:
        self.campaign = campaign
        self._check, self._effort, self._shrinks, self._observe = check, effort, shrinks, observe
        self._faults: dict[tuple[Kind, str], list[Outcome[E]]] = {}
        self._shrinks_left = 0 if observe else effort.shrinks
        self._deadline = time.monotonic() + (effort.seconds or float("inf"))

    def run(self, examples: st.SearchStrategy[E]) -> None:
        def holds(example: E) -> None:
            self._try(example)

        # As Hypothesis's pytest plugin does for a parametrized test: each rewrite has its own place in the database.
        vars(holds)["_hypothesis_internal_add_digest"] = self.campaign.name.encode(errors="replace")
        test = self._settings()(hypothesis.given(examples)(holds))
        if self._effort.seed is not None:
            test = hypothesis.seed(self._effort.seed)(test)
        try:
            test()
        except Flaky as flaky:
            # A steered example is not drawn twice, and an error of the fuzzer's own must not pass for an end.
            if self._effort.keep_going or not self._faults:
                raise getattr(flaky, "exceptions", [flaky])[0] from None
        except (_Failed, _Enough, Unsatisfiable):
            pass

    def _settings(self) -> hypothesis.settings:
        current = hypothesis.settings()
        count: dict[str, Any] = {"max_examples": self._effort.examples} if self._effort.examples else {}
        return hypothesis.settings(
            deadline=None,
            suppress_health_check=list(HealthCheck),
            report_multiple_bugs=False,
            verbosity=Verbosity.quiet,
            phases=[phase for phase in current.phases if phase is not Phase.explain],
            **count,
        )

    def _try(self, example: E) -> None:
        if self._faults and not self._effort.keep_going:
            self._shrink(example)
            return
        if time.monotonic() > self._deadline:
            raise _Enough
        outcome = self._check(example, False)
        self.campaign.kinds[outcome.kind] += 1
        self.campaign.passes.update(outcome.fired)
        if self._observe:
            self._observe(outcome)
        if outcome.kind is Kind.NO_KERNEL:
            self.campaign.lacks[outcome.reason] += 1
        elif not outcome.kind.is_fault and outcome.kind is not Kind.HELD and outcome.reason:
            (self.campaign.declines if outcome.kind.is_idle else self.campaign.doubts)[outcome.reason] += 1
        if outcome.kind.is_fault:
            self._faults.setdefault(outcome.symptom, []).append(outcome)
            if not self._effort.keep_going:
                raise _Failed

    def _shrink(self, example: E) -> None:
        (found,) = self._faults.values()
        self._shrinks_left -= 1
        if self._shrinks_left < 0:
            raise _Enough
        if (outcome := self._check(example, True)).kind is found[0].kind:
            found.append(outcome)
            raise _Failed

    def findings(self) -> list[Finding]:
        if not self._effort.keep_going:
            return [Finding(self._reduced(self._confirmed(found))) for found in self._faults.values()]
        # Faults that looked different are often the same once they are small.
        findings = []
        for rank, found in enumerate(sorted(self._faults.values(), key=len, reverse=True)):
            outcome = min(found, key=_size)
            findings.append(
                Finding(self._reduced(outcome) if rank < self._effort.most_reduced else outcome, len(found))
            )
        return _grouped(findings)

    def _confirmed(self, found: list[Outcome[E]]) -> Outcome[E]:
        """The first was judged in full, and the others in haste."""
        smallest = self._check(min(found, key=_size).example, False)
        return smallest if smallest.kind is found[0].kind else found[0]

    def _reduced(self, outcome: Outcome[E]) -> Outcome[E]:
        if Phase.shrink not in hypothesis.settings().phases:
            return outcome
        return reduce(outcome, self._check, self._shrinks, self._effort.shrinks, self._effort.shrink_seconds)


def _size(outcome: Outcome[E]) -> int:
    return len(outcome.example.ops)


def _grouped(findings: list[Finding]) -> list[Finding]:
    """By cause, and the commonest first. Each group is shown by its smallest example."""
    groups: list[Finding] = []
    for finding in sorted(findings, key=lambda each: _size(each.outcome)):
        place = next((at for at, each in enumerate(groups) if _is_cause_of(each.outcome, finding.outcome)), None)
        if place is None:
            groups.append(finding)
        else:
            groups[place] = Finding(groups[place].outcome, groups[place].count + finding.count)
    return sorted(groups, key=lambda each: -each.count)


def _is_cause_of(smaller: Outcome[E], larger: Outcome[E]) -> bool:
    if smaller.kind is not Kind.WRONG or larger.kind is not Kind.WRONG:
        return smaller.symptom == larger.symptom
    few, many = (set(each.example.ops) - _NO_CAUSE for each in (smaller, larger))
    # Only a pass that is to blame for both shows that the ops which one has beside the other's do not matter.
    return smaller.blamed == larger.blamed and (few == many or bool(few and smaller.blamed and few < many))
