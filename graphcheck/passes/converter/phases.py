"""The order in which the converter's passes run. Each phase is a set that runs until none of its passes fires."""

from dataclasses import replace

from graphcheck.passes.driver import Step
from graphcheck.passes.pipeline import named_pipeline, parse_pipeline
from graphcheck.passes.transforms.goals import layers_left_unlowered

# A FakeQuant on weights is left for the pass that keeps its range.
_FOLD = "fold_constants(exclude_op=FakeQuantWithMinMaxArgs, exclude_op=FakeQuantWithMinMaxVars)"
_PREPARE = """
    resolve_tensorflow_switch resolve_tensorflow_merge remove_tensorflow_identity remove_tensorflow_assert
    resolve_fake_quant_args_from_vars remove_trivial_fake_quant resolve_constant_fake_quant
"""
_IDENTIFY = """
    identify_dilated_conv identify_l2_normalization identify_l2_pool identify_relu1 identify_prelu
    unpartition_embedding_lookup identify_gelu
"""
_GENERAL = """
    convert_expand_dims_to_reshape convert_squeeze_to_reshape convert_trivial_addn_to_add
    convert_trivial_pack_to_reshape convert_trivial_tile_to_concat convert_trivial_transpose_to_reshape
    remove_tensorflow_identity remove_trivial_binary_operator remove_trivial_concatenation
    remove_trivial_concatenation_input remove_trivial_slice remove_trivial_reshape resolve_squeeze_attributes
    resolve_reorder_axes convert_reorder_axes resolve_tensorflow_matmul unroll_batch_matmul drop_im2col_arrays
    fuse_binary_into_preceding_affine fuse_binary_into_following_affine fuse_broadcast_into_following_binary
    merge_reshape_into_preceding_transpose reorder_reshape_transpose reorder_elementwise_unary
    move_binary_operator_before_reshape resolve_batch_normalization propagate_activation_function_into_constants
    resolve_constant_binary_operator resolve_constant_unary_operator resolve_constant_concatenation
    resolve_constant_pack resolve_constant_reshape resolve_constant_transpose resolve_constant_slice
    resolve_constant_strided_slice resolve_constant_gather resolve_constant_tile resolve_constant_fill
    resolve_constant_range resolve_constant_shape_or_rank resolve_constant_select
    resolve_tensorflow_concat resolve_reshape_attributes resolve_transpose_attributes resolve_reduce_attributes
    resolve_slice_attributes resolve_strided_slice_attributes resolve_gather_attributes resolve_pad_attributes
    resolve_pad_v2_attributes resolve_space_to_batch_nd_attributes resolve_batch_to_space_nd_attributes
    expand_for_tflite
"""
_KERAS_FORMS = "identify_hard_swish simplify_centred_variance"
_KERAS_CLUTTER = """
    remove_trivial_transpose remove_trivial_mean resolve_reshape_target convert_batch_matmul_to_dense
    move_binary_operator_before_split move_bias_into_summand fuse_pad_into_same_padding
"""
_FINISH = "fuse_activation_functions convert_pure_conv_to_depthwise ensure_bias_vectors"
_GROUP = """
    group_bidirectional_sequence_lstm group_bidirectional_sequence_rnn
    group_dynamic_bidirectional_sequence_lstm group_dynamic_bidirectional_sequence_rnn
"""
_MOST_UNROLLED_INT8_STEPS = 100
_CELLS = "identify_lstm_cell split_lstm_cell_inputs"


def phase(name: str, passes: str) -> Step:
    return Step.of(*(each for step in parse_pipeline(passes) for each in step.invocations), name=name)


@named_pipeline
def lite() -> list[Step]:
    """The float conversion to TFLite's ops."""
    return _lite()


def _lite(*, without: str = "", fuse_loops: str = "fuse_lstm_loops") -> list[Step]:
    steps = [
        *parse_pipeline(f"inline_partitionedcall remove_unused_op resolve_svdf_cluster {_FOLD}"),
        phase("lite: loops", f"{fuse_loops} unroll_loops"),
        phase("lite: prepare", _PREPARE),
        *parse_pipeline(_FOLD),
        # Patterns are recognised before the general set rearranges their parts.
        phase("lite: identify", _IDENTIFY),
        phase("lite: Keras layers", _KERAS_FORMS),
        replace(phase("lite: lower and simplify", f"{_KERAS_CLUTTER} {_GENERAL}"), shortfall=layers_left_unlowered),
        phase("lite: LSTM cells", _CELLS),
        phase("lite: fuse activations", _FINISH),
        phase("lite: group directions", _GROUP),
    ]
    left_out = without.split()
    kept = [(step, tuple(each for each in step.invocations if each.pass_.name not in left_out)) for step in steps]
    return [replace(step, invocations=invocations) for step, invocations in kept if invocations]


def lite_for_uint8() -> list[Step]:
    """A cell's separate ops quantize on any ranges. One scale for each tensor is too coarse for attention's weights."""
    return _lite(without=f"{_CELLS} {_KERAS_FORMS} {_KERAS_CLUTTER}")


def lite_for_int8(*, recurrent_ops: bool, fuse_lstms: bool = False) -> list[Step]:
    """A batch of products has an int8 kernel of its own, and so has a product where a quotient has none."""
    recurrent = "" if recurrent_ops else f"fuse_lstm_loops resolve_svdf_cluster {_GROUP}"
    # XNNPACK runs an unrolled int8 LSTM many times faster than LiteRT's kernel runs the fused one.
    fuse_loops = "fuse_lstm_loops" if fuse_lstms else f"fuse_lstm_loops(min_steps={_MOST_UNROLLED_INT8_STEPS + 1})"
    steps = _lite(without=f"{_CELLS} unroll_batch_matmul {recurrent}", fuse_loops=fuse_loops)
    return [*steps, *parse_pipeline("convert_division_to_product merge_duplicate_nodes")]


def ranges_from_fake_quants() -> list[Step]:
    return parse_pipeline(
        "propagate_fake_quant_num_bits read_array_minmax_and_narrow_range_from_fake_quant drop_fake_quant"
    )


def remaining_ranges(default: tuple[float, float] | None) -> list[Step]:
    """Defaults come last, so that they replace no range that follows from another."""
    defaults = f"propagate_default_min_max(min={default[0]}, max={default[1]})" if default else ""
    return parse_pipeline(f"hardcode_min_max {defaults}")


def integer_kernels(*, integer_interface: bool) -> list[Step]:
    first, last = ("make_initial_dequantize_operator", "remove_final_dequantize_op") if integer_interface else ("", "")
    return [
        *parse_pipeline(first),
        phase("quantize", "quantize quantize_sequence_lstm"),
        phase("lite: simplify", "remove_trivial_quantized_activation_func remove_trivial_quantized_min_max"),
        *parse_pipeline(f"{last} shuffle_fc_weights"),
    ]
