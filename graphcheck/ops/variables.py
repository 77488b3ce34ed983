"""Variables, both the references of TensorFlow 1 and resources. Their current values live in the run's state."""

from collections.abc import Callable
from dataclasses import field

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType, Shape, ShapeAttr, shape_text
from graphcheck.ops.context import Context, boxed
from graphcheck.ops.gathering import gather, gather_nd, gathered_shape, indexed_dims
from graphcheck.ops.operands import outline
from graphcheck.ops.registry import OPAQUE, TAKES_REFERENCE, op, require
from graphcheck.ops.scattering import COMBINERS, Combine, scattered
from graphcheck.ops.static import Static, merge_shapes, same_as_input, scalar, unknown
from graphcheck.records import record

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""TensorFlow's shared name for a resource that is shared with nothing."""
_UPDATES_REFERENCE = {OPAQUE, TAKES_REFERENCE}


@record
class Variable:
    """What a handle holds. It never changes, so a handle from one run can be fed to another."""

    key: str
    initial: Array | None = field(compare=False, repr=False)

    def current(self, ctx: Context) -> Array | None:
        value: Array | None = ctx.state.get(self.key, self.initial)
        return value

    def read(self, ctx: Context) -> Array:
        value = self.current(ctx)
        if value is None:
            raise GraphcheckError(
                f"the variable {self.key.split('/', 2)[2]!r} has no value; freeze the graph, or give its SavedModel"
            )
        return value


class Reference(Variable):
    """The output of a VariableV2. The engine reads it for any op that does not take references, as that op runs."""


def resource_key(kind: str, ctx: Context) -> str:
    """Nodes with one container and shared name stand for one resource."""
    shared = ctx.node["shared_name"]
    return f"{kind}/{ctx.node['container']}/{ctx.node.name if shared in ('', _ANONYMOUS) else shared}"


def _declare(kind: type[Variable], ctx: Context) -> Array:
    key, initial = resource_key("variable", ctx), ctx.variables.get(ctx.node.name)
    if initial is not None:
        ctx.state.setdefault(key, initial)
    return boxed(kind(key, initial))


def reference_in(tensor: Array) -> Reference | None:
    held = tensor.item() if tensor.dtype.kind == "O" and tensor.ndim == 0 else None
    return held if isinstance(held, Reference) else None


def _variable(handle: Array, ctx: Context) -> Variable:
    """A reference that was fed is a plain array, and stands for a variable that holds it."""
    held = handle.item() if handle.size == 1 else None
    if isinstance(held, Variable):
        return held
    ctx.state.pop(key := f"fed//{ctx.node.name}", None)
    return Reference(key, handle)


def _store(variable: Variable, value: Array, ctx: Context) -> Array | None:
    ctx.state[variable.key] = np.asarray(value)
    return boxed(variable) if isinstance(variable, Reference) else None


@op("VariableV2", shape=lambda *, shape: shape.dims, traits={OPAQUE})
def variable_v2(*, ctx: Context) -> Array:
    return _declare(Reference, ctx)


# In the older op, [] also stood for an unknown shape.
op("Variable", shape=lambda *, shape: shape.dims or None, traits={OPAQUE})(variable_v2)


def _handle_shape(*, shape: ShapeAttr) -> Static:
    return Static(shape=(), held=shape.dims)


@op("VarHandleOp", shape=_handle_shape, traits={OPAQUE})
def var_handle(*, ctx: Context) -> Array:
    return _declare(Variable, ctx)


@op("ReadVariableOp", shape=lambda handle: handle.held, traits={OPAQUE})
def read_variable(handle: Array, *, ctx: Context) -> Array:
    return _variable(handle, ctx).read(ctx)


@op("VarIsInitializedOp", "IsVariableInitialized", shape=scalar, traits=_UPDATES_REFERENCE)
def is_initialized(handle: Array, *, ctx: Context) -> Array:
    return np.array(_variable(handle, ctx).current(ctx) is not None)


def _variable_shape(handle: Static, *, out_type: DType) -> Static | Shape:
    return (None,) if handle.held is None else Static.of_ints(handle.held, out_type)


@op("VariableShape", shape=_variable_shape, traits={OPAQUE})
def variable_shape(handle: Array, *, out_type: DType, ctx: Context) -> Array:
    return np.array(read_variable(handle, ctx=ctx).shape, out_type.numpy)


@op("DisableCopyOnRead", shape=unknown, traits={OPAQUE})
def disable_copy_on_read(handle: Array) -> None:
    """A hint about memory. Values here are never changed in place."""


def _assign_shape(reference: Static, value: Static, *, validate_shape: bool) -> Shape:
    return merge_shapes(reference.shape, value.shape) if validate_shape else value.shape


def assign(handle: Array, value: Array, *, validate_shape: bool, ctx: Context) -> Array | None:
    variable = _variable(handle, ctx)
    if validate_shape and (current := variable.current(ctx)) is not None:
        merge_shapes(current.shape, value.shape)
    return _store(variable, value, ctx)


op("Assign", shape=_assign_shape, traits=_UPDATES_REFERENCE)(assign)
op("AssignVariableOp", shape=unknown, traits={OPAQUE})(assign)


def _register_update(names: tuple[str, str], update: Callable[..., Array]) -> None:
    """The same change to a reference and to a resource."""

    @op(*names, shape=same_as_input, traits=_UPDATES_REFERENCE)
    def kernel(handle: Array, *operands: Array, ctx: Context) -> Array | None:
        variable = _variable(handle, ctx)
        return _store(variable, update(variable.read(ctx), *operands), ctx)


def _register_arithmetic(name: str, function: np.ufunc) -> None:
    def update(current: Array, change: Array) -> Array:
        require(current.shape == change.shape, f"the change must have the shape {shape_text(current.shape)}")
        return np.asarray(function(current, change))

    _register_update((f"Assign{name}", f"Assign{name}VariableOp"), update)


def _register_scatter(name: str, combine: Combine) -> None:
    def update(current: Array, indices: Array, updates: Array) -> Array:
        rows = updates if updates.ndim else np.broadcast_to(updates, indices.shape + current.shape[1:])
        return scattered(current.astype(updates.dtype, copy=False), indices[None, ..., None], rows[None], combine)

    _register_update((f"Scatter{name}", f"ResourceScatter{name}"), update)


_register_arithmetic("Add", np.add)
_register_arithmetic("Sub", np.subtract)
for _name, _combine in COMBINERS.items():
    _register_scatter(_name, _combine)


def _resource_gather_shape(handle: Static, indices: Static, *, batch_dims: int) -> Shape:
    return gathered_shape(Static(shape=handle.held), indices, outline(np.array(batch_dims)), batch_dims=batch_dims)


@op("ResourceGather", shape=_resource_gather_shape, traits={OPAQUE})
def resource_gather(handle: Array, indices: Array, *, batch_dims: int, ctx: Context) -> Array:
    require(batch_dims >= 0, "batch_dims is negative")
    return gather(read_variable(handle, ctx=ctx), indices, np.array(batch_dims), batch_dims=batch_dims)


@op("ResourceGatherNd", shape=lambda handle, indices: indexed_dims(Static(shape=handle.held), indices), traits={OPAQUE})
def resource_gather_nd(handle: Array, indices: Array, *, ctx: Context) -> Array:
    return gather_nd(read_variable(handle, ctx=ctx), indices)


@op("Assert", shape=unknown, traits={OPAQUE})
def assert_(condition: Array, *data: Array, summarize: int) -> None:
    require(condition.ndim == 0, "the condition must be a scalar")
    if not condition:
        shown = [item for each in data for item in each.ravel()[: None if summarize < 0 else summarize].tolist()]
        words = " ".join(item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in shown)
        require(False, f"the model's own assertion failed: {' '.join(words.split())[:300]}")
