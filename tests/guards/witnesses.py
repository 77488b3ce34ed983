"""The rules' examples and witnesses, as models with an input.

A text is a graph in ONNX's syntax. It may start with `opset N`, `{...}` stands for seeded weights, and an output
without a type gets the inferred one.
"""

import math
import re

import numpy as np
import onnx
from onnx import helper

from tests.guards.editing import Rule

_FREE_SIZES = {"N": 3, "M": 4}


def example(rule: Rule) -> onnx.ModelProto:
    return _parse(rule.example)


def witness(rule: Rule, guard: str) -> onnx.ModelProto:
    text = rule.example
    for old, new in rule.misses[guard].items():
        assert old in text
        text = text.replace(old, new)
    return _parse(text)


def feeds(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    """Finite values without zeros. An input that has a default is fed too, and a lone bool is true."""
    random, values = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [size.dim_value or _FREE_SIZES[size.dim_param] for size in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind == "f":
            drawn = random.normal(0, 2, shape)
        elif dtype.kind == "b":
            drawn = random.random(shape) < 0.5 if shape else True
        else:
            drawn = random.integers(1, 10, shape) * (random.choice([-1, 1], shape) if dtype.kind == "i" else 1)
        values[value.name] = np.asarray(drawn).astype(dtype)
    return values


def _parse(text: str) -> onnx.ModelProto:
    random = np.random.default_rng(1)

    def weights(match):
        count = math.prod(map(int, match[2].split(",")))
        return f"{match[1]}{{{','.join(map(str, random.uniform(0.5, 2, count).round(2)))}}}"

    opset, graph = re.fullmatch(r"(?:opset (\d+) )?(.*)", text, re.DOTALL).groups("18")
    graph = re.sub(r"(\[([\d,]+)\] \w+ = )\{\.\.\.\}", weights, graph)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> witness {graph}')
    typed = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph.output
    for output, inferred in zip(model.graph.output, typed, strict=True):
        output.CopyFrom(inferred)
    return model
