"""Graphs from and to paths, whatever the file is called."""

from graphcheck import files
from graphcheck.formats import graphdef
from graphcheck.ir import Graph


def load_graph(path: files.PathLike, *, signature: str | None = None) -> Graph:
    return graphdef.from_bytes(files.read_bytes(path), str(path))


def save_graph(graph: Graph, path: files.PathLike, *, text: bool = False) -> None:
    files.write_file(path, graphdef.to_bytes(graph, text=text))
