"""What a normal form comes to on concrete inputs, in plain NumPy and double precision."""

import itertools
import math
from functools import reduce

import numpy as np

from graphcheck.proof.sizes import Free


class Opaque(Exception):
    """The normal form has a term of which nothing is known, so some op was not read by a rule."""


def size_at(size, known):
    """`known` has the free sizes by their names."""

    def product(powers):
        return math.prod(factor(*each[:2]) ** power for each, power in powers)

    def factor(kind, of):
        match kind:
            case "sum":
                return sum(times * product(powers) for powers, times in of)
            case "quotient":
                return size_at(of[0], known) // of[1]
            case "broadcast":
                return np.broadcast_shapes(*((size_at(each, known),) for each in of))[0]
        if of not in known:
            raise Opaque(of)
        return known[of]

    return size.times * product(size.powers) if isinstance(size, Free) else size


def places_at(index_map, known):
    """For each index, its place in the flat tensor."""
    pieces = [[size_at(each, known) for each in piece] for piece in index_map.pieces]
    shape = [math.prod(size_at(length, known) for length, _ in axis) for axis in index_map.axes]
    steps = (np.arange(length) * stride for length, stride in pieces)
    return reduce(np.add.outer, steps, np.array(size_at(index_map.start, known))).reshape(shape)


def _log_softmax(rows):
    lowered = rows - rows.max(1, keepdims=True, initial=-np.inf)
    return lowered - np.log(np.exp(lowered).sum(1, keepdims=True))


_PLAIN = {
    "form": lambda x: x,
    "widen": lambda x: x,
    "add": np.add,
    "multiply": lambda *factors: reduce(np.multiply, factors),
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "power": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "select": np.where,
    "tanh": np.tanh,
    "exp": np.exp,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, [float]),
    "matmul": np.matmul,
    "sum": lambda rows: rows.sum(1),
    "mean": lambda rows: rows.mean(1),
    "product": lambda rows: rows.prod(1),
    "max": lambda rows: rows.max(1),
    "min": lambda rows: rows.min(1),
    "softmax": lambda rows: np.exp(_log_softmax(rows)),
    "log_softmax": _log_softmax,
}


def _under_each_tap(x, window, pads=(), fill=0.0):
    """An image for each tap of the window, stacked."""
    taps, strides, dilations, is_same = window
    spans = [(each - 1) * dilation + 1 for each, dilation in zip(taps, dilations, strict=True)]
    if is_same:
        axes = zip(x.shape[1:-1], strides, spans, strict=True)
        totals = [max((math.ceil(size / stride) - 1) * stride + span - size, 0) for size, stride, span in axes]
        pads = [(total // 2, total - total // 2) for total in totals]
    x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill) if pads else x

    def under(tap):
        axes = zip(tap, dilations, x.shape[1:-1], spans, strides, strict=True)
        return x[:, *(slice(at * gap, at * gap + size - span + 1, stride) for at, gap, size, span, stride in axes)]

    return np.stack([under(tap) for tap in itertools.product(*map(range, taps))])


def _convolution(x, weights, window):
    depth, width = weights.shape[-2:]
    images, groups = _under_each_tap(x, window), x.shape[-1] // depth
    filters = weights.reshape(-1, depth, groups, width // groups)
    return np.einsum("t...gd,tdgw->...gw", images.reshape(*images.shape[:-1], groups, depth), filters).reshape(
        *images.shape[1:-1], width
    )


def _pool(kind, x, window, pads):
    if kind == "max":
        return _under_each_tap(x, window, pads, -np.inf).max(0)
    return _under_each_tap(x, window, pads).sum(0) / _under_each_tap(np.ones_like(x), window, pads).sum(0)


def _blocks(x, amounts, steps, back):
    offsets = itertools.product(*map(range, steps))
    combs = [(slice(None), *(slice(at, None, step) for at, step in zip(each, steps, strict=True))) for each in offsets]
    if not back:
        padded = np.pad(x, [(0, 0), *amounts, (0, 0)])
        return np.concatenate([padded[comb] for comb in combs])
    whole = np.zeros((len(x) // len(combs), *np.multiply(x.shape[1:-1], steps), x.shape[-1]))
    for comb, part in zip(combs, np.split(x, len(combs)), strict=True):
        whole[comb] = part
    return whole[:, *(slice(low, size - high) for (low, high), size in zip(amounts, whole.shape[1:-1], strict=True))]


def _resized(x, sizes, align_corners, half_pixel):
    for axis, new in enumerate(sizes, 1):
        old = x.shape[axis]
        scale = (old - 1) / (new - 1) if align_corners and new > 1 else old / new
        sources = (np.arange(new) + half_pixel / 2) * scale - half_pixel / 2
        shares = np.array([np.interp(sources, np.arange(old), row) for row in np.eye(old)])
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ shares, -1, axis)
    return x


def _wide(array):
    return array if array.dtype.kind in "iubOc" else array.astype(np.float64)


class Evaluation:
    def __init__(self, inputs, sizes):
        self._inputs, self._sizes, self._terms = inputs, sizes, {}

    def _shape(self, shape):
        return tuple(size_at(each, self._sizes) for each in shape)

    def _constant(self, constant):
        array = constant.array
        if any(isinstance(each, int | Free) for each in array.flat[:1]):
            return np.reshape(self._shape(array.flat), array.shape)
        return _wide(array)

    def value(self, value):
        summands = [self._part(part) for part in value.parts]
        total = reduce(np.add, summands + ([self._constant(value.offset)] if value.offset else []))
        return total if value.shape is None else np.broadcast_to(total, self._shape(value.shape))

    def _part(self, part):
        array = self._term(part.term)
        if part.places is not None:
            places = places_at(part.places, self._sizes)
            assert places.min(initial=0) >= 0
            array = np.asarray(array.ravel()[places])
        return array if part.weight is None else array * self._constant(part.weight)

    def _term(self, term):
        if term not in self._terms:
            array = _wide(np.asarray(self._compute(term, [self.value(each) for each in term.operands])))
            if term.op in ("fit", "convolution", "concat") or isinstance(term.op, tuple):
                assert term.shape is None or array.shape == self._shape(term.shape), term
            self._terms[term] = array if term.shape is None else array.reshape(self._shape(term.shape))
        return self._terms[term]

    def _compute(self, term, operands):
        x, settings = next(iter(operands), None), term.settings
        match term.op:
            case "input":
                return self._inputs[settings]
            case "fit":
                return x
            case "stretch":
                return np.broadcast_to(x, self._shape(term.shape))
            case "round" | (_, "cast"):
                return x.astype(term.dtype.numpy)
            case "concat":
                return np.concatenate(operands, settings)
            case "dense":
                return x @ _wide(term.weights.array)
            case "convolution":
                return _convolution(x, _wide(term.weights.array), settings[0])
            case ("clip", low, high):
                return np.clip(x, low, high)
            case ("pad", str(mode)):
                return np.pad(x, settings, mode)
            case ("pad", fill):
                return np.pad(x, settings, constant_values=fill)
            case (kind, "pool"):
                return _pool(kind, x, *settings)
            case (_, "gather"):
                return np.take(*operands, settings)
            case (_, "resize"):
                return _resized(*operands, *settings)
            case ("blocks", back):
                return _blocks(*operands, settings, back)
        if term.op not in _PLAIN:
            raise Opaque(term.op)
        return _PLAIN[term.op](*operands)
