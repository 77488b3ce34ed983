"""TensorFlow's ops, and graphcheck's own lite ops, in the normal form."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from graphcheck.ir import DType, ShapeAttr
from graphcheck.proof import arithmetic, definitions, layers, moves, sizes
from graphcheck.proof.arithmetic import add, fitted, number
from graphcheck.proof.dialects import common
from graphcheck.proof.dialects.common import one
from graphcheck.proof.layers import Window
from graphcheck.proof.refusals import require
from graphcheck.proof.rules import Rule, Rules, words
from graphcheck.proof.terms import Value, table_of

RUNTIME = "tensorflow"
RULES = Rules()
rule = RULES.of
Ints = Sequence[int]

ELEMENTWISE = words("""
    Abs Acos Acosh Asin Asinh Atan Atan2 Atanh Ceil Cos Cosh DivNoNan Elu Equal Erfc Expm1
    FakeQuantWithMinMaxArgs Floor FloorDiv FloorMod Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual Log
    Log1p LogicalAnd LogicalNot LogicalOr Mod NotEqual Rint Round Selu Sign Sin Sinh Softplus Softsign Tan
""")
"""Of these nothing else is known."""

_SAME: dict[str, Rule] = {
    "Add AddV2": add,
    "Sub": arithmetic.subtract,
    "Mul": arithmetic.multiply,
    "RealDiv Div": arithmetic.divide,
    "Neg": arithmetic.negative,
    "Reciprocal Inv": arithmetic.reciprocal,
    "Sqrt": arithmetic.root,
    "Pow": arithmetic.power,
    "Maximum": arithmetic.maximum,
    "Minimum": arithmetic.minimum,
    "SelectV2": arithmetic.select,
    "Rsqrt": definitions.inverse_root,
    "Square": definitions.square,
    "SquaredDifference": definitions.squared_difference,
    "Relu": definitions.relu,
    "Relu6": definitions.relu6,
    "Sigmoid": definitions.sigmoid,
    "Tanh": definitions.tanh,
    "Exp": definitions.exp,
    "Erf": definitions.erf,
    "_MklSwish": definitions.swish,
    "lite.HardSwish": definitions.hard_swish,
    "lite.PRelu": definitions.prelu,
    "Reshape": common.reshape,
    "Transpose": common.transpose,
    "Tile": common.tile,
    "Slice": common.block,
    "Fill": common.fill,
    "Pad PadV2": common.pad,
    "SpaceToBatchND": lambda x, block, amounts: common.to_blocks(x, block, amounts, back=False),
    "BatchToSpaceND": lambda x, block, amounts: common.to_blocks(x, block, amounts, back=True),
    "Identity StopGradient PreventGradient Snapshot LoopCond": lambda x: x,
    "IdentityN": lambda *operands: operands,
    "AddN": lambda *operands: reduce(add, (fitted(each, operands[0].sizes) for each in operands)),
    "ZerosLike": lambda x: common.filled_like(x, 0),
    "OnesLike": lambda x: common.filled_like(x, 1),
    "Rank": lambda x: Value.of_sizes(x.rank, DType.int32),
    "ExpandDims": lambda x, axis: moves.insert_axes(x, [one(axis)]),
    "BroadcastTo": lambda x, shape: moves.broadcast_to(x, common.counts(shape)),
    "ConcatV2": lambda *operands: layers.concat(operands[:-1], one(operands[-1])),
    "Concat": lambda axis, *operands: layers.concat(operands, one(axis)),
    "FloorDiv": lambda a, b: arithmetic.on_sizes(sizes.floor_divided, a, b),
    "FloorMod": lambda a, b: arithmetic.on_sizes(lambda a, b: a - sizes.floor_divided(a, b) * b, a, b),
    "Softmax": lambda x: layers.across("softmax", x, -1),
    "LogSoftmax": lambda x: layers.across("log_softmax", x, -1),
    "lite.Relu1": lambda x: arithmetic.clip(x, -1, 1),
    "GatherV2": lambda x, indices, axis: common.gather(x, indices, one(axis), RUNTIME),
}
RULES.update({op: each for ops, each in _SAME.items() for op in ops.split()})


@rule("Gather", "ResourceGather")
def gather(x: Value, indices: Value, *, validate_indices: bool = True) -> Value:
    return common.gather(x, indices, 0, RUNTIME)


@rule("PlaceholderWithDefault", "EnsureShape")
def with_shape(x: Value, *, shape: ShapeAttr) -> Value:
    return fitted(x, shape.dims)


@rule("Print")
def print_(x: Value, *printed: Value, message: str, first_n: int, summarize: int) -> Value:
    return x


@rule("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Value, *, message: str) -> Value:
    if x.parts:
        table_of(x).term("check", [x], (), None, None, may_fail=True)
    return x


@rule("Cast")
def cast(x: Value, *, results: Sequence[DType | None]) -> Value:
    return arithmetic.cast(x, results[0], RUNTIME)


@rule("Shape", "ShapeN")
def shape(*operands: Value, results: Sequence[DType]) -> list[Value]:
    return [common.shape_of(each, results[0]) for each in operands]


@rule("Size")
def size(x: Value, *, results: Sequence[DType]) -> Value:
    return Value.of_sizes(sizes.product(x.sizes), results[0])


@rule("Select")
def select(condition: Value, a: Value, b: Value) -> Value:
    """A vector picks whole rows, which is no broadcast."""
    require(a.sizes == b.sizes and condition.sizes in ((), a.sizes))
    return arithmetic.select(condition, a, b)


@rule("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    require(low.shape == high.shape == ())
    return arithmetic.maximum(arithmetic.minimum(x, high), low)


@rule("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return definitions.leaky_relu(x, alpha)


@rule("Squeeze")
def squeeze(x: Value, *, squeeze_dims: Ints) -> Value:
    return moves.remove_axes(x, squeeze_dims or None)


@rule("Pack")
def pack(*operands: Value, axis: int) -> Value:
    return common.stack(operands, axis)


@rule("Unpack")
def unpack(x: Value, *, axis: int, num: int) -> list[Value]:
    return common.unstack(x, axis, num)


@rule("Split")
def split(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    return common.split_evenly(x, one(axis), num_split)


@rule("SplitV")
def split_v(x: Value, lengths: Value, axis: Value, *, num_split: int) -> list[Value]:
    return common.split_into(x, lengths, axis)


@rule("StridedSlice")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return common.strided_slice(x, begin, end, strides, masks)


@rule("MirrorPad")
def mirror_pad(x: Value, amounts: Value, *, mode: str) -> Value:
    return layers.pad(x, common.pairs(amounts), mode.lower())


def _reduction(op: str) -> Rule:
    return lambda x, axes, *, keep_dims: common.reduction(op)(x, axes, keep_dims)


RULES.update({op: _reduction(op.lower().replace("prod", "product")) for op in ("Sum", "Mean", "Max", "Min", "Prod")})


@rule("MatMul")
def matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    return common.matrix_product(fitted(a, [None, None]), fitted(b, [None, None]), transpose_a, transpose_b)


@rule("BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(a: Value, b: Value, *, adj_x: bool, adj_y: bool) -> Value:
    return common.matrix_product(a, b, adj_x, adj_y)


@rule("BatchMatMul")
def batch_matmul_without_broadcast(a: Value, b: Value, *, adj_x: bool, adj_y: bool) -> Value:
    require(a.sizes[:-2] == b.sizes[:-2])
    return common.matrix_product(a, b, adj_x, adj_y)


# Ops on images


def _channels_last(x: Value, data_format: str, act: Callable[[Value], Value]) -> Value:
    require(data_format in ("NHWC", "NCHW", "NDHWC", "NCDHW"))
    return moves.move_axis(act(moves.move_axis(x, 1, -1)), -1, 1) if data_format[1] == "C" else act(x)


def _spatial(items: Sequence[int], data_format: str) -> Ints:
    batch, *others = items
    channels = others.pop(0 if data_format[1] == "C" else -1)
    require(batch == channels == 1)
    return others


def _window(taps: Ints, strides: Ints, dilations: Ints, padding: str, amounts: Ints, data_format: str) -> Window:
    pads = list(zip(amounts[::2], amounts[1::2], strict=True))
    require((padding == "EXPLICIT") == bool(pads))
    if pads:
        require(pads.pop(0) == pads.pop(0 if data_format[1] == "C" else -1) == (0, 0))
    spread = _spatial(dilations, data_format) if dilations else [1] * len(taps)
    return Window(taps, _spatial(strides, data_format), spread, pads or padding)


def _with_channels(x: Value, vector: Value) -> Value:
    """Unlike a broadcast, these ops demand one element for each channel."""
    require(vector.rank == 1)
    return fitted(x, [*[None] * (x.rank - 1), vector.sizes[0]])


@rule("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return _channels_last(x, data_format, lambda x: add(_with_channels(x, bias), bias))


@rule("Conv2D", "Conv3D")
def convolution(
    x: Value,
    filters: Value,
    *,
    strides: Ints,
    padding: str,
    dilations: Ints,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Value:
    window = _window(sizes.fixed(filters.sizes[:-2]), strides, dilations, padding, explicit_paddings, data_format)
    x = fitted(x, [None] * filters.rank)
    return _channels_last(x, data_format, lambda x: layers.convolve(x, filters, window))


@rule("DepthwiseConv2dNative")
def depthwise(
    x: Value, filters: Value, *, strides: Ints, padding: str, dilations: Ints, data_format: str, explicit_paddings: Ints
) -> Value:
    require(set(dilations) == {1})  # TensorFlow's CPU kernel ignores them.
    *taps, channels, _ = sizes.fixed(filters.sizes)
    window = _window(taps, strides, dilations, padding, explicit_paddings, data_format)
    grouped = moves.reshape(filters, [*taps, 1, -1])
    return _channels_last(fitted(x, [None] * 4), data_format, lambda x: layers.convolve(x, grouped, window, channels))


def _pool(op: str) -> Rule:
    def pool(x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str) -> Value:
        window = _window(_spatial(ksize, data_format), strides, (), padding, (), data_format)
        return _channels_last(fitted(x, [None] * len(ksize)), data_format, lambda x: layers.pool(op, x, window))

    return pool


RULES.update(MaxPool=_pool("max"), MaxPool3D=_pool("max"), AvgPool=_pool("mean"), AvgPool3D=_pool("mean"))


def _normalized(x: Value, vectors: Sequence[Value], epsilon: float, data_format: str) -> Value:
    """The vectors are the scale, the offset, the mean and the variance."""
    scale, offset, mean, variance = vectors
    require(len({each.shape for each in vectors}) == 1)
    return _channels_last(
        fitted(x, [None] * len(data_format)),
        data_format,
        lambda x: definitions.batch_norm(_with_channels(x, scale), scale, offset, mean, variance, epsilon),
    )


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Value,
    *vectors: Value,
    epsilon: float,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
    results: Sequence[DType | None],
) -> list[Value]:
    """Out of training, the other results are not specified, and so are opaque."""
    require(not is_training)
    y = _normalized(x, vectors, epsilon, data_format)
    if len(results) == 1:
        return [y]
    settings = epsilon, data_format, exponential_avg_factor, len(results)
    spares = (
        table_of(y).term("spare", [x, *vectors], (settings, port), dtype, None)
        for port, dtype in enumerate(results[1:])
    )
    return [y, *(each.value for each in spares)]


@rule("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    beta: Value,
    gamma: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = gamma if scale_after_normalization else common.filled_like(mean, 1)
    return _normalized(x, [scale, beta, mean, variance], variance_epsilon, "NHWC")


# Fused ops

_STAGES: dict[str, Callable[[Value], Value]] = {
    "Relu": definitions.relu,
    "Relu6": definitions.relu6,
    "Sigmoid": definitions.sigmoid,
    "Tanh": definitions.tanh,
    "_MklSwish": definitions.swish,
    "_FusedHardSwish": definitions.hard_swish,
    "GeluExact": definitions.gelu,
    "GeluApproximate": partial(definitions.gelu, approximate=True),
}


def _then(
    y: Value, stages: Sequence[str], arguments: Sequence[Value], epsilon: float, slope: float, layout: str
) -> Value:
    first, *others = stages
    require(first in ("BiasAdd", "FusedBatchNorm"))
    if first == "BiasAdd":
        (bias,) = arguments
        y = bias_add(y, moves.reshape(bias, [-1]), data_format=layout)
    else:
        y = _normalized(y, arguments, epsilon, layout)
    for stage in others:
        y = definitions.leaky_relu(y, slope) if stage == "LeakyRelu" else _STAGES[stage](y)
    return y


def _fused(first: Rule) -> Rule:
    def fused(
        x: Value,
        filters: Value,
        *arguments: Value,
        strides: Ints,
        padding: str,
        dilations: Ints,
        data_format: str,
        fused_ops: Sequence[str],
        epsilon: float,
        leakyrelu_alpha: float,
        num_args: int,
        explicit_paddings: Ints = (),
    ) -> Value:
        attrs = {"strides": strides, "padding": padding, "dilations": dilations, "data_format": data_format}
        y = first(x, filters, explicit_paddings=explicit_paddings, **attrs)
        assert isinstance(y, Value)
        return _then(y, fused_ops, arguments, epsilon, leakyrelu_alpha, data_format)

    return fused


RULES.update(_FusedConv2D=_fused(convolution), _FusedDepthwiseConv2dNative=_fused(depthwise))


@rule("_FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *arguments: Value,
    transpose_a: bool,
    transpose_b: bool,
    fused_ops: Sequence[str],
    epsilon: float,
    leakyrelu_alpha: float,
    num_args: int,
) -> Value:
    y = matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _then(y, fused_ops, arguments, epsilon, leakyrelu_alpha, "NHWC")


@rule("FusedPadConv2D")
def pad_and_convolve(x: Value, amounts: Value, filters: Value, *, mode: str, strides: Ints, padding: str) -> Value:
    """TensorFlow's kernel gives each image the result of the first, and centres windows that leave two rows over."""
    padded = mirror_pad(x, amounts, mode=mode)
    require(padded.sizes[0] == 1 and padded.sizes[3] == x.sizes[3] == filters.sizes[2] and max(strides) <= 2)
    return convolution(padded, filters, strides=strides, padding=padding, dilations=(), data_format="NHWC")


@rule("ResizeBilinear")
def resize_bilinear(x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool = False) -> Value:
    x = fitted(x, [None] * 4)
    shape = [x.sizes[0], *((None, None) if size.parts else common.counts(size)), x.sizes[3]]
    settings = align_corners, half_pixel_centers
    return table_of(x).term((RUNTIME, "resize"), [x, size], settings, DType.float32, shape, may_fail=True).value


@rule("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(
    x: Value,
    size: Value,
    amounts: Value,
    filters: Value,
    *,
    resize_align_corners: bool,
    mode: str,
    strides: Ints,
    padding: str,
) -> Value:
    require(x.dtype is DType.float32)
    resized = resize_bilinear(x, size, align_corners=resize_align_corners)
    return pad_and_convolve(resized, amounts, filters, mode=mode, strides=strides, padding=padding)


# Lite ops


def _then_activation(op: Callable[[Value, Value], Value]) -> Rule:
    return lambda a, b, *, activation: definitions.activate(op(a, b), activation)


_ARITHMETIC = {"Add": add, "Sub": arithmetic.subtract, "Mul": arithmetic.multiply, "Div": arithmetic.divide}
RULES.update({f"lite.{op}": _then_activation(each) for op, each in _ARITHMETIC.items()})


def finished(y: Value, bias: Sequence[Value], activation: str) -> Value:
    return definitions.activate(reduce(bias_add, bias, y), activation)


@rule("lite.FullyConnected")
def fully_connected(x: Value, weights: Value, *bias: Value, activation: str) -> Value:
    rows = moves.reshape(x, [-1, weights.sizes[1]])
    return finished(common.matrix_product(rows, weights, False, True), bias, activation)


@rule("lite.Conv")
def lite_conv(
    x: Value, weights: Value, *bias: Value, strides: Ints, dilations: Ints, padding: str, activation: str
) -> Value:
    window = Window(sizes.fixed(weights.sizes[1:3]), strides, dilations, padding)
    return finished(layers.convolve(x, moves.move_axis(weights, 0, -1), window), bias, activation)


@rule("lite.DepthwiseConv")
def lite_depthwise(
    x: Value, weights: Value, *bias: Value, strides: Ints, dilations: Ints, padding: str, activation: str
) -> Value:
    require(weights.sizes[0] == 1)
    window = Window(sizes.fixed(weights.sizes[1:3]), strides, dilations, padding)
    return finished(layers.convolve(x, moves.move_axis(weights, 0, 2), window), bias, activation)


def _lite_pool(op: str) -> Rule:
    def pool(x: Value, *, ksize: Ints, strides: Ints, padding: str, activation: str) -> Value:
        return definitions.activate(layers.pool(op, x, Window(ksize, strides, (1, 1), padding)), activation)

    return pool


RULES.update({"lite.MaxPool": _lite_pool("max"), "lite.AveragePool": _lite_pool("mean")})


@rule("lite.L2Normalization")
def l2_normalization(x: Value, *, form: str, epsilon: float) -> Value:
    smooth = {"NONE": lambda total, _: total, "ADD": add, "MAXIMUM": arithmetic.maximum}[form]
    return definitions.l2_normalize(x, lambda total: smooth(total, number(epsilon, x)))
