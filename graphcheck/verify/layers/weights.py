"""Each quantized constant of AFTER against its source in BEFORE.

Where the source is found, BEFORE can be run with the very weights that AFTER has. Their rounding then drops out of
the layer's error, and the layer's tolerance shrinks to that of its activations.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import permutations
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from graphcheck import cores, mapping
from graphcheck.engines.facts import Fact, Port, Role
from graphcheck.engines.model import Values
from graphcheck.ir import Array, DType, Literal
from graphcheck.records import record
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.matching import Axes, sketch
from graphcheck.verify.measures import difference, dot, finite, largest, ratio, rms, unmasked
from graphcheck.verify.noise.grids import Grid
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Deviation
from graphcheck.verify.side import Side

_MOST_TRIED = 256
_SPACINGS_TO_A_FACTOR = 4


@record
class Weights:
    link: Link
    substitute: Array
    """AFTER's values as BEFORE would hold them."""
    doubt: Array
    """The share of each spacing that the substitute does not account for, in AFTER's layout."""
    error: float
    """Relative, RMS."""
    size: float
    """The RMS of the source."""
    excess: Array | None = None
    """The errors that are more than half a spacing, if there are any."""
    worst: float = 0.0
    """The largest of those, as a share of what is allowed."""
    smallest_caught: float = 0.0
    """The factor that would put its largest weight more than half a spacing from its source."""
    is_folded: bool = False
    """Whether each output channel has taken a factor of its own."""
    factor: float = 1.0
    """Otherwise, the one that all have taken."""

    @property
    def deviation(self) -> Deviation:
        return Deviation(self.link.before, self.link.after, self.error, ratio(self.error, self.worst))


def match_weights(before: Side, after: Side, ours: Values, theirs: Values) -> list[Weights]:
    sources: dict[int, list[str]] = {}
    unrounded = _also_unrounded(before, after, ours, theirs)
    for tensor in before.constants:
        is_source = before.is_last_encoding(tensor) and before.is_real(tensor, ours) and not before.needs(tensor)
        if is_source and tensor not in unrounded:
            sources.setdefault(ours[tensor].size, []).append(tensor)
    rounded: dict[int, list[str]] = {}
    for tensor in after.constants:
        is_rounded = after.is_last_encoding(tensor) and after.is_real(tensor, theirs) and after.has_grid(tensor, theirs)
        if is_rounded and theirs[tensor].size > 1:
            rounded.setdefault(theirs[tensor].size, []).append(tensor)

    for table in _tables_kept(before, after, rounded):
        size = before.stored[table].size
        sources[size] = [name for name in sources.get(size, ()) if name != table]
    stored = {Literal.of(value) for value in after.stored.values() if value.size in rounded}

    def matches(size: int) -> Iterator[Weights]:
        names, last = sources.get(size, []), None
        unclaimed = {name: (at, before.reals(name, ours)) for at, name in enumerate(names)}
        for index, tensor in enumerate(rounded[size] if names else ()):
            own = _Rounded.of(after, tensor, theirs)
            is_twice = (
                len(after.conversions(tensor)) > 1 and before.is_coarse and len(_grids(after, tensor, theirs)) > 1
            )
            near = _around(names, index * len(names) // len(rounded[size]) if last is None else last)
            candidates = [
                (Link(name, tensor, axes), _unrounded(before, name, ours) if is_twice else unclaimed[name][1])
                for name in _likeliest_first(before, filter(unclaimed.__contains__, near), after, tensor)
                for axes in _arrangements(own.reals.shape, unclaimed[name][1].shape)
            ]
            weights = _as_stored(candidates, own) or next(_rescaled(candidates, own.reals, own.spacings), None)
            if weights and weights.excess is not None and _is_scaled_later(before, weights.link.before):
                # A batch norm that has hardly been trained is folded in as factors that are all but 1.
                same = [each for each in candidates if each[0] == weights.link]
                fitted = _rescaled(same, own.reals, own.spacings, share=1)
                weights = next((replace(each, is_folded=True, factor=1.0) for each in fitted), weights)
            last = None
            if weights and (weights.excess is None or not _is_computed_from_rounded(tensor, after, theirs)):
                last, _ = unclaimed.pop(weights.link.before)
                yield weights

    def of_size(size: int) -> list[Weights]:
        found = _with_spilled_substitutes(matches(size))
        unclaimed = set(sources.get(size, ())) - {each.link.before for each in found}
        claimed = {Literal.of(before.reals(each.link.before, ours)): each for each in found if unclaimed}
        # Where AFTER has merged equal weights, as a loop does those of its turns, one constant stands for them all.
        for name in (name for name in sources.get(size, ()) if claimed and name in unclaimed):
            if (weights := claimed.get(source := Literal.of(before.reals(name, ours)))) and source not in stored:
                found.append(replace(weights, link=replace(weights.link, before=name)))
        return found

    found: dict[str, list[Weights]] = {}
    for group in cores.spread(of_size, rounded, sizes=rounded):
        for weights in group:
            found.setdefault(weights.link.after, []).append(weights)
    # Sources that serve fewer layers than the rounded constant does would leave the others with an unrounded one.
    return [
        weights
        for tensor in after.constants
        if tensor in found
        and sum(_layers_served(before, each.link.before) for each in found[tensor]) >= _layers_served(after, tensor)
        for weights in found[tensor]
    ]


def _tables_kept(before: Side, after: Side, sizes: Container[int]) -> list[str]:
    """Those that AFTER still looks up unrounded. A rounded copy is then that of a head that is tied to the table."""

    def tables(side: Side) -> dict[str, Array]:
        names = (each.inputs[0] for each in side.operations if each.role is Role.LOOKUP and each.inputs)
        return {name: side.stored[name] for name in names if name in side.stored and side.stored[name].size in sizes}

    kept = [value for name, value in tables(after).items() if not after.is_rounded(name)]
    return [name for name, value in tables(before).items() if any(np.array_equal(value, each) for each in kept)]


def _with_spilled_substitutes(matches: Iterable[Weights]) -> list[Weights]:
    """Together they are as large as the model."""
    found: list[Weights] = []

    def substitutes() -> Iterator[tuple[int, Array]]:
        for weights in matches:
            found.append(replace(weights, substitute=np.empty(0)))
            yield len(found) - 1, weights.substitute

    return [replace(found[at], substitute=each) for at, each in mapping.spilled(substitutes()).items()]


def _layers_served(side: Side, constant: str) -> int:
    served, seen, pending = set[str](), {constant}, [constant]
    while pending:
        for reader in side.readers.get(pending.pop(), ()):
            if any(tensor in side.activations for tensor in reader.outputs):
                served.add(reader.name)
            else:
                pending += set(reader.outputs) - seen
                seen.update(reader.outputs)
    return len(served)


def _is_scaled_later(side: Side, constant: str) -> bool:
    """Whether the result of its layer is multiplied by constants, which a rewrite may have folded into it."""
    results = (name for name in side.downstream([constant], stop=side.activations) if name in side.activations)
    pending = [side.producers[name] for name in results]
    for _ in range(_SPACINGS_TO_A_FACTOR):
        readers = [each for made in pending for name in made.outputs[:1] for each in side.readers.get(name, ())]
        pending = [each for each in readers if sum(name in side.follows_values for name in each.inputs) == 1]
        if any(
            Port.VARIANCE in e.facts.ports.values() or e.facts.flags & {Fact.MULTIPLIES, Fact.DIVIDES} for e in pending
        ):
            return True
        passing = (Role.CONVERT, Role.MOVE)
        pending = [each for each in pending if each.role in passing or each.facts.flags & {Fact.ADDS, Fact.SUBTRACTS}]
    return False


def _grids(after: Side, tensor: str, theirs: Values) -> list[Grid]:
    """Weights that are rounded to one grid and then to another have the errors of both."""
    grids: list[Grid] = []
    for grid in filter(None, (after.own_grid(each, theirs) for each in after.conversions(tensor))):
        grids += [] if any(np.array_equal(grid.spacing, each.spacing) for each in grids) else [grid]
    return grids


def _unrounded(before: Side, source: str, ours: Values) -> Array:
    """The last grid may be BEFORE's own, as when a fake-quant reads them. Any weight could flip on that one."""
    reals, grid, first = before.reals(source, ours), before.grid(source, ours), before.conversions(source)[-1]
    if grid is None or first not in ours or ours[first].shape != reals.shape or before.grid(first, ours):
        return reals
    return np.asarray(np.clip(before.reals(first, ours), grid.low, grid.high), reals.dtype)


def _around(names: list[str], middle: int) -> list[str]:
    """Trying thousands of constants for each would be quadratic, and rewrites tend to keep their order."""
    start = max(0, min(middle - _MOST_TRIED // 2, len(names) - _MOST_TRIED))
    return names[start : start + _MOST_TRIED]


def _likeliest_first(before: Side, sources: Iterable[str], after: Side, tensor: str) -> list[str]:
    """Values cannot tell tied weights apart, though each copy may be rounded in its own way. Uses and names can."""
    is_table, stored = _is_looked_up(after, tensor), after.conversions(tensor)[-1]
    return sorted(sources, key=lambda n: (_is_looked_up(before, n) != is_table, -len(n) * stored.startswith(n)))


def _is_looked_up(side: Side, constant: str) -> bool:
    return any(each.role is Role.LOOKUP and each.inputs[0] == constant for each in side.readers.get(constant, ()))


def _is_computed_from_rounded(tensor: str, after: Side, theirs: Values) -> bool:
    """Such a constant has the errors of its operands too, so it is judged with the layer that reads it."""
    region = after.region(after.conversions(tensor)[-1], ())
    operands = (each for operation in region if operation.role is Role.OTHER for each in operation.inputs)
    return any(after.grid(each, theirs) for each in operands)


def _also_unrounded(before: Side, after: Side, ours: Values, theirs: Values) -> set[str]:
    """The shared constants that AFTER rounds for some of their uses only, so that no one substitute suits them all."""

    def uses(side: Side, name: str) -> list[str]:
        return [*(each.op for each in side.readers.get(name, ())), *[""] * (name in side.outputs)]

    def key(value: Array, use: str) -> object:
        return Literal(value, DType.of(value.dtype)), use

    shared = [name for name in before.constants if len(uses(before, name)) > 1 and before.is_real(name, ours)]
    reals = (name for name in after.constants if shared and after.is_real(name, theirs))
    kept = {key(theirs[name], use) for name in reals for use in set(uses(after, name))}
    # An equal copy that stayed as it was says nothing of a constant that kept its name and all its readers.
    changed = (name for name in shared if uses(before, name) != uses(after, name))
    return {name for name in changed if any(key(ours[name], use) in kept for use in set(uses(before, name)))}


@lru_cache(maxsize=256)
def _arrangements(shape: tuple[int, ...], wanted: tuple[int, ...]) -> tuple[Axes, ...]:
    """The plain reshape, and each transposition that gives the wanted sizes."""

    def long(sizes: Iterable[int]) -> list[int]:
        return [size for size in sizes if size != 1]

    orders = permutations(range(len(shape))) if len(shape) <= 5 else ()
    distinct = {tuple(axis for axis in axes if shape[axis] != 1): axes for axes in orders}
    moving = (axes for order, axes in distinct.items() if list(order) != sorted(order))
    return None, *(axes for axes in moving if long(shape[axis] for axis in axes) == long(wanted))


def _laid_out(values: Array, link: Link, like: Array) -> Array:
    return (values if link.axes is None else values.transpose(link.axes)).reshape(like.shape)


def _laid_back(values: Array, link: Link, shape: tuple[int, ...]) -> Array:
    """From BEFORE's layout to that of AFTER's `shape`."""
    if link.axes is None:
        return values.reshape(shape)
    return values.reshape([shape[axis] for axis in link.axes]).transpose(np.argsort(link.axes))


class _Rounded(NamedTuple):
    """A constant's values with what says how far each may be from its source. All have one shape."""

    reals: Array
    spacings: Array
    lowest: Array
    highest: Array
    """A value at or beyond one of these is at an end of its range."""
    lifted: Array

    @staticmethod
    def of(after: Side, tensor: str, theirs: Values) -> "_Rounded":
        reals, grids = after.reals(tensor, theirs), _grids(after, tensor, theirs)
        spacings, whole = reduce(np.add, (each.spacing for each in grids)), reduce(Grid.after, grids)
        lowest, highest = reals.min(), reals.max()
        if whole.is_bounded:
            lowest, highest = (
                np.maximum(lowest, whole.low + spacings / 2),
                np.minimum(highest, whole.high - spacings / 2),
            )
        lifted = POLICY.lifted * any(after.static(each).dtype is DType.float16 for each in after.conversions(tensor))
        rest = (np.asarray(each, reals.dtype) for each in (spacings, lowest, highest, lifted))
        return _Rounded(reals, *(np.broadcast_to(each, reals.shape) for each in rest))

    def moved(self, move: Callable[[Array], Array]) -> "_Rounded":
        return _Rounded(*map(move, self))

    def allowed(self, error: Array) -> Array:
        """Half a spacing, and more where quantizers are known to go further.

        A rounded zero point can miss the extreme weights by a further half spacing. So does a symmetric range, whose
        one side is a spacing shorter than the other.
        """
        is_cut_off = ((error > 0) & (self.reals <= self.lowest)) | ((error < 0) & (self.reals >= self.highest))
        sizes, allowed = np.abs(finite(self.reals)), self.spacings * POLICY.half_spacing
        allowed = allowed + allowed * is_cut_off + (1e-6 * sizes + 1e-37)
        return np.asarray(np.maximum(allowed, sizes * (sizes <= self.lifted)) if self.lifted.flat[0] else allowed)


def _as_stored(candidates: list[tuple[Link, Array]], rounded: _Rounded) -> Weights | None:
    """The source of which nearly all is within half a spacing. Of equal ones it is the first, in any layout."""
    some, close = rounded.moved(partial(sketch, axes=None)), []
    for link, source in candidates:
        errors = some.reals - sketch(_laid_back(source, link, rounded.reals.shape), None)
        is_near = np.count_nonzero(np.abs(errors) <= some.allowed(errors)) >= POLICY.mostly * errors.size
        # A mask is mostly zeros, and so is near many a small bias.
        if is_near and not (source.min() < -POLICY.mask < rounded.reals.min() - rounded.spacings.max()):
            close.append((float(np.abs(errors).sum()), link, source))
    # Weights that an outlier has all but rounded to zero are near in many layouts, and only all of them tell which.
    fits = (
        _beside(link, source, rounded.moved(partial(_laid_out, link=link, like=source)))
        for _, link, source in sorted(close, key=itemgetter(0))
    )
    best = next(fits, None)
    return best if best is None or best.excess is None else next((e for e in fits if e.excess is None), best)


def _beside(link: Link, source: Array, rounded: _Rounded) -> Weights:
    substitute, excess, worst, squares = np.ascontiguousarray(rounded.reals), None, 0.0, np.zeros(2)
    rounded, top, caught = rounded._replace(reals=substitute), 0.0, math.inf
    for part in cores.stretches(source.shape):
        own, sizes = rounded.moved(itemgetter(part)), np.abs(unmasked(source[part]))
        error = difference(own.reals, source[part])
        is_near = (np.abs(error) <= POLICY.half_spacing * own.spacings).all()
        if not is_near and (beyond := largest(error / (allowed := own.allowed(error)))) > 1:
            worst = max(worst, beyond)
            excess = np.zeros(source.shape, error.dtype) if excess is None else excess
            excess[part] = np.where(np.abs(error) > allowed, error, 0)
        squares += [dot(each, each) for each in (finite(error), finite(source[part]))]
        if (size := float(sizes.flat[at := sizes.argmax()])) > top:
            top, caught = size, 4 * POLICY.half_spacing * float(own.spacings.flat[at]) / size
    lost, size = np.sqrt(squares / source.size).tolist()
    return Weights(link, substitute, np.zeros(()), ratio(lost, size), size, excess, worst, caught)


def _rescaled(
    candidates: list[tuple[Link, Array]], reals: Array, spacings: Array, share: float = POLICY.mostly
) -> Iterator[Weights]:
    """Sources of which that share of the output channels fit once each is scaled, as by a folded batch norm.

    The factors are only fitted, not trusted: BEFORE still applies its own, so a wrong one shows in the layer.
    """
    for link, source in candidates:
        if source.ndim < 2 or not np.isfinite(source).all():
            continue
        rounded, spacing = _laid_out(reals, link, source), _laid_out(spacings, link, source)
        # Channels come last in TensorFlow (last two in a depthwise filter), and first in ONNX and TFLite.
        for others in dict.fromkeys(
            [tuple(range(source.ndim - 1)), tuple(range(1, source.ndim)), tuple(range(source.ndim - 2))]
        ):
            if math.prod(source.shape[axis] for axis in others) < 4:
                continue
            corner = tuple(slice(None) if axis in others else slice(8) for axis in range(source.ndim))
            if (
                np.mean(np.less_equal(*_factor_bounds(source[corner], rounded[corner], spacing[corner], others)))
                >= share
            ):
                low, high = _factor_bounds(source, rounded, spacing, others)
                if np.mean(low <= high) >= share:
                    yield _substituted(link, source, rounded, spacing, others, low, high, reals.shape)


def _factor_bounds(source: Array, rounded: Array, spacing: Array, others: tuple[int, ...]) -> tuple[Array, Array]:
    """For each channel, the factors that put every weight within half a spacing. There are none if low > high."""
    usable = (source != 0) & (rounded > rounded.min()) & (rounded < rounded.max())
    centre, reach = rounded / source, (POLICY.half_spacing * spacing + 1e-6 * np.abs(rounded)) / np.abs(source)
    low = np.where(usable, centre - reach, -np.inf).max(others, keepdims=True)
    high = np.where(usable, centre + reach, np.inf).min(others, keepdims=True)
    return low, high


def _substituted(
    link: Link,
    source: Array,
    rounded: Array,
    spacing: Array,
    others: tuple[int, ...],
    low: Array,
    high: Array,
    shape: tuple[int, ...],
) -> Weights:
    factor = (low + high) / 2
    # What the factor's uncertainty does to the channel, as a share of what its rounding does.
    size = np.sqrt(np.square(source, dtype=np.float64).mean(others, keepdims=True))
    doubt = (high - low) * size / np.sqrt(np.square(spacing).mean(others, keepdims=True) / 12)
    residual = np.abs(rounded - factor * source) / spacing
    known = (
        (low <= high)
        & (low * high > 0)
        & (doubt < 1)
        & (residual.max(others, keepdims=True) <= 2 * POLICY.half_spacing)
    )
    substitute = np.where(known, rounded / factor, source)
    doubts = _laid_back(np.broadcast_to(np.where(known, doubt, 1).astype(np.float32), source.shape), link, shape)
    error = ratio(rms(spacing) / math.sqrt(12), rms(rounded))
    least, most = (float(low[known].max()), float(high[known].min())) if known.any() else (1.0, 1.0)
    common = 1.0 if least > most or least <= 1 <= most else (least + most) / 2
    return Weights(link, substitute, doubts, error, rms(source), is_folded=least > most, factor=common)
