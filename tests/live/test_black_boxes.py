"""Any function as a side. These need no framework."""

import subprocess
import sys

import numpy as np
import pytest

import graphcheck
from graphcheck import GraphBuilder, GraphcheckError, blackbox

W1, W2, TABLE = (np.random.default_rng(0).normal(size=s).astype(np.float32) / 4 for s in ((64, 64), (64, 9), (50, 64)))


def network(x):
    return np.tanh(x @ W1) @ W2


def graph(tokens=False):
    g = GraphBuilder()
    x = g.GatherV2(TABLE, g.input("x", (None, 6), "int32"), 0) if tokens else g.input("x", (None, 64))
    return g.build(y=g.BatchMatMulV2(g.Tanh(g.BatchMatMulV2(x, W1)), W2))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "equivalent"), (1.001, "different")])
@pytest.mark.parametrize("tokens", [False, True])
def test_it_is_held_to_rounding_on_either_side(order, factor, verdict, tokens):
    def function(x):
        wide = (TABLE[x] if tokens else x).astype(np.float64)
        return network(wide * factor).astype(np.float32)

    result = graphcheck.compare(*(blackbox(function), graph(tokens))[::order])
    assert (result.verdict, result.proved) == (verdict, False)
    assert not (result.divergence and result.divergence.layer)


def test_two_of_them_need_an_example_or_data():
    with pytest.raises(GraphcheckError, match="network says nothing of its inputs"):
        graphcheck.compare(blackbox(network), blackbox(network))
    x = np.ones((3, 64), np.float32)
    graphcheck.assert_equivalent(blackbox(network), blackbox(lambda rows: network(rows)), example=x)
    assert graphcheck.compare(blackbox(network), blackbox(lambda x: network(x[:3])), data=x).verdict == "different"


def test_a_size_that_only_its_code_knows_is_tried():
    def function(x):
        return network(x) * (1 if len(x) != 211 else 2)

    assert graphcheck.compare(blackbox(function), graph()).verdict == "different"


def test_beside_a_quantized_model_it_is_unjudged_unless_plainly_wrong():
    quantized = graphcheck.transform(graph(), "quantize_weights(minimum_size=16)", verify=False)
    result = graphcheck.compare(blackbox(network), quantized)
    assert result.verdict == "inconclusive"
    assert "network is a black box" in result.reason
    assert graphcheck.compare(blackbox(lambda x: network(-x)), quantized).verdict == "different"


def test_one_that_does_not_repeat_itself_is_never_passed():
    noisy = blackbox(lambda x: network(x) + np.random.default_rng().normal(size=1).astype(np.float32))
    assert graphcheck.compare(noisy, graph()).verdict == "inconclusive"
    assert graphcheck.compare(graph(), noisy).verdict == "different"


def test_an_exception_is_a_finding_in_after_and_an_error_in_before():
    def fragile(x):
        assert len(x) > 1, "one row"
        return network(x)

    assert "raised AssertionError: one row" in graphcheck.compare(graph(), blackbox(fragile)).reason
    with pytest.raises(GraphcheckError, match=r"raised ZeroDivisionError.*it was given 'x' float32"):
        graphcheck.compare(blackbox(lambda x: 1 // 0), graph())


def test_it_cannot_spoil_the_inputs_of_the_other_side():
    def spoils(x):
        x *= 0
        return network(x)

    assert graphcheck.compare(blackbox(spoils), graph()).verdict == "different"


def test_a_bare_function_stays_a_rewrite_as_after_and_is_refused_as_before():
    assert graphcheck.compare(graph(), lambda model: model).proved
    with pytest.raises(GraphcheckError, match=r"graphcheck\.blackbox"):
        graphcheck.compare(network, graph())


def test_nothing_is_proved_of_it():
    assert graphcheck.compare(blackbox(network), graph(), require_proof=True).verdict == "inconclusive"
    with pytest.raises(GraphcheckError, match="use compare"):
        graphcheck.diff(blackbox(network), graph())


def test_no_framework_is_imported_for_it():
    code = (
        "import sys, numpy, graphcheck; box = graphcheck.blackbox(numpy.tanh);"
        "graphcheck.assert_equivalent(box, box, example=numpy.ones(3, 'f'));"
        "sys.exit(not {'torch', 'keras', 'tensorflow', 'openvino', 'transformers'}.isdisjoint(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
