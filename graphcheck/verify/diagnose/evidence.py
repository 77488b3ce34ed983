"""Capturing the values that enter the layer at fault, for a reproducer."""

from collections.abc import Sequence

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.matching import arranged
from graphcheck.verify.result import Evidence, Part
from graphcheck.verify.samples.draws import without_seeds
from graphcheck.verify.trial import Sides, Trial

_LAYOUTS = {(0, 2, 3, 1): "nchw", (0, 3, 1, 2): "nhwc"}


def gather_evidence(sides: Sides, trial: Trial) -> Evidence:
    return Evidence(trial.sample.values, _from_inputs(sides, trial, sides.pairing.outputs))


def gather_layer_evidence(
    sides: Sides, trial: Trial, link: Link, cuts: Sequence[Link], ours: Values, theirs: Values
) -> Evidence:
    before, after = sides.before, sides.after
    # A part can only start or end at a tensor that can be read without the tensors of its range.
    portable = [each for each in cuts if each.before in before.activations and not after.needs(each.after)]
    # Nor can it start or end inside a loop or a branch.
    portable = [
        each for each in portable if not (before.layout.is_inner(each.before) or after.layout.is_inner(each.after))
    ]
    later = before.downstream([link.before])
    end = next((each for each in portable if each.before in later), link)
    if before.layout.is_inner(end.before) or after.layout.is_inner(end.after):
        return gather_evidence(sides, trial)
    starts = [each for each in portable if each != end and each.before in ours and after.is_real(each.after, theirs)]
    whole = _from_inputs(sides, trial, sides.pairing.outputs)
    return Evidence(
        trial.sample.values, whole, _from_inputs(sides, trial, [end]), _layer(sides, starts, end, ours, theirs)
    )


def _layout(links: Sequence[Link]) -> str | None:
    return next((_LAYOUTS[link.axes] for link in links if link.axes in _LAYOUTS), None)


def _part(before_feeds: Values, after_feeds: Values, starts: Sequence[Link], ends: Sequence[Link]) -> Part:
    return Part(
        without_seeds(before_feeds),
        {link.after: after_feeds[link.after] for link in starts},
        tuple(link.before for link in starts),
        tuple(link.before for link in ends),
        tuple(link.after for link in ends),
        _layout([*starts, *ends]),
    )


def _from_inputs(sides: Sides, trial: Trial, ends: Sequence[Link]) -> Part:
    return _part(trial.before_feeds, trial.after_feeds, sides.pairing.inputs, ends)


def _layer(sides: Sides, starts: list[Link], end: Link, ours: Values, theirs: Values) -> Part | None:
    before, after = sides.before, sides.after
    while True:
        read_before = {each for op in before.region(end.before, {link.before for link in starts}) for each in op.inputs}
        read_after = {each for op in after.region(end.after, {link.after for link in starts}) for each in op.inputs}
        # Where only one side stops at a match, both have to go further back.
        one_sided = [link for link in starts if link.before in read_before and link.after not in read_after]
        if not one_sided:
            break
        starts = [link for link in starts if link not in one_sided]
    reached = {link.before: link for link in (*sides.pairing.inputs, *starts) if link.before in read_before}
    feeds = {}
    for name, link in reached.items():
        reals = arranged(after.reals(link.after, theirs), link, ours[name].shape) if link.after in theirs else None
        if reals is None:
            return None
        feeds[name] = before.storing(name, reals, np.dtype(ours[name].dtype))
    return (
        _part(feeds, theirs, list(reached.values()), [end])
        if len({link.after for link in reached.values()}) == len(reached)
        else None
    )
