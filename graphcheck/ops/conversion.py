"""Changing a tensor's type: casts, and the parts of complex numbers."""

import numpy as np

from graphcheck.ir import Array, Computed, DType, Shape, is_float
from graphcheck.ir.dtypes import float_limits
from graphcheck.ops.operands import dims_of_least_rank, outline
from graphcheck.ops.registry import ELEMENTWISE, op, require
from graphcheck.ops.static import Static, broadcast, merge_size, same_as_input


def _truncated(x: Array, target: DType) -> Array:
    """`x` less the bits of its mantissa that `target` has no room for."""
    spare = float_limits(x.dtype).nmant - float_limits(target.numpy).nmant
    if target.numpy.itemsize >= x.itemsize:
        return x
    cut = np.asarray(x.view(f"u{x.itemsize}") >> spare << spare).view(x.dtype)
    return np.where(np.isnan(x), x, cut)


@op("Cast", shape=same_as_input, traits={ELEMENTWISE})
def cast(x: Array, *, DstT: DType, Truncate: bool) -> Array:
    target = DstT.numpy
    require((x.dtype.kind == "O") == (target.kind == "O"), "strings and numbers cannot be cast to each other")
    if x.dtype.kind == "c" and target.kind not in "cb":
        x = x.real
    if Truncate and is_float(x.dtype) and is_float(target):
        x = _truncated(x, DstT)
    return x.astype(target, copy=False)


def _bitcast_shape(x: Static, *, T: DType, type: DType) -> Shape:
    source, target = T.numpy.itemsize, type.numpy.itemsize
    if source >= target:
        return x.shape if source == target else (*x.dims, source // target)
    merge_size(dims_of_least_rank(x, 1)[-1], target // source)
    return x.dims[:-1]


@op("Bitcast", shape=_bitcast_shape)
def bitcast(x: Array, *, T: DType, type: DType) -> Array:
    shape = np.array(_bitcast_shape(outline(x), T=T, type=type), int)
    # A run in float64 hands over a wider array than T says.
    return np.ascontiguousarray(x, T.numpy).view(type.numpy).reshape(shape)


@op("Complex", shape=broadcast, traits={ELEMENTWISE})
def complex_(real: Array, imaginary: Array, *, Tout: DType) -> Array:
    # Not real + 1j * imaginary, which turns an infinite part into NaN.
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), Tout.numpy)
    result.real, result.imag = real, imaginary
    return result


@op("Real", shape=same_as_input, traits={ELEMENTWISE})
def real(x: Array) -> Array:
    return x.real


@op("Imag", shape=same_as_input, traits={ELEMENTWISE})
def imag(x: Array) -> Array:
    return x.imag


@op("Angle", shape=same_as_input, traits={ELEMENTWISE})
def angle(x: Array) -> Computed:
    return np.angle(x)


@op("ComplexAbs", shape=same_as_input, traits={ELEMENTWISE})
def complex_abs(x: Array) -> Computed:
    return np.abs(x)
