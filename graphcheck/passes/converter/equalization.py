"""equalize_channel_ranges: a tensor has one scale for all its channels, which leaves the narrow ones few codes.

One layer can widen such a channel and the next undo that, since each has a scale for each channel of its weights.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import Annotation, Array, DType, Graph, Node
from graphcheck.ir.names import NameSupply
from graphcheck.ops.inference import infer
from graphcheck.ops.lite.layers import OUTPUT_AXIS
from graphcheck.ops.static import Static
from graphcheck.passes.converter.int8_kernels import by_channel
from graphcheck.passes.converter.lite_forms import ADDS, AFFINE
from graphcheck.passes.converter.observing import observed, running
from graphcheck.passes.converter.stored import constant_node, constants_of, with_layers
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass

_PROPORTIONAL = ("NONE", "RELU")
_BY_CHANNEL = frozenset({"Identity", "Relu", "LeakyRelu", "lite.MaxPool", "lite.AveragePool", "MaxPool", "AvgPool"})
_HEADROOM = 1.5
"""Every channel ends up near the top of the range, so each needs room for values that the data did not show."""
_WIDEST = 64
_SELDOM = 0.02
"""A channel that is 0 in all but this share of places has not shown its range."""
_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_WORTHWHILE = 0.7
"""Of the noise, what may be left."""


@dataclass
class _Stretch:
    """Tensors whose channels can only be scaled together, and the layers around them."""

    tensors: list[str]
    makers: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)


@dataclass
class _Channels:
    """What the data showed of each channel of a tensor."""

    low: Array
    high: Array
    squares: Array
    active: Array
    places: int = 0

    def add(self, value: Array) -> None:
        rows = np.nan_to_num(value, posinf=0, neginf=0).reshape(-1, self.low.size)
        self.low, self.high = (
            np.minimum(self.low, rows.min(0, initial=0)),
            np.maximum(self.high, rows.max(0, initial=0)),
        )
        self.squares += np.einsum("ij,ij->j", rows, rows, dtype=np.float64)
        self.active += np.count_nonzero(rows, 0)
        self.places += len(rows)

    def room(self) -> Array:
        """By how much each channel can grow within the tensor's range."""
        reach = np.maximum(self.high / (self.high.max() or 1), self.low / (self.low.min() or -1))
        room = 1 / np.maximum(_HEADROOM * reach, 1 / _WIDEST)
        return np.where(self.active > _SELDOM * self.places, np.maximum(room, 1), 1)


def _scales_with(node: Node, statics: Mapping[str, Static]) -> Sequence[str]:
    """The operands whose channels, scaled alike, scale the result's channels and do nothing else."""
    if node.get("activation", "NONE") not in _PROPORTIONAL or node.get("data_format", "NHWC") != "NHWC":
        return ()
    if node.op in (*ADDS, "lite.Add"):
        return node.inputs
    if node.op in _BY_CHANNEL:
        return node.inputs
    if node.op in ("Pad", "Mean") and (given := statics[node.inputs[1]].value) is not None:
        rank = len(statics[node.inputs[0]].shape or ())
        spares = not given[-1].any() if node.op == "Pad" else rank and rank - 1 not in given.ravel() % rank
        return node.inputs[:1] if spares else ()
    return node.inputs[:1] if node.op in ("Reshape", "Squeeze", "ExpandDims") else ()


def _stretch(start: Node, graph: Graph, statics: Mapping[str, Static], job: Job) -> _Stretch | str:
    """Or why the channels of that layer cannot be scaled."""
    found, depth = _Stretch([start.name]), (statics[start.name].shape or (None,))[-1]
    for tensor in found.tensors:
        maker, linked = graph[tensor], list[str]()
        if tensor in job.fetched or tensor in job.inputs or graph.annotations.get(tensor, Annotation()).range:
            return f"{tensor} is an input or an output, or has a range already"
        if depth is None or (statics[tensor].shape or (None,))[-1] != depth:
            return f"{tensor} does not have the same channels"
        if maker.op in AFFINE and maker["activation"] in (*_PROPORTIONAL, "RELU6") and constants_of(maker, graph, job):
            found.makers.append(maker)
        elif not (linked := list(_scales_with(maker, statics))):
            return f"{maker.name} cannot scale its channels"
        for reader in graph.readers.get(tensor, ()):
            if (
                reader.op in AFFINE
                and (stored := constants_of(reader, graph, job))
                and _reads(reader, stored[0], depth)
            ):
                found.readers.append(reader)
            elif tensor in _scales_with(reader, statics):
                linked.append(reader.name)
            elif reader.op != "Shape":
                return f"{reader.name} cannot undo a scale"
        found.tensors += [each for each in dict.fromkeys(linked) if each not in found.tensors]
    return found


def _reads(layer: Node, weights: Array, depth: int) -> bool:
    """Whether the last axis of its weights runs over just those channels."""
    return layer.op == "lite.DepthwiseConv" or weights.shape[-1] == depth


def _undone(weights: Array, scales: Array) -> Array:
    return np.asarray(weights / np.repeat(scales, weights.shape[-1] // scales.size))


def _noise(reader: Node, weights: Array, seen: _Channels, scales: Array) -> float:
    """What rounding the reader's input and its weights adds to its result, summed as a share of each channel."""
    power = seen.squares / max(seen.places, 1)
    step = (seen.high.max() - seen.low.min()) / 255

    def summed(squares: Array, of_channels: Array) -> Array:
        return np.asarray(by_channel(squares * np.repeat(of_channels, weights.shape[-1] // scales.size), reader).sum(1))

    undone = _undone(weights, scales)
    of_input = summed(undone**2, seen.active / max(seen.places, 1) * step**2)
    of_weights = (np.abs(by_channel(undone, reader)).max(1) / 127) ** 2 * summed(
        np.ones(weights.shape), power * scales**2
    )
    signal = summed(np.square(weights, dtype=np.float64), power)
    return float(((of_input + of_weights) / (signal + 1e-3 * signal.mean() + 1e-30)).sum())


def _best_scales(stretch: _Stretch, seen: Mapping[str, _Channels], graph: Graph, job: Job) -> Array | None:
    room = np.min([seen[tensor].room() for tensor in stretch.tensors], 0)
    readers = [(each, stored[0]) for each in stretch.readers if (stored := constants_of(each, graph, job))]

    def noise(strength: float) -> float:
        return sum(_noise(each, weights, seen[each.inputs[0]], room**strength) for each, weights in readers)

    least, strength = min((noise(each), each) for each in _STRENGTHS)
    return room**strength if least < _WORTHWHILE * noise(0) else None


def _rescaled(
    layer: Node, stored: Sequence[Array], widened: Array | None, undone: Array | None, names: NameSupply
) -> Iterator[Node]:
    """A Relu6 becomes a Relu and, last, a Minimum with a ceiling for each channel, which quantizing makes idle."""
    weights, bias = (each.astype(np.float64) for each in stored)
    weights = weights if undone is None else _undone(weights, undone)
    if widened is not None:
        weights, bias = weights * widened.reshape(-1, *[1] * (weights.ndim - 1 - OUTPUT_AXIS[layer.op])), bias * widened
    made = [
        constant_node(names.fresh(f"{layer.name}/{role}"), value)
        for role, value in (("weights", weights), ("bias", bias))
    ]
    yield from made
    changed = layer.with_attrs(N=1).but(inputs=(layer.inputs[0], *(each.name for each in made)))
    if widened is None or layer["activation"] != "RELU6":
        yield changed
        return
    yield changed.with_attrs(activation="RELU")
    yield (ceilings := constant_node(names.fresh(f"{layer.name}/ceilings"), 6 * widened))
    yield Node(names.fresh(f"{layer.name}/capped"), "Minimum", (layer.name, ceilings.name), {"T": DType.float32})


@graph_pass(fidelity=ROUNDING, once=True, calibrated=True)
def equalize_channel_ranges(graph: Graph, job: Job) -> Graph:
    """affine(affine(x, w), v) -> affine(affine(x, w s), v / s), where s evens out the channels on the data."""
    order = running(graph, job)
    layers = [node for node in order if node.op in AFFINE]
    statics = infer(graph, fed=job.inputs) if layers else {}
    stretches, taken = [], set[str]()
    for layer in layers:
        if isinstance(found := "" if layer.name in taken else _stretch(layer, graph, statics, job), _Stretch):
            stretches.append(found)
            taken.update(found.tensors)
        elif found:
            job.declined(layer.name, found)
    seen = {tensor: _Channels(*np.zeros((4, statics[tensor].dims[-1] or 0))) for tensor in taken}
    for tensor, value in observed(graph, job, sorted(taken)):
        seen[tensor].add(value)
    widened, undone = dict[str, Array](), dict[str, Array]()
    for stretch in stretches:
        if (scales := _best_scales(stretch, seen, graph, job)) is None:
            job.declined(stretch.tensors[0], "its channels are even enough")
        else:
            widened |= {each.name: scales for each in stretch.makers}
            undone |= {each.name: scales for each in stretch.readers}
            job.fired(stretch.tensors[0], f"widened its channels up to {scales.max():.3g} times")
    names, made = NameSupply(graph.nodes), dict[str, list[Node]]()
    for layer in (each for each in layers if each.name in widened or each.name in undone):
        stored = constants_of(layer, graph, job) or ()
        made[layer.name] = list(_rescaled(layer, stored, widened.get(layer.name), undone.get(layer.name), names))
    return with_layers(graph, made, job) if made else graph
