"""The keys that a TFLite operator knows, which lie in constants that its `Operation` does not show."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from graphcheck.formats.tflite_reader import Operator, Tensor, TfliteFile
from graphcheck.ir import DType


def keys(file: TfliteFile, operator: Operator) -> list[Any]:
    if operator.op == "HASHTABLE_FIND":
        table = _table_id(file, operator)
        return [key for filled, each in _imports(file) if table in (None, filled) for key in _elements(each)]
    if operator.op == "HASHTABLE_LOOKUP":
        return _elements(operator.operand(1))
    if operator.op in ("EQUAL", "NOT_EQUAL"):
        return [key for each in operator.operands if each and each.dtype is DType.string for key in _elements(each)]
    return []


def _table_id(file: TfliteFile, user: Operator) -> int | None:
    return next((each.attrs.get("tableId", 0) for each in file.operators if user.operand(0) in each.results), None)


def _imports(file: TfliteFile) -> Iterator[tuple[int | None, Tensor | None]]:
    for part in map(file.subgraph, range(len(file.model.subgraphs))):
        yield from (
            (_table_id(part, each), each.operand(1)) for each in part.operators if each.op == "HASHTABLE_IMPORT"
        )


def _elements(tensor: Tensor | None) -> list[Any]:
    if tensor is None or tensor.data is None:
        return []
    if tensor.dtype is not DType.string:
        return [] if tensor.value is None else list(tensor.value.ravel().tolist())
    # A count, then where each string starts and the last one ends, then the bytes.
    data = tensor.data.tobytes()
    header = tensor.data[: len(data) // 4 * 4].view("<u4")
    offsets = header[1 : int(header[0]) + 2].tolist() if header.size else []
    return [data[start:end] for start, end in pairwise(offsets)]
