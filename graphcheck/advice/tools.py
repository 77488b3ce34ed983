"""What the tool that made AFTER calls its layers, and what it does around one that it leaves in float."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from graphcheck.advice.layers import Layer, Network
from graphcheck.advice.requantizing import Hazard, Hazards
from graphcheck.engines.facts import Role
from graphcheck.engines.model import Model, Operation
from graphcheck.verify.side import Side

if TYPE_CHECKING:
    from graphcheck.engines.onnx_model import OnnxModel

_RENAMED_BY_QUANTIZER = re.compile(r"(.+)_(quant|Q\d|Bnb4)")
_INTEGER_PRODUCTS = ("MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")


class Tool:
    """One that takes the names of BEFORE's nodes, if it takes any."""

    option = ""
    rounds_for_all = False
    """Whether a tensor that it rounds for one reader is rounded for the others too."""
    hazards: Sequence[Hazard] = ()
    """Where its runtime would quantize a kept layer again."""

    def __init__(self, network: Network) -> None:
        self._before, self._after = network.sides.before, network.sides.after
        self._has_codes = any(map(self._after.holds_codes, (*self._after.activations, *self._after.stored)))

    def listed(self, kept: Sequence[Layer]) -> tuple[str, ...]:
        """A node in a loop or a branch goes by its own name, without the path to it."""
        own = {name for side in (self._before, self._after) for name in _outer_names(side)}
        names = (name for layer in kept for name in self.names(layer))
        return tuple(dict.fromkeys(name if name in own else name.rpartition(" > ")[2] for name in names))

    def names(self, layer: Layer) -> list[str]:
        return [each.name for each in _working(layer.ours)]

    def notes(self, kept: Sequence[Layer]) -> Iterator[str]:
        yield "these are BEFORE's nodes; `quantize_nodes` can only leave out all nodes of a kind, with ignore_op"


class Rebuilder(Tool):
    """The caller's own function, which takes the results of BEFORE's operations."""

    def names(self, layer: Layer) -> list[str]:
        return [each.outputs[0] for each in layer.ours]

    def notes(self, kept: Sequence[Layer]) -> Iterator[str]:
        return iter(())


class _LiteDebugger(Tool):
    option = "denylisted_nodes"

    def names(self, layer: Layer) -> list[str]:
        """AFTER's, since the converter names a plain float model differently. An output has its name when decoded."""
        ends = [name for name in layer.cut.chain if name in self._after.outputs]
        results = [each.outputs[0] for each in _working(layer.theirs)]
        return [ends[0] if ends and name == layer.cut.entry else name for name in results]

    def notes(self, kept: Sequence[Layer]) -> Iterator[str]:
        if not any(map(self._after.holds_codes, self._after.activations)):
            yield "TFLite's debugger only makes models with integer activations, which AFTER does not have"


class _OnnxRuntime(Tool):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.option = "nodes_to_exclude" if self._has_codes else "node_block_list"
        self.rounds_for_all = not any(_RENAMED_BY_QUANTIZER.fullmatch(each.name) for each in self._after.operations)
        self.rounds_for_all &= not any(each.op.startswith(("QLinear", "QGemm")) for each in self._after.operations)
        if self._has_codes:
            self.hazards = list(Hazards(network, rounds_for_all=self.rounds_for_all))
        self._known = {each.name for each in self._before.operations} if self._before.model.format == "onnx" else set()

    def names(self, layer: Layer) -> list[str]:
        """BEFORE's, since AFTER has lost each Relu that a range stands in for. AFTER adds those of a later fusion."""
        stems = [found[1] for each in layer.theirs if (found := _RENAMED_BY_QUANTIZER.fullmatch(each.name))]
        unnamed = _unnamed(self._after.model)
        theirs = stems or [e.name for e in _working(layer.theirs) if self.rounds_for_all and e.name not in unnamed]
        if not self._known:
            return theirs or [each.outputs[0] for each in _working(layer.theirs)]
        ours = _working(layer.ours)
        if self._has_codes and not layer.cut.is_rounded:
            ours = [each for each in ours if _has_matrix(self._before, each)] or ours
        # The dynamic quantizer splits a Gemm in two before it reads the list.
        is_split = any(each.op in _INTEGER_PRODUCTS for each in layer.theirs)
        names = [f"{each.name}_MatMul" if is_split and each.op == "Gemm" else each.name for each in ours]
        return [*names, *(name for name in theirs if name not in self._known and not _unnamed(self._before.model))]

    def notes(self, kept: Sequence[Layer]) -> Iterator[str]:
        side = self._before if self._known else self._after
        listed = {each.name for layer in kept for each in (layer.ours if self._known else layer.theirs)}
        if listed & _unnamed(side.model):
            yield (
                "some of these nodes have no name, and are listed by their results; name them so in the float model "
                "first: for node in model.graph.node: node.name = node.name or node.output[0]"
            )
        if not self._has_codes:
            yield (
                "give the list to OnnxModel(model).convert_float_to_float16 of onnxruntime.transformers.onnx_model; "
                "the plain function of that name still casts to float16 between two blocked nodes"
            )


def tool_for(network: Network) -> Tool:
    return {"onnx": _OnnxRuntime, "tflite": _LiteDebugger}.get(network.sides.after.model.format, Tool)(network)


def _working(operations: Sequence[Operation]) -> list[Operation]:
    return [each for each in operations if each.role is not Role.CONVERT]


def _outer_names(side: Side) -> Iterator[str]:
    outer = (each for each in side.operations if not any(map(side.layout.is_inner, each.outputs)))
    return (name for each in outer for name in (each.name, *each.outputs))


def _has_matrix(side: Side, operation: Operation) -> bool:
    return any(name not in side.activations and len(side.static(name).shape or ()) > 1 for name in operation.inputs)


def _unnamed(model: Model) -> set[str]:
    """What graphcheck calls the nodes of an ONNX model that have no name."""
    if _unnamed not in model.memo:
        steps = cast("OnnxModel", model).file.steps if model.format == "onnx" else []
        model.memo[_unnamed] = {step.name for step in steps if not step.node.name}
    return cast(set[str], model.memo[_unnamed])
