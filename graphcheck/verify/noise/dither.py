"""Predicting quantization noise: a model is run again with each rounding replaced by a fresh one of the same size."""

import zlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from graphcheck.engines.model import Held, Role, Values
from graphcheck.ir import Array
from graphcheck.verify.measures import finite, for_each
from graphcheck.verify.noise.floats import MARGIN, noise_in, nudged
from graphcheck.verify.side import Side


def _step(side: Side, tensor: str, values: Values) -> Array | None:
    """The size of the rounding that stands between a tensor's true values and its readers."""
    if not side.is_real(tensor, values):
        return None
    grid, encoding = side.grid(tensor, values), side.model.encoding(tensor)
    if encoding and encoding.held is Held.UNTIL_READ:
        step = side.quantization(tensor, values).step(values[tensor].ndim)
        return np.asarray(np.maximum(step, grid.step)) if grid else step
    return grid.step if grid else None


def _dithered(side: Side, tensor: str, values: Values, step: Array, share: Array, rng: np.random.Generator) -> Array:
    """Moved by as much as a rounding to `share` of its step."""
    value = values[tensor]
    uniform = rng.random(value.shape, np.float32)
    if value.itemsize > 2 and not side.holds_codes(tensor):
        return np.asarray(value + (step * share).astype(value.dtype) * (uniform - 0.5)).astype(value.dtype, copy=False)
    # These can only move by whole steps, so one in twelve does, which has the variance of a rounding.
    moves = np.asarray(uniform < share**2 / 24, np.int8) - (uniform > 1 - share**2 / 24)
    if not side.holds_codes(tensor):
        return np.asarray(value.astype(np.float32) + step * moves).astype(value.dtype)
    quantization = side.quantization(tensor, values)
    wide = value.astype(np.int16 if value.itemsize == 1 else np.int64)
    return np.asarray(np.clip(wide + moves, quantization.lowest, quantization.highest)).astype(value.dtype)


def _roundings(
    side: Side, values: Values, cuts: Collection[str], exact: Collection[str]
) -> Iterator[tuple[str, Array]]:
    """The tensors to dither. One that is computed from a dithered tensor rounds afresh by itself."""
    stirred: set[str] = set()
    dithered: set[str] = set()
    for tensor in (*side.constants, *side.activations):
        made_by = side.producers.get(tensor)
        if made_by and tensor not in cuts:
            converts = made_by.role is Role.CONVERT
            if any(each in stirred or (each in dithered and not converts) for each in made_by.inputs):
                stirred.add(tensor)
                continue
        if tensor not in exact and side.is_last_encoding(tensor) and (step := _step(side, tensor, values)) is not None:
            dithered.add(tensor)
            yield tensor, step


def _shifted(side: Side, values: Values, cuts: Collection[str], seed: int) -> Iterator[tuple[str, Array]]:
    """The tensors inside layers whose kernels may shift the whole grid by more than a step, so shifted."""
    for tensor in side.activations if cuts else ():
        grid = tensor not in cuts and side.is_last_encoding(tensor) and side.grid(tensor, values)
        if grid and grid.slack > (step := float(grid.step.max(initial=0))) > 0:
            value, rng = values[tensor], np.random.default_rng(seed)
            # A bias is widened with an error of its own, so channels do not all shift alike.
            shift = grid.slack * (rng.choice([-0.7, 0.7]) + rng.uniform(-0.5, 0.5, value.shape[-1:]))
            if side.holds_codes(tensor):
                quantization = side.quantization(tensor, values)
                codes = np.clip(value + np.rint(shift / step), quantization.lowest, quantization.highest)
                yield tensor, np.asarray(codes).astype(value.dtype)
            else:
                yield tensor, np.asarray(value + shift, value.dtype)


class Ditherer:
    def __init__(self, side: Side, doubts: Values) -> None:
        """`doubts` has, for some constants, the share of their step that is still to be accounted for."""
        self._side = side
        self._doubts = doubts
        self._exact = {tensor for tensor, doubt in doubts.items() if not doubt.any()}

    def moves(
        self, feeds: Values, values: Values, cuts: Values, wanted: Sequence[str], weights_seed: int, seed: int
    ) -> dict[str, Array]:
        """How each wanted tensor moves from its `values` in a dithered run, in which the `cuts` start each layer.

        Weights are rounded once for all inputs, so they have a seed of their own.
        """
        side = self._side
        base = values if all(values.get(name) is value for name, value in cuts.items()) else {**values, **cuts}
        steps = dict(_roundings(side, base, cuts, self._exact))

        def stirred(tensor: str) -> Array:
            if tensor not in steps:
                return nudged(cuts[tensor], MARGIN, seed)
            own_seed = seed if tensor in side.activations else weights_seed
            rng = np.random.default_rng([own_seed, zlib.crc32(tensor.encode())])
            return _dithered(side, tensor, base, steps[tensor], self._share(tensor, base, cuts), rng)

        forced = for_each(stirred, [*(tensor for tensor in cuts if tensor in side.activations), *steps], base)
        if seed % 2:
            # Forcing a tensor hides the dithering before it, so this is only done in every other run.
            forced |= dict(_shifted(side, base, cuts, seed))
        ranges = {each: values[each] for tensor in forced for each in side.needs(tensor) if each not in side.stored}
        moved = side.run(feeds, wanted, forced={**cuts, **forced, **ranges})
        return for_each(lambda tensor: finite(noise_in(side, tensor, values, moved)), wanted, values)

    def _share(self, tensor: str, values: Values, cuts: Values) -> Array:
        """Both models start a layer from the same codes, so dithering those only stands for what kernels add to them.

        That is little where the grid is fixed and every kernel agrees on where it lies.
        """
        grid = self._side.grid(tensor, values)
        if tensor in cuts and grid and not grid.slack and self._side.can_clip(tensor):
            return np.full((), 0.4, np.float32)
        return self._doubts.get(tensor, np.ones((), np.float32))
