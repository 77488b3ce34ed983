"""Reading the weights of an LSTM out of a loop's body, from what the body computes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType, Graph, Node, split_name
from graphcheck.ops.inference import is_pure
from graphcheck.passes.converter.lite_forms import ADDS
from graphcheck.passes.evaluation import evaluate
from graphcheck.passes.rewriter import Declined
from graphcheck.records import record


@record
class Cell:
    h: int
    c: int
    """The ports of the loop that carry them."""
    gates: Mapping[str, str]
    """What the gates i, f, g and o squash."""


def source(tensor: str, body: Graph) -> str:
    while body[tensor].op == "Identity":
        tensor = body[tensor].inputs[0]
    return tensor


def find_cell(body: Graph) -> Cell | None:
    """c = sigmoid(f) * c + sigmoid(i) * tanh(g) and h = sigmoid(o) * tanh(c), with the operands in any order."""

    def operands(tensor: str, *ops: str) -> list[str]:
        return [source(each, body) for each in body[tensor].inputs] if body[tensor].op in ops else []

    def pairs(tensor: str, *ops: str) -> Iterator[list[str]]:
        if found := operands(tensor, *ops):
            yield from (found, found[::-1])

    def gated(tensor: str) -> Iterator[tuple[str, str]]:
        return ((gate, value) for left, value in pairs(tensor, "Mul") for gate in operands(left, "Sigmoid"))

    def squashed(tensor: str) -> Iterator[tuple[str, str]]:
        return ((gate, value) for gate, right in gated(tensor) for value in operands(right, "Tanh"))

    results = [source(tensor, body) for tensor in body.outputs]
    for h, result in enumerate(results):
        for o, new_c in squashed(result):
            for kept, admitted in pairs(new_c, *ADDS):
                for (f, c), (i, g) in product(gated(kept), squashed(admitted)):
                    if c in body.inputs and results[body.inputs.index(c)] == new_c:
                        return Cell(h, body.inputs.index(c), {"i": i, "f": f, "g": g, "o": o})
    return None


class DenseForms:
    """A tensor that is `[x, h, 1] @ matrix` has that matrix as its form, however the body spells the product."""

    def __init__(self, body: Graph, widths: Mapping[str, int], constants: Mapping[str, Array]) -> None:
        """`widths` are those of x and h. `constants` are the parameters that have the same value in every turn."""
        basis = np.eye(sum(widths.values()) + 1)
        self._body, self._constants = body, dict[str, Array | None](constants)
        self._forms = dict(zip(widths, np.hsplit(basis, np.cumsum(list(widths.values()))), strict=False))

    def of(self, tensor: str) -> Array:
        tensor = source(tensor, self._body)
        if tensor not in self._forms:
            node = self._body[tensor]
            rules: dict[str, Callable[[Node], list[Array] | None]] = {
                **dict.fromkeys((*ADDS, "BiasAdd"), self._sum),
                **dict.fromkeys(("Split", "StridedSlice", "ConcatV2"), self._columns),
                "MatMul": self._product,
            }
            forms = rules[node.op](node) if node.op in rules else None
            if forms is None:
                raise Declined(f"{node.name} ({node.op}) keeps a gate from being a dense layer on the frame and h")
            self._forms.update(zip(node.outputs, forms, strict=True))
        return self._forms[tensor]

    def _constant(self, tensor: str) -> Array | None:
        if tensor not in self._constants:
            node = self._body[tensor]
            operands = list(map(self._constant, node.inputs))
            known = [each for each in operands if each is not None]
            if node.literal:
                self._constants[tensor] = node.literal.array
            elif operands and len(known) == len(operands) and is_pure(node):
                self._constants[tensor] = _evaluated(node, known)[split_name(tensor)[1]]
            else:
                self._constants[tensor] = None
        return self._constants[tensor]

    def _product(self, node: Node) -> list[Array] | None:
        weights = self._constant(node.inputs[1])
        if weights is None or node["transpose_a"]:
            return None
        return _evaluated(node, [self.of(node.inputs[0]), weights.astype(np.float64)], in_float64=True)

    def _sum(self, node: Node) -> list[Array] | None:
        left, right = sorted(node.inputs, key=lambda tensor: self._constant(tensor) is not None)
        form, bias = self.of(left), self._constant(right)
        if bias is None:
            return [form + self.of(right)] if form.shape == self.of(right).shape else None
        if bias.shape not in ((), (1,), form.shape[1:], (1, *form.shape[1:])):
            return None
        return [np.vstack([form[:-1], form[-1:] + bias])]

    def _columns(self, node: Node) -> list[Array] | None:
        """An op that only picks or joins columns does the same to the forms."""
        data = {"Split": node.inputs[1:], "StridedSlice": node.inputs[:1], "ConcatV2": node.inputs[:-1]}[node.op]
        stated = {tensor: self._constant(tensor) for tensor in node.inputs if tensor not in data}
        known = {tensor: value for tensor, value in stated.items() if value is not None}
        if len(known) < len(stated):
            return None
        if node.op == "StridedSlice":
            whole_rows = node["begin_mask"] & node["end_mask"] & 1 and known[node.inputs[3]][0] == 1
            keeps_rows = (whole_rows or node["ellipsis_mask"] == 1) and node["ellipsis_mask"] < 2
            keeps_rows = keeps_rows and not (node["shrink_axis_mask"] or node["new_axis_mask"])
        else:
            keeps_rows = next(iter(known.values())).item() in (1, -1)
        operands = [self.of(tensor) if tensor in data else known[tensor] for tensor in node.inputs]
        return _evaluated(node, operands, in_float64=True) if keeps_rows else None


def _evaluated(node: Node, operands: list[Array], *, in_float64: bool = False) -> list[Array]:
    try:
        return evaluate(node.with_attrs(T=DType.float64) if in_float64 else node, operands)
    except GraphcheckError:
        raise Declined(f"{node.name} ({node.op}) would fail on its operands") from None
