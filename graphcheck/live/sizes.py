"""Which axes of a program's inputs are free, and which go together. Only running it shows that."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphcheck.errors import InvalidModelError
from graphcheck.live.program import Calling, End, Program

_NUMBERED = re.compile(r"|s\d+|\w+_dynamic_axes_\d+|unk__\d+")
"""The name of a size, if an exporter made it up."""


class _Axis(NamedTuple):
    input: str
    number: int
    is_free: bool
    name: str

    @property
    def new_name(self) -> str:
        return self.name or f"{self.input}_{self.number}"


def with_own_sizes(program: Program, calling: Calling) -> Calling:
    """An axis is free if the program also runs with it twice as long, whatever the export says.

    Exporters number the free sizes of each input by themselves. They are one size if the program refuses to part them,
    or one is a mask's: that it broadcasts a 1 among them is an accident.
    """
    names: dict[_Axis, str] = {}
    for axes in _alike(calling):
        fixed = [each for each in axes if not each.is_free]
        if fixed and _runs_with_doubled(program, calling, fixed):
            names |= dict.fromkeys(fixed, fixed[0].new_name)
        numbered = [each for each in axes if each.is_free and _NUMBERED.fullmatch(each.name)]
        for axis in numbered[1:]:
            together = [each for each in numbered if each.new_name == axis.new_name]
            if "mask" in axis.input or not _runs_with_doubled(program, calling, together):
                names |= dict.fromkeys((numbered[0], axis), numbered[0].new_name)
    return calling.changed(lambda end: _freed(end, {at.number: n for at, n in names.items() if at.input == end.name}))


def _alike(calling: Calling) -> list[list[_Axis]]:
    """The axes that have the same number, and the same size in the example."""
    groups: dict[tuple[int, int], list[_Axis]] = {}
    for end in calling.ends:
        names = dict(enumerate(end.size_names))
        for at, (declared, size) in enumerate(zip(end.shape or (), end.examples[0].shape, strict=False)):
            groups.setdefault((at, size), []).append(_Axis(end.name, at, declared is None, names.get(at) or ""))
    return list(groups.values())


def _runs_with_doubled(program: Program, calling: Calling, axes: Sequence[_Axis]) -> bool:
    values = calling.example(0)
    values |= {each.input: np.concatenate([values[each.input]] * 2, each.number) for each in axes}
    with suppress(InvalidModelError), program.seeded(0):
        program.start()(calling, values)
        return True
    return False


def _freed(end: End, names: Mapping[int, str]) -> End:
    own, sizes = dict(enumerate(end.size_names)), list(enumerate(end.shape or ()))
    shape = end.shape and tuple(None if at in names else size for at, size in sizes)
    return replace(end, shape=shape, size_names=tuple(names.get(at, own.get(at)) for at, _ in sizes))
