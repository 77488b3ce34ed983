"""Passes, what each promises, and the decorators that register them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.fidelity import Fidelity
from graphcheck.ir import Array, Graph
from graphcheck.records import record

Postcondition = Callable[[Graph, Mapping[str, Array]], Iterable[str]]
"""Given a pass's result and the values of its tensors in one run, yields each way in which the pass's claim fails."""


class Promises(TypedDict, total=False):
    aliases: tuple[str, ...]
    once: bool
    changes_interface: bool
    calibrated: bool
    assumption: str
    bound: float
    postcondition: Postcondition


@dataclass(frozen=True, eq=False)
class Pass:
    name: str
    function: Callable[..., Any]
    fidelity: Fidelity
    roots: frozenset[str] | None
    """The ops that a rule starts from (empty for any op), or None for a pass over the whole graph."""
    aliases: tuple[str, ...] = ()
    once: bool = False
    """It would fire again on its own result, so it visits only the nodes that it was given."""
    changes_interface: bool = False
    calibrated: bool = False
    """Its result is fitted to inputs that the checker may never have been given."""
    assumption: str = ""
    """What must be true of the model or its inputs for the pass to be sound."""
    bound: float | None = None
    """For an approximate pass: the error that it may add, relative to the size of each tensor that it rewrites."""
    postcondition: Postcondition | None = None

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split())

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        listed = inspect.signature(self.function, eval_str=True).parameters
        return {name: each for name, each in listed.items() if each.kind is each.KEYWORD_ONLY}

    @property
    def required_parameters(self) -> list[str]:
        return [name for name, each in self.parameters.items() if each.default is each.empty]

    def __call__(self, **arguments: Any) -> "Invocation":
        return Invocation(self, arguments)

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


@record
class Invocation:
    """A pass with its arguments."""

    pass_: Pass
    arguments: Mapping[str, Any] = field(default_factory=dict)


_passes: dict[str, Pass] = {}
PASSES: Mapping[str, Pass] = _passes
"""By name. Aliases are not keys."""


def _registering(
    fidelity: Fidelity | str, roots: frozenset[str] | None, name: str | None, promises: Promises
) -> Callable[[Callable[..., Any]], Pass]:
    def register(function: Callable[..., Any]) -> Pass:
        made = Pass(name or function.__name__, function, Fidelity(fidelity), roots, **promises)
        taken = _passes.get(made.name)
        if taken and taken.function.__module__.startswith("graphcheck."):
            raise GraphcheckError(f"graphcheck already has a pass named {made.name!r}; choose another name")
        _passes[made.name] = made
        return made

    return register


def rule(
    *, roots: Iterable[str] = (), fidelity: Fidelity | str, name: str | None = None, **promises: Unpack[Promises]
) -> Callable[[Callable[..., Any]], Pass]:
    """Register `function(node, rw, *, parameters...)`, which returns what replaces the node: see `Rewriter`."""
    return _registering(fidelity, frozenset([roots] if isinstance(roots, str) else roots), name, promises)


def graph_pass(
    *, fidelity: Fidelity | str, name: str | None = None, **promises: Unpack[Promises]
) -> Callable[[Callable[..., Any]], Pass]:
    """Register `function(graph, job, *, parameters...)`, which returns the new graph and tells `job` what it did."""
    return _registering(fidelity, None, name, promises)


def find_pass(name: str, also: Iterable[str] = ()) -> Pass:
    """`also` holds other names that are worth suggesting."""
    known = {alias: each for each in _passes.values() for alias in (each.name, *each.aliases)}
    if name not in known:
        hint = suggestion(name, [*known, *also]) or "; `graphcheck passes` lists them"
        raise GraphcheckError(f"there is no pass {name!r}{hint}")
    return known[name]
