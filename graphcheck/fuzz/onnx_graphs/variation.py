"""Changing one detail of a model: an attribute, a number, an op, an order of operands, a type or the opset."""

from contextlib import suppress

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, helper, numpy_helper

from graphcheck.fuzz.onnx_graphs.dice import Dice
from graphcheck.fuzz.onnx_graphs.draft import INVALID, Size, copied
from graphcheck.fuzz.onnx_graphs.schemas import choices, signature
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, Unsuitable, fixed, require
from graphcheck.ir import Array

_KINDRED = (
    ("Add", "Sub", "Mul", "Max", "Min"),
    ("Relu", "Abs", "Neg", "Sigmoid", "Tanh", "LeakyRelu", "Identity"),
    ("MaxPool", "AveragePool"),
    ("GlobalMaxPool", "GlobalAveragePool"),
    ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"),
    ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"),
    ("Softmax", "LogSoftmax"),
    ("ArgMax", "ArgMin"),
    ("And", "Or", "Xor"),
    ("Conv", "ConvTranspose"),
)
_TYPES = (np.float32, np.int32, np.int64, np.float16, np.float64)
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_LEAST = {"strides": 1, "dilations": 1, "pads": 0}
_MOST_LISTED = 10
"""A longer constant of integers is no list of axes or sizes."""


def _node(g: Sketch) -> tuple[int, NodeProto]:
    require(g.nodes)
    place = g.dice.pick(len(g.nodes))
    return place, g.nodes[place]


def with_other_value(dice: Dice, value: Array) -> Array:
    changed = value.copy()
    if not value.size:
        return changed
    place = dice.pick(min(value.size, 256))
    if value.dtype.kind == "f":
        changed.flat[place] = dice.choice(0, 1, -1, 0.5, 3) + dice.choice(0, value.flat[place])
        options = (
            changed,
            -value,
            value * 1.02,
            value * 2,
            value * 0,
            value * 0 + 1,
            dice.values(value.shape, value.dtype),
        )
        return np.asarray(dice.choice(*options), value.dtype)
    if value.dtype.kind == "b":
        changed.flat[place] = not value.flat[place]
    elif value.dtype.kind in "iu":
        item, limits = int(value.flat[place]), np.iinfo(value.dtype)
        changed.flat[place] = min(max(dice.choice(item + 1, item - 1, 0, -1, 1, 2, -item), limits.min), limits.max)
        if value.dtype == np.int64 and value.ndim == 1 and dice.one_in(4):  # Other axes or positions.
            return np.array(sorted(dice.shuffled(range(4))[: dice.choice(value.size, 1, 2)]), np.int64)
    return changed[::-1].copy() if value.ndim == 1 and dice.one_in(4) else changed


def _attribute_kinds(g: Sketch, node: NodeProto) -> dict[str, int]:
    if not node.domain and (found := signature(node.op_type, g.opset)):
        return found.attributes
    defaults = (each for function in g.functions if function.name == node.op_type for each in function.attribute_proto)
    return {each.name: each.type for each in (*defaults, *node.attribute)}


def with_other_attribute(g: Sketch, node: NodeProto) -> NodeProto:
    require(node.input and node.input[0] in g.tensors)
    old = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    rank, options = g.tensors[node.input[0]].rank, {}
    for name, kind in _attribute_kinds(g, node).items():
        values: list[object] = list(choices(node.op_type, name, kind))
        if name == "axis":
            values = list(range(-rank, rank))
        elif name in ("transA", "transB"):
            values = [0, 1]
        elif name == "to":
            values = [helper.np_dtype_to_tensor_dtype(np.dtype(each)) for each in (*_TYPES, np.bool_, np.int8)]
        elif name == "perm":
            values = [g.dice.shuffled(range(rank))] * bool(rank)
        elif name == "axes" and rank:
            values = [g.dice.axes(rank)]
        elif name in _LEAST and rank > 2 and old.get("auto_pad", b"NOTSET") == b"NOTSET":
            values = [[_LEAST[name] + g.dice.pick(2) for _ in range((rank - 2) * (1 + (name == "pads")))]]
        if values := [each for each in values if each != old.get(name)] + [None] * (name in old and bool(values)):
            options[name] = values
    require(options)
    name = g.dice.choice(*options)
    changed, value = copied(node), g.dice.choice(*options[name])
    _set_attributes(changed, [each for each in node.attribute if each.name != name])
    if value is not None:
        changed.attribute.append(helper.make_attribute(name, value))
    return changed


def other_attribute(g: Sketch) -> None:
    """Nodes that agreed in their attributes may go on agreeing, since rules often ask for that."""
    nodes = [node for node in g.nodes if node.domain or ((s := signature(node.op_type, g.opset)) and s.attributes)]
    require(nodes)
    old = g.dice.choice(*nodes)
    new, is_tied = with_other_attribute(g, old), g.dice.flag()
    gone, added = ([each for each in a.attribute if each not in b.attribute] for a, b in ((old, new), (new, old)))
    names = {each.name for each in (*gone, *added)}
    for place, node in enumerate(g.nodes):
        agreed = node.op_type == old.op_type and [each for each in node.attribute if each.name in names] == gone
        if node is old or (is_tied and agreed):
            g.nodes[place] = copied(node)
            _set_attributes(g.nodes[place], [*(each for each in node.attribute if each.name not in names), *added])


def other_geometry(g: Sketch) -> None:
    """A window is dilated or shifted, and its padding keeps the size of its result."""
    places = [at for at, node in enumerate(g.nodes) if any(each.name == "pads" for each in node.attribute)]
    require(places)
    node = g.nodes[place := g.dice.choice(*places)]
    old = {each.name: list(each.ints) for each in node.attribute}
    starts, ends = np.array(old["pads"]).reshape(2, -1)
    new = {"pads": [*(starts + ends), *(0 * ends)]}
    if node.op_type == "Conv" and "dilations" not in old and node.input[1] in g.tensors and g.dice.flag():
        more = np.array(fixed(g.tensors[node.input[1]].shape[2:])) - 1
        new = {"pads": [*(starts + more // 2), *(ends + more - more // 2)], "dilations": [2] * len(more)}
    require(node.op_type == "Conv" or max(new["pads"]) < min(old.get("kernel_shape") or [0]))
    changed = [helper.make_attribute(name, [int(each) for each in values]) for name, values in new.items()]
    g.nodes[place] = copied(node)
    _set_attributes(g.nodes[place], [*(each for each in node.attribute if each.name not in new), *changed])


def _set_attributes(node: NodeProto, attributes: list[AttributeProto]) -> None:
    del node.attribute[:]
    node.attribute.extend(attributes)


def other_value(g: Sketch) -> None:
    """The scales of quantization and of Resize, and a variance, stay positive."""
    names = [name for name, value in g.constants.items() if value.dtype.kind == "f" or value.size <= _MOST_LISTED]
    require(names)
    name = g.dice.choice(*names)
    value, readers = with_other_value(g.dice, g.constants[name]), [each for each in g.nodes if name in each.input]
    if any("Linear" in each.op_type or each.op_type in ("Resize", "Dropout") for each in readers):
        require(value.dtype.kind != "f" or (value > 0).all())
    require(all(each.op_type not in ("Loop", "Range") for each in readers))
    require(value.all() or all(each.op_type not in ("Div", "Mod") for each in readers))
    g.set_constant(name, value)


def other_broadcast(g: Sketch) -> None:
    pairs = [
        (name, g.tensors[other])
        for node in g.nodes
        if node.op_type in (*_KINDRED[0], "Div", "Pow")
        for name, other in (node.input[:2], node.input[1::-1])[: 2 * (len(node.input) == 2)]
        if name in g.constants and other in g.tensors and g.constants[name].size
    ]
    require(pairs)
    name, other = g.dice.choice(*pairs)
    value = np.resize(g.constants[name], np.array(g.beside(other), int))
    uneven = g.dice.values(value.shape, value.dtype, 1, 3)
    g.set_constant(name, np.asarray(value * uneven if g.dice.flag() else value))


def other_op(g: Sketch) -> None:
    place, node = _node(g)
    others = [op for kin in _KINDRED if node.op_type in kin and not node.domain for op in kin if op != node.op_type]
    require(others)
    node = g.nodes[place] = copied(node)
    node.op_type = g.dice.choice(*others)
    found = signature(node.op_type, g.opset)
    _set_attributes(node, [each for each in node.attribute if found and each.name in found.attributes])


def other_operands(g: Sketch) -> None:
    """Two change places, or the last is left out if it may be."""
    place, node = _node(g)
    found = None if node.domain else signature(node.op_type, g.opset)
    if found is None or not 1 < len(node.input) <= max(len(found.inputs), 2):
        raise Unsuitable
    node = g.nodes[place] = copied(node)
    if found.schema.inputs[min(len(node.input), len(found.inputs)) - 1].option == _OPTIONAL:
        node.input.pop()
    else:
        require(node.op_type in (*_KINDRED[0], *_KINDRED[5], "Concat", "MatMul"))
        node.input.reverse()


def other_size(g: Sketch) -> None:
    """An input broadcasts, or one size changes in it or wherever it stands, or is made free."""
    inputs = [g.tensors[name] for name in g.inputs if name not in g.constants and name in g.tensors]
    require(inputs and (x := g.dice.choice(*inputs)).rank)
    if len(g.inputs) + len(g.constants) > 1 and g.dice.one_in(3):
        g.tensors[x.name] = x._replace(shape=g.beside(x))
        return
    axis = g.dice.pick(x.rank)
    old = x.shape[axis]
    new: Size = g.dice.choice(1, 2, 3, "N", None)
    if not (isinstance(new, int) and isinstance(old, int)) or g.dice.flag():
        g.tensors[x.name] = x._replace(shape=(*x.shape[:axis], new, *x.shape[axis + 1 :]))
    else:
        resize_everywhere(g, old, new)


def larger_input(g: Sketch) -> None:
    """A rule often fires most easily where some size is 1, and just there its mistakes do not show."""
    inputs = [g.tensors[name] for name in g.inputs if name not in g.constants and name in g.tensors]
    require(inputs and (x := g.dice.choice(*inputs)).rank)
    axes = g.dice.choice(range(2, x.rank) or [0], [g.dice.pick(x.rank)])
    for each in (each for each in inputs if each.shape == x.shape):
        sizes = (size + 2 if at in axes and isinstance(size, int) else size for at, size in enumerate(x.shape))
        g.tensors[each.name] = each._replace(shape=tuple(sizes))


def equal_sizes(g: Sketch) -> None:
    """Then any axis can be mistaken for any other."""
    given = (g.tensors[name] for name in (*g.inputs, *g.constants) if name in g.tensors)
    sizes = {size for each in given if each.is_float for size in each.shape if isinstance(size, int) and size}
    new, least = g.dice.choice(3, 2, 4), g.dice.usually(2, 1, odds=3)
    require(others := sorted(size for size in sizes - {new} if size >= least))
    for old in others:
        resize_everywhere(g, old, new)


def resize_everywhere(g: Sketch, old: Size, new: int) -> None:
    """In the inputs, and in the constants that are neither shapes nor axes."""
    for each in [g.tensors[name] for name in g.inputs if name not in g.constants and name in g.tensors]:
        g.tensors[each.name] = each._replace(shape=tuple(new if size == old else size for size in each.shape))
    for name, value in list(g.constants.items()):
        if value.dtype.kind == "f":
            g.set_constant(name, np.resize(value, [new if size == old else size for size in value.shape]))


def other_type(g: Sketch) -> None:
    dtype = np.dtype(g.dice.choice(*_TYPES[1:]))
    for name in [name for name in g.inputs if name in g.tensors and g.tensors[name].dtype == np.float32]:
        g.tensors[name] = g.tensors[name]._replace(dtype=dtype)
    for name, value in list(g.constants.items()):
        if value.dtype == np.float32:
            whole = np.sign(value) * np.ceil(np.abs(value))  # No divisor becomes 0.
            with np.errstate(all="ignore"):
                g.set_constant(name, np.asarray(value if dtype.kind == "f" else whole).astype(dtype))


def other_codes(g: Sketch) -> None:
    """A zero point changes its type, or a scale and its zero point get a value for each channel."""
    nodes = [each for each in g.nodes if each.op_type.endswith("uantizeLinear") and len(each.input) == 3]
    require(nodes)
    node = g.dice.choice(*nodes)
    x, scale, zero = node.input
    require(x in g.tensors and scale in g.constants and zero in g.constants and not g.constants[scale].ndim)
    if g.dice.flag():
        other = np.uint8 if g.constants[zero].dtype == np.int8 else np.int8
        g.set_constant(zero, np.asarray(g.constants[zero].astype(other)))
        return
    require(g.opset > 12 and g.tensors[x].rank)
    axis = g.dice.axis(g.tensors[x].rank)
    count = fixed([g.tensors[x].shape[axis]])
    scales = g.const(g.constants[scale] * g.dice.values(count, np.float32, 0.5, 2))
    operands = [x, scales.name, g.const(np.full(count, g.constants[zero])).name]
    g.nodes[g.nodes.index(node)] = helper.make_node(node.op_type, operands, node.output, axis=axis)


def other_opset(g: Sketch) -> None:
    """Each node is spelt as that opset has it, even where it then means something else."""
    require(not g.functions)
    opset = g.dice.choice(*(each for each in (11, 12, 13, 17, 18, 21, 23) if each != g.opset))
    for place, node in enumerate(g.nodes):
        old, new = signature(node.op_type, g.opset), signature(node.op_type, opset)
        if node.domain or not (old and new):
            continue
        was = {name: tensor for (name, _), tensor in zip(old.inputs, node.input, strict=False) if tensor}
        given = {each.name: each for each in node.attribute}
        node = g.nodes[place] = copied(node)
        _set_attributes(node, [each for name, each in given.items() if name in new.attributes])
        for name in (name for name in ("axes", "split") if name in given and name in dict(new.inputs)):
            node.input.append(g.const(list(given[name].ints), np.int64).name)
        for name in (name for name in ("axes", "split") if name in was and name in new.attributes):
            require(was[name] in g.constants and g.constants[was[name]].size)
            node.attribute.append(helper.make_attribute(name, g.constants[node.input.pop()].ravel().tolist()))
    g.opset = opset


def with_plain_constants(g: Sketch) -> None:
    """Constant nodes become initializers, which the edits know."""
    for node in [each for each in g.nodes if each.op_type == "Constant" and each.output[0] not in g.outputs]:
        attribute = node.attribute[0]
        with suppress(KeyError, *INVALID):
            value = helper.get_attribute_value(attribute)
            is_tensor = attribute.type == AttributeProto.TENSOR
            g.set_constant(
                node.output[0],
                numpy_helper.to_array(value) if is_tensor else np.array(value, _PLAIN[attribute.name.rstrip("s")]),
            )
            g.nodes.remove(node)


_PLAIN = {"value_float": np.float32, "value_int": np.int64}
VARIATIONS = (
    *[other_attribute, other_value] * 4,
    *[other_broadcast, other_operands, other_size, larger_input, equal_sizes] * 2,
    other_geometry,
    other_op,
    other_type,
    *[other_codes] * 2,
    other_opset,
)
