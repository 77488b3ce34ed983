"""The numbers that Python code compares with. No op shows those, and no export keeps them."""

import dis
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

_MOST_LIMITS = 8
_LIBRARIES = tuple(f"{os.sep}{name}{os.sep}" for name in ("graphcheck", "torch", "numpy", "keras", "tensorflow"))


def _numbers(frame: FrameType, steps: Sequence[dis.Instruction]) -> Iterator[tuple[int, float]]:
    """With their places: constants, and what chains such as `self.config.window` or `self.cfg["w"]` lead to."""
    names, held, value = {**frame.f_globals, **frame.f_locals}, None, None
    for at, step in enumerate(steps):
        if step.opname == "LOAD_ATTR":
            value = inspect.getattr_static(value, step.argval, None)
        elif step.opname == "BINARY_SUBSCR" or step.argrepr == "[]":
            value = held.get(value) if isinstance(held, dict) and isinstance(value, str) else None
        elif step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            held, value = value, step.argval
        else:
            value = names.get(step.argval) if step.opname.startswith("LOAD") and isinstance(step.argval, str) else None
        found: Sequence[Any] = value[:4] if type(value) is tuple else [value]
        yield from ((at, each) for each in found if type(each) in (int, float) and abs(each) < 2**31)


def limits_in(frame: FrameType) -> list[float]:
    """Those nearest to a comparison come first."""
    steps = list(dis.get_instructions(frame.f_code))
    tests = [at for at, step in enumerate(steps) if step.opname == "COMPARE_OP" or step.argval in ("min", "max")]
    numbers = sorted(_numbers(frame, steps) if tests else (), key=lambda each: min(abs(each[0] - at) for at in tests))
    return list(dict.fromkeys(number for _, number in numbers))[:_MOST_LIMITS]


def _is_the_users(file: str) -> bool:
    _, installed, inside = file.rpartition("site-packages")
    if installed:
        return not inside.startswith(_LIBRARIES)
    return not file.startswith(("<", sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__))))


@contextmanager
def sizes_compared() -> Iterator[list[int]]:
    """The whole ones in the functions that the block calls, the likeliest first. A running profiler is left alone."""
    found, ranked, seen = list[int](), list[tuple[bool, int, int]](), set[CodeType]()

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code not in seen:
            seen.add(frame.f_code)
            limits = limits_in(frame) if _is_the_users(file := frame.f_code.co_filename) else ()
            sizes = (each for each in limits if type(each) is int and each > 1)
            ranked.extend(("site-packages" in file, at, -each) for at, each in enumerate(sizes))

    if sys.getprofile() is not None:
        yield found
        return
    sys.setprofile(note)
    try:
        yield found
    finally:
        sys.setprofile(None)
        # Numbers below ten are mostly ranks and axes, and the search tries those sizes anyway.
        found += dict.fromkeys(-each for *_, each in sorted(ranked, key=lambda each: (each[2] > -10, each)))
