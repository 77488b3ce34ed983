"""What each op of the neutral form means, in NumPy. Images are NHWC, and channels are always the last axis."""

import numpy as np


def _dense(x, weights, bias=0, *, hybrid=False):
    return x @ weights + bias


def _conv(x, kernel, bias=0, *, hybrid=False):
    reach, (height, width) = len(kernel) // 2, x.shape[1:3]
    padded = np.zeros((len(x), height + 2 * reach, width + 2 * reach, x.shape[3]), x.dtype)
    padded[:, reach : reach + height, reach : reach + width] = x
    return sum(padded[:, i : i + height, j : j + width] @ kernel[i, j] for i, j in np.ndindex(kernel.shape[:2])) + bias


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _layer_norm(x, gain, bias, *, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon) * gain + bias


def _requantize(x, *, write, read, fake=False):
    codes = np.clip(np.rint(x / write.scale) + write.zero, -128, 127)
    return (codes - read.zero) * read.scale


KERNELS = {
    "const": lambda *, array: array,
    "stored": lambda *, codes, scale, bits: codes.astype(np.float32) * (1 if scale is None else scale),
    "requantize": _requantize,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "greater": np.greater,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "round": np.rint,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "leaky_relu": lambda x, *, slope: np.where(x > 0, x, x * slope),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "dense": _dense,
    "conv": _conv,
    "matmul": lambda a, b, *, transposed: a @ (b.swapaxes(-1, -2) if transposed else b),
    "mean": lambda x, *, axes, keep: x.mean(axes, keepdims=keep),
    "max": lambda x, *, axes, keep: x.max(axes, keepdims=keep),
    "sum": lambda x, *, axes, keep: x.sum(axes, keepdims=keep),
    "concat": lambda *parts: np.concatenate(parts, -1),
    "channels": lambda x, *, start, stop: x[..., start:stop],
    "cast": lambda x, *, to: x.astype(to),
    "argmax": lambda x: x.argmax(-1),
    "argmin": lambda x: x.argmin(-1),
    "top_ids": lambda x, *, k: np.argsort(-x, -1, kind="stable")[..., :k].astype(np.int32),
    "lookup": lambda table, ids: table[ids],
    "positions": np.argwhere,
    "at_positions": lambda x, positions: x[tuple(positions.T)],
}
