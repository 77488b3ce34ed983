"""Each form of data reaches the models whole, in its order and under the right names."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import graphcheck
from graphcheck import GraphcheckError, Verdict
from tests.data.models import WEIGHTS, classifier, difference, onnx_model, rows, sequences, tagger, write_test_set

SAVED = Path(__file__).parent.parent / "formats/saved_models/functions"
A, B = rows(2, 4, seed=1), rows(2, 4, seed=2)


class Eager:
    """Like a tensor of TensorFlow or PyTorch."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


def folder_of(save):
    def write(arrays):
        Path("data").mkdir()
        for at, array in enumerate(arrays):
            save(Path("data"), at * 4, array)
        Path("data/._0.npy").write_text("what macOS leaves")
        Path("data/README.txt").write_text("not data")
        return "data"

    return write


def sample_folder(folder, at, array):
    (folder / str(at)).mkdir()
    np.save(folder / f"{at}/x.npy", array)


def script(arrays):
    np.savez("held.npz", *arrays)
    Path("calibration.py").write_text(
        "import numpy as np\ndef dataset():\n    with np.load('held.npz') as held:\n"
        "        yield from ([each] for each in held.values())\n"
    )
    return "calibration.py:dataset"


FORMS = {
    "list of dicts": lambda arrays: [{"x": each} for each in arrays],
    "generator of dicts": lambda arrays: ({"x:0": each} for each in arrays),
    "list of arrays": list,
    "nested lists": lambda arrays: [each.tolist() for each in arrays],
    "no batch axis": lambda arrays: [each[0] for each in arrays],
    "function of lists": lambda arrays: lambda: ([Eager(each)] for each in arrays),
    "function of dicts": lambda arrays: lambda: ({"x": Eager(each)} for each in arrays),
    "function of signatures": lambda arrays: lambda: (("serve", {"x": each}) for each in arrays),
    "wrapped function": lambda arrays: SimpleNamespace(input_gen=lambda: ([each] for each in arrays)),
    "script": script,
    "npy files": folder_of(lambda folder, at, array: np.save(folder / f"{at}.npy", array)),
    "npz files": folder_of(lambda folder, at, array: np.savez_compressed(folder / f"s{at}.npz", x=array)),
    "big-endian, by column": folder_of(
        lambda folder, at, array: np.save(folder / f"{at}.npy", np.asfortranarray(array.astype(">f8")))
    ),
    "folders of npy files": folder_of(sample_folder),
    "test sets": folder_of(lambda folder, at, array: write_test_set(folder / f"test_data_set_{at}", [array])),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("faulty", [False, True])
def test_the_one_sample_that_shows_a_fault_is_tried(form, faulty):
    result = graphcheck.compare(tagger(), tagger(faulty=faulty), data=FORMS[form](sequences()))
    if faulty:
        assert (result.verdict, result.divergence.sample) == (Verdict.DIFFERENT, "sample 3 (given data)")
    else:
        assert (result.verdict, result.coverage.samples[0]) == (Verdict.EQUIVALENT, "given data (5)")


@pytest.mark.parametrize("form", FORMS)
def test_run_gives_an_output_for_each_sample_in_order(form):
    found = graphcheck.run(tagger(), FORMS[form](sequences()))["y"]
    for got, x in zip(found, sequences(), strict=True):
        np.testing.assert_allclose(got, np.tanh(x @ WEIGHTS), atol=1e-5)


@pytest.mark.parametrize("factor", [1, 1.5])
def test_samples_that_all_differ_in_size_are_conclusive_without_a_proof(factor):
    graph = "(float[1,T,4] x) => (float[1,T,6] y) {h = MatMul(x, w) y = Tanh(h)}"
    after = onnx_model(graph, w=(WEIGHTS * factor).astype(np.float16).astype(np.float32))
    result = graphcheck.compare(onnx_model(graph, w=WEIGHTS), after, data=sequences((1, 9, 4)), atol=0.01)
    assert result.verdict is (Verdict.EQUIVALENT if factor == 1 else Verdict.DIFFERENT)


@pytest.mark.parametrize(("op", "verdict"), [("Identity", Verdict.EQUIVALENT), ("Maximum", Verdict.DIFFERENT)])
def test_state_is_tried_on_unlike_calls_although_no_two_samples_have_one_size(op, verdict):
    def remembering(op):
        """The last input, or the largest so far: one sample, given again and again, shows no difference."""
        g = graphcheck.GraphBuilder()
        now = g.Abs(g.Mean(g.input("x", (1, None, 4)), [0, 1]))
        state = g.VariableV2(shape=(4,), dtype="float32", name="state")
        past = g.AddV2(state, np.float32(0))
        stored = g.Assign(state, g.Maximum(now, past) if op == "Maximum" else g.AddV2(now, g.ZerosLike(past)))
        return g.build(y=g.AddV2(past, stored)).but(variables={"state": np.zeros(4, np.float32)})

    data = sequences(range(1, 31))
    assert graphcheck.compare(remembering("Identity"), remembering(op), data=data).verdict is verdict


@pytest.mark.parametrize("size", ["T", "?"])
@pytest.mark.parametrize(("op", "verdict"), [("Mul", Verdict.EQUIVALENT), ("Add", Verdict.DIFFERENT)])
def test_an_input_that_the_data_lacks_follows_each_sample_in_size(size, op, verdict):
    graph = f"(float[1,{size},4] x, float[1,{size},4] gate) => (float[1,{size},4] y) {{y = %s(x, gate)}}"
    data = [{"x": each} for each in sequences()]
    assert graphcheck.compare(onnx_model(graph % "Mul"), onnx_model(graph % op), data=data).verdict is verdict


@pytest.mark.parametrize("wrap", [np.asarray, Eager, np.ndarray.tolist, np.asfortranarray])
def test_a_bare_array_is_the_only_input(wrap):
    np.testing.assert_array_equal(*(graphcheck.run(classifier(), each)["y"] for each in (wrap(A), {"x": A})))


def test_a_generator_may_fill_one_buffer_again():
    def refilled(buffer):
        for each in (A, B):
            buffer[:] = each
            yield {"a": buffer, "b": 0 * B}

    np.testing.assert_array_equal(graphcheck.run(difference(), refilled(A.copy()))["y"], [A, B])


@pytest.mark.parametrize("wrap", [lambda ids: Eager(np.array(ids)), list])
def test_large_integers_keep_their_value(wrap):
    model = onnx_model("(int64[N] ids) => (int64[N] y) {y = Neg(ids)}")
    assert graphcheck.run(model, {"ids": wrap([2**40 + 1])})["y"].tolist() == [-(2**40) - 1]


def test_text_from_a_generator_keeps_every_byte():
    g, texts = graphcheck.GraphBuilder(), [[b"a\0", b""], ["é", "word"]]
    model = g.build(y=g.Identity(g.input("x", (2,), "string")))
    found = graphcheck.run(model, (np.array(each, object) for each in texts))["y"]
    assert found.tolist() == [[b"a\0", b""], ["é".encode(), b"word"]]


@pytest.mark.parametrize(("inputs", "expected"), [(None, A - B), ("b,a", B - A)])
def test_a_list_goes_by_the_order_of_the_inputs(inputs, expected):
    np.testing.assert_array_equal(graphcheck.run(difference(), [[A, B]], inputs=inputs)["y"], [expected])


def test_shapes_settle_an_order_that_does_not_fit_and_a_note_says_so():
    model = difference((2, 4), (1, 1, 4))
    data = [[B[None, :1], A]]
    np.testing.assert_array_equal(graphcheck.run(model, data)["y"], [A - B[None, :1]])
    assert "took the data's arrays for 'b', 'a', in that order" in " ".join(
        graphcheck.compare(model, model, data=data).notes
    )


def test_files_that_are_named_after_inputs_are_one_sample():
    np.save("a.npy", A), np.save("b.npy", B)
    np.testing.assert_array_equal(graphcheck.run(difference(), ".")["y"], A - B)


def test_numbered_files_are_samples_even_if_the_tensors_are_numbered():
    np.save("0.npy", A), np.save("1.npy", B)
    model = onnx_model('(float[2,4] "0") => (float[2,4] "1") {"1" = Neg("0")}')
    np.testing.assert_array_equal(graphcheck.run(model, ".")["1"], [-A, -B])


@pytest.mark.parametrize(("arrays", "names"), [((A, B), ()), ((B, A), ("b", "a")), ((A, B), ("old", "older"))])
@pytest.mark.parametrize(("factor", "error"), [(1, "0.0e+00"), (2, "5.0e-01")])
def test_a_test_set_goes_by_name_or_else_position_and_its_outputs_are_expected(arrays, names, factor, error):
    model = onnx_model("(float[2,4] a, float[2,4] b) => (float[2,4] y) {y = Sub(a, b)}")
    for at in range(2):
        write_test_set(
            Path(f"zoo/test_data_set_{at}"), [(at + 1) * x for x in arrays], [factor * (at + 1) * (A - B)], names
        )
    onnx.save(model, "zoo/model.onnx")
    for data in ("zoo", "zoo/test_data_set_1"):
        result = graphcheck.compare("zoo/model.onnx", model, data=data)
        assert result.equivalent
        assert f"against which BEFORE errs by {error}" in " ".join(result.notes)


def test_the_keys_of_a_saved_models_signature_are_names():
    words, x = np.array(["a", "b"]), rows(2, 3)
    expected = graphcheck.run(SAVED, {"serving_default_x": x, "serving_default_words": words})
    found = graphcheck.run(SAVED, {"x": x, "words": words}, outputs="output_0")
    np.testing.assert_array_equal(found["output_0"], expected["StatefulPartitionedCall"])
    stated = {"shapes": {"x": (2, 3), "words": (2,)}, "ranges": {"x": (0, 5)}, "outputs": "output_0"}
    result = graphcheck.compare(SAVED, "deploy", **stated)
    assert result.equivalent
    assert result.inputs["serving_default_x"].startswith("float32[2,3], values from 0 to 5")


def test_only_the_samples_for_the_chosen_signature_are_used():
    ours = [("serving_default", {"x": rows(n, 3), "words": np.array(["a"] * n)}) for n in (2, 3)]
    result = graphcheck.compare(SAVED, "deploy", data=[("tick", {"other": A}), *ours])
    assert (result.verdict, result.coverage.samples[0]) == (Verdict.EQUIVALENT, "given data (2)")
    assert "the data for the signature 'tick' was not used; --signature chooses it" in result.notes
    with pytest.raises(GraphcheckError, match="is called by 'tick'; give --signature"):
        graphcheck.run(SAVED, ours, signature="tick")


@pytest.mark.parametrize(("keys", "expected"), [(("left", "right"), A - B), (("b", "a"), B - A)])
def test_the_keys_of_a_tflite_signature_are_names(keys, expected):
    pytest.importorskip("ai_edge_litert")
    from tests.tflite_sketch import Sketch, table

    s = Sketch()
    a, b, y = (s.tensor(name, [2, 4]) for name in ("arg0:0", "arg1:0", "result:0"))
    s.op("SUB", [a, b], y)
    ends = zip((*sorted(keys), "y"), (a, b, y), strict=True)
    *inputs, output = (table("TensorMap", name=key, tensorIndex=tensor) for key, tensor in ends)
    model = s.content([a, b], [y], [table("SignatureDef", inputs=inputs, outputs=[output], signatureKey="subtract")])
    found = graphcheck.run(model, lambda: [("subtract", dict(zip(keys, (A, B), strict=True)))], outputs="y")
    np.testing.assert_array_equal(found["y"], [expected])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "holds no samples"),
        (iter([]), "can be read only once"),
        (lambda: None, "is a NoneType; give a path"),
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (({"a": A, "b": B / n} for n in (1, None)), "item 1 of the data raised TypeError"),
        (A, r"one array with no name, but the graph has 2 inputs \('a', 'b'\)"),
        ([{"a": A, "b": B}, {"a": A}], "item 1 of the data lacks 'b'"),
        ([{"a": A, "b": B}, {"a": A, "bb": B}], "item 1 of the data: the graph has no input 'bb'; did you mean 'b'"),
        ([{"a": A, "b": B}, {"a": A, "b": B[:, :3]}], r"item 1 of the data: 'b' has the shape \[2,3\]"),
        ([{"a": A, "b": None}], "item 0 of the data: 'b' holds a NoneType"),
        ({"a": [[1, 2], [3]]}, "'a' cannot be made an array"),
        ([{0: A}], "has the key 0"),
        ([{}], "item 0 of the data is empty"),
        ([[A, B, A]], "has only 'a', 'b'; leave the others out"),
        ([({"a": A, "b": B}, 3)], "give the dict alone, and labels with --labels"),
        ([("one", {"a": A}), ("two", {"a": A})], "signature 'one', 'two', but the graph names none"),
        (3, "data must be a path"),
        (".", "holds no .npy, .npz or input_0.pb files"),
        ("missing.py:dataset", "missing.py: cannot be read"),
        ("calibration.py", "name the function"),
    ],
)
def test_bad_data_is_named_in_one_line(data, message):
    with pytest.raises(GraphcheckError, match=message) as caught:
        graphcheck.compare(difference(), difference(), data=data)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("1.npy", lambda path: np.save(path, np.array([{}], object)), r"1\.npy holds pickled objects"),
        ("1.npy", lambda path: path.write_bytes(b"\x93NUMPY"), r"1\.npy: not an \.npz or \.npy file"),
        ("1.npy", lambda path: np.save(path, rows(2, 3)), r"1\.npy: 'x' has the shape \[2,3\]"),
        ("input_0.pb", lambda path: path.write_text("text"), r"input_0\.pb: not an ONNX tensor"),
        ("more", lambda path: write_test_set(path, [A]), "both in files, such as 0.npy, and in folders"),
        ("more", lambda path: write_test_set(path / "deeper", [A]), "two folders down, in more/deeper"),
    ],
)
def test_a_bad_file_in_a_folder_is_named(name, write, message):
    np.save("0.npy", A)
    write(Path(name))
    with pytest.raises(GraphcheckError, match=message):
        graphcheck.run(classifier(), ".")


def test_a_generator_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setenv("GRAPHCHECK_MAX_DATA_ITEMS", "50")
    with pytest.raises(GraphcheckError, match=r"may never end.*GRAPHCHECK_MAX_DATA_ITEMS"):
        graphcheck.run(classifier(), iter(lambda: {"x": A}, None))
