"""The dense classifier of `outliers` in Keras, and TFLite's own tools to quantize it. It needs TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import numpy_helper

from graphcheck.ir import Array


def save_as_keras(model: onnx.ModelProto, folder: Path) -> Path:
    """With a softmax behind it, as a SavedModel."""
    stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    last = inputs = tf.keras.Input(stored["w0"].shape[1:], name="x")
    for node in (each for each in model.graph.node if each.op_type == "Gemm"):
        weights, bias = (stored[name] for name in node.input[1:])
        layer = tf.keras.layers.Dense(len(bias), "softmax" if node.name == "head" else "relu", name=node.name)
        last = layer(last)
        layer.set_weights([weights.T, bias])
    tf.keras.Model(inputs, last).export(str(folder), verbose=False)
    return folder


def converted(saved: Path, target: Path, inputs: Array | None = None, kept: Sequence[str] = ()) -> Path:
    """In float unless there are `inputs` to calibrate on. The debugger makes the one with layers `kept` in float."""
    converter: Any = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    if inputs is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in inputs)
    if kept:
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=list(kept))
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_dataset=converter.representative_dataset, debug_options=options
        )
        target.write_bytes(debugger.get_nondebug_quantized_model())
    else:
        target.write_bytes(converter.convert())
    return target


def run(path: Path, inputs: Array) -> Array:
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runner = Interpreter(str(path), experimental_op_resolver_type=plain).get_signature_runner()
    return np.asarray(next(iter(runner(x=inputs).values())))
