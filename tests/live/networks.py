"""Small PyTorch models of today's kinds, and their exports."""

import contextlib
import copy
import io
import warnings

import numpy as np
import torch
from torch import nn

EXPORTERS = ["torchscript", "dynamo"]
TOKENS, WIDTH = 100, 32


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 64), nn.GELU()
        self.down = nn.Linear(64, WIDTH)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block() for _ in range(4)), nn.Linear(WIDTH, 10)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(2))
        self.conv, self.norm = nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.drop, self.head = nn.Dropout(0.3), nn.Linear(16, 10)
        for _ in range(30):
            self(torch.randn(8, 3, 16, 16))

    def forward(self, image):
        x = self.stem(image)
        y = self.norm(self.conv(x))
        y += x
        return self.head(self.drop(y.relu().amax((2, 3))))


class Computes(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.dense, self.function = nn.Linear(WIDTH, 8), function

    def forward(self, x):
        return self.function(self.dense(x))


class Flat(nn.Module):
    """What exporters need around a model of Transformers: tensors in, and tensors out."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).to_tuple()


class FlatDecoder(Flat):
    def forward(self, input_ids, attention_mask, position_ids, past):
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        made = self.model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return made.logits, *(each for layer in made.past_key_values.layers for each in (layer.keys, layer.values))


def made(kind, *arguments, **keywords):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return kind(*arguments, **keywords).eval()


_SMALL = {
    "vocab_size": TOKENS,
    "hidden_size": WIDTH,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.1,
    "attn_implementation": "eager",
}


def bert():
    import transformers

    return made(transformers.BertModel, transformers.BertConfig(**_SMALL, max_position_embeddings=64))


def llama():
    import transformers

    return made(transformers.LlamaForCausalLM, transformers.LlamaConfig(**_SMALL, num_key_value_heads=2))


def changed(module, change):
    other = copy.deepcopy(module)
    with torch.no_grad():
        change(other)
    return other


def export(module, example, path, exporter, free=None, outputs=None):
    """`example` has the arguments by name, and `free` the names of each input's free axes."""
    names = [
        f"{name}.{each}" if isinstance(value, dict) else name
        for name, value in example.items()
        for each in (value if isinstance(value, dict) else [""])
    ]
    arguments = tuple(list(value.values()) if isinstance(value, dict) else value for value in example.values())
    options = {"dynamic_axes": free}
    if exporter == "dynamo":
        axes = iter(dict.fromkeys((free or {}).get(name, ()), torch.export.Dim.AUTO) for name in names)
        shapes = tuple([next(axes) for _ in each] if isinstance(each, list) else next(axes) for each in arguments)
        options = {"dynamic_shapes": shapes if free else None}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            module,
            arguments,
            str(path),
            input_names=names,
            output_names=outputs,
            dynamo=exporter == "dynamo",
            external_data=False,
            **options,
        )
    return path


def export_bert(model, path, exporter):
    example = {"input_ids": torch.ones(2, 7, dtype=torch.long), "attention_mask": torch.ones(2, 7, dtype=torch.long)}
    example["attention_mask"][0, 5:] = 0
    free = {name: {0: "batch", 1: "sequence"} for name in example}
    return export(Flat(model).eval(), example, path, exporter, free, ["last_hidden_state", "pooler_output"])


def export_decoder(model, path, exporter):
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    slots = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    example = {
        "input_ids": torch.ones(2, 3, dtype=torch.long),
        "attention_mask": torch.tensor([[0, *[1] * 7], [1] * 8]),
        "position_ids": torch.arange(5, 8).repeat(2, 1),
        "past_key_values": {
            slot: torch.zeros(2, heads, 5, config.hidden_size // config.num_attention_heads) for slot in slots
        },
    }
    free = {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "position_ids")}
    free |= {"attention_mask": {0: "batch", 1: "total"}}
    free |= {f"past_key_values.{slot}": {0: "batch", 2: "past"} for slot in slots}
    return export(
        FlatDecoder(model).eval(), example, path, exporter, free, ["logits", *(f"present.{e}" for e in slots)]
    )


def int8(path, shape=None):
    """With a shape it is calibrated, and otherwise its activations are quantized as it runs."""
    import onnx
    from onnxruntime import quantization

    target, model = path.with_suffix(".int8.onnx"), onnx.load(path)
    del model.graph.value_info[:]  # The quantizer transposes weights, and then trips over their declared shapes.
    if shape is None:
        quantization.quantize_dynamic(model, target, per_channel=True, op_types_to_quantize=["MatMul"])
        return target
    rng = np.random.default_rng(0)
    batches = iter({model.graph.input[0].name: rng.normal(size=shape).astype(np.float32)} for _ in range(64))
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(batches, None)})()
    quantization.quantize_static(model, target, reader, per_channel=True)
    return target
