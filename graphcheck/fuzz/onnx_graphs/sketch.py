"""Adding ops to a draft by what they mean. The schema says how each is spelt at the opset, and what it gives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphcheck.fuzz.onnx_graphs.dice import Dice
from graphcheck.fuzz.onnx_graphs.draft import INVALID, Draft, Shape, Size, Tensor, opset_of
from graphcheck.fuzz.onnx_graphs.schemas import Signature, drawn_attributes, has_kernel, signature
from graphcheck.ir import Array

FLOAT32 = np.dtype(np.float32)
_MOST_ELEMENTS = 4096
_LARGEST_SHAPE_OPERAND = 16
_SAME_AS_FIRST = frozenset({"GroupNormalization", "MeanVarianceNormalization"})
"""Their schemas infer nothing."""


class Unsuitable(Exception):
    """What was asked for does not exist at this opset, or for these operands."""


def require(condition: object) -> None:
    if not condition:
        raise Unsuitable


def fixed(sizes: Sequence[Size]) -> list[int]:
    known = [size for size in sizes if isinstance(size, int)]
    require(len(known) == len(sizes))
    return known


class Sketch(Draft):
    def __init__(self, dice: Dice, opset: int) -> None:
        super().__init__(opset)
        self.dice = dice
        self.dtype: np.dtype[Any] = FLOAT32
        """Of a new input, where it suits."""
        self.free_sizes: tuple[Size, ...] = ()
        """What stands for the leading sizes of a new input."""
        self.offered: Tensor | None = None
        """What the next motif starts from, if it suits."""
        self.folds = False
        """Whether the next motif starts from a constant."""
        self.needs_inference = False
        """Whether an edit may have changed types and shapes, or made the model invalid."""

    @staticmethod
    def of(model: onnx.ModelProto, dice: Dice) -> "Sketch":
        sketch = Sketch(dice, opset_of(model))
        sketch.load(model)
        return sketch

    @contextmanager
    def throwing(self, dice: Dice) -> Iterator[None]:
        own, self.dice = self.dice, dice
        try:
            yield
        finally:
            self.dice = own

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.op, op)

    def op(self, op: str, *operands: Any, shape: Sequence[Size] | None = None, **named: Any) -> Tensor:
        return self.ops(op, 1, *operands, shape=shape, **named)[0]

    def ops(self, op: str, count: int, *given: Any, shape: Sequence[Size] | None = None, **named: Any) -> list[Tensor]:
        """The node's `count` results. `shape` is the first one's, where inference cannot tell.

        An operand that is no `Tensor` becomes a constant. A keyword is an attribute or an operand, whichever the opset
        makes it, and None leaves it out. The attributes that are not given are drawn.
        """
        found = signature(op, self.opset)
        if found is None:
            raise Unsuitable
        operands = self._operands(found, given, named)
        first = next(each for each in operands if each)
        require(has_kernel(op, self.opset, first.dtype))
        unnamed = {name: kind for name, kind in found.attributes.items() if name not in named}
        attributes = drawn_attributes(self.dice, op, unnamed, first.rank) | named
        names = [self.fresh(op.lower()) for _ in range(count)]
        node = helper.make_node(op, [each.name if each else "" for each in operands], names)
        for name in (name for name in found.attributes if attributes.get(name) is not None):
            node.attribute.append(helper.make_attribute(name, attributes[name], attr_type=found.attributes[name]))
        types = self._inferred(found, node, [each for each in operands if each])
        results = []
        for name in names:
            kind = types.get(name, onnx.TypeProto())
            if op in _SAME_AS_FIRST:
                kind = first.declared().type
            elif shape is not None and name == names[0]:
                kind = helper.make_tensor_type_proto(kind.tensor_type.elem_type or onnx.TensorProto.BOOL, shape)
            if (result := Tensor.of(name, kind)) is None:
                raise Unsuitable
            sizes = [size for size in result.shape if isinstance(size, int)]
            require(min(sizes, default=0) >= 0 and np.prod(sizes) <= _MOST_ELEMENTS)
            results.append(result)
        self.nodes.append(node)
        self.tensors.update((each.name, each) for each in results)
        return results

    def _operands(self, found: Signature, given: Sequence[Any], named: dict[str, Any]) -> list[Tensor | None]:
        values = [*given, *(named.get(name) for name, _ in found.inputs[len(given) :])]
        while values[-1] is None:
            values.pop()
        kinds = [found.inputs[min(place, len(found.inputs) - 1)][1] for place in range(len(values))]
        bound = {kind: each.dtype for kind, each in zip(kinds, values, strict=True) if isinstance(each, Tensor)}
        return [
            each if each is None or isinstance(each, Tensor) else self.const(each, bound.get(kind) or _own_type(each))
            for kind, each in zip(kinds, values, strict=True)
        ]

    def _inferred(self, found: Signature, node: onnx.NodeProto, operands: list[Tensor]) -> dict[str, onnx.TypeProto]:
        types = {each.name: each.declared().type for each in operands}
        known = ((each.name, self.constants.get(each.name)) for each in operands)
        data = {
            name: numpy_helper.from_array(value)
            for name, value in known
            if value is not None and value.ndim < 2 and value.size <= _LARGEST_SHAPE_OPERAND
        }
        opsets = [helper.make_opsetid("", self.opset)]
        try:
            return onnx.shape_inference.infer_node_outputs(found.schema, node, types, data, opset_imports=opsets)
        except INVALID:
            raise Unsuitable from None

    def input(self, shape: Sequence[Size], dtype: Any, *, stands_alone: bool = False) -> Tensor:
        """A size with no name that is copied from another tensor could not be fed to match it."""
        require(stands_alone or None not in shape[None in self.free_sizes :])
        return super().input(shape, dtype)

    def operand(self, low: int = 0, high: int = 4, kinds: str = "fi") -> Tensor:
        """Where a motif starts: a tensor with a rank from `low` to `high`, and a type of one of NumPy's `kinds`."""
        offered = self.offered
        if offered and low <= offered.rank <= high and self._suits(offered.dtype, kinds) and 0 not in offered.shape:
            self.offered = None
            return offered
        rank = min(max(self.dice.choice(2, 3, 2, 4, 1, 3, 4, 2, 3, 1, 0, 5), low), high)
        # With equal sizes, a rewrite that mistakes an axis still runs.
        sizes = [self.dice.choice(2, 3, 1, 4, 2, 3) for _ in range(rank)]
        return self.start(self.dice.usually(sizes, sizes[:1] * rank, odds=3), kinds)

    def image(self, low: int = 3, high: int = 5) -> Tensor:
        """A batch, channels, and axes that are long enough for a window."""
        offered = self.offered
        is_image = offered and offered.is_float and low <= offered.rank <= high
        if offered and is_image and all(isinstance(size, int) and size > 1 for size in offered.shape[1:]):
            return self.operand(low, high, "f")
        axes = min(max(self.dice.usually(4, 3, 3, 3, 5), low), high) - 2
        channels = self.dice.choice(2, 1, 3, 4, 2, 3, 4, 16 if axes == 2 else 1)
        sizes = [self.dice.size(3, 6 if axes < 3 else 4) for _ in range(axes)]
        return self.start([self.dice.size(1, 2), channels, *self.dice.usually(sizes, [4] * axes)], "f", most_free=1)

    def start(self, shape: Sequence[int], kinds: str = "f", most_free: int = 2) -> Tensor:
        dtype = self.dtype if self._suits(self.dtype, kinds) else np.dtype({"f": "f4", "i": "i8", "b": "?"}[kinds[0]])
        if self.folds:
            self.folds = False
            return self.const(self.dice.values(shape, dtype, -3, 3))
        free = self.free_sizes[: min(most_free, len(shape) - 1 if len(shape) > 1 else len(shape))]
        return self.input([*free, *shape[len(free) :]], dtype)

    @staticmethod
    def _suits(dtype: np.dtype[Any], kinds: str) -> bool:
        return dtype.kind in kinds and (dtype.kind != "i" or dtype.itemsize > 2)

    def weights(self, shape: Sequence[Size], like: Tensor, low: float = -2, high: float = 2) -> Tensor:
        return self.const(self.dice.values(fixed(shape), like.dtype, low, high))

    def parameter(self, shape: Sequence[Size], like: Tensor) -> Tensor:
        """Weights, or now and then an input."""
        if self.dice.one_in(10) or not all(isinstance(size, int) for size in shape):
            return self.input(shape, like.dtype)
        return self.weights(shape, like)

    def beside(self, x: Tensor, usual: Sequence[Size] | None = None) -> Shape:
        """A fixed shape that broadcasts with `x`: the `usual` one, or one that lines up otherwise or widens `x`."""
        sizes = [size if isinstance(size, int) else 1 for size in x.shape]
        axis = self.dice.pick(max(x.rank, 1))
        along = [size if place == axis else 1 for place, size in enumerate(sizes)]
        wider = [2 if size == 1 else 1 for size in x.shape]
        shapes: tuple[list[int], ...]
        shapes = [], sizes[-1:], [1], along[axis:], along, sizes, [1] * x.rank, [1] * (x.rank + 1), wider, [2, *along]
        other = self.dice.choice(*shapes[: 10 if x.rank < 5 else 7])
        return tuple(other if usual is None or self.dice.one_in(3) else usual)

    def number(self, x: Tensor, usual: float, *others: float, odds: int = 5) -> Tensor:
        """A constant of a formula. Now and then it is slightly or wholly wrong, or not a scalar."""
        value = self.dice.usually(usual, usual * 1.02 or 1e-3, usual + 1, *others, odds=odds)
        shape = fixed(self.beside(x)) if self.dice.one_in(odds + 1) else []
        values: Array = np.full(shape, value)
        if values.size > 1 and self.dice.flag():
            values.flat[-1] += 1
        return self.const(values, x.dtype)

    def either_way(self, op: str, a: Any, b: Any) -> Tensor:
        """An op that does not commute has its operands swapped less often."""
        return self.op(op, *((b, a) if self.dice.one_in(2 if op in ("Add", "Mul", "Min", "Max") else 6) else (a, b)))


def _own_type(value: Any) -> np.dtype[Any]:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype
    array = np.asarray(value)
    return (
        FLOAT32 if array.dtype.kind == "f" and array.size else np.dtype(bool if array.dtype.kind == "b" else np.int64)
    )
