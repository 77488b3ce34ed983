"""LiteRT, with our own errors. It uses its own kernels unless XNNPACK is asked for."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

from graphcheck.engines import runtime_calls, worker
from graphcheck.errors import InvalidModelError, UnsupportedError
from graphcheck.ir import Array

_SOURCE_LINE = re.compile(r"\S+\.(?:cc|h):\d+ ")
_TOO_NEW = "Didn't find op for builtin opcode"
_NO_KERNEL = re.compile(
    r"type\b[^.]* (?:not (?:currently )?supported|unsupported)"
    r"|(?:unsupported|not support|n't support) (?:(?:in|out)put |kernel )?(?:data ?)?type"
    r"|only (?:currently )?supports? [^.]*(?:float|int|bool)[^.]*, got"
    r"|only [^.]*(?:float|int)[^.]* supported currently"
    r"|\binput->type [!=]= kTfLite",
    re.IGNORECASE,
)
"""Each kernel has words of its own for an element type that it lacks."""
_CONTENTS_KEPT = 4


@contextmanager
def _refusals(label: str, action: str) -> Iterator[None]:
    try:
        yield
    except worker.Refusal as error:
        reason = " ".join(_SOURCE_LINE.sub("", str(error)).split())[:400]
        message = f"{label}: LiteRT cannot {action} it: {reason}"
        if _NO_KERNEL.search(reason):
            raise UnsupportedError(f"{message}; the op may be valid, but it has no kernel for that type") from None
        raise (UnsupportedError if _TOO_NEW in reason else InvalidModelError)(message) from None


@lru_cache(_CONTENTS_KEPT)
def _sent(to: worker.Worker, content: bytes, label: str) -> worker.Remote:
    """Every run has a session of its own, and sending the weights each time could take longer than the run."""
    return to.keep(label, bytes, content)


class Session:
    """A model in its initial state. Tensors go by their index. A crash ends the session."""

    def __init__(self, content: bytes, label: str, xnnpack: bool = False) -> None:
        self._label, self._worker = label, worker.current()
        with _refusals(label, "load"):
            sent = _sent(self._worker, content, label)
            self._interpreter = self._worker.keep(label, runtime_calls.open_litert, sent, xnnpack)
        self._shapes: dict[int, tuple[int, ...]] = {}

    def prepare(self, shapes: Mapping[int, tuple[int, ...]]) -> None:
        changed = {index: shape for index, shape in shapes.items() if self._shapes.get(index) != shape}
        with _refusals(self._label, "load"):
            self._worker.call(self._label, runtime_calls.prepare_litert, self._interpreter, changed)
        self._shapes.update(shapes)

    @property
    def is_delegated(self) -> bool:
        """Once it is prepared."""
        return bool(self._worker.call(self._label, runtime_calls.delegated_parts, self._interpreter))

    def run(self, feeds: Mapping[int, Array], fetches: Mapping[str, int]) -> dict[str, Array]:
        self.prepare({index: value.shape for index, value in feeds.items()})
        with _refusals(self._label, "run"):
            return dict(self._worker.call(self._label, runtime_calls.run_litert, self._interpreter, feeds, fetches))
