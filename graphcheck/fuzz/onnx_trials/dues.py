"""What a rewrite need not keep, since the original only gives it by leaving the range of a type."""

import numpy as np
import onnx

from graphcheck.engines.model import Values
from graphcheck.formats.onnx_reader import nested_nodes
from graphcheck.fuzz.onnx_graphs.draft import inlined, needed_by
from graphcheck.fuzz.onnx_trials.examples import HUGE, TINY
from graphcheck.fuzz.onnx_trials.running import on_runtime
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


def is_undefined(model: onnx.ModelProto, output: str, feeds: Values) -> bool:
    """Whether it comes through a cast of a float to an integer type that cannot hold it, which ONNX leaves open."""
    exposed = onnx.ModelProto.FromString(inlined(model).SerializeToString())
    casts = [node for node in needed_by([output], exposed.graph.node) if node.op_type in ("Cast", "CastLike")]
    if not casts:
        return False
    ends = {name for node in casts for name in (node.input[0], node.output[0])}
    exposed.graph.output.extend(
        [onnx.ValueInfoProto(name=name) for name in sorted(ends - {each.name for each in exposed.graph.output})]
    )
    runs = (each for each in on_runtime(exposed.SerializeToString(), [feeds]).results if not isinstance(each, str))
    return any(_overflows(run[node.input[0]], run[node.output[0]]) for run in runs for node in casts)


def _overflows(operand: Array, result: Array) -> bool:
    """A float type too narrow for the integers does not count, since it changes some that are in range too."""
    is_narrowing = operand.dtype.kind == "f" and result.dtype.kind in "iu" and np.can_cast(result.dtype, operand.dtype)
    return is_narrowing and not np.array_equal(np.trunc(operand), result)
