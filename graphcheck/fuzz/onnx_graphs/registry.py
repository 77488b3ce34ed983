"""The lists that motifs are drawn from."""

from collections.abc import Callable

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.sketch import Sketch

Motif = Callable[[Sketch], Tensor]
Step = Callable[[Sketch, Tensor], Tensor]
"""Adds one op that reads the tensor, or raises `Unsuitable`."""

MOTIFS: list[Motif] = []
"""Each stands here as many times as its weight."""
STEPS: dict[str, Step] = {}


def motif(weight: int = 1) -> Callable[[Motif], Motif]:
    def register(function: Motif) -> Motif:
        MOTIFS.extend([function] * weight)
        return function

    return register


def step(function: Step) -> Step:
    STEPS[function.__name__] = function
    return function
