"""Random ops. A uniform op with a seed of its own draws what TensorFlow draws; all else follows the run's seed."""

import math
from typing import Any

import numpy as np

from graphcheck import limits
from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ir.dtypes import float_limits
from graphcheck.ops.context import Context
from graphcheck.ops.operands import dims_of_rank, known_int, scalar_of, sizes_in, vector_of
from graphcheck.ops.registry import GROWS, RANDOM, op, require
from graphcheck.ops.static import Static, same_as_input

_WORD = 2**32 - 1
_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_BLOCKS_RESERVED_PER_ELEMENT = 256


def _philox(count: int, seed: int, seed2: int, first_block: int) -> Array:
    """`count` words of Philox 4x32, which NumPy has only in its 64-bit form. `seed2` is the counter's upper half."""
    blocks: Array = np.arange(first_block, first_block + -(-count // 4), dtype=np.uint64)
    a, b = blocks & _WORD, blocks >> 32
    c, d = (np.full_like(blocks, (seed2 >> shift) & _WORD) for shift in (0, 32))
    for turn in range(_PHILOX_ROUNDS):
        keys = [((seed >> shift) + turn * step) & _WORD for shift, step in zip((0, 32), _PHILOX_KEY_STEPS, strict=True)]
        first, second = a * _PHILOX_MULTIPLIERS[0], c * _PHILOX_MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & _WORD, (first >> 32) ^ d ^ keys[1], first & _WORD
    return np.stack([a, b, c, d], -1).ravel()[:count]


def _words(ctx: Context, shape: Array, per_element: int, seed: int, seed2: int) -> Array:
    """32 random bits for each of `per_element` along a new last axis."""
    sizes = vector_of(shape, "the shape")
    count = math.prod(sizes)
    if not seed and not seed2:
        return ctx.rng().integers(2**32, size=(*sizes, per_element), dtype=np.uint64)
    key = f"philox/{ctx.node.name}"
    used = ctx.state.get(key, 0)
    ctx.state[key] = used + count * _BLOCKS_RESERVED_PER_ELEMENT
    return _philox(count * per_element, seed, seed2, used).reshape(*sizes, per_element)


def _first_operand_as_shape(shape: Static, *others: Static) -> Shape:
    return sizes_in(shape)


@op("RandomUniform", shape=_first_operand_as_shape, traits={RANDOM, GROWS})
def random_uniform(shape: Array, *, dtype: DType, seed: int, seed2: int, ctx: Context) -> Computed:
    digits = float_limits(dtype.numpy).nmant
    words = _words(ctx, shape, 2 if digits > 32 else 1, seed, seed2)
    bits = words[..., 0] << 32 | words[..., 1] if digits > 32 else words[..., 0]
    return ((bits & (2**digits - 1)) / 2.0**digits).astype(dtype.numpy)


@op("RandomUniformInt", shape=_first_operand_as_shape, traits={RANDOM, GROWS})
def random_uniform_int(shape: Array, low: Array, high: Array, *, seed: int, seed2: int, ctx: Context) -> Computed:
    span = scalar_of(high, "the maximum") - scalar_of(low, "the minimum")
    require(span > 0 or 0 in shape, "the minimum must be below the maximum")
    words = _words(ctx, shape, low.itemsize // 4, seed, seed2)
    bits = words[..., 1] << 32 | words[..., 0] if low.itemsize == 8 else words[..., 0]
    return low + (bits % max(span, 1)).astype(low.dtype)


@op("RandomStandardNormal", shape=_first_operand_as_shape, traits={RANDOM, GROWS})
def random_standard_normal(shape: Array, *, dtype: DType, ctx: Context) -> Array:
    return ctx.rng().standard_normal(vector_of(shape, "the shape")).astype(dtype.numpy)


@op("TruncatedNormal", shape=_first_operand_as_shape, traits={RANDOM, GROWS})
def truncated_normal(shape: Array, *, dtype: DType, ctx: Context) -> Array:
    draws = ctx.rng().standard_normal(vector_of(shape, "the shape"))
    while (outside := np.abs(draws) >= 2).any():
        draws[outside] = ctx.rng().standard_normal(outside.sum())
    return draws.astype(dtype.numpy)


@op("RandomShuffle", shape=same_as_input, traits={RANDOM})
def random_shuffle(x: Array, *, ctx: Context) -> Array:
    return ctx.rng().permutation(x) if x.ndim else x


@op("Multinomial", shape=lambda logits, count: (dims_of_rank(logits, 2)[0], known_int(count)), traits={RANDOM})
def multinomial(logits: Array, count: Array, *, output_dtype: DType, ctx: Context) -> Any:
    """The largest logit after Gumbel noise is a draw from the softmax."""
    require(logits.ndim == 2, "the logits must be a matrix")
    shape = (len(logits), scalar_of(count, "the number of samples"), logits.shape[1])
    limits.check_tensor(shape, 8)
    finite = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    return (finite[:, None] + ctx.rng().gumbel(size=shape)).argmax(-1).astype(output_dtype.numpy)
