"""TFLite's float and integer ops in the normal form. Its layers are graphcheck's lite ops."""

from collections.abc import Callable, Sequence

from graphcheck.ir import DType
from graphcheck.proof import arithmetic, definitions, layers, moves
from graphcheck.proof.definitions import activate
from graphcheck.proof.dialects import common
from graphcheck.proof.dialects import tensorflow_rules as lite
from graphcheck.proof.dialects.common import one
from graphcheck.proof.refusals import require
from graphcheck.proof.rules import Rule, Rules, words
from graphcheck.proof.terms import Value

RUNTIME = "tflite"
RULES = Rules()
rule = RULES.of

ELEMENTWISE = words("""
    ABS CEIL COS ELU EQUAL FLOOR FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOG LOGICAL_AND
    LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM NOT_EQUAL ROUND SIGN SIN
""")
"""Of these nothing else is known. MAXIMUM and MINIMUM are no clips, since they can lose a NaN."""

_AS_IN_TENSORFLOW = """
    EXP=Exp NEG=Neg SQRT=Sqrt RSQRT=Rsqrt SQUARE=Square POW=Pow SELECT_V2=SelectV2 SELECT=Select
    SQUARED_DIFFERENCE=SquaredDifference RELU=Relu RELU6=Relu6 RELU_N1_TO_1=lite.Relu1 LOGISTIC=Sigmoid TANH=Tanh
    HARD_SWISH=lite.HardSwish PRELU=lite.PRelu TRANSPOSE=Transpose TILE=Tile SLICE=Slice FILL=Fill PAD=Pad PADV2=PadV2
    SPACE_TO_BATCH_ND=SpaceToBatchND BATCH_TO_SPACE_ND=BatchToSpaceND ZEROS_LIKE=ZerosLike RANK=Rank
    EXPAND_DIMS=ExpandDims BROADCAST_TO=BroadcastTo LOG_SOFTMAX=LogSoftmax LEAKY_RELU=LeakyRelu
"""
RULES.update({ours: lite.RULES[theirs] for ours, theirs in (each.split("=") for each in _AS_IN_TENSORFLOW.split())})
RULES.update(RELU_0_TO_1=lambda x: arithmetic.clip(x, 0, 1), ADD_N=lite.RULES["AddN"])


def _arithmetic(op: Callable[[Value, Value], Value]) -> Rule:
    def combined(a: Value, b: Value, *, fusedActivationFunction: str = "NONE", potScaleInt16: bool = True) -> Value:
        require(a.is_real or a.dtype in (DType.int32, DType.int64))
        return activate(op(a, b), fusedActivationFunction)

    return combined


RULES.update(
    ADD=_arithmetic(arithmetic.add),
    SUB=_arithmetic(arithmetic.subtract),
    MUL=_arithmetic(arithmetic.multiply),
    DIV=_arithmetic(arithmetic.divide),
)


def _reduction(op: str) -> Rule:
    return lambda x, axes, *, keepDims=False: common.reduction(op)(x, axes, keepDims)


_REDUCTIONS = {"SUM": "sum", "MEAN": "mean", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_PROD": "product"}
RULES.update({op: _reduction(each) for op, each in _REDUCTIONS.items()})


@rule("CAST", "DEQUANTIZE")
def cast(x: Value, *, results: Sequence[DType | None], inDataType: int = 0, outDataType: int = 0) -> Value:
    return arithmetic.cast(x, results[0], RUNTIME)


@rule("SHAPE")
def shape(x: Value, *, results: Sequence[DType], outType: int = 0) -> Value:
    return common.shape_of(x, results[0])


@rule("GELU")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    return definitions.gelu(x, approximate=approximate)


@rule("SOFTMAX")
def softmax(x: Value, *, beta: float) -> Value:
    return layers.across("softmax", arithmetic.multiply(x, arithmetic.number(beta, x)), -1)


@rule("L2_NORMALIZATION")
def l2_normalization(x: Value) -> Value:
    """Its kernel keeps the norm above 1e-6."""
    return lite.l2_normalization(x, form="MAXIMUM", epsilon=1e-12)


@rule("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, newShape: Sequence[int] | None = None) -> Value:
    if shape is not None and shape.dtype is DType.int32 and shape.rank == 1:
        return common.reshape(x, shape)
    require(newShape and 0 not in newShape)
    return moves.reshape(x, newShape or ())


@rule("SQUEEZE")
def squeeze(x: Value, *, squeezeDims: Sequence[int] = ()) -> Value:
    return moves.remove_axes(x, squeezeDims or None)


@rule("CONCATENATION")
def concatenation(*operands: Value, axis: int = 0) -> Value:
    return layers.concat(operands, axis)


@rule("PACK")
def pack(*operands: Value, axis: int, valuesCount: int) -> Value:
    return common.stack(operands, axis)


@rule("UNPACK")
def unpack(x: Value, *, axis: int, num: int) -> list[Value]:
    return common.unstack(x, axis, num)


@rule("SPLIT")
def split(axis: Value, x: Value, *, numSplits: int) -> list[Value]:
    return common.split_evenly(x, one(axis), numSplits)


@rule("SPLIT_V")
def split_v(x: Value, lengths: Value, axis: Value, *, numSplits: int) -> list[Value]:
    return common.split_into(x, lengths, axis)


@rule("STRIDED_SLICE")
def strided_slice(
    x: Value, begin: Value, end: Value, strides: Value, *, beginMask: int, endMask: int, shrinkAxisMask: int
) -> Value:
    """Its kernel has had faults with an ellipsis and with new axes, so those stay opaque."""
    return common.strided_slice(x, begin, end, strides, (beginMask, endMask, 0, 0, shrinkAxisMask))


@rule("GATHER")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return common.gather(x, indices, axis, RUNTIME)


@rule("MIRROR_PAD")
def mirror_pad(x: Value, amounts: Value, *, mode: int) -> Value:
    return layers.pad(x, common.pairs(amounts), ("reflect", "symmetric")[mode])


@rule("BATCH_MATMUL")
def batch_matmul(a: Value, b: Value, *, adjX: bool, adjY: bool, asymmetricQuantizeInputs: bool) -> Value:
    return common.matrix_product(a, b, adjX, adjY)


@rule("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    *bias: Value,
    fusedActivationFunction: str,
    keepNumDims: bool,
    asymmetricQuantizeInputs: bool,
    quantizedBiasType: int,
) -> Value:
    require(fusedActivationFunction in definitions.CLAMPS and (not keepNumDims or x.sizes[-1] == weights.sizes[1]))
    y = lite.fully_connected(x, weights, *bias, activation=fusedActivationFunction)
    return moves.reshape(y, [*x.sizes[:-1], weights.sizes[0]]) if keepNumDims else y


def _convolution(layer: Rule) -> Rule:
    def convolution(
        x: Value,
        weights: Value,
        *bias: Value,
        padding: str,
        strideH: int,
        strideW: int,
        dilationHFactor: int,
        dilationWFactor: int,
        fusedActivationFunction: str,
        depthMultiplier: int = 0,
        quantizedBiasType: int = 0,
    ) -> Value | Sequence[Value]:
        """The kernel works out the multiplier from the shapes."""
        strides, dilations = (strideH, strideW), (dilationHFactor, dilationWFactor)
        return layer(
            x, weights, *bias, strides=strides, dilations=dilations, padding=padding, activation=fusedActivationFunction
        )

    return convolution


def _pool(layer: Rule) -> Rule:
    def pool(
        x: Value,
        *,
        padding: str,
        strideH: int,
        strideW: int,
        filterHeight: int,
        filterWidth: int,
        fusedActivationFunction: str,
    ) -> Value | Sequence[Value]:
        taps, strides = (filterHeight, filterWidth), (strideH, strideW)
        return layer(x, ksize=taps, strides=strides, padding=padding, activation=fusedActivationFunction)

    return pool


RULES.update(
    CONV_2D=_convolution(lite.lite_conv),
    DEPTHWISE_CONV_2D=_convolution(lite.lite_depthwise),
    MAX_POOL_2D=_pool(lite.RULES["lite.MaxPool"]),
    AVERAGE_POOL_2D=_pool(lite.RULES["lite.AveragePool"]),
)
