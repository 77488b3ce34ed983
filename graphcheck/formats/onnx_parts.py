"""The part of an ONNX model between chosen tensors, as a model of its own."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from graphcheck import mapping
from graphcheck.errors import GraphcheckError
from graphcheck.formats.onnx_reader import (
    CARRIERS,
    FIRST_IR_WITH_UNLISTED_INITIALIZERS,
    INT2,
    UINT2,
    OnnxFile,
    Step,
    captured_by,
    nested_nodes,
    subgraphs,
)
from graphcheck.ir import Array
from graphcheck.ir.names import NameSupply

CROSSING = CARRIERS | {TensorProto.BFLOAT16: TensorProto.FLOAT}
"""The element types that ONNX Runtime cannot exchange with NumPy, and those that they cross as."""

CODES: dict[int, tuple[int, int]] = {
    UINT2: (0, 3),
    INT2: (-2, 1),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT16: (0, 2**16 - 1),
    TensorProto.INT16: (-(2**15), 2**15 - 1),
    TensorProto.INT32: (-(2**31), 2**31 - 1),
    TensorProto.FLOAT8E4M3FN: (-448, 448),
    TensorProto.FLOAT8E4M3FNUZ: (-240, 240),
    **dict.fromkeys((TensorProto.FLOAT8E5M2, TensorProto.FLOAT8E5M2FNUZ), (-57344, 57344)),
}
"""The lowest and highest value of each type that may hold codes."""

_SHAPE_OPERAND_SIZE = 1024
_INTEGER_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), ((3, 5),)),
    **dict.fromkeys(("MatMulInteger", "DynamicQuantizeMatMul"), ((1, 3),)),
    "MatMulIntegerToFloat": ((1, 5),),
    "QAttention": ((1, 7),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
}
"""Where each op has its weights and their zero point."""
_UNSIGNED = WeakKeyDictionary[OnnxFile, Mapping[str, Array]]()


def saturating_weights(step: Step, element_types: Mapping[str, int]) -> list[tuple[int, int]]:
    """Signed weights that meet unsigned codes. On x86 without VNNI, ONNX Runtime clips their products to 16 bits."""
    if element_types.get(step.operand(0)) == TensorProto.INT8:
        return []
    pairs = _INTEGER_PRODUCTS.get(step.op, ())
    return [pair for pair in pairs if element_types.get(step.operand(pair[0])) == TensorProto.INT8]


def _as_unsigned(codes: Array) -> Array:
    return np.asarray(codes.astype(np.uint8) ^ 128)


def with_weights(model: ModelProto, mapped: Mapping[str, Array]) -> ModelProto:
    """A copy that holds its `mapped` weights itself."""
    whole = ModelProto()
    whole.CopyFrom(model)
    for tensor in (each for each in whole.graph.initializer if each.name in mapped):
        tensor.raw_data = mapped[tensor.name].tobytes()
    return whole


def _shell(file: OnnxFile) -> ModelProto:
    version = max(file.model.ir_version, FIRST_IR_WITH_UNLISTED_INITIALIZERS)
    model = ModelProto(ir_version=version, opset_import=file.inlined.opset_import, functions=file.inlined.functions)
    model.graph.name = "part"
    return model


def _add_constant(model: ModelProto, name: str, tensor: TensorProto) -> None:
    added = model.graph.initializer.add()
    added.CopyFrom(tensor)
    added.name = name


def skeleton(file: OnnxFile) -> ModelProto:
    """The model with its weights as inputs: enough to infer types and shapes from, and small."""
    model = _shell(file)
    model.graph.input.extend(file.inputs.values())
    for name, tensor in file.constants.items():
        if math.prod(tensor.dims) <= _SHAPE_OPERAND_SIZE and name not in file.mapped:
            _add_constant(model, name, tensor)
        else:
            model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    model.graph.node.extend(step.node for step in file.between((), file.producers))
    return model


def subgraph_file(file: OnnxFile, graph: GraphProto, types: Mapping[str, TypeProto]) -> OnnxFile:
    """It holds the constants that it captures, and takes the other tensors as inputs. `types` fills gaps in its own."""
    model = _shell(file)
    model.graph.CopyFrom(graph)
    model.graph.name = "part"
    for name in captured_by(graph):
        if name in file.constants:
            _add_constant(model, name, file.constants[name])
        else:
            model.graph.input.add(name=name)
    for entry in model.graph.input:
        if not entry.type.WhichOneof("value") and entry.name in types:
            entry.type.CopyFrom(types[entry.name])
    # Runtimes do not hold a subgraph to the shapes that it declares, so many declare wrong ones.
    del model.graph.value_info[:]
    for entry in (*model.graph.input, *model.graph.output):
        if entry.type.HasField("tensor_type"):
            entry.type.tensor_type.ClearField("shape")
    outputs = list({each.name: each for each in model.graph.output}.values())
    del model.graph.output[:]
    model.graph.output.extend(outputs)
    mapped = {name: file.mapped[name] for name in captured_by(graph) if name in file.mapped and name in file.constants}
    return OnnxFile(model, file.label, model.ByteSize() + sum(each.nbytes for each in mapped.values()), mapped)


def inferred_types(file: OnnxFile, infer: Callable[[ModelProto, str], ModelProto]) -> dict[str, TypeProto]:
    """What the file declares, and what ONNX's own inference adds. That stops at a runtime's private ops."""
    try:
        inferred = list(infer(skeleton(file), file.label).graph.value_info)
    except GraphcheckError:
        inferred = []
    interface = (
        each for each in (*file.outputs.values(), *file.inputs.values()) if each.type.tensor_type.HasField("shape")
    )
    declared = [*file.inlined.graph.value_info, *file.outputs.values(), *file.inputs.values(), *inferred, *interface]
    types = {each.name: each.type for each in declared if each.type.WhichOneof("value")}
    return types | {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in file.constants.items()}


def _rename_reads(node: NodeProto, renamed: Mapping[str, str]) -> None:
    for inner in nested_nodes([node]):
        inner.input[:] = [renamed.get(name, name) for name in inner.input]


class Part:
    """`given` has the types of the fed and the forced tensors, and `element_types` those known of any tensor."""

    def __init__(
        self,
        file: OnnxFile,
        fed: Collection[str],
        fetches: Sequence[str],
        given: Mapping[str, TypeProto],
        element_types: Mapping[str, int],
        shifted: Collection[str] = (),
    ) -> None:
        self._file, self._element_types = file, element_types
        self._names = NameSupply(
            {*file.names, *(n for node in nested_nodes(file.inlined.graph.node) for n in node.output)}
        )
        self.model = _shell(file)
        self.mapped: dict[str, Array] = {}
        """As an `OnnxFile` has them."""
        self.inputs: dict[str, str] = {}
        """The graph input that takes each given tensor, or its shift. Those that nothing reads are absent."""
        steps = file.between(fed, fetches)
        read = dict.fromkeys(name for step in steps for name in step.inputs)
        seen_as = {name: name if name in fed else self._names.fresh(f"{name}/forced") for name in given if name in read}
        for name, alias in seen_as.items():
            self.inputs[name] = self._add_input(alias, given[name])
        for name in (name for name in shifted if name in read):
            self.inputs[name], seen_as[name] = self._add_shift(name)
        constant_outputs = dict.fromkeys(name for name in fetches if name in file.constants)
        self._add_stored(name for name in read | constant_outputs if name not in given)
        for step in steps:
            self._add_step(step, fed, seen_as)
        self.outputs = {name: self._add_output(name) for name in fetches}
        """The graph output that gives each fetched tensor."""

    def _cast(self, source: str, target: str, element_type: int) -> None:
        self.model.graph.node.append(helper.make_node("Cast", [source], [target], to=element_type))

    def _add_input(self, name: str, declared: TypeProto) -> str:
        entry = self.model.graph.input.add(name=name, type=declared)
        if (element_type := declared.tensor_type.elem_type) in CROSSING:
            entry.name, entry.type.tensor_type.elem_type = self._names.fresh(f"{name}/wide"), CROSSING[element_type]
            self._cast(entry.name, name, element_type)
        return entry.name

    def _add_shift(self, name: str) -> tuple[str, str]:
        """The input that takes the floats to add to a tensor, and the sum."""
        by, value, total = (self._names.fresh(f"{name}/{role}") for role in ("shift", "wide", "shifted"))
        element_type = self._element_types[name]
        wide = TensorProto.DOUBLE if element_type in (TensorProto.DOUBLE, TensorProto.INT32) else TensorProto.FLOAT
        self.model.graph.input.append(helper.make_tensor_value_info(by, TensorProto.FLOAT, None))
        self._cast(name, value, wide)
        for op, operand in (("Add", by), *zip(("Max", "Min"), CODES.get(element_type, ()), strict=False)):
            operand = operand if isinstance(operand, str) else self._constant("end", np.array(operand, np.float32))
            cast, source, value = self._names.fresh(f"{name}/operand"), value, self._names.fresh(f"{name}/{op}")
            self._cast(operand, cast, wide)
            self.model.graph.node.append(helper.make_node(op, [source, cast], [value]))
        self._cast(value, total, element_type)
        return by, total

    def _add_output(self, name: str) -> str:
        entry = ValueInfoProto(name=name)
        if (element_type := self._element_types.get(name)) in CROSSING:
            entry.name = self._names.fresh(f"{name}/wide")
            self._cast(name, entry.name, CROSSING[element_type])
        self.model.graph.output.append(entry)
        return entry.name

    def _add_stored(self, names: Iterable[str]) -> None:
        file = self._file
        for name in names:
            if name in file.constants:
                _add_constant(self.model, name, file.constants[name])
                self.mapped |= {name: file.mapped[name]} if name in file.mapped else {}
            elif name in file.sparse:
                self.model.graph.sparse_initializer.append(file.sparse[name])
            elif name in file.inputs:
                raise GraphcheckError(f"{file.label}: no value was given for the input {name!r}")

    def _add_step(self, step: Step, fed: Collection[str], seen_as: Mapping[str, str]) -> None:
        node = NodeProto()
        node.CopyFrom(step.node)
        node.name = step.name
        _rename_reads(node, seen_as)
        node.output[:] = [self._names.fresh(f"{name}/unused") if name in fed else name for name in node.output]
        for positions in saturating_weights(step, self._element_types):
            node.input.extend([""] * (max(positions) + 1 - len(node.input)))
            for position in positions:
                node.input[position] = self._unsigned(node.input[position])
        self._add_node(step, node)

    def _constant(self, stem: str, value: Array) -> str:
        name = self._names.fresh(stem)
        self.model.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def _unsigned(self, name: str) -> str:
        """Codes and their zero point stand for the same reals with 128 added to both, and then nothing saturates."""
        stored = np.zeros((), np.int8) if not name else None if name in self.inputs else self._file.value(name)
        if name in self.mapped and stored is not None:
            unsigned = self._names.fresh(f"{name}/unsigned")
            self.model.graph.initializer.add(name=unsigned, data_type=TensorProto.UINT8, dims=stored.shape)
            self.mapped[unsigned] = self._unsigned_weights()[name]
            return unsigned
        if stored is not None:
            return self._constant(f"{name}/unsigned", _as_unsigned(stored))
        wide, shifted, unsigned = (self._names.fresh(f"{name}/{role}") for role in ("wide", "shifted", "unsigned"))
        offset = self._constant("offset", np.array(128, np.int32))
        self._cast(name, wide, TensorProto.INT32)
        self.model.graph.node.append(helper.make_node("Add", [wide, offset], [shifted]))
        self._cast(shifted, unsigned, TensorProto.UINT8)
        return unsigned

    def _unsigned_weights(self) -> Mapping[str, Array]:
        """All the parts of a file share them."""
        file, types = self._file, self._element_types
        if file not in _UNSIGNED:
            names = {step.operand(at) for step in file.steps for pair in saturating_weights(step, types) for at in pair}
            _UNSIGNED[file] = mapping.spilled((n, _as_unsigned(file.mapped[n])) for n in names & file.mapped.keys())
        return _UNSIGNED[file]

    def _add_node(self, step: Step, node: NodeProto) -> None:
        narrow = {
            name for name in (*step.inputs, *step.outputs) if self._element_types.get(name) == TensorProto.BFLOAT16
        }
        if not narrow or step.op == "Cast" or not step.inputs or any(subgraphs(node)):
            self.model.graph.node.append(node)
            return
        # ONNX Runtime has next to no bfloat16 kernels for CPUs, so the node computes in float32 and rounds once.
        for position, name in enumerate(step.node.input):
            if name in narrow:
                source, node.input[position] = node.input[position], self._names.fresh(f"{name}/wide")
                self._cast(source, node.input[position], TensorProto.FLOAT)
        made = list(node.output)
        node.output[:] = [self._names.fresh(f"{name}/wide") if name in narrow else name for name in made]
        self.model.graph.node.append(node)
        for wide, name in zip(node.output, made, strict=True):
            if wide != name:
                self._cast(wide, name, TensorProto.BFLOAT16)
