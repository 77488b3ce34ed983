"""One layer inside a loop, a branch or a function, in each format."""

from itertools import count
from random import Random

import numpy as np

from graphcheck.engines.loading import open_model
from tests.pairs.form import Grid, Program, apply, placeholder, traced
from tests.pairs.models import WRITERS
from tests.verify.written import WEIGHTS, stored

X = placeholder((8, 16))
TRIPS = 3
_GRID = Grid.over(-6, 6)


def as_model(format, y, **inputs):
    return program_as_model(format, Program(inputs or {"x": X}, {"y": y}))


def program_as_model(format, program):
    numbers = count()
    return open_model(WRITERS[format](program, lambda hint: f"{hint}_{next(numbers)}", Random(0)))


def on_grid(x):
    return apply("requantize", x, write=_GRID, read=_GRID)


def float_layer(x, gain=1.0):
    return apply("tanh", apply("dense", x, WEIGHTS * gain))


def int8_layer(x, gain=1.0):
    codes, scale = stored(WEIGHTS * gain).values()
    weights = apply("stored", codes=codes, scale=np.full((1, 1), scale, np.float32), bits=8)
    return apply("tanh", on_grid(apply("dense", on_grid(x), weights)))


def mean_above(level):
    return apply("greater", apply("mean", X, axes=(0, 1), keep=False), level)


def inside(kind, layer, level=0.0):
    """A branch runs the layer if the mean of the input is above `level`, and halves the input if not."""
    if "loop" in kind:
        return apply("loop", X, body=traced(layer, X), trips=TRIPS, kind=kind)
    if "branch" in kind:
        otherwise = traced(lambda x: x * 0.5, X)
        return apply("branch", mean_above(level), X, body=traced(layer, X), otherwise=otherwise, kind=kind)
    return apply("call", X, body=traced(layer, X))
