"""The float layers that ONNX Runtime quantizes again as it loads a model, and the neighbours that prevent it.

Its `WeightBiasQuantization` takes a Conv, ConvTranspose or Gemm that reads a DequantizeLinear and is read by a
QuantizeLinear alone. Its other optimizers first clear some ops out of the way. Where that depends on their operands or
their order, they are taken to be cleared, since a needless neighbour does less harm than a list that fails.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphcheck.advice.layers import Layer, Network
from graphcheck.engines.facts import Role
from graphcheck.engines.model import Operation

Layers = frozenset[Layer]

_TAKEN = frozenset({"Conv", "ConvTranspose", "Gemm"})
_DROPPED = frozenset({"Identity", "Dropout", "Cast", "Expand"})
_CROSSED_BY_CONVERSIONS = frozenset({"MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice"})
_MAKE_A_GEMM = frozenset({"Add", "BatchNormalization"})
_CLEARED_BEFORE = _DROPPED | _CROSSED_BY_CONVERSIONS | {"Pad"}
_CLEARED_AFTER = _DROPPED | _CROSSED_BY_CONVERSIONS | {"Relu", "Clip"}
_FOLDED_INTO = {"Conv": _MAKE_A_GEMM | {"Mul"}, "MatMul": _MAKE_A_GEMM}


class Hazard(NamedTuple):
    layer: Layer
    when: Layers
    """It arises once all of these are in float."""
    remedies: tuple[Layers, ...]
    """Each leaves it no conversion on one side, if all of its layers are in float."""
    is_in_after: bool
    """Whether AFTER has the layer in float already."""

    def strikes(self, kept: Layers) -> bool:
        return (self.is_in_after or self.when <= kept) and not any(each <= kept for each in self.remedies)


class Hazards:
    def __init__(self, network: Network, *, rounds_for_all: bool) -> None:
        self._network, self._after, self._rounds_for_all = network, network.sides.after, rounds_for_all
        self._rounded = {name: each for each in network.layers if each.cut.is_rounded for name in each.cut.chain}

    def __iter__(self) -> Iterator[Hazard]:
        for layer in self._network.layers:
            for operation in layer.theirs:
                if (when := self._needed_to_take(operation)) is not None:
                    remedies = tuple(each - {layer} for each in (*self._ahead(operation), *self._behind(operation)))
                    is_float = not when - {layer} and operation.inputs[1] in self._after.stored
                    yield Hazard(layer, when | {layer}, remedies, is_float and operation.op == _float_op(operation))

    def _needed_to_take(self, operation: Operation) -> Layers | None:
        """The layers that have to be in float beside its own, or None if it is never taken."""
        op, operand = _float_op(operation), self._operand(operation)
        if op not in {*_TAKEN, "MatMul"} or operand != operation.inputs[0]:
            return None
        if op in _TAKEN:
            return frozenset()
        shape = self._after.static(operand).shape
        if shape and len(shape) != 2 and None in shape:
            return None
        passed, reader = self._forward(operation, frozenset())
        if reader and _float_op(reader) in _MAKE_A_GEMM and self._operand(reader):
            return frozenset(each for layer in passed for each in self._network.rounders(layer))
        return None

    def _behind(self, operation: Operation) -> Iterator[Layers]:
        """What it takes for its operand to come from no DequantizeLinear."""
        passed, tensor = [], operation.inputs[0]
        while True:
            passed += [self._rounded[tensor]] if tensor in self._rounded else []
            maker = self._after.producers.get(tensor)
            if not (maker and (tensor := self._through(maker, _CLEARED_BEFORE))):
                break
        # Where only integer kernels read codes, a float layer reads a float result as it is.
        needed = (self._network.rounders(each) if self._rounds_for_all else [each] * each.is_coarse for each in passed)
        if not any(each.cut.is_pinned for each in passed):
            yield frozenset().union(*needed)

    def _ahead(self, operation: Operation) -> Iterator[Layers]:
        """What it takes for its result to go to something else than a QuantizeLinear."""
        passed, _ = self._forward(operation, _CLEARED_AFTER | _FOLDED_INTO.get(_float_op(operation), frozenset()))
        if any(each.cut.is_pinned for each in passed):
            return
        if self._rounds_for_all or not passed:
            yield frozenset().union(*map(self._network.rounders, passed))
            return
        on_the_way = frozenset(each for each in passed if each.is_coarse)
        for reader in self._network.readers[passed[-1]] or passed[-1:]:
            yield on_the_way | {reader} if reader.is_coarse else on_the_way

    def _forward(self, operation: Operation, cleared: frozenset[str]) -> tuple[list[Layer], Operation | None]:
        """The layers whose rounded results lie on the way through `cleared` ops, and the sole reader that ends it."""
        passed: list[Layer] = []
        while True:
            tensor = operation.outputs[0]
            passed += [self._rounded[tensor]] if tensor in self._rounded else []
            if len(readers := self._after.readers.get(tensor, [])) != 1:
                return passed, None
            if not self._through(operation := readers[0], cleared):
                return passed, operation

    def _through(self, operation: Operation, cleared: frozenset[str]) -> str:
        is_cleared = operation.role is Role.CONVERT or _float_op(operation) in cleared
        return self._operand(operation) if is_cleared else ""

    def _operand(self, operation: Operation) -> str:
        """The one that follows the data, if just one does."""
        found = [name for name in operation.inputs if name in self._after.follows_values]
        return found[0] if len(found) == 1 else ""


def shields(hazards: Sequence[Hazard], kept: Layers) -> dict[Layer, Layer]:
    """The further layers to keep so that no hazard strikes, each with a layer that it shields."""
    found: dict[Layer, Layer] = {}
    while struck := [each for each in hazards if each.remedies and each.strikes(kept)]:
        for hazard in struck:
            if hazard.strikes(kept):
                added = _cheapest(hazard, struck, kept)
                found |= dict.fromkeys(added, hazard.layer)
                kept |= added
    return found


def _cheapest(hazard: Hazard, struck: Sequence[Hazard], kept: Layers) -> Layers:
    """The fewest layers, and then bytes, for each hazard that they end. A neighbour may serve on both its sides."""

    def price(added: Layers) -> tuple[float, float]:
        near = (each for each in struck if any(not added.isdisjoint(remedy) for remedy in each.remedies))
        ended = sum(each.strikes(kept) and not each.strikes(kept | added) for each in near)
        return len(added) / ended, sum(layer.added_bytes for layer in added) / ended

    return min((each - kept for each in hazard.remedies), key=price)


def _float_op(operation: Operation) -> str:
    return "Gemm" if operation.op == "QGemm" else operation.op.removeprefix("QLinear")
