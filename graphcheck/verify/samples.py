"""The inputs that both models are run on."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphcheck.ir import Array
from graphcheck.verify.options import Options
from graphcheck.verify.pairing import Pairing


@dataclass(frozen=True)
class Sample:
    index: int
    group: str
    """Such as `given data`, `like the data`, `scale 1`, `scale 100`, `zeros`. Samples of a group are alike."""
    main: bool
    """Whether it is from the domain that the verdict must be conclusive on: the data and inputs like it, or with
    none, the stated or declared range, or else the model's main scale."""
    values: dict[str, Array]
    """Real values by BEFORE's input names."""

    def __str__(self) -> str:
        return f"sample {self.index} ({self.group})"


def samples(pairing: Pairing, options: Options, count: int) -> Iterator[Sample]:
    """About `count` samples (all the given data in any case), made one at a time, the main ones first."""
    raise NotImplementedError
