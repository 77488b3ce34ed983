"""Plants a mistake in each layer of ResNet-18 in turn, and counts how often it is caught and blamed on that layer.

The float rewrite is the `deploy` pipeline. The 8-bit ones are ONNX Runtime's static quantizer, with one scale for each
weight tensor, and `quantize_nodes`. Every inner name of AFTER is obfuscated, and graphcheck is given no data.

    python -m benchmarks.planted [KIND ...] [--depth 18] [--size 96] [--seeds 20] [--layers N]
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

import graphcheck
from benchmarks.resnets import resnet
from graphcheck.engines.loading import open_model
from graphcheck.formats.onnx_lowering import lower
from graphcheck.ir import Graph, Literal
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.verify.samples.pictures import textured

QUANTIZE_NODES = "fold_old_batch_norms quantize_weights quantize_nodes obfuscate_names"


def layer_of(name: str) -> str:
    return "fc" if name == "logits" else name.partition("/")[0]


def rewritten(graph: Graph, transforms: str) -> Graph:
    return graphcheck.transform(graph, transforms, verify=False)


def with_scaled_weights(graph: Graph, layer: str, factor: float) -> Graph:
    node = graph[f"{layer}/weights"]
    return graph.with_node(node.with_attrs(value=Literal.of(node.literal.array * np.float32(factor))))


def quantized(graph: Graph, images: np.ndarray, *, per_channel: bool = False) -> onnx.ModelProto:
    class Images(quantization.CalibrationDataReader):
        remaining = iter(images)

        def get_next(self):
            image = next(self.remaining, None)
            return None if image is None else {"image": image}

    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        onnx.save(lower(rewritten(graph, "deploy"), graph.inputs, graph.outputs), source)
        quantization.quantize_static(
            source, target, Images(), per_channel=per_channel, activation_type=quantization.QuantType.QUInt8
        )
        return onnx.load(target)


class Surgery:
    """A copy of the 8-bit model to plant one mistake in."""

    def __init__(self, original: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(original)
        self._makers = {node.output[0]: node for node in self.model.graph.node}
        self._readers = {node.input[0]: node for node in reversed(self.model.graph.node)}

    def product(self, layer: str) -> onnx.NodeProto:
        products = (node for node in self.model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm"))
        return next(node for node in products if layer_of(node.name) == layer)

    def change(self, node: onnx.NodeProto, position: int, how: Callable[[np.ndarray], np.ndarray]) -> None:
        old = next(
            numpy_helper.to_array(each) for each in self.model.graph.initializer if each.name == node.input[position]
        )
        node.input[position] = f"planted {len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(
            numpy_helper.from_array(np.asarray(how(old), old.dtype), node.input[position])
        )

    def round_trip(self, node: onnx.NodeProto) -> tuple[onnx.NodeProto, onnx.NodeProto]:
        """The QuantizeLinear and DequantizeLinear of a node's result."""
        quantize = self._readers[node.output[0]]
        return quantize, self._readers[quantize.output[0]]

    def weights(self, layer: str) -> bool:
        self.change(self._makers[self.product(layer).input[1]], 1, lambda scale: scale * 1.05)
        return True

    def scale(self, layer: str) -> bool:
        self.change(self.round_trip(self.product(layer))[1], 1, lambda scale: scale * 1.05)
        return True

    def zero_point(self, layer: str) -> bool:
        self.change(self.round_trip(self.product(layer))[1], 2, lambda zero: zero + 2)
        return True

    def padding(self, layer: str) -> bool:
        pads = next((each.ints for each in self.product(layer).attribute if each.name == "pads"), [])
        if any(pads):
            pads[:] = [0, 0, pads[0] + pads[2], pads[1] + pads[3]]
        return any(pads)

    def activation(self, layer: str) -> bool:
        """The quantizer folds a Relu into a range that starts at zero. Dropping it lets negative values through."""
        # The first layer's result is quantized again, from zero, after its padding, so its Relu would survive.
        if layer in ("conv1", "fc") or "downsample" in layer:
            return False
        *_, last = (
            node for node in self.model.graph.node if node.op_type in ("Conv", "Add") and layer_of(node.name) == layer
        )
        for node in self.round_trip(last):
            self.change(node, 1, lambda scale: scale * 2)
            self.change(node, 2, lambda zero: zero + 128)
        return True

    def obfuscated(self) -> onnx.ModelProto:
        graph, names = self.model.graph, {"image": "image", "logits": "logits", "": ""}
        del graph.value_info[:]
        for entry in graph.initializer:
            entry.name = names.setdefault(entry.name, str(len(names)))
        for index, node in enumerate(graph.node):
            node.name = f"n{index}"
            for tensors in (node.input, node.output):
                tensors[:] = [names.setdefault(name, str(len(names))) for name in tensors]
        return self.model


MISTAKES = {
    "weights": "8 bits: weights off by 5%",
    "scale": "8 bits: activation scale off by 5%",
    "zero_point": "8 bits: zero point off by 2",
    "padding": "8 bits: padding on one side",
    "activation": "8 bits: Relu dropped",
}


def rows(kinds: list[str], depth: int, size: int, seeds: int, most_layers: int | None) -> Iterator[str]:
    graph = resnet(depth, size)
    before = open_model(graph)
    layers = [layer_of(node.name) for node in graph if node.op in ("Conv2D", "MatMul")][:most_layers]
    # They stand for standardised photographs, whose values end at about 2.5.
    drawn = [textured(np.random.default_rng(seed), (1, size, size, 3)) for seed in range(32)]
    images = np.clip(drawn, -2.5, 2.5).astype(np.float32)
    eight_bit = quantized(graph, images)

    def planted(title, afters):
        caught = blamed = count = 0
        for layer, after in afters:
            result = compare_models(before, open_model(after), Options())
            found = result.divergence and layer_of(result.divergence.before.name)
            count, caught, blamed = count + 1, caught + (result.verdict == "different"), blamed + (found == layer)
            if found != layer:
                print(f"  {title}, {layer}: {result.verdict}, blamed {found}: {result.reason}", flush=True)
        return f"| {title} | {caught} of {count} caught | {blamed} blamed on the right layer |"

    def correct(title, after):
        model = open_model(after)
        passed = sum(compare_models(before, model, Options(seed=seed)).equivalent for seed in range(seeds))
        return f"| {title} | {passed} of {seeds} seeds pass | |"

    def spoiled(kind):
        for layer in layers:
            surgery = Surgery(eight_bit)
            if getattr(surgery, kind)(layer):
                yield layer, surgery.obfuscated()

    if "correct" in kinds:
        yield correct("float: correct", rewritten(graph, "deploy obfuscate_names"))
        yield correct("8 bits: correct", Surgery(eight_bit).obfuscated())
    if "per_channel" in kinds:
        finer = Surgery(quantized(graph, images, per_channel=True)).obfuscated()
        yield correct("8 bits, a scale for each channel: correct", finer)
    if "float" in kinds:
        afters = (
            (each, rewritten(with_scaled_weights(graph, each, 1.0001), "deploy obfuscate_names")) for each in layers
        )
        yield planted("float: weights off by 0.01%", afters)
    if "quantize_nodes" in kinds:
        yield correct("quantize_nodes: correct", rewritten(graph, QUANTIZE_NODES))
        afters = ((each, rewritten(with_scaled_weights(graph, each, 1.05), QUANTIZE_NODES)) for each in layers)
        yield planted("quantize_nodes: weights off by 5%", afters)
    for kind in (each for each in MISTAKES if each in kinds):
        yield planted(MISTAKES[kind], spoiled(kind))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=["correct", "per_channel", "float", "quantize_nodes", *MISTAKES])
    parser.add_argument("--depth", type=int, default=18, choices=[18, 50])
    parser.add_argument("--size", type=int, default=96, help="the image's side")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--layers", type=int, metavar="N", help="plant mistakes only in the first N layers")
    arguments = parser.parse_args()
    for row in rows(arguments.kinds, arguments.depth, arguments.size, arguments.seeds, arguments.layers):
        print(row, flush=True)
