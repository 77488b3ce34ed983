"""The op registry. An op is a NumPy function: tensors are positional, attributes are keywords."""

import enum
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from graphcheck.ir import Attrs
from graphcheck.ir.signatures import is_tensorflow_op, signature_of

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Op:
    name: str
    kernel: Keyworded
    shape: Keyworded
    traits: frozenset[Trait]


_ops: dict[str, Op] = {}
OPS: Mapping[str, Op] = _ops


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
    return name in _ops and trait in _ops[name].traits
