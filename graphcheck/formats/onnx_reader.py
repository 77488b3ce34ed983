"""An index of an ONNX model's main graph, and what is read from its messages."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from graphcheck import limits
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.ir import FLOATS, Array, DType, Shape
from graphcheck.ir.names import NameSupply

UINT2, INT2 = 25, 26
"""Older releases of onnx have no names for them."""

CARRIERS: dict[int, int] = {
    INT2: TensorProto.INT8,
    UINT2: TensorProto.UINT8,
    TensorProto.INT4: TensorProto.INT8,
    TensorProto.UINT4: TensorProto.UINT8,
    TensorProto.FLOAT8E4M3FN: TensorProto.FLOAT,
    TensorProto.FLOAT8E4M3FNUZ: TensorProto.FLOAT,
    TensorProto.FLOAT8E5M2: TensorProto.FLOAT,
    TensorProto.FLOAT8E5M2FNUZ: TensorProto.FLOAT,
}
"""For each element type that graphcheck lacks, the wider one that its values are held in."""

FIRST_IR_WITH_UNLISTED_INITIALIZERS = 4

_LARGEST_SETTING = 4
DAMAGE = (ValueError, TypeError, KeyError, IndexError, OverflowError)
_PLAIN_CONSTANTS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def dtype_of(element_type: int) -> DType | None:
    try:
        return DType.of(helper.tensor_dtype_to_np_dtype(CARRIERS.get(element_type, element_type)))
    except KeyError:
        return None


def element_type_of(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def shape_of(declared: onnx.TypeProto) -> Shape:
    if not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def reads(node: NodeProto) -> list[str]:
    """Its operands, and the outer tensors that its subgraphs capture."""
    captured = dict.fromkeys(name for graph in subgraphs(node) for name in captured_by(graph))
    return [*filter(None, node.input), *captured]


def captured_by(graph: GraphProto) -> list[str]:
    own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
    own.update(name for inner in graph.node for name in inner.output)
    used = [*(name for inner in graph.node for name in reads(inner)), *(each.name for each in graph.output)]
    return list(dict.fromkeys(name for name in used if name not in own))


def attributes(node: NodeProto) -> dict[str, Any]:
    """Those that are numbers, text or lists of them."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    kinds = AttributeProto
    simple = (kinds.INT, kinds.FLOAT, kinds.STRING, kinds.INTS, kinds.FLOATS, kinds.STRINGS)
    return {
        each.name: plain(helper.get_attribute_value(each))
        for each in node.attribute
        if each.type in simple and not each.ref_attr_name
    }


@dataclass(frozen=True, eq=False)
class Step:
    """A node of the main graph that is no constant, under a name that is unique."""

    name: str
    node: NodeProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def op(self) -> str:
        return self.node.op_type

    @cached_property
    def attrs(self) -> dict[str, Any]:
        return attributes(self.node)

    @cached_property
    def tables(self) -> dict[str, tuple[Any, ...]]:
        """The attributes in which a classical model's op holds keys or thresholds as tensors."""
        held = (each for each in self.node.attribute if each.type == AttributeProto.TENSOR)
        inline = (each for each in held if self.node.domain == "ai.onnx.ml" and not each.t.external_data)
        with suppress(ValueError, TypeError, KeyError):  # The runtime will say what is wrong with them.
            return {each.name: tuple(numpy_helper.to_array(each.t).ravel().tolist()) for each in inline}
        return {}

    def operand(self, position: int) -> str:
        """An optional operand that was left out has the empty name."""
        return self.node.input[position] if position < len(self.node.input) else ""


class OnnxFile:
    def __init__(
        self, model: ModelProto, label: str, size: int, mapped: Mapping[str, Array], content: bytes | None = None
    ) -> None:
        """`mapped` has the values of the large initializers, which the message holds without any."""
        self.model, self.label, self.size, self.mapped, self._content = model, label, size, mapped, content
        self.inlined = _inlined(model, label)
        """With the nodes of its local functions in place of their calls. This is what is indexed."""
        graph = self.inlined.graph
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.steps: list[Step] = []
        self._values = dict(mapped)
        self._check_names()
        self._index_nodes()
        self.producers = {tensor: step for step in self.steps for tensor in step.outputs}
        self.sparse = {each.values.name: each for each in graph.sparse_initializer}
        overridable = model.ir_version >= FIRST_IR_WITH_UNLISTED_INITIALIZERS
        listed = (each.name for each in graph.input if overridable and each.name in self.constants)
        self.defaults = {name: self.constants[name] for name in listed}
        """The initializers that a caller may override."""
        if not self._lists_its_weights():
            self.constants = {name: tensor for name, tensor in self.constants.items() if name not in self.defaults}
        stored = self.constants.keys() | self.sparse.keys()
        self.inputs = {each.name: each for each in graph.input if each.name not in stored}
        self.outputs = {each.name: each for each in graph.output}
        self.names = dict.fromkeys([*self.inputs, *self.constants, *self.producers, *self.outputs])
        self.opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)

    def take_content(self) -> bytes | None:
        """The bytes that it was read from, once. Writing them anew takes as long as loading them into the runtime."""
        content, self._content = self._content, None
        return content

    def _lists_its_weights(self) -> bool:
        """Some exporters make an input of every initializer. Those are weights all the same, and nobody feeds them."""
        large = [name for name, tensor in self.constants.items() if _could_be_weights(tensor)]
        listed = [name for name in large if name in self.defaults]
        values = (self.value(name) for name in listed)
        trained = sum(value is not None and bool((value != value.flat[0]).any()) for value in values)
        return trained >= max(len(large) - len(listed), 1) or 1 < len(self.defaults) == len(
            self.inlined.graph.initializer
        )

    def _check_names(self) -> None:
        """Protobuf hands over a name that is not UTF-8 as bytes."""
        graph = self.inlined.graph
        names: list[object] = [*self.constants, *(each.name for each in (*graph.input, *graph.output))]
        for node in nested_nodes(graph.node):
            names += [node.name, node.op_type, node.domain, *node.input, *node.output]
            names += [each.name for each in node.attribute]
        if not all(isinstance(name, str) for name in names):
            raise GraphcheckError(f"{self.label}: the file is damaged (a name is not text); export it again")

    def _index_nodes(self) -> None:
        names = NameSupply(())
        for node in self.inlined.graph.node:
            outputs = tuple(filter(None, node.output))
            if outputs and (tensor := _constant_tensor(node)) is not None:
                self.constants[outputs[0]] = tensor
                self._values.pop(outputs[0], None)
            else:
                name = names.fresh(node.name or next(iter(outputs), node.op_type))
                self.steps.append(Step(name, node, tuple(reads(node)), outputs))

    def check_node_names(self) -> None:
        """ONNX Runtime does this too, but never sees the names in a model that has to be rewritten for it."""
        for name, count in Counter(step.node.name for step in self.steps if step.node.name).most_common(1):
            if count > 1:
                raise InvalidModelError(f"{self.label}: two nodes are named {name!r}; rename one")

    def value(self, name: str) -> Array | None:
        """The value of a constant."""
        return self._array(name, self.constants[name]) if name in self.constants else None

    def default(self, name: str) -> Array | None:
        return self._array(name, self.defaults[name]) if name in self.defaults else None

    def _array(self, name: str, tensor: TensorProto) -> Array:
        if name not in self._values:
            try:
                self._values[name] = to_array(tensor)
            except DAMAGE:
                raise InvalidModelError(f"{self.label}: the data of {name!r} does not fit its type and shape") from None
        return self._values[name]

    def between(self, fed: Collection[str], wanted: Iterable[str]) -> list[Step]:
        """The steps that the wanted tensors need, each after its inputs. ONNX Runtime accepts any order in a file."""
        order: list[Step] = []
        finished: dict[Step, bool] = {}
        stack = [(self.producers[name], False) for name in wanted if name in self.producers and name not in fed][::-1]
        while stack:
            step, leaving = stack.pop()
            if leaving:
                finished[step] = True
                order.append(step)
            elif step not in finished:
                finished[step] = False
                needs = (name for name in reversed(step.inputs) if name in self.producers and name not in fed)
                stack += [(step, True), *((self.producers[name], False) for name in needs)]
            elif not finished[step]:
                raise InvalidModelError(f"{self.label}: node {step.name!r} is in a cycle")
        return order


def _could_be_weights(tensor: TensorProto) -> bool:
    return math.prod(tensor.dims) > _LARGEST_SETTING or sum(size > 1 for size in tensor.dims) > 1


def _nodes_once_inlined(model: ModelProto, label: str) -> int:
    """Native code would recurse without end on a function that calls itself, and a few lines can double many times."""
    functions = {(each.domain, each.name, each.overload): each.node for each in model.functions}
    counts: dict[tuple[str, str, str], int] = {}

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        limits.CALL_DEPTH.check(depth, f"{label}: the nesting of its functions")
        calls = [(node.domain, node.op_type, node.overload) for node in nested_nodes(nodes)]
        for call in (call for call in calls if call in functions and call not in counts):
            counts[call] = count(functions[call], depth + 1)
        return sum(counts.get(call, 1) for call in calls)

    return count(model.graph.node, 0)


def _with_defaults_spelt_out(model: ModelProto) -> ModelProto:
    """The inliner takes no notice of the defaults of a function's attributes, so each call is given them."""
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    if not any(defaults.values()):
        return model
    copy = ModelProto()
    copy.CopyFrom(model)
    callers: list[GraphProto | FunctionProto] = [copy.graph, *copy.functions]
    for caller in callers:
        settled = {each.name for each in getattr(caller, "attribute_proto", ())}
        for node in nested_nodes(caller.node):
            given = {each.name: each for each in node.attribute}
            for default in defaults.get((node.domain, node.op_type, node.overload), ()):
                if default.name not in given:
                    node.attribute.append(default)
                elif given[default.name].ref_attr_name not in ("", *settled) and _may_lack(
                    copy, caller, given[default.name]
                ):
                    raise ValueError
    return copy


def _may_lack(model: ModelProto, function: Any, handed_on: AttributeProto) -> bool:
    """Whether some call of the function leaves out an attribute that it hands on, so that a default would apply."""
    nodes = nested_nodes([*model.graph.node, *(node for each in model.functions for node in each.node)])
    return any(
        not any(each.name == handed_on.ref_attr_name and not each.ref_attr_name for each in node.attribute)
        for node in nodes
        if (node.domain, node.op_type) == (function.domain, function.name)
    )


def _inlined(model: ModelProto, label: str) -> ModelProto:
    """What cannot be inlined stays, for the runtime to run or refuse."""
    if not model.functions:
        return model
    limits.INLINED_NODES.check(_nodes_once_inlined(model, label), f"{label} with its functions laid out")
    from onnx import inliner

    try:
        return inliner.inline_local_functions(_with_defaults_spelt_out(model))
    except (onnx.checker.ValidationError, RuntimeError, *DAMAGE):
        return model


def _constant_tensor(node: NodeProto) -> TensorProto | None:
    if node.op_type != "Constant" or len(node.attribute) != 1:
        return None
    (attribute,) = node.attribute
    if attribute.name in _PLAIN_CONSTANTS and attribute.name in (plain := attributes(node)):
        return numpy_helper.from_array(np.array(plain[attribute.name], _PLAIN_CONSTANTS[attribute.name]))
    return attribute.t if attribute.name == "value" else None


def to_array(tensor: TensorProto) -> Array:
    dtype = dtype_of(tensor.data_type)
    if dtype is None or min(tensor.dims, default=0) < 0:
        raise ValueError
    # Packed types are allocated before their data is looked at. Floats are not, and measuring a tensor copies it.
    if dtype not in FLOATS and math.prod(tensor.dims) > 4 * tensor.ByteSize():
        raise ValueError
    if dtype is DType.string:
        return np.array(list(tensor.string_data), object).reshape(tuple(tensor.dims))
    array = numpy_helper.to_array(tensor).astype(dtype.numpy, copy=False)
    array.flags.writeable = False
    return array
