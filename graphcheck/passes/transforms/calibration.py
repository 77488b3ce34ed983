"""Replacing the ranges that an eight-bit graph measures in each run with fixed ones, from a log or from data."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphcheck import files
from graphcheck.engines.graph_encodings import graph_encodings
from graphcheck.engines.model import Values
from graphcheck.engines.reference import Interpreter, Session
from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import QUANTIZED, Graph, Node, execution_order, is_float
from graphcheck.ops.codes import INT32, UINT8, Span, centred_grid
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms.logging import PRINT_SUFFIX
from graphcheck.passes.transforms.precision import Limits
from graphcheck.passes.transforms.sweeping import sweep_once
from graphcheck.records import record

Records: TypeAlias = dict[str, list[Limits]]
"""For each RequantizationRange node, what it measured in each run."""

_MEASURE = "RequantizationRange"
_NUMBER = r"\[([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf|nan))\]"
_RECORD = re.compile(rf";([^;\s]+){PRINT_SUFFIX};__requant_min_max:{_NUMBER}{_NUMBER}")
_LOGGING = f'insert_logging(op={_MEASURE}, show_name=true, message="__requant_min_max:")'


@record
class _Percentiles:
    """The shares of the runs whose minimum, and whose maximum, may be left outside the range."""

    low: float
    high: float

    @staticmethod
    def of(job: Job, low: float, high: float) -> "_Percentiles":
        for name, value in (("min_percentile", low), ("max_percentile", high)):
            if not 0 <= value <= 100:
                raise GraphcheckError(f"{job.pass_name}: {name} must be from 0 to 100, not {value:g}")
        if high > 50:
            job.remarks.append(f"max_percentile counts from the top: did you mean {100 - high:g} rather than {high:g}?")
        return _Percentiles(low, high)

    def limits(self, records: Sequence[Limits]) -> Limits:
        lows, highs = np.sort(records, axis=0).T
        count = np.float32(len(records))
        # In float32, as in the original, so that a half falls on the same side.
        places = count * np.float32(self.low) / 100, count * (1 - np.float32(self.high) / 100)
        low, high = (min(len(records) - 1, int(float(place) + 0.5)) for place in places)
        return float(lows[low]), float(highs[high])


def _frozen(graph: Graph, job: Job, ranges: Mapping[str, Limits]) -> Graph:
    def freeze(node: Node, rw: Rewriter) -> Replacement:
        rw.require(node.name in ranges, "no range was recorded for it")
        low, high = ranges[node.name]
        return rw.const(low, name=f"{node.name}/frozen_min"), rw.const(high, name=f"{node.name}/frozen_max")

    return sweep_once(sweep_once(graph, job, {_MEASURE}, freeze), job, {"Maximum"}, _drop_needless_guard)


def _drop_needless_guard(node: Node, rw: Rewriter) -> Replacement:
    """The Maximum that keeps a measured range positive has nothing to do once that range is fixed."""
    rw.match(node.inputs[0].endswith("/frozen_max"))
    high, least = map(rw.find_constant, node.inputs)
    rw.match(high is not None and least is not None and least.shape == () and np.all(least <= high))
    return node.inputs[0]


def _tally(ranges: Mapping[str, Limits]) -> str:
    return f"froze {len(ranges)} range{'s' * (len(ranges) != 1)}"


def _is_usable(limits: Limits) -> bool:
    low, high = limits
    return -np.inf < low <= 0 and low < high < np.inf


def _chosen(records: Records, percentiles: _Percentiles) -> dict[str, Limits]:
    """An empty tensor is measured with its ends the wrong way round, and says nothing of the range."""
    kept = {name: [(low, high) for low, high in each if not high < low] for name, each in records.items()}
    return {name: percentiles.limits(each) for name, each in kept.items() if each}


def _read_log(path: str) -> Records:
    content = files.read_bytes(path)
    # PowerShell redirects to UTF-16.
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    records: Records = {}
    for name, low, high in _RECORD.findall(content.decode(encoding, "replace")):
        records.setdefault(name, []).append((float(low), float(high)))
    if not records:
        raise GraphcheckError(f"{path} holds no range records; save the stderr of runs of a graph made by {_LOGGING}")
    return records


def _check_logged(name: str, limits: Limits, graph: Graph, path: str) -> None:
    if name not in graph.nodes:
        hint = suggestion(name, graph.nodes) or "; freeze the graph that the logging was inserted in"
        raise GraphcheckError(f"{path} has records of the node {name!r}, which is not in {graph.label}{hint}")
    if graph[name].op != _MEASURE:
        raise GraphcheckError(f"{path}: the node {name!r} is a {graph[name].op}, not a {_MEASURE}; use {_LOGGING}")
    if not _is_usable(limits):
        raise GraphcheckError(
            f"{path} gives {name!r} the range {limits[0]:g} to {limits[1]:g}, which TensorFlow cannot requantize to; "
            "log more typical inputs, or lower the percentiles"
        )


@graph_pass(fidelity=QUANTIZING, once=True, calibrated=True)
def freeze_requantization_ranges(
    graph: Graph, job: Job, *, min_max_log_file: str, min_percentile: float = 5.0, max_percentile: float = 5.0
) -> Graph:
    """RequantizationRange -> two constants, chosen from a log of the ranges that it measured."""
    percentiles, records = _Percentiles.of(job, min_percentile, max_percentile), _read_log(min_max_log_file)
    ranges = _chosen(records, percentiles)
    for name, limits in ranges.items():
        _check_logged(name, limits, graph, min_max_log_file)
    clipped = [low < ranges[name][0] or high > ranges[name][1] for name in ranges for low, high in records[name]]
    job.remarks.append(
        f"{_tally(ranges)}; {sum(clipped)} of {len(clipped)} logged records reach beyond the frozen ranges"
    )
    return _frozen(graph, job, ranges)


def _runs(graph: Graph, job: Job, fetches: Sequence[str]) -> Iterator[Values]:
    """The tensors in a run on each sample. Real numbers are encoded for an input that takes codes."""
    interpreter, encodings = Interpreter(graph), graph_encodings(graph)
    for sample in job.data:
        feeds = dict(sample)
        for name, value in sample.items():
            dtype, encoding = graph.dtype(name), encodings.get(name)
            if dtype in QUANTIZED and dtype and encoding and is_float(value.dtype):
                feeds[name] = encoding.read(sample).encode(value, dtype)
        yield interpreter.run(feeds, fetches, session=Session(log=lambda line: None))


def _running(graph: Graph, job: Job, op: str) -> list[Node]:
    return [node for node in execution_order(graph, job.wanted(graph), job.inputs) if node.op == op]


def _observe(graph: Graph, job: Job) -> Records:
    """A node in a loop, or in a branch that no sample takes, has no records."""
    measures = _running(graph, job, _MEASURE)
    records: Records = {}
    for values in _runs(graph, job, [tensor for node in measures for tensor in node.outputs]):
        for node in measures:
            if node.name in values:
                records.setdefault(node.name, []).append((float(values[node.name]), float(values[node.outputs[1]])))
    return records


def _with_zero_on_a_code(limits: Limits) -> Limits:
    """Slightly wider. Requantize and its readers otherwise place the grid up to half a step apart, which is a bias."""
    low, high = limits[0], max(limits[1], 0)
    below = min(max(round(255 * low / (low - high)), low < 0), 255 - (high > 0))
    step = max(-low / max(below, 1), high / max(255 - below, 1))
    return -below * step, (255 - below) * step


def _clipping(graph: Graph, job: Job) -> str:
    """How many of the values that reach a Requantize lie more than half a step outside its range."""
    nodes = _running(graph, job, "Requantize")
    clipped: Counter[str] = Counter()
    seen: Counter[str] = Counter()
    for values in _runs(graph, job, [tensor for node in nodes for tensor in node.inputs]):
        for node in nodes:
            if node.inputs[0] in values:
                codes, *ends = (values[tensor] for tensor in node.inputs)
                reals = centred_grid(Span.of(ends[0], ends[1], INT32)).decode(codes, np.dtype(np.float64))
                target = Span.of(ends[2], ends[3], UINT8)
                inside = (reals >= target.low - target.spacing / 2) & (reals <= target.high + target.spacing / 2)
                clipped[node.name] += reals.size - int(np.count_nonzero(inside))
                seen[node.name] += reals.size
    text = f"{clipped.total():,} of {seen.total():,} values ({clipped.total() / max(seen.total(), 1):.2%}) are clipped"
    worst = max(+clipped, key=lambda name: clipped[name] / seen[name], default=None)
    return f"{text}, most in {worst} ({clipped[worst] / seen[worst]:.2%})" if worst else text


@graph_pass(fidelity=QUANTIZING, once=True)
def calibrate_requantization_ranges(
    graph: Graph, job: Job, *, min_percentile: float = 0.0, max_percentile: float = 0.0
) -> Graph:
    """RequantizationRange -> two constants, chosen from the ranges that it measures on the given data."""
    percentiles = _Percentiles.of(job, min_percentile, max_percentile)
    if not job.data:
        raise GraphcheckError(f"{job.pass_name} needs real inputs to measure ranges on; give them with --data FILE.npz")
    chosen = _chosen(_observe(graph, job), percentiles)
    ranges = {name: _with_zero_on_a_code(limits) for name, limits in chosen.items() if _is_usable(limits)}
    frozen = _frozen(graph, job, ranges)
    if ranges:
        job.remarks.append(f"{_tally(ranges)}; on the calibration data {_clipping(frozen, job)}")
    if left := _running(frozen, job, _MEASURE):
        job.remarks.append(
            f"{len(left)} left dynamic, for want of a usable range in the data; the first is {left[0].name}"
        )
    return frozen
