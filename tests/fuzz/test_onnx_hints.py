import random
from functools import partial

import pytest

from graphcheck.fuzz.onnx_graphs.hints import likeliest, ops_named_in
from graphcheck.fuzz.onnx_graphs.models import THROWS, Scope, draw
from graphcheck.fuzz.onnx_trials.targets import Rules

_POOLS = {"MaxPool", "AveragePool"}


def is_pool(node):
    return node.op_type in _POOLS


def pad_into_pool(model):
    """If a Pad is Not shared."""
    return [node for node in model.graph.node if node.op_type == "Pad" or is_pool(node)]


def matching(ops):
    return lambda model: [node for node in model.graph.node if node.op_type in ops]


class Fusion:
    def __init__(self):
        self.first = "Pad"

    def __call__(self, model):
        return any(map(is_pool, model.graph.node))

    def __getattr__(self, name):
        raise AssertionError("the rewrite's code was run")


@pytest.mark.parametrize(
    "rewrite",
    [pad_into_pool, partial(pad_into_pool), matching(("Pad", *_POOLS)), matching("Pad MaxPool AveragePool"), Fusion()],
    ids=["function", "partial", "closure", "list in a string", "object"],
)
def test_the_ops_are_found_wherever_the_code_keeps_them(rewrite):
    assert {"Pad", *_POOLS} in likeliest(ops_named_in(rewrite))


def test_a_table_of_all_ops_further_out_does_not_drown_those_at_hand():
    everything = matching(tuple("Abs Add And Cast Ceil Clip Conv Cos Div Elu Erf Exp Gemm Log Max Min Mul Neg".split()))  # noqa: SIM905
    assert set(likeliest(ops_named_in(lambda model: (everything(model), "Pad")))) == {frozenset({"Pad"})}


def test_an_onnxscript_rule_gives_the_ops_of_its_pattern():
    pattern = pytest.importorskip("onnxscript.rewriter.pattern")
    rule = pattern.RewriteRule(lambda op, x: op.Relu(op.Add(x, 1.0)), lambda op, x: op.Abs(x))
    assert Rules(rule).ops == ({"Relu", "Add"},)


def test_wanted_ops_meet_far_more_often():
    def meetings(wanted):
        dice, count = random.Random(0), 0
        for _ in range(500):
            nodes = draw(dice.randbytes(THROWS), [dice.randbytes(THROWS)], Scope(wanted=wanted)).model.graph.node
            made = {node.output[0] for node in nodes if node.op_type == "ConvTranspose"}
            count += any(node.op_type == "Mul" and made.intersection(node.input) for node in nodes)
        return count

    assert meetings((frozenset({"ConvTranspose", "Mul"}),)) > 3 + 3 * meetings(())
