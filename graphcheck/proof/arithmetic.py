"""Elementwise ops. Sums and products are regrouped and their constants folded, and nothing else is assumed of them."""

import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import zip_longest

import numpy as np

from graphcheck.ir import FLOATS, Array, DType
from graphcheck.proof import sizes
from graphcheck.proof.constants import Constant, largest, unit_of
from graphcheck.proof.moves import Move, broadcast_to, framed, operands_within
from graphcheck.proof.refusals import NoRule, require
from graphcheck.proof.sizes import Free, Size, Sizes
from graphcheck.proof.terms import Part, Pattern, Value, as_term, summed, table_of

_MOST_SUMMED = _MOST_MULTIPLIED = 8
_LARGE = 4096
"""Numbers beyond this are not made to cancel: adding and taking off one rounds, and a mask's is no offset."""
_LARGE_IN_HALF = 16
_LARGEST_MULTIPLE = 2**17
_MOST_SIZES = 64
_SIZE_TYPES = (DType.int32, DType.int64)
_HOLDS_ALL_OF = {
    DType.float32: {DType.float16, DType.bfloat16},
    DType.float64: {DType.float16, DType.bfloat16, DType.float32},
    DType.int64: {DType.int32, DType.bool},
    DType.int32: {DType.bool},
}


def number(value: float, like: Value, *, exact: bool = True) -> Value:
    """A scalar of the same type. One that is not `exact` may be written with other last digits."""
    if like.dtype is None:
        raise NoRule
    array, unit = np.array(value, like.dtype.numpy), unit_of(like.dtype)
    # A kernel does not round its own numbers to half precision.
    require(abs(float(array) - value) <= unit * abs(value))
    return Value.of(array, like.dtype, 0.0 if exact and float(array) == value else 2 * unit)


def scalar_of(x: Value) -> float | None:
    """The one value of all its elements, if it is a constant that has only one."""
    if x.parts or x.offset is None or not x.offset.array.size:
        return None
    array = x.offset.collapsed().array
    return None if array.ndim or array.dtype.kind in "Oc" else float(array)


# Weights and offsets


def _wide(constant: Constant) -> Constant:
    short = constant.collapsed()
    return Constant(short.array.astype(np.float64), short.relative, short.absolute)


def _times(a: Constant | None, b: Constant, unit: float) -> Constant:
    return b if a is None else a.times(b, unit)


def scaled(x: Value, factor: Constant | None, *, rounds: bool = True) -> Value:
    if factor is None:
        return x
    unit = unit_of(x.dtype) * rounds
    parts = tuple(Part(part.term, part.places, _times(part.weight, factor, unit)) for part in x.parts)
    return shifted(Value(x.dtype, x.shape, parts), x.offset and x.offset.times(factor, unit))


def _is_lopsided(x: Value) -> bool:
    """Whether its terms may be there to cancel its offset, whose rounding would then hide whatever is added to it."""
    if x.offset is None or (top := largest(x.offset.array)) <= _LARGE:
        return False
    return top > 16 * _LARGE or any(part.weight and largest(part.weight.array) > _LARGE / 4 for part in x.parts)


def _swamps(offset: Constant, total: Constant, x: Value) -> bool:
    """Whether an offset is far larger than all that is left once it has been added."""
    scale = max((min(largest(part.weight.array), 1) if part.weight else 1 for part in x.parts), default=1)
    large = _LARGE_IN_HALF if x.dtype in (DType.float16, DType.bfloat16) else _LARGE
    return bool((np.abs(offset.array) > large * np.maximum(np.abs(total.array), scale)).any())


def shifted(x: Value, offset: Constant | None) -> Value:
    if offset is None or not offset.array.any():
        return x
    if x.offset is not None:
        total = x.offset.plus(offset, unit_of(x.dtype))
        if _is_lopsided(x) or _swamps(offset, total, x):
            return shifted(as_term(x), offset)
        return shifted(Value(x.dtype, x.shape, x.parts), total)
    return Value(x.dtype, x.shape, x.parts, offset)


def factored(x: Value) -> tuple[Constant | None, Value, Constant | None]:
    """A weight, a core and an offset. The core is the same however the value has been scaled and shifted."""
    if not x.parts or (x.offset is None and x.parts[0].weight is None):
        return None, x, None
    first, *others = x.parts
    if first.weight is None or (others and not first.weight.array.all()):
        return None, Value(x.dtype, x.shape, x.parts), x.offset
    rest = scaled(Value(x.dtype, x.shape, tuple(others)), first.weight.inverse(0), rounds=False)
    return first.weight, Value(x.dtype, x.shape, (Part(first.term, first.places), *rest.parts)), x.offset


def normalised(x: Value) -> tuple[Constant | None, Value]:
    """A single number, and a core that is the same whatever number the value has been multiplied by."""
    weight = x.parts[0].weight if x.parts else None
    if weight is None or not weight.array.any():
        return None, x
    place = int(np.argmax(np.abs(weight.array) > 0.37 * largest(weight.array)))  # Not the largest, which may tie.
    pivot = weight.moved(lambda array: array.flat[place])
    return pivot, scaled(x, pivot.inverse(0), rounds=False)


def through(x: Value, move: Move) -> Value:
    """For a move that leaves the weights and offsets where they are."""
    weight, core, offset = factored(x)
    return shifted(scaled(move(core), weight, rounds=False), offset)


# Shapes


def fitted(x: Value, shape: Pattern) -> Value:
    """The value where it has that shape, as an op demands. Elsewhere the op fails."""
    if shape is None:
        return x
    own = [None] * len(shape) if x.shape is None else x.shape
    require(len(own) == len(shape))
    require(not any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(own, shape, strict=True)))
    both = tuple(a if b is None else b for a, b in zip(own, shape, strict=True))
    if both == x.shape:
        return x
    return through(x, lambda core: table_of(x).term("fit", [core], both, x.dtype, both, may_fail=True).value)


def stretched(x: Value, shape: Sizes) -> Value:
    """Broadcast. A free size that is not known to be the one in `shape` is either that or 1."""
    own = tuple(1 if size == 1 else wanted for size, wanted in zip(x.sizes, shape[len(shape) - x.rank :], strict=True))
    if own != x.sizes:
        x = through(x, lambda core: table_of(core).term("stretch", [core], own, core.dtype, own, may_fail=True).value)
    return broadcast_to(x, shape)


def common_shape(shapes: Sequence[Sizes]) -> Sizes:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reduce(sizes.broadcast, column) for column in columns)[::-1]


def _aligned(operands: Sequence[Value]) -> Sequence[Value] | None:
    """All of one shape. With no rank, that is only known of one operand and some scalars."""
    if any(each.shape is None for each in operands):
        return operands if sum(each.shape != () or bool(each.parts) for each in operands) == 1 else None
    if all(each.shape == operands[0].shape for each in operands):
        return operands
    shape = common_shape([each.sizes for each in operands])
    return [stretched(each, shape) for each in operands]


# Terms


def apply(
    op: Hashable, *operands: Value, dtype: DType | None = None, commutes: bool = False, may_fail: bool = False
) -> Value:
    """Any function of the operands' elements, one place at a time."""
    table, aligned, dtype = table_of(*operands), _aligned(operands), dtype or operands[0].dtype
    if aligned is None or any(each.shape is None for each in aligned):
        return table.term(op, operands, (), dtype, None, commutes=commutes, may_fail=may_fail or not aligned).value
    moved, back = framed(aligned)
    return back(table.term(op, moved, (), dtype, moved[0].shape, commutes=commutes, may_fail=may_fail).value)


def _of_one_type(*operands: Value) -> None:
    require(operands[0].dtype and all(each.dtype is operands[0].dtype for each in operands))


def _folded(a: Value, b: Value, combine: Callable[[Constant, Constant, float], Constant]) -> Value:
    """Constants are computed in their own type, as the runtime does, since one may yet be rounded to an index."""
    a, b = _aligned([a, b]) or (a, b)
    assert a.offset is not None
    assert b.offset is not None
    require(np.prod(np.broadcast_shapes(a.offset.array.shape, b.offset.array.shape), dtype=float) < 2**27)
    return Value(a.dtype, a.shape, offset=combine(a.offset, b.offset, unit_of(a.dtype)))


def on_sizes(function: Callable[[Size, Size], Size], a: Value, b: Value) -> Value:
    """Shape arithmetic. It is exact, so it only holds for numbers that are far from overflowing."""
    require(max(a.constant.array.size, b.constant.array.size) <= _MOST_SIZES)
    ours, theirs = (np.array(each.listed, object).reshape(each.constant.array.shape) for each in (a, b))
    found = np.asarray(np.frompyfunc(function, 2, 1)(ours, theirs), object)
    require(
        all(sizes.magnitude(each) < (_LARGEST_MULTIPLE if isinstance(each, Free) else 2**31) for each in found.flat)
    )
    return Value.of_sizes(found, a.dtype)


def _of_integers(op: str, function: Callable[[Size, Size], Size], neutral: int, a: Value, b: Value) -> Value:
    if not a.parts and not b.parts:
        return on_sizes(function, a, b)
    require(a.dtype is not DType.string)
    if scalar_of(b) == neutral and (aligned := _aligned([a, b])):
        return aligned[0]
    return apply(op, a, b, commutes=True)


def _coefficient(x: Value) -> Constant | None:
    """An infinity or a NaN is not regrouped."""
    if x.parts or x.offset is None:
        return None
    wide = _wide(x.offset)
    return wide if np.isfinite(wide.array).all() else None


def add(a: Value, b: Value) -> Value:
    _of_one_type(a, b)
    a, b = (a, b) if a.parts else (b, a)
    if not a.is_real:
        return _of_integers("add", operator.add, 0, a, b)
    if not a.parts:
        return _folded(a, b, Constant.plus)
    if (aligned := _aligned([a, b])) is None:
        return apply("add", a, b, commutes=True)
    a, b = aligned
    if not b.parts:
        return apply("add", a, b, commutes=True) if (offset := _coefficient(b)) is None else shifted(a, offset)
    is_void = any(part.weight and not part.weight.array.any() for part in (*a.parts, *b.parts))
    if is_void or _is_lopsided(b) or len(a.parts) + len(b.parts) > _MOST_SUMMED:
        a, b = as_term(a), as_term(b)
    return shifted(Value(a.dtype, a.shape, summed([*a.parts, *b.parts], a.dtype), a.offset), b.offset)


def negative(x: Value) -> Value:
    if not x.is_real:
        require(x.dtype in _SIZE_TYPES)
        return multiply(x, number(-1, x))
    if x.parts or x.offset is None:
        return scaled(x, Constant(-np.ones(())), rounds=False)
    return Value(x.dtype, x.shape, offset=Constant(np.asarray(-x.offset.array), x.offset.relative, x.offset.absolute))


def subtract(a: Value, b: Value) -> Value:
    return add(a, negative(b))


def would_cancel(offset: Constant | None, factor: Constant) -> bool:
    """Multiplied out, `(1 - mask) * -1e9` would be a difference of huge terms, whose rounding could hide any bias."""
    return offset is not None and (top := largest(factor.array)) > _LARGE / 4 and top * largest(offset.array) > _LARGE


def _factor(x: Value) -> tuple[Constant | None, Value]:
    weight, core, offset = factored(x)
    return (weight, core) if offset is None and len(x.parts) == 1 else normalised(x)


def multiply(a: Value, b: Value) -> Value:
    """A weight of zero stays, as the infinities and NaNs that it would keep do."""
    _of_one_type(a, b)
    a, b = (a, b) if a.parts else (b, a)
    if not a.is_real:
        return _of_integers("multiply", operator.mul, 1, a, b)
    if not a.parts:
        return _folded(a, b, Constant.times)
    if (aligned := _aligned([a, b])) is None:
        return apply("multiply", a, b, commutes=True)
    if not b.parts and (factor := _coefficient(aligned[1])) is not None:
        return scaled(as_term(aligned[0]) if would_cancel(aligned[0].offset, factor) else aligned[0], factor)
    (ours, a), (theirs, b) = map(_factor, aligned)
    factors = [*_factors_of(a), *_factors_of(b)]
    made = apply("multiply", *(factors if len(factors) <= _MOST_MULTIPLIED else (a, b)), commutes=True)
    return scaled(scaled(made, ours, rounds=False), theirs, rounds=False)


def _factors_of(x: Value) -> list[Value]:
    with suppress(NoRule):
        if x.made_by("multiply") and x.shape is not None:
            return operands_within(x)
    return [x]


def reciprocal(x: Value) -> Value:
    require(x.is_real)
    if not x.parts and x.offset:
        return Value(x.dtype, x.shape, offset=x.offset.inverse(unit_of(x.dtype)))
    weight, core = _factor(x)
    if weight is None or not weight.array.all():
        return apply("reciprocal", x)
    return scaled(apply("reciprocal", core), weight.inverse(0), rounds=False)


def _quotient(a: Constant, b: Constant, unit: float) -> Constant:
    bounded = a.times(b.inverse(0), unit)
    return Constant(np.asarray(a.array / b.array), bounded.relative, bounded.absolute)


def divide(a: Value, b: Value) -> Value:
    _of_one_type(a, b)
    require(a.is_real)
    if not a.parts and not b.parts:
        return _folded(a, b, _quotient)
    if not b.parts and b.offset:
        # In half precision the reciprocal itself would be rounded.
        wide = Constant(b.offset.array.astype(np.float64), b.offset.relative, b.offset.absolute)
        return multiply(a, Value(b.dtype, b.shape, offset=wide.inverse(unit_of(b.dtype))))
    return multiply(a, reciprocal(b))


def root(x: Value) -> Value:
    require(x.is_real)
    return (
        Value(x.dtype, x.shape, offset=x.offset.root(unit_of(x.dtype)))
        if x.offset and not x.parts
        else apply("sqrt", x)
    )


def power(x: Value, exponent: Value) -> Value:
    require(x.is_real and x.parts and (exponent.shape == () or (aligned := _aligned([x, exponent]))))
    x, times = x if exponent.shape == () or not aligned else aligned[0], scalar_of(exponent)
    if times in (1, 2, 3, 4) and times:
        return reduce(multiply, [x] * int(times))
    if times in (0.5, -0.5, -1):
        return root(x) if times == 0.5 else reciprocal(x if times == -1 else root(x))
    _of_one_type(x, exponent)
    return apply("power", x, exponent)


def clip(x: Value, low: float = -np.inf, high: float = np.inf) -> Value:
    require(x.is_real and low <= high)
    if (low, high) == (-np.inf, np.inf):
        return x
    if bounds := bounds_of(x):
        with suppress(NoRule):
            # Ranges that do not meet would leave a constant, and lose the NaNs.
            require(max(low, bounds[0]) < min(high, bounds[1]))
            return clip(operands_within(x)[0], max(low, bounds[0]), min(high, bounds[1]))
    table_of(x).bounds.add((low, high))
    return apply(("clip", float(low), float(high)), x)


def bounds_of(x: Value) -> tuple[float, float] | None:
    """Of a clipped value."""
    op = x.parts[0].term.op if x.parts else None
    return (op[1], op[2]) if isinstance(op, tuple) and op[0] == "clip" and x.made_by(op) else None


def _extreme(op: str, end: str, a: Value, b: Value) -> Value:
    _of_one_type(a, b)
    a, b = (a, b) if a.parts else (b, a)
    if a.is_real and (bound := scalar_of(b)) is not None and (aligned := _aligned([a, b])):
        return clip(aligned[0], **{end: bound})
    return apply(op, a, b, commutes=True)


def maximum(a: Value, b: Value) -> Value:
    return _extreme("maximum", "low", a, b)


def minimum(a: Value, b: Value) -> Value:
    return _extreme("minimum", "high", a, b)


def equal(a: Value, b: Value) -> Value:
    """Of sizes, as exporters ask whether one is -1."""

    def is_same(one: Size, other: Size) -> int:
        gap = one - other
        require(not isinstance(gap, Free) or sizes.is_count(gap - 1) or sizes.is_count(-1 - gap))
        return int(gap == 0)

    _of_one_type(a, b)
    return Value.of(on_sizes(is_same, a, b).array.astype(bool))


def select(condition: Value, a: Value, b: Value) -> Value:
    _of_one_type(a, b)
    if (taken := scalar_of(condition)) is not None and (aligned := _aligned([condition, a, b])):
        chosen = aligned[1 if taken else 2]
        require(chosen.shape is None or all(each.shape is not None for each in aligned))
        return chosen
    if not (condition.parts or a.parts or b.parts):
        require(a.dtype in _SIZE_TYPES)
        return Value.of_sizes(np.where(condition.array, a.constant.array.astype(object), b.constant.array), a.dtype)
    return apply("select", condition, a, b, dtype=a.dtype)


def cast(x: Value, dtype: DType | None, runtime: str) -> Value:
    """Runtimes agree on casts between floats and on those that lose nothing. The rest are each one's own."""
    if x.dtype is None or dtype is None:
        raise NoRule
    if x.dtype is dtype:
        return x
    is_exact = x.dtype in _HOLDS_ALL_OF.get(dtype, ())
    if not x.parts:
        return _cast_constant(x, dtype, is_exact)
    if x.made_by("widen"):
        with suppress(NoRule):
            (narrow,) = operands_within(x)
            require(narrow.dtype is dtype or narrow.dtype in _HOLDS_ALL_OF.get(dtype, ()))
            return cast(narrow, dtype, runtime)
    if is_exact or {x.dtype, dtype} <= FLOATS:
        return apply("widen" if is_exact else "round", x, dtype=dtype)
    return apply((runtime, "cast"), x, dtype=dtype, may_fail=True)


def _cast_constant(x: Value, dtype: DType, is_exact: bool) -> Value:
    if x.dtype in _SIZE_TYPES and dtype in _SIZE_TYPES and x.constant.array.size <= _MOST_SIZES:
        return on_sizes(operator.add, Value(dtype, x.shape, offset=x.offset), Value.of_sizes(0, dtype))
    require(is_exact and x.offset is not None and not x.offset.array.dtype.hasobject)
    assert x.offset is not None
    array: Array = x.offset.array.astype(dtype.numpy)
    return Value(dtype, x.shape, offset=Constant(array, x.offset.relative, x.offset.absolute))
