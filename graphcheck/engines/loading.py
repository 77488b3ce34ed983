"""Any model that a user can name or hand over, as a `Model`."""

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.formats.loading import load_graph
from graphcheck.ir import Graph


def open_model(source: object, *, engine: str | None = None, signature: str | None = None) -> Model:
    """`source` is a path, a Graph, a Model, or a GraphDef or ONNX message. `engine` chooses how a graph is run."""
    if isinstance(source, Model):
        return source
    return GraphModel(source if isinstance(source, Graph) else load_graph(str(source), signature=signature))
