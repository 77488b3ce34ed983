"""Reading a folder of data: .npy and .npz files, ONNX's `input_N.pb` and `output_N.pb`, or folders of those."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from graphcheck import deadline, files
from graphcheck.errors import GraphcheckError
from graphcheck.verify.samples.data import ONLY_INPUT, Data, Key, Place, Record
from graphcheck.verify.samples.stored import Spool, Stored
from graphcheck.workflows.array_files import read_arrays

_TENSOR = re.compile(r"(in|out)put_(\d+)\.pb", re.IGNORECASE)
_ARRAYS = (".npy", ".npz")


def read_folder(folder: Path, spool: Spool, *, without: files.PathLike | None = None) -> Data:
    """`without` is a file that may lie there but is no data, as the labels are."""
    skipped = files.identity(without) if without else None

    def held_by(place: Path) -> list[Path]:
        return [each for each in _listed(place) if _is_data(each) and not (skipped and files.identity(each) == skipped)]

    own = held_by(folder)
    inner = {each: held for each in _folders_in(folder) if (held := held_by(each))}
    for each in (each for place in _folders_in(folder) for each in _folders_in(place) if held_by(each)):
        raise GraphcheckError(
            f"{folder} holds data two folders down, in {each.relative_to(folder)}, where it would be passed over; "
            "name a folder of samples, or move that one away"
        )
    if own and inner:
        raise GraphcheckError(
            f"{folder} holds data both in files, such as {own[0].name}, and in folders, such as "
            f"{next(iter(inner)).name}; name one of those, or move the others away"
        )
    if inner:
        return Data([_joined(each, held, spool) for each, held in inner.items()], is_series=True)
    if not own:
        raise GraphcheckError(
            f"{folder} holds no .npy, .npz or input_0.pb files, and no folders of those; save each sample with np.save"
        )
    if any(_TENSOR.fullmatch(each.name) for each in own):
        return Data([_joined(folder, own, spool)])
    records = [Record(_read(each, spool), str(each)) for each in own]
    unnamed = {path.stem: each.arrays.get(ONLY_INPUT) for path, each in zip(own, records, strict=True)}
    by_file: dict[Key, Stored] = {stem: array for stem, array in unnamed.items() if array}
    return Data(records, True, Record(by_file, str(folder)) if len(by_file) == len(own) else None)


def files_in(folder: Path) -> Iterator[Path]:
    """Those that reading it may open."""
    for each in _listed(folder):
        yield from filter(_is_data, _listed(each) if files.expand(each).is_dir() else [each])


def _listed(folder: Path) -> list[Path]:
    """With numbers in the order of their values, and without what editors and archivers hide there."""
    try:
        names = [name for name in os.listdir(files.expand(folder)) if not name.startswith((".", "__"))]
    except OSError as error:
        raise GraphcheckError(f"{folder}: cannot be read: {error.strerror}") from None
    return [folder / name for name in sorted(names, key=_in_natural_order)]


def _folders_in(folder: Path) -> list[Path]:
    return [each for each in _listed(folder) if files.expand(each).is_dir()]


def _in_natural_order(name: str) -> tuple[list[str | int], str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))], name


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in _ARRAYS or bool(_TENSOR.fullmatch(path.name))


def _read(path: Path, spool: Spool) -> dict[Key, Stored]:
    deadline.check("the reader of the data")
    if not (match := _TENSOR.fullmatch(path.name)):
        return read_arrays(path, spool)
    from graphcheck.formats.onnx_tensors import read_tensor

    name, array = read_tensor(path)
    return {Place(int(match[2]), match[1].lower() == "out", name): spool.keep(array)}


def _joined(folder: Path, paths: Sequence[Path], spool: Spool) -> Record:
    """All the files as one sample, in which an .npy file is named after its tensor."""
    arrays: dict[Key, Stored] = {}
    for path in paths:
        for key, array in _read(path, spool).items():
            name = path.stem if key == ONLY_INPUT else key
            if arrays.setdefault(name, array) is not array:
                raise GraphcheckError(f"{folder} holds {name!r} twice, so it is not one sample; name a folder of files")
    return Record(arrays, str(folder))
