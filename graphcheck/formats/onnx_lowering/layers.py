"""Lowerings of convolution, pooling and normalization. ONNX has their channels first."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from graphcheck.formats.onnx_lowering.builder import RULES, Builder, Declined, Value, inverse, lowers, only_if
from graphcheck.ir import Dims, DType
from graphcheck.ops.static import Unknown
from graphcheck.ops.windows import Layout, Pads, Window


def channels_first(b: Builder, x: Value, data_format: str, layer: Callable[[Value], Value]) -> Value:
    """The transposes around the layer cancel against those of its neighbours."""
    layout = Layout.of(data_format)
    order = (
        (0, *range(1, layout.spatial + 2))
        if layout.channels_first
        else (0, layout.spatial + 1, *range(1, layout.spatial + 1))
    )
    return b.transpose(layer(b.transpose(x, order)), inverse(order))


def _known(dims: Dims) -> list[int]:
    if None in dims:
        raise Unknown
    return [size or 0 for size in dims]


def _flat(pads: Pads) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pads]


def geometry_of(window: Window, sizes: Dims) -> dict[str, Any]:
    attrs = {"kernel_shape": window.sizes, "strides": window.strides}
    axes = list(zip(sizes, window.spans, window.strides, strict=True))
    if window.padding != "SAME" or all(size is not None or 1 in (span, stride) for size, span, stride in axes):
        return {**attrs, "pads": _flat(window.pads([size or 1 for size in sizes]))}
    # Otherwise ONNX Runtime's own SAME padding can come out negative.
    only_if(
        window.spans == window.sizes and all(span >= stride for _, span, stride in axes), "its padding is not fixed"
    )
    return {**attrs, "auto_pad": "SAME_UPPER"}


def _filter_window(filters: Value, attrs: dict[str, Any]) -> Window:
    layout, explicit = Layout.of(attrs["data_format"]), attrs.get("explicit_paddings", ())
    return Window.of(
        _known(filters.dims[:-2]), attrs["strides"], attrs["padding"], layout, attrs["dilations"], explicit
    )


def _onnx_filters(b: Builder, filters: Value) -> Value:
    *taps, inputs, outputs = range(filters.rank)
    return b.transpose(filters, (outputs, inputs, *taps))


def _convolve(b: Builder, x: Value, filters: Value, attrs: dict[str, Any], groups: int | None) -> Value:
    window = _filter_window(filters, attrs)

    def layer(stored: Value) -> Value:
        channels, (depth,) = stored.dims[1], _known(filters.dims[-2:-1])
        count = groups or (channels or depth) // depth
        geometry = geometry_of(window, stored.dims[2:])
        return b.Conv(stored, _onnx_filters(b, filters), group=count, dilations=window.dilations, **geometry)

    result = channels_first(b, x, attrs["data_format"], layer)
    plain = window.padding == "VALID" and {*window.strides, *window.dilations} == {1}
    if x.tiles and plain and attrs["data_format"].endswith("C") and len(x.tiles[1]) == len(window.sizes):
        whole, blocks = x.tiles
        dilated = _convolve(b, whole, filters, {**attrs, "dilations": (1, *blocks, 1)}, groups)
        return replace(result, tiles=(dilated, blocks))
    return result


@lowers("Conv2D", "Conv3D")
def convolution(b: Builder, x: Value, filters: Value, **attrs: Any) -> Value:
    return _convolve(b, x, filters, attrs, groups=None)


@lowers("DepthwiseConv2dNative")
def depthwise_convolution(b: Builder, x: Value, filters: Value, **attrs: Any) -> Value:
    height, width, channels, multiplier = _known(filters.dims)
    return _convolve(b, x, b.reshape(filters, (height, width, 1, channels * multiplier)), attrs, groups=channels)


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed_convolution(b: Builder, sizes: Value, filters: Value, y: Value, **attrs: Any) -> Value:
    window, layout = _filter_window(filters, attrs), Layout.of(attrs["data_format"])
    _, positions, channel_position = layout.split(range(len(sizes.ints)), "input_sizes")
    (depth,), wanted = _known(filters.dims[-2:-1]), tuple(sizes.ints[position] for position in positions)
    groups = (sizes.ints[channel_position] or depth) // depth
    only_if(groups == 1, "it is grouped")

    def spread(stored: Value, **padding: Any) -> Value:
        weights = _onnx_filters(b, filters)
        return b.ConvTranspose(stored, weights, strides=window.strides, dilations=window.dilations, **padding)

    def with_fixed_sizes(stored: Value) -> Value:
        known = _known(wanted)
        axes = zip(window.output_sizes(known), window.strides, window.spans, window.pads(known), known, strict=True)
        ends = [(before, (n - 1) * stride + span - before - size) for n, stride, span, (before, _), size in axes]
        pads = _flat(tuple((before, max(after, 0)) for before, after in ends))
        return spread(stored, pads=pads, output_padding=[max(-after, 0) for _, after in ends])

    def cropped(stored: Value) -> Value:
        """As much as any size could need, cut to the one that is asked for."""
        spare = [stride - 1 for stride in window.strides]
        whole, size = spread(stored, output_padding=spare), b.Gather(b.indices(sizes), list(positions))
        if window.padding == "SAME":
            before = b.Div(b.Max(b.Sub(b.Sub(b.Shape(whole, start=2), spare), size), 0), 2)
        else:
            before = b.ints(before for before, _ in window.pads(window.spans))
        return b.Slice(whole, before, b.Add(before, size), list(range(2, 2 + layout.spatial)))

    return channels_first(b, y, attrs["data_format"], cropped if None in wanted else with_fixed_sizes)


def _pool(b: Builder, op: str, x: Value, attrs: dict[str, Any]) -> Value:
    layout = Layout.of(attrs["data_format"])
    sizes = layout.spatial_part(attrs["ksize"], "ksize", 1)
    window = Window.of(sizes, attrs["strides"], attrs["padding"], layout, (), attrs.get("explicit_paddings", ()))
    return channels_first(
        b, x, attrs["data_format"], lambda stored: b.op(op, stored, **geometry_of(window, stored.dims[2:]))
    )


@lowers("MaxPool", "MaxPool3D")
def max_pool(b: Builder, x: Value, **attrs: Any) -> Value:
    return _pool(b, "MaxPool", x, attrs)


@lowers("MaxPoolV2")
def max_pool_v2(b: Builder, x: Value, ksize: Value, strides: Value, **attrs: Any) -> Value:
    return _pool(b, "MaxPool", x, {**attrs, "ksize": ksize.const.tolist(), "strides": strides.const.tolist()})


@lowers("AvgPool", "AvgPool3D")
def average_pool(b: Builder, x: Value, **attrs: Any) -> Value:
    return _pool(b, "AveragePool", x, attrs)


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    b: Builder, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, **attrs: Any
) -> list[Value]:
    def layer(stored: Value) -> Value:
        wide, moments = b.cast(stored, scale.type), [mean, variance]
        if attrs["is_training"]:
            axes = [0, *range(2, stored.rank)]
            centre = b.ReduceMean(wide, axes)
            deviation = b.Sub(wide, centre)
            moments = [b.Squeeze(centre, axes), b.ReduceMean(b.Mul(deviation, deviation), axes, keepdims=0)]
        return b.cast(b.BatchNormalization(wide, scale, offset, *moments, epsilon=attrs["epsilon"]), x.type)

    result = channels_first(b, x, attrs["data_format"], layer)
    return [result] if attrs["is_training"] else [result, mean, variance, mean, variance, b.const(0, scale.type)]


@lowers("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: Builder, x: Value, mean: Value, variance: Value, beta: Value, gamma: Value, **attrs: Any
) -> Value:
    scale = gamma if attrs["scale_after_normalization"] else b.const([1] * _known(mean.dims)[0], x.type)
    epsilon = attrs["variance_epsilon"]
    return batch_norm(b, x, scale, beta, mean, variance, epsilon=epsilon, data_format="NHWC", is_training=False)[0]


@lowers("LRN")
def local_response_norm(b: Builder, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    """Not ONNX's LRN, whose running sum loses small channels that follow large ones."""
    size = 2 * depth_radius + 1
    rows = b.reshape(b.cast(b.Mul(x, x), DType.float32), b.Concat([-1, 1], b.Shape(x, start=-1), axis=0))
    energy = b.Conv(rows, b.const([[[alpha] * size]], DType.float32), pads=[depth_radius] * 2)
    return b.Mul(x, b.cast(b.reshape(b.Pow(b.Add(energy, bias), -beta), b.Shape(x)), x.type))


def _fused_tail(b: Builder, x: Value, arguments: tuple[Value, ...], attrs: dict[str, Any]) -> Value:
    left, data_format = list(arguments), attrs.get("data_format", "NHWC")
    for op in attrs["fused_ops"]:
        if op == "FusedBatchNorm":
            x = batch_norm(b, x, *left[:4], epsilon=attrs["epsilon"], data_format=data_format, is_training=False)[0]
        elif op in ("BiasAdd", "Add", "Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid"):
            operands = [left.pop(0)] if op.endswith("Add") else []
            options = RULES[op].select({"data_format": data_format, "alpha": attrs.get("leakyrelu_alpha")})
            x = RULES[op].function(b, x, *operands, **options)
        else:
            raise Declined(f"the fused {op} has no lowering")
    return x


@lowers("_FusedConv2D")
def fused_convolution(b: Builder, x: Value, filters: Value, *arguments: Value, **attrs: Any) -> Value:
    return _fused_tail(b, convolution(b, x, filters, **attrs), arguments, attrs)


@lowers("_FusedDepthwiseConv2dNative")
def fused_depthwise_convolution(b: Builder, x: Value, filters: Value, *arguments: Value, **attrs: Any) -> Value:
    return _fused_tail(b, depthwise_convolution(b, x, filters, **attrs), arguments, attrs)


@lowers("_FusedMatMul")
def fused_matmul(b: Builder, x: Value, y: Value, *arguments: Value, **attrs: Any) -> Value:
    product = RULES["MatMul"].function(b, x, y, **RULES["MatMul"].select(attrs))
    return _fused_tail(b, product.shaped([None, None]), arguments, attrs)
