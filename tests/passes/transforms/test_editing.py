import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import EDITING, EXACT
from graphcheck.formats.loading import load_graph
from graphcheck.fuzz.patterns.branches import conditional, counted_loop
from graphcheck.ir import DType, GraphBuilder, Node
from tests.passes.rewrites import assert_same_values, feeds_for, run, run_in_tensorflow, transformed


@pytest.fixture
def g():
    builder = GraphBuilder()
    builder.input("x", (3,))
    return builder


@pytest.fixture
def graph(g):
    inner = g.LeakyRelu("x", alpha=0.5, name="inner", device="/gpu:0")
    return g.build(y=g.LeakyRelu(inner, _class=("loc:@inner",)))


def test_obfuscation_spares_the_interface_and_follows_colocation(graph):
    result = transformed("obfuscate_names", graph, ["x:0"], ["y:0"]).graph
    assert (list(result.nodes), result["y"].colocated_with) == (["x", "0", "y"], ["0"])


def test_obfuscated_names_count_in_base_62_and_skip_those_that_stay(g):
    y = "x"
    for _ in range(63):
        y = g.Neg(y)
    names = list(transformed("obfuscate_names", g.build(g.Neg(y, name="5"))).graph.nodes)
    assert names[5:8] + names[-4:] == ["4", "6", "7", "10", "11", "12", "5"]


def test_later_steps_follow_a_renamed_output(graph):
    text = "rename_node(old_node_name=y, new_node_name=scores)"
    assert transformed(text, graph).remarks == ["callers must now use scores for y"]
    assert list(transformed(f"{text} strip_unused_nodes", graph, ["x"], ["y:0"]).graph.nodes)[-1] == "scores"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rename_node(old_node_name=iner, new_node_name=a)", "did you mean 'inner'"),
        ("rename_node(old_node_name=inner, new_node_name=y)", "already has a node named 'y'"),
        ('rename_node(old_node_name=inner, new_node_name="a:1")', "is not a node name"),
        ("rename_attribute(old_attribute_name=alpha, new_attribute_name=T)", "already has another T"),
        ("sparsify_gather(group_init_node=y)", "must be a NoOp"),
    ],
)
def test_impossible_edit_is_an_error(graph, text, message):
    with pytest.raises(GraphcheckError, match=message):
        transformed(text, graph)


@pytest.mark.parametrize(
    ("text", "fidelity", "attrs"),
    [
        ("remove_attribute(attribute_name=_class)", EXACT, [{"T", "alpha"}, {"T"}]),
        ("remove_attribute(attribute_name=alpha)", EDITING, [{"T"}, {"T", "_class"}]),
        ("add_default_attributes", EXACT, [{"T", "alpha"}, {"T", "alpha", "_class"}]),
        (
            "rename_attribute(old_attribute_name=_class, new_attribute_name=_was)",
            EXACT,
            [{"T", "alpha"}, {"T", "_was"}],
        ),
        ("rename_attribute(old_attribute_name=alpha, new_attribute_name=a)", EDITING, [{"T", "a"}, {"T", "_class"}]),
    ],
)
def test_attribute_edit_says_whether_it_changes_meaning(graph, text, fidelity, attrs):
    applied = transformed(text, graph)
    assert ([set(applied.graph[name].attrs) for name in ("inner", "y")], applied.fidelity) == (attrs, fidelity)


def test_unknown_op_has_no_defaults(graph):
    with pytest.raises(GraphcheckError, match="'Custom' of node 'extra'"):
        transformed("add_default_attributes", graph.with_node(Node("extra", "Custom")))


@pytest.mark.parametrize(
    ("text", "devices"),
    [
        ('set_device(device="/cpu:0")', ["/cpu:0"] * 3),
        ('set_device(device="/cpu:0", if_default=true)', ["/cpu:0", "/gpu:0", "/cpu:0"]),
        ("remove_device", [""] * 3),
    ],
)
def test_devices(graph, text, devices):
    assert [node.device for node in transformed(text, graph).graph] == devices


def test_inlined_call_keeps_its_name_and_its_effects(g):
    body = GraphBuilder()
    handle, value = body.input("handle", None, DType.resource), body.input("value", None)
    assign = body.AssignVariableOp(handle, value)
    g.function("store", body.build(), [assign])
    variable = g.variable("v", np.zeros(3, np.float32))
    call = g.StatefulPartitionedCall([variable, "x"], Tout=[], f="store", name="call")
    applied = transformed(
        "inline_partitionedcall", g.build(y=g.ReadVariableOp(variable, dtype="float32", controls=[call]))
    )
    assert applied.graph["call"].controls == ("call/AssignVariableOp",)
    assert_same_values(applied)


@pytest.fixture
def calls_in_control_flow(g):
    body = GraphBuilder()
    body.input("unused", None)
    g.function("ones", body.build(body.const([1.0, 1.0, 1.0])))

    def call(value, pivot):
        return g.PartitionedCall([value], Tout=["float32"], f="ones")

    looped = counted_loop(g, "x", 2, lambda value, pivot: g.Add(value, call(value, pivot)))
    return g.build(y=conditional(g, looped, g.Greater(g.Sum("x", [0]), 0.0), call, lambda value, pivot: value))


def test_inlined_body_runs_only_where_the_call_would(calls_in_control_flow):
    applied = transformed("inline_partitionedcall", calls_in_control_flow)
    assert applied.times_fired == 2
    assert_same_values(applied, seeds=8)


def test_tensorflow_runs_a_body_inlined_into_control_flow(tf, calls_in_control_flow):
    result = transformed("inline_partitionedcall", calls_in_control_flow).graph
    for feeds in (feeds_for(result, seed) for seed in range(6)):
        np.testing.assert_array_equal(run_in_tensorflow(tf, result, feeds), run(calls_in_control_flow, feeds))


def test_tensorflow_runs_a_backported_loop_over_arrays(tf, tmp_path):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as built:
            tf.identity(v1.scan(tf.add, v1.placeholder(tf.float32, (4, 2), name="x")), name="y")
    finally:
        v1.enable_control_flow_v2()
    (tmp_path / "scan.pb").write_bytes(built.as_graph_def().SerializeToString())
    before = load_graph(tmp_path / "scan.pb").but(inputs=("x",), outputs=("y",))

    result, feeds = transformed("backport_tensor_array_v3 deploy", before).graph, feeds_for(before)

    assert not any(op.endswith("V3") for op in result.compute_ops())
    for got in (run_in_tensorflow(tf, result, feeds), run(result, feeds)):
        np.testing.assert_allclose(got[0], feeds["x"].cumsum(axis=0), rtol=1e-6)


@pytest.mark.parametrize(("column", "keys"), [([0, 2, 1e-6, -1], [1, 3]), ([0, 1e-6, 0, 0], [1]), ([0, 0, 0, 0], [0])])
def test_sparse_table_holds_the_entries_that_count(column, keys):
    g = GraphBuilder()
    rows = g.Gather(g.const(np.array(column, np.float32)[:, None]), g.input("i", (2,), DType.int64))
    result = transformed("sparsify_gather(group_init_node=init)", g.build(y=rows)).graph
    assert result["y/indices"].literal.array.tolist() == keys
    assert result["init"].controls == ("y/InitializeTable",)


def test_sparsify_reads_a_partitioned_variable_from_its_checkpoint(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as built, v1.Session() as session:
        start = v1.random_uniform_initializer(1, 2)
        table = v1.get_variable(
            "w", (6, 1), initializer=start, partitioner=v1.fixed_size_partitioner(2), use_resource=False
        )
        v1.gather(list(table)[1], v1.placeholder(tf.int64, (3,), name="i"), name="y")
        session.run(v1.global_variables_initializer())
        column = session.run(table.as_tensor())
        v1.train.Saver().save(session, str(tmp_path / "model"), write_meta_graph=False)
    (tmp_path / "graph.pb").write_bytes(built.as_graph_def().SerializeToString())
    before = load_graph(tmp_path / "graph.pb").but(inputs=("i",), outputs=("y",))

    assert "give input_checkpoint" in transformed("sparsify_gather", before).refusals[0]
    result = transformed(f'sparsify_gather(input_checkpoint="{tmp_path}/model") strip_unused_nodes', before).graph
    assert "group_deps" in result.nodes
    np.testing.assert_array_equal(run_in_tensorflow(tf, result, {"i": np.arange(3)})[0], column[3:])


def test_backport_says_when_an_array_can_no_longer_learn_its_element_shape(g):
    array = g.TensorArrayV3(2, dtype=DType.float32, identical_element_shapes=True)
    applied = transformed("backport_tensor_array_v3", g.build(y=g.TensorArraySizeV3(array, f"{array}:1")))
    assert "no identical_element_shapes" in applied.remarks[0]
