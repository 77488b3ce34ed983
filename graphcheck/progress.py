"""How long work tells whoever is watching how far it is."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, doing: str, share: float | None = None, /) -> None:
        """`share` is how much of that stage is done, if it is known."""


def quiet(doing: str, share: float | None = None, /) -> None:
    """The progress of work that nobody is watching."""
