"""A PyTorch module against its ONNX export. It needs the packages torch and onnxscript.

pytest examples/pytorch_export.py
"""

import torch
from torch import nn


def build() -> nn.Module:
    torch.manual_seed(0)
    return nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True).eval()


def test_export(graph_equivalence, tmp_path):
    model, path = build(), tmp_path / "model.onnx"
    torch.onnx.export(model, (torch.randn(2, 10, 32),), path, dynamic_shapes=({0: "batch", 1: "tokens"},))
    graph_equivalence(model, path)
    graph_equivalence(model, path, runtime="onnxruntime")
