"""What a rule sees. It looks at the graph and builds a replacement; the driver does the editing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

from graphcheck.ir import Annotation, Array, Dims, DType, Graph, Literal, Node, node_of, split_name
from graphcheck.ir.builder import NodeFactory
from graphcheck.ops.inference import infer_node
from graphcheck.ops.registry import PASSES_THROUGH, has_trait
from graphcheck.ops.static import Static
from graphcheck.passes.editor import Editor
from graphcheck.passes.job import Job

Replacement: TypeAlias = str | Sequence[str | None] | None
"""The tensor that replaces output 0, or one for each output. An output with none must be unused, or the rule is
declined. An empty list deletes a node that only control edges refer to. None changes no node."""


class Declined(Exception):
    """Ends a rule's attempt. It has a reason if the match was near, and none if the pattern is simply absent."""


class Rewriter(NodeFactory):
    """Methods that find something end the attempt when it is not there, so a rule reads straight down.

    New nodes (`rw.op`, `rw.const`, `rw.Relu`, ...) enter the graph only if the rule returns. Nothing that exists is
    ever edited, so a shared constant or a tensor with other readers keeps its value. The node that a rule returns
    takes the root's name, so to wrap the root, build on `rw.copy(root)`.
    Control edges of the nodes that the rule looked through move to the replacement.
    """

    def __init__(self, editor: Editor, job: Job, root: Node) -> None:
        self.job = job
        self.root = root
        self._editor = editor
        self.staged: dict[str, Node] = {}
        self.matched: set[str] = {root.name}
        self.annotations: dict[str, Annotation] = {}
        self.others: dict[str, str] = {}
        self.text = ""
        self.new_meaning = ""
        self._statics: dict[str, list[Static]] = {}

    @property
    def graph(self) -> Graph:
        """As it was when this sweep began: for its functions and variables, not for its nodes."""
        return self._editor.graph

    # Guards

    def decline(self, reason: str) -> NoReturn:
        raise Declined(reason)

    def require(self, condition: object, reason: str) -> None:
        """A guard: the pattern is there, but rewriting it would be wrong."""
        if not condition:
            raise Declined(reason)

    def match(self, condition: object) -> None:
        """Part of the pattern: without it there is nothing to report."""
        if not condition:
            raise Declined

    def require_private(self, *nodes: Node) -> None:
        """Nothing but the root and these nodes uses them. For rules that would otherwise compute them twice."""
        inside = {self.root.name, *(node.name for node in nodes)}
        for node in nodes:
            for tensor in node.outputs:
                self.require(not self.is_fetched(tensor), f"{tensor} is an output")
                self.require(self._editor.readers(tensor).keys() <= inside, f"{tensor} has other readers")

    # Looking

    def node(self, tensor: str) -> Node:
        name = node_of(tensor)
        if name in self.staged:
            return self.staged[name]
        self.matched.add(name)
        return self._editor[name]

    def find_producer(self, tensor: str, *ops: str) -> Node | None:
        """The node that makes `tensor`, if its op is one of `ops` (or any, with none) and the tensor is not fed."""
        name = node_of(tensor)
        op = self.staged[name].op if name in self.staged else self._editor.op_of(name)
        return None if (ops and op not in ops) or name in self._editor.fed_nodes else self.node(tensor)

    def producer(self, tensor: str, *ops: str) -> Node:
        """Like `find_producer`, for output 0 only."""
        node = self.find_producer(tensor, *ops)
        if node is None or split_name(tensor)[1]:
            raise Declined
        return node

    def operand_made_by(self, node: Node, *ops: str) -> tuple[int, Node]:
        """The first input that is output 0 of one of `ops`: its position, and that node."""
        for side, tensor in enumerate(node.inputs):
            if not split_name(tensor)[1] and (found := self.find_producer(tensor, *ops)):
                return side, found
        raise Declined

    def readers(self, tensor: str) -> list[Node]:
        return [self._editor[name] for name in self._editor.readers(tensor)]

    def reader_count(self, tensor: str) -> int:
        return len(self._editor.readers(tensor))

    def is_fetched(self, tensor: str) -> bool:
        return tensor in self._editor.fetched

    def is_fed(self, tensor: str) -> bool:
        return tensor in self._editor.fed

    def is_gated(self, tensor: str) -> bool:
        """Whether it is inside a Switch's branch or a loop."""
        return node_of(tensor) in self._editor.gated

    def find_literal(self, tensor: str) -> Literal | None:
        """The value of a Const, looking through Identity nodes."""
        node = self.find_producer(tensor)
        while node and not node.stateful and has_trait(node.op, PASSES_THROUGH) and node.inputs:
            node = self.find_producer(node.inputs[0])
        return node.literal if node else None

    def find_constant(self, tensor: str) -> Array | None:
        """The value of a Const, or of a small expression of constants and static shapes."""
        literal = self.find_literal(tensor)
        return literal.array if literal else self.static(tensor).value

    def constant(self, tensor: str) -> Array:
        value = self.find_constant(tensor)
        if value is None:
            raise Declined(f"{tensor} is not constant")
        return value

    def static(self, tensor: str) -> Static:
        name, port = split_name(tensor)
        if name not in self.staged:
            return self._editor.static(tensor)
        if name not in self._statics:
            node = self.staged[name]
            self._statics[name] = infer_node(node, [self.static(each) for each in node.inputs], self.graph)
        return self._statics[name][port]

    def dtype(self, tensor: str) -> DType | None:
        name, port = split_name(tensor)
        dtypes = (self.staged[name] if name in self.staged else self._editor[name]).output_dtypes
        return dtypes[port] if dtypes and port < len(dtypes) else None

    def dims(self, tensor: str) -> Dims:
        """The shape, in which single sizes may be unknown."""
        shape = self.static(tensor).shape
        if shape is None:
            raise Declined(f"the rank of {tensor} is not known")
        return shape

    def static_shape(self, tensor: str) -> tuple[int, ...]:
        shape = self.static(tensor).shape
        if shape is None or None in shape:
            raise Declined(f"the shape of {tensor} is not static")
        return tuple(size or 0 for size in shape)

    def annotation(self, tensor: str) -> Annotation:
        return self.annotations.get(tensor) or self._editor.annotations.get(tensor) or Annotation()

    # Building

    def _name_for(self, op: str, name: str | None) -> str:
        return self._editor.names.fresh(name or f"{self.root.name}/{op.rpartition('.')[2].lstrip('_')}")

    def _insert(self, node: Node) -> None:
        self.staged[node.name] = node if node.device else node.but(device=self.root.device)

    def fresh_name(self, stem: str) -> str:
        return self._editor.names.fresh(stem)

    def add(self, node: Node) -> str:
        """A new node as it is given. Its name comes from `fresh_name`."""
        self._insert(node)
        return node.name

    def outputs(self, node: str) -> list[str]:
        return self.node(node).outputs

    def copy(self, node: Node, inputs: Iterable[str] | None = None, *, op: str | None = None, **attrs: Any) -> str:
        """A new node like `node`, with other inputs, op or attributes. An attribute of None is removed."""
        made = node.with_attrs(**attrs, _output_shapes=None).but(
            name=self._editor.names.fresh(node.name),
            op=op or node.op,
            inputs=tuple(node.inputs if inputs is None else inputs),
        )
        self._insert(made)
        return made.name

    def copy_with_input(self, node: Node, index: int, tensor: str) -> str:
        return self.copy(node, [tensor if at == index else old for at, old in enumerate(node.inputs)])

    def annotate(self, tensor: str, **fields: Any) -> None:
        """Set fields of a tensor's `Annotation`. Changing one counts as firing."""
        self.annotations[tensor] = replace(self.annotation(tensor), **fields)

    def also_replace(self, old: str, new: str) -> None:
        """For a pattern with several results: the tensor `old`, not the root's, becomes `new` too."""
        self.others[old] = new

    def explain(self, text: str) -> None:
        """A remark for the message that says the rule fired."""
        self.text = text

    def changes_meaning(self, how: str) -> None:
        """If the rule fires here, it is an edit rather than what it usually promises."""
        self.new_meaning = how
