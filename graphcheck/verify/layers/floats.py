"""The check for float models: may rounding alone explain the difference?

Outputs are first held to BEFORE's own noise. Noise that is amplified, or that flips an argmax or a floor, fails that
screen though nothing is wrong, so a failure is then traced layer by layer, which also finds the node to blame.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from graphcheck.engines.model import Held, Role, Values
from graphcheck.errors import InvalidModelError
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.matching import match_activations
from graphcheck.verify.measures import difference, finite, largest, median, ratio, rms
from graphcheck.verify.noise.floats import MARGIN, Nudger, Scale, noise_in, second_opinion, unit_roundoff
from graphcheck.verify.result import Deviation
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Finding, Sides, Trial

SUSPICIOUS = 0.5
"""The share of its tolerance from which an error is large for noise."""
_NUDGES = 6
_CLOSE = 0.01
_APPROXIMATED = re.compile(r"sigmoid|logistic|tanh|erf|gelu|softplus|^s?elu|expm1|log1p|lstm|rnn|gru|while|loop", re.I)


def deviation(link: Link, expected: Array, error: Array, tolerance: Array) -> Deviation:
    """The tolerance is stated so that error / tolerance is that of the worst element."""
    size = rms(finite(expected)) or 1.0
    worst = float(np.nanmax(np.where(error == 0, 0, np.abs(error) / tolerance), initial=0))
    relative = rms(error) / size
    usual = rms(tolerance) / size
    return Deviation(link.before, link.after, relative, relative / worst if 0 < worst < math.inf else usual)


def _exceeds(error: Array, tolerance: Array) -> bool:
    return bool((np.abs(error) > tolerance).any())


class RoundingCheck:
    def __init__(self, sides: Sides, references: Callable[[], Iterable[Trial]]) -> None:
        """`references` gives a few ordinary trials, on which tensors can be told apart."""
        self._sides = sides
        self._references = references
        self._levels: dict[tuple[str, Link], float] = {}
        self._usual_size: dict[Link, float] = {}
        self.deviations: dict[Link, Deviation] = {}
        """The worst of each output so far."""
        self.tolerances: dict[Link, float] = {}
        """The RMS of each output's tolerance on the main samples."""
        self.layers: list[Deviation] = []
        self.amplified = 0
        """How many samples passed only layer by layer."""

    def check(self, trial: Trial) -> float:
        """The worst error as a share of its tolerance. Raises Finding if it is more than rounding."""
        errors = {link: self._error(trial, link) for link in trial.expected if trial.expected[link].dtype.kind == "f"}
        tolerances = {link: self._tolerance(trial, link) for link in errors}
        # The noise costs a run to measure, so the last figure is used for as long as errors stay well inside it.
        if any(_exceeds(errors[link], SUSPICIOUS * tolerances[link]) for link in errors):
            tolerances = self._measured_tolerances(trial, list(errors))
        found = {link: deviation(link, trial.expected[link], errors[link], tolerances[link]) for link in errors}
        if failing := [link for link in errors if _exceeds(errors[link], tolerances[link])]:
            link = failing[0]
            reason = f"{link.before!r} differs by more than rounding"
            try:
                self._explain(trial, Finding(reason, trial, link, trial.expected[link], trial.got[link], found[link]))
            except Finding:
                self.deviations |= found
                raise
            self.amplified += 1
        for link in errors.keys() - failing:
            if link not in self.deviations or found[link].ratio > self.deviations[link].ratio:
                self.deviations[link] = found[link]
            if trial.sample.main:
                self.tolerances[link] = rms(tolerances[link])
        return max((found[link].ratio for link in errors.keys() - failing), default=0.0)

    def _error(self, trial: Trial, link: Link) -> Array:
        error = difference(trial.got[link], trial.expected[link])
        # A probe may leave the model's domain. Where BEFORE has no finite answer there, any answer will do.
        return error if trial.sample.main else np.where(np.isfinite(trial.expected[link]), error, 0)

    def _tolerance(self, trial: Trial, link: Link) -> Array:
        expected, dtype = trial.expected[link], self._dtype(link, trial.ours)
        tolerance = Scale.of(expected).tolerance(self._levels.get((trial.sample.group, link), 0), dtype)
        if trial.sample.main:
            self._usual_size[link] = min(self._usual_size.get(link, math.inf), median(np.abs(finite(expected))))
            return tolerance
        # Runtimes approximate tanh, sigmoid and exp to an absolute error, which only a probe's tiny outputs can show.
        return np.asarray(tolerance + 4 * unit_roundoff(dtype) * self._usual_size.get(link, 0))

    def _dtype(self, link: Link, ours: Values) -> np.dtype[np.generic]:
        return np.dtype(np.float32) if self._sides.before.holds_codes(link.before) else ours[link.before].dtype

    def _measured_tolerances(self, trial: Trial, links: list[Link]) -> dict[Link, Array]:
        before = self._sides.before
        if before.is_coarse:
            # In a quantized model, float64 flips roundings, and that is no measure of float noise.
            return {link: self._tolerance(trial, link) for link in links}
        opinion = second_opinion(before, trial.before_feeds, [link.before for link in links])
        noises = {link: noise_in(before, link.before, trial.ours, opinion) for link in links}
        for link, noise in noises.items():
            self._levels[trial.sample.group, link] = Scale.of(trial.expected[link]).level(noise)
        # Where terms cancel exactly, one element is far noisier than the rest.
        return {link: np.maximum(self._tolerance(trial, link), 2 * np.abs(finite(noises[link]))) for link in links}

    @cached_property
    def _matches(self) -> dict[Link, float]:
        before, after = self._sides.before, self._sides.after
        traces = ((before.trace(trial.before_feeds), after.trace(trial.after_feeds)) for trial in self._references())
        return match_activations(before, after, traces, coarse=False)

    def _explain(self, trial: Trial, finding: Finding) -> None:
        """Returns if amplified rounding explains the finding. Otherwise raises it, traced to a layer if possible."""
        try:
            run = self._trace_to_a_layer(trial)
        except InvalidModelError:
            run = None
        exposed_alike = run and all(
            each in run.got and np.array_equal(run.got[each], trial.got[each], equal_nan=True)
            for each in trial.got
            if trial.got[each].dtype.kind == "f"
        )
        if not exposed_alike and not self._within_nudges(trial):
            raise finding

    def locate(self, finding: Finding) -> Finding:
        """The finding, narrowed to one layer where one disagrees by more than rounding."""
        trial = finding.trial
        return finding.narrowed_by(lambda: self._trace_to_a_layer(trial)) if trial and not finding.cuts else finding

    def _trace_to_a_layer(self, trial: Trial) -> Forced:
        """Loose matches are often wrong and costly to rule out, so they are only tried inside a layer that fails."""
        sides = self._sides
        close = [link for link, distance in self._matches.items() if distance < _CLOSE]
        layers = Layers(sides.before, sides.after, [*self._rounded_constants(), *close], sides.ends)
        while True:
            try:
                return self._check_layers(layers, trial)
            except Finding as finding:
                region = sides.before.region(finding.link.before, layers.cuts()[0]) if finding.link else []
                inside = {tensor for operation in region for tensor in operation.outputs}
                if not layers.extend(link for link in self._matches if link.before in inside):
                    raise

    def _rounded_constants(self) -> list[Link]:
        """Weights that both models round to a grid as they run. A tie may go either way, as in any other layer."""
        before, after = self._sides.before, self._sides.after
        computed = (name for name in before.constants if name in before.producers and name in after.producers)
        return [
            Link(name, name)
            for name in computed
            if name not in after.activations
            and (encoding := before.model.encoding(name))
            and encoding.held is Held.ROUNDED
        ]

    def _check_layers(self, layers: Layers, trial: Trial) -> Forced:
        while True:
            run = layers.force(trial, whole=True)
            errors = {link: difference(got, layers.expected(link, run.ours)) for link, got in run.got.items()}
            if not trial.sample.main:
                errors = {
                    link: np.where(np.isfinite(layers.expected(link, run.ours)), error, 0)
                    for link, error in errors.items()
                }
            tolerances = self._layer_tolerances(layers, run, errors)
            found = {
                link: deviation(link, layers.expected(link, run.ours), errors[link], tolerances[link])
                for link in errors
            }
            self.layers = list(found.values())
            failing = [link for link in errors if _exceeds(errors[link], tolerances[link])]
            if not failing:
                return run
            for link in layers.without_echoes(failing):
                faults = [(run, np.where(np.abs(errors[link]) > tolerances[link], errors[link], 0))]
                wrong = layers.wrong_match(link, faults.copy)
                if wrong is None and link == failing[0]:
                    reason = f"{link.before!r} differs by more than rounding"
                    expected = layers.expected(link, run.ours)
                    raise Finding(reason, trial, link, expected, run.got[link], found[link], layers.links)
                if wrong != link:
                    # What is left may only be the echo of a match that was dropped, so the layers are run again.
                    layers.drop(wrong)
                    break
                layers.drop(link)

    def _layer_tolerances(self, layers: Layers, run: Forced, errors: dict[Link, Array]) -> dict[Link, Array]:
        before, feeds, cuts = layers.before, run.trial.before_feeds, layers.cuts()[0]
        scales = {link: Scale.of(layers.expected(link, run.ours)) for link in errors}
        dtypes = {link: self._dtype(link, run.ours) for link in errors}
        levels = {
            link: unit_roundoff(dtypes[link]) * math.sqrt(_longest_sum(layers, link, run.ours, cuts)) / 8
            for link in errors
        }
        tolerances = {link: scales[link].tolerance(levels[link], dtypes[link]) for link in errors}
        for link in errors.keys() & self._usual_size.keys() if not run.trial.sample.main else ():
            tolerances[link] = tolerances[link] + 4 * unit_roundoff(dtypes[link]) * self._usual_size[link]
        for link in errors:
            tolerances[link] = tolerances[link] + 4 * unit_roundoff(dtypes[link]) * _approximated(
                layers, link, run.ours, cuts
            )
            tolerances[link] = tolerances[link] + _steps_at_ties(before, link.before, run)
        if not (doubtful := [link for link in errors if _exceeds(errors[link], tolerances[link])]):
            return tolerances
        names = [link.before for link in doubtful]
        opinion = second_opinion(before, feeds, names, run.forced)
        nudger = Nudger(before)
        for seed in range(_NUDGES + 1):
            other = nudger.run(feeds, names, MARGIN, seed, forced=run.forced) if seed else opinion
            for link in doubtful:
                noise = noise_in(before, link.before, run.ours, other)
                level = scales[link].level(noise) / (MARGIN / 2 if seed else 1)
                tolerances[link] = _widened(tolerances[link], scales[link].tolerance(level, dtypes[link]), noise)
        return tolerances

    def shape_is_unsteady(self, finding: Finding, ulps: float = MARGIN) -> bool:
        """Whether rounding alone changes the output's size, as it can the number of boxes above a threshold."""
        trial, link = finding.trial, finding.link
        if not trial or not link or trial.expected[link].shape == trial.got[link].shape:
            return False
        nudger = Nudger(self._sides.before)
        runs = (nudger.run(trial.before_feeds, [link.before], ulps, seed) for seed in range(_NUDGES))
        return any(link.before in run and run[link.before].shape != trial.ours[link.before].shape for run in runs)

    def _within_nudges(self, trial: Trial) -> bool:
        """Whether BEFORE's own outputs move as far when its inputs and weights move by a few roundings."""
        before, nudger = self._sides.before, Nudger(self._sides.before)
        links = [link for link in trial.expected if trial.expected[link].dtype.kind == "f"]
        tolerances = {link: self._tolerance(trial, link) for link in links}
        for seed in range(_NUDGES):
            other = nudger.run(trial.before_feeds, [link.before for link in links], MARGIN, seed)
            for link in links:
                tolerances[link] = _widened(
                    tolerances[link], tolerances[link], noise_in(before, link.before, trial.ours, other)
                )
        return not any(_exceeds(self._error(trial, link), tolerances[link]) for link in links)


def _widened(tolerance: Array, other: Array, noise: Array) -> Array:
    """An element that a nudge turned to NaN or infinity is on the edge of doing so in any evaluation."""
    return np.asarray(np.maximum(np.maximum(tolerance, other), 2 * np.abs(noise)))


def _steps_at_ties(side: Side, tensor: str, run: Forced) -> Array | float:
    """One step, wherever a value was rounded to a grid from within float rounding of midway between two points.

    Nudging cannot find these: kernels first subtract the range's end, beside which an ulp of a small value is lost.
    """
    chain, grid = side.conversions(tensor), side.grid(tensor, run.ours)
    source = next((each for each in chain[1:] if each in run.forced), chain[-1])
    if grid is None or source == tensor or not side.is_real(source, run.ours) or not np.isfinite(grid.high).all():
        return 0.0
    distance = np.abs(side.reals(source, {**run.ours, **run.forced}) - side.reals(tensor, run.ours))
    reach = 4 * unit_roundoff(np.dtype(np.float32)) * (np.abs(grid.low) + np.abs(grid.high))
    # On a grid as fine as float32 itself, every value would pass for a tie.
    is_tie = (np.abs(distance - grid.step / 2) <= reach) & (reach < grid.step / 8)
    return np.where(is_tie, grid.step + reach, 0)


def _approximated(layers: Layers, link: Link, values: Values, cuts: set[str]) -> float:
    """Runtimes compute some functions to an absolute error only. This is the size that the error is relative to."""
    region = layers.before.region(link.before, cuts)
    for operation in region:
        if _APPROXIMATED.search(operation.op) and operation.inputs and operation.inputs[0] in values:
            # Later in the layer, the result may be multiplied by its own argument, as in swish.
            alone = operation is region[-1] and operation.role is Role.MONOTONE
            return 1.0 if alone else max(1.0, largest(finite(values[operation.inputs[0]])))
    return 0.0


def _longest_sum(layers: Layers, link: Link, values: Values, cuts: set[str]) -> float:
    """About how many terms the layer adds up. Added one by one, n terms err by the root of n roundings."""
    longest = 1.0
    for operation in layers.before.region(link.before, cuts):
        results = [values[tensor].size for tensor in operation.outputs[:1] if tensor in values]
        operands: Sequence[Array] = [values[tensor] for tensor in operation.inputs if tensor in values]
        if operation.role is Role.OTHER and results and results[0]:
            longest = max(
                longest, *(ratio(operand.size, results[0]) for operand in operands[:1]), *map(_fan_in, operands[1:2]), 1
            )
    return longest


def _fan_in(weights: Array) -> float:
    if weights.ndim < 2 or not weights.size:
        return 1
    return (
        max(weights.shape) if weights.ndim == 2 else min(weights.size / max(weights.shape[0], weights.shape[-1]), 8192)
    )
