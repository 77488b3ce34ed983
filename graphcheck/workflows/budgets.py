"""Holding a budget against a pipeline's end result, whose steps have each been shown to hold."""

from dataclasses import replace

from graphcheck.engines.model import Model
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.outputs.budgets import for_model, unmeasured
from graphcheck.verify.result import Result

_ANY_ERROR = 1e30


def measured_end_to_end(before: Model, after: Model, options: Options) -> tuple[Result, list[str], list[str]]:
    """Also why the budget was not measured, and notes of the outputs that it does not apply to."""
    whole = measured = compare_models(before, after, options)
    if options.budget == Budget():
        return whole, [], []
    # Steps that each hold can add up to a difference, at which a comparison stops and leaves samples unmeasured.
    if whole.evidence:
        measured = compare_models(before, after, replace(options, atol=_ANY_ERROR))
    if measured.evidence or not measured.accuracy:
        return replace(whole, over_budget=()), [f"the budget could not be measured: {measured.reason}"], []
    found = dict.fromkeys(options.outputs) | {each.output: each for each in measured.accuracy}
    return replace(whole, accuracy=measured.accuracy, over_budget=measured.over_budget), *unmeasured(
        found, for_model(options.budget, before, found)
    )
