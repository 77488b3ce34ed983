"""ONNX's ops, and some of ONNX Runtime's own, in the normal form."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from graphcheck.formats.onnx_reader import CARRIERS, dtype_of
from graphcheck.ir import Array, DType
from graphcheck.ir.dtypes import float_limits
from graphcheck.proof import arithmetic, definitions, layers, moves, sizes
from graphcheck.proof.arithmetic import add, fitted, multiply, number
from graphcheck.proof.dialects import common
from graphcheck.proof.dialects.common import vector
from graphcheck.proof.layers import Window
from graphcheck.proof.refusals import NoRule, require
from graphcheck.proof.rules import Rule, Rules, words
from graphcheck.proof.sizes import Free, Size
from graphcheck.proof.terms import Value

RUNTIME = "onnx"
OPSETS = range(7, 27)
"""Those in which the rules are known to hold."""
RULES = Rules()
rule = RULES.of
Ints = Sequence[int]

ELEMENTWISE = words("""
    Abs Acos Acosh And Asin Asinh Atan Atanh Ceil Celu Cos Cosh Div Elu Equal Floor Greater GreaterOrEqual IsInf
    IsNaN Less LessOrEqual Log Mish Mod Not Or Round Selu Sign Sin Sinh Softplus Softsign Tan ThresholdedRelu Xor
""")
"""Of these nothing else is known."""


def _folding(combine: Callable[[Value, Value], Value]) -> Rule:
    return lambda *operands: reduce(combine, operands)


def _divide(a: Value, b: Value) -> Value:
    """Integers are divided towards zero, which for counts is down."""
    if a.is_real:
        return arithmetic.divide(a, b)
    require(all(map(sizes.is_count, a.listed)))
    return arithmetic.on_sizes(sizes.floor_divided, a, b)


def _only(x: Value) -> float | None:
    return arithmetic.scalar_of(x) if x.shape in ((), (1,)) else None


def _biased(x: Value, bias: Value) -> Value:
    """The fused ops take one element for each channel, and do not broadcast."""
    return add(fitted(x, [*[None] * (x.rank - 1), *vector(bias).sizes]), bias)


def _stack_product(a: Value, b: Value) -> Value:
    """A vector is a matrix for as long as it is multiplied."""
    rows, columns = (moves.insert_axes(x, [at]) if x.rank == 1 else x for x, at in ((a, 0), (b, 1)))
    return moves.remove_axes(layers.matmul(rows, columns), [-2] * (a.rank == 1) + [-1] * (b.rank == 1))


_SAME: dict[str, Rule] = {
    "Identity": lambda x: x,
    "Add": add,
    "Sub": arithmetic.subtract,
    "Mul": multiply,
    "Div": _divide,
    "Sum": _folding(add),
    "Max": _folding(arithmetic.maximum),
    "Min": _folding(arithmetic.minimum),
    "Neg": arithmetic.negative,
    "Reciprocal": arithmetic.reciprocal,
    "Sqrt": arithmetic.root,
    "Pow": arithmetic.power,
    "Equal": arithmetic.equal,
    "Where": arithmetic.select,
    "Relu": definitions.relu,
    "Sigmoid": definitions.sigmoid,
    "Tanh": definitions.tanh,
    "Exp": definitions.exp,
    "Erf": definitions.erf,
    "HardSwish": definitions.hard_swish,
    "PRelu": definitions.prelu,
    "MatMul": _stack_product,
    "Tile": common.tile,
    "Size": lambda x: Value.of_sizes(sizes.product(x.sizes), DType.int64),
    "GlobalAveragePool": lambda x: layers.reduce("mean", x, range(2, x.rank), keep=True),
    "GlobalMaxPool": lambda x: layers.reduce("max", x, range(2, x.rank), keep=True),
    "com.microsoft.Gelu": definitions.gelu,
    "com.microsoft.BiasGelu": lambda x, bias: definitions.gelu(_biased(x, bias)),
    "com.microsoft.FastGelu": lambda x, *bias: definitions.gelu(reduce(_biased, bias, x), approximate=True),
}
RULES.update(_SAME)


@rule("Dropout")
def dropout(
    x: Value, rate: Value | None = None, trains: Value | None = None, *, ratio: float = 0, seed: int = 0
) -> Value:
    share = ratio if rate is None else _only(rate)
    require(share is not None and 0 <= share < 1 and (trains is None or _only(trains) == 0))
    return x


@rule("Cast")
def cast(x: Value, *, to: int) -> Value:
    require(to not in CARRIERS)
    return arithmetic.cast(x, dtype_of(to), RUNTIME)


@rule("CastLike")
def cast_like(x: Value, like: Value) -> Value:
    return arithmetic.cast(x, like.dtype, RUNTIME)


@rule("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return definitions.leaky_relu(x, alpha)


@rule("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return definitions.hard_sigmoid(x, alpha, beta)


@rule("com.microsoft.QuickGelu", "Swish")
def swish(x: Value, *, alpha: float = 1.702) -> Value:
    return definitions.swish(x, alpha)


@rule("Gelu")
def gelu(x: Value, *, approximate: str) -> Value:
    return definitions.gelu(x, approximate={"none": False, "tanh": True}[approximate])


@rule("Clip")
def clip(
    x: Value, low: Value | None = None, high: Value | None = None, *, min: float | None = None, max: float | None = None
) -> Value:
    """With no bound it still makes an infinity finite."""
    require(x.is_real)
    top = float(float_limits(number(0, x).array.dtype).max)
    usual = (-top if min is None else min, top if max is None else max)
    ends = [own if end is None else _only(end) for end, own in zip((low, high), usual, strict=True)]
    if ends[0] is None or ends[1] is None:
        raise NoRule
    return arithmetic.clip(x, ends[0], ends[1])


# Shapes


@rule("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return Value.of_sizes(x.sizes[start:end], DType.int64)


@rule("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    return common.fill(shape, Value.of(np.zeros((), np.float32) if value is None else value.reshape(())))


@rule("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """A zero stands for the input's own size, so one that could be zero has to be just that."""
    wanted = vector(shape).listed
    for axis, size in enumerate(wanted) if not allowzero else ():
        require(size == 0 or not sizes.may_be_zero(size) or x.sizes[axis : axis + 1] == (size,))
        wanted[axis] = x.sizes[axis] if size == 0 else size
    return moves.reshape(x, wanted)


@rule("Expand")
def expand(x: Value, shape: Value) -> Value:
    """A free size that would have to fit a fixed one could fail to."""
    wanted = common.counts(shape)
    both = arithmetic.common_shape([x.sizes, wanted])
    require(not any(isinstance(a, Free) and isinstance(b, int) for a, b in zip(wanted[::-1], both[::-1], strict=False)))
    return arithmetic.stretched(x, both)


@rule("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    require(-x.rank <= axis <= x.rank)
    return moves.reshape(x, [sizes.product(x.sizes[:axis]), sizes.product(x.sizes[axis:])])


@rule("Squeeze")
def squeeze(x: Value, given: Value | None = None, *, axes: Ints = ()) -> Value:
    require(given is None or given.ints)
    return moves.remove_axes(x, vector(given).ints if given else axes or None)


@rule("Unsqueeze")
def unsqueeze(x: Value, given: Value | None = None, *, axes: Ints = ()) -> Value:
    return moves.insert_axes(x, vector(given).ints if given else axes)


@rule("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return moves.transpose(x if perm is None else fitted(x, [None] * len(perm)), perm or range(x.rank)[::-1])


@rule("Concat")
def concat(*operands: Value, axis: int) -> Value:
    return layers.concat(operands, axis)


@rule("Split")
def split(
    x: Value, given: Value | None = None, *, axis: int, split: Ints = (), num_outputs: int = 0, results: int
) -> list[Value]:
    lengths = vector(given).ints if given else split
    return moves.split(x, axis, lengths) if lengths else common.split_evenly(x, axis, results)


@rule("Slice")
def slice_(x: Value, *given: Value | None, starts: Ints = (), ends: Ints = (), axes: Ints = ()) -> Value:
    firsts, lasts, along, steps = (
        vector(each).listed if each else None for each in (*given, None, None, None, None)[:4]
    )
    bounds: list[tuple[Size, Size]] = list(zip(firsts or starts, lasts or ends, strict=True))
    chosen = [moves.axis_of(axis, x.rank) for axis in sizes.fixed(along or axes or range(len(bounds)))]
    require(len(set(chosen)) == len(chosen))
    for axis, (first, last), step in zip(chosen, bounds, sizes.fixed(steps or [1] * len(bounds)), strict=True):
        # Going backwards, ONNX clamps a start to the first element, and ONNX Runtime takes the largest end for none.
        require(step > 0 or (sizes.is_count(first + x.sizes[axis]) and sizes.typical(last) < 2**31 - 1))
        x = (
            moves.cut_as_python(x, axis, first, last, step)
            if not isinstance(last, Free)
            else _up_to(x, axis, first, last, step)
        )
    return x


def _up_to(x: Value, axis: int, first: Size, last: Size, step: int) -> Value:
    require((first, step) == (0, 1) and last == x.sizes[axis])
    return x


@rule("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> Value:
    return common.gather(x, indices, axis, RUNTIME, wraps=True)


@rule("Pad")
def pad(
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
    pads: Ints = (),
    value: float = 0.0,
) -> Value:
    amounts = vector(given).ints if given else pads
    along = [moves.axis_of(axis, x.rank) for axis in vector(axes).ints] if axes else range(len(amounts) // 2)
    by_axis = dict(zip(along, zip(amounts[: len(along)], amounts[len(along) :], strict=True), strict=True))
    filler = mode if mode != "constant" else _only(fill) if fill else value
    if filler is None or filler != filler or not x.is_real or len(by_axis) != len(along):
        raise NoRule
    return layers.pad(x, [by_axis.get(axis, (0, 0)) for axis in range(x.rank if axes else len(along))], filler)


# Layers


def _reduction(
    op: str, each: Callable[[Value], Value] = lambda x: x, then: Callable[[Value], Value] = lambda x: x
) -> Rule:
    def reduction(x: Value, given: Value | None = None, *, keepdims: int, axes: Ints = ()) -> Value:
        along = Value.of_sizes((vector(given).ints if given else axes) or range(x.rank), DType.int64)
        return then(common.reduction(op)(each(x), along, bool(keepdims)))

    return reduction


RULES.update({f"Reduce{op}": _reduction(op.lower()) for op in ("Sum", "Mean", "Max", "Min")})
RULES.update(
    ReduceProd=_reduction("product"),
    ReduceSumSquare=_reduction("sum", definitions.square),
    ReduceL2=_reduction("sum", definitions.square, arithmetic.root),
)


def _across(op: str) -> Rule:
    def across(x: Value, *, axis: int, opset: int) -> Value:
        """Before opset 13 it went over all the axes from that one on."""
        if opset >= 13 or moves.axis_of(axis, x.rank) == x.rank - 1:
            return layers.across(op, x, axis)
        return moves.reshape(layers.across(op, flatten(x, axis=axis), 1), x.sizes)

    return across


RULES.update(Softmax=_across("softmax"), LogSoftmax=_across("log_softmax"))


@rule("Gemm")
def gemm(a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Value:
    """With a `beta` of zero, only the shape of `c` matters."""
    y = common.matrix_product(fitted(a, [None, None]), fitted(b, [None, None]), bool(transA), bool(transB))
    y = y if alpha == 1 else multiply(y, number(alpha, y))
    if c is None:
        return y
    bias = moves.broadcast_to(c if beta in (0, 1) else multiply(c, number(beta, c)), y.sizes)
    return add(y, bias) if beta else y


@rule("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    require(not transBatchA and not transBatchB)
    y = common.matrix_product(a, b, bool(transA), bool(transB))
    return multiply(y, number(alpha, y))


def _channels_last(x: Value, rank: int, act: Callable[[Value], Value]) -> Value:
    return moves.move_axis(act(moves.move_axis(fitted(x, [None] * rank), 1, -1)), -1, 1)


def _window(taps: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> Window:
    ones, count = [1] * len(taps), len(taps)
    if auto_pad == "NOTSET":
        return Window(
            taps, strides or ones, dilations or ones, list(zip(pads[:count], pads[count:], strict=True)) or "VALID"
        )
    # Runtimes differ in what SAME is with a dilation, or where the windows would not need all of the input.
    is_plain = set(dilations) <= {1} and all(stride <= own for stride, own in zip(strides or ones, taps, strict=True))
    require(not any(pads) and (auto_pad == "VALID" or (auto_pad == "SAME_UPPER" and is_plain)))
    return Window(taps, strides or ones, dilations or ones, auto_pad.removesuffix("_UPPER"))


@rule("Conv")
def convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    taps = sizes.fixed(weights.sizes[2:])
    require(tuple(kernel_shape) in ((), taps) and group > 0 and (bias is None or bias.sizes == weights.sizes[:1]))
    filters = moves.transpose(weights, [*range(2, weights.rank), 1, 0])

    def act(x: Value) -> Value:
        y = layers.convolve(x, filters, _window(taps, strides, dilations, pads, auto_pad), group)
        return add(y, bias) if bias else y

    return _channels_last(x, weights.rank, act)


def _pool(op: str) -> Rule:
    def pool(
        x: Value,
        *,
        kernel_shape: Ints,
        auto_pad: str,
        strides: Ints = (),
        dilations: Ints = (),
        pads: Ints = (),
        count_include_pad: int = 0,
    ) -> Value:
        window = _window(kernel_shape, strides, dilations, pads, auto_pad)

        def act(x: Value) -> Value:
            if not count_include_pad:
                return layers.pool(op, x, window)
            if (amounts := window.over(x)[0]) is None:
                raise NoRule
            return layers.pool(op, layers.pad(x, [(0, 0), *amounts, (0, 0)]), window._replace(padding="VALID"))

        return _channels_last(x, len(kernel_shape) + 2, act)

    return pool


RULES.update(MaxPool=_pool("max"), AveragePool=_pool("mean"))


@rule("BatchNormalization")
def batch_norm(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, *, epsilon: float, momentum: float
) -> Value:
    (channels,) = scale.sizes
    require(offset.sizes == mean.sizes == variance.sizes == (channels,))
    x = fitted(x, [None, channels, *[None] * (x.rank - 2)])
    return _channels_last(x, x.rank, lambda x: definitions.batch_norm(x, scale, offset, mean, variance, epsilon))


@rule("LayerNormalization")
def layer_norm(x: Value, scale: Value, offset: Value | None = None, *, axis: int, epsilon: float) -> Value:
    """Its statistics are in float32 whatever the input is."""
    require(x.dtype is DType.float32)
    axes = range(moves.axis_of(axis, x.rank), x.rank)
    y = multiply(definitions.standardize(x, axes, epsilon), moves.broadcast_to(scale, x.sizes))
    return add(y, moves.broadcast_to(offset, x.sizes)) if offset else y


@rule("InstanceNormalization")
def instance_norm(x: Value, scale: Value, offset: Value, *, epsilon: float) -> Value:
    require(x.rank > 2 and scale.sizes == offset.sizes == x.sizes[1:2])
    axes = range(1, x.rank - 1)
    return _channels_last(x, x.rank, lambda x: add(multiply(definitions.standardize(x, axes, epsilon), scale), offset))
