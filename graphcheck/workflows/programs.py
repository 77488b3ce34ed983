"""Comparing where a side is Python code: a module, a Keras model, a TensorFlow function or a black box."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from graphcheck.engines.model import Model, Values
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.ir import FLOATS, Array
from graphcheck.live.model import LiveModel
from graphcheck.live.program import Program
from graphcheck.live.tensorflow_functions import Trace, Traceable
from graphcheck.report.entries import Entry, Status
from graphcheck.verify.noise.floats import noise_in, second_opinion
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.side import Side
from graphcheck.workflows.binding import bound_pair
from graphcheck.workflows.settings import Settings
from graphcheck.workflows.unfolding import unfolded

Check = Callable[[Model, Model, Options], Entry]


def compare_programs(before: Model, after: Model, settings: Settings, check: Check, plainly: Check) -> Entry:
    """`plainly` checks with none of the user's tolerances."""
    pair, options = bound_pair(before, after, settings), settings.options
    limits = {
        name: span
        for each in (before, after)
        if isinstance(each, Program)
        for name, span in each.limits_of_sizes().items()
    }
    sizes = {size for name in pair[0].inputs for size in pair[0].size_names(name)}
    options = replace(options, dims={**{name: limits[name] for name in limits if name in sizes}, **options.dims})
    ours, theirs = (_seen_through(each, options, plainly) for each in pair)
    if isinstance(ours, LiveModel) and not theirs.is_opaque:
        _lean_on(ours, theirs, options)
    entry = check(ours, theirs, options)
    notes = [note for model in pair if model not in (ours, theirs) for note in model.notes()]
    result = entry.result and replace(entry.result, notes=tuple(dict.fromkeys((*notes, *entry.result.notes))))
    return replace(entry, result=result, reproduce=entry.reproduce and _no_reproducer)


def _no_reproducer(*_: object) -> None:
    raise GraphcheckError("Python code cannot be cut down to a file; Result.evidence.feeds has the inputs")


def _seen_through(model: Model, options: Options, plainly: Check) -> Model:
    """Its trace, once that is shown to compute what it does. Tracing may have frozen what Python decides."""
    if not (isinstance(model, LiveModel) and isinstance(program := model.program, Traceable)):
        return model
    try:
        if model.is_stateful(model.inputs, model.outputs):
            raise UnsupportedError("it keeps state from call to call")
        trace = unfolded(program.trace(model), Options())
        assert isinstance(trace, Trace)
        trace.program, trace.ends = program, model.ends
        same_samples = replace(options, outputs=(), layout=None, rtol=None, atol=None, budget=Budget())
        entry = plainly(trace, model, replace(same_samples, require_proof=False))
        if entry.status is Status.EQUIVALENT:
            return trace
        why = f"its trace was not shown to compute the same: {entry.reason}"
    except GraphcheckError as error:
        why = f"it has no trace to look into: {error}"
    model.remarks.append(f"{model.label} was run as a black box, since {why}")
    return model


def _lean_on(box: LiveModel, other: Model, options: Options) -> None:
    """A black box shows neither what its inputs mean nor, if they are whole numbers, how far it rounds."""
    twins = {
        name: next(filter(None, map(other.find, (name, *end.other_names))), None) for name, end in box.ends.items()
    }
    if None in twins.values() or options.layout:
        return
    box.described_by = other, {name: twin for name, twin in twins.items() if twin}
    side = Side(other, [twins[name] or "" for name in box.inputs], [twins[name] or "" for name in box.outputs])
    if box.is_opaque and not side.is_coarse and any(box.ends[name].dtype not in FLOATS for name in box.inputs):
        box.rounding, box.has_float64 = partial(_rounding, side, box.inputs, box.outputs), True


def _rounding(side: Side, inputs: tuple[str, ...], outputs: tuple[str, ...], feeds: Values) -> dict[str, Array]:
    theirs = {twin: feeds[name] for name, twin in zip(inputs, side.inputs, strict=True)}
    with suppress(InvalidModelError):
        values, opinion = side.run(theirs, side.outputs), second_opinion(side, theirs, side.outputs)
        pairs = ((name, twin) for name, twin in zip(outputs, side.outputs, strict=True) if twin in values)
        return {name: noise_in(side, twin, values, opinion).astype(np.float64) for name, twin in pairs}
    return {}
