"""What the tests of recurrent ops share: seeded sketches, LiteRT, and runs that hand their state on."""

import random

import numpy as np

from graphcheck.engines.tflite_model import TfliteModel
from graphcheck.formats import tflite_writer
from graphcheck.formats.tflite_reader import TfliteFile
from graphcheck.fuzz.sketch import Sketch
from tests.passes.rewrites import feeds_for


def sketch(seed=0):
    return Sketch(random.Random(seed).randrange)


def exported(graph):
    return TfliteModel(TfliteFile(tflite_writer.to_bytes(graph), "exported"))


def builtins(model):
    return [operator.op for operator in model.file.operators]


def run_steps(model, steps, fetches):
    run = model.running()
    return [run(feeds, fetches) for feeds in steps]


def assert_agree_over_steps(ours, theirs, steps, tolerance=2e-5):
    runs = (run_steps(model, steps, ours.outputs) for model in (ours, theirs))
    for expected, got in zip(*runs, strict=True):
        for name in ours.outputs:
            np.testing.assert_allclose(got[name], expected[name], rtol=tolerance, atol=tolerance, strict=True)


def steps_of(model, count, carried=None):
    """Feeds for consecutive runs. `carried` gives the output that each state input takes from the run before."""
    steps = [feeds_for(model.graph, seed) for seed in range(count)]
    for earlier, later in zip(steps, steps[1:] if carried else (), strict=False):
        results = model.run(earlier, model.outputs)
        later.update({name: results[source] for name, source in carried.items()})
    return steps
