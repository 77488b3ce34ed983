"""The cost of a whole process."""

import os
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MAXRSS_BYTES = 1 if os.uname().sysname == "Darwin" else 1024
_POLL = 0.1


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    """User and system seconds, which suffer far less than wall time from other work on the machine."""
    megabytes: float
    output: str = ""

    def __str__(self) -> str:
        return f"{self.wall:.2f} s, {self.cpu:.2f} s CPU, {self.megabytes:,.0f} MB"

    def times(self, count: int) -> "Cost":
        """Of that many runs, one after another."""
        return Cost(self.wall * count, self.cpu * count, self.megabytes)

    def against(self, peer: "Cost") -> str:
        wall, cpu, memory = self.wall / peer.wall, self.cpu / peer.cpu, self.megabytes / peer.megabytes
        return f"{wall:.2f}x, {cpu:.2f}x CPU, {memory:.2f}x memory"


def _peak_of_family(pid: int) -> float:
    """The most bytes that a process and its children hold at once, until it ends. Shared pages count once."""
    import psutil

    parent, peak = psutil.Process(pid), 0
    while parent.status() != psutil.STATUS_ZOMBIE:
        with suppress(psutil.Error):
            family = (each.memory_full_info() for each in (parent, *parent.children(recursive=True)))
            peak = max(peak, sum(getattr(each, "pss", each.rss) for each in family))
        time.sleep(_POLL)
    return peak


def measure(
    *command: object, folder: Path | None = None, statuses: tuple[int, ...] = (0,), family: bool = False
) -> Cost:
    """A child's peak memory is at least its parent's, so the caller must stay small.

    With `family`, the memory is that of all its processes together, and not of the largest.
    """
    words = list(map(str, command))
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
        together = _peak_of_family(process.pid) if family else 0
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().strip()
    if process.returncode not in statuses:
        raise CommandFailed(f"{shlex.join(words)} ended with status {process.returncode}:\n{output[-2000:]}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, max(together, usage.ru_maxrss * _MAXRSS_BYTES) / 1e6, output)
