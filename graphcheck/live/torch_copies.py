"""Copies of a PyTorch module that a run may change freely."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import torch

from graphcheck.errors import GraphcheckError

Module = Any
_DEEPEST = 3
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"_buffers"}


def tensors_of(module: Module) -> dict[str, Any]:
    """Its parameters, its buffers and the tensors that it holds as plain attributes, each under its first name."""
    plain = (
        (f"{path}.{name}".lstrip("."), value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if torch.is_tensor(value)
    )
    found: dict[int, tuple[str, Any]] = {}
    for name, tensor in (*module.named_parameters(), *module.named_buffers(), *plain):
        found.setdefault(id(tensor), (name, tensor))
    return dict(found.values())


def copy_of(module: Module, label: str, *, shares_weights: bool = True) -> Module:
    # A tensor that autograd made, as a weight norm's is, cannot be copied as it is.
    memo = {id(each): each.detach().clone() for _, _, each in _held(module, torch.Tensor) if not each.is_leaf}
    plain = (each for each in module.parameters() if shares_weights and type(each) is torch.nn.Parameter)
    memo |= {id(each): _alias(each) for each in plain}
    try:
        other = copy.deepcopy(module, memo)
    except (TypeError, RuntimeError, AttributeError, copy.Error) as error:
        raise GraphcheckError(
            f"{label} cannot be copied ({str(error).partition('.')[0]}), and only a copy is run; "
            "give a function that calls it to graphcheck.blackbox"
        ) from None
    for holder, key, function in _held(other, FunctionType):
        holder[key] = _redirected(function, memo)
    return other


def _alias(parameter: Any) -> Any:
    other = torch.nn.Parameter(parameter.detach(), parameter.requires_grad)
    vars(other).update(vars(parameter))
    return other


def _held(module: Module, kind: type) -> list[tuple[Any, Any, Any]]:
    """The attributes of that kind, and such items of attributes, each with its holder and its key."""

    def inside(holder: Any, depth: int) -> Iterator[tuple[Any, Any, Any]]:
        for key, value in holder.items() if isinstance(holder, Mapping) else enumerate(holder):
            if isinstance(value, kind):
                yield holder, key, value
            elif depth and isinstance(value, dict | list) and value:
                yield from inside(value, depth - 1)

    return [each for part in module.modules() for each in inside(vars(part), 1)]


def _redirected(function: FunctionType, copies: Mapping[int, Any], depth: int = _DEEPEST) -> FunctionType:
    """A hook or a lambda that closes over `self` would reach the user's module from its copy."""

    def twin(value: object) -> object:
        is_nested = isinstance(value, FunctionType) and depth
        return _redirected(value, copies, depth - 1) if is_nested else copies.get(id(value), value)  # type: ignore[arg-type]

    def cell(old: CellType) -> CellType:
        with suppress(ValueError):  # It may be empty.
            if (new := twin(old.cell_contents)) is not old.cell_contents:
                return CellType(new)
        return old

    named = {
        name: copies[id(e)] for name in function.__code__.co_names if id(e := function.__globals__.get(name)) in copies
    }
    cells, defaults = tuple(map(cell, function.__closure__ or ())), tuple(map(twin, function.__defaults__ or ()))
    olds = (*(function.__closure__ or ()), *(function.__defaults__ or ()))
    if not named and all(new is old for new, old in zip((*cells, *defaults), olds, strict=True)):
        return function
    scope = function.__globals__ | named if named else function.__globals__
    other = FunctionType(function.__code__, scope, function.__name__, defaults, cells)
    other.__kwdefaults__ = function.__kwdefaults__
    vars(other).update(vars(function))
    return other


def have_one_state(ours: Module, theirs: Module) -> bool:
    """Whether two copies have the same buffers, and the same plain values in their attributes."""

    def own(part: Module) -> dict[str, object]:
        return {name: value for name, value in vars(part).items() if name not in _BOOKKEEPING}

    return _are_alike(list(map(own, ours.modules())), list(map(own, theirs.modules())), _DEEPEST + 2)


def _are_alike(ours: Any, theirs: Any, depth: int) -> bool:
    if torch.is_tensor(ours) and torch.is_tensor(theirs):
        is_dense = ours.layout is theirs.layout is torch.strided and not isinstance(ours, torch.nn.Parameter)
        return not is_dense or (ours.shape == theirs.shape and bool(((ours == theirs) | (ours != ours)).all()))
    if isinstance(ours, MutableMapping) and isinstance(theirs, MutableMapping):
        return _are_alike(list(ours.values()), list(theirs.values()), depth)
    if isinstance(ours, MutableSequence | tuple) and isinstance(theirs, MutableSequence | tuple):
        pairs = zip(ours, theirs, strict=False) if depth else ()
        return len(ours) == len(theirs) and all(_are_alike(a, b, depth - 1) for a, b in pairs)
    is_plain = any(isinstance(each, int | float | str | None) for each in (ours, theirs))
    return not is_plain or repr(ours) == repr(theirs)
