"""Converting a model to TFLite, and checking the file in LiteRT before it is written."""

import importlib.util
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcheck import files
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.ir import Array, DType, Shape, execution_order, shape_text
from graphcheck.ir.cutting import cut
from graphcheck.ir.validation import validate
from graphcheck.passes.converter.phases import LSTM_CELLS
from graphcheck.passes.pipeline import parse_pipeline
from graphcheck.records import record
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.choosing import Interface, choose_interface
from graphcheck.verify.options import Options
from graphcheck.verify.result import Result
from graphcheck.verify.samples.plan import given_sample
from graphcheck.workflows.lite_loops import require_no_loops
from graphcheck.workflows.lite_quantizing import Spans, after, float_ops, quantized

_INFERENCE_TYPES = ("FLOAT", "QUANTIZED_UINT8")


@record
class LiteSettings:
    quantize: bool = False
    """Compute in eight bits, with float inputs and outputs."""
    inference_type: str = "FLOAT"
    """QUANTIZED_UINT8 also makes the inputs and outputs eight-bit."""
    mean_values: Sequence[float] = ()
    std_dev_values: Sequence[float] = ()
    """For each input in turn, real = (code - mean) / std_dev."""
    default_ranges: tuple[float, float] | None = None
    """For the tensors to which neither a FakeQuant op nor the data gives a range."""

    def __post_init__(self) -> None:
        if self.inference_type not in _INFERENCE_TYPES:
            raise GraphcheckError(f"--inference_type is {' or '.join(_INFERENCE_TYPES)}, not {self.inference_type!r}")
        if not self.in_eight_bits and (self.mean_values or self.std_dev_values or self.default_ranges):
            raise GraphcheckError("means, deviations and default ranges are for quantizing; add --quantize")
        if not all(0 <= mean <= 255 for mean in self.mean_values):
            raise GraphcheckError("--mean_values are the codes of real 0, so each must be from 0 to 255")
        if not all(0 < deviation < math.inf for deviation in self.std_dev_values):
            raise GraphcheckError("--std_dev_values must be above 0")

    @property
    def integer_interface(self) -> bool:
        return self.inference_type == "QUANTIZED_UINT8"

    @property
    def in_eight_bits(self) -> bool:
        return self.quantize or self.integer_interface

    def input_ranges(self, inputs: Sequence[str]) -> Spans:
        if not self.mean_values and not self.std_dev_values:
            return {}
        if not len(self.mean_values) == len(self.std_dev_values) == len(inputs):
            raise GraphcheckError(f"--mean_values and --std_dev_values need one number for each of {', '.join(inputs)}")
        stated = zip(inputs, self.mean_values, self.std_dev_values, strict=True)
        return {name: (-mean / deviation, (255 - mean) / deviation) for name, mean, deviation in stated}


def convert_to_tflite(
    source: files.PathLike | Model,
    out_path: files.PathLike,
    options: Options,
    settings: LiteSettings,
    *,
    compare: Callable[[Model, Model, Options], Result] = compare_models,
) -> Result:
    """The file is written only if the verdict is *equivalent*."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise GraphcheckError("converting to TFLite needs LiteRT: pip install ai-edge-litert")
    model = open_model(source)
    if not isinstance(model, GraphModel):
        raise GraphcheckError(f"{model.label}: only GraphDefs and SavedModels convert, not {model.format} models")
    interface = choose_interface(model, options)
    validate(model.graph, interface.outputs, interface.inputs)
    ranges = {model.graph.resolve(name): span for name, span in options.ranges.items()}
    ranges |= settings.input_ranges(interface.inputs)
    content, notes = _converted(model, interface, options, ranges, settings)

    from graphcheck.engines.tflite_model import TfliteModel
    from graphcheck.formats.tflite_reader import TfliteFile

    options = options if options.data else replace(options, ranges=ranges)
    result = compare(model, TfliteModel(TfliteFile(content, str(out_path))), options)
    if result.equivalent:
        files.write_file(out_path, content)
    return replace(result, notes=(*notes, *result.notes))


def _converted(
    model: GraphModel, interface: Interface, options: Options, ranges: Spans, settings: LiteSettings
) -> tuple[bytes, list[str]]:
    """Sizes that the model leaves free stay free, unless only fixed ones can be written."""
    fixed: dict[str, Shape] = {name: spec.shape for name, spec in interface.specs.items()}
    stated = {model.graph.resolve(name): shape for name, shape in options.shapes.items()}
    free = {
        name: _open_shape(stated.get(name, model.static(name).shape), interface.specs[name].shape) for name in fixed
    }
    try:
        return _written(model, interface, free, ranges, settings)
    except UnsupportedError:
        if free == fixed:
            raise
    content, notes = _written(model, interface, fixed, ranges, settings)
    listed = ", ".join(f"{name}{shape_text(shape)}" for name, shape in fixed.items())
    return content, [f"free sizes could not be kept, so the model takes only {listed}", *notes]


def _open_shape(declared: Shape, example: tuple[int, ...]) -> Shape:
    if declared is None:
        return (None, *example[1:]) if example else ()
    return tuple(None if size is None or size < 0 else known for size, known in zip(declared, example, strict=True))


def _written(
    model: GraphModel, interface: Interface, shapes: Mapping[str, Shape], ranges: Spans, settings: LiteSettings
) -> tuple[bytes, list[str]]:
    from graphcheck.formats import tflite_writer

    specs = {name: (model.graph.dtype(name) or interface.specs[name].dtype, shape) for name, shape in shapes.items()}
    graph = after("freeze_variables inline_partitionedcall", cut(model.graph, specs, interface.outputs))
    checks = [node for node in execution_order(graph, graph.outputs) if node.op in ("Assert", "CheckNumerics")]
    notes = [f"TFLite has no run-time checks, so {checks[0].name!r} and its like are left out"] if checks else []
    steps = parse_pipeline("remove_tensorflow_assert(assume_true=true) lite")
    graph = after([step for step in steps if step.name != LSTM_CELLS or not settings.in_eight_bits], graph)
    require_no_loops(graph)
    if settings.in_eight_bits:
        floats = {name: span for name, span in ranges.items() if graph.dtype(name) is DType.float32}
        graph = quantized(
            graph, floats, _samples(interface), settings.default_ranges, integer_interface=settings.integer_interface
        )
        notes += [f"these ops stay in float: {', '.join(left)}"] if (left := float_ops(graph)) else []
    return tflite_writer.to_bytes(graph, _starting_sizes(model, interface, shapes)), notes


def _samples(interface: Interface) -> Iterator[dict[str, Array]]:
    """The user's data. An input that it leaves out is drawn as the checker would draw it."""
    return (given_sample(interface, 0, index).values for index in range(len(interface.given)))


def _starting_sizes(model: GraphModel, interface: Interface, shapes: Mapping[str, Shape]) -> dict[str, tuple[int, ...]]:
    """A free batch size starts at 1, if the model runs on that."""
    examples = {name: spec.shape for name, spec in interface.specs.items()}
    single = {
        name: (1, *examples[name][1:]) if shape and len(shape) > 1 and shape[0] is None else examples[name]
        for name, shape in shapes.items()
    }
    if single != examples:
        rng = np.random.default_rng(0)
        try:
            model.run({name: interface.specs[name].draw(rng, size) for name, size in single.items()}, interface.outputs)
        except InvalidModelError:
            return examples
    return single
