"""Pipelines: steps that run one after another, written as text or known by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, Graph
from graphcheck.ir.names import canonical, renamed_tensor
from graphcheck.passes import grammar
from graphcheck.passes.driver import Step, apply
from graphcheck.passes.job import Applied
from graphcheck.passes.registry import find_pass
from graphcheck.records import record

_HEXAGON_TRANSFORMS = (
    "fuse_remote_graph",
    "place_remote_graph_arguments",
    "rewrite_quantized_stripped_model_for_hexagon",
)


@record
class NamedPipeline:
    name: str
    steps: Callable[[], list[Step]]

    @property
    def summary(self) -> str:
        return " ".join((self.steps.__doc__ or "").split())


_pipelines: dict[str, NamedPipeline] = {}
PIPELINES: Mapping[str, NamedPipeline] = _pipelines


def named_pipeline(steps: Callable[[], list[Step]]) -> Callable[[], list[Step]]:
    """Register a function that lists steps. Its name can then be used like a pass's."""
    _pipelines[steps.__name__] = NamedPipeline(steps.__name__, steps)
    return steps


def parse_pipeline(text: str) -> list[Step]:
    """Every name and parameter is checked before anything runs."""
    steps = []
    for call in grammar.parse(text):
        if call.name in _HEXAGON_TRANSFORMS:
            raise GraphcheckError(f"{call.name} only serves a Hexagon DSP, which graphcheck does not; leave it out")
        values = dict(call.values)
        ignore_errors = grammar.convert(values.pop("ignore_errors", ["false"]), bool, f"{call.name}: ignore_errors")
        if call.name not in _pipelines:
            found = find_pass(call.name, also=_pipelines)
            steps.append(Step.of(found(**grammar.bind(found, values)), ignore_errors=ignore_errors))
        elif values:
            raise GraphcheckError(f"the pipeline {call.name} takes no parameters; write out its passes to set them")
        else:
            steps += [
                replace(step, ignore_errors=step.ignore_errors or ignore_errors)
                for step in _pipelines[call.name].steps()
            ]
    return steps


def run_pipeline(
    steps: str | Iterable[Step],
    graph: Graph,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    data: Sequence[Mapping[str, Array]] = (),
) -> Iterator[Applied]:
    """Each step's result in turn. An input that a step has dropped as unused is not passed to the next."""
    if inputs is not None:
        inputs = [graph.resolve(name, "input") for name in inputs]
    for step in parse_pipeline(steps) if isinstance(steps, str) else steps:
        applied = apply(step, graph, inputs, outputs, data=data)
        yield applied
        graph = applied.graph
        inputs = inputs and [renamed_tensor(tensor, applied.renamed) for tensor in inputs]
        inputs = inputs and [tensor for tensor in inputs if graph.has_tensor(tensor)]
        outputs = outputs and [renamed_tensor(canonical(tensor), applied.renamed) for tensor in outputs]
