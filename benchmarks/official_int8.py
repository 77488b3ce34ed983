"""Converts to int8 with TensorFlow's converter: python -m benchmarks.official_int8 SAVED_MODEL DATA.npz TARGET.

It is a program of its own because the converter can crash, above all on loops.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter


def convert(saved_model: Path, calibration: Path) -> bytes:
    """Full int8 with float inputs and outputs. It raises unless the result also runs."""
    ((key, inputs),) = np.load(calibration).items()
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ({key: sample[None]} for sample in inputs)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    content = converter.convert()
    Interpreter(model_content=content).get_signature_runner("serving_default")(**{key: inputs[:1]})
    return content


if __name__ == "__main__":
    source, data, target = map(Path, sys.argv[1:])
    target.write_bytes(convert(source, data))
