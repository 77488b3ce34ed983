"""A verified transform, and saving its result as a GraphDef that TensorFlow can load."""

from collections.abc import Iterator
from dataclasses import replace

from graphcheck import files
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats.loading import save_graph
from graphcheck.ir import Graph, execution_order
from graphcheck.passes.pipeline import parse_pipeline, run_pipeline
from graphcheck.progress import Progress, quiet
from graphcheck.report.entries import Entry
from graphcheck.workflows.rewriting import FREEZE, Rewriting, Stage, Transforms, pipeline_name, steps_of
from graphcheck.workflows.settings import Settings

_LOWER = "lower_lite_ops"


def _holds_lite_ops(graph: Graph) -> bool:
    return any(node.op.startswith("lite.") for node in graph)


def transform_model(
    model: Model,
    transforms: Transforms,
    settings: Settings,
    *,
    verify: bool = True,
    for_tensorflow: bool = False,
    progress: Progress = quiet,
) -> tuple[Entry, Graph]:
    """With `for_tensorflow`, a last step lowers any lite ops that the pipeline made."""
    if not verify and (settings.options.budget != Settings().options.budget):
        raise GraphcheckError("an accuracy budget needs verification; leave out one of them")
    rewriting = Rewriting(model, settings, verify=verify, progress=progress)
    steps = steps_of(transforms)
    name, steps = pipeline_name(transforms, steps), rewriting.frozen_first(steps)
    try:
        entry, graph = rewriting.run(name, steps, rewriting.cautious_start)
        if for_tensorflow and not entry.status.failed and _holds_lite_ops(graph):
            entry, graph = rewriting.run(name, [*steps, *parse_pipeline(_LOWER)], rewriting.cautious_start)
            remark = f"TensorFlow cannot load lite ops, so {_LOWER} ran last; `graphcheck convert` keeps them"
            entry = replace(entry, remarks=(*entry.remarks, remark))
    except UnsupportedError as error:
        if not verify:
            raise
        raise UnsupportedError(f"{error}; or transform it unchecked, with --no-verify") from None
    unchecked = _changed_above(rewriting.cautious_start, graph) if verify and not entry.status.failed else ()
    return replace(entry, remarks=(*entry.remarks, *unchecked)), graph


def _changed_above(start: Stage, graph: Graph) -> Iterator[str]:
    """Data that holds only an inner tensor starts the checks there, while the passes rewrite the whole graph."""
    held = set((start.options.data.names or {}).values()).difference(start.inputs)
    for tensor in filter(held.__contains__, start.options.inputs):
        above = execution_order(start.graph, [tensor], start.inputs)
        if any(graph.nodes.get(node.name) is not node for node in above):
            yield f"what changed above the data's {tensor!r} was NOT checked; add the model's inputs to the data"


def save_for_tensorflow(graph: Graph, path: files.PathLike, *, text: bool = False) -> None:
    """A GraphDef holds neither the values of variables nor lite ops, so those are frozen and lowered first."""
    needed = [FREEZE] * bool(graph.variables) + [_LOWER] * _holds_lite_ops(graph)
    for applied in run_pipeline(" ".join(needed), graph):
        graph = applied.graph
    for node in graph:
        if node.op.startswith("lite."):
            raise UnsupportedError(f"{path}: TensorFlow has no op for {node.name!r} ({node.op}); convert to .tflite")
        if node.name in graph.variables:
            raise UnsupportedError(f"{path}: a GraphDef cannot hold the variable {node.name!r}, which cannot be frozen")
    save_graph(graph, path, text=text)
