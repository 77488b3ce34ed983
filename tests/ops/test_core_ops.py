"""What a comparison with TensorFlow cannot show: state across runs, float64 runs, limits and messages."""

import math

import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter, Session
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError
from graphcheck.ir import GraphBuilder
from graphcheck.ops.inference import infer


def evaluate(g, tensor, feeds=None, *, precise=False, session=None, **fields):
    interpreter = Interpreter(g.build(tensor).but(**fields), precise=precise)
    return interpreter.run(feeds or {}, [tensor], session=session)[tensor]


def test_the_retired_top_k_keeps_ties_in_order():
    g = GraphBuilder()
    assert evaluate(g, g.TopK([1.0, 3.0, 2.0, 3.0], k=3) + ":1").tolist() == [1, 3, 2]


def test_a_retval_runs_and_gives_nothing():
    g = GraphBuilder()
    x = g.const(2.0)
    assert evaluate(g, g.Neg(x, controls=[g.op("_Retval", x, index=0)])) == -2


def test_handles_with_one_shared_name_are_one_variable():
    g = GraphBuilder()
    first = g.variable("v", [1.0, 2.0])
    second = g.VarHandleOp(dtype="float32", shape=(2,), shared_name="v")
    read = g.ReadVariableOp(second, dtype="float32", controls=[g.AssignAddVariableOp(first, g.const([1.0, 1.0]))])
    assert evaluate(g, read).tolist() == [2, 3]


def test_a_variable_keeps_its_value_within_a_session_only():
    g = GraphBuilder()
    count, session = g.AssignAdd(g.VariableV2(shape=(), dtype="int32", name="v"), 1), Session()
    start = {"v": np.array(10, np.int32)}
    assert [evaluate(g, count, session=each, variables=start) for each in (session, session, None)] == [11, 12, 11]


def test_a_fed_reference_can_be_updated():
    g = GraphBuilder()
    count = g.AssignAdd(g.VariableV2(shape=(), dtype="int32", name="v"), 1)
    assert evaluate(g, count, {"v": np.array(5, np.int32)}) == 6


def test_a_reference_is_widened_in_a_float64_run():
    g = GraphBuilder()
    third = g.Reciprocal(g.VariableV2(shape=(), dtype="float32", name="v"))
    assert evaluate(g, third, precise=True, variables={"v": np.array(3, np.float32)}).item() == 1 / 3


@pytest.mark.parametrize("kind", ["VariableV2", "VarHandleOp"])
def test_a_variable_without_a_value_says_to_freeze_the_graph(kind):
    g = GraphBuilder()
    variable = g.op(kind, shape=(2,), dtype="float32", name="dense/bias")
    read = g.Identity(variable) if kind == "VariableV2" else g.ReadVariableOp(variable, dtype="float32")
    with pytest.raises(GraphcheckError, match="'dense/bias' has no value; freeze the graph"):
        evaluate(g, read)


def test_a_table_is_filled_before_the_run():
    g = GraphBuilder()
    table = g.HashTableV2(key_dtype="string", value_dtype="int32")
    found = g.LookupTableFindV2(table, g.const([b"dog", b"eel"]), g.const(-1))
    with pytest.raises(GraphcheckError, match="nothing in the model fills its table"):
        evaluate(g, found)
    g.InitializeTableV2(table, g.const([b"cat", b"dog"]), g.const([4, 5]))
    assert evaluate(g, found).tolist() == [5, -1]


def test_a_failed_assertion_shows_its_data():
    g = GraphBuilder()
    checked = g.Identity(1.0, controls=[g.Assert(False, [g.const(b"size\nis"), g.const([7, 8, 9, 10])])])
    with pytest.raises(InvalidModelError, match=r"assertion failed: size is 7 8 9 \("):
        evaluate(g, checked)


@pytest.mark.parametrize(
    ("op", "mean", "deviation", "reach"),
    [("RandomUniform", 0.5, 12**-0.5, 1), ("RandomStandardNormal", 0, 1, 6), ("TruncatedNormal", 0, 0.8796, 2)],
)
def test_random_ops_follow_their_distribution_and_the_seed_of_the_run(op, mean, deviation, reach):
    g = GraphBuilder()
    noise = g.op(op, [20_000], dtype="float32")
    draws = evaluate(g, noise)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=0.02)
    assert np.abs(draws).max() < reach
    np.testing.assert_allclose(evaluate(g, noise, precise=True), draws, rtol=1e-6)
    assert not np.array_equal(evaluate(g, noise, session=Session(seed=1)), draws)


def test_multinomial_follows_the_softmax():
    g = GraphBuilder()
    draws = evaluate(g, g.Multinomial(np.log([[0.1, 0.2, 0.7]]), 20_000))
    assert np.bincount(draws[0]) / 20_000 == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


def test_a_shuffle_keeps_whole_rows():
    g, rows = GraphBuilder(), np.arange(40).reshape(20, 2)
    shuffled = evaluate(g, g.RandomShuffle(rows)).tolist()
    assert sorted(shuffled) == rows.tolist() != shuffled


def test_a_range_has_one_length_in_both_precisions():
    g = GraphBuilder()
    ranges = g.ConcatV2([g.Range(0.0, count / 10, 0.1) for count in range(1, 30)], 0)
    assert evaluate(g, ranges, precise=True).shape == evaluate(g, ranges).shape


@pytest.mark.parametrize(("op", "truth"), [("Erf", math.erf), ("Erfc", math.erfc), ("Lgamma", math.lgamma)])
def test_special_functions_hold_far_from_zero_and_near_it(op, truth):
    g, x = GraphBuilder(), np.array([1e-200, -1e-9, 0.3, -2.7, 5.5, 26.0, 1e30, np.inf, np.nan])
    np.testing.assert_allclose(evaluate(g, g.op(op, x)), list(map(truth, x)), rtol=1e-12)


COLUMN = np.ones((100_000, 1), np.float32)
HUGE = {
    "Fill": lambda g: g.Fill([10**6, 10**6], 1.0),
    "Range": lambda g: g.Range(0.0, 1e12, 1.0),
    "Tile": lambda g: g.Tile(COLUMN, [1, 10**6]),
    "AddV2": lambda g: g.AddV2(COLUMN, COLUMN.T),
    "MatMul": lambda g: g.MatMul(COLUMN[:, :0], COLUMN.T[:0]),
    "SegmentSum": lambda g: g.SegmentSum([[1.0, 2.0]], [2**30]),
    "TensorListReserve": lambda g: g.TensorListReserve([1], 2**30, element_dtype="float32"),
}


@pytest.mark.parametrize("op", HUGE)
def test_a_huge_result_is_refused_before_it_is_made(op):
    g = GraphBuilder()
    with pytest.raises(LimitError, match=f"{op}.*GRAPHCHECK_MAX_TENSOR_BYTES"):
        evaluate(g, HUGE[op](g))


def test_an_empty_tensor_with_a_free_size_is_not_taken_for_a_constant():
    g = GraphBuilder()
    turned = g.Transpose(g.input("x", (None, 0), "int32"), [1, 0])
    assert infer(g.build(turned))[turned].shape == (0, None)


@pytest.mark.parametrize("op", ["Select", "SelectV2"])
def test_a_large_select_keeps_every_bit(op):
    rng, g = np.random.default_rng(0), GraphBuilder()
    then, otherwise = rng.integers(2**32, size=(2, 400, 400), dtype=np.uint32).view(np.float32)
    flags = rng.random(then.shape) < 0.5
    picked = evaluate(g, g.op(op, g.const(flags), g.const(then), g.const(otherwise)))
    assert picked.tobytes() == np.where(flags, then, otherwise).tobytes()


def test_a_size_that_fitted_once_is_checked_again_when_its_operand_changes():
    g = GraphBuilder()
    filled = g.Fill(g.input("size", (1,), "int32"), 0.0)
    interpreter = Interpreter(g.build(filled))
    interpreter.run({"size": np.int32([4])}, [filled])
    with pytest.raises(LimitError):
        interpreter.run({"size": np.int32([2**30])}, [filled])
