"""What a search has to say besides its entries in the ledger."""

from typing import NamedTuple


class Searched(NamedTuple):
    unreached: tuple[str, ...] = ()
    """What differs and was never reached, each with what would reach it."""
    limits: tuple[str, ...] = ()
    """What the verdict only holds for."""
    notes: tuple[str, ...] = ()
