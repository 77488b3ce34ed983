"""Running Hypothesis on one rewrite, and shrinking what it finds."""

import time
from contextlib import suppress
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import Flaky, Unsatisfiable

from graphcheck.fuzz.examples import Example
from graphcheck.fuzz.outcomes import Campaign, Finding, Kind, Outcome
from graphcheck.fuzz.reduction import Check, reduce
from graphcheck.records import record

_MOST_REDUCED = 12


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


class _Failed(Exception):
    pass


class _Enough(BaseException):
    """Ends a run. Hypothesis has already stored the smallest failure that it knows."""


def run_campaign(name: str, examples: st.SearchStrategy[Example], check: Check, effort: Effort) -> Campaign:
    search, started = _Search(Campaign(name), check, effort), time.process_time()
    search.run(examples)
    search.campaign.cpu_seconds = time.process_time() - started
    search.campaign.findings = search.findings()
    return search.campaign


class _Search:
    def __init__(self, campaign: Campaign, check: Check, effort: Effort) -> None:
        self.campaign = campaign
        self._check = check
        self._effort = effort
        self._faults: dict[tuple[Kind, str], list[Outcome]] = {}
        self._shrinks_left = effort.shrinks
        self._deadline = time.monotonic() + (effort.seconds or float("inf"))

    def run(self, examples: st.SearchStrategy[Example]) -> None:
        def holds(example: Example) -> None:
            self._try(example)

        # As Hypothesis's pytest plugin does for a parametrized test: each rewrite has its own place in the database.
        vars(holds)["_hypothesis_internal_add_digest"] = self.campaign.name.encode(errors="replace")
        test = self._settings()(hypothesis.given(examples)(holds))
        if self._effort.seed is not None:
            test = hypothesis.seed(self._effort.seed)(test)
        with suppress(_Failed, _Enough, Flaky, Unsatisfiable):
            test()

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

    def _try(self, example: Example) -> None:
        if self._faults and not self._effort.keep_going:
            self._shrink(example)
            return
        if time.monotonic() > self._deadline:
            raise _Enough
        outcome = self._check(example, False)
        self.campaign.kinds[outcome.kind] += 1
        if outcome.kind in (Kind.UNCHANGED, Kind.REFUSED, Kind.INCONCLUSIVE) and outcome.reason:
            reasons = self.campaign.doubts if outcome.kind is Kind.INCONCLUSIVE else self.campaign.declines
            reasons[outcome.reason] += 1
        if outcome.kind.is_fault:
            self._faults.setdefault(outcome.symptom, []).append(outcome)
            if not self._effort.keep_going:
                raise _Failed

    def _shrink(self, example: Example) -> None:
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
        groups: dict[object, Finding] = {}
        for rank, found in enumerate(sorted(self._faults.values(), key=len, reverse=True)):
            outcome = min(found, key=lambda each: len(each.example.graph))
            outcome = self._reduced(outcome) if rank < _MOST_REDUCED else outcome
            ops = frozenset(outcome.example.graph.compute_ops()) - {"Identity"}
            key = ops if outcome.kind is Kind.WRONG else outcome.symptom
            earlier = groups.get(key, Finding(outcome, 0))
            groups[key] = Finding(earlier.outcome, earlier.count + len(found))
        return list(groups.values())

    def _confirmed(self, found: list[Outcome]) -> Outcome:
        """The first was judged in full, and the others in haste."""
        smallest = self._check(min(found, key=lambda each: len(each.example.graph)).example, False)
        return smallest if smallest.kind is found[0].kind else found[0]

    def _reduced(self, outcome: Outcome) -> Outcome:
        may_shrink = Phase.shrink in hypothesis.settings().phases
        return reduce(outcome, self._check, self._effort.shrinks) if may_shrink else outcome
