"""What the driver does for every rule: names, control edges, shared tensors, branches and loops."""

import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EDITING, EXACT, ROUNDING
from graphcheck.fuzz.patterns.branches import conditional, counted_loop
from graphcheck.ir import DType, GraphBuilder, Range
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import Step, apply
from graphcheck.passes.registry import Pass
from tests.passes.rewrites import assert_same_values, feeds_for, run, run_in_tensorflow, transformed


def unregistered(*roots, fidelity=EXACT, **promises):
    return lambda function: Pass(function.__name__, function, fidelity, frozenset(roots), **promises)


@unregistered("Neg")
def double_negation(node, rw):
    return rw.producer(node.inputs[0], "Neg").inputs[0]


@unregistered("Neg", fidelity=ROUNDING)
def negation_to_product(node, rw):
    return rw.Mul(node.inputs[0], -1.0)


@unregistered("Mul")
def product_to_negation(node, rw):
    return rw.Neg(node.inputs[0])


@unregistered("ZerosLike")
def zeros_to_constant(node, rw):
    return rw.const(np.zeros(3, np.float32))


@pytest.fixture
def g():
    builder = GraphBuilder()
    builder.input("x", (3,))
    return builder


def test_replacement_takes_the_name_and_device_of_the_root(g):
    result = apply(negation_to_product, g.build(g.Neg("x", name="y", device="/cpu:0"))).graph
    assert (result["y"].op, result["y"].device) == ("Mul", "/cpu:0")
    assert (result["y"].origin.rewrite, result["y"].origin.sources) == ("negation_to_product", ("y",))


def test_output_that_becomes_another_tensor_keeps_its_name(g):
    result = apply(double_negation, g.build(y=g.Neg(g.Neg("x")))).graph
    assert [(node.name, node.op, node.inputs) for node in result][1:] == [("y", "Identity", ("x",))]


def test_nodes_that_nothing_reads_are_outputs_if_none_are_named(g):
    result = apply(double_negation, g.build(y=g.Neg(g.Neg("x"))), outputs=[]).graph
    assert result["y"].inputs == ("x",)


def test_tensor_with_another_reader_stays(g):
    inner = g.Neg("x")
    applied = apply(double_negation, g.build(a=g.Tanh(g.Neg(inner)), b=g.Exp(inner)))
    assert applied.graph.compute_ops() == ["Neg", "Tanh", "Exp"]
    assert_same_values(applied)


def test_rule_neither_looks_through_nor_replaces_a_fed_tensor(g):
    graph = g.build(y=g.Tanh(g.Neg(g.Neg("x", name="inner"), name="outer")))
    assert not apply(double_negation, graph, inputs=["inner"]).changed
    assert apply(double_negation, graph, inputs=["outer:0"]).refusals == ["outer is an input"]


def test_control_edges_of_bypassed_nodes_move_to_their_readers(g):
    first, second = g.NoOp(), g.NoOp()
    graph = g.build(y=g.Tanh(g.Neg(g.Neg("x", controls=[first]), controls=[second])))
    assert set(apply(double_negation, graph).graph["y"].controls) == {first, second}


def test_node_that_waited_for_a_removed_one_waits_for_its_source(g):
    source = g.Exp("x")
    graph = g.build(y=g.Tanh("x", controls=[g.Neg(g.Neg(source))]))
    assert apply(double_negation, graph).graph["y"].controls == (source,)


def test_colocation_with_a_removed_node_goes_with_it(g):
    same = g.Identity("x")
    result = transformed("remove_nodes(op=Identity)", g.build(y=g.Tanh(same, _class=(f"loc:@{same}", "loc:@x"))))
    assert result.graph["y"].colocated_with == ["x"]


def test_declined_rule_leaves_no_trace(g):
    @unregistered("Neg")
    def hesitant(node, rw):
        rw.annotate(rw.Abs(node.inputs[0]), range=Range(0, 1))
        rw.changes_meaning("it would")
        rw.require(False, "not today")

    graph = g.build(y=g.Neg("x"))
    applied = apply(hesitant, graph)
    assert (applied.graph, applied.refusals, applied.fidelity) == (graph, ["not today"], EXACT)


def test_rules_run_to_a_fixed_point_and_up_to_a_limit(g):
    y = "x"
    for _ in range(2000):
        y = g.Neg(y)
    graph = g.build(y=g.Tanh(y))
    assert apply(double_negation, graph).graph.compute_ops() == ["Tanh"]
    assert len(apply(double_negation, graph, firing_limit=3).graph) == len(graph) - 6


def test_wide_reader_follows_all_its_inputs_and_control_edges(g):
    first = g.NoOp()
    copies = [g.Identity("x", controls=[first]) for _ in range(500)]
    result = transformed("remove_nodes(op=Identity)", g.build(y=g.AddN(copies[:250], controls=copies[250:]))).graph
    assert (result["y"].inputs, set(result["y"].controls)) == (("x",) * 250, {first, "x"})


def test_rule_that_runs_once_does_not_visit_its_own_result(g):
    @unregistered("Tanh", once=True)
    def wrap(node, rw):
        return rw.Snapshot(rw.copy(node))

    assert apply(wrap, g.build(y=g.Tanh("x"))).graph.compute_ops() == ["Tanh", "Snapshot"]


def test_set_that_never_settles_is_named(g):
    with pytest.raises(GraphcheckError, match=r"never settle.*: negation_to_product, product_to_negation$"):
        apply(Step.of(double_negation, negation_to_product, product_to_negation), g.build(y=g.Neg("x")))


def test_set_holds_no_pass_twice():
    with pytest.raises(GraphcheckError, match="holds 'double_negation' twice"):
        Step.of(double_negation, double_negation)


def test_set_promises_the_least_of_those_that_fired(g):
    step = Step.of(double_negation, negation_to_product)
    assert apply(step, g.build(y=g.Neg("x"))).fidelity is ROUNDING
    assert apply(Step.of(zeros_to_constant, product_to_negation), g.build(z=g.ZerosLike("x"))).fidelity is EXACT
    assert transformed("remove_nodes(op=Neg)", g.build(w=g.Exp(g.Neg("x")))).fidelity is EDITING


def test_ignored_error_hands_the_graph_on_and_says_so(g):
    graph = g.build(y=g.Neg("x"))
    applied = transformed("rename_node(old_node_name=y, new_node_name=x, ignore_errors=true)", graph)
    assert applied.graph is graph
    assert "already has a node named 'x'" in applied.remarks[0]


def branches(if_true, if_false):
    g = GraphBuilder()
    x = g.input("x", (3,))
    arms = (lambda port, pivot, arm=arm: arm(g, port, pivot) for arm in (if_true, if_false))
    return g.build(y=conditional(g, x, g.Greater(g.Sum(x, [0]), 0.0), *arms))


def loop(body):
    g = GraphBuilder()
    return g.build(y=counted_loop(g, g.input("x", (3,)), 3, lambda value, pivot: body(g, value, pivot)))


def zeros(g, port, pivot):
    return g.ZerosLike(port)


def negated(g, port, pivot):
    return g.Neg(port)


def twice_negated(g, port, pivot):
    return g.Neg(g.Neg(port))


def constant(g, port, pivot):
    return g.Neg(g.const([1.0, 2.0, 3.0], controls=[pivot]))


def shifted(g, port, pivot):
    return g.Add(port, g.Neg(g.const(1.0, controls=[pivot])))


def outside_value(g, port, pivot):
    return g.Identity("x", controls=[pivot])


def sized(g, port, pivot):
    return g.Cast(g.Add(g.Shape(port), g.const([0, 1, 2], controls=[pivot])), DstT=DType.float32)


def inner_loop(g, port, pivot):
    return counted_loop(g, port, 2, lambda value, inner: shifted(g, value, inner), controls=(pivot,))


def inner_branches(g, port, pivot):
    positive = g.Greater(g.Max(port, g.const([0], controls=[pivot])), g.const(1.0, controls=[pivot]))
    return conditional(g, port, positive, lambda *arm: constant(g, *arm), lambda *arm: shifted(g, *arm))


BODIES = [zeros, negated, twice_negated, constant, shifted, inner_loop, inner_branches]
CONTROL_FLOW = {
    **{f"branch with {arm.__name__}": branches(arm, negated) for arm in [*BODIES, outside_value, sized]},
    **{f"loop with {body.__name__}": loop(body) for body in BODIES},
}
REWRITES = {
    "rules": lambda graph: apply(Step.of(zeros_to_constant, double_negation), graph).graph,
    "new constants": lambda graph: apply(negation_to_product, graph).graph,
    "deploy": lambda graph: transformed("deploy", graph).graph,
    "converter": lambda graph: (
        transformed(
            "remove_tensorflow_identity resolve_constant_shape_or_rank resolve_constant_unary_operator "
            "resolve_constant_binary_operator remove_control_dependencies resolve_tensorflow_merge",
            graph,
        ).graph
    ),
}
SIGNS = [{"x": np.array(values, np.float32)} for values in ([1, 2, 3], [0.1, 0.2, 0.3], [-1, -2, 0.5])]


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_rewrite_inside_control_flow_stays_there(name, rewrite):
    before = CONTROL_FLOW[name]
    after = REWRITES[rewrite](before)
    assert list(problems(after)) == []
    for feeds in SIGNS:
        np.testing.assert_array_equal(run(after, feeds), run(before, feeds))


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_tensorflow_takes_the_same_path_after_a_rewrite(tf, name):
    before = CONTROL_FLOW[name]
    for rewrite in REWRITES.values():
        for feeds in SIGNS:
            np.testing.assert_allclose(run_in_tensorflow(tf, rewrite(before), feeds), run(before, feeds), rtol=1e-6)


@pytest.mark.parametrize(("arm", "pivots"), [(shifted, 0), (constant, 1), (outside_value, 2)])
def test_pivot_goes_only_if_its_branch_is_decided_without_it(arm, pivots):
    applied = transformed("remove_nodes(op=Identity) remove_unused_op", branches(arm, negated))
    assert applied.graph.compute_ops().count("Identity") == pivots
    assert run(applied.graph, feeds_for(applied.graph))[0].shape == (3,)


def test_reading_of_a_variable_keeps_its_place_among_the_updates(g):
    counter = g.VariableV2(shape=(), dtype=DType.float32)
    old = g.Identity(counter, name="old")
    graph = g.build(y=g.Sub(g.AssignAdd(counter, 1.0, controls=[old]), old), z=g.Neg(old))
    assert transformed("remove_nodes(op=Identity)", graph).refusals == ["old reads a variable that the graph updates"]
    assert transformed("remove_nodes(op=Identity)", graph, outputs=["z"]).graph["z"].inputs == (counter,)
