"""An ONNX model with tensors in place of the sequences, maps and optionals among its inputs and outputs.

Nodes are added to build each container from tensors or take it apart, so that the checker sees only numbers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from graphcheck.formats.onnx_reader import OnnxFile, Step, nested_nodes, shape_of
from graphcheck.ir.graph import Container
from graphcheck.ir.names import NameSupply

_FIRST_OPSET_WITH_SEQUENCES = 11
_FIRST_OPSET_WITH_OPTIONAL_BRANCHES = 16


def has_containers(file: OnnxFile) -> bool:
    return any(_kind(each.type) not in ("", "tensor") for each in (*file.inputs.values(), *file.outputs.values()))


def with_tensor_ends(file: OnnxFile, pair: Sequence[OnnxFile]) -> tuple[OnnxFile, dict[str, Container]]:
    """`pair` is BEFORE and AFTER, which have to be taken apart alike. A container that cannot be stays as it is."""
    ends = _Ends(file, pair)
    return OnnxFile(ends.model, file.label, file.size, file.mapped), ends.containers


def _kind(declared: TypeProto) -> str:
    return (declared.WhichOneof("value") or "").removesuffix("_type")


def _inside(declared: TypeProto) -> TypeProto:
    inner: TypeProto = getattr(declared, f"{_kind(declared)}_type").elem_type
    return inner


def _words(declared: TypeProto) -> str:
    if _kind(declared) == "map":
        return f"map from {TensorProto.DataType.Name(declared.map_type.key_type).lower()}"
    return "tensor" if _kind(declared) == "tensor" else f"{_kind(declared)} of {_words(_inside(declared))}"


def _maker(file: OnnxFile, name: str) -> Step | None:
    """The step that makes it, behind any Identity."""
    return next((step for step in file.between((), [name])[::-1] if step.op != "Identity"), None)


def _vocabulary(step: Step) -> tuple[Any, ...]:
    return tuple(step.attrs.get("string_vocabulary") or step.attrs.get("int64_vocabulary", ()))


def _readers(file: OnnxFile, name: str) -> list[Step]:
    return [step for step in file.steps if name in step.inputs]


def _fixed_length(file: OnnxFile, name: str) -> int:
    """Zero if it is not known."""
    step = _maker(file, name)
    if step and step.op == "SequenceConstruct":
        return len(step.inputs)
    sizes = file.value(step.operand(1)) if step and step.op == "SplitToSequence" else None
    return len(sizes) if sizes is not None and sizes.ndim == 1 else 0


def _branch(node: NodeProto) -> GraphProto:
    return helper.make_graph([node], "branch", [], [ValueInfoProto(name=node.output[0])])


class _Ends:
    def __init__(self, file: OnnxFile, pair: Sequence[OnnxFile]) -> None:
        self._file, self._pair = file, pair
        self.model = ModelProto()
        self.model.CopyFrom(file.inlined)
        self.containers: dict[str, Container] = {}
        self._graph = graph = self.model.graph
        self._names = NameSupply({*file.names, *(name for node in nested_nodes(graph.node) for name in node.output)})
        if not file.opset:
            self.model.opset_import.add(domain="", version=_FIRST_OPSET_WITH_SEQUENCES)
        for entry in [each for each in graph.input if each.name in file.inputs and self._can_build(each)]:
            self._build(entry)
        outputs = [each for entry in file.outputs.values() for each in self._taken_apart(entry)]
        del graph.output[:]
        graph.output.extend(outputs)

    def _add(self, op: str, *operands: str, name: str = "", **attributes: Any) -> str:
        name = name or self._names.fresh(op.lower())
        self._graph.node.append(helper.make_node(op, operands, [name], **attributes))
        return name

    def _constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def _is_plain(self, declared: TypeProto) -> bool:
        """Whether it is a sequence, an optional or an optional sequence of tensors."""
        kind = _kind(declared)
        if kind == "optional" and self._file.opset >= _FIRST_OPSET_WITH_OPTIONAL_BRANCHES:
            return _kind(_inside(declared)) == "tensor" or self._is_plain(_inside(declared))
        return kind == "sequence" and _kind(_inside(declared)) == "tensor"

    # Inputs

    def _can_build(self, entry: ValueInfoProto) -> bool:
        if _kind(entry.type) != "map":
            return self._is_plain(entry.type) and entry.name not in self._file.outputs
        readers = (step for file in self._pair for step in _readers(file, entry.name))
        return entry.name not in self._file.outputs and all(step.op == "DictVectorizer" for step in readers)

    def _build(self, entry: ValueInfoProto) -> None:
        """The input keeps its name, and is now a tensor."""
        name, declared = entry.name, TypeProto()
        declared.CopyFrom(entry.type)
        if _kind(declared) == "map":
            self.containers[name] = Container(_words(declared), (name,))
            entry.type.CopyFrom(self._vectorized(name, declared))
            return
        built, switches, limit = self._names.fresh(f"{name}/whole"), [], ""
        for node in nested_nodes(self._graph.node):
            node.input[:] = [built if each == name else each for each in node.input]
        is_optional = _kind(declared) == "optional"
        inner, value = _inside(declared) if is_optional else declared, name
        if _kind(inner) == "sequence":
            element, shape = _inside(inner).tensor_type, shape_of(_inside(inner))
            sizes = None if shape is None else [None, *shape]
            entry.type.CopyFrom(helper.make_tensor_type_proto(element.elem_type, sizes))
            value = self._add("SplitToSequence", name, name="" if is_optional else built, axis=0, keepdims=0)
            limit = f"sequences {name!r} of tensors of one shape" * (shape is None or None in shape)
        else:
            entry.type.CopyFrom(inner)
        if is_optional:
            switches = [f"has({name})"]
            self._graph.input.append(helper.make_tensor_value_info(switches[0], TensorProto.BOOL, []))
            full = helper.make_node("Optional", [value], [self._names.fresh("given")])
            empty = helper.make_node("Optional", [], [self._names.fresh("absent")], type=inner)
            self._add("If", switches[0], name=built, then_branch=_branch(full), else_branch=_branch(empty))
        self.containers[name] = Container(_words(declared), (name, *switches), limit=limit)

    def _vectorized(self, name: str, declared: TypeProto) -> TypeProto:
        """One column for each key that either model knows. A key that is left out counts as zero."""
        known = (key for file in self._pair for step in _readers(file, name) for key in _vocabulary(step))
        columns = {key: column for column, key in enumerate(dict.fromkeys(known))}
        for step in _readers(self._file, name):
            node = next(each for each in self._graph.node if each.output == step.node.output)
            picked = self._constant([columns[key] for key in _vocabulary(step)])
            node.CopyFrom(helper.make_node("Gather", [name, picked], step.outputs, node.name, axis=1))
        return helper.make_tensor_type_proto(declared.map_type.value_type.tensor_type.elem_type, [1, len(columns)])

    # Outputs

    def _taken_apart(self, entry: ValueInfoProto) -> list[ValueInfoProto]:
        name, declared, kind = entry.name, entry.type, ""
        if self._is_plain(declared):
            values, sizes = self._parts(name, name, declared)
            while _kind(declared) != "tensor":
                declared = _inside(declared)
            element_type = declared.tensor_type.elem_type
        elif _kind(declared) == "sequence" and (step := _maker(self._file, name)) and step.op == "ZipMap":
            (values, kind), sizes, element_type = self._columns(name, step), [], TensorProto.FLOAT
        else:
            return [entry]
        self.containers[name] = Container(_words(entry.type) + kind, (*values, *sizes), frozenset(sizes))
        typed = (helper.make_tensor_value_info(each, element_type, None) for each in values)
        return [*typed, *(helper.make_tensor_value_info(each, TensorProto.INT64, None) for each in sizes)]

    def _columns(self, name: str, step: Step) -> tuple[list[str], str]:
        """A row for each map, in the order of the keys. Of equal keys, the last counts."""
        keys = step.attrs.get("classlabels_strings") or step.attrs.get("classlabels_int64s", ())
        columns = dict(sorted({key: column for column, key in enumerate(keys)}.items()))
        rows = self._add("Reshape", step.operand(0), self._constant([-1, len(keys)]))
        values = self._add("Gather", rows, self._constant(list(columns.values())), name=f"{name}[:]", axis=1)
        return [values], f" with the keys {', '.join(map(repr, columns))}"

    def _parts(self, name: str, source: str, declared: TypeProto) -> tuple[list[str], list[str]]:
        """The tensors with its values, and those that say how many there are."""
        if _kind(declared) == "tensor":
            return [self._add("Identity", source, name=f"{name}[:]")], []
        if _kind(declared) == "optional":
            return self._optional(name, source, _inside(declared))
        if count := _fixed_length(self._pair[0], name):
            values = [self._add("SequenceAt", source, self._constant(at), name=f"{name}[{at}]") for at in range(count)]
            return values, [self._add("SequenceLength", source, name=f"len({name})")]
        return self._end_to_end(name, source, _inside(declared).tensor_type.elem_type)

    def _optional(self, name: str, source: str, inner: TypeProto) -> tuple[list[str], list[str]]:
        has = self._add("OptionalHasElement", source)
        full = helper.make_node("OptionalGetElement", [source], [self._names.fresh("given")])
        absent = [self._names.fresh("absent")]
        if _kind(inner) == "sequence":
            empty = helper.make_node("SequenceEmpty", [], absent, dtype=_inside(inner).tensor_type.elem_type)
        else:
            nothing = helper.make_tensor("", inner.tensor_type.elem_type, [0], [])
            empty = helper.make_node("Constant", [], absent, value=nothing)
        element = self._add("If", has, then_branch=_branch(full), else_branch=_branch(empty))
        values, sizes = self._parts(name, element, inner)
        return values, [*sizes, self._add("Cast", has, name=f"has({name})", to=TensorProto.INT64)]

    def _end_to_end(self, name: str, source: str, element_type: int) -> tuple[list[str], list[str]]:
        """All the elements of all its tensors, and all their shapes, each followed by -1."""
        turn, going, values, shapes, item, flat, shape, *results = map(self._names.fresh, ["part"] * 10)
        minus_one = self._constant([-1])
        nodes = [
            helper.make_node("SequenceAt", [source, turn], [item]),
            helper.make_node("Reshape", [item, minus_one], [flat]),
            helper.make_node("Shape", [item], [shape]),
            helper.make_node("Identity", [going], results[:1]),
            helper.make_node("Concat", [values, flat], results[1:2], axis=0),
            helper.make_node("Concat", [shapes, shape, minus_one], results[2:], axis=0),
        ]
        types = [(TensorProto.BOOL, []), (element_type, [None]), (TensorProto.INT64, [None])]
        given, made = (
            [helper.make_tensor_value_info(each, *declared) for each, declared in zip(side, types, strict=True)]
            for side in ((going, values, shapes), results)
        )
        body = helper.make_graph(
            nodes, "parts", [helper.make_tensor_value_info(turn, TensorProto.INT64, []), *given], made
        )
        empty = self._add("Constant", value=helper.make_tensor("", element_type, [0], []))
        operands = [self._add("SequenceLength", source), "", empty, self._constant([])]
        self._graph.node.append(helper.make_node("Loop", operands, [f"{name}[:]", f"shapes({name})"], body=body))
        return [f"{name}[:]"], [f"shapes({name})"]
