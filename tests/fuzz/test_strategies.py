import random

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import graphcheck
from graphcheck import strategies
from graphcheck.engines.graph_model import GraphModel
from graphcheck.formats import graphdef
from graphcheck.fuzz.edits import shapes_agree
from graphcheck.fuzz.examples import MOSTLY_FLOAT32
from graphcheck.fuzz.growth import Grower, Limits
from graphcheck.fuzz.screen import feeds_for
from graphcheck.ir import DType
from graphcheck.ir.validation import problems
from graphcheck.ops.inference import infer
from tests.fuzz.rewrites import l2_normalization


def seeded_graphs(count):
    limits = Limits.of(None, MOSTLY_FLOAT32, 8, 5, 4, True)
    return list(filter(None, (Grower(random.Random(seed).randrange, limits).grow() for seed in range(count))))


@settings(max_examples=200)
@given(st.data(), strategies.graphs())
def test_graphs_are_valid_and_finite(data, graph):
    assert list(problems(graph)) == []
    assert shapes_agree(graph)
    results = GraphModel(graph).run(data.draw(strategies.inputs(graph)), graph.outputs)
    assert all(np.isfinite(results[name]).all() for name in graph.outputs)


def test_graphs_cover_what_trips_passes():
    graphs = seeded_graphs(500)
    nodes = [node for graph in graphs for node in graph]
    shapes = {static.shape for graph in graphs for static in infer(graph).values()} - {None}
    assert {node.op for node in nodes} >= set(strategies.OPS)
    assert {len(shape) for shape in shapes} == set(range(6))
    assert any(None in shape for shape in shapes)
    assert any(0 in shape for shape in shapes)
    assert {node.get("data_format") for node in nodes} == {None, "NHWC", "NCHW"}
    assert {node.get("padding") for node in nodes} == {None, "SAME", "VALID", "EXPLICIT"}
    assert any(node.controls for node in nodes)
    assert any(name in graph.readers for graph in graphs for name in graph.outputs)
    assert any(node.literal and len(graph.readers.get(node.name, ())) > 1 for graph in graphs for node in graph)


def test_tensorflow_loads_the_graphs_and_gives_the_same_shapes(tf):
    for graph in seeded_graphs(150):
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(graph)), name="")
        results = GraphModel(graph).run(next(feeds_for(graph)), graph.outputs)
        for name, value in results.items():
            assert imported.get_tensor_by_name(name if ":" in name else f"{name}:0").shape.is_compatible_with(
                value.shape
            )


@given(strategies.graphs(ops=["MatMul", "Relu"], dtypes=[np.float64], max_ops=3, max_size=2, free_sizes=False))
def test_ops_types_and_size_can_be_restricted(graph):
    assert set(graph.compute_ops()) <= {"MatMul", "Relu"}
    assert len(graph.compute_ops()) <= 3
    assert {graph.dtype(name) for name in graph.nodes} == {DType.float64}
    assert all(size in (1, 2) for name in graph.inputs for size in graph[name]["shape"].dims)


def test_hypothesis_shrinks_a_graph():
    assert len(find(strategies.graphs(), lambda graph: "Tanh" in graph.compute_ops())) <= 3


@pytest.mark.parametrize(
    "differs",
    [
        lambda graph: graph["axis"].literal.array.tolist() == [0],
        lambda graph: graph["epsilon"].literal.array.max() > 1e-5,
        lambda graph: graph["y"].inputs[0] != "x",
        lambda graph: not graph["sum"]["keep_dims"],
        lambda graph: graph["x"]["shape"].dims not in ((2, 3), (None, 3)),
        lambda graph: len(graph.outputs) > 1,
    ],
    ids=["axis", "epsilon", "order", "attribute", "shape", "outputs"],
)
def test_an_example_is_varied(differs):
    varied = find(strategies.variations(l2_normalization()), differs, settings=settings(max_examples=1000))
    assert list(problems(varied)) == []


@given(strategies.patterns("IdentifyL2Pool"))
def test_patterns_hold_their_ops(graph):
    assert "Sqrt" in graph.compute_ops()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"ops": ["Matmul"]}, "did you mean 'MatMul'"), ({"dtypes": ["int8"]}, "float32"), ({"max_ops": 0}, "at least")],
)
def test_bad_limits_are_refused(arguments, message):
    with pytest.raises(graphcheck.GraphcheckError, match=message):
        graphcheck.strategies.graphs(**arguments)
