"""The part of a TFLite model between chosen tensors, as a model of its own: LiteRT cannot start in the middle."""

import copy
import struct
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphcheck.errors import GraphcheckError
from graphcheck.formats.tflite_reader import OMITTED, Operator, Tensor, TfliteFile, called_subgraphs, listed
from graphcheck.ir import Array, DType

_ALIGNMENT = 16
_DATA_FIELD = 4
_ADD = schema.OperatorCodeT()
_ADD.builtinCode = _ADD.deprecatedBuiltinCode = schema.BuiltinOperator.ADD


def can_shift(tensor: Tensor) -> bool:
    scales = listed(tensor.table.quantization.scale) if tensor.table.quantization else []
    return tensor.dtype is DType.float32 or (tensor.type_name in ("int8", "uint8", "int16") and len(scales) == 1)


def shift_zero(tensor: Tensor) -> int:
    """The code that stands for no shift."""
    return 128 * (tensor.dtype is DType.uint8)


class AlignedBuffer:
    """Packs like the schema's own buffer, but aligned as kernels expect."""

    def __init__(self, data: Array | None) -> None:
        self._buffer = schema.BufferT()
        self._buffer.data = data

    def Pack(self, builder: Any) -> Any:
        if self._buffer.data is not None:
            builder.Prep(_ALIGNMENT, self._buffer.data.size)
        return self._buffer.Pack(builder)


def aligned(file: TfliteFile) -> bytes:
    """The file itself, with misplaced 64-bit constants moved to its end. LiteRT would print a warning for each."""
    model, content = schema.Model.GetRootAs(file.data, 0), None
    wide = (each for each in file.by_index if each.is_dense_constant and each.dtype and each.dtype.numpy.itemsize == 8)
    for buffer in map(model.Buffers, sorted({each.table.buffer for each in wide})):
        field = buffer._tab.Offset(_DATA_FIELD)
        if field and buffer._tab.Vector(field) % 8:
            content = content or bytearray(file.data)
            content += bytes(-(len(content) + 4) % _ALIGNMENT)
            pointer = buffer._tab.Pos + field
            struct.pack_into("<I", content, pointer, len(content) - pointer)
            content += struct.pack("<I", buffer.DataLength()) + buffer.DataAsNumpy().tobytes()
    return bytes(content) if content else file.data


class Part:
    """The readers of a `replaced` tensor see a value given for each run.

    That is an input of the part, or for a constant the content of a buffer, since kernels treat constants specially.
    The readers of a `shifted` tensor see it with an input added.
    """

    def __init__(
        self,
        file: TfliteFile,
        fed: Mapping[str, tuple[int, ...]],
        fetches: Sequence[str],
        forced: Collection[str] = (),
        shifted: Collection[str] = (),
    ) -> None:
        self._file, self._fed, self._replaced = file, fed, {*fed, *forced}
        self._buffers = [AlignedBuffer(None)]
        self._tensors: list[Any] = []
        self._indexes: dict[tuple[str, bool], int] = {}
        self._codes: dict[int | None, int] = {}
        self._sums: dict[str, int] = {}
        self._patched: dict[str, int] = {}
        self.inputs: dict[str, int] = {}
        """The index of each replaced tensor that is an input. Those that nothing reads are absent."""
        operators = file.between(fed, fetches)
        main = schema.SubGraphT()
        main.operators = []
        for operator in operators:
            main.operators.append(self._operator(operator))
            main.operators += [self._shift(each) for each in operator.results if each.name in shifted]
        self.outputs = {name: self._index(file.tensors[name], given=name in fed) for name in fetches}
        main.tensors, main.inputs, main.outputs = self._tensors, list(self.inputs.values()), list(self.outputs.values())
        self._content = self._pack(main, [operator.table for operator in operators])

    def content(self, values: Mapping[str, Array]) -> bytes:
        """The model, with the replaced constants set to these values."""
        if not self._patched:
            return self._content
        content = bytearray(self._content)
        model = schema.Model.GetRootAs(content, 0)
        for name, index in self._patched.items():
            tensor = self._file.tensors[name]
            if values[name].shape != tensor.dims:
                raise GraphcheckError(f"{self._file.label}: the constant {name!r} cannot take another shape")
            stored = tensor.bytes_of(values[name])
            model.Buffers(index).DataAsNumpy()[: stored.size] = stored
        return bytes(content)

    def _with_buffer(self, table: Any) -> Any:
        table = copy.copy(table)
        data = self._file.model.buffers[table.buffer].data if table.buffer else None
        table.buffer = 0 if data is None else len(self._buffers)
        if data is not None:
            self._buffers.append(AlignedBuffer(data))
        return table

    def _index(self, tensor: Tensor, *, given: bool) -> int:
        """A replaced tensor that is also computed is in the part twice: as it is given, and as it is made."""
        name = tensor.name
        if (name, given) in self._indexes:
            return self._indexes[name, given]
        if name in self._file.inputs and not given and tensor.data is None:
            raise GraphcheckError(f"{self._file.label}: no value was given for the input {name!r}")
        index = self._indexes[name, given] = len(self._tensors)
        table = self._with_buffer(tensor.table)
        table.name = f"{name}/unused" if name in self._fed and not given else name
        self._tensors.append(table)
        self._carry_block_scales(table)
        if given and tensor.is_dense_constant and name not in self._fed:
            self._patched[name] = table.buffer
        elif given:
            table.buffer, self.inputs[name] = 0, index
            if self._fed.get(name, tensor.dims) != tensor.dims:
                table.shape, table.shapeSignature = np.array(self._fed[name], np.int32), None
        return index

    def _carry_block_scales(self, table: Any) -> None:
        """They are tensors of their own, which no operator lists."""
        if table.quantization and isinstance(table.quantization.details, schema.BlockwiseQuantizationT):
            table.quantization = copy.copy(table.quantization)
            blocks = table.quantization.details = copy.copy(table.quantization.details)
            blocks.scales, blocks.zeroPoints = (
                self._index(self._file.by_index[index], given=False) if 0 <= index < len(self._file.by_index) else index
                for index in (blocks.scales, blocks.zeroPoints)
            )

    def _recoded(self, table: Any) -> Any:
        """LiteRT refuses a model that so much as lists an op that it lacks, so a part lists only its own."""
        table = copy.copy(table)
        table.opcodeIndex = self._codes.setdefault(table.opcodeIndex, len(self._codes))
        return table

    def _operator(self, operator: Operator) -> Any:
        table = self._recoded(operator.table)
        table.inputs = [
            self._sums.get(each.name) or self._index(each, given=each.name in self._replaced) if each else OMITTED
            for each in operator.operands
        ]
        table.outputs = [self._index(each, given=False) for each in operator.results]
        table.intermediates = [self._index(self._file.by_index[n], given=False) for n in listed(table.intermediates)]
        return table

    def _shift(self, tensor: Tensor) -> Any:
        """With one scale for all three tensors, ADD adds codes exactly."""
        made, by, total = self._index(tensor, given=False), copy.copy(tensor.table), copy.copy(tensor.table)
        if tensor.dtype is not DType.float32:
            by.quantization = copy.copy(by.quantization)
            by.quantization.zeroPoint = [shift_zero(tensor)]
        self.inputs[tensor.name], self._sums[tensor.name] = len(self._tensors), len(self._tensors) + 1
        by.buffer = total.buffer = 0
        self._tensors += [by, total]
        table = schema.OperatorT()
        table.opcodeIndex = self._codes.setdefault(None, len(self._codes))
        table.builtinOptionsType, table.builtinOptions = schema.BuiltinOptions.AddOptions, schema.AddOptionsT()
        table.builtinOptions.potScaleInt16 = False
        table.inputs, table.outputs = [made, self.inputs[tensor.name]], [self._sums[tensor.name]]
        return table

    def _callee(self, subgraph: Any) -> Any:
        subgraph = copy.copy(subgraph)
        subgraph.tensors = [self._with_buffer(table) for table in listed(subgraph.tensors)]
        subgraph.operators = [self._recoded(table) for table in listed(subgraph.operators)]
        return subgraph

    def _pack(self, main: Any, tables: Sequence[Any]) -> bytes:
        source = self._file.model
        called = {index for table in self._file.reachable(tables) for index in called_subgraphs(table)}
        # Calls go by position, so an empty subgraph keeps the place of one that is not called.
        others = [
            self._callee(source.subgraphs[index]) if index in called else _empty_subgraph()
            for index in range(1, max(called, default=0) + 1)
        ]
        model = schema.ModelT()
        model.version, model.subgraphs, model.buffers = source.version, [main, *others], self._buffers
        model.operatorCodes = [_ADD if index is None else source.operatorCodes[index] for index in self._codes]
        return packed(model)


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _empty_subgraph() -> Any:
    subgraph = schema.SubGraphT()
    subgraph.tensors = subgraph.inputs = subgraph.outputs = subgraph.operators = []
    return subgraph
