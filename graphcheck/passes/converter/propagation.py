"""Passes that record each tensor's type and shape."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from graphcheck.errors import InvalidModelError
from graphcheck.fidelity import ANNOTATION
from graphcheck.ir import Annotation, Array, Graph, Node, node_of, shape_text
from graphcheck.ops.inference import ShapeConflict, infer
from graphcheck.ops.static import fits
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass


def _recorded(graph: Graph, job: Job, field: str, facts: Mapping[str, Any]) -> Graph:
    notes = dict(graph.annotations)
    for tensor, fact in facts.items():
        note = notes.get(tensor, Annotation())
        if fact is not None and getattr(note, field) != fact:
            notes[tensor] = replace(note, **{field: fact})
            job.fired(node_of(tensor))
    return graph if notes == graph.annotations else graph.but(annotations=notes)


def _types_hold(graph: Graph, values: Mapping[str, Array]) -> Iterator[str]:
    for tensor, note in graph.annotations.items():
        if note.dtype and tensor in values and values[tensor].dtype != note.dtype.numpy:
            yield f"{tensor} is recorded as {note.dtype}, but is {values[tensor].dtype}"


def _shapes_hold(graph: Graph, values: Mapping[str, Array]) -> Iterator[str]:
    for tensor, note in graph.annotations.items():
        if tensor in values and not fits(note.shape, values[tensor].shape):
            yield f"{tensor} is recorded as {shape_text(note.shape)}, but is {shape_text(values[tensor].shape)}"


@graph_pass(fidelity=ANNOTATION, aliases=("PropagateArrayDataTypes",), postcondition=_types_hold)
def propagate_array_data_types(graph: Graph, job: Job) -> Graph:
    """Record each tensor's type."""
    dtypes = {
        tensor: dtype for node in graph for tensor, dtype in zip(node.outputs, node.output_dtypes or (), strict=False)
    }
    for node in graph:
        _check_operand_types(node, dtypes, graph.label)
    return _recorded(graph, job, "dtype", dtypes)


def _check_operand_types(node: Node, dtypes: Mapping[str, Any], label: str) -> None:
    arguments = node.signature.inputs if node.signature else ()
    wanted = (dtype for argument in arguments for dtype in argument.dtypes(node.all_attrs))
    for tensor, dtype in zip(node.inputs, wanted, strict=False):
        if dtype and dtypes.get(tensor) not in (None, dtype):
            raise InvalidModelError(
                f"{label}: node {node.name!r} ({node.op}) takes {dtype}, but {tensor!r} is {dtypes[tensor]}"
            )


@graph_pass(fidelity=ANNOTATION, aliases=("PropagateFixedSizes",), postcondition=_shapes_hold)
def propagate_fixed_sizes(graph: Graph, job: Job) -> Graph:
    """Record as much of each tensor's shape as is known before a run."""
    try:
        statics = infer(graph, fed=job.inputs, strict=True)
    except ShapeConflict as conflict:
        raise InvalidModelError(f"{graph.label}: {conflict}") from None
    return _recorded(graph, job, "shape", {tensor: static.shape for tensor, static in statics.items()})
