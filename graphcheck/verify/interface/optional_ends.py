"""Inputs and outputs that a rewrite may drop. Where it has kept them, callers can still use them, so they count."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphcheck.engines.model import Model
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.interface.ends import quoted
from graphcheck.verify.options import Options


def with_shared_outputs(before: Model, after: Model, options: Options) -> Options:
    if options.outputs or before.outputs or after.outputs:
        return options
    ends = choose_ends(before, options)
    spare = [name for name in before.discovery.optional_outputs(ends.inputs) if name not in ends.outputs]
    theirs = after.discovery.optional_outputs(ends.inputs) if spare else ()
    return replace(options, also_fetched=[name for name in spare if after.find(name) in theirs])


def with_shared_inputs(before: Model, after: Model, options: Options) -> Options:
    """Another default shows without feeding it. One that is fed keeps the shape of its default."""
    ends = choose_ends(before, options)
    if options.inputs or ends.stand_in:
        return options
    shapes = {}
    for name in before.discovery.optional_inputs(ends.inputs, ends.outputs):
        ours, twin = before.discovery.default(name), after.find(name)
        theirs = after.discovery.default(twin) if twin else None
        if ours is not None and theirs is not None and ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
            shapes[name] = ours.shape
    return replace(options, also_fed=list(shapes), shapes={**shapes, **options.shapes}) if shapes else options


def left_at_defaults(before: Model, options: Options) -> Iterator[str]:
    ends = choose_ends(before, options)
    if names := before.discovery.optional_inputs(ends.inputs, ends.outputs):
        listed = quoted(names[:3]) + " and more" * (len(names) > 3)
        yield f"did not feed {listed}, so this holds for the default only; to vary it, list it in --inputs"
