"""The op registry. An op is a NumPy function: tensors are positional, attributes are keywords."""

import enum
import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from graphcheck.ir import Attrs
from graphcheck.ir.signatures import declare_on_demand, is_tensorflow_op, signature_of
from graphcheck.records import record

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_COMMONEST = """
    sources elementwise activation products shapes convolution normalization reduction joining slicing conversion
"""


class Trait(enum.Enum):
    ELEMENTWISE = enum.auto()
    """Each output element depends only on the same element of the (broadcast) inputs."""
    MOVES = enum.auto()
    """Output elements are copies of elements of the operands of type `T` or `Tparams`."""
    PASSES_THROUGH = enum.auto()
    """Output 0 is input 0."""
    GROWS = enum.auto()
    """The output can be far larger than the inputs, so its size is checked against the limit before it runs."""
    RANDOM = enum.auto()
    OPAQUE = enum.auto()
    """Never evaluated ahead of time, though TensorFlow does not call it stateful."""
    TAKES_REFERENCE = enum.auto()
    """Input 0 may be a variable itself, where any other op is handed the variable's value."""

    __hash__ = object.__hash__  # As for DType.


ELEMENTWISE, MOVES, PASSES_THROUGH, GROWS, RANDOM, OPAQUE, TAKES_REFERENCE = Trait


class Refusal(ValueError):
    """TensorFlow would refuse these inputs or attributes."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


@record
class Keyworded:
    """A function that is handed only the attributes that it names."""

    function: Callable[..., Any]

    @cached_property
    def keywords(self) -> frozenset[str] | None:
        """None if it takes them all. Read on first use, because a graph has few of the ops that are registered."""
        parameters = inspect.signature(self.function).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return None
        return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)

    def select(self, attrs: Attrs) -> dict[str, Any]:
        if self.keywords is None:
            return {name: value for name, value in attrs.items() if not name.startswith("_")}
        return {name: attrs[name] for name in self.keywords if name in attrs}


@record
class Op:
    name: str
    kernel: Keyworded
    shape: Keyworded
    traits: frozenset[Trait]

    @property
    def is_built_in(self) -> bool:
        return self.kernel.function.__module__.startswith("graphcheck.")


_ops: dict[str, Op] = {}


class _Families(Mapping[str, Op]):
    """Imports families until one has the op that is asked for. All of them would take a tenth of a small check."""

    def __init__(self) -> None:
        self._complete = False

    def _import_until(self, name: str | None) -> None:
        for family in () if self._complete else _family_names():
            if name in _ops:
                return
            importlib.import_module(f"graphcheck.ops.{family}")
        self._complete = True

    def get(self, name: str, default: Any = None) -> Any:
        if name not in _ops:
            self._import_until(name)
        return _ops.get(name, default)

    def __getitem__(self, name: str) -> Op:
        self.get(name)
        return _ops[name]

    def __iter__(self) -> Iterator[str]:
        self._import_until(None)
        return iter(sorted(_ops))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _family_names() -> Iterator[str]:
    yield from _COMMONEST.split()
    folder = Path(__file__).parent
    for path in sorted(folder.rglob("[!_]*.py")):
        yield ".".join(path.relative_to(folder).with_suffix("").parts)


OPS: Mapping[str, Op] = _Families()
declare_on_demand(OPS.get)


def op(*names: str, shape: Callable[..., Any], traits: Iterable[Trait] = ()) -> Callable[[Kernel], Kernel]:
    """Register a kernel and its shape rule under each name.

    The kernel gets each attribute that it names, with TensorFlow's default where the node omits it, and a
    `Context` if it names `ctx`. It returns an array, or a tuple or list of them, and never writes to its inputs.
    The shape rule is called the same way with a `Static` for each tensor: see `graphcheck.ops.static`.
    """

    def register(kernel: Kernel) -> Kernel:
        for name in names:
            if not is_tensorflow_op(name) and signature_of(name) is None:
                raise LookupError(f"the op {name} has no signature: declare one first")
            if name in _ops:
                raise LookupError(f"the op {name} is registered twice")
            _ops[name] = Op(name, Keyworded(kernel), Keyworded(shape), frozenset(traits))
        return kernel

    return register


def forget(name: str) -> None:
    """So that a user can define their op again, as in a notebook."""
    _ops.pop(name, None)


def has_trait(name: str, trait: Trait) -> bool:
    found = _ops.get(name) or OPS.get(name)
    return found is not None and trait in found.traits
