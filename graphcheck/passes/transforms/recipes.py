"""The customary sequences of transforms, under names of their own."""

from collections.abc import Callable
from dataclasses import replace

from graphcheck.passes.driver import Step
from graphcheck.passes.job import Applied
from graphcheck.passes.pipeline import named_pipeline, parse_pipeline
from graphcheck.passes.transforms import goals


def _main(text: str, shortfall: Callable[[Applied], str]) -> Step:
    (step,) = parse_pipeline(text)
    return replace(step, shortfall=shortfall)


def _folding() -> list[Step]:
    return [
        *parse_pipeline("strip_unused_nodes inline_partitionedcall remove_nodes(op=Identity, op=CheckNumerics)"),
        *parse_pipeline("fold_constants shorten_control_dependencies"),
        _main("fold_batch_norms", goals.scales_left),
        *parse_pipeline("fold_biases"),
        _main("fold_old_batch_norms", goals.batch_norms_left),
        *parse_pipeline("merge_duplicate_nodes remove_unused_functions"),
    ]


@named_pipeline
def deploy() -> list[Step]:
    """Inline calls, drop what inference does not need, and fold constants and batch norms."""
    return [*_folding(), *parse_pipeline("sort_by_execution_order")]


@named_pipeline
def shrink() -> list[Step]:
    """`deploy`, with the weights stored in eight bits."""
    quantizing = _main("quantize_weights", goals.weights_left_in_float)
    return [*_folding(), quantizing, *parse_pipeline("sort_by_execution_order")]


@named_pipeline
def eight_bit() -> list[Step]:
    """`deploy`, with weights and arithmetic in eight bits."""
    return [
        *_folding(),
        *parse_pipeline("quantize_weights"),
        _main("quantize_nodes(precise=true)", goals.arithmetic_left_in_float),
        *parse_pipeline("strip_unused_nodes sort_by_execution_order"),
    ]


@named_pipeline
def calibrated() -> list[Step]:
    """`eight_bit`, with its ranges fixed from the given data."""
    calibrating = _main("calibrate_requantization_ranges", goals.ranges_left_dynamic)
    return [*eight_bit(), calibrating, *parse_pipeline("strip_unused_nodes sort_by_execution_order")]
