"""A softmax saturates and an argmax keeps one bit of its input, so what feeds them is compared too.

That only adds to what an output owes. With or without a head, it is judged itself.
"""

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.errors import InvalidModelError
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import distance, rms, unmasked
from graphcheck.verify.outputs.kinds import picked_by
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides, Trial


def _head(side: Side, output: str) -> tuple[str, int, bool] | None:
    """The tensor that feeds it, the axis of the classes, and whether only their order matters."""
    tensor, found, axis, order_only = picked_by(side, output) or output, None, -1, False
    while (made_by := side.producers.get(tensor)) and made_by.inputs:
        ranks = made_by.role is Role.ARGMAX or (Fact.RANKS in made_by.facts and tensor != made_by.outputs[0])
        passed = made_by.role is Role.CONVERT or (made_by.role is Role.MOVE and found is None)
        squashes = made_by.role is Role.SOFTMAX or (made_by.role is Role.MONOTONE and order_only)
        if not ranks and not ((passed or squashes) and tensor == made_by.outputs[0]):
            break
        tensor = made_by.inputs[0]
        if ranks:
            axis, order_only = int(made_by.attrs.get("axis", -1)), True
        if not passed:
            found = tensor
    return (found, axis, order_only) if found and found in side.producers else None


def find_heads(sides: Sides, trials: list[Trial]) -> dict[Link, Link]:
    """Leaves out a pair that differs only in ways that the softmax or argmax cannot see."""
    heads: dict[Link, Link] = {}
    for output in sides.outputs:
        ours, theirs = _head(sides.before, output.before), _head(sides.after, output.after)
        if not ours or not theirs:
            continue
        if known := [link for link in (*heads.values(), *sides.outputs) if link.before == ours[0]]:
            heads[output] = known[0]
            continue
        try:
            runs = [
                (
                    sides.before.observe(trial.before_feeds, [ours[0]]),
                    sides.after.observe(trial.after_feeds, [theirs[0]]),
                )
                for trial in trials
            ]
        except InvalidModelError:
            continue
        if not all(sides.before.is_real(ours[0], a) and sides.after.is_real(theirs[0], b) for a, b in runs):
            continue
        pairs = [(sides.before.reals(ours[0], a), sides.after.reals(theirs[0], b)) for a, b in runs]
        if all(a.size == b.size > 1 and -a.ndim <= ours[1] < a.ndim for a, b in pairs) and _comparable(
            pairs, *ours[1:]
        ):
            heads[output] = Link(ours[0], theirs[0])
    return heads


def thresholded(sides: Sides) -> list[Link]:
    """What both models compare with the same constant to make an output. Those are likely to be the same tensor."""

    def operand(side: Side, output: str) -> tuple[str, list[Array]] | None:
        made_by = side.producers.get(picked_by(side, output) or "")
        if made_by and Fact.LISTS in made_by.facts and len(made_by.inputs) == 1:
            return operand(side, made_by.inputs[0])
        varying = [name for name in made_by.inputs if name in side.activations] if made_by else []
        if not made_by or made_by.role is not Role.COMPARE or len(varying) != 1:
            return None
        return varying[0], [side.stored[name] for name in made_by.inputs if name in side.stored]

    found = ((operand(sides.before, link.before), operand(sides.after, link.after)) for link in sides.outputs)
    return [
        Link(ours[0], theirs[0])
        for ours, theirs in found
        if ours and theirs and len(ours[1]) == len(theirs[1]) == 1 and np.array_equal(ours[1][0], theirs[1][0])
    ]


def _comparable(pairs: list[tuple[Array, Array]], axis: int, order_only: bool) -> bool:
    def rows(values: Array, like: Array) -> Array:
        return (
            np.moveaxis(unmasked(values).reshape(like.shape), axis, -1).reshape(-1, like.shape[axis]).astype(np.float64)
        )

    if len({a.shape[axis] for a, _ in pairs}) > 1:
        return False
    ours, theirs = np.concatenate([rows(a, a) for a, _ in pairs]), np.concatenate([rows(b, a) for a, b in pairs])
    if distance(ours, theirs) > POLICY.near:
        return False
    error = rms(theirs - ours)
    ours, theirs = ours - ours.mean(1, keepdims=True), theirs - theirs.mean(1, keepdims=True)
    if not ours.any():
        return False  # Any two tensors are alike where neither varies.
    gain = (ours * theirs).sum() / (np.square(ours).sum() or 1) if order_only else 1
    unseen = rms(theirs - gain * ours) < POLICY.unseen * error
    return not unseen
