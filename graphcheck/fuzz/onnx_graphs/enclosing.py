"""Moving a run of nodes into a branch, a loop or a function, from where it still reads what is around it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from graphcheck.formats.onnx_reader import reads, subgraphs
from graphcheck.fuzz.onnx_graphs.draft import Tensor, copied
from graphcheck.fuzz.onnx_graphs.schemas import choices
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, fixed, require

_DOMAIN = "local"


class _Run(NamedTuple):
    start: int
    nodes: list[NodeProto]
    takes: list[str]
    gives: list[Tensor]

    def replace(self, g: Sketch, *nodes: NodeProto) -> None:
        g.nodes[self.start : self.start + len(self.nodes)] = nodes


def _any_run(g: Sketch) -> _Run:
    require(g.nodes)
    start = g.dice.pick(len(g.nodes))
    start, end = g.dice.choice((0, len(g.nodes)), (start, start + 1), (start, start + g.dice.size(2, 5)))
    return run_of(g, start, end, g.outputs)


def run_of(g: Sketch, start: int, end: int, outputs: Sequence[str]) -> _Run:
    nodes = g.nodes[start:end]
    made = [name for node in nodes for name in node.output if name]
    wanted = {*outputs, *(name for node in g.nodes[end:] for name in reads(node))}
    gives = [name for name in made if name in wanted]
    require(gives and all(name in g.tensors for name in gives) and not any(any(subgraphs(node)) for node in nodes))
    takes = dict.fromkeys(name for node in nodes for name in reads(node) if name not in made)
    return _Run(start, nodes, list(takes), [g.tensors[name] for name in gives])


def _body(g: Sketch, run: _Run, names: dict[str, str], owned: Sequence[str] = (), factor: int = 1) -> onnx.GraphProto:
    """The run under these names. It has its own copies of the `owned` constants."""
    outputs = [each._replace(name=names[each.name]).declared() for each in run.gives]
    constants = [numpy_helper.from_array(np.asarray(g.constants[name] * factor), names[name]) for name in owned]
    return helper.make_graph([copied(node, names) for node in run.nodes], g.fresh("body"), [], outputs, constants)


def _inner_names(g: Sketch, run: _Run, owned: Sequence[str] = ()) -> dict[str, str]:
    return {name: g.fresh(name) for name in (*owned, *(name for node in run.nodes for name in node.output if name))}


def _condition(g: Sketch) -> Tensor:
    return g.input((), bool) if g.dice.flag() else g.const(g.dice.flag())


def into_branch(g: Sketch, run: _Run | None = None) -> None:
    """The branches differ in weights that have the same names in both, in a tensor that they read, or in a sign."""
    run = run or _any_run(g)
    floats = [name for name in run.takes if name in g.constants and g.tensors[name].is_float and name not in g.inputs]
    owned = floats if g.dice.flag() and all(node.op_type != "Resize" for node in run.nodes) else []
    names = _inner_names(g, run, owned)
    first, second = _body(g, run, names, owned), _body(g, run, names, owned, factor=2 if len(owned) < 3 else 1)
    computed = [g.tensors[name] for name in run.takes if name in g.tensors and name not in g.constants]
    swapped = [each for each in computed[:1] if each.is_float and g.dice.flag()]
    for x in swapped:
        second = _body(g, run, names | {x.name: g.dice.usually(g.input(x.shape, x.dtype), x).name}, owned)
    for output, tensor in zip(second.output, run.gives, strict=True):
        if tensor.dtype.kind in "fb" and not swapped:
            name = g.fresh("other")
            second.node.append(helper.make_node("Neg" if tensor.is_float else "Not", [output.name], [name]))
            output.name = name
    first, second = g.dice.shuffled([first, second])
    results = [each.name for each in run.gives]
    run.replace(g, helper.make_node("If", [_condition(g).name], results, then_branch=first, else_branch=second))


def read_in_a_branch(g: Sketch, x: Tensor) -> Tensor:
    """Only the subgraphs name `x`, so a count of the nodes that read it misses them. They may be two deep."""
    result, condition = g.declare("if", x.dtype, x.shape), g.input((), bool).name

    def reading(name: str, depth: int, op: str = "") -> NodeProto:
        if not depth:
            return helper.make_node(op, [x.name], [name])
        node = helper.make_node("If", [condition], [name])
        for key, each in (("then_branch", "Identity"), ("else_branch", "Neg" if x.is_float else "Identity")):
            inner = x._replace(name=g.fresh("inner"))
            body = helper.make_graph([reading(inner.name, depth - 1, each)], g.fresh("body"), [], [inner.declared()])
            node.attribute.append(helper.make_attribute(key, body))
        return node

    g.nodes.append(reading(result.name, g.dice.usually(1, 2, odds=3)))
    return result


def into_loop(g: Sketch, run: _Run | None = None) -> None:
    """The run's result is fed back to it, or added up over the turns, or it runs on each row of a new input."""
    run = run or _any_run(g)
    require(len(run.gives) == 1 and run.gives[0].is_float)
    (result,), names = run.gives, _inner_names(g, run)
    alike = [name for name in run.takes if name in g.tensors and g.tensors[name][1:] == result[1:]]
    first = g.tensors[alike[0]] if alike and result.is_fixed else g.const(np.ones(fixed(result.shape)), result.dtype)
    carried = result._replace(name=g.fresh("carried"))
    body = _body(g, run, names | {first.name: carried.name})
    if g.dice.one_in(3):
        row = result._replace(name=g.fresh("row"))
        _add_to_result(g, body, row)
        body.input.extend([carried.declared(), row.declared()])
        operands = [first.name, g.input([2, *result.shape], result.dtype).name]
        order = [g.dice.pick(2)]
        scan = helper.make_node(
            "Scan", operands, [result.name], body=body, num_scan_inputs=1, scan_input_directions=order
        )
        run.replace(g, scan)
        return
    if first.name not in run.takes:
        _add_to_result(g, body, carried)
    turn, going = Tensor(g.fresh("turn"), np.dtype(np.int64), ()), Tensor(g.fresh("going"), np.dtype(bool), ())
    goes_on = going._replace(name=g.fresh("going"))
    body.input.extend(each.declared() for each in (turn, going, carried))
    body.node.append(helper.make_node(g.dice.usually("Identity", "Not"), [going.name], [goes_on.name]))
    body.output.insert(0, goes_on.declared())
    operands = [g.const(g.dice.choice(2, 1, 3, 0), np.int64).name, g.const(not g.dice.one_in(6)).name, first.name]
    run.replace(g, helper.make_node("Loop", operands, [result.name], body=body))


def _add_to_result(g: Sketch, body: onnx.GraphProto, term: Tensor) -> None:
    total = g.fresh("total")
    body.node.append(helper.make_node("Add", [body.output[0].name, term.name], [total]))
    body.output[0].name = total


def into_function(g: Sketch, run: _Run | None = None) -> None:
    """One attribute may come from the caller or from a default, and there may be a second call with another value."""
    run = run or _any_run(g)
    require(run.takes and all(node.domain in ("", _DOMAIN) for node in run.nodes))
    # Its names are its own, so they may well be those of other tensors outside.
    nodes, results = [copied(node) for node in run.nodes], [each.name for each in run.gives]
    opsets = [helper.make_opsetid("", g.opset), *[helper.make_opsetid(_DOMAIN, 1)] * any(each.domain for each in nodes)]
    function = helper.make_function(_DOMAIN, g.fresh("Part"), run.takes, results, nodes, opsets)
    calls = [helper.make_node(function.name, run.takes, results, domain=_DOMAIN)]
    if g.dice.flag():
        again = [g.declare(each.name, each.dtype, each.shape).name for each in run.gives]
        fed = [g.tensors[name] for name in run.takes if name in g.inputs and g.dice.flag()]
        others = {x.name: g.input(x.shape, x.dtype).name for x in fed if x.name not in g.constants}
        operands = [others.get(name, name) for name in run.takes]
        calls.append(helper.make_node(function.name, operands, again, domain=_DOMAIN))
        g.outputs += again
    _pass_an_attribute(g, function, calls)
    g.functions.append(function)
    g.domains[_DOMAIN] = 1
    run.replace(g, *calls)


def _pass_an_attribute(g: Sketch, function: onnx.FunctionProto, calls: list[NodeProto]) -> None:
    """A function with no number to set is given a LeakyRelu, if it can have one."""
    floats = [(node, each) for node in function.node for each in node.attribute if each.type == each.FLOAT]
    last = function.output[0]
    if not floats and g.tensors[last].dtype == np.float32 and g.dice.flag():
        function.output[0] = g.fresh("leaky")
        function.node.append(helper.make_node("LeakyRelu", [last], function.output[:1], alpha=0.3))
        floats = [(function.node[-1], function.node[-1].attribute[0])]
    if not floats:
        return
    node, attribute = g.dice.choice(*floats)
    values = [attribute.f, g.dice.choice(*choices(node.op_type, attribute.name, attribute.type), attribute.f)]
    has_default = g.dice.flag()
    if has_default:
        function.attribute_proto.append(helper.make_attribute("setting", values[0]))
    else:
        function.attribute.append("setting")
    for call, value in list(zip(calls, values, strict=False))[has_default:]:
        call.attribute.append(helper.make_attribute("setting", value))
    attribute.ClearField("f")
    attribute.ref_attr_name = "setting"
