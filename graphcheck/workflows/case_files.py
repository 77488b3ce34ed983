"""Case files: `*.graphcheck.toml`, each naming a model and what it must keep being equivalent to."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphcheck import files
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.records import record
from graphcheck.report.plain import printable
from graphcheck.workflows.keys import CASE_SUFFIX, KEYS, Reader, is_label_file, number, read_value, text
from graphcheck.workflows.sources import Sources

VERSION = 1


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _pipeline(value: Any) -> str:
    return " ".join(map(text, value if isinstance(value, list) and value else [value]))


def _reason(value: Any) -> str:
    try:
        return text(value)
    except ValueError:
        raise ValueError("a reason, in quotes") from None


_READERS: Mapping[str, Reader] = {
    "version": number(int, 1),
    "model": text,
    "against": text,
    "transforms": _pipeline,
    "known_difference": _reason,
    "baseline": _boolean,
    **{name: key.read for name, key in KEYS.items() if name != "reproducer"},
    "data": text,
    "example": text,
    "labels": text,
}


def _paths_in(values: Mapping[str, Any]) -> list[str]:
    labels = ["labels"] * is_label_file(values.get("labels"))
    return [key for key in ("model", "against", "data", "example", *labels) if key in values]


@record
class Case:
    path: Path
    model: str
    against: str | None
    transforms: str | None
    known_difference: str | None
    has_baseline: bool
    values: Mapping[str, Any]
    """For `Settings`."""

    @property
    def name(self) -> str:
        return self.path.name[: -len(CASE_SUFFIX)]

    @property
    def baseline_path(self) -> Path:
        return self.path.with_name(f"{self.name}.baseline.json")

    @property
    def sources(self) -> Sources:
        others = self.path, self.baseline_path if self.has_baseline else None
        return Sources((self.model, self.against), others, self.transforms, self.values)


def read_case(path: Path) -> Case:
    """Paths in the file are relative to it. Those of the `Case` are as they would be typed here."""
    label = nearby(path)
    try:
        document = tomllib.loads(files.read_text(label))
    except (ValueError, RecursionError) as error:
        raise GraphcheckError(f"{label}: not valid TOML: {error}") from None
    values = _checked(document, label)
    for written in (values[key] for key in _paths_in(values) if key != "reproducer"):
        if os.path.exists(files.expand(written)) and not os.path.exists(path.parent / files.expand(written)):
            meant = Path(os.path.relpath(written, path.parent)).as_posix()
            raise GraphcheckError(f"{label}: paths are relative to the case file, so for {written!r} write {meant!r}")
    values |= {key: nearby(path.parent / files.expand(values[key])) for key in _paths_in(values)}
    known = values.get("known_difference")
    return Case(
        path,
        values["model"],
        values.get("against"),
        values.get("transforms"),
        known,
        values.get("baseline", known is None),
        {name: value for name, value in values.items() if name in KEYS},
    )


def _checked(document: Mapping[str, Any], label: str) -> dict[str, Any]:
    if document.get("version", VERSION) != VERSION:
        raise GraphcheckError(
            f"{label}: the case is of version {document['version']!r}; this graphcheck reads version = {VERSION}"
        )
    for key in document:
        if key not in _READERS:
            hint = suggestion(key, _READERS) or f"; the keys are {', '.join(_READERS)}"
            raise GraphcheckError(f"{label}: there is no key {key!r}{hint}")
    values = {key: read_value(_READERS[key], value, f"{label}: {key}") for key, value in document.items()}
    if "model" not in values:
        raise GraphcheckError(f'{label}: a case needs a model, as in model = "model.pb"')
    if "against" in values and "transforms" in values:
        raise GraphcheckError(f"{label}: a case has either `against` or `transforms`; make it two cases")
    if "known_difference" in values and values.get("baseline"):
        raise GraphcheckError(f"{label}: a known difference has no baseline; remove one of the two keys")
    return values


def nearby(path: Path) -> str:
    """The path from the working directory if it lies below that, for messages and commands that are easy to read."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def write_case(path: files.PathLike, model: files.PathLike, *, comment: str = "", **keys: Any) -> Path:
    """Write a case file with these keys, leaving out those that are None. Paths are made relative to the file."""
    target = files.expand(path)
    if not target.name.endswith(CASE_SUFFIX):
        raise GraphcheckError(f"{path}: a case file's name must end in {CASE_SUFFIX}")
    given = {key: value for key, value in {"version": VERSION, "model": model, **keys}.items() if value is not None}
    values = _checked(given, str(path))
    values |= {key: Path(os.path.relpath(values[key], target.parent)).as_posix() for key in _paths_in(values)}
    lines = [f"# {printable(line)}".rstrip() for line in comment.splitlines()]
    files.write_file(target, "\n".join([*lines, *(f"{key} = {_toml(value)}" for key, value in values.items()), ""]))
    return target


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(item)}' for key, item in value.items())} }}"
    # JSON's strings, numbers and lists are TOML's too, except that TOML has no raw DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
