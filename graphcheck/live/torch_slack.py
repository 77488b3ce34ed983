"""How far the kernels of other runtimes may be from PyTorch's, where no nudge of the operands would show it.

PyTorch adds in cascades, so its own rounding says little of a kernel that adds one term after another.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.measures import spread_out

Slack = Callable[[Sequence[Array], Array], Array]
"""From the operands and the result, in roundings."""
_SAMPLED = 1024
_OF_A_GATE, _OF_A_POSITION, _OF_A_TRANSFORM = 4, 3, 16


def _top(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _of_adding(terms: Array, count: float) -> float:
    """Equal terms all round the same way, as on a blank picture."""
    some = terms.flat[spread_out(terms.size, _SAMPLED)]
    return max(math.sqrt(count) / 2, count / 4 * (1 - len(np.unique(some)) / len(some)))


def _summed(op: str, operands: Sequence[Array], result: Array) -> Array:
    """Where terms cancel, the sums on the way were larger than the result."""
    x, count = operands[0], operands[0].size / result.size
    on_the_way = float(np.abs(x).mean()) * (count if op == "sum" else 1) / math.sqrt(count)
    return np.asarray(_of_adding(x, count) * (np.abs(result) + on_the_way))


def _flushed(_: Sequence[Array], result: Array) -> Array:
    """Far below zero, other kernels give 0."""
    return np.asarray(np.minimum(np.abs(result) * 2.0**24, _OF_A_GATE))


def _standardised(attrs: Mapping[str, Any], operands: Sequence[Array], result: Array) -> Array:
    """The error of a mean is divided by the spread, which may be far smaller."""
    x = operands[0]
    rows = x.reshape(len(x) * attrs.get("num_groups", x.shape[1]), -1).astype(np.float64)
    offsets = np.abs(rows).mean(1) / np.sqrt(rows.var(1) + attrs.get("eps", 1e-5))
    gain = _top(operands[1]) if len(operands) > 1 else 1
    return np.asarray(
        _of_adding(x, rows.shape[1]) * (gain * offsets.repeat(rows.shape[1]).reshape(x.shape) + np.abs(result))
    )


def _resampled(operands: Sequence[Array], result: Array) -> Array:
    """A position is rounded a few times at the size of the picture, and the error goes with the steepest slope."""
    x = operands[0]
    slopes = (x.shape[axis] * _top(np.diff(x, axis=axis)) for axis in range(2, x.ndim))
    return np.full(result.shape, _OF_A_POSITION * sum(slopes))


def _of_a_spectrum(operands: Sequence[Array], result: Array) -> Array:
    """Each frequency errs by a share of the loudest. No complex tensor is judged, so that counts where it is read."""
    return np.full(result.shape, _OF_A_TRANSFORM * _top(operands[0]) * (operands[0].dtype.kind == "c"))


def _transformed(_: Sequence[Array], result: Array) -> Array:
    return np.full(result.shape, _OF_A_TRANSFORM * _top(result))


def _gated(operands: Sequence[Array], result: Array) -> Array:
    """A gate errs by an absolute amount, and weighs a state of any size."""
    states = (each for each in operands if each.ndim == operands[0].ndim)
    return np.full(result.shape, _OF_A_GATE * max(1, *map(_top, states)))


def slack_of(op: str, attrs: Mapping[str, Any]) -> Slack | None:
    if op in ("group_norm", "instance_norm"):
        return partial(_standardised, attrs)
    if op.startswith(("upsample_bi", "upsample_tri", "upsample_linear", "grid_sampler")):
        return _resampled
    if op in ("sum", "mean", "var", "std", "linalg_vector_norm") or op.startswith("adaptive_avg_pool"):
        return partial(_summed, op)
    if op == "sigmoid":
        return _flushed
    if op in ("abs", "real", "imag", "view_as_real"):
        return _of_a_spectrum
    if op in ("stft", "istft") or op.startswith("fft_"):
        return _transformed
    return _gated if op.removesuffix("_cell") in ("lstm", "gru") else None
