"""Patterns of the passes that put recurrent layers in int8."""

import numpy as np

from graphcheck.fuzz.patterns.recurrent import cell, recurrent_op
from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, Range


@pattern(
    "quantize_sequence_lstm",
    misses={
        "not for int8": "",
        "peephole": "peepholes",
        "clip": "or a clip",
        "state used": "last state is used",
        "no range": "has no range",
        "large c": "cell state starts beyond 64",
        "large bias": "does not fit in int32",
        "infinite weight": "is not finite",
    },
)
def lstm_with_ranges(g: Sketch) -> list[str]:
    batch, depth, units = g.size(1, 3), g.size(), g.size(2, 6)
    parts = cell(g, "Lstm", batch, depth, units, *["peephole"] * g.miss("peephole"))
    x = g.operand((g.size(2, 5), batch, depth))
    for tensor in (parts["h"], parts["c"], *[x] * (not g.miss("no range"))):
        g.annotate(tensor, range=Range(-4, 4), storage=DType.int8)
    if g.flag() or g.miss("large c"):
        parts["h"] = g.weights((batch, units), -1, 1)
        parts["c"] = g.weights((batch, units), *((70, 80) if g.miss("large c") else (-2, 2)))
    if g.miss("large bias"):
        parts["bias_f"] = g.weights([units], 1e7, 2e7)
    if g.miss("infinite weight"):
        parts["recurrent_g"] = g.const(np.full((units, units), np.inf, np.float32))
    y, _, c = g.outputs(recurrent_op(g, "lite.SequenceLstm", x, parts, cell_clip=float(g.miss("clip"))))
    g.annotate(y, range=Range(-1, 1), storage=DType.uint8 if g.miss("not for int8") else DType.int8)
    return [y, *[c] * g.miss("state used")]


@pattern("share_ranges_of_tied_layers", misses={"own weights": "", "narrow": "far narrower", "fed": ""})
def layers_with_one_matrix(g: Sketch) -> list[str]:
    shape = (g.size(), g.size())
    shared, squashed = g.weights(shape), g.flag() and not g.miss("narrow") and not g.miss("fed")
    spans = [Range(-1.5, 1.5), Range(-0.5, 0.5) if g.miss("narrow") else Range(-1, 1)]
    operands = [g.operand((2, shape[1])) for _ in spans]
    read = [x if g.miss("fed") else g.Mul(g.Tanh(x), span.high) for x, span in zip(operands, spans, strict=True)]
    for x, span in zip(read, spans, strict=True):
        g.annotate(x, range=span)
    layers = [g.op("lite.FullyConnected", x, g.weights(shape) if g.miss("own weights") else shared, []) for x in read]
    layers = [g.annotate(g.Tanh(y), range=Range(-1, 2 - at)) for at, y in enumerate(layers)] if squashed else layers
    return [*layers, g.annotate(g.Pack(read), range=spans[0])] if g.flag() else layers
