"""From one signature of a model to the graph of lite ops that is written, in floats or in eight bits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cache
from typing import Any

from graphcheck.advice.result import Advice
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, Graph, Shape, execution_order
from graphcheck.ir.cutting import cut
from graphcheck.ir.graph import EntryPoint
from graphcheck.ir.validation import validate
from graphcheck.passes.converter import phases
from graphcheck.progress import Progress, quiet
from graphcheck.records import record
from graphcheck.verify.interface.choosing import Interface, choose_interface
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.samples.plan import given_sample
from graphcheck.workflows.convert_settings import LiteSettings
from graphcheck.workflows.int8 import Int8
from graphcheck.workflows.lite_loops import require_no_loops
from graphcheck.workflows.lite_quantizing import after, float_ops, quantized


@record
class Converted:
    graph: Graph
    entry_point: EntryPoint | None = None
    """The signature that it is to be called by, with the graph's tensors."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The model's name for each output that the graph has under another."""
    notes: list[str] = field(default_factory=list)


class _Samples(Sequence[dict[str, Array]]):
    """The user's data, read as it is needed. An input that it leaves out is drawn as the checker would draw it."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface

    def __len__(self) -> int:
        return len(self._interface.given)

    def __getitem__(self, index: Any) -> Any:
        return given_sample(self._interface, 0, range(len(self))[index]).values


class Conversion:
    def __init__(self, model: Model, options: Options, settings: LiteSettings, progress: Progress = quiet) -> None:
        if not isinstance(model, GraphModel):
            raise GraphcheckError(
                f"{model.label}: only GraphDefs and SavedModels convert, not {model.format} models; convert it with "
                "another tool, and check that with `graphcheck compare`"
            )
        self.model, self.options, self.settings, self._progress = model, options, settings, progress
        self.interface = choose_interface(model, options)
        if settings.in_int8 and not self.interface.given:
            raise GraphcheckError("--int8 calibrates on real inputs; give a hundred or more with --data FILE.npz")
        validate(model.graph, self.interface.outputs, self.interface.inputs)
        self.ranges = {model.graph.resolve(name): span for name, span in options.ranges.items()}
        self.ranges |= settings.input_ranges(self.interface.inputs)
        self.advice: Advice | None = None
        """On which layers to keep in float, once a budget has called for it."""

    def laid_out(self, shapes: Mapping[str, Shape]) -> Graph:
        """The part to convert, with its variables as constants and its calls in place."""
        graph, specs = self.model.graph, self.interface.specs
        inputs = {name: (graph.dtype(name) or specs[name].dtype, shape) for name, shape in shapes.items()}
        graph = after("freeze_variables inline_partitionedcall", cut(graph, inputs, self.interface.outputs))
        # Users know a layer by these nodes, and not by the call that they came from.
        return graph.with_nodes(node.but(origin=None) for node in graph)

    def in_lite_ops(
        self, shapes: Mapping[str, Shape], opened: Callable[[Converted], Model], *, for_tflite: bool
    ) -> Converted:
        """`opened` writes a result and opens the file, or raises UnsupportedError."""
        graph, settings = self.laid_out(shapes), self.settings
        checks = [node for node in execution_order(graph, graph.outputs) if node.op in ("Assert", "CheckNumerics")]
        notes = [f"TFLite has no run-time checks, so {each.name!r} and its like are left out" for each in checks[:1]]
        graph = after("remove_tensorflow_assert(assume_true=true)", graph)
        if settings.in_int8:
            graph = after(phases.lite_for_int8(recurrent_ops=for_tflite, fuse_lstms=settings.fuse_lstms), graph)
        else:
            graph = after(phases.lite_for_uint8() if settings.in_uint8 else phases.lite(), graph)
        require_no_loops(graph)
        if settings.in_uint8:
            samples, coded = _Samples(self.interface), settings.integer_interface
            graph = quantized(graph, self.ranges, samples, settings.default_ranges, integer_interface=coded)
        # Before the long work of calibrating, find out whether these ops can be written at all.
        opened(made := self.converted(graph))
        if settings.in_int8:
            made = self._in_int8(graph, opened)
        left = float_ops(made.graph) if settings.in_int8 or settings.in_uint8 else []
        notes = notes * for_tflite + made.notes + [f"these ops stay in float: {', '.join(left)}"] * bool(left)
        return Converted(made.graph, made.entry_point, made.names, notes)

    def _in_int8(self, graph: Graph, opened: Callable[[Converted], Model]) -> Converted:
        int8 = Int8(graph, self.ranges, _Samples(self.interface), self._progress)
        outputs = graph.entry_point.outputs if graph.entry_point else {}
        by_hand = [outputs.get(name, name) for name in self.settings.keep_float]

        @cache
        def mixture(kept: tuple[str, ...] = ()) -> Converted:
            made = int8.quantized([*by_hand, *kept], integer_interface=self.settings.integer_interface)
            return self.converted(made, int8.names, int8.notes)

        if self.options.budget == Budget():
            return mixture()
        from graphcheck.workflows.advising import advised

        self.advice = advised(
            GraphModel(int8.ranged.but(outputs=graph.outputs)),
            opened(mixture()),
            self.options,
            rebuild=lambda kept: opened(mixture(tuple(kept))),
            progress=self._progress,
        )
        return mixture(self.advice.kept)

    def converted(self, graph: Graph, names: Mapping[str, str] | None = None, notes: Sequence[str] = ()) -> Converted:
        entry, names = self.model.entry_point, names or {}
        if not (entry and self.settings.goes_by_keys):
            return Converted(graph, None, names, list(notes))

        def keyed(tensors: Sequence[str], keys: Mapping[str, str]) -> dict[str, str]:
            """One tensor may have several keys, and one that the user chose from inside the model has none."""
            own = {tensor: names.get(tensor, tensor) for tensor in tensors}
            return {
                key: tensor for tensor, name in own.items() for key in [k for k in keys if keys[k] == name] or [name]
            }

        entry = EntryPoint(entry.name, keyed(graph.inputs, entry.inputs), keyed(graph.outputs, entry.outputs))
        return Converted(graph, entry, names, list(notes))
