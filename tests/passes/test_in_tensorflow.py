"""TensorFlow loads and runs what the passes make of their patterns, and agrees with the interpreter."""

import numpy as np
import pytest

from graphcheck.fuzz.sketch import registered_patterns
from graphcheck.passes.registry import PASSES
from tests.passes.rewrites import feeds_for, on_pattern, run, run_in_tensorflow

FAMILIES = {
    "transforms": "backports batch_norms constants convolutions editing inlining naming pruning sparsify",
    "converter": "attributes branches cleanup constants movement propagation",
}
MODULES = {f"graphcheck.passes.{package}.{name}" for package, names in FAMILIES.items() for name in names.split()}
PATTERNS = [
    (each.pass_name, each.function.__name__)
    for each in registered_patterns()
    if PASSES[each.pass_name].function.__module__ in MODULES
]


def runs_on_a_cpu(graph):
    return not any(node.get("data_format") == "NCHW" for node in graph)


@pytest.mark.parametrize(("pass_name", "pattern_name"), PATTERNS)
def test_tensorflow_runs_the_result(tf, pass_name, pattern_name):
    drawn = (on_pattern(pass_name, pattern_name, seed) for seed in range(30))
    runnable = (applied for applied in drawn if runs_on_a_cpu(applied.graph))
    for seed in range(4):
        graph = next(runnable).graph
        feeds = feeds_for(graph, seed)
        for theirs, ours in zip(run_in_tensorflow(tf, graph, feeds), run(graph, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)


def test_folded_random_numbers_are_tensorflows_first_draw(tf):
    for seed in range(4):
        applied = on_pattern("resolve_constant_random_uniform", "random_uniform", seed)
        feeds = feeds_for(applied.before)
        np.testing.assert_array_equal(run(applied.graph, feeds), run_in_tensorflow(tf, applied.before, feeds))
