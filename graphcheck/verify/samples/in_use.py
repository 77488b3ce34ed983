"""Main samples for a model whose outputs are fed back: a first call, or one that goes on from what BEFORE returned."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.engines.recent import Recent
from graphcheck.errors import GraphcheckError
from graphcheck.ir import INTEGERS, Array
from graphcheck.verify.interface import codes
from graphcheck.verify.interface.meaning import is_named
from graphcheck.verify.interface.pairing import Pairing
from graphcheck.verify.interface.sizes import Sizes, Symbol
from graphcheck.verify.samples.domains import MAIN, Rng

_EARLIER_CALLS = 4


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
        """With the name of its kind. None if BEFORE cannot be called like that."""
        kinds = self._kinds
        if not kinds:
            return None
        words, calls = kinds[index % len(kinds)]
        values = self._last_call(calls, index)
        return (words, values) if values else None

    def _last_call(self, calls: list[Sizes], index: int) -> Values | None:
        return self._made.get((index, str(calls)), lambda: self._called_up_to(calls, index))

    @cached_property
    def _kinds(self) -> list[tuple[str, list[Sizes]]]:
        """Each with the sizes of its calls."""
        past, new = self._lengths
        if past is None:
            is_steady = self._fed_back and not self._growth(self._usual)
            return [("a later call", [self._usual] * _EARLIER_CALLS)] if is_steady else []
        step = new.of(self._usual) if new else max(self._growth(self._usual).values())
        tokens = [
            self._sized({past: at * (1 if new else step)} | ({new: 1} if new else {}))
            for at in range(_EARLIER_CALLS + 1)
        ]
        prompt, after_it, more = (
            self._sized({past: at, new: count}) if new else None for at, count in ((0, step), (step, 1), (step, step))
        )
        for wanted in (
            {"a prompt": [prompt], "the next token": [prompt, after_it]},
            {"a first token": tokens[:1], "the next token": tokens},
            {"a prompt": [prompt], "further tokens": [prompt, more]},
        ):
            kinds = [(words, list(filter(None, calls))) for words, calls in wanted.items() if all(calls)]
            if len(kinds) == len(wanted) and self._last_call(kinds[1][1], 1):
                return kinds
        return []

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
        returned = self._returned(self._drawn(np.random.default_rng(0), sizes, 0, {}, start=1)) or {}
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

    def _called_up_to(self, calls: list[Sizes], index: int) -> Values | None:
        rng, values = np.random.default_rng([self._seed, index, 2**33]), dict[str, Array]()
        state = {name: np.zeros(calls[0][name], self._specs[name].dtype.numpy) for name in self._fed_back}
        for number, sizes in enumerate(calls):
            if number:
                if (returned := self._returned(values)) is None:
                    return None
                # A merged decoder returns the encoder's part of the cache on its first call only.
                state |= {name: value for name, value in returned.items() if value.shape == sizes[name]}
            if any(value.shape != sizes[name] or not np.isfinite(value).all() for name, value in state.items()):
                return None
            start = self._lengths[0].of(sizes) if self._lengths[0] else number
            kept = {n: each for n, each in values.items() if self._specs[n].domain.is_setting or _is_from_an_encoder(n)}
            values = self._drawn(rng, sizes, index, kept | state, start)
        return values if index != 1 or self._returned(values) is not None else None

    def _drawn(self, rng: Rng, sizes: Sizes, turn: int, kept: Values, start: int) -> dict[str, Array]:
        """`start` is the position of the first new token."""
        values = {name: spec.draw(rng, sizes[name], MAIN, turn) for name, spec in self._specs.items()}
        values |= {name: value for name, value in kept.items() if value.shape == sizes[name]}
        for name, spec in ((name, spec) for name, spec in self._specs.items() if not spec.stated):
            shape, dtype = sizes[name], values[name].dtype
            if spec.is_mask and len(shape) == 2 and not _is_from_an_encoder(name):
                values[name] = np.ones(shape, dtype)
            elif spec.dtype in INTEGERS and shape and is_named(name, r"positions?(_ids)?"):
                values[name] = np.broadcast_to(start + np.arange(shape[-1]), shape).astype(dtype)
            elif is_named(name, r"use_(cache|past)\w*"):
                values[name] = np.full(shape, start > 0, dtype)
        return values
