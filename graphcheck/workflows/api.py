"""The functions that `import graphcheck` offers.

A model is a path (GraphDef, SavedModel folder, ONNX, TFLite or Keras), a `Graph`, a GraphDef or ONNX message, a PyTorch
module, a Keras model, a TensorFlow function or a `blackbox`. `options` are those of a case file: inputs, outputs, data,
labels, example, shapes, ranges, samples, seed, engine, runtime, signature, layout, fidelity, timeout, require_proof,
rtol, atol, reproducer and the budgets.
"""

import copy
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from graphcheck import files, mapping
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.formats import graphdef
from graphcheck.formats.loading import load_graph
from graphcheck.ir import Array, Graph
from graphcheck.passes.driver import Step
from graphcheck.passes.registry import Invocation, Pass
from graphcheck.report.entries import Entry
from graphcheck.report.text import describe
from graphcheck.verify.result import Result
from graphcheck.workflows.against import compare_against, diff_against
from graphcheck.workflows.keys import KEYS, OF_STRUCTURE, spelling_note
from graphcheck.workflows.opening import as_program
from graphcheck.workflows.reproducers import with_reproducer
from graphcheck.workflows.rewriting import Transforms, check_pipeline, steps_of
from graphcheck.workflows.running import open_to_run, run_model
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.shortfalls import warnings_for
from graphcheck.workflows.transforming import save_for_tensorflow, transform_model

GraphDefLike = TypeVar("GraphDefLike")


class NotEquivalent(AssertionError):
    """The verdict was *different* or *inconclusive*. The message is the whole report."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


def load(path: files.PathLike, *, signature: str | None = None) -> Graph:
    """Read a binary or text GraphDef, or a SavedModel folder."""
    return load_graph(path, signature=signature)


def save(graph: Graph, path: files.PathLike, *, text: bool | None = None) -> None:
    """Write a GraphDef that TensorFlow can load. It is text if `text` says so or, by default, if named `.pbtxt`."""
    if not isinstance(graph, Graph):
        raise GraphcheckError(f"save takes a Graph and then a path, not {type(graph).__name__}")
    save_for_tensorflow(graph, path, text=str(path).lower().endswith(".pbtxt") if text is None else text)


def run(
    model: object,
    data: object = None,
    outputs: str | Sequence[str] | None = None,
    **options: Any,
) -> dict[str, Array]:
    """Run a model on `data`, or with none on a generated input, and return its outputs by name."""
    settings = Settings.of(data=data, outputs=outputs, **options)
    with settings.time_limit():
        return run_model(open_to_run(model, settings), settings.options)[0]


def transform(model: object, transforms: Transforms, *, verify: bool = True, **options: Any) -> Graph:
    """Apply a pipeline string, a pass or a list of those. Raises `NotEquivalent` if a step does not hold."""
    __tracebackhide__ = True
    settings = Settings.of(**options)
    with settings.time_limit():
        entry, graph = transform_model(settings.open(model), transforms, settings, verify=verify)
    _require_equivalent(with_reproducer(entry, settings.get("reproducer"), settings.sources(model)))
    _log_shortfalls(entry)
    return graph


def compare(before: object, after: object, **options: Any) -> Result:
    """Compare `before` with `after`: a model, a pipeline string, a pass, or a function from model to model."""
    return _result_of(check(before, after, Settings.of(**options)))


def diff(before: object, after: object, **options: Any) -> Result:
    """Compare two models by their structure alone. The result is `proved`, or has the `regions` that differ."""
    if strays := [name for name in options if name in KEYS and name not in OF_STRUCTURE]:
        raise GraphcheckError(f"diff runs no samples, so it has no option {strays[0]!r}; use compare")
    settings = Settings.of(**options)
    with settings.time_limit():
        return _result_of(diff_against(settings.open(before), after, settings))


def assert_equivalent(before: object, after: object, **options: Any) -> Result:
    """Like `compare`, but raises `NotEquivalent`, an AssertionError, unless the verdict is *equivalent*."""
    __tracebackhide__ = True
    return equivalent_result(check(before, after, Settings.of(**options)))


def TransformGraph(
    input_graph_def: GraphDefLike,
    inputs: Iterable[str],
    outputs: Iterable[str],
    transforms: Iterable[str],
    *,
    verify: bool = False,
) -> GraphDefLike:
    """The Graph Transform Tool's function. It returns a GraphDef of the class that it was given.

    Like the original it runs nothing, unless `verify` is set.
    """
    __tracebackhide__ = True
    settings = Settings.of(inputs=inputs, outputs=outputs)
    spec = transforms if isinstance(transforms, str) else " ".join(transforms)
    entry, graph = transform_model(settings.open(input_graph_def), spec, settings, verify=verify, for_tensorflow=True)
    _require_equivalent(entry)
    _log_shortfalls(entry)
    kind: Any = type(input_graph_def)
    made: GraphDefLike = kind.FromString(graphdef.to_bytes(graph)) if hasattr(kind, "FromString") else graph  # type: ignore[assignment]
    return made


def check(before: object, after: object, settings: Settings) -> Entry:
    """The one door to a comparison, whatever `after` is."""
    __tracebackhide__ = True
    with settings.time_limit():
        entry = _checked(before, after, settings)
    return with_reproducer(entry, settings.get("reproducer"), settings.sources(before, after))


def _checked(before: object, after: object, settings: Settings) -> Entry:
    __tracebackhide__ = True
    after = as_program(after) or after
    # A function that is given the path may well write its result there.
    with mapping.from_copies(callable(after)):
        model = settings.open(before)
    if isinstance(after, Pass | Invocation | Step | list | tuple) or (isinstance(after, str) and _is_pipeline(after)):
        entry, command = check_pipeline(model, after, settings), settings.pipeline_command(before, after)
    else:
        other = _rewritten(before, model, after) if callable(after) else after
        entry, command = compare_against(model, other, settings), settings.command("compare", before, after)
    return replace(entry, command=command)


def _is_pipeline(text: str) -> bool:
    if re.search(r"[./\\~]", text.partition("(")[0]):
        return False
    try:
        steps_of(text)
    except GraphcheckError:
        return not os.path.exists(text)
    return True


def _rewritten(before: object, model: Model, rewrite: Callable[[Any], object]) -> object:
    """The function gets the model as it was given, but a Graph for a graph's path, and a message as a copy."""
    __tracebackhide__ = True
    if isinstance(before, str | os.PathLike) and isinstance(model, GraphModel):
        before = model.graph
    after = rewrite(copy.deepcopy(before) if hasattr(before, "SerializeToString") else before)
    name = getattr(rewrite, "__name__", "the function")
    if after is None:
        raise GraphcheckError(f"{name} returned None; it must return the rewritten model")
    return after.but(label=f"the result of {name}") if isinstance(after, Graph) else after


def _log_shortfalls(entry: Entry) -> None:
    """Not through `warnings`, which a caller's filters could turn into an error."""
    for warning in warnings_for(entry):
        logging.getLogger("graphcheck").warning("%s", warning)


def _result_of(entry: Entry) -> Result:
    assert entry.result is not None, "a verified entry has a result"
    return replace(entry.result, reason=entry.reason)


def _require_equivalent(entry: Entry) -> None:
    __tracebackhide__ = True
    if entry.status.failed:
        raise NotEquivalent(
            describe(entry) + spelling_note(entry.reason, lambda key: f"{key.name}="), _result_of(entry)
        )


def equivalent_result(entry: Entry) -> Result:
    __tracebackhide__ = True
    _require_equivalent(entry)
    return _result_of(entry)
