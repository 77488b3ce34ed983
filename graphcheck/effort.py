"""A bound on work that is a count of elements, so that it ends a run at the same point on any machine."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from graphcheck.errors import LimitError

_OF_A_STEP = 1000
"""What it costs to run an operation at all."""


class Overrun(LimitError):
    """The work went past its bound."""

    def __init__(self, message: str = "it takes far more work than the main samples do") -> None:
        super().__init__(message)


@dataclass
class Meter:
    most: float
    spent: int = 0


_METER = ContextVar[Meter | None]("effort", default=None)


@contextmanager
def within(most: float = math.inf) -> Iterator[Meter]:
    token = _METER.set(meter := Meter(most))
    try:
        yield meter
    finally:
        _METER.reset(token)


def bound() -> float:
    return meter.most if (meter := _METER.get()) else math.inf


def spend(elements: float) -> None:
    if meter := _METER.get():
        if meter.spent + elements > meter.most:
            raise Overrun
        meter.spent += int(elements) + _OF_A_STEP
