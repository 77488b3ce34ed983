"""Write the small SavedModels in tests/formats/saved_models/, each with the outputs that TensorFlow gives for it."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

TARGET = Path(__file__).resolve().parent.parent / "tests/formats/saved_models"
FEEDS = {"x": np.array([[1, -2, 0.5]], np.float32), "words": np.array(["cat", "emu", "ant"])}
v1 = tf.compat.v1


def ramp(*shape: int) -> np.ndarray:
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def vocabulary() -> tf.lookup.TextFileInitializer:
    return tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)


def session_model(folder: Path, *, as_text: bool) -> None:
    """Reference variables, one of them in slices on two shards, a loop, a vocabulary and a leftover optimizer."""
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        v1.disable_control_flow_v2()
        x, words = v1.placeholder(tf.float32, (None, 3), "x"), v1.placeholder(tf.string, (None,), "words")
        with tf.device("/cpu:1"):
            weights = v1.Variable(ramp(3, 3), name="weights", use_resource=False)
        halves = v1.fixed_size_partitioner(2)
        sliced = v1.get_variable(
            "sliced", initializer=tf.constant(ramp(200, 3)), partitioner=halves, use_resource=False
        )
        table = v1.Variable(ramp(4, 3), name="table", use_resource=True)
        v1.Variable(["one", "", "three"], name="labels", use_resource=False)
        ids = v1.lookup.StaticHashTable(vocabulary(), 3).lookup(words)
        _, looped = v1.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, h @ weights + tf.gather(table, i)), (0, x))
        y = tf.add(looped, tf.gather(tf.convert_to_tensor(sliced), ids * 60), name="y")
        if not as_text:
            v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(weights))
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"predict": v1.saved_model.predict_signature_def({"x": x, "words": words}, {"y": y})},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
            strip_default_attrs=True,
        )
        builder.save(as_text)
        session.run(v1.tables_initializer())
        np.save(folder / "expected.npy", session.run(y, {x: FEEDS["x"], words: FEEDS["words"]}))
        v1.enable_control_flow_v2()


class FunctionModel(tf.Module):
    """Resource variables that are passed into a loop, a branch and a call, and three kinds of table."""

    def __init__(self) -> None:
        self.weights, self.table, self.count = tf.Variable(ramp(3, 3)), tf.Variable(ramp(4, 3)), tf.Variable(5)
        self.from_file = tf.lookup.StaticHashTable(vocabulary(), 3)
        self.from_constants = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["emu"], [2.0]), 1.0)
        self.from_checkpoint = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        self.from_checkpoint.insert(["ant"], [7.0])

    @tf.function(input_signature=[tf.TensorSpec((None, 3), name="x"), tf.TensorSpec((None,), tf.string, "words")])
    def predict(self, x, words):
        _, h = tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h @ self.weights)), (0, x))
        h = tf.cond(x[0, 0] > 0, lambda: h + self.table[0], lambda: h @ self.weights)
        factors = self.from_constants.lookup(words) + self.from_checkpoint.lookup(words)
        return h + tf.gather(self.table, self.from_file.lookup(words)) * factors[:, None]

    @tf.function(input_signature=[])
    def tick(self):
        return self.count.assign_add(1)


def function_model(folder: Path) -> None:
    model = FunctionModel()
    tf.saved_model.save(model, str(folder), {"serving_default": model.predict, "tick": model.tick})
    np.save(folder / "expected.npy", model.predict(**FEEDS).numpy())
    (folder / "fingerprint.pb").unlink(missing_ok=True)


if __name__ == "__main__":
    shutil.rmtree(TARGET, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("words.txt").write_bytes(b"ant\r\nbee\r\ncat\r\n")
        session_model(TARGET / "session", as_text=False)
        session_model(TARGET / "session_text", as_text=True)
        function_model(TARGET / "functions")
