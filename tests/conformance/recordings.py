"""Examples with TensorFlow's outputs, a file for each family.

A file is compressed JSON. It maps each case to text GraphDefs, which also hold the feeds and outputs as constants.
"""

import json
import lzma
from functools import cache
from pathlib import Path

from graphcheck.formats import graphdef
from graphcheck.ir import Literal, Node
from tests.conformance.draft import Example

_FOLDER = Path(__file__).with_name("recorded")
_FED, _EXPECTED = "recorded/fed/", "recorded/expected/"


def _constant(name, array, *, tensor):
    literal = Literal.of(array)
    return Node(name, "Const", attrs={"dtype": literal.dtype, "value": literal, "_tensor": tensor})


def _encode(example, expected):
    fed = [_constant(_FED + name, value, tensor=name) for name, value in example.feeds.items()]
    results = [_constant(f"{_EXPECTED}{at}", value, tensor=example.fetches[at]) for at, value in enumerate(expected)]
    return graphdef.to_bytes(example.graph.with_nodes([*example.graph, *fed, *results]), text=True).decode()


def _decode(text):
    graph = graphdef.from_bytes(text.encode())
    feeds = {node["_tensor"]: node.literal.array for node in graph if node.name.startswith(_FED)}
    results = [node for node in graph if node.name.startswith(_EXPECTED)]
    bare = graph.with_nodes(node for node in graph if not node.name.startswith((_FED, _EXPECTED)))
    return Example(bare, feeds, [node["_tensor"] for node in results]), [node.literal.array for node in results]


def write(family, examples_by_case):
    texts = {name: [_encode(*each) for each in examples] for name, examples in examples_by_case.items()}
    (_FOLDER / f"{family}.json.xz").write_bytes(lzma.compress(json.dumps(texts).encode()))


@cache
def _texts(family):
    path = _FOLDER / f"{family}.json.xz"
    return json.loads(lzma.decompress(path.read_bytes())) if path.exists() else {}


def read(case):
    """Pairs of an example and its outputs."""
    return [_decode(text) for text in _texts(case.family).get(case.name, ())]
