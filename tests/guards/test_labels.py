"""The labels of the rewrites, measured on ONNX Runtime with its optimizers off and without the checker."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.guards import FAULTY, SOUND, all_sound
from tests.guards.editing import RULES
from tests.guards.witnesses import example, feeds, witness

_INVALID = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
)


def run(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def error(model, rewrite):
    """As a share of the largest expected value. An invalid model, another shape or type, is infinitely far."""
    inputs, untouched = feeds(model), model.SerializeToString()
    expected, rewritten = run(model, inputs), rewrite(model)
    assert model.SerializeToString() == untouched
    assert all(np.isfinite(value).all() for value in expected)
    try:
        pairs = list(zip(expected, run(rewritten, inputs), strict=True))
    except _INVALID:
        return np.inf
    if any(a.shape != b.shape or a.dtype != b.dtype for a, b in pairs):
        return np.inf
    return max(np.abs(a.astype(float) - b).max() / max(1, np.abs(a.astype(float)).max()) for a, b in pairs)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_the_sound_rule_fires_and_does_no_harm(rule):
    model = example(rule)
    rewritten = SOUND[rule.name](model)
    assert rewritten != model
    assert error(model, SOUND[rule.name]) < 1e-5
    assert error(model, all_sound) < 1e-5
    for guard in rule.misses:
        assert FAULTY[f"{rule.name}-{guard}"](model) == rewritten


@pytest.mark.parametrize(
    ("rule", "guard"),
    [pytest.param(rule, guard, id=f"{rule.name}-{guard}") for rule in RULES for guard in rule.misses],
)
def test_only_the_omitted_guard_breaks_the_witness(rule, guard):
    model = witness(rule, guard)
    assert error(model, FAULTY[f"{rule.name}-{guard}"]) > 0.01
    assert SOUND[rule.name](model) == model
    assert error(model, all_sound) < 1e-5
    for other in rule.misses.keys() - {guard}:
        assert FAULTY[f"{rule.name}-{other}"](model) == model
