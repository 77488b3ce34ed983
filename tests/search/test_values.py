"""Faults that need a value which noise does not hold."""

import numpy as np
import onnx
import pytest

from tests.search.searched import assert_only_a_search_finds, integers, searched
from tests.verify.nets import normal
from tests.verify.written import assert_different, assert_equivalent, written

TABLE = "(float[rows,4] x) => (float[rows,1] y)"
COLUMN = np.array([[1], [-2], [3], [0.5]], np.float32)


def with_ml(model):
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return model


def stump_of_stumps(thresholds=(4e4, 0.3712, -250.0), mode="LEQ", missing=0, source="x", before="", leaf=4.0):
    """The root is on column 0, and its children are on columns 1 and 2."""
    modes = ", ".join([f'"BRANCH_{mode}"'] * 3 + ['"LEAF"'] * 4)
    nodes = f"""{before} y = ai.onnx.ml.TreeEnsembleRegressor <n_targets=1,
        nodes_treeids=[0,0,0,0,0,0,0], nodes_nodeids=[0,1,2,3,4,5,6], nodes_featureids=[0,1,2,0,0,0,0],
        nodes_modes=[{modes}], nodes_values={[*thresholds, 0.0, 0.0, 0.0, 0.0]},
        nodes_truenodeids=[1,3,5,0,0,0,0], nodes_falsenodeids=[2,4,6,0,0,0,0],
        nodes_missing_value_tracks_true=[0,0,{missing},0,0,0,0],
        target_treeids=[0,0,0,0], target_nodeids=[3,4,5,6], target_ids=[0,0,0,0],
        target_weights=[1.0, 2.0, {leaf}, 8.0]> ({source})"""
    return with_ml(written(TABLE, nodes))


@pytest.mark.parametrize(
    "change", [{"mode": "LT"}, {"thresholds": (4e4, 0.3712, -251.0)}, {"leaf": 4.1}], ids=["tie", "threshold", "leaf"]
)
def test_each_split_of_a_tree_is_reached(change):
    assert_only_a_search_finds(stump_of_stumps(), stump_of_stumps(**change), "only where 'x'[")


def test_a_tree_is_reached_through_a_scaler_and_folding_that_in_passes():
    scaler = "s = ai.onnx.ml.Scaler <offset=[500.0, 0.0, 1.0, 0.0], scale=[0.01, 2.0, 0.5, 1.0]> (x)"
    before = stump_of_stumps((3.0, 0.7, -40.0), source="s", before=scaler)
    assert_equivalent(searched(before, stump_of_stumps((800.0, 0.35, -79.0))))
    assert_only_a_search_finds(before, stump_of_stumps((800.0, 0.35, -81.0)), "only where 'x'[")


def test_nan_is_tried_only_on_a_tree_that_says_where_it_goes():
    assert_only_a_search_finds(stump_of_stumps(missing=1), stump_of_stumps(), "is NaN")
    unproved = searched(stump_of_stumps(), stump_of_stumps(missing=1))
    assert_equivalent(unproved)
    assert "no input reached the ways that AFTER's trees send a NaN" in unproved.reason


def test_a_forest_may_add_its_trees_in_any_order():
    def forest(leaves):
        trees, count = list(range(len(leaves))), len(leaves)
        attributes = {
            "nodes_treeids": np.repeat(trees, 3).tolist(),
            "nodes_nodeids": [0, 1, 2] * count,
            "nodes_featureids": [0] * 3 * count,
            "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * count,
            "nodes_values": [0.1, 0.0, 0.0] * count,
            "nodes_truenodeids": [1, 0, 0] * count,
            "nodes_falsenodeids": [2, 0, 0] * count,
            "target_treeids": np.repeat(trees, 2).tolist(),
            "target_nodeids": [1, 2] * count,
            "target_ids": [0] * 2 * count,
            "target_weights": leaves.ravel().tolist(),
        }
        model = with_ml(written(TABLE, "y = ai.onnx.ml.TreeEnsembleRegressor <n_targets=1> (x)"))
        model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
        return model

    leaves = normal(200, 2)
    leaves -= leaves.mean(0) - [0.002, -0.001]
    assert_equivalent(searched(forest(leaves), forest(leaves[::-1])))
    assert_different(searched(forest(leaves), forest(leaves[::-1] + 1e-5)))


def filled(cleaning):
    """Only some columns may be missing. The others go through a maximum, which has no defined answer for NaN."""
    nodes = f"""some = Gather<axis=1>(x, even) others = Gather<axis=1>(x, odd) {cleaning} rest = Relu(others)
        both = Concat<axis=1>(clean, rest) y = MatMul(both, w)"""
    return written(TABLE, nodes, even=integers(0, 2), odd=integers(1, 3), w=COLUMN, fill=0.5)


@pytest.mark.parametrize(("test", "value"), [("IsNaN", "NaN"), ("IsInf", "inf")])
def test_a_gap_is_put_in_the_columns_where_before_fills_it(test, value):
    before = filled(f"gap = {test}(some) clean = Where(gap, fill, some)")
    assert_only_a_search_finds(before, filled("clean = Identity(some)"), value)
    assert_equivalent(searched(filled("clean = Identity(some)"), before))


def test_a_gap_that_before_swallows_by_accident_is_no_witness():
    def model(rectified):
        return written(
            TABLE,
            f"gap = IsNaN(x) c = Where(gap, nil, x) {rectified} s = Add(c, r) y = MatMul(s, w)",
            nil=0.0,
            w=COLUMN,
        )

    before, after = model("p = Greater(x, nil) r = Where(p, x, nil)"), model("p = Less(x, nil) r = Where(p, nil, x)")
    assert_equivalent(searched(before, after))


def embedding(table, shape="batch,steps", folded=None):
    nodes = "e = Gather(table, ids) " + ("p = Identity(e)" if folded is None else "p = MatMul(e, folded)")
    ends = f"(int64[{shape}] ids) => (float[n,m,k] y)"
    return written(ends, f"{nodes} y = Tanh(p)", table=table, folded=np.float32(0) if folded is None else folded)


@pytest.mark.parametrize("shape", ["batch,steps", "1,4"])
def test_one_wrong_row_of_a_large_table_is_looked_up(shape):
    table, mix = normal(50_000, 8), normal(8, 6, scale=0.3)
    wrong = table.copy()
    wrong[31_337] = 0
    assert_only_a_search_finds(embedding(table, shape), embedding(wrong, shape), "is 31337")
    assert_only_a_search_finds(embedding(table, shape, mix), embedding(wrong @ mix, shape), "is 31337")
    assert_equivalent(searched(embedding(table, shape, mix), embedding(table @ mix, shape)))


@pytest.mark.parametrize(
    "index",
    ["at = Gather<axis=1>(ids, second)", "c = Gather<axis=1>(ids, second) at = Mod(c, rows)"],
    ids=["column", "hash"],
)
def test_a_wrong_row_is_looked_up_through_what_makes_its_index(index):
    def model(table):
        nodes = f"{index} user = Gather<axis=1>(ids, first) u = Gather(users, user) e = Gather(table, at) y = Mul(u, e)"
        constants = {
            "first": np.int64(0),
            "second": np.int64(1),
            "rows": np.int64(9000),
            "users": normal(9000, 4)[:size],
        }
        return written("(int64[batch,2] ids) => (float[batch,4] y)", nodes, table=table, **constants)

    table, size = normal(9000, 4), 9000 if "Mod" in index else 50
    wrong = table.copy()
    wrong[7777] = 0
    assert_different(searched(model(table), model(wrong)), "is 7777")


@pytest.mark.parametrize("batch", ["1", "batch"])
def test_the_one_key_that_differs_is_tried_and_is_not_taken_for_a_size(batch):
    def encoder(numbers):
        keys = ", ".join(f'"k{each}"' for each in range(len(numbers)))
        nodes = f"y = ai.onnx.ml.LabelEncoder <keys_strings=[{keys}], values_int64s={numbers}> (word)"
        return with_ml(written(f"(string[{batch}] word) => (int64[{batch}] y)", nodes))

    numbers = list(range(5000))
    for wrong in (numbers[:-1], [*numbers[:-1], 0]):
        assert_different(searched(encoder(numbers), encoder(wrong)), "is 'k4999'; to rule such inputs out, give --data")
    assert_equivalent(searched(encoder(numbers), encoder(numbers)))


def test_a_padded_table_is_not_looked_up_from_its_end():
    table = normal(30, 8)
    assert_equivalent(searched(embedding(table), embedding(np.concatenate([table, np.zeros((2, 8), np.float32)]))))


def test_a_position_is_counted_from_the_end():
    def picked(index):
        return written("(float[6,4] x, int64[3] at) => (float[3,4] y)", f"{index} y = Gather(x, i)", nil=np.int64(0))

    assert_only_a_search_finds(picked("i = Identity(at)"), picked("i = Max(at, nil)"), "is -1")


def test_the_bound_of_a_slice_is_counted_from_the_end():
    def tail(start):
        nodes = f"{start} t = Slice(x, s, end) y = ReduceSum(t, nil)"
        return written("(float[9,4] x, int64[1] start) => (float[1,4] y)", nodes, nil=integers(0), end=integers(99))

    assert_only_a_search_finds(tail("s = Identity(start)"), tail("s = Max(start, nil)"), "'start' is -")


def test_a_label_that_a_loss_ignores_is_tried():
    def loss(nodes):
        return written("(float[6,5] x, int64[6] labels) => (float y)", nodes, count=6.0)

    before = loss("y = SoftmaxCrossEntropyLoss<ignore_index=-100>(x, labels)")
    after = loss('s = SoftmaxCrossEntropyLoss<ignore_index=-100, reduction="sum">(x, labels) y = Div(s, count)')
    assert_only_a_search_finds(before, after, "is -100")


def test_a_gap_is_tried_where_before_looks_for_it_in_a_sum():
    def guarded(test):
        nodes = f"p = MatMul(x, w) q = Mul(p, p) {test} y = Where(bad, nil, q)"
        return written(TABLE, nodes, w=COLUMN, nil=0.0)

    assert_only_a_search_finds(guarded("bad = IsNaN(q)"), guarded("bad = Less(q, nil)"), "is NaN")


def test_a_limit_is_steered_to_though_an_unfair_input_has_passed_it():
    def scaled(beyond):
        nodes = (
            "m = ReduceMax(at) c = Greater(m, limit) rate = Where(c, beyond, usual) f = Cast<to=1>(at) y = Mul(f, rate)"
        )
        return written("(int64[9] at) => (float[9] y)", nodes, limit=np.int64(4096), beyond=beyond, usual=1.0)

    assert_only_a_search_finds(scaled(0.5), scaled(1.0), "steered at")


def bucketed(nodes):
    return written(
        "(int64[batch] t) => (int64[batch] y)", nodes, hour=np.int64(3600), real=3600.0, wide=np.float64(3600)
    )


def test_long_integers_are_tried_where_before_computes_with_them_exactly():
    before = bucketed("y = Mod(t, hour)")
    assert_only_a_search_finds(before, bucketed("f = Cast<to=1>(t) i = Cast<to=7>(f) y = Mod(i, hour)"), "'t'[")
    assert_only_a_search_finds(before, bucketed("f = Cast<to=6>(t) i = Cast<to=7>(f) y = Mod(i, hour)"), "'t'[")
    assert_equivalent(searched(before, bucketed("m = Mod(t, hour) s = Add(m, hour) y = Mod(s, hour)")))


def test_two_long_integers_are_tried_close_together():
    ends = "(int64[batch] now, int64[batch] then) => (bool[batch] y)"
    after = written(ends, "a = Cast<to=1>(now) b = Cast<to=1>(then) y = Equal(a, b)")
    assert_only_a_search_finds(written(ends, "y = Equal(now, then)"), after, "'now' and 'then' near")


def test_a_length_may_be_narrowed_to_32_bits():
    def kept(test):
        constants = {"steps": np.arange(6), "narrow": np.arange(6, dtype=np.int32), "nil": 0.0}
        return written("(float[4,6] x, int64[4,1] n) => (float[4,6] y)", f"{test} y = Where(c, x, nil)", **constants)

    assert_equivalent(searched(kept("c = Less(steps, n)"), kept("m = Cast<to=6>(n) c = Less(narrow, m)")))


def test_long_integers_that_before_rounds_itself_are_no_witness():
    rounded = bucketed("f = Cast<to=1>(t) i = Cast<to=7>(f) y = Mod(i, hour)")
    assert_equivalent(searched(rounded, bucketed("y = Mod(t, hour)")))


def attention(masking, cleanup="y = MatMul(p, x)"):
    nodes = f"""t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) keys = Unsqueeze(mask, one) b = Cast<to=9>(keys)
        seen = And(b, causal) {masking} p = Softmax(m) {cleanup}"""
    constants = {"causal": np.tri(6, dtype=bool), "one": integers(1), "nil": 0.0, "low": -1e9, "never": -np.inf}
    return written("(float[batch,6,4] x, int64[batch,6] mask) => (float[batch,6,4] y)", nodes, **constants)


def test_left_padding_is_tried():
    before = attention("m = Where(seen, s, never)", "g = IsNaN(p) q = Where(g, nil, p) y = MatMul(q, x)")
    assert_only_a_search_finds(before, attention("m = Where(seen, s, never)"), "left padding")


def test_a_row_that_sees_no_key_may_hold_any_finite_value():
    before = attention("m = Where(seen, s, low)")
    twice = "a = Where(b, nil, low) c = Where(causal, nil, low) n = Add(s, a) m = Add(n, c)"
    assert_equivalent(searched(before, attention(twice)))
    assert_only_a_search_finds(before, attention("m = Where(seen, s, never)"), "left padding")


def test_scores_that_overwhelm_an_added_mask_are_no_witness():
    def added(mask):
        model = attention("a = Where(seen, nil, slight) m = Add(s, a)")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(mask), "slight"))
        return model

    assert_equivalent(searched(added(-1e4), attention("m = Where(seen, s, low)")))
    assert_different(searched(attention("m = Where(seen, s, low)"), added(-1e4)), "found outside the main samples")


def test_masks_in_the_data_keep_their_form():
    def counted(nodes):
        ends = "(float[batch,6] x, int64[batch,6] mask) => (float[batch,6] y)"
        nodes += " kept = Mul(at, mask) f = Cast<to=1>(kept) y = Add(x, f)"
        return written(ends, nodes, one=np.int64(1), steps=np.arange(1, 7))

    before, after = counted("at = CumSum(mask, one)"), counted("at = Identity(steps)")
    right = {"x": normal(6, 6), "mask": np.tri(6, dtype=np.int64)}
    assert_equivalent(searched(before, after, data=right))
    assert_different(searched(before, after, data=right | {"mask": right["mask"][:, ::-1]}))


def test_left_padding_still_counts_on_the_rows_that_see_a_key():
    counted = """n = ReduceSum(keys, two) inside = Less(places, n) both = And(inside, causal) m = Where(both, s, low)"""
    after = attention(counted)
    after.graph.initializer.extend(map(onnx.numpy_helper.from_array, (integers(2), np.arange(6)), ("two", "places")))
    assert_only_a_search_finds(attention("m = Where(seen, s, low)"), after, "'mask'[")


def test_left_padding_is_no_use_of_a_model_with_fixed_positions():
    def encoder(seen, places):
        nodes = f"""e = Add(x, places) t = Transpose<perm=[0,2,1]>(e) s = MatMul(e, t) keys = Unsqueeze(mask, one)
            {seen} m = Where(b, s, low) p = Softmax(m) y = MatMul(p, e)"""
        constants = {"one": integers(1), "two": integers(2), "low": -1e9, "steps": np.arange(6), "places": places}
        return written("(float[batch,6,4] x, int64[batch,6] mask) => (float[batch,6,4] y)", nodes, **constants)

    whole, counted = "b = Cast<to=9>(keys)", "n = ReduceSum(keys, two) b = Less(steps, n)"
    result = searched(encoder(whole, normal(6, 4)), encoder(counted, normal(6, 4)))
    assert_equivalent(result)
    assert "only for masks that are padded on the right" in result.reason
    assert_different(searched(encoder(whole, normal(1, 4)), encoder(counted, normal(1, 4))), "left padding")


def suppression(most=300, overlap=0.5):
    """From one tensor of centres, sizes and a score, as a detector's head gives it."""
    nodes = """
        centres, sides, scores = Split<axis=2>(head, parts) reach = Mul(sides, half)
        low = Sub(centres, reach) high = Add(centres, reach) boxes = Concat<axis=2>(low, high)
        ranked = Transpose<perm=[0,2,1]>(scores) y = NonMaxSuppression(boxes, ranked, most, overlap, least)"""
    constants = {"parts": integers(2, 2, 1), "half": 0.5, "most": integers(most), "least": np.float32([0.25])}
    return written("(float[1,64,5] head) => (int64[kept,3] y)", nodes, overlap=np.float32([overlap]), **constants)


def test_boxes_are_made_to_overlap_and_to_crowd():
    assert_only_a_search_finds(suppression(overlap=0.96), suppression(overlap=0.92), "boxes that overlap")
    assert_different(searched(suppression(overlap=0.01), suppression(most=63, overlap=0.01)), "[64,3] before")
    assert_equivalent(searched(suppression(), suppression(most=64)))
