"""The process in which ONNX Runtime and LiteRT run.

Native code cannot be interrupted, and it traps, aborts or segfaults on models and inputs that no check can pick out
beforehand. So each thread keeps one worker, which is killed when need be and replaced when it is next needed.
"""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphcheck import cores, deadline, mapping
from graphcheck.errors import LimitError, UnsupportedError

_PIPE_BYTES = 2**20
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""Loading a model is mostly page faults. Saving those pays for sending it."""
_FAULTS = ("SIGFPE", "SIGSEGV", "SIGBUS", "SIGILL", "SIGABRT", "SIGTRAP")
_LOWEST_FAULT_ON_WINDOWS = 3

_threads = threading.local()


class Refusal(Exception):
    """The runtime raised an error, or crashed."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return mapping.by_reference(value)


class Worker:
    def __init__(self, preload: str) -> None:
        # The worker finds the same packages as this process, but none by way of its working directory.
        folders = [*filter(os.path.isabs, sys.path), str(Path(__file__).parents[2])]
        script = Path(__file__).with_name("worker_main.py")
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", script, str(os.getpid()), preload, *folders],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**_HUGE_PAGES, **os.environ, **cores.ONE_BLAS_THREAD},
            )
        except OSError as error:
            raise UnsupportedError(f"the process that runs models cannot be started: {error}") from None
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        if sys.platform == "linux":
            import fcntl

            for pipe in (self._requests, self._replies):
                with suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._owner = os.getpid()
        self._keys = itertools.count(1)
        self._released: list[int] = []
        self._busy = threading.Lock()
        self._stop = weakref.finalize(self, _stop, self._process, self._owner)

    @property
    def is_alive(self) -> bool:
        """After a fork it is still the parent's."""
        return self._owner == os.getpid() and self._stop.alive and self._process.poll() is None

    def keep(self, label: str, function: Callable[..., object], *arguments: object) -> "Remote":
        """Like `call`, but the result stays in the worker."""
        remote = Remote(self, next(self._keys))
        self._ask(label, remote.key, function, arguments)
        weakref.finalize(remote, self._release, remote.key).atexit = False
        return remote

    def call(self, label: str, function: Callable[..., object], *arguments: object) -> Any:
        """What the function returns in the worker, where a `Remote` argument is the object that it stands for."""
        return self._ask(label, None, function, arguments)

    def _ask(self, label: str, key: int | None, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        deadline.check(label)
        if not self._stop.alive:
            raise _cause_of_death(self._process.returncode, label)
        kept = {place: each.key for place, each in enumerate(arguments) if isinstance(each, Remote)}
        plain = [None if place in kept else each for place, each in enumerate(arguments)]
        with self._busy:
            try:
                self._send((deadline.remaining(), key, function, plain, kept))
                fault, result = pickle.load(self._replies)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._stop()
                deadline.check(label)
                raise _cause_of_death(self._process.returncode, label) from None
            except BaseException:
                self._stop()
                raise
        if fault is ImportError:
            raise UnsupportedError(f"{label}: its runtime cannot be imported: {result}")
        if fault is MemoryError:
            raise LimitError(f"{label}: its tensors do not fit in memory")
        if fault:
            raise Refusal(result)
        return result

    def _send(self, request: object) -> None:
        released = [self._released.pop() for _ in range(len(self._released))]
        _Pickler(self._requests, pickle.HIGHEST_PROTOCOL).dump((released, request))
        self._requests.flush()

    def _release(self, key: int) -> None:
        """The collector may call this in the middle of a request, and then the next one carries the news."""
        self._released.append(key)
        if self.is_alive and self._busy.acquire(blocking=False):
            try:
                with suppress(OSError):
                    self._send(None)
            finally:
                self._busy.release()


class Remote:
    """An object in a worker, which lives as long as this does."""

    def __init__(self, worker: Worker, key: int) -> None:
        self.worker, self.key = worker, key


def current(preload: str = "") -> Worker:
    """This thread's worker. A new one imports the module `preload` while the caller gets on with other things."""
    worker: Worker | None = getattr(_threads, "worker", None)
    if worker is None or not worker.is_alive:
        worker = _threads.worker = Worker(preload)
    return worker


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if owner == os.getpid():
        with suppress(OSError), process:
            process.kill()
        process.wait()


def _cause_of_death(status: int, label: str) -> Exception:
    """Only a fault of the runtime's own says anything about the model."""
    name = next((each.name for each in signal.Signals if each == -status), f"status {status}")
    if name == "SIGFPE":
        return Refusal("it crashes with SIGFPE, as on an integer division by zero or of the lowest integer by -1")
    if name in _FAULTS or status >= _LOWEST_FAULT_ON_WINDOWS:
        return Refusal(f"it crashes with {name}")
    hint = ", perhaps for want of memory" if name == "SIGKILL" else ""
    return LimitError(f"{label}: the process that ran it was ended ({name}){hint}")
