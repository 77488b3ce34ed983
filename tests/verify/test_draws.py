"""A sampled output is judged by giving both models the same random draws."""

import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.ir import GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.diagnose.reproducer import write_reproducer
from graphcheck.verify.options import Options
from tests.verify.nets import compared, dense_layers, normal, one_input, transformed
from tests.verify.written import ROWS, assert_different, assert_equivalent, assert_inconclusive, judged, written

SAMPLERS = {
    "normal": lambda g, x, name: g.AddV2(x, g.RandomStandardNormal(g.Shape(x), dtype="float32", name=name)),
    "truncated": lambda g, x, name: g.AddV2(x, g.TruncatedNormal([4, 10], dtype="float32", name=name)),
    "uniform": lambda g, x, name: g.Mul(x, g.RandomUniform(g.Shape(x), dtype="float32", name=name)),
    "whole": lambda g, x, name: g.GatherV2(x, g.RandomUniformInt([3], 0, 10, name=name), 1),
    "classes": lambda g, x, name: g.Multinomial(x, 5, name=name),
    "shuffled": lambda g, x, name: g.RandomShuffle(x, name=name),
}


def policy(sampler, name="noise", gain=None):
    """With a `gain` of 1 it is the same function, but no proof shows that."""
    g = GraphBuilder()
    scores = dense_layers(g, g.input("x", (4, 16)), (32, 10))
    given = scores if gain is None else g.Mul(g.Sub(g.Relu(scores), g.Relu(g.Neg(scores))), gain)
    return g.build(action=SAMPLERS[sampler](g, given, name), value=g.Tanh(scores))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_sampled_output_is_judged_without_a_proof(sampler):
    result = compared(policy(sampler), policy(sampler, "renamed", 1.0))
    assert_equivalent(result)
    assert not result.proved
    assert any("the same random draws" in note for note in result.notes)
    assert_different(compared(policy(sampler), policy(sampler, "renamed", 1.1)), "'action'")


@pytest.mark.parametrize("sampler", ["normal", "classes"])
def test_a_sampled_output_can_be_quantized(sampler):
    assert_equivalent(compared(policy(sampler), transformed(policy(sampler), "quantize_weights(minimum_size=16)")))


def test_the_reproducer_of_a_sampled_output_fails_too(tmp_path):
    before, after = GraphModel(policy("normal")), GraphModel(policy("normal", "renamed", 1.1))
    files = write_reproducer(compare_models(before, after, Options()), before, after, tmp_path)
    with np.load(files.data) as data:
        assert_different(judged(files.before, files.after, data=dict(data)))


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ("n = RandomNormalLike(x) r = Mul(n, two) y = Add(r, x)", "equivalent"),
        ("t = Neg(x) r = RandomNormal<shape=[8,16], scale=2.0>() y = Sub(r, t)", "equivalent"),
        ("r = RandomNormalLike<scale=2.1>(x) y = Add(x, r)", "different"),
        ("r = RandomNormalLike<scale=2.0, mean=0.01>(x) y = Add(x, r)", "different"),
        ("r = RandomUniformLike(x) y = Add(x, r)", "inconclusive"),
        ("r = RandomNormal<shape=[1,16], scale=2.0>() y = Add(x, r)", "inconclusive"),
        ("y = Identity(x)", "inconclusive"),
    ],
)
def test_each_side_keeps_the_parameters_of_its_distribution(after, verdict):
    before = written(ROWS, "r = RandomNormalLike<scale=2.0>(x) y = Add(x, r)")
    assert judged(before, written(ROWS, after, two=2.0)).verdict == verdict


@pytest.mark.parametrize("draw", ["p = Sigmoid(s) y = Bernoulli(p)", "y = Dropout(s, rate, trains)"])
def test_onnx_ops_that_sample_from_their_operands(draw):
    def model(scores):
        return written(ROWS, f"{scores} {draw}", rate=0.25, trains=np.True_, more=1.2)

    before = model("s = Identity(x)")
    assert_equivalent(judged(before, model("n = Neg(x) a = Relu(x) b = Relu(n) s = Sub(a, b)")))
    assert_different(judged(before, model("s = Mul(x, more)")))


def test_draws_are_shared_across_formats():
    before = one_input(lambda g, x: g.AddV2(x, g.RandomStandardNormal([8, 16], dtype="float32")), (8, 16))
    for scale, verdict in ((1.0, "equivalent"), (1.01, "different")):
        after = open_model(written(ROWS, f"r = RandomNormalLike<scale={scale}>(x) y = Add(x, r)"))
        assert compare_models(GraphModel(before), after, Options(samples=8)).verdict == verdict


def test_each_sample_has_draws_of_its_own():
    def exploring(gain):
        def body(g, x):
            explores = g.Less(g.RandomUniform(np.zeros(0, np.int32), dtype="float32"), 0.3)
            return g.SelectV2(explores, g.Mul(x, gain), x)

        return one_input(body)

    assert {compared(exploring(2.0), exploring(3.0), seed=seed).verdict for seed in range(4)} == {"different"}


def test_two_draws_that_became_one_do_not_pass():
    draws = "a = RandomNormalLike(x) b = RandomNormalLike(x) s = Add(x, a)"
    before, after = (written(ROWS, f"{draws} y = Add(s, {last})") for last in "ba")
    assert_inconclusive(judged(before, after), "it is random")


def test_like_ops_are_told_apart_whatever_their_names():
    def model(first, second, ends):
        nodes = f"{first} = RandomNormalLike(x) {second} = RandomNormalLike(x) {ends}"
        return written("(float[8,16] x) => (float[8,16] y, float[8,16] z)", nodes, w=normal(16))

    rebuilt = "n = Neg(x) p = Relu(x) q = Relu(n) u = Sub(p, q)"
    apart = model("a", "b", "y = Add(x, a) z = Mul(x, b)")
    assert_equivalent(judged(apart, model("d", "c", f"{rebuilt} y = Add(u, c) z = Mul(u, d)")))
    mixed = "s = Mul({0}, w) t = Add(s, {1}) y = Add({2}, t) z = Mul({2}, t)"
    together = model("a", "b", mixed.format(*"abx"))
    assert_equivalent(judged(together, model("b", "a", f"{rebuilt} {mixed.format(*'abu')}")))
    assert_equivalent(judged(together, model("d", "c", f"{rebuilt} {mixed.format(*'cdu')}")))
    assert_equivalent(judged(together, model("a", "b", f"{rebuilt} {mixed.format(*'bau')}")))
    assert_different(judged(together, model("a", "b", f"u = Abs(x) {mixed.format(*'bau')}")))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("ours", "theirs"), [(0.05, 0.051), (1e-5, 1e-4), (0.99, 0.999)])
def test_a_probability_that_changed_a_little_is_drawn_between(ours, theirs, seed):
    def exploring(chance):
        nodes = "u = RandomUniform<shape=[1]>() explores = Less(u, chance) n = Neg(x) y = Where(explores, n, x)"
        return written(ROWS, nodes, chance=chance)

    assert_different(judged(exploring(ours), exploring(theirs), samples=None, seed=seed))
