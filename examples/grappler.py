"""TensorFlow's graph optimiser, Grappler, as a rewrite to fuzz. It needs TensorFlow.

graphcheck fuzz examples/grappler.py:optimize
graphcheck fuzz --command 'python examples/grappler.py {before} {after} {outputs}'
"""

import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

import graphcheck
from graphcheck.formats import graphdef


def optimize(graph: graphcheck.Graph):
    graph_def = tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(graph))
    with tf.Graph().as_default() as imported:
        try:
            tf.import_graph_def(graph_def, name="")
        except (ValueError, tf.errors.UnimplementedError) as error:
            raise NotImplementedError(f"TensorFlow does not load it: {error}") from None
    meta_graph = tf.compat.v1.train.export_meta_graph(graph_def=graph_def, graph=imported)
    meta_graph.collection_def["train_op"].node_list.value.extend(graph.outputs)  # Grappler keeps what is listed here.
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    return tf_optimizer.OptimizeGraph(config, meta_graph)


if __name__ == "__main__":
    before, after, outputs = sys.argv[1:]
    Path(after).write_bytes(optimize(graphcheck.load(before).but(outputs=outputs.split(","))).SerializeToString())
