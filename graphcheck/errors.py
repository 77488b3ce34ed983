"""The errors that users see. Each message is one line that names the cause and the way out."""

from collections.abc import Iterable


class GraphcheckError(Exception):
    """The input or the request cannot be used."""


class InvalidModelError(GraphcheckError):
    """The model's own runtime would refuse to load or run it."""


class DuplicateNameError(InvalidModelError):
    """Two nodes of a graph have one name, which shows as soon as it is read."""


class UnsupportedError(GraphcheckError):
    """The model may be fine, but graphcheck cannot run or convert it."""


class LimitError(GraphcheckError):
    """The input is past one of the stated limits."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause to append to a message about an unknown `word`, or nothing if no known word is close."""
    import difflib

    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""
