"""Passes that simplify integer ops, or suit their weights to fast kernels."""

import math

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import APPROXIMATE, EXACT
from graphcheck.ir import Array, DType, Node
from graphcheck.ops.lite.pointwise import ACTIVATION_OPS, CLAMPS
from graphcheck.ops.lite.quantized import FLOAT_OP, INTEGER_OP, shuffle
from graphcheck.passes.converter.grids import Grid
from graphcheck.passes.converter.lite_forms import acts_as_scalar, either_order, some_constant
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_UNFUSED = {INTEGER_OP[op]: activation for activation, op in ACTIVATION_OPS.items()}
_DENSE = INTEGER_OP["lite.FullyConnected"]
_SAFE_DISTANCE = 16
"""Kernels that add two products in 16 bits overflow if both weights have code 0 and lie closer than this."""


def _never_clips(grid: Grid, low: float, high: float) -> bool:
    codes = grid.quantization
    return bool(codes.encode(np.array([low, high], np.float64), grid.dtype).tolist() == [codes.lowest, codes.highest])


@rule(roots=FLOAT_OP, fidelity=EXACT, aliases=("RemoveTrivialQuantizedActivationFunc",))
def remove_trivial_quantized_activation_func(node: Node, rw: Rewriter) -> Replacement:
    """Drop a Relu, Relu1 or Relu6, fused or not, that lets every code through."""
    activation, grid = _UNFUSED.get(node.op) or node.get("activation", "NONE"), Grid.of_result(node)
    rw.match(activation != "NONE")
    rw.require(_never_clips(grid, *CLAMPS[activation]), "it clips some codes")
    if node.op not in _UNFUSED:
        return rw.copy(node, activation="NONE")
    rw.require(Grid.of_operand(node, 0) == grid, "it also changes the parameters")
    return node.inputs[0]


@rule(roots={INTEGER_OP["Minimum"], INTEGER_OP["Maximum"]}, fidelity=EXACT, aliases=("RemoveTrivialQuantizedMinMax",))
def remove_trivial_quantized_min_max(node: Node, rw: Rewriter) -> Replacement:
    """Minimum(x, c) or Maximum(x, c) -> x, where c lets every code through."""

    def remove(x: str, other: str) -> str:
        codes, grid = some_constant(other, rw), Grid.of_result(node)
        rw.require(acts_as_scalar(codes, x, rw), "the bound may change the shape")
        bound = Grid.of_operand(node, node.inputs.index(other)).quantization.decode(codes).item()
        clamp = (-math.inf, bound) if FLOAT_OP[node.op] == "Minimum" else (bound, math.inf)
        rw.require(_never_clips(grid, *clamp), "it clips some codes")
        rw.require(Grid.of_operand(node, node.inputs.index(x)) == grid, "it also changes the parameters")
        return x

    return either_order(node, remove)


def _with_weights(node: Node, codes: Array, rw: Rewriter, **attrs: bool) -> str:
    weights = rw.const(codes, name=f"{node.name}/weights")
    rw.annotate(weights, quantization=None if attrs else Grid.of_operand(node, 1).quantization)
    return rw.copy(node, [node.inputs[0], weights, *node.inputs[2:]], op=None, **attrs)


@rule(
    roots={_DENSE, INTEGER_OP["lite.Conv"]},
    fidelity=APPROXIMATE,
    bound=0.02,
    aliases=("EnsureUint8WeightsSafeForFastInt8Kernels",),
)
def ensure_uint8_weights_safe_for_fast_int8_kernels(
    node: Node, rw: Rewriter, *, allow_nudging_weights: bool = False, has_default_ranges_flag: bool = False
) -> Replacement:
    """Weight code 0 -> 1 within 15 places of the last 0 that was kept. Each such weight moves by one step."""
    codes = rw.constant(node.inputs[1])
    rw.match(codes.dtype == np.uint8 and not node["shuffled"])
    nudged, kept = codes.copy(), -_SAFE_DISTANCE
    for place in np.flatnonzero(codes == 0).tolist():
        if place - kept < _SAFE_DISTANCE:
            nudged.flat[place] = 1
        else:
            kept = place
    changed = np.count_nonzero(nudged != codes)
    rw.match(changed)
    if not allow_nudging_weights and not has_default_ranges_flag:
        raise GraphcheckError(
            f"node {node.name!r} has weights with code 0 too close together for fast 8-bit kernels; "
            "train with narrow_range, or set allow_nudging_weights=true"
        )
    guessed = "" if allow_nudging_weights else ", because default ranges already give up accuracy"
    rw.explain(f"moved {changed} weights by one code{guessed}")
    return _with_weights(node, nudged, rw)


@rule(roots={_DENSE}, fidelity=EXACT, aliases=("ShuffleFCWeights",))
def shuffle_fc_weights(node: Node, rw: Rewriter) -> Replacement:
    """Store FullyConnected weights in blocks of 4 by 16 with the sign bit flipped, as one fast kernel reads them."""
    rw.match(not node["shuffled"] and (node["Tcodes"][0], node["Tresult"]) == (DType.uint8, DType.int16))
    codes = rw.constant(node.inputs[1])
    rw.require(rw.dims(node.name)[0] in (1, 4), "the batch size is not 1 or 4")
    rw.require(codes.shape[0] % 4 == codes.shape[1] % 16 == 0, "the weights are not whole blocks")
    rw.require(node["zero_points"][:2] == (128, 128), "the zero points are not 128")
    return _with_weights(node, shuffle(codes), rw, shuffled=True)
