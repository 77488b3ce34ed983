"""Attention scores that are quantized together with their mask."""

from types import SimpleNamespace

import numpy as np
import pytest
from onnxruntime.quantization import quantize_static

import graphcheck
from tests.verify.written import assert_different, written


def attention(mask, sharpness):
    rng = np.random.default_rng(0)
    query, value, out = (rng.normal(0, 0.25, (16, 16)).astype(np.float32) for _ in range(3))
    nodes = """
        queries = MatMul(x, query)
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(queries, keys)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        values = MatMul(x, value)
        mixed = MatMul(shares, values)
        y = MatMul(mixed, out)
    """
    causal = np.triu(np.full((8, 8), mask, np.float32), 1)
    ends = "(float[4,8,16] x) => (float[4,8,16] y)"
    return written(ends, nodes, query=query * np.float32(sharpness), value=value, out=out, mask=causal)


def compared(mask, folder, *, sharpness=0.25, calibrated_at=1.0):
    data = np.random.default_rng(1).normal(size=(16, 4, 8, 16)).astype(np.float32)
    batches = ({"x": each * np.float32(calibrated_at)} for each in data[:8])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantize_static(attention(mask, sharpness), folder / "int8.onnx", reader)
    return graphcheck.compare(attention(mask, sharpness), folder / "int8.onnx", data={"x": data.reshape(-1, 8, 16)})


@pytest.mark.parametrize("mask", [-1e4, np.finfo(np.float32).min])
def test_the_mask_is_blamed_and_not_a_slight_clipping(mask, tmp_path):
    assert_different(compared(mask, tmp_path), "reaches down to a mask", at="masked")


def test_clipping_keeps_the_blame_where_the_lost_scores_matter_little(tmp_path):
    assert_different(compared(-1e4, tmp_path, sharpness=1e-3, calibrated_at=0.25), "cuts off")
