"""Frozen dataclasses that are quick to define.

`dataclass` compiles each method of each class, which was a fifth of the time that a small comparison takes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Record = TypeVar("_Record")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: type[_Record]) -> type[_Record]:
    """The same as `dataclass(frozen=True)`."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or one is made from its signature.
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    compared = _reader([each.name for each in fields(made) if each.compare])
    hashed = _reader([each.name for each in fields(made) if (each.compare if each.hash is None else each.hash)])

    def equals(self: object, other: object) -> Any:
        return compared(self) == compared(other) if other.__class__ is self.__class__ else NotImplemented

    for name, method in (("__eq__", equals), ("__hash__", lambda self: hash(hashed(self))), ("__repr__", _written)):
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _reader(names: list[str]) -> Callable[[object], tuple[object, ...]]:
    return attrgetter(*names) if len(names) > 1 else lambda self: tuple(getattr(self, name) for name in names)


def _written(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
