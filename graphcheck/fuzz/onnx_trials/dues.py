"""What a rewrite need not keep, since the original only gives it by leaving the range of its floats."""

import numpy as np
import onnx

from graphcheck.formats.onnx_reader import nested_nodes
from graphcheck.fuzz.onnx_graphs.draft import inlined, needed_by
from graphcheck.fuzz.onnx_trials.examples import HUGE, TINY
from graphcheck.ir import Array

_SATURATING = frozenset({"Elu", "Erf", "Exp", "Selu", "Sigmoid", "Softmax", "Softplus", "Tanh"})
"""They rise everywhere, but give equal floats for large operands."""


def is_owed(model: onnx.ModelProto, output: str, expected: Array, turn: int) -> bool:
    """`turn` is the input's place among the example's."""
    if expected.dtype.kind != "f":
        earlier = nested_nodes(needed_by([output], inlined(model).graph.node)) if turn == HUGE else ()
        return _SATURATING.isdisjoint(node.op_type for node in earlier)
    may_overflow = turn in (TINY, HUGE) or (expected.dtype == np.float16 and np.isinf(expected).any())
    return not expected.size or bool(np.isfinite(expected).all() if may_overflow else np.isfinite(expected).any())
