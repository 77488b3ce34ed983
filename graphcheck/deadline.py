"""A bound on the wall time of a piece of work, which the engines look at as they go."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphcheck.errors import LimitError

_GRACE_SECONDS = 1.0
_LONGEST_TIMER = 1e8
"""Three years. The system's timers overflow on much more."""

_END = ContextVar[float | None]("deadline", default=None)


class _Expired(BaseException):
    """Not an Exception, so that nothing on the way out can take it for a model's refusal and carry on."""


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Ends the block with a LimitError once `seconds` have passed. An enclosing limit that ends sooner still holds."""
    if seconds is None or ((left := remaining()) is not None and left <= seconds):
        yield
        return
    allowed = min(seconds, _LONGEST_TIMER)
    token = _END.set(time.monotonic() + allowed)
    try:
        with _alarm(allowed + _GRACE_SECONDS):
            yield
    except _Expired as expired:
        where = "".join(f" while running {label}" for label in expired.args)
        raise LimitError(f"the timeout of {seconds:g} s ran out{where}; raise it, unless a loop never ends") from None
    finally:
        _END.reset(token)


def remaining() -> float | None:
    end = _END.get()
    return None if end is None else end - time.monotonic()


def check(label: str) -> None:
    """Cheap enough to call for every node. `label` names the model that is being run."""
    if (end := _END.get()) is not None and time.monotonic() >= end:
        raise _Expired(label)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Stops what never calls `check`, such as a parser or a user's pass. A handler of someone else's is left alone."""
    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGALRM) is not signal.SIG_DFL
        or any(signal.getitimer(signal.ITIMER_REAL))
    ):
        yield
        return

    def expire(*_: object) -> None:
        raise _Expired

    signal.signal(signal.SIGALRM, expire)
    try:
        # It repeats, because Python drops an exception that is raised inside a finalizer.
        signal.setitimer(signal.ITIMER_REAL, seconds, _GRACE_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
