"""Did this rewrite change my model?

    graphcheck.assert_equivalent("model.pb", "model.tflite")

Everything is imported on first use, so that the pytest plugin costs nothing until it is needed.
PYTEST_DONT_REWRITE spares it the work of looking for asserts here.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphcheck.errors import GraphcheckError
    from graphcheck.ir import Graph, GraphBuilder
    from graphcheck.live.blackbox import blackbox
    from graphcheck.passes.registry import graph_pass, rule
    from graphcheck.verify.result import Result, Verdict
    from graphcheck.workflows.api import (
        NotEquivalent,
        TransformGraph,
        assert_equivalent,
        compare,
        diff,
        load,
        run,
        save,
        transform,
    )
    from graphcheck.workflows.fuzzing import assert_sound, fuzz_rewrite
    from graphcheck.workflows.user_ops import op

__all__ = [
    "Graph",
    "GraphBuilder",
    "GraphcheckError",
    "NotEquivalent",
    "Result",
    "TransformGraph",
    "Verdict",
    "assert_equivalent",
    "assert_sound",
    "blackbox",
    "compare",
    "diff",
    "fuzz_rewrite",
    "graph_pass",
    "load",
    "op",
    "rule",
    "run",
    "save",
    "transform",
]

_HOMES = {
    "GraphcheckError": "errors",
    "Graph": "ir",
    "GraphBuilder": "ir",
    "blackbox": "live.blackbox",
    "graph_pass": "passes.registry",
    "rule": "passes.registry",
    "Result": "verify.result",
    "Verdict": "verify.result",
    "assert_sound": "workflows.fuzzing",
    "fuzz_rewrite": "workflows.fuzzing",
    "op": "workflows.user_ops",
}


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return importlib.import_module(f"{__name__}.strategies")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'workflows.api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "strategies"]
