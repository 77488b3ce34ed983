"""Predicting quantization noise: a model is run again with each rounding replaced by a fresh one of the same size."""

import zlib
from collections.abc import Collection, Iterator

import numpy as np

from graphcheck.engines.model import Held, Role, Values
from graphcheck.ir import Array
from graphcheck.verify.noise import MARGIN, nudged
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


def _dithered(side: Side, tensor: str, values: Values, step: Array, rng: np.random.Generator) -> Array:
    value, encoding = values[tensor], side.model.encoding(tensor)
    uniform = rng.random(value.shape, np.float32)
    if encoding and encoding.held is Held.CODES:
        # Codes are whole, so one in twelve moves by one, which has the variance of a rounding.
        quantization = side.quantization(tensor, values)
        moves = np.asarray(uniform > 23 / 24, np.int64) - (uniform < 1 / 24)
        return np.asarray(np.clip(value + moves, quantization.lowest, quantization.highest)).astype(value.dtype)
    if value.itemsize == 2:
        return np.asarray(
            value.astype(np.float32) + step * (np.asarray(uniform > 11 / 12, np.float32) - (uniform < 1 / 12))
        ).astype(value.dtype)
    return np.asarray(value + step * (uniform - 0.5)).astype(value.dtype)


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


def dithering(
    side: Side, values: Values, cuts: Values, exact: Collection[str], weights_seed: int, seed: int
) -> dict[str, Array]:
    """What to force for a dithered run. The `cuts` start each layer, and the `exact` constants are left alone.

    Weights are rounded once for all inputs, so they have a seed of their own.
    """
    base = values if all(values.get(name) is value for name, value in cuts.items()) else {**values, **cuts}
    forced = {tensor: nudged(value, MARGIN, seed) for tensor, value in cuts.items() if tensor not in exact}
    for tensor, step in _roundings(side, base, cuts, exact):
        own_seed = seed if tensor in side.activations else weights_seed
        rng = np.random.default_rng([own_seed, zlib.crc32(tensor.encode())])
        forced[tensor] = _dithered(side, tensor, base, step, rng)
    ranges = {each: values[each] for tensor in forced for each in side.needs(tensor) if each not in side.stored}
    return {**cuts, **forced, **ranges}
