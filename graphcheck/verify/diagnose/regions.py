"""The places where two models differ in structure, in the terms of a `Result`."""

from collections.abc import Iterable

from graphcheck.engines.model import Model, Operation
from graphcheck.proof.question import Question
from graphcheck.proof.regions import find_differences
from graphcheck.verify.diagnose.views import view_of
from graphcheck.verify.result import NodeView, Region


def differences(question: Question | None) -> tuple[tuple[Region, ...], tuple[str, ...]]:
    """The regions, and the tensors that AFTER rounds."""
    if question is None:
        return (), ()
    regions, rounded = find_differences(question)
    described = (
        Region(_views(question.before, each.before), _views(question.after, each.after), tuple(each.changes))
        for each in regions
    )
    return tuple(described), tuple(rounded)


def _views(model: Model, operations: Iterable[Operation]) -> tuple[NodeView, ...]:
    return tuple(
        view_of(each, next(iter(each.outputs), ""), lambda name: str(model.static(name))) for each in operations
    )
