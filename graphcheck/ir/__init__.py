"""The graph, its types and a builder. Nothing here knows a file format."""

from graphcheck.ir.attributes import Attrs, Dims, FunctionRef, Literal, Shape, ShapeAttr, identical, shape_text
from graphcheck.ir.builder import GraphBuilder
from graphcheck.ir.dtypes import FLOATS, INTEGERS, QUANTIZED, Array, Computed, DType, is_float
from graphcheck.ir.graph import PLACEHOLDERS, Function, Graph, Node, Origin
from graphcheck.ir.names import canonical, node_of, split_name, tensor_name
from graphcheck.ir.quantization import Annotation, Quantization, Range
from graphcheck.ir.traversal import execution_order

__all__ = [
    "FLOATS",
    "INTEGERS",
    "PLACEHOLDERS",
    "QUANTIZED",
    "Annotation",
    "Array",
    "Attrs",
    "Computed",
    "DType",
    "Dims",
    "Function",
    "FunctionRef",
    "Graph",
    "GraphBuilder",
    "Literal",
    "Node",
    "Origin",
    "Quantization",
    "Range",
    "Shape",
    "ShapeAttr",
    "canonical",
    "execution_order",
    "identical",
    "is_float",
    "node_of",
    "shape_text",
    "split_name",
    "tensor_name",
]
