"""Did this rewrite change the model?"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from graphcheck.engines.model import Model, Role
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.fidelity import Fidelity
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.interface.pairing import Link, pair
from graphcheck.verify.measures import is_real
from graphcheck.verify.noise.lattices import find_lattices
from graphcheck.verify.options import Options
from graphcheck.verify.outputs.accuracy import over_budget
from graphcheck.verify.outputs.floats import BoundJudge, ExactJudge, Judge, StatedJudge
from graphcheck.verify.outputs.heads import find_heads
from graphcheck.verify.outputs.state import check_state
from graphcheck.verify.record import Record
from graphcheck.verify.result import Coverage, Result, Verdict
from graphcheck.verify.samples.plan import Sample, samples
from graphcheck.verify.trial import Finding, Sides, Trial, Unrunnable


def compare_models(
    before: Model,
    after: Model,
    options: Options,
    *,
    fidelity: Fidelity | None = None,
    bound: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """Without a `fidelity`, the models themselves say which applies. A fault of BEFORE is an error, not a verdict."""
    interface = choose_interface(before, options)
    for problem in before.problems(interface.inputs, interface.outputs):
        raise InvalidModelError(f"{before.label}: {problem}")
    blank = Result(Verdict.DIFFERENT, "", before.label, after.label, str(fidelity or Fidelity.ROUNDING), options.seed)
    try:
        sides = Sides(pair(before, after, options))
    except InvalidModelError as error:
        return replace(blank, reason=str(error))
    blank = replace(blank, inputs=sides.pairing.described, notes=sides.pairing.notes)
    for problem in after.problems(sides.after.inputs, sides.after.outputs):
        return replace(blank, reason=f"AFTER is not a valid model: {problem}")
    with np.errstate(all="ignore"):
        return _Comparison(sides, options, progress or (lambda _: None)).result(blank, fidelity, bound)


class _Comparison:
    def __init__(self, sides: Sides, options: Options, progress: Callable[[str], None]) -> None:
        self._sides = sides
        self._options = options
        self._progress = progress
        self._record = Record()
        self._random: list[Link] = []

    @cached_property
    def _count(self) -> int:
        """Fewer samples for a model that is costly to run, which has more elements to show a fault in anyway."""
        if self._options.samples:
            return self._options.samples
        first = next(samples(self._sides.pairing, self._options, 8))
        width = sum(value.size for value in first.values.values())
        cost = sum(value.size for value in self._sides.before.stored.values()) + (width + 500) * len(
            self._sides.before.operations
        )
        return 8 if cost > 2_000_000 else 16 if cost > 200_000 else 40

    def _samples(self) -> Iterator[Sample]:
        return samples(self._sides.pairing, self._options, self._count)

    def _main_trials(self) -> Iterator[Trial]:
        """Prepared, not run."""
        for sample in self._samples():
            if sample.main and sample.index not in self._record.set_aside:
                yield self._sides.prepare(sample)

    def _probes(self) -> Iterator[Trial]:
        for sample in self._samples():
            if not sample.main and sample.index not in self._record.set_aside:
                yield self._sides.prepare(sample)

    def _choose_judge(self, fidelity: Fidelity | None, bound: float | None) -> Judge:
        sides, options, trials = self._sides, self._options, self._main_trials
        if options.rtol is not None or options.atol is not None:
            return StatedJudge(sides, trials, options.rtol or 0, options.atol or 0)
        if fidelity in (Fidelity.EXACT, Fidelity.ANNOTATION):
            return ExactJudge(sides, trials)
        if fidelity is Fidelity.APPROXIMATE and bound is not None:
            return BoundJudge(sides, trials, bound)
        if fidelity is not Fidelity.ROUNDING:
            sides.after.lattices = find_lattices(sides.before, sides.after)
            if sides.after.lattices or sides.after.is_coarse or sides.before.is_coarse:
                from graphcheck.verify.outputs.coarse import CoarseJudge

                return CoarseJudge(sides, trials, self._probes, options.seed)
        return Judge(sides, trials)

    def result(self, blank: Result, fidelity: Fidelity | None, bound: float | None) -> Result:
        sides, record = self._sides, self._record
        judge = self._choose_judge(fidelity, bound)
        result = replace(blank, fidelity=str(judge.fidelity))
        try:
            self._run_all(judge)
            doubt = self._doubt() or judge.conclude(record)
            verdict = Verdict.INCONCLUSIVE if doubt else Verdict.EQUIVALENT
            result = replace(result, verdict=verdict, reason=doubt or judge.agreement(record), faithful=not doubt)
        except Finding as finding:
            from graphcheck.verify.diagnose import blame

            self._progress("finding where the models part")
            located = judge.locate(finding)
            divergence, evidence = blame.describe(sides, located)
            result = replace(result, reason=located.reason, divergence=divergence, evidence=evidence)
        accuracy = record.accuracy(sides.outputs)
        if missed := over_budget(accuracy, self._options.budget):
            faithful = f"the rewrite is faithful, but {missed[0]}" if result.equivalent else result.reason
            result = replace(result, verdict=Verdict.DIFFERENT, reason=faithful)
        before, after = sides.before, sides.after
        return replace(
            result,
            outputs=tuple(judge.outputs(record)),
            layers=tuple(judge.layers()),
            clipping=tuple(judge.clipping),
            accuracy=tuple(accuracy),
            faithful=result.faithful or judge.faithful,
            over_budget=tuple(missed),
            coverage=Coverage(
                record.groups(),
                tuple(record.set_aside.values()),
                tuple(before.model.unexercised(before.inputs, before.outputs)),
                judge.smallest_caught(record) if result.equivalent else None,
            ),
            notes=(*result.notes, *judge.notes, *before.model.notes(), *after.model.notes()),
        )

    def _run_all(self, judge: Judge) -> None:
        sides, record = self._sides, self._record
        sides.headed = find_heads(sides, list(islice(self._main_trials(), 2)))
        self._set_random_outputs_aside()
        refusal: BaseException | None = None
        for sample in self._samples():
            self._progress(f"running {sample}")
            try:
                trial = sides.run(sample)
            except Unrunnable as error:
                refusal = refusal or error.__cause__
                record.set_aside[sample.index] = f"{sample}: BEFORE does not run: {error}"
                continue
            record.add(trial)
            judge.check(trial)
        if not record.main_count:
            raise refusal or GraphcheckError("no sample could be run; give inputs with --data")
        judge.search()
        if sides.before.model.is_stateful(sides.before.inputs, sides.before.outputs) or sides.after.model.is_stateful(
            sides.after.inputs, sides.after.outputs
        ):
            judge.notes.append(check_state(sides, self._main_trials, coarse=judge.fidelity is Fidelity.QUANTIZING))

    def _set_random_outputs_aside(self) -> None:
        """Outputs that BEFORE itself does not give twice cannot be compared."""
        sides, before = self._sides, self._sides.before
        if not any(operation.role is Role.RANDOM for operation in before.operations):
            return
        names = [link.before for link in sides.ends]
        for trial in islice(self._main_trials(), 2):
            try:
                first, second = (before.run(trial.before_feeds, names, seed=seed) for seed in (0, 1))
            except InvalidModelError:
                continue
            varying = {
                name
                for name in first.keys() & second.keys()
                if not np.array_equal(first[name], second[name], equal_nan=is_real(first[name]))
            }
            self._random += [link for link in sides.outputs if link.before in varying]
            sides.outputs = [link for link in sides.outputs if link.before not in varying]
            sides.headed = {output: head for output, head in sides.headed.items() if head.before not in varying}

    def _doubt(self) -> str:
        """Why agreement on these samples would prove nothing."""
        agreements = self._record.agreements
        if self._random:
            names = ", ".join(repr(link.before) for link in self._random)
            return f"the output {names} is random; feed what switches the randomness off, such as keep_prob"
        for link in self._sides.outputs:
            if link in agreements and not agreements[link].has_finite and agreements[link].count:
                return f"the output {link.before!r} is never finite; state the inputs' domain with --range or --data"
        if self._sides.before.inputs and not self._record.varies:
            return "the outputs do not vary with the inputs; state the inputs' domain with --range or --data"
        return ""
