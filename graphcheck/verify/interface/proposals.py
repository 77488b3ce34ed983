"""Likely values for the arguments of one operation, from the shapes of its subject and its results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from graphcheck.engines.needs import Want
from graphcheck.ir import Shape
from graphcheck.verify.samples.domains import Rng, Size

Numbers = Sequence[float]


@dataclass
class Call:
    """What is known of the operation, and what has been chosen for it so far."""

    rng: Rng
    results: Sequence[Shape]
    """As far as the model declares them."""
    channels_first: bool
    chosen: dict[Want, Numbers] = field(default_factory=dict)
    subject: Size = ()
    axis: int = 0
    slots: Sequence[float | None] = ()
    """The elements of the argument at hand, with None for those that an input gives."""

    @property
    def count(self) -> int:
        return len(self.slots)

    def axes(self, count: int) -> list[int]:
        return [int(axis) % len(self.subject) for axis in self.chosen.get(Want.AXES, range(count))]

    def image_axes(self, count: int, rank: int) -> list[int]:
        """Those that so many sizes of an image stand for."""
        if Want.AXES in self.chosen:
            return [int(axis) % rank for axis in self.chosen[Want.AXES]]
        first = rank - count if self.channels_first or count == rank else 1
        return list(range(first, first + count))

    def is_spatial(self, axis: int) -> bool:
        rank = len(self.subject)
        return rank < 4 or (axis >= 2 if self.channels_first else 0 < axis < rank - 1)

    def declared(self, axis: int, rank: int | None = None) -> int | None:
        """The size of the first result on that axis, if it has the subject's rank or that one."""
        result = self.results[0]
        return result[axis] if result is not None and len(result) == (rank or len(self.subject)) else None

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, max(low, high) + 1))

    def factors(self, product: int, count: int) -> list[int]:
        found = []
        for _ in range(count - 1):
            small = [each for each in range(1, math.isqrt(product) + 1) if not product % each]
            found.append(int(self.rng.choice([*small, *(product // each for each in small)] or [1])))
            product //= found[-1]
        return [int(each) for each in self.rng.permutation([*found, product][:count])]


def _signed(call: Call, axes: Sequence[int], rank: int) -> Numbers:
    """A permutation never counts from the end."""
    return [axis - rank * (len(axes) < rank and call.rng.random() < 0.25) for axis in axes]


def _axes(call: Call) -> Numbers:
    """Those on which the result differs from the subject come first."""
    rank = len(call.subject)
    order = [int(axis) for axis in call.rng.permutation(rank)]
    changed = sorted(order, key=lambda axis: call.declared(axis) in (None, call.subject[axis]))
    return _signed(call, order if call.count == rank else changed[: call.count], rank)


def _unit_axes(call: Call) -> Numbers:
    units = [axis for axis, size in enumerate(call.subject) if size == 1]
    return _signed(call, call.rng.permutation(units)[: call.count].tolist(), len(call.subject))


def _new_axes(call: Call) -> Numbers:
    rank = len(call.subject) + call.count
    order = sorted(call.rng.permutation(rank).tolist(), key=lambda axis: call.declared(axis, rank) not in (None, 1))
    return _signed(call, order[: call.count], rank)


def _steps(call: Call) -> Numbers:
    return [int(call.rng.choice([1, 1, 1, 2, -1])) for _ in range(call.count)]


def _windows(call: Call) -> list[tuple[int, int, int | None]]:
    """For each sliced axis: its size, the step, and how many elements the result is declared to have."""
    steps = call.chosen.get(Want.STEPS, [1] * call.count)
    axes = call.axes(call.count)
    return [(call.subject[axis], int(step), call.declared(axis)) for axis, step in zip(axes, steps, strict=False)]


def _starts(call: Call) -> Numbers:
    found, extents = [], call.chosen.get(Want.EXTENTS, ())
    for at, (size, step, declared) in enumerate(_windows(call)):
        length = max(int(extents[at]), 1) if at < len(extents) else declared or call.between(1, size)
        start = call.between(0, size - 1 - (length - 1) * abs(step))
        found.append(start if step > 0 else size - 1 - start)
    return found


def _spans(call: Call) -> list[tuple[int, int, int, int]]:
    """For each sliced axis: its size, the step, the start, and a number of elements."""
    found = []
    for (size, step, declared), given in zip(
        _windows(call), call.chosen.get(Want.STARTS, [0] * call.count), strict=False
    ):
        start = min(int(given) + size * (given < 0), size - 1)
        room = (size - 1 - start if step > 0 else start) // (abs(step) or 1) + 1
        found.append((size, step, start, call.between(1, room) if declared is None else declared))
    return found


def _ends(call: Call) -> Numbers:
    ends = ((size, min(start + step * length, size)) for size, step, start, length in _spans(call))
    return [end if end >= 0 else -size - 1 for size, end in ends]


def _extents(call: Call) -> Numbers:
    return [length for *_, length in _spans(call)]


def _pads(call: Call) -> Numbers:
    """In front and behind. A reflection must be shorter than what it reflects."""
    pairs = []
    for axis in call.axes(call.count // 2):
        size, declared = call.subject[axis], call.declared(axis)
        if declared is None:
            pairs.append([call.between(0, min(2, size - 1)) for _ in range(2)])
        else:
            front = call.between(min(declared - size, 0), max(declared - size, 0))
            pairs.append([front, declared - size - front])
    return [pair[side] for side in (0, 1) for pair in pairs]


def _shape(call: Call) -> Numbers:
    sizes = [call.declared(at, call.count) if size is None else int(size) for at, size in enumerate(call.slots)]
    rest = math.prod(call.subject) // math.prod(size for size in sizes if size and size > 0)
    # Beside a -1, any divisor does.
    spare = iter(call.factors(rest, sizes.count(None) + (-1 in sizes)))
    return [next(spare) if size is None else size for size in sizes]


def _broadcast(call: Call) -> Numbers:
    own = [*[1] * call.count, *call.subject][-call.count :]
    result = [*[None] * call.count, *(call.results[0] or ())][-call.count :]
    return [declared or (call.between(1, 3) if size == 1 else size) for size, declared in zip(own, result, strict=True)]


def _sizes(call: Call) -> Numbers:
    rank = len(call.results[0] or call.subject) or call.count
    found = []
    for axis in call.image_axes(call.count, rank):
        own = call.subject[axis] if rank == len(call.subject) else None
        guess = own if own and not call.is_spatial(axis) else call.between(2, 4) if own is None else None
        found.append(call.declared(axis, rank) or guess or call.between(max((own or 1) // 2, 2), 2 * (own or 1)))
    return found


def _scales(call: Call) -> Numbers:
    found = []
    for axis in call.image_axes(call.count, len(call.subject)):
        size, declared = call.subject[axis] or 1, call.declared(axis)
        if declared is None:
            found.append(float(call.rng.choice([2, 1.5, 0.75, 3, 1.25])) if call.is_spatial(axis) else 1.0)
        else:
            # The result's size is rounded down.
            beyond = float(call.rng.choice([0, 0.25, 0.5])) if declared % size == 0 else call.rng.uniform(0.1, 0.9)
            found.append(1.0 if declared == size else (declared + beyond) / size)
    return found


def _region(call: Call) -> Numbers:
    cropped = list(map(call.is_spatial, call.image_axes(call.count // 2, len(call.subject))))
    margins = call.rng.uniform(0, 0.4, (2, len(cropped))) * cropped
    return [*margins[0], *(1 - margins[1])]


def _block(call: Call) -> Numbers:
    result = call.results[0]
    return call.factors(call.subject[call.axis] // ((result and result[call.axis]) or 1), call.count)


def _parts(call: Call) -> Numbers:
    axis = int(call.chosen.get(Want.AXES, [call.axis])[0])
    declared = [size for each in call.results if each and (size := each[axis]) is not None]
    if len(declared) == call.count:
        return declared
    least = int(call.subject[axis] >= call.count)
    shares = call.rng.multinomial(call.subject[axis] - least * call.count, [1 / call.count] * call.count)
    return [least + int(each) for each in shares]


def _repeats(call: Call) -> Numbers:
    return [(call.declared(at) or 0) // (size or 1) or call.between(1, 3) for at, size in enumerate(call.subject)]


def _count(call: Call) -> Numbers:
    return [call.declared(call.axis) or call.between(1, call.subject[call.axis])]


_PROPOSALS: dict[Want, Callable[[Call], Numbers]] = {
    Want.AXES: _axes,
    Want.UNIT_AXES: _unit_axes,
    Want.NEW_AXES: _new_axes,
    Want.STEPS: _steps,
    Want.STARTS: _starts,
    Want.ENDS: _ends,
    Want.EXTENTS: _extents,
    Want.PADS: _pads,
    Want.SHAPE: _shape,
    Want.BROADCAST: _broadcast,
    Want.SIZES: _sizes,
    Want.SCALES: _scales,
    Want.REGION: _region,
    Want.BLOCK: _block,
    Want.PARTS: _parts,
    Want.REPEATS: _repeats,
    Want.COUNT: _count,
}


def propose(want: Want, call: Call) -> Numbers | None:
    """Nothing if the argument's length does not suit the subject, as happens while shapes are still being tried."""
    try:
        found = _PROPOSALS[want](call) if call.count else []
    except (IndexError, ZeroDivisionError):
        return None
    return found if len(found) == call.count else None
