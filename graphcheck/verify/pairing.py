"""Which inputs and outputs of AFTER stand for which of BEFORE."""

from dataclasses import dataclass

from graphcheck.engines.model import Model, Values
from graphcheck.errors import InvalidModelError
from graphcheck.ir import Array
from graphcheck.verify.options import Options


class LostInterface(InvalidModelError):
    """AFTER lacks an input or output of BEFORE, or needs an input that BEFORE does not. That is a finding."""


@dataclass(frozen=True)
class Link:
    """A tensor of BEFORE and the tensor of AFTER that holds the same real values."""

    before: str
    after: str
    axes: tuple[int, ...] | None = None
    """`after.transpose(axes)` is in BEFORE's layout."""


@dataclass(frozen=True)
class Pairing:
    before: Model
    after: Model
    inputs: tuple[Link, ...]
    """An input that AFTER has dropped because no output needs it has no link."""
    outputs: tuple[Link, ...]
    before_inputs: tuple[str, ...]
    """All that are fed to BEFORE."""
    described: dict[str, str]
    """Each of those with its type, shape and domain, for `Result.inputs`."""
    notes: tuple[str, ...] = ()

    def feeds(self, values: Values) -> tuple[dict[str, Array], dict[str, Array]]:
        """A sample's real values as each model takes them: under its names, in its layout, type and encoding."""
        raise NotImplementedError


def pair(before: Model, after: Model, options: Options) -> Pairing:
    raise NotImplementedError
