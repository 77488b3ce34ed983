"""Everything that can be checked of one model without being told what: itself, each pass, pipeline or tool."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from graphcheck import effort
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model, Values
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.fidelity import EDITING
from graphcheck.ir import DType
from graphcheck.ops.inference import infer
from graphcheck.ops.static import Static
from graphcheck.passes.driver import Step
from graphcheck.passes.pipeline import PIPELINES
from graphcheck.passes.registry import PASSES, Pass
from graphcheck.records import record
from graphcheck.report.entries import Entry, Status
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.interface.ends import Ends
from graphcheck.verify.options import Budget
from graphcheck.workflows.against import compare_against
from graphcheck.workflows.comparing import compare_pair, entry_for
from graphcheck.workflows.keys import BUDGETS
from graphcheck.workflows.rewriting import FREEZE, Rewriting, Stage, steps_of
from graphcheck.workflows.running import main_feeds, require_valid
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.unfolding import unfolded

if TYPE_CHECKING:
    from graphcheck.workflows.onnx_tools import OnnxTools

_INLINE = "inline_partitionedcall"
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 12
_WORK_OF_A_NODE, _WORK_OF_A_CHECK = 30_000, 100_000_000
"""Work is counted in tensor elements."""


@record
class Check:
    name: str
    run: Callable[["Sweep"], Entry]
    asked_for: bool = False
    """Whether the user named it, so that an inconclusive result is a failure."""
    budgeted: bool = False
    """Whether the user's budget is held against it, which makes that a failure too."""


def sweep_checks(model: Model, settings: Settings) -> list[Check]:
    if model.is_code:
        raise GraphcheckError(f"{model.label} is Python code, which no pass rewrites; give --graphcheck-against EXPORT")
    if runtime := settings.get("runtime"):
        return [Check(f"runtime[{runtime}]", lambda sweep: sweep.check_against(sweep.source), asked_for=True)]
    budgeted = settings.options.budget != Budget()
    checks = [Check("model", Sweep.check_model)]
    if isinstance(model, GraphModel):
        checks += [Check(name, partial(Sweep.check_pass, pass_=PASSES[name])) for name in sorted(PASSES)]
        checks += [Check(name, partial(Sweep.check_named_pipeline, name=name), budgeted=budgeted) for name in PIPELINES]
    if model.format == "onnx":
        from graphcheck.engines.onnx_runtime import OPTIMIZATION_LEVELS
        from graphcheck.engines.optimisers import OPTIMISERS
        from graphcheck.engines.optimisers.quantizers import QUANTIZERS

        checks += [Check(f"onnxruntime_{n}", partial(Sweep.check_level, level=n)) for n in OPTIMIZATION_LEVELS]
        checks += [Check(n, partial(Sweep.check_optimiser, name=n)) for n in OPTIMISERS if n != "onnxruntime"]
        checks += [Check(n, partial(Sweep.check_quantizer, name=n), budgeted=budgeted) for n in QUANTIZERS]
    return checks


def pipeline_checks(spec: str, settings: Settings) -> list[Check]:
    """One for each step, and one for the whole if there is a budget to hold it to, or there are labels."""
    steps = steps_of(spec)
    if not steps:
        raise GraphcheckError("--graphcheck-transforms needs at least one pass")
    checks = [
        Check(f"{count}-{step.name}", partial(Sweep.check_last_step, spec=spec, count=count), True)
        for count, step in enumerate(steps, 1)
    ]
    has_whole, name = settings.has_budget or "labels" in settings.values, "budget" if settings.has_budget else "labels"
    return checks + [Check(name, partial(Sweep.check_pipeline, spec=spec), True)] * has_whole


def _unless_unsuited(entry: Entry, *, notable: bool = False) -> Entry:
    """That eight bits ruin a model is no fault of a pass that nobody asked for."""
    is_unsuited = entry.result and entry.result.faithful and entry.result.over_budget
    return replace(entry, status=Status.SKIPPED, result=None, notable=notable) if is_unsuited else entry


class Sweep:
    """Holds what the checks of one model share: the loaded model, its runs, and the steps that pipelines begin with."""

    def __init__(self, source: str, settings: Settings) -> None:
        self.source, self.settings = source, settings
        self._counted_work = 0
        """In a run, which shows the turns of loops and the sizes that depend on values."""
        with settings.time_limit():
            self.model = settings.open(source)
            self._runnable = self.model.with_tensor_ends([self.model])
            # How Python code is called may only be known once it is beside another model.
            self.ends = Ends((), ()) if self.model.is_code else choose_ends(self._runnable, settings.options)

    @cached_property
    def _feeds(self) -> Values:
        return main_feeds(self._runnable, self.settings.options)[0]

    @cached_property
    def obstacle(self) -> str:
        """Why nothing can be checked, if the model is invalid or does not run."""
        if self.model.is_code:
            return ""
        try:
            with self.settings.time_limit():
                require_valid(self._runnable, self.ends.inputs, self.ends.outputs)
                feeds = self._feeds
                with effort.within() as meter:
                    self._runnable.run(feeds, self.ends.outputs)
            self._counted_work = meter.spent
        except GraphcheckError as error:
            return str(error)
        return ""

    @cached_property
    def _work(self) -> int:
        """Of one run. It follows from the graph and not from a clock, so that every machine gives the same verdicts."""
        model = unfolded(self.model, self.settings.options)  # A saved model is otherwise one node that calls the rest.
        assert isinstance(model, GraphModel)
        given = {name: Static(DType.of(value.dtype), value.shape) for name, value in self._feeds.items()}
        statics = infer(model.graph, given, wanted=self.ends.outputs).values()
        return max(sum(static.size or 0 for static in statics), self._counted_work) + _WORK_OF_A_NODE * len(statics)

    @cached_property
    def _thrifty(self) -> Settings:
        """A sweep makes dozens of comparisons, so each gets fewer samples than one that was asked for."""
        if not isinstance(self.model, GraphModel):
            return self.settings
        affordable = _WORK_OF_A_CHECK // self._work
        return self.settings.with_defaults(samples=min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES))

    @cached_property
    def _rewriting(self) -> Rewriting:
        """Calibration holds only if the data is typical, which is an assumption."""
        return Rewriting(self.model, self._thrifty, calibrate=False, thrifty=not self.settings.get("samples"))

    @cached_property
    def _asked_for(self) -> Rewriting:
        return Rewriting(self.model, self.settings)

    @cached_property
    def _frozen(self) -> Stage:
        """A model whose variables cannot be frozen is swept as it is."""
        stage = self._rewriting.start
        with suppress(GraphcheckError):
            for step in self._rewriting.frozen_first([]):
                _, stage = self._rewriting.apply(stage, step)
        return stage

    @cached_property
    def _inlined(self) -> Stage:
        """A SavedModel is otherwise one call, in which no single pass finds anything to do."""
        with suppress(GraphcheckError):
            return self._rewriting.apply(self._frozen, *steps_of(_INLINE))[1]
        return self._frozen

    def _stage_for(self, pass_: Pass) -> Stage:
        if pass_.name == FREEZE:
            return self._rewriting.start
        return self._frozen if pass_.name == _INLINE else self._inlined

    @cached_property
    def _unbudgeted(self) -> Settings:
        return self._thrifty.without(*BUDGETS)

    def _skipped(self, name: str, reason: str) -> Entry:
        return Entry(name, self.model.label, Status.SKIPPED, reason)

    def _repeatable(self, entry: Entry, spec: str) -> Entry:
        return replace(entry, command=self._thrifty.pipeline_command(self.source, spec))

    def check_model(self) -> Entry:
        """A graph is run on both engines. Another format has one runtime, so it is compared with itself."""
        if not isinstance(self.model, GraphModel):
            return compare_pair(self.model, self.model, self._unbudgeted, prove=False)
        graph = self.model.graph
        reference = self.model if type(self.model) is GraphModel else GraphModel(graph)
        other = Settings({"engine": "onnxruntime"}).open(graph.but(label=f"{graph.label} on onnxruntime"))
        # Not through `compare_pair`, which would lay out calls for the interpreter just as the other engine does.
        result = compare_models(
            reference, other, self._unbudgeted.options, fidelity=self.settings.fidelity, prove=False
        )
        entry = entry_for(other.label, result, reference, other, self._unbudgeted)
        if entry.status is not Status.DIFFERENT:
            return entry
        reason = f"an engine fault, in graphcheck rather than the model: its two engines disagree: {entry.reason}"
        # A reproducer's files would both be run on one engine, and so show nothing.
        return replace(entry, reason=reason, reproduce=None)

    def check_level(self, level: str) -> Entry:
        from graphcheck.engines.onnx_model import OnnxModel

        assert isinstance(self.model, OnnxModel)
        entry = compare_pair(self.model, self.model.optimized(level), self._unbudgeted, prove=False)
        return replace(entry, reproduce=None)

    @cached_property
    def _tools(self) -> "OnnxTools":
        from graphcheck.engines.onnx_model import OnnxModel
        from graphcheck.workflows.onnx_tools import OnnxTools

        assert isinstance(self.model, OnnxModel)
        return OnnxTools(self.model, self.ends, self.settings)

    def check_optimiser(self, name: str) -> Entry:
        return self._tools.check_optimiser(name)

    def check_quantizer(self, name: str) -> Entry:
        entry = self._tools.check_quantizer(name)
        return entry if self.settings.has_budget else _unless_unsuited(entry, notable=True)

    def check_against(self, after: str) -> Entry:
        entry = compare_against(self.model, after, self.settings)
        return replace(entry, command=self.settings.command("compare", self.source, after))

    def check_pass(self, pass_: Pass) -> Entry:
        if needed := pass_.required_parameters:
            return self._skipped(pass_.name, f"needs {', '.join(needed)}: use --graphcheck-transforms")
        if pass_.assumption:
            return self._skipped(pass_.name, f"holds only under an assumption: {pass_.assumption}")
        step, stage = Step.of(pass_), self._stage_for(pass_)
        refusal = self._refusal([step], stage)
        entry = self._skipped(pass_.name, refusal) if refusal else self._rewriting.check(stage, step)
        if pass_.name not in (FREEZE, _INLINE):
            self._rewriting.forget(stage, step)
        if entry.status is Status.DIFFERENT and entry.result and entry.result.fidelity == EDITING:
            return self._skipped(pass_.name, entry.reason)
        is_inlined = stage is self._inlined and stage is not self._frozen
        return self._repeatable(_unless_unsuited(entry), f"{_INLINE} {pass_.name}" if is_inlined else pass_.name)

    def check_named_pipeline(self, name: str) -> Entry:
        steps = PIPELINES[name].steps()
        if refusal := self._refusal(steps, self._frozen):
            return self._skipped(name, refusal)
        entry = self._rewriting.run(name, steps, self._frozen)[0]
        return self._repeatable(entry if self.settings.has_budget else _unless_unsuited(entry), name)

    def _refusal(self, steps: Sequence[Step], stage: Stage) -> str:
        """A pass that nobody asked for may well not suit the model. One that breaks the graph is still a failure."""
        try:
            for step in steps:
                _, stage = self._rewriting.apply(stage, step)
        except InvalidModelError:
            return ""
        except GraphcheckError as error:
            calibrates = "--data" in str(error)
            return "calibrates: use --graphcheck-transforms, with data" if calibrates else f"does not apply: {error}"
        return ""

    def check_last_step(self, spec: str, count: int) -> Entry:
        *earlier, last = self._asked_for.frozen_first(steps_of(spec)[:count])
        stage = self._asked_for.start
        for step in earlier:
            _, stage = self._asked_for.apply(stage, step)
        return replace(self._asked_for.check(stage, last), command=self.settings.pipeline_command(self.source, spec))

    def check_pipeline(self, spec: str) -> Entry:
        entry, _ = self._asked_for.run("pipeline", self._asked_for.frozen_first(steps_of(spec)), self._asked_for.start)
        return replace(entry, command=self.settings.pipeline_command(self.source, spec))
