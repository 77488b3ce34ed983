"""What does not fit the working memory is kept in files, and fetched a window at a time. No result depends on that."""

import tracemalloc

import numpy as np
import pytest

from graphcheck import mapping, working
from graphcheck.engines.loading import open_model
from graphcheck.engines.windows import Windows
from tests.pairs.form import apply, placeholder
from tests.pairs.generator import pair
from tests.verify.bodies import as_model, float_layer, int8_layer
from tests.verify.nets import normal
from tests.verify.written import judged, written

pytestmark = pytest.mark.skipif(not mapping.can_share(), reason="temporary files are only used on Linux")
BUDGET, MEGABYTE = "GRAPHCHECK_MAX_WORKING_BYTES", 2**20


def test_a_tensor_is_left_alone_while_there_is_room_and_then_goes_to_a_file(monkeypatch):
    monkeypatch.setenv(BUDGET, str(2**40))
    first, second = normal(512, 512), normal(512, 512, seed=1)
    with working.within_limit():
        assert working.keep(first) is first
        monkeypatch.setenv(BUDGET, str(MEGABYTE))
        kept = working.keep(second)
    assert working.keep(second) is second
    mapping.let_go()
    assert not np.shares_memory(kept, second)
    assert np.array_equal(kept, second)


def test_a_file_is_only_written_over_once_nothing_reads_it(monkeypatch):
    monkeypatch.setenv(BUDGET, "1")
    with working.within_limit():
        row = working.keep(np.ones((256, 256), np.float32))[3]
        for value in range(2, 6):
            assert working.keep(np.full((256, 256), value, np.float32))[3, 0] == value
    assert (row == 1).all()


def test_each_window_starts_from_the_last_as_its_readers_see_it(monkeypatch):
    nodes = "a = Neg(x)  b = Exp(a)  c = Add(b, x)  d = Mul(c, a)  e = Sin(d)  y = Add(e, b)"
    model, x = open_model(written("(float[64] x) => (float[64] y)", nodes)), normal(64)
    changes = {"forced": {"b": normal(64, seed=1)}, "shifted": {"d": normal(64, seed=2)}}
    whole, run, fed = model.run({"x": x}, list("abcdey"), **changes), model.run, []
    monkeypatch.setattr(model, "run", lambda feeds, *rest, **more: fed.append(set(feeds)) or run(feeds, *rest, **more))
    monkeypatch.setenv(BUDGET, "1")
    parts = Windows(model).run({"x": x}, list("abcdey"), **changes, precise=False, seed=0)
    assert all(np.array_equal(whole[name], parts[name]) for name in whole)
    assert fed[3] == {"x", "a", "c"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(312, 317))
def test_the_budget_changes_no_verdict(monkeypatch, seed):
    usual = pair(seed, False).compare()
    monkeypatch.setattr(mapping, "SMALLEST_ARRAY", 64)
    monkeypatch.setenv(BUDGET, str(2**16))
    tight = pair(seed, False).compare()
    assert (tight.verdict, tight.reason) == (usual.verdict, usual.reason)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["graphdef", "onnx", "tflite"])
def test_a_deep_model_is_checked_in_a_fraction_of_what_its_tensors_take(monkeypatch, format):
    def deep(layer):
        y = x = placeholder((4096, 16))
        for _ in range(16):
            y = apply("add", layer(y), x)
        return as_model(format, y, x=x)

    def peak():
        before, after = deep(float_layer), deep(int8_layer)
        tracemalloc.start()
        assert judged(before, after, samples=2, search=0).verdict == "equivalent"
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    roomy = peak()
    monkeypatch.setenv(BUDGET, str(2 * MEGABYTE))
    assert peak() < roomy / 4
