"""Writing to a terminal, or to the log that stands in for one."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphcheck.report.plain import printable

Progress = Callable[[str], None]

_SECONDS_BETWEEN_LOG_LINES = 10
_STYLES = {"EQUIVALENT": "bold green", "DIFFERENT": "bold red", "INCONCLUSIVE": "bold yellow"}


def quiet(message: str) -> None:
    """The progress of work that nobody is watching."""


def show(text: str) -> None:
    """Print a report, with its verdict in colour on a terminal."""
    if not sys.stdout.isatty():
        print(text)
        return
    from rich.console import Console
    from rich.text import Text

    styled = Text(text)
    for word, style in _STYLES.items():
        styled.highlight_regex(rf"^{word}\b|(?<=  ){word.lower()}(?=\n|$)", style)
    Console(soft_wrap=True).print(styled)


@contextmanager
def progress() -> Iterator[Progress]:
    """A status line on a terminal. Elsewhere a plain line now and then, so that short work prints nothing."""
    if not sys.stderr.isatty():
        yield _occasional_lines()
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda message: status.update(Text(printable(message), no_wrap=True, overflow="ellipsis"))


def _occasional_lines() -> Progress:
    started = last = time.monotonic()

    def log(message: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            print(f"[{last - started:.0f} s] {printable(message)}", file=sys.stderr, flush=True)

    return log
