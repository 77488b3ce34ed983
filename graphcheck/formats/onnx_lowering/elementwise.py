"""Lowerings of arithmetic, comparisons and activations."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphcheck.formats.onnx_lowering.builder import Builder, Value, inverse, lowers, only_if
from graphcheck.ir import DType, ShapeAttr
from graphcheck.ops.fake_quant import nudge
from graphcheck.ops.registry import Keyworded
from graphcheck.ops.static import fits

Formula = Callable[..., Value]


def in_stored_layout(b: Builder, operands: Sequence[Value], formula: Formula) -> Value:
    """An elementwise formula, applied before the transpose that an operand has waiting, if there is one."""
    order = next((each.transposes[1] for each in operands if each.transposes), None)
    if order is None or any(each.shape is None or each.rank > len(order) for each in operands):
        return formula(*operands)
    stored = [b.transpose(b.with_rank(each, len(order)), inverse(order)) if each.rank else each for each in operands]
    return b.transpose(formula(*stored), order)


def elementwise(*ops: str) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        keyworded = Keyworded(formula)

        @lowers(*ops)
        def rule(b: Builder, *operands: Value, **attrs: Any) -> Value:
            return in_stored_layout(b, operands, lambda *stored: formula(b, *stored, **keyworded.select(attrs)))

        return formula

    return register


def _one_op(op: str) -> Formula:
    return lambda b, *operands: b.op(op, *operands)


def _zero_where_zero(position: int, formula: Formula) -> Formula:
    return lambda b, *pair: b.Where(b.Equal(pair[position], 0), 0, formula(b, *pair))


_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Elu Erf Exp Floor Greater "
    "Less Log Mul Neg Reciprocal Relu Selu Sigmoid Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh"
)
_RENAMED = {
    "AddV2": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "Inv": "Reciprocal",
    "Invert": "BitwiseNot",
    "IsInf": "IsInf",
    "IsNan": "IsNaN",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "Rint": "Round",
    "SelectV2": "Where",
}
_FORMULAS: dict[str, Formula] = {
    **{op: _one_op(op) for op in _SAME_NAME.split()},
    **{op: _one_op(name) for op, name in _RENAMED.items()},
    "AddN": lambda b, *terms: reduce(b.Add, terms),
    "ClipByValue": lambda b, x, low, high: b.Max(b.Min(x, high), low),
    "DivNoNan": _zero_where_zero(1, _one_op("Div")),
    "Erfc": lambda b, x: b.Sub(1, b.Erf(x)),
    "IsFinite": lambda b, x: b.Less(b.Abs(x), np.inf),
    "MulNoNan": _zero_where_zero(1, _one_op("Mul")),
    "Relu6": lambda b, x: b.Clip(x, 0, 6),
    "Round": lambda b, x: x if x.is_integer else b.Round(x),
    "Rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "Sign": lambda b, x: b.Sign(x) if x.is_integer else b.Where(b.IsNaN(x), x, b.Sign(x)),
    "Square": lambda b, x: b.Mul(x, x),
    "SquaredDifference": lambda b, x, y: b.Mul(*[b.Sub(x, y)] * 2),
    "Xdivy": _zero_where_zero(0, _one_op("Div")),
    "Xlogy": _zero_where_zero(0, lambda b, x, y: b.Mul(x, b.Log(y))),
}
for _op, _formula in _FORMULAS.items():
    elementwise(_op)(_formula)


@lowers("Identity", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot", "PlaceholderWithDefault", "IdentityN")
def identity(b: Builder, *operands: Value) -> Sequence[Value]:
    return operands


@lowers("NoOp", "DisableCopyOnRead")
def nothing(b: Builder, *operands: Value) -> Sequence[Value]:
    return ()


@lowers("Assert")
def assertion(b: Builder, condition: Value, *data: Value) -> Sequence[Value]:
    only_if(condition.const.all(), "the assertion fails")
    return ()


@lowers("EnsureShape")
def ensure_shape(b: Builder, x: Value, *, shape: ShapeAttr) -> Value:
    only_if(fits(shape.dims, tuple(-1 if size is None else size for size in x.dims)), "only a run can check the shape")
    return x


@elementwise("Cast")
def cast(b: Builder, x: Value, *, DstT: DType, Truncate: bool) -> Value:
    only_if(not Truncate, "ONNX casts only by rounding")
    return b.cast(x, DstT)


@elementwise("Equal")
def equal(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    only_if(incompatible_shape_error or 0 in (x.rank, y.rank) or None not in x.dims == y.dims, "the shapes may differ")
    return b.Equal(x, y)


@elementwise("NotEqual")
def not_equal(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    return b.Not(equal(b, x, y, incompatible_shape_error=incompatible_shape_error))


@elementwise("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.LeakyRelu(x, alpha=alpha)


@elementwise("Pow")
def power(b: Builder, x: Value, y: Value) -> Value:
    only_if(not x.is_integer, "ONNX Runtime raises integers to a power as floats")
    return b.Pow(x, y)


@elementwise("Log1p")
def log1p(b: Builder, x: Value) -> Value:
    """log(u) * x / (u - 1) makes up for the rounding in u = 1 + x."""
    u = b.Add(x, 1)
    rounded, log = b.Sub(u, 1), b.Log(u)
    corrected = b.Where(b.Equal(rounded, x), log, b.Mul(log, b.Div(x, rounded)))
    return b.Where(b.Equal(rounded, 0), x, corrected)


@elementwise("Expm1")
def expm1(b: Builder, x: Value) -> Value:
    """Near 0, (u - 1) * x / log(u) makes up for the rounding in u = exp(x)."""
    u = b.Exp(x)
    plain = b.Sub(u, 1)
    corrected = b.Where(b.Equal(plain, 0), x, b.Mul(plain, b.Div(x, b.Log(u))))
    return b.Where(b.Less(b.Abs(x), 1), corrected, plain)


@elementwise("Div", "RealDiv")
def divide(b: Builder, x: Value, y: Value) -> Value:
    """Integers round towards zero. The two divisions that would trap in the processor fail the run instead."""
    if x.is_integer and (y.value is None or np.isin(y.value, (0, -1)).any()):
        traps = b.Equal(y, 0)
        if lowest := np.iinfo(x.type.numpy).min:
            traps = b.Or(traps, b.And(b.Equal(y, -1), b.Equal(x, lowest)))
        y = b.refusing(y, traps)
    return b.Div(x, y)


@elementwise("TruncateMod", "Mod")
def remainder(b: Builder, x: Value, y: Value) -> Value:
    return b.Sub(x, b.Mul(divide(b, x, y), y)) if x.is_integer else b.Mod(x, y, fmod=1)


def _rounded_up(b: Builder, left: Value, y: Value) -> Value:
    """Where a division towards zero that left this remainder went above the floor."""
    return b.And(b.Not(b.Equal(left, 0)), b.Xor(b.Less(left, 0), b.Less(y, 0)))


@elementwise("FloorDiv")
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = divide(b, x, y)
    if not x.is_integer:
        return b.Floor(quotient)
    return b.Sub(quotient, b.cast(_rounded_up(b, b.Sub(x, b.Mul(quotient, y)), y), x.type))


@elementwise("FloorMod")
def floor_modulo(b: Builder, x: Value, y: Value) -> Value:
    left = remainder(b, x, y)
    return b.Where(_rounded_up(b, left, y), b.Add(left, y), left)


@lowers("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    aligned = b.with_rank(bias, x.rank - 1, trailing=True) if data_format == "NCHW" else bias
    return in_stored_layout(b, (x, aligned), b.Add)


@lowers("Select")
def select(b: Builder, condition: Value, then: Value, otherwise: Value) -> Value:
    """A vector of conditions lines up with the first axis."""
    aligned = b.with_rank(condition, then.rank, trailing=True) if condition.rank == 1 else condition
    return in_stored_layout(b, (aligned, then, otherwise), b.Where)


@lowers("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(b: Builder, x: Value, *ends: Value, num_bits: int, narrow_range: bool, **attrs: Any) -> Value:
    """In TensorFlow's own steps, since QuantizeLinear breaks ties another way."""
    low, high = (end.const for end in ends) if ends else (attrs["min"], attrs["max"])
    only_if(np.all(low < high), "its range is empty")
    grid = nudge(low, high, num_bits, narrow_range)
    zero = np.floor(0.5 - grid.low * grid.inverse_scale)
    divides = bool(ends) and ends[0].rank == 0

    def formula(x: Value, low: Value, high: Value, scale: Value, inverse_scale: Value, zero: Value) -> Value:
        shifted = b.Sub(b.Max(b.Min(x, high), low), low)
        steps = b.Div(shifted, scale) if divides else b.Mul(shifted, inverse_scale)
        return b.Mul(b.Floor(b.Add(b.Sub(steps, zero), 0.5)), scale)

    constants = [b.const(each, x.type) for each in (grid.low, grid.high, grid.scale, grid.inverse_scale, zero)]
    return in_stored_layout(b, (x, *constants), formula)
