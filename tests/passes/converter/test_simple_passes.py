"""What the static, cleanup, constant and movement passes leave behind."""

import numpy as np
import pytest

from graphcheck.errors import InvalidModelError
from graphcheck.fuzz.patterns.branches import conditional
from graphcheck.fuzz.sketch import Sketch, registered_patterns
from graphcheck.ir import Annotation, DType, Quantization, Range
from graphcheck.passes.driver import Step, apply
from graphcheck.passes.registry import PASSES
from tests.passes.rewrites import assert_same_values, on_pattern, transformed


def patterns_of(*modules):
    return [
        (each.pass_name, each.function.__name__)
        for each in registered_patterns()
        if PASSES[each.pass_name].function.__module__.removeprefix("graphcheck.passes.converter.") in modules
    ]


@pytest.fixture
def g():
    return Sketch(lambda count: 0)


@pytest.mark.parametrize(
    ("pass_name", "pattern_name", "ops"),
    [
        ("remove_unused_op", "leftover", "MatMul Relu Tanh"),
        ("remove_tensorflow_identity", "identity", "Neg"),
        ("remove_tensorflow_assert", "assertion", "Tanh"),
        ("remove_trivial_binary_operator", "neutral_operand", "Identity"),
        ("remove_trivial_concatenation", "one_filled_part", "Identity"),
        ("remove_trivial_slice", "whole_slice", "Identity"),
        ("remove_trivial_reshape", "same_shape", "Identity"),
        ("remove_trivial_reshape", "two_reshapes", "Reshape"),
        ("remove_trivial_reshape", "leading_unit_axes", "Add"),
        ("resolve_squeeze_attributes", "squeezed_and_reshaped", "Reshape"),
        ("resolve_constant_shape_or_rank", "shape_or_rank", "Neg"),
        ("resolve_constant_select", "select", "Identity"),
        ("resolve_constant_random_uniform", "random_uniform", "Add"),
        ("resolve_constant_fake_quant", "fake_quant", "SquaredDifference"),
        ("resolve_multiply_by_zero", "times_zero", "AddV2"),
        ("propagate_activation_function_into_constants", "clamped_lookup", "GatherV2 Neg"),
        ("resolve_gather_attributes", "gathered", "GatherV2"),
        ("convert_expand_dims_to_reshape", "expanded", "Reshape"),
        ("convert_squeeze_to_reshape", "squeezed", "Reshape"),
        ("convert_trivial_pack_to_reshape", "packed_alone", "Reshape"),
        ("convert_trivial_tile_to_concat", "tiled_once", "ConcatV2"),
        ("convert_trivial_transpose_to_reshape", "unit_axes_transposed", "Reshape"),
        ("merge_reshape_into_preceding_transpose", "transposed_and_reshaped", "Transpose"),
        ("reorder_reshape_transpose", "reshaped_and_transposed", "Transpose Reshape"),
    ],
)
def test_ops_that_are_left(pass_name, pattern_name, ops):
    for seed in range(6):
        assert on_pattern(pass_name, pattern_name, seed).graph.compute_ops() == ops.split()


@pytest.mark.parametrize(
    ("pass_name", "pattern_name"),
    [
        ("reorder_elementwise_unary", "moved_and_applied"),
        ("move_binary_operator_before_reshape", "reshaped_and_combined"),
    ],
)
def test_two_ops_change_places(pass_name, pattern_name):
    for seed in range(6):
        applied = on_pattern(pass_name, pattern_name, seed)
        assert applied.graph.compute_ops() == applied.before.compute_ops()[::-1]


@pytest.mark.parametrize(("pass_name", "pattern_name"), patterns_of("constants"))
def test_constant_pass_leaves_none_of_its_ops(pass_name, pattern_name):
    for seed in range(6):
        applied = on_pattern(pass_name, pattern_name, seed)
        assert PASSES[pass_name].roots.isdisjoint(applied.graph.compute_ops())
        assert_same_values(applied, seeds=1)


@pytest.mark.parametrize(("pass_name", "pattern_name"), patterns_of("attributes"))
def test_attribute_pass_leaves_only_literals(pass_name, pattern_name):
    for seed in range(6):
        graph = on_pattern(pass_name, pattern_name, seed).graph
        assert len(graph.compute_ops()) == 1
        assert {node["dtype"] for node in graph if node.literal} <= {DType.int32, DType.float32}


@pytest.mark.parametrize(
    ("pass_name", "op", "operands", "attrs", "canonical"),
    [
        ("resolve_reshape_attributes", "Reshape", [[-1, 2]], {}, [[12, 2]]),
        ("resolve_transpose_attributes", "Transpose", [[-1, 0, -2]], {}, [[2, 0, 1]]),
        ("resolve_reduce_attributes", "Sum", [[-1, 0]], {}, [[0, 2]]),
        ("resolve_reduce_attributes", "Mean", [1], {}, [[1]]),
        ("resolve_slice_attributes", "Slice", [[0, 1, 1], [-1, -1, 2]], {}, [[0, 1, 1], [2, 2, 2]]),
        ("resolve_gather_attributes", "GatherV2", [[0], -1], {}, [[0], 2]),
        (
            "resolve_strided_slice_attributes",
            "StridedSlice",
            [[0, 0, 1], [0, 0, 3], [1, 1, 2]],
            {"new_axis_mask": 1, "ellipsis_mask": 2},
            [[0, 0, 0, 1], [0, 0, 0, 3], [1, 1, 1, 2]],
        ),
    ],
)
def test_canonical_operands(g, pass_name, op, operands, attrs, canonical):
    applied = transformed(pass_name, g.build(y=g.op(op, g.operand((2, 3, 4)), *operands, **attrs)))
    result = applied.graph
    assert [result[tensor].literal.array.tolist() for tensor in result["y"].inputs[1:]] == canonical
    assert result["y"].get("ellipsis_mask", 0) == 0
    assert_same_values(applied, seeds=1)


@pytest.mark.parametrize(("fill", "op"), [(0.0, "Pad"), (-0.0, "PadV2")])
def test_only_a_positive_zero_is_the_default_fill(g, fill, op):
    graph = g.build(y=g.PadV2(g.operand((2,)), [[1, 1]], fill))
    assert transformed("resolve_pad_v2_attributes", graph).graph["y"].op == op


def test_empty_inputs_leave_a_concatenation(g):
    x, empty = g.operand((2, 3)), g.weights((2, 0))
    result = transformed("remove_trivial_concatenation_input", g.build(y=g.ConcatV2([empty, x, empty, x], -1))).graph
    assert result["y"].inputs[:-1] == (x, x)


def test_assert_that_might_hold_goes_on_request(g):
    x = g.operand(())
    graph = g.build(y=g.Neg(x, controls=[g.Assert(g.Greater(x, 0.0), [x])]))
    assert transformed("remove_tensorflow_assert(assume_true=true)", graph).graph.compute_ops() == ["Neg"]


def test_integer_division_floors(g):
    assert transformed("ResolveConstantBinaryOperator", g.build(y=g.FloorDiv(-7, 2))).graph["y"].literal.array == -4


def test_fused_activation_is_folded_with_its_op(g):
    graph = g.build(y=g.op("lite.Sub", 1.0, 3.0, activation="RELU"))
    assert transformed("resolve_constant_binary_operator", graph).graph["y"].literal.array == 0


@pytest.mark.parametrize("taken", [False, True])
def test_nested_conditionals_with_constant_predicates_vanish(g, taken):
    def inner(port, pivot):
        return conditional(g, port, g.const(taken, controls=[pivot]), lambda x, _: g.Exp(x), lambda x, _: g.Sin(x))

    graph = g.build(y=conditional(g, g.operand((3,)), g.const(True), inner, lambda x, _: g.Tanh(x)))
    names = ["resolve_tensorflow_switch", "resolve_tensorflow_merge", "remove_tensorflow_identity", "remove_unused_op"]
    applied = apply(Step.of(*map(PASSES.get, names)), graph)
    assert applied.graph.compute_ops() == ["Exp" if taken else "Sin", "Identity"]
    assert_same_values(applied)


def test_types_and_shapes_are_recorded_and_their_checks_can_fail(g):
    graph = g.build(y=g.Greater(g.Sum(g.operand((None, 3)), [1], keep_dims=True), 0.0))
    result = transformed("propagate_array_data_types propagate_fixed_sizes", graph).graph
    assert result.annotations["y"] == Annotation(DType.bool, (None, 1))
    for name in ("propagate_array_data_types", "propagate_fixed_sizes"):
        assert list(PASSES[name].postcondition(result, {"y": np.zeros((5, 1), bool)})) == []
        assert len(list(PASSES[name].postcondition(result, {"y": np.zeros((5, 2))}))) == 1


@pytest.mark.parametrize(
    ("pass_name", "shape", "dtype", "message"),
    [
        ("propagate_fixed_sizes", (4,), DType.float32, "do not broadcast"),
        ("propagate_array_data_types", (3,), DType.int32, "takes float32"),
    ],
)
def test_conflict_is_an_error(g, pass_name, shape, dtype, message):
    with pytest.raises(InvalidModelError, match=message):
        apply(PASSES[pass_name], g.build(y=g.Add(g.operand((3,)), g.operand(shape, dtype))))


def test_moved_constant_keeps_its_range_and_quantization(g):
    note = {"range": Range(0, 2), "quantization": Quantization(0.5, 0, 0, 255)}
    graph = g.build(g.Transpose(g.annotate(g.weights((2, 3), 0, 4, DType.uint8), **note), [1, 0], name="y"))
    assert transformed("resolve_constant_transpose", graph).graph.annotations == {"y": Annotation(**note)}


def test_range_of_joined_constants_is_the_union(g):
    parts = [g.annotate(g.weights((2,), 0, 1), range=each) for each in (Range(-1, 1), Range(0, 3))]
    result = transformed("resolve_constant_concatenation", g.build(y=g.ConcatV2(parts, 0))).graph
    assert result.annotations["y"].range == Range(-1, 3)


def test_rounded_constant_gets_the_range_and_type_of_its_fake_quant(g):
    graph = g.build(y=g.FakeQuantWithMinMaxVars(g.weights((4,)), -1.0, 2.0, num_bits=12, narrow_range=True))
    result = transformed("resolve_constant_fake_quant(propagate_fake_quant_num_bits=true)", graph).graph
    assert result.annotations["y"] == Annotation(range=Range(-1, 2, 12, True), storage=DType.int16)


@pytest.mark.parametrize("shared", [False, True])
def test_range_of_a_removed_identity_moves_to_its_input_unless_others_read_that(g, shared):
    x = g.operand((3,))
    graph = g.build(g.Neg(g.annotate(g.Identity(x), range=Range(0, 1))), *([g.Exp(x)] if shared else []))
    notes = transformed("remove_tensorflow_identity", graph).graph.annotations
    assert notes == ({} if shared else {x: Annotation(range=Range(0, 1))})


def test_range_moves_with_an_op_that_is_moved(g):
    graph = g.build(g.annotate(g.Relu6(g.Reshape(g.operand((4,)), [2, 2])), range=Range(0, 6)))
    result = transformed("reorder_elementwise_unary", graph).graph
    assert [result.annotations[node.name].range for node in result if node.inputs] == [Range(0, 6)] * 2
