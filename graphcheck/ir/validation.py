"""Would TensorFlow load this graph? Op names, arity, ports, dtypes, attributes and colocation."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from graphcheck.errors import InvalidModelError, suggestion
from graphcheck.ir.attributes import FunctionRef, Literal, Opaque, ShapeAttr
from graphcheck.ir.dtypes import DType
from graphcheck.ir.graph import Graph, Node
from graphcheck.ir.names import split_name
from graphcheck.ir.signatures import Attribute, Signature, known_ops
from graphcheck.ir.traversal import execution_order

_CLASSES = {
    "int": int,
    "float": float,
    "bool": bool,
    "string": str,
    "type": DType,
    "shape": ShapeAttr,
    "tensor": Literal,
    "func": FunctionRef,
}


def problems(graph: Graph, wanted: Iterable[str] | None = None, fed: Collection[str] = ()) -> Iterator[str]:
    """Each reason to refuse the graph.

    TensorFlow imports every node, so all are checked, except that an unknown op only counts where the `wanted`
    tensors need it: a custom op in a leftover input pipeline harms nobody.
    """
    try:
        execution_order(graph)
        needed = None if wanted is None else {node.name for node in execution_order(graph, wanted, fed)}
    except InvalidModelError as error:
        yield str(error).removeprefix(f"{graph.label}: ")
        return
    dtypes = {node.name: node.output_dtypes for node in graph}
    for node in graph:
        signature = node.signature
        if signature:
            found = [*_attr_problems(node, signature)] or [*_input_problems(node, signature, dtypes)]
        elif node.op not in graph.functions and (needed is None or node.name in needed):
            found = [f"there is no such op{suggestion(node.op, known_ops())}"]
        else:
            found = []
        found += [
            f"is colocated with {name!r}, which does not exist" for name in node.colocated_with if name not in dtypes
        ]
        found += [
            f"calls the function {name!r}, which is not in the library"
            for name in node.function_names()
            if name not in graph.functions and (needed is None or node.name in needed)
        ]
        yield from (f"node {node.name!r} ({node.op}): {problem}" for problem in found)


def validate(graph: Graph, wanted: Iterable[str] | None = None, fed: Collection[str] = ()) -> None:
    for problem in problems(graph, wanted, fed):
        raise InvalidModelError(f"{graph.label}: {problem}")


def _attr_problems(node: Node, signature: Signature) -> Iterator[str]:
    # TensorFlow 2 ignores attributes that an op does not have, so they are no problem here either.
    for name, attribute in signature.attrs.items():
        if name not in node.attrs:
            if name not in signature.defaults:
                yield f"lacks the required attribute {name!r}"
        elif problem := _value_problem(node.attrs[name], attribute):
            yield f"the attribute {name!r} {problem}"
    if node.op == "Const" and node.literal and node.literal.dtype is not node.attrs.get("dtype"):
        yield f"holds {node.literal.dtype} but declares {node.attrs.get('dtype')}"


def _value_problem(value: Any, attribute: Attribute) -> str | None:
    if isinstance(value, Opaque):
        return None
    is_list = attribute.type.startswith("list(")
    items = value if isinstance(value, tuple) else (value,)
    wanted = _CLASSES[attribute.type[5:-1] if is_list else attribute.type]
    if is_list != isinstance(value, tuple) or any(type(item) is not wanted for item in items):
        return f"must be of the kind {attribute.type}, not {value!r}"
    if attribute.allowed is not None and any(item not in attribute.allowed for item in items):
        return f"is {value!r}, but must be one of {', '.join(map(str, attribute.allowed))}"
    if attribute.minimum is not None and (len(value) if is_list else value) < attribute.minimum:
        return f"is {value!r}, below its minimum {'length ' if is_list else ''}of {attribute.minimum}"
    return None


def _input_problems(node: Node, signature: Signature, dtypes: dict[str, list[DType | None] | None]) -> Iterator[str]:
    attrs = node.all_attrs
    wanted = [dtype for argument in signature.inputs for dtype in argument.dtypes(attrs)]
    if len(wanted) != len(node.inputs):
        yield f"takes {len(wanted)} inputs but is given {len(node.inputs)}"
        return
    for index, (tensor, dtype) in enumerate(zip(node.inputs, wanted, strict=True)):
        name, port = split_name(tensor)
        made = dtypes[name]
        if made is None:
            continue
        if port >= len(made):
            yield f"reads output {port} of {name!r}, which has {len(made)}"
        elif dtype and made[port] and made[port] is not dtype:
            yield f"input {index} must be {dtype}, but {tensor!r} is {made[port]}"
