"""The `graphcheck` command. Each module registers one subcommand, and imports what it needs only when it runs."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from graphcheck import cores
from graphcheck.cli.arguments import Parser
from graphcheck.errors import GraphcheckError
from graphcheck.report.stale import remove_reports, values_of
from graphcheck.report.terminal import complain, drop

_COMMANDS = ("compare", "diff", "advise", "transform", "convert", "run", "summarize", "passes", "fuzz")
_UNUSABLE = 2
_EPILOG = """\
examples:
  graphcheck compare model.pb model.tflite
  graphcheck compare model.pb --transforms deploy
  pytest --graphcheck model.pb

exit status: 0 equivalent or done, 1 different, 2 unusable input, 3 inconclusive
"""


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *arguments: Any, **keywords: Any) -> None:
        from importlib.metadata import version

        print(f"graphcheck {version('pytest-graphcheck')}")
        parser.exit()


def _parser(words: Sequence[str] = ()) -> Parser:
    """With only the command that the words start with, if they do."""
    parser = Parser(prog="graphcheck", description="Did this rewrite change my model?", epilog=_EPILOG)
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in words[:1] if words and words[0] in _COMMANDS else _COMMANDS:
        import_module(f"graphcheck.cli.{name}").register(commands)
    return parser


def collect_rarely() -> None:
    """Modules and graphs are many objects that live to the end, and that the collector would search again and again."""
    gc.set_threshold(150_000)


def run_as_process() -> int:
    """`main`, with the settings that only the owner of a process may make."""
    cores.start_blas_with_one_thread()
    collect_rarely()
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Whatever goes wrong is one line and status 2, so that it is never taken for a verdict."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(argv)
        sys.stdout.flush()
        return status
    except GraphcheckError as error:
        message = str(error)
    except KeyboardInterrupt:
        message = "interrupted"
    except MemoryError:
        message = "out of memory; try smaller shapes or fewer samples"
    except BrokenPipeError:
        drop(sys.stdout)
        return _UNUSABLE
    except Exception as error:
        if os.environ.get("GRAPHCHECK_TRACEBACK"):
            raise
        message = f"internal error: {type(error).__name__}: {error}; GRAPHCHECK_TRACEBACK=1 shows where"
    complain(message)
    return _UNUSABLE


def _dispatch(argv: Sequence[str] | None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if {"-h", "--help"}.isdisjoint(words):
        remove_reports(values_of("--report", words))
    parser = _parser(words)
    if words and words[0] not in _COMMANDS and os.path.exists(words[0]):
        parser.error(f"a command comes before {words[0]!r}, as in `graphcheck compare BEFORE AFTER`")
    try:
        arguments, unknown = parser.parse_known_args(argv)
    except SystemExit:  # After --help or --version.
        return 0
    getattr(arguments, "parser", parser).refuse(unknown)
    if "handler" not in arguments:
        parser.print_help(sys.stderr)
        return _UNUSABLE
    status: int = arguments.handler(arguments)
    return status
