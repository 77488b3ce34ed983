"""Labels, measured by running BEFORE, the sound AFTER (the twin) and the faulty AFTER on 192 or more ordinary rows.

An output's error is a share of how much BEFORE's output changes from one input to another, so 1 means about as wrong
as the answer to some other input. Reals are measured channel by channel, so that no mask, offset or large neighbour
can own the measure. Decisions and lists are measured by the share of their entries that changed.

- A pair is `sound` if every output really varies, and the twin's error on each is modest for its precision.
- A pair is `faulty` if its twin is sound, and on some output the fault's error is 4 times the twin's and above a floor.
  A range too narrow or steps too coarse must do gross harm, since a little of those is a matter of taste.
- Whatever is neither could be argued either way, and is not used.
"""

import numpy as np

from tests.pairs.faults import MATTERS_OF_DEGREE
from tests.pairs.heads import AT_POSITIONS, CHOICE, PIXELS, POSITIONS, REAL

SOUND, FAULTY = "sound", "faulty"
_TIMES_THE_TWIN = 4
_FLOORS = {REAL: 1e-3, PIXELS: 0.03, CHOICE: 0.15, POSITIONS: 0.15}
_GROSS = 0.5
_MODEST_REAL = {"float": 1e-4, "half_weights": 0.01, "half_compute": 0.02, "int4_weights": 0.2}
_MODEST_OTHER = {"float": 0.01, "half_weights": 0.03, "half_compute": 0.05, "int4_weights": 0.2}
_MODEST_INT8 = 0.1
_FREE_ULPS = 16
"""On a large offset, a few of the output's own last bits are not evidence of anything."""
_WORST_ELEMENT = 10


def _spreads(before):
    """How much each channel varies with the input: 0 for one that is constant, masked or lost in its last bits."""
    spreads = np.sqrt(before.var(0).reshape(-1, before.shape[-1]).mean(0))
    sizes = np.abs(before).reshape(-1, before.shape[-1]).mean(0)
    return np.where(spreads > 1e-5 * sizes, spreads, 0)


def _real_error(before, after):
    slack = _FREE_ULPS * np.spacing(np.abs(before)) if before.dtype.kind == "f" else 0
    before, after = before.astype(float), after.astype(float)
    spreads = _spreads(before)
    # A channel that hardly varies, such as a rare class, is held to the scale of the others.
    errors = np.maximum(np.abs(after - before) - slack, 0) / np.maximum(spreads, np.median(spreads[spreads > 0]) / 2)
    errors = np.where(before == after, 0, np.fmin(errors, _WORST_ELEMENT))
    return float(np.sqrt(np.mean(errors**2)))


def _as_flags(*runs):
    """Each run's lists of positions, as an array that is true at those positions."""
    shape = np.concatenate([positions for run in runs for positions in run]).max(0, initial=0) + 1
    flags = np.zeros((len(runs), len(runs[0]), *shape), bool)
    for index, run in enumerate(runs):
        for call, positions in enumerate(run):
            flags[index, call][tuple(positions.T)] = True
    return [np.concatenate(each) for each in flags]


def _changed_by_another_input(before):
    return np.mean(before != np.roll(before, len(before) // 2, 0))


def _error(kind, before, after):
    before, after = _as_flags(before, after) if kind == POSITIONS else map(np.concatenate, (before, after))
    if kind in (REAL, PIXELS):
        return _real_error(before, after)
    return float(np.mean(before != after) / _changed_by_another_input(before))


def _varies(kind, before):
    before = _as_flags(before)[0] if kind == POSITIONS else np.concatenate(before)
    if kind in (CHOICE, POSITIONS):
        return _changed_by_another_input(before) > (0.15 if before.dtype == bool else 0.4)
    spreads, centred = _spreads(before.astype(float)), before.astype(float)
    if np.isnan(centred).any() or np.mean(spreads > 0) < 0.6:
        return False
    # Against the differences between channels too: an output that is nearly all bias says little about its layers.
    means = centred.reshape(-1, len(spreads)).mean(0)[spreads > 0]
    return np.median(spreads[spreads > 0]) > np.median(np.abs(means - np.median(means))) / 2


def _measured(kinds):
    """The values in a list have no fixed places to be compared at. Their positions speak for them."""
    return {name: kind for name, kind in kinds.items() if kind != AT_POSITIONS}


def really_varies(kinds, before):
    with np.errstate(all="ignore"):
        return all(_varies(kind, before[name]) for name, kind in _measured(kinds).items())


def errors(kinds, before, after):
    with np.errstate(all="ignore"):
        return {name: _error(kind, before[name], after[name]) for name, kind in _measured(kinds).items()}


def is_modest(kinds, twin, precision):
    limits = {name: _MODEST_REAL if kinds[name] == REAL else _MODEST_OTHER for name in twin}
    return all(error <= limits[name].get(precision, _MODEST_INT8) for name, error in twin.items())


def stands_out(kinds, twin, faulty, fault):
    gross = _GROSS * (fault.kind in MATTERS_OF_DEGREE)
    return any(faulty[name] >= max(_TIMES_THE_TWIN * twin[name], _FLOORS[kinds[name]], gross) for name in twin)
