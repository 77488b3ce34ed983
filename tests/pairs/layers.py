"""Products and activations, each with its sound rewrites and its faults."""

import math

import numpy as np

from tests.pairs.form import apply, const

_FLAT_ON_THE_LEFT = ("relu", "relu6", "tanh", "sigmoid", "elu", "swish")
_MISTAKEN_FOR = {
    "relu": "swish",
    "relu6": "elu",
    "tanh": "sigmoid",
    "sigmoid": "tanh",
    "elu": "relu",
    "swish": "relu",
    "leaky_relu": "relu",
}


def mask_over(width, depth):
    """Rules out the last quarter of the channels."""
    return np.where(np.arange(width) < width - width // 4, 0, depth).astype(np.float32)


def _spoiled(side, weights, bias):
    weights, bias = weights * (1 + side.wrong("gain")), bias * (1 - side.wrong("lost_bias"))
    bias += side.wrong("shifted_bias")
    weights[..., 1] *= 1 + 3 * side.wrong("channel_gain")
    weights.flat[2] += 10 * weights.std() * side.wrong("one_weight")
    weights[..., : math.ceil(side.wrong("dead_channels") * len(bias) / 2)] = 0
    if side.wrong("swapped_channels"):
        weights[..., [0, 1]] = weights[..., [1, 0]]
    if side.wrong("rolled_bias"):
        bias = np.roll(bias, 1)
    if weights.shape[-1] == weights.shape[-2] and side.wrong("transposed"):
        weights = weights.swapaxes(-1, -2)
    if weights.ndim == 4 and len(weights) > 1 and side.wrong("flipped_kernel"):
        weights = weights[::-1, ::-1]
    return weights, bias


def linear(side, x, width, *, window=(), mask=0):
    """A dense layer or, given a window, a convolution. `mask` is added to its bias."""
    op = "conv" if window else "dense"
    form = side.random.choice(["merged", "folded", "split_outputs", "split_inputs", "moved_factor"])
    strength = side.random.choice([0.6, 1, 1, 1.5]) / math.sqrt(x.width * math.prod(window))
    weights = side.normal(*window, x.width, width) * np.exp(side.normal(width) / 4) * strength
    bias = side.normal(width) * side.random.choice([0.1, 0.4])

    def product(x, weights, bias):
        weights, bias = _spoiled(side, weights, bias)
        return apply(op, x, weights, bias + mask)

    if form == "merged":
        second = side.normal(width, width) / math.sqrt(width)
        if side.restructured:
            return product(x, weights @ second, bias)
        second, bias = _spoiled(side, second, bias)
        return apply("dense", apply(op, x, weights), second, bias + mask)
    if form == "folded":
        factor, shift = np.exp(side.normal(width) / 3), side.normal(width) / 4
        if side.restructured:
            return product(x, weights * factor, bias * factor + shift)
        return product(x, weights, bias) * factor + shift
    if not side.restructured:
        return product(x, weights, bias)
    if form == "moved_factor":
        return product(x * 0.3, weights / 0.3, bias)
    weights, bias = _spoiled(side, weights, bias)
    bias = bias + mask
    if form == "split_outputs":
        parts = slice(width // 2), slice(width // 2, None)
        return apply("concat", *(apply(op, x, weights[..., part], bias[part]) for part in parts))
    half = x.width // 2
    first, rest = apply("channels", x, start=0, stop=half), apply("channels", x, start=half, stop=x.width)
    return apply(op, first, weights[..., :half, :]) + apply(op, rest, weights[..., half:, :], bias)


def sigmoid(x, written_out):
    return const(1) / (apply("exp", x * -1) + 1) if written_out else apply("sigmoid", x)


def softmax(x, written_out):
    if not written_out:
        return apply("softmax", x)
    last = {"axes": (x.rank - 1,), "keep": True}
    powers = apply("exp", x - apply("max", x, **last))
    return powers / apply("sum", powers, **last)


def activate(side, x):
    masked = side.recipe.surrounding == "inner_mask"
    name = side.random.choice(_FLAT_ON_THE_LEFT if masked else list(_MISTAKEN_FOR))
    written_out, slope = side.rewrites(), side.random.choice([0.01, 0.1, 0.2])
    if masked:
        x += mask_over(x.width, -1e9 * (not side.wrong("lost_mask")))
    if side.wrong("wrong_activation"):
        name = _MISTAKEN_FOR[name]
    match name:
        case "relu":
            y = apply("maximum", x, 0) if written_out else apply("relu", x)
        case "relu6":
            y = apply("relu", apply("minimum", x, 6)) if written_out else apply("minimum", apply("relu", x), 6)
        case "tanh":
            y = apply("sigmoid", x * 2) * 2 - 1 if written_out else apply("tanh", x)
        case "sigmoid":
            y = sigmoid(x, written_out) * 4 - 2
        case "elu":
            y = apply("relu", x) + (apply("exp", apply("minimum", x, 0)) - 1) if written_out else apply("elu", x)
        case "swish":
            y = x * sigmoid(x, written_out)
        case "leaky_relu":
            slope += 0.75 * side.wrong("wrong_slope")
            y = apply("maximum", x, x * slope) if written_out else apply("leaky_relu", x, slope=slope)
    # Capped no higher than ordinary values reach, so that the fault does not hang on a rare outlier.
    cap = side.wrong("capped_activation")
    return apply("minimum", y, 1.5 - 1.3 * cap) if cap else y
