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
