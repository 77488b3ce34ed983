"""Callers of a SavedModel or a TFLite file go by its signatures, so each is compared with the one of its name."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import TypeVar

from graphcheck.engines.model import Model
from graphcheck.engines.naming import are_different_formats
from graphcheck.errors import GraphcheckError
from graphcheck.report.entries import Entry, Size, Status
from graphcheck.verify.comparison import diff_models
from graphcheck.verify.interface.data_names import with_names
from graphcheck.verify.interface.ends import quoted, resolve
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.result import Result, Verdict, basis
from graphcheck.verify.samples.data import Data
from graphcheck.workflows.unfolding import unfolded_pair

T = TypeVar("T")
Check = Callable[[Model, Model, Options], Entry]

_WAY_OUT = "to compare just one, give --signature"


def each_signature(before: Model, after: Model, options: Options, check: Check) -> Entry:
    """The figures are those of the first signature, unless another is at fault."""
    main = before.entry_point.name if before.entry_point else next(iter(before.signatures), "")
    is_chosen = options.inputs or options.outputs or not (after.signatures or after.format == before.format == "tflite")
    if is_chosen or before is after or (before.format != after.format and _goes_by_tensors(after, before)):
        others = [name for name in before.signatures if name != main and before.entry_point and before is not after]
        left_out = f"the signature {quoted(others)} was not compared; --signature chooses it"
        return _noted(check(before, after, options), [left_out] * bool(others))
    ours = {name: before.at_signature(name) for name in sorted(before.signatures, key=lambda name: name != main)}
    theirs = {name: after.at_signature(name) for name in ours if name in after.signatures}
    if len(after.signatures) < 2 and main not in theirs and (len(ours) < 2 or are_different_formats(before, after)):
        theirs = theirs or {main: after}  # A converter that writes one signature may give it any name.
    may_be_copies = ours.keys() - theirs.keys() if main in theirs and are_different_formats(before, after) else ()
    copies = [name for name in ours if name in may_be_copies and is_copy(ours[name], ours[main])]
    notes = [f"the signature {quoted(copies)} is a copy of {main!r}, which AFTER leaves out"] * bool(copies)
    if lost := [name for name in ours if name not in theirs and name not in copies]:
        reason = f"{after.label} has lost the signature {quoted(lost)}; {_WAY_OUT}"
        return _without_a_check(before, after, options, Verdict.DIFFERENT, reason)
    repeated = [name for name in theirs if name != main and _repeats(name, main, ours, theirs, options)]
    ours = {name: ours[name] for name in theirs if name not in repeated}
    entry = (
        check(ours[main], theirs[main], options)
        if len(ours) == 1
        else _together(_entries(ours, theirs, options, check))
    )
    return _noted(entry, notes)


def _goes_by_tensors(after: Model, before: Model) -> bool:
    """As `convert` writes a file by default: its one signature only lists BEFORE's tensors, and keeps no keys."""
    ours, theirs = before.entry_point, after.entry_point
    if not (ours and theirs) or len(after.signatures) > 1 or has_the_keys(after, before):
        return False
    ends = (ours.inputs, theirs.inputs), (ours.outputs, theirs.outputs)
    return all(listed == {tensor: tensor for tensor in keys.values()} for keys, listed in ends)


def _repeats(name: str, main: str, ours: Mapping[str, Model], theirs: Mapping[str, Model], options: Options) -> bool:
    """Whether its check would be that of the main signature over again."""
    has_own_data = any(each.signature == name for each in options.data.records)
    if has_own_data or main not in theirs or any(each.writes_variables for each in (*ours.values(), *theirs.values())):
        return False
    return all(has_the_keys(side[name], side[main]) and is_copy(side[name], side[main]) for side in (theirs, ours))


def has_the_keys(model: Model, main: Model) -> bool:
    ours, theirs = model.entry_point, main.entry_point
    return bool(
        ours and theirs and (ours.inputs.keys(), ours.outputs.keys()) == (theirs.inputs.keys(), theirs.outputs.keys())
    )


def is_copy(model: Model, main: Model) -> bool:
    """Keras exports its function under two names, and a converter need not keep both."""
    try:
        return diff_models(*unfolded_pair(main, model, Options()), Options()).proved
    except GraphcheckError:
        return False


def _entries(ours: dict[str, Model], theirs: dict[str, Model], options: Options, check: Check) -> dict[str, Entry]:
    """By the words for what each is about. It stops at the first difference."""
    main, entries = next(iter(ours)), dict[str, Entry]()
    stated = dict(options_of_each(ours, options))
    for name, model in ours.items():
        arguments = model, theirs[name], stated[name]
        entries[repr(name)] = check(*arguments) if name == main else _tried(check, *arguments)
        if entries[repr(name)].status is Status.DIFFERENT:
            return entries
    if not any(each.writes_variables for each in (*ours.values(), *theirs.values())):
        return entries
    words, in_turn = _in_any_order(ours, theirs, stated, check)
    # By itself, a signature that only stores, or only reads what another stored, may well show nothing.
    shown = [repr(name) for name in ours if not stated[name].data and stated[name].budget == Budget()]
    kept = {name: each for name, each in entries.items() if not (each.status.failed and name in shown)}
    return (entries if in_turn.status is Status.INCONCLUSIVE else kept) | {f"{words} called in turn": in_turn}


def _in_any_order(
    ours: dict[str, Model], theirs: dict[str, Model], stated: Mapping[str, Options], check: Check
) -> tuple[str, Entry]:
    """All of them, and then each two by themselves, since a third may wipe what one has stored for the other."""
    whole = _in_turn(ours, theirs, stated, check)
    writers = {name for name in ours if ours[name].writes_variables or theirs[name].writes_variables}
    for two in combinations(ours, 2) if len(writers) > 1 and len(ours) > 2 else ():
        if whole.status is not Status.DIFFERENT and writers.intersection(two):
            entry = _in_turn({name: ours[name] for name in two}, {name: theirs[name] for name in two}, stated, check)
            if entry.status is Status.DIFFERENT:
                return quoted(two), entry
    return quoted(ours), whole


def _in_turn(ours: dict[str, Model], theirs: dict[str, Model], stated: Mapping[str, Options], check: Check) -> Entry:
    """One signature may store what another reads."""
    first = next(iter(ours))
    plain = _without_inputs(stated[first])
    try:
        before, after = (side[first].in_turn(side) for side in (ours, theirs))
    except GraphcheckError as error:
        return _not_compared(ours[first], theirs[first], plain, error)
    options = replace(plain, budget=Budget())
    for name, model in ours.items():
        keys = model.entry_point.inputs if model.entry_point else {}
        joined = {tensor: f"{name}/{key}" for key, tensor in keys.items()}
        own = _carried(stated[name], model, joined)
        options = replace(
            options,
            shapes={**options.shapes, **own.shapes},
            ranges={**options.ranges, **own.ranges},
            dims={**options.dims, **own.dims},
        )
    return _tried(check, before, after, options)


def _tried(check: Check, before: Model, after: Model, options: Options) -> Entry:
    """The user did not ask for this signature by name, so that it cannot be run is no fault of their input."""
    try:
        return check(before, after, options)
    except GraphcheckError as error:
        return _not_compared(before, after, options, error)


def _not_compared(before: Model, after: Model, options: Options, error: GraphcheckError) -> Entry:
    return _without_a_check(before, after, options, Verdict.INCONCLUSIVE, f"{error}; {_WAY_OUT}")


def _without_a_check(before: Model, after: Model, options: Options, verdict: Verdict, reason: str) -> Entry:
    result = Result(verdict, reason, before.label, after.label, seed=options.seed)
    return Entry(after.label, before.label, Status(verdict), reason, result, Size(*before.size), Size(*after.size))


def options_of_each(models: Mapping[str, Model], options: Options) -> Iterator[tuple[str, Options]]:
    """What is said of an input of the first signature also holds for those with its key, type and shape."""
    (main, first), *others = models.items()
    records = options.data.records
    if any(each.signature in models and each.signature != main for each in records):
        rest = [each for each in records if each.signature == main or each.signature not in models]
        options = replace(options, data=replace(options.data, records=rest))
    yield main, options
    for name, model in others:
        ours, theirs = (each.entry_point.inputs if each.entry_point else {} for each in (first, model))
        pairs = ((ours[key], theirs[key]) for key in ours if key in theirs)
        alike = {old: new for old, new in pairs if str(first.static(old)) == str(model.static(new))}
        named = with_names(first, options).renamed(alike.get)
        own = [each for each in records if each.signature == name]
        data = Data(own, is_series=True) if own else named if named.names else Data()
        # Top-1 and top-5 are about classes, which the other signatures need not give.
        budget = replace(options.budget.renamed(lambda output: None), min_top1=None, min_top5=None)
        yield name, replace(_carried(options, first, alike), data=data, budget=budget)


def _without_inputs(options: Options) -> Options:
    return replace(options, shapes={}, ranges={}, dims={}, data=Data(), labels=Data())


def _carried(options: Options, model: Model, new_names: Mapping[str, str]) -> Options:
    """The shapes, ranges and sizes that are stated for those of the model's inputs, under their new names."""

    def renamed(stated: Mapping[str, T]) -> dict[str, T]:
        tensors = {resolve(model, name, "input"): value for name, value in stated.items()}
        return {new_names[tensor]: value for tensor, value in tensors.items() if tensor in new_names}

    axes = ((*name.rpartition(".")[::2], sizes) for name, sizes in options.dims.items())
    dims = {f"{new}.{axis}": sizes for name, axis, sizes in axes if name for new in renamed({name: None})}
    return replace(_without_inputs(options), shapes=renamed(options.shapes), ranges=renamed(options.ranges), dims=dims)


def _together(entries: Mapping[str, Entry]) -> Entry:
    worst = Status.worst(each.status for each in entries.values())
    words, entry = next(each for each in entries.items() if each[1].status is worst)
    results = {name: each.result for name, each in entries.items() if each.result}
    assert entry.result
    if worst is not Status.EQUIVALENT:
        return _with_result(entry, replace(entry.result, reason=f"in the signature {words}, {entry.reason}"))
    proved = all(each.proved for each in results.values())
    parts = (f"in the signature {name} {each.reason.partition('; ')[2]}" for name, each in results.items())
    return _with_result(entry, replace(entry.result, proved=proved, reason="; ".join([basis(proved), *parts])))


def _with_result(entry: Entry, result: Result) -> Entry:
    return replace(entry, reason=result.reason, result=result)


def _noted(entry: Entry, notes: list[str]) -> Entry:
    return replace(entry, result=entry.result and replace(entry.result, notes=(*entry.result.notes, *notes)))
