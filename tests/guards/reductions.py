"""Reductions and Softmax, whose meaning depends on axes and opset."""

from tests.guards.editing import attribute, fits, need, rule
from tests.guards.layout import permutation

_REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin"


def reduced_axes(node, g):
    """The stated axes, counted from the front and sorted."""
    axes = g.integers(node, "axes", 1)
    need(axes)
    return sorted(set(g.axes(axes, node.input[0])))


def _reduce(node, x, axes, g, **changes):
    if g.opset < (13 if node.op_type == "ReduceSum" else 18):
        return g.like(node, x, axes=axes, **changes)
    return g.like(node, x, g.store(axes), **changes)


@rule(
    f"{_REDUCTIONS} ReduceProd ReduceL1 ReduceL2 ReduceSumSquare",
    "(float[8,1] x) => (y) <int64[1] a = {1}> { y = ReduceSum<keepdims=1>(x, a) }",
    axes_are_kept={"keepdims=1": "keepdims=0"},
    one_element_reduces_to_itself={"ReduceSum": "ReduceL1"},
)
def drop_reduction_of_one(node, g):
    x = node.input[0]
    need(all(g.shape(x)[axis] == 1 for axis in reduced_axes(node, g)))
    g.guard("axes_are_kept", attribute(node, "keepdims", 1))
    g.guard("one_element_reduces_to_itself", node.op_type not in ("ReduceL1", "ReduceL2", "ReduceSumSquare"))
    return g.same(x)


@rule(
    _REDUCTIONS,
    """(float[2,3,4] x) => (y) <int64[1] a = {2}, int64[1] b = {1}>
    { t = ReduceSum<keepdims=0>(x, a) y = ReduceSum<keepdims=0>(t, b) }""",
    later_axes_have_not_shifted={"a = {2}": "a = {0}"},
    means_are_not_rounded={"float": "int32", "ReduceSum": "ReduceMean", "[2,3,4]": "[32,3,4]"},
)
def merge_reductions(node, g):
    first = g.source(node.input[0], node.op_type)
    early, late, keep = reduced_axes(first, g), reduced_axes(node, g), attribute(node, "keepdims", 1)
    need(keep == attribute(first, "keepdims", 1) and 0 not in g.shape(first.input[0]))
    g.guard("later_axes_have_not_shifted", keep or max(late) < min(early))
    g.guard("means_are_not_rounded", node.op_type != "ReduceMean" or g.dtype(first.input[0]).kind == "f")
    return _reduce(node, first.input[0], sorted({*early, *late}), g)


@rule(
    _REDUCTIONS,
    """(float[2,3,3] x) => (y) <int64[1] a = {2}> { t = Transpose<perm=[1,2,0]>(x) y = ReduceMax<keepdims=0>(t, a) }""",
    other_axes_keep_their_order={"[1,2,0]": "[2,1,0]"},
)
def transpose_into_reduction(node, g):
    transpose = g.source(node.input[0], "Transpose")
    order, axes = permutation(transpose, g), reduced_axes(node, g)
    need(not attribute(node, "keepdims", 1))
    rest = [axis for index, axis in enumerate(order) if index not in axes]
    g.guard("other_axes_keep_their_order", rest == sorted(rest))
    return _reduce(node, transpose.input[0], sorted(order[axis] for axis in axes), g)


@rule(
    "ReduceMean",
    "(float[2,3,4,4] x) => (y) <int64[2] a = {2,3}> { y = ReduceMean(x, a) }",
    every_spatial_axis_is_reduced={"[2] a = {2,3}": "[1] a = {3}"},
)
def mean_to_global_pool(node, g):
    x, axes = node.input[0], reduced_axes(node, g)
    need(attribute(node, "keepdims", 1) and axes[0] >= 2 and g.dtype(x).name == "float32" and 0 not in g.shape(x))
    need(g.rank(x) <= 5)
    g.guard("every_spatial_axis_is_reduced", axes == list(range(2, g.rank(x))))
    return g.node("GlobalAveragePool", x)


@rule(
    "Softmax LogSoftmax",
    "opset 13 (float[2,3,4] x) => (y) { t = Transpose<perm=[0,2,1]>(x) y = Softmax<axis=2>(t) }",
    softmax_has_one_axis={"opset 13": "opset 11"},
)
def softmax_before_transpose(node, g):
    transpose = g.source(node.input[0], "Transpose")
    g.guard("softmax_has_one_axis", g.opset >= 13)
    axis = permutation(transpose, g)[attribute(node, "axis", -1 if g.opset >= 13 else 1)]
    return g.like(transpose, g.interior(g.like(node, transpose.input[0], axis=axis)))


@rule(
    "Div",
    """opset 12 (float[2,3,4] x) => (y)
    { m = ReduceMax<axes=[2]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum<axes=[2]>(e) y = Div(e, s) }""",
    early_softmax_flattens={"[2]>": "[1]>"},
    axis_is_kept={"[2,3,4]": "[3,3]", "[2]>(e)": "[1], keepdims=0>(e)", "[2]>(x)": "[1]>(x)"},
)
def written_out_softmax(node, g):
    power, total = g.source(node.input[0], "Exp"), g.source(node.input[1], "ReduceSum")
    shifted, axes = g.source(power.input[0], "Sub"), reduced_axes(total, g)
    x, peak = shifted.input[0], g.source(shifted.input[1], "ReduceMax")
    need(peak.input[0] == x and reduced_axes(peak, g) == axes and attribute(peak, "keepdims", 1))
    need(total.input[0] == power.output[0] and len(axes) == 1)
    g.guard("axis_is_kept", attribute(total, "keepdims", 1))
    g.guard("early_softmax_flattens", g.opset >= 13 or axes[0] == g.rank(x) - 1)
    return g.node("Softmax", x, axis=axes[0])


@rule(
    "Softmax",
    "(float[3,3] x) => (y) <float[3,1] c = {1,2,3}> { t = Add(x, c) y = Softmax(t) }",
    shift_is_even_along_the_axis={"[3,1] c": "[3] c"},
)
def drop_shift_before_softmax(node, g):
    x, shift = g.with_constant(g.source(node.input[0], "Add"))
    need(g.opset >= 13 and fits(shift.shape, g.shape(x)) and (abs(shift) <= 16).all())
    aligned = (1,) * (g.rank(x) - shift.ndim) + shift.shape
    g.guard("shift_is_even_along_the_axis", aligned[attribute(node, "axis", -1)] == 1)
    return g.like(node, x)
