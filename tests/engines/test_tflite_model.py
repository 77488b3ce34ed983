import numpy as np
import pytest

from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Held, Role
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from tests.pairs.form import Program, apply, recall, traced
from tests.recurrent_models import run_steps
from tests.tflite_sketch import Sketch, table
from tests.verify import bodies

X = np.array([[1, -2, 0.32, 0.71], [30, 40, -5, 1]], np.float32)
EYE = np.eye(4, dtype=np.float32)


def dense(weights=EYE, *, last="RELU", custom=None, asymmetric=False, **fields):
    s = Sketch()
    x = s.tensor("serving_default_x:0", [1, 4], shapeSignature=[-1, 4])
    options = table("FullyConnectedOptions", asymmetricQuantizeInputs=asymmetric)
    product = s.op("FULLY_CONNECTED", [x, s.constant("w", weights, **fields), -1], s.tensor("product", [1, 4]), options)
    y = s.op(last, [product], s.tensor("y", [1, 4]), custom=custom)
    return s.content(
        [x],
        [y],
        [
            table(
                "SignatureDef",
                inputs=[table("TensorMap", name="x", tensorIndex=x)],
                outputs=[],
                signatureKey="serving_default",
            )
        ],
    )


def test_the_interface_has_signature_names_and_free_sizes(capfd):
    model = open_model(dense())
    assert model.find("x") == model.find("serving_default_x") == model.inputs[0]
    assert model.static(model.inputs[0]).shape == (None, 4)
    assert [(each.op, each.inputs[-1]) for each in model.operations(model.inputs, ["y"])] == [
        ("FULLY_CONNECTED", "w"),
        ("RELU", "product"),
    ]
    assert np.array_equal(model.run({model.inputs[0]: X}, ["y"])["y"], X.clip(0))
    assert capfd.readouterr().err == ""


def test_a_forced_tensor_is_still_computed_and_its_readers_see_the_forced_value():
    model = open_model(dense())
    for factor in (2, 4):
        forced = {"w": factor * EYE, "product": np.full((2, 4), factor)}
        results = model.run({model.inputs[0]: X}, ["product", "y", "w"], forced=forced)
        assert np.array_equal(results["product"], factor * X)
        assert (results["y"] == factor).all()
        assert np.array_equal(results["w"], EYE)


def test_a_part_is_a_model_with_the_same_names(tmp_path):
    part = open_model(open_model(dense()).write_part({"product": X}, ["y"], tmp_path / "part"))
    assert (part.inputs, part.size[0]) == (("product",), 1)
    assert np.array_equal(part.run({"product": X}, ["y"])["y"], X.clip(0))


@pytest.mark.parametrize(("dtype", "asymmetric"), [(np.int8, False), (np.int8, True), (np.uint8, False)])
def test_a_hybrid_kernel_rounds_each_row_of_its_input_as_its_encoding_says(dtype, asymmetric):
    model = open_model(dense((-4 * EYE).astype(np.int8).view(dtype), scale=[0.25], asymmetric=asymmetric))
    feeds, encoding = {model.inputs[0]: X}, model.encoding(model.inputs[0])
    assert (encoding.held, encoding.dynamic) == (Held.UNTIL_READ, True)
    step = encoding.read(feeds).spacing(2)
    np.testing.assert_allclose(model.run(feeds, ["product"])["product"], -np.rint(X / step) * step, rtol=1e-5)
    assert np.array_equal(model.encoding("w").read({}).decode(model.static("w").value), -EYE)


def test_four_bit_codes_are_unpacked_and_can_be_forced():
    s = Sketch()
    codes = s.constant("w", np.array([0xF1, 0x78], np.uint8), shape=[2, 2], dtype="int4", scale=[1.0, 0.5])
    model = open_model(s.content([], [s.op("DEQUANTIZE", [codes], s.tensor("y", [2, 2]))]))
    value = model.static("w").value
    assert value.tolist() == [[1, -1], [-8, 7]]
    assert np.array_equal(model.encoding("w").read({}).decode(value), model.run({}, ["y"])["y"])
    assert model.run({}, ["y"], forced={"w": value.T})["y"].tolist() == [[1, -8], [-0.5, 3.5]]
    assert model.operations([], ["y"])[0].role is Role.CONVERT


def test_state_lasts_through_steps_but_not_from_run_to_run():
    s = Sketch()
    x, state = s.tensor("x", [2, 4]), s.tensor("state", [2, 4], isVariable=True)
    operands = [x, s.constant("w", EYE), s.constant("r", EYE), s.constant("b", 0 * EYE[0]), state]
    model = open_model(s.content([x], [s.op("RNN", operands, s.tensor("y", [2, 4]), table("RNNOptions"))]))
    assert model.is_stateful(["x"], ["y"])
    assert [each["y"][0, 0] for each in run_steps(model, [{"x": X}] * 3, ["y"])] == [1, 2, 3]
    assert model.run({"x": X}, ["y"])["y"][0, 0] == 1


def test_a_read_of_a_resource_variable_depends_on_what_was_written_to_it():
    s = Sketch()
    x = s.tensor("x", [2, 4])
    handle = s.op(
        "VAR_HANDLE", [], s.tensor("v", [], "resource"), table("VarHandleOptions", container="", sharedName="v")
    )
    s.op("ASSIGN_VARIABLE", [handle, s.op("NEG", [x], s.tensor("written", [2, 4]))], None)
    read = s.op("READ_VARIABLE", [handle], s.tensor("read", [2, 4]))
    model = open_model(s.content([x], [s.op("ABS", [read], s.tensor("y", [2, 4]))]))
    assert [each.inputs for each in model.operations(["x"], ["y"])] == [("x",), ("written",), ("read",)]
    assert np.array_equal(model.run({"written": X}, ["read"])["read"], X)
    assert model.is_stateful(["x"], ["y"])


def test_a_flex_op_is_unsupported_unless_it_is_left_out():
    model = open_model(dense(last="CUSTOM", custom="FlexErf"))
    with pytest.raises(UnsupportedError, match=r"FlexErf.*builtin ops only"):
        model.problems(model.inputs, ["y"])
    assert model.problems(model.inputs, ["product"]) == []
    assert np.array_equal(model.run({model.inputs[0]: X}, ["product"])["product"], X)


def test_a_model_that_the_runtime_refuses_has_problems():
    s = Sketch()
    x = s.tensor("x", [2, 4])
    model = open_model(s.content([x], [s.op("ADD", [x, s.constant("c", X[0, :3])], s.tensor("y", [2, 4]))]))
    assert "broadcast" in model.problems(["x"], ["y"])[0]
    with pytest.raises(InvalidModelError):
        model.run({"x": X}, ["y"])


def test_a_file_on_which_the_runtime_aborts_has_problems(tmp_path):
    s = Sketch()
    x = s.tensor("x", [2, 4], "uint8", scale=[1.0])
    y = s.op("ADD", [x, x], s.tensor("y", [2, 4], "uint8", scale=[1e-9]), table("AddOptions"))
    (tmp_path / "model.tflite").write_bytes(s.content([x], [y]))
    model = open_model(tmp_path / "model.tflite")
    assert "crashes" in model.problems(["x"], ["y"])[0]
    with pytest.raises(InvalidModelError, match="crashes"):
        model.run({"x": X}, ["y"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: dense()[:150], "truncated or damaged"),
        (lambda: dense(EYE[0], shape=[4, 4]), "'w' needs 64 bytes but holds 16"),
        (lambda: dense(shape=[2**20, 2**20]), "past the limit"),
        (lambda: Sketch().content([], [3]), "a tensor that does not exist"),
    ],
)
def test_a_damaged_file_is_refused_before_the_runtime_sees_it(content, message):
    with pytest.raises(GraphcheckError, match=message):
        open_model(content())


def test_a_branch_that_writes_a_variable_runs_even_if_its_result_is_not_fetched():
    x = bodies.X
    arms = {"body": traced(lambda x: apply("remember", x + 1), x), "otherwise": traced(lambda x: x * 0.5, x)}
    outputs = {"y": recall(x) + x, "unread": apply("branch", bodies.mean_above(0), x, **arms, kind="then_branch")}
    model = bodies.program_as_model("tflite", Program({"x": x}, outputs))
    calls = run_steps(model, [{"x": np.ones((8, 16), np.float32)}] * 2, ["y"])
    assert [each["y"][0, 0] for each in calls] == [1, 3]
