"""Values that real inputs have and noise has not: padding, negative indices, long integers, blank and bright rows."""

from collections.abc import Iterator

import numpy as np

from graphcheck.engines import landmarks
from graphcheck.engines.facts import Fact, Port, Role
from graphcheck.engines.naming import are_different_formats
from graphcheck.engines.needs import Want
from graphcheck.ir import FLOATS, INTEGERS, Array
from graphcheck.verify.interface.flow import Flow, Use
from graphcheck.verify.samples.domains import Interval, Rng, Usually
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.propriety import EXACT_IN_FLOATS
from graphcheck.verify.search.sizes import size_like_constants

_EVERYWHERE = np.ones((), bool)
_MOST_TURNS = 300
_LONG = (2 * EXACT_IN_FLOATS, 1_700_000_000)
_LONGER = (3 * 2**30, 2**40, 2**60)


def _padding(rng: Rng, shape: tuple[int, ...], axis: int, *, left: bool) -> Array:
    """Each row keeps at least one step, and one keeps no more."""
    length = shape[axis]
    kept = rng.integers(1, max(length, 2), (*shape[:axis], *[1] * (len(shape) - axis)))
    kept.flat[-1:] = 1 if kept.size > 1 else kept.flat[-1:]
    steps = np.arange(length).reshape(-1, *[1] * (len(shape) - axis - 1))
    return np.broadcast_to((length - 1 - steps if left else steps) >= kept, shape)


def masked(hunt: Hunt) -> Iterator[Lead]:
    space = hunt.space
    for words in ("left padding", "right padding", "no padding", "gaps in a mask", "left padding") * bool(space.masks):
        point = space.draw()
        for name in space.masks:
            shape = point[name].shape
            hidden = _padding(space.rng, shape, len(shape) - 1, left="left" in words) & (words != "no padding")
            if "gaps" in words:
                hidden = (space.rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)
            point[name] = (~hidden).astype(point[name].dtype)
        yield Lead(words, point, plausible=True)


def _uses(hunt: Hunt, name: str) -> list[Use]:
    pairing = hunt.examination.sides.pairing
    return Flow(pairing.before, pairing.before_inputs, pairing.interface.outputs).uses(name)


def padded(hunt: Hunt) -> Iterator[Lead]:
    """With steps of zeros, and with each value that BEFORE compares an input with, or is defined on as an index."""
    space = hunt.space
    # Data shows how its ids and masks are padded.
    signals = (name for name in space.numeric if not (space.is_given(name) and space.is_whole(name)))
    for name in (name for name in signals if space.ordinary[name].size and name not in space.masks):
        spec, shape, is_real = space.specs[name], space.sizes[name], space.specs[name].dtype in FLOATS
        fillers = dict.fromkeys([0.0, *sorted(spec.landmarks, key=abs)[: 0 if is_real else 4]], False)
        if spec.dtype in INTEGERS and spec.dtype.numpy.kind == "i" and not spec.stated:
            fillers |= dict.fromkeys(_negatives(hunt, name), True)
        for filler, is_unusual in sorted(fillers.items(), key=lambda each: not each[1]):
            for left in (False, True)[: 1 + (len(shape) > 1)]:
                point = space.draw()
                axis = max(len(shape) - 1 - is_real, 0)
                where = _padding(space.rng, shape, axis, left=left) if shape and shape[axis] > 1 else _EVERYWHERE
                value = space.put(name, point[name], np.array(filler), where, insist=is_unusual)
                if not np.array_equal(value, point[name]):
                    words, is_lenient = (
                        f"{name!r} padded with {filler:g}",
                        is_unusual and filler == -1 and filler not in spec.landmarks,
                    )
                    yield Lead(words, point | {name: value}, plausible=True, lenient=is_lenient)


def _negatives(hunt: Hunt, name: str) -> Iterator[float]:
    """A table may be padded, so only an index into computed values is meant to count from the end."""
    spec, before, uses = hunt.space.specs[name], hunt.aim.before.side, _uses(hunt, name)
    marks = [each for each in spec.landmarks if each <= 0]
    yield from (each for each in marks if each)
    yield from (use.input_for(each) for use in uses if use.port for each in landmarks.ignored_labels(use.operation))
    is_position = (
        use.meaning in (Port.INDEX, Port.INDEX_TUPLE) and use.operation.inputs[1 - use.port] in before.activations
        for use in uses
    )
    is_signed = 0 in marks and any(use.operation.role is Role.COMPARE and _orders(use) for use in uses)
    if is_signed or any(is_position) or any(use.meaning is Port.CLASS for use in uses):
        yield -1.0


def _orders(use: Use) -> bool:
    return not (Fact.IS_EQUAL in use.facts or Fact.IS_UNEQUAL in use.facts)


def from_the_end(hunt: Hunt) -> Iterator[Lead]:
    """An axis or the bound of a slice may be negative, and a bound may lie beyond its tensor."""
    space = hunt.space
    for name, spec in space.specs.items():
        is_free = spec.dtype in INTEGERS and spec.dtype.numpy.kind == "i" and spec.dtype.numpy.itemsize > 1
        wants = {use.need.want for use in _uses(hunt, name) if use.need} if is_free and not spec.stated else set()
        bounds = (-2, -1, 1000, -1000) if wants & {Want.STARTS, Want.ENDS} else ()
        for value in bounds or (-1, -2) * bool(wants & {Want.AXES, Want.NEW_AXES, Want.UNIT_AXES}):
            point = space.draw()
            point[name].flat[-1:] = value
            yield Lead(f"{name!r} of {value}", point, lenient=True)


def long_integers(hunt: Hunt) -> Iterator[Lead]:
    """One input at a time, and then all close together, as times and ids are."""
    space, most = hunt.space, dict(_most_for_each(hunt))
    for top in (*_LONG, *_LONGER):
        names = [name for name in most if top < most[name]]
        for chosen in (names, *([name] for name in names if len(names) > 1)) if names else ():
            for spread in (top // 10, 4) * (1 if space.ordinary[chosen[0]].size >= 16 else 2):
                point = space.draw()
                for name in chosen:
                    point[name] = np.asarray(
                        top - space.rng.integers(spread, size=point[name].shape), point[name].dtype
                    )
                yield Lead(f"{' and '.join(map(repr, chosen))} near {top:.2g}", point)


def _most_for_each(hunt: Hunt) -> Iterator[tuple[str, int]]:
    """Converters between formats narrow integers to 32 bits as a matter of course, and so does anyone for a length."""
    space, pairing = hunt.space, hunt.examination.sides.pairing
    for link in pairing.inputs:
        name, types = link.before, {space.specs[link.before].dtype, pairing.after.static(link.after).dtype}
        if types <= INTEGERS and space.is_unbounded(name) and not isinstance(space.specs[name].domain, Usually):
            ends = (use for use in _uses(hunt, name) if not use.facts.hands_on)
            is_length = all(use.operation.role is Role.COMPARE and _orders(use) for use in ends)
            limits = [int(np.iinfo(each.numpy).max) for each in types if each]
            is_narrow = is_length or are_different_formats(pairing.before, pairing.after)
            yield name, min([*limits, *[2**31] * is_narrow])


def counts(hunt: Hunt) -> Iterator[Lead]:
    """An input that says how many or how long is a size like any other."""
    space = hunt.space
    for name, spec in space.specs.items():
        domain = spec.domain.usual if isinstance(spec.domain, Usually) else spec.domain
        if spec.stated or not (isinstance(domain, Interval) and domain.meaning == "counts"):
            continue
        constants = [each + step for some in size_like_constants(hunt) for each in some[:3] for step in (1, 0)]
        for count in dict.fromkeys(each for each in (0, 9, *constants, 70) if each <= _MOST_TURNS):
            point = space.draw()
            point[name].flat[:1] = min(count, np.iinfo(np.int8).max) if point[name].itemsize == 1 else count
            yield Lead(f"{name!r} of {count}", point, lenient=not count)


def extremes(hunt: Hunt) -> Iterator[Lead]:
    """Such as a white page or a black frame. Only a range that is known says what is plausible."""
    space = hunt.space
    bounded = [name for name in space.movable if isinstance(space.specs[name].domain, Interval)]
    for share, words in ((1, "high"), (0, "low")) * bool(bounded):
        for width in (0.2, 0.02):
            point = space.draw()
            for name in bounded:
                domain = space.specs[name].domain
                assert isinstance(domain, Interval)
                shares = np.abs(share - width * space.rng.random(point[name].shape))
                wanted = np.asarray(domain.low + (domain.high - domain.low) * shares)
                point[name] = space.put(name, point[name], wanted, _EVERYWHERE)
            yield Lead(f"values at the {words} end of their range", point, plausible=True)
