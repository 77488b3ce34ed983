"""Passes that recognise a lite op in the several TensorFlow ops that spell it."""

import numpy as np

from graphcheck.fidelity import EXACT, ROUNDING
from graphcheck.ir import Array, Node
from graphcheck.ops.static import broadcast_dims
from graphcheck.passes.converter.lite_forms import (
    ADDS,
    DIVISIONS,
    acts_as_scalar,
    either_order,
    require_float32,
    require_no_activation,
    sliding_attrs,
    some_constant,
)
from graphcheck.passes.converter.lowering import lite_convolution
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter

_LARGEST_EPSILON = np.float32(1e-3)
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "lite.Conv", "lite.DepthwiseConv")


def _square(tensor: str, rw: Rewriter) -> Node:
    """Square(x) or x * x."""
    node = rw.producer(tensor, "Square", "Mul")
    rw.match(len(set(node.inputs)) == 1)
    return node


@rule(roots={"Mul", *DIVISIONS}, fidelity=ROUNDING, aliases=("IdentifyL2Normalization",))
def identify_l2_normalization(node: Node, rw: Rewriter) -> Replacement:
    """x / sqrt(sum(x²)) on the last axis, with an epsilon added, as a floor or absent -> L2Normalization(x)."""

    def identify(x: str, norm: str) -> str:
        root = rw.producer(norm, "Rsqrt" if node.op == "Mul" else "Sqrt")
        inside = rw.producer(root.inputs[0], "Sum", "Maximum", *ADDS)
        total, epsilon = (inside, np.zeros(())) if inside.op == "Sum" else either_order(inside, sum_and_epsilon)
        square = _square(total.inputs[0], rw)
        rw.require(square.inputs[0] == x, "the norm is that of another tensor")
        require_float32(node, rw)
        axes = set(rw.constant(total.inputs[1]).ravel().tolist())
        rw.require(axes == {-1} or axes == {len(rw.dims(x)) - 1}, "the sum is not over the last axis alone")
        rw.require(total["keep_dims"], "the sum drops its axis")
        rw.require(acts_as_scalar(epsilon, x, rw), "epsilon is not a single number")
        rw.require(0 <= epsilon.item() <= _LARGEST_EPSILON, "epsilon is not between 0 and 1e-3")
        rw.require_private(root, inside, total, square)
        form = {"Sum": "NONE", "Maximum": "MAXIMUM"}.get(inside.op, "ADD")
        return rw.op("lite.L2Normalization", x, form=form, epsilon=epsilon.item())

    def sum_and_epsilon(total: str, epsilon: str) -> tuple[Node, Array]:
        return rw.producer(total, "Sum"), some_constant(epsilon, rw)

    return either_order(node, identify) if node.op == "Mul" else identify(*node.inputs)


@rule(roots={"Sqrt"}, fidelity=ROUNDING, aliases=("IdentifyL2Pool",))
def identify_l2_pool(node: Node, rw: Rewriter) -> Replacement:
    """Sqrt(AvgPool(Square(x))) -> L2Pool(x)."""
    pool = rw.producer(node.inputs[0], "AvgPool", "lite.AveragePool")
    square = _square(pool.inputs[0], rw)
    require_no_activation(pool, rw)
    rw.require_private(pool, square)
    attrs = sliding_attrs(pool, rw) if pool.op == "AvgPool" else {k: pool[k] for k in ("ksize", "strides", "padding")}
    return rw.op("lite.L2Pool", square.inputs[0], **attrs)


@rule(roots={"Minimum", "Maximum"}, fidelity=EXACT, aliases=("IdentifyRelu1",))
def identify_relu1(node: Node, rw: Rewriter) -> Replacement:
    """Minimum(Maximum(x, -1), 1), nested either way -> Relu1(x)."""

    def bounded(x: str, bound: str) -> tuple[str, Array]:
        return x, some_constant(bound, rw)

    clamped, outer_bound = either_order(node, bounded)
    inner = rw.producer(clamped, "Maximum" if node.op == "Minimum" else "Minimum")
    x, inner_bound = either_order(inner, bounded)
    low, high = (inner_bound, outer_bound) if node.op == "Minimum" else (outer_bound, inner_bound)
    rw.require((low == -1).all() and (high == 1).all(), "the bounds are not -1 and 1")
    rw.require(acts_as_scalar(low, x, rw) and acts_as_scalar(high, x, rw), "a bound may change the shape")
    require_float32(node, rw)
    rw.require_private(inner)
    return rw.op("lite.Relu1", x)


@rule(roots=ADDS, fidelity=EXACT, aliases=("IdentifyPRelu",))
def identify_prelu(node: Node, rw: Rewriter) -> Replacement:
    """Relu(x) + a * Relu(-x) -> PRelu(x, -a)."""

    def identify(positive: str, negative: str) -> str:
        x, product = rw.producer(positive, "Relu").inputs[0], rw.producer(negative, "Mul")
        mirrored, slope = either_order(product, lambda relu, a: (rw.producer(relu, "Relu"), some_constant(a, rw)))
        negation = rw.producer(mirrored.inputs[0], "Neg")
        rw.require(negation.inputs[0] == x, "the two halves come from different tensors")
        require_float32(node, rw)
        rw.require(np.isfinite(slope).all(), "the slope is not finite")
        rw.require(not slope.ndim or broadcast_dims(rw.dims(x), slope.shape) == rw.dims(x), "the slope widens x")
        return rw.op("lite.PRelu", x, -slope)

    return either_order(node, identify)


@rule(roots={"BatchToSpaceND"}, fidelity=ROUNDING, aliases=("IdentifyDilatedConv",))
def identify_dilated_conv(node: Node, rw: Rewriter, *, identify_depthwise_conv: bool = True) -> Replacement:
    """BatchToSpaceND(conv(SpaceToBatchND(x))) -> a dilated lite convolution, also for a 1-D one done in 2-D."""
    squeeze = rw.find_producer(node.inputs[0], "Squeeze")
    conv = rw.producer(squeeze.inputs[0] if squeeze else node.inputs[0], *_CONVOLUTIONS)
    expand = rw.producer(conv.inputs[0], "ExpandDims") if squeeze else None
    x, block, paddings = rw.producer((expand or conv).inputs[0], "SpaceToBatchND").inputs
    rw.require(identify_depthwise_conv or "Depthwise" not in conv.op, "identify_depthwise_conv is off")
    is_lite = conv.op.startswith("lite.")
    attrs = conv.all_attrs if is_lite else sliding_attrs(conv, rw)
    plain = attrs["padding"] == "VALID" and {*attrs["strides"], *attrs["dilations"]} == {1}
    rw.require(plain, "the convolution pads, strides or is dilated")
    rates = rw.constant(block).tolist()
    rw.match(len(rates) == (1 if squeeze else 2))
    rw.require(rates == rw.constant(node.inputs[1]).tolist(), "the two block shapes differ")
    margins = (rw.constant(paddings) - rw.constant(node.inputs[2])).tolist()
    rw.require(min(map(min, margins)) >= 0, "more is cropped than was padded")
    rw.require_private(conv, *filter(None, [squeeze]))
    if squeeze and expand:
        unit = _unit_axis(expand, squeeze, rw)
        rates.insert(unit - 1, 1)
        margins.insert(unit - 1, [0, 0])
        x = rw.copy_with_input(expand, 0, x)
    dilated = _dilated(conv, x, rates, margins, rw)
    return rw.copy_with_input(squeeze, 0, dilated) if squeeze else dilated


def _unit_axis(expand: Node, squeeze: Node, rw: Rewriter) -> int:
    axis = int(rw.constant(expand.inputs[1]).item()) % 4
    same = axis in (1, 2) and [each % 4 for each in squeeze["squeeze_dims"]] == [axis]
    rw.require(same, "the axis that is added is not the spatial one that is dropped")
    return axis


def _dilated(conv: Node, x: str, rates: list[int], margins: list[list[int]], rw: Rewriter) -> str:
    is_lite = conv.op.startswith("lite.")
    taps = rw.static_shape(conv.inputs[1])[is_lite : is_lite + 2]
    reaches = [(size - 1) * rate for size, rate in zip(taps, rates, strict=True)]
    is_same = margins == [[reach // 2, reach - reach // 2] for reach in reaches]
    if not is_same and any(map(any, margins)):
        x = rw.Pad(x, rw.const([[0, 0], *margins, [0, 0]]))
    padding = "SAME" if is_same else "VALID"
    if is_lite:
        return rw.copy(conv, [x, *conv.inputs[1:]], dilations=tuple(rates), padding=padding)
    return lite_convolution(conv.op, x, conv.inputs[1], {"dilations": rates, "padding": padding}, rw)
