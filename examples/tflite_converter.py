"""TensorFlow's TFLite converter as a rewrite to fuzz. It needs TensorFlow and LiteRT.

graphcheck fuzz examples/tflite_converter.py:convert --like cases/pitfalls/l2_norm.pbtxt
graphcheck fuzz --command 'python examples/tflite_converter.py {before} {after} {inputs} {outputs}'
"""

import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

import graphcheck
from graphcheck.formats import graphdef


def convert(graph: graphcheck.Graph) -> bytes:
    graph_def = tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(graph))
    try:
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(graph_def, name="")
        ends = ([imported.get_tensor_by_name(f"{name}:0") for name in names] for names in (graph.inputs, graph.outputs))
        return tf.compat.v1.lite.TFLiteConverter(graph_def, *ends).convert()
    except (ConverterError, ValueError, tf.errors.UnimplementedError) as error:
        raise NotImplementedError(error) from None


if __name__ == "__main__":
    before, after, inputs, outputs = sys.argv[1:]
    Path(after).write_bytes(convert(graphcheck.load(before).but(inputs=inputs.split(","), outputs=outputs.split(","))))
