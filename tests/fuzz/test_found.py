"""Faults that the fuzzer found in graphs with recorded ranges, which a case file cannot hold."""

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
