"""SavedModels, MetaGraphs and checkpoints."""

import contextlib
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcheck.engines.reference import Interpreter
from graphcheck.errors import GraphcheckError
from graphcheck.formats.checkpoint import read_checkpoint
from graphcheck.formats.loading import detect_format, load_graph
from graphcheck.formats.messages import message_class
from graphcheck.formats.sorted_table import unsnappy
from tests.formats.exports import NAMES, SAVED_MODELS, assert_predicts

INDEX, SHARD = "variables/variables.index", "variables/variables.data-00000-of-00002"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAVED_MODELS / "session", tmp_path / "model")


@contextlib.contextmanager
def editing(folder):
    file = folder / "saved_model.pb"
    message = message_class("SavedModel").FromString(file.read_bytes())
    yield message.meta_graphs
    file.write_bytes(message.SerializeToString())


@pytest.mark.parametrize("name", NAMES)
def test_runs_as_in_tensorflow_given_the_folder_or_the_file(name):
    for path in (SAVED_MODELS / name, *(SAVED_MODELS / name).glob("saved_model.*")):
        assert detect_format(path) == "saved_model"
        assert_predicts(load_graph(path), name)


def test_a_signature_is_chosen_by_name():
    graph = load_graph(SAVED_MODELS / "functions", signature="tick")
    assert graph.inputs == ()
    assert list(Interpreter(graph).run({}, graph.outputs).values()) == [6]


@pytest.mark.parametrize(("name", "hint"), [("tock", "did you mean 'tick'"), ("z", "has 'serving_default', 'tick'")])
def test_an_unknown_signature_is_refused(name, hint):
    with pytest.raises(GraphcheckError, match=hint):
        load_graph(SAVED_MODELS / "functions", signature=name)


def test_loads_without_a_signature(folder):
    with editing(folder) as (meta,):
        del meta.signature_def["predict"]
    assert_predicts(load_graph(folder).but(inputs=("x", "words"), outputs=("y",)), "session")


def test_the_graph_for_serving_is_chosen(folder):
    with editing(folder) as metas:
        metas.add().CopyFrom(metas[0])
        metas[0].meta_info_def.tags[:] = ["train"]
        metas[0].ClearField("graph_def")
    assert_predicts(load_graph(folder), "session")


def test_a_meta_graph_takes_its_values_from_the_checkpoint_beside_it(folder):
    with editing(folder) as (meta,):
        (folder / "variables/variables.meta").write_bytes(meta.SerializeToString())
    shutil.move(folder / "assets", folder / "variables")
    assert_predicts(load_graph(folder / "variables/variables.meta"), "session")


def test_a_checkpoint_joins_slices_across_shards_and_reads_strings():
    checkpoint = read_checkpoint(SAVED_MODELS / "session/variables/variables")
    assert sorted(checkpoint) == ["labels", "sliced", "table", "weights"]
    assert checkpoint["labels"].tolist() == [b"one", b"", b"three"]
    np.testing.assert_allclose(checkpoint["sliced"], np.sin(np.arange(600)).reshape(200, 3), atol=1e-6)


def test_snappy_literals_and_overlapping_copies():
    assert unsnappy(bytes([11, 1 << 2, *b"ab", 1 | 2 << 2, 2, 2 | 2 << 2, 7, 0])) == b"abababab" + b"bab"


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        (INDEX, None, "weights are missing"),
        (INDEX, lambda data: data[:-9], "truncated or damaged"),
        (INDEX, lambda data: data.replace(b"able", b"abel"), "checksum"),
        (INDEX, lambda data: LFS_POINTER, "Git LFS"),
        (INDEX, lambda data: (SAVED_MODELS / "functions" / INDEX).read_bytes(), "belongs to another model"),
        (SHARD, None, "copy the whole checkpoint"),
        (SHARD, lambda data: data[:-9], "ends too early"),
        (SHARD, lambda data: data[:99] + b"abcd" + data[103:], "checksum"),
        (SHARD, lambda data: LFS_POINTER, "Git LFS"),
        ("saved_model.pb", lambda data: data[:999], "truncated or damaged"),
        ("saved_model.pb", lambda data: LFS_POINTER, "saved_model.pb: a Git LFS"),
        ("assets/words.txt", None, "words.txt: cannot be read"),
    ],
)
def test_damage_has_its_cause_named(folder, file, damage, cause):
    if damage:
        (folder / file).write_bytes(damage((folder / file).read_bytes()))
    else:
        (folder / file).unlink()
    with pytest.raises(GraphcheckError, match=cause):
        load_graph(folder)


@pytest.mark.parametrize("how", ["relative", "link"])
def test_an_asset_cannot_lie_outside_the_folder(folder, how):
    outside = shutil.move(folder / "assets/words.txt", folder.parent)
    if how == "link":
        (folder / "assets/words.txt").symlink_to(outside)
    else:
        with editing(folder) as (meta,):
            (packed,) = meta.collection_def["saved_model_assets"].any_list.value
            packed.value = packed.value.replace(b"\x09words.txt", b"\x0f../../words.txt")
    with pytest.raises(GraphcheckError, match="outside the model's folder"):
        load_graph(folder)


@pytest.mark.parametrize(("name", "file"), [("session", INDEX), *((name, "saved_model.pb") for name in NAMES[::2])])
def test_random_damage_raises_only_our_own_error(tmp_path, name, file):
    model = shutil.copytree(SAVED_MODELS / name, tmp_path / "model")
    whole = (model / file).read_bytes()

    @settings(database=None)
    @given(st.integers(0, len(whole) - 1), st.binary(min_size=1, max_size=2))
    def load_damaged(place, noise):
        (model / file).write_bytes(whole[:place] + noise + whole[place + len(noise) :])
        with contextlib.suppress(GraphcheckError):
            assert load_graph(model).nodes

    load_damaged()


def test_every_type_is_read_as_tensorflow_saved_it(tf, tmp_path):
    dtypes = [tf.float16, tf.bfloat16, tf.float64, tf.int8, tf.uint16, tf.int64, tf.bool, tf.complex64]
    # Enough long names for the index to need several blocks.
    tensors = {f"{index:03}{'n' * 2000}": tf.constant(index) for index in range(200)}
    tensors |= {dtype.name: tf.cast(tf.range(6.0)[None], dtype) for dtype in dtypes} | {"empty": tf.zeros((0, 2))}
    prefix, names = str(tmp_path / "saved"), list(tensors)
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=[*tensors.values()]
    )
    checkpoint = read_checkpoint(prefix)
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(checkpoint[name], tensor.numpy(), strict=True)
