"""How two stretches of model differ, in words."""

import textwrap
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import SupportsFloat

import numpy as np

from graphcheck.cores import stretches
from graphcheck.engines.model import Model, Operation
from graphcheck.ir import Array, identical, is_float
from graphcheck.proof.constants import Constant, unit_of
from graphcheck.proof.refusals import NoRule, require
from graphcheck.proof.terms import Part, Value, table_of

_MOST_SHOWN = 8
_LONGEST = 80
_MOST_PAIRS = 200
_ROUNDINGS = 16


def _number(value: SupportsFloat) -> str:
    """A float32 is folded in float64, but keeps its short spelling."""
    short = np.float32(float(value))
    return str(short if float(short) == float(value) else value).removesuffix(".0")


def _text(array: Array) -> str:
    return np.array2string(array, separator=",", formatter={"float_kind": _number}).replace("\n", "").replace(" ", "")


def _unequal(a: Array, b: Array) -> Array:
    """A NaN is equal to another."""
    return np.asarray(a.shape != b.shape or (a != b) & ((a == a) | (b == b)))


def _how(a: Array, b: Array, differs: Array) -> str:
    if a.shape != b.shape and max(a.size, b.size) > _MOST_SHOWN:
        return f"had the shape {list(a.shape)}, and has {list(b.shape)}"
    if a.size <= _MOST_SHOWN and (a.size == 1 or a.shape != b.shape or not is_float(a.dtype)):
        return f"was {_text(a)}, and is {_text(b)}"
    count = f"differs in {int(differs.sum()):,} of {a.size:,} values"
    if a.dtype.kind in "Obc" or not np.isfinite(a).all() or not np.isfinite(b).all():
        return count
    a, b = a.astype(np.float64), b.astype(np.float64)
    size, gap = float(np.linalg.norm(a)), float(np.linalg.norm(b - a))
    factor = float((a * b).sum()) / size**2 if size else 0.0
    if size and np.linalg.norm(b - factor * a) < gap / 20:
        return f"is {factor:.6g} times what it was"
    return f"{count}, by up to {np.abs(b - a).max():.2g}" + (f" ({gap / size:.2g} of its RMS in all)" if size else "")


def _of_attribute(was: object, now: object) -> str:
    if isinstance(was, tuple) and isinstance(now, tuple) and max(len(was), len(now)) > _MOST_SHOWN:
        changed = sum(a != b for a, b in zip(was, now, strict=False))
        return (
            f"differs in {changed:,} of {len(was):,} values"
            if len(was) == len(now)
            else f"had {len(was):,} values, and has {len(now):,}"
        )
    return " ".join(
        f"{verb} {textwrap.shorten(str(each), _LONGEST)}" for verb, each in (("was", f"{was},"), ("and is", now))
    )


def of_operations(before: Model, after: Model, ours: Sequence[Operation], theirs: Sequence[Operation]) -> Iterator[str]:
    """The attributes of the ops that are in both. If all are, then also their constants."""
    is_alike = [each.op for each in ours] == [each.op for each in theirs]
    left = list(theirs)
    for old in ours:
        if (new := next((each for each in left if each.op == old.op), None)) is None:
            continue
        left.remove(new)
        for name in dict.fromkeys((*old.attrs, *new.attrs)):
            was, now = (each.attrs.get(name, "not set") for each in (old, new))
            if repr(was) != repr(now) and not name.startswith("_"):
                yield f"the attribute {name} of {old.name!r} {_of_attribute(was, now)}"
        for one, other in zip(old.inputs, new.inputs, strict=False):
            a, b = before.static(one).value, after.static(other).value
            if (
                a is not None
                and b is not None
                and not identical(a, b)
                and (is_alike or a.dtype.kind == b.dtype.kind == "i")
            ):
                yield f"the constant {one!r} {_how(a, b, _unequal(a, b))}"


def of_decoding(operation: Operation) -> str:
    return f"{operation.name!r} reads its codes with another scale or zero point than they were made with"


def of_values(ours: Value, theirs: Value) -> list[str] | None:
    """What the constants come to, once all is folded into them. None if more than constants has changed."""
    found, pending, table = dict[str, None](), [(ours, theirs)], table_of(ours, theirs)
    try:
        for _ in range(_MOST_PAIRS):
            if not pending:
                return list(found)
            a, b = pending.pop()
            if table.seal(a) is not table.seal(b):
                require(a.shape == b.shape and len(a.parts) == len(b.parts))
                found |= dict.fromkeys(_of_constants("the offset" if a.parts else "a constant", a.offset, b.offset, 0))
                for old, new in _paired(a.parts, b.parts):
                    found |= dict.fromkeys(_of_parts(old, new))
                    pending += (
                        zip(old.term.operands, new.term.operands, strict=True) if old.term is not new.term else ()
                    )
    except ValueError:
        return None
    return None


def _paired(ours: Sequence[Part], theirs: Sequence[Part]) -> Iterator[tuple[Part, Part]]:
    shared = {part.term for part in ours} & {part.term for part in theirs}
    a, b = (sorted(parts, key=lambda part: part.term not in shared) for parts in (ours, theirs))
    return zip(a, b, strict=True)


def _of_parts(old: Part, new: Part) -> Iterator[str]:
    a, b = old.term, new.term
    require(a.op == b.op and old.places == new.places)
    if a.weights is None or b.weights is None:
        require(a.settings == b.settings)
        return _of_constants("a factor", old.weight, new.weight, 1)
    if not (isinstance(a.settings, tuple) and isinstance(b.settings, tuple) and a.settings[:2] == b.settings[:2]):
        raise NoRule
    factors = [(part.weight or Constant(np.ones(()))).moved(np.ravel) for part in (old, new)]
    require({each.array.size for each in factors} <= {1, a.weights.array.shape[-1]})
    if _agree_throughout((a.weights, factors[0]), (b.weights, factors[1])):
        return iter(())
    return _of_constants("the tensor of weights", a.weights.times(factors[0], 0), b.weights.times(factors[1], 0), 0)


def _agree_throughout(*both: tuple[Constant, Constant]) -> bool:
    """Of weights, each with its channels' factors. A stretch at a time takes next to no memory."""

    def piece(weights: Constant, factors: Constant, part: tuple[slice, ...]) -> Constant:
        spread = factors.moved(lambda each: np.broadcast_to(each, weights.array.shape)[part])
        return weights.moved(itemgetter(part)).times(spread, 0)

    return not any(
        _beyond_rounding(*(piece(*each, part) for each in both)).any() for part in stretches(both[0][0].array.shape)
    )


def _beyond_rounding(a: Constant, b: Constant) -> Array:
    old, new = np.broadcast_arrays(a.array, b.array)
    allowed = 2 * (a.error + b.error) + _ROUNDINGS * unit_of(None) * np.abs(old) + 1e-37
    return np.asarray(_unequal(old, new) & ~(np.abs(new - old) <= allowed))


def _of_constants(what: str, a: Constant | None, b: Constant | None, usual: float) -> Iterator[str]:
    """Nothing, if they differ by no more than the rounding of either."""
    a, b = (each or Constant(np.array(float(usual))) for each in (a, b))
    if a.array.dtype.kind != "f" or b.array.dtype.kind != "f":
        require(not a.array.dtype.hasobject and not b.array.dtype.hasobject)
        differs = _unequal(a.array, b.array)
        old, new = a.array, b.array
    else:
        one = Constant(np.ones((), np.float32))
        if a.array.shape == b.array.shape and _agree_throughout((a, one), (b, one)):
            return
        (old, new), differs = np.broadcast_arrays(a.array, b.array), _beyond_rounding(a, b)
    if differs.any():
        yield f"{what} {_how(old, new, differs)}"
