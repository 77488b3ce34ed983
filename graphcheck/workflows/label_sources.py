"""Reading labels: from a file, from arrays, or out of the data itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphcheck import files
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.ir import Array
from graphcheck.verify.samples.data import ONLY_INPUT, Data, Key, Record, to_array
from graphcheck.verify.samples.stored import Spool, Stored
from graphcheck.workflows.array_files import read_arrays
from graphcheck.workflows.keys import LABEL_FILES, is_label_file


def load_labels(source: Any, data: Data) -> tuple[Data, Data]:
    """The labels, and the data without them."""
    if not data:
        raise GraphcheckError("labels need the inputs that they belong to; give --data as well")
    if isinstance(source, str):
        return (_from_file(source), data) if is_label_file(source) else _out_of(data, source)
    if isinstance(source, Mapping):
        named: dict[Key, Stored] = {str(key): _joined(each) for key, each in source.items()}
        return Data([Record(named or {ONLY_INPUT: _joined([])}, "labels")]), data
    return Data([Record({ONLY_INPUT: _joined(source)}, "labels")]), data


def _joined(source: Any) -> Stored:
    """A list may hold the labels of batches of different sizes."""
    parts = [source] if hasattr(source, "__array__") else list(source) if hasattr(source, "__iter__") else [source]
    arrays = [np.atleast_1d(to_array(each, "a label")) for each in parts]
    if len({each.shape for each in arrays}) == 1:
        return Stored.of(arrays[0] if len(arrays) == 1 else np.stack(arrays))
    if len({each.shape[1:] for each in arrays}) == 1:
        return Stored.of(np.concatenate(arrays))
    return Stored.of(np.concatenate([each.ravel() for each in arrays] or [np.zeros(0)]))


def _from_file(path: str) -> Data:
    if not path.lower().endswith((".npy", ".npz")):
        return Data([Record({ONLY_INPUT: Stored.of(_numbers(path))}, path)])
    arrays = read_arrays(path, Spool())
    return Data([Record({ONLY_INPUT: arrays["arr_0"]} if list(arrays) == ["arr_0"] else arrays, path)])


def _numbers(path: str) -> Array:
    def each_line() -> Iterator[int]:
        for number, line in enumerate(files.read_text(path).splitlines(), 1):
            try:
                # np.savetxt writes 3 as 3.000000000000000000e+00, and a spreadsheet may add quotes and empty cells.
                if (word := line.rstrip(",; \t").strip('" ')) and not (value := float(word)).is_integer():
                    raise ValueError
            except ValueError:
                raise GraphcheckError(
                    f"{path}: line {number} is {line[:40]!r}; give one class number on each line, and nothing else"
                ) from None
            yield from [int(value)] if word else ()

    return np.array(list(each_line()), np.float64)


def _out_of(data: Data, key: str) -> tuple[Data, Data]:
    def without(record: Record) -> Record:
        return record._replace(arrays={name: array for name, array in record.arrays.items() if name != key})

    if data.by_file and (array := data.by_file.arrays.get(key)):
        others = [record for record in data.records if record.arrays[ONLY_INPUT] is not array]
        labels = [Record({ONLY_INPUT: array}, f"{data.by_file.where}: {key!r}")]
        rest = replace(data, records=others, by_file=without(data.by_file))
    else:
        for record in (each for each in data.records if key not in each.arrays):
            hint = suggestion(key, map(str, record.arrays)) or f"; name one of its keys, or a {LABEL_FILES} file"
            raise GraphcheckError(f"{record.where} holds no {key!r} to take the labels from{hint}")
        labels = [Record({ONLY_INPUT: each.arrays[key]}, repr(key), each.signature) for each in data.records]
        rest = replace(data, records=list(map(without, data.records)))
    if not (rest and all(record.arrays for record in rest.records)):
        raise GraphcheckError(f"the data holds nothing but the labels {key!r}; add the inputs")
    return Data(labels), rest
