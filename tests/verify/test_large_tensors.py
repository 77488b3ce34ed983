"""Tensors that do not fit the cache are judged by shorter ways, which must miss nothing."""

import numpy as np
import pytest

from graphcheck import cores
from graphcheck.engines.graph_model import GraphModel
from graphcheck.ir import GraphBuilder
from graphcheck.verify.layers.moments import Moments
from graphcheck.verify.measures import dot, largest
from tests.verify.nets import edited, one_input, transformed
from tests.verify.written import assert_different, assert_equivalent, judged

SIDE = 300
FIRST, SECOND = np.random.default_rng(0).normal(0, SIDE**-0.5, (2, SIDE, SIDE)).astype(np.float32)


@pytest.mark.parametrize("shape", [(), (70_001,), (3, 70_001), (70_001, 3), (2, 5, 150, 130), (2, 2, 300, 301)])
def test_sums_in_stretches_are_those_of_the_whole(shape):
    signal, error = np.random.default_rng(0).normal(3, 1, (2, *shape)).astype(np.float32)
    moments, (a, b) = Moments(), (np.asarray(each, np.float64) for each in (signal, error))
    moments.add(np.asarray(signal), np.asarray(error))

    found = moments.signal, moments.error, moments.signal_squares, moments.error_squares, moments.products
    np.testing.assert_allclose(found, [each.sum() for each in (a, b, a * a, b * b, a * b)], rtol=1e-12)
    np.testing.assert_allclose([dot(signal, error), largest(-error)], [(a * b).sum(), abs(b).max()], rtol=1e-12)
    assert len(moments.channels) == {0: 0, 1: 0, 2: 1, 4: 2}[len(shape)]
    for (axis, size), (sums, _) in moments.channels.items():
        np.testing.assert_allclose(sums, [np.moveaxis(each, axis, 0).reshape(size, -1).sum(1) for each in (a, b)])


def two_layers(slope=0.2):
    def layers(g, x):
        hidden = g.LeakyRelu(g.MatMul(x, g.const(FIRST, name="first")), alpha=slope, name="hidden")
        return g.MatMul(hidden, g.const(SECOND, name="second"))

    assert SIDE * SIDE > cores.STRETCH
    return one_input(layers, (SIDE, SIDE))


def test_a_slight_fault_between_rounded_weights_is_blamed():
    assert_equivalent(judged(two_layers(), transformed(two_layers(), "quantize_weights")))
    result = judged(two_layers(), transformed(two_layers(0.201), "quantize_weights"))

    assert_different(result)
    assert result.divergence.after.op == "LeakyRelu"


def test_one_weight_that_is_a_few_steps_off_is_found():
    def moved(weights):
        weights = weights.copy()
        weights[-1, -2] += 0.01
        return weights

    assert_different(judged(two_layers(), transformed(edited(two_layers(), "second", moved), "quantize_weights")))


def test_layers_without_error_are_still_listed_before_the_one_at_fault():
    result = judged(two_layers(), edited(two_layers(), "second", lambda weights: weights * 1.001))

    assert_different(result)
    assert result.layers[0].error == 0 < result.layers[0].tolerance


def test_what_only_leads_to_a_forced_tensor_is_not_run(monkeypatch):
    products = []
    monkeypatch.setattr("graphcheck.ops.products.multiply", lambda a, b: products.append(a.shape) or a @ b)
    g = GraphBuilder()
    model = GraphModel(g.build(y=g.Neg(g.MatMul(g.input("x", (SIDE, SIDE)), g.const(FIRST), name="hidden"))))

    np.testing.assert_array_equal(model.run({"x": FIRST}, ["y"], forced={"hidden": SECOND})["y"], -SECOND)
    assert not products
    own = model.run({"x": FIRST}, ["y", "hidden"], forced={"hidden": SECOND})["hidden"]
    unforced = GraphModel(model.graph).run({"x": FIRST}, ["hidden"])["hidden"]
    np.testing.assert_array_equal(own, unforced)
