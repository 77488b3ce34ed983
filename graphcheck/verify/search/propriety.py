"""Does BEFORE answer an input properly? Where its own answer is an accident, AFTER may give another."""

from collections.abc import Iterable, Iterator

import numpy as np

from graphcheck.engines import landmarks
from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Operation, Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, is_float
from graphcheck.verify.layers.errors import judged_error
from graphcheck.verify.measures import as_numbers, difference, finite, largest, rms, unmasked
from graphcheck.verify.noise.floats import Nudger, noise_in
from graphcheck.verify.policy import POLICY, Precision
from graphcheck.verify.samples.draws import without_seeds
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides, Trial

EXACT_IN_FLOATS = 2**24

_PASSES_ON = (Fact.ADDS, Fact.SUBTRACTS, Fact.MULTIPLIES, Fact.DIVIDES, Fact.NEGATES, Fact.DROPS_SIGN)
_ARITHMETIC = {Fact.ADDS: np.add, Fact.SUBTRACTS: np.subtract, Fact.MULTIPLIES: np.multiply}


def is_fair(sides: Sides, trial: Trial) -> bool:
    """Whether a difference on the trial counts."""
    before, inputs = sides.before, without_seeds(trial.before_feeds).values()
    try:
        values = before.trace(trial.before_feeds) | before.stored
    except GraphcheckError:
        return True
    accidents = [_reduces_nothing, _overwhelms_a_mask, _takes_improper_boxes]
    accidents += [_swallows_a_gap] * any(map(_has_gaps, inputs)) + [_loses_digits] * any(map(_is_long, inputs))
    if any(accident(each, values) for each in before.operations for accident in accidents):
        return False
    return bool(trial.after_refusal) or _differs_where_defined(sides, trial, dict(_blind_rows(before, values)))


def is_rounding_of_after(sides: Sides, trial: Trial) -> bool:
    """Whether a small error is no more than AFTER moves when it is nudged, as when its sums are long or cancel."""
    after = sides.after
    if after.is_coarse or trial.after_refusal or any(sides.resizing(trial, link) for link in trial.expected):
        return False
    runs = [Nudger(after).run(trial.after_feeds, after.outputs, POLICY.margin, seed) for seed in range(4)]
    most = POLICY.ceilings[Precision.FLOAT].of_size
    errors = {
        link: judged_error(trial, trial.got[link], trial.expected[link], is_output=True)
        for link in sides.outputs
        if link in trial.expected
    }
    for link, error in errors.items():
        moved = max(largest(finite(noise_in(after, link.after, trial.theirs, run))) for run in runs)
        if not after.is_real(link.after, trial.theirs):
            moved = 0
        if largest(error) > min(2 * POLICY.own_noise * moved, most * rms(unmasked(trial.expected[link]))):
            return False
    return any(each.any() for each in errors.values())


def shifts_positions(sides: Sides, trial: Trial, masks: Iterable[str]) -> bool:
    """Whether a mask hides a step before one that it keeps, in a model that gives each step a fixed place.

    The kept steps are then in the wrong places, so all that can be asked of AFTER is a finite answer.
    """
    before, values = sides.before, trial.sample.values
    lengths = {values[name].shape[-1] for name in masks if (np.diff(values[name].astype(int)) > 0).any()}
    is_lost = (np.isfinite(trial.expected[link]).sum() > np.isfinite(got).sum() for link, got in trial.got.items())
    if not lengths or trial.after_refusal or any(is_lost):
        return False
    sums = (each.inputs for each in before.operations if Fact.ADDS in each.facts)
    added = [name for names in sums for name in names if any(each in before.follows_values for each in names)]
    tables = before.run(trial.before_feeds, [name for name in added if name not in before.follows_values])
    # A table of steps by steps holds distances or a causal mask.
    return any(
        each.ndim >= 2 and each.shape[-2] in lengths - {each.shape[-1]} and np.diff(as_numbers(each), axis=-2).any()
        for each in tables.values()
    )


def _operands(operation: Operation, values: Values) -> list[Array]:
    return [values[name] for name in operation.inputs if name in values]


def _results(operation: Operation, values: Values) -> list[Array]:
    return [values[name] for name in operation.outputs if name in values]


def _has_gaps(value: Array) -> bool:
    return is_float(value.dtype) and not np.isfinite(as_numbers(value)).all()


def _is_long(value: Array) -> bool:
    return value.dtype.kind in "iu" and largest(as_numbers(value)) > EXACT_IN_FLOATS


def _reduces_nothing(operation: Operation, values: Values) -> bool:
    """Runtimes make up different answers for the mean or the largest of no values."""
    first = values.get(operation.inputs[0]) if operation.inputs else None
    makes_something = first is not None and not first.size and any(each.size for each in _results(operation, values))
    return makes_something and not landmarks.moves_or_sums(operation)


def _overwhelms_a_mask(operation: Operation, values: Values) -> bool:
    """An added mask of -1e4 only hides scores that are far smaller."""
    operands = [as_numbers(each) for each in _operands(operation, values) if Fact.ADDS in operation.facts and each.size]
    for mask, scores in (operands, operands[::-1]) if len(operands) == 2 else ():
        if -np.inf < mask.min() <= -POLICY.mask and ((mask == 0) | (mask <= -POLICY.mask)).all():
            return bool(np.ptp(unmasked(scores)) > -mask[mask < 0].max() / 2)
    return False


def _takes_improper_boxes(operation: Operation, values: Values) -> bool:
    boxes = values.get(operation.inputs[0]) if landmarks.takes_centres(operation) else None
    return boxes is not None and bool((boxes[..., 2:] < 0).any())


def handles_gaps(operation: Operation) -> bool:
    marks = landmarks.marks(operation)
    return not np.isfinite(marks).all() or any(each.split.takes_missing for each in landmarks.forks(operation))


def _swallows_a_gap(operation: Operation, values: Values) -> bool:
    """What a maximum, a comparison or a sort makes of a NaN differs from kernel to kernel."""
    facts = operation.facts
    is_smooth = operation.role is Role.MONOTONE or any(each in facts for each in _PASSES_ON)
    passes_on = is_smooth or landmarks.moves_or_sums(operation)
    if passes_on and all(is_float(each.dtype) or Fact.READS_SHAPE in facts for each in _results(operation, values)):
        return False
    return any(map(_has_gaps, _operands(operation, values))) and not handles_gaps(operation)


def _loses_digits(operation: Operation, values: Values) -> bool:
    """BEFORE itself puts a long integer into a type that cannot hold it."""
    operands, results = _operands(operation, values), _results(operation, values)
    if not (results and operands and any(map(_is_long, operands[:2]))) or landmarks.keys(operation):
        return False
    if operation.role is Role.MOVE and len(operands) == 1 and operands[0].dtype != results[0].dtype:
        is_exact = np.array_equal(results[0].astype(operands[0].dtype), operands[0])
        return results[0].dtype.kind != "b" and not (is_exact and results[0].dtype != np.float32)
    for function in (function for fact, function in _ARITHMETIC.items() if fact in operation.facts):
        exact = function(*(as_numbers(each).astype(np.float64) for each in operands[:2]))
        return exact.shape == results[0].shape and not np.allclose(exact, results[0])
    return False


def _blind_rows(before: Side, values: Values) -> Iterator[tuple[str, Array]]:
    """Each tensor of scores with a row in which everything is masked, with other scores in those rows.

    What a softmax makes of such a row depends on how the mask was written, and nothing is meant to read it.
    """
    rng = np.random.default_rng(0)
    for operation in (each for each in before.operations if Fact.ADDS in each.facts or Fact.SELECTS in each.facts):
        scores = values.get(name := operation.outputs[0])
        if scores is not None and scores.ndim and scores.size and is_float(scores.dtype):
            top = as_numbers(scores).max(-1, keepdims=True)
            if (blind := np.isfinite(top) & (top <= -POLICY.mask)).any() and scores.max() > -POLICY.mask:
                yield name, np.where(blind, 4 * rng.standard_normal(scores.shape), scores).astype(scores.dtype)


def _differs_where_defined(sides: Sides, trial: Trial, stirred: Values) -> bool:
    if not stirred:
        return True
    before = sides.before
    usual, moved = (before.run(trial.before_feeds, before.outputs, forced=each) for each in ({}, stirred))
    for link in (each for each in sides.outputs if each in trial.expected):
        expected, got = trial.expected[link], trial.got[link]
        if expected.shape != got.shape or (np.isfinite(expected) & ~np.isfinite(got)).any():
            return True
        if link.before in moved and moved[link.before].shape == usual[link.before].shape:
            size = rms(finite(expected))
            shift = np.abs(difference(*(before.reals(link.before, each) for each in (moved, usual))))
            error = np.abs(difference(got, expected))[(shift <= POLICY.edge * size) & np.isfinite(expected)]
            if largest(error) > (1 if before.is_coarse or sides.after.is_coarse else POLICY.close) * size:
                return True
    return False
