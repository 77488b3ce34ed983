"""A user's function in a child process, so that a segfault or a hang costs one example."""

import multiprocessing
import os
import signal
from collections.abc import Collection, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from graphcheck.errors import UnsupportedError
from graphcheck.fuzz.onnx_trials.targets import Made, NotAModel, Target
from graphcheck.fuzz.properties import described
from graphcheck.fuzz.tools import Crash

CAN_ISOLATE = "fork" in multiprocessing.get_all_start_methods()
"""Only a fork can take along a closure, or a function from a file that was run."""


class Isolated:
    def __init__(self, target: Target, timeout: float) -> None:
        self.name, self.is_the_runtime, self.ops = target.name, target.is_the_runtime, target.ops
        self._target, self._timeout = target, timeout
        self._child: tuple[BaseProcess, Connection] | None = None

    def passes(self) -> Sequence[str]:
        return self._target.passes()

    def apply(self, content: bytes, without: Collection[str] = (), *, traced: bool = False) -> Made:
        process, pipe = self._child = self._child or self._start()
        try:
            pipe.send((content, without, traced))
            if not pipe.poll(self._timeout):
                raise TimeoutError
            answer: Made | Exception = pipe.recv()
        except TimeoutError:
            self.close()
            raise Crash(f"it took more than {self._timeout:g} s") from None
        except (EOFError, OSError):
            self.close()
            status = process.exitcode or 0
            how = f"died of signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
            raise Crash(f"its process {how}") from None
        except BaseException:
            self.close()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=self._serve, args=(theirs, ours))
        process.start()
        theirs.close()
        return process, ours

    def _serve(self, pipe: Connection, parents_end: Connection) -> None:
        import faulthandler
        import resource

        parents_end.close()
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            while True:
                content, without, traced = pipe.recv()
                pipe.send(self._answer(content, without, traced))
        except (EOFError, OSError):
            os._exit(0)

    def _answer(self, content: bytes, without: Collection[str], traced: bool) -> Made | Exception:
        """The exception itself may not survive pickling."""
        try:
            return self._target.apply(content, without, traced=traced)
        except (NotImplementedError, UnsupportedError) as error:
            return NotImplementedError(str(error))
        except (Crash, NotAModel) as error:
            return error
        except (Exception, SystemExit) as error:
            return Crash(described(error))

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            pipe.close()
            process.join(0.1)
            process.kill()
            process.join()
