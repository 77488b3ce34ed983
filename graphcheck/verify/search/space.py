"""The inputs that a search may try: inside what the user stated, and what the model shows of each input."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from graphcheck.ir import FLOATS, INTEGERS, Array
from graphcheck.verify.interface.choosing import Input
from graphcheck.verify.interface.codes import cast
from graphcheck.verify.interface.pairing import Pairing
from graphcheck.verify.interface.sizes import Sizes, Symbol
from graphcheck.verify.samples.domains import MAIN, Interval, Mask, Probe, Switch, Usually

Point = dict[str, Array]
"""A real value for each of BEFORE's inputs."""

_MOST_GIVEN = 256
_HALVINGS = 12


def sizes_of(point: Mapping[str, Array]) -> Sizes:
    return {name: value.shape for name, value in point.items()}


class Space:
    def __init__(self, pairing: Pairing, seed: int) -> None:
        self._interface = pairing.interface
        self.specs = pairing.interface.specs
        self.sizes: Sizes = {name: spec.shape for name, spec in self.specs.items()}
        self.rng = np.random.default_rng([seed % 2**64, 2**32])
        self._turn = 0

    def draw(self, sizes: Sizes | None = None, probe: Probe = MAIN) -> Point:
        self._turn += 1
        return {
            name: spec.draw(self.rng, (sizes or self.sizes)[name], probe, self._turn)
            for name, spec in self.specs.items()
        }

    @cached_property
    def ordinary(self) -> Point:
        return self.draw()

    def _given(self) -> Iterator[Mapping[str, Array]]:
        """An even spread of the data, read afresh, since it may be large."""
        given = self._interface.given
        return (given[at] for at in range(0, len(given), 1 + len(given) // _MOST_GIVEN))

    @cached_property
    def _given_sizes(self) -> list[Sizes]:
        return list(map(sizes_of, self._given()))

    def is_given(self, name: str) -> bool:
        return self.specs[name].read is not None

    @cached_property
    def numeric(self) -> list[str]:
        return [name for name, spec in self.specs.items() if spec.dtype in FLOATS | INTEGERS]

    def is_whole(self, name: str) -> bool:
        value = self.ordinary[name].astype(np.float64)
        return self.specs[name].dtype not in FLOATS or (self.is_given(name) and bool((value == np.rint(value)).all()))

    def is_unbounded(self, name: str) -> bool:
        spec = self.specs[name]
        return not spec.stated and bool(np.all(spec.domain.admits(np.array([30_000.0]))))

    @cached_property
    def movable(self) -> list[str]:
        """The inputs that have values between their samples. Whole numbers in data may be masks or positions."""
        signals = (name for name in self.numeric if not (self.is_given(name) and self.is_whole(name)))
        return [name for name in signals if self.admits(name, self.ordinary[name].astype(np.float64)).any()]

    @cached_property
    def masks(self) -> list[str]:
        def is_mask(spec: Input) -> bool:
            domain = spec.domain.usual if isinstance(spec.domain, Usually) else spec.domain
            is_binary = isinstance(domain, Interval) and domain.whole and (domain.low, domain.high) == (0, 1)
            return isinstance(domain, Mask | Switch) or (is_binary and spec.stated)

        return [name for name, spec in self.specs.items() if spec.shape and spec.shape[-1] > 1 and is_mask(spec)]

    @cached_property
    def _extremes(self) -> dict[str, tuple[Array, Array]]:
        """Of the data: of each column where it has enough rows, since columns may be in different units."""
        widths = {name: self._columns_in_data(name) for name in self.numeric if self.is_given(name)}
        found = {name: (np.full(width, np.inf), np.full(width, -np.inf)) for name, width in widths.items()}
        for sample in self._given():
            for name, (low, high) in found.items():
                rows = sample[name].astype(np.float64).reshape(-1, widths[name])
                found[name] = np.fmin.reduce(np.vstack([low, rows])), np.fmax.reduce(np.vstack([high, rows]))
        return found

    def _columns_in_data(self, name: str) -> int:
        shapes = [each[name] for each in self._given_sizes]
        width, count = math.prod(shapes[0][-1:]), sum(map(math.prod, shapes))
        has_columns = len({each[-1:] for each in shapes}) == 1 and (count >= 8 * width or count <= 4)
        return max(width, 1) if has_columns and self.specs[name].dtype in FLOATS else 1

    def admits(self, name: str, values: Array) -> Array:
        """Of a whole value for the input, which elements may stand."""
        if not self.is_given(name):
            return np.asarray(self.specs[name].domain.admits(values))
        low, high = self._extremes[name]
        if low.shape != values.shape[-1:]:
            low, high = low.min(), high.max()
        return np.asarray((values >= low) & (values <= high))

    def _rounded(self, name: str, values: Array) -> Array:
        whole = self.is_whole(name) or getattr(self.specs[name].domain, "whole", False)
        return np.asarray(np.rint(values) if whole and values.dtype.kind == "f" else values)

    def put(self, name: str, old: Array, wanted: Array, where: Array, *, insist: bool = False) -> Array:
        """Only the elements that are admitted change, unless told to `insist`."""
        wanted = self._rounded(name, np.broadcast_to(wanted, old.shape))
        where = where & (insist or self.admits(name, wanted))
        return np.asarray(np.where(where, cast(np.where(where, wanted, 0), self.specs[name].dtype), old))

    def towards(self, name: str, old: Array, wanted: Array) -> Array:
        """Each element goes as far as it is admitted."""
        near, far = old.astype(np.float64), self._rounded(name, wanted)
        inside = self.admits(name, far)
        near = np.where(inside, far, near)
        for _ in range(0 if inside.all() else _HALVINGS):
            middle = self._rounded(name, (near + far) / 2)
            inside = self.admits(name, middle)
            near, far = np.where(inside, middle, near), np.where(inside, far, middle)
        return self.put(name, old, near, np.asarray(near != old))

    def unit(self, name: str) -> Array:
        """How much an element usually varies."""
        if self.is_given(name):
            low, high = self._extremes[name]
            return np.asarray(((high - low) if low.shape == self.sizes[name][-1:] else high.max() - low.min()) / 4)
        value = self.ordinary[name].astype(np.float64)
        spread = float(value.std()) if value.size > 3 else float(np.abs(value).max(initial=0))
        return np.asarray(max(spread, 4.0) if self.is_whole(name) else spread or 1.0)

    def of_other_rank(self, point: Mapping[str, Array]) -> list[str]:
        return [name for name, value in point.items() if value.ndim != len(self.sizes[name])]

    @property
    def unranked(self) -> list[str]:
        names = self._interface.unranked
        return [name for name in names if not (self.is_given(name) or self.specs[name].domain.is_setting)]

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The free sizes. Those of a setting, such as a list of axes, are not free to vary."""
        free = self._interface.symbols.free if self._interface.symbols else []
        return [each for each in free if not any(self.specs[name].domain.is_setting for name, _ in each.slots)]

    def resized(self, sizes: Sizes, changes: dict[Symbol, int]) -> Sizes | None:
        """None if the user has ruled that out."""
        symbols = self._interface.symbols
        if symbols is None or not all(self._allows(symbol, size) for symbol, size in changes.items()):
            return None
        changed = symbols.tied(sizes, changes)
        return changed if symbols.allow(changed) else None

    def _allows(self, symbol: Symbol, size: int) -> bool:
        """Data says how large one row may be, but not how many rows there are."""
        shown = list(self._sizes_in_data(symbol))
        return symbol.allows(size) and (bool(symbol.stated) or not shown or min(shown) <= size <= max(shown))

    def _sizes_in_data(self, symbol: Symbol) -> Iterator[int]:
        for name, axis in symbol.slots:
            yield from (each[name][axis] for each in self._given_sizes if axis and self.is_given(name))
