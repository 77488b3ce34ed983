"""A graph as the Python code that builds it."""

import dataclasses
import keyword
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphcheck.ir import Array, DType, FunctionRef, Graph, Literal, Node, ShapeAttr, execution_order, split_name
from graphcheck.ir.names import NameSupply

_RESERVED = ("g", "graph", "graphcheck", "ir", "np", "float", "bytes", *keyword.kwlist)


def builder_code(graph: Graph) -> str:
    """Statements that leave the graph in the variable `graph`."""
    identifiers = NameSupply(dict.fromkeys(_RESERVED))
    *lines, built = _Writer(graph, "g", identifiers).lines()
    text = "\n".join([*lines, f"graph = {built}"])
    needs = {"np.": "import numpy as np", "graphcheck.": "import graphcheck", "ir.": "from graphcheck import ir"}
    return "\n".join([*(line for use, line in needs.items() if re.search(rf"\b{re.escape(use)}", text)), "", text])


def spelt(value: Any) -> str:
    """An attribute or an argument as Python."""
    match value:
        case DType() | FunctionRef():
            return repr(value.name)
        case ShapeAttr():
            return repr(value.dims)
        case Literal():
            return spelt(value.array)
        case np.ndarray():
            return f"np.array({_elements(value)}, {value.dtype.name!r})"
        case float() | np.floating():
            short = str(np.float32(value)) if np.float32(value) == value else str(value)
            return short if np.isfinite(value) else f"float({str(value)!r})"
        case tuple() | list():
            return f"[{', '.join(map(spelt, value))}]"
        case np.generic():
            return repr(value.item())
    return repr(value)


def _elements(array: Array) -> str:
    if not array.size:
        return f"np.zeros({array.shape})"
    if array.ndim:
        return f"[{', '.join(_elements(array[at, ...]) for at in range(len(array)))}]"
    return repr(array.item()) if array.dtype == np.float64 and np.isfinite(array) else spelt(array.item())


def _record(value: Any) -> str:
    """An annotation, or one of its fields."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        given = (each.name for each in dataclasses.fields(value) if getattr(value, each.name) is not each.default)
        return f"ir.{type(value).__name__}({', '.join(f'{n}={_record(getattr(value, n))}' for n in given)})"
    if isinstance(value, DType):
        return f"ir.DType.{value.name}"
    return repr(value) if type(value) in (tuple, float) and "inf" not in repr(value) else spelt(value)


class _Writer:
    def __init__(self, graph: Graph, builder: str, identifiers: NameSupply) -> None:
        self._graph = graph
        self._builder = builder
        self._identifiers = identifiers
        self._variables: dict[str, str] = {}

    def lines(self) -> Iterator[str]:
        """The last is the expression that builds the graph."""
        graph, g = self._graph, self._builder
        yield f"{g} = graphcheck.GraphBuilder()"
        for name, function in graph.functions.items():
            body = function.body.but(functions={})
            *lines, built = _Writer(body, self._identifier(name), self._identifiers).lines()
            yield from [*lines, f"{g}.function({name!r}, {built}, {list(function.effects)})"]
        inputs = [graph[name] for name in graph.inputs]
        for node in [*inputs, *(node for node in execution_order(graph) if node.name not in graph.inputs)]:
            call = self._call(node)
            self._variables[node.name] = self._identifier(node.name)
            yield f"{self._variables[node.name]} = {g}.{call}"
        notes = ", ".join(f"{tensor!r}: {_record(note)}" for tensor, note in graph.annotations.items())
        built = f"{g}.build({', '.join(map(self._tensor, graph.outputs))})"
        yield f"{built}.but(annotations={{{notes}}})" if notes else built

    def _identifier(self, name: str) -> str:
        return self._identifiers.fresh(re.sub(r"[^a-z0-9]+|^(?=\d)", "_", name.lower()))

    def _tensor(self, tensor: str) -> str:
        name, port = split_name(tensor)
        return self._variables[name] if name in self._variables and not port else repr(tensor)

    def _call(self, node: Node) -> str:
        if node.op == "Placeholder":
            dtype = "" if node["dtype"] is DType.float32 else f", {spelt(node['dtype'])}"
            return f"input({node.name!r}, {spelt(node['shape'])}{dtype})"
        if node.name in self._graph.variables:
            return f"variable({node.name!r}, {spelt(self._graph.variables[node.name])})"
        options = [] if node.name == node.op and node.name not in self._variables else [f"name={node.name!r}"]
        options += [f"controls=[{', '.join(map(self._tensor, node.controls))}]"] if node.controls else []
        if node.literal:
            return f"const({', '.join([_elements(node.literal.array), spelt(node.literal.dtype), *options])})"
        options += [f"device={node.device!r}"] if node.device else []
        operands, implied = self._operands(node)
        options += [_keyword(node, name, value) for name, value in node.attrs.items() if name not in implied]
        head = f"{node.op}(" if re.fullmatch(r"[A-Z]\w*", node.op) else f"op({node.op!r}, "
        return f"{head}{', '.join([*operands, *options])})"

    def _operands(self, node: Node) -> tuple[list[str], set[str]]:
        """As the builder takes them, and the attributes that it works out from them."""
        signature, tensors = node.signature, [*map(self._tensor, node.inputs)]
        if signature is None:
            return tensors, set()
        operands, implied = [], set()
        for argument in signature.inputs:
            count = len(argument.dtypes(node.all_attrs))
            group, tensors = tensors[:count], tensors[count:]
            operands.append(f"[{', '.join(group)}]" if signature.is_list(argument) else group[0])
            implied |= {argument.count, argument.type} if group else set()
        return operands, implied


def _keyword(node: Node, name: str, value: Any) -> str:
    if not node.signature or name not in node.signature.attrs:  # Nothing tells the builder what kind of value this is.
        return (
            f"{name}=({''.join(f'{_record(item)}, ' for item in value)})"
            if isinstance(value, tuple)
            else f"{name}={_record(value)}"
        )
    return f"**{{{name!r}: {spelt(value)}}}" if keyword.iskeyword(name) else f"{name}={spelt(value)}"
