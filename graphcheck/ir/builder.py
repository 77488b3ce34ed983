"""Making nodes without spelling out what their signatures already imply."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.ir.attributes import Literal, ShapeAttr
from graphcheck.ir.dtypes import Array, DType
from graphcheck.ir.graph import Function, Graph, Node
from graphcheck.ir.names import NameSupply, split_name
from graphcheck.ir.signatures import Argument, Signature, coerce, known_ops, signature_of

Operand: TypeAlias = Any
"""A tensor's name, a value to make a constant of, or a list of those where the op takes a list."""


class NodeFactory:
    """`factory.op("Relu", x)`, or `factory.Relu(x)`, adds a node and returns its name, which is its first output."""

    def dtype(self, tensor: str) -> DType | None:
        raise NotImplementedError

    def _name_for(self, op: str, name: str | None) -> str:
        raise NotImplementedError

    def _insert(self, node: Node) -> None:
        raise NotImplementedError

    def __getattr__(self, op: str) -> Callable[..., str]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.op, op)

    def const(self, value: object, dtype: Any = None, *, name: str | None = None, controls: Iterable[str] = ()) -> str:
        literal = value if isinstance(value, Literal) else Literal.of(value, None if dtype is None else DType.of(dtype))
        return self.op("Const", name=name, controls=controls, dtype=literal.dtype, value=literal)

    def op(
        self,
        op: str,
        /,
        *operands: Operand,
        name: str | None = None,
        controls: Iterable[str] = (),
        device: str = "",
        **attrs: Any,
    ) -> str:
        """Type and count attributes (`T`, `N`, ...) are worked out from the operands."""
        signature = signature_of(op)
        if signature is None:
            raise GraphcheckError(f"there is no op {op!r}{suggestion(op, known_ops())}")
        if len(operands) != len(signature.inputs):
            wanted = ", ".join(argument.name for argument in signature.inputs)
            raise GraphcheckError(f"{op} takes {len(signature.inputs)} operands ({wanted}), not {len(operands)}")
        attrs = {key: coerce(signature.attrs[key].type, v) if key in signature.attrs else v for key, v in attrs.items()}
        groups = [
            (argument, list(operand) if signature.is_list(argument) else [operand])
            for argument, operand in zip(signature.inputs, operands, strict=True)
        ]
        # Tensors settle the types first, so that a plain number takes the type of the tensor beside it.
        for argument, group in groups:
            self._infer_attrs(signature, argument, group, attrs)
        inputs: list[str] = []
        for argument, group in groups:
            tensors = [item if isinstance(item, str) else self._literal(item, argument, attrs) for item in group]
            self._infer_attrs(signature, argument, tensors, attrs)
            inputs += tensors
        node = Node(self._name_for(op, name), op, tuple(inputs), attrs, tuple(controls), device)
        self._insert(node)
        return node.name

    def _literal(self, value: object, argument: Argument, attrs: dict[str, Any]) -> str:
        dtype = attrs.get(argument.type, DType.__members__.get(argument.type))
        return self.const(value, dtype if isinstance(dtype, DType) else None)

    def _infer_attrs(
        self, signature: Signature, argument: Argument, group: Sequence[Operand], attrs: dict[str, Any]
    ) -> None:
        if argument.count:
            attrs[argument.count] = len(group)
        if argument.type in attrs or argument.type not in signature.attrs:
            return
        dtypes = [dtype for item in group if isinstance(item, str) and (dtype := self.dtype(item))]
        if signature.attrs[argument.type].type == "type":
            if dtypes:
                attrs[argument.type] = dtypes[0]
        elif len(dtypes) == len(group):
            attrs[argument.type] = tuple(dtypes)


class GraphBuilder(NodeFactory):
    """Builds a graph in code.

    g = GraphBuilder()
    x = g.input("x", (None, 4))
    graph = g.build(y=g.Relu(g.MatMul(x, weights)))
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._inputs: list[str] = []
        self._functions: dict[str, Function] = {}
        self._variables: dict[str, Array] = {}
        self._names = NameSupply(self.nodes)

    def dtype(self, tensor: str) -> DType | None:
        name, port = split_name(tensor)
        dtypes = self.nodes[name].output_dtypes if name in self.nodes else None
        return dtypes[port] if dtypes and port < len(dtypes) else None

    def _name_for(self, op: str, name: str | None) -> str:
        if name in self.nodes:
            raise GraphcheckError(f"the graph already has a node named {name!r}")
        return name or self._names.fresh(op.rpartition(".")[2].lstrip("_"))

    def _insert(self, node: Node) -> None:
        self.nodes[node.name] = node

    def input(self, name: str, shape: Sequence[int | None] | ShapeAttr | None, dtype: Any = DType.float32) -> str:
        self._inputs.append(self.op("Placeholder", name=name, dtype=dtype, shape=shape))
        return name

    def variable(self, name: str, value: object) -> str:
        """A resource variable, to be read with ReadVariableOp."""
        literal = Literal.of(value)
        self._variables[name] = literal.array
        return self.op("VarHandleOp", name=name, dtype=literal.dtype, shape=literal.array.shape, shared_name=name)

    def function(self, name: str, body: Graph, effects: Iterable[str] = ()) -> str:
        """Add `body` to the function library, for If, While and the call ops."""
        self._functions |= {**body.functions, name: Function(name, body, tuple(effects))}
        return name

    def outputs(self, node: str) -> list[str]:
        return self.nodes[node].outputs

    def build(self, *outputs: str, **named: str) -> Graph:
        """A keyword gives an output that name, by renaming its node where it can and with an Identity otherwise."""
        nodes = dict(self.nodes)
        used = {name for node in nodes.values() for name in node.predecessors()}
        listed = [split_name(tensor)[0] for tensor in (*outputs, *named.values(), *self._inputs)]
        for name, tensor in named.items():
            if name == tensor:
                continue
            if name in nodes:
                raise GraphcheckError(f"the graph already has a node named {name!r}")
            if tensor in nodes and tensor not in used and listed.count(tensor) == 1:
                nodes[name] = nodes.pop(tensor).but(name=name)
            else:
                nodes[name] = Node(name, "Identity", (tensor,), {"T": self.dtype(tensor)})
        return Graph(nodes, tuple(self._inputs), (*outputs, *named), dict(self._functions), dict(self._variables))
