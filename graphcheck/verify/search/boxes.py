"""Detections as real ones are: proper boxes, in overlapping clusters or in a crowd."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from graphcheck.engines.facts import Port
from graphcheck.ir import Array
from graphcheck.verify.samples.domains import MAIN, Kind, Probe, Rng
from graphcheck.verify.search.aim import Target
from graphcheck.verify.search.columns import Tracer
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.sizes import Knobs, size_like_constants

_FEW, _MANY, _MOST = 48, 400, 4096


def _laid_out(rng: Rng, count: int, together: int, *, centred: bool) -> Array:
    """In the unit square. Each cell of a grid has a cluster of that many, whose overlaps range from slight to whole."""
    side = math.ceil(math.sqrt(count / together))
    cells = np.stack(np.divmod(rng.permutation(count) // together, side), 1)
    centres = (cells + 0.5 + rng.uniform(-0.2, 0.2, (count, 2)) * rng.random((count, 1))) / side
    sizes = rng.uniform(0.4, 0.55, (count, 2)) / side
    return np.column_stack([centres, sizes] if centred else [centres - sizes / 2, centres + sizes / 2])


def _alike(hunt: Hunt) -> Iterator[Lead]:
    """Behind a decoder, boxes overlap where inputs are alike, and scores are high where they are large."""
    space = hunt.space
    for level, spread in product((2, 6, 0, -4), (0.3, 0.05)) if space.movable else ():
        point = space.draw()
        for name in space.movable:
            value = point[name].astype(np.float64)
            wanted = value.mean() + level * space.unit(name).mean() + spread * (value - value.mean())
            point[name] = space.towards(name, point[name], np.asarray(wanted))
        yield Lead("inputs that are much alike", point)


def detections(hunt: Hunt, knobs: Knobs, target: Target) -> Iterator[Lead]:
    space = hunt.space
    for operation in (each for each in target.side.operations if Port.BOXES in each.facts.ports.values()):
        tensors = {meaning: operation.inputs[port] for port, meaning in operation.facts.ports.items()}
        tracer = Tracer(hunt, target, list(tensors.values()))
        boxes, scores = tracer.columns(tensors[Port.BOXES], last_axis=True), tracer.columns(tensors[Port.SCORES])
        if boxes is None or len(boxes.known) != 4:
            yield from _alike(hunt)
            continue
        crowd = max([_MANY, *(each + _FEW for some in size_like_constants(hunt) for each in some if each < _MOST)])
        for count, together, centred in ((_FEW, 3, False), (crowd, 1, False), (_FEW, 3, True), (crowd, 1, True)) * 2:
            sizes = knobs.roomy(boxes.input, len(boxes.weights) * count, batch_first=False)
            # Scores that cannot be set directly are likely to be high for positive inputs.
            point = space.draw(sizes, MAIN if scores else Probe(Kind.POSITIVE))
            if scores and (rows := scores.count(point)):
                wanted = space.rng.uniform(0.6 if together == 1 else 0.1, 1, (rows, len(scores.known)))
                point = scores.aimed(point, wanted, np.ones(wanted.shape, bool))
            if rows := boxes.count(point):
                wanted = _laid_out(space.rng, rows, together, centred=centred)
                words = "a crowd of boxes" if together == 1 else "boxes that overlap"
                yield Lead(words, boxes.aimed(point, wanted, np.ones(wanted.shape, bool)), plausible=True)
