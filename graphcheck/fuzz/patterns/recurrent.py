"""Patterns of the passes on LSTM cells and on sequence ops."""

from collections.abc import Sequence
from typing import Any

from graphcheck.fuzz.patterns.lite_fusion import commuted
from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ops.lite.recurrent import LSTM_WEIGHTS

_ESCAPES = {"fetched": "used outside the pattern"}
_STEPS = 3


def cell(g: Sketch, kind: str, batch: int | None, depth: int, width: int, *options: str) -> dict[str, str]:
    """The parts of an Rnn or an Lstm cell. The options are coupled, peephole, projection and projection_bias."""
    if kind == "Rnn":
        shapes = {"input": (width, depth), "recurrent": (width, width), "bias": (width,)}
        return {**{name: g.weights(shape, -1, 1) for name, shape in shapes.items()}, "h": g.operand((batch, width))}
    units = width + ("projection" in options)
    by_kind = {"input": (units, depth), "recurrent": (units, width), "peephole": (units,), "bias": (units,)}
    parts = {}
    for name in LSTM_WEIGHTS:
        family, _, gate = name.partition("_")
        if family == "projection":
            if name in options:
                parts[name] = g.weights((width,) if gate else (width, units), -1, 1)
        elif (family != "peephole" or family in options) and (gate != "i" or "coupled" not in options):
            parts[name] = g.weights(by_kind[family], -1, 1)
    return {**parts, "h": g.operand((batch, width)), "c": g.operand((batch, units))}


def some_options(g: Sketch) -> tuple[str, ...]:
    return g.choice((), ("peephole",), ("coupled", "peephole"), ("projection",), ("projection", "projection_bias"))


def recurrent_op(g: Sketch, op: str, x: str, parts: dict[str, str], **attrs: Any) -> str:
    return g.op(op, x, list(parts.values()), parts=list(parts), **attrs)


def _gate_inputs(g: Sketch, batch: int | None, units: int) -> tuple[str, list[str]]:
    """The dense layer's result, and what the gates i, g, f and o read of it."""
    depth, width = g.size(), units + g.miss("wide h")
    joined = [g.operand((batch, width if g.miss("stacked") else depth)), g.operand((batch, width))]
    joined += [g.operand((batch, 1))] if g.miss("three inputs") else []
    columns = width if g.miss("stacked") else depth + width + g.miss("three inputs")
    concat = g.ConcatV2(joined, 0 if g.miss("stacked") else g.choice(1, -1))
    count = 5 if g.miss("five parts") else 4
    rows = units if g.miss("rows") else count * units
    weights = g.weights((rows, columns * (1 + g.miss("long rows"))), -1, 1)
    bias = [g.weights([rows])] * g.choice(1, 0)
    dense = g.op("lite.FullyConnected", concat, weights, bias, activation="RELU" if g.miss("activation") else "NONE")
    ports = g.outputs(g.Split(0 if g.miss("rows") else g.choice(1, -1), dense, num_split=count))[:4]
    if g.miss("two splits"):
        ports[3] = g.outputs(g.Split(1, g.operand((batch, rows)), num_split=4))[3]
    return dense, [ports[at] for at in ((0, 2, 1, 3) if g.miss("order") else range(4))]


@pattern(
    "identify_lstm_cell",
    misses={
        **_ESCAPES,
        "two splits": "one Split",
        "order": "order i, g, f, o",
        "five parts": "not into four",
        "rows": "Split is not on the last axis",
        "three inputs": "two inputs",
        "stacked": "Concat is not on the last axis",
        "activation": "has a fused activation",
        "long rows": "not as long as",
        "wide h": "not as wide",
        "narrow c": "c is broadcast",
        "forget matrix": "forget bias",
        "waits": "computed from one of its results",
    },
)
def lstm_step(g: Sketch) -> list[str]:
    fixed = any(map(g.miss, ("rows", "long rows", "stacked", "forget matrix")))
    batch, units = 4 if fixed else g.choice(2, None, 1), g.size(2, 4)
    dense, (i, candidate, f, o) = _gate_inputs(g, batch, units)
    rows = 1 if g.miss("rows") else 2 if g.miss("long rows") else 8 if g.miss("stacked") else batch
    if g.miss("forget matrix") or g.flag():
        f = commuted(g, "AddV2", f, g.values((4, units) if g.miss("forget matrix") else g.choice((), (units,))))
    kept = commuted(g, "Mul", g.operand((rows, 1 if g.miss("narrow c") else units)), g.Sigmoid(f))
    c = commuted(g, g.choice("AddV2", "Add", "lite.Add"), kept, commuted(g, "Mul", g.Sigmoid(i), g.Tanh(candidate)))
    squashed = g.Tanh(c, controls=[g.Neg(c)] if g.miss("waits") else [])
    h = commuted(g, g.choice("Mul", "lite.Mul"), g.Sigmoid(o), squashed)
    return [h, *[c] * g.choice(1, 0), *[dense] * g.miss("fetched")]


@pattern("split_lstm_cell_inputs", misses={"computed": "is not constant"})
def lstm_cell(g: Sketch) -> list[str]:
    batch, depth, units = g.choice(2, None), g.size(), g.size()
    weights = (g.operand if g.miss("computed") else g.weights)((4 * units, depth + units))
    x, h, c = (g.operand((batch, width)) for width in (depth, units, units))
    return g.outputs(g.op("lite.LstmCell", x, h, weights, g.weights([4 * units]), c))


@pattern(
    "merge_lstm_cell_inputs",
    misses={"coupled": "coupled", "peephole": "peepholes", "projection": "projection", "clip": "clips"},
)
def lstm(g: Sketch) -> list[str]:
    batch, depth = g.choice(2, None), g.size()
    parts = cell(g, "Lstm", batch, depth, g.size(), *filter(g.miss, ("coupled", "peephole", "projection")))
    return g.outputs(recurrent_op(g, "lite.Lstm", g.operand((batch, depth)), parts, cell_clip=0.1 * g.miss("clip")))


def _stacks(g: Sketch, kind: str, sources: Sequence[str], batch: int | None, depth: int) -> list[str]:
    """The last op of the forward stack and of the backward one."""
    layers = 2 if g.miss("unequal widths") else g.size(1, 2)
    widths, clip, ends = [g.size() for _ in range(layers + 1)], g.choice(0, 0.5), []
    options = () if g.miss("cells") else some_options(g)
    for backward, x in enumerate(sources):
        inner = depth
        for width in widths[: layers + (backward and g.miss("deeper"))]:
            outer = width + (backward and g.miss("unequal widths"))
            attrs = {"cell_clip": clip + 0.1 * (backward and g.miss("clips"))} if kind == "Lstm" else {}
            parts = cell(g, kind, batch, inner, outer, *(["projection"] if backward and g.miss("cells") else options))
            x, inner = recurrent_op(g, f"lite.Sequence{kind}", x, parts, **attrs), outer
        ends.append(x)
    return ends


def _extras(g: Sketch, ends: Sequence[str]) -> list[str]:
    final_states = [tensor for end in ends for tensor in g.outputs(end)[1:] if g.flag()]
    return [*final_states, *[ends[1]] * g.miss("fetched")]


def _unrolled(g: Sketch, kind: str) -> list[str]:
    batch, depth = _STEPS if g.miss("batch major") else g.choice(2, None), g.size()
    frames = [g.operand((batch, depth)) for _ in range(_STEPS)]
    packs = [g.Pack(frames), g.Pack(frames if g.miss("same order") else frames[::-1])]
    ends = _stacks(g, kind, packs, batch, depth)
    ahead, behind = (g.outputs(g.Unpack(end, num=_STEPS, axis=int(g.miss("batch major")))) for end in ends)
    pairs = zip(ahead, behind if g.miss("same step") else behind[::-1], strict=True)
    joined = [g.ConcatV2(pair, 0 if g.miss("other axis") else g.choice(1, -1)) for pair in pairs]
    return [*joined, *_extras(g, ends)]


def _reversed(g: Sketch, x: str, batch: int | None) -> str:
    if g.miss("short") or (batch and not g.miss("reversed batch") and g.flag()):
        return g.ReverseSequence(x, [_STEPS, _STEPS - g.miss("short")], seq_dim=0, batch_dim=1, Tlen="int32")
    return g.ReverseV2(x, [1 if g.miss("reversed batch") else g.choice(0, -3)])


def _dynamic(g: Sketch, kind: str) -> list[str]:
    batch, depth = 2 if g.miss("short") else g.choice(2, None), g.size()
    halves = g.outputs(g.Split(2, g.operand((_STEPS, batch, 2 * depth)), num_split=2))
    ends = _stacks(g, kind, [halves[0], _reversed(g, halves[g.miss("other port")], batch)], batch, depth)
    joined = g.ConcatV2([ends[0], _reversed(g, ends[1], batch)], 0 if g.miss("other axis") else g.choice(2, -1))
    return [joined, *_extras(g, ends)]


_STACKS = {**_ESCAPES, "deeper": "equally deep", "unequal widths": "equally wide", "other axis": "feature axis"}
_UNROLLED = {**_STACKS, "batch major": "along axis 0", "same order": "mirror", "same step": "another time"}
_DYNAMIC = {**_STACKS, "other port": "different tensors", "reversed batch": "time axis", "short": "full length"}
_LSTMS = {"clips": "clip differently", "cells": "different sizes"}


@pattern("group_bidirectional_sequence_rnn", misses=_UNROLLED)
def unrolled_rnns(g: Sketch) -> list[str]:
    return _unrolled(g, "Rnn")


@pattern("group_bidirectional_sequence_lstm", misses=_UNROLLED | _LSTMS)
def unrolled_lstms(g: Sketch) -> list[str]:
    return _unrolled(g, "Lstm")


@pattern("group_dynamic_bidirectional_sequence_rnn", misses=_DYNAMIC)
def reversed_rnns(g: Sketch) -> list[str]:
    return _dynamic(g, "Rnn")


@pattern("group_dynamic_bidirectional_sequence_lstm", misses=_DYNAMIC | _LSTMS)
def reversed_lstms(g: Sketch) -> list[str]:
    return _dynamic(g, "Lstm")


@pattern("lower_lite_ops")
def recurrent_layer(g: Sketch) -> list[str]:
    kind, form = g.choice(("Lstm", ""), *((k, f) for k in ("Rnn", "Lstm") for f in ("Sequence", "Bidirectional")))
    batch, depth = g.choice(2, None), g.size()
    clips = {"cell_clip": g.choice(0, 0.5), "projection_clip": g.choice(0, 0.3)} if kind == "Lstm" else {}
    width, options = g.size(), some_options(g)
    forward = cell(g, kind, batch, depth, width, *options)
    if form != "Bidirectional":
        x = g.operand((_STEPS, batch, depth) if form else (batch, depth))
        return g.outputs(recurrent_op(g, f"lite.{form}{kind}", x, forward, **clips))
    backward = cell(g, kind, batch, depth, width if kind == "Lstm" else g.size(), *options, *g.choice((), ["coupled"]))
    sources = [g.operand((_STEPS, batch, depth)) for _ in range(g.size(1, 2))]
    attrs: dict[str, Any] = {"parts": list(forward), "backward_parts": list(backward), "sequences": g.size(1, 2)}
    attrs |= clips
    return g.outputs(g.op(f"lite.BidirectionalSequence{kind}", sources, forward.values(), backward.values(), **attrs))


pattern("lower_lite_ops")(lstm_cell)
