"""The checker asks for facts. It knows no op by its name, and no format."""

import ast
from pathlib import Path

import pytest

import graphcheck.verify
from graphcheck.engines import facts, needs
from graphcheck.ir.signatures import is_tensorflow_op

FOLDER = Path(graphcheck.verify.__file__).parent
NEUTRAL_ENGINES = {"ends", "facts", "landmarks", "layout", "loading", "model", "naming", "overlap", "recent"}
NEUTRAL_ENGINES |= {"distributions", "needs", "tap"}
FORMATS = {"onnx", "tflite", "graphdef"}
OP_KINDS = {kind for kinds in (*facts._FLAGS.values(), *facts._PORTS, *facts._HANDS_ON) for kind in kinds.split()}
OP_KINDS |= {*needs.ONNX, *needs.TENSORFLOW}
PLAIN_WORDS = {"size", "shape", "range"}


def is_a_name(text):
    return text in FORMATS | OP_KINDS - PLAIN_WORDS or (text.isidentifier() and is_tensorflow_op(text))


def offences(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            for parts in (f"{node.module}.{alias.name}".split(".") for alias in node.names):
                is_specific = parts[1:2] == ["engines"] and parts[2] not in NEUTRAL_ENGINES
                if is_specific or parts[1:2] in (["formats"], ["passes"]) or parts[1:3] == ["ops", "registry"]:
                    yield f"imports {'.'.join(parts)}"
        elif isinstance(node, ast.Attribute) and node.attr in ("graph", "file"):
            yield f"reads .{node.attr}"
        elif isinstance(node, ast.Attribute) and node.attr == "format" and "lib" not in ast.unparse(node):
            yield "reads .format"
        elif isinstance(node, ast.Compare | ast.Attribute) and any(
            isinstance(child, ast.Attribute) and child.attr == "op" for child in ast.iter_child_nodes(node)
        ):
            yield f"tests an op's name: {ast.unparse(node)}"
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and is_a_name(node.value):
            yield f"names {node.value!r}"


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.py")), ids=lambda path: str(path.relative_to(FOLDER)))
def test_no_op_name_and_no_format(path):
    assert list(offences(path.read_text(encoding="utf-8"))) == []


@pytest.mark.parametrize(
    "source",
    [
        "operation.op == name",
        "operation.op.startswith(name)",
        "model.format",
        "kind in ('Conv2D',)",
        "kind == 'floordiv'",
        "from graphcheck.engines.graph_model import GraphModel",
        "from graphcheck.formats import graphdef",
    ],
)
def test_the_ban_sees_each_offence(source):
    assert list(offences(source))
