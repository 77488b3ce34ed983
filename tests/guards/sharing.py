"""Common subexpressions, duplicate constants, and values that are not the rewrite's to change."""

import numpy as np
from onnx import NodeProto, numpy_helper

from tests.guards.editing import RANDOM_OPS, Declined, need, rule, subgraphs


def _attributes(node):
    return {a.name: a.SerializeToString() for a in node.attribute}


@rule(
    "*",
    """(float[8] x, float[8] z) => (y) { a = Elu<alpha=0.5>(x) b = Elu<alpha = 0.5>(x) y = Add(a, b) }""",
    attributes_are_equal={"alpha=0.5": "alpha=2.0"},
    operands_are_in_the_same_order={"Elu<alpha=0.5>(x)": "Sub(x, z)", "Elu<alpha = 0.5>(x)": "Sub(z, x)"},
)
def common_subexpression(node, g):
    need(node.input and len(node.output) == 1 and not node.domain)
    for earlier in g.nodes:
        need(earlier is not node)
        alike = earlier.op_type == node.op_type and not earlier.domain and len(earlier.output) == 1
        if alike and sorted(earlier.input) == sorted(node.input):
            break
    need(not subgraphs(node) and not node.op_type.startswith(RANDOM_OPS) and node.op_type != "Identity")
    g.dtype(node.output[0])  # Declines sequences, which Identity takes only in later opsets.
    g.guard("attributes_are_equal", _attributes(earlier) == _attributes(node))
    g.guard("operands_are_in_the_same_order", earlier.input == node.input or node.op_type in ("Add", "Mul"))
    return g.same(earlier.output[0])


@rule(
    "*",
    "(float[2,2] x) => (y) <float[2] a = {1,2}, float[2] b = {1,2}> { t = Add(x, a) y = Mul(t, b) }",
    shapes_are_equal={"[2] b": "[2,1] b"},
    types_are_equal={
        "{1,2}": "{0,0}",
        "float[2] b": "int32[2] b",
        "y = Mul(t, b)": "y = Gather(t, b)",
    },
    neither_is_an_input={"x) =>": "x, float[2] b) =>"},
)
def duplicate_initializer(node, g):
    for index, name in enumerate(node.input):
        if name in g.initializers and (twin := _twin(name, g)):
            copy = NodeProto()
            copy.CopyFrom(node)
            copy.input[index] = twin
            return copy
    raise Declined


def _twin(name, g):
    """The first initializer before `name` that may stand for it."""
    own = g.initializers[name]
    for other, tensor in g.initializers.items():
        if other == name:
            break
        if (
            g.allows("shapes_are_equal", tensor.dims == own.dims)
            and g.allows("types_are_equal", tensor.data_type == own.data_type)
            and g.allows("neither_is_an_input", not {name, other} & g.fed)
            and numpy_helper.to_array(tensor).tobytes() == numpy_helper.to_array(own).tobytes()
        ):
            return other
    return None


_FOLDS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs}


@rule(
    " ".join(_FOLDS),
    "(float[2] x) => (y) <float[2] a = {1,2}, float b = {3}> { t = Mul(a, b) y = Add(x, t) }",
    initializer_is_not_an_input={"x) =>": "x, float[2] a) =>"},
)
def fold_constants(node, g):
    need(all(name in g.initializers or g.is_constant(name) for name in node.input))
    g.guard("initializer_is_not_an_input", not g.fed.intersection(node.input))
    values = [numpy_helper.to_array(g.initializers[n]) if n in g.fed else g.constant(n) for n in node.input]
    return g.same(g.store(_FOLDS[node.op_type](*values), values[0].dtype))


@rule(
    "Div",
    "(int32[2] x) => (y) <int32[2] a = {7,9}, int32 b = {2}> { t = Div(a, b) y = Add(x, t) }",
    floor_is_truncation={"{7,9}": "{-7,9}"},
)
def fold_integer_division(node, g):
    a, b = (g.constant(name) for name in node.input)
    need(a.dtype.kind in "iu" and b.all())
    g.guard("floor_is_truncation", (a >= 0).all() and (b > 0).all())
    return g.same(g.store(a // b, a.dtype))


@rule(
    "Identity Dropout",
    "(float[2] x, bool k) => (y) { s = Neg(x) t = Identity(s) y = Abs(t) }",
    result_is_not_fetched={"(y)": "(y, t)"},
    result_is_not_captured={
        "Abs(t)": """If<then_branch = p () => (float[2] u) { u = Abs(t) },
                        else_branch = q () => (float[2] v) { v = Neg(t) }>(k)"""
    },
)
def drop_identity(node, g):
    need(len(node.output) == 1 and len(node.input) < 3)
    result = node.output[0]
    g.guard("result_is_not_fetched", result not in g.fetched)
    g.guard("result_is_not_captured", not g.captured(result))
    for reader in g.nodes:
        reader.input[:] = [node.input[0] if name == result else name for name in reader.input]
    return []
