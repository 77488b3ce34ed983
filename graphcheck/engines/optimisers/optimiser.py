"""The tools, as the rest of graphcheck sees them.

Each has an adapter, which is a module that only the worker imports. It has these functions:

- `passes()` names what can be switched off.
- `optimise(content, without, traced)` gives an `Optimised`.
- `explain(content, without, optimised)` gives what fired, for a tool that has to be run again to find that out.
"""

import importlib.util
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from graphcheck.engines import worker
from graphcheck.engines.optimisers.calling import call
from graphcheck.engines.optimisers.tracing import Optimised
from graphcheck.errors import UnsupportedError


class Optimiser:
    def __init__(self, name: str, adapter: str, *, is_run_again: bool = False) -> None:
        self.name, self._adapter, self._is_run_again = name, adapter, is_run_again

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.name) is not None

    @property
    def absence(self) -> str:
        return f"{self.name} is not installed: pip install {self.name}"

    @cached_property
    def version(self) -> str:
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            return metadata.version(self.name)
        # A build for a GPU, or a nightly one, is distributed under another name.
        return next(map(metadata.version, metadata.packages_distributions().get(self.name, ())), "unknown")

    def passes(self) -> tuple[str, ...]:
        """Those that its default run has, and that can be switched off."""
        return self._passes

    def run(self, content: bytes, without: Collection[str] = (), *, traced: bool = False) -> Optimised:
        """The tool as its users call it. Raises `worker.Refusal` if it raises or crashes."""
        optimised: Optimised = self._call("optimise", content, frozenset(without), traced)
        if not traced or not self._is_run_again:
            return optimised
        try:
            return replace(optimised, fired=tuple(self._call("explain", content, frozenset(without), optimised)))
        except worker.Refusal:  # With a pass switched off it may well crash, which says nothing about this run.
            return replace(optimised, fired=())

    @cached_property
    def _passes(self) -> tuple[str, ...]:
        try:
            return tuple(self._call("passes"))
        except worker.Refusal:  # This release lacks an internal that lists them.
            return ()

    def _call(self, function: str, *arguments: object) -> Any:
        if not self._is_found:
            raise UnsupportedError(self.absence)
        return call(self.name, self._adapter, function, *arguments)

    @cached_property
    def _is_found(self) -> bool:
        return self.is_installed


def _adapted(name: str, *, is_run_again: bool = False) -> tuple[str, Optimiser]:
    return name, Optimiser(name, f"{__package__}.for_{name}", is_run_again=is_run_again)


OPTIMISERS: Mapping[str, Optimiser] = MappingProxyType(
    dict(
        [
            _adapted("onnxruntime", is_run_again=True),
            _adapted("onnxslim"),
            _adapted("onnxsim", is_run_again=True),
            _adapted("onnxoptimizer", is_run_again=True),
            _adapted("onnxscript"),
        ]
    )
)
