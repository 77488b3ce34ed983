import numpy as np

import graphcheck


def test_sizes_inferred_from_the_original_serve_every_step_of_a_pipeline():
    rng = np.random.default_rng(0)
    g = graphcheck.GraphBuilder()
    x = g.input("image", (None, None, None, None))
    for shape in ((3, 3, 1, 4), (3, 3, 4, 2)):
        x = g.Conv2D(x, rng.normal(size=shape).astype(np.float32), strides=[1, 1, 1, 1], padding="SAME")
        x = g.Relu(g.AddV2(x, rng.normal(size=shape[-1]).astype(np.float32)))
    graphcheck.assert_equivalent(g.build(y=x), "lite")


def test_a_size_outlives_the_step_that_removes_the_only_op_to_state_it():
    g = graphcheck.GraphBuilder()
    rows = g.EnsureShape(g.input("x", (None, 3)), shape=(37, 3))
    last = g.GatherV2(rows, np.int32([36]), np.int32(0))
    graph = g.build(y=g.Mul(last, g.AddV2(np.float32(1), np.float32(2))))
    graphcheck.assert_equivalent(graph, "remove_nodes(op=EnsureShape) fold_constants")
