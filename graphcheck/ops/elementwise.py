"""Arithmetic, comparisons and logic, element by element."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from graphcheck.ir import Array, Computed, Shape
from graphcheck.ops.channels import as_rows
from graphcheck.ops.operands import at_least_single, dims_of_least_rank, dims_of_rank, outline, rounding_once, with_size
from graphcheck.ops.registry import ELEMENTWISE, op, require
from graphcheck.ops.static import Static, broadcast, merge_shapes, merge_size, same_as_input

Function = Callable[..., Computed]

_WORTH_LONG_ROWS = 100_000

_UNARY: dict[str, Function] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Conj": np.conjugate,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Inv": np.reciprocal,
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Rint": np.rint,
    "Round": lambda x: x if _is_integer(x) else np.rint(x),
    "Rsqrt": rounding_once(lambda x: 1 / np.sqrt(x)),
    "Sigmoid": rounding_once(lambda x: 1 / (1 + np.exp(-x))),
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tan": np.tan,
    "Tanh": np.tanh,
}


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def _divisor(x: Array, y: Array) -> Array:
    require(not _is_integer(y) or not x.size or y.all(), "integer division by zero")
    return y


def divide(x: Array, y: Array) -> Computed:
    """Integers round towards zero, as in C."""
    return (x - np.fmod(x, _divisor(x, y))) // y if _is_integer(x) else x / y


def floor_divide(x: Array, y: Array) -> Computed:
    # For floats the quotient is rounded before the floor: 1 // 0.1 is 10, where NumPy gives 9.
    return x // _divisor(x, y) if _is_integer(x) else np.floor(x / y)


def power(x: Array, y: Array) -> Computed:
    require(not _is_integer(y) or not x.size or (y >= 0).all(), "an integer is raised to a negative power")
    return np.power(x, y)


def squared_difference(x: Array, y: Array) -> Computed:
    difference = x - y
    return difference * (np.conjugate(difference) if x.dtype.kind == "c" else difference)


def _zero_where_zero(operand: int, function: Function) -> Function:
    """`function`, but 0 wherever that operand is 0, whatever the other holds."""
    return lambda *pair: np.where(pair[operand] == 0, pair[0].dtype.type(0), function(*pair))


def _shift(function: Function) -> Function:
    return lambda x, y: function(x, np.clip(y, 0, 8 * x.itemsize - 1))


_BINARY: dict[str, Function] = {
    "Add": lambda x, y: np.add(x, y, out=np.empty(np.broadcast(x, y).shape, object)) if x.dtype.kind == "O" else x + y,
    "AddV2": np.add,
    "Atan2": np.arctan2,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Div": divide,
    "DivNoNan": _zero_where_zero(1, np.divide),
    "FloorDiv": floor_divide,
    "FloorMod": lambda x, y: np.mod(x, _divisor(x, y)),
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LeftShift": _shift(np.left_shift),
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mod": lambda x, y: np.fmod(x, _divisor(x, y)),
    "Mul": np.multiply,
    "MulNoNan": _zero_where_zero(1, np.multiply),
    "NextAfter": np.nextafter,
    "Pow": power,
    "RealDiv": divide,
    "RightShift": _shift(np.right_shift),
    "SquaredDifference": squared_difference,
    "Sub": np.subtract,
    "TruncateDiv": lambda x, y: divide(x, y) if _is_integer(x) else np.trunc(x / y),
    "TruncateMod": lambda x, y: np.fmod(x, _divisor(x, y)),
    "Xdivy": _zero_where_zero(0, np.divide),
    "Xlog1py": _zero_where_zero(0, lambda x, y: x * np.log1p(y)),
    "Xlogy": _zero_where_zero(0, lambda x, y: x * np.log(y)),
}


def register_unary(name: str, function: Function) -> None:
    op(name, shape=same_as_input, traits={ELEMENTWISE})(lambda x: function(x))


def _register_binary(name: str, function: Function) -> None:
    @op(name, shape=broadcast, traits={ELEMENTWISE})
    def kernel(x: Array, y: Array) -> Computed:
        is_by_channel = x.size >= _WORTH_LONG_ROWS and y.shape == x.shape[-1:]
        return function(*as_rows(x, y)).reshape(x.shape) if is_by_channel else function(x, y)


for _name, _function in _UNARY.items():
    register_unary(_name, _function)
for _name, _function in _BINARY.items():
    _register_binary(_name, _function)


def _equality_shape(x: Static, y: Static, *, incompatible_shape_error: bool) -> Shape:
    """Without the error, shapes that do not broadcast give one scalar."""
    if incompatible_shape_error:
        return broadcast(x, y)
    pairs = [pair for pair in zip(x.dims[::-1], y.dims[::-1], strict=False) if 1 not in pair]
    if any(None in pair for pair in pairs):
        return None
    return broadcast(x, y) if all(a == b for a, b in pairs) else ()


@op("Equal", shape=_equality_shape, traits={ELEMENTWISE})
def equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Computed:
    try:
        return np.equal(x, y)
    except ValueError:
        if incompatible_shape_error:
            raise
        return np.False_


@op("NotEqual", shape=_equality_shape, traits={ELEMENTWISE})
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Computed:
    return ~equal(x, y, incompatible_shape_error=incompatible_shape_error)


def _one_shape(*inputs: Static) -> Shape:
    return reduce(merge_shapes, (each.shape for each in inputs))


@op("ApproximateEqual", shape=_one_shape, traits={ELEMENTWISE})
def approximate_equal(x: Array, y: Array, *, tolerance: float) -> Computed:
    merge_shapes(x.shape, y.shape)
    return np.abs(x - y) <= tolerance


@op("AddN", shape=_one_shape, traits={ELEMENTWISE})
def add_n(*inputs: Array) -> Computed:
    _one_shape(*map(outline, inputs))
    return reduce(np.add, map(at_least_single, inputs)).astype(inputs[0].dtype, copy=False)


op("AccumulateNV2", shape=lambda *inputs, shape: merge_shapes(_one_shape(*inputs), shape.dims))(add_n)


def _channel_axis(rank: int, data_format: str) -> int:
    return 1 if data_format == "NCHW" else rank - 1


def _bias_shape(x: Static, bias: Static, *, data_format: str = "NHWC") -> Shape:
    (channels,) = dims_of_rank(bias, 1, "the bias")
    dims = dims_of_least_rank(x, 3 if data_format == "NCHW" else 2)
    axis = _channel_axis(x.rank, data_format)
    return with_size(dims, axis, merge_size(dims[axis], channels))


@op("BiasAdd", "BiasAddV1", shape=_bias_shape)
def bias_add(x: Array, bias: Array, *, data_format: str = "NHWC") -> Computed:
    _bias_shape(outline(x), outline(bias), data_format=data_format)
    trailing = x.ndim - 1 - _channel_axis(x.ndim, data_format)
    if trailing or x.size < _WORTH_LONG_ROWS:
        return x + bias.reshape(bias.shape + (1,) * trailing)
    return np.add(*as_rows(x, bias)).reshape(x.shape)


@op("ClipByValue", shape=same_as_input, traits={ELEMENTWISE})
def clip_by_value(x: Array, low: Array, high: Array) -> Computed:
    require({low.shape, high.shape} <= {(), x.shape}, "each bound must be a scalar or have the input's shape")
    # Where the bounds cross, the lower one wins. In np.clip the upper one does.
    return np.maximum(np.minimum(x, high), low)


def _select_shape(condition: Static, then: Static, otherwise: Static) -> Shape:
    shape = merge_shapes(then.shape, otherwise.shape)
    if not condition.shape:
        return shape
    if condition.rank == 1 and shape is None:
        return None
    if condition.rank == 1 and shape:
        return (merge_size(condition.dims[0], shape[0]), *shape[1:])
    return merge_shapes(condition.shape, shape)


@op("Select", shape=_select_shape)
def select(condition: Array, then: Array, otherwise: Array) -> Array:
    """A vector of conditions picks whole rows: it lines up with the first axis, not the last."""
    _select_shape(outline(condition), outline(then), outline(otherwise))
    return select_v2(condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim)), then, otherwise)


@op("SelectV2", shape=broadcast, traits={ELEMENTWISE})
def select_v2(condition: Array, then: Array, otherwise: Array) -> Array:
    is_plain = condition.dtype == bool and then.dtype == otherwise.dtype == np.float32
    if not (is_plain and condition.shape == then.shape == otherwise.shape and then.size >= _WORTH_LONG_ROWS):
        return np.where(condition, then, otherwise)
    # np.where branches on each element, and on signs, as in a PRelu, half of those branches are mispredicted.
    bits = then.view(np.uint32) ^ otherwise.view(np.uint32)
    bits *= condition
    bits ^= otherwise.view(np.uint32)
    return np.asarray(bits.view(np.float32))
