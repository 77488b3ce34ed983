"""How far rounding alone moves the outputs of a small model.

A sound kernel gives the exact result for operands that are a few roundings off. So a copy of the model moves each
operand of each op that rounds, at random, and is run several times. That shows cancellation wherever it arises.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx
from onnx import helper

from graphcheck.engines.model import Values
from graphcheck.formats.onnx_reader import subgraphs
from graphcheck.fuzz.onnx_graphs.draft import inlined
from graphcheck.fuzz.onnx_trials.running import on_runtime
from graphcheck.ir import Array

_ROUNDING = frozenset(
    """Add AveragePool BatchNormalization Conv ConvTranspose CumSum Div Einsum Erf Exp Gemm GlobalAveragePool
    InstanceNormalization LayerNormalization Log LogSoftmax MatMul Mean Mul ReduceMean ReduceSum Sigmoid Softmax Sub Sum
    Tanh""".split()  # noqa: SIM905
)
_ROUNDINGS, _RUNS = 2, 8
_MARGIN = 3
"""Times the largest move that was seen."""


def rounding_noise(model: onnx.ModelProto, all_feeds: Sequence[Values]) -> list[dict[str, Array]]:
    """For each input, how far each element of each float output may be off. It may lack any of them."""
    shaken = onnx.shape_inference.infer_shapes(inlined(model))
    _shake(shaken.graph, {})
    moved = on_runtime(shaken.SerializeToString(), [feeds for feeds in all_feeds for _ in range(_RUNS)]).results
    return [_spread(moved[start : start + _RUNS]) for start in range(0, _RUNS * len(all_feeds), _RUNS)]


@np.errstate(all="ignore")
def _spread(runs: Sequence[Values | str]) -> dict[str, Array]:
    results = [each for each in runs if not isinstance(each, str)]
    return {
        name: _MARGIN * np.nan_to_num(np.ptp([each[name] for each in results], axis=0), posinf=0)
        for name, first in (results[0] if results else {}).items()
        if first.dtype.kind == "f" and all(each[name].shape == first.shape for each in results)
    }


@cache
def _has_a_float_attribute(op: str) -> bool:
    """An attribute is a float32 even in a float64 model, so the op's result is only given that closely."""
    return any(each.type == each.type.FLOAT for each in onnx.defs.get_schema(op).attributes.values())


def _shake(graph: onnx.GraphProto, outer: dict[str, int]) -> None:
    declared = (*graph.input, *graph.value_info, *graph.output)
    types = outer | {each.name: each.type.tensor_type.elem_type for each in declared}
    types |= {each.name: each.data_type for each in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        for body in subgraphs(node):
            _shake(body, types)
        for place, name in enumerate(node.input if node.op_type in _ROUNDING and not node.domain else ()):
            if (kind := types.get(name)) in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
                dtype = np.float32 if _has_a_float_attribute(node.op_type) else helper.tensor_dtype_to_np_dtype(kind)
                most = _ROUNDINGS * float(np.finfo(dtype).epsneg)
                share, move, node.input[place] = (f"{node.output[0]} {place} {each}" for each in ("share", "by", "to"))
                seed = float(len(nodes) + len(types))
                nodes.append(helper.make_node("RandomUniformLike", [name], [share], low=-most, high=most, seed=seed))
                nodes.append(helper.make_node("Mul", [name, share], [move]))
                nodes.append(helper.make_node("Add", [name, move], [node.input[place]]))
        nodes.append(node)
    shaken = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(shaken.node)
