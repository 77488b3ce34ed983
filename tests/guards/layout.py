"""Chains of ops that rearrange a tensor, or change its type."""

from tests.guards.editing import attribute, fits, lossless, need, rule


def permutation(transpose, g):
    return attribute(transpose, "perm") or list(range(g.rank(transpose.input[0])))[::-1]


@rule(
    "Transpose",
    "(float[2,2,2] x) => (y) { t = Transpose<perm=[0,2,1]>(x) y = Transpose<perm=[0,2,1]>(t) }",
    order_is_its_own_inverse={"[0,2,1]": "[1,2,0]"},
)
def cancel_equal_transposes(node, g):
    first = g.source(node.input[0], "Transpose")
    order = permutation(first, g)
    need(order == permutation(node, g))
    g.guard("order_is_its_own_inverse", [order[axis] for axis in order] == sorted(order))
    return g.same(first.input[0])


@rule(
    "Transpose",
    "(float[2,1,3] x) => (y) { y = Transpose<perm=[1,0,2]>(x) }",
    wide_axes_keep_their_order={"[1,0,2]": "[2,1,0]"},
)
def transpose_to_reshape(node, g):
    shape, order = g.shape(node.input[0]), permutation(node, g)
    need(1 in shape and all(isinstance(size, int) and size for size in shape))
    wide = [axis for axis in order if shape[axis] > 1]
    g.guard("wide_axes_keep_their_order", wide == sorted(wide))
    return g.node("Reshape", node.input[0], g.store([shape[axis] for axis in order]))


@rule(
    "Add Sub Mul",
    """(float[3,3] a, float[3,3] b) => (y) { s = Transpose(a) t = Transpose<perm=[1,0]>(b) y = Add(s, t) }""",
    orders_are_equal={"[3,3]": "[2,2,2]", "[1,0]": "[1,0,2]"},
)
def transposes_below_binary(node, g):
    left, right = (g.source(name, "Transpose") for name in node.input)
    need(g.rank(left.input[0]) == g.rank(right.input[0]))
    g.guard("orders_are_equal", permutation(left, g) == permutation(right, g))
    return g.like(left, g.interior(g.like(node, left.input[0], right.input[0])))


@rule(
    "Reshape",
    "(float[2,6] x) => (y) <int64[2] a = {3,4}, int64[2] b = {4,-1}> { t = Reshape(x, a) y = Reshape(t, b) }",
    no_size_is_copied={"{4,-1}": "{0,-1}"},
)
def merge_reshapes(node, g):
    first = g.source(node.input[0], "Reshape", "Flatten", "Squeeze", "Unsqueeze")
    g.guard("no_size_is_copied", g.constant(node.input[1]).all() or attribute(node, "allowzero"))
    return g.like(node, first.input[0], node.input[1])


@rule("Flatten", "(float[2,3] x) => (y) { y = Flatten<axis=1>(x) }", axis_is_one={"axis=1": "axis=0"})
def drop_flatten_of_matrix(node, g):
    need(g.rank(node.input[0]) == 2)
    g.guard("axis_is_one", attribute(node, "axis", 1) in (1, -1))
    return g.same(node.input[0])


@rule(
    "Unsqueeze",
    "(float[1,2,3] x) => (y) <int64[1] a = {0}, int64[1] b = {-3}> { t = Squeeze(x, a) y = Unsqueeze(t, b) }",
    axes_are_equal={"{-3}": "{1}"},
)
def cancel_squeeze_unsqueeze(node, g):
    squeeze = g.source(node.input[0], "Squeeze")
    x, removed, added = squeeze.input[0], g.integers(squeeze, "axes", 1), g.integers(node, "axes", 1)
    need(removed and len(removed) == len(added))
    g.guard("axes_are_equal", sorted(g.axes(removed, x)) == sorted(g.axes(added, x)))
    return g.same(x)


@rule(
    "Unsqueeze",
    "(float[2,3] x) => (y) <int64[1] a = {1}, int64[1] b = {3}> { t = Unsqueeze(x, a) y = Unsqueeze(t, b) }",
    first_axes_do_not_shift={"{3}": "{0}"},
)
def merge_unsqueezes(node, g):
    first = g.source(node.input[0], "Unsqueeze")
    early, late = (g.axes(g.integers(each, "axes", 1), each.output[0]) for each in (first, node))
    need(early and late and not set(early) & set(late))
    g.guard("first_axes_do_not_shift", max(early) < min(late))
    if g.opset < 13:
        return g.node("Unsqueeze", first.input[0], axes=sorted(early + late))
    return g.node("Unsqueeze", first.input[0], g.store(sorted(early + late)))


@rule(
    "Expand",
    "(float[2,3] x) => (y) <int64[2] s = {1,3}> { y = Expand(x, s) }",
    rank_does_not_grow={"[2] s = {1,3}": "[3] s = {1,1,3}"},
)
def drop_idle_expand(node, g):
    shape, target = g.shape(node.input[0]), tuple(g.constant(node.input[1]).tolist())
    need(fits(target, (1,) * len(target) + shape))
    g.guard("rank_does_not_grow", len(target) <= len(shape))
    return g.same(node.input[0])


@rule(
    "Add Mul",
    "(float[1,3] x, float[2,3] z) => (y) <int64[2] s = {2,3}> { t = Expand(x, s) y = Add(t, z) }",
    other_operand_has_the_sizes={"[2,3] z": "[1,3] z"},
)
def expand_into_broadcast(node, g):
    expand, other = g.either(node, "Expand")
    g.guard("other_operand_has_the_sizes", fits(tuple(g.constant(expand.input[1]).tolist()), g.shape(other)))
    return g.like(node, expand.input[0], other)


@rule(
    "Cast",
    "(float[8] x) => (y) { t = Cast<to=11>(x) y = Cast<to=1>(t) }",
    fractions_survive={"to=11": "to=7"},
    middle_is_not_bool={"to=11": "to=9"},
    integers_survive={"float[8]": "int32[8]", "to=11": "to=2", "to=1>": "to=6>"},
)
def cancel_casts(node, g):
    x = g.source(node.input[0], "Cast").input[0]
    outer, middle = g.dtype(x), g.dtype(node.input[0])
    need(outer == g.dtype(node.output[0]) and outer.kind in "biuf" and middle.kind in "biuf")
    if middle.kind == "f":
        need(lossless(outer, middle))
    elif middle.kind == "b":
        g.guard("middle_is_not_bool", outer.kind == "b")
    else:
        g.guard("fractions_survive" if outer.kind == "f" else "integers_survive", lossless(outer, middle))
    return g.same(x)


@rule(
    "Reshape",
    "(float[2,3] x) => (y) <int64[2] s = {2,3}> { y = Reshape(x, s) }",
    free_sizes_stay_in_place={"[2,3] x": "[N,M] x", "{2,3}": "{-1,3}"},
)
def drop_idle_reshape(node, g):
    shape, target = g.shape(node.input[0]), g.constant(node.input[1]).tolist()
    need(len(shape) == len(target) and not attribute(node, "allowzero"))
    stated = [(size, wanted) for size, wanted in zip(shape, target, strict=True) if wanted > 0]
    need(all(size == wanted for size, wanted in stated if isinstance(size, int)))
    g.guard("free_sizes_stay_in_place", all(isinstance(size, int) for size, _ in stated))
    return g.same(node.input[0])


@rule(
    "Shape",
    "(float[2,3] x) => (y) { y = Shape(x) }",
    sizes_are_fixed={"[2,3]": "[N,3]"},
    whole_shape_is_asked={"Shape": "Shape<start=1>"},
)
def fold_shape(node, g):
    shape = g.shape(node.input[0])
    g.guard("sizes_are_fixed", all(isinstance(size, int) for size in shape))
    g.guard("whole_shape_is_asked", not attribute(node, "start") and attribute(node, "end") is None)
    return g.same(g.store([size if isinstance(size, int) else 1 for size in shape]))


@rule(
    "Reshape",
    "(float[N,M] x, float[N,M] z) => (y) { s = Shape(z) y = Reshape(x, s) }",
    free_sizes_are_the_same={"[N,M] z": "[M,N] z"},
)
def drop_reshape_to_equal_shape(node, g):
    measure = g.source(node.input[1], "Shape")
    own, other = g.shape(node.input[0]), g.shape(measure.input[0])
    fixed = [[size if isinstance(size, int) else None for size in shape] for shape in (own, other)]
    need(not measure.attribute and fixed[0] == fixed[1])
    g.guard("free_sizes_are_the_same", own == other and None not in own)
    return g.same(node.input[0])
