"""Reductions and running totals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcheck.ir import Array, Computed, DType, Shape
from graphcheck.ops.elementwise import divide
from graphcheck.ops.operands import at_least_single, rounding_once, scalar_of, with_size
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, normal_axis, same_as_input, scalar

Axes = tuple[int, ...]


def reduced_axes(axes: Array, rank: int) -> Axes:
    require(axes.ndim <= 1, "the axes must be a scalar or a vector")
    listed = tuple(normal_axis(axis, rank) for axis in axes.ravel().tolist())
    require(len(set(listed)) == len(listed), "an axis is listed twice")
    return listed


def reduced_shape(x: Static, axes: Static, *, keep_dims: bool) -> Shape:
    if axes.value is None:
        return tuple(1 if size == 1 else None for size in x.dims) if keep_dims else None
    gone = reduced_axes(axes.const, x.rank)
    return tuple(1 if axis in gone else size for axis, size in enumerate(x.dims) if keep_dims or axis not in gone)


def extreme(dtype: np.dtype[Any], sign: int) -> Any:
    """The largest value of the type, or with a sign of -1 the smallest."""
    if dtype.kind not in "iu":
        return sign * np.inf
    return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min


def _mean(x: Array, axes: Axes) -> Computed:
    count = np.prod([x.shape[axis] for axis in axes], dtype=int).item()
    if x.dtype.kind in "iu":
        # Integers are summed in 64 bits, and the quotient is truncated.
        sums = np.asarray(x.sum(axes))
        return divide(sums, np.array(max(count, 1), sums.dtype))
    # The mean of nothing is NaN only for real floats.
    return x.sum(axes) / (max(count, 1) if x.dtype.kind == "c" else count)


_REDUCTIONS: dict[str, Callable[[Array, Axes], Computed]] = {
    "All": lambda x, axes: x.all(axes),
    "Any": lambda x, axes: x.any(axes),
    "EuclideanNorm": lambda x, axes: np.sqrt((x * x.conj()).sum(axes, x.dtype)),
    "Max": lambda x, axes: x.max(axes, initial=extreme(x.dtype, -1)),
    "Mean": _mean,
    "Min": lambda x, axes: x.min(axes, initial=extreme(x.dtype, 1)),
    "Prod": lambda x, axes: x.prod(axes, x.dtype),
    "Sum": lambda x, axes: x.sum(axes, x.dtype),
}


def _register_reduction(name: str, function: Callable[[Array, Axes], Computed]) -> None:
    @op(name, shape=reduced_shape)
    @rounding_once
    def reduce(x: Array, axes: Array, *, keep_dims: bool) -> Computed:
        listed = reduced_axes(axes, x.ndim)
        return np.expand_dims(function(x, listed), listed) if keep_dims else function(x, listed)


for _name, _function in _REDUCTIONS.items():
    _register_reduction(_name, _function)


@op("L2Loss", shape=scalar)
@rounding_once
def l2_loss(x: Array) -> Computed:
    return np.square(x).sum() / 2


def _arg_shape(x: Static, axis: Static) -> Shape:
    if x.shape is not None and axis.value is None:
        return (None,) * (x.rank - 1)
    return with_size(x.dims, normal_axis(axis.const, x.rank))


def _without_nan(x: Array, sign: int) -> Array:
    """NumPy would pick the first NaN. TensorFlow passes over them."""
    x = at_least_single(x)
    return np.where(np.isnan(x), sign * np.inf, x) if x.dtype.kind == "f" and np.isnan(x).any() else x


@op("ArgMax", shape=_arg_shape)
def arg_max(x: Array, axis: Array, *, output_type: DType) -> Computed:
    return _without_nan(x, -1).argmax(normal_axis(axis, x.ndim)).astype(output_type.numpy)


@op("ArgMin", shape=_arg_shape)
def arg_min(x: Array, axis: Array, *, output_type: DType) -> Computed:
    return _without_nan(x, 1).argmin(normal_axis(axis, x.ndim)).astype(output_type.numpy)


def _register_scan(name: str, function: np.ufunc, start: float) -> None:
    @op(name, shape=same_as_input)
    @rounding_once
    def scan(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
        index, order = normal_axis(scalar_of(axis, "the axis"), x.ndim), -1 if reverse else 1
        running = function.accumulate(np.moveaxis(x, index, 0)[::order], dtype=x.dtype)
        if exclusive:
            running = np.concatenate([np.full_like(running[:1], start), running[:-1]])
        return np.moveaxis(running[::order], 0, index)


_register_scan("Cumsum", np.add, 0)
_register_scan("Cumprod", np.multiply, 1)
_register_scan("CumulativeLogsumexp", np.logaddexp, -np.inf)
