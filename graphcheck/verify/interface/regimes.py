"""Where a float input's values are meant to lie, if the model clips or normalises it far from a scale of 1."""

import numpy as np

from graphcheck.engines import landmarks
from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Operation
from graphcheck.ir import Array, Shape, is_float
from graphcheck.verify.interface.flow import Flow
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.samples.domains import Domain, Interval
from graphcheck.verify.samples.structured import Around

_NEAR = 3
"""Normal values of scale 1 reach about this far from zero."""
_WIDE = 10
_WIDEST_CLIP = 1024
"""A wider one that starts near zero only guards against overflow."""


def regime(reading: Reading) -> Domain | None:
    return _clipped(reading) or _normalised(reading.flow, reading.name, reading.shape)


def _clipped(reading: Reading) -> Domain | None:
    """A little more than the range, so that both of its ends are at work."""
    ends = [use for use in reading.uses if not reading.flow.step(use) and Fact.READS_SHAPE not in use.facts]
    if len(ends) != 1 or not (span := reading.clip(ends[0])):
        return None
    low, high = span
    near, far = sorted(map(abs, span))
    is_far = low > _NEAR or high < -_NEAR
    is_wide = 2 * _WIDE < far <= _WIDEST_CLIP and near <= _NEAR
    if not (is_wide or (is_far and far <= _WIDEST_CLIP * near)) or low == high:
        return None
    return Interval(low - (high - low) / 10, high + (high - low) / 10)


def _normalised(flow: Flow, tensor: str, shape: Shape) -> Domain | None:
    """It follows the input while that has one reader. Each column may have a mean and a scale of its own."""
    gain, offset, moved = np.ones(()), np.zeros(()), False
    while len(readers := [each for each in flow.readers.get(tensor, ()) if Fact.READS_SHAPE not in each[0].facts]) == 1:
        operation, port = readers[0]
        if operation.role in (Role.CONVERT, Role.MOVE) and port in operation.facts.hands_on:
            moved |= operation.role is Role.MOVE
        elif (step := _affine(flow, operation, port)) and all(_fits(each, () if moved else shape) for each in step):
            gain, offset = gain * step[0], offset * step[0] + step[1]
        else:
            break
        tensor = operation.outputs[0]
    with np.errstate(all="ignore"):
        centre, spread = np.asarray(-offset / gain), np.asarray(np.abs(1 / gain))
    if not (offset.any() and (np.abs(gain) != 1).any() and np.isfinite([centre.sum(), spread.sum()]).all()):
        return None
    # A bias after a small factor looks the same, but its centre lies many times its spread from zero only by chance.
    is_far = (np.abs(centre) > _NEAR).any() or (spread > _WIDE).any()
    return Around(centre, spread) if is_far and (np.abs(centre) < 1e3 * spread).all() else None


def _fits(constant: Array, shape: Shape) -> bool:
    sizes = zip(constant.shape[::-1], (shape or ())[::-1], strict=False)
    return constant.size == 1 or (constant.ndim <= len(shape or ()) and all(own in (1, size) for own, size in sizes))


def _affine(flow: Flow, operation: Operation, port: int) -> tuple[Array, Array] | None:
    """The gain and the offset that the operation applies."""
    if own := landmarks.scaling(operation):
        return own
    constant = flow.static(operation.inputs[1 - port]).value if len(operation.inputs) == 2 else None
    if constant is None or not constant.size or not is_float(constant.dtype):
        return None
    facts, constant, one = operation.facts, constant.astype(np.float64), np.ones(())
    if Fact.ADDS in facts or Fact.SUBTRACTS in facts:
        sign = -1 if Fact.SUBTRACTS in facts else 1
        return (sign * one, constant) if port else (one, sign * constant)
    if Fact.MULTIPLIES in facts:
        return constant, 0 * one
    return (1 / constant, 0 * one) if Fact.DIVIDES in facts and not port and constant.all() else None
