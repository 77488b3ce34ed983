import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EDITING, EXACT
from graphcheck.ir import DType, GraphBuilder
from tests.passes.rewrites import on_pattern, transformed


@pytest.fixture
def g():
    builder = GraphBuilder()
    builder.input("x", (None, 3))
    return builder


@pytest.fixture
def masked(g):
    mask = g.Greater("x", 0.0, name="mask")
    return g.build(y=g.Select(mask, g.Exp("x", name="a"), g.Neg("x", name="b")))


@pytest.mark.parametrize(
    ("parameters", "shapes"),
    [
        ("", [(None, 3)] * 3),
        ('type=float, shape="4,3"', [(4, 3)] * 3),
        ('shape="4,3", name="a:0", type_for_name=float, shape_for_name="-1,3"', [(4, 3), (None, 3), (4, 3)]),
    ],
)
def test_cut_tensors_become_placeholders_of_their_own_type(masked, parameters, shapes):
    applied = transformed(f"strip_unused_nodes({parameters})", masked, ["mask:0", "a", "b"])
    inputs = [node for node in applied.graph if node.op == "Placeholder"]
    assert [node["dtype"] for node in inputs] == [DType.bool, DType.float32, DType.float32]
    assert [node["shape"].dims for node in inputs] == shapes
    assert applied.fidelity is EXACT


def test_shape_that_the_tensor_never_had_is_an_edit(masked):
    assert transformed('strip_unused_nodes(shape="4,5")', masked, ["mask", "a", "b"]).fidelity is EDITING


def test_existing_placeholder_stays_and_the_user_is_told(masked):
    applied = transformed('strip_unused_nodes(shape="1,3")', masked)
    assert (applied.changed, applied.remarks) == (False, ["x is a Placeholder already, and stays float32[?,3]"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("type=flaot", "did you mean 'float'"),
        ("shape=1x3", "a shape is written like"),
        ("name=x", "one type_for_name and one shape_for_name"),
        ("name=a, type_for_name=float, shape_for_name=1", "list it as an input"),
    ],
)
def test_bad_parameters_of_strip_unused_nodes(masked, parameters, message):
    with pytest.raises(GraphcheckError, match=message):
        transformed(f"strip_unused_nodes({parameters})", masked)


def test_removing_a_real_op_is_reported_as_an_edit(g):
    applied = transformed("remove_nodes(op=Minimum, max_inputs=2)", g.build(y=g.Exp(g.Minimum("x", 50.0))))
    assert (list(applied.graph.nodes), applied.fidelity) == (["x", "y"], EDITING)
    assert "Minimum is no identity" in applied.remarks[0]


def test_duplicates_merge_all_the_way_down():
    assert on_pattern("merge_duplicate_nodes", "twins", 0).graph.compute_ops() == ["Add", "Mul"]


def test_placeholders_are_never_merged(g):
    assert not transformed("merge_duplicate_nodes", g.build(y=g.Sub("x", g.input("z", (None, 3)))), []).changed


def test_default_that_is_spelt_out_makes_no_difference(g):
    graph = g.build(y=g.Sub(g.LeakyRelu("x"), g.LeakyRelu("x", alpha=0.2)))
    assert transformed("merge_duplicate_nodes", graph).graph.compute_ops() == ["LeakyRelu", "Sub"]


def test_large_constants_that_differ_in_one_place_stay_apart(g):
    a, b = np.zeros((2, 10_000), np.float32)
    b[5001] = 1
    assert (
        len(transformed("merge_duplicate_nodes", g.build(y=g.AddN([g.const(each) for each in (a, b, a)]))).graph) == 4
    )


def decoded(g, codes, grid):
    return g.op("lite.Dequantize", codes, scale=grid[0], zero_point=grid[1])


def decoded_after_an_identity(g, codes, grid):
    return decoded(g, g.Identity(codes), grid)


def multiplied(g, codes, grid):
    x = g.op("lite.Quantize", "x", scale=0.1, zero_point=0, T=DType.int8)
    grids = {"scales": [0.1, grid[0], 0.1], "zero_points": [0, grid[1], 0]}
    return g.op("lite.Quantized.Mul", [x, codes], Tresult=DType.int8, **grids)


def decoded_by_channel(g, codes, grid):
    return g.op("lite.Dequantize", codes, scale=9.0, zero_point=0, channel_scales=[9.0, grid[0], 1.0 + grid[1]])


@pytest.mark.parametrize("read", [decoded, decoded_after_an_identity, multiplied, decoded_by_channel])
@pytest.mark.parametrize(("other", "constants"), [((0.5, 0), 1), ((0.25, 0), 2), ((0.5, 3), 2)])
def test_equal_codes_merge_only_if_they_are_read_on_one_grid(g, read, other, constants):
    a, b = (read(g, g.const(np.int8([127, 0, 1])), grid) for grid in ((0.5, 0), other))
    merged = transformed("merge_duplicate_nodes", g.build(a=a, b=b)).graph
    assert sum(node.op == "Const" for node in merged) == constants


@pytest.fixture
def counting(g):
    counter, one = g.VariableV2(shape=(), dtype=DType.float32), g.const(1.0)
    return g.build(y=g.Identity(counter, controls=[g.AssignAdd(counter, one), g.AssignAdd(counter, one)]))


def test_two_equal_updates_both_happen(counting):
    assert not transformed("merge_duplicate_nodes", counting).changed


def test_no_longer_waiting_for_an_update_is_an_edit(counting):
    applied = transformed("remove_control_dependencies", counting)
    assert (applied.graph["y"].controls, applied.fidelity) == ((), EDITING)


def test_no_longer_waiting_for_a_check_is_exact():
    applied = on_pattern("remove_control_dependencies", "checked_first", 0)
    assert not any(node.controls for node in applied.graph)
    assert applied.fidelity is EXACT


def test_sorted_nodes_come_after_their_inputs():
    names = list((graph := on_pattern("sort_by_execution_order", "listed_backwards", 0).graph).nodes)
    assert all(names.index(source) < names.index(node.name) for node in graph for source in node.predecessors())


@pytest.mark.parametrize(("ops", "kept"), [("op=Identity", True), ("op=Identity, op=Assert", False)])
def test_assert_outlives_the_identity_that_waited_for_it_unless_it_is_listed(g, ops, kept):
    check = g.Assert(g.Less(g.Max("x", [0, 1]), 9.0), ["x"])
    result = transformed(f"remove_nodes({ops})", g.build(y=g.Neg(g.Identity("x", controls=[check])))).graph
    assert (result["y"].controls, result.compute_ops()[:-1]) == (
        ((check,), ["Max", "Less", "Assert"]) if kept else ((), [])
    )
