"""The integer LSTM's kernel against LiteRT's."""

import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.fuzz.patterns.recurrent import cell, recurrent_op
from graphcheck.ir import DType, Range
from graphcheck.ops.lite.quantized_sequences import INTEGER_LSTM
from tests.passes.rewrites import transformed
from tests.recurrent_models import exported, run_steps, sketch, steps_of


def integer_lstm(seed, steps, gain=1.0, bias=0.0):
    g = sketch(seed)
    parts = cell(g, "Lstm", 2, 5, 12)
    parts |= {name: g.weights((12, 5), -gain, gain) for name in parts if name.startswith("input")}
    parts |= {name: g.weights((12, 12), -0.3, 0.3) for name in parts if name.startswith("recurrent")}
    parts |= {name: g.weights([12], bias - 1, bias + 1) for name in parts if name.startswith("bias")}
    x = g.input("frames", (steps, 2, 5))
    y = recurrent_op(g, "lite.SequenceLstm", x, parts)
    for tensor in (x, y, parts["h"], parts["c"]):
        g.annotate(tensor, range=Range(-2, 2.5), storage=DType.int8)
    return transformed("quantize_sequence_lstm", g.build(y)).graph


def the_op(graph):
    return next(node for node in graph if node.op == INTEGER_LSTM)


@pytest.mark.parametrize(
    "arguments",
    [{"steps": 4}, {"steps": 20}, {"steps": 6, "gain": 8.0}, {"steps": 90, "bias": 7.0}],
    ids=["short", "long", "sums saturate", "c saturates"],
)
def test_the_kernel_is_within_a_step_of_litert_in_every_call(arguments):
    for seed in range(3):
        graph = integer_lstm(seed, **arguments)
        ours, (y,), step = GraphModel(graph), graph.outputs, the_op(graph)["scales"][-2]
        calls = steps_of(ours, 3)
        for expected, got in zip(*(run_steps(each, calls, [y]) for each in (ours, exported(graph))), strict=True):
            apart = np.rint(np.abs(got[y] - expected[y]) / step)
            assert apart.max() <= 1
            assert apart.mean() < 0.1


@pytest.mark.parametrize(("steps", "limit"), [(2, 8), (13, 16), (14, 32), (500, 64)])
def test_the_cell_state_has_room_for_one_more_in_each_step(steps, limit):
    assert the_op(integer_lstm(0, steps))["scales"][-1] * 2**15 == limit
