"""The error of a float tensor, element by element, against its tolerance."""

import math

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import difference, finite, masked_in_both, rms
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Deviation
from graphcheck.verify.trial import Trial


def deviation(link: Link, expected: Array, error: Array, tolerance: Array) -> Deviation:
    """The tolerance is stated so that error / tolerance is that of the worst element."""
    size = rms(finite(expected)) or 1.0
    shares = np.where((error == 0) | np.isinf(tolerance), 0, np.abs(error) / tolerance)
    worst, relative = (
        float(np.nanmax(shares, initial=0)),
        rms(np.where(np.isinf(tolerance), finite(error), error)) / size,
    )
    usual = rms(finite(tolerance)) / size
    if not 0 < worst < math.inf:
        return Deviation(link.before, link.after, relative, 0.0 if worst else max(usual, relative))
    return Deviation(link.before, link.after, relative, relative / worst)


def exceeds(error: Array, tolerance: Array) -> bool:
    return bool((np.abs(error) > tolerance).any())


def judged_error(trial: Trial, got: Array, expected: Array, *, is_output: bool) -> Array:
    """A probe may leave the model's domain. Where BEFORE has no finite answer there, none is asked of AFTER.

    Inside the model, one mask is as good as another.
    """
    error = difference(got, expected)
    if not is_output and got.min(initial=0) <= -POLICY.mask:
        error = np.where(masked_in_both(expected, got), 0, error)
    return error if trial.sample.main else np.where(np.isfinite(expected), error, 0)
