"""Models that are one step simpler than a given one."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphcheck.errors import GraphcheckError
from graphcheck.formats.onnx_reader import reads, subgraphs
from graphcheck.fuzz.onnx_graphs.dice import Dice
from graphcheck.fuzz.onnx_graphs.draft import INVALID, Tensor, copied, inlined, needed_by
from graphcheck.fuzz.onnx_graphs.schemas import signature
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, Unsuitable
from graphcheck.fuzz.onnx_graphs.variation import resize_everywhere, with_plain_constants

_Change = Callable[[], object]
_Changes = Callable[[Sketch], Iterator[_Change]]


def _models(changes: _Changes, model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    g = Sketch.of(model, Dice(b"\0"))
    for change in list(changes(g)):
        state = g.state()
        with suppress(KeyError, Unsuitable, GraphcheckError, *INVALID):
            change()
            g.outputs = list(dict.fromkeys(g.outputs))
            if (simpler := g.rebuilt()) and simpler.graph.node:
                yield simpler
        g.restore(state)


def _fewer_outputs(g: Sketch) -> Iterator[_Change]:
    interiors = [each.name for each in g.results() if each.name not in g.outputs]
    alone = [[name] for name in (*g.outputs, *interiors) if [name] != g.outputs]
    but_one = [[name for name in g.outputs if name != dropped] for dropped in g.outputs if len(g.outputs) > 2]
    moved_up = [
        [operand if each in node.output else each for each in g.outputs]
        for node in g.nodes
        for operand in node.input[:1]
        if len(g.outputs) > 1 and operand in interiors and not {*node.output}.isdisjoint(g.outputs)
    ]
    return (partial(setattr, g, "outputs", outputs) for outputs in (*alone, *but_one, *moved_up))


def _fewer_nodes(g: Sketch) -> Iterator[_Change]:
    """Each tensor in turn becomes an input, a constant, or one of its operands."""

    def stand_in(old: str, new: Callable[[], Tensor]) -> None:
        name = new().name
        g.redirect(old, name)
        g.outputs = [name if each == old else each for each in g.outputs]

    read = {name for node in g.nodes for name in reads(node)}
    for node in reversed(g.nodes):
        for x in g.results([node]):
            if x.name in read:
                yield partial(stand_in, x.name, partial(g.input, x.shape, x.dtype, stands_alone=True))
            if x.name in read and x.is_fixed and x.is_float and all(name in g.constants for name in reads(node)):
                yield partial(stand_in, x.name, partial(g.weights, x.shape, x, 0.5, 2))
            for name in dict.fromkeys(node.input):
                if name in g.tensors and g.tensors[name].dtype == x.dtype and name not in g.constants:
                    yield partial(stand_in, x.name, partial(g.tensors.__getitem__, name))


def _fewer_bodies(g: Sketch) -> Iterator[_Change]:
    def inline_functions() -> None:
        g.load(inlined(g.build()))

    def take_branch(place: int, body: onnx.GraphProto) -> None:
        names = {end.name: name for end, name in zip(body.output, g.nodes[place].output, strict=True)}
        g.nodes[place : place + 1] = [copied(node, names) for node in body.node]
        for each in body.initializer:
            g.set_constant(each.name, numpy_helper.to_array(each))

    if g.functions:
        yield inline_functions
    for place, node in enumerate(g.nodes):
        if node.op_type == "If":
            yield from (partial(take_branch, place, body) for body in subgraphs(node))
    if any(node.op_type == "Constant" for node in g.nodes):
        yield partial(with_plain_constants, g)


def _smaller_bodies(g: Sketch) -> Iterator[_Change]:
    """For a fault that needs the function, the branch or the loop."""

    def in_function(index: int, place: int, operand: str) -> None:
        function = g.functions[index] = onnx.FunctionProto.FromString(g.functions[index].SerializeToString())
        _bypass(function, place, function.output, operand)

    def in_subgraph(index: int, which: int, place: int) -> None:
        g.nodes[index] = copied(g.nodes[index])
        body = list(subgraphs(g.nodes[index]))[which]
        _bypass(body, place, [each.name for each in body.output], body.node[place].input[0])

    for index, function in enumerate(g.functions):
        for place in _bypassable(function):
            operands = dict.fromkeys((*function.input[:1], function.node[place].input[0]))
            yield from (partial(in_function, index, place, operand) for operand in operands)
    for index, node in enumerate(g.nodes):
        for which, body in enumerate(subgraphs(node)):
            yield from (partial(in_subgraph, index, which, place) for place in _bypassable(body))


def _bypassable(body: onnx.GraphProto | onnx.FunctionProto) -> list[int]:
    ends = {each if isinstance(each, str) else each.name for each in body.output}
    nodes = reversed(list(enumerate(body.node)))
    return [
        place for place, node in nodes if node.input and not (node.op_type == "Identity" and node.output[0] in ends)
    ]


def _bypass(body: onnx.GraphProto | onnx.FunctionProto, place: int, outputs: Sequence[str], operand: str) -> None:
    """What read the node reads the operand."""
    result = body.node[place].output[0]
    stand_in = [helper.make_node("Identity", [operand], [result])] * (result in outputs)
    later = [copied(node, {} if stand_in else {result: operand}) for node in body.node[place + 1 :]]
    kept = needed_by(outputs, [*map(copied, body.node[:place]), *stand_in, *later])
    del body.node[:]
    body.node.extend(kept)


def _fewer_details(g: Sketch) -> Iterator[_Change]:
    def without(place: int, attribute: str | None) -> None:
        node = copied(g.nodes[place])
        kept = [each for each in g.nodes[place].attribute if each.name != attribute]
        del node.attribute[:]
        node.attribute.extend(kept)
        if attribute is None:
            node.input.pop()
        g.nodes[place] = node

    yield from (partial(setattr, g, flag, False) for flag in ("declares_interiors", "names_nodes") if getattr(g, flag))
    yield from (partial(lambda name: g.inputs.remove(name), name) for name in g.inputs if name in g.constants)
    for place, node in enumerate(g.nodes):
        found = None if node.domain else signature(node.op_type, g.opset)
        if found and len(node.input) > found.schema.min_input:
            yield partial(without, place, None)
        for each in node.attribute if found else ():
            if found and each.name in found.attributes and not found.schema.attributes[each.name].required:
                yield partial(without, place, each.name)


def _smaller_sizes(g: Sketch) -> Iterator[_Change]:
    def resize(x: Tensor, axis: int, size: int) -> None:
        g.tensors[x.name] = x._replace(shape=(*x.shape[:axis], size, *x.shape[axis + 1 :]))

    inputs = [g.tensors[name] for name in g.inputs if name not in g.constants and name in g.tensors]
    for size in dict.fromkeys(size for x in inputs for size in x.shape):
        yield from (
            partial(resize_everywhere, g, size, new) for new in (1, 2) if not isinstance(size, int) or size > new
        )
    for x in inputs:
        for axis, size in enumerate(x.shape):
            yield from (partial(resize, x, axis, new) for new in (1, 2, 3) if isinstance(size, int) and size > new)


def _plainer_numbers(g: Sketch) -> Iterator[_Change]:
    scales = {name for node in g.nodes if "Linear" in node.op_type for name in node.input}
    for name, value in g.constants.items():
        for plain in (np.ones_like(value), np.round(value)) if value.dtype.kind == "f" else ():
            if np.array_equal(plain, value):
                break
            if name not in scales or plain.all():
                yield partial(g.set_constant, name, np.asarray(plain + value.dtype.type(0)))


def _in_single_precision(g: Sketch) -> Iterator[_Change]:
    def retype() -> None:
        for name in (name for name in (*g.inputs, *g.constants) if g.tensors[name].is_float):
            g.tensors[name] = g.tensors[name]._replace(dtype=helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT))
            if name in g.constants:
                g.constants[name] = g.constants[name].astype(np.float32)

    if any(g.tensors[name].dtype in (np.float16, np.float64) for name in g.inputs if name in g.tensors):
        yield retype


def _plainer_names(g: Sketch) -> Iterator[_Change]:
    """The numbers in them count tensors that are gone."""
    counts, names = Counter[str](), {}
    for name in dict.fromkeys((*g.inputs, *g.constants, *(name for node in g.nodes for name in node.output if name))):
        counts[stem := re.sub(r"(_+\d+)+$", "", name) or name] += 1
        names[name] = stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"

    def rename() -> None:
        g.nodes = [copied(node, names) for node in g.nodes]
        g.inputs, g.outputs = ([names[name] for name in ends] for ends in (g.inputs, g.outputs))
        g.constants = {names[name]: value for name, value in g.constants.items()}
        g.tensors = {names[name]: each._replace(name=names[name]) for name, each in g.tensors.items() if name in names}

    if any(old != new for old, new in names.items()):
        yield rename


SIMPLER = [
    partial(_models, changes)
    for changes in (
        _fewer_outputs,
        _fewer_bodies,
        _fewer_nodes,
        _smaller_bodies,
        _fewer_outputs,
        _in_single_precision,
        _fewer_details,
        _smaller_sizes,
        _plainer_numbers,
        _plainer_names,
    )
]
