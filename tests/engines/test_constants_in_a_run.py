"""A run starts with its small constants and computes its large ones. Nothing else may tell them apart."""

import numpy as np
import pytest

import graphcheck
from graphcheck.engines.graph_model import GraphModel


@pytest.fixture(params=[3, 3000])
def size(request):
    return request.param


@pytest.fixture
def model(size):
    builder = graphcheck.GraphBuilder()
    weights = builder.const(np.full(size, 0.1, np.float32), name="w")
    return GraphModel(builder.build([builder.op("Mul", builder.input("x", []), weights, name="y")]))


THREE = {"x": np.array(3, np.float32)}


@pytest.mark.parametrize("fetches", [["y"], ["y", "w"]])
@pytest.mark.parametrize(("change", "product"), [("forced", 6), ("shifted", 6.3)])
def test_readers_see_a_changed_constant(model, size, fetches, change, product):
    got = model.run(THREE, fetches, **{change: {"w": np.full(size, 2, np.float32)}})
    np.testing.assert_allclose(got["y"], np.full(size, product), rtol=1e-6)
    assert sorted(got) == sorted(fetches)


def test_a_precise_run_widens_a_constant(model):
    assert model.run(THREE, ["y"], precise=True)["y"][0] == 3 * float(np.float32(0.1))


def test_a_run_leaves_nothing_to_the_next(model, size):
    model.run(THREE, ["y"], shifted={"w": np.ones(size, np.float32)})
    assert model.run(THREE, ["y"])["y"][0] == np.float32(3) * np.float32(0.1)
