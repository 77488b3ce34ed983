"""The worker's side of `graphcheck.engines.worker`, run as a script: PARENT_PID MODULE_TO_PRELOAD FOLDER..."""

import ctypes
import faulthandler
import importlib
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

_PR_SET_PDEATHSIG = 1
_SHORTEST_TIMER = 1e-3
_SECONDS_BETWEEN_LOOKS = 0.5


def _end_with(parent: int) -> None:
    """Linux does it even while a runtime holds Python's lock. The thread is for other systems, and an early death."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is an answer, and must not litter the user's folder.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to both, and the parent decides.
        threading.Thread(target=watch, daemon=True).start()


def _answer(objects: dict[int, object], request: Any) -> tuple[type[Exception] | None, object]:
    seconds, key, function, arguments, kept = request
    if seconds is not None:
        # The one portable timer that ends a process without Python's lock.
        faulthandler.dump_traceback_later(max(seconds, _SHORTEST_TIMER), exit=True)
    try:
        result = function(*(objects[kept[place]] if place in kept else each for place, each in enumerate(arguments)))
    except Exception as error:  # The runtimes' exceptions have no base class of their own.
        return next(kind for kind in (ImportError, MemoryError, Exception) if isinstance(error, kind)), str(error)
    finally:
        faulthandler.cancel_dump_traceback_later()
    if key is None:
        return None, result
    objects[key] = result
    return None, None


def _serve_one(objects: dict[int, object], requests: IO[bytes], replies: IO[bytes]) -> None:
    released, request = pickle.load(requests)
    for key in released:
        del objects[key]
    if request:
        pickle.dump(_answer(objects, request), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _main(parent: str, preload: str, *folders: str) -> None:
    _end_with(int(parent))
    sys.path += folders
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a runtime prints must not get among the replies.
    with suppress(ImportError, ValueError):  # The first request that needs the module reports it.
        importlib.import_module(preload)
    objects: dict[int, object] = {}
    with suppress(EOFError):
        while True:
            _serve_one(objects, sys.stdin.buffer, replies)


if __name__ == "__main__":
    _main(*sys.argv[1:])
