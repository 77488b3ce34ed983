"""If, Loop and local functions."""

from onnx import NodeProto, numpy_helper

from tests.guards.editing import RANDOM_OPS, Declined, attribute, need, nested_nodes, operand, rule, subgraphs


def _splice(nodes, names, results, g):
    """Copies of `nodes` with their own values renamed, and `results` bound to the root's outputs."""
    need(not any(subgraphs(node) for node in nodes))
    for result in g.root.output:
        g.dtype(result)  # Declines sequences, which Identity takes only in later opsets.
    names, copies = {"": "", **names}, []
    for node in nodes:
        copy = NodeProto()
        copy.CopyFrom(node)
        copy.ClearField("name")
        copy.input[:] = [names.get(name, name) for name in node.input]
        names.update({name: g.fresh() for name in node.output if name})
        copy.output[:] = [names[name] for name in node.output]
        copies.append(copy)
    bound = zip(results, g.root.output, strict=False)
    return copies + [NodeProto(op_type="Identity", input=[names.get(a, a)], output=[b]) for a, b in bound]


def _lifted(graph, g):
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    need(not arrays.keys() & {value.name for value in graph.input})
    return {name: g.store(array, array.dtype) for name, array in arrays.items()}


def _results(graph):
    return [value.name for value in graph.output]


_BRANCHES = """If<then_branch = p () => (float[2] u) { u = Neg(x) },
                  else_branch = q () => (float[2] v) { v = Relu(x) }>"""


@rule(
    "If",
    "(float[2] x) => (y) <bool k = {0}> { y = " + _BRANCHES + "(k) }",
    condition_is_not_an_input={"x) =>": "x, bool k) =>"},
)
def inline_constant_if(node, g):
    name = node.input[0]
    g.guard("condition_is_not_an_input", name not in g.fed)
    default = name in g.fed and name in g.initializers
    condition = numpy_helper.to_array(g.initializers[name]) if default else g.constant(name)
    branch = attribute(node, "then_branch" if condition.item() else "else_branch")
    return _splice(branch.node, _lifted(branch, g), _results(branch), g)


@rule(
    "If",
    "(float[2] x, float[2] z, bool k) => (y) { y = " + _BRANCHES.replace("Relu", "Neg") + "(k) }",
    branches_capture_the_same_values={"u = Neg(x)": "u = Neg(z)"},
)
def merge_equal_branches(node, g):
    kept, other = attribute(node, "else_branch"), attribute(node, "then_branch")
    need(not kept.initializer and not other.initializer)
    (structure, captures), (other_structure, other_captures) = _outline(kept), _outline(other)
    need(structure == other_structure)
    g.guard("branches_capture_the_same_values", captures == other_captures)
    return _splice(kept.node, {}, _results(kept), g)


def _outline(graph):
    """A graph without its names, and the outer values that it reads, in order."""
    own = {name: index for index, name in enumerate(name for node in graph.node for name in node.output)}
    nodes = [(n.domain, n.op_type, list(n.attribute), [own.get(i) for i in n.input], len(n.output)) for n in graph.node]
    reads = [*(name for node in graph.node for name in node.input), *_results(graph)]
    return (nodes, [own.get(name) for name in _results(graph)]), [name for name in reads if name not in own]


_LOOP = """(float[2] x) => (float[2] y) <int64 n = {1}, bool k = {1}> { y = Loop<body = b (int64 i, bool c, float[2] s)
    => (bool d, float[2] t) { d = Identity(c) t = Add(s, x) }>(n, k, x) }"""


@rule("Loop", _LOOP, condition_starts_true={"k = {1}": "k = {0}"})
def inline_single_trip(node, g):
    body = attribute(node, "body")
    need(g.scalar(node.input[0]) == 1 and len(node.output) == len(node.input) - 2 == len(body.output) - 1)
    condition = operand(node, 1)
    need(not condition or g.rank(condition) == 0)
    need(not any(value.type.tensor_type.shape.dim for value in body.input[:2]))
    g.guard("condition_starts_true", not condition or (g.is_constant(condition) and g.scalar(condition)))
    given = [g.store(0), g.store(True, bool), *node.input[2:]]
    names = {value.name: name for value, name in zip(body.input, given, strict=True)}
    return _splice(body.node, names | _lifted(body, g), _results(body)[1:], g)


@rule(
    "Loop",
    _LOOP.replace("n = {1}", "n = {3}").replace("t = Add(s, x)", "e = Neg(x) t = Add(s, e)"),
    hoisted_value_is_not_carried={"Neg(x)": "Neg(s)"},
)
def hoist_out_of_loop(node, g):
    copy = NodeProto()
    copy.CopyFrom(node)
    body = attribute(copy, "body")
    starts = {value.name: name for value, name in zip(body.input[2:], node.input[2:], strict=True)}
    local = {value.name for value in (*body.input[:2], *body.initializer)}.union(*(n.output for n in body.node))
    for inner in body.node:
        movable = inner.op_type in ("Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Add", "Sub", "Mul") and not inner.domain
        if (
            movable
            and not local.intersection(inner.input)
            and g.allows("hoisted_value_is_not_carried", not starts.keys() & set(inner.input))
        ):
            hoisted = g.interior(g.like(inner, *(starts.get(name, name) for name in inner.input)))
            inner.op_type, inner.input[:] = "Identity", [hoisted]
            return copy
    raise Declined


_CALL = """(float[8] x) => (y) { y = local.f<slope=0.5>(x) }
    <domain: "local", opset_import: ["" : 18]> f <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""


@rule(
    "*",
    _CALL,
    no_attribute_falls_to_its_default={"<slope=0.5>": "", "f <slope>": "f <slope: float = 0.5>"},
)
def inline_function(node, g):
    call = (node.domain, node.op_type, node.overload)
    function = next((f for f in g.model.functions if (f.domain, f.name, f.overload) == call), None)
    need(function)
    imported = {(entry.domain, entry.version) for entry in g.model.opset_import}
    need(all((entry.domain, entry.version) in imported for entry in function.opset_import))
    given, defaults = {a.name: a for a in node.attribute}, {a.name for a in function.attribute_proto}
    names = {name: operand(node, index) for index, name in enumerate(function.input)}
    nodes = _splice(function.node, names, function.output, g)
    for inner in nodes:
        for index, held in reversed(list(enumerate(inner.attribute))):
            name, reference = held.name, held.ref_attr_name
            if reference in given:
                held.CopyFrom(given[reference])
                held.name = name
            elif reference:
                g.guard("no_attribute_falls_to_its_default", reference not in defaults)
                del inner.attribute[index]
    return nodes


@rule(
    "*",
    _CALL.replace("(y) {", "(y, z) { z = local.f<slope = 0.5>(x)"),
    calls_have_equal_attributes={"slope=0.5": "slope=0.25"},
)
def common_call(node, g):
    need(node.domain and any((f.domain, f.name) == (node.domain, node.op_type) for f in g.model.functions))
    bodies = [inner for f in g.model.functions for top in f.node for inner in (top, *nested_nodes(top))]
    need(not any(inner.op_type.startswith(RANDOM_OPS) for inner in bodies))
    calls = [n for n in g.nodes if (n.domain, n.op_type, n.overload) == (node.domain, node.op_type, node.overload)]
    earlier = next(call for call in calls if call.input == node.input)
    need(earlier is not node and len(earlier.output) == len(node.output) and all(earlier.output))
    g.guard("calls_have_equal_attributes", list(earlier.attribute) == list(node.attribute))
    return _splice([], {}, earlier.output, g)
