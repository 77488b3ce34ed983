"""What a lowering rule works with: values, a builder of ONNX nodes, and the table of rules."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from graphcheck.formats.onnx_reader import element_type_of
from graphcheck.ir import Array, DType
from graphcheck.ir.names import NameSupply
from graphcheck.ops.registry import Keyworded
from graphcheck.ops.static import Static

OPSET = 18
Order = tuple[int, ...]
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Keyworded] = {}

_BOOL_RESULTS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf")
_INDEX_RESULTS = ("Shape", "Size", "ArgMax", "ArgMin", "NonZero")


def lowers(*ops: str) -> Callable[[Rule], Rule]:
    """A rule gets the builder, a Value for each input and the attributes that it names. It returns the outputs."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, Keyworded(rule)))
        return rule

    return register


class Declined(Exception):
    """ONNX cannot say exactly this. A rule also declines by asking for a shape or a value that is not known."""


def only_if(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value(Static):
    name: str = ""
    transposes: "tuple[Value, Order] | None" = None
    """What it is a transpose of. Rules work on that where they can, so convolution chains stay channels-first."""
    tiles: "tuple[Value, tuple[int, ...]] | None" = None
    """What it is SpaceToBatch of, with the block's shape. A convolution of it is a dilated convolution of that."""

    @property
    def type(self) -> DType:
        if self.dtype is None:
            raise Declined("the type of an operand is not known")
        return self.dtype

    @property
    def is_integer(self) -> bool:
        return self.type.numpy.kind in "iu"

    def shaped(self, shape: Sequence[int | None] | None) -> "Value":
        return replace(self, shape=None if shape is None else tuple(shape))


@dataclass(frozen=True, slots=True)
class OnnxNode:
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


@cache
def _kernel_types() -> dict[str, list[dict[str, list[str]]]]:
    kernels: dict[str, list[dict[str, list[str]]]] = {}
    for kernel in get_all_opkernel_def():
        first, last = kernel.version_range
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain and first <= OPSET <= last:
            kernels.setdefault(kernel.op_name, []).append(kernel.type_constraints)
    return kernels


@cache
def _has_kernel(op: str, dtypes: tuple[DType | None, ...]) -> bool:
    """ONNX allows many more types than ONNX Runtime runs. It computes float16 with its float32 kernels."""
    schema = onnx.defs.get_schema(op, OPSET)
    wanted = {
        schema.inputs[min(position, len(schema.inputs) - 1)].type_str: _type_text(dtype)
        for position, dtype in enumerate(dtypes)
        if dtype
    }

    def accepts(allowed: Mapping[str, Sequence[str]], types: Mapping[str, str]) -> bool:
        return all(text in allowed.get(key, [text]) for key, text in types.items())

    legal = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    computed = {key: text.replace("float16", "float") for key, text in wanted.items()}
    return accepts(legal, wanted) and any(accepts(kernel, computed) for kernel in _kernel_types().get(op, ()))


def _type_text(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type_of(dtype)).lower()})"


class Builder:
    """`b.Relu(x)` adds a node and returns its result. A plain number takes the type of the value beside it.

    Nodes that nothing reads are dropped in the end, so a rule need not avoid making them.
    """

    def __init__(self, names: NameSupply) -> None:
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Array] = {}
        self.dtypes: dict[str, DType | None] = {}
        self.scope = ""
        self._names = names
        self._transposes: dict[tuple[str, Order], Value] = {}

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.op, op)

    def outside(self, name: str, static: Static) -> Value:
        """A value that is made elsewhere."""
        self.dtypes[name] = static.dtype
        return Value(static.dtype, static.shape, name=name)

    def const(self, value: object, dtype: DType | None = None) -> Value:
        array = np.asarray(value, None if dtype is None else dtype.numpy)
        name = self._names.fresh(f"{self.scope}/const")
        self.constants[name], self.dtypes[name] = array, dtype or DType.of(array.dtype)
        return Value(self.dtypes[name], array.shape, array, name=name)

    def ints(self, values: Iterable[int]) -> Value:
        return self.const(list(values), DType.int64)

    def op(self, op: str, /, *operands: Any, dtype: DType | None = None, **attrs: Any) -> Value:
        return self.several(op, *operands, dtypes=[dtype], **attrs)[0]

    def several(self, op: str, /, *operands: Any, dtypes: Sequence[DType | None], **attrs: Any) -> list[Value]:
        """An operand is a Value, a number, a list of integers, or None to leave it out."""
        main = next(each for each in (operands[1:] if op == "Where" else operands) if isinstance(each, Value))
        values = [self._operand(each, main.type) for each in operands]
        while values[-1] is None:
            values.pop()
        only_if(_has_kernel(op, tuple(each and each.type for each in values)), f"ONNX Runtime has no {main.type} {op}")
        default = DType.bool if op in _BOOL_RESULTS else DType.int64 if op in _INDEX_RESULTS else main.type
        results = [self.outside(self._names.fresh(f"{self.scope}/{op}"), Static(each or default)) for each in dtypes]
        inputs = tuple(each.name if each else "" for each in values)
        self.nodes.append(OnnxNode(op, inputs, tuple(each.name for each in results), attrs))
        return results

    def _operand(self, operand: Any, dtype: DType) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        return self.ints(operand) if isinstance(operand, list | tuple) else self.const(operand, dtype)

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype is dtype:
            return x
        if x.value is not None and x.is_integer:
            return self.const(x.value.astype(dtype.numpy))
        return self.op("Cast", x, dtype=dtype, to=element_type_of(dtype)).shaped(x.shape)

    def indices(self, x: Value) -> Value:
        return self.cast(x, DType.int64)

    def reshape(self, x: Value, shape: Value | Sequence[int]) -> Value:
        if isinstance(shape, Value):
            return self.op("Reshape", x, shape, allowzero=1)
        if x.value is not None:
            return self.const(x.value.reshape(shape))
        return self.op("Reshape", x, list(shape), allowzero=1).shaped([None if size < 0 else size for size in shape])

    def with_rank(self, x: Value, rank: int, *, trailing: bool = False) -> Value:
        """With axes of size 1 added in front, as broadcasting would, or behind."""
        ones = (1,) * (rank - x.rank)
        if not ones:
            return x
        shape = (*x.dims, *ones) if trailing else (*ones, *x.dims)
        if x.value is not None:
            return self.const(x.value.reshape([size or 0 for size in shape]))
        return self.op("Unsqueeze", x, list(range(x.rank, rank) if trailing else range(len(ones)))).shaped(shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if x.value is not None:
            return self.const(x.value.transpose(order))
        shape = [None if x.shape is None else x.shape[axis] for axis in order]
        source, earlier = x.transposes or (x, range(len(order)))
        combined = tuple(earlier[axis] for axis in order)
        if combined == tuple(range(len(order))):
            return source.shaped(shape)
        if (source.name, combined) not in self._transposes:
            result = self.op("Transpose", source, perm=combined)
            self._transposes[source.name, combined] = replace(result, transposes=(source, combined))
        return self._transposes[source.name, combined].shaped(shape)

    def as_stored(self, x: Value) -> tuple[Value, Order]:
        """`x` in the layout that it was computed in, and for each of its axes where that is found."""
        order = x.transposes[1] if x.transposes else tuple(range(x.rank))
        return self.transpose(x, inverse(order)), order

    def any(self, flags: Value, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        count = self.op("ReduceSum", self.cast(flags, DType.float32), axes, keepdims=int(keepdims))
        return self.op("Greater", count, 0)

    def refusing(self, x: Value, faults: Value) -> Value:
        """`x`, or a failed run if any of `faults` is true. ONNX has no assertion, so an index goes out of range."""
        return self.op("Gather", self.op("Unsqueeze", x, [0]), self.indices(self.any(faults))).shaped(x.shape)
