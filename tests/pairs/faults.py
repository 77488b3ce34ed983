"""The faults, and the side of a pair that is being described, which says where one is planted."""

from collections import Counter
from dataclasses import dataclass
from random import Random

import numpy as np

GRADED = (
    "gain",
    "channel_gain",
    "one_weight",
    "lost_bias",
    "shifted_bias",
    "dead_channels",
    "wrong_slope",
    "capped_activation",
    "wrong_epsilon",
    "lost_centring",
    "attention_scale",
    "lost_residual",
    "state_decay",
    "moved_condition",
    "wrong_offset",
    "temperature",
    "moved_threshold",
    "read_scale",
    "read_zero_point",
    "narrow_range",
    "coarse_steps",
    "coarse_weights",
)
"""Those that grow with a size from 0 to 1."""
ALL_OR_NOTHING = (
    "transposed",
    "swapped_channels",
    "rolled_bias",
    "flipped_kernel",
    "wrong_activation",
    "swapped_gate",
    "lost_mask",
    "shifted_mask",
    "trip_count",
    "swapped_branches",
    "ids_off_by_one",
    "reversed_order",
    "rolled_scales",
)
FAULTS = (*GRADED, *ALL_OR_NOTHING)
MATTERS_OF_DEGREE = ("narrow_range", "coarse_steps", "coarse_weights")
"""A little of these is only another valid quantization."""
_OF_QUANTIZERS = ("read_scale", "read_zero_point", "narrow_range", "coarse_steps")
_OF_EVERY_LAYER = (
    *("gain", "channel_gain", "one_weight", "lost_bias", "shifted_bias", "dead_channels", "transposed"),
    *("swapped_channels", "rolled_bias", "wrong_activation", "capped_activation", "coarse_weights"),
)


def odds(kind):
    """How likely a fault is to be chosen where it is offered: more so, the fewer models offer it."""
    if kind in _OF_QUANTIZERS:
        return 12
    return 1.5 if kind in _OF_EVERY_LAYER or kind in ("lost_mask", "reversed_order") else 4


@dataclass(frozen=True)
class Fault:
    kind: str
    site: int
    """Which of the places that offer this kind."""
    size: float

    def __str__(self):
        return f"{self.kind}#{self.site}" + f"={self.size:.2g}" * (self.kind in GRADED)


class Side:
    """One description makes BEFORE, the sound AFTER and the faulty one, by asking this what to do.

    `random` and `normal` must be drawn from in the same order on every side, so that all get the same model.
    """

    def __init__(self, recipe, name, fault=None):
        self.recipe, self.name, self.fault = recipe, name, fault
        self.format = recipe.formats[name == "after"]
        self.restructured = name == "after" and recipe.restructured
        self.random = Random(recipe.seed)
        self.offered = Counter()
        self._arrays = np.random.default_rng(recipe.seed)

    def normal(self, *shape):
        return self._arrays.standard_normal(shape, np.float32)

    def rewrites(self):
        """Whether to take a chance to write something in another way."""
        return self.random.random() < 0.6 and self.restructured

    def wrong(self, kind):
        """Offer a place for a fault. Gives its size if it is planted here, and otherwise 0."""
        site = self.offered[kind]
        self.offered[kind] += 1
        return self.fault.size if self.fault and (self.fault.kind, self.fault.site) == (kind, site) else 0
