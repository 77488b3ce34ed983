"""Inputs that point into a tensor: indices, labels, the places that a scatter writes to, and lengths of sequences."""

import math
from collections.abc import Callable

from graphcheck.engines.needs import Need, Want
from graphcheck.ir import INTEGERS, Shape
from graphcheck.verify.interface.flow import Use
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.samples.domains import Domain, Interval
from graphcheck.verify.samples.structured import Places

ShapeOf = Callable[[str], Shape]


def positions(reading: Reading, shape_of: ShapeOf) -> Domain | None:
    """A size that is not known counts as small, so that the values fit whatever it turns out to be."""
    pointing = reading.indices(lambda use: _rows(use, shape_of) or reading.rows(use, shape_of))
    if pointing is None:
        return _lengths(reading, shape_of)
    ends = [use for use in reading.uses if not reading.flow.step(use) and (use.need or reading.rows(use, shape_of))]
    if len(ends) != 1 or not (need := (use := ends[0]).need) or (use.gain, use.offset) != (1, 0):
        return pointing
    shape, subject = shape_of(use.operation.inputs[use.port]), shape_of(use.subject)
    if shape is None or subject is None or shape != shape_of(reading.name) or None in (*shape, *subject):
        return pointing
    sizes, axis = tuple(size or 0 for size in subject), need.axis_in(use.operation.attrs)
    distinct = need.overwrites and use.operation.attrs.get("reduction", "none") == "none"
    if need.want is Want.COORDINATES and shape and 0 < (shape[-1] or 0) <= len(sizes) - axis:
        return Places(sizes[axis:][: shape[-1]], distinct=distinct, are_tuples=True)
    if distinct and need.want is not Want.COORDINATES:
        along = None if need.want is Want.FLAT_POSITION else axis
        return Places((int(pointing.high) + 1,), distinct=True, axis=along)
    return pointing


def _size(use: Use, need: Need, tensor: str, shape_of: ShapeOf) -> int | None:
    shape, axis = shape_of(tensor) or (), need.axis_in(use.operation.attrs)
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _rows(use: Use, shape_of: ShapeOf) -> int | None:
    """How many positions there are."""
    match need := use.need:
        case Need(Want.POSITION):
            return _size(use, need, use.subject, shape_of) or 1
        case Need(Want.OFFSET):
            whole, part = (_size(use, need, tensor, shape_of) for tensor in (use.subject, use.operation.inputs[1]))
            return max(whole - part + 1, 1) if whole and part else 1
        case Need(Want.FLAT_POSITION):
            return math.prod(size or 1 for size in shape_of(use.subject) or ())
        case Need(Want.COORDINATES):
            sizes, own = shape_of(use.subject) or (), shape_of(use.operation.inputs[use.port]) or (None,)
            return min((size or 1 for size in sizes[need.axis_in(use.operation.attrs) :][: own[-1]]), default=1)
    return None


def _lengths(reading: Reading, shape_of: ShapeOf) -> Domain | None:
    spans = [
        sorted((use.input_for(1), use.input_for(_size(use, use.need, use.subject, shape_of) or 1)))
        for use in reading.uses
        if use.need and use.need.want is Want.LENGTH
    ]
    if not spans or reading.dtype not in INTEGERS:
        return None
    low = math.ceil(max(span[0] for span in spans))
    return Interval(low, max(low, math.floor(min(span[1] for span in spans))), "lengths", whole=True)
