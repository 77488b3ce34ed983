"""Finds the batch norms at the front of a model, and the statistics that they kept in training."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphcheck.engines.facts import Fact, Port, statistics_axis
from graphcheck.engines.model import Operation
from graphcheck.ir import Array
from graphcheck.verify.interface.flow import Flow

_ENOUGH_CHANNELS, _MOST_NORMS = 16, 3

Makers = Mapping[str, Operation]


class Norm(NamedTuple):
    operand: str
    axis: int
    mean: Array
    variance: Array

    @property
    def is_trained(self) -> bool:
        if self.mean.size != self.variance.size or not np.isfinite([self.mean, self.variance]).all():
            return False
        return bool(self.variance.max() > 0 and (self.variance != 1).any())


def first_norms(flow: Flow, name: str) -> list[Norm]:
    """The first few that the input reaches. Later ones say more of its content than of its scale."""
    reached, norms, makers = {name}, list[Norm](), dict[str, Operation]()
    for operation in flow.operations:
        makers.update(dict.fromkeys(operation.outputs, operation))
        if reached.isdisjoint(operation.inputs) or Fact.READS_SHAPE in operation.facts:
            continue
        reached.update(operation.outputs)
        if norm := _as_one_op(flow, makers, operation) or _spelt_out(flow, makers, operation):
            if not norm.is_trained:
                break
            norms.append(norm)
            if len(norms) == _MOST_NORMS or sum(each.mean.size for each in norms) >= _ENOUGH_CHANNELS:
                break
    return norms


def _as_one_op(flow: Flow, makers: Makers, operation: Operation) -> Norm | None:
    def numbers(tensor: str) -> Array | None:
        """Beside a switch for training, the statistics pass through that switch."""
        maker = makers.get(tensor)
        return numbers(maker.inputs[0]) if maker and Fact.FORKS in maker.facts else flow.numbers(tensor)

    operands = {operation.facts.ports.get(at): tensor for at, tensor in enumerate(operation.inputs)}
    if Port.VARIANCE not in operands or Fact.TRAINS in operation.facts:
        return None
    mean, variance = numbers(operands[Port.MEAN]), numbers(operands[Port.VARIANCE])
    if mean is None or variance is None:
        return None
    return Norm(operation.inputs[0], statistics_axis(operation.op, operation.attrs), mean, variance)


def _spelt_out(flow: Flow, makers: Makers, operation: Operation) -> Norm | None:
    """x * factor + (beta - mean * factor), where the factor is gamma / sqrt(variance + epsilon)."""
    if Fact.MULTIPLIES not in operation.facts or len(operation.inputs) != 2:
        return None
    operand, factor = operation.inputs
    products = (each for each, _ in flow.readers.get(factor, ()) if Fact.MULTIPLIES in each.facts)
    mean = next((flow.numbers(each.inputs[0]) for each in products if each is not operation), None)
    maker = makers.get(factor)
    for root in (maker, *map(makers.get, maker.inputs)) if maker and mean is not None else ():
        total = makers.get(root.inputs[0]) if root and Fact.NEEDS_POSITIVE in root.facts else None
        variance = flow.numbers(total.inputs[0]) if total and Fact.ADDS in total.facts else None
        if mean is not None and variance is not None:
            return Norm(operand, -1, mean, variance)
    return None
