"""Fetching, forcing and shifting the tensors inside bodies."""

import numpy as np
import pytest

from graphcheck.engines.layout import Layout
from tests.pairs.form import apply, recall, traced
from tests.verify.bodies import TRIPS, X, as_model, inside

LOOPS = pytest.mark.parametrize(
    ("format", "kind"),
    [
        ("onnx", "counted_loop"),
        ("onnx", "while_loop"),
        ("tflite", "while_loop"),
        ("graphdef", "while_loop"),
        ("graphdef", "v1_loop"),
    ],
)
BRANCHES = pytest.mark.parametrize(
    ("format", "kind"), [("onnx", "branch"), ("tflite", "branch"), ("graphdef", "branch"), ("graphdef", "v1_branch")]
)
FORMATS = pytest.mark.parametrize("format", ["onnx", "tflite", "graphdef"])


def layer(x):
    return apply("relu", x) * 2


def laid_out(format, y, calls=0):
    """With the name of the one Relu's result."""
    model = as_model(format, y)
    layout = Layout(model, [model.find("x")], [model.find("y")], calls=calls)
    (relu,) = (each for each in layout.operations if each.op.lower() == "relu")
    return layout, relu.outputs[0]


def filled(values):
    """A tensor of the input's shape for each value."""
    return np.multiply.outer(values, np.ones(X.shape)).astype(np.float32)


def assert_gives(layout, x, expected, **changes):
    got = layout.run({"x": filled(x)}, list(expected), **changes)
    assert got.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(got[name], filled(values), strict=True)


@LOOPS
def test_a_tensor_in_a_loop_has_a_value_for_each_turn(format, kind):
    layout, relu = laid_out(format, inside(kind, layer))
    assert relu in layout.stacked
    assert_gives(layout, 1, {relu: [1, 2, 4], "y": 8})


@LOOPS
def test_a_forced_tensor_is_still_computed_and_the_next_turn_sees_the_forced_value(format, kind):
    layout, relu = laid_out(format, inside(kind, layer))
    assert_gives(layout, 1, {relu: [1, 20, 40], "y": 60}, forced={relu: filled([10, 20, 30])})
    assert_gives(layout, 1, {"y": 8})


@LOOPS
def test_turns_beyond_the_forced_ones_run_free(format, kind):
    layout, relu = laid_out(format, inside(kind, layer))
    assert_gives(layout, 1, {relu: [1, 20, 40], "y": 80}, forced={relu: filled([10])})


@LOOPS
def test_shifts_add_up_over_the_turns(format, kind):
    layout, relu = laid_out(format, inside(kind, layer))
    assert_gives(layout, 1, {relu: [1, 4, 12], "y": 30}, shifted={relu: filled([1, 2, 3])})


@BRANCHES
def test_a_tensor_in_a_branch_can_be_forced_and_shifted(format, kind):
    layout, relu = laid_out(format, inside(kind, layer))
    assert_gives(layout, 1, {relu: 1, "y": 10}, forced={relu: filled(5)})
    assert_gives(layout, 1, {relu: 1, "y": 12}, shifted={relu: filled(5)})


@BRANCHES
def test_a_branch_that_is_not_taken_has_no_values_and_forcing_it_changes_nothing(format, kind):
    layout, relu = laid_out(format, inside(kind, layer))
    got = layout.run({"x": filled(-4)}, [relu, "y"], forced={relu: filled(5)})
    assert got.keys() == {"y"}
    np.testing.assert_array_equal(got["y"], filled(-2))


@pytest.mark.parametrize("format", ["onnx", "graphdef"])
def test_a_tensor_in_a_function_can_be_forced(format):
    layout, relu = laid_out(format, inside("function", layer))
    assert_gives(layout, 1, {relu: 1, "y": 10}, forced={relu: filled(5)})


@FORMATS
def test_the_turns_of_nested_loops_are_stacked_in_the_order_that_they_ran(format):
    def twice(x):
        return apply("loop", x, body=traced(layer, x), trips=2, kind="while_loop")

    layout, relu = laid_out(format, inside("while_loop", twice))
    assert_gives(layout, 1, {relu: 2 ** np.arange(2 * TRIPS), "y": 4**TRIPS})


@FORMATS
def test_what_is_forced_outside_a_loop_reaches_its_body(format):
    layout, relu = laid_out(format, inside("while_loop", layer))
    assert_gives(layout, 1, {relu: [3, 6, 12], "y": 24}, forced={"x": filled(3)})


@pytest.mark.parametrize("format", ["tflite", "graphdef"])
def test_consecutive_calls_are_stacked_like_turns_and_each_run_starts_afresh(format):
    layout, relu = laid_out(format, apply("remember", recall(X) + layer(X)), calls=3)
    assert_gives(layout, [1, 2, 3], {"y": [2, 26, 32]}, shifted={relu: filled([0, 10, 0])})
    assert_gives(layout, [1, 2, 3], {relu: [1, 2, 3], "y": [2, 6, 12]})
