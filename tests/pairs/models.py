"""From a recipe to one side's model: input, wrapped blocks, a last layer, state, surroundings and head."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from random import Random

import numpy as np

from tests.pairs import contexts, graphdef_writer, onnx_writer, tflite_writer
from tests.pairs.blocks import BUILDERS
from tests.pairs.faults import Side
from tests.pairs.form import Grid, Program, apply, block, placeholder, traced
from tests.pairs.heads import REAL, outputs_of
from tests.pairs.layers import linear, mask_over
from tests.pairs.precisions import laid_out
from tests.pairs.recipes import GRAPHDEF, ONNX, TFLITE

WRITERS = {ONNX: onnx_writer.write, GRAPHDEF: graphdef_writer.write, TFLITE: tflite_writer.write}
_INPUT_NAMES = ("x", "input", "features", "signal", "frames", "hidden_states")
_SUGGESTIVE_NAMES = ("attention_mask", "scale_factor", "width", "pixel_values", "keep_prob", "lengths", "variance")
_SHARED_GRID = Grid.over(-6, 6)


@dataclass(frozen=True)
class Model:
    format: str
    file: bytes
    program: Program
    kinds: dict
    """How each output is measured."""
    offered: Counter
    """How many places it has for each kind of fault."""


def ordinary_inputs(program, calls, rows, seed):
    """Unit normal values, and flags that are true on every other call."""
    random = np.random.default_rng(seed)

    def draw(value, call):
        if value.dtype == bool:
            return np.array(call % 2 == 0)
        return random.standard_normal((rows, *value.shape[1:]), np.float32)

    return [{name: draw(value, call) for name, value in program.inputs.items()} for call in range(calls)]


def calibration_inputs(program, recipe):
    return ordinary_inputs(program, calls=8, rows=24, seed=[recipe.seed, 1])


def _scores(side, x, *flag):
    recipe = side.recipe

    def core(x):
        for name in recipe.blocks:
            x = BUILDERS[name](side, x)
        return x

    def last_layer(x):
        masked = recipe.surrounding == "masked_bias" and not side.wrong("lost_mask")
        return linear(side, x, x.width, mask=mask_over(x.width, -1e9 * masked))

    return block(last_layer, contexts.wrapped(side, recipe.wrappers, lambda x: block(core, x), x, *flag))


def _altered_scores(side, x, *flag):
    """The scores, with what a property adds to both models. Nothing is drawn, so the model stays the same."""
    alteration, v1 = side.recipe.alteration, any("v1" in each for each in side.recipe.wrappers)
    if alteration == "quantized_input":
        x = apply("requantize", x, write=_SHARED_GRID, read=_SHARED_GRID)
    if alteration not in ("in_a_loop", "in_a_branch"):
        scores = _scores(side, x, *flag)
        if alteration == "quantized_scores":
            return apply("requantize", scores, write=_SHARED_GRID, read=_SHARED_GRID)
        return scores
    body = traced(lambda *each: _scores(side, *each), x, *flag)
    if alteration == "in_a_loop":
        return apply("loop", x, *flag, body=body, trips=1, kind="v1_loop" if v1 else "while_loop")
    positive = apply("greater", apply("mean", apply("channels", x, start=0, stop=1), **_whole(x)), 0)
    otherwise = traced(lambda x, *_: apply("tanh", x), x, *flag)
    return apply("branch", positive, x, *flag, body=body, otherwise=otherwise, kind="v1_branch" if v1 else "branch")


def _whole(x):
    return {"axes": tuple(range(x.rank)), "keep": False}


def describe(side):
    """The program, with its blocks still in float, and the kind of each output."""
    recipe, x, flag = side.recipe, placeholder(side.recipe.shape), []
    name = side.random.choice(_INPUT_NAMES)
    inputs = {Random(recipe.seed).choice(_SUGGESTIVE_NAMES) if recipe.alteration == "renamed" else name: x}
    if any("branch" in each for each in recipe.wrappers):
        if side.random.random() < 0.5:
            flag = [contexts.flag_from(side, x)]
        else:
            flag = [inputs.setdefault("use_first", placeholder((), bool))]
    scores, others = _altered_scores(side, x, *flag), []
    if recipe.state == "fed_state":
        scores = contexts.with_state(side, scores, inputs.setdefault("past", placeholder(recipe.shape)))
        others.append((scores * 0.5, REAL))
    elif recipe.state:
        scores = contexts.with_state(side, scores)
    outputs = outputs_of(side, *contexts.surrounded(side, scores, x)) + others
    if recipe.alteration == "healthy_output":
        outputs.append((apply("tanh", x) * 1000, REAL))
    named = {f"output_{index}": each for index, each in enumerate(outputs)}
    program = Program(inputs, {name: value for name, (value, _) in named.items()})
    return program, {name: kind for name, (_, kind) in named.items()}


def _namer(side):
    """Names inner tensors. Counted names mislead too, since a rewrite moves them on to other tensors."""
    recipe, numbers = side.recipe, count()
    if recipe.alteration == "renamed" or (recipe.obfuscated and side.name == "after"):
        random = Random(f"{recipe.seed} {side.name} {recipe.alteration == 'renamed'}")
        return lambda hint: f"t{random.getrandbits(48):012x}"
    return lambda hint: f"{hint}_{next(numbers)}"


def build(recipe, name, fault=None):
    side = Side(recipe, name, fault)
    program, kinds = describe(side)
    program = laid_out(side, program, calibration_inputs(program, recipe))
    file = WRITERS[side.format](program, _namer(side), Random(recipe.seed))
    return Model(side.format, file, program, kinds, side.offered)
