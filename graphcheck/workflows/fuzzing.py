"""Fuzzing a pass, a function or a command: choosing the examples, telling what was found, and saving it as cases."""

import itertools
import json
import math
import os
import re
import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hypothesis import strategies as st

from graphcheck import files
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.formats import graphdef
from graphcheck.fuzz import examples as drawing
from graphcheck.fuzz.campaign import Effort, run_campaign
from graphcheck.fuzz.code import builder_code, spelt
from graphcheck.fuzz.examples import Example
from graphcheck.fuzz.outcomes import Campaign, Finding, Kind, Outcome
from graphcheck.fuzz.properties import check_passes
from graphcheck.fuzz.screen import feeds_for
from graphcheck.fuzz.tools import FORMATS, Tool, model_for
from graphcheck.ir import Graph
from graphcheck.ir.cutting import cut
from graphcheck.ir.validation import validate
from graphcheck.passes.driver import Step
from graphcheck.passes.registry import PASSES, Invocation, Pass
from graphcheck.records import record
from graphcheck.report.plain import counted, file_name, printable
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.options import Options
from graphcheck.workflows.case_files import write_case
from graphcheck.workflows.keys import CASE_SUFFIX, choice, number, read_value
from graphcheck.workflows.rewriting import pipeline_name, steps_of

ORDERS = "random orders of passes"
_TOOL_SHRINKS = 40


class Unsound(AssertionError):
    """The fuzzer found a fault, or showed nothing. The message is the whole report."""


@record
class FuzzReport:
    campaign: Campaign

    @property
    def passed(self) -> bool:
        return self.campaign.passed

    @property
    def fire_rate(self) -> float:
        return self.campaign.fired / max(self.campaign.examples, 1)

    @property
    def counterexamples(self) -> list[Graph]:
        return [finding.outcome.example.graph for finding in self.campaign.findings]

    def __str__(self) -> str:
        return "\n".join(_lines(self.campaign))


def fuzz_rewrite(
    rewrite: object,
    example: object = None,
    *,
    examples: int | None = None,
    seed: int | None = None,
    input_range: tuple[float, float] | None = None,
    format: str = "graphdef",
    keep_going: bool = False,
    seconds: float | None = None,
    save: files.PathLike | None = None,
) -> FuzzReport:
    """Fuzz a pass, a pipeline string, or a function from model to model.

    `example` is a graph on which it fires, which is varied, or a Hypothesis strategy for graphs. With none, a pass
    of graphcheck's gets its own patterns, and anything else random graphs and all those patterns.
    """
    is_tool = callable(rewrite) and not isinstance(rewrite, Pass)
    effort = Effort(
        None if examples is None else read_value(number(int, 1), examples, "examples"),
        None if seed is None else read_value(number(int, 0), seed, "seed"),
        keep_going,
        None if seconds is None else read_value(number(float, 0.001), seconds, "seconds"),
        _TOOL_SHRINKS if is_tool else Effort.shrinks,
    )
    format = read_value(choice(*FORMATS), format, "format")
    domain = None if input_range is None else read_value(_interval, input_range, "input_range")
    folder = None if save is None else files.make_folder(save)
    if is_tool:
        assert callable(rewrite)
        name, check = getattr(rewrite, "__name__", type(rewrite).__name__), Tool(rewrite, format).check
        drawn = _graphs(example, tame=False).map(Example)
    else:
        name, drawn = _pass_examples(rewrite, example)
        check = check_passes
    campaign = run_campaign(name, drawn.map(lambda each: replace(each, domain=domain)), check, effort)
    if folder:
        campaign.findings = [_saved(finding, name, folder, format) for finding in campaign.findings]
    return FuzzReport(campaign)


def assert_sound(rewrite: object, example: object = None, **options: Any) -> FuzzReport:
    """Like `fuzz_rewrite`, but raises an AssertionError with the smallest counterexample, or if nothing was shown."""
    __tracebackhide__ = True
    report = fuzz_rewrite(rewrite, example, **options)
    if not report.passed:
        raise Unsound(str(report))
    return report


def _interval(value: Any) -> tuple[float, float]:
    ends = [*map(number(float), value)] if isinstance(value, Sequence) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("a lowest and a highest value, such as (0, 1)")
    return ends[0], ends[1]


def example_graph(example: object) -> Graph:
    """The user's example, with its interface spelt out. It must run."""
    model = open_model(example)
    if not isinstance(model, GraphModel):
        raise GraphcheckError(f"{model.label}: an example must be a GraphDef or a Graph, not a {model.format} model")
    interface = choose_interface(model, Options())
    validate(model.graph, interface.outputs, interface.inputs)
    specs = {name: (spec.dtype, model.static(name).shape or spec.shape) for name, spec in interface.specs.items()}
    graph = cut(model.graph, specs, interface.outputs)
    for feeds in feeds_for(graph):
        GraphModel(graph).run(feeds, graph.outputs)
        break
    return graph


def _graphs(example: object, *, tame: bool) -> st.SearchStrategy[Graph]:
    if isinstance(example, st.SearchStrategy):
        return example
    if example is None:
        return drawing.from_picks(drawing.graph_for_any_tool)
    return drawing.from_picks(partial(drawing.variation, example=example_graph(example), tame=tame))


def _pass_examples(rewrite: Any, example: object) -> tuple[str, st.SearchStrategy[Example]]:
    if rewrite == ORDERS:
        passes = [each for each in PASSES.values() if drawing.can_run_anywhere(each) and drawing.patterns_of(each)]
        return ORDERS, drawing.from_picks(partial(drawing.order_example, passes=passes))
    if isinstance(rewrite, str) and rewrite in PASSES:
        rewrite = PASSES[rewrite]  # Its patterns know the arguments that it needs.
    steps = tuple(steps_of(rewrite))
    if not steps:
        raise GraphcheckError("there is nothing to fuzz; name a pass")
    name, invocations = pipeline_name(rewrite, steps), [each for step in steps for each in step.invocations]
    patterns = [pattern for each in invocations for pattern in drawing.patterns_of(each.pass_)]
    own = drawing.from_picks(partial(drawing.pattern_example, patterns=patterns))
    if patterns and example is None and len(invocations) == 1 and not invocations[0].arguments:
        return name, own
    for each in invocations:
        if lacking := [key for key in each.pass_.required_parameters if key not in each.arguments]:
            raise GraphcheckError(f"{each.pass_.name} needs the parameter {lacking[0]}")
    graphs = _graphs(example, tame=any(each.pass_.assumption for each in invocations))
    if patterns and example is None:
        graphs = own.map(lambda each: each.graph) | graphs
    return name, graphs.map(lambda graph: Example(graph, steps))


def load_rewrite(name: str) -> object:
    """What a word on the command line stands for: `FILE.py:NAME`, or else a pass or a pipeline."""
    path, _, attribute = name.rpartition(":")
    if not path.lower().endswith(".py"):
        if name not in PASSES:
            steps_of(name)
        return name
    files.read_bytes(path)
    defined = runpy.run_path(os.fspath(files.expand(path)))
    if not callable(defined.get(attribute)):
        raise GraphcheckError(f"{path} defines no pass or function {attribute!r}{suggestion(attribute, defined)}")
    return defined[attribute]


def _lines(campaign: Campaign) -> Iterator[str]:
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
    if not campaign.fired or campaign.kinds[Kind.REFUSED]:
        yield from (
            f"  declined {count} like this: {printable(why)}" for why, count in campaign.declines.most_common(5)
        )
    for finding in campaign.findings:
        outcome = finding.outcome
        times = f" ({finding.count} times)" if finding.count > 1 else ""
        nodes = counted(len(outcome.example.graph), "node")
        yield f"\n{outcome.kind}{times}, on {nodes}: {printable(outcome.reason)}\n"
        yield _reproducer(outcome, campaign.name)
        yield f"\nsaved as {printable(finding.case)}\n" if finding.case else ""


def _reproducer(outcome: Outcome, name: str) -> str:
    return f"{builder_code(outcome.example.graph)}\n{_last_line(outcome, name)}"


def _last_line(outcome: Outcome, name: str) -> str:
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


def _saved(finding: Finding, name: str, folder: Path, format: str) -> Finding:
    """Under a name that is free, or that holds this very finding."""
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40].strip('_')}_{file_name(_reproducer(finding.outcome, name))[-8:]}"
    for count in itertools.count(1):
        with files.scratch_folder(folder) as scratch:
            case = _write_finding(finding.outcome, name, scratch / (stem if count == 1 else f"{stem}_{count}"), format)
            if files.move_files(scratch, folder, over_copies=True):
                break
    return replace(finding, case=str(folder / case.name))


def _write_finding(outcome: Outcome, name: str, stem: Path, format: str) -> Path:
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
