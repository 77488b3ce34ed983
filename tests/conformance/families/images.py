"""Resizing, cropping, colours and non-max suppression."""

import numpy as np

from graphcheck.ir import DType
from tests.conformance.cases import case, close
from tests.conformance.draft import REAL

KERNELS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")


def picture(d, op):
    return d.tensor((d.integer(1, 2), *d.integers(1, 7, 2), d.integer(1, 3)), d.dtype_for(op, REAL), -99, 99)


def new_size(d):
    return d.indices([0, 2] if d.rarely() and d.rarely() else d.integers(1, 11, 2), [DType.int32])


@case("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea", rule=close(32), weight=3)
def resize(d, op):
    modes = {"align_corners": d.flag()} | ({} if op == "ResizeArea" else {"half_pixel_centers": d.flag()})
    return d.op(op, picture(d, op), new_size(d), **modes)


@case("ScaleAndTranslate", rule=close(128), weight=3)
def scale_and_translate(d, op):
    scale, shift = d.array((2,), low=0.3, high=3), d.array((2,), low=-1, high=1) * d.flag()
    return d.op(op, picture(d, op), new_size(d), scale, shift, kernel_type=d.choice(*KERNELS), antialias=d.flag())


@case("CropAndResize", rule=close(32), weight=2)
def crop_and_resize(d, op):
    count = d.integer(0, 3)
    boxes = d.array((count, 4), low=-0.2, high=1.2) if d.flag() else d.rng.integers(0, 5, (count, 4)) / 4
    attrs = {"method": d.choice("bilinear", "nearest"), "extrapolation_value": d.choice(0.0, -7.0)}
    owners = d.feed(d.integers(0, 2 * d.rarely(), count), DType.int32)
    return d.op(op, picture(d, op), d.feed(boxes, DType.float32), owners, new_size(d), **attrs)


@case("RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation", "AdjustContrastv2", rule=close(32))
def colour(d, op):
    dtype, shape = d.dtype_for(op), (*d.shape(2, 3), 3 + d.rarely())
    pixels = d.array(shape, dtype, 0, 1) if d.flag() else d.rng.integers(0, 3, shape) / 2
    amount = {"AdjustHue": [d.choice(0.0, 0.3, -0.9)], "RGBToHSV": [], "HSVToRGB": []}.get(
        op, [d.choice(0.0, 0.5, 3.0)]
    )
    return d.op(op, d.feed(pixels, dtype), *amount)


def boxes_on_a_grid(d, *shape):
    """So that some are empty, flipped or the same."""
    return d.feed(d.rng.integers(-1, 5, (*shape, 4)) / 3.5, DType.float32)


@case(*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5", "WithOverlaps")), weight=2)
def suppression(d, op):
    count, version = d.integer(0, 12), op.removeprefix("NonMaxSuppression")
    boxes = d.tensor((count, count), low=0, high=1) if version == "WithOverlaps" else boxes_on_a_grid(d, count)
    sigma = d.choice(0.0, 0.5) if version == "V5" else 0
    scores = d.tensor((count,), low=0, high=1) if sigma else d.feed(d.rng.integers(-1, 6, count) / 4, DType.float32)
    settings = [d.choice(0.31, 0.0, 0.62, 1.0, 1.5), d.choice(-np.inf, 0.25), sigma]
    attrs = {"pad_to_max_output_size": d.flag()} if version in ("V4", "V5") else {}
    if not version:
        attrs["iou_threshold"] = settings[0]
    taken = {"": 0, "V2": 1, "V5": 3}.get(version, 2)
    return d.op(op, boxes, scores, d.integer(0, 9), *settings[:taken], **attrs)


@case("CombinedNonMaxSuppression", weight=2)
def combined_suppression(d, op):
    batch, count, classes = d.integer(1, 2), d.integer(1, 8), d.integer(1, 3)
    boxes = boxes_on_a_grid(d, batch, count, d.choice(1, classes))
    settings = [d.integer(1, 4), d.integer(1, 9), d.choice(0.31, 0.62), d.choice(-np.inf, 0.4)]
    scores = d.tensor((batch, count, classes), low=0, high=1)
    return d.op(op, boxes, scores, *settings, pad_per_class=d.flag(), clip_boxes=d.flag())
