"""Patterns of the passes that lower TensorFlow's layers to lite ops, and lite ops back."""

from typing import Any

import numpy as np

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import Dims

NOT_FLOAT32 = {"float64": "lite ops compute in float32"}
_SLIDING = {**NOT_FLOAT32, "NCHW": "not NHWC", "explicit": "explicit padding"}


def float_type(g: Sketch) -> str:
    return "float64" if g.miss("float64") else "float32"


def image(g: Sketch, channels: int, dtype: str = "float32") -> str:
    return g.operand((g.choice(1, 2, None), g.size(6, 8), g.size(6, 8), channels), dtype)


def some_activation(g: Sketch) -> str:
    return g.choice("RELU", "RELU6", "RELU_N1_TO_1")


def lite_layer(g: Sketch, x: str, depth: int, kind: str, **attrs: Any) -> tuple[str, int]:
    """An affine lite op on `x`, whose last axis is `depth` long, and its number of channels."""
    channels = depth * g.size(1, 2) if kind == "DepthwiseConv" else g.size(2, 4)
    taps = g.size(2, 3), g.size(1, 3)
    shapes = {"Conv": (channels, *taps, depth), "DepthwiseConv": (1, *taps, channels)}
    if kind in shapes:
        attrs = {"padding": g.choice("VALID", "SAME"), "strides": [g.size(1, 2)] * 2, **attrs}
    else:
        attrs.pop("padding", None)
    bias = [g.weights([channels])] if attrs.pop("bias", g.flag()) else []
    return g.op(f"lite.{kind}", x, g.weights(shapes.get(kind, (channels, depth))), bias, **attrs), channels


def some_kind(g: Sketch) -> str:
    return g.choice("FullyConnected", "Conv", "DepthwiseConv")


def some_layer(g: Sketch, **attrs: Any) -> tuple[str, int]:
    depth = g.size(2, 3)
    return lite_layer(g, image(g, depth), depth, some_kind(g), **attrs)


@pattern("convert_trivial_addn_to_add", misses={"three": "exactly two inputs"})
def sum_of_two(g: Sketch) -> str:
    shape, dtype = g.shape(), g.choice("float32", "int32", "float64")
    return g.AddN([g.operand(shape, dtype) for _ in range(3 if g.miss("three") else 2)])


@pattern("resolve_tensorflow_concat", misses={"canonical": "", "no rank": "rank", "fed axis": "not constant"})
def concat_in_another_form(g: Sketch) -> str:
    shape = None if g.miss("no rank") else g.shape()
    parts = [g.operand(shape) for _ in range(g.size(2, 3))]
    if g.miss("canonical") or g.miss("no rank"):
        return g.ConcatV2(parts, -1 if shape is None else 0)
    if g.miss("fed axis"):
        return g.Concat(g.operand((), "int32"), parts)
    return g.Concat(g.choice(0, -1), parts) if g.flag() else g.ConcatV2(parts, g.const(-1, g.choice("int32", "int64")))


def _convolution(g: Sketch, computed: bool) -> str:
    dtype, depth, stride = float_type(g), g.size(1, 3), g.size(1, 2)
    shape = (g.size(1, 3), g.size(1, 3), depth, g.size(1, 3))
    filters = (
        g.operand((None, *shape[1:]) if g.miss("free") else shape, dtype) if computed else g.weights(shape, dtype=dtype)
    )
    attrs: dict[str, Any] = {"padding": g.choice("VALID", "SAME"), "strides": [1, stride, stride, 1]}
    if g.miss("explicit"):
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
    if g.miss("NCHW"):
        return g.Conv2D(g.operand((1, depth, 5, 5)), filters, strides=[1] * 4, padding="SAME", data_format="NCHW")
    if g.flag():
        return g.DepthwiseConv2dNative(image(g, depth, dtype), filters, **attrs)
    rate = g.size(1, 2) if stride == 1 else 1
    return g.Conv2D(image(g, depth, dtype), filters, dilations=[1, rate, 1, 1], **attrs)


@pattern("resolve_reorder_axes", misses={**_SLIDING, "computed": "not constant"})
def convolution(g: Sketch) -> str:
    return _convolution(g, g.miss("computed"))


@pattern("convert_reorder_axes", misses={**_SLIDING, "constant": "", "free": "not static"})
def convolution_with_computed_filter(g: Sketch) -> str:
    return _convolution(g, not g.miss("constant"))


@pattern("resolve_tensorflow_matmul", misses={**NOT_FLOAT32, "empty": "weights are empty"})
def matrix_product(g: Sketch) -> str:
    dtype, depth, units = float_type(g), 0 if g.miss("empty") else 2 * g.size(), g.size()
    flip_x, flip_weights = g.flag(), g.flag()
    if depth and g.flag():
        x = g.Reshape(g.operand((3, 2, depth // 2), dtype), (depth, -1) if flip_x else (-1, depth))
    else:
        x = g.operand((depth, 3) if flip_x else (g.choice(3, None), depth), dtype)
    shape = (units, depth) if flip_weights else (depth, units)
    weights = g.operand(shape, dtype) if g.flag() else g.weights(shape, dtype=dtype)
    return g.MatMul(x, weights, transpose_a=flip_x, transpose_b=flip_weights)


@pattern("unroll_batch_matmul", misses={"complex": "not floats", "many": "1 to 64 products", "free": "not static"})
def batched_product(g: Sketch) -> str:
    dtype = "complex64" if g.miss("complex") else g.choice("float32", "float64")
    batches: list[tuple[Dims, Dims]] = [((2,), (2,)), ((2, 1), (3,)), ((3,), ()), ((1,), (2, 2))]
    left, right = ((65,), ()) if g.miss("many") else ((None,), ()) if g.miss("free") else g.choice(*batches)
    rows, depth, columns, flip_a, flip_b = g.size(), g.size(), g.size(), g.flag(), g.flag()
    a = g.operand((*left, *((depth, rows) if flip_a else (rows, depth))), dtype)
    b = g.operand((*right, *((columns, depth) if flip_b else (depth, columns))), dtype)
    return g.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b)


@pattern("ensure_bias_vectors", misses={"present": ""})
def layer_without_bias(g: Sketch) -> str:
    return some_layer(g, bias=g.miss("present"))[0]


@pattern("convert_pure_conv_to_depthwise", misses={"deep": "", "strides": "strides differ", "dilated": "is dilated"})
def conv_on_one_channel(g: Sketch) -> str:
    depth = 2 if g.miss("deep") else 1
    attrs = {"strides": (1, 2)} if g.miss("strides") else {"strides": (1, 1), "dilations": (2, 2)}
    return lite_layer(g, image(g, depth), depth, "Conv", **(attrs if g.miss("strides") or g.miss("dilated") else {}))[0]


@pattern(
    "resolve_batch_normalization",
    misses={"training": "training mode", "half": "rounded twice", "negative variance": "not finite"},
)
def batch_norm(g: Sketch) -> str:
    channels, layout = g.size(2, 4), g.choice("NHWC", "NCHW")
    x = g.operand(
        (2, 3, 3, channels) if layout == "NHWC" else (2, channels, 3, 3), "float16" if g.miss("half") else "float32"
    )
    variance = g.weights([channels], *((-2, -1) if g.miss("negative variance") else (0.01, 2)))
    op = "FusedBatchNormV3" if g.miss("half") else g.choice("FusedBatchNorm", "FusedBatchNormV3")
    statistics = [g.weights([channels]) for _ in range(3)]
    if not g.miss("negative variance") and g.choice(False, False, True):
        # The shift cancels the mean, so that on tiny inputs little but their rounding is left.
        gamma, mean, spread = g.values([channels]), g.values([channels]), g.values([channels], 0.1, 2)
        statistics = [g.const(each) for each in (gamma, mean * gamma / spread, mean)]
        variance = g.const(spread**2 - np.float32(1e-3))
    return g.op(op, x, *statistics, variance, is_training=g.miss("training"), data_format=layout, epsilon=1e-3)


def pool(g: Sketch, op: str, x: str, **attrs: Any) -> str:
    ksize, strides = (g.size(2, 3), g.size(1, 3)), (g.size(1, 2), g.size(1, 2))
    spread = (lambda pair: pair) if op.startswith("lite.") else (lambda pair: (1, *pair, 1))
    return g.op(op, x, ksize=spread(ksize), strides=spread(strides), padding=g.choice("VALID", "SAME"), **attrs)


@pattern("unfuse_activation_functions", "lower_lite_ops")
def with_fused_activation(g: Sketch) -> str:
    kind, activation = g.choice("layer", "arithmetic", "pool"), some_activation(g)
    if kind == "layer":
        return some_layer(g, activation=activation)[0]
    if kind == "pool":
        return pool(g, g.choice("lite.MaxPool", "lite.AveragePool", "lite.L2Pool"), image(g, 2), activation=activation)
    op = g.choice("lite.Add", "lite.Sub", "lite.Mul", "lite.Div")
    return g.op(op, image(g, 3), g.weights([3], 0.5, 2), activation=activation)


@pattern("lower_lite_ops")
def other_lite_op(g: Sketch) -> str:
    kind, x = g.choice("Relu1", "HardSwish", "PRelu", "L2Normalization", "DepthwiseConv", "TransposeConv"), image(g, 2)
    if kind == "DepthwiseConv":
        return lite_layer(g, x, 2, kind, strides=(1, 1), dilations=(2, 1))[0]
    if kind == "TransposeConv":
        sizes = g.Mul(g.Shape(x), [1, 2, 2, 2])
        return g.op("lite.TransposeConv", sizes, g.weights((4, 3, 3, 2)), x, strides=(2, 2), padding="SAME")
    if kind == "L2Normalization":
        return g.op("lite.L2Normalization", x, form=g.choice("ADD", "MAXIMUM", "NONE"), epsilon=1e-4)
    return g.op(f"lite.{kind}", x, *([g.weights([2])] if kind == "PRelu" else []))


@pattern("create_im2col_arrays", misses={"pointwise": "would be its input", "grouped": "grouped", "free": "not static"})
def conv_for_patches(g: Sketch) -> str:
    if g.miss("pointwise"):
        return g.op("lite.Conv", image(g, 2), g.weights((3, 1, 1, 2)), [], padding="SAME")
    if g.miss("grouped"):
        return g.op("lite.Conv", image(g, 4), g.weights((4, 2, 2, 2)), [], padding="SAME")
    x = g.operand((1, None, 6, 2)) if g.miss("free") else image(g, 2)
    return lite_layer(g, x, 2, "Conv", activation=g.choice("NONE", "RELU"))[0]


@pattern("drop_im2col_arrays", misses={"half a patch": "as long as a patch", "fetched": "is an output"})
def dense_on_patches(g: Sketch) -> list[str]:
    window = {"ksizes": (1, 2, 3, 1), "strides": (1, g.size(1, 2), 1, 1), "rates": (1, 1, g.size(1, 2), 1)}
    patches = g.ExtractImagePatches(image(g, 2), padding=g.choice("VALID", "SAME"), **window)
    dense, _ = lite_layer(g, patches, 6 if g.miss("half a patch") else 12, "FullyConnected")
    return [dense, patches] if g.miss("fetched") else [dense]


@pattern(
    "unpartition_embedding_lookup",
    misses={
        "gaps": "leave gaps",
        "other ids": "different ids",
        "divisor": "not the number of shards",
        "reversed places": "not 0 to n - 1",
        "swapped": "not stitched in order",
        "other partition": "partitioned differently",
        "columns": "not gathered by rows",
        "fetched": "is an output",
    },
)
def sharded_lookup(g: Sketch) -> list[str]:
    count, extra = g.size(2, 3), g.size(0, 1)
    ids = g.FloorMod(g.operand([5], "int32"), 4 * count)
    shard_of = g.FloorMod(g.AddV2(ids, 1) if g.miss("other ids") else ids, count)
    rows = g.DynamicPartition(g.FloorDiv(ids, count + g.miss("divisor")), shard_of, num_partitions=count)
    numbers = g.Range(0, g.Size(ids), 1) if g.flag() else g.const(np.arange(5), "int32")
    numbers = g.const([4, 3, 2, 1, 0]) if g.miss("reversed places") else numbers
    place_of = g.FloorMod(g.AddV2(ids, 1), count) if g.miss("other partition") else shard_of
    places = g.outputs(g.DynamicPartition(numbers, place_of, num_partitions=count))
    sizes = [4 + (at == count - 1 if g.miss("gaps") else at < extra) for at in range(count)]
    tables = [g.weights((size, 4)) for size in sizes]
    found = [g.GatherV2(table, at, int(g.miss("columns"))) for table, at in zip(tables, g.outputs(rows), strict=True)]
    stitched = g.ParallelDynamicStitch(places[::-1] if g.miss("swapped") else places, found)
    return [stitched, found[0]] if g.miss("fetched") else [stitched]


@pattern("expand_for_tflite", misses=NOT_FLOAT32)
def function_that_tflite_lacks(g: Sketch) -> str:
    x = g.operand(g.shape(), float_type(g))
    op = g.choice(
        "Softplus", "Softsign", "Selu", "OnesLike", "Reciprocal", "Log1p", "DivNoNan", "MulNoNan", "ClipByValue"
    )
    if op in ("Reciprocal", "Log1p"):
        return g.op(op, g.Exp(x))
    if op.endswith("NoNan"):
        return g.op(op, x, g.Floor(x))
    return g.ClipByValue(x, -0.5, 0.7) if op == "ClipByValue" else g.op(op, x)


@pattern("expand_for_tflite", misses={"diagonal": "repeats a label", "summed alone": "sums over an axis"})
def einsum(g: Sketch) -> str:
    equation = g.choice("abc,cd->abd", "...c,cde->...de", "aecd,abcd->acbe", "ab,cd->dacb", "ab,ab->")
    equation = "aa,ab->b" if g.miss("diagonal") else "ab,bc->c" if g.miss("summed alone") else equation
    sizes = {"a": g.choice(2, None), "b": 3, "c": 4, "d": 2, "e": 5}
    terms = equation.replace("...", "ab").partition("->")[0].split(",")
    return g.Einsum([g.operand([sizes[label] for label in term]) for term in terms], equation=equation)


@pattern("expand_for_tflite")
def form_that_tflite_lacks(g: Sketch) -> str:
    kind, x = g.choice("bias", "conv", "pool", "transposed", "batch norm", "narrow", "l2"), g.operand((2, 3, 5, 3))
    layout = g.choice("NCHW", "NHWC")
    if kind == "bias":
        return g.BiasAdd(x, g.weights([3]), data_format=layout)
    if kind == "conv":
        pads = [0, 0, 0, 0, 1, 2, 0, 1] if layout == "NCHW" else [0, 0, 1, 2, 0, 1, 0, 0]
        attrs = {"strides": [1, 1, 2, 1], "padding": "EXPLICIT", "explicit_paddings": pads, "data_format": layout}
        return g.Conv2D(x, g.weights((2, 2, 3, 4)), **attrs)
    if kind == "pool":
        return g.MaxPoolV2(x, [1, 1, 2, 1], [1, 1, 2, 1], padding="SAME", data_format=layout)
    if kind == "transposed":
        return g.Conv2DBackpropInput([2, 6, 10, 4], g.weights((3, 2, 4, 3)), x, strides=[1, 2, 2, 1], padding="SAME")
    if kind == "batch norm":
        statistics = [g.weights([3], 0.5, 2) for _ in range(4)]
        return g.FusedBatchNormV3(x, *statistics, is_training=g.flag(), data_format=layout)
    if kind == "narrow":
        return g.FakeQuantWithMinMaxArgs(x, min=-1, max=2, narrow_range=True)
    return g.op("lite.L2Normalization", x, form="ADD", epsilon=1e-4)
