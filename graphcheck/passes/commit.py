"""Putting a rule's replacement into the graph. This is where names, control edges and branch gating are kept."""

from collections.abc import Collection, Iterable, Sequence

from graphcheck.ir import PLACEHOLDERS, Node, Origin, node_of, split_name, tensor_name
from graphcheck.ir.traversal import CONTROL_FLOW, ENTERS, MERGES, SWITCHES
from graphcheck.passes.editor import Editor, OrderedSet
from graphcheck.passes.rewriter import Declined, Replacement, Rewriter

_SOURCES_KEPT = 16


class Commit:
    def __init__(self, editor: Editor, rw: Rewriter) -> None:
        self._editor = editor
        self._rw = rw
        self._staged = dict(rw.staged)
        self._annotations = dict(rw.annotations)
        self._touched: OrderedSet = {}

    def apply(self, replacement: Replacement) -> list[str]:
        """The nodes that deserve another look, or none if nothing changed. Raises Declined before any edit."""
        root, editor = self._rw.root, self._editor
        plans: dict[str, list[str | None]] = {}
        if replacement is not None and replacement != root.name:
            plans[root.name] = [replacement] if isinstance(replacement, str) else list(replacement)
        for old, new in self._rw.others.items():
            name, port = split_name(old)
            tensors = plans.setdefault(name, [])
            tensors += [None] * (port + 1 - len(tensors))
            tensors[port] = new
        for name, tensors in plans.items():
            self._check(editor[name], tensors)
        if plans:
            self._replace_all(plans)
        for tensor, note in self._annotations.items():
            if node_of(tensor) in editor and editor.annotations.get(tensor) != note:
                editor.annotations[tensor] = note
                self._touched |= {node_of(tensor): None, **editor.readers(tensor)}
        return list(self._touched)

    def _check(self, node: Node, tensors: Sequence[str | None]) -> None:
        editor = self._editor
        if node.name in editor.fed_nodes:
            raise Declined(f"{node.name} is an input")
        for port, tensor in enumerate(node.outputs):
            if (port >= len(tensors) or tensors[port] is None) and (editor.readers(tensor) or tensor in editor.fetched):
                raise Declined(f"output {port} of {node.name} is used")
        if not any(tensors) and node.name in editor.protected:
            raise Declined(f"{node.name} is an output")
        is_stand_in = node.op in ("Identity", "IdentityN") and tuple(tensors) == node.inputs
        if is_stand_in and (reason := self._reason_to_stay(node, tensors, node.controls)):
            raise Declined(reason)

    def _replace_all(self, plans: dict[str, list[str | None]]) -> None:
        editor, rw = self._editor, self._rw
        self._drop_unreached(tensor for tensors in plans.values() for tensor in tensors if tensor)
        controls, anchor, sources = self._bypassed(plans)
        feeders = [each for name in plans for each in editor[name].predecessors()]
        origin = Origin(rw.job.pass_name, sources)
        for name in plans:
            self._take_name(editor[name], plans)
        for node in self._staged.values():
            # A node with no inputs runs outside every branch and loop, unless a control edge ties it in.
            tied = [anchor] if anchor and not node.predecessors() else []
            waits = dict.fromkeys([*node.controls, *(controls if node.name in plans else ()), *tied])
            self._put(node.but(controls=tuple(waits), origin=origin))
        for name, tensors in plans.items():
            if name not in self._staged:
                self._forward(editor[name], tensors, controls)
        self._collect(feeders, plans)

    def _drop_unreached(self, results: Iterable[str]) -> None:
        reached, stack = set(), [node_of(tensor) for tensor in results]
        while stack:
            name = stack.pop()
            if name in self._staged and name not in reached:
                reached.add(name)
                stack += self._staged[name].predecessors()
        self._staged = {name: node for name, node in self._staged.items() if name in reached}

    def _bypassed(self, plans: dict[str, list[str | None]]) -> tuple[list[str], str | None, tuple[str, ...]]:
        """What the replaced nodes waited for, a node that runs exactly where they do, and where they came from."""
        editor = self._editor
        kept = {tensor for node in self._staged.values() for tensor in node.inputs}
        kept |= {tensor for tensors in plans.values() for tensor in tensors if tensor}
        controls: OrderedSet = {}
        sources: OrderedSet = {}
        gated_edges: list[str] = []
        seen, stack = set(plans), list(plans)
        while stack:
            node = editor[stack.pop()]
            controls |= dict.fromkeys(node.controls)
            sources |= dict.fromkeys(node.origin.sources if node.origin else (node.name,))
            for tensor in node.inputs if node.op not in MERGES else ():
                name = node_of(tensor)
                inside = name in self._rw.matched and tensor not in kept and editor.op_of(name) not in CONTROL_FLOW
                if inside and not editor[name].stateful:
                    stack += [] if name in seen else [name]
                    seen.add(name)
                elif name in editor.gated:
                    gated_edges.append(tensor)
        controls = {name: None for name in controls if name not in seen}
        # An input that is no longer read still decides whether the result is live.
        controls |= dict.fromkeys(self._pivot(tensor) for tensor in dict.fromkeys(gated_edges) if tensor not in kept)
        anchor = next((name for name in controls if name in editor.gated), None)
        if anchor is None and gated_edges and any(not node.inputs for node in self._staged.values()):
            anchor = self._pivot(gated_edges[0])
        return list(controls), anchor, tuple(sources)[:_SOURCES_KEPT]

    def _pivot(self, tensor: str) -> str:
        """A node that is live exactly when `tensor` is. A control edge on a Switch would not tell its ports apart."""
        editor, name = self._editor, node_of(tensor)
        if editor.op_of(name) not in SWITCHES:
            return name
        pivot = Node(editor.names.fresh(f"{name}/pivot"), "Identity", (tensor,), {"T": self._rw.dtype(tensor)})
        self._put(pivot)
        return pivot.name

    def _take_name(self, old: Node, plans: dict[str, list[str | None]]) -> None:
        """If one new node supplies all the outputs, port for port, it becomes the old node."""
        tensors = plans[old.name]
        new = next((node_of(tensor) for tensor in tensors if tensor), "")
        aligned = all(tensor in (None, tensor_name(new, port)) for port, tensor in enumerate(tensors))
        if new not in self._staged or new in plans or not aligned:
            return

        def renamed(tensor: str) -> str:
            name, port = split_name(tensor)
            return tensor_name(old.name, port) if name == new else tensor

        nodes = [
            node.but(
                name=renamed(node.name),
                inputs=tuple(map(renamed, node.inputs)),
                controls=tuple(map(renamed, node.controls)),
            )
            for node in self._staged.values()
        ]
        self._staged = {node.name: node for node in nodes}
        self._annotations = {renamed(tensor): note for tensor, note in self._annotations.items()}
        for each in plans.values():
            each[:] = [tensor and renamed(tensor) for tensor in each]

    def _reason_to_stay(self, node: Node, tensors: Sequence[str | None], controls: Sequence[str]) -> str:
        editor = self._editor
        if node.name in editor.protected:
            return f"{node.name} is an output"
        sources = [node_of(tensor) for tensor in tensors if tensor]
        if not editor.updated_variables.isdisjoint(sources):
            return f"{node.name} reads a variable that the graph updates"
        on_switch = any(name in editor and editor.op_of(name) in SWITCHES for name in sources)
        if on_switch and editor.waiters(node.name) and not editor.is_needless_pivot(node.name):
            return f"{node.name} is the pivot of a branch"
        readers = (name for tensor in node.outputs for name in editor.readers(tensor))
        if controls and any(editor.op_of(name) in MERGES for name in readers):
            return f"the control edges of {node.name} decide which input a Merge takes"
        return ""

    def _forward(self, node: Node, tensors: Sequence[str | None], controls: list[str]) -> None:
        """The outputs are other tensors now. Their readers move over, unless the name itself is needed."""
        editor = self._editor
        given = [tensor for tensor in tensors if tensor]
        if given and self._reason_to_stay(node, tensors, controls):
            inputs = tuple(tensor or given[0] for tensor in tensors)
            dtypes = tuple(editor[node_of(each)].output_dtypes or [None] for each in inputs)
            types = tuple(each[split_name(tensor)[1]] for each, tensor in zip(dtypes, inputs, strict=True))
            op, dtype = ("Identity", types[0]) if len(inputs) == 1 else ("IdentityN", types)
            self._put(Node(node.name, op, inputs, {"T": dtype}, tuple(controls), node.device, node.origin))
            return
        for old, new in zip(node.outputs, tensors, strict=False):
            readers = list(editor.readers(old))
            if new:
                editor.redirect(old, new)
                self._touched |= dict.fromkeys([node_of(new), *readers])
            for reader in readers if controls else ():
                self._rewait(reader, node.name, controls)
        for waiter in list(editor.waiters(node.name)):
            self._rewait(waiter, node.name, [*map(node_of, given), *controls])

    def _rewait(self, name: str, gone: str, controls: Sequence[str]) -> None:
        self._editor.rewait(name, gone, controls)
        self._touched[name] = None

    def _put(self, node: Node) -> None:
        editor = self._editor
        if node.name in editor:
            self._touched |= dict.fromkeys(editor[node.name].predecessors())
        editor.put(node, before=self._rw.root.name)
        opens_gate = node.op in SWITCHES or node.op in ENTERS
        if opens_gate or not editor.gated.isdisjoint([self._rw.root.name, *node.predecessors()]):
            editor.gated.add(node.name)
        self._touched[node.name] = None
        for tensor in node.outputs:
            self._touched |= editor.readers(tensor)

    def _collect(self, candidates: Iterable[str], replaced: Collection[str]) -> None:
        """Delete what the rewrite left unused. Inputs stay, and so does anything that may have an effect."""
        editor = self._editor
        stack = [*candidates, *replaced]
        while stack:
            name = stack.pop()
            if name not in editor or editor.is_used(name):
                continue
            node = editor[name]
            reads_only = node.op in ("ReadVariableOp", "CheckNumerics") or not node.stateful
            if name in replaced or (reads_only and node.op not in PLACEHOLDERS):
                stack += editor.delete(name).predecessors()
                self._touched |= dict.fromkeys(node.predecessors())
