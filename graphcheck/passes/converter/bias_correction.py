"""correct_biases: rounding a layer's weights shifts each channel's mean, and its bias can shift that back."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import Annotation, Array, DType, Graph, Node
from graphcheck.ir.names import NameSupply
from graphcheck.ops.lite.pointwise import CLAMPS
from graphcheck.ops.registry import OPS
from graphcheck.passes.converter.grids import CODES, Grid
from graphcheck.passes.converter.int8_kernels import weight_grid
from graphcheck.passes.converter.lite_forms import AFFINE
from graphcheck.passes.converter.observing import running, runs
from graphcheck.passes.converter.stored import constant_node, constants_of, with_layers
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass
from graphcheck.records import record


@record
class _Rounded:
    layer: Node
    bias: Array
    grid: Grid
    codes: Array
    errors: Array
    """Of the weights."""

    @property
    def constants(self) -> tuple[str, ...]:
        return self.layer.op, *self.layer.inputs[1:]


def _rounded_layers(graph: Graph, job: Job) -> Iterator[_Rounded]:
    for layer in running(graph, job):
        if layer.op not in AFFINE or graph.annotations.get(layer.name, Annotation()).storage is not DType.int8:
            continue
        if constants := constants_of(layer, graph, job):
            (weights, bias), span = constants, graph.annotations.get(layer.inputs[0], Annotation()).range
            grid = weight_grid(layer, weights, bias, Grid.covering(span).scale if span else 1)
            codes = grid.quantization.encode(weights.astype(np.float64), DType.int8)
            yield _Rounded(layer, bias, grid, codes, (grid.quantization.decode(codes) - weights).astype(np.float32))
        elif graph[layer.inputs[1]].op != "lite.Dequantize":
            job.declined(layer.name, "its weights or its bias are not finite constants")


def _mean_errors(layers: Sequence[_Rounded], graph: Graph, job: Job) -> dict[tuple[str, ...], Array]:
    """Of each channel, where its activation lets them through. Layers with the same constants keep sharing them."""
    sums = {each.constants: np.zeros((2, each.bias.size)) for each in layers}
    for values in runs(graph, job, [name for each in layers for name in (each.layer.inputs[0], each.layer.name)]):
        for each in (each for each in layers if each.layer.name in values):
            layer, kernel = each.layer, OPS[each.layer.op].kernel
            attrs, (low, high) = {**layer.all_attrs, "activation": "NONE"}, CLAMPS[layer["activation"]]
            with np.errstate(all="ignore"):
                error = np.asarray(kernel.function(values[layer.inputs[0]], each.errors, **kernel.select(attrs)))
            counts = (values[layer.name] > low) & (values[layer.name] < high) & np.isfinite(error)
            rows = tuple(range(error.ndim - 1))
            sums[each.constants] += error.sum(rows, np.float64, where=counts), counts.sum(rows)
    return {key: total / np.maximum(count, 1) for key, (total, count) in sums.items()}


@graph_pass(fidelity=QUANTIZING, calibrated=True)
def correct_biases(graph: Graph, job: Job) -> Graph:
    """affine(x, w, b) -> affine(x, w in int8 by channel, b less the mean error that this makes on the given data)."""
    layers, names = list(_rounded_layers(graph, job)), NameSupply(graph.nodes)
    errors, notes, made = _mean_errors(layers, graph, job), dict(graph.annotations), dict[str, list[Node]]()
    for each in layers:
        layer = each.layer
        codes = constant_node(names.fresh(f"{layer.name}/weights{CODES}"), each.codes, DType.int8)
        weights = Node(names.fresh(f"{layer.name}/weights"), "lite.Dequantize", (codes.name,), each.grid.attrs)
        bias = constant_node(names.fresh(f"{layer.name}/bias"), each.bias - errors[each.constants])
        notes[codes.name] = Annotation(quantization=each.grid.quantization)
        corrected = layer.with_attrs(N=1).but(inputs=(layer.inputs[0], weights.name, bias.name))
        made[layer.name] = [codes, weights, bias, corrected]
        job.fired(layer.name)
    return with_layers(graph.but(annotations=notes), made, job) if made else graph
