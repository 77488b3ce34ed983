"""A SavedModel's assets/ folder. Only vocabularies are read from it, and only from inside the model's folder."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphcheck import files
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.formats.file_kinds import refuse_lfs_pointer
from graphcheck.ir import Array, DType, Node
from graphcheck.records import record

_LINE_NUMBER, _WHOLE_LINE = -1, -2


@record
class Assets:
    folder: Path
    filenames: Mapping[str, str]
    """By the name of the node that TensorFlow's loader feeds the path to."""

    def path_fed_to(self, node: str) -> str | None:
        return f"assets/{self.filenames[node]}" if node in self.filenames else None

    def vocabulary(self, path: Array, initializer: Node, table: Node) -> list[Array]:
        """The keys and values that an InitializeTableFromTextFile node would read."""
        file = self._inside(np.asarray(path, bytes).item().decode(errors="surrogateescape"), initializer)
        data = files.read_bytes(file)
        refuse_lfs_pointer(data, str(file))
        lines = data.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
        if initializer["vocab_size"] >= 0:
            lines = lines[: initializer["vocab_size"]]
        try:
            return [_column(lines, initializer, role, DType.of(table[f"{role}_dtype"])) for role in ("key", "value")]
        except (ValueError, IndexError, OverflowError, TypeError):
            raise InvalidModelError(f"{file}: a line does not fit the table {table.name!r}") from None

    def _inside(self, path: str, reader: Node) -> Path:
        file = self.folder / path
        if not file.resolve().is_relative_to(self.folder.resolve()):
            raise GraphcheckError(
                f"{self.folder}: node {reader.name!r} reads {path!r}, which is outside the model's folder; "
                "export the model with that file as an asset"
            )
        return file


def _column(lines: list[bytes], initializer: Node, role: str, dtype: DType) -> Array:
    index = initializer[f"{role}_index"]
    if index == _LINE_NUMBER:
        return np.arange(initializer["offset"], initializer["offset"] + len(lines), dtype=dtype.numpy)
    cells = lines if index == _WHOLE_LINE else [line.split(initializer["delimiter"].encode())[index] for line in lines]
    return np.array(cells, object) if dtype is DType.string else np.array(cells).astype(dtype.numpy)
