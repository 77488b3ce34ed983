"""Reading TFLite models, with LiteRT's own schema. What would make LiteRT read out of bounds is found here first."""

import copy
import math
import struct
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphcheck import limits
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.formats import bit_fields
from graphcheck.ir import Array, DType, Shape
from graphcheck.ir.dtypes import OBJECTS
from graphcheck.ir.graph import EntryPoint
from graphcheck.ir.names import NameSupply

OMITTED = -1
"""In place of an optional operand."""


def _names_of(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


_OPS = _names_of(schema.BuiltinOperator)
_TYPES = {code: name.lower() for code, name in _names_of(schema.TensorType).items()}
_ENUMERATED = {
    "padding": _names_of(schema.Padding),
    "fusedActivationFunction": _names_of(schema.ActivationFunctionType),
}
_PACKED = {"int4": (DType.int8, 4), "uint4": (DType.uint8, 4), "int2": (DType.int8, 2)}
_DAMAGE = (struct.error, ValueError, TypeError, IndexError, OverflowError, AttributeError, AssertionError)
_MOST_AXES = 32
_RESOURCE_OPS = ("READ_VARIABLE", "ASSIGN_VARIABLE", "HASHTABLE_")


def listed(vector: Any) -> list[Any]:
    """The schema gives a vector as an array, a list or None."""
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else list(vector)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    table: Any
    data: Array | None
    """The stored bytes of a constant."""

    @property
    def type_name(self) -> str:
        return _TYPES.get(self.table.type, "")

    @property
    def dtype(self) -> DType | None:
        """Codes of fewer than eight bits are held in a byte each."""
        return _PACKED[self.type_name][0] if self.type_name in _PACKED else DType.__members__.get(self.type_name)

    @property
    def bits(self) -> int:
        return (
            _PACKED[self.type_name][1] if self.type_name in _PACKED else 8 * (self.dtype or DType.uint8).numpy.itemsize
        )

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(listed(self.table.shape))

    @property
    def shape(self) -> Shape:
        signature = listed(self.table.shapeSignature)
        return (
            tuple(None if size < 0 else size for size in signature) if len(signature) == len(self.dims) else self.dims
        )

    @property
    def is_dense_constant(self) -> bool:
        return self.data is not None and not self.table.sparsity and self.dtype not in (None, *OBJECTS)

    @cached_property
    def value(self) -> Array | None:
        if self.data is None or self.dtype is None or not self.is_dense_constant:
            return None
        count, bits = math.prod(self.dims), self.bits
        if bits >= 8:
            return self.data[: count * bits // 8].view(self.dtype.numpy).reshape(self.dims)
        return bit_fields.unpack(self.data, bits, self.dtype.numpy)[:count].reshape(self.dims)

    def bytes_of(self, value: Array) -> Array:
        """`value` as this tensor would store it."""
        if self.bits < 8:
            return bit_fields.pack(value.ravel(), self.bits, -(-value.size * self.bits // 8))
        return value.astype((self.dtype or DType.uint8).numpy).ravel().view(np.uint8)


@dataclass(frozen=True, eq=False)
class Operator:
    op: str
    table: Any
    operands: tuple[Tensor | None, ...]
    results: tuple[Tensor, ...]

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """The builtin options, under the schema's names."""
        return {
            name: _ENUMERATED[name].get(value, value) if name in _ENUMERATED else value
            for name, value in _options(self.table).items()
        }

    def operand(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None


def _builtin_name(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return _OPS.get(number, f"op {number}")


def _options(table: Any) -> dict[str, Any]:
    options = table.builtinOptions or table.builtinOptions2
    return {
        name: tuple(value.tolist()) if isinstance(value, np.ndarray) else value
        for name, value in (vars(options) if options else {}).items()
        if value is not None
    }


def called_subgraphs(table: Any) -> list[int]:
    values = (value for name, value in _options(table).items() if "subgraph" in name.lower())
    return [index for value in values for index in (value if isinstance(value, tuple) else (value,))]


def _written(operator: Operator) -> list[Tensor]:
    """A recurrent kernel also overwrites its variable tensors."""
    return [*operator.results, *(each for each in operator.operands if each and each.table.isVariable)]


class TfliteFile:
    def __init__(self, data: bytes, label: str, signature: str | None = None) -> None:
        self.data, self.label = data, label
        try:
            self.model = schema.ModelT.InitFromPackedBuf(data, 0)
            self._attach_outside_buffers()
            damage = next(self._damage(), None)
        except _DAMAGE:
            damage = "its tables cannot be read"
        if damage:
            raise GraphcheckError(f"{label}: a truncated or damaged TFLite model ({damage}); convert it again")
        chosen = self._signature(signature)
        self._index(chosen.subgraphIndex if chosen else 0, chosen)
        self.entry_point = chosen and self._entry_point(chosen)
        self.signatures = tuple(_text(each.signatureKey) for each in listed(self.model.signatureDefs))

    def _entry_point(self, chosen: Any) -> EntryPoint:
        inputs, outputs = (
            {_text(entry.name): self.by_index[entry.tensorIndex].name for entry in listed(side)}
            for side in (chosen.inputs, chosen.outputs)
        )
        return EntryPoint(_text(chosen.signatureKey), inputs, outputs)

    def subgraph(self, index: int) -> "TfliteFile":
        """The same file, entered at another subgraph."""
        other = copy.copy(self)
        other._index(index, None)
        return other

    def _index(self, entry: int, signature: Any) -> None:
        self.entry, subgraph = entry, self.model.subgraphs[entry]
        self.by_index = self._tensors(subgraph)
        self.tensors = {tensor.name: tensor for tensor in self.by_index}
        inputs, outputs = (
            [self.by_index[n].name for n in listed(side)] for side in (subgraph.inputs, subgraph.outputs)
        )
        self.ends = inputs, outputs
        """By position, so one tensor may stand twice."""
        self.inputs, self.outputs = (tuple(dict.fromkeys(side)) for side in self.ends)
        entries = [*listed(signature.inputs), *listed(signature.outputs)] if signature else []
        self.aliases = {_text(entry.name): self.by_index[entry.tensorIndex].name for entry in entries}
        """The signature's names for the inputs and outputs."""
        self.operators = [self._operator(table) for table in listed(subgraph.operators)]

    def _attach_outside_buffers(self) -> None:
        """A large model keeps its weights after the flatbuffer."""
        for buffer in listed(self.model.buffers):
            if buffer.offset > 1:
                buffer.data = np.frombuffer(self.data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0

    def _signature(self, key: str | None) -> Any:
        signatures = {_text(each.signatureKey): each for each in listed(self.model.signatureDefs)}
        if key is None or not signatures:
            return signatures.get("serving_default") or next(iter(signatures.values()), None)
        if key not in signatures:
            raise GraphcheckError(f"{self.label} has no signature {key!r}{suggestion(key, signatures)}")
        return signatures[key]

    def _tensors(self, subgraph: Any) -> list[Tensor]:
        """Names in a file may be empty or repeated. The inputs and outputs get the first claim on theirs."""
        tables, supply, names = listed(subgraph.tensors), NameSupply(()), {}
        for index in dict.fromkeys([*listed(subgraph.inputs), *listed(subgraph.outputs), *range(len(tables))]):
            names[index] = supply.fresh(_text(tables[index].name) or f"tensor_{index}")
        return [Tensor(names[index], table, self._stored(table)) for index, table in enumerate(tables)]

    def _stored(self, table: Any) -> Array | None:
        data: Array | None = self.model.buffers[table.buffer].data if table.buffer else None
        return data if data is not None and data.size and not table.isVariable else None

    def op_name(self, table: Any) -> str:
        """A custom op goes by its own name."""
        code = self.model.operatorCodes[table.opcodeIndex]
        return _text(code.customCode) if self.is_custom(table) else _builtin_name(code)

    def is_custom(self, table: Any) -> bool:
        return _builtin_name(self.model.operatorCodes[table.opcodeIndex]) == "CUSTOM"

    def _operator(self, table: Any) -> Operator:
        operands = tuple(None if index == OMITTED else self.by_index[index] for index in listed(table.inputs))
        return Operator(self.op_name(table), table, operands, tuple(self.by_index[n] for n in listed(table.outputs)))

    def reachable(self, tables: Iterable[Any]) -> Iterator[Any]:
        """These operators, and those of the subgraphs that they call."""
        pending, entered = list(tables), set[int]()
        while pending:
            table = pending.pop()
            yield table
            for index in set(called_subgraphs(table)) - entered:
                entered.add(index)
                pending += listed(self.model.subgraphs[index].operators)

    def between(self, fed: Collection[str], wanted: Collection[str]) -> list[Operator]:
        """The operators that the wanted tensors need, with those that set up or write the resources that they use."""
        kept = self._needed(fed, wanted, ())
        users = [operator for operator in kept if self.uses_resources(operator)]
        if not users:
            return kept
        # A write after the last read only matters to the next step, and may need any of the model's inputs.
        return self._needed(fed, wanted, self.effects_before(None if set(self.inputs) <= set(fed) else users[-1]))

    def _needed(self, fed: Collection[str], wanted: Iterable[str], effects: Collection[Operator]) -> list[Operator]:
        needed, kept = set(wanted), []
        for operator in reversed(self.operators):
            if operator in effects or any(each.name in needed and each.name not in fed for each in _written(operator)):
                kept.append(operator)
                needed.update(each.name for each in operator.operands if each)
        return kept[::-1]

    def uses_resources(self, operator: Operator) -> bool:
        return any(self.op_name(table).startswith(_RESOURCE_OPS) for table in self.reachable([operator.table]))

    def state_writers_before(self, operator: Operator) -> list[Operator]:
        """The operators that have a hand, earlier in the same run, in the variable tensors that this one reads."""
        state = {each.name for each in operator.operands if each and each.table.isVariable}
        earlier = takewhile(lambda each: each is not operator, self.operators) if state else ()
        return [each for each in earlier if any(tensor.name in state for tensor in _written(each))]

    def effects_before(self, last: Operator | None) -> list[Operator]:
        """The operators that run for what they do to resources, whether or not anything reads their results."""
        earlier = takewhile(lambda each: each is not last, self.operators)
        return [each for each in earlier if not each.results or (called_subgraphs(each.table) and self.assigns(each))]

    def assigns(self, operator: Operator) -> bool:
        return any(self.op_name(table) == "ASSIGN_VARIABLE" for table in self.reachable([operator.table]))

    def _damage(self) -> Iterator[str]:
        subgraphs = listed(self.model.subgraphs)
        if not subgraphs or not listed(subgraphs[0].outputs):
            yield "it has no outputs"
        for signature in listed(self.model.signatureDefs):
            count = len(subgraphs[signature.subgraphIndex].tensors)
            if any(each.tensorIndex >= count for each in (*listed(signature.inputs), *listed(signature.outputs))):
                yield "a signature names a tensor that does not exist"
        for subgraph in subgraphs:
            tensors = range(len(listed(subgraph.tensors)))
            for table in listed(subgraph.tensors):
                tensor = Tensor(_text(table.name), table, self._stored(table))
                yield from (f"the tensor {tensor.name!r} {fault}" for fault in self._tensor_damage(tensor))
            used = [*listed(subgraph.inputs), *listed(subgraph.outputs)]
            for table in listed(subgraph.operators):
                used += [index for index in (*listed(table.inputs), *listed(table.intermediates)) if index != OMITTED]
                used += listed(table.outputs)
                if table.opcodeIndex >= len(self.model.operatorCodes):
                    yield "an operator has no op"
                if any(not 0 < index < len(subgraphs) for index in called_subgraphs(table)):
                    yield "an operator calls a subgraph that does not exist"
            if any(index not in tensors for index in used):
                yield "it uses a tensor that does not exist"

    def _tensor_damage(self, tensor: Tensor) -> Iterator[str]:
        if not tensor.type_name or min(tensor.dims, default=0) < 0 or len(tensor.dims) > _MOST_AXES:
            yield "has no valid type and shape"
        size = -(-math.prod(tensor.dims) * tensor.bits // 8)
        limits.TENSOR_BYTES.check(size, f"{self.label}: the tensor {tensor.name!r}")
        if tensor.is_dense_constant and tensor.data is not None and tensor.data.size < size:
            yield f"needs {size} bytes but holds {tensor.data.size}"
