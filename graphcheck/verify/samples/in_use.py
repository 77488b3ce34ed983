"""Main samples for a model whose outputs are fed back: a first call, or one that goes on from what BEFORE returned."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.engines.recent import Recent
from graphcheck.errors import GraphcheckError
from graphcheck.ir import INTEGERS, Array
from graphcheck.verify.interface import codes
from graphcheck.verify.interface.meaning import is_named
from graphcheck.verify.interface.pairing import Pairing
from graphcheck.verify.interface.sizes import Sizes, Symbol
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.domains import MAIN, Rng

_EARLIER_TOKENS = 4


class _Kind(NamedTuple):
    words: str
    calls: list[Sizes]
    """The last is the sample."""
    padded: bool = False


def _is_from_an_encoder(name: str) -> bool:
    """Such an input is the same on every call."""
    return "encoder" in name.lower() or "cross" in name.lower()


class InUse:
    def __init__(self, pairing: Pairing, seed: int) -> None:
        self._pairing, self._seed, interface = pairing, seed % 2**64, pairing.interface
        self._specs, self._symbols = interface.specs, interface.symbols
        self._fed_back = {name: output for name, output in interface.fed_back.items() if not self._specs[name].stated}
        self._usual: Sizes = {name: spec.shape for name, spec in self._specs.items()}
        size = sum(spec.dtype.numpy.itemsize * math.prod(spec.shape) for spec in self._specs.values())
        self._made: Recent[Values | None] = Recent(8 * size, most=64)

    def sample(self, index: int) -> tuple[str, Values] | None:
        """With the name of its kind. None where it is to be drawn like any other model's."""
        kind = self._kinds[index % len(self._kinds)] if self._kinds else None
        values = kind and self._last_call(kind, index)
        return (kind.words, values) if kind and values else None

    def _last_call(self, kind: _Kind, index: int) -> Values | None:
        return self._made.get((index, kind.words, len(kind.calls)), lambda: self._called_up_to(kind, index))

    @cached_property
    def _kinds(self) -> list[_Kind | None]:
        """In the order in which they take turns. Two alike come first, which show how much the outputs vary."""
        past, new = self._lengths
        if past is None:
            if not self._fed_back or self._growth(self._usual):
                return []
            # No number of calls is sure to fill a state, so half of the samples still have one of noise.
            soon, late = (_Kind("a later call", [self._usual] * count) for count in (POLICY.calls, 4 * POLICY.calls))
            return [soon, None, late, None]

        def kind(words: str, *lengths: tuple[int, int], padded: bool = False) -> _Kind | None:
            calls = [self._sized(kept | {past: at} | ({new: count} if new else {})) for at, count in lengths]
            found = _Kind(words, list(filter(None, calls)), padded)
            return found if all(calls) and self._runs_on(found) else None

        kept = self._made_by_the_first_call(past)
        step = new.of(self._usual) if new else max(self._growth(self._usual).values())
        if first := new and kind("a prompt", (0, step)):
            later = kind("the next token", (0, step), (step, 1))
            more = kind("more tokens after padding", (0, step), (step, step), padded=True)
        else:
            tokens = [(at * (1 if new else step), 1) for at in range(_EARLIER_TOKENS + 1)]
            first, later = kind("a first token", tokens[0]), kind("the next token", *tokens)
            more = kind("the next token after padding", *tokens, padded=True)
        return [first, first, later, more, later, more] if later or more else []

    def _made_by_the_first_call(self, past: Symbol) -> dict[Symbol, int]:
        """The length of the encoder's part of a cache, which has a name of its own and yet follows from an input."""
        if not (self._symbols and any(map(_is_from_an_encoder, self._fed_back))):
            return {}
        values = self._drawn(np.random.default_rng(0), self._sized({past: 0}) or self._usual, 0)
        returned = self._returned(values | self._fitting(values, 0, 0)) or {}
        return {
            symbol: returned[name].shape[axis]
            for symbol in self._symbols.free
            for name, axis in symbol.slots
            if symbol != past and name in returned and returned[name].ndim > axis and returned[name].size
        }

    def _runs_on(self, kind: _Kind) -> bool:
        values = self._called_up_to(kind, 0)
        return values is not None and self._returned(values) is not None

    @cached_property
    def _lengths(self) -> tuple[Symbol | None, Symbol | None]:
        """The free size that the caches grow along, and the one that they grow by."""
        free, growth = self._symbols.free if self._symbols else [], self._growth(self._usual)
        past = [each for each in free if not growth.keys().isdisjoint(each.slots)]
        if len(past) != 1:
            return None, None
        for new in (each for each in free if each not in past and each.slots[0][1]):
            sizes = self._sized({new: 1}) if new.of(self._usual) in growth.values() else None
            if sizes and {*self._growth(sizes).values()} == {1}:
                return past[0], new
        return past[0], None

    def _sized(self, changes: Mapping[Symbol, int]) -> Sizes | None:
        assert self._symbols
        sizes = self._symbols.tied(self._usual, changes)
        return sizes if self._symbols.allow(sizes) else None

    def _growth(self, sizes: Sizes) -> dict[tuple[str, int], int]:
        """How much longer each input comes back, by its axis."""
        values = self._drawn(np.random.default_rng(0), sizes, 0)
        returned = self._returned(values | self._fitting(values, 1, 0)) or {}
        return {
            (name, axis): new - old
            for name, value in returned.items()
            for axis, (old, new) in enumerate(zip(sizes[name], value.shape, strict=False))
            if new > old and value.ndim == len(sizes[name])
        }

    def _returned(self, values: Values) -> dict[str, Array] | None:
        before = self._pairing.before
        try:
            outputs = before.run(self._pairing.feeds(values)[0], self._pairing.interface.outputs)
        except GraphcheckError:
            return None
        made = ((name, output) for name, output in self._fed_back.items() if output in outputs)
        return {name: codes.to_real(before, output, outputs[output]) for name, output in made}

    def _called_up_to(self, kind: _Kind, index: int) -> Values | None:
        rng, values, past = np.random.default_rng([self._seed, index, 2**33]), dict[str, Array](), self._lengths[0]
        state = {name: np.zeros(kind.calls[0][name], self._specs[name].dtype.numpy) for name in self._fed_back}
        padding = int(rng.integers(1, past.of(kind.calls[-1]) // 2 + 2)) if past and kind.padded else 0
        for number, sizes in enumerate(kind.calls):
            if number:
                if (returned := self._returned(values)) is None:
                    return None
                # A merged decoder returns the encoder's part of the cache on its first call only.
                state |= {name: value for name, value in returned.items() if value.shape == sizes[name]}
            if any(value.shape != sizes[name] or not np.isfinite(value).all() for name, value in state.items()):
                return None
            kept = {n: each for n, each in values.items() if self._specs[n].domain.is_setting or _is_from_an_encoder(n)}
            values = self._drawn(rng, sizes, index) | {n: e for n, e in (kept | state).items() if e.shape == sizes[n]}
            if past:
                # What stands in the place of padding is never read, so the earlier calls need not know of it.
                values |= self._fitting(values, past.of(sizes), padding * (number == len(kind.calls) - 1))
        return values

    def _drawn(self, rng: Rng, sizes: Sizes, turn: int) -> dict[str, Array]:
        return {name: spec.draw(rng, sizes[name], MAIN, turn) for name, spec in self._specs.items()}

    def _fitting(self, values: Values, start: int, padding: int) -> dict[str, Array]:
        """The masks, positions and switches for tokens that follow `start` others, the first of them `padding`.

        Later rows have less of that, as in a batch of prompts of several lengths.
        """
        found = {}
        for name, spec in ((name, spec) for name, spec in self._specs.items() if not spec.stated):
            shape, dtype = values[name].shape, values[name].dtype
            rows = shape[-2] if len(shape) > 1 else 1
            skipped = (padding * np.arange(rows, 0, -1) // max(rows, 1)).reshape((*shape[-2:-1], 1))
            if spec.is_mask and len(shape) == 2 and not _is_from_an_encoder(name):
                found[name] = np.broadcast_to(np.arange(shape[-1]) >= skipped, shape).astype(dtype)
            elif spec.dtype in INTEGERS and shape and is_named(name, r"positions?(_ids)?"):
                found[name] = np.broadcast_to(start - skipped + np.arange(shape[-1]), shape).astype(dtype)
            elif is_named(name, r"use_(cache|past)\w*"):
                found[name] = np.full(shape, start > 0, dtype)
        return found
