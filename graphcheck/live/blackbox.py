"""Any function as a model."""

from collections.abc import Callable
from typing import Any

from graphcheck.errors import GraphcheckError
from graphcheck.live.model import LiveModel
from graphcheck.live.program import Caller, Calling, Program, signature_of


class BlackBox(Program):
    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self.signature = function, signature_of(function)
        self.label = getattr(function, "__name__", type(function).__name__).replace("<lambda>", "the function")

    def bound(self, calling: Calling) -> LiveModel:
        return LiveModel(self, calling)

    def start(self) -> Caller:
        return lambda calling, feeds: calling.call(self._function, lambda name: feeds[name].copy())


def blackbox(function: Callable[..., Any]) -> object:
    """The function as a model, for either side of a comparison.

    It is called with NumPy arrays, and returns an array, or a tuple, dict or dataclass of them.
    """
    if not callable(function):
        raise GraphcheckError(f"blackbox takes a function from arrays to arrays, not a {type(function).__name__}")
    return BlackBox(function)
