"""Outputs that have a row for each token: which rows are padding, and whether the rows are logits."""

from contextlib import suppress

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, Array
from graphcheck.verify.interface.meaning import is_named
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import difference, finite, largest, rms
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.domains import Interval
from graphcheck.verify.trial import Sides, Trial

_SMALLEST_VOCABULARY = 100
_FEWEST_TOKENS = 3


def real_positions(sides: Sides, trial: Trial, link: Link) -> Array | None:
    """On a main sample, where one mask has a place for each of the output's rows. A decoder's are the last of it."""
    interface, values = sides.pairing.interface, trial.sample.values
    masks = [name for name, spec in interface.specs.items() if spec.is_mask and values[name].ndim == 2]
    if len(masks) != 1 or not trial.sample.main or sides.calls or link.before in interface.fed_back.values():
        return None
    mask, shape = values[masks[0]], sides.before.static(link.before).shape
    alike = {n: e for n, e in values.items() if n != masks[0] and n not in interface.fed_back and e.ndim > 1}
    lengths = {each.shape[1] for each in alike.values() if len(each) == len(mask) and each.shape[1] <= mask.shape[1]}
    if (shape is not None and len(shape) != 3) or len(lengths) != 1 or not ((mask == 0) | (mask == 1)).all():
        return None
    (length,) = lengths
    if link not in sides.hiding and length >= _FEWEST_TOKENS and not mask[:, -length:].all():
        tokens = [name for name, each in alike.items() if each.shape[:2] == (len(mask), length)]
        sides.hiding[link] = _hiding_value(sides, values, masks[0], tokens, link)
    real = None if sides.hiding.get(link) is None else mask[:, -length:] != sides.hiding[link]
    return real if real is not None and real.any() else None


def _hiding_value(sides: Sides, values: Values, mask: str, tokens: list[str], link: Link) -> int | None:
    """The value of the mask with which the second token no longer reaches those behind it, if it otherwise does."""
    length = values[tokens[0]].shape[1]
    swapped = {name: values[name][:, [0, 2, *range(2, length)]] for name in tokens}

    def reaches(own: int, others: int) -> bool:
        stated = np.full_like(values[mask], others)
        stated[:, 1 - length] = own
        runs = (sides.pairing.feeds({**values, **each, mask: stated})[0] for each in ({}, swapped))
        old, new = (sides.before.reals(link.before, sides.before.run(each, [link.before])) for each in runs)
        if old.ndim != 3 or old.shape[:2] != (len(stated), length) or old.shape != new.shape:
            raise KeyError(link.before)
        return largest(difference(new, old)[:, 2:]) > POLICY.edge * rms(finite(old))

    with suppress(GraphcheckError, KeyError):
        return next((each for each in (0, 1) if not reaches(each, 1 - each) and reaches(1 - each, 1 - each)), None)
    return None


def holds_logits(sides: Sides, link: Link) -> bool:
    """Whether it scores each token that an input can hold."""
    static, interface = sides.before.static(link.before), sides.pairing.interface
    domains = (spec.read or spec.domain for spec in interface.specs.values())
    sizes = {each.high + 1 for each in domains if isinstance(each, Interval) and each.meaning == "indices"}
    width = static.shape[-1] if static.shape else None
    if static.dtype not in FLOATS or link in sides.headed or len(static.shape or (None, None)) < 2:
        return False
    is_vocabulary = width in sizes and (width or 0) >= _SMALLEST_VOCABULARY
    return is_vocabulary or (bool(sizes) and is_named(link.before, "logits"))
