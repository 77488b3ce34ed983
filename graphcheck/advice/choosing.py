"""In which order to keep layers in float, and how far to go. It runs no model itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from graphcheck.advice.costs import Source
from graphcheck.advice.layers import Layer
from graphcheck.advice.requantizing import Hazard, shields

_GUIDED_TRIES, _MOST_TRIES = 4, 7
_LAST_FEW = 3


class Step(NamedTuple):
    kept: frozenset[Layer]
    estimate: float
    """Of the relative error that is left."""
    shields: Mapping[Layer, Layer] = MappingProxyType({})
    """Those of them that are only kept so that the runtime leaves another in float, each with that other."""


class Tried(NamedTuple):
    met: bool
    shortfall: float


def steps(sources: Sequence[Source], layers: Sequence[Layer]) -> list[Step]:
    """From none of the layers to all. Each step removes the most error for each layer that it adds."""
    needs = {source: frozenset(source.removed_by) for source in sources}
    touching: dict[Layer, list[Source]] = {layer: [] for layer in layers}
    for source in sources:
        for layer in source.removed_by:
            touching[layer].append(source)

    own = {source.layer: source.cost for source in sources if not source.is_result}

    def worth(added: frozenset[Layer]) -> tuple[float, int]:
        removed = dict.fromkeys(each for layer in added for each in touching[layer] if needs[each] <= added)
        return math.fsum(each.cost for each in removed) / len(added), -sum(layer.added_bytes for layer in added)

    def left() -> float:
        return math.sqrt(sum(each.cost for each in sources if needs[each] or not each.removed_by))

    found = [Step(frozenset(), left())]
    worths = {source: worth(needs[source]) for source in sources if needs[source]}
    while worths:
        added = needs[max(worths, key=worths.__getitem__)]
        changed = {source for layer in added for source in touching[layer]}
        needs |= {source: needs[source] - added for source in changed}
        for source in changed | {near for each in changed for layer in needs[each] for near in touching[layer]}:
            if needs[source]:
                worths[source] = worth(needs[source])
            else:
                worths.pop(source, None)
        found.append(Step(found[-1].kept | added, left()))
    if len(found) > 1:
        # All in float is no answer, so the last step is taken a layer at a time, for the sake of their weights.
        *rest, _ = sorted((e for e in layers if e not in found[-2].kept), key=lambda each: -own.get(each, 0.0))
        for layer in rest:
            earlier = found[-2]
            found.insert(-1, Step(earlier.kept | {layer}, math.sqrt(max(earlier.estimate**2 - own.get(layer, 0.0), 0))))
    return found


def shielded(order: Sequence[Step], hazards: Sequence[Hazard], sources: Sequence[Source]) -> list[Step]:
    """The same steps, each with the neighbours that it needs. A later step may do without those of an earlier one."""
    first, *later = order
    is_undone = any(each.strikes(first.kept) for each in hazards)
    found = {first.kept: first}
    for step in order if is_undone else later:
        added = shields(hazards, step.kept)
        kept = step.kept.union(added)
        gone = (each for each in sources if not added.keys().isdisjoint(each.removed_by))
        gain = math.fsum(each.cost for each in gone if kept.issuperset(each.removed_by))
        found.setdefault(kept, Step(kept, math.sqrt(max(step.estimate**2 - gain, 0)), added))
    # Neighbours can fill a step up to all the layers, and that has to stay the last.
    found[order[-1].kept] = found.pop(order[-1].kept)
    return list(found.values())


def first_that_meets(order: Sequence[Step], first: Tried, attempt: Callable[[int], Tried]) -> tuple[int | None, bool]:
    """Its index, given that the `first` fails, and whether the step before it was seen to fail.

    Each attempt scales the estimates, which then say where to try next. The last step, all in float, is no answer.
    """
    low, high, at, last, tries = 0, len(order) - 1, 0, first, 0
    while high - low > 1 and (tries < _MOST_TRIES or high == len(order) - 1):
        at = _guess(order, range(low + 1, high), at, last) if tries < _GUIDED_TRIES else (low + high + 1) // 2
        last, tries = attempt(at), tries + 1
        low, high = (low, at) if last.met else (at, high)
    return high if high < len(order) - 1 else None, high - low == 1


def _guess(order: Sequence[Step], open_steps: range, at: int, last: Tried) -> int:
    """The answer is likeliest to be the step that removes the last outlier, since an estimate is only rough."""

    def removes_an_outlier(index: int) -> bool:
        return order[index].estimate < order[index - 1].estimate / 2

    if last.met and removes_an_outlier(at):
        return at - 1
    enough = order[at].estimate / last.shortfall if last.shortfall else math.inf
    guess = next((index for index in open_steps if order[index].estimate <= enough), open_steps[-1])
    earlier = range(guess, open_steps.start - 1, -1)
    # Among the last few layers, any step halves what is left.
    return next((each for each in earlier if removes_an_outlier(each) and each < len(order) - _LAST_FEW), guess)


def halvings(order: Sequence[Step], most: int) -> list[int]:
    """The first steps at which the error has halved again, for a picture of the trade where there is no budget."""
    found = [0]
    for at, step in enumerate(order[:-1]):
        found += [at] * (step.estimate < order[found[-1]].estimate / 2)
    return found[1 : most + 1]
