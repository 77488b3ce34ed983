"""The pytest plugin. pytest loads it for everybody, so all that is heavy is imported only once it is used.

PYTEST_DONT_REWRITE
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

pytest_plugins = ["graphcheck.plugin.hooks"]


class _AsInstalled:
    """pytest would compile each module of a plugin's package afresh to rewrite its asserts, which takes a second."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("graphcheck.") else None


def pytest_addoption() -> None:
    """The first hook of every session, each of which has just put its own finder in front."""
    sys.meta_path[:] = [_AsInstalled(), *(each for each in sys.meta_path if not isinstance(each, _AsInstalled))]
