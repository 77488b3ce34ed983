"""Both models, cut at the same places into the layers that can be kept in float one by one."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from graphcheck.advice.cuts import Cut
from graphcheck.engines.facts import Role
from graphcheck.engines.model import Operation, Values
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides


@dataclass(eq=False)
class Layer:
    """What makes one cut from earlier ones. That of an input has no operations."""

    cut: Cut
    starts: list["Layer"]
    needs: list["Layer"]
    """The layers whose values it reads, and those together with the ones whose shapes it reads."""
    ours: list[Operation]
    theirs: list[Operation]
    """The operations of BEFORE and of AFTER, less those on constants or shapes alone."""
    main: Operation | None
    """The one of BEFORE's that has the most weights."""
    is_coarse: bool
    added_bytes: int

    @property
    def name(self) -> str:
        return self.main.name if self.main else self.cut.name


class Network:
    def __init__(self, sides: Sides, links: Iterable[Link], ours: Values, theirs: Values) -> None:
        """`ours` and `theirs` are the two models' tensors on one sample."""
        self.sides = sides
        usable = _distinct(sides, [link for link in links if _can_cross(sides, link, ours, theirs)])
        while True:
            others = {link.after for link in usable}
            places = _places(sides, usable)
            self.layers, wrong = self._cut_at([Cut(link, name, sides.after, theirs, others) for name, link in places])
            if not (wrong := wrong - set(sides.outputs)):
                break
            usable = [link for link in usable if link not in wrong]
        self.readers: dict[Layer, list[Layer]] = {layer: [] for layer in self.layers}
        for layer in self.layers:
            for start in layer.starts:
                self.readers[start].append(layer)
        for layer in (e for e in self.layers if e.cut.is_rounded and not (e.cut.is_pinned or self.rounders(e))):
            # The tool rounded it for the sake of some node, though none of them shows it otherwise.
            for each in self.readers[layer] or [layer]:
                each.is_coarse = bool(each.ours)
        self.coarse = [layer for layer in self.layers if layer.is_coarse]

    def rounders(self, layer: Layer) -> list[Layer]:
        """The layers that all have to be in float if this one's result is not to be rounded."""
        return [each for each in (layer, *self.readers[layer]) if each.is_coarse]

    def _cut_at(self, cuts: Sequence[Cut]) -> tuple[list[Layer], set[Link]]:
        """Also the matches that must be wrong, such as those that come in another order in AFTER."""
        before, after = self.sides.before, self.sides.after
        ours = {cut.name: cut for cut in cuts}
        theirs = {name: cut for cut in cuts for name in after.with_ranges(cut.chain)}
        layers: dict[Cut, Layer] = {}
        wrong = set()
        for cut in cuts:
            if cut.name in before.inputs:
                layers[cut] = Layer(cut, [], [], [], [], None, False, 0)
                continue
            whole = _computing(before, cut.name, ours), _computing(after, cut.entry, theirs)
            mine, yours = _for_values(before, cut.name, whole[0]), _for_values(after, cut.entry, whole[1])
            needed = [*_read(whole[0], ours), *_read(whole[1], theirs)]
            wrong |= {each.link for each in needed if each not in layers and each is not cut}
            needs, starts = (
                [layers[each] for each in dict.fromkeys(read) if each in layers]
                for read in (needed, [*_read(mine, ours), *_read(yours, theirs)])
            )
            if self._has_lost_its_weights(mine, yours):
                wrong |= {cut.link, *(each.cut.link for each in starts if each.ours)}
            main = max(mine, key=lambda each: self._bytes(before, [each]), default=None)
            is_coarse = bool(mine and yours) and self._is_coarse(cut, starts, yours, theirs)
            added = max(self._bytes(before, mine) - self._bytes(after, yours), 0)
            layers[cut] = Layer(cut, starts, needs, mine, yours, main, is_coarse, added)
        return list(layers.values()), wrong

    def _has_lost_its_weights(self, mine: list[Operation], yours: list[Operation]) -> bool:
        """A bias that is smaller than the noise can be matched on the wrong side of AFTER's reshape."""
        before, only_moves = self.sides.before, all(each.role in (Role.MOVE, Role.CONVERT) for each in yours)
        weights = _weights(before, [each for each in mine if each.role is Role.OTHER])
        return bool(yours) and only_moves and any(before.is_real(name, before.stored) for name in weights)

    def _is_coarse(self, cut: Cut, starts: list[Layer], operations: list[Operation], cuts: dict[str, Cut]) -> bool:
        after = self.sides.after
        inner = {name for each in operations for name in each.inputs if name in after.activations} - cuts.keys()
        weights = _weights(after, operations)
        if any(each.rounds_unseen or (after.model.bodies(each) and after.is_coarse) for each in operations):
            return True
        if any(after.is_rounded(name) or name in after.lattices for name in (*inner, *weights)):
            return True
        return cut.is_rounded and (not cut.enters_as_float or all(each.cut.is_rounded for each in starts))

    def _bytes(self, side: Side, operations: list[Operation]) -> int:
        def size(name: str) -> int:
            if not side.holds_codes(name) or side.needs(name):
                return side.stored[name].nbytes
            # Codes of fewer than eight bits are unpacked when they are read.
            steps = side.quantization(name, side.stored).spacings_in_all
            return math.ceil(side.stored[name].size * steps.bit_length() / 8)

        return sum(map(size, _weights(side, operations)))


def _computing(side: Side, tensor: str, cuts: Collection[str]) -> list[Operation]:
    return [each for each in side.region(tensor, cuts) if not side.activations.keys().isdisjoint(each.outputs)]


def _for_values(side: Side, tensor: str, operations: list[Operation]) -> list[Operation]:
    """Those of them that it depends on for more than a shape."""
    wanted, found = {tensor}, []
    for operation in reversed(operations):
        if any(name in wanted and name in side.follows_values for name in operation.outputs):
            wanted.update(operation.inputs)
            found.append(operation)
    return found[::-1]


def _read(operations: list[Operation], cuts: Mapping[str, Cut]) -> list[Cut]:
    return [cuts[name] for each in operations for name in each.inputs if name in cuts]


def _weights(side: Side, operations: list[Operation]) -> set[str]:
    """The stored constants that they depend on, less the scales and zero points that only convert an activation."""
    reading = (each for each in operations if each.role is not Role.CONVERT)
    constants = (name for each in reading for name in each.inputs if name not in side.activations)
    return {source for name in constants for source in side.upstream(name) if source in side.stored}


def _can_cross(sides: Sides, link: Link, ours: Values, theirs: Values) -> bool:
    before, after = sides.before, sides.after
    if not (before.is_real(link.before, ours) and after.is_real(link.after, theirs)):
        return False
    if before.layout.is_inner(link.before) or after.layout.is_inner(link.after) or before.needs(link.before):
        return False
    shape = theirs[link.after].shape
    laid_out = tuple(shape[axis] for axis in link.axes) if link.axes else shape
    return link.before in before.activations and laid_out == ours[link.before].shape


def _places(sides: Sides, links: Sequence[Link]) -> list[tuple[str, Link]]:
    """In BEFORE's order. An output is cut where it is made, since later layers read it there and not from its copy.

    One that only repeats another output or an input is no cut.
    """
    before, places = sides.before, {link.before: link for link in links}
    for link in (each for each in links if each in sides.outputs):
        del places[link.before]
        copies = before.copies(link.before)
        if not any(name in before.inputs or places.get(name) in sides.outputs for name in copies):
            *_, source = takewhile(lambda name: name not in places, copies)
            places[source] = link
    return [(name, places[name]) for name in before.activations if name in places]


def _distinct(sides: Sides, links: Sequence[Link]) -> list[Link]:
    """In BEFORE's order. Of matches with the same values of AFTER, those of the ends stay, or else the last."""

    def preferred() -> Iterator[Link]:
        yield from (link for link in links if link.before in sides.before.inputs)
        yield from (link for link in links if link in sides.outputs)
        yield from reversed(links)

    chosen: dict[str, Link] = {}
    for link in preferred():
        chosen.setdefault(sides.after.conversions(link.after)[-1], link)
    kept = {*chosen.values(), *sides.outputs}
    return [link for link in links if link in kept]
