import copy
import subprocess
import sys

import numpy as np
import pytest

import graphcheck
from graphcheck.formats import graphdef
from graphcheck.ops import registry as ops
from graphcheck.passes import registry as passes
from tests.small_models import constant_output, scaled, two_layers


@pytest.fixture
def own_names():
    """Takes what a test registers out of the registries again."""
    known_passes, known_ops = set(passes.PASSES), set(ops.OPS)
    yield
    for name in passes.PASSES.keys() - known_passes:
        del passes._passes[name]
    for name in ops.OPS.keys() - known_ops:
        ops.forget(name)


def test_every_public_name_resolves():
    assert all(callable(getattr(graphcheck, name)) for name in graphcheck.__all__)
    assert not hasattr(graphcheck, "check")


def test_the_plugin_and_the_command_import_nothing_heavy():
    code = "import sys, graphcheck.plugin.hooks, graphcheck.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "google.protobuf", "onnx", "onnxruntime", "rich", "jinja2"} & set(loaded)


@pytest.mark.parametrize(
    "after",
    [
        "deploy",
        'strip_unused_nodes(shape="2,4") fold_constants fold_batch_norms',
        passes.PASSES["fold_constants"],
        ["fold_constants", passes.PASSES["remove_nodes"](op=["Identity"])],
        lambda graph: graphcheck.transform(graph, "deploy", verify=False),
        two_layers(),
    ],
)
def test_after_is_a_pipeline_a_pass_a_function_or_a_model(after):
    result = graphcheck.assert_equivalent(two_layers(), after, samples=4)
    assert result.coverage.samples


def test_a_pipelines_name_is_not_taken_for_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deploy").mkdir()
    graphcheck.save(scaled(two_layers()), "other")
    assert graphcheck.compare(two_layers(), "deploy", samples=4).equivalent
    assert not graphcheck.compare(two_layers(), "other", samples=4).equivalent


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(two_layers(), scaled, "different"), (constant_output(), constant_output(), "inconclusive")],
)
def test_only_equivalent_passes_the_assertion(before, after, verdict):
    with pytest.raises(AssertionError, match=f"^{verdict.upper()}") as raised:
        graphcheck.assert_equivalent(before, after)
    assert raised.value.result.verdict == verdict


@pytest.mark.parametrize(
    ("after", "options", "words"),
    [
        ("deploy", {"output": "y"}, "did you mean 'outputs'"),
        ("deploy", {"seed": 1.5}, "seed must be a whole number"),
        ("deploy", {"shapes": {"x": 4}}, "shapes must be"),
        ("absent.pb", {}, "absent.pb: cannot be read"),
        (lambda graph: None, {}, "must return the rewritten model"),
    ],
)
def test_mistakes_are_named(after, options, words):
    with pytest.raises(graphcheck.GraphcheckError, match=words):
        graphcheck.compare(two_layers(), after, **options)


def test_a_users_rule_is_checked_and_blamed(own_names):
    @graphcheck.rule(roots={"MatMul"}, fidelity="rounding", once=True)
    def rescale(node, rw, *, factor: float = 1.0):
        weights = rw.constant(node.inputs[1]) * np.float32(2 * (factor if node.name == "dense2" else 1))
        return rw.Mul(rw.copy_with_input(node, 1, rw.const(weights)), 0.5)

    assert graphcheck.transform(two_layers(), rescale).compute_ops().count("Mul") == 3
    with pytest.raises(graphcheck.NotEquivalent, match="rescale rewrote 'dense2'"):
        graphcheck.transform(two_layers(), "rescale(factor=1.001)")


def test_one_decorator_declares_and_registers_an_op(own_names, tmp_path):
    for offset in (5, 0):

        @graphcheck.op("WeightedSum")
        def weighted_sum(x, y, *, weight=2.0, offset=offset):
            return x + np.float32(weight) * y + offset

    g = graphcheck.GraphBuilder()
    x = g.input("x", (2,))
    graphcheck.save(g.build(y=g.WeightedSum(x, g.WeightedSum(x, x, weight=3))), tmp_path / "model.pbtxt")
    assert graphcheck.run(tmp_path / "model.pbtxt", {"x": [1, 2]})["y"].tolist() == [9, 18]
    with pytest.raises(graphcheck.GraphcheckError, match="already has the op 'Relu'"):
        graphcheck.op("Relu")(weighted_sum)


def test_a_users_op_that_works_in_place_harms_no_other_tensor(own_names):
    @graphcheck.op("Halve")
    def halve(x):
        x *= 0.5
        return x

    def model(last):
        g = graphcheck.GraphBuilder()
        return g.build(y=last(g, g.Tanh(g.input("x", (2, 3)))))

    halved = model(lambda g, x: g.Halve(x))
    assert graphcheck.compare(halved, model(lambda g, x: g.Mul(x, 0.5))).equivalent
    assert graphcheck.compare(halved, model(lambda g, x: g.Identity(x))).verdict == "different"


def test_a_copy_that_was_edited_in_place_is_run_as_it_now_is():
    g = graphcheck.GraphBuilder()
    before = g.build(y=g.Relu(g.input("x", (2, 3))))
    assert graphcheck.compare(before, before).equivalent
    after = copy.deepcopy(before)
    after.nodes["y"] = after.nodes["y"].but(op="Tanh")

    assert graphcheck.compare(before, after).verdict == "different"


def test_transform_graph_returns_a_message_and_leaves_its_argument_alone():
    message = graphdef.to_message(two_layers())
    result = graphcheck.TransformGraph(message, ["x"], ["relu"], ["strip_unused_nodes", "remove_nodes(op=Identity)"])
    assert type(result) is type(message)
    assert {node.name for node in result.node} == {"x", "w1", "dense1", "gain", "scaled", "relu"}
    assert message == graphdef.to_message(two_layers())


def test_transform_graph_takes_tensorflows_own_class(tf):
    message = tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(two_layers()))
    assert graphcheck.TransformGraph(message, [], [], []) == message
