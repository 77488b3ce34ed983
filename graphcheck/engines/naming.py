"""Finds, for inputs or outputs of BEFORE, the tensors of AFTER that stand for them."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Dims, Shape, canonical

Fit = Callable[[str, str], bool]

_NUMBERED = re.compile(r"(?:Identity|(?:Stateful)?PartitionedCall(?:_\d+(?=:))?)(?:[_:](\d+))?")
_DECORATION = re.compile(r"^(serving_default_|import/)|(_int8|_uint8|_dequantized)$")


def are_different_formats(a: Model, b: Model) -> bool:
    """A TensorFlow 2 SavedModel counts as another format than a GraphDef, as freezing renames its interface."""
    return a.format != b.format or any(
        "PartitionedCall" in "".join(saved.outputs[:1]) and not frozen.outputs for saved, frozen in ((a, b), (b, a))
    )


def by_key(before: Model, after: Model, names: Sequence[str], role: str) -> dict[str, str | None]:
    """Where both have a signature, callers go by its keys, and tensors may have any names. None is for a lost key.

    A converter that is given a bare function makes up keys, so beside new keys a missing one settles nothing.
    """
    ours, theirs = before.entry_point, after.entry_point
    if ours and theirs is None and are_different_formats(before, after):
        # A format that has no signatures may have taken the keys as its names.
        declared = after.inputs if role == "input" else after.outputs
        named = [(tensor, key) for key, tensor in ours.side(role).items() if key in declared and tensor in names]
        return dict(reversed(named))
    if ours is None or theirs is None or ours is theirs:
        return {}
    found: dict[str, str | None] = {}
    across, keys, offered = are_different_formats(before, after), ours.side(role), theirs.side(role)
    spelt = {key: _respelt(key, keys[key], offered) if across and key not in offered else key for key in keys}
    is_renamed = across and bool(offered.keys() - spelt.values() or not offered)
    for key, tensor in (each for each in keys.items() if each[1] in names):
        match = after.find(offered[spelt[key]]) if spelt[key] in offered else None
        if match and found.get(tensor) not in (None, match):
            raise GraphcheckError(
                f"{before.label} has several keys for the {role} {tensor!r}, and in {after.label} they stand for "
                "different tensors; give each key a tensor of its own"
            )
        if match or not is_renamed:
            found[tensor] = match and found.get(tensor, match)
    return found


def _respelt(key: str, tensor: str, offered: Mapping[str, str]) -> str:
    """A converter may take the names of the original's tensors as its keys, and either model may be the original."""
    of_our_tensor = (each for each in offered if canonical(each) == canonical(tensor))
    of_their_tensor = (each for each in offered if canonical(offered[each]) == canonical(key))
    return next(chain(of_our_tensor, of_their_tensor), key)


def by_name(before: Model, after: Model, names: Sequence[str], candidates: Sequence[str]) -> dict[str, str]:
    """`candidates` is AFTER's own interface. Across formats, the ways in which converters respell a name count."""
    found, across = {}, are_different_formats(before, after)
    for name in names:
        spellings = (name, f"{name}:0", canonical(name)) if across else (name,)
        exact = next(filter(None, map(after.find, spellings)), None)
        alike = [each for each in candidates if across and (_plain(each) == _plain(name) or before.find(each) == name)]
        # A converter may keep the name for an inner tensor, and put the real input or output next to it.
        if match := alike[0] if len(alike) == 1 and exact not in candidates else exact:
            found[name] = match
    return found


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", _DECORATION.sub("", canonical(name))).lower()


def by_shape(
    names: Sequence[str], candidates: Sequence[str], fit: Fit, ordered: tuple[bool, bool]
) -> dict[str, str] | None:
    """Each name with the one candidate that fits it, or None if that is ambiguous.

    Position settles a tie only between interfaces that are each `ordered` or numbered.
    """
    if len(names) == len(candidates) == 1:
        return {names[0]: candidates[0]}
    found: dict[str, str] = {}
    for _ in names:
        for name in (name for name in names if name not in found):
            fitting = [each for each in candidates if each not in found.values() and fit(name, each)]
            rivals = [other for other in names if other not in found and fitting and fit(other, fitting[0])]
            if len(fitting) == 1 and (len(rivals) == 1 or len(names) == len(candidates)):
                found[name] = fitting[0]
    left, spare = [name for name in names if name not in found], [c for c in candidates if c not in found.values()]
    if not any(fit(name, each) for name in left for each in spare):
        return found
    ours, theirs = (
        _by_number(side) or (side if known else []) for side, known in zip((left, spare), ordered, strict=True)
    )
    if ours and len(ours) == len(theirs) and all(map(fit, ours, theirs)):
        return found | dict(zip(ours, theirs, strict=True))
    return None


def _by_number(names: Sequence[str]) -> list[str] | None:
    """In order, if they are results that TensorFlow numbered, as it does in the same order in every format."""
    matches = [_NUMBERED.fullmatch(canonical(name)) for name in names]
    numbers = {int(match[1] or 0): name for match, name in zip(matches, names, strict=True) if match}
    return [numbers[number] for number in sorted(numbers)] if len(numbers) == len(names) else None


def agree(a: Shape, b: Shape) -> bool:
    """Whether one tensor can have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


def squeezed(dims: Dims) -> Dims:
    return tuple(size for size in dims if size != 1)
