"""The graph. Nodes and graphs are never changed in place, so a rewrite shares all that it leaves alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from graphcheck.errors import DuplicateNameError, GraphcheckError, InvalidModelError, suggestion
from graphcheck.ir.attributes import Attrs, FunctionRef, Literal
from graphcheck.ir.dtypes import Array, DType
from graphcheck.ir.names import canonical, node_of, split_name, tensor_name
from graphcheck.ir.quantization import Annotation
from graphcheck.ir.signatures import Signature, signature_of
from graphcheck.records import record

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
PRODUCER = 134
"""The GraphDef version of TensorFlow 1.15, for graphs that are built here."""


@dataclass(frozen=True, slots=True)
class Origin:
    """The pass that made a node, and the nodes of the original graph that it stands for."""

    rewrite: str
    sources: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    op: str
    inputs: tuple[str, ...] = ()
    attrs: Attrs = field(default_factory=dict, hash=False)
    """Only those that were written. `node[name]` and `all_attrs` add the op's defaults."""
    controls: tuple[str, ...] = ()
    device: str = ""
    origin: Origin | None = field(default=None, compare=False)
    wire: bytes = field(default=b"", compare=False, repr=False)
    """What a file held beyond the fields above."""
    _dtypes: tuple[DType | None, ...] | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def signature(self) -> Signature | None:
        return signature_of(self.op)

    @property
    def all_attrs(self) -> Attrs:
        signature = signature_of(self.op)
        return {**signature.defaults, **self.attrs} if signature and signature.defaults else self.attrs

    def __getitem__(self, name: str) -> Any:
        try:
            return self.attrs[name] if name in self.attrs else self.all_attrs[name]
        except KeyError:
            raise InvalidModelError(f"node {self.name!r} ({self.op}) lacks the attribute {name!r}") from None

    def get(self, name: str, default: Any = None) -> Any:
        return self.attrs[name] if name in self.attrs else self.all_attrs.get(name, default)

    @property
    def output_dtypes(self) -> list[DType | None] | None:
        """One entry for each output, or None for an op with no signature."""
        if self._dtypes is None and (signature := signature_of(self.op)):
            attrs = self.all_attrs
            found = tuple([dtype for each in signature.outputs for dtype in each.dtypes(attrs)])
            object.__setattr__(self, "_dtypes", found)
        return None if self._dtypes is None else list(self._dtypes)

    @property
    def outputs(self) -> list[str]:
        dtypes = self.output_dtypes
        if dtypes is None or len(dtypes) == 1:
            return [self.name]
        return [tensor_name(self.name, port) for port in range(len(dtypes))]

    @property
    def stateful(self) -> bool:
        """An op with no signature may do anything."""
        signature = signature_of(self.op)
        return signature is None or signature.stateful

    @property
    def literal(self) -> Literal | None:
        value = self.attrs.get("value") if self.op == "Const" else None
        return value if isinstance(value, Literal) else None

    @property
    def colocated_with(self) -> list[str]:
        entries = self.attrs.get("_class")
        if not isinstance(entries, tuple):
            return []
        return [entry[5:] for entry in entries if isinstance(entry, str) and entry.startswith("loc:@")]

    def function_names(self) -> Iterator[str]:
        """The functions that its attributes name."""
        for value in self.attrs.values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, FunctionRef) and item.name:
                    yield item.name

    def predecessors(self) -> list[str]:
        return [*map(node_of, self.inputs), *self.controls]

    def but(self, **changes: Any) -> "Node":
        """Twice as fast as `replace`, and every rewrite and reader comes through here."""
        kept = {"name": self.name, "op": self.op, "inputs": self.inputs, "attrs": self.attrs, "controls": self.controls}
        return Node(**{**kept, "device": self.device, "origin": self.origin, "wire": self.wire, **changes})

    def with_attrs(self, **changes: Any) -> "Node":
        """A value of None removes the attribute."""
        merged = {**self.attrs, **changes}
        return self.but(attrs={name: value for name, value in merged.items() if value is not None})


@dataclass(frozen=True, eq=False)
class Function:
    """The body's inputs are Placeholders, one for each parameter, and its outputs are the results."""

    name: str
    body: "Graph"
    effects: tuple[str, ...] = ()
    """Nodes that run on every call, whether or not a result needs them."""
    wire: bytes = field(default=b"", repr=False)
    """The function as a file held it. It is written back as it is."""


@dataclass(frozen=True, eq=False)
class EntryPoint:
    """The signature by which a file is called."""

    name: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    """The tensor that each key stands for."""

    def side(self, role: str) -> Mapping[str, str]:
        return self.inputs if role == "input" else self.outputs

    def keys(self, role: str) -> dict[str, str]:
        """The tensor for each key. The role settles a key that both an input and an output have."""
        return {**self.inputs, **self.outputs} if role == "output" else {**self.outputs, **self.inputs}


@record
class Container:
    """An input or output that is no tensor, such as a sequence, and the tensors that stand for it."""

    kind: str
    """In words. Two models must agree on them."""
    tensors: tuple[str, ...]
    sizes: frozenset[str] = frozenset()
    """Those of them that only say how much it holds, and so need not vary with the inputs."""
    limit: str = ""
    """What the tensors can express, if that is not all that it can hold."""


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    nodes: Mapping[str, Node]
    """In the order of the file."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """The interface, where a signature or a builder declared one. A GraphDef file cannot hold it."""
    functions: Mapping[str, Function] = field(default_factory=dict)
    variables: Mapping[str, Array] = field(default_factory=dict)
    """The value of each variable, by the name of its VariableV2 or VarHandleOp node."""
    initializers: tuple[str, ...] = ()
    """Nodes that run once before anything else."""
    annotations: Mapping[str, Annotation] = field(default_factory=dict)
    producer: int = PRODUCER
    label: str = "the graph"
    """What messages call it."""
    wire: bytes = b""
    entry_point: EntryPoint | None = None
    signatures: tuple[str, ...] = ()
    """The names of all those in the file that it was read from."""

    @staticmethod
    def of(nodes: Iterable[Node], **fields: Any) -> "Graph":
        by_name: dict[str, Node] = {}
        for node in nodes:
            if node.name in by_name:
                label = fields.get("label", "the graph")
                raise DuplicateNameError(f"{label}: two nodes are named {node.name!r}; rename one")
            by_name[node.name] = node
        return Graph(by_name, **fields)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} nodes: {self.label}>"

    def __getitem__(self, tensor: str) -> Node:
        """The node of that name, or the one that makes that tensor."""
        return self.nodes[node_of(tensor)]

    def but(self, **changes: Any) -> "Graph":
        return replace(self, **changes)

    def with_nodes(self, nodes: Iterable[Node]) -> "Graph":
        """The same graph with other nodes. What was recorded for nodes that are gone goes with them."""
        kept = Graph.of(nodes, label=self.label).nodes
        return replace(
            self,
            nodes=kept,
            inputs=tuple(tensor for tensor in self.inputs if node_of(tensor) in kept),
            outputs=tuple(tensor for tensor in self.outputs if node_of(tensor) in kept),
            variables={name: value for name, value in self.variables.items() if name in kept},
            initializers=tuple(name for name in self.initializers if name in kept),
            annotations={tensor: note for tensor, note in self.annotations.items() if node_of(tensor) in kept},
        )

    def with_node(self, node: Node) -> "Graph":
        """The same graph with `node` added, or in place of the node of its name."""
        return replace(self, nodes={**self.nodes, node.name: node})

    @cached_property
    def _orders(self) -> dict[object, list[Node]]:
        """The last few results of `execution_order`, which nearly everything starts from."""
        return {}

    @cached_property
    def readers(self) -> Mapping[str, Sequence[Node]]:
        """The nodes that read each tensor. Tensors that nothing reads are absent."""
        found: dict[str, list[Node]] = {}
        for node in self:
            for tensor in dict.fromkeys(node.inputs):
                found.setdefault(tensor, []).append(node)
        return found

    def dtype(self, tensor: str) -> DType | None:
        name, port = split_name(tensor)
        dtypes = self.nodes[name].output_dtypes if name in self.nodes else None
        return dtypes[port] if dtypes and port < len(dtypes) else None

    def has_tensor(self, tensor: str) -> bool:
        name, port = split_name(tensor)
        if name not in self.nodes:
            return False
        dtypes = self.nodes[name].output_dtypes if port else None
        return dtypes is None or port < len(dtypes)

    def resolve(self, name: str, role: str = "tensor") -> str:
        """The tensor that a user means by `name`."""
        tensor = canonical(name)
        if self.entry_point and not self.has_tensor(tensor):
            tensor = self.entry_point.keys(role).get(name, tensor)
        if not self.has_tensor(tensor):
            raise GraphcheckError(f"{self.label} has no {role} {name!r}{suggestion(tensor, self.nodes)}")
        return tensor

    def compute_ops(self) -> list[str]:
        return [node.op for node in self if node.op not in ("Const", "Placeholder")]
