"""A float model's own rounding noise, and the tolerance that follows from it."""

from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from graphcheck import cores
from graphcheck.engines.facts import Role
from graphcheck.engines.model import Model, Values
from graphcheck.errors import InvalidModelError
from graphcheck.ir import Array, is_float
from graphcheck.ir.dtypes import float_limits
from graphcheck.verify.measures import (
    bulk,
    channel_axes,
    difference,
    finite,
    for_each,
    is_real,
    median,
    other_axes,
    spread_out,
)
from graphcheck.verify.noise.offsets import stored_means
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side

_SAMPLED = 4096
_MOST_NUDGED = 2**20


def unit_roundoff(dtype: np.dtype[np.generic]) -> float:
    """Zero for integers, which do not round."""
    return float(float_limits(dtype).eps) / 2 if is_float(dtype) or dtype.kind == "c" else 0.0


class Scale(NamedTuple):
    """What rounding noise is proportional to: an element's own size, plus that of the sums that cancelled in it."""

    sizes: Array

    @staticmethod
    def of(values: Array) -> "Scale":
        magnitudes = np.abs(finite(values))
        usual: Array | float = bulk(magnitudes)
        for axis in (axis for axis in channel_axes(values) if values.size >= 4 * values.shape[axis]):
            loudest = POLICY.loudest_neighbour * magnitudes.max(other_axes(values, axis), keepdims=True)
            usual = np.where(loudest > 0, np.minimum(usual, loudest), usual).astype(values.dtype)
        return Scale(np.asarray(magnitudes + usual))

    def level(self, noise: Array) -> float:
        """The standard deviation of `noise` in these units, unmoved by a few elements that flipped."""
        positions = spread_out(noise.size, _SAMPLED)
        sizes, errors = self.sizes.ravel()[positions], np.abs(finite(noise.ravel()[positions]))
        moved = (errors > 0) & (sizes > 0)
        if moved.sum() * 20 <= moved.size:
            return 0.0
        level = 1.5 * median(errors[moved] / sizes[moved])
        return level if level < 0.05 or moved.sum() > 8 else 0.0

    def tolerance(self, level: float, dtype: np.dtype[np.generic]) -> Array:
        roundoff = unit_roundoff(dtype)
        if not roundoff:
            return np.zeros_like(self.sizes)
        # Runtimes differ in whether they flush denormals to zero.
        return np.asarray(
            POLICY.margin * max(level, roundoff / 2) * self.sizes + float(float_limits(dtype).smallest_normal)
        )


def nudged(values: Array, ulps: float, seed: int, spared: Sequence[float] = (), *, is_gate: bool = False) -> Array:
    """Each float moved by up to `ulps` roundings, as if it had been computed another way.

    Equal values move together, and short ones such as 2 or 0.5 and the `spared` stay, so that an exact tie is
    still a tie: breaking one differently is a real difference, not noise. The 1 of a gate is no such value.
    """
    if values.dtype not in (np.float32, np.float64):
        return values
    flat = values.reshape(-1)
    bits, result = flat.astype(np.float32, copy=False).view(np.uint32), np.empty_like(flat)
    # One ordinary value in 256 ends in a zero byte too, so that alone counts only where far more do.
    short = 0xFF if (bits.size - np.count_nonzero(bits.astype(np.uint8))) * 50 > bits.size else 0xFFFFF
    # np.isin would go through all the values once for each that is spared. The last bits rule out nearly all.
    endings = np.zeros(2**16 if len(spared) else 0, bool)
    endings[np.array(spared, np.float32).view(np.uint32) & 0xFFFF] = True
    for part in cores.stretches(flat.shape):
        shift = _hashed(bits[part], seed).astype(values.dtype) * (2 * ulps * unit_roundoff(values.dtype) / 2**31)
        saturated = np.where(np.abs(flat[part]) == 1, shift, 0) if is_gate else 0
        shift *= (bits[part] & short) != 0
        if len(spared):
            suspects = np.flatnonzero(endings.take(bits[part] & 0xFFFF) & (shift != 0))
            shift[suspects[np.isin(flat[part][suspects], spared)]] = 0
        result[part] = flat[part] + finite(flat[part]) * (shift + saturated)
    return result.reshape(values.shape)


def _hashed(bits: Array, seed: int) -> Array:
    hashed = (bits ^ np.uint32((seed + 1) * 0x9E3779B9 % 2**32)) * np.uint32(0x85EBCA6B)
    return np.asarray((hashed ^ (hashed >> 15)) * np.uint32(0xC2B2AE35)).view(np.int32)


class Nudger:
    """Runs a model with its inputs, weights and any forced tensors nudged."""

    def __init__(self, side: Side) -> None:
        self._side = side
        floats = {name: value for name, value in side.stored.items() if is_float(value.dtype)}
        # A scalar may be an exponent, a threshold or a range, where an ulp changes more than rounding would.
        self._scalars = [float(value.item()) for value in floats.values() if value.size == 1][:256]
        self._scalars += side.attribute_limits
        # The largest are left alone. They are the terms of long sums, whose noise is added to the results instead.
        ordered = sorted((name for name, value in floats.items() if value.size > 1), key=lambda name: floats[name].size)
        earlier = list(accumulate(floats[name].size for name in ordered))
        most = max([_MOST_NUDGED, *earlier[:1]])
        self._weights = {name: floats[name] for name, held in zip(ordered, earlier, strict=True) if held <= most}
        self._means = {name: value for name, value in stored_means(side).items() if name in floats}
        self._weights |= self._means

    @cached_property
    def _looked_up(self) -> set[str]:
        """The inputs, such as tokens, that lead to rows of a table."""
        side = self._side
        indices = {
            each.inputs[1]
            for each in side.operations
            if each.role is Role.LOOKUP and each.inputs[0] not in side.activations
        }
        return {name for name in side.inputs if indices and not indices.isdisjoint(side.downstream([name]))}

    def run(
        self,
        feeds: Values,
        tensors: Iterable[str],
        ulps: float,
        seed: int,
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        weights: bool = True,
        only: Container[str] | None = None,
    ) -> dict[str, Array]:
        """Empty if the model will not run like that. With `only`, other tensors are known to have no effect."""

        def moved(values: Values) -> dict[str, Array]:
            def move(name: str) -> Array:
                value = nudged(values[name], ulps, seed, self._scalars, is_gate=name in self._side.gates)
                if name in self._means:
                    # Kernels scale a mean and round it, even a short one, or one that is equal to a bias or a shift.
                    share = ulps / POLICY.margin * POLICY.offset_roundings * unit_roundoff(value.dtype)
                    return np.asarray(value + finite(value) * share, value.dtype)
                return value

            return {**values, **for_each(move, (name for name in values if only is None or name in only), values)}

        changed = moved(feeds)
        # Moving the inputs makes every later op round afresh, so the weights need move only if an input cannot.
        still = [name for name in feeds if np.array_equal(changed[name], feeds[name])]
        weights = weights or len(still) == len(feeds) or not self._looked_up.isdisjoint(still)
        try:
            return self._side.run(
                changed,
                tensors,
                forced=moved({**(self._weights if weights else {}), **(forced or {})}),
                shifted=shifted,
            )
        except InvalidModelError:
            return {}


def second_opinion(side: Side, feeds: Values, tensors: Sequence[str], forced: Values | None = None) -> Values:
    """The same run with other rounding errors: in float64 where the engine has it, otherwise nudged by an ulp."""
    wide = any(value.dtype == np.float64 for value in feeds.values())
    if wide or not side.model.has_float64:
        return Nudger(side).run(feeds, tensors, 1, 0, forced=forced, weights=False)
    try:
        if forced:
            return side.run(feeds, tensors, forced=forced, precise=True)
        return side.remembered_run(feeds, tensors, precise=True)
    except InvalidModelError:
        return {}


def noise_in(side: Side, tensor: str, values: Values, others: Values) -> Array:
    """How a tensor differs between two runs, or zeros if they cannot be compared."""
    ours = side.reals(tensor, values)
    if tensor not in others or others[tensor].shape != values[tensor].shape:
        return np.zeros_like(ours)
    return difference(side.reals(tensor, others), ours)


def rounding_tolerance(model: Model, feeds: Values, outputs: Sequence[str]) -> dict[str, Array]:
    """How far each element of each numeric output, as it is stored, may move on another machine."""
    side = Side(model, list(feeds), outputs)
    with np.errstate(all="ignore"):
        values = side.run(feeds, outputs)
        opinions = [second_opinion(side, feeds, outputs)]
        opinions += [Nudger(side).run(feeds, outputs, POLICY.margin, seed) for seed in range(3)]
        tolerances = {}
        for name in outputs:
            value = values[name]
            if value.dtype.kind in "OSU":
                continue
            wide = value.astype(np.complex128 if value.dtype.kind == "c" else np.float64)
            moves = [
                np.abs(finite(run[name] - wide)) for run in opinions if name in run and run[name].shape == wide.shape
            ]
            scale = Scale.of(np.abs(wide))
            tolerance = scale.tolerance(scale.level(moves[0]) if moves and is_real(value) else 0, value.dtype)
            # In a quantized model one flipped rounding moves every later tensor, and any element may be next.
            flips = [np.full_like(move, move.max(initial=0)) for move in moves] if side.is_coarse else moves
            tolerances[name] = np.maximum.reduce([tolerance, *(2 * move for move in flips)])
        return tolerances
