"""Faults that the fuzzer found, in graphs that a case file cannot hold or judge."""

import graphcheck
from graphcheck.ir import Annotation, Range


def with_ranges(graph, **bounds):
    return graph.but(annotations={name: Annotation(range=Range(-end, end)) for name, end in bounds.items()})


def test_a_repeated_operand_is_quantized_once_and_its_ties_are_no_gain():
    g = graphcheck.GraphBuilder()
    sine = g.Sin(g.input("x", (None, 7, 7, 3)))
    graph = with_ranges(g.build(g.ConcatV2([sine, sine], 3)), Sin=1, ConcatV2=4)
    assert graphcheck.transform(graph, "quantize", samples=16).compute_ops().count("lite.Quantize") == 1


def test_a_small_tanh_is_not_taken_for_its_operand():
    g = graphcheck.GraphBuilder()
    graph = with_ranges(g.build(g.Tanh(g.Mean(g.Sin(g.input("x", (1, 8, 3, 2))), [1, 2]))), Sin=1, Mean=4)
    assert graphcheck.compare(graph, "quantize", samples=16).equivalent


def test_a_constant_output_stays_on_its_branch():
    def built(wrapped, gated):
        g = graphcheck.GraphBuilder()
        taken = g.input("taken", (), "bool")
        one = g.const(1.0, controls=[g.Identity(g.Switch(taken, taken))] * gated)
        return g.build(y=g.Identity(one) if wrapped else one, z=g.LogicalNot(taken))

    assert graphcheck.compare(built(True, True), built(False, True)).equivalent
    assert graphcheck.compare(built(False, True), built(False, False)).verdict == "different"


def test_an_output_with_classes_but_no_rows_has_no_top_five():
    g = graphcheck.GraphBuilder()
    graph = g.build(y=g.Neg(g.input("x", (0, 12))), z=g.Neg(g.input("other", (2,))))
    assert all(each.top5 is None for each in graphcheck.compare(graph, graph).accuracy)
