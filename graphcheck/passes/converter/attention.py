"""Passes that simplify what Keras writes for attention, for dense layers on sequences and for layer normalization."""

import math

import numpy as np

from graphcheck.fidelity import EXACT, ROUNDING
from graphcheck.ir import DType, Node
from graphcheck.passes.converter.lite_forms import (
    ADDS,
    DIVISIONS,
    acts_as_scalar,
    either_order,
    require_float32,
    some_constant,
    transposed,
)
from graphcheck.passes.converter.lowering_back import reshaped_to, size_of
from graphcheck.passes.converter.standing_in import passed_on
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter


@rule(roots={"Reshape"}, fidelity=EXACT)
def resolve_reshape_target(node: Node, rw: Rewriter) -> Replacement:
    """Reshape(x, a computed shape) -> Reshape(x, a constant one), where only one of its sizes is free."""
    rw.match(rw.find_constant(node.inputs[1]) is None)
    sizes = rw.dims(node.name)
    rw.require(sizes.count(None) <= 1, "several of its sizes are free")
    rw.require(0 not in sizes, "it is empty, so a free size could not be worked out")
    return rw.Reshape(node.inputs[0], rw.const([size or -1 for size in sizes], DType.int32))


@rule(roots={"Transpose"}, fidelity=EXACT)
def remove_trivial_transpose(node: Node, rw: Rewriter) -> Replacement:
    """Transpose(x) -> x, where every axis stays in its place."""
    order = some_constant(node.inputs[1], rw).tolist()
    rw.match(order == list(range(len(rw.dims(node.inputs[0])))))
    return passed_on(node.inputs[0], rw)


@rule(roots={"BatchMatMul", "BatchMatMulV2"}, fidelity=ROUNDING)
def convert_batch_matmul_to_dense(node: Node, rw: Rewriter) -> Replacement:
    """BatchMatMul(x, one constant matrix) -> Reshape(FullyConnected(x))."""
    x, weights = node.inputs
    matrix = some_constant(weights, rw)
    rw.match(matrix.ndim == 2 and matrix.size)
    require_float32(node, rw)
    rw.require(not node["adj_x"], "its first operand is transposed")
    units, depth = matrix.shape if node["adj_y"] else matrix.shape[::-1]
    rw.require(rw.dims(x)[-1] == depth, "the length of its rows is not known")
    dense = rw.op("lite.FullyConnected", x, weights if node["adj_y"] else transposed(weights, (1, 0), rw), [])
    return reshaped_to(dense, [*(size_of(x, axis, rw) for axis in range(len(rw.dims(x)) - 1)), units], rw)


@rule(roots={*ADDS, "Mul"}, fidelity=EXACT)
def move_binary_operator_before_split(node: Node, rw: Rewriter) -> Replacement:
    """Reshape(x) op c -> Reshape(x op c as a row), where the Reshape splits x's last axis into the axes of c."""

    def move(split: str, other: str) -> str:
        reshape, value = rw.producer(split, "Reshape"), some_constant(other, rw)
        rw.match(value.ndim > 1 and value.size > value.shape[-1])
        x = reshape.inputs[0]
        rw.require(rw.dims(split)[-value.ndim :] == value.shape, "the constant does not line up with the last axes")
        rw.require(rw.dims(x)[-1:] == (value.size,), "those axes are not the last one of the Reshape's input")
        rw.require_private(reshape)
        return rw.copy_with_input(reshape, 0, rw.copy(node, [x, rw.const(value.ravel(), node["T"])]))

    return either_order(node, move)


@rule(roots={"Maximum"}, fidelity=ROUNDING)
def simplify_centred_variance(node: Node, rw: Rewriter) -> Replacement:
    """max(mean(d²) - mean(d)², 0) -> mean(d²), where d = x - mean(x), so that mean(d) is only rounding."""
    difference, floor = rw.producer(node.inputs[0], "Sub"), some_constant(node.inputs[1], rw)
    mean_square = rw.producer(difference.inputs[0], "Mean")
    centred = rw.producer(rw.producer(mean_square.inputs[0], "Square").inputs[0], "Sub")
    residue = rw.producer(rw.producer(difference.inputs[1], "Square").inputs[0], "Mean")
    mean = rw.producer(centred.inputs[1], "Mean")
    rw.match(residue.inputs[0] == centred.name and acts_as_scalar(floor, mean_square.name, rw))
    require_float32(node, rw)
    rw.require(floor.item() == 0, "the floor is not 0")
    rw.require(mean.inputs[0] == centred.inputs[0] and mean["keep_dims"], "it is not centred on its own mean")
    axes = {tuple(rw.constant(each.inputs[1]).ravel().tolist()) for each in (mean, mean_square, residue)}
    rw.require(len(axes) == 1 and residue["keep_dims"] == mean_square["keep_dims"], "the means are over other axes")
    return mean_square.name


@rule(roots=DIVISIONS, fidelity=ROUNDING)
def convert_division_to_product(node: Node, rw: Rewriter) -> Replacement:
    """x / c -> x * (1 / c), which has an integer kernel."""
    divisor = some_constant(node.inputs[1], rw)
    require_float32(node, rw)
    largest = math.sqrt(np.finfo(np.float32).max)
    rw.require(
        ((np.abs(divisor) > 1 / largest) & (np.abs(divisor) < largest)).all(), "the divisor is too small or large"
    )
    return rw.Mul(node.inputs[0], rw.const(1 / divisor, DType.float32))
