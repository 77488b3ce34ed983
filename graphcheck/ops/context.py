"""What a kernel may ask of the engine that runs it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from graphcheck.ir import Array, FunctionRef, Node


class Context(Protocol):
    @property
    def node(self) -> Node: ...

    @property
    def variables(self) -> Mapping[str, Array]:
        """The values that the model's variables start with."""

    @property
    def state(self) -> dict[str, Any]:
        """Variables, tables and the like, under keys of the kernels' choosing. It outlives function calls."""

    def rng(self) -> np.random.Generator:
        """This node's own stream, fixed by the run's seed and the node's name."""

    def call(self, function: FunctionRef, arguments: Sequence[Array]) -> list[Array]: ...

    def count_iteration(self) -> None:
        """Raises once the run's loops are past their limit."""

    @property
    def is_logging(self) -> bool:
        """Whether anybody reads the log. Writing out tensors costs far more than computing them."""

    def log(self, line: str) -> None: ...


def boxed(value: object) -> Array:
    """A resource or variant tensor: a scalar that holds one Python object. `tensor.item()` gives it back."""
    box = np.empty((), object)
    box[()] = value
    return box
