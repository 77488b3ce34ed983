"""Giving a float lite graph its ranges, and putting it on integer kernels."""

from collections.abc import Iterable, Mapping, Sequence

from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.ir import Annotation, Array, DType, Graph, Range, execution_order
from graphcheck.ir.traversal import CONTROL_FLOW
from graphcheck.passes.converter import phases
from graphcheck.passes.converter.calibration import extremes, with_ranges
from graphcheck.passes.converter.grids import CODES, NO_RANGE
from graphcheck.passes.driver import Step
from graphcheck.passes.job import Job
from graphcheck.passes.pipeline import run_pipeline
from graphcheck.passes.transforms.naming import rewired

Spans = Mapping[str, tuple[float, float]]

_NO_ARITHMETIC = {"lite.Dequantize", "Identity", "IdentityN"}


def after(steps: str | Iterable[Step], graph: Graph, data: Sequence[Mapping[str, Array]] = ()) -> Graph:
    for applied in run_pipeline(steps, graph, data=data):
        graph = applied.graph
    return graph


def quantized(
    graph: Graph,
    stated: Spans,
    samples: Sequence[Mapping[str, Array]],
    default: tuple[float, float] | None,
    *,
    integer_interface: bool,
) -> Graph:
    """A tensor takes the first range on offer: the user's, a FakeQuant's, the data's, its op's, or the default."""
    graph = with_given_ranges(graph, stated)
    observed = extremes(graph, Job(graph.inputs, graph.outputs, samples)) if samples else {}
    graph = after(phases.remaining_ranges(default), with_ranges(graph, observed))
    return on_integer_kernels(graph, integer_interface=integer_interface)


def with_given_ranges(graph: Graph, stated: Spans) -> Graph:
    """The user's, and those of FakeQuant ops."""
    if gated := next(
        (node for node in execution_order(graph, graph.outputs, graph.inputs) if node.op in CONTROL_FLOW), None
    ):
        raise UnsupportedError(
            f"{graph.label}: graphcheck cannot write control flow to TFLite, such as node {gated.name!r} ({gated.op}); "
            "choose --inputs and --outputs that leave it out"
        )
    floats = (name for name in stated if graph.dtype(name) is DType.float32)
    given = {name: Range(*stated[name]) for name in floats if not graph.annotations.get(name, Annotation()).range}
    return after(phases.ranges_from_fake_quants(), with_ranges(graph, given))


def on_integer_kernels(graph: Graph, *, integer_interface: bool) -> Graph:
    for applied in run_pipeline(phases.integer_kernels(integer_interface=integer_interface), graph):
        if lacking := [reason for reason in applied.refusals if reason.endswith(NO_RANGE)]:
            others = f", nor have {len(set(lacking)) - 1} more" if len(set(lacking)) > 1 else ""
            raise GraphcheckError(
                f"{graph.label}: the tensor {lacking[0]}{others}; "
                "give --data, or --default_ranges_min and --default_ranges_max"
            )
        graph = applied.graph
    return _under_float_names(graph)


def float_ops(graph: Graph) -> list[str]:
    """The ops that still compute on floats."""
    computed = (node for node in execution_order(graph, graph.outputs, graph.inputs) if node.inputs)
    return sorted({node.op for node in computed if graph.dtype(node.name) is DType.float32} - _NO_ARITHMETIC)


def _under_float_names(graph: Graph) -> Graph:
    """Codes take the name of the float tensor that they replaced, so that users and the checker can find them."""
    stems = {node.name: node.name.removesuffix(CODES) for node in graph}
    names = {name: stem for name, stem in stems.items() if stem not in graph.nodes and name not in graph.outputs}
    return graph.with_nodes(rewired(node, names).but(name=names.get(node.name, node.name)) for node in graph)
