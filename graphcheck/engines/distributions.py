"""What each random op draws, as a function of a generator, so that two models can be given the same luck."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graphcheck.engines.facts import Role, kind_of
from graphcheck.engines.model import Operation
from graphcheck.ir import Array, Attrs, Computed

Size = tuple[int, ...]

_STEPS = 2**11
"""Float16 holds these too, so that no draw rounds up to the open end."""


class Rng(np.random.Generator):
    def __init__(self, seed: Array, spot: float | None = None) -> None:
        """`spot` is a fraction that is worth drawing far more often than luck would."""
        super().__init__(np.random.PCG64(seed))
        self._spot = spot

    def fractions(self, shape: Size) -> Array:
        draws = np.asarray(self.integers(_STEPS, size=shape) / _STEPS)
        return draws if self._spot is None else np.where(self.random(shape) < 0.5, self._spot, draws)


Draw = Callable[[Rng, Size, Attrs, Sequence[Array]], Sequence[Computed]]
"""Gives the op's results, from the shape of the first, its attributes and its operands."""


class Distribution(NamedTuple):
    draw: Draw
    reads_values: bool = False
    """Whether its operands do more than give it a shape."""


def _normal(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    return [attrs.get("mean", 0.0) + attrs.get("scale", 1.0) * rng.standard_normal(shape)]


def _truncated(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    draws = np.asarray(rng.standard_normal(shape))
    while (outside := np.abs(draws) >= 2).any():
        draws[outside] = rng.standard_normal(outside.sum())
    return [draws]


def _uniform(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    low, high = attrs.get("low", 0.0), attrs.get("high", 1.0)
    return [low + (high - low) * rng.fractions(shape)]


def _whole(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    low, high = (int(each.item()) for each in operands[1:])
    return [rng.integers(low, max(high, low + 1), shape)]


def _classes(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    """The largest logit after Gumbel noise is a draw from the softmax."""
    logits = operands[0].astype(np.float64)[..., None, :]
    return [(np.where(np.isfinite(logits), logits, -np.inf) + rng.gumbel(size=(*shape, logits.shape[-1]))).argmax(-1)]


def _coins(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    return [rng.fractions(shape) < operands[0]]


def _dropped(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    values, *given_rate, trains = operands
    rate = float(given_rate[0].item() if given_rate else 0.5) * bool(trains.any())
    kept = rng.fractions(shape) >= rate
    return [values * kept / (1 - rate), kept]


def _shuffled(rng: Rng, shape: Size, attrs: Attrs, operands: Sequence[Array]) -> list[Computed]:
    return [operands[0][rng.permutation(shape[0])] if shape else operands[0]]


_DISTRIBUTIONS = {
    kind: distribution
    for kinds, distribution in {
        "randomnormal randomnormallike randomstandardnormal": Distribution(_normal),
        "truncatednormal": Distribution(_truncated),
        "randomuniform randomuniformlike": Distribution(_uniform),
        "randomuniformint": Distribution(_whole, reads_values=True),
        "multinomial": Distribution(_classes, reads_values=True),
        "bernoulli": Distribution(_coins, reads_values=True),
        "dropout": Distribution(_dropped, reads_values=True),
        "randomshuffle": Distribution(_shuffled, reads_values=True),
    }.items()
    for kind in kinds.split()
}


def distribution_of(operation: Operation) -> Distribution | None:
    return _DISTRIBUTIONS.get(kind_of(operation.op)) if operation.role is Role.RANDOM else None


def own_seeds(operation: Operation) -> Hashable:
    """Ops that state the same seeds draw the same numbers, so those are part of what an op is."""
    return tuple(operation.attrs.get(name) or 0 for name in ("seed", "seed2"))
