"""What is never proved: identities that fail at the edges, one size for all, unknown ops, chance, state and faults."""

import numpy as np
import pytest

import graphcheck
from graphcheck import GraphBuilder
from graphcheck.errors import GraphcheckError
from graphcheck.ir import DType
from tests.pairs.form import apply, recall
from tests.proof.plain import agree, assert_near_miss, assert_proved, assert_unproved, file_of, run, text_model
from tests.tflite_sketch import Sketch, table
from tests.verify.bodies import X, float_layer
from tests.verify.nets import dense_layers, mlp, normal, one_input

PLAIN = one_input(lambda g, x: g.Identity(x))
HALVINGS = (lambda g, x: g.Mul(x, 0.5), lambda g, x: g.RealDiv(x, 2.0))
ZEROS = one_input(lambda g, x: g.ZerosLike(x))
ONES = one_input(lambda g, x: g.OnesLike(x))


def filled(value):
    return {"x": np.full((4, 8), value, np.float32)}


EDGES = {
    "times_zero": (lambda g, x: g.Mul(x, 0.0), ZEROS, np.inf),
    "minus_itself": (lambda g, x: g.Sub(x, x), ZEROS, np.inf),
    "over_itself": (lambda g, x: g.RealDiv(x, x), ONES, 0),
    "product_with_zeros": (lambda g, x: g.MatMul(x, np.zeros((8, 8), np.float32)), ZEROS, np.inf),
    "reciprocal_twice": (lambda g, x: g.RealDiv(1.0, g.RealDiv(1.0, x)), PLAIN, 1e-39),
    "log_of_exp": (lambda g, x: g.Log(g.Exp(x)), PLAIN, 100),
    "exp_of_log": (lambda g, x: g.Exp(g.Log(x)), PLAIN, -1),
    "square_of_a_root": (lambda g, x: g.Square(g.Sqrt(x)), PLAIN, -1),
    "rounding_by_a_large_number": (lambda g, x: g.Sub(g.AddV2(x, 1e7), 1e7), PLAIN, 0.3),
    "rounding_in_two_steps": (lambda g, x: g.Sub(g.Sub(g.AddV2(x, 1.2e7), 1.2e7 - 4000), 4000.0), PLAIN, 0.3),
}


@pytest.mark.parametrize(("body", "simplified", "witness"), EDGES.values(), ids=EDGES)
def test_an_identity_that_fails_at_an_edge_is_not_used(body, simplified, witness):
    assert_near_miss(one_input(body), simplified, filled(witness))


def test_a_clip_without_a_top_stops_short_of_infinity():
    pair = (text_model("float[4,8] x", nodes, {"low": 0.0}) for nodes in ("y = Clip(x, low)", "y = Relu(x)"))
    assert_near_miss(*pair, filled(np.inf))


def test_a_small_offset_does_cancel():
    assert_proved(one_input(lambda g, x: g.Sub(g.AddV2(x, 2.0), 2.0)), PLAIN)


# Free sizes

AT_TWO_ROWS = {
    "mean": (lambda g, x: g.Mean(x, [0]), lambda g, x: g.RealDiv(g.Sum(x, [0]), 2.0)),
    "reshape": (lambda g, x: g.Reshape(x, [-1, 4]), lambda g, x: g.Reshape(x, [4, -1])),
    "slice": (lambda g, x: g.Neg(x), lambda g, x: g.Neg(g.Slice(x, [0, 0], [2, -1]))),
    "last_row": (lambda g, x: g.StridedSlice(x, [-1], [0], [1], shrink_axis_mask=1), lambda g, x: g.Gather(x, 1)),
    "size": (
        lambda g, x: g.Mul(x, g.Cast(g.Size(x), DstT="float32")),
        lambda g, x: g.Mul(x, g.Cast(16, DstT="float32")),
    ),
}


@pytest.mark.parametrize("bodies", AT_TWO_ROWS.values(), ids=AT_TWO_ROWS)
def test_agreement_at_one_size_is_proved_only_for_that_size(bodies):
    before, after = (one_input(body, (None, 8)) for body in bodies)
    assert agree(*(run(each, {"x": normal(2, 8)}) for each in (before, after)))
    assert graphcheck.diff(before, after, shapes={"x": (2, 8)}).proved
    assert_near_miss(before, after, {"x": normal(4, 8)})


def test_a_free_size_may_be_one():
    def squeezed(axes, rows):
        return one_input(lambda g, x: g.Squeeze(x, squeeze_dims=axes), (rows, 1, 8))

    assert_proved(squeezed([1], 2), squeezed([], 2))
    assert_near_miss(squeezed([1], None), squeezed([], None), {"x": normal(1, 1, 8)})


def test_a_multiple_of_a_free_size_may_overflow():
    before = one_input(lambda g, x: g.Size(x), (None, 8))
    after = one_input(lambda g, x: g.FloorDiv(g.Mul(g.Size(x), 2**17), 2**17), (None, 8))
    assert_near_miss(before, after, {"x": normal(4096, 8)})


def test_free_channels_may_make_several_groups():
    def convolved(g, x):
        return g.Conv2D(x, normal(1, 1, 2, 4), strides=[1] * 4, padding="SAME")

    before = one_input(convolved, (1, 3, 3, None))
    after = one_input(lambda g, x: convolved(g, g.BiasAdd(x, np.zeros(2, np.float32))), (1, 3, 3, None))
    feeds = {"x": normal(1, 3, 3, 4)}
    assert run(before, feeds)[0].shape == (1, 3, 3, 4)
    with pytest.raises(GraphcheckError):
        run(after, feeds)
    assert_unproved(before, after)


def test_free_sizes_are_equal_only_if_they_have_one_name():
    def pair(other):
        inputs = f"float[N,4] a, float[{other},4] b"
        return [text_model(inputs, f"s = Shape({each})  y = ConstantOfShape(s)", {}) for each in "ab"]

    assert_proved(*pair("N"))
    assert_near_miss(*pair("M"), {"a": normal(2, 4), "b": normal(3, 4)})


def test_an_after_that_fixes_a_free_size_is_not_proved():
    before, after = (one_input(lambda g, x: g.Tanh(x), (rows, 8)) for rows in (None, 2))
    assert_unproved(before, after, "--shape")
    assert graphcheck.diff(before, after, shapes={"x": (2, 8)}).proved


# Opaque ops


def around_a_cumulative_sum(scale="h = Mul(x, two)", settings="", axis=1):
    constants = {"two": 2.0, "axis": np.int64(axis)}
    return text_model("float[4,4] x", f"{scale}  y = CumSum {settings} (h, axis)", constants)


def test_an_unknown_op_is_the_same_on_the_same_operands():
    assert_proved(around_a_cumulative_sum(), around_a_cumulative_sum("h = Add(x, x)", "<reverse = 0>"))


@pytest.mark.parametrize(
    "change",
    [{"settings": "<reverse = 1>"}, {"axis": 0}, {"scale": "h = Div(x, two)"}],
    ids=["attribute", "constant", "operand"],
)
def test_an_unknown_op_must_match_in_all(change):
    assert_near_miss(around_a_cumulative_sum(), around_a_cumulative_sum(**change))


@pytest.mark.parametrize("op", ["Hardmax", "Softmax"])
def test_an_op_is_the_same_in_another_opset_unless_it_was_defined_anew(op):
    def at(opset):
        model = text_model("float[2,3,4] x", f"y = {op} <axis = 1> (x)", {})
        model.opset_import[0].version = opset
        return model

    assert_proved(at(13), at(21))
    assert_near_miss(at(12), at(13))


def test_an_unknown_op_of_a_graph_must_match_in_its_attributes():
    def summed(scale, **attrs):
        return one_input(lambda g, x: g.Cumsum(scale(g, x), 1, **attrs))

    before = summed(lambda g, x: g.Mul(x, 2.0))
    assert_proved(before, summed(lambda g, x: g.AddV2(x, x), exclusive=False))
    assert_near_miss(before, summed(lambda g, x: g.AddV2(x, x), exclusive=True))


def lite_sum(reverse=False, axis=1, name="axis"):
    s = Sketch()
    x, options = s.tensor("x", [4, 4]), table("CumsumOptions", reverse=reverse)
    y = s.op("CUMSUM", [x, s.constant(name, np.array(axis, np.int32))], s.tensor("y", [4, 4]), options)
    return s.content([x], [y])


def test_an_unknown_op_of_tflite_must_match_in_its_options_and_constants():
    assert_proved(lite_sum(), lite_sum(name="renamed"))
    assert_near_miss(lite_sum(), lite_sum(reverse=True))
    assert_near_miss(lite_sum(), lite_sum(axis=0))


def test_an_attribute_that_no_rule_knows_leaves_the_op_opaque():
    before, after = (
        text_model("float[1,1,5] x", f"y = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = {mode}> (x)", {})
        for mode in (0, 1)
    )
    assert_near_miss(before, after)


# Chance and constants


def noisy_graph(merged):
    def body(g, x):
        first = g.RandomUniform([4, 8], dtype="float32")
        return g.AddV2(x, g.Sub(first, first if merged else g.RandomUniform([4, 8], dtype="float32")))

    return one_input(body)


def noisy_onnx(merged):
    second = "Identity(p)" if merged else "RandomNormalLike(x)"
    return text_model("float[4,8] x", f"p = RandomNormalLike(x)  q = {second}  r = Sub(p, q)  y = Add(x, r)", {})


@pytest.mark.parametrize("noisy", [noisy_graph, noisy_onnx])
def test_two_random_draws_are_not_one(noisy):
    assert graphcheck.diff(noisy(merged=False), noisy(merged=False)).proved
    assert_near_miss(noisy(merged=False), noisy(merged=True))


def test_a_proof_settles_an_output_that_is_constant():
    result = graphcheck.compare(ZEROS, one_input(lambda g, x: g.Fill(g.Shape(x), 0.0)))
    assert (result.verdict, result.proved) == ("equivalent", True), result.reason


@pytest.mark.parametrize("noisy", [noisy_graph, noisy_onnx])
def test_a_proof_settles_an_output_that_is_random(noisy):
    result = graphcheck.compare(noisy(merged=False), noisy(merged=False))
    assert (result.verdict, result.proved) == ("equivalent", True), result.reason


def test_a_constant_output_without_a_proof_stays_inconclusive():
    before = one_input(lambda g, x: g.Mul(g.Tanh(x), 0.0))
    assert graphcheck.compare(before, ZEROS).verdict == "inconclusive"


# Models that may not run


def with_an_input_lost(graph):
    return graph.with_node(graph["fc2/Relu"].but(inputs=("nowhere",)))


def with_a_wrong_type(graph):
    return graph.with_node(graph["y"].with_attrs(T=DType.int32))


@pytest.mark.parametrize("spoil", [with_an_input_lost, with_a_wrong_type])
def test_an_invalid_graph_is_not_proved_even_against_itself(spoil):
    result = graphcheck.diff(mlp(), spoil(mlp()))
    assert (result.verdict, result.proved) == ("different", False)
    with pytest.raises(GraphcheckError):
        graphcheck.diff(spoil(mlp()), spoil(mlp()))


@pytest.mark.parametrize(
    "nodes", ["y = Relu <slope = 1> (x)", "y = Relu(x)  y = Relu(x)", "y = Relu(x)  z = Tanh(gone)"]
)
def test_an_onnx_model_that_does_not_load_is_not_proved(nodes):
    before, after = (text_model("float[4,8] x", each, {}) for each in ("y = Relu(x)", nodes))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(after, filled(1))
    result = graphcheck.diff(before, after)
    assert (result.verdict, result.proved) == ("different", False), result.reason


RISKS = {
    "check": lambda g, x: g.CheckNumerics(x, message="x"),
    "assertion": lambda g, x: g.Identity(x, controls=[g.Assert(g.Less(g.Max(x, [0, 1]), 9.0), [x])]),
    "unread_row": lambda g, x: g.Identity(x, controls=[g.Gather(x, 3)]),
    "only_its_shape_read": lambda g, x: g.Reshape(x, g.Shape(g.GatherV2(x, [0, 1, 2, 3, 4, 5, 6, 8], 1))),
}


@pytest.mark.parametrize("body", RISKS.values(), ids=RISKS)
def test_an_op_that_could_fail_may_be_dropped_but_not_added(body):
    safe, risky = (one_input(each, (None, 8)) for each in (lambda g, x: g.Identity(x), body))
    with pytest.raises(GraphcheckError):
        run(risky, {"x": np.full((2, 8), np.inf, np.float32)})
    assert_unproved(safe, risky, "could fail")
    assert graphcheck.diff(risky, safe).proved


@pytest.mark.parametrize("format", ["graphdef", "tflite"])
def test_a_model_with_state_is_not_proved_even_against_itself(format):
    model = file_of(format, apply("remember", recall(X) * 0.8 + float_layer(X)))
    assert_unproved(model, model, outputs=["y"])


def test_a_variable_that_is_only_read_is_its_value():
    def dense(weights):
        g = GraphBuilder()
        return g.build(y=g.MatMul(g.input("x", (4, 8)), weights(g)))

    before = dense(lambda g: g.ReadVariableOp(g.variable("w", normal(8, 3)), dtype="float32"))
    assert_proved(before, dense(lambda g: normal(8, 3)))
    assert_near_miss(before, dense(lambda g: normal(8, 3, seed=1)))


# Signatures and limits


def difference_and_sum(inputs="ab", outputs=("less", "more")):
    """The keys of its signature stand for its tensors in that order."""
    s = Sketch()
    ins = [s.tensor(name, [2, 3]) for name in ("first", "second")]
    outs = [s.op(op, ins, s.tensor(op.lower(), [2, 3]), table(f"{op.title()}Options")) for op in ("SUB", "ADD")]

    def keyed(keys, tensors):
        return [table("TensorMap", name=key, tensorIndex=at) for key, at in zip(keys, tensors, strict=True)]

    keys = {"inputs": keyed(inputs, ins), "outputs": keyed(outputs, outs)}
    return s.content(ins, outs, [table("SignatureDef", signatureKey="serving_default", **keys)])


@pytest.mark.parametrize("crossed", [{"inputs": "ba"}, {"outputs": ("more", "less")}], ids=["inputs", "outputs"])
def test_crossed_keys_of_a_signature_are_not_proved(crossed):
    assert graphcheck.diff(difference_and_sum(), difference_and_sum()).proved
    assert_unproved(difference_and_sum(), difference_and_sum(**crossed))


def test_the_prover_gives_up_at_its_limit_and_samples_take_over(monkeypatch):
    one_way, other = (one_input(lambda g, x, by=by: dense_layers(g, by(g, x), width=8)) for by in HALVINGS)
    assert graphcheck.diff(one_way, other).proved
    monkeypatch.setenv("GRAPHCHECK_MAX_PROOF_STEPS", "5")
    assert_unproved(one_way, other, "GRAPHCHECK_MAX_PROOF_STEPS")
    result = graphcheck.compare(one_way, other, samples=4)
    assert (result.verdict, result.proved) == ("equivalent", False)


def test_the_very_same_computation_is_proved_without_a_normal_form(monkeypatch):
    monkeypatch.setenv("GRAPHCHECK_MAX_PROOF_STEPS", "5")
    assert graphcheck.diff(mlp(), mlp(lambda g, x: g.Identity(g.Identity(x)))).proved
    assert not graphcheck.diff(mlp(lambda g, x: g.LeakyRelu(x)), mlp(lambda g, x: g.LeakyRelu(x, alpha=0.3))).proved
    casts = (mlp(lambda g, x, flag=flag: g.Cast(x, DstT=DType.float16, Truncate=flag)) for flag in (False, True))
    assert not graphcheck.diff(*casts).proved
