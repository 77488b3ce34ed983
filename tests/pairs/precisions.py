"""Lays out a program's blocks at a precision, as a quantizer would, with the faults that a quantizer can have."""

from dataclasses import replace

import numpy as np

from tests.pairs.form import Grid, Program, apply, const, copied, evaluate, inlined, rebuilt
from tests.pairs.recipes import STATIC, TFLITE

_PRODUCTS = ("dense", "conv", "matmul")
_THROUGHOUT = (*_PRODUCTS, "add", "sub", "mul", "relu", "tanh", "sigmoid", "softmax", "leaky_relu", "layer_norm")
_TFLITE_GRIDS = {"tanh": Grid(1 / 128, 0), "sigmoid": Grid(1 / 256, -128), "softmax": Grid(1 / 256, -128)}
_MASKED_BELOW = -5e3
_LOWEST_HALF_MASK = -6e4


def calibrate(program, batches):
    """The lowest and highest that each float value gets, in any trip of any loop."""
    ranges, variable = {}, {}

    def watch(value, array):
        if value.dtype == np.float32 and value.op != "const" and array.size:
            low, high = ranges.get(value, (0, 0))
            ranges[value] = min(low, array.min()), max(high, array.max())

    for feeds in batches:
        evaluate(program, list(feeds.values()), variable, watch)
    return ranges


def _stored(side, weights, precision):
    if precision == "half_weights":
        return apply("stored", codes=weights.astype(np.float16), scale=None, bits=16)
    bits = 4 if precision == "int4_weights" else 8
    per_channel = precision in ("int8_per_channel", "int4_weights") or (precision in STATIC and side.recipe.seed % 2)
    highest = 2 ** (bits - 1) - 1
    largest = np.abs(weights).max(tuple(range(weights.ndim - bool(per_channel))), keepdims=True)
    scale = np.where(largest > 0, largest, largest.max() or 1) / highest * highest ** side.wrong("coarse_weights")
    codes = np.rint(weights / scale).astype(np.int8)
    if per_channel and side.wrong("rolled_scales"):
        scale = np.roll(scale, 1)
    return apply("stored", codes=codes, scale=scale, bits=bits)


def _with_stored_weights(side, value, operands, precision):
    if value.op not in ("dense", "conv"):
        return copied(value, operands)
    x, weights, *bias = operands
    return copied(value, [x, _stored(side, weights["array"], precision), *bias], hybrid=precision == "dynamic_range")


def _in_half(body, x):
    def change(value, operands):
        if value.op != "const":
            return copied(value, operands)
        array = value["array"]
        return const(np.where(np.isinf(array), array, np.maximum(array, _LOWEST_HALF_MASK)), np.float16)

    return apply("cast", rebuilt(body, change, [apply("cast", x, to=np.float16)])["result"], to=np.float32)


def _quantizer(side, original, x, ranges):
    """`x` on the grid that calibration gives for `original`. Masks and statistics stay float, as users keep them."""
    if x.op == "requantize" or original not in ranges or ranges[original][0] < _MASKED_BELOW or x.width == 1:
        return x
    if side.format == TFLITE and x.op in _TFLITE_GRIDS:
        return apply("requantize", x, write=_TFLITE_GRIDS[x.op], read=_TFLITE_GRIDS[x.op])
    stretch = 250 ** side.wrong("coarse_steps")
    # Without data, a narrow range on an input only says that the model is meant for narrower inputs.
    if side.recipe.with_data or original.op in _PRODUCTS:
        stretch /= 30 ** side.wrong("narrow_range")
    write = read = Grid.over(*(end * stretch for end in ranges[original]))
    fake = side.recipe.precision == "fake_quant"
    # A FakeQuant, like a TFLite tensor, has only one grid for both sides.
    if side.format != TFLITE and not fake:
        shift = int(np.ceil(60 * side.wrong("read_zero_point")))
        read = Grid(write.scale * (1 + side.wrong("read_scale")), write.zero + (shift if write.zero < 0 else -shift))
    return apply("requantize", x, write=write, read=read, fake=fake)


def _in_codes(side, body, x, ranges):
    precision = side.recipe.precision
    rounded = _THROUGHOUT if precision == "static_throughout" else _PRODUCTS
    quantized = {}

    def on_grid(original, made):
        if original not in quantized:
            quantized[original] = _quantizer(side, original, made, ranges)
        return quantized[original]

    def change(value, operands):
        if value.op in _PRODUCTS:
            operands = [on_grid(*each) for each in zip(value.operands, operands, strict=True)]
        made = _with_stored_weights(side, value, operands, precision)
        # The 1 + exp(-x) of a sigmoid that was written out spans more than 8 bits can hold.
        too_wide = any(each.op == "exp" for each in value.operands)
        return on_grid(value, made) if value.op in rounded and not too_wide else made

    return rebuilt(body, change, [x])["result"]


def laid_out(side, program, batches):
    """`program` with no `block` left. Those of AFTER are at the recipe's precision, calibrated on `batches`."""
    precision = side.recipe.precision if side.name == "after" else "float"
    ranges = calibrate(program, batches) if precision in STATIC else {}

    def lay_out(body, x):
        if precision == "float":
            return inlined(body, x)
        if precision == "half_compute":
            return _in_half(body, x)
        if precision in STATIC:
            return _in_codes(side, body, x, ranges)
        return rebuilt(body, lambda *each: _with_stored_weights(side, *each, precision), [x])["result"]

    def change(value, operands):
        if value.op == "block":
            return lay_out(value["body"], *operands)
        bodies = {name: convert(each) for name, each in value.attrs.items() if isinstance(each, Program)}
        return copied(value, operands, **bodies)

    def convert(program):
        return replace(program, outputs=rebuilt(program, change))

    return convert(program)
