"""Hypothesis strategies for TensorFlow graphs and ONNX models.

@given(graphcheck.strategies.graphs(ops=["MatMul", "Relu"]))
def test_my_rewrite(graph): ...
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
from hypothesis import strategies as st

from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError
from graphcheck.fuzz import examples
from graphcheck.fuzz.growth import GROWTH, INPUT_BOUND, Limits
from graphcheck.fuzz.sketch import Pick, Sketch
from graphcheck.ir import Array, DType, Graph
from graphcheck.passes.registry import Pass, find_pass
from graphcheck.workflows.fuzzing import example_graph

if TYPE_CHECKING:
    import onnx

__all__ = ["OPS", "graphs", "inputs", "onnx_models", "patterns", "variations"]

OPS = tuple(GROWTH)
"""The ops that `graphs` draws from."""


def graphs(
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[Any] = examples.MOSTLY_FLOAT32,
    max_ops: int = 8,
    max_rank: int = 5,
    max_size: int = 4,
    free_sizes: bool = True,
) -> st.SearchStrategy[Graph]:
    """Valid graphs, which are finite on all that `inputs` draws. `max_size` bounds each axis of an input."""
    limits = Limits.of(ops, dtypes, max_ops, max_rank, max_size, free_sizes)
    return examples.from_picks(lambda pick: examples.random_graph(pick, limits))


def onnx_models(
    *,
    opsets: Collection[int] | None = None,
    dtypes: Collection[Any] | None = None,
    max_motifs: int = 3,
    free_sizes: bool = True,
) -> "st.SearchStrategy[onnx.ModelProto]":
    """Valid ONNX models, each of a few single ops or runs of ops that optimisers look for.

    `dtypes` are for the inputs of ops that take them, among float16, float32, float64, int32 and int64.
    """
    from graphcheck.fuzz.onnx_graphs import strategies
    from graphcheck.fuzz.onnx_trials.running import runs

    return strategies.models(opsets, dtypes, max_motifs, free_sizes).filter(runs)


def variations(example: object) -> st.SearchStrategy[Any]:
    """A graph, a GraphDef or an ONNX model with other sizes, attributes, axes, numbers and operand orders, in random
    surroundings."""
    if open_model(example).format == "onnx":
        from graphcheck.fuzz.onnx_graphs import strategies
        from graphcheck.fuzz.onnx_trials.running import runs
        from graphcheck.workflows.onnx_fuzzing import example_model

        return strategies.variations(example_model(example)).filter(runs)
    graph = example_graph(example)
    return examples.from_picks(lambda pick: examples.variation(pick, graph))


def patterns(pass_: Pass | str) -> st.SearchStrategy[Graph]:
    """The pattern of one of graphcheck's passes, and its near misses, in random surroundings."""
    found = find_pass(pass_) if isinstance(pass_, str) else pass_
    if not (own := examples.patterns_of(found)):
        raise GraphcheckError(f"{found.name} has no pattern; give an example graph to `variations`")
    return examples.from_picks(lambda pick: examples.pattern_example(pick, own).graph)


def inputs(graph: "Graph | onnx.ModelProto") -> st.SearchStrategy[dict[str, Array]]:
    """Values from -4 to 4 for each input that has no default. All free sizes are the same."""
    if not isinstance(graph, Graph):
        from graphcheck.fuzz.onnx_graphs import strategies

        return strategies.inputs(graph, INPUT_BOUND)

    def feeds(pick: Pick) -> dict[str, Array]:
        sketch = Sketch(pick)
        free, drawn = sketch.size(1, 3), {}
        for name in graph.inputs:
            dtype, shape = graph[name]["dtype"], [free if n is None else n for n in graph[name]["shape"].dims or ()]
            values = sketch.values(shape, -INPUT_BOUND, INPUT_BOUND, DType.int32 if dtype is DType.bool else dtype)
            drawn[name] = np.asarray(values >= 0) if dtype is DType.bool else values
        return drawn

    return examples.from_picks(feeds)
