"""correct_biases: rounding a layer's weights shifts each channel's mean, and its bias can shift that back."""

import numpy as np

from graphcheck.fidelity import QUANTIZING
from graphcheck.ir import Annotation, Array, DType, Graph, Literal, Node, Origin
from graphcheck.ir.names import NameSupply
from graphcheck.ops.registry import OPS
from graphcheck.passes.converter.grids import CODES, Grid
from graphcheck.passes.converter.int8_kernels import weight_grid
from graphcheck.passes.converter.lite_forms import AFFINE
from graphcheck.passes.converter.observing import observed, running
from graphcheck.passes.converter.stored import constants_of, without_unread
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

Sums = dict[tuple[int, ...], tuple[Array, int]]
"""For each shape that a tensor had, the sum of its values and how many there were."""


def _sums(graph: Graph, job: Job, tensors: list[str]) -> dict[str, Sums]:
    sums: dict[str, Sums] = {tensor: {} for tensor in tensors}
    for tensor, value in observed(graph, job, tensors):
        if value.size and np.isfinite(value).all():
            total, count = sums[tensor].get(value.shape, (np.zeros(()), 0))
            sums[tensor][value.shape] = total + value.astype(np.float64), count + 1
    return sums


def _mean_result(layer: Node, weights: Array, sums: list[Sums]) -> Array:
    """For each channel. The layer is linear, so one run on the sum of its inputs serves for all of them."""
    kernel = OPS[layer.op].kernel
    attrs = kernel.select({**layer.all_attrs, "activation": "NONE"})
    results = [
        (np.asarray(kernel.function(total, weights, **attrs)), count) for each in sums for total, count in each.values()
    ]
    places = sum(count * (y.size // y.shape[-1]) for y, count in results)
    return np.asarray(sum(y.reshape(-1, y.shape[-1]).sum(0) for y, _ in results) / max(places, 1))


@graph_pass(fidelity=QUANTIZING, calibrated=True)
def correct_biases(graph: Graph, job: Job) -> Graph:
    """affine(x, w, b) -> affine(x, w in int8 by channel, b less the mean error that this makes on the given data)."""
    layers: list[tuple[Node, Array, Array]] = []
    for node in running(graph, job):
        if node.op in AFFINE and graph.annotations.get(node.name, Annotation()).storage is DType.int8:
            if constants := constants_of(node, graph, job):
                layers.append((node, *constants))
            elif graph[node.inputs[1]].op != "lite.Dequantize":
                job.declined(node.name, "its weights or its bias are not finite constants")
    sums, names = _sums(graph, job, [layer.inputs[0] for layer, _, _ in layers]), NameSupply(graph.nodes)
    notes, made = dict(graph.annotations), dict[str, list[Node]]()
    # Layers with the same weights get the same correction, so that a file still holds their bias once.
    inputs: dict[tuple[str, ...], list[Sums]] = {}
    for layer, _, _ in layers:
        inputs.setdefault((layer.op, *layer.inputs[1:]), []).append(sums[layer.inputs[0]])
    for layer, weights, bias in layers:
        span = notes.get(layer.inputs[0], Annotation()).range
        grid = weight_grid(layer, weights, bias, Grid.covering(span).scale if span else 1)
        codes = grid.quantization.encode(weights.astype(np.float64), DType.int8)
        shift = _mean_result(layer, grid.quantization.decode(codes) - weights, inputs[layer.op, *layer.inputs[1:]])
        stored, corrected = (
            Node(names.fresh(f"{layer.name}/{role}"), "Const", (), {"dtype": literal.dtype, "value": literal})
            for role, literal in (
                (f"weights{CODES}", Literal.of(codes)),
                ("bias", Literal.of(bias - shift, layer["T"])),
            )
        )
        attrs = {
            "T": DType.int8,
            "scale": grid.scale,
            "zero_point": 0,
            "channel_scales": grid.channels,
            "axis": grid.axis,
        }
        decoded = Node(names.fresh(f"{layer.name}/weights"), "lite.Dequantize", (stored.name,), attrs)
        notes[stored.name] = Annotation(quantization=grid.quantization)
        changed = layer.with_attrs(N=1).but(inputs=(layer.inputs[0], decoded.name, corrected.name))
        origin = Origin(job.pass_name, layer.origin.sources if layer.origin else (layer.name,))
        made[layer.name] = [each.but(origin=origin) for each in (stored, decoded, corrected, changed)]
        job.fired(layer.name)
    result = graph.but(annotations=notes).with_nodes(new for node in graph for new in made.get(node.name, [node]))
    return without_unread(result, [tensor for layer, _, _ in layers for tensor in layer.inputs[1:]], job)
