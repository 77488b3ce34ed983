"""Outputs that have a row for each token: which rows are padding, and whether the rows are logits."""

from graphcheck.ir import FLOATS, Array
from graphcheck.verify.interface.meaning import is_named
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.samples.domains import Interval
from graphcheck.verify.trial import Sides, Trial

_SMALLEST_VOCABULARY = 100


def real_positions(sides: Sides, trial: Trial, link: Link) -> Array | None:
    """On a main sample, where one mask has a place for each of the output's rows. A decoder's are the last of it."""
    interface, values = sides.pairing.interface, trial.sample.values
    masks = [name for name, spec in interface.specs.items() if spec.is_mask and values[name].ndim == 2]
    if len(masks) != 1 or not trial.sample.main or sides.calls or link.before in interface.fed_back.values():
        return None
    mask, declared = values[masks[0]], sides.before.static(link.before).shape
    if declared is None or len(declared) != 3 or not ((mask == 0) | (mask == 1)).all():
        return None
    tokens = (name for name, each in values.items() if name != masks[0] and each.ndim > 1 and len(each) == len(mask))
    for name in (
        name for name in tokens if name not in interface.fed_back and 0 < values[name].shape[1] <= mask.shape[1]
    ):
        if declared[1] in (None, (*(sides.before.static(name).shape or ()), None, None)[1]):
            real = mask[:, -values[name].shape[1] :] == 1
            return real if real.any() else None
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
