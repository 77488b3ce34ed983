"""Holding the measured accuracy against what the user demands."""

from collections.abc import Collection, Iterator, Mapping

from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.verify.interface.ends import quoted, resolve
from graphcheck.verify.options import Budget, ProjectLimit
from graphcheck.verify.result import Accuracy


def for_model(budget: Budget, model: Model, outputs: Collection[str]) -> Budget:
    """With the model's own names for the outputs that it limits."""

    def own(name: str) -> str:
        if (tensor := resolve(model, name, "output")) not in outputs:
            raise GraphcheckError(f"a budget is given for {name!r}, but the outputs are {quoted(outputs)}")
        return tensor

    return budget.renamed(own)


def _demands(budget: Budget, outputs: Collection[str]) -> Iterator[tuple[str, str, Mapping[str, float]]]:
    """Each with the field of `Accuracy` that it limits, its name, and the limit of each output that has one."""
    for field, name, limit in (
        ("error", "error", budget.max_error),
        ("snr_db", "signal-to-noise ratio in dB", budget.min_snr_db),
        ("cosine", "cosine similarity", budget.min_cosine),
        ("top1", "top-1 agreement", budget.min_top1),
        ("top5", "top-5 agreement", budget.min_top5),
    ):
        if limit is not None:
            yield field, name, limit if isinstance(limit, Mapping) else dict.fromkeys(outputs, limit)


def over_budget(accuracies: Mapping[str, Accuracy | None], budget: Budget) -> Iterator[str]:
    for output, accuracy in accuracies.items():
        for field, name, limits in (each for each in _demands(budget, [output]) if output in each[2]):
            value, limit = getattr(accuracy, field, None), limits[output]
            if value is not None and field == "error" and value > limit:
                yield f"the error of {output!r} is {value:.3g}, above the budget of {limit:g}"
            elif value is not None and field != "error" and value < limit:
                yield f"the {name} of {output!r} is {value:.6g}, below the budget of {limit:g}"


def unmeasured(accuracies: Mapping[str, Accuracy | None], budget: Budget) -> tuple[list[str], list[str]]:
    """Why a budget was not measured, and notes of the outputs that a measured one does not apply to."""
    doubts, notes = [], []
    for field, name, limits in _demands(budget, accuracies):
        lacking = [output for output in limits if getattr(accuracies.get(output), field, None) is None]
        listed, least = ", ".join(map(repr, lacking)), "six" if field == "top5" else "two"
        is_demanded = not isinstance(getattr(budget, f"min_{field}", None), ProjectLimit)
        if blank := [output for output in lacking if accuracies.get(output) is None]:
            why = "BEFORE gave no finite number for it, or its size changed"
            doubts.append(f"the budget could not be measured on {blank[0]!r}: {why}; mend the data or leave it out")
        elif is_demanded and (lacking == list(limits) or (lacking and limits.keys() != accuracies.keys())):
            doubts.append(
                f"the budget on {name} does not apply to {listed}, which lacks {least} classes; use --max-error"
            )
        elif lacking:
            notes.append(f"the budget on {name} does not apply to {listed}")
    return doubts, notes
