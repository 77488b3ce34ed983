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


READERS: tuple[Edit, ...] = (add_a_reader, read_an_output)
STRUCTURAL: tuple[Edit, ...] = (
    *READERS,
    fetch_an_interior,
    share_a_constant,
    compute_an_operand,
    read_from_a_second_port,
    insert_an_identity,
    add_a_control_edge,
    free_a_size,
    move_into_a_branch,
)
"""These leave the constants as they are."""
SURROUNDINGS: tuple[Edit, ...] = (*STRUCTURAL, make_a_constant_special, make_a_constant_special)
