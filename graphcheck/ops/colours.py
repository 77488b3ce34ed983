"""Colour spaces and adjustments. Hue, saturation and value are all in [0, 1] for colours that are."""

import numpy as np

from graphcheck.ir import Array, Computed, Shape
from graphcheck.ops.operands import dims_of_least_rank, outline, rounding_once, scalar_of
from graphcheck.ops.registry import op
from graphcheck.ops.static import Static, merge_size, same_as_input


def _colour_shape(x: Static, *others: Static) -> Shape:
    *rest, channels = dims_of_least_rank(x, 3 if others else 1)
    return (*rest, merge_size(channels, 3))


def _hue_and_range(rgb: Array) -> tuple[Computed, Computed, Computed]:
    """The hue, the largest component, and how far the smallest is below it."""
    red, green, blue = np.moveaxis(rgb, -1, 0)
    value = rgb.max(-1)
    spread = value - rgb.min(-1)
    sixths = np.select(
        [red == value, green == value], [(green - blue) / spread, (blue - red) / spread + 2], (red - green) / spread + 4
    )
    hue = np.where(spread > 0, sixths / 6, 0)
    return np.where(hue < 0, hue + 1, hue), value, spread


def _from_hue_and_range(hue: Array, value: Array, spread: Array) -> Computed:
    sixths = hue * 6
    shares = np.stack([abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)], -1).clip(0, 1)
    return value[..., None] - spread[..., None] * (1 - shares)


@op("RGBToHSV", shape=_colour_shape)
@rounding_once
def rgb_to_hsv(rgb: Array) -> Array:
    _colour_shape(outline(rgb))
    hue, value, spread = _hue_and_range(rgb)
    return np.stack([hue, np.where(value > 0, spread / value, 0), value], -1)


@op("HSVToRGB", shape=_colour_shape)
@rounding_once
def hsv_to_rgb(hsv: Array) -> Computed:
    _colour_shape(outline(hsv))
    return _from_hue_and_range(hsv[..., 0], hsv[..., 2], hsv[..., 1] * hsv[..., 2])


@op("AdjustHue", shape=_colour_shape)
@rounding_once
def adjust_hue(rgb: Array, delta: Array) -> Computed:
    _colour_shape(outline(rgb), outline(delta))
    hue, value, spread = _hue_and_range(rgb)
    return _from_hue_and_range((hue + scalar_of(delta, "delta")) % 1, value, spread)


@op("AdjustSaturation", shape=_colour_shape)
@rounding_once
def adjust_saturation(rgb: Array, scale: Array) -> Computed:
    _colour_shape(outline(rgb), outline(scale))
    hsv = rgb_to_hsv(rgb)
    hsv[..., 1] = (hsv[..., 1] * scalar_of(scale, "the scale")).clip(0, 1)
    return hsv_to_rgb(hsv)


@op("AdjustContrastv2", shape=same_as_input)
@rounding_once
def adjust_contrast(images: Array, factor: Array) -> Computed:
    *_, height, width, _ = dims_of_least_rank(outline(images), 3)
    mean = (images.sum((-3, -2), np.float64, keepdims=True) / ((height or 0) * (width or 0))).astype(images.dtype)
    return (images - mean) * scalar_of(factor, "the factor") + mean
