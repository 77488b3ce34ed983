"""Each property is shown to fail, on a pass that breaks it alone."""

import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

import graphcheck
from graphcheck.fuzz.outcomes import Kind
from tests.fuzz.rewrites import rectified, relu_before_product, unregistered

_calls = itertools.count()


def raises(graph, job):
    return {}["missing"]


def loses_the_output(graph, job):
    return graph.with_nodes(node for node in graph if node.name != "y")


def mistypes(graph, job):
    return graph.with_node(graph["y"].with_attrs(T=graphcheck.ir.DType.int32))


def edits_in_place(graph, job):
    graph["y"].attrs["_seen"] = next(_calls)
    return graph


def wavers(graph, job):
    return graph.with_node(graph["y"].but(device=f"/cpu:{next(_calls)}"))


def never_rests(graph, job):
    return graph.with_node(graph["y"].with_attrs(_visits=graph["y"].get("_visits", 0) + 1))


def keeps_what_a_file_cannot(graph, job):
    return graph.with_node(graph["y"].with_attrs(_scale=0.1))


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (raises, Kind.CRASH),
        (loses_the_output, Kind.INTERFACE),
        (mistypes, Kind.INVALID),
        (edits_in_place, Kind.MUTATED),
        (wavers, Kind.UNSTEADY),
        (never_rests, Kind.RESTLESS),
        (keeps_what_a_file_cannot, Kind.UNSAVED),
    ],
)
def test_a_broken_property_is_named(function, kind):
    report = graphcheck.fuzz_rewrite(unregistered(function), st.builds(rectified))
    assert [finding.outcome.kind for finding in report.campaign.findings] == [kind]


def test_a_pass_that_runs_once_need_not_settle():
    graphcheck.assert_sound(unregistered(never_rests, once=True), st.builds(rectified))


def test_a_wrong_result_shrinks_to_a_few_nodes_and_small_numbers():
    report = graphcheck.fuzz_rewrite(unregistered(relu_before_product, {"Relu"}), rectified(), examples=200)
    (graph,) = report.counterexamples
    assert sorted(graph.compute_ops()) == ["Mul", "Relu"]
    assert max(size for name in graph.inputs for size in graph[name]["shape"].dims) == 1


def test_an_assumption_is_respected():
    stated = unregistered(relu_before_product, {"Relu"}, assumption="the factor is positive")
    assert graphcheck.assert_sound(stated, rectified(), examples=100).fire_rate > 0.5


def test_an_input_range_is_respected():
    def drop_relu(node, rw):
        return node.inputs[0]

    graphs = st.builds(rectified)
    graphcheck.assert_sound(unregistered(drop_relu, {"Relu"}), graphs, input_range=(0, 5))
    assert not graphcheck.fuzz_rewrite(unregistered(drop_relu, {"Relu"}), graphs, input_range=(-1, 5)).passed


def test_a_pass_that_never_fires_fails():
    with pytest.raises(AssertionError, match="never fired"):
        graphcheck.assert_sound("identify_l2_pool", rectified())


def test_a_seed_repeats_a_run():
    first, again, other = (graphcheck.fuzz_rewrite("fold_batch_norms", seed=n).campaign for n in (1, 1, 2))
    assert (first.kinds, first.declines) == (again.kinds, again.declines) != (other.kinds, other.declines)


def test_the_profile_sets_the_count_and_its_database_replays_a_failure():
    wrong = unregistered(relu_before_product, {"Relu"})
    settings.register_profile("stored", max_examples=300, derandomize=False, database=InMemoryExampleDatabase())
    usual = settings.get_current_profile_name()
    settings.load_profile("stored")
    try:
        first, second = (graphcheck.fuzz_rewrite(wrong, rectified()) for _ in range(2))
        assert graphcheck.fuzz_rewrite("remove_device").campaign.examples == 300
    finally:
        settings.load_profile(usual)
    assert first.campaign.examples > 1
    assert (second.campaign.examples, second.passed) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["fold_batch_norm"], {}, "did you mean"),
        (["remove_nodes", rectified()], {}, "needs the parameter op"),
        (["deploy"], {"examples": 0}, "examples must be"),
        (["deploy"], {"input_range": (1, 0)}, "input_range must be"),
        (["deploy", "absent.pb"], {}, "absent.pb"),
    ],
)
def test_bad_requests_are_refused(arguments, options, message):
    with pytest.raises(graphcheck.GraphcheckError, match=message):
        graphcheck.fuzz_rewrite(*arguments, **options)
