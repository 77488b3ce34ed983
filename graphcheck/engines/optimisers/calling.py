"""Calls a tool's adapter in the worker, in a folder that is removed even if the tool crashes."""

import importlib
import tempfile
from contextlib import chdir
from typing import Any

from graphcheck.engines import worker
from graphcheck.engines.optimisers.tracing import replaced


def call(label: str, module: str, function: str, *arguments: object) -> Any:
    with tempfile.TemporaryDirectory(prefix="graphcheck-", ignore_cleanup_errors=True) as folder:
        return worker.current().call(label, _call_in, folder, module, function, *arguments)


def _call_in(folder: str, module: str, function: str, *arguments: object) -> object:
    with chdir(folder):
        adapter = importlib.import_module(module)
        try:
            with replaced(tempfile, "tempdir", folder):
                return getattr(adapter, function)(*arguments)
        except ModuleNotFoundError:
            raise
        except (Exception, SystemExit) as error:
            raise RuntimeError(_first_cause(error)) from None


def _first_cause(error: BaseException) -> str:
    """A pass manager wraps an error in others, which only say where it was."""
    while error.__cause__:
        error = error.__cause__
    return ": ".join(filter(None, (type(error).__name__, str(error).strip())))
