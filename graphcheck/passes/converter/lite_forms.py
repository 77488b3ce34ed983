"""What the passes that make and match lite ops share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphcheck.ir import Array, DType, Node
from graphcheck.ops.lite.layers import OUTPUT_AXIS
from graphcheck.ops.lite.pointwise import ACTIVATION_OPS
from graphcheck.passes.rewriter import Declined, Rewriter

T = TypeVar("T")

AFFINE = tuple(OUTPUT_AXIS)
ADDS = ("Add", "AddV2")
DIVISIONS = ("RealDiv", "Div")
LITE_ARITHMETIC: Mapping[str, str] = {
    **dict.fromkeys(ADDS, "lite.Add"),
    **dict.fromkeys(DIVISIONS, "lite.Div"),
    "Sub": "lite.Sub",
    "Mul": "lite.Mul",
}
LITE_POOLS: Mapping[str, str] = {"AvgPool": "lite.AveragePool", "MaxPool": "lite.MaxPool"}


def either_order(node: Node, attempt: Callable[[str, str], T]) -> T:
    """`attempt` on the two operands, and then on them swapped. A near match is the refusal that counts."""
    left, right = node.inputs
    try:
        return attempt(left, right)
    except Declined as first:
        try:
            return attempt(right, left)
        except Declined as second:
            raise (first if first.args else second) from None


def some_constant(tensor: str, rw: Rewriter) -> Array:
    """Like `rw.constant`, where an operand that varies is no near match."""
    value = rw.find_constant(tensor)
    if value is None:
        raise Declined
    return value


def require_float32(node: Node, rw: Rewriter) -> None:
    rw.require(node["T"] is DType.float32, f"lite ops compute in float32, not {node['T']}")


def require_no_activation(node: Node, rw: Rewriter) -> None:
    rw.require(node.get("activation", "NONE") == "NONE", f"{node.name} has a fused activation")


def acts_as_scalar(value: Array, beside: str, rw: Rewriter) -> bool:
    """Whether it is one number that adds no axes to the tensor beside it."""
    return value.size == 1 and (value.ndim == 0 or value.ndim <= len(rw.dims(beside)))


def sliding_attrs(node: Node, rw: Rewriter) -> dict[str, Any]:
    """The attributes of a TensorFlow convolution or pool, as its lite op holds them."""
    require_float32(node, rw)
    rw.require(node["data_format"] == "NHWC", "it is not NHWC")
    rw.require(node["padding"] != "EXPLICIT", "it has explicit padding")
    steps = {name: node[name] for name in ("ksize", "strides", "dilations") if node.get(name)}
    rw.require(all(each[::3] == (1, 1) for each in steps.values()), "it slides over the batch or the channels")
    return {"padding": node["padding"], **{name: each[1:3] for name, each in steps.items()}}


def rearranged(tensor: str, value: Array, rw: Rewriter) -> str:
    """A constant with the elements of `tensor` in another order, and so with its range."""
    made = rw.const(np.ascontiguousarray(value), name=f"{rw.root.name}/weights")
    if known := rw.annotation(tensor).range:
        rw.annotate(made, range=known)
    return made


def transposed(tensor: str, order: Sequence[int], rw: Rewriter) -> str:
    value = rw.find_constant(tensor)
    return rw.Transpose(tensor, order) if value is None else rearranged(tensor, value.transpose(order), rw)


def reshaped(tensor: str, shape: Sequence[int], rw: Rewriter) -> str:
    value = rw.find_constant(tensor)
    if value is None:
        return rw.Reshape(tensor, rw.const(shape, DType.int32))
    return rearranged(tensor, value.reshape(shape), rw)


def activated(tensor: str, activation: str, rw: Rewriter) -> str:
    return tensor if activation == "NONE" else rw.op(ACTIVATION_OPS[activation], tensor)
