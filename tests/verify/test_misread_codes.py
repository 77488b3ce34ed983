import numpy as np
import pytest
from onnx import numpy_helper

from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from tests.verify.interfaces import onnx_model, weights


def residual(gain=None):
    """With a `gain`, the branch is quantized, and decoded with that many times its scale."""
    arrays = {"w": weights(64, 64) / 8, "step": 0.04, "read": 0.04 * (gain or 1)}
    constants = [numpy_helper.from_array(np.float32(value), name) for name, value in arrays.items()]
    constants.append(numpy_helper.from_array(np.int8(0), "zero"))
    branch = [("MatMul", ["x", "w"], "branch")]
    if gain:
        branch = [
            ("MatMul", ["x", "w"], "a"),
            ("QuantizeLinear", ["a", "step", "zero"], "b"),
            ("DequantizeLinear", ["b", "read", "zero"], "c"),
        ]
    return onnx_model([*branch, ("Add", [branch[-1][2], "x"], "y")], {"x": [8, 64]}, {"y": [8, 64]}, constants)


@pytest.mark.parametrize("gain", [0.95, 1.05])
def test_codes_that_are_decoded_with_another_scale_are_blamed_before_a_sum_dilutes_them(gain):
    assert compare_models(residual(), residual(gain), Options()).divergence.before.name == "branch"


def test_the_same_scale_passes():
    assert compare_models(residual(), residual(1), Options()).equivalent
