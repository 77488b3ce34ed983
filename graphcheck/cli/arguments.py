"""What the subcommands share: their parser, the flags of a check, and the way in which a check ends."""

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from graphcheck import files
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.workflows.keys import KEYS, read_values, tolerance_hint

if TYPE_CHECKING:
    from graphcheck.report.entries import Entry
    from graphcheck.workflows.settings import Settings
    from graphcheck.workflows.sources import Sources

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

_GROUPS = {
    "model": "the model",
    "check": "the check",
    "budget": "budgets (a miss makes the verdict different; OUTPUT=X limits one output)",
}


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=32)


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords, allow_abbrev=False, formatter_class=_Formatter)

    def error(self, message: str) -> NoReturn:
        raise GraphcheckError(f"{message} (see `{self.prog} --help`)")

    def refuse(self, unknown: Sequence[str]) -> None:
        for word in unknown:
            flag = word.partition("=")[0]
            self.error(f"unexpected argument {flag!r}{self._what_was_meant(flag)}")

    def _what_was_meant(self, word: str) -> str:
        known = self._option_string_actions
        if "--rtol" in known and (hint := tolerance_hint(word, "--")):
            return hint
        if word.startswith("-"):
            return suggestion(word, known)
        if "--data" in known and word.lower().endswith((".npz", ".npy")):
            return "; put --data before it"
        return "; if it is one of several names, join them with commas" * (not os.path.exists(word))


def add_command(
    commands: Commands, name: str, handler: Callable[[argparse.Namespace], int], usage: str, examples: str
) -> Parser:
    """The handler's docstring describes the command, and its first line is the summary."""
    summary, _, more = (handler.__doc__ or "").partition("\n")
    parser = commands.add_parser(
        name,
        help=summary[:1].lower() + summary[1:].rstrip("."),
        usage=f"graphcheck {name} {usage}",
        description="\n".join([summary, *map(str.strip, more.splitlines())]),
        epilog="examples:\n" + "\n".join(f"  {line}" for line in examples.splitlines()),
    )
    parser.set_defaults(handler=handler, parser=parser)
    return parser


def add_settings(parser: Parser, names: Iterable[str] = KEYS) -> None:
    groups = {group: parser.add_argument_group(title) for group, title in _GROUPS.items()}
    for key in map(KEYS.__getitem__, names):
        groups[key.group].add_argument(f"--{key.flag}", dest=key.name, **key.how_parsed)


def add_report(parser: Parser) -> None:
    parser.add_argument(
        "--report",
        metavar="FILE",
        action="append",
        default=[],
        help="write a .json, .md, .html or .txt report; repeatable",
    )


def add_switch(parser: Parser, flag: str, help: str) -> None:
    """A flag that also takes `=true` or `=false`, as TensorFlow's tools write it."""
    parser.add_argument(flag, nargs="?", const=True, default=False, type=_true_or_false, metavar="BOOL", help=help)


def _true_or_false(word: str) -> bool:
    if word.lower() not in ("true", "1", "false", "0"):
        raise argparse.ArgumentTypeError(f"must be true or false, not {word!r}")
    return word.lower() in ("true", "1")


def settings_from(arguments: argparse.Namespace, out: str | None = None, *, in_place: str | None = None) -> "Settings":
    """Also refuses a file that could not or must not be written at the end, before the work begins.

    `in_place` is the one input that `out` may replace.
    """
    values = read_values({name: getattr(arguments, name, None) for name in KEYS}, lambda key: f"--{key.flag}")
    from graphcheck.report.writers import writer_for
    from graphcheck.workflows.settings import Settings

    reports, sources = getattr(arguments, "report", []), _sources(arguments)
    if out:
        files.check_writable(out)
        if not (in_place and files.identity(out) == files.identity(in_place)):
            sources.protect(out)
    for path in reports:
        files.check_writable(path)
        sources.protect(path)
        writer_for(path)
        if out and files.expand(path).resolve() == files.expand(out).resolve():
            raise GraphcheckError(f"{path}: cannot hold both the model and the report; choose another name")
    return Settings(values)


def _sources(arguments: argparse.Namespace) -> "Sources":
    from graphcheck.workflows.sources import Sources

    given = vars(arguments).get
    return Sources([*map(given, ("before", "after", "model", "in_graph"))], (), given("transforms"), vars(arguments))


def conclude(entry: "Entry", arguments: argparse.Namespace, last_words: str = "") -> int:
    """A report that cannot be written fails a run that would have passed, but never hides the verdict."""
    from graphcheck.report.entries import Report, Status
    from graphcheck.report.plain import printable
    from graphcheck.report.terminal import complain, show
    from graphcheck.report.text import describe
    from graphcheck.report.writers import write_report
    from graphcheck.workflows.reproducers import with_reproducer

    entry = with_reproducer(entry, getattr(arguments, "reproducer", None), _sources(arguments))
    unwritten = []
    for path in arguments.report:
        try:
            write_report(Report((entry,)), path)
        except GraphcheckError as error:
            unwritten.append(str(error))
    show("\n\n".join(filter(None, (describe(entry), printable(last_words)))))
    if not unwritten:
        return entry.status.exit_status
    complain("; ".join(unwritten))
    return entry.status.exit_status or Status.ERROR.exit_status
