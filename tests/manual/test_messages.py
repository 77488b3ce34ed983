"""The messages that docs/verdicts.md explains are the ones that graphcheck gives."""

import ast
import re

import pytest

from tests.manual.pages import DOCS, ROOT, text_of

FIRST_CELLS = re.findall(r"^\| (`.*?) \|", text_of(DOCS / "verdicts.md"), re.MULTILINE)
QUOTED = [message for cell in FIRST_CELLS for message in re.findall(r"`(.*?)`", cell)]


def strings_in(path):
    """Docstrings aside. Each fixed part of an f-string is one."""
    nodes = list(ast.walk(ast.parse(text_of(path))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [value for value in constants if isinstance(value, str)]


def fixed_parts(message):
    return [part.strip() for part in re.split(r"(?<!\w)'\w+'|…", message) if part.strip()]


@pytest.fixture(scope="module")
def source():
    package = ROOT / "graphcheck"
    paths = [*package.glob("verify/**/*.py"), *package.glob("workflows/*.py"), package / "steps.py"]
    return "\n".join(text for path in paths for text in strings_in(path))


def test_each_quoted_message_is_in_the_source(source):
    assert QUOTED
    assert [message for message in QUOTED if not all(part in source for part in fixed_parts(message))] == []
