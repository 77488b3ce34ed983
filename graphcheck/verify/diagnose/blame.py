"""Describing the place where two models part."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Operation, Values
from graphcheck.engines.naming import are_different_formats
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, shape_text
from graphcheck.verify.diagnose.evidence import gather_evidence, gather_layer_evidence
from graphcheck.verify.diagnose.symptoms import looks_like
from graphcheck.verify.diagnose.views import MOST_NODES, view_of
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import difference, finite
from graphcheck.verify.result import Divergence, Element, Evidence, NodeView, Region
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides, Witness


def describe(sides: Sides, witness: Witness, changed: Sequence[Region]) -> tuple[Divergence | None, Evidence | None]:
    """`changed` are the regions in which the models differ in structure."""
    trial, link = witness.trial, witness.link
    if link is None:
        return None, None if sides.calls else gather_evidence(sides, trial)
    ours, theirs = _traced(sides.before, trial.before_feeds), _traced(sides.after, trial.after_feeds)
    if not witness.cuts:
        link = _first_of_another_shape(sides, ours, theirs) or link
    cuts = [each for each in witness.cuts if each != link]
    regions = (
        _computing(sides.before, link.before, {each.before for each in cuts}),
        _computing(sides.after, link.after, {each.after for each in cuts}),
    )
    if misread := _misread(sides.after, regions[1], cuts):
        earlier = {each.before for each in cuts if each != misread}
        regions = ([*_computing(sides.before, misread.before, earlier), *regions[0]], regions[1])
    numeric = witness.expected is not None and witness.got is not None and witness.link == link
    expected, got = (witness.expected, witness.got) if numeric else (None, None)
    divergence = Divergence(
        before=_blamed(
            sides.before, link.before, regions[0], ours, {node.name for each in changed for node in each.before}
        ),
        after=_blamed(
            sides.after, link.after, regions[1], theirs, {node.name for each in changed for node in each.after}
        ),
        sample=str(trial.sample),
        deviation=witness.deviation,
        worst=None if expected is None or got is None else _worst(expected, got),
        looks_like="" if expected is None or got is None else looks_like(expected, got),
        region_before=_views(sides.before, regions[0][:MOST_NODES], ours),
        region_after=_views(sides.after, regions[1][:MOST_NODES], theirs),
        around_before=_views(sides.before, _around(sides.before, link.before, regions[0]), ours),
        around_after=_views(sides.after, _around(sides.after, link.after, regions[1]), theirs),
        histogram=() if expected is None or got is None else _histogram(finite(difference(got, expected))),
    )
    return divergence, None if sides.calls else gather_layer_evidence(sides, trial, link, witness.cuts, ours, theirs)


def _misread(after: Side, region: list[Operation], cuts: list[Link]) -> Link | None:
    """A match whose codes are right, but are then decoded with another scale or zero point than they were made with.

    That is a fault of the layer that they belong to, not of the one that reads them.
    """
    decoded = {each.inputs[0] for each in region if each.role is Role.OTHER and Fact.DECODES in each.facts}
    return next((link for link in cuts if link.after in decoded and after.holds_codes(link.after)), None)


def _traced(side: Side, feeds: Values) -> Values:
    try:
        return side.trace(feeds, constants=True)
    except GraphcheckError:
        return {}


def _first_of_another_shape(sides: Sides, ours: Values, theirs: Values) -> Link | None:
    """Within one format a rewrite keeps names, so a shape that went wrong can be followed back by them."""
    ends_differ = any(
        link.before in ours and link.after in theirs and ours[link.before].shape != theirs[link.after].shape
        for link in sides.outputs
    )
    if not ends_differ or are_different_formats(sides.before.model, sides.after.model):
        return None
    shared = (tensor for tensor in sides.before.activations if tensor in ours and tensor in theirs)
    return next((Link(tensor, tensor) for tensor in shared if ours[tensor].shape != theirs[tensor].shape), None)


def _computing(side: Side, tensor: str, cuts: set[str]) -> list[Operation]:
    """The layer that makes an activation, or the first that reads a constant."""
    if tensor not in side.activations:
        later = side.downstream([tensor])
        tensor = next((each for each in side.activations if each in later), tensor)
    # A quantized op hands on its range beside its codes. That is no way back past a tensor that agreed.
    agreed = (side.producers[each].outputs for each in cuts if each in side.producers)
    cuts = cuts | {each for outputs in agreed if tensor not in outputs for each in outputs[1:] if outputs[0] in cuts}
    return [
        each
        for each in side.region(tensor, cuts)
        if each.outputs and each.outputs[0] in side.activations and each.name not in side.range_finders
    ]


def _blamed(side: Side, tensor: str, region: list[Operation], values: Values, changed: Container[str]) -> NodeView:
    """The first operation that computes, since no tensor after it could be shown to agree. One that is the same in both
    models is only blamed for want of any other.
    """
    region = [each for each in region if each.name in changed] or region
    computing = [each for each in region if each.role not in (Role.CONVERT, Role.MOVE, Role.PASS)]
    # In Python code, what is made from sizes alone is mixed in with the rest.
    on_values = [each for each in computing if each.outputs[0] in side.follows_values and side.model.is_code]
    blamed = on_values or computing or [each for each in region if each.role is Role.MOVE] or region
    return _view(side, blamed[0], values, tensor) if blamed else NodeView(tensor, "input", tensor)


def _around(side: Side, tensor: str, region: list[Operation]) -> list[Operation]:
    found = dict.fromkeys(each.name for each in region[: MOST_NODES // 2])
    earlier, later = [tensor], [tensor]
    for _ in range(3):
        makers = [side.producers[each] for each in earlier if each in side.producers]
        readers = [reader for each in later for reader in side.readers.get(each, ())[:3]]
        found |= dict.fromkeys(each.name for each in (*makers, *readers))
        earlier = [each for operation in makers for each in operation.inputs[:3] if each in side.activations]
        later = [operation.outputs[0] for operation in readers if operation.outputs]
    nearest = set(list(found)[:MOST_NODES])
    return [each for each in side.operations if each.name in nearest]


def _views(side: Side, operations: Iterable[Operation], values: Values) -> tuple[NodeView, ...]:
    return tuple(_view(side, each, values, each.outputs[0] if each.outputs else "") for each in operations)


def _view(side: Side, operation: Operation, values: Values, tensor: str) -> NodeView:
    def form(name: str) -> str:
        return f"{values[name].dtype}{shape_text(values[name].shape)}" if name in values else ""

    return view_of(operation, tensor, form, lambda name: side.producers[name].name if name in side.producers else name)


def _worst(expected: Array, got: Array) -> Element | None:
    if not expected.size:
        return None
    index = np.unravel_index(np.abs(difference(got, expected)).argmax(), expected.shape)
    return Element(tuple(map(int, index)), float(expected[index]), float(got[index]))


def _histogram(errors: Array) -> tuple[tuple[float, float, int], ...]:
    reach = float(np.abs(errors).max(initial=0)) or 1.0
    counts, edges = np.histogram(errors.astype(np.float64), bins=41, range=(-reach, reach))
    return tuple(zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True))
