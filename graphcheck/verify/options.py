"""What a user can say about a comparison. Every interface (command, plugin, case file, Python) fills this in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields, replace
from typing import TYPE_CHECKING

from graphcheck.errors import GraphcheckError
from graphcheck.records import record
from graphcheck.verify.samples.data import Data

if TYPE_CHECKING:
    from graphcheck.verify.samples.pictures import Pictures

_NO_DATA = Data()

Limit = float | Mapping[str, float] | None
"""For all outputs, or for each of some."""


class ProjectLimit(float):
    """Set for all of a project's models, so it demands nothing of one to which its metric does not apply."""


@record
class Budget:
    """Accuracy that the user demands on top of a faithful rewrite."""

    max_error: Limit = None
    """RMS error relative to the RMS of the output."""
    min_snr_db: Limit = None
    min_cosine: Limit = None
    min_top1: Limit = None
    min_top5: Limit = None

    def renamed(self, rename: Callable[[str], str | None]) -> "Budget":
        """Without the limits on outputs that get no new name."""
        named = {each.name: limit for each in fields(self) if isinstance(limit := getattr(self, each.name), Mapping)}
        kept = {key: {new: each[old] for old in each if (new := rename(old))} or None for key, each in named.items()}
        for key in (key for key in named if len(kept[key] or ()) < len(list(filter(rename, named[key])))):
            raise GraphcheckError(f"the budget {key} names one output twice; give it one limit")
        return replace(self, **kept)


@record
class Approximation:
    """What the approximate passes of a step promise."""

    bound: float
    """Of all of them together."""
    sites: Mapping[tuple[str, str], float]
    """The bound of each tensor that they rewrote, by its names before and after. Empty unless all are known."""


@record
class Options:
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    """Found from the model when empty."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    data: Data = _NO_DATA
    """A dict of arrays will do."""
    samples: int | None = None
    """By default there are more for a small model than for a large one."""
    seed: int = 0
    layout: str | None = None
    """`nchw` or `nhwc`: AFTER's rank-4 inputs and outputs are in that layout, and BEFORE's in the other."""
    rtol: float | None = None
    atol: float | None = None
    """Giving either replaces the derived tolerance with |after - before| <= atol + rtol * |before|."""
    budget: Budget = Budget()
    require_proof: bool = False
    dims: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The least and the most that each free size may be."""
    search: int | None = None
    """How many further inputs the search may try. By default that follows the number of samples."""
    labels: Data = _NO_DATA
    """The right classes for the data."""
    lifelike: bool = True
    """Off for the main samples that the figures in baselines of version 1 were measured on."""

    fits: Mapping[str, "Pictures"] = field(default_factory=dict)
    """The values that met the batch norms of an earlier form of BEFORE, by input."""
    likely_sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The sizes that an earlier form of BEFORE ran on. They are tried first, and other sizes stay free."""
    also_fed: Sequence[str] = ()
    also_fetched: Sequence[str] = ()
    """Besides the inputs and outputs that are found from the model."""

    def __post_init__(self) -> None:
        if isinstance(self.data, Mapping):
            object.__setattr__(self, "data", Data.of(self.data))
