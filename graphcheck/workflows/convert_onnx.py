"""Converting a graph to ONNX, and checking the file in ONNX Runtime before it is written."""

from collections.abc import Callable
from dataclasses import replace

from graphcheck import files
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.engines.onnx_model import OnnxModel
from graphcheck.formats import onnx_files
from graphcheck.formats.loading import load_graph
from graphcheck.formats.onnx_lowering import lower
from graphcheck.ir import Shape
from graphcheck.ir.validation import validate
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.choosing import Interface, choose_interface
from graphcheck.verify.options import Options
from graphcheck.verify.result import Result


def convert_to_onnx(
    model_path: files.PathLike,
    out_path: files.PathLike,
    options: Options,
    *,
    signature: str | None = None,
    compare: Callable[[Model, Model, Options], Result] = compare_models,
) -> Result:
    """Nothing is written unless the verdict is *equivalent*."""
    before = GraphModel(load_graph(model_path, signature=signature))
    interface = choose_interface(before, options)
    validate(before.graph, interface.outputs, interface.inputs)
    shapes = {name: _exported_shape(before, interface, options, name) for name in interface.inputs}
    data = lower(before.graph, interface.inputs, interface.outputs, shapes).SerializeToString()
    after = OnnxModel(onnx_files.from_bytes(data, str(out_path)))
    result = compare(before, after, replace(options, inputs=interface.inputs, outputs=interface.outputs))
    if result.equivalent:
        files.write_file(out_path, data)
    return result


def _exported_shape(model: GraphModel, interface: Interface, options: Options, name: str) -> Shape:
    """A free size stays free unless the user fixes it. ONNX wants a rank, so an unknown one is that of the samples."""
    sampled = interface.specs[name].shape
    stated = next((shape for key, shape in options.shapes.items() if model.graph.resolve(key) == name), None)
    declared = model.static(name).shape or (None,) * len(sampled)
    if stated is None:
        return declared
    return tuple(own if size is None or size < 0 else size for own, size in zip(declared, stated, strict=True))
