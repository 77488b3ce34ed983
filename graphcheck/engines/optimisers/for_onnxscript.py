"""onnxscript's optimizer. It has no switches, so its passes, rules and ways to fold an op are intercepted."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import onnx
import onnxscript.optimizer

from graphcheck.engines.optimisers.probe import idle_model
from graphcheck.engines.optimisers.tracing import Optimised, intercepted, once_each

_NOT_OPTIMISATIONS = frozenset({"Sequential", "PassManager", "RewritePass", "NameFixPass", "OutputFixPass"})
"""They hold other passes or rules, or keep the model valid."""


def passes() -> list[str]:
    watch = _Watch(())
    with watch.watching():
        onnxscript.optimizer.optimize(idle_model())
    folds = (f"fold_{op}" for _, op in getattr(_find("optimizer._constant_folding", "registry"), "op_evaluators", ()))
    return [*once_each(watch.met), *folds, *once_each(_rule_names().values())]


def optimise(content: bytes, without: Collection[str], traced: bool) -> Optimised:
    watch = _Watch(without)
    with watch.watching() if traced or without else nullcontext():
        model = onnxscript.optimizer.optimize(onnx.ModelProto.FromString(content))
    return Optimised(model.SerializeToString(), once_each(watch.fired) if traced else ())


class _Watch:
    def __init__(self, without: Collection[str]) -> None:
        self._without = without
        self.met: list[str] = []
        self.fired: list[str] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            intercepted(getattr(_find("ir", "passes"), "PassBase", None), "__call__", self._pass),
            intercepted(_find("rewriter.pattern", "RewriteRule"), "try_rewrite", self._rule),
            intercepted(_find("optimizer._constant_folding", "registry"), "lookup_evaluators", self._folds),
        ):
            yield

    def _pass(self, run: Callable[..., Any], pass_: object, model: object) -> Any:
        if (name := type(pass_).__name__) in _NOT_OPTIMISATIONS:
            return run(pass_, model)
        self.met.append(name)
        if name in self._without:
            return _find("ir", "passes").PassResult(model, False)
        result = run(pass_, model)
        self.fired += [name] * bool(result.modified)
        return result

    def _rule(self, rewrite: Callable[..., Any], rule: object, *arguments: object, **keywords: object) -> Any:
        if (name := _rule_names().get(id(rule))) is None:
            return rewrite(rule, *arguments, **keywords)
        return self._attempt(name, rewrite, rule, *arguments, **keywords)

    def _folds(self, look_up: Callable[..., Any], domain: str, op: str, version: int) -> list[Callable[..., Any]]:
        return [partial(self._attempt, f"fold_{op}", fold) for fold in look_up(domain, op, version)]

    def _attempt(self, name: str, function: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        replacement = None if name in self._without else function(*arguments, **keywords)
        if replacement is not None:
            self.fired.append(name)
        return replacement


def _find(module: str, name: str) -> Any:
    return getattr(sys.modules.get(f"onnxscript.{module}"), name, None)


@cache
def _rule_names() -> dict[int, str]:
    """By each rule's id. One with no name is called after its variable, as is its twin with the operands swapped."""

    def replacement(rule: object) -> int:
        return id(getattr(rule, "_replacement_pattern", rule))

    rules = list(_find("rewriter", "_DEFAULT_REWRITE_RULES") or ())
    variables = {
        replacement(value): variable.removesuffix("_rule")
        for name, module in list(sys.modules.items())
        if rules and name.startswith("onnxscript.rewriter.")
        for variable, value in vars(module).items()
        if isinstance(value, type(rules[0]))
    }
    return {
        id(rule): getattr(rule, "name", None) or variables.get(replacement(rule), f"rule_{position}")
        for position, rule in enumerate(rules)
    }
