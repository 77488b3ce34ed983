"""Converting a graph to ONNX, and checking the file in ONNX Runtime before it is written."""

from collections.abc import Callable
from dataclasses import replace

from graphcheck import files
from graphcheck.advice.result import Advice
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.engines.onnx_model import OnnxModel
from graphcheck.errors import GraphcheckError
from graphcheck.formats import onnx_files
from graphcheck.formats.loading import load_graph
from graphcheck.formats.onnx_lowering import lower
from graphcheck.ir import Graph, Shape
from graphcheck.ir.names import NameSupply
from graphcheck.progress import Progress, quiet
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.verify.result import Result
from graphcheck.workflows.conversion import Conversion, Converted
from graphcheck.workflows.convert_settings import LiteSettings
from graphcheck.workflows.lite_quantizing import after

_SATURATION = (
    "on an x86 processor without VNNI, set ONNX Runtime's session option session.x64quantprecision to 1, "
    "or its int8 products overflow"
)


def convert_to_onnx(
    model_path: files.PathLike,
    out_path: files.PathLike,
    options: Options,
    *,
    signature: str | None = None,
    compare: Callable[[Model, Model, Options], Result] = compare_models,
    settings: LiteSettings | None = None,
    progress: Progress = quiet,
    on_advice: Callable[[Advice], None] = lambda advice: None,
) -> Result:
    """Nothing is written unless the verdict is *equivalent*."""
    settings = settings or LiteSettings()
    if settings.in_uint8:
        raise GraphcheckError("quantizing to uint8 is only for .tflite output; use --int8")
    before = GraphModel(load_graph(model_path, signature=signature))
    conversion = Conversion(before, options, settings, progress)
    interface = conversion.interface
    shapes = {name: _exported_shape(conversion, name) for name in interface.inputs}

    def content(made: Converted) -> bytes:
        return lower(made.graph, made.graph.inputs, made.graph.outputs, shapes, _names(made)).SerializeToString()

    def opened(data: bytes) -> Model:
        return OnnxModel(onnx_files.from_bytes(data, str(out_path)))

    if settings.in_int8:
        made = conversion.in_lite_ops(shapes, lambda each: opened(content(each)), for_tflite=False)
    elif _has_loops(before.graph):
        made = conversion.converted(after("unroll_loops", conversion.laid_out(shapes)))
    else:
        made = conversion.converted(before.graph.but(inputs=interface.inputs, outputs=interface.outputs))
    if conversion.advice:
        on_advice(conversion.advice)
    data = content(made)
    chosen = options if made.entry_point else replace(options, inputs=interface.inputs, outputs=interface.outputs)
    result = compare(before, opened(data), chosen)
    if result.equivalent:
        files.write_file(out_path, data)
    return replace(result, notes=(*made.notes, *[_SATURATION] * settings.in_int8, *result.notes))


def _has_loops(graph: Graph) -> bool:
    bodies = (graph, *(function.body for function in graph.functions.values()))
    return any(node.op in ("While", "StatelessWhile") for body in bodies for node in body)


def _names(made: Converted) -> dict[str, str]:
    """ONNX has no signatures, so its inputs and outputs take the keys as their names. No two can have the same."""
    if not (entry := made.entry_point):
        return dict(made.names)
    supply = NameSupply({*entry.inputs, *entry.outputs})
    outputs = {
        tensor: supply.fresh(f"{key}_out") if key in entry.inputs else key for key, tensor in entry.outputs.items()
    }
    return outputs | {tensor: key for key, tensor in entry.inputs.items()}


def _exported_shape(conversion: Conversion, name: str) -> Shape:
    """A free size stays free unless the user fixes it. ONNX wants a rank, so an unknown one is that of the samples."""
    model, sampled = conversion.model, conversion.interface.specs[name].shape
    stated = next((shape for key, shape in conversion.options.shapes.items() if model.graph.resolve(key) == name), None)
    declared = model.static(name).shape or (None,) * len(sampled)
    if stated is None:
        return declared
    return tuple(own if size is None or size < 0 else size for own, size in zip(declared, stated, strict=True))
