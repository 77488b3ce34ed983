"""Predicting quantization noise: a model is run again with each rounding replaced by a fresh one of the same size."""

import math
import zlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from graphcheck import cores, mapping
from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Held, Values
from graphcheck.ir import Array
from graphcheck.verify.measures import finite, for_each
from graphcheck.verify.noise.feedback import feedback_roundings
from graphcheck.verify.noise.floats import noise_in, nudged
from graphcheck.verify.noise.grids import Grid
from graphcheck.verify.noise.repeats import alike_in_equal_rows
from graphcheck.verify.noise.sums import corrections
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side

_FEW_CODES = 4
_HALF_A_SPACING = 4 / 3
"""The share at which a code moves once in four times, which has the variance of the worst rounding."""
_DRAWN = -math.log(1 - 1 / 12)
"""With repeats, that many draws for each element reach one in twelve."""
_GOLDEN = 0x9E3779B9
"""The golden section of 2**32."""


def _is_rounded(side: Side, tensor: str, values: Values) -> bool:
    return side.is_real(tensor, values) and (side.encoding(tensor) is not None or side.has_grid(tensor, values))


def _spacing(side: Side, tensor: str, values: Values) -> Array:
    """The size of the rounding that stands between a tensor's true values and its readers."""
    grid, encoding = side.grid(tensor, values), side.encoding(tensor)
    if encoding and encoding.held is Held.UNTIL_READ:
        spacing = side.quantization(tensor, values).spacing(values[tensor].ndim)
        return np.asarray(np.maximum(spacing, grid.spacing)) if grid else spacing
    assert grid is not None
    return grid.spacing


def _uniform(shape: tuple[int, ...], seed: int, name: bytes, *, in_turns: bool) -> Array:
    """`in_turns`, consecutive seeds cover the range evenly, so that a lone code moves as often as it should."""
    if not in_turns:
        return np.random.default_rng([seed, zlib.crc32(name)]).random(shape, np.float32)
    return np.asarray((np.random.default_rng(zlib.crc32(name)).random(shape) + seed * _GOLDEN % 2**32 / 2**32) % 1)


def _move(side: Side, tensor: str, values: Values, share: Array, uniform: Array) -> Array:
    """As large as a rounding to `share` of its spacing, in codes if it holds codes."""
    value = values[tensor]
    if value.itemsize > 2 and not side.holds_codes(tensor):
        return np.asarray((_spacing(side, tensor, values) * share).astype(value.dtype) * (uniform - 0.5))
    if np.abs(share).max() > 1:
        spacings = np.rint(share * (uniform - 0.5)).astype(np.int8)
    else:
        # These can only move by whole spacings, so one in twelve does, which has the variance of a rounding.
        spacings = np.asarray(uniform < share**2 / 24, np.int8) - (uniform > 1 - share**2 / 24)
    if side.holds_codes(tensor):
        return np.asarray(spacings * side.quantization(tensor, values).gaps(value))
    return np.asarray(spacings * _spacing(side, tensor, values))


def _moved(side: Side, tensor: str, values: Values, move: Array) -> Array:
    value = values[tensor]
    if not side.holds_codes(tensor):
        return np.asarray(value.astype(move.dtype, copy=False) + move).astype(value.dtype, copy=False)
    wide = value if value.dtype.kind == "f" else value.astype(np.int16 if value.itemsize == 1 else np.int64)
    return side.quantization(tensor, values).nearest(wide + move).astype(value.dtype)


def _rebased(side: Side, tensor: str, values: Values, still: Values, moved: Values) -> Array:
    """Its `values`, moved by as much as it has from one run to the other."""
    is_alike = all(tensor in each and each[tensor].shape == moved[tensor].shape for each in (values, still))
    if not (is_alike and side.is_real(tensor, values)):
        return moved[tensor]
    wide = np.float64 if values[tensor].itemsize > 2 else np.float32
    return _moved(side, tensor, values, finite(moved[tensor].astype(wide) - still[tensor].astype(wide)))


def _with_some_moved(side: Side, tensor: str, values: Values, rng: np.random.Generator) -> Array | None:
    """Large weights of which one in twelve has moved by a spacing, with no draw for each. None if they need `_move`."""
    value = values[tensor]
    is_half = side.conversions(tensor) == [tensor] and side.encoding(tensor) is None and tensor not in side.lattices
    codes = side.quantization(tensor, values) if side.holds_codes(tensor) else None
    if not (codes.levels is None if codes else is_half):
        return None
    moved = value.copy()
    for part in (moved[each].reshape(-1) for each in cores.stretches(moved.shape)):
        at, signs = np.divmod(rng.integers(0, 2 * part.size, round(part.size * _DRAWN)), 2)
        old, signs = part[at], 2 * signs - 1
        part[at] = codes.nearest(old + signs) if codes else old + signs * Grid.of_halves(old).spacing
    return moved


def _roundings(side: Side, values: Values, cuts: Collection[str], exact: Collection[str]) -> Iterator[tuple[str, bool]]:
    """The tensors to dither, each with whether it is computed from one that is dithered."""
    stirred: set[str] = set()
    dithered: set[str] = set()
    resized: set[str] = set()
    for tensor in (*side.constants, *side.activations):
        made_by = side.producers.get(tensor)
        if made_by and tensor not in cuts:
            converts = made_by.role is Role.CONVERT
            if any(each in stirred or (each in dithered and not converts) for each in made_by.inputs):
                stirred.add(tensor)
            if Fact.LISTS in made_by.facts or not resized.isdisjoint(made_by.inputs):
                resized.add(tensor)
                continue
        if tensor not in exact and side.is_last_encoding(tensor) and _is_rounded(side, tensor, values):
            dithered.add(tensor)
            yield tensor, tensor in stirred


class Ditherer:
    def __init__(self, side: Side, doubts: Values, gain: float = 1) -> None:
        """`doubts` has, for some constants, the share of their spacing that is still to be accounted for.

        With a `gain`, each rounding is that many times as large, and with a negative one the other way round.
        """
        self._side, self._doubts, self._gain = side, doubts, gain
        self._exact = {tensor for tensor, doubt in doubts.items() if not doubt.any()} | side.size_factors

    def moves(
        self, feeds: Values, values: Values, cuts: Values, wanted: Sequence[str], weights_seed: int, seed: int
    ) -> dict[str, Array]:
        """How each wanted tensor moves from its `values` in a dithered run."""
        moved = self.run(feeds, values, cuts, wanted, weights_seed, seed)
        return for_each(lambda tensor: finite(noise_in(self._side, tensor, values, moved)), wanted, values)

    def run(
        self, feeds: Values, values: Values, cuts: Values, wanted: Sequence[str], weights_seed: int, seed: int
    ) -> Values:
        """The `cuts` start each layer. Weights are rounded once for all inputs, so they have a seed of their own."""
        side = self._side
        base = values if all(values.get(name) is value for name, value in cuts.items()) else {**values, **cuts}
        roundings = dict(_roundings(side, base, cuts, self._exact))
        # A tensor inside a layer is shifted rather than forced, so that what moved before it gets through.
        inner = {
            tensor
            for tensor, stirred in roundings.items()
            if stirred or (tensor in side.activations and tensor in side.producers and tensor not in cuts)
        }

        def changed(tensor: str) -> Array:
            if tensor not in roundings:
                return nudged(cuts[tensor], POLICY.margin * self._gain, seed, is_gate=tensor in side.gates)
            # Equal weights, such as those of an unrolled loop, are rounded alike.
            is_weights = tensor not in side.activations
            name = base[tensor].flat[:256].tobytes() if is_weights else tensor.encode()
            in_turns = not is_weights and base[tensor].size <= _FEW_CODES and side.holds_codes(tensor)
            # A count or the like is rounded the same way on every input, so its error does not average out.
            is_steady = in_turns and tensor not in side.follows_values and tensor not in cuts
            own_seed = weights_seed if is_weights or is_steady else seed
            share = self._share(tensor, base, cuts, roundings[tensor]) * (_HALF_A_SPACING if is_steady else 1)
            if tensor in large and share.size == 1 and share == 1:
                rng = np.random.default_rng([own_seed, zlib.crc32(name)])
                if (moved := _with_some_moved(side, tensor, base, rng)) is not None:
                    return moved
            uniform = _uniform(base[tensor].shape, own_seed, name, in_turns=in_turns)
            if not (is_weights or self._is_agreed(tensor, base, cuts)):
                uniform = alike_in_equal_rows(uniform, base[tensor], weights_seed, name)
            move = _move(side, tensor, base, share, uniform)
            if (
                (self._gain != 1 or not cuts)
                and tensor not in large
                and (grid := side.grid(tensor, base))
                and grid.is_bounded
            ):
                # Values that were cut off tie at the range's end, and rounding has no say in that.
                move = np.where(grid.saturated(side.reals(tensor, base)), 0, move).astype(move.dtype)
            return move if tensor in inner else _moved(side, tensor, base, move)

        def changed_weights() -> Values:
            return mapping.spilled(cores.streamed(changed, list(large)))

        large = {
            n: None for n in roundings if n not in inner and n not in side.activations and base[n].size > cores.STRETCH
        }
        small = [
            *(name for name in cuts if name in side.activations),
            *(name for name in roundings if name not in large),
        ]
        changes = for_each(changed, small, base)
        key = weights_seed, self._gain, tuple(large)
        changes |= side.dithered.get(key, changed_weights) if large and not self._doubts else changed_weights()
        forced = {tensor: value for tensor, value in changes.items() if tensor not in inner}
        forced |= feedback_roundings(side, base, forced, self._gain, seed)
        shifted = {tensor: changes[tensor] for tensor in inner}
        if self._gain != 1 or not cuts:
            # A layer's own error is measured without that of its sums, but the ends and the decisions have it.
            shifted |= corrections(side, values)
        ranges = {each: values[each] for tensor in forced for each in side.needs(tensor) if each not in side.stored}
        moved = side.run(feeds, wanted, forced={**cuts, **forced, **ranges}, shifted=shifted)
        if not side.model.is_fused:
            return moved
        # The `values` may come from a fused kernel that this run lacks, and its fault must not pass for noise.
        unmoved = {**cuts, **{name: base.get(name, value) for name, value in forced.items()}, **ranges}
        still = side.run(feeds, wanted, forced=unmoved, shifted={name: 0 * by for name, by in shifted.items()})
        return {**moved, **{name: _rebased(side, name, values, still, moved) for name in wanted if name in moved}}

    def _share(self, tensor: str, values: Values, cuts: Values, stirred: bool) -> Array:
        share = self._doubts.get(tensor, np.ones((), np.float32))
        if self._gain != 1:
            return np.asarray(share * self._gain)
        if self._is_agreed(tensor, values, cuts):
            return np.full((), POLICY.agreed_codes, np.float32)
        return np.asarray(share * POLICY.stirred) if stirred else share

    def _is_agreed(self, tensor: str, values: Values, cuts: Values) -> bool:
        """Whether both models start a layer from these very codes, so that their rounding is no part of its error."""
        grid = tensor in cuts and self._side.grid(tensor, values)
        return bool(grid and not grid.slack and self._side.can_clip(tensor))
