"""What a file holds, told from its content, with the cause and the way out for those that hold no model."""

import io
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias

from graphcheck.errors import GraphcheckError
from graphcheck.formats.sorted_table import MAGIC, Cursor

Format: TypeAlias = Literal["graphdef", "saved_model", "onnx", "tflite"]

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_HEAD_BYTES, _LONGEST_COMMENT = 4096, 2**18
_META_GRAPH_FIELDS = (b"meta_info_def", b"graph_def")
_VARINT, _SIZED = 0, 2
_MOST_LISTED = 8
_KERAS = "which holds no graph; load it in Keras, call model.export(FOLDER) and give that folder"
_PICKLE = (
    "whose loading would run a pickle; load it in a function of your own and give FILE.py:FUNCTION, "
    "or export the model to ONNX"
)
_CHECKPOINT = "a checkpoint, which holds weights but no graph; give its .meta file, or export a SavedModel"
_NOT_MODELS = {
    rb"\Z": "the file is empty; export or download the model again",
    rb"\x89HDF\r\n": f"a Keras or HDF5 file, {_KERAS}",
    rb"PK\x03\x04.{26}(metadata|config)\.json": f"a .keras archive, {_KERAS}",
    rb"PK\x03\x04.{26}[^\0]*(data\.pkl|/data/|/archive_format)|\x80\x02\x8a\x0a": f"a PyTorch file, {_PICKLE}",
    rb"\x80[\x02\x03][c}\]]|\x80[\x04\x05]\x95": f"a Python object, {_PICKLE}",
    rb"PK\x03\x04.{26}[^\0]*\.npy|\x93NUMPY": "NumPy arrays, not a model; give data with --data",
    rb"PK\x03\x04": "a zip archive; unpack it and give the model inside",
    rb"\x1f\x8b": "compressed with gzip; unpack it and give the model inside",
    rb"\xfd7zXZ|BZh[1-9]1AY|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]": "an archive; unpack it and give the model inside",
    rb"\xff\xfe|\xfe\xff|([\t-~]\0){4}|(\0[\t-~]){4}": "UTF-16 text; save it as UTF-8",
    rb"model_checkpoint_path:": _CHECKPOINT,
    rb"\s*<(?i:!doctype|html)": "a web page, not a model; download the raw file",
    rb"ir_version:": "an ONNX model as text; save it in binary form with onnx.save",
    rb".{4}ORTM": "a model in ONNX Runtime's own format; give the .onnx file that it was made from",
    rb'.{4}\0{4}\{"': "a safetensors file, which holds weights but no graph; export the model to ONNX",
}
_FIRST_FIELD_OF_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*(\w+)\s*[:{<]")
_FORMATS_BY_SUFFIX: dict[str, Format] = {".onnx": "onnx", ".tflite": "tflite", ".lite": "tflite"}


def refuse_lfs_pointer(head: bytes, label: str) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise GraphcheckError(f"{label}: a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")


def first_text_field(data: bytes) -> bytes:
    """The name that a text message starts with, or nothing."""
    match = _FIRST_FIELD_OF_TEXT.match(data)
    return match[1] if match else b""


def leading_fields(stream: io.BufferedIOBase) -> list[tuple[int, int]]:
    """The number and wire type of the first few fields of a binary message, found by skipping their contents."""
    stream.seek(0)
    return list(itertools.islice(_fields(stream), 16))


def _fields(stream: io.BufferedIOBase) -> Iterator[tuple[int, int]]:
    position, end = 0, stream.seek(0, 2)
    while position < end:
        stream.seek(position)
        cursor = Cursor(stream.read(20))
        try:
            (number, wire_type), value = divmod(cursor.varint(), 8), cursor.varint()
        except ValueError:
            return
        if wire_type not in (_VARINT, _SIZED):
            return
        yield number, wire_type
        position += cursor.position + (value if wire_type == _SIZED else 0)


def may_be_meta_graph(stream: io.BufferedIOBase) -> bool:
    """Its graph is field 2, after at most one field 1. A GraphDef looks so only if it has a single node."""
    stream.seek(0)
    return (
        first_text_field(stream.read(_LONGEST_COMMENT)) in _META_GRAPH_FIELDS
        or (2, _SIZED) in leading_fields(stream)[:2]
    )


def identify(stream: io.BufferedIOBase, label: str) -> Format:
    """Reads only the ends of the file. A MetaGraph counts as a GraphDef, since it takes parsing to tell them apart."""
    head = stream.read(_HEAD_BYTES)
    refuse_lfs_pointer(head, label)
    stream.seek(max(0, stream.seek(0, 2) - len(MAGIC)))
    if stream.read() == MAGIC or re.search(r"\.data-\d{5}-of-\d{5}$", label):
        raise GraphcheckError(f"{label}: part of {_CHECKPOINT}")
    for start, cause in _NOT_MODELS.items():
        if re.match(start, head, re.DOTALL):
            raise GraphcheckError(f"{label}: {cause}")
    if head[4:8] == b"TFL3":
        return "tflite"
    fields = leading_fields(stream)
    if fields[:1] == [(1, _VARINT)] and (7, _SIZED) in fields:
        return "onnx"
    if fields[:2] == [(1, _VARINT), (2, _SIZED)] and head[1] == 1:
        return "saved_model"
    if first_text_field(head) in (b"saved_model_schema_version", b"meta_graphs"):
        return "saved_model"
    if fields[:2] == [(1, _SIZED)] * 2 or first_text_field(head) == b"node":
        return "graphdef"
    # What is too damaged to recognise goes to the reader that its name suggests, which can say more.
    return _FORMATS_BY_SUFFIX.get(Path(label).suffix.lower(), "graphdef")


def saved_model_file(folder: Path, label: str) -> Path:
    for name in SAVED_MODEL_FILES:
        if (folder / name).is_file():
            return folder / name
    inner = [file.parent for name in SAVED_MODEL_FILES for file in sorted(folder.glob(f"*/{name}"))]
    inner += [file for suffix in (".pb", ".pbtxt", ".meta", *_FORMATS_BY_SUFFIX) for file in folder.glob(f"*{suffix}")]
    if len(inner) > 1:
        hint = f"name one of the models in it: {', '.join(sorted(each.name for each in inner)[:_MOST_LISTED])}"
    elif inner:
        hint = f"did you mean {str(Path(label, inner[0].name))!r}?"
    elif any(folder.glob("*.index")):
        hint = f"it holds {_CHECKPOINT}"
    else:
        hint = "give a SavedModel's folder or a model file"
    raise GraphcheckError(f"{label}: the folder has no saved_model.pb; {hint}")


def missing_file_hint(path: Path) -> str:
    """A checkpoint is named by a prefix that is no file itself."""
    return f"; it names {_CHECKPOINT}" if os.path.isfile(f"{path}.index") else ""
