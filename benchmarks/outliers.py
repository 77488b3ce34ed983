"""ONNX classifiers with outliers planted in chosen layers, and ONNX Runtime's tools to make them coarse."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from graphcheck.engines.runtime_calls import avoid_saturation
from graphcheck.ir import Array

CLASSES = 10
SHAPES = {"dense": (32,), "conv": (3, 8, 8)}
_WIDTHS = {"dense": 48, "conv": 16}


def examples(kind: str, count: int, seed: int) -> Array:
    """Noisy copies of one pattern for each class."""
    patterns, rng = np.random.default_rng(0).normal(size=(CLASSES, *SHAPES[kind])), np.random.default_rng([1, seed])
    return np.asarray(patterns[np.arange(count) % CLASSES] + 0.5 * rng.normal(size=(count, *SHAPES[kind])), np.float32)


def classifier(
    kind: str,
    depth: int,
    seed: int,
    *,
    channels: Collection[int] = (),
    weights: Collection[int] = (),
    factor: float = 300,
) -> onnx.ModelProto:
    """Layers `layer0`, `relu0` and so on, and a `head` that is fitted to the examples. Outliers leave it the same.

    In the layers of `channels`, one channel is `factor` times larger, and the next layer takes that back. In those of
    `weights`, one weight is that much larger, and reads a channel that is always zero.
    """
    rng, width, is_conv = np.random.default_rng([2, seed]), _WIDTHS[kind], kind == "conv"
    stored, change = {}, min(12 / depth, 1)
    for at in range(depth):
        fan_in = width if at else SHAPES[kind][0]
        kernel = rng.normal(size=(width, fan_in, *[3, 3] * is_conv)) / np.sqrt(fan_in * (9 if is_conv else 1))
        if at:
            # Near the identity, so that the classes stay apart at any depth.
            kernel *= 0.4 * change
            kernel[(range(width), range(width), *[1, 1] * is_conv)] += 0.9**change
        stored[f"w{at}"], stored[f"b{at}"] = kernel, change * (0.1 + 0.05 * rng.normal(size=width))
        stored[f"w{at}"][-1], stored[f"b{at}"][-1] = 0, -0.1
    train = examples(kind, 1000, 1000 + seed)
    features = run(_model(kind, depth, stored, "features"), train).astype(np.float64)
    centred, targets = features - features.mean(0), 8 * np.eye(CLASSES)[np.arange(len(train)) % CLASSES]
    gram = centred.T @ centred
    head = np.linalg.solve(gram + 0.1 * np.trace(gram) / len(gram) * np.eye(len(gram)), centred.T @ targets).T
    stored["wh"], stored["bh"] = head, -head @ features.mean(0)
    for at in channels:
        busiest = (
            np.moveaxis(run(_model(kind, depth, stored, f"a{at}"), train), 1, 0).reshape(width, -1).std(1).argmax()
        )
        stored[f"w{at}"][busiest] *= factor
        stored[f"b{at}"][busiest] *= factor
        stored[f"w{at + 1}"][:, busiest] /= factor
    for at in weights:
        stored[f"w{at}"][:-1, -1] = factor * stored[f"w{at}"][:-1].std()
    return _model(kind, depth, stored, "logits")


def _model(kind: str, depth: int, stored: dict[str, Array], output: str) -> onnx.ModelProto:
    op, attrs = ("Conv", {"pads": [1] * 4}) if kind == "conv" else ("Gemm", {"transB": 1})
    nodes, last = [], "x"
    for at in range(depth):
        nodes.append(helper.make_node(op, [last, f"w{at}", f"b{at}"], [f"z{at}"], f"layer{at}", **attrs))
        nodes.append(helper.make_node("Relu", [f"z{at}"], [last := f"a{at}"], f"relu{at}"))
    nodes.append(helper.make_node("Flatten", [last], ["features"], "flatten"))
    if output == "logits":
        nodes.append(helper.make_node("Gemm", ["features", "wh", "bh"], ["logits"], "head", transB=1))
    graph = helper.make_graph(
        nodes,
        kind,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *SHAPES[kind]])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", CLASSES] if output == "logits" else None)],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def run(model: onnx.ModelProto, inputs: Array, *, without: Sequence[str] = ()) -> Array:
    """With the optimizers of a default session, as users run it, less any that it is to do `without`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    avoid_saturation(options, content := model.SerializeToString())
    session = onnxruntime.InferenceSession(content, options, disabled_optimizers=list(without))
    return np.asarray(session.run(None, {"x": inputs})[0])


def is_quantized_again(path: Path, inputs: Array) -> bool:
    """Whether a default session quantizes a layer that the file has in float."""
    model = onnx.load(path)
    return not np.array_equal(run(model, inputs), run(model, inputs, without=["WeightBiasQuantization"]))


class _Reader:
    def __init__(self, inputs: Array) -> None:
        self._feeds: Iterator[dict[str, Array]] = iter([{"x": inputs}])

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantized(source: Path, target: Path, how: str, inputs: Array, kept: Sequence[str] = (), **more: Any) -> Path:
    """`how` is QDQ, QOperator, dynamic or float16."""
    if how == "dynamic":
        quantization.quantize_dynamic(source, target, nodes_to_exclude=list(kept), **more)
    elif how == "float16":
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = OnnxModel(onnx.load(source))
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=list(kept))
        model.topological_sort()
        onnx.save(model.model, target)
    else:
        form = quantization.QuantFormat[how]
        quantization.quantize_static(source, target, _Reader(inputs), form, nodes_to_exclude=list(kept), **more)
    return target
