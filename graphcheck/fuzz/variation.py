"""Near misses of a graph that a user gave: other sizes, attributes, axes, numbers, operand orders and ops."""

from typing import Any

import numpy as np

from graphcheck.fuzz.edits import Draft, Edit, resized, sizes_in, value_of, with_value
from graphcheck.ir import Node
from graphcheck.ir.signatures import coerce, signature_of

_SIBLINGS = (
    ("AddV2", "Add", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"),
    ("Relu", "Relu6", "Tanh", "Sigmoid", "Neg", "Abs", "Square", "Sqrt", "Rsqrt", "Exp", "Identity"),
    ("Sum", "Mean", "Max", "Min", "Prod"),
    ("MaxPool", "AvgPool"),
    ("Softmax", "LogSoftmax"),
    ("Less", "LessEqual", "Greater", "GreaterEqual"),
)
_SPATIAL = ("strides", "dilations", "ksize")
_MAGNITUDES = (1e-3, 1e-4, 1e-6, 1e-12, 0.5, 2.0, 6.0)


def _resize(d: Draft, sizes: dict[int, int]) -> None:
    d.nodes.update(resized(d.graph, sizes).nodes)


def change_a_size(d: Draft) -> None:
    _resize(d, {d.one_of(sizes_in(d.graph)): d.size(1, 6)})


def make_sizes_equal(d: Draft) -> None:
    """With equal sizes, a mix-up of axes gives wrong numbers where it would have given a shape error."""
    _resize(d, dict.fromkeys((size for size in sizes_in(d.graph) if size > 1), d.size(2, 4)))


def change_an_index(d: Draft) -> None:
    """An axis, a permutation, a padding or the like."""
    node = d.one_of(d.constants(floats=False))
    value = value_of(node).copy()
    if value.size > 1 and d.flag():
        value = np.roll(value, 1)
    else:
        value.flat[d.size(0, min(value.size, 8) - 1)] = d.choice(0, 1, -1, 2, -2, 3)
    d.put(with_value(node, value))


def _other_number(d: Draft, number: Any) -> Any:
    return d.choice(number * 2, -number, number * 1.01, *_MAGNITUDES)


def change_a_number(d: Draft) -> None:
    """An epsilon, a bound or a factor. Weights are drawn anew."""
    node = d.one_of(d.constants(floats=True))
    value = value_of(node)
    if value.size > 1:
        d.put(with_value(node, d.values(value.shape, 0.1 if value.min() > 0 else -2)))
    else:
        d.put(with_value(node, np.full(value.shape, _other_number(d, value.item()))))


def widen_a_constant(d: Draft) -> None:
    node = d.one_of(d.constants(floats=True))
    value, size = value_of(node), d.choice(1, *sizes_in(d.graph))
    wider = value[..., None] if d.flag() else np.broadcast_to(value, (size, *value.shape))
    d.put(with_value(node, wider * d.values(wider.shape, 0.5, 2) if d.flag() else wider))


def _changeable(node: Node) -> list[str]:
    attrs = node.signature.attrs if node.signature else {}
    counts = {each.count for each in (*node.signature.inputs, *node.signature.outputs)} if node.signature else set()
    return [
        name
        for name, attr in attrs.items()
        if attr.type in ("bool", "float", "int") or (attr.type == "string" and attr.allowed) or name in _SPATIAL
        if name not in counts and not name.startswith(("use_cudnn", "grad_"))
    ]


def change_an_attribute(d: Draft) -> None:
    node, name = d.one_of((node, name) for node in d.graph for name in _changeable(node))
    assert node.signature is not None
    attr, old = node.signature.attrs[name], node[name]
    if attr.allowed:
        new = d.choice(*attr.allowed)
    elif name in _SPATIAL:
        step, layout = d.size(1, 3), node.get("data_format", "NHWC")
        new = [step if letter in "DHW" else 1 for letter in layout] if len(old) == len(layout) else [step] * len(old)
    else:
        new = not old if attr.type == "bool" else _other_number(d, old) if attr.type == "float" else d.size(-1, 4)
    d.put(node.with_attrs(**{name: coerce(attr.type, new)}))


def swap_operands(d: Draft) -> None:
    node = d.one_of(n for n in d.graph if len(n.inputs) > 1 and d.dtype(n.inputs[0]) is d.dtype(n.inputs[1]))
    d.put(node.but(inputs=(node.inputs[1], node.inputs[0], *node.inputs[2:])))


def swap_an_op(d: Draft) -> None:
    node, family = d.one_of((node, family) for node in d.graph for family in _SIBLINGS if node.op in family)
    op = d.choice(*family)
    known = getattr(signature_of(op), "attrs", ())
    d.put(node.but(op=op, attrs={name: value for name, value in node.attrs.items() if name in known}))


def give_a_reader_its_own_input(d: Draft) -> None:
    """A pattern that reads one tensor twice must check that it is the same."""
    node, at = d.one_of(
        (node, at)
        for node in d.steady
        for at, tensor in enumerate(node.inputs)
        if tensor in d.tensors() and sum(reader.inputs.count(tensor) for reader in d.graph.readers[tensor]) > 1
    )
    static = d.statics[node.inputs[at]]
    d.put(node.but(inputs=(*node.inputs[:at], d.operand(static.shape, static.dtype), *node.inputs[at + 1 :])))


OF_SIZE: tuple[Edit, ...] = (change_a_size, make_sizes_equal)
VARIATIONS: tuple[Edit, ...] = (
    change_an_index,
    change_a_number,
    change_an_attribute,
    *OF_SIZE,
    swap_operands,
    widen_a_constant,
    swap_an_op,
    give_a_reader_its_own_input,
)
