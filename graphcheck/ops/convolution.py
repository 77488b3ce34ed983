"""Convolutions. The plain functions take arrays with their channels last, and filters as [*taps, in, out]."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from graphcheck import cores, limits
from graphcheck.ir import Array, Computed, Dims, Shape
from graphcheck.ops.operands import at_least_single, dims_of_rank, outline
from graphcheck.ops.parts import cuts, multiply
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_shapes, merge_size, product
from graphcheck.ops.windows import NHWC, Ints, Layout, Window, lowest

_BLOCK_BYTES = 2**20
_FEWEST_BLOCK_ROWS = 512
"""BLAS repacks the filter for each product, which only pays over enough rows."""
_TAPS_IN_A_BAND = 500_000
_Block = tuple[int | slice, ...]


def convolve(x: Array, filters: Array, window: Window) -> Array:
    """It is grouped if `x` has a multiple of the filters' input channels."""
    depth, outputs = filters.shape[-2:]
    groups = _group_count(x.shape[-1], depth, outputs)
    if depth == 1 and groups > 1:
        return convolve_depthwise(x, filters.reshape(*window.sizes, groups, outputs // groups), window)
    if groups == 1 and window.is_pointwise and x.size:
        limits.check_tensor((*x.shape[:-1], outputs), max(x.itemsize, 4), "its result")
        matrices = np.ascontiguousarray(x).reshape(-1, depth), filters.reshape(depth, outputs)
        products: Array = multiply(*map(at_least_single, matrices))
        return products.reshape(*x.shape[:-1], outputs).astype(x.dtype, copy=False)
    patches, filters = window.patches(at_least_single(x)), at_least_single(filters)
    result = _new_result((*patches.shape[: x.ndim - 1], outputs), patches.dtype)
    taps = math.prod(window.sizes)
    weights = filters.reshape(taps * depth, groups, outputs // groups).swapaxes(0, 1)
    patches = np.moveaxis(patches.reshape(*patches.shape[:-1], groups, depth), -2, 0)

    def fill(block: _Block, product: Callable[..., object] = np.matmul) -> None:
        rows = patches[(slice(None), *block)].reshape(groups, -1, taps * depth)
        product(rows, weights, result[block].reshape(-1, groups, outputs // groups).swapaxes(0, 1))

    # Where the patches are the input itself, there is no copy to keep small.
    whole = patches.flags.c_contiguous or not result.size
    blocks = [()] if whole else list(_blocks(result.shape, taps * x.shape[-1] * patches.itemsize))
    if len(blocks) > 1:
        cores.spread(fill, blocks)
    elif result.size:
        fill((), multiply)
    return result.astype(x.dtype, copy=False)


def convolve_depthwise(x: Array, filters: Array, window: Window) -> Array:
    """The filters are [height, width, channels, multiplier]."""
    merge_size(x.shape[-1], filters.shape[2])
    height, width, channels, multiplier = filters.shape
    limits.check_tensor((x.size, multiplier), x.itemsize)
    patches = window.patches(at_least_single(x.repeat(multiplier, -1) if multiplier != 1 else x))
    weights: Array = at_least_single(filters).reshape(height, width, 1, channels * multiplier)
    result = _new_result((*patches.shape[:3], channels * multiplier), patches.dtype)
    formula, out = "nhwijc,ijwc->nhwc", result
    if window.strides[1] == 1 and result.size:
        # With a filter for every column, a whole row of the image is one inner loop.
        patches = np.moveaxis(patches, 2, 4).reshape(*result.shape[:2], height, width, -1)
        weights = weights.repeat(result.shape[2], 2).reshape(height, width, -1)
        formula, out = "nhijx,ijx->nhx", result.reshape(*result.shape[:2], -1)
    bands = cuts(out.shape[1], patches.size / _TAPS_IN_A_BAND)
    cores.spread(lambda band: np.einsum(formula, patches[:, band], weights, out=out[:, band]), bands)
    return result.astype(x.dtype, copy=False)


def convolve_transposed(y: Array, filters: Array, window: Window, shape: Ints, *, depthwise: bool = False) -> Array:
    """Spreads `y` back over an input of `shape`, whose convolution would have had the shape of `y`."""
    positions = window.output_sizes(shape[1:-1])
    depth, outputs = filters.shape[-2:]
    if depthwise:
        merge_size(shape[-1], depth)
        depth, outputs = 1, depth * outputs
    groups = _group_count(shape[-1], depth, outputs)
    require(y.shape == (shape[0], *positions, outputs), "out_backprop does not have the shape that input_sizes give")
    weights = at_least_single(filters).reshape(*window.sizes, depth, groups, outputs // groups)
    rows = at_least_single(y).reshape(math.prod(y.shape[:-1]), groups, outputs // groups).swapaxes(0, 1)
    limits.check_tensor(shape, rows.itemsize)
    padded = window.pad(np.zeros(shape, rows.dtype))
    for tap in np.ndindex(window.sizes):
        spread = multiply(rows, weights[tap].transpose(1, 2, 0))
        padded[window.under(tap, positions)] += spread.swapaxes(0, 1).reshape(*y.shape[:-1], shape[-1])
    inside = (
        slice(before, before + size) for (before, _), size in zip(window.pads(shape[1:-1]), shape[1:], strict=False)
    )
    return padded[(slice(None), *inside)].astype(y.dtype)


def _group_count(channels: int, depth: int, outputs: int) -> int:
    require(depth > 0 and outputs > 0, "the filter must not be empty")
    require(channels and channels % depth == 0, f"the input has {channels} channels, but the filter takes {depth}")
    groups = channels // depth
    require(outputs % groups == 0, f"{outputs} output channels cannot be shared among {groups} groups")
    return groups


def _new_result(shape: Ints, dtype: np.dtype[Any]) -> Array:
    limits.check_tensor(shape, dtype.itemsize, "its result")
    return np.empty(shape, dtype)


def _blocks(shape: Ints, patch_bytes: int) -> Iterator[_Block]:
    """Indices that cut a result into contiguous parts whose patches, once copied out, stay in the cache."""
    wanted = max(_BLOCK_BYTES // patch_bytes, _FEWEST_BLOCK_ROWS)
    axis = next(axis for axis in range(len(shape) - 1) if math.prod(shape[axis + 1 : -1]) <= wanted)
    parts = math.ceil(math.prod(shape[axis:-1]) / wanted)
    step = math.ceil(shape[axis] / parts)
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def _geometry(filter_dims: Dims, attrs: dict[str, Any]) -> tuple[Layout, Window]:
    lists = (tuple(attrs.get(name, ())) for name in ("dilations", "explicit_paddings"))
    return _window_for(
        tuple(filter_dims), attrs.get("data_format", "NHWC"), attrs["padding"], tuple(attrs["strides"]), *lists
    )


@lru_cache(maxsize=256)
def _window_for(
    filter_dims: Dims, data_format: str, padding: str, strides: Ints, dilations: Ints, explicit: Ints
) -> tuple[Layout, Window]:
    layout = Layout.of(data_format)
    require(len(filter_dims) == layout.spatial + 2, f"the filter must have {layout.spatial + 2} dimensions")
    sizes = [1 if size is None else size for size in filter_dims[:-2]]
    return layout, Window.of(sizes, strides, padding, layout, dilations, explicit)


def _positions(sizes: Dims, filter_dims: Dims, window: Window) -> Dims:
    """SAME padding gives the same count whatever the filter's size."""
    known = [window.padding == "SAME" or taps is not None for taps in filter_dims[:-2]]
    return window.output_dims(tuple(size if sure else None for size, sure in zip(sizes, known, strict=True)))


def conv_shape(x: Static, filters: Static, *others: Static, **attrs: Any) -> Dims:
    """For any op with the attributes of Conv2D or Conv3D."""
    filter_dims = Layout.of(attrs.get("data_format", "NHWC")).dims(filters)
    layout, window = _geometry(filter_dims, attrs)
    batch, sizes, channels = layout.split(layout.dims(x))
    depth, outputs = filter_dims[-2:]
    if channels is not None and depth is not None:
        _group_count(channels, depth, channels if outputs is None else outputs)
    return layout.join(batch, _positions(sizes, filter_dims, window), outputs)


def depthwise_shape(x: Static, filters: Static, *others: Static, **attrs: Any) -> Dims:
    filter_dims = NHWC.dims(filters)
    layout, window = _geometry(filter_dims, attrs)
    batch, sizes, channels = layout.split(layout.dims(x))
    outputs = product([merge_size(channels, filter_dims[2]), filter_dims[3]])
    return layout.join(batch, _positions(sizes, filter_dims, window), outputs)


@op("Conv2D", "Conv3D", shape=conv_shape)
def conv(x: Array, filters: Array, **attrs: Any) -> Array:
    layout, window = _geometry(filters.shape, attrs)
    return layout.from_last(convolve(layout.to_last(x), filters, window))


@op("DepthwiseConv2dNative", shape=depthwise_shape)
def depthwise_conv(x: Array, filters: Array, **attrs: Any) -> Array:
    layout, window = _geometry(filters.shape, attrs)
    require(len(set(window.strides)) == 1, "the strides must be the same for rows and columns")
    return layout.from_last(convolve_depthwise(layout.to_last(x), filters, window))


def _as_one_batch(rank: int, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes of the Conv2D or Conv3D that a Conv is, once its batch axes are merged."""
    require(rank in (4, 5), "only two and three spatial axes are supported")
    axes = "DHW"[5 - rank :]
    return {**attrs, "data_format": f"NC{axes}" if attrs["data_format"] == "CHANNELS_FIRST" else f"N{axes}C"}


def _general_conv_shape(x: Static, filters: Static, **attrs: Any) -> Shape:
    batch, rest = x.dims[: attrs["batch_dims"]], x.dims[attrs["batch_dims"] :]
    return batch + conv_shape(Static(shape=(None, *rest)), filters, **_as_one_batch(filters.rank, attrs))[1:]


@op("Conv", shape=_general_conv_shape)
def general_conv(x: Array, filters: Array, **attrs: Any) -> Array:
    batch, rest = x.shape[: attrs["batch_dims"]], x.shape[attrs["batch_dims"] :]
    result = conv(x.reshape(math.prod(batch), *rest), filters, **_as_one_batch(filters.ndim, attrs))
    return result.reshape(batch + result.shape[1:])


def _transposed_dims(sizes: Dims, filter_dims: Dims, y_dims: Dims, layout: Layout) -> Dims:
    """`input_sizes` may hold only the height and width."""
    batch = layout.split(y_dims, "out_backprop")[0]
    if len(sizes) == layout.spatial == 2:
        return layout.join(batch, sizes, filter_dims[-2])
    stated_batch, spatial, channels = layout.split(sizes, "input_sizes")
    return layout.join(merge_size(batch, stated_batch), spatial, channels)


def _transposed_shape(sizes: Static, filters: Static, y: Static, **attrs: Any) -> Shape:
    layout = Layout.of(attrs["data_format"])
    stated = layout.dims(Static()) if sizes.size is None else sizes.ints
    dims = _transposed_dims(stated, layout.dims(filters), layout.dims(y), layout)
    if None not in layout.dims(filters):
        window = _geometry(filters.dims, attrs)[1]
        merge_shapes(window.output_dims(layout.split(dims)[1]), layout.split(layout.dims(y))[1])
    return dims


def _transposed(sizes: Array, filters: Array, y: Array, attrs: dict[str, Any], *, depthwise: bool) -> Array:
    require(sizes.ndim == 1 and (sizes >= 0).all(), "input_sizes must be a vector of sizes")
    layout, window = _geometry(filters.shape, attrs)
    batch, spatial, channels = layout.split(_transposed_dims(tuple(sizes.tolist()), filters.shape, y.shape, layout))
    shape = tuple(size or 0 for size in (batch, *spatial, channels))
    return layout.from_last(convolve_transposed(layout.to_last(y), filters, window, shape, depthwise=depthwise))


@op("Conv2DBackpropInput", "Conv3DBackpropInputV2", shape=_transposed_shape, traits={GROWS})
def conv_backprop_input(sizes: Array, filters: Array, y: Array, **attrs: Any) -> Array:
    return _transposed(sizes, filters, y, attrs, depthwise=False)


@op("DepthwiseConv2dNativeBackpropInput", shape=_transposed_shape, traits={GROWS})
def depthwise_conv_backprop_input(sizes: Array, filters: Array, y: Array, **attrs: Any) -> Array:
    return _transposed(sizes, filters, y, attrs, depthwise=True)


def _dilation_shape(x: Static, filters: Static, *, strides: Ints, rates: Ints, padding: str) -> Shape:
    taps = Static(shape=(*dims_of_rank(filters, 3, "the filter"), 1))
    return depthwise_shape(x, taps, strides=strides, dilations=rates, padding=padding)


@op("Dilation2D", shape=_dilation_shape)
def dilation_2d(x: Array, filters: Array, *, strides: Ints, rates: Ints, padding: str) -> Computed:
    """Greyscale dilation: the largest sum of an element and the tap over it."""
    _dilation_shape(outline(x), outline(filters), strides=strides, rates=rates, padding=padding)
    window = Window.of(filters.shape[:2], strides, padding, NHWC, rates)
    patches, inside = window.patches(x), window.patches(np.ones((1, *x.shape[1:3], 1), bool))
    result = np.full((*patches.shape[:3], x.shape[3]), lowest(x.dtype), x.dtype)
    for row, column in np.ndindex(window.sizes):
        sums = patches[..., row, column, :] + filters[row, column]
        np.fmax(result, sums, out=result, where=inside[..., row, column, :])
    return result


def _patches_shape(x: Static, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()) -> Shape:
    window = _patch_window(ksizes, strides, padding, rates)
    layout = Layout(len(window.sizes))
    batch, sizes, channels = layout.split(layout.dims(x))
    return (batch, *window.output_dims(sizes), product([*window.sizes, channels]))


def _patch_window(ksizes: Ints, strides: Ints, padding: str, rates: Ints) -> Window:
    layout = Layout(2 if rates else 3)
    return Window.of(layout.spatial_part(ksizes, "ksizes", 1), strides, padding, layout, rates)


@op("ExtractImagePatches", "ExtractVolumePatches", shape=_patches_shape, traits={GROWS})
def extract_patches(x: Array, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()) -> Array:
    patches = _patch_window(ksizes, strides, padding, rates).patches(x)
    return patches.reshape(*patches.shape[: x.ndim - 1], math.prod(patches.shape[x.ndim - 1 :])).copy()
