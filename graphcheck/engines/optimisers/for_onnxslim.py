"""onnxslim, which has a few stages, of which one applies its patterns."""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import onnx
import onnxslim

from graphcheck.engines.optimisers.tracing import Optimised, intercepted, once_each

_STAGES = {
    "constant_folding": "fold_constants",
    "dead_node_elimination": "dead_node_elimination",
    "subexpression_elimination": "subexpression_elimination",
    "weight_tying": "tie_weights",
}
"""With the function that does each."""


def passes() -> list[str]:
    settings = getattr(_optimization(), "OptimizationSettings", None)
    return [*(name for name in _STAGES if hasattr(settings, name)), *_patterns()]


def optimise(content: bytes, without: Collection[str], traced: bool) -> Optimised:
    fired: list[str] = []
    searched: list[Any] = []

    def stage(name: str, function: Callable[..., Any], graph: Any, *arguments: object, **keywords: object) -> Any:
        before = _wiring(graph)
        result = function(graph, *arguments, **keywords)
        fired.extend([name] * (_wiring(graph) != before))
        return result

    def search(find_matches: Callable[..., Any], graph: Any, *arguments: object) -> Any:
        searched[:] = [graph]
        return find_matches(graph, *arguments)

    def pattern(name: str, rewrite: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        """Most give nodes to add, and some edit the graph."""
        before = list(map(_wiring, searched))
        replacements = rewrite(*arguments, **keywords)
        fired.extend([name] * bool(replacements or list(map(_wiring, searched)) != before))
        return replacements

    with ExitStack() as stack:
        if traced:
            stack.enter_context(intercepted(_optimization(), "find_matches", search))
            for name, function in _STAGES.items():
                owner = getattr(_optimization(), "Graph", None) if name == "constant_folding" else _optimization()
                stack.enter_context(intercepted(owner, function, partial(stage, name)))
            for name, matchers in _patterns().items():
                for matcher in matchers if isinstance(matchers, list) else [matchers]:
                    stack.enter_context(intercepted(matcher, "rewrite", partial(pattern, name)))
        model = onnxslim.slim(
            onnx.ModelProto.FromString(content),
            skip_optimizations=[name for name in without if name in _STAGES] or None,
            skip_fusion_patterns=[name for name in without if name in _patterns()] or None,
        )
    return Optimised(model.SerializeToString(), once_each(fired))


def _optimization() -> object:
    return sys.modules.get("onnxslim.core.optimization")


def _patterns() -> Mapping[str, Any]:
    return getattr(sys.modules.get("onnxslim.core.pattern.registry"), "DEFAULT_FUSION_PATTERNS", {})


def _wiring(graph: Any) -> list[object]:
    """What each node reads and writes, in its bodies too."""
    return [
        (
            node.op,
            [(type(tensor), tensor.name) for tensor in (*node.inputs, *node.outputs)],
            [_wiring(value) if hasattr(value, "nodes") else name for name, value in node.attrs.items()],
        )
        for node in graph.nodes
    ]
