"""Writing to a terminal, or to the log that stands in for one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from graphcheck.progress import Progress, quiet
from graphcheck.report.plain import printable

_BAR_WIDTH = 20
_STYLES = {"EQUIVALENT": "bold green", "ADVISED": "bold green", "DIFFERENT": "bold red", "INCONCLUSIVE": "bold yellow"}


def drop(stream: TextIO) -> None:
    """Once the reader has gone, as `head` does. Python flushes as it exits, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _write(text: str, stream: TextIO) -> None:
    """The exit status holds even if nobody reads it."""
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        drop(stream)


def complain(message: str) -> None:
    _write(f"graphcheck: {printable(message)}", sys.stderr)


def show(text: str) -> None:
    """Print a report, with its verdict in colour on a terminal."""
    if not sys.stdout.isatty():
        _write(text, sys.stdout)
        return
    from rich.console import Console
    from rich.text import Text

    styled = Text(text)
    for word, style in _STYLES.items():
        styled.highlight_regex(rf"^{word}\b|(?<=  ){word.lower()}(?=\n|$)", style)
    Console(soft_wrap=True).print(styled)


@contextmanager
def progress() -> Iterator[Progress]:
    """A bar on a terminal, which is gone when the work is done. A log gets nothing."""
    if not sys.stderr.isatty():
        yield quiet
        return
    from rich import progress as bars
    from rich.console import Console
    from rich.table import Column

    words = bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = bars.BarColumn(_BAR_WIDTH), bars.TimeElapsedColumn(), words
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, expand=True) as bar:
        bar.add_task("", total=None)

        def tell(doing: str, share: float | None = None, /) -> None:
            # With no total the bar pulses. `update` takes None for no change.
            task = bar.tasks[0]
            task.description, task.completed, task.total = printable(doing), share or 0, None if share is None else 1

        yield tell
