"""An ONNX model in pieces, with the type of each tensor, so that it can be added to and edited."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from graphcheck.formats.onnx_reader import OnnxFile, nested_nodes, reads, subgraphs
from graphcheck.ir import Array

Size = int | str | None
"""A free size has a name, or none."""
Shape = tuple[Size, ...]
FIRST_IR_WITH_FUNCTIONS = 8
INVALID = (ValidationError, InferenceError, ValueError)


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def declared(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), self.shape)

    @staticmethod
    def of(name: str, kind: onnx.TypeProto) -> "Tensor | None":
        """Only a tensor of a known type and rank."""
        tensor = kind.tensor_type
        if not (tensor.elem_type and tensor.HasField("shape")):
            return None
        shape = tuple(map(_size, tensor.shape.dim))
        return Tensor(name, helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape)


def _size(dim: onnx.TensorShapeProto.Dimension) -> Size:
    if dim.HasField("dim_value"):
        return dim.dim_value
    return None if dim.dim_param.startswith("unk__") else dim.dim_param or None


def copied(node: NodeProto, renamed: dict[str, str] | None = None) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    for each in nested_nodes([copy]) if renamed else ():
        assert renamed is not None
        each.input[:] = [renamed.get(name, name) for name in each.input]
        each.output[:] = [renamed.get(name, name) for name in each.output]
        for end in (end for body in subgraphs(each) for end in body.output):
            end.name = renamed.get(end.name, end.name)
    return copy


def needed_by(outputs: Iterable[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads(node))
    return kept[::-1]


def all_nodes(model: onnx.ModelProto) -> Iterator[NodeProto]:
    return nested_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])


class Draft:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[NodeProto] = []
        """They are shared between copies, so an edit replaces a node."""
        self.tensors: dict[str, Tensor] = {}
        self.constants: dict[str, Array] = {}
        self.inputs: list[str] = []
        """One that is a constant too has a default, which the caller can override."""
        self.outputs: list[str] = []
        self.functions: list[onnx.FunctionProto] = []
        self.domains: dict[str, int] = {}
        self.declares_interiors = False
        self.names_nodes = False
        self._taken: set[str] = set()

    def load(self, model: onnx.ModelProto) -> None:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        self.domains = {each.domain: each.version for each in model.opset_import if each.domain not in ("", "ai.onnx")}
        self.nodes, self.functions = list(graph.node), list(model.functions)
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.inputs, self.outputs = [each.name for each in graph.input], [each.name for each in graph.output]
        self.tensors = {name: Tensor(name, value.dtype, value.shape) for name, value in self.constants.items()}
        for each in (*graph.value_info, *graph.output, *graph.input):
            if tensor := Tensor.of(each.name, each.type):
                self.tensors[each.name] = tensor
        self.declares_interiors = bool(model.graph.value_info)
        self.names_nodes = any(node.name for node in self.nodes)
        self._taken = {name for node in all_nodes(model) for name in (*node.input, *node.output)}
        self._taken.update(self.tensors, (each.name for each in self.functions))

    def state(self) -> dict[str, Any]:
        """For `restore`."""
        return {key: each.copy() if isinstance(each, list | dict | set) else each for key, each in vars(self).items()}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def fresh(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def declare(self, stem: str, dtype: Any, shape: Sequence[Size]) -> Tensor:
        name = self.fresh(stem)
        self.tensors[name] = Tensor(name, np.dtype(dtype), tuple(shape))
        return self.tensors[name]

    def input(self, shape: Sequence[Size], dtype: Any) -> Tensor:
        tensor = self.declare("x", dtype, shape)
        self.inputs.append(tensor.name)
        return tensor

    def const(self, value: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(value).astype(dtype or np.asarray(value).dtype)
        tensor = self.declare("c", array.dtype, array.shape)
        self.constants[tensor.name] = array
        return tensor

    def set_constant(self, name: str, value: Array) -> None:
        self.constants[name], self.tensors[name] = value, Tensor(name, value.dtype, value.shape)

    def results(self, nodes: Iterable[NodeProto] | None = None) -> list[Tensor]:
        """Those whose type is known."""
        made = (name for node in (self.nodes if nodes is None else nodes) for name in node.output)
        return [self.tensors[name] for name in made if name in self.tensors]

    def redirect(self, old: str, new: str, start: int = 0) -> None:
        """The nodes from `start` on read `new` in its place."""
        for place, node in enumerate(self.nodes[start:], start):
            if old in reads(node):
                self.nodes[place] = copied(node, {old: new})

    def build(self) -> onnx.ModelProto:
        """Without what no output needs."""
        kept = needed_by(self.outputs, self.nodes)
        needed = {*self.outputs, *(name for node in kept for name in reads(node))}
        model = onnx.ModelProto(ir_version=_ir_version(self.opset, self.functions))
        model.opset_import.add(domain="", version=self.opset)
        graph = model.graph
        graph.name = "example"
        graph.node.extend(kept)
        for count, node in enumerate(nested_nodes(graph.node)):
            node.ClearField("name")
            if self.names_nodes:
                node.name = f"{node.op_type}_{count}"
        graph.input.extend(self.tensors[name].declared() for name in self.inputs if name in needed)
        graph.output.extend(self.tensors[name].declared() for name in self.outputs)
        graph.initializer.extend(
            numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in needed
        )
        if self.declares_interiors:
            graph.value_info.extend(
                each.declared() for each in self.results(graph.node) if each.name not in self.outputs
            )
        if self.domains:
            self._add_functions(model)
        return model

    def _add_functions(self, model: onnx.ModelProto) -> None:
        called = {(node.domain, node.op_type) for node in all_nodes(model)}
        while lacking := [f for f in self.functions if (f.domain, f.name) in called and f not in model.functions]:
            model.functions.extend(lacking)
            called = {(node.domain, node.op_type) for node in all_nodes(model)}
        for domain in sorted(self.domains.keys() & {domain for domain, _ in called}):
            model.opset_import.add(domain=domain, version=self.domains[domain])

    def rebuilt(self) -> onnx.ModelProto | None:
        """After an edit that may have changed types and shapes, or made the model invalid."""
        if not self.outputs or not self.tensors.keys() >= {*self.outputs, *self.inputs}:
            return None
        model = self.build()
        del model.graph.value_info[:]
        for node in nested_nodes(model.graph.node):
            for body in subgraphs(node):
                del body.value_info[:]
                for output in body.output:
                    output.ClearField("type")
        for output in (each for each in model.graph.output if each.name not in (*self.inputs, *self.constants)):
            output.ClearField("type")
        with suppress(*INVALID):
            model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=True)
            for output in model.graph.output:
                old = self.tensors[output.name]
                tensor = Tensor.of(output.name, output.type) or old._replace(shape=(None,) * old.rank)
                output.CopyFrom(tensor.declared())
            dims = (dim for e in (*model.graph.value_info, *model.graph.output) for dim in e.type.tensor_type.shape.dim)
            if any(dim.dim_value < 0 for dim in dims) or not _keeps_carried_types(model.graph):
                return None
            if _reduces_an_axis_of_a_scalar(model.graph):
                return None
            interiors = [Tensor.of(each.name, each.type) for each in model.graph.value_info if self.declares_interiors]
            del model.graph.value_info[:]
            model.graph.value_info.extend(e.declared() for e in interiors if e and e.name not in self.outputs)
            onnx.checker.check_model(model, full_check=True)
            return model
        return None


def _reduces_an_axis_of_a_scalar(graph: onnx.GraphProto) -> bool:
    """Inference and ONNX Runtime both overlook that."""
    declared = (Tensor.of(each.name, each.type) for each in (*graph.input, *graph.value_info, *graph.output))
    scalars = {each.name for each in declared if each and not each.rank}
    scalars |= {each.name for each in graph.initializer if not each.dims}
    return any(
        node.input[0] in scalars and (any(node.input[1:]) or any(each.name == "axes" for each in node.attribute))
        for node in graph.node
        if node.op_type.startswith("Reduce")
    )


def _keeps_carried_types(graph: onnx.GraphProto) -> bool:
    """Inference does not hold what a loop is given, and gives back, to what its body declares."""
    tensors = {each.name: Tensor.of("", each.type) for each in (*graph.input, *graph.value_info, *graph.output)}
    for each in graph.initializer:
        tensors[each.name] = Tensor("", helper.tensor_dtype_to_np_dtype(each.data_type), tuple(each.dims))
    for node in (node for node in graph.node if node.op_type == "Loop"):
        (body,) = subgraphs(node)
        for first, taken, given in zip(node.input[2:], body.input[2:], body.output[1:], strict=False):
            if len({tensors.get(first), Tensor.of("", taken.type), Tensor.of("", given.type)} - {None}) > 1:
                return False
    bodies = (body for node in nested_nodes(graph.node) for body in subgraphs(node))
    return all(output.type.WhichOneof("value") for body in bodies for output in body.output)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    return OnnxFile(model, "the example", 0, {}).inlined if model.functions else model


def opset_of(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)


def _ir_version(opset: int, functions: Sequence[onnx.FunctionProto]) -> int:
    """The lowest that will do, so that old releases of a tool can read the model."""
    least = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    return max(least, 4, *(9 if each.attribute_proto else FIRST_IR_WITH_FUNCTIONS for each in functions))
