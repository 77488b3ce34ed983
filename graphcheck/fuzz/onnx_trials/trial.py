"""One rewrite on one ONNX model: whether it is at fault, and which of its passes."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx

from graphcheck import deadline
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Values
from graphcheck.engines.onnx_runtime import plain_reason
from graphcheck.errors import LimitError, UnsupportedError
from graphcheck.fuzz.onnx_graphs.draft import all_nodes
from graphcheck.fuzz.onnx_trials.changes import belied_shape, bound_to_vary, changed_nodes, disorder, interface_changes
from graphcheck.fuzz.onnx_trials.dues import is_owed, is_undefined
from graphcheck.fuzz.onnx_trials.examples import OnnxExample, feeds_for
from graphcheck.fuzz.onnx_trials.noise import rounding_noise
from graphcheck.fuzz.onnx_trials.opinions import second_opinion
from graphcheck.fuzz.onnx_trials.running import Runs, on_reference, on_runtime
from graphcheck.fuzz.onnx_trials.targets import Made, NotAModel, Target
from graphcheck.fuzz.onnx_trials.text import listed
from graphcheck.fuzz.outcomes import Kind, Outcome
from graphcheck.fuzz.properties import described
from graphcheck.fuzz.screen import Glance, Look, look_at
from graphcheck.fuzz.tools import Crash
from graphcheck.ir import Array, identical
from graphcheck.records import record
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.verify.samples.data import Data

OnnxOutcome = Outcome[OnnxExample]
KERNEL = "a kernel"
"""Is to blame where ONNX Runtime is wrong with its optimisers off."""
_SAMPLES = 6


class _Sample(NamedTuple):
    feeds: Values
    expected: Values
    got: Values


class _Suspect(NamedTuple):
    look: Look
    feeds: Values
    output: str
    expected: Array
    got: Array


@record
class OnnxCheck:
    target: Target
    timeout: float

    def __call__(self, example: OnnxExample, hasty: bool = False) -> OnnxOutcome:
        """With `hasty`, a gross difference is a fault without the checker's word, and no pass is blamed."""
        trial = _Trial(self, example)
        outcome = trial.outcome((), hasty)
        if hasty or not outcome.kind.is_fault or outcome.blamed:
            return outcome
        return replace(outcome, blamed=trial.cause(outcome))


class _Trial:
    def __init__(self, check: OnnxCheck, example: OnnxExample) -> None:
        self._target, self._timeout, self._example = check.target, check.timeout, example
        self._content = example.graph.SerializeToString()

    @cached_property
    def _feeds(self) -> list[Values]:
        return feeds_for(self._example)

    @cached_property
    def _before(self) -> Runs:
        try:
            with deadline.within(self._timeout):
                return on_runtime(self._content, self._feeds)
        except LimitError as error:
            return Runs([], str(error))

    @property
    def _obstacle(self) -> str:
        failures = [each for each in self._before.results if isinstance(each, str)]
        reason = self._before.refusal or (failures[0] if 0 < len(failures) == len(self._feeds) else "")
        return reason and f"ONNX Runtime does not run the example: {plain_reason(reason)}"

    def _ended(self, kind: Kind, reason: str = "") -> OnnxOutcome:
        if kind is not Kind.UNCHANGED and self._obstacle:
            return Outcome(Kind.UNRUNNABLE, self._example, self._obstacle)
        return Outcome(kind, self._example, reason)

    def cause(self, fault: OnnxOutcome) -> str:
        """A pass without which the fault is gone. The last is likeliest, as others may only have led up to it."""
        switchable, end = self._target.passes(), time.monotonic() + self._timeout

        def cures(without: Sequence[str]) -> bool:
            return time.monotonic() < end and not self.outcome(without, hasty=True).kind.is_fault

        if fault.fired:
            return next((name for name in reversed(fault.fired) if name in switchable and cures([name])), "")
        # A tool that crashed has not said what fired, and each further crash costs a new process.
        suspects = switchable if switchable and cures(switchable) else ()
        while len(suspects) > 1:
            middle = len(suspects) // 2
            suspects = next(filter(cures, (suspects[middle:], suspects[:middle])), ())
        return "".join(suspects)

    def outcome(self, without: Collection[str], hasty: bool) -> OnnxOutcome:
        try:
            with deadline.within(self._timeout):
                made = self._target.apply(self._content, without, traced=not hasty)
        except (NotImplementedError, UnsupportedError) as error:
            return self._ended(Kind.REFUSED, str(error).strip().partition("\n")[0])
        except NotAModel as error:
            return self._ended(Kind.INVALID, str(error))
        except Exception as error:
            return self._ended(Kind.CRASH, plain_reason(str(error)) if isinstance(error, Crash) else described(error))
        if made.content == self._content:
            return self._ended(Kind.UNCHANGED)
        if self._obstacle:
            return self._ended(Kind.UNRUNNABLE)
        after = onnx.ModelProto.FromString(made.content) if made.suffix == ".onnx" else None
        touched = changed_nodes(self._example.graph, after) if after else {"": "the format"}
        changed = tuple(sorted(set(touched.values())))
        try:
            with deadline.within(self._timeout):
                outcome = self._judged(made, after, touched, hasty) if after else self._by_the_checker(made, Options())
        except LimitError as error:
            outcome = self._ended(Kind.INVALID, f"the result does not run: {error}")
        if not outcome.kind.is_fault and not (changed if made.fired is None else made.fired):
            return self._ended(Kind.UNCHANGED)
        outcome = replace(outcome, fired=changed if made.fired is None else made.fired, touched=tuple(touched))
        if outcome.kind.is_fault:
            is_placed = outcome.kind is Kind.WRONG or (made.fired is None and outcome.kind is not Kind.INTERFACE)
            place = " ".join(changed) if is_placed else ""
            return replace(outcome, made=(made.suffix, made.content), place=place)
        return outcome

    def _judged(self, made: Made, after: onnx.ModelProto, touched: Collection[str], hasty: bool) -> OnnxOutcome:
        before = self._example.graph
        for change in interface_changes(before, after):
            return self._ended(Kind.INTERFACE, change)
        if not self._feeds:
            return self._by_the_checker(made, Options())
        runs, taken = on_runtime(made.content, self._feeds), {each.name for each in after.graph.input}
        if (lack := runs.lack({each.domain for each in before.functions})) and not self._before.lack():
            return self._ended(Kind.NO_KERNEL, plain_reason(lack).partition(" node with name")[0])
        if problem := runs.refusal or disorder(after):
            return self._ended(Kind.INVALID, f"the result does not load: {plain_reason(problem)}")
        defaults = {each.name for each in before.graph.initializer}
        samples = []
        for turn, (feeds, expected, got) in enumerate(
            zip(self._feeds, self._before.results, runs.results, strict=True)
        ):
            # A rewrite may fix an input at its default, if it then no longer offers it.
            if isinstance(expected, str) or not taken >= defaults.intersection(feeds):
                continue
            if belied_shape(expected, before):  # ONNX Runtime has taken sizes that it should have refused.
                continue
            if isinstance(got, str):
                return self._failure_to_run(feeds, got)
            if not all(isinstance(each, np.ndarray) for each in (*expected.values(), *got.values())):
                return self._by_the_checker(made, Options())
            if all(expected[name].shape == got[name].shape for name in expected) and (lie := belied_shape(got, after)):
                return replace(self._ended(Kind.INVALID, lie), witness=feeds)
            got = {
                name: got[name] if self._is_owed(name, turn, value, got[name]) else value
                for name, value in expected.items()
            }
            samples.append(_Sample(feeds, expected, got))
        glance, suspects = self._glance(samples, [{}] * len(samples))
        if suspects and not (hasty and suspects[0].look is Look.APART):
            glance, suspects = self._glance(samples, rounding_noise(before, [each.feeds for each in samples]))
        if not suspects:
            is_earned = glance.is_earned(bound_to_vary(before, touched).__contains__)
            return self._ended(Kind.HELD) if is_earned else self._ended(Kind.INCONCLUSIVE, "an output does not vary")
        if hasty and (suspects[0].look is Look.APART or not _is_coarse(before)):
            return self._ended(Kind.WRONG)
        outcome = self._ended(Kind.HELD)
        for suspect in suspects:
            if (latest := self._examined(made, suspect)).kind is Kind.WRONG:
                return self._with_second_opinion(latest, after, suspect)
            outcome = outcome if latest.kind is Kind.HELD else latest
        return outcome

    def _is_owed(self, output: str, turn: int, expected: Array, got: Array) -> bool:
        model = self._example.graph
        # Looking for what is undefined costs a run, so it is done only for a gross difference in values.
        is_apart = self._example.has_casts and expected.shape == got.shape and look_at(expected, got) is Look.APART
        return is_owed(model, output, expected, turn) and not (
            is_apart and is_undefined(model, output, self._feeds[turn])
        )

    def _glance(self, samples: Sequence[_Sample], noises: Sequence[Values]) -> tuple[Glance, list[_Suspect]]:
        """With it come two samples of each output that it does not clear, the grossest first."""
        glance = Glance([each.name for each in self._example.graph.graph.output], has_inputs=any(self._feeds))
        suspects: dict[str, list[_Suspect]] = {}
        for (feeds, expected, got), noise in zip(samples, noises, strict=True):
            for name, look in glance.add(feeds, expected, got, noise).items():
                if look is not Look.ALIKE:
                    suspects.setdefault(name, []).append(_Suspect(look, feeds, name, expected[name], got[name]))
        worst = (each for found in suspects.values() for each in sorted(found, key=lambda each: -each.look)[:2])
        return glance, sorted(worst, key=lambda each: -each.look)

    def _examined(self, made: Made, suspect: _Suspect) -> OnnxOutcome:
        options = Options(list(suspect.feeds), [suspect.output], search=0)
        outcome = self._by_the_checker(made, replace(options, data=Data.of(suspect.feeds), samples=1))
        if outcome.kind is not Kind.WRONG or suspect.look is Look.APART:
            return outcome
        # A few elements give a poor measure of their own noise, so a slight difference has to show again.
        shapes = {name: value.shape for name, value in suspect.feeds.items()}
        again = self._by_the_checker(
            made, replace(options, shapes=shapes, ranges=self._ranges(suspect.feeds), samples=_SAMPLES)
        )
        return outcome if again.kind is Kind.WRONG else again

    def _ranges(self, feeds: Values) -> dict[str, tuple[float, float]]:
        domain = self._example.domain
        return {name: domain for name, value in feeds.items() if domain and value.dtype.kind == "f"}

    def _failure_to_run(self, feeds: Values, error: str) -> OnnxOutcome:
        """ONNX Runtime takes some inputs that it should refuse, and a rewrite owes those nothing."""
        refused = [isinstance(each, str) for each in on_reference(self._content, [feeds, *self._feeds]).results]
        if refused and refused[0] and not all(refused):
            return self._ended(Kind.RUNTIMES, "onnx.reference refuses an input that ONNX Runtime takes")
        return replace(self._ended(Kind.INVALID, f"the result does not run: {plain_reason(error)}"), witness=feeds)

    def _by_the_checker(self, made: Made, options: Options) -> OnnxOutcome:
        try:
            before, after = open_model(self._content), open_model(made.content)
            return Outcome.of(compare_models(before, after, options, sensitivity=False, prove=False), self._example)
        except Exception as error:  # One graph that cannot be judged must not cost a long run its findings.
            return self._ended(Kind.INCONCLUSIVE, described(error))

    def _with_second_opinion(self, fault: OnnxOutcome, after: onnx.ModelProto, suspect: _Suspect) -> OnnxOutcome:
        _, feeds, output, expected, got = suspect
        # It takes some operands that it should refuse, and then gives whatever was in memory.
        again = on_runtime(self._content, [feeds] * 2).results
        if not all(not isinstance(each, str) and identical(each[output], expected) for each in again):
            return self._ended(Kind.UNRUNNABLE, f"ONNX Runtime does not give {output!r} the same way twice")
        remark, is_cleared = second_opinion(self._example.graph, after, feeds, output, expected, got)
        if is_cleared and not self._target.is_the_runtime:
            return self._ended(Kind.RUNTIMES, f"{output!r} differs on ONNX Runtime, but not on onnx.reference")
        remarks = f"{output} was {listed(expected)}, and is now {listed(got)}", remark
        reason = fault.reason.partition(", on sample")[0]
        return replace(fault, reason=reason, witness=feeds, remarks=remarks, blamed=KERNEL if is_cleared else "")


def _is_coarse(model: onnx.ModelProto) -> bool:
    """Whether it has roundings that are far larger than those of float32."""
    is_half = any(each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for each in model.graph.input)
    return is_half or any("Linear" in node.op_type or node.op_type.startswith("Cast") for node in all_nodes(model))
