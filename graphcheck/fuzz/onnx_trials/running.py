"""Runs of a small model on several inputs, in one call to the worker."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import onnx

from graphcheck.engines import runtime_calls, worker
from graphcheck.engines.model import Values
from graphcheck.fuzz.onnx_trials.examples import OnnxExample, feeds_for
from graphcheck.fuzz.onnx_trials.reference import evaluator

_LACKS = ("NOT_IMPLEMENTED", "Unsupported model IR", "under development")
_UNKNOWN_OP = re.compile(r"(\S*):\S+ is not a registered function/op")
_ITS_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


class Runs(NamedTuple):
    results: list[Values | str]
    """For each input, the outputs, or why it gave none."""
    refusal: str = ""
    """Why the model did not load."""

    def lack(self, known_domains: Collection[str] = ()) -> str:
        """The reason, if it is the runtime that lacks something and not the model. That knows no foreign domain."""
        for reason in (each for each in (self.refusal, *self.results) if isinstance(each, str)):
            unknown = _UNKNOWN_OP.search(reason)
            if any(each in reason for each in _LACKS) or (
                unknown and unknown[1] not in (*_ITS_DOMAINS, *known_domains)
            ):
                return reason
        return ""


def on_runtime(content: bytes, feeds: Sequence[Values]) -> Runs:
    """With its optimisers off."""
    return _run(_on_runtime, content, feeds)


def on_reference(content: bytes, feeds: Sequence[Values]) -> Runs:
    return _run(_on_reference, content, feeds)


def runs(model: onnx.ModelProto) -> bool:
    """Whether ONNX Runtime runs it on an ordinary input."""
    results, refusal = on_runtime(model.SerializeToString(), feeds_for(OnnxExample(model))[:1])
    return not refusal and not any(isinstance(each, str) for each in results)


def _run(function: Any, content: bytes, feeds: Sequence[Values]) -> Runs:
    try:
        return Runs(worker.current(preload="onnxruntime").call("the example", function, content, feeds))
    except worker.Refusal as error:
        return Runs([], str(error) or "it raises an error")


def _on_runtime(content: bytes, all_feeds: Sequence[Values]) -> list[Values | str]:
    session = runtime_calls.open_onnx(content, "ORT_DISABLE_ALL", runtime_calls.CPU, 1, 0, {}, {})
    taken = {each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())}
    return _on_each(session.run, taken, [each.name for each in session.get_outputs()], all_feeds)


def _on_reference(content: bytes, all_feeds: Sequence[Values]) -> list[Values | str]:
    model = onnx.ModelProto.FromString(content)
    ends = {each.name for each in model.graph.input}, [each.name for each in model.graph.output]
    return _on_each(evaluator(model), *ends, all_feeds)


def _on_each(run: Any, inputs: set[str], outputs: list[str], all_feeds: Sequence[Values]) -> list[Values | str]:
    results: list[Values | str] = []
    for feeds in all_feeds:
        try:
            given = {name: value for name, value in feeds.items() if name in inputs}
            results.append(dict(zip(outputs, run(outputs, given), strict=True)))
        except Exception as error:  # The runtimes' exceptions have no base class of their own.
            results.append(str(error) or type(error).__name__)
    return results
