"""The same random draws for both models.

A sample's seeds travel among its feeds, one for each random op that has a twin. Every run of that sample then gets the
same draws, also one whose inputs are nudged or whose layers are forced.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from graphcheck.engines.distributions import Rng, distribution_of, own_seeds
from graphcheck.engines.layout import Layout
from graphcheck.engines.model import Operation, Values
from graphcheck.engines.tap import shift
from graphcheck.errors import InvalidModelError, LimitError
from graphcheck.ir import Array, is_float
from graphcheck.verify.measures import as_numbers, difference, finite, ratio, rms

_SEED_OF = "\0seed of "
_FEW_DRAWS = 64
_MOST_PERMUTED = 4
_SPOT_STEPS = 2**40
_LEAST_GAP = 2**-7
"""Between two probabilities, relative. Rounding to half precision moves one by less."""
_LARGEST_SPOT = 1 - 2**-11


class Drawing(NamedTuple):
    """One side, on one sample."""

    layout: Layout
    feeds: Values
    outputs: Sequence[str]
    """In the same order on both sides."""
    constants: Values


class Twins(NamedTuple):
    """The first results of the random ops that stand for each other, in the same order."""

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    seed: int = 0
    spots: tuple[float, ...] = ()
    """Fractions that lie between a probability of one model and that of the other. Each third sample draws one."""

    def seeded(self, ours: Values, theirs: Values, sample: int) -> tuple[Values, Values]:
        """Both sides' feeds, with the seeds."""
        if not self.before:
            return ours, theirs
        spot = round(self.spots[sample // 3 % len(self.spots)] * _SPOT_STEPS) if self.spots and sample % 3 == 2 else 0

        def seeds(tensors: Sequence[str]) -> dict[str, Array]:
            numbers = enumerate(tensors)
            return {_SEED_OF + name: np.array([self.seed % 2**63, sample % 2**63, at, spot]) for at, name in numbers}

        return {**ours, **seeds(self.before)}, {**theirs, **seeds(self.after)}

    def notes(self) -> list[str]:
        listed = ", ".join(map(repr, self.before[:3])) + " and more" * (len(self.before) > 3)
        return [f"gave both models the same random draws for {listed}"] if self.before else []


def without_seeds(feeds: Values) -> dict[str, Array]:
    return {name: value for name, value in feeds.items() if not name.startswith(_SEED_OF)}


def find_twins(before: Drawing, after: Drawing, seed: int, *, seen: bool) -> Twins:
    """Ops of one distribution and shape, where there is no doubt which is which. A wrong guess is a false alarm.

    If no output has been `seen` to vary, large draws have no effect, as in dropout that keeps everything. A few numbers
    may have had none by chance.
    """
    most = math.inf if seen else _FEW_DRAWS
    ours, pairs = _alike(before, most), dict[str, str]()
    theirs = _alike(after, most) if ours else {}
    for kind, own in ours.items():
        others = theirs.get(kind, [])
        if set(own) == set(others):
            pairs |= {name: name for name in own}
        elif len(own) == len(others) == 1:
            pairs[own[0]] = others[0]
        else:
            left, right = _by_reach(before, own), _by_reach(after, others)
            pairs |= {each[0]: right[at][0] for at, each in left.items() if len(each) == len(right.get(at, ())) == 1}
    for kind, own in ours.items():
        if 1 < len(own) == len(theirs.get(kind, ())) <= _MOST_PERMUTED:
            pairs |= _closest_order(before, after, pairs, own, theirs[kind])
    return Twins(tuple(pairs), tuple(pairs.values()), seed, _spots(before, after) if pairs else ())


def _closest_order(
    before: Drawing, after: Drawing, pairs: Mapping[str, str], own: Sequence[str], others: Sequence[str]
) -> dict[str, str]:
    """Like ops are numbered as they are made, so names mislead. Draws that are exchanged have the same distribution."""

    def gap(order: Mapping[str, str]) -> float:
        tried = dict(sorted({**pairs, **order}.items()))
        feeds = Twins(tuple(tried), tuple(tried.values())).seeded(before.feeds, after.feeds, 0)
        ours, theirs = (
            run_seeded(side.layout, each, side.outputs, {}, {}, False, 0)
            for side, each in zip((before, after), feeds, strict=True)
        )
        both = [
            (ours[a], theirs[b])
            for a, b in zip(before.outputs, after.outputs, strict=True)
            if a in ours and b in theirs
        ]
        numbers = [(as_numbers(a), as_numbers(b)) for a, b in both if a.shape == b.shape]
        return sum(min(ratio(rms(difference(b, a)), rms(finite(a))), 1) for a, b in numbers)

    orders = [dict(zip(own, each, strict=True)) for each in permutations(others)]
    try:
        gaps = list(map(gap, orders))
    except (InvalidModelError, LimitError):
        return {}
    closest = [order for order, each in zip(orders, gaps, strict=True) if each <= 2 * min(gaps)]
    return closest[0] if len(closest) == 1 else {}


def _spots(before: Drawing, after: Drawing) -> tuple[float, ...]:
    def probabilities(side: Drawing) -> set[float]:
        scalars = (float(each.item()) for each in side.constants.values() if each.size == 1 and is_float(each.dtype))
        return {each for each in scalars if 0 < each < 1}

    ours, theirs, found = probabilities(before), probabilities(after), set[float]()
    for own, others in ((ours - theirs, theirs), (theirs - ours, ours)):
        for each in own:
            nearest = min([0.0, 1.0, *others], key=lambda other: abs(other - each))
            if abs(nearest - each) > _LEAST_GAP * each:
                found |= {(each + nearest) / 2, 1 - (each + nearest) / 2}
    return tuple(sorted(each for each in found if each <= _LARGEST_SPOT))


def _alike(side: Drawing, most: float) -> dict[Hashable, list[str]]:
    layout = side.layout
    # One draw for all turns of a loop would hide an op that was moved out of it.
    loops = any(each.carried and each.outputs[0] not in layout.state for each in layout.operations)
    ops = {each.outputs[0]: each for each in layout.operations if distribution_of(each)}
    ops = {name: each for name, each in ops.items() if not (loops and layout.is_inner(name))}
    try:
        made = layout.run(side.feeds, list(ops)) if ops else {}
    except (InvalidModelError, LimitError):
        return {}
    groups: dict[Hashable, list[str]] = {}
    for name, each in ops.items():
        shape = made[name].shape if name in made else None
        if math.prod(shape or ()) <= most:
            groups.setdefault((distribution_of(each), own_seeds(each), shape), []).append(name)
    return groups


def _by_reach(side: Drawing, tensors: Sequence[str]) -> dict[Hashable, list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for tensor in tensors:
        reached = {tensor}
        for each in side.layout.operations:
            reached.update(() if reached.isdisjoint(each.inputs) else each.outputs)
        groups.setdefault(tuple(name in reached for name in side.outputs), []).append(tensor)
    return groups


def run_seeded(
    layout: Layout, feeds: Values, fetches: Sequence[str], forced: Values, shifted: Values, precise: bool, seed: int
) -> dict[str, Array]:
    """As `Layout.run`, for feeds that may hold seeds."""
    run = partial(layout.run, plain := without_seeds(feeds), precise=precise, seed=seed)
    if len(plain) == len(feeds):
        return run(fetches, forced=forced, shifted=shifted)
    draws: dict[str, Array] = {}

    def seen(tensors: Sequence[str]) -> dict[str, Array]:
        """As their readers see them."""
        values = with_draws(tensors)
        moved = {name: shift(values[name], by) for name, by in shifted.items() if name in values}
        return values | moved | {name: value for name, value in forced.items() if name in values}

    def with_draws(tensors: Sequence[str]) -> dict[str, Array]:
        given = {name: shift(value, shifted[name]) if name in shifted else value for name, value in draws.items()}
        values = run(tensors, forced={**given, **forced}, shifted={n: shifted[n] for n in shifted if n not in given})
        return values | {name: value for name, value in draws.items() if name in values}

    ops = {each.outputs[0]: each for each in layout.operations if each.outputs and _SEED_OF + each.outputs[0] in feeds}
    sources = [name for name, each in ops.items() if (known := distribution_of(each)) and not known.reads_values]
    # Each op also runs as it is, which gives the shapes and types of its results.
    made = with_draws(sources) if sources else {}
    for name in sources:
        draws |= _results(ops.pop(name), feeds, made, ())
    for each in ops.values():
        draws |= _results(each, feeds, seen([*each.inputs, *each.outputs]), each.inputs)
    return with_draws(fetches)


def _results(operation: Operation, feeds: Values, made: Values, operands: Sequence[str]) -> Mapping[str, Array]:
    distribution, first = distribution_of(operation), operation.outputs[0]
    if distribution is None or not made.keys() >= {first, *operands}:
        return {}  # It is on a branch that was not taken.
    seed = feeds[_SEED_OF + first]
    rng = Rng(seed[:-1], int(seed[-1]) / _SPOT_STEPS or None)
    results = distribution.draw(rng, made[first].shape, operation.attrs, [made[name] for name in operands])
    return {name: np.asarray(value, made[name].dtype) for name, value in zip(operation.outputs, results, strict=False)}
