"""The original Graph Transform Tool, in TensorFlow 1: python transform_graph.py IN OUT INPUT OUTPUT TRANSFORM ..."""

import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.tools.graph_transforms import TransformGraph


def main(source, target, fed, fetched, *transforms):
    graph = tf.GraphDef.FromString(Path(source).read_bytes())
    Path(target).write_bytes(TransformGraph(graph, [fed], [fetched], list(transforms)).SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
