"""Whole models from bytes: a few motifs in their surroundings, or a variation of a given model."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphcheck.formats.onnx_reader import reads
from graphcheck.fuzz.onnx_graphs.dice import Dice
from graphcheck.fuzz.onnx_graphs.hints import Hints
from graphcheck.fuzz.onnx_graphs.motifs.neighbours import wanted_ops
from graphcheck.fuzz.onnx_graphs.regions import quantize_from
from graphcheck.fuzz.onnx_graphs.registry import MOTIFS
from graphcheck.fuzz.onnx_graphs.sketch import FLOAT32, Sketch, Unsuitable
from graphcheck.fuzz.onnx_graphs.surroundings import SURROUNDINGS, Edit, with_a_leftover
from graphcheck.fuzz.onnx_graphs.variation import VARIATIONS, with_plain_constants

THROWS = 96
"""The bytes for one part of a model."""
_OPSETS = (18, 17, 13, 21, 18, 17, 14, 11, 20, 12, 23, 21, 19, 15, 22, 16, 13, 23, 11, 12)
_TYPES = (*[np.float32] * 13, np.int64, np.int32, np.float16, np.float64)
_FREE_SIZES = ((), (), (), (), (), ("N",), ("N",), ("N", "S"), (None,))
_TRIES = 4
_REACH = 3


class Scope(NamedTuple):
    opsets: Sequence[int] = _OPSETS
    dtypes: Sequence[Any] = _TYPES
    """What a model's inputs mostly have. An op that needs another type still gets it."""
    free_sizes: bool = True
    wanted: Hints = ()
    """Half of the motifs are drawn for one of these sets of ops."""

    @staticmethod
    def up_to(opset: int) -> "Scope":
        return Scope([each for each in _OPSETS if each <= opset])


EVERYTHING = Scope()


class Drawn(NamedTuple):
    model: onnx.ModelProto
    parts: dict[str, bytes]
    """For each tensor of a motif, what that was drawn from."""


def draw(setting: bytes, parts: Sequence[bytes], scope: Scope = EVERYTHING) -> Drawn:
    """`setting` chooses what holds for the whole model, and each of `parts` one motif."""
    dice = Dice(setting)
    g = Sketch(dice, dice.choice(*scope.opsets))
    dtype, free_sizes = np.dtype(dice.choice(*scope.dtypes)), dice.choice(*_FREE_SIZES) * scope.free_sizes
    g.declares_interiors, g.names_nodes = dice.flag(), dice.flag()
    origins: dict[str, bytes] = {}
    for part in parts:
        # A choice reads the high bits of its byte, so the low ones are free.
        wanted = scope.wanted[part[2] % len(scope.wanted)] if scope.wanted and part[1] % 2 else frozenset()
        g.dice, g.dtype, g.free_sizes = Dice(part, wanted), dtype, free_sizes
        _add_motif(g)
        origins = dict.fromkeys(g.tensors, part) | origins
    read = {name for node in g.nodes for name in reads(node)}
    ends = [node.output[0] for node in g.nodes if read.isdisjoint(node.output) and {*node.output}.isdisjoint(g.outputs)]
    g.outputs, g.dice = list(dict.fromkeys([*g.outputs, *ends])), dice
    g = _edited(g, SURROUNDINGS, dice.choice(0, 0, 1, 1, 1, 2, 3))
    return Drawn(with_a_leftover(g) if dice.one_in(10) else g.build(), origins)


def _add_motif(g: Sketch) -> None:
    motif, is_quantized, folds = g.dice.choice(*MOTIFS), g.dice.one_in(10), g.dice.one_in(16)
    follows = g.dice.flag()
    motif = wanted_ops if g.dice.wanted and g.dice.flag() else motif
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


def _edited(g: Sketch, edits: Sequence[Edit], count: int) -> Sketch:
    """An edit that does not suit the model, or would make it invalid, gives way to another."""
    for _ in range(_TRIES * count):
        state, edit = g.state(), g.dice.choice(*edits)
        g.needs_inference = edits is VARIATIONS
        if not _attempt(g, edit):
            continue
        g.outputs = list(dict.fromkeys(g.outputs))
        if g.needs_inference:
            if not (model := g.rebuilt()):
                g.restore(state)
                continue
            g = Sketch.of(model, g.dice)
        if not (count := count - 1):
            break
    return g


def varied_model(model: onnx.ModelProto, throws: bytes) -> onnx.ModelProto:
    g = Sketch.of(model, dice := Dice(throws))
    with_plain_constants(g)
    variations, surroundings = dice.choice((0, 0), *[(1, 0), (2, 0), (0, 1)] * 2, (1, 1), (3, 0), (4, 0), (2, 2))
    return _edited(_edited(g, VARIATIONS, variations), SURROUNDINGS, surroundings).build()


def around(model: onnx.ModelProto, tensors: Collection[str]) -> onnx.ModelProto | None:
    """Only the nodes that give these tensors, and a few before them, which a rule may have matched and left."""
    g = Sketch.of(model, Dice(b"\0"))
    with_plain_constants(g)
    distances = dict.fromkeys(tensors, 0)
    for node in reversed(g.nodes):
        if (distance := min(distances.get(name, _REACH) for name in node.output)) < _REACH:
            distances |= {name: min(distance + 1, distances.get(name, _REACH)) for name in reads(node)}
    cut = [each for each in g.results() if distances.get(each.name) == _REACH and None not in each.shape]
    for tensor in (each for each in cut if each.is_float):
        g.redirect(tensor.name, g.input(tensor.shape, tensor.dtype).name)
    read = {name for node in g.nodes if not {*node.output}.isdisjoint(tensors) for name in reads(node)}
    g.outputs = [each.name for each in g.results() if each.name in tensors and each.name not in read]
    return g.rebuilt()
