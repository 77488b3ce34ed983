"""Non-max suppression. A box is two opposite corners, [y1, x1, y2, x2]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcheck import effort
from graphcheck.ir import Array, Computed, Shape
from graphcheck.ops.operands import at_least_single, dims_of_rank, known_int, outline, scalar_of
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_size

Overlap = Callable[[int, Array], Array]
"""How much one box overlaps each of some others, all given by index."""

_WORK_OF_AN_OVERLAP = 16


def _intersection_over_union(boxes: Array) -> Overlap:
    boxes = at_least_single(boxes)
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, axes = (high - low).prod(1), list(zip(low.T.copy(), high.T.copy(), strict=True))

    def overlap(one: int, others: Array) -> Array:
        height, width = (
            np.maximum(np.minimum(end[one], end[others]) - np.maximum(start[one], start[others]), 0)
            for start, end in axes
        )
        shared = height * width
        return np.where(shared > 0, shared / (areas[one] + areas[others] - shared), 0)

    return overlap


def _select(
    scores: Array, overlap: Overlap, most: int, threshold: float, least_score: float, sigma: float = 0
) -> tuple[Array, Array]:
    """Takes the best box, then drops those that overlap it or, with a `sigma`, lowers their scores; and repeats."""
    require(most >= 0 and sigma >= 0, "max_output_size and soft_nms_sigma must not be negative")
    left = np.flatnonzero(scores > least_score)
    scores, chosen = scores.copy(), list[int]()
    while left.size and len(chosen) < most:
        effort.spend(left.size * _WORK_OF_AN_OVERLAP)
        chosen.append(int(left[scores[left].argmax()]))
        left = left[left != chosen[-1]]
        overlaps = overlap(chosen[-1], left)
        if sigma:
            scores[left] *= np.exp(-0.5 / sigma * overlaps * overlaps)
        left = left[scores[left] > least_score if sigma else ~(overlaps > threshold)]
    return np.array(chosen, np.int32), scores[chosen]


def _selection_shapes(
    boxes: Static, scores: Static, most: Static, *others: Static, pad_to_max_output_size: bool = False
) -> list[Shape]:
    """Of the indices, their scores and their count."""
    count, corners = dims_of_rank(boxes, 2, "the boxes")
    merge_size(corners, 4)
    merge_size(count, dims_of_rank(scores, 1, "the scores")[0])
    size = known_int(most) if pad_to_max_output_size else None
    return [(size,), (size,), ()]


def _suppress(boxes: Array, scores: Array, *settings: Any, pad: bool = False) -> list[Array]:
    """`settings` are max_output_size, then as many of iou_threshold, score_threshold and sigma as the op has."""
    _selection_shapes(outline(boxes), outline(scores), Static())
    most, threshold, *rest = (scalar_of(np.asarray(each), "each size and threshold") for each in settings)
    require(0 <= threshold <= 1, "iou_threshold must be in [0, 1]")
    chosen = _select(scores, _intersection_over_union(boxes), most, threshold, *(rest or [-np.inf]))
    count = len(chosen[0])
    return [*(np.pad(each, (0, most - count if pad else 0)) for each in chosen), np.array(count, np.int32)]


def _indices_shape(*inputs: Static) -> Shape:
    return _selection_shapes(*inputs)[0]


def _indices_and_count_shapes(*inputs: Static, pad_to_max_output_size: bool) -> list[Shape]:
    return _selection_shapes(*inputs, pad_to_max_output_size=pad_to_max_output_size)[::2]


@op("NonMaxSuppression", shape=_indices_shape)
def non_max_suppression(boxes: Array, scores: Array, most: Array, *, iou_threshold: float) -> Array:
    return _suppress(boxes, scores, most, iou_threshold)[0]


@op("NonMaxSuppressionV2", "NonMaxSuppressionV3", shape=_indices_shape)
def non_max_suppression_v3(*inputs: Array) -> Array:
    return _suppress(*inputs)[0]


@op("NonMaxSuppressionV4", shape=_indices_and_count_shapes, traits={GROWS})
def non_max_suppression_v4(*inputs: Array, pad_to_max_output_size: bool) -> list[Array]:
    return _suppress(*inputs, pad=pad_to_max_output_size)[::2]


@op("NonMaxSuppressionV5", shape=_selection_shapes, traits={GROWS})
def non_max_suppression_v5(*inputs: Array, pad_to_max_output_size: bool) -> list[Array]:
    return _suppress(*inputs, pad=pad_to_max_output_size)


@op("NonMaxSuppressionWithOverlaps", shape=lambda *inputs: (None,))
def non_max_suppression_with_overlaps(overlaps: Array, scores: Array, *settings: Array) -> Array:
    require(scores.ndim == 1 and overlaps.shape == scores.shape * 2, "the overlaps must be square, a row to a score")
    numbers = [scalar_of(each, "each size and threshold") for each in settings]
    return _select(scores, lambda one, others: overlaps[others, one], *numbers)[0]


def _detections_shapes(
    boxes: Static, scores: Static, per_class: Static, total: Static, *thresholds: Static, pad_per_class: bool
) -> list[Shape]:
    batch, count, box_classes, corners = dims_of_rank(boxes, 4, "the boxes")
    score_batch, score_count, classes = dims_of_rank(scores, 3, "the scores")
    batch, _, _ = merge_size(batch, score_batch), merge_size(count, score_count), merge_size(corners, 4)
    classes = classes if box_classes == 1 or box_classes is None else merge_size(classes, box_classes)
    most, size = known_int(per_class), known_int(total)
    require(all(each is None or each > 0 for each in (most, size)), "both output sizes must be positive")
    if pad_per_class:
        size = None if size is None or most is None or classes is None else min(size, most * classes)
    return [(batch, size, 4), (batch, size), (batch, size), (batch,)]


@op("CombinedNonMaxSuppression", shape=_detections_shapes, traits={GROWS})
def combined_non_max_suppression(
    boxes: Array, scores: Array, *settings: Array, pad_per_class: bool, clip_boxes: bool
) -> list[Computed]:
    """Suppresses within each class, then keeps each image's best boxes, their scores, classes and count."""
    shapes = _detections_shapes(*map(outline, (boxes, scores, *settings)), pad_per_class=pad_per_class)
    kept_boxes, kept_scores, kept_classes, counts = (
        np.zeros([size or 0 for size in shape or ()], boxes.dtype) for shape in shapes
    )
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    for image in range(len(scores)):
        found = [
            (box, label)
            for label in range(scores.shape[2])
            for box in _suppress(boxes[image, :, label], scores[image, :, label], settings[0], *settings[2:])[0]
        ]
        box, label = np.array(found, np.intp).reshape(-1, 2).T
        best = np.argsort(-scores[image, box, label], kind="stable")[: kept_scores.shape[1]]
        counts[image], into, taken = len(best), (image, slice(len(best))), (image, box[best], label[best])
        kept_boxes[into], kept_scores[into], kept_classes[into] = boxes[taken], scores[taken], label[best]
    return [kept_boxes.clip(0, 1) if clip_boxes else kept_boxes, kept_scores, kept_classes, counts.astype(np.int32)]
