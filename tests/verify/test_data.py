import numpy as np
import pytest

from graphcheck.errors import GraphcheckError, LimitError
from graphcheck.ir import GraphBuilder
from graphcheck.verify.interface.supplied import Supplied
from graphcheck.verify.options import Options
from graphcheck.workflows.data_sources import load_data
from tests.verify.interfaces import as_file, model_of, weights


def split_samples(model, data):
    return list(Supplied(model, Options(data=data)).samples())


def two_inputs():
    g = GraphBuilder()
    return as_file(g, y=g.Mul(g.input("x", (2, 3)), g.input("gain", ())))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_keeps_tensor_names_and_text(tmp_path, save):
    save(tmp_path / "in.npz", **{"scope/x:1": weights(2, 3), "words": np.array(["a", "é"])})
    [record] = load_data(tmp_path / "in.npz").records
    np.testing.assert_array_equal(record.arrays["scope/x:1"].read(1, 5), weights(2, 3).ravel()[1:5])
    assert record.arrays["words"].read(0, 2).tolist() == ["a", "é"]


@pytest.mark.parametrize(("save", "name"), [(np.save, "in.npy"), (np.savez, "in.npz")])
def test_an_unnamed_array_is_the_only_input(tmp_path, save, name):
    save(tmp_path / name, weights(2, 8))
    assert [list(sample) for sample in split_samples(model_of(), load_data(tmp_path / name))] == [["x"]]
    with pytest.raises(GraphcheckError, match=r"has 2 inputs \('x', 'gain'\)"):
        split_samples(two_inputs(), load_data(tmp_path / name))


def test_pickles_are_not_read(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([{}], object))
    with pytest.raises(GraphcheckError, match="'x' holds pickled objects"):
        load_data(tmp_path / "in.npz")


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize("kept", [0, 5, 9, 60, 200])
def test_a_truncated_file_is_named(tmp_path, save, kept):
    path = tmp_path / "in"
    with path.open("wb") as file:
        save(file, weights(9, 9))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(GraphcheckError, match=r"in: not an \.npz or \.npy file"):
        load_data(path)


def test_an_empty_archive_and_a_large_array_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "none.npz")
    with pytest.raises(GraphcheckError, match="holds no arrays"):
        load_data(tmp_path / "none.npz")
    np.savez_compressed(tmp_path / "large.npz", x=np.zeros(1000))
    for variable in ("GRAPHCHECK_MAX_TENSOR_BYTES", "GRAPHCHECK_MAX_COPIED_BYTES"):
        monkeypatch.setenv(variable, "100")
        with pytest.raises(LimitError, match=variable):
            split_samples(model_of(shape=(None,)), load_data(tmp_path / "large.npz"))


@pytest.mark.parametrize(
    ("declared", "given", "shapes"),
    [
        ((2, 8), (2, 8), [(2, 8)]),
        ((2, 8), (3, 2, 8), [(2, 8)] * 3),
        ((None, 8), (5, 8), [(5, 8)]),
        (None, (3, 2, 8), [(3, 2, 8)]),
        ((1, 8), (3, 8), [(1, 8)] * 3),
        ((2, 8), (6, 8), [(2, 8)] * 3),
        ((1, 8), (2, 2, 8), [(1, 8)] * 4),
        ((), (3,), [()] * 3),
        ((None, 2, 8), (2, 8), [(1, 2, 8)]),
    ],
)
def test_arrays_split_into_samples(declared, given, shapes):
    found = split_samples(model_of(shape=declared), {"x:0": weights(*given)})
    assert [sample["x"].shape for sample in found] == shapes
    np.testing.assert_array_equal(np.ravel([sample["x"] for sample in found]), weights(*given).ravel())


def test_a_single_value_goes_with_every_sample():
    found = split_samples(two_inputs(), {"x": weights(4, 2, 3), "gain": np.array(2.0)})
    assert [sample["gain"] for sample in found] == [2] * 4


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [("float32", [0.5], [0.5]), ("int32", [7], [7]), ("uint8", [255.0], [255]), ("string", ["é"], ["é".encode()])],
)
def test_data_takes_the_inputs_type(dtype, given, expected):
    model = model_of(lambda g, x: g.Identity(x), (1,), dtype)
    [sample] = split_samples(model, {"x": np.array(given)})
    assert (sample["x"].dtype, sample["x"].tolist()) == (model.static("x").dtype.numpy, expected)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (model_of(), {"x": weights(3, 8)}, r"'x' has the shape \[3,8\], but the input takes \[2,8\]"),
        (model_of(name="image"), {"imgae": weights(2, 8)}, "no input 'imgae'; did you mean 'image'"),
        (model_of(), {"x": weights(2, 8), "x:0": weights(2, 8)}, "twice"),
        (model_of(), {"x": np.full((2, 8), "a")}, "holds text"),
        (model_of(lambda g, x: g.Neg(x), (1,), "int32"), {"x": np.array([0.5])}, "int32, cannot hold"),
        (model_of(lambda g, x: g.Neg(x), (1,), "int32"), {"x": np.array([2**40])}, "int32, cannot hold"),
        (two_inputs(), {"x": weights(4, 2, 3), "gain": weights(3)}, "4 for 'x', 3 for 'gain'"),
    ],
)
def test_data_that_does_not_fit_is_explained(model, data, message):
    with pytest.raises(GraphcheckError, match=message):
        split_samples(model, data)
