"""Running a plan of samples through both models, and writing what each shows into the ledger."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from graphcheck.engines.facts import Role
from graphcheck.engines.model import Values
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError, UnsupportedError
from graphcheck.fidelity import Fidelity
from graphcheck.ir import Array, identical
from graphcheck.progress import Progress
from graphcheck.records import record
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.ledger import Debt, Entry, Ledger, Outcome
from graphcheck.verify.measures import as_numbers
from graphcheck.verify.noise.lattices import find_lattices
from graphcheck.verify.options import Approximation, Options
from graphcheck.verify.outputs.check import Check
from graphcheck.verify.outputs.floats import FloatCheck, Stated
from graphcheck.verify.outputs.given import GivenData
from graphcheck.verify.outputs.heads import find_heads
from graphcheck.verify.outputs.tokens import real_positions
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.plan import GIVEN, Sample, samples
from graphcheck.verify.search.refining import approach_a_decision, grow_an_error
from graphcheck.verify.trial import Sides, Trial, Witness

_SEARCHED = "searched"
_MOST_SET_ASIDE = 3
_RANDOM = "it is random, and AFTER's random ops do not match; feed what switches them off, such as keep_prob"


class Terms(NamedTuple):
    """What AFTER is held to, and who is told how far the work is."""

    options: Options
    fidelity: Fidelity | None
    approximation: Approximation | None
    progress: Progress


@record
class Assessment:
    """What a trial shows, before it is written into the ledger."""

    trial: Trial
    entries: list[Entry]

    @property
    def failure(self) -> Entry | None:
        return next((each for each in self.entries if each.outcome is not Outcome.UNJUDGED and not each.holds), None)

    def set_aside(self, reason: str) -> "Assessment":
        return replace(
            self, entries=[Entry(each.output, each.sample, Outcome.UNJUDGED, reason) for each in self.entries]
        )

    @property
    def is_set_aside(self) -> bool:
        return any(each.outcome is Outcome.UNJUDGED and each.reason != _RANDOM for each in self.entries)


def _is_finite(values: Values, tensor: str) -> bool:
    return tensor not in values or bool(np.isfinite(as_numbers(values[tensor])).all())


class Examination:
    def __init__(
        self, sides: Sides, plan: Callable[[], Iterable[Sample]], ledger: Ledger, terms: Terms, count: int
    ) -> None:
        """The plan has about `count` samples."""
        self.sides, self._plan, self._ledger, self.terms, self._count = sides, plan, ledger, terms, count
        self.next_index = 0
        self.identical = True
        self._set_aside = 0
        self._refusals: dict[int, GraphcheckError] = {}
        self._found: list[Sample] = []
        """The samples that a search has added."""
        self._unlike: dict[Link, list[Trial]] = {}
        """For each output that is made of decisions, up to two trials that it comes out differently on."""
        self._random = self._random_outputs()
        is_proved = all(ledger.accounts[link.before].proved for link in self._random or sides.outputs)
        if not is_proved and sides.share_draws(self.main_trials, terms.options.seed, seen=bool(self._random)):
            self._random = self._random_outputs()
        sides.outputs = [link for link in sides.outputs if link not in self._random]
        sides.headed = {} if sides.calls else find_heads(sides, list(islice(self.main_trials(), 2)))
        self.check = self._choose_check()
        self.check.notes += sides.twins.notes()
        self.given = GivenData(self.check, terms.options)

    def main_trials(self) -> Iterator[Trial]:
        """Prepared, not run."""
        for sample in self._plan():
            if not sample.main:
                return
            if sample.index not in self._refusals:
                self._tell("looking into", sample)
                yield self.sides.prepare(sample)

    def _probes(self) -> Iterator[Trial]:
        for sample in chain(self._plan(), [*self._found]):
            if not sample.main and sample.index not in self._refusals:
                self._tell("looking into", sample)
                yield self.sides.run(sample)

    def _tell(self, doing: str, sample: Sample) -> None:
        self.terms.progress(f"{doing} {sample}", sample.index / max(self._count, self.next_index, sample.index + 1))

    def _choose_check(self) -> Check:
        sides, trials, options, fidelity = self.sides, self.main_trials, self.terms.options, self.terms.fidelity
        if options.rtol is not None or options.atol is not None:
            stated = Stated(options.rtol or 0, options.atol or 0, "the stated tolerance")
            return FloatCheck(sides, trials, Fidelity.ROUNDING, stated)
        if fidelity in (Fidelity.EXACT, Fidelity.ANNOTATION):
            return FloatCheck(sides, trials, Fidelity.EXACT)
        if fidelity is Fidelity.APPROXIMATE and self.terms.approximation:
            from graphcheck.verify.outputs.approximate import check_of

            return check_of(self.terms.approximation, sides, trials)
        is_proved = all(account.proved for account in self._ledger.accounts.values())
        if fidelity is not Fidelity.ROUNDING:
            declared = fidelity is Fidelity.QUANTIZING
            sides.after.lattices = {} if is_proved else find_lattices(sides.before, sides.after, declared=declared)
            if sides.after.lattices or sides.after.is_coarse or sides.before.is_coarse:
                from graphcheck.verify.outputs.coarse import CoarseCheck

                return CoarseCheck(sides, trials, options.seed)
        return FloatCheck(sides, trials, Fidelity.ROUNDING, proved=is_proved)

    def _random_outputs(self) -> list[Link]:
        """Those that BEFORE itself does not give twice."""
        before, varying = self.sides.before, set[str]()
        draws = any(operation.role is Role.RANDOM for operation in before.operations)
        for trial in islice(self.main_trials(), 2 * draws):
            try:
                first, second = (before.run(trial.before_feeds, before.outputs, seed=seed) for seed in (0, 1))
            except InvalidModelError:
                continue
            varying |= {name for name in first.keys() & second.keys() if not identical(first[name], second[name])}
        return [link for link in self.sides.outputs if link.before in varying]

    def run(self, *, refine: bool) -> None:
        """It stops at the first failure, which leaves the rest unjudged."""
        ledger, sides, tried = self._ledger, self.sides, {GIVEN: set[int](), "": set[int]()}
        for sample in self._plan():
            self._try(sample)
            if ledger.failure:
                return
            for group in (group for group in tried if sample.main and group in ("", sample.group)):
                tried[group].add(sample.index)
        for indexes in (each for each in tried.values() if each and each <= self._refusals.keys()):
            raise self._refusals[min(indexes)]
        for link, trials in list(self._unlike.items())[:2] if refine else ():
            if len(trials) == 2 and 0 < self.check.agreements[link].decisions < POLICY.few_decisions:
                approach_a_decision(trials[0], trials[1], link, self._try_found)
        grow_an_error(self.check.suspect, sides.pairing.scalable, self._try_found)
        for entry in () if ledger.failure else self.check.conclude(self._probes):
            ledger.enter([self._unless_unfair(entry)])
            if ledger.failure:
                return

    def close(self) -> None:
        """Once there are no more samples."""
        ledger, sides = self._ledger, self.sides
        if ledger.failure:
            return
        ledger.doubts += self._unjudged_branches()
        for link in sides.outputs:
            account = ledger.accounts[link.before]
            account.spreads += self.check.spreads(link)
            is_size = any(link.before in each.sizes for each in sides.before.model.containers.values())
            account.follows_inputs = not is_size and (
                link.before in sides.before.follows_values or link.after in sides.after.follows_values
            )

    def _try_found(self, group: str, values: dict[str, Array]) -> Trial | None:
        if self._ledger.failure:
            return None
        self._found.append(Sample(self.next_index, group, False, values))
        return self._try(self._found[-1])

    def _try(self, sample: Sample) -> Trial | None:
        ledger, sides = self._ledger, self.sides
        self._tell("running", sample)
        ledger.owe(sample.index, Debt(str(sample), sample.group, sample.main))
        self.next_index = max(self.next_index, sample.index + 1)
        trial = sides.run(sample)
        if trial.before_refusal:
            self._refused(sample, trial.before_refusal)
            return None
        entries = self._entries(trial)
        if not Assessment(trial, entries).failure:
            self._record(trial)
            entries += self.check.judge(trial)
        ledger.enter(map(self._unless_unfair, entries))
        return trial

    def _unless_unfair(self, entry: Entry) -> Entry:
        if entry.witness is None or entry.witness.trial.sample.main:
            return entry
        from graphcheck.verify.search.propriety import is_fair

        if is_fair(self.sides, entry.witness.trial):
            return entry
        return Entry(entry.output, entry.sample, Outcome.UNJUDGED, "BEFORE's own answer there is an accident")

    def _entries(self, trial: Trial) -> list[Entry]:
        """What can be said without a tolerance."""
        sides, index = self.sides, trial.sample.index
        if trial.after_refusal:
            return [self.check.failure(Witness(f"AFTER does not run: {trial.after_refusal}", trial))]
        for link in self._random:
            if _is_finite(trial.ours, link.before) > _is_finite(trial.theirs, link.after):
                return [self.check.failure(Witness(f"{link.before!r} is finite before and not after", trial))]
        for link in (link for link in sides.outputs if sides.mismatch(trial, link)):
            return [self.check.failure(Witness(sides.mismatch(trial, link), trial, link))]
        accounts = (self._ledger.accounts[link.before] for link in self._random)
        return [
            Entry(each.output, index, Outcome.PROVED if each.proved else Outcome.UNJUDGED, _RANDOM) for each in accounts
        ]

    @property
    def has_failed(self) -> bool:
        return self._ledger.failure is not None

    def run_unplanned(self, sample: Sample) -> Trial | None:
        """None if BEFORE refuses it, or it is too large."""
        try:
            trial = self.sides.run(sample)
        except (LimitError, UnsupportedError):
            return None
        return None if trial.before_refusal else trial

    def assess(self, trial: Trial, *, closely: bool) -> Assessment:
        """Of a trial that comes after `run`."""
        found = Assessment(trial, self._entries(trial))
        with suppress(LimitError):
            found.entries.extend(() if found.failure else self.check.judge_late(trial, closely=closely))
        return found

    def record(self, found: Assessment) -> None:
        """Nothing is owed on what could not be judged, so only the first few of those are listed."""
        sample, holds = found.trial.sample, not (found.failure or found.is_set_aside)
        self.next_index = max(self.next_index, sample.index + 1)
        self._set_aside += found.is_set_aside
        if found.failure or (found.entries and (holds or self._set_aside <= _MOST_SET_ASIDE)):
            self._ledger.owe(sample.index, Debt(str(sample), _SEARCHED, False))
            self._ledger.enter(found.entries)
        if found.entries and holds:
            self._record(found.trial)
            self._found += [sample] * bool(self.sides.before.layout.branches)

    def doubt(self, words: str) -> None:
        self._ledger.doubts.append(words)

    def replace_witness(self, found: Assessment) -> None:
        self._ledger.failure = None
        self._ledger.enter(found.entries)

    def judged_samples(self) -> Iterator[Sample]:
        return self._samples(judged=True)

    def _refused(self, sample: Sample, refusal: GraphcheckError) -> None:
        """The user's own samples are owed whether or not BEFORE takes them."""
        self._refusals[sample.index], reason = refusal, f"BEFORE does not run: {refusal}"
        if sample.group == GIVEN or self.sides.calls:
            self._ledger.enter(Entry(name, sample.index, Outcome.UNJUDGED, reason) for name in self._ledger.accounts)
        else:
            self._ledger.refuse(sample.index, reason)

    def _record(self, trial: Trial) -> None:
        sides, sample = self.sides, trial.sample
        for output in (link for link in sides.outputs if link in trial.expected):
            self.identical = self.identical and sides.agree_exactly(trial, output)
            shown = [trial.expected[end] for end in sides.ends_of(output) if end in trial.expected]
            self._ledger.accounts[output.before].note(sample.index, sample.values, shown)
            if sample.main and output not in sides.headed and output in self.check.labels | self.check.lists:
                unlike = self._unlike.setdefault(output, [trial])
                if len(unlike) == 1 and not np.array_equal(unlike[0].expected[output], shown[0]):
                    unlike.append(trial)
        for link in trial.expected if sample.main else ():
            self.check.agreements[link].add(trial.expected[link], trial.got[link], real_positions(sides, trial, link))
        if sample.group == GIVEN:
            self.given.add(trial)

    def untaken_branches(self) -> list[str]:
        before = self.sides.before
        if before.model.has_open_ends:
            return before.model.unexercised(before.inputs, before.outputs)
        # Other runtimes do not tell which way they went.
        return list(self._not_taken(before.layout.branches, self._samples(judged=True)))

    def _unjudged_branches(self) -> Iterator[str]:
        branches, pairing = self.sides.before.layout.branches, self.sides.pairing
        # A float model is set aside only where BEFORE has no answer, which leaves nothing to differ from.
        unjudged = [self._samples(judged=False)] if self.check.faithful else []
        if pairing.unconfined and not self.sides.calls:
            planned = samples(replace(pairing, interface=pairing.unconfined), self.terms.options, self.next_index)
            unjudged.append(sample for sample in planned if sample.main)
        if branches and unjudged:
            unjudged_on = self._not_taken(branches, self._samples(judged=True))
            for words in unjudged_on.keys() - self._not_taken(unjudged_on, chain(*unjudged)).keys():
                yield f"{words} was only taken on samples that could not be judged; give --data that takes it"

    def _samples(self, *, judged: bool) -> Iterator[Sample]:
        held = self._ledger.judged_samples()
        tried = (sample for sample in chain(self._plan(), [*self._found]) if sample.index not in self._refusals)
        return (sample for sample in tried if (sample.index in held) == judged)

    def _not_taken(self, branches: Mapping[str, list[str]], samples: Iterable[Sample]) -> dict[str, list[str]]:
        left = {words: results for words, results in branches.items() if results}
        for sample in samples if left else ():
            with suppress(InvalidModelError, LimitError):
                made = self.sides.before.run(self.sides.prepare(sample).before_feeds, [v[0] for v in left.values()])
                if not (left := {words: results for words, results in left.items() if results[0] not in made}):
                    break
        return left
