"""Which tensors of AFTER hold the same values as which of BEFORE. Names break ties; values decide."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Values
from graphcheck.ir import FLOATS, Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import distance, finite, spread_out, unmasked
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side

Axes = tuple[int, ...] | None

_LAYOUTS: dict[int, list[Axes]] = {
    3: [(0, 2, 1)],
    4: [(0, 2, 3, 1), (0, 3, 1, 2)],
    5: [(0, 2, 3, 4, 1), (0, 1, 3, 4, 2), (0, 1, 4, 2, 3)],
}
_SKETCH = 192
_TURNS = 2
_MOST_CANDIDATES = 2000


def arranged(values: Array, link: Link, shape: Sequence[int]) -> Array | None:
    """AFTER's tensor in BEFORE's layout and shape, if it can be."""
    if link.axes is not None and len(link.axes) == values.ndim:
        values = values.transpose(link.axes)
    return values.reshape(shape) if values.size == math.prod(shape) else None


def turn_for_turn(values: Array, link: Link, others: Array) -> Array | None:
    """The same for a tensor in a loop. The turns that AFTER has not taken are those of `others`."""
    taken = arranged(values[: len(others)], link, (min(len(values), len(others)), *others.shape[1:]))
    return None if taken is None else np.concatenate([taken, others[len(taken) :]])


def sketch(values: Array, axes: Axes) -> Array:
    laid_out = values if axes is None else values.transpose(axes)
    return finite(np.asarray(laid_out.flat[spread_out(values.size, _SKETCH)], np.float64))


@dataclass
class _Sketches:
    """A few elements of every tensor from each run, which is all that matching needs to keep."""

    side: Side
    candidates: list[str]
    layouts: bool
    by_pattern: bool = False
    """Whether tensors are compared by their pattern alone, whatever their mean and their spread."""

    def __post_init__(self) -> None:
        self.rows: dict[tuple[str, Axes], list[Array]] = {}
        self.sizes: dict[str, list[int]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.limits: dict[str, tuple[float, float]] = {}

    def add(self, values: Values) -> None:
        for tensor in self.candidates:
            usable = self.side.is_real(tensor, values) and values[tensor].size
            reals = self.side.reals(tensor, values) if usable else np.zeros(0)
            # The two models' loops may take different numbers of turns.
            reals = reals[:_TURNS] if self.side.layout.has_turns(tensor) else reals
            self.sizes.setdefault(tensor, []).append(reals.size)
            if usable:
                self.shapes[tensor], grid = reals.shape, self.side.grid(tensor, values)
                if grid and grid.is_bounded:
                    self.limits[tensor] = float(np.min(grid.low)), float(np.max(grid.high))
                for axes in [None, *(_LAYOUTS.get(reals.ndim, []) if self.layouts else [])]:
                    self.rows.setdefault((tensor, axes), []).append(unmasked(sketch(reals, axes)))

    def by_size(self, matched: Container[str]) -> dict[tuple[int, ...], list[tuple[str, Axes]]]:
        groups: dict[tuple[int, ...], list[tuple[str, Axes]]] = {}
        for (tensor, axes), rows in self.rows.items():
            if tensor not in matched and len(rows) == np.count_nonzero(self.sizes[tensor]):
                groups.setdefault(tuple(self.sizes[tensor]), []).append((tensor, axes))
        return groups

    def matrix(self, keys: Iterable[tuple[str, Axes]]) -> Array:
        rows = np.stack([np.concatenate(self.rows[key]) for key in keys])
        return finite((rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)) if self.by_pattern else rows

    def in_each_layout(self, tensor: str) -> Array:
        """Those that it has had in every run, since its rank may change."""
        keys = [(tensor, axes) for axes in (None, *_LAYOUTS.get(len(self.shapes[tensor]), ()))]
        return self.matrix(key for key in keys if len(self.rows.get(key, ())) == len(self.rows[tensor, None]))

    def centred(self, key: tuple[str, Axes]) -> Array:
        """Each run's values less their mean."""
        return np.concatenate([each - each.mean() for each in self.rows[key]])


def match_activations(
    before: Side,
    after: Side,
    traces: Iterable[tuple[Values, Values]],
    *,
    coarse: bool,
    gone: Container[str] = (),
    by_pattern: bool = False,
) -> dict[Link, float]:
    """With their distances, in BEFORE's order. With `coarse`, a chain of conversions counts as its last tensor.

    `gone` has the tensors of BEFORE that AFTER is known not to have.
    """

    def candidates(side: Side) -> list[str]:
        # A range only says how codes are read, and may change while the values stay.
        ranges = {end for tensor in side.activations if side.holds_codes(tensor) for end in side.needs(tensor)}
        values = (tensor for tensor in side.activations if tensor not in ranges)
        return [
            tensor
            for tensor in values
            if not coarse or (side.is_last_encoding(tensor) and not _is_misread(side, tensor))
        ]

    # Codes whose range is only known at run time cannot be written from outside.
    writable = [name for name in candidates(before) if not before.needs(name) and name not in gone]
    ours = _Sketches(before, writable, layouts=False, by_pattern=by_pattern)
    theirs = _Sketches(after, candidates(after), layouts=True, by_pattern=by_pattern)
    for our_values, their_values in traces:
        ours.add(our_values)
        theirs.add(their_values)
        del our_values, their_values  # Or two traces of each model would be held at once.
    links = {link.before: (link, 0.0) for link in _twins(ours, theirs)} if coarse else {}
    their_groups = theirs.by_size(
        {link.after for link, _ in links.values()} | set(_only_moved(theirs) if coarse else ())
    )
    for sizes, keys in ours.by_size(links).items():
        if sizes in their_groups:
            links |= {match[0].before: match for match in _match_group(ours, keys, theirs, their_groups[sizes])}
    ordered = dict(links[tensor] for tensor in before.activations if tensor in links)
    return _uncrossed(ordered, before, theirs) if coarse else ordered


def _only_moved(theirs: _Sketches) -> Iterator[str]:
    """The tensors that are moved and then quantized. Their codes stand for them, as they would without the move.

    Or else the range would lie inside the next layer, and what it cuts off would be blamed on that.
    """
    side = theirs.side
    for name, limits in theirs.limits.items():
        tensor = side.conversions(name)[-1]
        while (
            (move := side.producers.get(tensor)) and move.role is Role.MOVE and len(side.readers.get(tensor, ())) == 1
        ):
            tensor = move.inputs[0]
            is_private = len(side.readers[tensor]) == 1 and tensor not in side.outputs
            if not is_private or tensor in theirs.limits or theirs.sizes.get(tensor) != theirs.sizes[name]:
                break
            pairs = product(np.clip(theirs.in_each_layout(tensor), *limits), theirs.in_each_layout(name))
            if any(distance(*each) <= POLICY.near / 3 for each in pairs):
                yield tensor


def _uncrossed(links: dict[Link, float], before: Side, theirs: _Sketches) -> dict[Link, float]:
    """Where a layer changes its tensor by less than the noise so far, each end of it may be nearer to the other's."""
    after, shapes = theirs.side, theirs.shapes
    own, their_cuts = {link.before: link for link in links}, after.with_ranges(link.after for link in links)
    swaps: dict[str, str] = {}
    for late in links:
        for early in map(own.__getitem__, before.starts(late.before, own)):
            is_free = swaps.keys().isdisjoint((early.after, late.after)) and early.axes == late.axes
            is_alike = shapes.get(early.after) == shapes.get(late.after) and not (early.is_twin or late.is_twin)
            if is_free and is_alike and late.after in after.starts(early.after, their_cuts):
                swaps |= {early.after: late.after, late.after: early.after}
    return {replace(link, after=swaps.get(link.after, link.after)): gap for link, gap in links.items()}


def _is_misread(side: Side, tensor: str) -> bool:
    """Whether it holds codes that are only decoded, on another grid than they were made for.

    The codes would be the closer match, and leave the mistake to the next layer, whose other operands dilute it.
    """
    readers = side.readers.get(tensor, ())
    decoding = (Fact.DECODES in each.facts and each.role is not Role.CONVERT for each in readers)
    return bool(readers) and side.holds_codes(tensor) and tensor not in side.outputs and all(decoding)


def _twins(ours: _Sketches, theirs: _Sketches) -> Iterator[Link]:
    """Where AFTER is BEFORE with conversions added, the tensors that stand in the same place.

    Values cannot tell those apart where each layer changes them by less than a spacing.
    """
    numbers: dict[object, int] = {}
    (mine, my_places), (yours, your_places) = (_places(each.side, numbers) for each in (ours, theirs))
    if [*map(mine.get, ours.side.outputs)] != [*map(yours.get, theirs.side.outputs)]:
        return
    last = {yours[name]: name for name in theirs.candidates if name in yours and your_places[yours[name]] == 1}
    for name in (name for name in ours.candidates if mine.get(name) in last and my_places[mine[name]] == 1):
        # One on a branch that no run here took may still be taken by a probe.
        is_real = any(ours.sizes[name]) or (
            ours.side.static(name).dtype in FLOATS and name not in ours.side.layout.ragged
        )
        # Both models may round a tensor for one of its readers, and leave it as it is for another.
        is_kept = ours.side.is_coarse and name in theirs.sizes and yours.get(name) == mine[name]
        twin = name if is_kept else last[mine[name]]
        is_beside = ours.side.layout.is_inner(name) == theirs.side.layout.is_inner(twin)
        if is_real and is_beside and ours.shapes.get(name) == theirs.shapes.get(twin):
            yield Link(name, twin, is_twin=True)


def _places(side: Side, numbers: dict[object, int]) -> tuple[dict[str, int], Counter[int]]:
    """A number for each activation that follows from the ops before it, and how many ops have each number."""
    found = {name: numbers.setdefault(position, len(numbers)) for position, name in enumerate(side.inputs)}
    counts = Counter(found.values())
    for operation in side.operations:
        operands = tuple(found[name] for name in operation.inputs if name in found)
        if operation.role is Role.CONVERT and operation.inputs[0] in found:
            found[operation.outputs[0]] = operands[0]
        elif operands or operation.carried:
            for port, name in enumerate(operation.outputs):
                found[name] = numbers.setdefault((operation.op, operands, port), len(numbers))
                counts[found[name]] += 1
    return found, counts


def _slightly_below(gaps: Array, favoured: Array, ties: Array) -> Array:
    return (gaps > favoured / POLICY.clearly_nearer) & (gaps < favoured - ties)


def _match_group(
    ours: _Sketches, our_keys: list[tuple[str, Axes]], theirs: _Sketches, their_keys: list[tuple[str, Axes]]
) -> Iterator[tuple[Link, float]]:
    if len(our_keys) * len(their_keys) > _MOST_CANDIDATES**2:
        # Comparing all pairs would be quadratic. A sample still cuts the model into layers, only thicker ones.
        our_keys = our_keys[:: len(our_keys) * len(their_keys) // _MOST_CANDIDATES**2 + 1]
    a, b = ours.matrix(our_keys), theirs.matrix(their_keys)
    norms = np.square(a).sum(1)[:, None]
    gaps = np.sqrt(np.maximum(norms + np.square(b).sum(1) - 2 * a @ b.T, 0))
    spreads = np.linalg.norm(a - a.mean(1, keepdims=True), axis=1)
    ties = 1e-6 * np.sqrt(norms[:, 0])
    columns = {key: column for column, key in enumerate(their_keys)}
    for row, (tensor, _) in enumerate(our_keys):
        # Noise can bring a tensor slightly closer to its namesake's operand than to its namesake, as with a small tanh.
        if (own := columns.get((theirs.side.model.find(tensor) or tensor, None))) is not None:
            gap = gaps[row, own]
            gaps[_slightly_below(gaps[:, own], gap, ties[row]), own] = np.inf
            gaps[row, _slightly_below(gaps[row], gap, ties[row])] = np.inf
    for (name, axes), column in columns.items():
        # Noise can also favour the rounding that one reader gets over the tensor that the others read.
        for source in (columns[each, axes] for each in theirs.side.conversions(name)[1:] if (each, axes) in columns):
            gaps[_slightly_below(gaps[:, column], gaps[:, source], ties), column] = np.inf
    closest_to_theirs = gaps.min(0)
    rows, taken = {}, set()
    for row, (tensor, _) in enumerate(our_keys):
        best = np.flatnonzero(gaps[row] <= gaps[row].min() + ties[row])
        namesake = columns.get((theirs.side.model.find(tensor) or tensor, None))
        column = namesake if namesake is not None and namesake in best else int(best[0])
        mutual = gaps[row, column] <= closest_to_theirs[column] + ties[row]
        if mutual and spreads[row] > 0 and gaps[row, column] <= POLICY.near * spreads[row]:
            taken.add(their_keys[column][0])
            yield Link(tensor, *their_keys[column]), gaps[row, column] / spreads[row]
        else:
            rows[row] = namesake
    # What is left may be clipped or shifted, or be the very tensor that is wrong and known only by its name.
    for column, (name, axes) in enumerate(their_keys):
        if not (rows and taken.isdisjoint(theirs.side.conversions(name))):
            continue
        if name in theirs.limits:
            distances = {row: distance(np.clip(a[row], *theirs.limits[name]), b[column]) for row in rows}
        elif theirs.side.conversions(name)[-1] in theirs.side.rough_sums:
            distances = {row: distance(ours.centred(our_keys[row]), theirs.centred((name, axes))) for row in rows}
        else:
            continue
        row = min(distances, key=distances.__getitem__)
        if distances[row] <= POLICY.near / 3 and b[column].std() > 0:
            taken.add(name)
            del rows[row]
            yield Link(our_keys[row][0], name, axes), POLICY.near
    for row, namesake in rows.items():
        if namesake is not None and their_keys[namesake][0] not in taken and spreads[row] > 0:
            yield Link(our_keys[row][0], *their_keys[namesake]), math.inf
