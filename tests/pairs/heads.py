"""What turns scores into outputs. Each output comes with its kind, which says how its error is measured."""

import numpy as np

from tests.pairs.form import apply, const
from tests.pairs.layers import sigmoid, softmax

REAL, PIXELS, CHOICE, POSITIONS, AT_POSITIONS = "real", "pixels", "choice", "positions", "at_positions"


def _tempered(side, scores, level):
    excess = side.wrong("temperature")
    return (scores - level) * (1 + 2 * excess) if excess else scores


def _best(side, scores, op="argmax", opposite="argmin"):
    rewritten = side.rewrites()
    if side.wrong("reversed_order"):
        op, opposite = opposite, op
    return apply(opposite, scores * -1) if rewritten else apply(op, scores)


def _numbered(side, ids, count, starts):
    start = side.random.choice(starts) + bool(side.wrong("ids_off_by_one"))
    if side.random.random() < 0.5:
        return apply("lookup", const(np.arange(count) + start, ids.dtype), ids)
    return ids + start if start else ids


def _fires(side, scores, level):
    margin = side.random.choice([0, 0.5, 1]) + 2 * side.wrong("moved_threshold")
    squashed, rewritten = side.random.random() < 0.5, side.rewrites()
    if squashed and not level and not rewritten:
        return apply("greater", apply("sigmoid", scores), 1 / (1 + np.exp(-margin)))
    return apply("greater", scores, level + margin)


def _pixels(side, scores):
    middle = 128 + 60 * side.wrong("wrong_offset")
    levels = (scores + middle / 40) * 40 if side.rewrites() else scores * 40 + middle
    return apply("cast", apply("round", apply("minimum", apply("maximum", levels, 0), 255)), to=np.uint8)


def outputs_of(side, scores, level):
    """A list of (value, kind). `level` is where the scores are centred."""
    match side.recipe.head:
        case "values":
            unit = side.random.choice([1, 1, 1e-4, 300])
            return [(scores if unit == 1 else scores * unit, REAL)]
        case "softmax":
            return [(softmax(_tempered(side, scores, level), side.rewrites()), REAL)]
        case "sigmoid":
            return [(sigmoid(_tempered(side, scores, level), side.rewrites()), REAL)]
        case "argmax":
            return [(_best(side, scores), CHOICE)]
        case "argmin":
            return [(_best(side, scores, "argmin", "argmax"), CHOICE)]
        case "ids":
            return [(_numbered(side, _best(side, scores), scores.width, [1, 1000, 70000, 2**40]), CHOICE)]
        case "threshold":
            return [(_fires(side, scores, level), CHOICE)]
        case "top_k":
            ids = apply("top_ids", scores, k=side.random.choice([2, 3]))
            return [(_numbered(side, ids, scores.width, [0, 1, 50000]), CHOICE)]
        case "pixels":
            return [(_pixels(side, scores), PIXELS)]
        case "list":
            positions = apply("positions", _fires(side, scores, level))
            kept = [(apply("at_positions", scores, positions), AT_POSITIONS)] * (side.random.random() < 0.5)
            return [(positions, POSITIONS), *kept]
        case "several":
            return [
                (softmax(_tempered(side, scores, level), side.rewrites()), REAL),
                (_numbered(side, _best(side, scores), scores.width, [0, 1000]), CHOICE),
                (_fires(side, scores, level), CHOICE),
            ]
