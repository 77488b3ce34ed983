"""GPT-2 with a key-value cache, in the plain ONNX ops and under the names that exporters give it."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnx.external_data_helper import set_external_data
from safetensors.numpy import load_file

_WORDS, _POSITIONS, _HEAD_WIDTH = 50257, 1024, 64
_SMALLEST_EXTERNAL = 1024


class _Size(NamedTuple):
    layers: int
    width: int

    @property
    def heads(self) -> int:
        return self.width // _HEAD_WIDTH


class _Writer:
    """`w.Op(...)` adds a node in the current scope. An operand that is no name becomes a constant."""

    def __init__(self, external: BinaryIO | None = None) -> None:
        self.nodes, self.constants, self.scope, self.external = [], [], "", external

    def constant(self, value, name=None) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        tensor = numpy_helper.from_array(array, name or f"{self.scope}/constant_{len(self.constants)}")
        if self.external and array.nbytes >= _SMALLEST_EXTERNAL:
            set_external_data(tensor, Path(self.external.name).name, self.external.tell(), array.nbytes)
            self.external.write(tensor.raw_data)
            tensor.ClearField("raw_data")
        self.constants.append(tensor)
        return tensor.name

    def __getattr__(self, op):
        def add(*operands, to_name=None, results=1, **attributes):
            name = f"{self.scope}/{op}_{len(self.nodes)}"
            inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
            outputs = [to_name] if to_name else [f"{name}_output_{port}" for port in range(results)]
            self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
            return outputs if results > 1 else outputs[0]

        return add


def _ends(size: _Size) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    def caches(prefix, length):
        names = (f"{prefix}.{layer}.{kind}" for layer in range(size.layers) for kind in ("key", "value"))
        return [described(name, onnx.TensorProto.FLOAT, ["batch", size.heads, length, _HEAD_WIDTH]) for name in names]

    described, lengths = helper.make_tensor_value_info, {"attention_mask": "past_sequence + sequence"}
    tokens = [
        described(name, onnx.TensorProto.INT64, ["batch", lengths.get(name, "sequence")])
        for name in ("input_ids", "attention_mask", "position_ids")
    ]
    logits = described("logits", onnx.TensorProto.FLOAT, ["batch", "sequence", _WORDS])
    return [*tokens, *caches("past_key_values", "past_sequence")], [
        logits,
        *caches("present", lengths["attention_mask"]),
    ]


def distilgpt2(mistake: str = "", wrong_layer: int = 3) -> onnx.ModelProto:
    stored = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    return _decoder(_Writer(), _Size(6, 768), lambda name: stored[f"transformer.{name}"], mistake, wrong_layer)


def large_decoder(weights_file: Path, mistake: str = "", wrong_layer: int = 17) -> onnx.ModelProto:
    """It has 3 GB of random weights, which go into that file."""
    size = _Size(32, 1280)
    with weights_file.open("wb") as external:
        return _decoder(_Writer(external), size, partial(_random_weights, size.width), mistake, wrong_layer)


def _random_weights(width: int, name: str) -> np.ndarray:
    layer, kind = name.rsplit(".", 1)
    shapes = {
        "wte": (_WORDS, width),
        "wpe": (_POSITIONS, width),
        "c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    shape = next((shape for ending, shape in shapes.items() if layer.endswith(ending)), (width,))
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    values = 0.02 * rng.standard_normal(shape[-1:] if kind == "bias" else shape, np.float32)
    return values + ("ln_" in layer and kind == "weight")


def _decoder(w: _Writer, size: _Size, stored: Callable[[str], np.ndarray], mistake: str, wrong_layer: int):
    """A layer's nodes are named `/h.3/attn/...` and so on. One can get a wrong `epsilon`, `mask` or `position`."""

    def weights(name):
        return w.constant(stored(name), name)

    def norm(x, name, epsilon=1e-5):
        w.scope = "/" + name.replace(".ln", "/ln")
        return w.LayerNormalization(x, weights(f"{name}.weight"), weights(f"{name}.bias"), epsilon=epsilon)

    def dense(x, name):
        return w.Add(w.MatMul(x, weights(f"{name}.weight")), weights(f"{name}.bias"))

    def masks(lateness=0):
        """Those of the future and of padding, to be added to the scores."""
        total, new = (w.Gather(w.Shape(name), 1) for name in ("attention_mask", "input_ids"))
        rows = w.Unsqueeze(w.Range(w.Sub(total, new), total, 1), [1])
        if lateness:
            rows = w.Sub(rows, w.Min(w.Sub(total, new), lateness))
        future = w.Where(w.Greater(w.Range(0, total, 1), rows), -1e4, 0.0)
        padding = w.Mul(w.Sub(1.0, w.Cast(w.Unsqueeze("attention_mask", [1, 2]), to=onnx.TensorProto.FLOAT)), -1e4)
        return future, w.Add(future, padding)

    def attention(x, layer, wrong):
        w.scope = f"/h.{layer}/attn"
        parts = w.Split(dense(x, f"h.{layer}.attn.c_attn"), [size.width] * 3, axis=2, results=3)
        query, *fresh = (w.Transpose(w.Reshape(each, [0, 0, size.heads, -1]), perm=[0, 2, 1, 3]) for each in parts)
        key, value = (
            w.Concat(f"past_key_values.{layer}.{kind}", each, axis=2, to_name=f"present.{layer}.{kind}")
            for kind, each in zip(("key", "value"), fresh, strict=True)
        )
        scores = w.Div(w.MatMul(query, w.Transpose(key, perm=[0, 1, 3, 2])), _HEAD_WIDTH**0.5)
        mask = masks(lateness=1)[1] if wrong == "position" else future if wrong == "mask" else both
        mixed = w.MatMul(w.Softmax(w.Add(scores, mask), axis=-1), value)
        return dense(w.Reshape(w.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, size.width]), f"h.{layer}.attn.c_proj")

    def feed_forward(x, layer):
        w.scope = f"/h.{layer}/mlp"
        x = dense(x, f"h.{layer}.mlp.c_fc")
        inner = w.Mul(w.Add(x, w.Mul(w.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
        return dense(w.Mul(w.Mul(x, 0.5), w.Add(w.Tanh(inner), 1.0)), f"h.{layer}.mlp.c_proj")

    future, both = masks()
    x = w.Add(w.Gather(weights("wte.weight"), "input_ids"), w.Gather(weights("wpe.weight"), "position_ids"))
    for layer in range(size.layers):
        wrong = mistake * (layer == wrong_layer)
        x = w.Add(attention(norm(x, f"h.{layer}.ln_1", 1e-3 if wrong == "epsilon" else 1e-5), layer, wrong), x)
        x = w.Add(feed_forward(norm(x, f"h.{layer}.ln_2"), layer), x)
    x, w.scope = norm(x, "ln_f"), "/lm_head"
    w.MatMul(x, w.constant(stored("wte.weight").T, "lm_head.weight"), to_name="logits")
    graph = helper.make_graph(w.nodes, "decoder", *_ends(size), w.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
