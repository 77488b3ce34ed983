"""A subgraph of a TFLite file, filled in an operator at a time. Tensors go by their names in the graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers.flexbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphcheck.errors import UnsupportedError
from graphcheck.formats.tflite_writer.tables import File, table
from graphcheck.formats.tflite_writer.versions import version_of
from graphcheck.ir import Array, DType, Graph, Literal, execution_order
from graphcheck.ir.names import NameSupply
from graphcheck.ops.static import Static

_OMITTED = -1
_STORABLE = frozenset(DType[name] for name in ["float32", "int8", "int16", "int32", "int64", "uint8", "bool"])
_FLOAT_KERNELS = """
    AVERAGE_POOL_2D BATCH_MATMUL CONV_3D MAX_POOL_2D RELU RELU6 RESIZE_NEAREST_NEIGHBOR ROUND SQUARE
"""
_NARROW_KERNELS = """
    ABS ADD_N ARG_MAX ARG_MIN DIV FLOOR_DIV POW SEGMENT_SUM SIGN SQUARED_DIFFERENCE UNPACK
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM
"""
_NO_KERNEL = {
    DType.int32: frozenset(_FLOAT_KERNELS.split()),
    DType.int64: frozenset((_FLOAT_KERNELS + _NARROW_KERNELS).split()),
    DType.bool: frozenset({"DEPTH_TO_SPACE", "PACK", "REVERSE_SEQUENCE", "SPACE_TO_DEPTH", "SPLIT_V"}),
}
"""By the type of the first operand, the builtins that TensorFlow can run on it and LiteRT cannot."""

_ENUMERATIONS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "weightsFormat": schema.FullyConnectedOptionsWeightsFormat,
    "kernelType": schema.LSTMKernelType,
}


def _type_code(dtype: DType | None) -> int:
    if dtype is None or dtype not in _STORABLE:
        raise UnsupportedError(f"on {dtype or 'an unknown type'}")
    return int(getattr(schema.TensorType, dtype.name.upper()))


def _field(name: str, value: Any) -> Any:
    if isinstance(value, DType):
        return _type_code(value)
    return getattr(_ENUMERATIONS[name], value) if isinstance(value, str) else value


def _same_grid(a: Any, b: Any) -> bool:
    same_axis = a.scale.size == 1 or a.quantizedDimension == b.quantizedDimension
    return same_axis and np.array_equal(a.scale, b.scale) and np.array_equal(a.zeroPoint, b.zeroPoint)


class Subgraph:
    """`statics` leave free sizes open. `examples` fill them in, for the shapes that the model starts with."""

    def __init__(self, graph: Graph, statics: Mapping[str, Static], examples: Mapping[str, Static], file: File) -> None:
        self._file = file
        self._statics, self._examples = dict(statics), examples
        self._names = NameSupply(graph.nodes)
        self._constants = {node.name: node.literal for node in graph if node.literal and node.name not in graph.inputs}
        running = execution_order(graph, graph.outputs, graph.inputs)
        self._needed = {*graph.outputs, *(tensor for node in running for tensor in node.inputs)}
        self._same_as: dict[str, str] = {}
        self._indices: dict[str, int] = {}
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._kinds: list[tuple[str, str]] = []
        """The builtin and the custom name of each operator."""

    def _fresh(self, stem: str) -> str:
        return self._names.fresh(stem.replace(":", "_"))

    # What entries ask

    def static(self, tensor: str) -> Static:
        return self._statics[tensor]

    def value(self, tensor: str, what: str) -> Array:
        if (value := self._statics[tensor].value) is None:
            raise UnsupportedError(f"with {what} that is not constant")
        return value

    def is_needed(self, tensor: str) -> bool:
        return tensor in self._needed

    def is_state(self, tensor: str) -> bool:
        return bool(self._tensors[self.index(tensor)].isVariable)

    # What entries add

    def scratch(self, stem: str, dtype: DType, shape: Sequence[int | None] | None) -> str:
        """A tensor that the graph does not have."""
        name = self._fresh(stem)
        self._statics[name] = Static(dtype, None if shape is None else tuple(shape))
        return name

    def constant(self, stem: str, value: object, dtype: DType | None = None) -> str:
        name, literal = self._fresh(stem), Literal.of(value, dtype)
        self._constants[name], self._statics[name] = literal, Static.of(literal.array, literal.dtype)
        return name

    def state(self, stem: str, like: str) -> str:
        """A variable tensor: it starts at zero, and keeps from one run to the next what its operator writes."""
        name = self._names.fresh(stem)
        self._statics[name] = Static(self._statics[like].dtype, self._statics[like].shape)
        self._examples = {**self._examples, name: self._examples.get(like, self._statics[name])}
        self._tensors[self.index(name)].isVariable = True
        return name

    def as_int32(self, tensor: str) -> str:
        static = self._statics[tensor]
        if static.dtype is DType.int32:
            return tensor
        if static.value is not None:
            return self.constant(tensor, static.value.clip(-(2**31), 2**31 - 1), DType.int32)
        narrowed = self.scratch(tensor, DType.int32, static.shape)
        self.emit("CAST", [tensor], [narrowed])
        return narrowed

    def alias(self, tensor: str, source: str) -> None:
        """`tensor` needs no operator, because it is `source`."""
        self._same_as[tensor] = self._same_as.get(source, source)

    def quantized(self, tensor: str, scale: Array | float, zero_point: Array | float, axis: int | None = 0) -> None:
        """A tensor has one grid in the file, so every operator that uses it has to state the same one."""
        scales = np.ravel(scale).astype(np.float32)
        zero_points = np.full(scales.size, zero_point, np.int64)
        stored, grid = self._tensors[self.index(tensor)], self._file.quantization(scales, zero_points, axis or 0)
        if stored.quantization and not _same_grid(stored.quantization, grid):
            raise UnsupportedError(f"with a second scale or zero point for the tensor {stored.name!r}")
        stored.quantization = grid

    def emit(
        self,
        builtin: str,
        inputs: Sequence[str | None],
        outputs: Sequence[str],
        options: str = "",
        **fields: Any,
    ) -> None:
        """Names are the schema's. An input of None is omitted, and an enumerated field is given as its name."""
        dtype = self._statics[inputs[0]].dtype if inputs and inputs[0] else None
        if dtype and builtin in _NO_KERNEL.get(dtype, ()):
            raise UnsupportedError(f"on {dtype}")
        operator = self._operator((builtin, ""), inputs, outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = table(options, **{name: _field(name, each) for name, each in fields.items()})

    def intermediates(self, tensors: Sequence[str]) -> None:
        """Of the last operator: tensors that only tell its kernel the grids of what it computes inside."""
        self._operators[-1].intermediates = [self.index(tensor) for tensor in tensors]

    def emit_custom(self, name: str, inputs: Sequence[str], outputs: Sequence[str], **options: int) -> None:
        packed = flatbuffers.flexbuffers.Dumps(options)
        self._operator(("CUSTOM", name), inputs, outputs).customOptions = np.frombuffer(packed, np.uint8)

    def _operator(self, kind: tuple[str, str], inputs: Sequence[str | None], outputs: Sequence[str]) -> Any:
        operator = table(
            "Operator",
            inputs=[_OMITTED if tensor is None else self.index(tensor) for tensor in inputs],
            outputs=[self.index(tensor) for tensor in outputs],
        )
        self._operators.append(operator)
        self._kinds.append(kind)
        return operator

    def index(self, tensor: str) -> int:
        tensor = self._same_as.get(tensor, tensor)
        if tensor not in self._indices:
            self._tensors.append(self._tensor(tensor))
            self._indices[tensor] = len(self._indices)
        return self._indices[tensor]

    def _tensor(self, name: str) -> Any:
        static, literal = self._statics[name], self._constants.get(name)
        made = table("Tensor", name=name, type=_type_code(static.dtype), hasRank=static.shape is not None)
        made.shape = [1 if size is None else size for size in self._examples.get(name, static).shape or ()]
        if static.shape and None in static.shape and len(static.shape) == len(made.shape):
            made.shapeSignature = [-1 if size is None else size for size in static.shape]
        if literal:
            made.buffer = self._file.buffer(literal.array.tobytes())
        return made

    # The whole

    def _output(self, name: str, taken: Sequence[int]) -> int:
        """An output that is another tensor under a second name renames it, or copies it if it must keep its own."""
        source = self._same_as.get(name, name)
        index = self.index(source)
        if source in self._constants or (index in taken and source != name):
            made = self.scratch(name, self.static(name).dtype or DType.float32, self.static(name).shape)
            self.emit("RESHAPE", [source, self._shape_of(source)], [made])
            self._tensors[index].name = self._fresh(name) if source == name else self._tensors[index].name
            self._tensors[self.index(made)].quantization = self._tensors[index].quantization
            index = self.index(made)
        self._tensors[index].name = name
        return index

    def _shape_of(self, tensor: str) -> str:
        dims = self.static(tensor).shape
        if dims is not None and None not in dims:
            return self.constant(f"{tensor}/shape", dims, DType.int32)
        shape = self.scratch(f"{tensor}/shape", DType.int32, [len(dims) if dims else None])
        self.emit("SHAPE", [tensor], [shape], "ShapeOptions", outType=DType.int32)
        return shape

    def finish(self, name: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> dict[str, int]:
        """Adds it to the file, with these names for its inputs and outputs. Gives the index of each."""
        fed = {tensor: self.index(tensor) for tensor in inputs}
        taken = [*fed.values(), *(self.index(tensor) for tensor in outputs if tensor not in self._same_as)]
        fetched: dict[str, int] = {}
        for tensor in outputs:
            fetched[tensor] = self._output(tensor, [*taken, *fetched.values()])
        ends = fed | fetched
        for tensor, spelt in {**inputs, **outputs}.items():
            self._tensors[ends[tensor]].name = spelt
        for operator, (builtin, custom) in zip(self._operators, self._kinds, strict=True):
            operator.opcodeIndex = self._file.code(builtin, custom, version_of(builtin, operator, self._tensors))
        sides = {"inputs": list(fed.values()), "outputs": list(fetched.values())}
        self._file.subgraphs.append(
            table("SubGraph", name=name, tensors=self._tensors, operators=self._operators, **sides)
        )
        return ends
