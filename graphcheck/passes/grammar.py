"""The Graph Transform Tool's pipeline grammar: `name name(key=value, key="a b") ...`."""

import inspect
import re
import types
import typing
from collections.abc import Sequence
from typing import Any

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.passes.registry import Pass
from graphcheck.records import record

_NAME = re.compile(r"\s*(\w+)(\s*\()?", re.ASCII)
_PARAMETER = re.compile(r'[\s,]*(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|([\w\-./]+))', re.ASCII | re.DOTALL)
_CLOSE = re.compile(r"[\s,]*\)")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@record
class Call:
    name: str
    values: dict[str, list[str]]


def parse(text: str) -> list[Call]:
    calls, at, end = [], 0, len(text.rstrip())
    while at < end:
        head = _NAME.match(text, at)
        if not head:
            raise _error(text, at, "the name of a pass (they are separated by spaces)")
        call, at = Call(head[1], {}), head.end()
        if head[2]:
            while parameter := _PARAMETER.match(text, at):
                call.values.setdefault(parameter[1], []).append(parameter[3] or parameter[2])
                at = parameter.end()
            close = _CLOSE.match(text, at)
            if not close:
                raise _error(text, at, f"name=value or ')' in {call.name} (put double quotes around unusual values)")
            at = close.end()
        calls.append(call)
    return calls


def _error(text: str, at: int, expected: str) -> GraphcheckError:
    found = repr(text[at:].strip()[:24]) if text[at:].strip() else "the end"
    return GraphcheckError(f"the transforms cannot be read at character {at + 1}: expected {expected}, found {found}")


def bind(pass_: Pass, values: dict[str, list[str]]) -> dict[str, Any]:
    """Text values as the types that the pass's keyword parameters declare. A Sequence may be given repeatedly."""
    parameters = pass_.parameters
    for name in values.keys() - parameters.keys():
        hint = suggestion(name, [*parameters, "ignore_errors"]) or f"; it takes {', '.join(parameters) or 'none'}"
        raise GraphcheckError(f"{pass_.name} has no parameter {name!r}{hint}")
    for name in pass_.required_parameters:
        if name not in values:
            raise GraphcheckError(f"{pass_.name} needs the parameter {name!r}, as in {pass_.name}({name}=...)")
    return {name: convert(texts, _kind(parameters[name]), f"{pass_.name}: {name}") for name, texts in values.items()}


def _kind(parameter: inspect.Parameter) -> Any:
    kind = parameter.annotation
    if kind is parameter.empty:
        return type(parameter.default) if isinstance(parameter.default, int | float) else str
    return typing.get_args(kind)[0] if typing.get_origin(kind) in (types.UnionType, typing.Union) else kind


def convert(texts: Sequence[str], kind: Any, what: str) -> Any:
    if typing.get_origin(kind) in (Sequence, tuple, list):
        return tuple(convert([text], typing.get_args(kind)[0], what) for text in texts)
    if len(texts) > 1:
        raise GraphcheckError(f"{what} is given {len(texts)} times, but takes one value")
    try:
        return _BOOLEANS[texts[0].lower()] if kind is bool else kind(texts[0])
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}.get(kind, kind.__name__)
        raise GraphcheckError(f"{what} must be {wanted}, not {texts[0]!r}") from None
