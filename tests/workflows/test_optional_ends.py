"""What a graph lets its callers feed or fetch without saying so."""

import numpy as np
import pytest

import graphcheck
from graphcheck.ir import DType, GraphBuilder


def saved(folder, name, body, shape=(None, 8), dtype="float32"):
    g = GraphBuilder()
    body(g, g.input("x", shape, dtype))
    graphcheck.save(g.build(), folder / name)
    return folder / name


def compared(folder, before, after, shape=(None, 8), dtype="float32", **options):
    models = (saved(folder, name, body, shape, dtype) for name, body in (("a.pb", before), ("b.pb", after)))
    return graphcheck.compare(*models, **options)


def tempered(scale):
    return lambda g, x: g.Tanh(scale(g, x, g.PlaceholderWithDefault(1.0, shape=(), name="temperature")), name="y")


DIVIDED = tempered(lambda g, x, t: g.RealDiv(x, t))


@pytest.mark.parametrize("options", [{}, {"data": np.eye(8, dtype=np.float32)}])
def test_a_default_that_both_models_keep_is_varied(tmp_path, options):
    faulty = compared(tmp_path, DIVIDED, tempered(lambda g, x, t: g.Mul(x, t)), **options)
    assert faulty.verdict == "different"
    sound = compared(tmp_path, DIVIDED, tempered(lambda g, x, t: g.Mul(x, g.Reciprocal(t))), **options)
    assert sound.equivalent, sound.reason
    assert "temperature" in sound.inputs


def test_a_default_that_was_folded_is_named(tmp_path):
    result = compared(tmp_path, DIVIDED, lambda g, x: g.Tanh(x, name="y"))
    assert result.equivalent
    assert any(note.startswith("did not feed 'temperature'") for note in result.notes)


def test_a_named_size_that_both_models_keep_is_compared(tmp_path):
    def counting(axis):
        def body(g, x):
            g.Tanh(x, name="outputs/y")
            if axis is not None:
                g.GatherV2(g.Shape(x), axis, 0, name="outputs/num_rows")

        return body

    assert "outputs/num_rows" in compared(tmp_path, counting(0), counting(1)).reason
    assert compared(tmp_path, counting(0), counting(None)).equivalent


def test_an_input_of_no_stated_rank_is_tried_with_another(tmp_path):
    def centred(axis):
        weights = np.arange(8, dtype=np.float32)
        return lambda g, x: g.Sub(x, g.Mean(g.Mul(x, weights), axis, keep_dims=True), name="y")

    models = centred(-1), centred(1)
    result = compared(tmp_path, *models, None)
    assert "only where 'x' has 3 axes; to rule such inputs out, give --shape x=" in result.reason
    stated = tuple(map(int, result.reason.rpartition("=")[2].split(",")))
    assert compared(tmp_path, *models, None, shapes={"x": stated}).equivalent


@pytest.mark.slow
def test_one_wrong_entry_of_a_large_table_is_looked_up(tmp_path):
    def looking_up(values):
        def body(g, x):
            handle = g.HashTableV2(key_dtype=DType.int64, value_dtype=DType.float32)
            g.InitializeTableV2(handle, np.arange(len(values)) * 7 + 5, values)
            g.LookupTableFindV2(handle, x, np.float32(0), name="y")

        return body

    values = np.random.default_rng(0).normal(size=50_000).astype(np.float32)
    wrong = np.where(np.arange(len(values)) == 31_337, np.float32(9), values)
    assert compared(tmp_path, looking_up(values), looking_up(wrong), (2,), "int64").verdict == "different"
