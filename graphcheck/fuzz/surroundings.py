"""What could surround any pattern in a real model, and which a pass must therefore cope with."""

import numpy as np

from graphcheck.fuzz.edits import Draft, Edit, value_of, with_value
from graphcheck.fuzz.growth import SPECIAL_NUMBERS, Unfit
from graphcheck.ir import FLOATS, DType, Node, ShapeAttr, node_of, tensor_name
from graphcheck.ir.traversal import CONTROL_FLOW


def _function_of(d: Draft, tensor: str) -> str:
    return d.op(d.choice("Neg", "Abs", *(("Tanh", "Relu") if d.dtype(tensor) in FLOATS else ())), tensor)


def _plain_inputs(d: Draft) -> list[Node]:
    """Nothing was promised of an input's values unless it is annotated."""
    return [d.nodes[name] for name in d.graph.inputs if name in d.nodes and name not in d.graph.annotations]


def compute_an_operand(d: Draft) -> None:
    x = d.one_of(node.name for node in _plain_inputs(d) if node["dtype"] in FLOATS)
    d.redirect(x, _function_of(d, x))


def read_from_a_second_port(d: Draft) -> None:
    """A pass that takes a node's name for its tensor then reads the negated value."""
    x = d.one_of(d.tensors(_plain_inputs(d)))
    d.redirect(x, tensor_name(d.IdentityN([d.Neg(x), x]), 1))


def add_a_reader(d: Draft) -> None:
    d.results.append(_function_of(d, d.one_of(d.tensors())))


def share_a_constant(d: Draft) -> None:
    d.results.append(d.Neg(d.one_of(d.tensors(node for node in d.steady if node.literal))))


def fetch_an_interior(d: Draft) -> None:
    d.results.append(d.one_of(d.tensors(node for node in d.steady if node.inputs)))


def read_an_output(d: Draft) -> None:
    at = d.one_of(at for at, tensor in enumerate(d.results) if d.dtype(tensor) in FLOATS)
    d.results[at] = _function_of(d, d.results[at])


def insert_an_identity(d: Draft) -> None:
    tensor = d.one_of(t for t in d.tensors() if t in d.graph.readers and t not in d.graph.annotations)
    d.redirect(tensor, d.Identity(tensor))


def add_a_control_edge(d: Draft) -> None:
    at = d.one_of(at for at, node in enumerate(d.steady) if at and node.op != "Placeholder")
    node = d.steady[at]
    d.put(node.but(controls=tuple(dict.fromkeys([*node.controls, d.choice(*d.steady[:at]).name]))))


def free_a_size(d: Draft) -> None:
    node = d.one_of(node for node in _plain_inputs(d) if node.op == "Placeholder" and node["shape"].dims)
    d.put(node.with_attrs(shape=ShapeAttr((None, *node["shape"].dims[1:]))))


def _input_with_axes(d: Draft) -> Node:
    return d.one_of(n for n in _plain_inputs(d) if n.op == "Placeholder" and n["shape"].dims and n["dtype"] in FLOATS)


def _row_count(d: Draft, x: str, most: int) -> str:
    """`most`, or on half of all inputs 0. Only a run can tell."""
    total = d.Sum(d.Reshape(x, [-1]), [0])
    return d.Pack([d.Mul(d.Cast(d.Greater(total, d.const(0, d.dtype(x))), DstT=DType.int32), most)])


def _batch_of_inputs(d: Draft) -> list[Node]:
    """Some input, and all others with as many rows, which likely have to agree with it."""
    first = _input_with_axes(d)
    others = (node for node in _plain_inputs(d) if node.op == "Placeholder" and node is not first)
    return [first, *(node for node in others if (node["shape"].dims or ())[:1] == first["shape"].dims[:1])]


def join_an_empty_part(d: Draft) -> None:
    """The values stay as they are. The part is known to be empty, or turns out so."""
    x = _input_with_axes(d).name
    nothing = d.StridedSlice(x, [0], _row_count(d, x, 0) if d.flag() else [0], [1])
    d.redirect(x, d.ConcatV2([x, nothing][:: d.choice(1, -1)], 0))


def sometimes_empty_the_batch(d: Draft) -> None:
    nodes = _batch_of_inputs(d)
    count = _row_count(d, nodes[0].name, nodes[0]["shape"].dims[0] or 2)
    for node in nodes:
        d.redirect(node.name, d.StridedSlice(node.name, [0], count, [1]))


def empty_the_batch(d: Draft) -> None:
    """Not beside a free size, which might have to be 0 too, and which no sample would make so."""
    nodes = _batch_of_inputs(d)
    others = (node for node in _plain_inputs(d) if node.op == "Placeholder" and node not in nodes)
    for node in () if any(None in (each["shape"].dims or ()) for each in others) else nodes:
        d.put(node.with_attrs(shape=ShapeAttr((0, *node["shape"].dims[1:]))))


def move_into_a_branch(d: Draft) -> None:
    """The graph becomes one side of a conditional, so whatever a pass makes must stay on that side."""
    graph = d.graph
    if graph.annotations or any(node.op in CONTROL_FLOW or node.stateful for node in graph):
        raise Unfit
    taken = d.operand((), DType.bool)
    pivots = [d.Identity(port) for port in d.outputs(d.Switch(taken, taken))]
    for node in graph:
        if not node.inputs and node.op != "Placeholder":
            d.put(node.but(controls=(*node.controls, pivots[1])))
    for x in graph.inputs:
        d.redirect(x, tensor_name(d.Switch(x, taken), 1))
    for at, result in enumerate(d.results):
        dtype = d.dtype(result)
        if node_of(result) in graph.inputs or dtype not in (*FLOATS, DType.int32):
            raise Unfit
        d.results[at] = d.Merge([result, d.const(7, dtype, controls=pivots[:1])])


def make_a_constant_special(d: Draft) -> None:
    if d.graph.annotations:
        raise Unfit  # Recorded ranges would no longer be true.
    node = d.one_of(d.constants(floats=True))
    value, number = value_of(node).copy(), d.choice(*SPECIAL_NUMBERS)
    value.flat[np.s_[:] if d.flag() else d.size(0, min(value.size, 8) - 1)] = number
    d.put(with_value(node, value))


STRUCTURAL: tuple[Edit, ...] = (
    add_a_reader,
    read_an_output,
    fetch_an_interior,
    share_a_constant,
    compute_an_operand,
    read_from_a_second_port,
    insert_an_identity,
    add_a_control_edge,
    free_a_size,
    join_an_empty_part,
    sometimes_empty_the_batch,
    move_into_a_branch,
)
"""These leave the constants as they are."""
SURROUNDINGS: tuple[Edit, ...] = (*STRUCTURAL, empty_the_batch, make_a_constant_special, make_a_constant_special)
