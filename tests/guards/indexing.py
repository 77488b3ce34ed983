"""Slice, Concat, Split, Gather and Pad."""

import numpy as np

from tests.guards.editing import attribute, need, operand, rule


def _slicing(node, g):
    """Starts, ends, axes and steps."""
    starts, ends, axes, steps = (g.integers(node, "", index) for index in range(1, 5))
    need(starts)
    return starts, ends, axes or list(range(len(starts))), steps or [1] * len(starts)


@rule(
    "Slice",
    """(float[4] x) => (y) <int64[1] a = {0}, int64[1] e = {4}, int64[1] s = {1}> { y = Slice(x, a, e, a, s) }""",
    step_is_one={"s = {1}": "s = {2}"},
    end_covers_a_free_size={"[4] x": "[N] x", "{4}": "{2}"},
)
def drop_whole_slice(node, g):
    shape = g.shape(node.input[0])
    for start, end, axis, step in zip(*_slicing(node, g), strict=True):
        need(start == 0 and step > 0 and end > 0)
        g.guard("step_is_one", step == 1)
        if isinstance(shape[axis], int):
            need(end >= shape[axis])
        else:
            g.guard("end_covers_a_free_size", end >= 2**31 - 1)
    return g.same(node.input[0])


@rule(
    "Slice",
    """(float[5,5] x) => (y) <int64[1] a = {1}, int64[1] e = {4}, int64[1] i = {0}, int64[1] j = {1}>
    { t = Slice(x, a, e, i) y = Slice(t, a, e, j) }""",
    axes_differ_once_normalised={"j = {1}": "j = {-2}"},
)
def merge_slices_of_other_axes(node, g):
    first = g.source(node.input[0], "Slice")
    x, early, late = first.input[0], _slicing(first, g), _slicing(node, g)
    need(not set(early[2]) & set(late[2]))
    g.guard("axes_differ_once_normalised", not set(g.axes(early[2], x)) & set(g.axes(late[2], x)))
    return g.node("Slice", x, *(g.store(a + b) for a, b in zip(early, late, strict=True)))


@rule(
    "Slice",
    """(float[9] x) => (y) <int64[1] a = {1}, int64[1] e = {7}, int64[1] f = {3}, int64[1] i = {0}, int64[1] s = {1}>
    { t = Slice(x, a, e, i, s) y = Slice(t, a, f, i) }""",
    first_step_is_one={"s = {1}": "s = {2}"},
    bounds_count_from_the_front={"f = {3}": "f = {-1}"},
)
def merge_slices_of_one_axis(node, g):
    first = g.source(node.input[0], "Slice")
    early, late = _slicing(first, g), _slicing(node, g)
    need(len(early[0]) == 1 and early[2] == late[2] and early[3][0] > 0 and late[3][0] > 0)
    (start, end, axis, step), (offset, stop, _, stride) = ([row[0] for row in each] for each in (early, late))
    need(start < 2**31 and offset < 2**31)
    g.guard("first_step_is_one", step == 1)
    g.guard("bounds_count_from_the_front", min(start, end, offset, stop) >= 0)
    bounds = max(start + offset, -(2**63)), max(min(end, start + stop), -(2**63)), axis, stride
    return g.node("Slice", first.input[0], *(g.store([value]) for value in bounds))


@rule(
    "Concat",
    "(float[2,2] a, float[2,2] b, float[4,2] c) => (y) { t = Concat<axis=0>(a, b) y = Concat<axis=-2>(t, c) }",
    axes_are_equal={"axis=-2": "axis=1"},
)
def flatten_concats(node, g):
    inner = next((found for name in node.input if (found := g.made_by(name, "Concat"))), None)
    need(inner)
    axes = g.axes([attribute(node, "axis"), attribute(inner, "axis")], node.output[0])
    g.guard("axes_are_equal", axes[0] == axes[1])
    return g.like(node, *(part for name in node.input for part in (inner.input if name in inner.output else [name])))


@rule(
    "Concat",
    "(float[4,2] x) => (y) { a, b = Split<axis=0, num_outputs=2>(x) y = Concat<axis=-2>(a, b) }",
    parts_keep_their_order={"(a, b)": "(b, a)"},
    axes_are_equal={"axis=-2": "axis=1"},
)
def cancel_split_concat(node, g):
    split = g.source(node.input[0], "Split")
    need(sorted(node.input) == sorted(split.output))
    axes = g.axes([attribute(node, "axis"), attribute(split, "axis", 0)], split.input[0])
    g.guard("parts_keep_their_order", list(node.input) == list(split.output))
    g.guard("axes_are_equal", axes[0] == axes[1])
    return g.same(split.input[0])


@rule(
    "Gather",
    "(float[4,3] x) => (y) <int64[2] i = {1,2}> { y = Gather(x, i) }",
    index_is_not_a_scalar={"[2] i = {1,2}": " i = {1}"},
    last_index_is_not_minus_one={"{1,2}": "{-2,-1}"},
    indices_are_consecutive={"{1,2}": "{0,2}"},
)
def gather_to_slice(node, g):
    indices = g.constant(node.input[1])
    run = indices.ravel().tolist()
    need(indices.ndim <= 1 and run and run == sorted(set(run)) and (run[0] < 0) == (run[-1] < 0))
    g.guard("index_is_not_a_scalar", indices.ndim == 1)
    g.guard("last_index_is_not_minus_one", run[-1] != -1)
    g.guard("indices_are_consecutive", run[-1] - run[0] == len(run) - 1)
    return g.node("Slice", node.input[0], *(g.store([v]) for v in (run[0], run[-1] + 1, attribute(node, "axis", 0))))


@rule(
    "Pad",
    """(float[4] x) => (y) <int64[2] p = {1,1}, int64[2] q = {2,0}, float u = {1}, float v = {1}>
    { t = Pad(x, p, u) y = Pad(t, q, v) }""",
    values_are_equal={"v = {1}": "v = {2}"},
    first_does_not_crop={"{1,1}": "{-1,1}"},
)
def merge_pads(node, g):
    first = g.source(node.input[0], "Pad")
    need(all(attribute(pad, "mode", "constant") == "constant" and not operand(pad, 3) for pad in (first, node)))
    early, late = g.constant(first.input[1]), g.constant(node.input[1])
    need(np.all(late >= 0))
    g.guard("values_are_equal", g.scalar(operand(first, 2), 0) == g.scalar(operand(node, 2), 0))
    g.guard("first_does_not_crop", np.all(early >= 0))
    return g.like(node, first.input[0], g.store(early + late), *node.input[2:])
