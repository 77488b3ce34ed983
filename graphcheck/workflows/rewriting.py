"""Running pipelines on a model, and checking each step at the fidelity that it declares.

The checker is imported only if it is used, since that takes a tenth of an unverified transform's time.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EDITING
from graphcheck.ir import Array, Graph, canonical, execution_order
from graphcheck.ir.names import renamed_tensor
from graphcheck.passes.driver import Step, apply
from graphcheck.passes.job import Applied, Job
from graphcheck.passes.pipeline import parse_pipeline
from graphcheck.passes.registry import Invocation, Pass
from graphcheck.progress import Progress, quiet
from graphcheck.report.entries import Entry, Size, Status
from graphcheck.report.plain import counted
from graphcheck.report.tables import LOSSY
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.result import Result, Verdict, basis
from graphcheck.workflows.comparing import entry_for, failing, within_size
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.shortfalls import with_shortfall, with_shortfalls_in_reason

Transforms: TypeAlias = str | Pass | Invocation | Step | Iterable[str | Pass | Invocation | Step]

FREEZE = "freeze_variables"
_MOST_MESSAGES = 50


def steps_of(transforms: Transforms) -> list[Step]:
    if isinstance(transforms, str):
        return parse_pipeline(transforms)
    if isinstance(transforms, Pass | Invocation):
        return [Step.of(transforms)]
    if isinstance(transforms, Step):
        return [transforms]
    if not isinstance(transforms, Iterable):
        raise GraphcheckError(f"transforms must be a pipeline string, a pass or a list of those, not {transforms!r}")
    return [step for each in transforms for step in steps_of(each)]


@dataclass(frozen=True, eq=False)
class Stage:
    """A graph on its way through a pipeline, with what the user said under the names that its tensors now have."""

    graph: Graph
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """What passes are told."""
    options: Options
    """What checks are told."""
    notes: tuple[str, ...] = ()
    origins: Mapping[str, str] = field(default_factory=dict)
    """For each of the checks' inputs, its name at the start."""

    def following(self, applied: Applied) -> "Stage":
        if not applied.changed:
            return self

        def renamed(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(renamed_tensor(canonical(name), applied.renamed) for name in names)

        def surviving(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(filter(applied.graph.has_tensor, renamed(names)))

        def rekeyed(values: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for old, value in values.items() for name in surviving([old])}

        old = self.options
        data, labels = (each.renamed(lambda name: "".join(surviving([name]))) for each in (old.data, old.labels))
        options = replace(old, data=data, labels=labels, shapes=rekeyed(old.shapes), ranges=rekeyed(old.ranges))
        options = replace(options, inputs=surviving(old.inputs), outputs=renamed(old.outputs))
        return Stage(
            applied.graph, surviving(self.inputs), renamed(self.outputs), options, self.notes, rekeyed(self.origins)
        )


class Rewriting:
    """Pipelines that begin with the same steps share the work, and the checks."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        *,
        verify: bool = True,
        calibrate: bool = True,
        thrifty: bool = False,
        progress: Progress = quiet,
    ) -> None:
        """Without `calibrate`, the user's data serves only the checks."""
        if not isinstance(model, GraphModel):
            hint = "; `pytest --graphcheck MODEL` tries the ONNX optimisers" * (model.format == "onnx")
            raise GraphcheckError(f"{model.label}: passes rewrite GraphDefs and SavedModels, and this is neither{hint}")
        for name in (name for name in ("runtime", "example") if name in settings.values):
            raise GraphcheckError(f"the option {name} is for comparing two models, not for passes; leave it out")
        self.model, self.settings, self.verify, self.progress = model, settings, verify, progress
        self._calibrate, self._thrifty = calibrate, thrifty
        self._open = lru_cache(maxsize=3)(settings.open)
        self._applied: dict[tuple[Stage, str], tuple[Applied, Stage]] = {}
        self._checked: dict[tuple[Stage, str], Entry] = {}

    @cached_property
    def start(self) -> Stage:
        """The model, with the interface that the user named or that was chosen for them."""
        from graphcheck.verify.interface.choosing import choose_ends

        ends = choose_ends(self.model, self._given)
        graph, given = self.model.graph, self._given
        shapes = {graph.resolve(name, "input"): each for name, each in given.shapes.items()}
        ranges = {graph.resolve(name, "input"): each for name, each in given.ranges.items()}
        options = replace(given, inputs=ends.inputs, outputs=ends.outputs, shapes=shapes, ranges=ranges)
        origins = {name: name for name in ends.inputs}
        return Stage(graph, ends.inputs, ends.outputs, replace(options, budget=Budget()), ends.notes, origins)

    @cached_property
    def _given(self) -> Options:
        """With the data and the labels under the model's own names, which later stages can follow."""
        given = self.settings.options
        if not given.data:
            return given
        from graphcheck.verify.interface.supplied import Supplied
        from graphcheck.verify.outputs.labels import label_tensors

        labels = replace(given.labels, names=label_tensors(self.model, given.labels))
        return replace(given, data=Supplied(self.model, given).settled(), labels=labels)

    @cached_property
    def cautious_start(self) -> Stage:
        """For a graph that will be kept: nothing is cut away on the strength of a guess at the interface."""
        graph, given = self.model.graph, self._given
        outputs = tuple(graph.resolve(name, "output") for name in given.outputs or graph.outputs)
        inputs = tuple(graph.resolve(name, "input") for name in given.inputs or graph.inputs)
        start = self.start if self.verify else Stage(graph, (), (), given)
        outputs = outputs or tuple(dict.fromkeys([*Job((), ()).wanted(graph), *start.outputs]))
        inputs = inputs or tuple(node.name for node in execution_order(graph, outputs) if node.op == "Placeholder")
        return replace(start, inputs=inputs, outputs=outputs)

    def frozen_first(self, steps: Sequence[Step]) -> list[Step]:
        """Passes see constants, not variables."""
        needed = self.model.graph.variables and not any(step.name == FREEZE for step in steps)
        return [*parse_pipeline(FREEZE), *steps] if needed else list(steps)

    def _model_of(self, graph: Graph) -> Model:
        return self.model if graph is self.model.graph else self._open(graph)

    def _samples(self, stage: Stage) -> Sequence[Mapping[str, Array]]:
        if not (self._calibrate and stage.options.data):
            return ()
        from graphcheck.verify.interface.supplied import Supplied

        return Supplied(self._model_of(stage.graph), stage.options).samples()

    def apply(self, stage: Stage, step: Step) -> tuple[Applied, Stage]:
        key = (stage, repr(step))
        if key not in self._applied:
            applied = apply(step, stage.graph, stage.inputs, stage.outputs, data=self._samples(stage))
            self._applied[key] = applied, stage.following(applied)
        return self._applied[key]

    def check(self, stage: Stage, step: Step) -> Entry:
        key = (stage, repr(step))
        if key not in self._checked:
            applied, _ = self.apply(stage, step)
            entry = self._judge(stage, applied)
            messages = tuple(map(str, applied.messages[:_MOST_MESSAGES]))
            remarks = (*applied.remarks, *entry.remarks)
            entry = replace(entry, fired=applied.times_fired, messages=messages, remarks=remarks)
            self._checked[key] = with_shortfall(entry, step.shortfall(applied) if step.shortfall else "")
        return self._checked[key]

    def forget(self, stage: Stage, step: Step) -> None:
        """Free the graph that this step made."""
        self._applied.pop((stage, repr(step)), None)

    def _judge(self, stage: Stage, applied: Applied) -> Entry:
        if not applied.changed:
            declined = next((f"; it declined {each.node!r}: {each.text}" for each in applied.messages), "")
            return Entry(applied.name, self.model.label, Status.UNCHANGED, f"changed nothing{declined}")
        before, after = self._model_of(applied.before), self._model_of(applied.graph)
        if not self.verify:
            sizes = Size(*before.size), Size(*after.size)
            return Entry(
                applied.name,
                self.model.label,
                Status.UNVERIFIED,
                "the graph was rewritten, and nothing was run to check it",
                None,
                *sizes,
            )
        return self._verified(stage, applied, before, after)

    def _verified(self, stage: Stage, applied: Applied, before: Model, after: Model) -> Entry:
        from graphcheck.steps import check_step

        applied = replace(applied, fidelity=self.settings.fidelity or applied.fidelity)
        result = check_step(
            applied,
            stage.options if before is self.model else self._inherited(stage, is_lossy=applied.fidelity in LOSSY),
            before,
            self.settings.get("engine"),
            after=after,
            thrifty=self._thrifty,
            progress=lambda text, share=None: self.progress(f"{applied.name}: {text}", share),
        )
        result = replace(result, notes=(*stage.notes, *result.notes))
        if applied.fidelity is EDITING and result.verdict is Verdict.DIFFERENT:
            result = replace(result, reason=f"{applied.name} is an edit, and changed the model: {result.reason}")
        return entry_for(applied.name, result, before, after, self.settings)

    def _inherited(self, stage: Stage, *, is_lossy: bool) -> Options:
        """Earlier steps can remove the ops that showed which sizes the model takes and what it was trained on."""
        from graphcheck.verify.interface.choosing import choose_interface
        from graphcheck.verify.interface.lifelike import fits_of

        interface = choose_interface(self.model, self.start.options)
        fits = fits_of(self.model, interface) if is_lossy else {}
        return replace(
            stage.options,
            likely_sizes={new: interface.specs[old].shape for new, old in stage.origins.items()},
            fits={new: fits[old] for new, old in stage.origins.items() if old in fits},
        )

    def run(self, name: str, steps: Sequence[Step], start: Stage) -> tuple[Entry, Graph]:
        """Stops at the first step that is not shown to be equivalent."""
        stage, entries = start, []
        for number, step in enumerate(steps, 1):
            self.progress(f"step {number} of {len(steps)}: {step.name}")
            entries.append(self.check(stage, step))
            _, stage = self.apply(stage, step)
            if entries[-1].status.failed:
                return self._with_ruin(self._whole(name, entries, start, stage), start, stage), stage.graph
        entry = self._with_accuracy(self._whole(name, entries, start, stage), start, stage)
        return with_shortfalls_in_reason(within_size(entry, self.settings)), stage.graph

    def _whole(self, name: str, entries: Sequence[Entry], start: Stage, end: Stage) -> Entry:
        """A pipeline's entry takes its result from the step that failed, or else from the one with the most error."""
        status = Status.worst(entry.status for entry in entries)
        sizes = [Size(*self._model_of(stage.graph).size) for stage in (start, end)]
        fired = sum(entry.fired for entry in entries)
        remarks = tuple(f"{entry.name}: {remark}" for entry in entries for remark in entry.remarks)
        telling = max((e for e in entries if e.status is status), key=_error_of, default=None)
        held = [entry.result for entry in entries if entry.result and entry.status is Status.EQUIVALENT]
        if telling is None or status is Status.UNCHANGED:
            reason = entries[0].reason if len(entries) == 1 else "changed nothing"
            result = Result(
                Verdict.EQUIVALENT, f"{name} {reason}", self.model.label, self.model.label, "exact", proved=True
            )
            telling = Entry(name, self.model.label, status, reason, result, messages=_messages(entries))
        elif status.failed and not telling.reason.startswith(telling.name):
            telling = replace(telling, reason=f"{telling.name}: {telling.reason}")
        elif status is Status.EQUIVALENT and (count := len(held)) > 1:
            holding = f"each of the {counted(count, 'step')} that changed the graph holds"
            telling = replace(telling, reason=f"{basis(all(each.proved for each in held))}; {holding}")
        if telling.result and status is Status.EQUIVALENT:
            proved = all(each.proved for each in held)
            caught = [each.coverage.smallest_caught for each in held if proved or not each.proved]
            in_all = max(filter(None, caught), default=None) if all(caught) else None
            coverage = replace(telling.result.coverage, smallest_caught=in_all)
            telling = replace(telling, result=replace(telling.result, coverage=coverage, proved=proved))
        steps = tuple(entries) if len(entries) > 1 else ()
        return replace(telling, name=name, before=sizes[0], after=sizes[1], fired=fired, remarks=remarks, steps=steps)

    def _with_ruin(self, entry: Entry, start: Stage, end: Stage) -> Entry:
        """A step that is too coarse to judge may, with the lossy ones before it, have ruined the model."""
        lossy = sum(step.result.fidelity in LOSSY for step in entry.steps if step.result)
        is_too_coarse = entry.status is Status.INCONCLUSIVE and entry.result and entry.result.faithful
        if self._thrifty or lossy < 2 or not is_too_coarse:
            return entry
        from graphcheck.verify.comparison import compare_models

        self.progress("measuring the accuracy of the whole pipeline")
        before, after = self._model_of(start.graph), self._model_of(end.graph)
        return failing(entry, compare_models(before, after, replace(start.options, search=0)).over_budget)

    def _with_accuracy(self, entry: Entry, start: Stage, end: Stage) -> Entry:
        """Errors add up, so a budget and the ceilings are held against the whole pipeline."""
        budget = self.settings.options.budget
        lossy = sum(step.result.fidelity in LOSSY for step in entry.steps if step.result)
        is_owed = entry.status is Status.EQUIVALENT and (budget != Budget() or lossy > 1)
        is_labelled = start.options.labels and self.verify and not entry.status.failed
        if not entry.result or not (is_owed or (is_labelled and (entry.steps or not entry.result.label_accuracy))):
            return entry
        from graphcheck.workflows.budgets import measured_end_to_end

        self.progress("measuring the accuracy of the whole pipeline")
        before, after = self._model_of(start.graph), self._model_of(end.graph)
        whole, doubts, remarks = measured_end_to_end(before, after, replace(start.options, budget=budget))
        result = replace(entry.result, label_accuracy=whole.label_accuracy)
        if not is_owed:
            return replace(entry, result=result)
        notes = (*result.notes, *remarks)
        result = replace(result, accuracy=whole.accuracy, outputs=whole.outputs, notes=notes)
        if whole.verdict is Verdict.INCONCLUSIVE and whole.faithful and not whole.over_budget:
            doubts.append(f"each step holds, but in all {whole.reason}")
        if doubts:
            result = replace(result, verdict=Verdict.INCONCLUSIVE, reason=doubts[0], proved=False)
            entry = replace(entry, status=Status.INCONCLUSIVE, reason=doubts[0])
        return failing(replace(entry, result=result), whole.over_budget)


def _error_of(entry: Entry) -> float:
    return max((each.error for each in entry.result.outputs), default=0.0) if entry.result else 0.0


def _messages(entries: Iterable[Entry]) -> tuple[str, ...]:
    return tuple(message for entry in entries for message in entry.messages)[:_MOST_MESSAGES]


def check_pipeline(model: Model, transforms: Transforms, settings: Settings, progress: Progress = quiet) -> Entry:
    """Check each step without keeping the result."""
    rewriting, steps = Rewriting(model, settings, progress=progress), steps_of(transforms)
    return rewriting.run(pipeline_name(transforms, steps), rewriting.frozen_first(steps), rewriting.start)[0]


def pipeline_name(transforms: Transforms, steps: Sequence[Step]) -> str:
    if isinstance(transforms, str) and transforms.strip().isidentifier():
        return transforms.strip()
    return steps[0].name if len(steps) == 1 else "pipeline"
