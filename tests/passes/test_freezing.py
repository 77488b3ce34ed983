"""freeze_variables."""

import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter
from graphcheck.formats import graphdef
from graphcheck.formats.loading import load_graph, save_graph
from graphcheck.ir import DType, GraphBuilder
from graphcheck.ir.traversal import TABLE_INITIALIZERS
from graphcheck.ir.validation import problems
from graphcheck.ir.variables import VARIABLES, writes_variable
from graphcheck.passes.driver import apply
from graphcheck.passes.transforms.freezing import freeze_variables
from tests.formats.exports import NAMES, SAVED_MODELS, assert_is_expected, assert_predicts, feeds_for

FLOAT = DType.float32


def frozen(name):
    return apply(freeze_variables, load_graph(SAVED_MODELS / name)).graph


@pytest.mark.parametrize("name", NAMES)
def test_the_frozen_file_stands_alone(tmp_path, name):
    graph = frozen(name)
    save_graph(graph, tmp_path / "frozen.pb")
    loaded = load_graph(tmp_path / "frozen.pb")
    nodes = [*loaded, *(node for function in loaded.functions.values() for node in function.body)]
    assert [node.name for node in nodes if node.op in VARIABLES or writes_variable(node)] == []
    assert list(problems(loaded)) == []
    assert_predicts(loaded.but(inputs=graph.inputs, outputs=graph.outputs), name)


@pytest.mark.parametrize("name", NAMES)
def test_tensorflow_runs_the_frozen_graph(tf, name):
    graph = frozen(name)
    two_devices = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    with tf.Graph().as_default(), tf.compat.v1.Session(config=two_devices) as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(graph)), name="")
        session.run([node.name for node in graph if node.op in TABLE_INITIALIZERS])
        feeds = {f"{tensor}:0": value for tensor, value in feeds_for(graph).items()}
        assert_is_expected(session.run(f"{graph.outputs[0]}:0", feeds), name)


def test_constants_take_the_names_of_the_variables():
    graph = frozen("session")
    assert {graph[name].op for name in ("weights", "table", "sliced/part_1")} == {"Const"}


def test_without_named_outputs_training_and_saving_are_dropped():
    graph = apply(freeze_variables, load_graph(SAVED_MODELS / "session").but(outputs=())).graph
    assert not graph.variables
    assert_predicts(graph.but(outputs=("y",)), "session")


def test_a_written_variable_stays_while_the_others_freeze():
    g = GraphBuilder()
    total, step = g.variable("total", 1.0), g.variable("step", 2.0)
    add = g.AssignAddVariableOp(total, g.ReadVariableOp(step, dtype=FLOAT), name="add")
    applied = apply(freeze_variables, g.build(y=g.ReadVariableOp(total, dtype=FLOAT, controls=[add])))
    assert list(applied.graph.variables) == ["total"]
    assert applied.refusals == ["node 'add' (AssignAddVariableOp) writes to it, so it cannot be a constant"]
    assert Interpreter(applied.graph).run({}, ["y"]) == {"y": 3}


def test_a_write_through_another_handle_of_the_same_name_counts():
    g = GraphBuilder()
    write = g.AssignVariableOp(g.VarHandleOp(dtype=FLOAT, shape=(), shared_name="w"), 5.0, dtype=FLOAT)
    graph = g.build(y=g.ReadVariableOp(g.variable("w", 1.0), dtype=FLOAT, controls=[write]))
    assert not apply(freeze_variables, graph).changed


def test_a_branch_that_chooses_between_handles_keeps_them():
    g = GraphBuilder()
    for name, chosen in (("first", "a"), ("second", "b")):
        body = GraphBuilder()
        for parameter in "ab":
            body.input(parameter, None, DType.resource)
        g.function(name, body.build(body.Identity(chosen)))
    handles = [g.variable("u", np.ones(2, np.float32)), g.variable("v", np.ones(3, np.float32))]
    handle = g.If(g.input("p", (), DType.bool), handles, then_branch="first", else_branch="second", Tout=["resource"])
    applied = apply(freeze_variables, g.build(y=g.ReadVariableOp(handle, dtype=FLOAT)))
    assert not applied.changed
    assert "chooses between handles" in applied.refusals[0]
