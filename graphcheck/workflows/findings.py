"""What a fuzzing run found, as a report and as cases that pytest collects."""

import io
import itertools
import json
import math
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcheck import files
from graphcheck.formats import graphdef
from graphcheck.fuzz.code import builder_code, spelt
from graphcheck.fuzz.examples import Example
from graphcheck.fuzz.outcomes import Campaign, Finding, Kind, Outcome
from graphcheck.fuzz.tools import model_for
from graphcheck.passes.driver import Step
from graphcheck.passes.registry import Invocation
from graphcheck.report.plain import counted, file_name, printable
from graphcheck.workflows.case_files import write_case
from graphcheck.workflows.keys import CASE_SUFFIX

if TYPE_CHECKING:
    from graphcheck.fuzz.onnx_trials.examples import OnnxExample

_WIDTH = 116


def report_lines(campaign: Campaign) -> Iterator[str]:
    rest = (Kind.HELD, Kind.UNCHANGED)
    counts = "".join(f"; {kind}: {campaign.kinds[kind]}" for kind in Kind if campaign.kinds[kind] and kind not in rest)
    share = math.floor(100 * campaign.fired / max(campaign.examples, 1))
    tried = counted(campaign.examples, "example")
    yield f"{'ok  ' if campaign.passed else 'FAIL'} {printable(campaign.name)}: fired in {share}% of {tried}{counts}"
    if not campaign.fired:
        yield "  It never fired, so nothing was shown. Give an example graph on which it does."
    elif not (campaign.kinds[Kind.HELD] or campaign.findings):
        yield "  Every example on which it fired was inconclusive, so nothing was shown."
        yield from (f"  {count} like this: {printable(why)}" for why, count in campaign.doubts.most_common(3))
    elif campaign.kinds[Kind.CRASH] == campaign.examples and _was_given_graphs(campaign):
        yield "  It crashed on every TensorFlow graph. If it takes ONNX models, give --format onnx."
    if not campaign.fired or campaign.kinds[Kind.REFUSED]:
        yield from (
            f"  declined {count} like this: {printable(why)}" for why, count in campaign.declines.most_common(5)
        )
    for why, count in campaign.lacks.most_common(3):
        yield f"  {count} ran before, and now do not load in ONNX Runtime: {printable(why)}"
    yield from _firing(campaign)
    for finding in campaign.findings:
        outcome = finding.outcome
        times = f" ({finding.count} times)" if finding.count > 1 else ""
        nodes = counted(len(outcome.example.ops), "node")
        blamed = f" in {printable(outcome.blamed)}" if outcome.blamed else ""
        yield f"\n{outcome.kind}{blamed}{times}, on {nodes}: {printable(outcome.reason)}"
        yield "".join(f"  {printable(remark)}\n" for remark in outcome.remarks)
        yield _reproducer(outcome, campaign.name)
        yield f"\nsaved as {printable(finding.case)}\n" if finding.case else ""


def _was_given_graphs(campaign: Campaign) -> bool:
    """Whether it is a function or a command, whose format only the user knows."""
    example = campaign.findings[0].outcome.example
    return isinstance(example, Example) and not example.steps


def _firing(campaign: Campaign) -> Iterator[str]:
    counts = campaign.passes.most_common()
    fired, idle = [f"{name}\0{count}" for name, count in counts if count], [name for name, count in counts if not count]
    for title, items in ((campaign.fired_title, fired), ("never fired", idle)):
        if items and fired:
            listed = textwrap.fill(", ".join(items), _WIDTH, initial_indent=f"  {title}: ", subsequent_indent="    ")
            yield "\n".join(map(printable, listed.replace("\0", " ").split("\n")))


def _reproducer(outcome: Outcome[Any], name: str) -> str:
    if isinstance(outcome.example, Example):
        return f"{builder_code(outcome.example.graph)}\n{_last_line(outcome, name)}"
    from graphcheck.fuzz.onnx_trials.text import as_text

    return "\n".join(map(printable, as_text(outcome.example.graph, outcome.witness).split("\n")))


def _last_line(outcome: Outcome[Example], name: str) -> str:
    """The call that shows the fault again."""
    example = outcome.example
    if not example.steps and not name.isidentifier():
        return 'graphcheck.save(graph, "before.pb")'
    rewrite = repr(_spec(example.steps[0])) if example.steps else name
    if outcome.kind is Kind.WRONG and example.steps:
        ranges = f", ranges=dict.fromkeys(graph.inputs, {example.domain})" if example.domain else ""
        return f"graphcheck.assert_equivalent(graph, {rewrite}{ranges})"
    return f"graphcheck.assert_sound({rewrite}, graph)"


def _spec(step: Step) -> str:
    """As a pipeline string spells it."""
    return " ".join(map(_call_text, step.invocations))


def _call_text(invocation: Invocation) -> str:
    listed = (
        (key, value if isinstance(value, list | tuple) else [value]) for key, value in invocation.arguments.items()
    )
    words: dict[type, Callable[[Any], str]] = {str: json.dumps, bool: json.dumps}
    given = [f"{key}={words.get(type(item), spelt)(item)}" for key, items in listed for item in items]
    return invocation.pass_.name + (f"({', '.join(given)})" if given else "")


def saved(finding: Finding, name: str, folder: Path, format: str) -> Finding:
    """Under a name that is free, or that holds this very finding."""
    outcome = finding.outcome
    words = re.sub(r"[^A-Za-z0-9]+", "_", f"{name} {outcome.blamed}")[:60].strip("_")
    stem = f"{words}_{file_name(_reproducer(outcome, name))[-8:]}"
    for count in itertools.count(1):
        with files.scratch_folder(folder) as scratch:
            path = scratch / (stem if count == 1 else f"{stem}_{count}")
            is_graph = isinstance(outcome.example, Example)
            case = _write_finding(outcome, name, path, format) if is_graph else write_onnx_finding(outcome, path)
            if files.move_files(scratch, folder, over_copies=True):
                break
    return replace(finding, case=str(folder / case.name))


def write_onnx_finding(outcome: "Outcome[OnnxExample]", stem: Path, **keys: Any) -> Path:
    """A crash leaves nothing to compare, so only its model is saved."""
    from graphcheck.fuzz.onnx_trials.text import as_text

    model = outcome.example.graph
    files.write_file(before := Path(f"{stem}.onnx"), model.SerializeToString())
    if not outcome.made:
        return before
    files.write_file(after := f"{stem}_after{outcome.made[0]}", outcome.made[1])
    if outcome.witness:
        arrays: dict[str, Any] = dict(outcome.witness)
        np.savez(content := io.BytesIO(), **arrays)
        files.write_file(data := f"{stem}.npz", content.getvalue())
        keys |= {"inputs": list(arrays), "data": data}
    comment = "\n".join([f"{outcome.kind}: {outcome.reason}", *outcome.remarks, "", as_text(model, outcome.witness)])
    return write_case(f"{stem}{CASE_SUFFIX}", before, comment=comment, against=after, baseline=False, **keys)


def _write_finding(outcome: Outcome[Example], name: str, stem: Path, format: str) -> Path:
    """A pass's case runs the pass again, and a tool's holds the model that the tool made.

    Where no case file could show the fault, the code is saved.
    """
    example = outcome.example
    graph, code = example.graph, _reproducer(outcome, name)
    runs_again = example.steps and outcome.kind in (Kind.WRONG, Kind.CRASH, Kind.INVALID, Kind.INTERFACE)
    if not (runs_again or outcome.made) or graph.annotations or graph.variables or example.data:
        files.write_file(stem.with_suffix(".py"), code + "\n")
        return stem.with_suffix(".py")
    is_onnx = format == "onnx" and not example.steps
    model = stem.with_suffix(".onnx" if is_onnx else ".pbtxt")
    files.write_file(
        model, model_for(graph, format).SerializeToString() if is_onnx else graphdef.to_bytes(graph, text=True)
    )
    if outcome.made:
        keys = {"against": f"{stem}_after{outcome.made[0]}"}
        files.write_file(keys["against"], outcome.made[1])
    else:
        keys = {"transforms": _spec(example.steps[0])}
    return write_case(
        f"{stem}{CASE_SUFFIX}",
        model,
        comment=f"{outcome.kind}: {outcome.reason}",
        inputs=graph.inputs or None,
        outputs=graph.outputs,
        ranges=dict.fromkeys(graph.inputs, example.domain) if example.domain else None,
        baseline=False,
        **keys,
    )
