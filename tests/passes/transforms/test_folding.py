import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.ir import DType, GraphBuilder, ShapeAttr
from tests.passes.rewrites import assert_same_values, feeds_for, run, transformed


@pytest.fixture
def g():
    builder = GraphBuilder()
    builder.input("x", (None, 3))
    return builder


def test_folded_node_keeps_its_name_even_as_an_output(g):
    result = transformed("fold_constants", g.build(y=g.Square(g.const(3.0)))).graph
    assert result["y"].literal.array == 9


def test_each_used_output_of_a_node_becomes_a_constant(g):
    first, _, last = g.outputs(g.Unpack(g.const([1.0, 2.0, 3.0]), num=3))
    applied = transformed("fold_constants", g.build(y=g.Mul(g.Add("x", first), last)))
    assert [node.literal.array for node in applied.graph if node.literal] == [1, 3]
    assert_same_values(applied)


def test_second_output_that_is_fetched_stays_as_it_is(g):
    applied = transformed("fold_constants", g.build(g.outputs(g.Unpack(g.Neg(g.const([1.0, 2.0])), num=2))[1]))
    assert applied.graph.compute_ops() == ["Unpack"]
    assert_same_values(applied)


def test_input_of_which_only_the_shape_is_used_can_still_be_fed(g):
    graph = g.build(y=g.Rank("x"))
    assert list(transformed("fold_constants", graph, inputs=[]).graph.nodes) == ["x", "y"]


def test_fed_constant_is_not_folded(g):
    graph = g.build(y=g.Neg(g.const(1.0, name="gain")))
    result = transformed("fold_constants", graph, inputs=["gain:0"]).graph
    assert run(result, {"gain": np.array(5, np.float32)}) == [-5]


@pytest.mark.parametrize(
    ("text", "inputs", "op", "left"),
    [
        ("fold_constants", ["x"], "PlaceholderWithDefault", ["PlaceholderWithDefault", "Neg", "Mul"]),
        ("fold_constants", ["x", "rate"], "Placeholder", ["Neg", "Mul"]),
        ("fold_constants(freeze_defaults=true)", ["x"], None, ["Mul"]),
    ],
)
def test_default_is_frozen_only_on_request(g, text, inputs, op, left):
    rate = g.PlaceholderWithDefault(0.5, shape=(), name="rate")
    result = transformed(text, g.build(y=g.Mul("x", g.Neg(rate))), inputs).graph
    assert (result.nodes.get("rate") and result["rate"].op, result.compute_ops()) == (op, left)


def test_random_numbers_and_variables_are_not_folded(g):
    noise = g.RandomUniform(g.const([3]), dtype=DType.float32, seed=1)
    weights = g.ReadVariableOp(g.variable("w", np.ones(3, np.float32)), dtype=DType.float32)
    assert not transformed("fold_constants", g.build(y=g.Add(g.Neg(noise), g.Neg(weights)))).changed


def test_constant_waits_for_what_its_expression_waited_for(g):
    check = g.CheckNumerics("x", message="x")
    result = transformed("fold_constants", g.build(y=g.Neg(g.Neg(g.const(1.0), controls=[check])))).graph
    assert (result["y"].op, result["y"].controls) == ("Const", (check,))


def test_node_that_would_fail_is_left_for_the_run(g):
    applied = transformed("fold_constants", g.build(y=g.Gather(g.const([1.0]), 4)))
    assert not applied.changed
    assert "cannot run" in applied.refusals[0]


def test_small_result_of_a_large_constant_is_folded(g):
    total = g.Sum(g.Square(g.const(np.ones(2000, np.float32))), [0])
    graph = g.build(a=total, b=g.Fill([2000], 1.0))
    assert transformed("fold_constants(max_constant_size_in_bytes=100)", graph).graph.compute_ops() == ["Fill"]


def test_excluded_node_stays_and_must_exist(g):
    graph = g.build(y=g.Square(g.Neg(g.Exp(g.const(1.0)), name="kept")))
    assert transformed("fold_constants(exclude_node=kept)", graph).graph.compute_ops() == ["Neg", "Square"]
    with pytest.raises(GraphcheckError, match="did you mean 'kept'"):
        transformed("fold_constants(exclude_node=kep)", graph)


@pytest.mark.parametrize("clear", [True, False])
def test_recorded_shapes_are_cleared_by_default(g, clear):
    graph = g.build(y=g.Neg("x", _output_shapes=(ShapeAttr((None, 3)),)))
    text = "fold_constants" if clear else "fold_constants(clear_output_shapes=false)"
    assert ("_output_shapes" not in transformed(text, graph).graph["y"].attrs) == clear


def test_batch_norms_that_share_weights_and_parameters_each_get_their_own():
    g, rng = GraphBuilder(), np.random.default_rng(0)
    weights = g.const(rng.random((1, 1, 2, 2), np.float32))
    parameters = [g.const(rng.random(2, np.float32)) for _ in range(4)]
    layers = [g.Conv2D(g.input(name, (1, 2, 2, 2)), weights, strides=[1] * 4, padding="SAME") for name in "abc"]
    graph = g.build(*(g.FusedBatchNormV3(layer, *parameters, is_training=False) for layer in layers[:2]), layers[2])

    result = transformed("fold_old_batch_norms", graph).graph

    assert sorted(result.compute_ops()) == ["BiasAdd"] * 2 + ["Conv2D"] * 3
    assert result[weights].literal is graph[weights].literal
    np.testing.assert_allclose(run(result, feeds_for(graph)), run(graph, feeds_for(graph)), atol=1e-5)


def test_free_batch_is_fused_only_if_the_user_vouches_for_it():
    g = GraphBuilder()
    padded = g.MirrorPad(g.input("x", (None, 4, 4, 1)), [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT")
    graph = g.build(y=g.Conv2D(padded, np.ones((3, 3, 1, 1), np.float32), strides=[1] * 4, padding="VALID"))
    assert not transformed("fuse_pad_and_conv", graph).changed
    assert transformed("fuse_pad_and_conv(single_image=true)", graph).graph.compute_ops() == ["FusedPadConv2D"]


@pytest.mark.parametrize(("rank", "left"), [(2, ["Neg"]), (3, ["Assert", "Neg"])])
def test_assert_goes_if_it_is_sure_to_hold(g, rank, left):
    graph = g.build(y=g.Neg("x", controls=[g.Assert(g.Equal(g.Rank("x"), rank), ["x"])]))
    assert transformed("fold_constants", graph).graph.compute_ops() == left
