"""The parts that a model is drawn from: single ops, and the runs of ops that optimisers look for, with near misses.

Importing this package registers them.
"""

from graphcheck.fuzz.onnx_graphs.motifs import (  # noqa: F401
    arithmetic,
    bodies,
    chains,
    formulas,
    layers,
    moves,
    neighbours,
    pointwise,
    quantized,
    rare,
    sizes,
    windows,
)
