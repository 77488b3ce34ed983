"""Offsets that cancel, as a batch norm's mean and shift may. What is left is still rounded at their size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphcheck.engines.facts import Fact, Port, statistics_axis
from graphcheck.engines.model import Operation, Values
from graphcheck.ir import Array
from graphcheck.verify.measures import finite
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side


def _mean_of(side: Side, operation: Operation) -> str | None:
    """The stored constant that a batch norm subtracts."""
    name = next((each for at, each in enumerate(operation.inputs) if operation.facts.ports.get(at) is Port.MEAN), None)
    name = name and side.copies(name)[-1]
    return name if name in side.stored and Fact.TRAINS not in operation.facts else None


def stored_means(side: Side) -> dict[str, Array]:
    names = filter(None, (_mean_of(side, each) for each in side.operations if each.facts.ports))
    return {name: side.stored[name] for name in names}


def rounded_beside(side: Side, operation: Operation, values: Values) -> Iterator[tuple[str, Array]]:
    """A tensor that is only read on the way to a cancellation, and the size of the offset that each element meets."""
    operand = operation.inputs[0] if operation.inputs else ""
    if operand in values and operation.facts.ports and (name := _mean_of(side, operation)):
        shape, mean = values[operand].shape, side.stored[name]
        axis = statistics_axis(operation.op, operation.attrs) % max(len(shape), 1)
        if _sole_reader(side, operand) and shape[axis : axis + 1] == (mean.size,):
            yield operand, np.broadcast_to(np.abs(finite(mean)).reshape(-1, *[1] * (len(shape) - 1 - axis)), shape)
    elif (first := _affine(side, operation, values)) and first.offset.any():
        result, left, cancelled = operation.outputs[0], first.offset, np.zeros((), bool)
        tensor, shape = result, values[result].shape
        while (reader := _sole_reader(side, tensor)) and (step := _affine(side, reader, values)):
            if values[tensor := reader.outputs[0]].shape != shape:
                break
            left = left * step.factor + step.offset
            cancelled = cancelled | (np.abs(left) < POLICY.cancelled * np.abs(step.offset))
        if cancelled.any():
            yield result, np.broadcast_to(np.where(cancelled, np.abs(first.offset), 0), shape)


def _sole_reader(side: Side, tensor: str) -> Operation | None:
    readers = side.readers.get(tensor, ())
    return readers[0] if len(readers) == 1 and tensor not in side.outputs else None


class _Affine(NamedTuple):
    factor: Array
    offset: Array


def _affine(side: Side, operation: Operation, values: Values) -> _Affine | None:
    """What it does to its one activation, if it is arithmetic with a constant that lines up with the last axes."""
    facts, constants = operation.facts, [name for name in operation.inputs if name not in side.activations]
    if len(operation.inputs) != 2 or len(constants) != 1 or not operation.outputs:
        return None
    constant, result = values.get(constants[0], side.stored.get(constants[0])), values.get(operation.outputs[0])
    if constant is None or result is None or constant.dtype.kind != "f" or constant.ndim > result.ndim:
        return None
    if any(size not in (1, whole) for size, whole in zip(constant.shape[::-1], result.shape[::-1], strict=False)):
        return None
    one, zero, is_first = np.ones(()), np.zeros(()), constants[0] == operation.inputs[0]
    if Fact.ADDS in facts:
        return _Affine(one, constant)
    if Fact.SUBTRACTS in facts:
        return _Affine(-one, constant) if is_first else _Affine(one, -constant)
    if Fact.MULTIPLIES in facts:
        return _Affine(constant, zero)
    return _Affine(1 / constant, zero) if Fact.DIVIDES in facts and not is_first else None
