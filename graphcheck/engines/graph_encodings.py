"""The grids that a graph's quantized and fake-quantized tensors lie on."""

from graphcheck.engines.model import Encoding
from graphcheck.ir import Graph


def graph_encodings(graph: Graph) -> dict[str, Encoding]:
    return {
        tensor: Encoding.fixed(note.quantization) for tensor, note in graph.annotations.items() if note.quantization
    }
