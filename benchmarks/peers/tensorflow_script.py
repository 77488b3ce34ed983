"""The script that graphcheck replaces: python tensorflow_script.py BEFORE AFTER INPUT OUTPUT SAMPLES"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def open_session(path):
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(path).read_bytes()), name="")
    return tf.compat.v1.Session(graph=graph)


def main(before, after, fed, fetched, samples):
    sessions = open_session(before), open_session(after)
    shape = [size or 1 for size in sessions[0].graph.get_tensor_by_name(fed).shape.as_list()]
    random = np.random.default_rng(0)
    for _ in range(int(samples)):
        feeds = {fed: random.standard_normal(shape, np.float32)}
        expected, actual = (session.run(fetched, feeds) for session in sessions)
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main(*sys.argv[1:])
