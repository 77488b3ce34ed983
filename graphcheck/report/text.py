"""Reports as terminal text: the verdict first, then where and by how much, then what the run showed."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from graphcheck.report.entries import Entry, Report, Size, Status
from graphcheck.report.plain import byte_count, counted, printable, shell_command, some, table
from graphcheck.verify.result import Accuracy, Deviation, Divergence, NodeView, Result

LOSSY = ("approximate", "quantizing")
"""The fidelities at which an error is more than rounding."""

_DULL_ATTRS = ("T", "use_cudnn_on_gpu")
_MOST_ROWS = 5
_MOST_OUTPUTS = 12


def render(report: Report) -> str:
    return "\n\n".join(f"== {printable(e.model)}: {printable(e.name)}\n{describe(e)}" for e in report.entries) + "\n"


def describe(entry: Entry) -> str:
    blocks = [[headline(entry), *_sides(entry)], entry_table(entry.steps, "step", indent="  ")]
    if entry.result:
        blocks += _findings(entry.result)
    notes = [*entry.remarks, *(entry.result.notes if entry.result else ())]
    blocks.append([f"Note: {printable(note)}" for note in dict.fromkeys(notes)])
    blocks.append(
        table(
            _filled(
                ("Reproducer:", entry.reproducer and shell_command(["pytest", entry.reproducer])),
                ("Repeat with:", _command(entry)),
            )
        )
    )
    return "\n\n".join("\n".join(block) for block in blocks if block)


def headline(entry: Entry) -> str:
    return f"{entry.status.upper()}: {printable(entry.reason)}"


def entry_table(entries: Sequence[Entry], title: str, *, indent: str = "") -> list[str]:
    if not entries:
        return []
    header = (title, "rewrites", "nodes", "size", "error", "tolerance", "fidelity", "verdict")
    return _used_columns([header, *map(_entry_row, entries)], right=(1, 2, 3, 4, 5), indent=indent)


def _entry_row(entry: Entry) -> tuple[str, ...]:
    before, after, result = entry.before, entry.after, entry.result
    sizes = ("", "")
    if before and after:
        sizes = (
            _change(f"{before.nodes:,}", f"{after.nodes:,}"),
            _change(*map(byte_count, (before.bytes, after.bytes))),
        )
    fired = f"{entry.fired:,}" if entry.fired else ""
    return (
        entry.name,
        fired,
        *sizes,
        *_errors(result.worst if result else None),
        result.fidelity if result else "",
        entry.status,
    )


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def _used_columns(rows: Sequence[Sequence[str]], *, right: Sequence[int], indent: str) -> list[str]:
    """A table without the columns that hold nothing but their heading."""
    used = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    aligned = [position for position, index in enumerate(used) if index in right]
    return table(([row[index] for index in used] for row in rows), right=aligned, indent=indent)


def _filled(*rows: tuple[str, str]) -> list[tuple[str, str]]:
    return [row for row in rows if row[1]]


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [printable(title), *lines] if lines else []


def _command(entry: Entry) -> str:
    return entry.command if entry.status.failed else ""


def _sides(entry: Entry) -> list[str]:
    if entry.steps or not entry.result or entry.result.before == entry.result.after:
        return []
    sides = (("before", entry.result.before, entry.before), ("after", entry.result.after, entry.after))
    return table(((side, label, _size(size)) for side, label, size in sides), indent="  ")


def _size(size: Size | None) -> str:
    return f"{counted(size.nodes, 'node')}, {byte_count(size.bytes)}" if size else ""


def _error(value: float) -> str:
    return f"{value:.1e}" if value else "0"


def _errors(deviation: Deviation | None) -> tuple[str, str]:
    return (_error(deviation.error), _error(deviation.tolerance)) if deviation else ("", "")


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _findings(result: Result) -> list[list[str]]:
    where = result.divergence
    return [
        _section(f"The models first part on {where.sample}", _divergence(where)) if where else [],
        _section("Over budget", table(([miss] for miss in result.over_budget), indent="  ")),
        _section("Outputs (errors are RMS, relative to the output)", _outputs(result)),
        _section("Layers that add the most error", _layers(result.layers) if result.fidelity in LOSSY else []),
        _section("Clipping", _clipping(result)),
        _section("What was tried", table(_coverage(result), indent="  ") if result.coverage.samples else []),
    ]


def _divergence(where: Divergence) -> list[str]:
    rows = [*_node("before", where.before, where.region_before, None)]
    rows += _node("after", where.after, where.region_after, where.before)
    if found := where.deviation:
        times = f" ({found.ratio:,.{0 if found.ratio > 10 else 1}f} times)" if math.isfinite(found.ratio) else ""
        rows.append(("error", f"{_error(found.error)} against a tolerance of {_error(found.tolerance)}{times}"))
    if worst := where.worst:
        rows.append(("worst element", f"{list(worst.index)} was {worst.before:.8g}, is {worst.after:.8g}"))
    return table(_filled(*rows, ("looks like", where.looks_like)), indent="  ")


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


def _outputs(result: Result) -> list[str]:
    """A run that found a difference ends there, so it has an accuracy but no tolerance."""
    accuracy = {each.output: each for each in result.accuracy}
    complete = () if result.divergence else result.outputs
    deviations = {each.before: each for each in sorted(complete, key=lambda each: -each.ratio)}
    errors = {name: (_error(each.error), "") for name, each in accuracy.items()}
    errors |= {name: _errors(each) for name, each in deviations.items()}
    rows = [(name, *errors[name], *_accuracy(accuracy.get(name))) for name in deviations | accuracy]
    if not rows:
        return []
    header = ("output", "error", "tolerance", "SNR", "cosine", "top-1", "top-5")
    lines = _used_columns([header, *rows[:_MOST_OUTPUTS]], right=range(1, len(header)), indent="  ")
    return [*lines, f"  and {len(rows) - _MOST_OUTPUTS:,} more"] if len(rows) > _MOST_OUTPUTS else lines


def _accuracy(found: Accuracy | None) -> tuple[str, ...]:
    if found is None:
        return ("",) * 4
    snr = "exact" if found.snr_db == math.inf else f"{found.snr_db:.1f} dB"
    return snr, f"{found.cosine:.6f}", _share(found.top1), _share(found.top5)


def _layers(layers: Sequence[Deviation]) -> list[str]:
    worst = sorted((each for each in layers if each.error), key=lambda each: -each.error)[:_MOST_ROWS]
    rows = [(each.before, *_errors(each)) for each in worst]
    return table([("layer", "error", "tolerance"), *rows], right=(1, 2), indent="  ") if rows else []


def _clipping(result: Result) -> list[str]:
    worst = sorted(result.clipping, key=lambda each: -each.effect)[:_MOST_ROWS]
    rows = [
        (each.tensor, f"{each.low:.4g} to {each.high:.4g}", f"{each.share:.2%}", _error(each.effect)) for each in worst
    ]
    return table([("tensor", "range", "clipped", "error"), *rows], right=(2, 3), indent="  ") if rows else []


def _coverage(result: Result) -> Iterator[tuple[str, str]]:
    coverage = result.coverage
    yield from _listed("inputs", [f"{name}: {text}" for name, text in result.inputs.items()])
    yield "samples", f"{some(coverage.samples, 6)}; seed {result.seed}"
    yield from _listed("set aside", coverage.set_aside)
    if coverage.unexercised:
        yield "never ran", some(coverage.unexercised)
    if result.equivalent and coverage.smallest_caught:
        yield "sensitivity", f"a relative error of about {coverage.smallest_caught:.0e} would have been caught"


def _listed(label: str, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    shown = [*lines[:_MOST_ROWS], f"and {len(lines) - _MOST_ROWS:,} more"] if len(lines) > _MOST_ROWS + 1 else lines
    return (("" if index else label, line) for index, line in enumerate(shown))


def closing_table(report: Report) -> list[str]:
    """For each model, a row for each check that did something, and a count of the others."""
    by_model: dict[str, list[Entry]] = {}
    for entry in report.entries:
        by_model.setdefault(entry.model, []).append(entry)
    lines = []
    for model, entries in by_model.items():
        idle: Counter[Status] = Counter(
            entry.status for entry in entries if entry.status in (Status.UNCHANGED, Status.SKIPPED)
        )
        lines += [printable(model), *entry_table([e for e in entries if e.status not in idle], "check", indent="  ")]
        words = {Status.UNCHANGED: "changed nothing", Status.SKIPPED: "did not apply"}
        if idle:
            lines.append(f"  {', '.join(f'{idle[s]} {words[s]}' for s in words if idle[s])} (-rs says why)")
    return lines
