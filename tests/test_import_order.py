"""Imports run one way, down the table in docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "graphcheck"
PUBLIC_MODULES = {"__init__", "__main__", "strategies"}


def documented_rows():
    layout = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")[1]
    return [re.findall(r"\w+", cell) for cell in re.findall(r"^\| (`.*?) \|", layout, re.MULTILINE)]


def executed(node):
    """All below it, but what only a type checker reads."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield from (child, *executed(child))


def imported_names(path, walk=ast.walk):
    for node in walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_package_imports_only_from_those_below_it():
    rows = documented_rows()
    depth = {name: index for index, row in enumerate(rows) for name in row}
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if own in PUBLIC_MODULES:
            continue
        # The helpers in the last row may use each other.
        allowed = {own, *rows[-1], *(name for name in depth if depth[name] > depth[own])}
        ours = (name for name in imported_names(path) if name.startswith("graphcheck."))
        upward += [f"{path.relative_to(ROOT)} imports {name}" for name in ours if name.split(".")[1] not in allowed]
    assert upward == []


def test_no_modules_import_each_other_even_inside_functions():
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    needs = {
        module: {each for name in imported_names(path, executed) for each in (name, name.rpartition(".")[0])}
        for module, path in paths.items()
    }
    assert paths.keys() <= set(graphlib.TopologicalSorter(needs).static_order())


def test_the_package_never_imports_tensorflow():
    assert "tensorflow" not in {name.split(".")[0] for path in PACKAGE.rglob("*.py") for name in imported_names(path)}
