"""A stateful model is also compared over consecutive steps, since its first call never reads what it stored."""

from collections.abc import Callable, Iterable
from itertools import cycle, islice

import numpy as np

from graphcheck.errors import InvalidModelError
from graphcheck.verify.layers.floats import deviation
from graphcheck.verify.measures import difference, finite, largest, rms
from graphcheck.verify.noise.floats import MARGIN, Scale, noise_in, nudged, unit_roundoff
from graphcheck.verify.trial import Finding, Sides, Trial

_STEPS = 24


def check_state(sides: Sides, trials: Callable[[], Iterable[Trial]], *, coarse: bool) -> str:
    """Raises Finding, or returns a note of what was shown."""
    before, after = sides.before, sides.after
    pool = list(islice(trials(), _STEPS))
    shapes = [value.shape for value in pool[0].before_feeds.values()]
    alike = [trial for trial in pool if [value.shape for value in trial.before_feeds.values()] == shapes]
    steps = [Trial(each.sample, each.before_feeds, each.after_feeds) for each in islice(cycle(alike), _STEPS)]
    ours = before.model.run_steps([step.before_feeds for step in steps], before.outputs)
    moved = [{name: nudged(value, 8, 0) for name, value in step.before_feeds.items()} for step in steps]
    opinions = before.model.run_steps(moved, before.outputs)
    try:
        theirs = after.model.run_steps([step.after_feeds for step in steps], after.outputs)
    except InvalidModelError as refusal:
        raise Finding(f"AFTER does not run for several steps: {refusal}") from None
    levels = dict.fromkeys(sides.outputs, 0.0)
    for index, (step, opinion) in enumerate(zip(steps, opinions, strict=True)):
        step.ours, step.theirs = ours[index], theirs[index]
        sides.read(step)
        for link in sides.outputs:
            expected, got = step.expected[link], step.got[link]
            reason = (
                f"{link.before!r} differs at step {index + 1} of consecutive calls, so the models keep different state"
            )
            if expected.shape != got.shape:
                raise Finding(reason)
            if expected.dtype.kind != "f":
                continue
            scale = Scale.of(expected)
            levels[link] = max(levels[link], scale.level(noise_in(before, link.before, step.ours, opinion)))
            error, tolerance = difference(got, expected), scale.tolerance(levels[link], step.ours[link.before].dtype)
            # Gates are sigmoids, which runtimes compute to an absolute error.
            tolerance = tolerance + MARGIN * unit_roundoff(step.ours[link.before].dtype) * largest(finite(expected))
            if coarse:
                # Layers cannot be isolated across steps, so only an error of the signal's own size is certain.
                tolerance = np.full_like(tolerance, 2 * rms(finite(expected)))
            if (np.abs(error) > tolerance).any():
                raise Finding(
                    reason, step, link, expected, got, deviation(link, expected, error, tolerance), sides.outputs
                )
    return f"state was compared over {_STEPS} consecutive steps"
