"""Fuzzing a pass, a function, a command or an installed optimiser: choosing the examples, and running them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hypothesis import strategies as st

from graphcheck import files
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.engines.optimisers import OPTIMISERS
from graphcheck.errors import GraphcheckError
from graphcheck.fuzz import examples as drawing
from graphcheck.fuzz.campaign import Effort, first_drawn, run_campaign
from graphcheck.fuzz.examples import Example
from graphcheck.fuzz.outcomes import Campaign
from graphcheck.fuzz.properties import check_passes
from graphcheck.fuzz.screen import Domain, feeds_for
from graphcheck.fuzz.tools import FORMATS, Tool, comes_from
from graphcheck.ir import Graph
from graphcheck.ir.cutting import cut
from graphcheck.ir.validation import validate
from graphcheck.passes.registry import PASSES, Pass
from graphcheck.records import record
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.options import Options
from graphcheck.workflows.findings import report_lines, saved
from graphcheck.workflows.keys import choice, number, read_value
from graphcheck.workflows.rewriting import pipeline_name, steps_of
from graphcheck.workflows.scripts import defined_in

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
    def counterexamples(self) -> list[Any]:
        """Each is a `Graph`, or a `ModelProto` where the examples were ONNX models."""
        return [finding.outcome.example.graph for finding in self.campaign.findings]

    @property
    def fired(self) -> dict[str, int]:
        """In how many ONNX models each pass changed something or, of a tool that does not tell, each op was changed."""
        return dict(self.campaign.passes.most_common())

    def __str__(self) -> str:
        return "\n".join(report_lines(self.campaign))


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
    isolate: bool = False,
    timeout: float = 60,
) -> FuzzReport:
    """Fuzz a pass, a pipeline string, a function from model to model, an ONNX optimiser by its name, or onnxscript's
    rewrite rules.

    `example` is a graph on which it fires, which is varied, or a Hypothesis strategy for graphs. With none, a pass
    of graphcheck's gets its own patterns, and anything else random graphs and all those patterns.

    On ONNX models, `isolate` runs a function in a child process, and `timeout` is the seconds that one call may take.
    """
    effort = Effort(
        None if examples is None else read_value(number(int, 1), examples, "examples"),
        None if seed is None else read_value(number(int, 0), seed, "seed"),
        keep_going,
        None if seconds is None else read_value(number(float, 0.001), seconds, "seconds"),
    )
    format = read_value(choice(*FORMATS), format, "format")
    domain = None if input_range is None else read_value(_interval, input_range, "input_range")
    folder = None if save is None else files.make_folder(save)
    timeout = read_value(number(float, 0.001), timeout, "timeout")
    if _takes_onnx_models(rewrite, example, format):
        from graphcheck.workflows.onnx_fuzzing import fuzz_on_onnx

        campaign = fuzz_on_onnx(rewrite, example, effort, domain, isolate=isolate, timeout=timeout)
    else:
        campaign = _fuzz_on_graphs(rewrite, example, effort, domain, format)
    if folder:
        campaign.findings = [saved(finding, campaign.name, folder, format) for finding in campaign.findings]
    return FuzzReport(campaign)


def is_tool(rewrite: object) -> bool:
    """Whether it is someone else's, and no pass of graphcheck's."""
    return _is_onnx_tool(rewrite) or (callable(rewrite) and not isinstance(rewrite, Pass))


def _is_onnx_tool(rewrite: object) -> bool:
    if isinstance(rewrite, list | tuple):
        return bool(rewrite) and all(not isinstance(each, str) and _is_onnx_tool(each) for each in rewrite)
    return rewrite.lower() in OPTIMISERS if isinstance(rewrite, str) else comes_from(rewrite, "onnxscript.rewriter")


def _takes_onnx_models(rewrite: object, example: object, format: str) -> bool:
    """A TensorFlow example for a function is varied as it is, and lowered each time."""
    if _is_onnx_tool(rewrite) or not is_tool(rewrite):
        return _is_onnx_tool(rewrite)
    if isinstance(example, st.SearchStrategy):
        return comes_from(first_drawn(example), "onnx")
    return format == "onnx" if example is None else open_model(example).format == "onnx"


def _fuzz_on_graphs(rewrite: Any, example: object, effort: Effort, domain: Domain, format: str) -> Campaign:
    if is_tool(rewrite):
        name, check = getattr(rewrite, "__name__", type(rewrite).__name__), Tool(rewrite, format).check
        drawn, effort = _graphs(example, tame=False).map(Example), replace(effort, shrinks=_TOOL_SHRINKS)
    else:
        name, drawn = _pass_examples(rewrite, example)
        check = check_passes
    return run_campaign(name, drawn.map(lambda each: replace(each, domain=domain)), check, effort)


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
        raise GraphcheckError(f"{model.label}: a pass's example must be a GraphDef or a Graph, not {model.format}")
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
    """What a word on the command line stands for: `FILE.py:NAME`, an ONNX optimiser, a pass or a pipeline."""
    if name.lower().endswith(".py"):
        raise GraphcheckError(f"say what to fuzz in that file, as in {name}:NAME")
    path, _, attribute = name.rpartition(":")
    if path.lower().endswith(".py"):
        with defined_in(path, attribute) as found:
            if not (callable(found) or _is_onnx_tool(found)):
                raise GraphcheckError(f"{name} is a {type(found).__name__}; name a pass, a function or a rewrite rule")
            return found
    if name.lower() in OPTIMISERS or name in PASSES:
        return name
    if name.lower().startswith("onnx"):
        raise GraphcheckError(f"there is no optimiser {name!r}; choose from {', '.join(OPTIMISERS)}")
    steps_of(name)
    return name
