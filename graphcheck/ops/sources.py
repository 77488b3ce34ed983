"""Constants, placeholders and the ops that hand a tensor on unchanged."""

import numpy as np

from graphcheck.ir import Array, Literal, Shape, ShapeAttr, is_float, shape_text
from graphcheck.ops.registry import ELEMENTWISE, OPAQUE, PASSES_THROUGH, Refusal, op, require
from graphcheck.ops.static import Static, fits, merge_shapes, same_as_input, unknown


def _literal_shape(*, value: Literal) -> Shape:
    return value.array.shape


def _declared_shape(*inputs: Static, shape: ShapeAttr) -> Shape:
    return shape.dims


@op("Const", shape=_literal_shape)
def const(*, value: Literal) -> Array:
    return value.array


@op("Placeholder", "PlaceholderV2", shape=_declared_shape, traits={OPAQUE})
def placeholder() -> Array:
    raise Refusal("it was given no value")


@op("PlaceholderWithDefault", shape=_declared_shape, traits={OPAQUE})
def placeholder_with_default(default: Array) -> Array:
    return default


@op(
    "Identity",
    "RefIdentity",
    "StopGradient",
    "PreventGradient",
    "Snapshot",
    shape=same_as_input,
    traits={PASSES_THROUGH, ELEMENTWISE},
)
def identity(x: Array) -> Array:
    return x


@op("IdentityN", shape=lambda *inputs: list(inputs))
def identity_n(*inputs: Array) -> tuple[Array, ...]:
    return inputs


@op("NoOp", "ControlTrigger", "_Retval", shape=unknown, traits={OPAQUE})
def no_op(*inputs: Array) -> None:
    return None


@op("CheckNumerics", "CheckNumericsV2", shape=same_as_input, traits={PASSES_THROUGH})
def check_numerics(x: Array, *, message: str) -> Array:
    require(not is_float(x.dtype) or np.isfinite(x).all(), f"{message}: the tensor holds NaN or infinity")
    return x


@op("EnsureShape", shape=lambda x, *, shape: merge_shapes(x.shape, shape.dims))
def ensure_shape(x: Array, *, shape: ShapeAttr) -> Array:
    require(fits(shape.dims, x.shape), f"the shape {shape_text(x.shape)} is not {shape}")
    return x
