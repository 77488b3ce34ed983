"""The ops that a piece of Python names. A rewrite's are those that it matches or writes, so they are drawn more."""

import re
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType

import onnx

_MOST_OPS, _MOST_OBJECTS, _DEEPEST = 16, 2000, 8
_NAMED_BY_ALL = frozenset({"Constant"})
_LIBRARIES = tuple({sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib")})
_OWN = __name__.partition(".")[0]


Hints = tuple[frozenset[str], ...]
"""The ops at each distance from an object, the nearest first. Those of a shared helper are thus kept apart."""


def ops_named_in(start: object, depth: int = _DEEPEST) -> Hints:
    """In the object and in what it refers to. This only reads, and runs none of the object's code."""
    found, seen, level = [], {id(start): start}, [start]
    for _ in range(depth):
        parts = [part for each in level for part in _parts(each)][:_MOST_OBJECTS]
        found.append(_ops().intersection(word for part in parts if isinstance(part, str) for word in _words(part)))
        fresh = {id(part): part for part in parts if not isinstance(part, str) and id(part) not in seen}
        seen, level = seen | fresh, list(fresh.values())
    return tuple(filter(None, found))


def likeliest(hints: Hints) -> Hints:
    """Sets of ops to draw for, each as often as it is likely to be what a rewrite matches."""
    growing = (frozenset[str]().union(*hints[: count + 1]) for count in range(len(hints)))
    sets = dict.fromkeys(each for pair in zip(growing, hints, strict=True) for each in pair if len(each) <= _MOST_OPS)
    return tuple(each for place, each in enumerate(list(sets)[:6]) for _ in range((3, 3, 1, 1, 1, 1)[place]))


@cache
def _ops() -> frozenset[str]:
    return frozenset(each.name for each in onnx.defs.get_all_schemas() if not each.domain) - _NAMED_BY_ALL


def _words(text: str) -> list[str]:
    """A list of names, but no sentence, since `If` or `Not` may start one."""
    words = re.split(r"[\s,|]+", text.strip()) if len(text) < 200 else []
    return words if all(word[:1].isupper() for word in words) else []


def _parts(thing: object) -> Iterable[object]:
    if isinstance(thing, FunctionType):
        return _of_function(thing) if _is_read(thing.__module__, thing.__code__.co_filename) else ()
    if isinstance(thing, partial):
        return thing.func, *thing.args, *thing.keywords.values()
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if type(thing) in (tuple, list, set, frozenset):
        return list(thing)  # type: ignore[call-overload,no-any-return]
    if type(thing) is dict:
        return *thing, *thing.values()
    if isinstance(thing, type):
        return [each for each in vars(thing).values() if isinstance(each, FunctionType | tuple | set | frozenset | str)]
    if isinstance(thing, ModuleType) or not type(thing).__dictoffset__:
        return ()
    return *object.__getattribute__(thing, "__dict__").values(), type(thing)


def _is_read(module: str | None, file: str) -> bool:
    return (module or "").partition(".")[0] == _OWN or not file.startswith(_LIBRARIES)


def _of_function(function: FunctionType) -> Iterator[object]:
    codes, names = [function.__code__], list[str]()
    for code in codes:
        names += code.co_names
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                codes.append(constant)
            else:
                yield from constant if isinstance(constant, tuple | frozenset) else [constant]
    yield from names
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It is not set yet.
            continue
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if isinstance(value, ModuleType):
            yield from (vars(value)[name] for name in names if name in vars(value))
        else:
            yield value
