"""Which of a program's arguments and results stand for which of the other side's: by name, and then by position."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphcheck.engines.naming import agree, by_shape
from graphcheck.ir import FLOATS
from graphcheck.live.program import Calling, End
from graphcheck.live.structures import Cache, Slot

_MADE_UP = re.compile(r"\w+::.*|\d+|\w+\.\d+|.*:\d+|(args?|inputs?|outputs?)_\d+")
_DECORATION = re.compile(r"^serving_default_|(:0|(?<=[a-z_])\.\d+)$")
_CACHE = re.compile(r"past(_key_values?|_kv)?|(kv_?)?cache")
_Kind = inspect.Parameter


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", _DECORATION.sub("", name.strip().lower())).strip("_")


def _spellings(end: End) -> set[object]:
    names = list(filter(None, (end.name, *end.other_names)))
    return {*map(_plain, names), *filter(None, map(Slot.named, names))}


def named_after(own: End, theirs: End) -> End:
    """The other side's name, unless its exporter made that up. Either finds the tensor."""
    name = own.name if own.name and _MADE_UP.fullmatch(theirs.name) else theirs.name
    others = dict.fromkeys(filter(None, (*theirs.other_names, theirs.name, own.name, *own.other_names)))
    return replace(own, name=name, other_names=tuple(each for each in others if each != name))


def _fit(own: End, theirs: End) -> bool:
    return agree(own.shape, theirs.shape) and (own.dtype in FLOATS) == (theirs.dtype in FLOATS)


def paired(own: Sequence[End], offered: Sequence[End], *, ordered: bool) -> dict[int, End]:
    """By the positions in `own`. An end with no name goes by position alone."""
    found: dict[int, int] = {}
    for spellings in (lambda end: {end.name} - {""}, _spellings):
        for at in (at for at in range(len(own)) if at not in found):
            spare = (place for place in range(len(offered)) if place not in found.values())
            if len(alike := [place for place in spare if spellings(own[at]) & spellings(offered[place])]) == 1:
                found[at] = alike[0]
    left = [at for at in range(len(own)) if at not in found]
    places = [place for place in range(len(offered)) if place not in found.values()]

    def fit(at: int | str, place: int | str) -> bool:
        return _fit(own[int(at)], offered[int(place)])

    by_form = {} if ordered else by_shape(list(map(str, left)), list(map(str, places)), fit, (True, True))
    if by_form:
        found |= {int(at): int(place) for at, place in by_form.items()}
    elif len(left) == len(places):
        found |= zip(left, places, strict=True)
    else:
        waiting = iter(left)
        found |= {taker: place for place in places if (taker := next((e for e in waiting if fit(e, place)), -1)) >= 0}
    return {at: offered[place] for at, place in found.items()}


def callings(signature: inspect.Signature, offered: Sequence[End], *, cache_object: bool) -> Iterator[Calling]:
    """The ways in which flat inputs may make the arguments of a call, the likeliest first."""
    plain = {name: each for name, each in signature.parameters.items() if "VAR" not in each.kind.name}
    given: dict[str, Any] = {}
    for end in offered:
        if name := next((name for name in plain if _plain(name) in _spellings(end) and name not in given), None):
            given[name] = end
    left = [end for end in offered if not any(end is each for each in given.values())]
    slots = {slot: end for end in left if (slot := Slot.named(end.name))}
    if slots and (name := next((name for name in plain if _CACHE.fullmatch(name) and name not in given), None)):
        given[name], left = Cache(slots, cache_object), [end for end in left if not Slot.named(end.name)]
    groups = {name: members for name in plain if name not in given and (members := _members(name, left))}
    grouped = {name: _container(members) for name, members in groups.items()}
    rest = [end for end in left if not any(end is each for members in groups.values() for each in members.values())]
    ways = [(given, left), *[(given | grouped, rest)] * bool(groups)]
    ways = ways[::-1] if any(len(members) > 1 for members in groups.values()) else ways
    free = [name for name in plain if name not in given]
    for at, name in enumerate(free[: len(left)]):
        earlier, later = dict(zip(free, left[:at], strict=False)), left[at:]
        wholes = (later, {end.name: end for end in later}) if len(later) > 1 or not at else ()
        ways += [(given | earlier | {name: whole}, []) for whole in wholes]
    positions = {id(end): at for at, end in enumerate(offered)}
    made = [_by_position(signature, arguments, ends, positions) for arguments, ends in ways]
    return iter(sorted(made, key=lambda each: len(each.ends) < len(offered)))


def guesses(signature: inspect.Signature, calling: Calling, offered: Sequence[End]) -> Iterator[str]:
    """In words, each input that went to an optional parameter by its position alone."""
    for name, end in signature.bind(*calling.args, **calling.kwargs).arguments.items():
        if isinstance(end, End) and signature.parameters[name].default is not _Kind.empty:
            twins = (each for each in offered if each.name in (end.name, *end.other_names))
            if (twin := next(twins, None)) and _plain(name) not in _spellings(twin):
                yield f"passed the input {twin.name!r} as {name!r}, going by its position; `example` can say otherwise"


def _members(parameter: str, ends: Sequence[End]) -> dict[str, End]:
    """Exporters flatten `xs` to `xs_0` and `xs_1`, and `batch` to `batch_image`."""
    matches = ((re.fullmatch(rf"{re.escape(parameter)}[._](.+)", end.name), end) for end in ends)
    return {match[1]: end for match, end in matches if match}


def _container(members: Mapping[str, End]) -> object:
    return [members[key] for key in sorted(members, key=int)] if all(map(str.isdecimal, members)) else dict(members)


def _by_position(
    signature: inspect.Signature, given: Mapping[str, Any], left: Sequence[End], positions: Mapping[int, int]
) -> Calling:
    """An optional parameter takes only the input in its own place. What no parameter takes is left out."""
    arguments, parameters = dict(given), list(signature.parameters.values())
    placed = [each for each in parameters if each.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)]
    rest = {each.kind: each.name for each in parameters}
    for end in left:
        required = (each for each in placed if each.default is each.empty)
        at = positions[id(end)]
        if free := next((each for each in (*required, *placed[at : at + 1]) if each.name not in arguments), None):
            arguments[free.name] = end
        elif name := rest.get(_Kind.VAR_POSITIONAL):
            arguments[name] = (*arguments.get(name, ()), end)
        elif name := rest.get(_Kind.VAR_KEYWORD):
            arguments[name] = {**arguments.get(name, {}), end.name: end}
    for name, end in [*arguments.items()]:
        if isinstance(end, End):
            arguments[name] = named_after(replace(end, name=name), end)
    bound = inspect.BoundArguments(signature, arguments)
    return Calling(bound.args, bound.kwargs)
