"""What each transform leaves of its patterns."""

import pytest

from tests.passes.rewrites import on_pattern

LAYER = {"Conv2D", "DepthwiseConv2dNative"}


@pytest.mark.parametrize(
    ("pass_name", "pattern_name", "allowed"),
    [
        ("fold_constants", "constant_factor", {"Mul"}),
        ("fold_constants", "size_of_an_input", {"Mul"}),
        ("fold_constants", "constants_on_branches", {"Sum", "Greater", "Switch", "Identity", "Merge"}),
        ("strip_unused_nodes", "leftover", {"MatMul", "Relu", "Tanh"}),
        ("remove_nodes", "identity_between", {"Tanh"}),
        ("fold_batch_norms", "scaled_convolution", LAYER),
        ("fold_batch_norms", "scaled_matmul", {"MatMul"}),
        ("fold_old_batch_norms", "normalized_convolution", {*LAYER, "BiasAdd"}),
        ("fold_old_batch_norms", "globally_normalized", {*LAYER, "BiasAdd"}),
        ("fold_old_batch_norms", "normalized_concatenation", {*LAYER, "ConcatV2", "BiasAdd"}),
        ("fold_old_batch_norms", "normalized_blocks", {*LAYER, "BatchToSpaceND", "BiasAdd"}),
        ("flatten_atrous_conv", "atrous", {*LAYER, "Split", "Pad"}),
        ("fuse_pad_and_conv", "mirrored_convolution", {"FusedPadConv2D"}),
        ("fuse_resize_and_conv", "resized_convolution", {"FusedResizeAndPadConv2D"}),
        ("fuse_resize_pad_and_conv", "resized_mirrored_convolution", {"FusedResizeAndPadConv2D"}),
        ("rename_op", "other_activation", {"MatMul", "Relu6"}),
        ("backport_concatv2", "concatenated", {"Concat"}),
        (
            "backport_tensor_array_v3",
            "rows_of_an_array",
            {"TensorArrayV2", "Identity", "TensorArrayScatterV2", "TensorArrayReadV2"},
        ),
        ("inline_partitionedcall", "nested_calls", {"Mul", "Tanh", "Identity", "IdentityN"}),
        ("sparsify_gather", "sparse_table", {"HashTable", "InitializeTable", "LookupTableFind", "ExpandDims", "NoOp"}),
    ],
)
def test_ops_that_are_left(pass_name, pattern_name, allowed):
    left = {op for seed in range(12) for op in on_pattern(pass_name, pattern_name, seed).graph.compute_ops()}
    assert left == allowed
