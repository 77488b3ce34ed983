"""Public reports of a rewrite that silently changed a model, each restaged as three small models.

The mistakes are the reported ones. The models, weights and inputs are made up here, and the format need not be the
report's.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

_THEMES = ("arithmetic", "indexing", "layers", "pipelines", "graphdefs", "lite")
_REPORTS = {}


@dataclass(frozen=True)
class Staging:
    """The files of a model, of its faulty rewrite and of a sound one. Each has the single output `y`."""

    before: bytes
    faulty: bytes
    twin: bytes
    witness: dict
    """An input that shows the fault, and that a user of the model could have."""
    ordinary: Callable
    """Draws an everyday input from a NumPy generator."""
    tolerance: float = 1e-5
    """How far the twin may be from BEFORE, as a share of BEFORE's largest value."""


@dataclass(frozen=True)
class Report:
    name: str
    format: str
    address: str
    stage: Callable[[], Staging]


def report(format, address):
    """Registers a function that returns a `Staging`. Its docstring says what went wrong."""

    def register(stage):
        assert stage.__name__ not in _REPORTS
        _REPORTS[stage.__name__] = Report(stage.__name__, format, address, stage)
        return stage

    return register


def reports():
    for theme in _THEMES:
        importlib.import_module(f"tests.field.{theme}")
    return dict(sorted(_REPORTS.items()))
