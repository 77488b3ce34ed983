import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Held, Role
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.ir import DType
from graphcheck.ir.dtypes import BFLOAT16
from tests.verify.written import written

X = np.array([[1, -2], [3, 4]], np.float32)


def proto(text, **constants):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "own": 1]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


def dense():
    text = """(float[N, 2] x, float[2, 2] w) => (float[N, 2] y) {
        two = Constant<value_float = 2.0>()
        product = MatMul(x, w)
        positive = Relu(product)
        y = Mul(positive, two)
    }"""
    return proto(text, w=np.eye(2, dtype=np.float32))


def test_constants_are_neither_inputs_nor_operations():
    model = open_model(dense())
    assert (model.inputs, model.outputs) == (("x",), ("y",))
    assert [each.op for each in model.operations(["x"], ["y"])] == ["MatMul", "Relu", "Mul"]
    assert model.static("two").value == 2
    assert (model.static("product").dtype, model.static("product").shape) == (DType.float32, (None, 2))
    assert (model.find("y:0"), model.find("z")) == ("y", None)


def test_any_tensor_can_be_fed_and_fetched():
    results = open_model(dense()).run({"product": X}, ["positive", "product", "w"])
    assert results["positive"].tolist() == [[1, 0], [3, 4]]
    assert results["product"] is X
    assert results["w"].tolist() == [[1, 0], [0, 1]]


def test_a_forced_tensor_is_still_computed_and_its_readers_see_the_forced_value():
    model = open_model(dense())
    for factor in (3, 5):
        forced = {"w": factor * np.eye(2), "product": np.full((2, 2), factor)}
        results = model.run({"x": X}, ["product", "y"], forced=forced)
        assert np.array_equal(results["product"], factor * X)
        assert (results["y"] == 2 * factor).all()


def test_a_part_is_a_valid_model_with_the_same_names(tmp_path):
    path = open_model(dense()).write_part({"product": X}, ["positive"], tmp_path / "part")
    onnx.checker.check_model(path)
    assert open_model(path).run({"product": X}, ["positive"])["positive"].min() == 0


def test_an_optimised_model_gives_the_same():
    model = open_model(dense()).optimized("all")
    assert model.run({"x": X}, ["y", "product"])["y"].tolist() == [[2, 0], [6, 8]]


def test_what_a_subgraph_captures_is_an_input_and_can_be_forced():
    text = """(bool c, float[2, 2] x) => (float[2, 2] y) {
        n = Neg(x)
        y = If(c) <then_branch = a () => (float[2, 2] t) { t = Relu(n) },
                   else_branch = b () => (float[2, 2] e) { e = Abs(x) }>
    }"""
    model = open_model(proto(text))
    assert set(model.operations(model.inputs, ["y"])[-1].inputs) == {"c", "n", "x"}
    assert (model.run({"c": np.array(True), "x": X}, ["y"], forced={"n": np.full((2, 2), 7)})["y"] == 7).all()


def test_bfloat16_is_computed_and_fetched():
    text = """(float[2, 2] x) => (float[2, 2] y) {
        half = Cast<to = 16>(x)
        square = MatMul(half, half)
        y = Cast<to = 1>(square)
    }"""
    model = open_model(proto(text))
    assert model.problems(["x"], ["y"]) == []
    results = model.run({"x": X * 1.01}, ["square", "y"])
    assert results["square"].dtype == BFLOAT16
    assert np.array_equal(results["square"].astype(np.float32), results["y"])
    assert model.run({"half": X.astype(BFLOAT16)}, ["y"])["y"].tolist() == (X @ X).tolist()


def test_random_numbers_follow_the_seed():
    model = open_model(proto("(float[2, 2] x) => (float[2, 2] y) { y = RandomUniformLike(x) }"))
    first, again, other = (model.run({"x": X}, ["y"], seed=seed)["y"].tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert model.operations(["x"], ["y"])[0].role is Role.RANDOM


@pytest.mark.parametrize(
    ("node", "role"),
    [
        ("Softmax(x)", Role.SOFTMAX),
        ("Softmax<axis = 0>(x)", Role.OTHER),
        ("Cast<to = 1>(x)", Role.CONVERT),
        ("Clip(x)", Role.COMPARE),
        ("Transpose(x)", Role.MOVE),
    ],
)
def test_roles(node, role):
    model = open_model(proto(f"(float[2, 2] x) => (float[2, 2] y) {{ y = {node} }}"))
    assert model.operations(["x"], ["y"])[0].role is role


@pytest.mark.parametrize("body", ["y = Relu(missing)", "y = NoSuchOp(x)", "a = Add(x, y) y = Relu(a)"])
def test_a_model_that_the_runtime_refuses_has_problems(body, capfd):
    model = open_model(proto(f"(float[2] x) => (float[2] y) {{ {body} }}"))
    assert len(model.problems(["x"], ["y"])) == 1
    with pytest.raises(InvalidModelError):
        model.run({"x": X[0]}, ["y"])
    assert capfd.readouterr().err == ""


def test_a_custom_op_is_unsupported_unless_it_is_left_out():
    model = open_model(proto("(float[2] x) => (float[2] y) { a = Relu(x) y = own.Thing(a) }"))
    with pytest.raises(UnsupportedError, match="Thing"):
        model.problems(["x"], ["y"])
    assert model.problems(["x"], ["a"]) == []
    assert model.run({"x": X[0]}, ["a"])["a"].tolist() == [1, 0]


def with_external_data(folder, location):
    model = dense()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read(tmp_path):
    (tmp_path / "weights").write_bytes(X.tobytes())
    assert np.array_equal(open_model(with_external_data(tmp_path, "weights")).static("w").value, X)


@pytest.mark.parametrize(
    ("location", "message"),
    [("../weights", "outside"), ("link", "outside"), ("{}/weights", "outside"), ("no", "missing")],
)
def test_external_data_must_be_in_the_models_folder(tmp_path, location, message):
    (tmp_path / "weights").write_bytes(X.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(tmp_path / "weights")
    with pytest.raises(GraphcheckError, match=message):
        open_model(with_external_data(folder, location.format(tmp_path)))


@pytest.fixture
def hub_model(tmp_path):
    """As Hugging Face's cache holds it: the files of a snapshot are links into the repository's blobs."""
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1/onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    (tmp_path / "secret").write_bytes(X.tobytes())
    (blobs / "b").write_bytes(X.tobytes())
    (blobs / "escape").symlink_to(tmp_path / "secret")
    links = {
        "model.onnx": "blobs/a",
        "weights": "blobs/b",
        "away": "../secret",
        "detour": "blobs/escape",
        "all": "blobs",
    }
    for name, target in links.items():
        (snapshot / name).symlink_to(f"../../../{target}")

    def write(location):
        with_external_data(blobs, location).rename(blobs / "a")
        return snapshot / "model.onnx"

    return write


@pytest.mark.parametrize("shared", ["", "a", "b", "ab"])
def test_a_model_in_the_hugging_face_cache_loads(hub_model, tmp_path, shared):
    path = hub_model("weights")
    for name in shared:
        blob, stored = tmp_path / "models--a--b/blobs" / name, tmp_path / "blobs" / (2 * name) / name
        stored.parent.mkdir(parents=True)
        (tmp_path / "blobs/.huggingface-shared-blobs").touch()
        blob.rename(stored)
        blob.symlink_to(stored)
    assert np.array_equal(open_model(path).static("w").value, X)


@pytest.mark.parametrize("location", ["away", "detour", "all/b", "../../../blobs/b", "../../../../secret"])
def test_a_model_in_the_cache_reaches_only_the_blobs_that_its_folder_links_to(hub_model, location):
    with pytest.raises(GraphcheckError, match="outside"):
        open_model(hub_model(location))


def test_a_model_that_is_no_link_cannot_follow_one_into_the_cache(hub_model):
    path = hub_model("weights")
    path.resolve().replace(path)
    with pytest.raises(GraphcheckError, match="outside"):
        open_model(path)


def reals(model, tensor, feeds=None):
    encoding = model.encoding(tensor)
    values = model.run(feeds or {}, [tensor, *encoding.needs])
    return encoding.read(values).decode(values[tensor])


CODES = np.arange(-6, 6, dtype=np.int8).reshape(3, 4)
SCALES = np.arange(1, 7, dtype=np.float32)


@pytest.mark.parametrize(
    ("attrs", "scale"),
    [("", SCALES[1]), ("<axis = 0>", SCALES[:3]), ("", SCALES[:4]), ("<block_size = 3>", SCALES.reshape(3, 2))],
    ids=["per tensor", "per row", "per column", "blocked"],
)
@pytest.mark.parametrize("element_type", [TensorProto.INT8, TensorProto.INT4])
def test_stored_codes_decode_as_dequantize_does(attrs, scale, element_type):
    model = proto(f"() => (float[3, 4] y) {{ y = DequantizeLinear{attrs}(w, scale, zero) }}", scale=scale)
    for name, codes in {"w": CODES, "zero": np.ones(scale.shape, np.int8)}.items():
        model.graph.initializer.append(helper.make_tensor(name, element_type, codes.shape, codes.ravel().tolist()))
    model = open_model(model)
    assert np.array_equal(reals(model, "w"), model.run({}, ["y"])["y"])
    assert model.encoding("w").read({}).highest == (127 if element_type == TensorProto.INT8 else 7)
    assert not model.run({}, ["y"], forced={"w": np.ones_like(CODES)})["y"].any()


def test_codes_keep_their_encoding_through_moves_in_both_directions():
    text = """(int64[2] at) => (float[4, 2] y) {
        rows = Gather(table, at)
        real = DequantizeLinear(rows, half)
        codes = QuantizeLinear(real, quarter, zero)
        moved = Transpose(codes)
        y = DequantizeLinear(moved, half, zero)
    }"""
    model = open_model(proto(text, table=CODES, half=np.float32(0.5), quarter=np.float32(0.25), zero=np.uint8(99)))
    assert np.array_equal(reals(model, "table"), CODES / 2)
    assert np.array_equal(reals(model, "moved", {"at": np.array([0, 1])}), CODES[:2].T / 2)
    roles = [each.role for each in model.operations(["at"], ["y"])]
    assert roles == [Role.LOOKUP, Role.CONVERT, Role.CONVERT, Role.MOVE, Role.OTHER]


def test_a_quantized_layer_gives_its_weights_and_bias_their_scales():
    text = """(uint8[1, 4] x) => (float[1, 3] y) {
        codes = com.microsoft.QGemm<transB = 1>(x, half, zero, w, scales, zeros, bias, half, zero)
        y = DequantizeLinear(codes, half, zero)
    }"""
    constants = {"half": np.float32(0.5), "zero": np.uint8(9), "zeros": np.zeros(3, np.int8), "scales": SCALES[:3]}
    model = open_model(proto(text, w=CODES, bias=np.full(3, 4, np.int32), **constants))
    assert np.array_equal(reals(model, "w"), CODES * SCALES[:3, None])
    assert reals(model, "bias").tolist() == [2, 4, 6]
    assert model.static("codes").dtype is DType.uint8


@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_packed_weights_are_shown_and_forced_as_codes(zeros):
    node = f"com.microsoft.MatMulNBits<K = 24, N = 3, bits = 4, block_size = 16>(x, w, scales{zeros})"
    stored = np.random.default_rng(0).integers(256, size=(3, 2, 8), dtype=np.uint8)
    model = open_model(
        proto(f"(float[24, 24] x) => (float[24, 3] y) {{ y = {node} }}", w=stored, scales=SCALES, zeros=stored[:, 0, 0])
    )
    feeds, other = {"x": np.eye(24, dtype=np.float32)}, 15 - model.static("w").value
    assert np.array_equal(model.run(feeds, ["y"])["y"].T, reals(model, "w"))
    assert np.array_equal(
        model.run(feeds, ["y"], forced={"w": other})["y"].T, model.encoding("w").read({}).decode(other)
    )


@pytest.mark.parametrize("forced", [{}, {"w": np.full((64, 16), -128, np.int8)}], ids=["stored", "forced"])
def test_integer_products_do_not_saturate_on_any_processor(forced):
    text = "(uint8[4, 64] x) => (int32[4, 16] y) { y = MatMulInteger(x, w) }"
    model = open_model(proto(text, w=np.full((64, 16), 127, np.int8)))
    sums = model.run({"x": np.full((4, 64), 255, np.uint8)}, ["y"], forced=forced)["y"]
    assert (sums == 64 * 255 * (-128 if forced else 127)).all()


def test_dynamic_quantization():
    text = """(float[2, 3] x) => (float[2, 4] y, float[2, 4] fused) {
        codes, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(codes, w, zero)
        floats = Cast<to = 1>(sums)
        both = Mul(scale, scales)
        y = Mul(floats, both)
        fused = com.microsoft.DynamicQuantizeMatMul(x, w, scales)
    }"""
    model, feeds = open_model(proto(text, w=CODES, scales=SCALES[:4])), {"x": np.sin(SCALES).reshape(2, 3)}
    assert (model.encoding("codes").dynamic, model.encoding("codes").needs) == (True, ("scale", "zero"))
    assert model.encoding("sums") is None
    results = model.run(feeds, ["y", "scale"])
    np.testing.assert_allclose(reals(model, "codes", feeds) @ reals(model, "w"), results["y"], rtol=1e-5)
    assert model.encoding("x").held is Held.UNTIL_READ
    assert model.encoding("x").read(feeds).scale == pytest.approx(results["scale"])


def test_only_our_own_error_comes_out_of_a_damaged_file():
    data, rng, outcomes = dense().SerializeToString(), np.random.default_rng(0), set()
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        try:
            model = open_model(damaged)
            outcomes.add(bool(model.problems(model.inputs, model.outputs)))
            for operation in model.operations(model.inputs, model.outputs):
                for tensor in operation.inputs:
                    model.static(tensor), model.encoding(tensor)
            model.run(dict.fromkeys(model.inputs, X), model.outputs)
        except GraphcheckError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}


def test_a_constant_output_of_a_model_that_is_rebuilt_to_be_run():
    nodes = "h = Cast<to=16>(x)  y = Cast<to=1>(h)  c = Constant<value=float[1] {3}>()"
    model = open_model(written("(float[2] x) => (float[2] y, float[1] c)", nodes))
    assert model.run({"x": np.float32([1, 2])}, ["y"])["y"].tolist() == [1, 2]
