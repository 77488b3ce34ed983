"""`pair(seed)`: two models, the options to compare them with, and a measured label."""

from dataclasses import dataclass, replace
from random import Random

import numpy as np

import graphcheck
from tests.pairs import labels, runtimes
from tests.pairs.faults import GRADED, MATTERS_OF_DEGREE, Fault, odds
from tests.pairs.models import build, calibration_inputs, ordinary_inputs
from tests.pairs.recipes import Recipe, draw_kind, draw_recipe

_ROWS, _LEAST_CALLS, _FREE_BATCH, _DATA_SAMPLES = 192, 16, 12, 16
_ATTEMPTS, _FAULTS_TRIED = 200, 3


@dataclass(frozen=True)
class Pair:
    before: bytes
    after: bytes
    options: dict
    recipe: Recipe
    fault: Fault | None
    twin_error: float
    error: float
    """The largest of AFTER's outputs' errors, as `labels` measures them. For a sound pair it is the twin's."""

    @property
    def label(self):
        return labels.FAULTY if self.fault else labels.SOUND

    def dimensions(self):
        return self.recipe.dimensions() | {"fault": [self.fault.kind if self.fault else "none"]}

    def compare(self, **options):
        return graphcheck.compare(self.before, self.after, **self.options | options)

    def __str__(self):
        measured = f"{self.fault} error {self.error:.2g}, twin" if self.fault else "error"
        return f"{self.recipe} | {self.label} {measured} {self.twin_error:.2g}"


class Family:
    """One recipe's BEFORE and sound twin, measured, against which any number of faults can be measured."""

    def __init__(self, recipe, tensorflow=False):
        self.recipe, self._tensorflow = recipe, tensorflow
        self.before = build(recipe, "before")
        self._kinds, self._batch = self.before.kinds, recipe.shape[0] or _FREE_BATCH
        # Each input of a sequence or an image holds several rows, so fewer of them say as much.
        calls = max(_ROWS // self._batch // (1 if len(recipe.shape) == 2 else 3), _LEAST_CALLS)
        self._calls = ordinary_inputs(self.before.program, calls, self._batch, [recipe.seed, 2])
        self._expected = runtimes.run(self.before, self._calls, tensorflow)
        self.is_sound = labels.really_varies(self._kinds, self._expected)
        if self.is_sound:
            self.twin = build(recipe, "after")
            self._twin_errors = self._errors(self.twin)
            self.is_sound = labels.is_modest(self._kinds, self._twin_errors, recipe.precision)

    def _errors(self, after):
        return labels.errors(self._kinds, self._expected, runtimes.run(after, self._calls, self._tensorflow))

    def _data(self):
        """Some of what the quantizer was calibrated on, cut into samples of the model's batch size."""
        batches = calibration_inputs(self.before.program, self.recipe)
        count = min(_DATA_SAMPLES, _ROWS // self._batch)

        def samples(name):
            if batches[0][name].ndim == 0:
                return np.arange(count) % 2 == 0
            rows = np.concatenate([feeds[name] for feeds in batches])
            return rows[: count * self._batch].reshape(count, self._batch, *rows.shape[1:])

        return {name: samples(name) for name in batches[0]}

    def _pair(self, after, fault, errors):
        options = {"data": self._data()} if self.recipe.with_data else {}
        if self.recipe.formats[0] == "graphdef" and "variable" in self.recipe.dimensions()["context"]:
            # What follows the setting up of a variable would be taken for a training graph's plumbing.
            options["outputs"] = list(self._kinds)
        worst = max(self._twin_errors.values()), max(errors.values())
        return Pair(self.before.file, after.file, options, self.recipe, fault, *worst)

    def sound(self):
        return self._pair(self.twin, None, self._twin_errors)

    def planted(self, fault):
        """The pair with this fault, and whether the fault stands out enough to call it faulty."""
        after = build(self.recipe, "after", fault)
        errors = self._errors(after)
        return self._pair(after, fault, errors), labels.stands_out(self._kinds, self._twin_errors, errors, fault)


def _faulty(family, random):
    """A fault starts small and grows until it stands out, so that many lie just beyond what the label needs."""
    offered = family.twin.offered
    kind = random.choices(list(offered), [odds(each) for each in offered])[0]
    least = 0.5 if kind in MATTERS_OF_DEGREE else min(max(4 * family.sound().error, 0.003), 0.5)
    fault = Fault(kind, random.randrange(offered[kind]), least ** random.random() if kind in GRADED else 1)
    while True:
        found, stands_out = family.planted(fault)
        if stands_out or fault.size == 1:
            return found if stands_out else None
        fault = replace(fault, size=min(4 * fault.size, 1))


def pair(seed, tensorflow=False):
    """Even seeds are sound and odd ones faulty. `tensorflow` measures GraphDefs on it, not on the interpreter."""
    random = Random(seed)
    kind = draw_kind(random)
    for _ in range(_ATTEMPTS):
        family = Family(draw_recipe(random, *kind), tensorflow)
        if not family.is_sound:
            continue
        if seed % 2 == 0:
            return family.sound()
        for _ in range(_FAULTS_TRIED):
            if found := _faulty(family, random):
                return found
    raise RuntimeError(f"seed {seed} found no pair of {kind} with a clear label")
