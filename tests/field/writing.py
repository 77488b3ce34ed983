"""Arrays, and ONNX models that differ only in the middle."""

import re

import numpy as np
import onnx


def noise(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def fixed(*shape, seed=0):
    return noise(np.random.default_rng([seed, *shape]), *shape)


def weights(*shape, seed=0):
    """Of a matrix product, or of a convolution with its output channels first. They keep the size of their input."""
    fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return fixed(*shape, seed=seed + 100) / np.float32(np.sqrt(fan_in))


def _tensor(name, value):
    array = np.asarray(value)
    if array.dtype.kind == "U":
        array = array.astype(object)
    return onnx.numpy_helper.from_array(array.astype(np.float32) if array.dtype == np.float64 else array, name)


def onnx_files(ends, *, before, faulty, twin, first="", last="", **constants):
    """BEFORE, the faulty AFTER and the twin, each between the nodes `first` and `last`, with the constants it reads."""

    def file(middle):
        nodes = f"{first}\n{middle}\n{last}"
        opsets = '"" : 21' + ', "ai.onnx.ml" : 3' * ("ai.onnx.ml" in nodes)
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> model {ends} {{ {nodes} }}")
        words = set(re.findall(r"\w+", re.sub(r"<[^{>]*>", "", nodes)))
        model.graph.initializer.extend(_tensor(name, value) for name, value in constants.items() if name in words)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    return file(before), file(faulty), file(twin)
