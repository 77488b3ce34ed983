"""ONNX models in ONNX's text syntax, and the verdict on two models of any format."""

import numpy as np
import onnx

from graphcheck.engines.loading import open_model
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from tests.verify.nets import normal

_HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1, "com.microsoft" : 1]>'
ROWS = "(float[8,16] x) => (float[8,16] y)"
WEIGHTS = normal(16, 16, scale=0.25)
"""They keep the size of what they multiply."""


def written(ends, nodes, functions="", **constants):
    """A Python float among the constants is a float32. `zero` is the zero point that `rounded` reads."""
    model = onnx.parser.parse_model(f"{_HEADER} model {ends} {{ {nodes} }} {functions}")
    if "zero" in nodes:
        constants.setdefault("zero", np.int8(0))
    for name, value in constants.items():
        array = np.asarray(value, np.float32 if type(value) is float else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def rounded(source, result):
    """The nodes that put `source` on a grid of 8-bit codes, which are the constant `step` apart."""
    return f"""
        {result}_codes = QuantizeLinear({source}, step, zero)
        {result} = DequantizeLinear({result}_codes, step, zero)
    """


def stored(weights):
    """The constants `codes` and `scale` of weights in 8 bits."""
    scale = float(np.abs(weights).max()) / 127
    return {"codes": np.rint(weights / scale).astype(np.int8), "scale": scale}


def judged(before, after, *, samples=8, sensitivity=False, **options):
    """By default on as few samples as a large model gets, which is quicker."""
    options = Options(samples=samples, **options)
    return compare_models(open_model(before), open_model(after), options, sensitivity=sensitivity)


def assert_equivalent(result):
    """And its figures must not say otherwise."""
    assert result.verdict == "equivalent", result.reason
    assert max(each.ratio for each in result.outputs) <= 1, result.outputs


def assert_different(result, saying="", *, at=None):
    """`at` is the tensor of BEFORE that is blamed, without the names of the bodies that it is in."""
    assert result.verdict == "different", result.reason
    assert saying in result.reason, result.reason
    if at:
        assert result.divergence.before.tensor.split(" > ")[-1] == at, result.divergence.before


def assert_inconclusive(result, saying):
    assert result.verdict == "inconclusive", result.reason
    assert saying in result.reason, result.reason
