"""Whole models from bytes: a few motifs in their surroundings, or a variation of a given model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx

import graphcheck.fuzz.onnx_graphs.motifs  # noqa: F401
from graphcheck.formats.onnx_reader import reads
from graphcheck.fuzz.onnx_graphs.dice import Dice
from graphcheck.fuzz.onnx_graphs.regions import quantize_from
from graphcheck.fuzz.onnx_graphs.registry import MOTIFS
from graphcheck.fuzz.onnx_graphs.sketch import FLOAT32, Sketch, Unsuitable
from graphcheck.fuzz.onnx_graphs.surroundings import SURROUNDINGS, Edit
from graphcheck.fuzz.onnx_graphs.variation import VARIATIONS, with_plain_constants

THROWS = 64
"""The bytes for one part of a model."""
MOST_MOTIFS = 4
_OPSETS = (18, 17, 13, 21, 18, 17, 14, 11, 20, 12, 23, 21, 19, 15, 22, 16, 13, 23)
_TYPES = (*[np.float32] * 13, np.int64, np.int32, np.float16, np.float64)
_FREE_SIZES = ((), (), (), (), (), ("N",), ("N",), ("N", "S"), (None,))
_TRIES = 4


class Scope(NamedTuple):
    opsets: Sequence[int] = _OPSETS
    dtypes: Sequence[Any] = _TYPES
    """What a model's inputs mostly have. An op that needs another type still gets it."""
    free_sizes: bool = True

    @staticmethod
    def up_to(opset: int) -> "Scope":
        return Scope([each for each in _OPSETS if each <= opset])


OPSETS = range(min(_OPSETS), max(_OPSETS) + 1)
EVERYTHING = Scope()


def drawn_model(setting: bytes, parts: Sequence[bytes], scope: Scope = EVERYTHING) -> onnx.ModelProto:
    """`setting` chooses what holds for the whole model, and each of `parts` one motif."""
    dice = Dice(setting)
    g = Sketch(dice, dice.choice(*scope.opsets))
    dtype, free_sizes = np.dtype(dice.choice(*scope.dtypes)), dice.choice(*_FREE_SIZES) * scope.free_sizes
    g.declares_interiors = dice.flag()
    for part in parts:
        g.dice, g.dtype, g.free_sizes = Dice(part), dtype, free_sizes
        _add_motif(g)
    read = {name for node in g.nodes for name in reads(node)}
    ends = [node.output[0] for node in g.nodes if read.isdisjoint(node.output) and {*node.output}.isdisjoint(g.outputs)]
    g.outputs, g.dice = list(dict.fromkeys([*g.outputs, *ends])), dice
    return _edited(g, [dice.choice(*SURROUNDINGS) for _ in range(dice.choice(0, 0, 1, 1, 1, 2, 3))]).build()


def _add_motif(g: Sketch) -> None:
    motif, is_quantized, folds = g.dice.choice(*MOTIFS), g.dice.one_in(10), g.dice.one_in(16)
    follows = g.dice.flag()
    for attempt in range(_TRIES + 1):
        state, start = g.state(), len(g.nodes)
        g.folds, g.offered = folds, g.offered if follows and not attempt else None
        try:
            result = motif(g) if attempt < _TRIES else g.Neg(g.input([2], FLOAT32))
        except Unsuitable:
            g.restore(state)
            g.dtype, g.free_sizes = (FLOAT32, ()) if attempt else (g.dtype, g.free_sizes)
            continue
        break
    if is_quantized:
        _attempt(g, lambda g: quantize_from(g, start))
    if folds and not g.folds and result.dtype.kind in "fi" and result.dtype.itemsize > 2:
        result = g.Add(result, g.input([], result.dtype))
    g.offered = result


def _attempt(g: Sketch, edit: Callable[[Sketch], object]) -> bool:
    state = g.state()
    with suppress(Unsuitable):
        edit(g)
        return True
    g.restore(state)
    return False


def _edited(g: Sketch, edits: Sequence[Edit]) -> Sketch:
    """An edit that does not suit the model, or would make it invalid, is left out."""
    for edit in edits:
        state = g.state()
        g.needs_inference = edit in VARIATIONS
        if not (_attempt(g, edit) and g.needs_inference):
            continue
        if model := g.rebuilt():
            g = Sketch.of(model, g.dice)
        else:
            g.restore(state)
    g.outputs = list(dict.fromkeys(g.outputs))
    return g


def varied_model(model: onnx.ModelProto, throws: bytes) -> onnx.ModelProto:
    g = Sketch.of(model, dice := Dice(throws))
    with_plain_constants(g)
    edits = [dice.choice(*VARIATIONS) for _ in range(dice.choice(0, 1, 1, 2, 2, 3, 4))]
    return _edited(g, edits + [dice.choice(*SURROUNDINGS) for _ in range(dice.choice(0, 0, 0, 1, 1, 2))]).build()
