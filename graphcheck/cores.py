"""Sharing out array work among the cores. How work is cut never depends on their number, so results do not either."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"), "1")
STRETCH = 2**16
"""As many elements as fit the cache. What is made for each element of larger weights is not worth keeping."""
_FEWEST_ELEMENTS = 50_000
"""On smaller arrays, threads mostly wait for Python's lock."""


def usable() -> int:
    """The number in OMP_NUM_THREADS, or else this process's share of the cores, which xdist's workers divide."""
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _stated("OMP_NUM_THREADS") or max(1, present // (_stated("PYTEST_XDIST_WORKER_COUNT") or 1))


def _stated(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def spread(work: Callable[[Item], Result], items: Iterable[Item], sizes: Iterable[int] | None = None) -> list[Result]:
    """`work` done on each item, by this thread and by whichever others are free. It may itself call `spread`.

    Items that may be small come with `sizes`, in array elements.
    """
    listed = list(items)
    if (
        len(listed) < 2
        or (sizes is not None and sum(sizes) < _FEWEST_ELEMENTS * len(listed))
        or (threads := usable()) < 2
    ):
        return [*map(work, listed)]
    untaken, results = enumerate(listed), dict[int, Result]()

    def take() -> None:
        try:
            for index, item in untaken:
                results[index] = work(item)
        finally:
            for _ in untaken:  # After an error, the other threads are left nothing to start.
                pass

    # The context carries NumPy's error state.
    offers = [_helpers(threads - 1).submit(copy_context().run, take) for _ in range(min(threads, len(listed)) - 1)]
    try:
        take()
    finally:
        # Nobody waits for a helper that never came, so a busy machine costs nothing.
        errors = [offer.exception() for offer in offers if not offer.cancel()]
    for error in filter(None, errors):
        raise error
    return [results[index] for index in range(len(listed))]


def stretches(shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Cuts a tensor into parts that fit the cache."""
    axis = next((axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= STRETCH), None)
    if axis is None:
        yield ()
        return
    step = STRETCH // max(math.prod(shape[axis + 1 :]), 1)
    for outer in product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            yield *(slice(at, at + 1) for at in outer), slice(start, start + step)


def streamed(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[Item, Result]]:
    """Like `spread`, for results that are too large to hold all at once."""
    for start in range(0, len(items), count := usable()):
        yield from zip(items[start : start + count], spread(work, items[start : start + count]), strict=True)


@cache
def _helpers(count: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(count, "graphcheck")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)  # A child has none of its parent's threads.


def start_blas_with_one_thread() -> None:
    """For the owner of a process, before NumPy is imported."""
    os.environ.update(ONE_BLAS_THREAD)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads spin while they wait for each other, which on shared cores costs several times their use."""
    threaded = [(library, count) for library in _blas_libraries() if (count := library.num_threads or 1) > 1]
    for library, _ in threaded:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in threaded:
            library.set_num_threads(count)


@cache
def _blas_libraries() -> list[Any]:
    if all(os.environ.get(variable) == "1" for variable in ONE_BLAS_THREAD):
        return []
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
