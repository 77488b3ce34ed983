"""Ops that mix elements: products, windows, reductions, joins and pads. Images have their channels last here."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphcheck.ir import Array
from graphcheck.proof import arithmetic, moves
from graphcheck.proof.arithmetic import factored, fitted, scaled, shifted
from graphcheck.proof.constants import Constant, unit_of
from graphcheck.proof.moves import axis_of, in_stored_order, reshape, transpose, undoing
from graphcheck.proof.refusals import NoRule, require
from graphcheck.proof.sizes import Size, Sizes, fixed, floor_divided, free, is_count, product
from graphcheck.proof.terms import Term, Value, table_of
from graphcheck.proof.weights import layer

Pads = Sequence[tuple[int, int]]

SAME, VALID = "SAME", "VALID"
_MOST_JOINED = 64
_MOST_WEIGHTED = 4096
_MOST_ELEMENTS = 2**26


# Joins and pads


def concat(operands: Sequence[Value], axis: int) -> Value:
    require(operands[0].dtype and all(each.dtype is operands[0].dtype for each in operands))
    rank = next(len(each.shape) for each in (*operands, Value(None, ())) if each.shape is not None)
    axis, operands = axis_of(axis, rank), [fitted(each, [None] * rank) for each in operands]
    columns = zip(*(each.sizes for each in operands), strict=True)
    shape = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
    operands = [fitted(each, [*shape[:axis], None, *shape[axis + 1 :]]) for each in operands]
    operands = [each for each in operands if each.sizes[axis] != 0] or operands[:1]
    lengths = [each.sizes[axis] for each in operands]
    shape[axis] = sum(lengths[1:], lengths[0])
    if len(operands) == 1:
        return operands[0]
    if not any(each.parts for each in operands):
        require(product(fixed(shape)) <= _MOST_ELEMENTS)  # type: ignore[operator]
        return Value(operands[0].dtype, tuple(shape), offset=_joined([each.constant for each in operands], axis))
    weights, cores, offsets = zip(*map(factored, operands), strict=True)
    with suppress(NoRule):
        weight, offset = (_side_by_side(each, usual, operands, axis) for each, usual in ((weights, 1), (offsets, 0)))
        return shifted(scaled(_concat(cores, axis, tuple(shape)), weight, rounds=False), offset)
    return _concat(operands, axis, tuple(shape))


def _joined(constants: Sequence[Constant], axis: int) -> Constant:
    errors = None if all(each.is_exact for each in constants) else np.concatenate([c.error for c in constants], axis)
    return Constant(np.concatenate([each.array for each in constants], axis), 0.0, errors)


def _side_by_side(
    constants: Sequence[Constant | None], usual: float, operands: Sequence[Value], axis: int
) -> Constant | None:
    """The weights or the offsets of the operands, as those of the whole."""
    if not any(constants):
        return None
    given = [each or Constant(np.array(usual, float)) for each in constants]
    shapes, lengths = [each.array.shape or (1,) * operands[0].rank for each in given], [x.sizes[axis] for x in operands]
    if all(shape[axis] == 1 for shape in shapes) and table_of(*operands).are_same(given, operands[0].dtype):
        return given[0]
    require(sum(fixed(lengths)) <= _MOST_WEIGHTED)
    shape = [max(column) for column in zip(*shapes, strict=True)]
    whole = [
        each.moved(lambda array, length=length: np.broadcast_to(array, (*shape[:axis], length, *shape[axis + 1 :])))  # type: ignore[misc]
        for each, length in zip(given, fixed(lengths), strict=True)
    ]
    return _joined(whole, axis).collapsed()


def _concat(operands: Sequence[Value], axis: int, shape: Sizes) -> Value:
    lead = next(each for each in operands if each.parts)
    order = _with_unit_axes_first(in_stored_order(lead, range(len(shape))), shape)
    joined: list[Value] = []
    for each in (transpose(each, order) for each in operands):
        inner = each.made_by("concat")
        is_same_way = inner and inner.settings == order.index(axis) and each.parts[0].places is None
        joined += inner.operands if inner and is_same_way and len(inner.operands) < _MOST_JOINED else [each]
    term = table_of(lead).term("concat", joined, order.index(axis), lead.dtype, [shape[at] for at in order])
    return transpose(term.value, undoing(order))


def _with_unit_axes_first(order: Sequence[int], shape: Sizes) -> list[int]:
    return sorted(order, key=lambda axis: shape[axis] != 1)


def pad(x: Value, pads: Pads, fill: float | str = 0.0) -> Value:
    """`fill` is a number, or the name of a way to mirror."""
    x = fitted(x, [None] * len(pads))
    require(x.dtype and all(min(each) >= 0 for each in pads))
    if not any(map(any, pads)):
        return x
    weight, core, offset = factored(x)
    is_flat = weight and all(size == 1 or not any(pads[axis]) for axis, size in enumerate(weight.array.shape))
    if is_flat and offset is None and (fill == 0 or isinstance(fill, str)):
        return scaled(pad(core, pads, fill), weight, rounds=False)
    shape = tuple(size + sum(each) for size, each in zip(x.sizes, pads, strict=True))
    order = _with_unit_axes_first(in_stored_order(x, range(x.rank)), shape)
    moved, amounts = transpose(x, order), tuple((int(pads[axis][0]), int(pads[axis][1])) for axis in order)
    inner = moved.made_by(("pad", fill))
    if inner and isinstance(inner.settings, tuple) and not isinstance(fill, str) and moved.parts[0].places is None:
        moved = inner.operands[0]
        amounts = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(amounts, inner.settings, strict=True))
    sizes, may_fail = [shape[axis] for axis in order], isinstance(fill, str)
    term = table_of(x).term(("pad", fill), [moved], amounts, x.dtype, sizes, may_fail=may_fail)
    return transpose(term.value, undoing(order))


# Ops along some axes


def _along(x: Value, axes: Sequence[int], act: Callable[[Value, Sizes], Value]) -> tuple[Value, list[int]]:
    """`act` gets a row for each place on the other axes, and their sizes. They come in the order that is returned."""
    others = in_stored_order(x, [axis for axis in range(x.rank) if axis not in axes])
    sizes = tuple(x.sizes[axis] for axis in others)
    rows = reshape(transpose(x, [*others, *axes]), (product(sizes), product(x.sizes[axis] for axis in axes)))
    return act(rows, sizes), others


def reduce(op: Hashable, x: Value, axes: Sequence[int], *, keep: bool) -> Value:
    """Any op that takes no notice of the order of the elements."""
    chosen = {axis_of(axis, x.rank) for axis in axes}
    count = product(x.sizes[axis] for axis in chosen)
    require(x.dtype and len(chosen) == len(axes) and count != 0)
    if op == "mean" and isinstance(count, int):
        return arithmetic.divide(reduce("sum", x, axes, keep=keep), arithmetic.number(count, x))
    if count == 1:
        return x if keep else moves.remove_axes(x, axes)
    if op in ("max", "min") and (bounds := arithmetic.bounds_of(x)) and isinstance(count, int):
        with suppress(NoRule):
            return arithmetic.clip(reduce(op, moves.operands_within(x)[0], axes, keep=keep), *bounds)

    def act(rows: Value, sizes: Sizes) -> Value:
        return reshape(table_of(rows).term(op, [rows], (), x.dtype, sizes).value, sizes)

    made, others = _along(x, in_stored_order(x, sorted(chosen)), act)
    made = transpose(made, undoing(others))
    return moves.insert_axes(made, sorted(chosen)) if keep else made


def across(op: Hashable, x: Value, axis: int) -> Value:
    """An op that turns each row into another, such as a softmax."""
    axis = axis_of(axis, x.rank)

    def act(rows: Value, sizes: Sizes) -> Value:
        shape = (*sizes, rows.sizes[1])
        return reshape(table_of(rows).term(op, [rows], (), x.dtype, shape).value, shape)

    made, others = _along(x, [axis], act)
    return transpose(made, undoing([*others, axis]))


# Products


def is_by_channel(constant: Constant | None) -> bool:
    return constant is None or constant.array.size == (constant.array.shape or (1,))[-1]


def _linear(x: Value, weights: Constant, groups: int, make: Callable[[Value, Constant], Value]) -> Value:
    """A scale and an offset for each channel of `x` go into the weights [..., in a group, out] and into a bias."""
    weight, core, offset = factored(x)
    if not (is_by_channel(weight) and is_by_channel(offset)) or arithmetic.would_cancel(offset, weights):
        return make(x, weights)
    if not table_of(x).copies_weights and (offset is not None or (weight is not None and weight.array.ndim)):
        return make(x, weights)
    unit, (depth, width) = unit_of(x.dtype), weights.array.shape[-2:]

    def spread(array: Array) -> Array:
        by_group = np.broadcast_to(array.ravel(), groups * depth).reshape(groups, depth).T
        return by_group if groups == 1 else by_group.repeat(width // groups, 1)

    if weight is not None and weight.array.ndim:
        made = make(core, weights.times(weight.moved(spread), unit))
    else:
        made = scaled(make(core, weights), weight)
    if offset is None:
        return made
    bias = weights.summed_with(offset.moved(spread), 2 * unit)
    require(np.isfinite(bias.array).all())
    return shifted(made, bias.moved(lambda array: array[(None,) * (made.rank - 1)]).collapsed())


def _with_factors(term: Term, factors: Constant | None, shape: Sizes) -> Value:
    laid_out = factors and factors.moved(lambda array: array[(None,) * (len(shape) - 1)] if array.ndim else array)
    return scaled(reshape(term.value, shape), laid_out, rounds=False)


def _dense(x: Value, weights: Constant) -> Value:
    depth, width = weights.array.shape

    def make(core: Value, own: Constant) -> Value:
        def act(rows: Value, sizes: Sizes) -> Value:
            return _with_factors(*layer("dense", rows, own, (), (*sizes, width)), (*sizes, width))

        made, others = _along(core, [core.rank - 1], act)
        return transpose(made, undoing([*others, core.rank - 1]))

    require(depth and width)
    return _linear(fitted(x, [*[None] * (x.rank - 1), depth]), weights, 1, make)


def matmul(a: Value, b: Value) -> Value:
    """Of matrices, with any leading axes broadcast."""
    require(a.is_real and a.dtype is b.dtype and min(a.rank, b.rank) >= 2 and table_of(a, b))
    if not b.parts and b.rank == 2:
        return _dense(a, b.constant)
    if not a.parts and a.rank == 2:
        return moves.move_axis(_dense(moves.move_axis(b, -1, -2), transpose(a, (1, 0)).constant), -1, -2)
    batch = arithmetic.common_shape([a.sizes[:-2], b.sizes[:-2]])
    (ours, a), (theirs, b) = (arithmetic.normalised(each) for each in (a, b))
    shape = (*batch, a.sizes[-2], b.sizes[-1])
    stacks = [
        reshape(arithmetic.stretched(x, (*batch, *x.sizes[-2:])), (product(batch), *x.sizes[-2:])) for x in (a, b)
    ]
    made = reshape(table_of(a, b).term("matmul", stacks, (), a.dtype, shape, may_fail=True).value, shape)
    return scaled(scaled(made, ours, rounds=False), theirs, rounds=False)


# Windows


class Window(NamedTuple):
    taps: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: str | Pads
    """SAME, which puts the odd element last, or VALID, or the amounts."""

    def over(self, x: Value) -> tuple[Pads | None, Sizes, Hashable]:
        """The amounts of padding, unless they vary with a free size; the batch and the sizes it gives; and the rest."""
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilations, strict=True)]
        axes = list(zip(x.sizes[1:-1], spans, self.strides, strict=True))
        require(min(*self.taps, *self.strides, *self.dilations) > 0)
        pads: Pads | None = [(0, 0)] * len(axes) if isinstance(self.padding, str) else self.padding
        if self.padding == SAME:
            totals = [_same_padding(*axis) for axis in axes]
            pads = None if None in totals else [(each // 2, each - each // 2) for each in totals if each is not None]
        else:
            require(self.padding == VALID or not isinstance(self.padding, str))
        if pads is None:
            sizes = [floor_divided(size + stride - 1, stride) for size, _, stride in axes]
        else:
            spare = [size + sum(own) - span for (size, span, _), own in zip(axes, pads, strict=True)]
            require(all(not isinstance(each, int) or each >= 0 for each in spare))
            sizes = list(map(_places, spare, self.strides))
        dilations = tuple(dilation if taps > 1 else 1 for taps, dilation in zip(self.taps, self.dilations, strict=True))
        return pads, (x.sizes[0], *sizes), (tuple(self.taps), tuple(self.strides), dilations, pads is None)


def _places(spare: Size, stride: int) -> Size:
    """Runtimes round in different ways where the input may be smaller than the window."""
    if stride == 1 or is_count(spare):
        return floor_divided(spare + stride, stride)
    return free(("places", spare, stride), may_be_zero=True)


def _same_padding(size: Size, span: int, stride: int) -> int | None:
    if isinstance(size, int):
        return max(span - (size % stride or stride), 0)
    return span - 1 if 1 in (stride, span) else None


def convolve(x: Value, filters: Value, window: Window, groups: int | None = None) -> Value:
    """The filters are [*taps, channels in a group, out]. Without `groups`, there are as many as the input needs."""
    weights = filters.constant
    *_, depth, width = weights.array.shape
    x = fitted(x, [None] * weights.array.ndim)
    if groups or isinstance(x.sizes[-1], int):
        groups = groups or fixed(x.sizes[-1:])[0] // depth
        x = fitted(x, [*[None] * (x.rank - 1), groups * depth])
    groups = groups or 1  # With a free number of channels, nothing that is folded in varies along them.
    require(x.is_real and x.dtype is filters.dtype and weights.array.size and width % groups == 0)
    require(tuple(window.taps) == weights.array.shape[:-2])
    pads, sizes, settings = window.over(x)

    def make(core: Value, own: Constant) -> Value:
        return _with_factors(*layer("convolution", core, own, settings, (*sizes, width)), (*sizes, width))

    return make(x, weights) if pads is None else _linear(pad(x, [(0, 0), *pads, (0, 0)]), weights, groups, make)


def pool(op: str, x: Value, window: Window) -> Value:
    """`max` or `mean`. Padding does not count in either."""
    x = fitted(x, [None] * (len(window.taps) + 2))
    pads, sizes, settings = window.over(x)
    require(x.is_real)
    is_bare = pads is not None and not any(map(any, pads))
    if is_bare and tuple(window.taps) == x.sizes[1:-1]:
        return reduce(op, x, range(1, x.rank - 1), keep=True)
    if op == "max" and (bounds := arithmetic.bounds_of(x)) and _always_meets(window, pads):
        with suppress(NoRule):
            return arithmetic.clip(pool(op, moves.operands_within(x)[0], window), *bounds)
    settings = settings, tuple(pads or ())
    return table_of(x).term((op, "pool"), [x], settings, x.dtype, (*sizes, x.sizes[-1]), may_fail=True).value


def _always_meets(window: Window, pads: Pads | None) -> bool:
    """Whether no window lies wholly in the padding."""
    is_narrow = pads is None or all(max(own) < taps for own, taps in zip(pads, window.taps, strict=True))
    return is_narrow and set(window.dilations) == {1}
