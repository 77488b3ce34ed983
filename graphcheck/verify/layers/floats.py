"""The layers of a float model: does each agree within its own rounding, given the same input on both sides?"""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property

import numpy as np

from graphcheck import cores, working
from graphcheck.engines.model import Held
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.errors import deviation, exceeds, judged_error
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.matching import match_activations, sketch
from graphcheck.verify.noise.floats import Scale, second_opinion, unit_roundoff
from graphcheck.verify.noise.reach import Reach, in_layers, slack, summing_noise
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Deviation
from graphcheck.verify.trial import Sides, Trial, Trials, Witness


class FloatLayers:
    def __init__(
        self,
        sides: Sides,
        references: Trials,
        labels: Collection[Link],
        floors: Mapping[Link, float],
        bounds: Mapping[str, Callable[[Array], Array]] | None = None,
    ) -> None:
        """`references` gives a few ordinary trials, on which tensors can be told apart.

        `bounds` says what some of BEFORE's tensors may err by besides rounding, given their values.
        """
        self._bounds = bounds or {}
        self._sides, self._references, self._floors = sides, references, floors
        self._labels = {link.before for link in labels}
        self.deviations: list[Deviation] = []

    @cached_property
    def _matches(self) -> dict[Link, float]:
        before, after = self._sides.before, self._sides.after
        traces = ((before.trace(trial.before_feeds), after.trace(trial.after_feeds)) for trial in self._references())
        return match_activations(before, after, traces, coarse=False)

    def check(self, trial: Trial) -> Witness | Forced:
        """The first layer that disagrees, or else the run in which all agree.

        Loose matches are often wrong and costly to rule out, so they are only tried inside a layer that fails.
        """
        sides = self._sides
        close = [link for link, distance in self._matches.items() if distance < POLICY.close]
        layers = Layers(sides.before, sides.after, [*self._rounded_constants(), *close], sides.ends)
        while isinstance(found := self.check_at(layers, trial), Witness) and found.link:
            inside = {
                name for each in sides.before.region(found.link.before, layers.cuts()[0]) for name in each.outputs
            }
            if not layers.extend(link for link in self._matches if link.before in inside):
                break
        return found

    def _rounded_constants(self) -> list[Link]:
        """Weights that both models round to a grid as they run. A tie may go either way, as in any other layer."""
        before, after = self._sides.before, self._sides.after
        computed = (name for name in before.constants if name in before.producers and name in after.producers)
        return [
            Link(name, name)
            for name in computed
            if name not in after.activations and (encoding := before.encoding(name)) and encoding.held is Held.ROUNDED
        ]

    def check_at(self, layers: Layers, trial: Trial) -> Witness | Forced:
        while True:
            run = layers.force(trial, whole=True)
            expected = working.kept((link, layers.expected(link, run.ours)) for link in run.got)
            errors = working.kept(
                (link, judged_error(trial, got, expected[link], is_output=link in self._sides.outputs))
                for link, got in run.got.items()
                if not _are_large_and_equal(got, expected[link])
            )
            tolerances = self._tolerances(layers, run, expected, errors)
            found = {link: deviation(link, expected[link], errors[link], tolerances[link]) for link in errors}
            self.deviations = [found.get(link) or _without_error(layers, run, link) for link in run.got]
            if not (failing := [link for link in errors if exceeds(errors[link], tolerances[link])]):
                return run
            for link in layers.without_echoes(failing):
                faults = [(run, np.where(np.abs(errors[link]) > tolerances[link], errors[link], 0))]
                wrong = layers.wrong_match(link, faults.copy, failing)
                if wrong is None and link == failing[0]:
                    reason = f"{link.before!r} differs by more than rounding"
                    return Witness(reason, trial, link, expected[link], run.got[link], found[link], layers.links)
                layers.drop(wrong)
                if wrong != link:
                    break  # What is left may only be the echo of the match that was dropped.

    def _tolerances(
        self, layers: Layers, run: Forced, expected: dict[Link, Array], errors: dict[Link, Array]
    ) -> dict[Link, Array]:
        before, feeds = layers.before, run.trial.before_feeds
        judged = in_layers(before, [link.before for link in errors], run.forced)
        slacks, tolerances = slack(before, run.ours, run.forced, judged), dict[Link, Array]()
        for link in errors:
            floor = self._floors.get(link, 0) * (not run.trial.sample.main)
            usual = _usual_tolerance(layers, run, link, expected[link])
            if bound := self._bounds.get(link.before):
                usual = usual + bound(expected[link])
            tolerances[link] = working.keep(usual + slacks.get(link.before, 0) + floor)
        if not (doubtful := {link.before: link for link in errors if exceeds(errors[link], tolerances[link])}):
            return tolerances
        reach = Reach(before, run.ours, {name: tolerances[link] for name, link in doubtful.items()}, self._labels)
        if not before.is_coarse:
            reach.add(second_opinion(before, feeds, list(doubtful), run.forced))
        reach.cover(feeds, {name: errors[link] for name, link in doubtful.items()}, slacks, run.forced)
        return tolerances | {link: reach.tolerances[name] for name, link in doubtful.items()}


def _are_large_and_equal(got: Array, expected: Array) -> bool:
    working.note_use(got)
    return got.size > cores.STRETCH and np.array_equal(got, expected)


def _usual_tolerance(layers: Layers, run: Forced, link: Link, expected: Array) -> Array:
    dtype = layers.before.float_type(link.before, run.ours)
    sums = (summing_noise(each, run.ours) for each in layers.before.region(link.before, layers.cuts()[0]))
    return Scale.of(expected).tolerance(unit_roundoff(dtype) * max(sums, default=0), dtype)


def _without_error(layers: Layers, run: Forced, link: Link) -> Deviation:
    """The tolerance is only for the report, so a sample of the values will do."""
    some = sketch(run.got[link], None)
    return deviation(link, some, np.zeros_like(some), _usual_tolerance(layers, run, link, some))
