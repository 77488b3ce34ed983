"""A search under way: its tries, the inputs that it keeps, and the trying of one more."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from graphcheck.engines.model import Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.verify.examination import Assessment, Examination
from graphcheck.verify.measures import ratio
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.plan import Sample
from graphcheck.verify.search.aim import Aim, Target
from graphcheck.verify.search.coverage import Coverage
from graphcheck.verify.search.gates import Gate, Goal
from graphcheck.verify.search.propriety import is_fair, is_rounding_of_after, shifts_positions
from graphcheck.verify.search.space import Point, Space, sizes_of
from graphcheck.verify.trial import Trial

_PEEK = 0.25
"""What it costs to run a part of one model, where judging an input costs 1."""
_MOST_KEPT = 64


@record
class Lead:
    """An input that is worth trying."""

    words: str
    point: Point
    plausible: bool = False
    """Whether its values are no larger than real ones may be, so that half precision has to hold them."""
    lenient: bool = False
    """Whether AFTER may refuse it, as long as it gives no other answer."""


class Hunt:
    def __init__(self, examination: Examination, aim: Aim, space: Space, tries: int) -> None:
        self.examination, self.aim, self.space, self.tries = examination, aim, space, tries
        self.left = float(tries)
        self.kept: list[Point] = []
        """The inputs that reached something new or grew the error."""
        self.notes: dict[str, None] = {}
        self.limits: dict[str, None] = {}
        """What the verdict only holds for."""
        self.beyond: dict[str, None] = {}
        """What was worth trying, and cost too much."""
        self.steered: set[Goal] = set()
        self._closest_call = POLICY.suspicious / 2

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.aim)

    @property
    def goes_on(self) -> bool:
        return self.left > 0 and not self.examination.has_failed

    def peek(self, target: Target, point: Point, tensors: Sequence[str], cost: float = _PEEK) -> Values | None:
        """Some tensors of one model, unless it refuses the input."""
        self.left -= cost
        sides = self.examination.sides
        try:
            with sides.allowance.on(point):
                return target.side.run(sides.pairing.feeds(point)[target.is_after], tensors)
        except GraphcheckError:
            return None

    def margins(self, target: Target, point: Point, cost: float = _PEEK) -> dict[Gate, Array]:
        """Of all its gates, since asking for the same tensors each time lets a runtime keep its session."""
        values = self.peek(target, point, self.coverage.needs[target], cost) or {}
        return {gate: gate.margins(values) for gate in self.coverage.gates if gate.target is target}

    def _all_margins(self, point: Point) -> dict[Gate, Array]:
        watched = filter(self.coverage.is_watching, self.aim)
        return {gate: each for target in watched for gate, each in self.margins(target, point, 0).items()}

    def start_from(self, point: Point) -> None:
        """A sample that has been judged already."""
        margins = self._all_margins(point)
        self.coverage.close(self.coverage.see(point, margins), point, margins)

    def attempt(self, lead: Lead) -> None:
        self.examination.terms.progress(f"searching: {lead.words}", 1 - self.left / self.tries)
        examination, self.left = self.examination, self.left - 1
        sample = Sample(examination.next_index, lead.words, False, lead.point, lead.plausible)
        if (trial := examination.run_unplanned(sample)) is None:
            return
        if trial.after_refusal and lead.lenient and not self._is_an_answer_from_nothing(trial):
            self.notes[f"AFTER does not run with {lead.words}, which was not held against it"] = None
            return
        # No other lead could go on from an input of another rank.
        is_dead_end = bool(self.space.of_other_rank(lead.point))
        margins = {} if is_dead_end else self._all_margins(lead.point)
        reached = self.coverage.see(lead.point, margins)
        found = examination.assess(trial, closely=bool(reached))
        if found.failure and is_rounding_of_after(examination.sides, trial):
            found = found.set_aside("AFTER's own rounding has grown beyond BEFORE's")
        if not (found.failure and self._is_unfair(trial)):
            examination.record(found)
        if is_dead_end:
            return
        if not found.failure and sizes_of(lead.point) != self.space.sizes:
            self._check_precision(trial)
        if found.failure or found.is_set_aside:
            self.coverage.reject(reached)
            return
        self.coverage.close(reached, lead.point, margins)
        if (self._grows_the_error(found) or reached) and len(self.kept) < _MOST_KEPT:
            self.kept.append(lead.point)

    def _is_an_answer_from_nothing(self, trial: Trial) -> bool:
        """As with an empty cache beside new tokens, which is an ordinary input."""
        inputs = [each.size for each in trial.sample.values.values()]
        return any(inputs) and not all(inputs) and all(each.size for each in trial.ours.values())

    def _is_unfair(self, trial: Trial) -> bool:
        sides = self.examination.sides
        if not is_fair(sides, trial):
            return True
        if is_misplaced := shifts_positions(sides, trial, self.space.masks):
            self.limits["masks that are padded on the right, as BEFORE's fixed positions need"] = None
        return is_misplaced

    def _check_precision(self, trial: Trial) -> None:
        """Each layer may be within its rounding, and yet at some size the roundings ruin every answer."""
        examination, sizes = self.examination, sizes_of(trial.sample.values)
        others = (examination.run_unplanned(replace(trial.sample, values=self.space.draw(sizes))) for _ in range(3))
        if (share := examination.check.excess(trial)) and all(
            each and examination.check.excess(each) for each in others
        ):
            examination.doubt(
                f"the precision is too low for {trial.sample.group}: an output errs by {share:.0%} there; "
                "rule that size out with --dim"
            )
            self.left = 0

    def _grows_the_error(self, found: Assessment) -> bool:
        share = max((ratio(each.error, each.bound) for each in found.entries if each.holds), default=0)
        if grows := share > 1.25 * self._closest_call:
            self._closest_call = share
        return grows
