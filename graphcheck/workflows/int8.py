"""Putting a float lite graph on int8 kernels, with those refinements that help on the user's data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphcheck.engines.reference import Interpreter, Session
from graphcheck.ir import Array, DType, Graph, Node
from graphcheck.ir.cutting import with_interface_names
from graphcheck.ir.names import NameSupply
from graphcheck.passes.converter.int8_storage import behind_identities, choose_int8_storage
from graphcheck.passes.driver import Step
from graphcheck.progress import Progress, quiet
from graphcheck.workflows.lite_quantizing import Spans, after, on_integer_kernels, with_given_ranges

Samples = Sequence[Mapping[str, Array]]

_TRIAL_SAMPLES = 48


class Int8:
    """Its graphs have a node of their own for each output. `names` has the outputs that those stand for."""

    def __init__(self, graph: Graph, stated: Spans, samples: Samples, progress: Progress = quiet) -> None:
        self._samples, self._progress = samples, progress
        self._plain = _with_output_nodes(with_given_ranges(graph, stated))
        self.names = dict(zip(self._plain.outputs, graph.outputs, strict=True))
        self._trials = [samples[index] for index in range(0, len(samples), math.ceil(len(samples) / _TRIAL_SAMPLES))]
        self._noises: dict[Graph, float] = {}
        self.notes: list[str] = []

    def _step(self, name: str, graph: Graph) -> Graph:
        self._progress(f"calibrating: {name}")
        return after(name, graph, self._samples)

    @cached_property
    def ranged(self) -> Graph:
        """The float graph with its ranges. A refinement stays only if the outputs then err less."""
        best = self._step("measure_ranges", self._plain)
        for name in ("equalize_channel_ranges", "narrow_ranges_by_error"):
            # Equalizing changes the tensors, so it starts from the graph without their ranges.
            start = self._plain if name == "equalize_channel_ranges" else best
            if (refined := self._step(name, start)) is not start:
                refined = self._step("measure_ranges", refined)
                if (gain := self._noise(best) / (self._noise(refined) or math.nan)) > 1:
                    best = refined
                    self.notes.append(f"{name} gained {10 * math.log10(gain):.1f} dB on the data")
        return best

    def quantized(self, keep_float: Sequence[str] = (), *, integer_interface: bool = False) -> Graph:
        graph = after([Step.of(choose_int8_storage(keep_float=tuple(keep_float)))], self.ranged)
        graph = after("share_ranges_of_tied_layers", graph)
        if integer_interface:
            notes = {name: graph.annotations[name] for name in graph.outputs if graph.dtype(name) is DType.float32}
            coded = {name: replace(note, storage=DType.int8) for name, note in notes.items()}
            graph = graph.but(annotations={**graph.annotations, **coded})
        graph = on_integer_kernels(self._step("correct_biases", graph), integer_interface=integer_interface)
        return _with_short_constants(after("merge_duplicate_nodes", graph))

    def _outputs(self, graph: Graph) -> Iterator[list[Array]]:
        interpreter, session = Interpreter(graph), Session(log=lambda line: None)
        for sample in self._trials:
            values = interpreter.run(sample, graph.outputs, session=session)
            yield [np.nan_to_num(values[name].astype(np.float64), posinf=0, neginf=0) for name in graph.outputs]

    @cached_property
    def _exact(self) -> list[list[Array]]:
        return list(self._outputs(self._plain))

    def _noise(self, ranged: Graph) -> float:
        """The power of each output's error over that of its values, summed."""
        if ranged not in self._noises:
            graph = on_integer_kernels(after("choose_int8_storage", ranged), integer_interface=False)
            noise, signal = np.zeros((2, len(graph.outputs)))
            for exact, found in zip(self._exact, self._outputs(graph), strict=True):
                signal += [np.square(each).sum() for each in exact]
                pairs = zip(exact, found, strict=True)
                noise += [np.square(a - b if a.shape == b.shape else a).sum() for a, b in pairs]
            self._noises[ranged] = float((noise / np.where(signal, signal, 1)).sum())
        return self._noises[ranged]


def _with_output_nodes(graph: Graph) -> Graph:
    """So that each output can be given as codes or as floats, whatever op makes it and whoever else reads it."""
    names = NameSupply(graph.nodes)
    ends = [
        Node(names.fresh(f"{tensor.replace(':', '_')}/output"), "Identity", (source,), {"T": graph.dtype(tensor)})
        for tensor in graph.outputs
        for source in [behind_identities(graph, tensor)]
    ]
    # Without state, a control edge would only keep a float op running beside its integer one.
    graph = graph.with_nodes([*(node if graph.variables else node.but(controls=()) for node in graph), *ends])
    return graph.but(outputs=tuple(node.name for node in ends))


def _with_short_constants(graph: Graph) -> Graph:
    """The scopes in their names are a tenth of a small model's file, and nobody asks for a constant by name."""
    supply = NameSupply(graph.nodes)
    scoped = (
        node.name for node in graph if node.literal and node.name.count("/") > 1 and node.name not in graph.outputs
    )
    return with_interface_names(graph, {name: supply.fresh(name.rpartition("/")[2]) for name in scoped})
