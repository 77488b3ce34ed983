"""The customary sequences of transforms, under names of their own."""

from graphcheck.passes.driver import Step
from graphcheck.passes.pipeline import named_pipeline, parse_pipeline

_FOLD = (
    "strip_unused_nodes remove_nodes(op=Identity, op=CheckNumerics) fold_constants "
    "fold_batch_norms fold_old_batch_norms merge_duplicate_nodes"
)


@named_pipeline
def deploy() -> list[Step]:
    """Drop what inference does not need, and fold constants and batch norms."""
    return parse_pipeline(f"{_FOLD} sort_by_execution_order")


@named_pipeline
def shrink() -> list[Step]:
    """`deploy`, with the weights stored in eight bits."""
    return parse_pipeline(f"{_FOLD} quantize_weights sort_by_execution_order")


@named_pipeline
def eight_bit() -> list[Step]:
    """`deploy`, with weights and arithmetic in eight bits."""
    return parse_pipeline(f"{_FOLD} quantize_weights quantize_nodes strip_unused_nodes sort_by_execution_order")
