"""Converting a model to TFLite, and checking the file in LiteRT before it is written."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphcheck import files
from graphcheck.advice.result import Advice
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model, open_tflite
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.ir import Shape, shape_text
from graphcheck.progress import Progress, quiet
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.choosing import Interface
from graphcheck.verify.options import Options
from graphcheck.verify.result import Result
from graphcheck.workflows.conversion import Conversion, Converted
from graphcheck.workflows.convert_settings import LiteSettings

if TYPE_CHECKING:
    from graphcheck.formats.tflite_writer import Part

__all__ = ["LiteSettings", "convert_to_tflite"]


def convert_to_tflite(
    source: files.PathLike | Model,
    out_path: files.PathLike,
    options: Options,
    settings: LiteSettings,
    *,
    compare: Callable[[Model, Model, Options], Result] = compare_models,
    progress: Progress = quiet,
    on_advice: Callable[[Advice], None] = lambda advice: None,
) -> Result:
    """The file is written only if the verdict is *equivalent*."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise GraphcheckError("converting to TFLite needs LiteRT: pip install ai-edge-litert")
    from graphcheck.formats import tflite_writer

    model, parts, notes = open_model(source), list[tflite_writer.Part](), list[str]()
    for entered, own, copies in _signatures(model, options, settings):
        conversion = Conversion(entered, own, replace(settings, keep_float=()) if parts else settings, progress)
        part, remarks = _part(conversion, copies)
        parts.append(part)
        if conversion.advice:
            on_advice(conversion.advice)
        notes += [each for each in remarks if each not in notes]
        options = replace(options, ranges=conversion.ranges) if len(parts) == 1 and not options.data else options
    if model.entry_point and not settings.goes_by_keys and not (options.inputs or options.outputs):
        notes.append("the file's keys are the tensors' names; --keep-signatures keeps the model's own signatures")
    content = tflite_writer.parts_to_bytes(parts)
    result = compare(model, open_tflite(content, str(out_path)), options)
    if result.equivalent:
        files.write_file(out_path, content)
    return replace(result, notes=(*notes, *result.notes))


def _signatures(model: Model, options: Options, settings: LiteSettings) -> Iterator[tuple[Model, Options, list[str]]]:
    """Each that needs a subgraph, with its options and with the names of the signatures that are copies of it."""
    if not (settings.goes_by_keys and model.entry_point and model.signatures) or options.inputs or options.outputs:
        yield model, options, []
        return
    from graphcheck.workflows.signatures import has_the_keys, is_copy, options_of_each

    main = model.entry_point.name
    others = {name: model.at_signature(name) for name in model.signatures if name != main}
    copies = [name for name, each in others.items() if has_the_keys(each, model) and is_copy(each, model)]
    distinct = {main: model} | {name: each for name, each in others.items() if name not in copies}
    for name, own in options_of_each(distinct, options):
        if settings.in_int8 and options.data and not own.data:
            raise GraphcheckError(
                f"{model.label}: the data does not fit the signature {name!r}, so --int8 cannot calibrate it; "
                "convert one signature at a time, with --signature"
            )
        yield distinct[name], own, copies if name == main else []


def _part(conversion: Conversion, copies: Sequence[str]) -> tuple["Part", list[str]]:
    """Sizes that the model leaves free stay free, unless only fixed ones can be written."""
    model, interface = conversion.model, conversion.interface
    fixed: dict[str, Shape] = {name: spec.shape for name, spec in interface.specs.items()}
    stated = {model.graph.resolve(name): shape for name, shape in conversion.options.shapes.items()}
    free = {
        name: _open_shape(stated.get(name, model.static(name).shape), interface.specs[name].shape) for name in fixed
    }
    try:
        return _written(conversion, free, copies)
    except UnsupportedError:
        if free == fixed:
            raise
    single = _starting_sizes(model, interface, free) if conversion.settings.goes_by_keys else fixed
    part, notes = _written(conversion, single, copies)
    listed = ", ".join(f"{name}{shape_text(shape)}" for name, shape in single.items())
    return part, [f"free sizes could not be kept, so the model takes only {listed}", *notes]


def _written(conversion: Conversion, shapes: Mapping[str, Shape], copies: Sequence[str]) -> tuple["Part", list[str]]:
    from graphcheck.formats import tflite_writer

    sizes = _starting_sizes(conversion.model, conversion.interface, shapes)

    def part_of(made: Converted) -> "Part":
        entry = made.entry_point
        signatures = [entry, *(replace(entry, name=copy) for copy in copies)] if entry else []
        return tflite_writer.Part(made.graph, sizes, signatures, made.names)

    def opened(made: Converted) -> Model:
        return open_tflite(tflite_writer.parts_to_bytes([part_of(made)]), "the TFLite model")

    made = conversion.in_lite_ops(shapes, opened, for_tflite=True)
    return part_of(made), made.notes


def _open_shape(declared: Shape, example: tuple[int, ...]) -> Shape:
    if declared is None:
        return (None, *example[1:]) if example else ()
    return tuple(None if size is None or size < 0 else known for size, known in zip(declared, example, strict=True))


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
