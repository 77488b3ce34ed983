"""What TensorFlow makes of an example."""

import numpy as np

from graphcheck.formats import graphdef


class NoKernel(Exception):
    """TensorFlow cannot run this combination of types on a CPU, so it says nothing of the right answer."""


def _imported(tf, graph):
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(graph)), name="")
    return imported


def _tensors(graph, names):
    return [graph.get_tensor_by_name(name if ":" in name else f"{name}:0") for name in names]


def _unoptimized(tf):
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _plain(value):
    """TensorFlow gives a string scalar as bytes, and quantized tensors as records."""
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    return array.view(array.dtype[0]) if array.dtype.names else array


def outputs(tf, example):
    """The fetched arrays, or the error with which TensorFlow refuses the example."""
    example = example.stand_in or example
    try:
        graph = _imported(tf, example.graph)
        feeds = dict(zip(_tensors(graph, example.feeds), example.feeds.values(), strict=True))
        with tf.compat.v1.Session(graph=graph, config=_unoptimized(tf)) as session:
            return [_plain(value) for value in session.run(_tensors(graph, example.fetches), feeds)]
    except (ValueError, tf.errors.OpError) as error:
        if "No OpKernel was registered" in str(error):
            raise NoKernel from error
        return error


def shapes(tf, graph, fetches):
    try:
        tensors = _tensors(_imported(tf, graph), fetches)
    except ValueError:
        return [None] * len(fetches)
    return [None if tensor.shape.rank is None else tuple(tensor.shape.as_list()) for tensor in tensors]
