"""Passes that make an op absorb the arithmetic or the activation beside it."""

import numpy as np

from graphcheck.fidelity import EXACT, ROUNDING
from graphcheck.ir import Array, Node
from graphcheck.ops.lite.layers import OUTPUT_AXIS
from graphcheck.ops.lite.pointwise import ACTIVATION_OPS
from graphcheck.passes.converter.lite_forms import (
    AFFINE,
    DIVISIONS,
    LITE_ARITHMETIC,
    LITE_POOLS,
    acts_as_scalar,
    either_order,
    require_float32,
    require_no_activation,
    sliding_attrs,
    some_constant,
)
from graphcheck.passes.converter.lowering import WITH_ACTIVATION
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.records import record

_ACTIVATION_OF = {op: activation for activation, op in ACTIVATION_OPS.items()}


@rule(roots=_ACTIVATION_OF, fidelity=EXACT, aliases=("FuseActivationFunctions",))
def fuse_activation_functions(node: Node, rw: Rewriter) -> Replacement:
    """f(op(x)) -> op(x, activation=f), for Relu, Relu1 or Relu6 and an op that TFLite gives that field."""
    source = rw.producer(node.inputs[0], *WITH_ACTIVATION, *LITE_ARITHMETIC, *LITE_POOLS)
    require_float32(source, rw)
    require_no_activation(source, rw)
    rw.require_private(source)
    activation = _ACTIVATION_OF[node.op]
    if source.op in LITE_POOLS:
        return rw.op(LITE_POOLS[source.op], *source.inputs, activation=activation, **sliding_attrs(source, rw))
    return rw.copy(source, op=LITE_ARITHMETIC.get(source.op), activation=activation)


@record
class _Linear:
    """x * factor + shift, in float64. None stands for a part that does nothing."""

    factor: Array | None = None
    shift: Array | None = None

    @staticmethod
    def of(binary: Node, x: str, constant: Array, rw: Rewriter) -> "_Linear":
        value, x_first = constant.astype(np.float64).ravel(), binary.inputs[0] == x
        if binary.op in DIVISIONS:
            rw.require(x_first, "the constant is divided by the tensor")
            with np.errstate(divide="ignore"):
                return _Linear(factor=1 / value)
        if binary.op == "Sub":
            return _Linear(shift=-value) if x_first else _Linear(np.array([-1.0]), value)
        return _Linear(factor=value) if binary.op == "Mul" else _Linear(shift=value)


def _bias(layer: Node, rw: Rewriter) -> Array:
    if layer["N"]:
        return rw.constant(layer.inputs[2]).astype(np.float64)
    return np.zeros(rw.static_shape(layer.inputs[1])[OUTPUT_AXIS[layer.op]])


def _rebuilt(layer: Node, x: str, factor: Array | None, bias: Array, rw: Rewriter) -> str:
    """The layer with new constants. `factor` scales the weights of each output channel."""

    def stored(value: Array, role: str) -> str:
        narrowed = value.astype(layer["T"].numpy)
        rw.require(np.isfinite(narrowed).all(), f"the new {role} would not be finite")
        return rw.const(narrowed, name=f"{layer.name}/{role}")

    weights = layer.inputs[1]
    if factor is not None:
        old = rw.constant(weights)
        weights = stored(old * factor.reshape(-1, *[1] * (old.ndim - 1 - OUTPUT_AXIS[layer.op])), "weights")
    return rw.copy(layer, [x, weights, stored(bias, "bias")], N=1)


@rule(roots={*LITE_ARITHMETIC, "BiasAdd"}, fidelity=ROUNDING, aliases=("FuseBinaryIntoPrecedingAffine",))
def fuse_binary_into_preceding_affine(node: Node, rw: Rewriter) -> Replacement:
    """affine(x, w, b) + - * / c -> affine(x, w', b'), for one c or one for each channel."""

    def fuse(y: str, other: str) -> str:
        layer, constant = rw.producer(y, *AFFINE), some_constant(other, rw)
        require_no_activation(layer, rw)
        rw.require_private(layer)
        rw.require(node.get("data_format", "NHWC") == "NHWC", "the bias is on another axis")
        rw.require(constant.ndim <= len(rw.dims(y)), "the constant adds axes to the result")
        bias = _bias(layer, rw)
        on_channels = constant.size == 1 or constant.size == constant.shape[-1] == bias.size
        rw.require(on_channels, "the constant varies on more than the channels")
        change = _Linear.of(node, y, constant, rw)
        with np.errstate(all="ignore"):
            bias = bias * (1 if change.factor is None else change.factor)
            return _rebuilt(
                layer, layer.inputs[0], change.factor, bias + (0 if change.shift is None else change.shift), rw
            )

    return either_order(node, fuse)


@rule(roots=AFFINE, fidelity=ROUNDING, aliases=("FuseBinaryIntoFollowingAffine",))
def fuse_binary_into_following_affine(node: Node, rw: Rewriter) -> Replacement:
    """affine(x + - * / c, w, b) -> affine(x, w', b'), for a single number c."""
    binary = rw.producer(node.inputs[0], *LITE_ARITHMETIC)

    def fuse(x: str, other: str) -> str:
        constant = some_constant(other, rw)
        rw.require(acts_as_scalar(constant, x, rw), "the constant is not a single number")
        rw.require_private(binary)
        change, weights, bias = _Linear.of(binary, x, constant, rw), rw.constant(node.inputs[1]), _bias(node, rw)
        with np.errstate(all="ignore"):
            if change.shift is not None:
                unpadded = node.get("padding") != "SAME" or weights.shape[1:3] == (1, 1)
                rw.require(unpadded, "the padding would be shifted too")
                by_channel = np.moveaxis(weights, OUTPUT_AXIS[node.op], 0).reshape(bias.size, -1)
                bias = bias + change.shift * by_channel.sum(1, dtype=np.float64)
            return _rebuilt(node, x, change.factor, bias, rw)

    return either_order(binary, fuse)


@rule(
    roots={*LITE_ARITHMETIC, *LITE_ARITHMETIC.values()}, fidelity=EXACT, aliases=("FuseBroadcastIntoFollowingBinary",)
)
def fuse_broadcast_into_following_binary(node: Node, rw: Rewriter) -> Replacement:
    """Concat(x, ..., x) op y -> x op y, where broadcasting repeats x anyway."""

    def fuse(repeated: str, y: str) -> str:
        *copies, stated = rw.producer(repeated, "ConcatV2").inputs
        x = copies[0]
        rw.match(set(copies) == {x} and rw.dims(x))
        from_end = int(rw.constant(stated).item()) % len(rw.dims(x)) - len(rw.dims(x))
        rw.require(rw.dims(x)[from_end] == 1, f"{x} may be wider than 1 on the axis")
        supplied = len(rw.dims(y)) >= -from_end and rw.dims(y)[from_end] == len(copies)
        rw.require(supplied, f"{y} does not supply the repeated size")
        return rw.copy_with_input(node, node.inputs.index(repeated), x)

    return either_order(node, fuse)
