"""A graph as ONNX. Each op has a small rule that gives exactly TensorFlow's result, or declines."""

from graphcheck.formats.onnx_lowering import arrays, elementwise, images, layers, reductions, slicing
from graphcheck.formats.onnx_lowering.export import lower

__all__ = ["arrays", "elementwise", "images", "layers", "lower", "reductions", "slicing"]
