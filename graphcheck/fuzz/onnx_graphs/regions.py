"""Quantizing a run of nodes as ONNX Runtime's quantizer would, with a pair of ops on each float tensor."""

from typing import Any

import numpy as np
from onnx import NodeProto

from graphcheck.fuzz.onnx_graphs.draft import Tensor, copied
from graphcheck.fuzz.onnx_graphs.motifs.quantized import Grid, dequantize, drawn_grid, near, quantize, rounded
from graphcheck.fuzz.onnx_graphs.sketch import FLOAT32, Sketch, require

_WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_COMBINING = _WEIGHTED | {"Add", "Mul", "Sub", "Concat", "Where"}
"""The other ops take only their first operand as codes."""
_MOST_NODES = 6


def quantize_from(g: Sketch, start: int) -> None:
    """Nothing reads the nodes from `start` on yet."""
    nodes, usual = g.nodes[start:], drawn_grid(g)
    require(0 < len(nodes) <= _MOST_NODES and not any("Linear" in node.op_type for node in nodes))
    del g.nodes[start:]
    grids: dict[str, Grid] = {}
    for node, following in zip(nodes, [*nodes[1:], None], strict=True):
        node, scales = copied(node), list[Any]()
        for place, name in enumerate(node.input[: None if node.op_type in _COMBINING else 1]):
            if name and g.tensors[name].dtype == FLOAT32:
                operand, grid = _operand(g, node, place, grids, near(g, usual), scales)
                node.input[place] = operand.name
                scales.append(grid.scale)
        g.nodes.append(node)
        result = g.tensors[node.output[0]]
        is_fused = following is not None and following.op_type in ("Relu", "Clip") and g.dice.flag()
        grids[result.name] = near(g, grids.get(node.input[0], usual))
        if result.dtype == FLOAT32 and not is_fused:
            node.output[0] = g.declare(result.name, result.dtype, result.shape).name
            rounded(g, g.tensors[node.output[0]], grids[result.name])
            g.nodes[-1].output[0] = result.name


def _operand(
    g: Sketch, node: NodeProto, place: int, grids: dict[str, Grid], grid: Grid, scales: list[Any]
) -> tuple[Tensor, Grid]:
    x = g.tensors[node.input[place]]
    if x.name in grids:
        return x, grids[x.name]
    if x.name not in g.constants or g.dice.one_in(6):
        y = x if x.name in g.constants and g.dice.flag() else rounded(g, x, grid)
        grids[y.name] = grid
        return y, grid
    values, has_weights = g.constants[x.name], node.op_type in _WEIGHTED
    if has_weights and place == 2 and len(scales) == 2 and np.size(scales[1]) in (1, values.size) and x.rank == 1:
        scale = np.array(scales[0] * scales[1] * g.dice.usually(1, 2, odds=6), np.float32)
        grid = Grid(scale, np.zeros(np.shape(scale), np.int32), 0 if np.ndim(scale) else None)
        return dequantize(g, g.const(np.round(values / scale), np.int32), grid), grid
    if not has_weights:
        return dequantize(g, quantize(g, x, grid), grid), grid
    # Seven bits, since sums of two products of full bytes saturate on some processors.
    grid = Grid(np.float32(0.04), np.int8(g.dice.usually(0, 3)))
    if g.opset > 12 and x.rank > 1 and g.dice.one_in(3):
        axis = g.dice.usually(0 if node.op_type == "Conv" else 1, 1 if node.op_type == "Conv" else 0)
        grid = Grid(
            g.dice.values([values.shape[axis]], np.float32, 0.04, 0.08), np.zeros(values.shape[axis], np.int8), axis
        )
    return dequantize(g, g.const(np.round(values / 0.04).clip(-60, 60), np.int8), grid), grid
