"""What the rules share: their register, and an editor of a model's main graph.

A rule is given a root node and returns what replaces it. The other nodes that it matched stay for as long as anything
reads them. A rule that edits in place does so only after its last condition.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper


@dataclass(frozen=True)
class Rule:
    name: str
    roots: list[str]
    apply: Callable
    example: str
    misses: dict[str, dict[str, str]]


RULES: list[Rule] = []
RANDOM_OPS = ("Random", "Bernoulli", "Multinomial", "Dropout")


def rule(roots: str, example: str, **misses: dict[str, str]):
    """The sound rule fires on `example`. Each keyword names a guard, and the edits that make the example its witness.

    The root `*` stands for any node.
    """

    def register(function):
        RULES.append(Rule(function.__name__, roots.split(), function, example, misses))
        return function

    return register


class Declined(Exception):
    pass


def need(condition) -> None:
    """A condition that no faulty rewrite omits."""
    if not condition:
        raise Declined


def attribute(node: NodeProto, name: str, default=None):
    value = next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
    return value.decode() if isinstance(value, bytes) else value


def operand(node: NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [a.g for a in node.attribute if a.HasField("g")]


def nested_nodes(node: NodeProto) -> Iterator[NodeProto]:
    for graph in subgraphs(node):
        for inner in graph.node:
            yield inner
            yield from nested_nodes(inner)


def inner_names(node: NodeProto) -> set[str]:
    """Every name that the node's subgraphs mention, which includes all that they capture."""
    names = set()
    for graph in subgraphs(node):
        names.update(value.name for value in (*graph.input, *graph.output, *graph.initializer))
        for inner in graph.node:
            names.update(inner.input, inner.output, inner_names(inner))
    return names


def fits(small: tuple, large: tuple) -> bool:
    """Whether broadcasting `small` against `large` is sure to leave `large` as it is."""
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(a == 1 or (a is not None and a == b) for a, b in pairs)


def lossless(source: np.dtype, target: np.dtype) -> bool:
    if source.kind in "iu" and target.kind == "f":  # NumPy calls int64 to float64 safe.
        return source.itemsize < target.itemsize
    return np.can_cast(source, target, "safe")


def _infer(model: ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Trusts neither declared shapes nor defaults of inputs, nor the sizes on which ONNX and its runtimes disagree."""
    bare = ModelProto()
    bare.CopyFrom(model)
    graph, fed = bare.graph, {value.name for value in model.graph.input}
    for field in ("value_info", "output", "initializer", "node"):
        graph.ClearField(field)
    graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name not in fed)
    graph.node.extend(node for node in model.graph.node if not any(map(_disputed, (node, *nested_nodes(node)))))
    try:
        graph = onnx.shape_inference.infer_shapes(bare).graph
    except onnx.shape_inference.InferenceError:
        graph = bare.graph
    return {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.input)}


def _disputed(node: NodeProto) -> bool:
    if node.op_type == "ConvTranspose" or node.op_type.endswith("Pool"):
        same = attribute(node, "auto_pad", "").startswith("SAME")
        return bool(attribute(node, "ceil_mode")) or (same and max(attribute(node, "dilations", [1])) > 1)
    return False


class Editor:
    def __init__(self, model: ModelProto, omitted: str | None):
        self.original, self.omitted = model, omitted
        self.model = ModelProto()
        self.model.CopyFrom(model)
        self.opset = next((entry.version for entry in model.opset_import if entry.domain == ""), 0)
        self.nodes = list(self.model.graph.node)
        self.initializers = {tensor.name: tensor for tensor in self.model.graph.initializer}
        self.fed = {value.name for value in model.graph.input}
        self.fetched = {value.name for value in model.graph.output}
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.changed = False
        self._counter = itertools.count()

    def allows(self, name: str, condition) -> bool:
        return bool(condition) or name == self.omitted

    def guard(self, name: str, condition) -> None:
        """A condition that the faulty rewrite of this name omits."""
        need(self.allows(name, condition))

    # Reading. Each declines the match where the answer is not known.

    def made_by(self, name: str, *ops: str) -> NodeProto | None:
        node = self.producers.get(name)
        return node if node is not None and node.op_type in ops and not node.domain else None

    def source(self, name: str, *ops: str) -> NodeProto:
        node = self.made_by(name, *ops)
        need(node is not None)
        return node

    def either(self, node: NodeProto, *ops: str) -> tuple[NodeProto, str]:
        """The operand that one of `ops` makes, and the other operand."""
        need(len(node.input) == 2)
        side = 0 if self.made_by(node.input[0], *ops) else 1
        return self.source(node.input[side], *ops), node.input[1 - side]

    def is_constant(self, name: str) -> bool:
        return (name in self.initializers and name not in self.fed) or self.made_by(name, "Constant") is not None

    def constant(self, name: str) -> np.ndarray:
        need(self.is_constant(name))
        if name in self.initializers:
            return numpy_helper.to_array(self.initializers[name])
        (held,) = self.producers[name].attribute
        value = helper.get_attribute_value(held)
        if held.name == "value":
            return numpy_helper.to_array(value)
        need(held.name.startswith(("value_int", "value_float")))
        return np.array(value, np.int64 if "int" in held.name else np.float32)

    def scalar(self, name: str, default=None):
        """A constant that cannot broadcast anything, or `default` for an operand that is left out."""
        if not name:
            return default
        value = self.constant(name)
        need(value.ndim == 0)
        return value.item()

    def with_constant(self, node: NodeProto) -> tuple[str, np.ndarray]:
        """The other operand, and the constant one."""
        need(len(node.input) == 2)
        side = int(self.is_constant(node.input[1]))
        return node.input[1 - side], self.constant(node.input[side])

    def integers(self, node: NodeProto, name: str, index: int) -> list[int] | None:
        """A list that is an attribute in early opsets and an operand in later ones."""
        given = operand(node, index)
        return self.constant(given).ravel().tolist() if given else attribute(node, name)

    @cached_property
    def _types(self):
        return _infer(self.original)

    def dtype(self, name: str) -> np.dtype:
        if self.is_constant(name):
            return self.constant(name).dtype
        need(name in self._types and self._types[name].elem_type)
        return helper.tensor_dtype_to_np_dtype(self._types[name].elem_type)

    def shape(self, name: str) -> tuple[int | str | None, ...]:
        if self.is_constant(name):
            return self.constant(name).shape
        need(name in self._types and self._types[name].HasField("shape"))
        sizes = self._types[name].shape.dim
        return tuple(d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in sizes)

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def axes(self, axes: list[int], name: str) -> list[int]:
        """Axes of the tensor `name`, counted from the front."""
        return [axis + self.rank(name) if axis < 0 else axis for axis in axes]

    def readers(self, name: str) -> int:
        return sum(list(node.input).count(name) for node in self.nodes)

    def captured(self, name: str) -> bool:
        return any(name in inner_names(node) for node in self.nodes)

    def private(self, name: str) -> bool:
        return self.readers(name) == 1 and name not in self.fetched and not self.captured(name)

    # Writing.

    @cached_property
    def _taken(self) -> set[str]:
        graph = self.original.graph
        names = {value.name for value in (*graph.input, *graph.initializer)}
        return names.union(*(node.output for node in graph.node), *map(inner_names, graph.node))

    def fresh(self) -> str:
        return next(name for number in self._counter if (name := f"edit_{number}") not in self._taken)

    def store(self, value, dtype=np.int64) -> str:
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(dtype)
        name = self.fresh()
        self.initializers[name] = numpy_helper.from_array(array, name)
        return name

    def folded(self, value: np.ndarray, dtype: np.dtype) -> str:
        """Stores computed floats, unless their type would overflow or lose digits to underflow."""
        sizes, limits = np.abs(value[value != 0]), np.finfo(dtype)
        need(((sizes >= limits.tiny) & (sizes <= limits.max)).all())
        return self.store(value, dtype)

    def node(self, op: str, *inputs: str, **attributes) -> NodeProto:
        """A node that takes the root's place."""
        return helper.make_node(op, inputs, self.root.output, **attributes)

    def like(self, node: NodeProto, *inputs: str, **changes) -> NodeProto:
        """A copy of `node` that takes the root's place. An attribute set to None is dropped."""
        copy = self.node(node.op_type, *inputs, **changes)
        copy.attribute.extend(a for a in node.attribute if a.name not in changes)
        return copy

    def interior(self, node: NodeProto) -> str:
        """Puts `node` in front of the root's replacement, and gives its result."""
        node.output[:] = [self.fresh()]
        self._interiors.append(node)
        return node.output[0]

    def same(self, name: str) -> NodeProto:
        return self.node("Identity", name)

    def attempt(self, rule: Rule, root: NodeProto) -> None:
        self.root, self._interiors = root, []
        try:
            with np.errstate(all="ignore"):
                made = rule.apply(root, self)
        except Declined:
            return
        at = next(index for index, node in enumerate(self.nodes) if node is root)
        self.nodes[at : at + 1] = [*self._interiors, *(made if isinstance(made, list) else [made])]
        self._sweep()
        self.changed = True

    def _sweep(self) -> None:
        self._live, kept = set(self.fetched), []
        for node in reversed(self.nodes):
            if self._live.intersection(filter(None, node.output)):
                kept.append(node)
                self._live.update(node.input, inner_names(node))
        self.nodes = kept[::-1]
        self.producers = {name: node for node in self.nodes for name in node.output if name}

    def finish(self) -> ModelProto:
        if not self.changed:
            return self.model
        result = ModelProto()
        result.CopyFrom(self.original)
        for field in ("node", "initializer", "value_info"):
            result.graph.ClearField(field)
        result.graph.node.extend(self.nodes)
        result.graph.initializer.extend(t for n, t in self.initializers.items() if n in self._live or n in self.fed)
        result.graph.value_info.extend(v for v in self.original.graph.value_info if v.name in self.producers)
        return result


def rewrite(model: ModelProto, rules: list[Rule], omitted: str | None = None) -> ModelProto:
    """One sweep of each rule in turn."""
    editor = Editor(model, omitted)
    if editor.opset < 11 or model.ir_version < 4:
        return editor.model
    for rule in rules:
        for node in [n for n in editor.nodes if rule.roots == ["*"] or (n.op_type in rule.roots and not n.domain)]:
            if any(node is present for present in editor.nodes):
                editor.attempt(rule, node)
    return editor.finish()
