"""Holding the measured accuracy against what the user demands."""

from collections.abc import Iterator, Mapping

from graphcheck.verify.options import Budget
from graphcheck.verify.result import Accuracy


def _demands(budget: Budget) -> Iterator[tuple[str, str, float]]:
    """Each with the field of `Accuracy` that it limits, and its name."""
    for field, name, limit in (
        ("error", "error", budget.max_error),
        ("snr_db", "signal-to-noise ratio in dB", budget.min_snr_db),
        ("cosine", "cosine similarity", budget.min_cosine),
        ("top1", "top-1 agreement", budget.min_top1),
        ("top5", "top-5 agreement", budget.min_top5),
    ):
        if limit is not None:
            yield field, name, limit


def over_budget(accuracies: Mapping[str, Accuracy | None], budget: Budget) -> Iterator[str]:
    for output, accuracy in accuracies.items():
        for field, name, limit in _demands(budget):
            value = getattr(accuracy, field, None)
            if value is not None and field == "error" and value > limit:
                yield f"the error of {output!r} is {value:.3g}, above the budget of {limit:g}"
            elif value is not None and field != "error" and value < limit:
                yield f"the {name} of {output!r} is {value:.6g}, below the budget of {limit:g}"


def unmeasured(accuracies: Mapping[str, Accuracy | None], budget: Budget) -> tuple[list[str], list[str]]:
    """Why a budget was not measured, and notes of the outputs that a measured one does not apply to."""
    doubts, notes = [], []
    for field, name, _ in _demands(budget):
        lacking = [output for output, each in accuracies.items() if getattr(each, field, None) is None]
        listed, least = ", ".join(map(repr, lacking)), "six" if field == "top5" else "two"
        if blank := [output for output in lacking if accuracies[output] is None]:
            why = "BEFORE gave no finite number for it, or its size changed"
            doubts.append(f"the budget could not be measured on {blank[0]!r}: {why}; mend the data or leave it out")
        elif lacking == list(accuracies):
            doubts.append(
                f"the budget on {name} does not apply to {listed}, which lacks {least} classes; use --max-error"
            )
        elif lacking:
            notes.append(f"the budget on {name} does not apply to {listed}")
    return doubts, notes
