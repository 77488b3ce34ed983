"""What can surround any pattern, and makes a rule that is right on the bare pattern wrong."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphcheck.formats.onnx_reader import subgraphs
from graphcheck.fuzz.onnx_graphs.draft import FIRST_IR_WITH_FUNCTIONS, Tensor, copied
from graphcheck.fuzz.onnx_graphs.enclosing import into_branch, into_function, into_loop, read_in_a_branch
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, require
from graphcheck.fuzz.onnx_graphs.variation import with_other_attribute, with_other_value

Edit = Callable[[Sketch], None]
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "Greater", "Gather"})


def _interior(g: Sketch) -> Tensor:
    interiors = [each for each in g.results() if each.name not in g.outputs]
    require(interiors)
    return g.dice.choice(*interiors)


def _constant(g: Sketch, kinds: str) -> Tensor:
    read = {name for node in g.nodes for name in node.input}
    names = [name for name, value in g.constants.items() if value.dtype.kind in kinds and value.size and name in read]
    names = [name for name in names if name not in g.inputs]
    require(names)
    return g.tensors[g.dice.choice(*names)]


def _values(g: Sketch) -> Tensor:
    """A constant that is computed with, and is not a shape, an axis or a scale, which only some values suit."""
    constant = _constant(g, "fb")
    readers = [node for node in g.nodes if constant.name in node.input]
    require(not any(node.op_type in ("Resize", "Dropout", "OneHot") or "Linear" in node.op_type for node in readers))
    return constant


def _whole_numbers(g: Sketch) -> Tensor:
    constant = _constant(g, "i")
    require(all(node.op_type in _ARITHMETIC for node in g.nodes if constant.name in node.input))
    return constant


def fetch_interior(g: Sketch) -> None:
    g.outputs.append(_interior(g).name)


def _read(g: Sketch, x: Tensor) -> Tensor:
    if g.dice.one_in(3):
        return read_in_a_branch(g, x)
    return g.op({"b": "Not", "f": "Abs"}.get(x.dtype.kind, "Identity"), x)


def read_interior(g: Sketch) -> None:
    g.outputs.append(_read(g, _interior(g)).name)


def give_through_a_branch(g: Sketch) -> None:
    """What gave the output is then needed only by subgraphs."""
    place = g.dice.pick(len(g.outputs))
    require(g.outputs[place] in g.tensors)
    g.outputs[place] = read_in_a_branch(g, g.tensors[g.outputs[place]]).name


def share_constant(g: Sketch) -> None:
    constant = _constant(g, g.dice.usually("f", "i"))
    g.outputs.append(g.Add(g.input(constant.shape, constant.dtype), constant).name)


def make_overridable(g: Sketch) -> None:
    g.inputs.append(g.dice.usually(_values, _whole_numbers)(g).name)


def make_input(g: Sketch) -> None:
    name = _values(g).name
    del g.constants[name]
    g.inputs.append(name)


def make_constant_nodes(g: Sketch) -> None:
    for name in g.dice.choice([name for name in g.constants if name not in g.inputs], [_constant(g, "fib").name]):
        value = g.constants.pop(name)
        node = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
        if g.opset > 11 and value.ndim < 2 and value.size and value.dtype in (np.float32, np.int64) and g.dice.flag():
            key = f"value_{'float' if value.dtype.kind == 'f' else 'int'}{'s' * value.ndim}"
            node.attribute[0].CopyFrom(helper.make_attribute(key, value.tolist()))
        g.nodes.insert(0, node)


def add_twin(g: Sketch) -> None:
    """A second node like one that is there, which may be merged with it only if they are the same in all."""
    require(g.nodes)
    node = g.dice.choice(*g.nodes, *[each for each in g.nodes if len(each.output) > 1 or any(subgraphs(each))] * 3)
    require(all(name in g.tensors for name in node.output))
    names = {name: g.declare(name, *g.tensors[name][1:]).name for name in node.output}
    # The bodies of two nodes may well use the same names inside.
    twin, way = copied(node, names), -1 if any(subgraphs(node)) else g.dice.pick(5)
    constants = [name for name in node.input if name in g.constants and name not in g.inputs]
    if way in (0, 1) and constants:
        name = g.dice.choice(*constants)
        value = with_other_value(g.dice, g.constants[name]) if way else g.constants[name]
        twin = copied(twin, {name: g.const(value).name})
    elif way == 2 and node.op_type == "Clip" and len(given := [*filter(None, node.input)]) == 2:
        twin.input[1:] = given[1:] if node.input[1] == "" else ["", given[1]]  # The same operand as the other bound.
    elif way == 2 and len(node.input) == 2:
        twin.input.reverse()
    elif way > 2:
        twin = with_other_attribute(g, twin)
    g.nodes.append(twin)
    for name in (*names.values(), *node.output[1:]):
        g.outputs.append(g.Identity(g.tensors[name]).name if g.dice.flag() else name)
    g.needs_inference = True


def forward_an_end(g: Sketch) -> None:
    """An output that is only another name for an input, a constant or another output."""
    x = g.tensors[g.dice.choice(*g.outputs, *g.inputs[:1], *list(g.constants)[:1])]
    g.outputs.append(g.Identity(x).name)


@contextmanager
def _before(g: Sketch, place: int) -> Iterator[None]:
    later = g.nodes[place:]
    del g.nodes[place:]
    yield
    g.nodes += later


def compute_an_input(g: Sketch) -> None:
    names = [name for name in g.inputs if name not in g.constants and g.tensors[name].is_float]
    require(names)
    x = g.tensors[g.dice.choice(*names)]
    with _before(g, 0):
        made = g.op(g.dice.choice("Neg", "Relu", "Identity", "Abs"), x)
    g.redirect(x.name, made.name, 1)


def with_a_leftover(g: Sketch) -> onnx.ModelProto:
    """The model, with a node, a constant or a function that nothing needs."""
    model, way = g.build(), g.dice.pick(3)
    if way == 0:
        body, opsets = [helper.make_node("Neg", ["a"], ["b"])], [helper.make_opsetid("", g.opset)]
        model.functions.append(helper.make_function("spare", g.fresh("Unused"), ["a"], ["b"], body, opsets))
        model.opset_import.add(domain="spare", version=1)
        model.ir_version = max(model.ir_version, FIRST_IR_WITH_FUNCTIONS)
    elif way == 1:
        model.graph.initializer.append(numpy_helper.from_array(g.dice.values([2], np.float32), g.fresh("unused")))
    else:
        model.graph.node.append(helper.make_node("Identity", [g.dice.choice(*g.outputs)], [g.fresh("unused")]))
    return model


SURROUNDINGS: tuple[Edit, ...] = (
    *[fetch_interior, read_interior, add_twin, make_overridable] * 3,
    *[share_constant, make_constant_nodes, into_branch, into_function, into_loop] * 2,
    make_input,
    forward_an_end,
    give_through_a_branch,
    compute_an_input,
)
