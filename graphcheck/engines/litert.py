"""LiteRT's own kernels, with no delegate, and with our own errors."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from graphcheck.errors import InvalidModelError, LimitError, UnsupportedError
from graphcheck.ir import Array

_SOURCE_LINE = re.compile(r"\S+\.(?:cc|h):\d+ ")
_TOO_NEW = "Didn't find op for builtin opcode"


@contextmanager
def _refusals(label: str, action: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise LimitError(f"{label}: its tensors do not fit in memory") from None
    except (ValueError, RuntimeError) as error:
        reason = " ".join(_SOURCE_LINE.sub("", str(error)).split())[:400]
        kind = UnsupportedError if _TOO_NEW in reason else InvalidModelError
        raise kind(f"{label}: LiteRT cannot {action} it: {reason}") from None


class Session:
    """A model in its initial state. Tensors go by their index."""

    def __init__(self, content: bytes, label: str) -> None:
        self._label = label
        with _refusals(label, "load"):
            self._interpreter = Interpreter(
                model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            )
        self._shapes: dict[int, tuple[int, ...]] = {}

    def prepare(self, shapes: Mapping[int, tuple[int, ...]]) -> None:
        with _refusals(self._label, "load"):
            for index, shape in shapes.items():
                if self._shapes.get(index) != shape:
                    self._interpreter.resize_tensor_input(index, np.array(shape, np.int32))
            self._interpreter.allocate_tensors()
        self._shapes.update(shapes)

    def run(self, feeds: Mapping[int, Array], fetches: Mapping[str, int]) -> dict[str, Array]:
        self.prepare({index: value.shape for index, value in feeds.items()})
        with _refusals(self._label, "run"):
            for index, value in feeds.items():
                self._interpreter.set_tensor(index, value)
            self._interpreter.invoke()
            return {name: self._fetch(index) for name, index in fetches.items()}

    def _fetch(self, index: int) -> Array:
        try:
            return np.asarray(self._interpreter.get_tensor(index))
        except ValueError:
            # LiteRT allocates nothing for a tensor with no elements, and then refuses to give it.
            details = next((each for each in self._interpreter.get_tensor_details() if each["index"] == index), None)
            if details is None or details["shape"].all():
                raise
            return np.empty(details["shape"], details["dtype"])
