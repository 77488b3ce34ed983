"""Static inference: each tensor's type and shape, and the values of the small ones that follow from constants."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphcheck.ir import INTEGERS, PLACEHOLDERS, Array, DType, Graph, Node, Shape, execution_order, tensor_name
from graphcheck.ops.registry import MOVES, OPAQUE, OPS, PASSES_THROUGH, RANDOM, Op, Refusal
from graphcheck.ops.static import HOLE, Static, Unknown

KERNEL_FAULTS = (ValueError, IndexError, TypeError, KeyError, AttributeError, ArithmeticError)
"""What NumPy raises on operands that make no sense."""

_SMALL = 1024
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22


class ShapeConflict(Refusal):
    pass


def declared_shape(node: Node, producer: int) -> Shape:
    """A placeholder's shape. Old graphs wrote an unknown shape as []."""
    dims: Shape = getattr(node.get("shape"), "dims", None)
    old = node.op == "Placeholder" and producer < _FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS
    return None if old and dims == () else dims


def is_pure(node: Node) -> bool:
    """Whether its outputs follow from its inputs alone, with nothing else happening."""
    op = OPS.get(node.op)
    return op is not None and not node.stateful and op.traits.isdisjoint({RANDOM, OPAQUE})


def infer_node(
    node: Node, inputs: Sequence[Static], graph: Graph, *, strict: bool = False, callers: Collection[str] = ()
) -> list[Static]:
    """A conflict leaves the shapes unknown, or raises ShapeConflict if `strict`."""
    if literal := node.literal:
        return [Static.of(literal.array, literal.dtype)]
    dtypes = node.output_dtypes or [None]
    if node.op in PLACEHOLDERS:
        return [Static(dtypes[0], declared_shape(node, graph.producer))]
    if node.op in _CALLS:
        return _infer_call(node, inputs, graph, callers) or [Static(dtype) for dtype in dtypes]
    op, shapes = OPS.get(node.op), None
    try:
        if op:
            shapes = op.shape.function(*inputs, **op.shape.select(node.all_attrs))
    except Refusal as conflict:
        if strict:
            raise ShapeConflict(f"node {node.name!r} ({node.op}): {conflict}") from None
        return [Static(dtype) for dtype in dtypes]
    except (Unknown, *KERNEL_FAULTS):
        pass
    if not isinstance(shapes, list) or len(shapes) != len(dtypes):
        shapes = [None if isinstance(shapes, list) else shapes] * len(dtypes)
    outputs = [
        replace(shape, dtype=dtype) if isinstance(shape, Static) else Static(dtype, shape)
        for dtype, shape in zip(dtypes, shapes, strict=True)
    ]
    if op and inputs and PASSES_THROUGH in op.traits:
        return [replace(inputs[0], dtype=dtypes[0]), *outputs[1:]]
    if op and inputs and is_pure(node) and all(each.size is not None and each.size <= _SMALL for each in outputs):
        return _with_values(node, op, inputs, outputs) or outputs
    return outputs


def _with_values(node: Node, op: Op, inputs: Sequence[Static], outputs: list[Static]) -> list[Static] | None:
    arrays = [each.value for each in inputs]
    whole = all(array is not None for array in arrays)
    if not whole:
        arrays = _with_holes(node, op, inputs)
    if any(array is None or array.size > _SMALL for array in arrays) or "ctx" in (op.kernel.keywords or ()):
        return None
    try:
        with np.errstate(all="ignore"):
            values = as_outputs(op.kernel.function(*arrays, **op.kernel.select(node.all_attrs)))
    except KERNEL_FAULTS:
        return None
    return [
        Static.of(value, each.dtype) if whole or HOLE not in value else Static(each.dtype, value.shape, partial=value)
        for each, value in zip(outputs, values, strict=False)
    ]


def _with_holes(node: Node, op: Op, inputs: Sequence[Static]) -> list[Array | None]:
    """Operands with their unknown elements marked, where the op only carries those marks along."""
    wide = (DType.int32, DType.int64)
    carried = ("SrcT",) if node.op == "Cast" and node.get("DstT") in wide else ("T", "Tparams")
    if not node.signature or (MOVES not in op.traits and carried != ("SrcT",)):
        return [None]
    kinds = [argument.type for argument in node.signature.inputs for _ in argument.dtypes(node.all_attrs)]

    def marked(static: Static, kind: str) -> Array | None:
        if static.value is not None or kind not in carried or static.dtype not in wide:
            return static.value
        if static.partial is None and static.dtype in INTEGERS and static.size and static.size <= 64:
            return np.full([size or 0 for size in static.dims], HOLE, static.dtype.numpy)
        return static.partial

    return list(map(marked, inputs, kinds))


def _infer_call(node: Node, inputs: Sequence[Static], graph: Graph, callers: Collection[str]) -> list[Static] | None:
    name = next(node.function_names(), "")
    if name not in graph.functions or name in callers or len(callers) > 16:
        return None
    body = graph.functions[name].body.but(functions=graph.functions)
    statics = infer(body, dict(zip(body.inputs, inputs, strict=False)), callers=(*callers, name))
    return [statics.get(tensor, Static()) for tensor in body.outputs]


def as_outputs(result: Any) -> list[Array]:
    if isinstance(result, (tuple, list)):
        return [np.asarray(each) for each in result]
    return [] if result is None else [np.asarray(result)]


def infer(
    graph: Graph,
    given: Mapping[str, Static] | None = None,
    *,
    fed: Collection[str] = (),
    wanted: Iterable[str] | None = None,
    strict: bool = False,
    callers: Collection[str] = (),
) -> dict[str, Static]:
    """What is known of every tensor, or of those that `wanted` needs.

    A `given` tensor is as stated. One that is only `fed` keeps its type and shape, and loses its value.
    """
    given = given or {}
    statics, nothing = dict(given), Static()
    for node in execution_order(graph, wanted, given):
        inputs = [statics.get(tensor, nothing) for tensor in node.inputs]
        for port, static in enumerate(infer_node(node, inputs, graph, strict=strict, callers=callers)):
            tensor = tensor_name(node.name, port)
            if tensor not in given:
                statics[tensor] = Static(static.dtype, static.shape) if tensor in fed else static
    return statics
