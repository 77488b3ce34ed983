"""What a report says of one check, as tables of text. Each format lays the same tables out in its own way."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from graphcheck.report.entries import Entry, Size, Status
from graphcheck.report.plain import byte_count, counted, shell_command, some
from graphcheck.verify.result import Accuracy, Deviation, Divergence, LabelAccuracy, NodeView, Region, Result, basis

LOSSY = ("approximate", "quantizing")
"""The fidelities at which an error is more than rounding."""

_DULL_ATTRS = ("T", "use_cudnn_on_gpu")
_ADVISE = "a layer's own error is not its cost at the outputs; `graphcheck advise` finds the layers to keep in float"
_MOST_ROWS = 5
_MOST_OUTPUTS = 12
_MOST_REGIONS, _MOST_SAMPLED_REGIONS = 50, 2

Row = Sequence[str]


class Table(NamedTuple):
    title: str
    rows: Sequence[Row]
    header: Row = ()
    right: Sequence[int] = ()
    """The columns that hold numbers."""
    left_out: int = 0


def checks(entries: Sequence[Entry], noun: str) -> Table:
    header = (noun, "rewrites", "nodes", "size", "error", "tolerance", "accuracy", "fidelity", "basis", "verdict")
    return used_columns("", header, [_entry_row(entry) for entry in entries], right=range(1, 7))


def overview(entries: Sequence[Entry], most: int) -> Table:
    """Like `checks`, for the checks of many models."""
    shown = entries[:most]
    found = checks(shown, "check")
    rows = [(entry.model, *row) for entry, row in zip(shown, found.rows, strict=True)]
    return Table("", rows, ("model", *found.header), [index + 1 for index in found.right], len(entries) - len(shown))


def sides(entry: Entry) -> Table:
    if entry.steps or not entry.result or entry.result.before == entry.result.after:
        return Table("", [])
    both = (("before", entry.result.before, entry.before), ("after", entry.result.after, entry.after))
    return Table("", [(side, label, _size(size)) for side, label, size in both])


def findings(entry: Entry) -> list[Table]:
    if not (result := entry.result):
        return []
    where = result.divergence
    tables = [
        Table(f"The models first part on {where.sample}", _divergence(where)) if where else None,
        Table("Over budget", [(miss,) for miss in result.over_budget]),
        *_structure(result),
        _outputs(result),
        _label_accuracy(result.label_accuracy),
        _layers(result.layers) if result.fidelity in LOSSY else None,
        _clipping(result),
        Table("What was tried", list(_coverage(result))) if result.coverage.samples else None,
    ]
    return [each for each in tables if each and each.rows]


def notes(entry: Entry) -> list[str]:
    own = (each.notes for each in (entry.result, entry.advice) if each)
    result = entry.result
    is_too_coarse = result and result.over_budget and result.faithful and result.fidelity == "quantizing"
    hint = [_ADVISE] if is_too_coarse and not (entry.advice or entry.steps) else []
    return list(dict.fromkeys([*entry.remarks, *(note for notes in own for note in notes), *hint]))


def commands(entry: Entry) -> list[tuple[str, str]]:
    return _filled(
        ("Reproducer:", entry.reproducer and shell_command(["pytest", entry.reproducer])),
        ("Repeat with:", entry.command if entry.status.failed else ""),
    )


def used_columns(title: str, header: Row, rows: Sequence[Row], *, right: Sequence[int], left_out: int = 0) -> Table:
    """A table without the columns that hold nothing but their heading."""
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    kept = [[row[index] for index in used] for row in (header, *rows)]
    return Table(title, kept[1:], kept[0], [place for place, index in enumerate(used) if index in right], left_out)


def _entry_row(entry: Entry) -> tuple[str, ...]:
    before, after, result = entry.before, entry.after, entry.result
    sizes = ("", "")
    if before and after:
        sizes = (
            _change(f"{before.nodes:,}", f"{after.nodes:,}"),
            _change(*map(byte_count, (before.bytes, after.bytes))),
        )
    labelled = result.label_accuracy if result else ()
    fired = f"{entry.fired:,}" if entry.fired else ""
    return (
        entry.name,
        fired,
        *sizes,
        *_errors(result.worst if result else None),
        _change(f"{labelled[0].before:.2%}", f"{labelled[0].after:.2%}") if labelled else "",
        result.fidelity if result else "",
        basis(result.proved) if result and entry.status is Status.EQUIVALENT else "",
        entry.status,
    )


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def _filled(*rows: tuple[str, str]) -> list[tuple[str, str]]:
    return [row for row in rows if row[1]]


def _size(size: Size | None) -> str:
    return f"{counted(size.nodes, 'node')}, {byte_count(size.bytes)}" if size else ""


def _error(value: float) -> str:
    return f"{value:.1e}" if value else "0"


def _errors(deviation: Deviation | None) -> tuple[str, str]:
    return (_error(deviation.error), _error(deviation.tolerance)) if deviation else ("", "")


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _divergence(where: Divergence) -> list[tuple[str, str]]:
    rows = [*_node("before", where.before, where.region_before, None)]
    rows += _node("after", where.after, where.region_after, where.before)
    if found := where.deviation:
        times = f" ({found.ratio:,.{0 if found.ratio > 10 else 1}f} times)" if math.isfinite(found.ratio) else ""
        rows.append(("error", f"{_error(found.error)} against a tolerance of {_error(found.tolerance)}{times}"))
    if worst := where.worst:
        rows.append(("worst element", f"{list(worst.index)} was {worst.before:.8g}, is {worst.after:.8g}"))
    return _filled(*rows, ("looks like", where.looks_like))


def _node(side: str, node: NodeView, region: Iterable[NodeView], shown: NodeView | None) -> Iterator[tuple[str, str]]:
    """Of a node like the one already `shown`, only what sets it apart."""
    attrs = {name: value for name, value in node.attrs.items() if name not in _DULL_ATTRS}
    alike = shown is not None and shown.op == node.op
    if shown and alike:
        attrs = {name: value for name, value in attrs.items() if shown.attrs.get(name) != value}
    same = (
        ", with the same shapes and attributes" if shown and alike and shown.shapes == node.shapes and not attrs else ""
    )
    yield side, f"{node.name} ({node.op}{f', made by {node.rewrite}' if node.rewrite else ''}){same}"
    yield "", "" if same else node.shapes
    yield "", ", ".join(f"{name}={value}" for name, value in attrs.items())
    if others := [f"{each.name} ({each.op})" for each in region if each.name != node.name]:
        yield "", f"together with {some(others[::-1], 3)}"


def _structure(result: Result) -> Iterator[Table]:
    """All of it where no samples were run, and otherwise its beginning."""
    most = _MOST_SAMPLED_REGIONS if result.inputs else _MOST_REGIONS
    if result.rounded and not result.inputs:
        yield Table(f"Rounded in AFTER ({len(result.rounded):,})", [(some(result.rounded, _MOST_OUTPUTS),)])
    for number, region in enumerate(result.regions[:most], 1):
        rows, left_out = _region(region, _MOST_ROWS if result.inputs else _MOST_OUTPUTS)
        yield Table(
            f"The structure differs in region {number} of {len(result.regions):,}",
            rows,
            ("before", "after"),
            (),
            left_out,
        )
        yield Table("Changes there", [(each,) for each in region.changes[:_MOST_OUTPUTS]])


def _region(region: Region, most: int) -> tuple[list[Row], int]:
    pairs = list(
        zip_longest(
            *([f"{each.name} ({each.op})" for each in side] for side in (region.before, region.after)), fillvalue=""
        )
    )
    return list(pairs[:most]), max(len(pairs) - most, 0)


def _outputs(result: Result) -> Table:
    """A run that found a difference ends there, so it has an accuracy but no tolerance."""
    accuracy = {each.output: each for each in result.accuracy}
    complete = () if result.divergence else result.outputs
    deviations = {each.before: each for each in sorted(complete, key=lambda each: -each.ratio)}
    errors = {name: (_error(each.error), "") for name, each in accuracy.items()}
    errors |= {name: _errors(each) for name, each in deviations.items()}
    fed_back = sorted((each for each in accuracy.values() if each.fed_to), key=lambda each: -each.error)
    # The model's first output is its main one. The others follow, the worst first.
    names = (*[name for name, each in accuracy.items() if not each.fed_to][:1], *deviations, *accuracy)
    labels = {name: name for name in names if not (name in accuracy and accuracy[name].fed_to)}
    for worst in fed_back[:1]:
        labels[worst.output] = f"{worst.output} ({f'worst of {len(fed_back)} ' * (len(fed_back) > 1)}fed back)"
    rows = [(label, *errors[name], *accuracy_cells(accuracy.get(name))) for name, label in labels.items()]
    header = ("output", "error", "tolerance", "SNR", "cosine", "top-1", "top-5", "KL", "error on padding")
    title = "Outputs (errors are RMS, relative to the output)"
    shown = rows[:_MOST_OUTPUTS]
    return used_columns(title, header, shown, right=range(1, len(header)), left_out=len(rows) - len(shown))


def accuracy_cells(found: Accuracy | None) -> tuple[str, ...]:
    if found is None:
        return ("",) * 6
    snr = "exact" if found.snr_db == math.inf else f"{found.snr_db:.1f} dB"
    shares = map(_share, (None, None) if found.fed_to else (found.top1, found.top5))
    errors = ("" if each is None else _error(each) for each in (found.divergence, found.padded_error))
    return snr, f"{found.cosine:.6f}", *shares, *errors


def _label_accuracy(found: Sequence[LabelAccuracy]) -> Table:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.2%}"

    rows = [
        (each.output, f"{each.labels:,}", *map(share, (each.before, each.after, each.before_top5, each.after_top5)))
        for each in found
    ]
    header = ("output", "labels", "before", "after", "top-5 before", "top-5 after")
    return used_columns("Accuracy on the labels", header, rows, right=range(1, len(header)))


def _layers(layers: Sequence[Deviation]) -> Table:
    worst = sorted((each for each in layers if each.error), key=lambda each: -each.error)[:_MOST_ROWS]
    rows = [(each.before, *_errors(each)) for each in worst]
    return Table("Layers that add the most error", rows, ("layer", "error", "tolerance"), right=(1, 2))


def _clipping(result: Result) -> Table:
    worst = sorted(result.clipping, key=lambda each: -each.effect)[:_MOST_ROWS]
    rows = [
        (each.tensor, f"{each.low:.4g} to {each.high:.4g}", f"{each.share:.2%}", _error(each.effect)) for each in worst
    ]
    return Table("Clipping", rows, ("tensor", "range", "clipped", "error"), right=(2, 3))


def _coverage(result: Result) -> Iterator[tuple[str, str]]:
    coverage = result.coverage
    yield from _listed("inputs", [f"{name}: {text}" for name, text in result.inputs.items()])
    yield "samples", f"{some(coverage.samples, 6)}; seed {result.seed}"
    yield from _listed("set aside", coverage.set_aside)
    if coverage.unexercised:
        yield "never ran", some(coverage.unexercised)
    if result.equivalent and coverage.smallest_caught and not result.proved:
        yield "sensitivity", f"a relative error of about {coverage.smallest_caught:.0e} would have been caught"


def _listed(label: str, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    shown = [*lines[:_MOST_ROWS], f"and {len(lines) - _MOST_ROWS:,} more"] if len(lines) > _MOST_ROWS + 1 else lines
    return (("" if index else label, line) for index, line in enumerate(shown))
