"""Reports as JSON. Fields may be added within a version; none is removed or changes its meaning."""

import dataclasses
import json
import math
import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.report.entries import Entry, Report

VERSION = 1


def render(report: Report) -> str:
    document = {"version": VERSION, "status": report.status.value, "entries": _encode(report.entries)}
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def parse(text: str) -> Report:
    """The report that `render` wrote."""
    document = json.loads(text)
    if document["version"] != VERSION:
        raise GraphcheckError(f"the report is of version {document['version']}, and this graphcheck reads {VERSION}")
    return Report(tuple(_decode(entry, Entry) for entry in document["entries"]))


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _encode(getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, np.generic):
        return _encode(value.item())
    # JSON has no infinity or NaN, so they are written as "inf" and "nan".
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _decode(value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _decode(value, arguments[0])
    if origin is tuple:
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return tuple(map(_decode, value, kinds))
    if origin is Mapping:
        return {key: _decode(item, arguments[1]) for key, item in value.items()}
    if isinstance(value, dict):
        fields = _field_types(kind)
        return kind(**{name: _decode(item, fields[name]) for name, item in value.items() if name in fields})
    return kind(value)
