"""Reading data in whichever form the user has it: a path, arrays, a series of samples, or a function that gives one."""

import os
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from graphcheck import deadline, files, limits
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array
from graphcheck.live.structures import is_tensor
from graphcheck.verify.samples.data import ONLY_INPUT, Data, Key, Place, Record, named_arrays, to_array
from graphcheck.verify.samples.stored import Spool, Stored
from graphcheck.workflows.array_files import read_arrays
from graphcheck.workflows.data_folders import read_folder
from graphcheck.workflows.keys import script_and_name
from graphcheck.workflows.scripts import defined_in, users_code

_END = object()


def load_data(source: Any, *, without: files.PathLike | None = None) -> Data:
    """A generator is read to its end here, once. `without` is a file to pass over in a folder."""
    if isinstance(source, str | os.PathLike):
        return _from_path(os.fspath(source), without)
    if isinstance(source, Mapping):
        return Data.of(source)
    if is_tensor(source) or (isinstance(source, list | tuple) and _is_table(source)):
        return Data([Record({ONLY_INPUT: Stored.of(to_array(source, "the data"))})])
    # TensorFlow's RepresentativeDataset only wraps the function.
    make = getattr(source, "input_gen", source)
    if callable(make) and not isinstance(make, Iterable):
        with users_code("the function that gives the data"):
            made = make()
        return load_data(made)
    return _from_series(source)


def _from_path(path: str, without: files.PathLike | None) -> Data:
    script, name = script_and_name(path)
    if name:
        with defined_in(script, name) as found:
            return load_data(found)
    if files.expand(path).is_dir():
        return read_folder(Path(path), Spool(), without=without)
    if path.lower().endswith(".py"):
        raise GraphcheckError(f"{path}: name the function that gives the data, as in {path}:representative_dataset")
    if path.lower().endswith(".pb"):
        raise GraphcheckError(f"{path}: give the folder that holds input_0.pb, or an .npz or .npy file")
    return Data([Record(read_arrays(path, Spool()), path)])


def _from_series(source: Any) -> Data:
    try:
        items = iter(source)
    except TypeError:
        raise GraphcheckError(
            f"the data is a {type(source).__name__}; give a path, an array, a dict of arrays, or a series of samples"
        ) from None
    keep, records = Stored.of if isinstance(source, list | tuple) else Spool().keep, list[Record]()
    for index in count():
        deadline.check("the reader of the data")
        with users_code(where := f"item {index} of the data"):
            item = next(items, _END)
        if item is _END:
            break
        limits.DATA_ITEMS.check(index + 1, "the data, which may never end,")
        signature, item = _signed(item)
        records.append(Record({key: keep(array) for key, array in _arrays(item, where)}, where, signature))
    if not records:
        spent = "; a generator can be read only once, so give the function that makes it" * (items is source)
        raise GraphcheckError(f"the data holds no samples{spent}")
    return Data(records, is_series=True)


def _signed(item: object) -> tuple[str | None, object]:
    match item:
        case (str(signature), Mapping() as arrays):
            return signature, arrays
    return None, item


def _arrays(item: object, where: str) -> Iterable[tuple[Key, Array]]:
    if isinstance(item, Mapping):
        if not item:
            raise GraphcheckError(f"{where} is empty; give an array for each input")
        return named_arrays(item, where).items()
    if isinstance(item, list | tuple) and any(isinstance(each, Mapping) for each in item):
        raise GraphcheckError(f"{where} holds a dict among other things; give the dict alone, and labels with --labels")
    if isinstance(item, list | tuple) and any(map(is_tensor, item)):
        return [(Place(at), to_array(each, f"{where}: array {at}")) for at, each in enumerate(item)]
    return [(ONLY_INPUT, to_array(item, where))]


def _is_table(rows: list[Any] | tuple[Any, ...]) -> bool:
    """Whether it is one array, written out as nested lists."""

    def shape(value: object) -> tuple[int, ...] | None:
        if not isinstance(value, list | tuple):
            return () if isinstance(value, int | float | complex | str | bytes) else None
        inner = set(map(shape, value))
        return (len(value), *only) if len(inner) == 1 and (only := inner.pop()) is not None else None

    return shape(rows) is not None
